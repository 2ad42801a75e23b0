"""Results as tables: plain CSV, JSON Lines, and the format that the input came in."""

import csv
import datetime
import gzip
import io
import math
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.parts import Parts
from driftspan.io.tables import Block, Format, Layout, as_text
from driftspan.io.tables._workbook import Workbook

Column = pl.Series | Array | Sequence[Any]
States = dict[str, dict[str, int]]

# A spreadsheet runs a cell that starts like this, unless the cell is a plain number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?(?:[\d.,]*(?:[eE][+-]?\d+)?|inf)$"
_JSON_LITERAL = r"true|false|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
_WIDE = 200
_MOST_CELLS = 2_000_000
_SHEET_ROWS = 1_048_576


def append_csv(parts: Parts, name: str, columns: Mapping[str, Column]) -> None:
    """Add rows to a comma-separated result, after a header if they are its first."""
    parts.append(name, csv_bytes(columns, header=not parts.started(name)))


def csv_bytes(columns: Mapping[str, Column], *, header: bool = True) -> bytes:
    """Spell out columns as CSV: NaN is empty, flags are 0 or 1, and text is never a formula."""
    rows = _delimited(columns.values(), ",", ".") if any(map(len, columns.values())) else b""
    return _header(list(columns), ",") + rows if header else rows


def json_lines(columns: Mapping[str, Column], unquoted: frozenset[str] = frozenset()) -> bytes:
    """Spell out columns as one JSON object a row.

    In the columns of `unquoted`, text that spells a number or a flag is written as it stands.
    """
    series = {name: _series(column) for name, column in columns.items()}
    marked = [name for name in unquoted & series.keys() if series[name].dtype == pl.String]
    for name in marked:
        series[name] = series[name].str.replace(f"^({_JSON_LITERAL})$", "\0${1}\0")
    file = io.BytesIO()
    pl.DataFrame(series).write_ndjson(file)
    # The reader lets no zero byte through, so only these cells are between two.
    lines = file.getvalue()
    return re.sub(rb'"\\u0000([^"\\]+)\\u0000"', rb"\1", lines) if marked else lines


def json_objects(cells: Array, names: list[str]) -> pl.Series:
    """Turn cells of shape (n_rows, n_names) into a column of objects, for `json_lines`."""
    return pl.Series(cells).arr.to_struct(names)


class CellWriter:
    """Writes a value for each sensor cell, in the input's format and with its other columns."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._format = layout.format
        self.suffix = layout.format.suffix + ".gz" * layout.format.compressed

    def write(
        self, parts: Parts, stem: str, block: Block, cells: Array, *, in_words: bool = False
    ) -> None:
        """Add the rows of a block, with `cells` in place of its values."""
        # A wide table's warm-up comes as one block, whose text would take far more memory.
        if len(block) > (size := max(1, _MOST_CELLS // cells.shape[1])):
            for rows in (slice(start, start + size) for start in range(0, len(block), size)):
                self.write(parts, stem, block[rows], cells[rows], in_words=in_words)
            return
        states = {name: known for name, known in self._layout.states.items() if in_words and known}
        name, form = stem + self.suffix, self._format
        if form.kind == "npy":
            with parts.new(name).open("wb") as file:
                np.save(file, self._with_labels(block, cells))
            return
        if form.kind in ("parquet", "xlsx"):
            packed, columns = io.BytesIO(), self._columns(block, cells, states)
            frame = pl.DataFrame({name: _series(column) for name, column in columns.items()})
            frame.write_ipc(packed)
            parts.new(name).write_bytes(packed.getbuffer())
            return
        if form.kind == "jsonl":
            data = json_lines(
                self._columns(block, cells, states), form.unquoted & block.labels.keys()
            )
        else:
            data = self._delimited(block, cells, states)
            if form.titles and not parts.started(name):
                titles = [form.titles[column] for column in self._layout.columns]
                data = _header(titles, form.separator) + data
        parts.append(name, gzip.compress(data, 1, mtime=0) if form.compressed else data)

    def join(self, pieces: list[Path], target: Path, earlier: Path | None) -> None:
        """Make one NPY, Parquet or xlsx file from an earlier one, if any, and new parts."""
        if self._format.kind == "npy":
            _join_arrays([earlier, *pieces] if earlier else pieces, target)
        elif self._format.kind == "xlsx":
            _join_sheets(pieces, target, earlier, self._format)
        else:
            _join_parquet(pieces, target, earlier)

    def _columns(self, block: Block, cells: Array, states: States) -> dict[str, Column]:
        sensors = zip(self._layout.sensors, np.ascontiguousarray(cells.T), strict=True)
        available: dict[str, Column] = {**block.labels, **dict(sensors)}
        is_typed = self._format.kind in ("parquet", "jsonl")
        for name in states.keys() & set(self._layout.sensors):
            available[name] = _in_words(np.asarray(available[name]), states[name], is_typed)
        return {name: available[name] for name in self._layout.columns}

    def _delimited(self, block: Block, cells: Array, states: States) -> bytes:
        separator, decimal = self._format.separator, self._format.decimal
        if cells.shape[1] < max(_WIDE, len(cells)) or len(self._runs) > _WIDE or states:
            return _delimited(self._columns(block, cells, states).values(), separator, decimal)
        # Polars pays for each column, so a wide block is spelt as one long column and cut up.
        pieces = []
        for run in self._runs:
            if isinstance(run, str):
                pieces.append(_cut_up(block.labels[run], 1, separator, decimal))
            else:
                numbers = _series(cells[:, run].ravel())
                pieces.append(_cut_up(numbers, len(run), separator, decimal))
        return b"".join(separator.encode().join(row) + b"\n" for row in zip(*pieces, strict=True))

    @cached_property
    def _runs(self) -> list[str | Array]:
        """The columns in order: each label's name, and the indices of each run of sensors."""
        index = {name: position for position, name in enumerate(self._layout.sensors)}
        runs: list[str | Array] = []
        for are_sensors, group in groupby(self._layout.columns, index.__contains__):
            names = list(group)
            runs += [np.array([index[name] for name in names])] if are_sensors else names
        return runs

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


