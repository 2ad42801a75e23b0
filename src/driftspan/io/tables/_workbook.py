"""Excel workbooks."""

import math
import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
import polars as pl
from python_calamine import CalamineSheet, CalamineWorkbook

from driftspan.errors import InputError
from driftspan.io.tables._account import BLANK, HEADER, Account
from driftspan.io.tables._cells import Kind
from driftspan.io.tables._head import HEAD_ROWS, Row, find_head, kinds_of
from driftspan.io.tables._types import Cells, Format, Reader, TableOptions, block_rows

# A sheet is held in memory whole, unlike every other format, and with its empty cells.
MAX_UNPACKED_BYTES = 500_000_000
MAX_EMPTY_CELLS = 10_000_000

_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c [^>]*?r=["']([A-Za-z]+)(\d+)["'][^>]*(?<!/)>""")
# Without such a cell, a sheet has at most 78 columns and 99,999 rows.
_FAR_CELL = re.compile(rb"""r=["'](?:[A-Za-z]{3}|[C-Zc-z][A-Za-z]\d|[A-Za-z]{1,2}\d{6})""")
_FIRST_BATCH_ROWS = 2000  # All that a survey looks at.
_NUMBERS = (float, int)


class Workbook:
    """Opens only sheets that fit in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
        if not any(member.filename.startswith("xl/") for member in members):
            raise InputError(f"{path} is a zip archive, but not an xlsx workbook. Unpack it first.")
        if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path} unpacks to {size // 10**6:,} MB; the limit for a workbook is "
                f"{MAX_UNPACKED_BYTES // 10**6} MB. Save it as CSV."
            )
        with path.open("rb") as file:
            self._workbook = CalamineWorkbook.from_filelike(file)
        self.sheet_names = self._workbook.sheet_names

    def sheet(self, name: str) -> CalamineSheet:
        if self._may_be_large(name):
            self._check_extent(name)
        return self._workbook.get_sheet_by_name(name, load_merged_cells=False)

    def _may_be_large(self, name: str) -> bool:
        """A quick search spares most sheets the count of their cells."""
        rest = b""
        with zipfile.ZipFile(self._path) as archive, archive.open(_member(archive, name)) as file:
            while data := file.read(1 << 22):
                if _FAR_CELL.search(rest + data):
                    return True
                rest = data[-20:]
        return False

    def _check_extent(self, name: str) -> None:
        """One cell far from the table would make calamine lay out all the cells between them."""
        last_row, last_column, filled, rest = 0, b"A", 0, b""
        with zipfile.ZipFile(self._path) as archive, archive.open(_member(archive, name)) as file:
            while data := file.read(1 << 22):
                whole, _, unfinished = (rest + data).rpartition(b">")
                rest, found = unfinished[-1000:], _FILLED_CELL.findall(whole + b">")
                if found:
                    columns, rows = zip(*found, strict=True)
                    last_column = max(last_column, *set(columns), key=lambda c: (len(c), c))
                    last_row = max(last_row, *(int(row[:12]) for row in set(rows)))
                    filled += len(found)
        width = sum(26**k * (letter % 32) for k, letter in enumerate(last_column[::-1][:8]))
        if last_row * width - filled > MAX_EMPTY_CELLS:
            raise InputError(
                f"{self._path.name}, sheet {name!r}: {filled:,} cells are scattered as far as row "
                f"{last_row:,} and column {last_column[:8].decode()}, and the limit is "
                f"{MAX_EMPTY_CELLS:,} empty cells among them. Delete what lies outside the table, "
                "or save it as CSV."
            )


def _member(archive: zipfile.ZipFile, sheet: str) -> str:
    try:
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{name}"))
            for name in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        entry = next(e for e in book.iterfind("*/{*}sheet") if e.get("name") == sheet)
        link = next(value for key, value in entry.attrib.items() if key.endswith("}id"))
        target = next(e.attrib["Target"] for e in links if e.get("Id") == link)
        wanted = str("/xl" / PurePosixPath(target))[1:].lower()
        return next(name for name in archive.namelist() if name.lower() == wanted)
    except (KeyError, StopIteration, ElementTree.ParseError):
        raise zipfile.BadZipFile(f"the sheet {sheet!r} is not where the workbook says") from None


class WorkbookReader(Reader):
    def __init__(self, name: str, path: Path, options: TableOptions) -> None:
        super().__init__(name, options)
        workbook = Workbook(path)
        self._sheet = self._choose_sheet(workbook)
        self._head = head = find_head(name, _first_rows(self._sheet), options.header)
        self.names = head.names
        if len(workbook.sheet_names) > 1:
            self.notes.append(f"Read the sheet {self._sheet.name!r}.")
        rows = [row for _, row in islice(_rows(self._sheet), head.first_line - 1, 2 * HEAD_ROWS)]
        typed = frozenset(
            name
            for name, cells in zip(self.names, zip(*rows, strict=True), strict=False)
            if sum(type(c) is not str for c in cells)
            > sum(type(c) is str and c != "" for c in cells)
        )
        self.format = Format("xlsx", ".xlsx", titles=head.title_of(), unquoted=typed)

    def read(self, sensors: list[str], labels: list[str], account: Account) -> Iterator[Cells]:
        head, position = self._head, {name: index for index, name in enumerate(self.names)}
        head.count_lines(account)
        chosen = [position[name] for name in sensors]
        numbered = islice(_rows(self._sheet), head.first_line - 1, None)
        size = min(_FIRST_BATCH_ROWS, block_rows(len(self.names)))
        while batch := list(islice(numbered, size)):
            size = block_rows(len(self.names))
            account.lines = batch[-1][0]
            self.fraction = min(1.0, account.lines / self._sheet.height)
            lines, rows = [], []
            for line, row in batch:
                if all(type(cell) is str for cell in row):
                    cells = [cell.strip() for cell in row]
                    if not any(cells) or cells == head.titles:
                        account.skip(HEADER if any(cells) else BLANK, [line])
                        continue
                lines.append(line)
                rows.append(row)
            if rows:
                passed = {name: _text([row[position[name]] for row in rows]) for name in labels}
                cells = [row[j] for row in rows for j in chosen]
                numbers = np.array([c if type(c) in _NUMBERS else math.nan for c in cells], float)
                text = None
                if np.isnan(numbers).any():
                    text = _text(["" if type(cell) in _NUMBERS else cell for cell in cells])
                yield Cells(np.array(lines), passed, numbers.reshape(len(rows), len(chosen)), text)

    def _choose_sheet(self, workbook: Workbook) -> CalamineSheet:
        names, wanted = workbook.sheet_names, self.options.sheet
        if wanted is not None and wanted not in names:
            raise InputError(f"{self.name} has no sheet {wanted!r}; it has {names}.")
        if not names:
            raise InputError(f"{self.name} has no sheets.")
        if wanted is not None or len(names) == 1:
            return workbook.sheet(wanted or names[0])
        tables = [sheet for name in names if _holds_table(sheet := workbook.sheet(name))]
        if len(tables) > 1:
            raise InputError(
                f"{self.name} has tables on several sheets: {[sheet.name for sheet in tables]}. "
                "Choose one with --sheet."
            )
        return tables[0] if tables else workbook.sheet(names[0])


def _holds_table(sheet: CalamineSheet) -> bool:
    kinds = [kinds_of(cells) for _, cells in _first_rows(sheet)]
    return sum(row.count(Kind.NUMBER) > (Kind.TIME not in row) for row in kinds) > 1


def _rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
    return enumerate(sheet.iter_rows(preserve_errors=True) if sheet.height else (), 1)


def _first_rows(sheet: CalamineSheet) -> list[Row]:
    filled = ((line, row) for line, row in _rows(sheet) if row.count("") < len(row))
    return [(line, list(map(spelt, row))) for line, row in islice(filled, HEAD_ROWS)]


def spelt(cell: object) -> str:
    """A cell as a label. `repr` gives back every digit of a number."""
    return repr(cell).removesuffix(".0") if type(cell) is float else str(cell).strip()


def _text(cells: list[Any]) -> pl.Series:
    return pl.Series([spelt(cell) or None for cell in cells], dtype=pl.String)
