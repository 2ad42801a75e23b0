"""The files that releases wrote. They are never rewritten.

Each model's file was saved after ten elevenths of its data in `tests.contract.subjects`. Its
notes hold the rest (`next`), and what that release answered to it (`expected`).
"""

from pathlib import Path

from driftspan import state

FORMAT1 = Path(__file__).parent / "format1"
FORMAT2 = Path(__file__).parent / "format2"


def released(name):
    """The model in one of 0.1.0's files, the samples that came next, and 0.1.0's results."""
    model, notes = state.load_with_notes(FORMAT1 / f"{name}.state")
    return model, notes["next"], notes["expected"]
