"""`--train`: a table of rows that are known to be good."""

import tempfile
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables import Block, Layout, Source, TableFile, TableOptions
from driftspan.io.tables.split import split
from driftspan.jobs._table_counts import listing


class _Table(NamedTuple):
    layout: Layout
    rows: Block


def training_rows(path: Path, source: Source, layout: Layout) -> tuple[Array, Array | None]:
    """The readings for this stream, laid out like its own, and their times if they have dates."""
    tables = _read(path, path.stat().st_mtime_ns, source.options, tuple(layout.sensors))
    table = tables.get(source.name if source.options.by else "")
    if table is None:
        raise InputError(f"{path} has no rows to train on{f' for {source.name}' * bool(tables)}.")
    if lacking := [name for name in layout.sensors if name not in table.layout.sensors]:
        raise InputError(
            f"{path} lacks the sensors {listing(lacking)}, which {source.name} has (see --ignore)."
        )
    values = table.rows.values[:, [table.layout.sensors.index(name) for name in layout.sensors]]
    for j, name in enumerate(layout.sensors):
        # Each file numbers its words in the order in which it meets them.
        theirs, codes = table.layout.states.get(name, {}), values[:, j].copy()
        for word, code in theirs.items():
            ours = layout.states.setdefault(name, {})
            unused = code if code not in ours.values() else max(ours.values()) + 1
            values[codes == code, j] = ours.setdefault(word, unused)
    return values, table.rows.times if table.layout.has_dates else None


@lru_cache(maxsize=1)
def _read(path: Path, _: int, options: TableOptions, sensors: tuple[str, ...]) -> dict[str, _Table]:
    """Each stream of the file, by name. Many devices' jobs share one reading of it."""
    file, tables = TableFile(path, replace(options, follow=False)), {}
    with tempfile.TemporaryDirectory() as folder:
        memory: dict[str, Any] = {}
        streams: Any = split([file], memory, Path(folder)).values() if options.by else [file]
        for stream in streams:
            layout = stream.open(sensors)
            if blocks := list(stream.blocks()):
                times = (
                    None if blocks[0].times is None else np.concatenate([b.times for b in blocks])
                )
                values = np.vstack([block.values for block in blocks])
                rows = Block(values, np.arange(len(values)), times=times)
                tables[stream.name if options.by else ""] = _Table(layout, rows)
    return tables
