"""What a summary says about the table itself: its columns, gaps and stray cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.io.tables import Account, Block, Layout, line_of
from driftspan.jobs._job import Summary

_LOCATED_STRAYS = 100


@dataclass
class TableCounts:
    """The counts of every table job, which adds its own in a subclass."""

    rows: int = 0
    warm_up_rows: int = 0
    missing: int = 0
    over_range: int = 0
    strays: dict[str, int] = field(default_factory=dict)
    first_strays: list[list[Any]] = field(default_factory=list)
    """The line, column and text of each."""
    shape: list[Any] | None = None
    """The columns and format of the per-cell results, which later rows must share."""
    decimal: str | None = None

    def count(self, block: Block, ready: Array, sensors: list[str]) -> None:
        self.rows += len(block)
        self.warm_up_rows += int(np.count_nonzero(~ready))
        self.missing += int(np.count_nonzero(np.isnan(block.values)))
        located = []
        position = {name: index for index, name in enumerate(sensors)} if block.strays else {}
        for name, column in block.strays.items():
            rows = column.is_not_null().arg_true().to_numpy()
            is_stray = np.isnan(block.values[rows, position[name]])
            self.over_range += int(np.count_nonzero(~is_stray))
            rows = rows[is_stray]
            if len(rows):
                self.strays[name] = self.strays.get(name, 0) + len(rows)
            if len(self.first_strays) < _LOCATED_STRAYS:
                first = rows[:_LOCATED_STRAYS].tolist()
                located += [[line_of(block.lines[i]), name, column[i][:80]] for i in first]
        self.first_strays = (self.first_strays + sorted(located))[:_LOCATED_STRAYS]

    def describe(self, layout: Layout, account: Account) -> Summary:
        place, strays = layout.format.place, sum(self.strays.values())
        notes = [columns_note(layout), *layout.notes, *account.sentences()]
        if strays:
            line, column, text = self.first_strays[0]
            notes.append(
                f"Stray cells read as missing: {strays:,}. "
                f"The first is {text!r} in column {column!r}, {place} {line}."
            )
        if self.over_range:
            notes.append(f"Cells like >100, which were read as their limit: {self.over_range:,}.")
        states = {name: layout.states[name] for name in layout.sensors if name in layout.states}
        return {
            "warm_up_rows": self.warm_up_rows,
            "columns_used": layout.sensors,
            "columns_left_out": layout.left_out,
            "states": states,
            **account.describe(),
            "over_range_cells": self.over_range,
            "missing_cells": self.missing,
            "stray_cells": strays,
            "stray_cells_by_column": dict(sorted(self.strays.items())),
            "first_stray_cells": [
                {place: line, "column": column, "text": text}
                for line, column, text in self.first_strays
            ],
            "notes": notes,
        }


def columns_note(layout: Layout) -> str:
    left_out = listing([f"{name} ({reason})" for name, reason in layout.left_out.items()])
    return f"Sensors: {listing(layout.sensors)}." + (f" Left out: {left_out}." if left_out else "")


def known_note(n_rows: int) -> str:
    return f"Rows that the state had already seen, and that were skipped: {n_rows:,}."


def listing(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:80] for name in names[:most]) + more
