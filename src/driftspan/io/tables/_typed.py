"""Formats whose columns have types: Parquet and NPY."""

from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._account import Account
from driftspan.io.tables._cells import as_text
from driftspan.io.tables._types import (
    MAX_COLUMNS,
    Cells,
    Format,
    Reader,
    TableOptions,
    block_rows,
    line_range,
    too_wide,
)

# Each read decodes whole pages, so small reads would decode them many times over.
_PARQUET_BLOCKS_PER_READ = 8


class ParquetReader(Reader):
    def __init__(self, name: str, path: Path, options: TableOptions) -> None:
        super().__init__(name, options)
        self._scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        schema = self._scan.collect_schema()
        self.names = schema.names()
        if len(self.names) > MAX_COLUMNS:
            raise too_wide(name, len(self.names))
        self.rows = range(self._scan.select(pl.len()).collect().item())
        self.format = Format("parquet", ".parquet")

    def read(self, sensors: list[str], labels: list[str], account: Account) -> Iterator[Cells]:
        wanted = list(dict.fromkeys([*sensors, *labels]))
        position = {name: index for index, name in enumerate(self.names)}
        scan = self._scan.select(pl.nth([position[name] for name in wanted]))
        size = block_rows(len(wanted))
        stride = size * _PARQUET_BLOCKS_PER_READ
        for start in self.rows[::stride]:
            frame = scan.slice(start, min(stride, self.rows.stop - start)).collect()
            for offset in range(0, frame.height, size):
                columns = dict(zip(wanted, frame.slice(offset, size).get_columns(), strict=True))
                lines = line_range(start + offset + 1, min(size, frame.height - offset))
                self.fraction = lines[-1] / self.rows.stop
                account.lines += len(lines)
                passed = {name: columns[name].alias("") for name in labels}
                yield Cells(lines, passed, *numbers_and_text([columns[name] for name in sensors]))


def numbers_and_text(columns: list[pl.Series]) -> tuple[Array | None, pl.Series | None]:
    if not columns:
        return None, None
    is_numeric = np.array([column.dtype.is_numeric() for column in columns])
    numeric = [column for column, is_so in zip(columns, is_numeric, strict=True) if is_so]
    dtype = pl.Float32 if all(column.dtype == pl.Float32 for column in columns) else pl.Float64
    frame = pl.DataFrame([c if c.dtype == dtype else c.cast(dtype) for c in numeric])
    if is_numeric.all():
        return frame.to_numpy(order="c", writable=True), None
    n_rows = len(columns[0])
    numbers = np.full((n_rows, len(columns)), np.nan)
    if numeric:
        numbers[:, is_numeric] = frame.to_numpy()
    words = [as_text(c).alias("") for c in columns if not c.dtype.is_numeric()]
    pool = pl.concat([pl.Series([None], dtype=pl.String), *words], rechunk=True)
    places = 1 + (np.cumsum(~is_numeric) - 1) * n_rows + np.arange(n_rows)[:, None]
    return numbers, pool.gather(np.where(is_numeric, 0, places).ravel())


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
        self.format = Format("npy", ".npy")

    def read(self, sensors: list[str], labels: list[str], account: Account) -> Iterator[Cells]:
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
            account.lines += len(rows)
            values = rows if sensors == self.names else rows.take(chosen, axis=1)
            yield Cells(line_range(start + 1, len(rows)), passed, values)

    def _map(self) -> Array:
        try:
            array: Array = np.load(self._path, mmap_mode="r", allow_pickle=False)
        except (ValueError, SyntaxError, TypeError, OverflowError, TokenError) as error:
            raise InputError(f"{self.name} is not a whole array of numbers ({error}).") from None
        return array[:, None] if array.ndim == 1 else array


def _series(column: Array) -> pl.Series:
    return pl.Series(column.astype(str) if np.iscomplexobj(column) else column)
