"""Delimited and space-aligned text.

Polars parses a chunk whose rows are all regular. Any other chunk goes through the `csv` module,
which is slower but can say which line is at fault.
"""

import csv
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from driftspan.errors import InputError
from driftspan.io.tables._cells import (
    Kind,
    Numbers,
    block_from_rows,
    find_decimal,
    kind_of,
    stack,
    tidy_labels,
)
from driftspan.io.tables._head import HEAD_ROWS, Row, find_head, is_numbering, kinds_of
from driftspan.io.tables._text import Text
from driftspan.io.tables._types import Block, Format, Reader, TableOptions, line_range

if TYPE_CHECKING:
    from _csv import Reader as CsvReader

_ALIGNED = "  "
"""Stands for a tab or two or more spaces, so that a cell may hold single spaces."""
_SEPARATORS = (",", ";", "\t", "|", _ALIGNED, " ")
_SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " "}
_GAP = re.compile(r"[ \t]{2,}")
_COMMA_NUMBER = re.compile(r"-?\d+(?:,\d+)?")
_REMARK_NOTE = "Skipped remarks among the rows"
_HEAD_CHARACTERS = 1_000_000
_SNIFFED_CHARACTERS = 2000
# Below this many rows, setting up Polars for each column costs more than it saves.
_FEW_ROWS = 40


