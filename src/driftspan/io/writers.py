"""Results as tables: plain CSV, JSON Lines, and the format that the input came in."""

import csv
import datetime
import gzip
import io
import math
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.parts import Parts
from driftspan.io.tables import Block, Format, Layout, as_text
from driftspan.io.tables._workbook import open_sheet, open_workbook

Column = pl.Series | Array | Sequence[Any]

# A spreadsheet runs a cell that starts like this, unless the cell is a plain number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?(?:[\d.,]*(?:[eE][+-]?\d+)?|inf)$"
_SHEET_ROWS = 1_048_576


def append_csv(parts: Parts, name: str, columns: Mapping[str, Column]) -> None:
    """Add rows to a comma-separated result, after a header if they are its first."""
    parts.append(name, csv_bytes(columns, header=not parts.started(name)))


def csv_bytes(
    columns: Mapping[str, Column], *, header: bool = True, separator: str = ",", decimal: str = "."
) -> bytes:
    """Spell out columns as CSV: NaN is empty, flags are 0 or 1, and text is never a formula."""
    series = [_for_csv(_series(column)) for column in columns.values()]
    file = io.BytesIO()
    if header:
        file.write(_header(list(columns), separator))
    pl.DataFrame({str(index): column for index, column in enumerate(series)}).write_csv(
        file,
        include_header=False,
        separator=separator,
        decimal_comma=decimal == ",",
        # An empty cell would vanish between spaces, or as a line of its own.
        null_value="NaN" if separator == " " or len(series) == 1 else "",
    )
    return file.getvalue()


def json_lines(columns: Mapping[str, Column], unquoted: frozenset[str] = frozenset()) -> bytes:
    """Spell out columns as one JSON object a row. The text in `unquoted` stands for numbers."""
    series = {name: _series(column) for name, column in columns.items()}
    for name in unquoted & series.keys():
        series[name] = _numbers_if_possible(series[name])
    file = io.BytesIO()
    pl.DataFrame(series).write_ndjson(file)
    return file.getvalue()


def json_objects(cells: Array, names: list[str]) -> pl.Series:
    """Turn cells of shape (n_rows, n_names) into a column of objects, for `json_lines`."""
    return pl.Series(cells).arr.to_struct(names)


