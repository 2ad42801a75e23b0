"""The part of a report that says how a table was read."""

from typing import Any

from driftspan.report._page import Page

_LISTED = 20


def add_input_section(page: Page, summary: dict[str, Any]) -> None:
    """Show the columns used and left out, and the stray cells, from a table job's summary."""
    page.heading("How the table was read")
    for note in summary["notes"]:
        page.text(note)
    if strays := summary["first_stray_cells"][:_LISTED]:
        page.table([key.capitalize() for key in strays[0]], [list(c.values()) for c in strays])