class DelimitedReader(Reader):
    def __init__(self, text: Text, options: TableOptions) -> None:
        super().__init__(text.name, options)
        self._text = text
        separator = _SEPARATOR_WORDS.get(options.separator or "", options.separator)
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\n\r'):
            raise InputError(f"--sep must be one character, 'tab' or 'space'; got {separator!r}.")
        candidates = [separator] if separator else list(_SEPARATORS)
        if options.decimal == "," and not separator:
            candidates.append(candidates.pop(0))
        lines = self._first_lines(candidates)
        self._separator = _best_separator(lines, candidates)
        rows = self._head_rows(lines)
        self.check_width(max((len(cells) for _, cells in rows), default=0))
        self._head = head = find_head(
            self.name, rows, options.header, spaced=self._separator == " "
        )
        self.names, self.notes = head.names, head.notes("line")
        self._header_text = next(
            (lines[line - 1] for line, cells in rows if head.titles and cells == head.titles), None
        )
        self.numbers = Numbers(self.name, options.decimal, options.missing)
        suffix = PurePath(self.name.removesuffix(".gz")).suffix.lower()
        self.format = Format(
            "delimited",
            suffix if suffix in (".csv", ".tsv", ".tab", ".txt", ".dat") else ".csv",
            separator=self._separator[0],
            compressed=text.compressed,
            titles=head.title_of(),
        )
        decimal = options.decimal or self._find_decimal()
        self.numbers.decimal = decimal
        self.format = replace(self.format, decimal="," if decimal == "," else ".")

    def read(self, sensors: list[str], labels: list[str]) -> Generator[Block, None, None]:
        unfinished = ""
        for line, text in self._text.chunks():
            self.fraction = self._text.fraction
            if (above := self._head.first_line - line) > 0:
                line, text = line + above, "".join(text.split("\n", above)[above:])
            line, text, unfinished = line - unfinished.count("\n"), unfinished + text, ""
            if block := self._parse_regular(text, line, sensors, labels):
                yield block
                continue
            rows, lines, unfinished, fault = self._parse_carefully(text, line)
            if rows:
                yield block_from_rows(rows, lines, self.names, sensors, labels, self.numbers)
            if fault:
                raise InputError(f"{self.name}, {fault}")
        if unfinished:
            line += text.count("\n") - unfinished.count("\n")
            raise InputError(f"{self.name}, line {line}: a quotation mark is never closed.")

    def _first_lines(self, candidates: list[str]) -> list[str]:
        """Return enough lines to judge by. A pipe cannot wait for more than its first row."""
        lines: list[str] = []
        size = 0
        for _, line in self._text.lines():
            lines.append(line)
            size += len(line)
            if len(lines) >= HEAD_ROWS or (size > _HEAD_CHARACTERS and len(lines) > 5):
                break
            is_header = self.options.header and len(lines) == 1
            if self._text.live and not is_header and _ends_in_data(lines, candidates):
                break
        return lines

    def _head_rows(self, lines: list[str]) -> list[Row]:
        # NumPy writes its header as a comment.
        lines = [line[2:] if _is_comment_above_data(line) else line for line in lines]
        reader = _split(lines, self._separator)
        rows, line = [], 1
        try:
            for cells in reader:
                if not lines[line - 1].startswith("# "):
                    rows.append((line, [cell.strip() for cell in cells]))
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.name}, {_csv_fault(line, error)}") from None
        return rows

    def _find_decimal(self) -> str | None:
        block = next(self.read([], self.names), None)
        if block is None:
            return None
        sample = block[: 1 if self._text.live else max(4, 20_000 // len(self.names))]
        ignored = {*self.options.ignore, *self.options.time, self.options.by}
        for rows in (sample,) if self._text.live else (sample, block):
            cells = stack([column for name, column in rows.labels.items() if name not in ignored])
            if decimal := find_decimal(cells):
                return decimal
        return None

    def _parse_regular(
        self, text: str, line: int, sensors: list[str], labels: list[str]
    ) -> Block | None:
        """Parse a chunk with Polars, or return None if any row is unusual."""
        separator, width = self._separator, len(self.names)
        data = text.encode()
        codes = np.frombuffer(data, dtype=np.uint8)
        count = int(np.count_nonzero(codes == ord("\n")))
        if (
            count < _FEW_ROWS
            or separator == _ALIGNED
            or np.count_nonzero(codes == ord(separator)) != count * (width - 1)
            or ("#" in text and (text.startswith("# ") or "\n# " in text))
            or (self._header_text and self._header_text + "\n" in text)
            or ('"' in text and (text.count('"') % 2 or ' "' in text))
        ):
            return None
        columns = self._read_columns(data, set(sensors))
        is_typed = columns is not None and not self._may_group_with_points(codes, columns)
        if not is_typed and sensors:
            columns = self._read_columns(data, set())
        if columns is None or len(columns[self.names[0]]) != count:
            return None
        # A separator between quotes can hide a short row from the count above.
        if ('"' in text and columns[self.names[-1]].has_nulls()) or _has_empty_row(columns):
            return None
        passed = tidy_labels({name: columns[name] for name in labels}, count)
        lines, numeric = line_range(line, count), [columns[name] for name in sensors]
        if is_typed and sensors:
            values = pl.DataFrame(numeric).to_numpy(order="c", writable=True)
            return Block(self.numbers.blank(values), lines, passed)
        return self.numbers.block(sensors, stack(numeric).alias(""), lines, passed)

    def _read_columns(self, data: bytes, numeric: set[str]) -> dict[str, pl.Series] | None:
        types = [pl.Float64 if name in numeric else pl.String for name in self.names]
        try:
            frame = pl.read_csv(
                data,
                has_header=False,
                separator=self._separator,
                schema={f"c{index}": dtype for index, dtype in enumerate(types)},
                decimal_comma=self.numbers.decimal == "," and self._separator != ",",
            )
        except pl.exceptions.PolarsError:
            return None
        return dict(zip(self.names, frame.get_columns(), strict=True))

    def _may_group_with_points(self, codes: np.ndarray, columns: dict[str, pl.Series]) -> bool:
        """Beside decimal commas 1.234 is a thousand and more, which Polars would misread."""
        if self.numbers.decimal != ",":
            return False
        texts = (column for column in columns.values() if column.dtype == pl.String)
        in_text = sum(column.str.count_matches(".", literal=True).sum() for column in texts)
        return bool(np.count_nonzero(codes == ord(".")) > in_text)

    def _parse_carefully(
        self, text: str, first: int
    ) -> tuple[list[list[str]], list[int], str, str | None]:
        """Return rows, their lines, a record that the next chunk must finish, and any fault."""
        width, required, titles = len(self.names), self._head.required, self._head.titles
        lines = text.split("\n")[:-1]
        reader = _split(lines, self._separator, strict=True)
        rows: list[list[str]] = []
        starts: list[int] = []
        done = 0
        try:
            for cells in reader:
                start, done = done, reader.line_num
                if lines[start].startswith("# ") or not any(map(str.strip, cells)):
                    continue
                if titles and cells[0].strip() == titles[0] and [*map(str.strip, cells)] == titles:
                    continue
                if len(cells) < required or any(map(str.strip, cells[width:])):
                    if lines[start].startswith("#") or not re.search(r"\d", lines[start]):
                        self._note_remark(first + start)
                        continue
                    fault = (
                        f"line {first + start}: {len(cells)} cells, where the table has {width} "
                        f"columns. Correct or remove the line: {lines[start][:60]!r}"
                    )
                    return rows, starts, "", fault
                rows.append(cells + [""] * (width - len(cells)))
                starts.append(first + start)
        except csv.Error as error:
            if "end of data" in str(error):
                return rows, starts, "\n".join(lines[done:]) + "\n", None
            return rows, starts, "", _csv_fault(first + done, error)
        return rows, starts, "", None

    def _note_remark(self, line: int) -> None:
        if not any(note.startswith(_REMARK_NOTE) for note in self.notes):
            self.notes.append(f"{_REMARK_NOTE}, the first at line {line}.")


def _split(lines: Iterable[str], separator: str, *, strict: bool = False) -> "CsvReader":
    if separator == _ALIGNED:
        lines, separator = (_GAP.sub("\t", line.strip()) for line in lines), "\t"
    elif separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    ended = (line + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)


def _sniffed_rows(lines: list[str], separator: str) -> Iterator[list[str]]:
    for line in lines:
        cells = next(_split([line[:_SNIFFED_CHARACTERS]], separator), [])
        yield [cell.strip() for cell in cells]


def _best_separator(lines: list[str], candidates: list[str]) -> str:
    """Choose the separator that leaves the most text in numbers and times."""
    filled = [line for line in lines if line.strip()]
    lines = filled[-20:]
    has_one_name = len(filled) > 1 and "," not in filled[0] and " " not in filled[0].strip()
    if ";" in candidates and has_one_name and all(map(_COMMA_NUMBER.fullmatch, filled[1:])):
        return ";"

    def merit(separator: str) -> tuple[float, int]:
        rows = list(_sniffed_rows(lines, separator))
        if all(len(cells) < 2 for cells in rows[len(rows) // 2 :]):
            return 0, 0
        understood = sum(
            len(cell.replace(" ", ""))
            for cells in rows
            for cell, kind in zip(cells, kinds_of(cells), strict=False)
            if kind is not Kind.TEXT
        )
        # Runs of spaces swallow empty cells and split names, so they must win clearly.
        alike = Counter(map(len, rows)).most_common(1)[0][1]
        return understood * alike * (0.7 if separator.isspace() and separator != "\t" else 1), alike

    best = max(candidates, key=merit)
    if best == _ALIGNED and list(_sniffed_rows(filled, best)) == list(_sniffed_rows(filled, " ")):
        # No cell holds a space, and a long number may later narrow a gap to one.
        return " "
    return best


def _ends_in_data(lines: list[str], candidates: list[str]) -> bool:
    """Whether the last line is a row of data, and not a title or a header."""
    separator = _best_separator(lines[-1:], candidates)
    *above, cells = _sniffed_rows(lines[-2:], separator)
    kinds = Counter(kinds_of(cells))
    if lines[-1].startswith("# ") or (len(lines) == 1 and is_numbering(cells)):
        return False
    if above and len(above[0]) == len(cells) and all(above[0][1:]):
        return kinds[Kind.NUMBER] + kinds[Kind.TIME] > 0
    return kinds[Kind.NUMBER] > kinds[Kind.TEXT]


def _is_comment_above_data(line: str) -> bool:
    return line.startswith("# ") and kind_of(re.split(r"[,;\s]", line[2:])[0]) is Kind.TEXT


def _has_empty_row(columns: dict[str, pl.Series]) -> bool:
    if not all(column.has_nulls() for column in columns.values()):
        return False
    return bool(np.logical_and.reduce([c.is_null().to_numpy() for c in columns.values()]).any())


def _csv_fault(line: int, error: csv.Error) -> str:
    return f"line {line}: a cell is too long or wrongly quoted ({error})."
