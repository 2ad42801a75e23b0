"""What the reports on tables share."""

from typing import Any

from driftspan.io.tables import Layout
from driftspan.report._page import Page
from driftspan.report._time_axis import TimeScale

_LISTED = 10


def time_scale(layout: Layout) -> TimeScale | None:
    """What the seconds of a table's rows mean."""
    if (clock := layout.clock) is None:
        return None
    if clock.has_dates:
        return TimeScale("date", "UTC" * clock.is_zoned)
    if clock.unit is None:
        return TimeScale("clock")
    return TimeScale("number", clock.columns[0], clock.unit / 1e6)


def add_input_section(page: Page, summary: dict[str, Any]) -> None:
    """Show the columns used and left out, and the stray cells, from a table job's summary."""
    page.heading("How the table was read")
    for note in summary["notes"]:
        page.text(note)
    if strays := summary["first_stray_cells"][:_LISTED]:
        page.table([key.capitalize() for key in strays[0]], [list(c.values()) for c in strays])
