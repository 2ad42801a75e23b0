"""Split a table that interleaves devices into one stream for each."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._cells import as_text
from driftspan.io.tables._types import Block, Layout, block_rows

MAX_STREAMS = 100_000
_SPILL_CELLS = 4_000_000


def group_rows(block: Block, by: str) -> Iterator[tuple[str, Array]]:
    """Yield each value of a column with its rows, in order. A missing value is ""."""
    keys = pl.DataFrame({"key": as_text(block.labels[by]).fill_null("")}).with_row_index()
    for key, rows in keys.group_by("key", maintain_order=True).agg("index").iter_rows():
        yield key, np.array(rows)


def check_stream_count(count: int, by: str) -> None:
    if count > MAX_STREAMS:
        raise InputError(
            f"The column {by!r} has more than {MAX_STREAMS:,} different values, which is the "
            "limit on streams. Check that --by names the device, or split the table."
        )


@dataclass
class Substream:
    """One device's rows: stretches (file, first row, count) of the files that `split` wrote."""

    name: str
    layout: Layout
    live: bool = False
    stretches: list[tuple[Path, int, int]] = field(default_factory=list)
    inputs: list[Path | str] = field(default_factory=list)

    def open(self, expected: Sequence[str] = ()) -> Layout:
        return self.layout

    def blocks(self) -> Generator[Block, None, None]:
        size = block_rows(len(self.layout.columns))
        pending: list[Block] = []
        for path, first, count in self.stretches:
            for start in range(first, first + count, size):
                pending.append(self._load(path, start, min(size, first + count - start)))
                # With many devices the stretches are short, and each block has a fixed cost.
                if 2 * sum(map(len, pending)) >= size:
                    yield Block.concatenate(pending)
                    pending = []
        if pending:
            yield Block.concatenate(pending)

    def fraction(self) -> None:
        return None

    def _load(self, path: Path, start: int, count: int) -> Block:
        rows = np.array(np.load(path, mmap_mode="r")[start : start + count])
        frame = pl.scan_parquet(path.with_suffix(".parquet"), glob=False, hive_partitioning=False)
        lines, *columns = frame.slice(start, count).collect().get_columns()
        labels = {name: columns.pop(0).alias("") for name in self.layout.left_out}
        strays = {self.layout.sensors[int(column.name)]: column.alias("") for column in columns}
        return Block(rows, lines.to_numpy(), labels, strays)


def split(blocks: Iterable[Block], layout: Layout, by: str, folder: Path) -> dict[str, Substream]:
    """Read a table once, in bounded memory, and sort its rows by device into files in `folder`."""
    streams: dict[str, Substream] = {}
    sensor_index = {name: str(index) for index, name in enumerate(layout.sensors)}
    for number, batch in enumerate(_batches(blocks)):
        path, first, order = folder / f"{number}.npy", 0, []
        for key, rows in group_rows(batch, by):
            if key not in streams:
                streams[key] = Substream(f"{by} {key}", layout)
                check_stream_count(len(streams), by)
            streams[key].stretches.append((path, first, len(rows)))
            first += len(rows)
            order.append(rows)
        batch = batch[np.concatenate(order)]
        np.save(path, batch.values)
        columns = {"lines": pl.Series(batch.lines)}
        columns |= {f"label {i}": batch.labels[name] for i, name in enumerate(layout.left_out)}
        columns |= {sensor_index[name]: column for name, column in batch.strays.items()}
        pl.DataFrame(columns).write_parquet(
            path.with_suffix(".parquet"), compression="lz4", statistics=False, row_group_size=8192
        )
    return streams


def _batches(blocks: Iterable[Block]) -> Iterator[Block]:
    pending: list[Block] = []
    cells = 0
    for block in blocks:
        pending.append(block)
        cells += len(block) * max(16, block.values.shape[1] + len(block.labels))
        if cells >= _SPILL_CELLS:
            yield Block.concatenate(pending)
            pending, cells = [], 0
    if pending:
        yield Block.concatenate(pending)
