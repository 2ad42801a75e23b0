"""The table that says how far each receiver stands from the transmitter."""

from pathlib import Path

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables import Block, TableFile, as_text

_COLUMN = "distance_m"


def read_distances(path: Path, receivers: list[str]) -> Array:
    """One distance in metres for each receiver.

    The table has a row per receiver, named in a text column or else in order; or it has a single
    row under the receivers' names.
    """
    table = TableFile(path)
    layout = table.open([_COLUMN, *receivers])
    block = Block.concatenate(list(table.blocks()))
    if len(block) == 1 and len(layout.sensors) > 1:
        values = block.values[0]
        names = layout.sensors if layout.format.titles else None
    elif _COLUMN in layout.sensors or len(layout.sensors) == 1:
        values = block.values[:, layout.sensors.index(_COLUMN) if _COLUMN in layout.sensors else 0]
        texts = [name for name, role in layout.left_out.items() if role == "text"]
        names = as_text(block.labels[texts[0]]).to_list() if texts else None
    else:
        raise InputError(f"{path} has several numeric columns. Name the right one {_COLUMN}.")

    if names is None:
        if len(values) != len(receivers):
            raise InputError(
                f"{path} has {len(values)} distances, and the table has {len(receivers)} receivers."
            )
        names = receivers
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