class CellWriter:
    """Writes a value for each sensor cell, in the input's format and with its other columns."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._format = layout.format
        self.suffix = layout.format.suffix + ".gz" * layout.format.compressed

    def write(self, parts: Parts, stem: str, block: Block, cells: Array) -> None:
        """Add the rows of a block, with `cells` in place of its values."""
        name, form = stem + self.suffix, self._format
        if form.kind == "npy":
            with parts.new(name).open("wb") as file:
                np.save(file, self._with_labels(block, cells))
            return
        sensors = zip(self._layout.sensors, np.ascontiguousarray(cells.T), strict=True)
        available: dict[str, Column] = {**block.labels, **dict(sensors)}
        columns = {name: available[name] for name in self._layout.columns}
        if form.kind in ("parquet", "xlsx"):
            packed = io.BytesIO()
            frame = pl.DataFrame({name: _series(column) for name, column in columns.items()})
            frame.write_ipc(packed)
            parts.new(name).write_bytes(packed.getbuffer())
            return
        if form.kind == "jsonl":
            data = json_lines(columns, form.unquoted - set(self._layout.sensors))
        else:
            data = csv_bytes(columns, header=False, separator=form.separator, decimal=form.decimal)
            if form.titles and not parts.started(name):
                data = _header([form.titles[name] for name in columns], form.separator) + data
        parts.append(name, gzip.compress(data, 1, mtime=0) if form.compressed else data)

    def join(self, pieces: list[Path], target: Path, earlier: Path | None) -> None:
        """Make one NPY, Parquet or xlsx file from an earlier one, if any, and new parts."""
        if self._format.kind == "npy":
            _join_arrays([earlier, *pieces] if earlier else pieces, target)
        elif self._format.kind == "xlsx":
            _join_sheets(pieces, target, earlier, self._format)
        else:
            _join_parquet(pieces, target, earlier)

    def _with_labels(self, block: Block, cells: Array) -> Array:
        if not block.labels:
            return np.ascontiguousarray(cells)
        whole = np.empty((len(block), len(self._layout.columns)), dtype=cells.dtype)
        position = {name: index for index, name in enumerate(self._layout.columns)}
        whole[:, [position[name] for name in self._layout.sensors]] = cells
        for name, column in block.labels.items():
            whole[:, position[name]] = column.to_numpy()
        return whole


def _series(column: Column) -> pl.Series:
    return column if isinstance(column, pl.Series) else pl.Series(column, nan_to_null=True)


def _for_csv(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric():
        return column
    if column.dtype == pl.Boolean:
        return column.cast(pl.Int8)
    text = as_text(column)
    risky = text.str.contains(_FORMULA)
    if not risky.any():
        return text
    return ("'" + text).zip_with((risky & ~text.str.contains(_NUMBER)).fill_null(False), text)


def _header(titles: list[str], separator: str) -> bytes:
    line = io.StringIO()
    cells = _for_csv(pl.Series(titles, dtype=pl.String)).to_list()
    quoting = csv.QUOTE_ALL if separator == " " and not all(titles) else csv.QUOTE_MINIMAL
    csv.writer(line, delimiter=separator, lineterminator="\n", quoting=quoting).writerow(cells)
    return line.getvalue().encode()


def _numbers_if_possible(text: pl.Series) -> pl.Series:
    for dtype in (pl.Int64, pl.Float64):
        numbers = text.cast(dtype, strict=False)
        if numbers.null_count() == text.null_count():
            return numbers
    return text


def _join_arrays(pieces: list[Path], target: Path) -> None:
    rows = sum(len(np.load(piece, mmap_mode="r")) for piece in pieces)
    header = np.lib.format.header_data_from_array_1_0(np.load(pieces[0], mmap_mode="r"))
    header["shape"] = (rows, header["shape"][1])
    with target.open("wb") as whole:
        np.lib.format.write_array_header_1_0(whole, header)
        for piece in pieces:
            with piece.open("rb") as file:
                file.seek(np.load(piece, mmap_mode="r").offset)
                shutil.copyfileobj(file, whole, 1 << 20)


def _join_parquet(pieces: list[Path], target: Path, earlier: Path | None) -> None:
    frames = [pl.scan_parquet(earlier.resolve(), glob=False)] if earlier else []
    frames.append(pl.scan_ipc([piece.resolve() for piece in pieces], glob=False))
    try:
        pl.concat(frames).sink_parquet(
            target.resolve(), compression="snappy", row_group_size=32_768
        )
    except pl.exceptions.PolarsError as error:
        raise OSError(f"Could not write {target}: {error}") from error


def _join_sheets(pieces: list[Path], target: Path, earlier: Path | None, form: Format) -> None:
    import xlsxwriter

    options = {
        "constant_memory": True,
        "tmpdir": str(target.parent),
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "remove_timezone": True,
    }
    workbook = xlsxwriter.Workbook(target, options)
    workbook.set_properties({"created": datetime.datetime(2000, 1, 1)})
    styles = {
        datetime.datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        datetime.date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
        datetime.time: workbook.add_format({"num_format": "hh:mm:ss"}),
    }
    sheet = workbook.add_worksheet()
    sheet.set_column(0, 0, 19)
    for index, row in enumerate(_sheet_rows(pieces, earlier, form)):
        if index == _SHEET_ROWS:
            raise InputError(f"A sheet holds {_SHEET_ROWS:,} rows at most. Save the input as CSV.")
        for column, cell in enumerate(row):
            if isinstance(cell, int | float) and math.isfinite(cell):
                sheet.write_number(index, column, cell)
            elif type(cell) in styles:
                sheet.write_datetime(index, column, cell, styles[type(cell)])
            elif cell:
                sheet.write_string(index, column, str(cell))
    try:
        workbook.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None


def _sheet_rows(pieces: list[Path], earlier: Path | None, form: Format) -> Iterator[Sequence[Any]]:
    if earlier:
        workbook = open_workbook(earlier)
        yield from open_sheet(workbook, workbook.sheet_names[0]).iter_rows()
    for piece in pieces:
        frame = pl.read_ipc(piece.read_bytes())
        if form.titles and not earlier and piece == pieces[0]:
            yield [form.titles[name] for name in frame.columns]
        for row in frame.iter_rows():
            yield [_sheet_cell(cell) if isinstance(cell, str) else cell for cell in row]


def _sheet_cell(text: str) -> object:
    """Give back the number or time that the reader spelt out as this text."""
    with suppress(ValueError):
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return datetime.date.fromisoformat(text)
        if re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:[\d.]+", text):
            return datetime.datetime.fromisoformat(text)
        if re.fullmatch(r"\d\d:\d\d:[\d.]+", text):
            return datetime.time.fromisoformat(text)
        if str(float(text)).removesuffix(".0") == text:
            return float(text)
    return text
