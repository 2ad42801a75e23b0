"""The table that says how far each receiver stands from the transmitter."""

import re
from pathlib import Path

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables.side import read_side_table

_COLUMN = "distance_m"


def read_distances(path: Path, receivers: list[str]) -> Array:
    """One distance in metres for each receiver.

    The table has a row per receiver, named in a text column or else in order; or it has a single
    row under the receivers' names.
    """
    table = read_side_table(path)
    numeric = [name for name, cells in table.numbers.items() if np.isfinite(cells).any()]
    names: list[str | None] | None
    if len(table.lines) == 1 and len(numeric) > 1:
        values = np.concatenate([table.numbers[name] for name in numeric])
        names = list(numeric) if table.format.titles else None
    else:
        naming = [name for name, cells in table.text.items() if set(receivers) <= set(cells)]
        column = _distance_column(path, [name for name in numeric if name not in naming[:1]])
        naming += [name for name in table.text if name not in numeric]
        values, names = table.numbers[column], table.text[naming[0]] if naming else None

    if names is None:
        if len(values) != len(receivers):
            raise InputError(
                f"{path} has {len(values)} distances, and the table has {len(receivers)} receivers."
            )
        names = list(receivers)
    for receiver in receivers:
        if names.count(receiver) != 1:
            raise InputError(
                f"{path} names the receiver {receiver!r} {names.count(receiver)} times; "
                f"it needs one distance. The names there begin with {names[:5]}."
            )
        if not 0 < (distance := values[names.index(receiver)]) < np.inf:
            raise InputError(
                f"{path}: the distance of {receiver!r} is {distance}; it must be above 0."
            )
    distances: Array = values[[names.index(receiver) for receiver in receivers]]
    return distances


def _distance_column(path: Path, numeric: list[str]) -> str:
    titled = [
        name for name in numeric if re.fullmatch(r"(?i)dist(?:ance)?(?:[ _]?[(\[]?m[)\]]?)?", name)
    ]
    # A header leaves the column of row numbers without a title.
    untitled = [
        name for name in numeric if not re.fullmatch(r"(?i)column_1|id|index|no|receiver", name)
    ]
    for found in titled, numeric, untitled:
        if len(found) == 1:
            return found[0]
    raise InputError(f"{path} has {len(numeric)} numeric columns. Name the right one {_COLUMN}.")
