"""What a summary says about the table itself: its columns, gaps and stray cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.io.tables import Block, Layout
from driftspan.jobs._job import Summary

_LOCATED_STRAYS = 100


def count(tally: dict[str, Any], layout: Layout, block: Block, ready: Array) -> None:
    """Add a block to the counts."""
    counts = tally.setdefault(
        "table", {"rows": 0, "warm_up": 0, "missing": 0, "strays": {}, "located": []}
    )
    counts["rows"] += len(block)
    counts["warm_up"] += int(np.count_nonzero(~ready))
    counts["missing"] += int(np.count_nonzero(np.isnan(block.values)))
    located = []
    for name, column in block.strays.items():
        rows = column.is_not_null().arg_true()
        if len(rows):
            counts["strays"][name] = counts["strays"].get(name, 0) + len(rows)
        if len(counts["located"]) < _LOCATED_STRAYS:
            located += [[int(block.lines[i]), name, column[i][:80]] for i in rows[:_LOCATED_STRAYS]]
    counts["located"] = (counts["located"] + sorted(located))[:_LOCATED_STRAYS]


def describe(layout: Layout, tally: dict[str, Any]) -> Summary:
    counts, place = tally["table"], layout.format.place
    strays = sum(counts["strays"].values())
    notes = [columns_note(layout), *layout.notes]
    if strays:
        line, column, text = counts["located"][0]
        notes.append(
            f"Stray cells read as missing: {strays:,}. "
            f"The first is {text!r} in column {column!r}, {place} {line}."
        )
    return {
        "warm_up_rows": counts["warm_up"],
        "columns_used": layout.sensors,
        "columns_left_out": layout.left_out,
        "missing_cells": counts["missing"],
        "stray_cells": strays,
        "stray_cells_by_column": dict(sorted(counts["strays"].items())),
        "first_stray_cells": [
            {place: line, "column": column, "text": text}
            for line, column, text in counts["located"]
        ],
        "notes": notes,
    }


def columns_note(layout: Layout) -> str:
    left_out = listing([f"{name} ({reason})" for name, reason in layout.left_out.items()])
    return f"Sensors: {listing(layout.sensors)}." + (f" Left out: {left_out}." if left_out else "")


def listing(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:80] for name in names[:most]) + more
