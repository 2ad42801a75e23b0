"""Delimited and space-aligned text, in a dialect that is already known."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._account import BLANK, CONTINUED, DAMAGED, HEADER, REMARK, Account
from driftspan.io.tables._cells import Kind, kind_of, tidy
from driftspan.io.tables._dialect import (
    ALIGNED,
    ANNOTATION,
    sniff,
    sniff_sequel,
    split,
    split_plainly,
)
from driftspan.io.tables._text import Chunk, Text, count_byte
from driftspan.io.tables._types import Cells, Format, Reader, TableOptions, line_range

_BETWEEN = "\0"
"""Stands between the cells of a record, since no cell can hold it."""
_MOST_LINES_IN_CELL = 100
_LONGEST_TIME = 64
_FEW_LINES = 8
_MOST_THREADS = 4
# Polars' own reader pays for each column, and repays it only on enough rows.
_FEWEST_ROWS_PER_COLUMN = 2
# A smaller table would not repay the loading of a kernel. Each label takes a buffer of this size.
_DECIMALS_BYTES, _MOST_LABELS = 1 << 20, 16
_LIKE_ZLIB = (b"x^", b"x\x01")  # Polars would try to unpack text that begins so.
_INFLUX_COLUMNS = {"column_1", "result", "table", "_start", "_stop", "_time", "_value"}


class DelimitedReader(Reader):
    """`header` keeps a log's separator and titles, for the files of it that have none."""

    def __init__(self, text: Text, options: TableOptions, header: list[Any] | None = None) -> None:
        super().__init__(text.name, options)
        self._header = [] if header is None else header
        self._marks: dict[str, str] = {}
        self.go_on(text)

    def go_on(self, text: Text) -> None:
        self.text, self.name = text, text.name
        borrowed = sniff_sequel(text, *self._header) if self._header else None
        self.dialect = dialect = borrowed or sniff(text, self.options)
        self.names = dialect.head.names
        self._header[:] = dialect.separator, dialect.head.titles or [""] * len(self.names)
        self._position = {name: index for index, name in enumerate(self.names)}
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
        in_earlier_files = account.lines
        account.lines += self.dialect.head.first_line - 1
        chosen = np.array([self._position[name] for name in sensors], np.uint32)
        marks = {self._marks.get(name) for name in sensors}
        mark = marks.pop() if len(marks) == 1 else None if sensors else "."
        parse = partial(self._parse_regular, sensors=sensors, labels=labels, mark=mark)
        n_threads = (
            min(pl.thread_pool_size(), _MOST_THREADS)
            if sensors and mark and not self.text.live
            else 1
        )
        waiting, attempts = b"", _ahead(parse, self._body(), n_threads)
        while (attempt := next(attempts, None)) or waiting:
            (_, count, data), cells = attempt or ((0, 0, b""), None)
            if cells and not waiting:
                account.lines += count
                yield cells
                continue
            first = account.lines - in_earlier_files + 1
            chunk = Chunk(first, waiting.count(b"\n") + count, waiting + data)
            flat, lines, waiting = self._parse(chunk, account, is_last=attempt is None)
            if len(lines):
                starts = np.arange(0, len(flat), len(self.names), dtype=np.uint32)
                passed = {name: tidy(flat.gather(starts + self._position[name])) for name in labels}
                yield Cells(lines, passed, text=flat.gather((starts[:, None] + chosen).ravel()))

    def glance(self, labels: list[str]) -> Iterator[Cells]:
        last, separator = max(self._position[name] for name in labels), self.dialect.separator
        first_chunk = next(self._body(), None)
        if separator in (ALIGNED, " ") or last > 3 or not first_chunk or b'"' in first_chunk.data:
            yield from super().glance(labels)
            return
        for first, _, data in self._body():
            lines = _lines_of(data.replace(b'"', b"") if b'"' in data else data)
            lines = lines.str.head(_LONGEST_TIME) if not last else lines
            fields = lines.str.split_exact(separator, last).struct.unnest().get_columns()
            passed = {name: tidy(fields[self._position[name]]) for name in labels}
            yield Cells(line_range(first, len(lines)), passed)

    def _body(self) -> Iterator[Chunk]:
        for first, count, data in self.text.chunks():
            self.fraction = self.text.fraction
            above = max(self.dialect.head.first_line - first, 0)
            if above < count:
                yield Chunk(first + above, count - above, data.split(b"\n", above)[-1])

    def _parse(
        self, chunk: Chunk, account: Account, *, is_last: bool
    ) -> tuple[pl.Series, Array, bytes]:
        """Return all cells row by row, the rows' lines, and lines that wait for the next chunk."""
        lines, first = chunk.lines(), chunk.first
        rows, is_plain = None, np.zeros(len(lines), np.bool_)
        if len(lines) > _FEW_LINES:
            rows, is_plain = self._split_plain_lines(lines, b'"' in chunk.data)
        others: dict[int, list[str]] = {}
        done, end = 0, len(lines)
        for index in np.flatnonzero(~is_plain).tolist():
            if index < done:
                continue
            cells, length = self._record(lines, index, is_last)
            if not length:
                end = index
                break
            done = index + length
            is_plain[index:done] = False
            account.skip(CONTINUED, range(first + index + 1, first + done))
            if row := self._checked(cells, lines[index], first + index, account):
                others[index] = row
        is_plain[end:] = False
        places = np.concatenate([np.flatnonzero(is_plain), np.fromiter(others, np.int64)])
        flat = pl.Series([cell for row in others.values() for cell in row], dtype=pl.String)
        if rows is not None:
            plain = (rows if is_plain.all() else rows.filter(is_plain)).explode(empty_as_null=False)
            width = len(self.names)
            order = (
                (width * np.argsort(places)[:, None] + np.arange(width)).ravel() if others else None
            )
            flat = plain if order is None else pl.concat([plain, flat]).gather(order)
        account.lines += end
        return flat, first + np.sort(places), "".join(f"{line}\n" for line in lines[end:]).encode()

    def _split_plain_lines(self, texts: list[str], has_quotes: bool) -> tuple[pl.Series, Array]:
        """Split all lines at once, and say for which of them `_record` would do just the same."""
        separator = self.dialect.separator
        records = lines = pl.Series(texts, dtype=pl.String)
        is_odd = lines.str.contains(self._blank_or_marked) | (
            lines == (self.dialect.header_text or "")
        )
        if separator in (ALIGNED, " "):
            gap = r"[ \t]{2,}|\t" if separator == ALIGNED else r"[ \t]+"
            records = lines.str.strip_chars().str.replace_all(gap, _BETWEEN)
            is_odd, separator = is_odd | lines.str.contains('"', literal=True), _BETWEEN
        elif has_quotes:
            is_odd = is_odd | ~lines.str.contains(self._simply_quoted)
            records = lines.str.replace_all('"', "", literal=True)
        rows = records.str.split(separator)
        return rows, ~is_odd.to_numpy() & (rows.list.len().to_numpy() == len(self.names))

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
        self, chunk: Chunk, sensors: list[str], labels: list[str], mark: str | None
    ) -> Cells | None:
        """A quicker way to the same result, for a chunk of nothing but plain numbers and labels."""
        separator, width = self.dialect.separator, len(self.names)
        first, count, data = chunk
        if mark is None or separator in (ALIGNED, " ", mark):
            return None
        if len(data) >= _DECIMALS_BYTES and (
            cells := self._parse_decimals(chunk, sensors, labels, mark)
        ):
            return cells
        if count < _FEWEST_ROWS_PER_COLUMN * width + 40 or width == 1:
            return None
        if data.startswith(_LIKE_ZLIB) or any(byte in data for byte in b'"#\0\x1a'):
            return None
        if count_byte(data, separator) != count * (width - 1) or (
            b"\xef" in data and b"\xef\xbb\xbf" in data
        ):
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
        if len(columns[0]) != count or self._has_odd_row(data, columns, texts):
            return None
        # Beside decimal commas 1.234 is a thousand and more, which Polars would misread.
        if mark == "," and count_byte(data, ".") > sum(
            column.str.count_matches(".", literal=True).sum() for column in texts.values()
        ):
            return None
        frame = pl.DataFrame([columns[self._position[name]] for name in sensors])
        numbers = frame.to_numpy(order="c", writable=True) if sensors else None
        passed = {name: texts[self._position[name]] for name in labels}
        return Cells(line_range(first, count), passed, numbers)

    def _parse_decimals(
        self, chunk: Chunk, sensors: list[str], labels: list[str], mark: str
    ) -> Cells | None:
        """Quicker still, if the numbers have few digits and no exponents."""
        titles, chosen = self.dialect.head.titles, [self._position[name] for name in sensors]
        # A repeated header must not pass for a row of numbers.
        has_words = not titles or any(kind_of(titles[j]) is Kind.TEXT for j in chosen)
        if not (sensors and has_words) or len(self.names) - len(sensors) > _MOST_LABELS:
            return None
        from driftspan.io.tables._decimals import parse_decimals

        places = np.full(len(self.names), -1)
        places[chosen] = range(len(sensors))
        places[places < 0] = -1 - np.arange(len(self.names) - len(sensors))
        parsed = parse_decimals(chunk.data, chunk.n_lines, places, self.dialect.separator, mark)
        if parsed is None:
            return None
        texts = {name: parsed[1][-1 - places[self._position[name]]] for name in labels}
        passed = {name: tidy(_lines_of(text)) for name, text in texts.items()}
        return Cells(line_range(chunk.first, chunk.n_lines), passed, parsed[0])

    def _has_odd_row(
        self, data: bytes, columns: list[pl.Series], texts: dict[int, pl.Series]
    ) -> bool:
        """Whether a row is blank, or may repeat the header."""
        tidied = [texts.get(j, column) for j, column in enumerate(columns)]
        if all(column.has_nulls() for column in tidied):
            is_null = [column.is_null().to_numpy() for column in tidied]
            if np.logical_and.reduce(is_null).any():
                return True
        header, titles = self.dialect.header_text, self.dialect.head.titles
        # A title that is no number would have stopped Polars.
        if not (header and titles) or any(
            kind_of(titles[j]) is Kind.TEXT for j in range(len(titles)) if j not in texts
        ):
            return False
        titled = next((j for j in texts if titles[j]), None)
        return (
            f"{header}\n".encode() in data
            if titled is None
            else (texts[titled] == titles[titled]).any()
        )


def _lines_of(data: bytes) -> pl.Series:
    if data.startswith(_LIKE_ZLIB):
        return _lines_of(b"\n" + data)[1:]
    return pl.read_lines(data).to_series()


def _ahead(
    parse: Callable[[Chunk], Cells | None], chunks: Iterator[Chunk], n_threads: int
) -> Iterator[tuple[Chunk, Cells | None]]:
    """Parse the next chunks on other threads. Polars gives a chunk of this size only one."""
    if n_threads == 1:
        yield from ((chunk, parse(chunk)) for chunk in chunks)
        return
    pending: deque[tuple[Chunk, Future[Cells | None]]] = deque()
    with ThreadPoolExecutor(n_threads, "driftspan-parse") as pool:
        for chunk in chunks:
            pending.append((chunk, pool.submit(parse, chunk)))
            if len(pending) > n_threads:
                yield pending[0][0], pending.popleft()[1].result()
        yield from ((chunk, future.result()) for chunk, future in pending)