def _delimited(columns: Iterable[Column], separator: str, decimal: str, **options: Any) -> bytes:
    series = {str(index): _for_csv(_series(column)) for index, column in enumerate(columns)}
    # An empty cell would vanish between spaces, or as a line of its own.
    options.setdefault("null_value", "NaN" if separator == " " or len(series) == 1 else "")
    file = io.BytesIO()
    pl.DataFrame(series).write_csv(
        file, include_header=False, separator=separator, decimal_comma=decimal == ",", **options
    )
    return file.getvalue()


def _cut_up(cells: pl.Series, width: int, separator: str, decimal: str) -> list[bytes]:
    """Spell out a column, and return it as rows of `width` cells."""
    gap = "NaN" if separator == " " else ""
    # The reader lets no zero byte through, so one can mark the end of each cell.
    data = _delimited([cells], separator, decimal, line_terminator="\0", null_value=gap)
    codes = np.frombuffer(data, dtype=np.uint8).copy()
    ends = np.flatnonzero(codes == 0).reshape(-1, width)
    codes[ends[:, :-1]] = ord(separator)
    return codes.tobytes().split(b"\0")[:-1]


def _header(titles: list[str], separator: str) -> bytes:
    line = io.StringIO()
    cells = [f"'{t}" if re.search(_FORMULA, t) and not re.match(_NUMBER, t) else t for t in titles]
    quoting: Any = csv.QUOTE_ALL if separator == " " and not all(titles) else csv.QUOTE_MINIMAL
    csv.writer(line, delimiter=separator, lineterminator="\n", quoting=quoting).writerow(cells)
    return line.getvalue().encode()


def _in_words(values: Array, known: dict[str, int], as_flags: bool) -> pl.Series:
    """The word of the nearest state for each value."""
    words = list(known)
    nearest = np.abs(values[:, None] - np.array(list(known.values()))).argmin(axis=1)
    column = pl.Series(words).gather(nearest).set(pl.Series(~np.isfinite(values)), None)
    return column == "true" if as_flags and set(words) <= {"true", "false"} else column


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
            if isinstance(cell, bool):
                sheet.write_boolean(index, column, cell)
            elif isinstance(cell, int | float) and math.isfinite(cell):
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
        workbook = Workbook(earlier)
        yield from workbook.sheet(workbook.sheet_names[0]).iter_rows()
    for piece in pieces:
        frame = pl.read_ipc(piece.read_bytes())
        if form.titles and not earlier and piece == pieces[0]:
            yield [form.titles[name] for name in frame.columns]
        typed = [name in form.unquoted for name in frame.columns]
        for row in frame.iter_rows():
            pairs = zip(row, typed, strict=True)
            yield [
                _sheet_cell(c) if is_typed and isinstance(c, str) else c for c, is_typed in pairs
            ]


def _sheet_cell(text: str) -> object:
    """Give back the number, flag or time that a label stands for."""
    if text in ("True", "False"):
        return text == "True"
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
