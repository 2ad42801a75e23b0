"""Split a table that interleaves devices into one stream for each."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._account import FILE_STRIDE
from driftspan.io.tables._cells import as_text
from driftspan.io.tables._file import TableFile
from driftspan.io.tables._stream import Stream
from driftspan.io.tables._types import (
    BLOCK_CELLS,
    Block,
    Columns,
    Layout,
    Memory,
    batched,
    block_rows,
)

MAX_STREAMS = 100_000
SHARED_MEMORY = ("log", "date_order", "doubted_dates")
"""What each device's state keeps for the whole table."""
_SPILL_CELLS = 4_000_000


def group_rows(block: Block, by: str) -> Iterator[tuple[str, Array]]:
    """Yield each value of a column with its rows, in order. A missing value is ""."""
    keys = pl.DataFrame({"key": as_text(block.labels[by]).fill_null("")}).with_row_index()
    groups = keys.group_by("key", maintain_order=True).agg("index")
    rows = groups["index"].explode().to_numpy().astype(np.int64)
    ends = groups["index"].list.len().cum_sum().to_list()
    for key, start, end in zip(groups["key"].to_list(), [0, *ends], ends, strict=False):
        yield key, rows[start:end]


def check_stream_count(count: int, by: str) -> None:
    if count > MAX_STREAMS:
        raise InputError(
            f"The column {by!r} has more than {MAX_STREAMS:,} different values, which is the "
            "limit on streams. Check that --by names the device, or split the table."
        )


class _Stretch(NamedTuple):
    """Rows of one of the files that `split` wrote."""

    path: Path
    first: int
    length: int


class Substream(Stream):
    """One device's records. Those of a pipe are given to `gather` and `push`."""

    def __init__(self, table: TableFile, key: str) -> None:
        super().__init__(f"{table.options.by} {key}", table.options, table.live)
        self.description, self.inputs, self._key = table.description, table.inputs, key
        self._shared = {key: table.memory[key] for key in SHARED_MEMORY if key in table.memory}
        self.account.speaks = False
        self.pieces: list[Block | _Stretch] = []

    def open(self, expected: Sequence[str] = (), memory: Memory | None = None) -> Layout:
        memory = {} if memory is None else memory
        memory |= self._shared
        return self._settle(expected, memory)

    def records(self) -> Generator[Block, None, None]:
        self.account.restart()
        # With many devices the stretches are short, and each block has a fixed cost.
        for block in batched(self._pieces(), BLOCK_CELLS // 2):
            self.account.lines += len(block)
            self.account.used += len(block)
            yield block

    @property
    def length(self) -> int:
        """The number of records."""
        return sum(
            len(piece) if isinstance(piece, Block) else piece.length for piece in self.pieces
        )

    def _is_small(self) -> bool:
        return len(self.pieces) == 1

    def _constant_labels(self, n_rows: int) -> Columns:
        return {self.options.by or "": pl.Series([self._key]).new_from_index(0, n_rows)}

    def _pieces(self) -> Iterator[Block]:
        size = block_rows(len(self.description.layout.columns))
        for piece in self.pieces:
            length = len(piece) if isinstance(piece, Block) else piece.length
            for start in range(0, length, size):
                if isinstance(piece, Block):
                    yield piece[start : start + size]
                else:
                    yield self._load(piece.path, piece.first + start, min(size, length - start))

    def _load(self, path: Path, start: int, count: int) -> Block:
        layout = self.description.layout
        values = np.array(np.load(path, mmap_mode="r")[start : start + count])
        frame = pl.scan_parquet(path.with_suffix(".parquet"), glob=False, hive_partitioning=False)
        columns = frame.slice(start, count).collect().to_dict()
        lines, times = columns.pop("lines").to_numpy(), columns.pop("times", None)
        labels: Columns = {}
        strays: Columns = {}
        for key, column in columns.items():
            name = layout.columns[int(key)]
            (labels if name in layout.left_out else strays)[name] = column.alias("")
        ticks = None if times is None else times.to_numpy().view("datetime64[us]")
        return Block(values, lines, labels, strays, ticks)


def split(files: Sequence[TableFile], memory: Memory, folder: Path) -> dict[str, Substream]:
    """Read files once as one table, and sort its rows by device; into `folder` if they are many."""
    table, by = files[0], files[0].options.by
    assert by is not None
    layout = table.open(memory.get("sensors", []), memory)
    table.inputs = [path for file in files for path in file.inputs]
    position = {name: str(index) for index, name in enumerate(layout.columns)}
    streams: dict[str, Substream] = {}
    for number, batch in enumerate(batched(_all_records(files, layout, memory), _SPILL_CELLS)):
        groups, last_key = dict(group_rows(batch, by)), next(group_rows(batch[-1:], by))[0]
        batch, path, first = (
            batch[np.concatenate(list(groups.values()))],
            folder / f"{number}.npy",
            0,
        )
        for key, rows in groups.items():
            if key not in streams:
                streams[key] = Substream(table, key)
                check_stream_count(len(streams), by)
            piece = _Stretch(path, first, len(rows)) if number else batch[first : first + len(rows)]
            streams[key].pieces.append(piece)
            first += len(rows)
        if number:
            np.save(path, batch.values)
            columns = {"lines": pl.Series(batch.lines)}
            columns |= {} if batch.times is None else {"times": pl.Series(batch.ticks)}
            columns |= {position[name]: c for name, c in (batch.labels | batch.strays).items()}
            pl.DataFrame(columns).write_parquet(
                path.with_suffix(".parquet"),
                compression="lz4",
                statistics=False,
                row_group_size=8192,
            )
    if last := files[-1].open_line:
        line = last.line + (len(files) - 1) * FILE_STRIDE
        streams[last_key].open_line = last._replace(line=line)
    return streams


def _all_records(files: Sequence[TableFile], layout: Layout, memory: Memory) -> Iterator[Block]:
    yield from files[0].records()
    description = files[0].description
    for number, file in enumerate(files[1:], 1):
        own = file.open(() if description.long else layout.sensors, memory)
        if differing := {*own.sensors} ^ {*layout.sensors} | {*own.columns} ^ {*layout.columns}:
            raise InputError(
                f"{file.name} and {files[0].name} differ in the columns {sorted(differing)}. "
                "With --by, all files need the same columns."
            )
        if description.long:  # One day's file may not show every column that tells tags apart.
            file.description = replace(file.description, layout=layout)
        position = {name: index for index, name in enumerate(own.sensors)}
        order = [position[name] for name in layout.sensors]
        for block in file.records():
            times = block.times
            if description.clock and times is None:
                times = np.full(len(block), np.datetime64("NaT", "us"))
            yield replace(
                block,
                values=block.values.take(order, axis=1),
                lines=block.lines + number * FILE_STRIDE,
                times=times if description.clock else None,
            )
