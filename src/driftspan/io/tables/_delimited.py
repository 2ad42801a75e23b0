"""Delimited and space-aligned text, in a dialect that is already known."""

import re
from collections.abc import Iterator
from pathlib import PurePath

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._account import BLANK, CONTINUED, DAMAGED, HEADER, REMARK, Account
from driftspan.io.tables._cells import Kind, kind_of, tidy
from driftspan.io.tables._dialect import ALIGNED, ANNOTATION, sniff, split, split_plainly
from driftspan.io.tables._text import Text
from driftspan.io.tables._types import Cells, Format, Reader, TableOptions, line_range

_BETWEEN = "\0"
"""Stands between the cells of a record, since no cell can hold it."""
_MOST_LINES_IN_CELL = 100
# Polars' own reader pays for each column, and repays it only on enough rows.
_FEWEST_ROWS_PER_COLUMN = 2
_INFLUX_COLUMNS = {"column_1", "result", "table", "_start", "_stop", "_time", "_value"}


class DelimitedReader(Reader):
    def __init__(self, text: Text, options: TableOptions) -> None:
        super().__init__(text.name, options)
        self.text = text
        self.dialect = dialect = sniff(text, options)
        self.names = dialect.head.names
        self._position = {name: index for index, name in enumerate(self.names)}
        self._marks: dict[str, str] = {}
        suffix = PurePath(self.name.removesuffix(".gz")).suffix.lower()
        self.format = Format(
            "delimited",
            suffix if suffix in (".csv", ".tsv", ".tab", ".txt", ".dat") else ".csv",
            separator=dialect.separator[0],
            compressed=text.compressed,
            titles=dialect.head.title_of(),
        )
        if {"_time", "_value"} <= self._position.keys():
            self.tags = tuple(name for name in self.names if name not in _INFLUX_COLUMNS)
        gap = f"\\x{ord(dialect.separator[0]):02x}"
        cell = rf'(?: *"[^"{gap}]*"|[^"{gap}]*)'
        self._blank_or_marked = rf'^(?:\s*#|\u{{feff}}|[\s"{gap}\x1a]*$)|\x00'
        self._simply_quoted = rf"^{cell}(?:{gap}{cell})*$"

    def expect(self, marks: dict[str, str]) -> None:
        self._marks = marks

    def read(self, sensors: list[str], labels: list[str], account: Account) -> Iterator[Cells]:
        self.dialect.head.count_lines(account)
        account.lines += self.dialect.head.first_line - 1
        chosen = np.array([self._position[name] for name in sensors], np.uint32)
        marks = {self._marks.get(name) for name in sensors}
        mark = marks.pop() if len(marks) == 1 else None if sensors else "."
        waiting, chunks = "", self._body()
        while (chunk := next(chunks, None)) or waiting:
            if chunk:
                first, text = chunk[0] - waiting.count("\n"), waiting + chunk[1]
            else:
                first, text = account.lines + 1, waiting
            if mark and (cells := self._parse_regular(text, first, sensors, labels, mark)):
                account.lines, waiting = first - 1 + len(cells.lines), ""
                yield cells
                continue
            flat, lines, waiting = self._parse(text, first, account, is_last=chunk is None)
            if len(lines):
                starts = np.arange(0, len(flat), len(self.names), dtype=np.uint32)
                passed = {name: tidy(flat.gather(starts + self._position[name])) for name in labels}
                yield Cells(lines, passed, text=flat.gather((starts[:, None] + chosen).ravel()))

    def glance(self, labels: list[str]) -> Iterator[Cells]:
        last, separator = max(self._position[name] for name in labels), self.dialect.separator
        if separator in (ALIGNED, " ") or last > 3 or any('"' in t for _, t in self._body(1)):
            yield from super().glance(labels)
            return
        for first, text in self._body():
            lines = pl.read_lines(text.replace('"', "").encode()).to_series()
            fields = lines.str.split_exact(separator, last).struct.unnest().get_columns()
            passed = {name: tidy(fields[self._position[name]]) for name in labels}
            yield Cells(line_range(first, len(lines)), passed)

    def _body(self, most_chunks: int = -1) -> Iterator[tuple[int, str]]:
        for line, text in self.text.chunks():
            self.fraction = self.text.fraction
            if (above := self.dialect.head.first_line - line) > 0:
                line, text = line + above, "".join(text.split("\n", above)[above:])
            if text:
                yield line, text
                if not (most_chunks := most_chunks - 1):
                    return

    def _parse(
        self, text: str, first: int, account: Account, *, is_last: bool
    ) -> tuple[pl.Series, Array, str]:
        """Return all cells row by row, the rows' lines, and lines that wait for the next chunk."""
        separator, width = self.dialect.separator, len(self.names)
        records = lines = pl.Series([text[:-1]]).str.split("\n").explode(empty_as_null=False)
        is_odd = lines.str.contains(self._blank_or_marked) | (
            lines == (self.dialect.header_text or "")
        )
        if separator in (ALIGNED, " "):
            gap = r"[ \t]{2,}|\t" if separator == ALIGNED else r"[ \t]+"
            records = lines.str.strip_chars().str.replace_all(gap, _BETWEEN)
            is_odd, separator = is_odd | lines.str.contains('"', literal=True), _BETWEEN
        elif '"' in text:
            is_odd = is_odd | ~lines.str.contains(self._simply_quoted)
            records = lines.str.replace_all('"', "", literal=True)
        rows = records.str.split(separator)
        odd = np.flatnonzero((is_odd.fill_null(False) | (rows.list.len() != width)).to_numpy())
        is_row, end = np.ones(len(lines), np.bool_), len(lines)
        if len(odd):
            every, mended, done = lines.to_list(), {}, 0
            for index in odd.tolist():
                if index < done:
                    continue
                cells, length = self._record(every, index, is_last)
                if not length:
                    end = index
                    break
                done = index + length
                is_row[index:done] = False
                account.skip(CONTINUED, range(first + index + 1, first + done))
                if row := self._checked(cells, every[index], first + index, account):
                    mended[index], is_row[index] = _BETWEEN.join(row), True
            is_row[end:] = False
            order, is_plain = np.flatnonzero(is_row), is_row.copy()
            is_plain[list(mended)] = False
            others = pl.Series(list(mended.values()), dtype=pl.String).str.split(_BETWEEN)
            places = np.concatenate([np.flatnonzero(is_plain), np.fromiter(mended, np.int64)])
            rows = pl.concat([rows.filter(is_plain), others]).gather(np.argsort(places))
        else:
            order = np.arange(end)
        account.lines = first - 1 + end
        waiting = "".join(f"{line}\n" for line in lines[end:])
        return rows.explode(empty_as_null=False), first + order, waiting

    def _record(self, lines: list[str], index: int, is_last: bool) -> tuple[list[str], int]:
        """Return the cells that start in a line, and their number of lines; 0 if more must come.

        A quotation mark that would swallow whole rows is just text, such as a ditto mark.
        """
        separator, width = self.dialect.separator, len(self.names)
        line = lines[index].rpartition("\0")[2].removeprefix("\ufeff")
        if (cells := split([line], separator, strict=True)) is not None:
            return cells, 1
        plain = split_plainly(line, separator)
        for stop in range(index + 2, index + _MOST_LINES_IN_CELL) if line.count('"') % 2 else ():
            if stop > len(lines):
                if is_last:
                    break
                return [], 0
            following = split_plainly(lines[stop - 1], separator)
            if len(following) == width and following[0].count('"') != 1 and self._leads(following):
                break
            if "\0" in lines[stop - 1]:
                break
            cells = split([line, *lines[index + 1 : stop]], separator, strict=True)
            if cells is not None and len(cells) == width:
                return cells, stop - index
        lenient = split([line], separator) if line.count('"') > 1 else None
        return (lenient if lenient and len(lenient) == width else plain), 1

    def _leads(self, cells: list[str]) -> bool:
        """Whether the first cell is of the kind that rows begin with."""
        usual = self.dialect.head.kinds.get(0)
        return usual is None or kind_of(cells[0].strip(' "')) in (usual, Kind.MISSING)

    def _checked(
        self, cells: list[str], text: str, line: int, account: Account
    ) -> list[str] | None:
        """Return a row with a cell for each column, or account for the line."""
        head, width = self.dialect.head, len(self.names)
        stripped = [cell.strip(" \t\x1a") for cell in cells]
        is_whole = len(cells) >= head.required and not any(stripped[width:])
        if "\0" in text:
            # What follows the zeros is a row that lost nothing only if it begins with its time.
            if not (is_whole and cells and kind_of(stripped[0]) is Kind.TIME):
                account.skip_zeros(line)
                return None
            account.note_zeros(line)
        if not any(stripped):
            reason = BLANK
        elif head.titles and [*stripped, *[""] * width][:width] == head.titles:
            reason = HEADER
        elif ANNOTATION.match(text) or (text.startswith("# ") and 0 in head.kinds):
            reason = REMARK
        elif self.tags and {"_time", "_value"} <= set(stripped):
            raise InputError(
                f"{self.name}, line {line}: a table with other columns begins here. Export each "
                "measurement by itself, or end the query with keep() and the same columns for all."
            )
        elif is_whole:
            return [*cells, *[""] * width][:width]
        elif text.lstrip().startswith("#") or not re.search(r"\d", text):
            reason = REMARK
        else:
            fault = f"{len(cells)} cells, where the table has {width} columns: {text[:60]!r}"
            account.skip(DAMAGED, [line], fault)
            return None
        account.skip(reason, [line])
        return None

    def _parse_regular(
        self, text: str, first: int, sensors: list[str], labels: list[str], mark: str
    ) -> Cells | None:
        """A quicker way to the same result, for a chunk of nothing but plain numbers and labels."""
        separator, width = self.dialect.separator, len(self.names)
        if separator in (ALIGNED, " ", mark) or any(sign in text for sign in '"#\0\ufeff\x1a'):
            return None
        data = text.encode()
        codes = np.frombuffer(data, dtype=np.uint8)
        count = int(np.count_nonzero(codes == ord("\n")))
        if count < _FEWEST_ROWS_PER_COLUMN * width + 40 or width == 1:
            return None
        if np.count_nonzero(codes == ord(separator)) != count * (width - 1):
            return None
        numeric = set(sensors)
        types = [pl.Float64 if name in numeric else pl.String for name in self.names]
        try:
            columns = pl.read_csv(
                data,
                has_header=False,
                separator=separator,
                schema={f"c{index}": dtype for index, dtype in enumerate(types)},
                decimal_comma=mark == ",",
            ).get_columns()
        except pl.exceptions.PolarsError:
            return None
        texts = {j: tidy(c) for j, c in enumerate(columns) if c.dtype == pl.String}
        if len(columns[0]) != count or self._has_odd_row(text, columns, texts):
            return None
        # Beside decimal commas 1.234 is a thousand and more, which Polars would misread.
        if mark == "," and np.count_nonzero(codes == ord(".")) > sum(
            column.str.count_matches(".", literal=True).sum() for column in texts.values()
        ):
            return None
        frame = pl.DataFrame([columns[self._position[name]] for name in sensors])
        numbers = frame.to_numpy(order="c", writable=True) if sensors else None
        passed = {name: texts[self._position[name]] for name in labels}
        return Cells(line_range(first, count), passed, numbers)

    def _has_odd_row(
        self, text: str, columns: list[pl.Series], texts: dict[int, pl.Series]
    ) -> bool:
        """Whether a row is blank, or may repeat the header."""
        tidied = [texts.get(j, column) for j, column in enumerate(columns)]
        if all(column.has_nulls() for column in tidied):
            is_null = [column.is_null().to_numpy() for column in tidied]
            if np.logical_and.reduce(is_null).any():
                return True
        header, titles = self.dialect.header_text, self.dialect.head.titles
        if not (header and titles):
            return False
        titled = next((j for j in texts if titles[j]), None)
        return header + "\n" in text if titled is None else titles[titled] in texts[titled]
