"""Formats whose columns have types: Parquet and NPY."""

from collections.abc import Generator
from pathlib import Path

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._cells import Numbers, stack
from driftspan.io.tables._types import Block, Format, Reader, TableOptions, block_rows, line_range

# Each read decodes whole pages, so small reads would decode them many times over.
_PARQUET_BLOCKS_PER_READ = 8


class ParquetReader(Reader):
    def __init__(self, name: str, path: Path, options: TableOptions) -> None:
        super().__init__(name, options)
        self._scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        self.names = self._scan.collect_schema().names()
        self.check_width(len(self.names))
        self.rows = range(self._scan.select(pl.len()).collect().item())
        self.numbers = Numbers(name, options.decimal, options.missing)
        self.format = Format("parquet", ".parquet")

    def read(self, sensors: list[str], labels: list[str]) -> Generator[Block, None, None]:
        wanted = [*sensors, *labels]
        position = {name: index for index, name in enumerate(self.names)}
        scan = self._scan.select(pl.nth([position[name] for name in wanted]))
        size = block_rows(len(self.names))
        stride = size * _PARQUET_BLOCKS_PER_READ
        for start in self.rows[::stride]:
            frame = scan.slice(start, min(stride, self.rows.stop - start)).collect()
            for offset in range(0, frame.height, size):
                columns = frame.slice(offset, size).get_columns()
                lines = line_range(start + offset + 1, len(columns[0]))
                self.fraction = lines[-1] / self.rows.stop
                yield self._block(sensors, dict(zip(wanted, columns, strict=True)), lines)

    def _block(self, sensors: list[str], columns: dict[str, pl.Series], lines: Array) -> Block:
        numeric = [columns.pop(name) for name in sensors]
        labels = {name: column.alias("") for name, column in columns.items()}
        if not numeric or not all(column.dtype.is_numeric() for column in numeric):
            return self.numbers.block(sensors, stack([c.alias("") for c in numeric]), lines, labels)
        single = all(column.dtype == pl.Float32 for column in numeric)
        frame = pl.DataFrame(
            [column.cast(pl.Float32 if single else pl.Float64) for column in numeric]
        )
        return Block(self.numbers.blank(frame.to_numpy(order="c", writable=True)), lines, labels)


class NpyReader(Reader):
    def __init__(self, name: str, path: Path, options: TableOptions) -> None:
        super().__init__(name, options)
        self._path = path
        array = self._map()
        if array.ndim != 2 or array.dtype.kind not in "biufc":
            raise InputError(
                f"{name} holds {array.dtype} of shape {array.shape}; expected numbers of shape "
                "(rows, sensors)."
            )
        if not array.size:
            raise InputError(f"{name} is empty: its shape is {array.shape}.")
        self._rows = len(array)
        self.names = [f"column_{position + 1}" for position in range(array.shape[1])]
        self.numbers = Numbers(name, ".", options.missing)
        self.format = Format("npy", ".npy")

    def read(self, sensors: list[str], labels: list[str]) -> Generator[Block, None, None]:
        position = {name: index for index, name in enumerate(self.names)}
        chosen = [position[name] for name in sensors]
        for start in range(0, self._rows, size := block_rows(len(self.names))):
            # Mapping the file anew for each block keeps its pages from piling up in memory.
            rows = self._map()[start : start + size]
            dtype = np.dtype(rows.dtype.char if rows.dtype.char in "fFD" else np.float64)
            rows = np.array(
                rows, dtype=np.complex128 if rows.dtype.char == "G" else dtype, order="C"
            )
            passed = {name: _series(rows[:, position[name]]) for name in labels}
            self.fraction = (start + len(rows)) / self._rows
            values = rows.take(chosen, axis=1) if labels else rows
            yield Block(self.numbers.blank(values), line_range(start + 1, len(rows)), passed)

    def _map(self) -> Array:
        try:
            array: Array = np.load(self._path, mmap_mode="r", allow_pickle=False)
        except ValueError as error:
            raise InputError(f"{self.name} is not a whole array of numbers ({error}).") from None
        return array[:, None] if array.ndim == 1 else array


def _series(column: Array) -> pl.Series:
    return pl.Series(column.astype(str) if np.iscomplexobj(column) else column)
