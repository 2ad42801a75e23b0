"""Excel workbooks."""

import zipfile
from collections.abc import Generator, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineSheet, CalamineWorkbook

from driftspan.errors import InputError
from driftspan.io.tables._cells import Kind, Numbers, block_from_rows
from driftspan.io.tables._head import HEAD_ROWS, Row, find_head, kinds_of
from driftspan.io.tables._types import Block, Format, Reader, TableOptions, block_rows

# A sheet is held in memory whole, unlike every other format.
MAX_UNPACKED_BYTES = 500_000_000


def open_workbook(path: Path) -> CalamineWorkbook:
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
        return CalamineWorkbook.from_filelike(file)


def open_sheet(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    return workbook.get_sheet_by_name(name, load_merged_cells=False)


class WorkbookReader(Reader):
    def __init__(self, name: str, path: Path, options: TableOptions) -> None:
        super().__init__(name, options)
        workbook = open_workbook(path)
        self._sheet = self._choose_sheet(workbook)
        rows = list(islice(_rows(self._sheet), HEAD_ROWS))
        self._head = head = find_head(name, rows, options.header)
        self.names, self.notes = head.names, head.notes("row")
        if len(workbook.sheet_names) > 1:
            self.notes.append(f"Read the sheet {self._sheet.name!r}.")
        # Numeric cells are spelt with a point here, whatever the workbook's language.
        decimal = "either" if options.decimal == "," else options.decimal
        self.numbers = Numbers(name, decimal, options.missing)
        self.format = Format("xlsx", ".xlsx", titles=head.title_of())

    def read(self, sensors: list[str], labels: list[str]) -> Generator[Block, None, None]:
        head = self._head
        rows = (r for r in _rows(self._sheet) if r[0] >= head.first_line and r[1] != head.titles)
        while batch := list(islice(rows, block_rows(len(self.names)))):
            lines, cells = zip(*batch, strict=True)
            self.fraction = min(1.0, lines[-1] / self._sheet.height)
            yield block_from_rows(cells, lines, self.names, sensors, labels, self.numbers)

    def _choose_sheet(self, workbook: CalamineWorkbook) -> CalamineSheet:
        names, wanted = workbook.sheet_names, self.options.sheet
        if wanted is not None:
            if wanted not in names:
                raise InputError(f"{self.name} has no sheet {wanted!r}; it has {names}.")
            return open_sheet(workbook, wanted)
        tables = [sheet for name in names if _holds_table(sheet := open_sheet(workbook, name))]
        if len(tables) > 1:
            raise InputError(
                f"{self.name} has tables on several sheets: {[sheet.name for sheet in tables]}. "
                "Choose one with --sheet."
            )
        return tables[0] if tables else open_sheet(workbook, names[0])


def _holds_table(sheet: CalamineSheet) -> bool:
    rows = islice(_rows(sheet), HEAD_ROWS)
    return sum(kinds_of(cells).count(Kind.NUMBER) > 1 for _, cells in rows) > 1


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    if sheet.height:
        rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
        for number, values in enumerate(rows, 1):
            cells = [
                str(v).removesuffix(".0") if type(v) is float else str(v).strip() for v in values
            ]
            if any(cells):
                yield number, cells
