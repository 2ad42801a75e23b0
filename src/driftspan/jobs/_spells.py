"""Busy spells: runs of slots that were found busy, as rows of spells.csv."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.jobs._answers import Stretch

Spell = dict[str, Any]

# `ongoing` is the last column, as `bytes_before_ongoing` expects.
_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("id", "start", "end"), pl.Int64),
    **dict.fromkeys(("start_time", "end_time"), pl.String),
    "lone_slots": pl.Int64,
    **dict.fromkeys(("peak_score", "peak_power_db"), pl.Float64),
    "ongoing": pl.Boolean,
}


def follow_spells(
    open_spell: Spell | None,
    n_spells: int,
    stretch: Stretch,
    rows: dict[str, Array],
    is_lone: Array,
) -> list[Spell]:
    """The spells that reach into a stretch, `open_spell` first. Only the last can be ongoing."""
    is_busy, spells = rows["busy"] & rows["decided"], []
    if open_spell and not is_busy[0]:
        spells.append(open_spell | {"ongoing": False})
    label: Callable[[int], str | None] = stretch.label or (lambda row: None)
    for start, stop in (
        np.flatnonzero(np.diff(is_busy, prepend=False, append=False)).reshape(-1, 2).tolist()
    ):
        spell: Spell = {
            "start": stretch.first_row + start,
            "start_time": label(start),
            "lone_slots": 0,
        }
        if open_spell and not start:
            spell = open_spell
        else:
            spell["id"] = n_spells = n_spells + 1
        peaks = {
            f"peak_{name}": float(
                np.fmax.reduce(rows[name][start:stop], initial=spell.get(f"peak_{name}", np.nan))
            )
            for name in ("score", "power_db")
        }
        spells.append(
            spell
            | peaks
            | {
                "end": stretch.first_row + stop - 1,
                "end_time": label(stop - 1),
                "lone_slots": spell["lone_slots"] + int(is_lone[start:stop].sum()),
                "ongoing": stop == len(is_busy),
            }
        )
    return spells


def spell_columns(spells: list[Spell]) -> dict[str, pl.Series]:
    columns = {
        name: pl.Series([spell[name] for spell in spells], dtype=kind)
        for name, kind in _COLUMNS.items()
    }
    return {
        name: column.fill_nan(None) if column.dtype.is_float() else column
        for name, column in columns.items()
    }
