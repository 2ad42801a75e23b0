"""Work out, once, how delimited text is laid out."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from driftspan.errors import InputError
from driftspan.io.tables._cells import Kind, kind_of
from driftspan.io.tables._head import (
    HEAD_ROWS,
    Head,
    Row,
    borrowed_head,
    find_head,
    is_numbering,
    kinds_of,
)
from driftspan.io.tables._text import Text
from driftspan.io.tables._types import TableOptions

ALIGNED = "  "
"""Stands for a tab or two or more spaces, so that a cell may hold single spaces."""
ANNOTATION = re.compile(r"#(?:group|datatype|default),")
"""The lines above the header of InfluxDB's annotated CSV."""

_SEPARATORS = (",", ";", "\t", "|", ALIGNED, " ")
_SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " "}
_GAP = re.compile(r"[ \t]{2,}")
_COMMA_NUMBER = re.compile(r"-?\d+(?:,\d+)?")
_HEAD_CHARACTERS = 1_000_000
_SNIFFED_CHARACTERS = 2000


@dataclass(frozen=True)
class Dialect:
    separator: str
    head: Head
    header_text: str | None


def sniff(text: Text, options: TableOptions) -> Dialect:
    separator = _SEPARATOR_WORDS.get(options.separator or "", options.separator)
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\n\r\0'):
        raise InputError(f"--sep must be one character, 'tab' or 'space'; got {separator!r}.")
    candidates = [separator] if separator else list(_SEPARATORS)
    if options.decimal == "," and not separator:
        candidates.append(candidates.pop(0))
    lines = _first_lines(text, candidates, options.header)
    if 2 * sum("\0" in line for line in lines) > len(lines):
        raise InputError(
            f"{text.name} is full of zero bytes; expected a table as text. If it is one, name its "
            "encoding, as in --encoding utf-16-le."
        )
    lines = [line.rpartition("\0")[2] for line in lines]
    separator = _best_separator(lines, candidates)
    rows = _head_rows(lines, separator)
    head = find_head(text.name, rows, options.header, spaced=separator == " ")
    headers = (lines[line - 1] for line, cells in rows if head.titles and cells == head.titles)
    return Dialect(separator, head, next(headers, None))


def sniff_sequel(text: Text, separator: str, titles: list[str]) -> Dialect | None:
    """The dialect of a log's later file, unless it has a header of its own."""
    # The first line may be the rest of one that the rotation cut.
    for _, line in islice((line for line in text.lines() if line[1].strip()), 2):
        cells = [cell.strip() for cell in split([line.rpartition("\0")[2]], separator) or []]
        has_numbers = not {Kind.NUMBER, Kind.TIME}.isdisjoint(kinds_of(cells))
        if cells == titles or (not has_numbers and 2 * len(cells) > len(titles)):
            break
        if len(cells) == len(titles):
            header_text = separator.join(titles) if any(titles) else None
            return Dialect(separator, borrowed_head(titles, cells), header_text)
    return None


def split(lines: Iterable[str], separator: str, *, strict: bool = False) -> list[str] | None:
    """The cells of the first record in these lines, or None if its quotes make no sense."""
    if separator == ALIGNED:
        lines, separator = (_GAP.sub("\t", line.strip()) for line in lines), "\t"
    elif separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    ended = (line + "\n" for line in lines)
    try:
        return next(
            csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict), []
        )
    except csv.Error:
        return None


def split_plainly(line: str, separator: str) -> list[str]:
    """The cells of a line in which quotation marks are just text."""
    if separator == ALIGNED:
        return _GAP.sub("\t", line.strip()).split("\t")
    return line.split(None if separator == " " else separator)


def _first_lines(text: Text, candidates: list[str], header: bool | None) -> list[str]:
    """Return enough lines to judge by. A pipe cannot wait for more than its first row."""
    lines: list[str] = []
    size = 0
    for _, line in text.lines():
        lines.append(line)
        size += len(line)
        if len(lines) >= HEAD_ROWS or (size > _HEAD_CHARACTERS and len(lines) > 5):
            break
        if text.live and not (header and len(lines) == 1) and _ends_in_data(lines, candidates):
            break
    return lines


def _head_rows(lines: list[str], separator: str) -> list[Row]:
    rows: list[Row] = []
    index = 0
    while index < len(lines):
        line, length = lines[index], 1
        cells = split([line], separator, strict=True)
        if cells is None and not any(Kind.NUMBER in kinds_of(row) for _, row in rows[-1:]):
            # A title may run over several lines.
            spans = (lines[index : index + n] for n in range(2, len(lines) - index + 1))
            for span in spans:
                if (cells := split(span, separator, strict=True)) is not None:
                    length = len(span)
                    break
        cells = [cell.strip() for cell in cells or split_plainly(line, separator)]
        if line.startswith("# ") and cells:
            # NumPy writes its header as a comment, and a row may begin with a label like "# 1".
            bare = [cell.strip() for cell in split([line[2:]], separator) or [""]]
            is_labelled = separator.strip() and cells[0][2:].isdigit() and len(cells) > 2
            cells = bare if kind_of(bare[0]) is Kind.TEXT else cells if is_labelled else []
        if not ANNOTATION.match(line):
            rows.append((index + 1, cells))
        index += length
    return rows


def _sniffed_rows(lines: list[str], separator: str) -> Iterator[list[str]]:
    for line in lines:
        yield [cell.strip() for cell in split([line[:_SNIFFED_CHARACTERS]], separator) or []]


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
    if best == ALIGNED and list(_sniffed_rows(filled, best)) == list(_sniffed_rows(filled, " ")):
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
    is_reading = kinds[Kind.TIME] > 0 and kinds[Kind.NUMBER] > 0
    return is_reading or kinds[Kind.NUMBER] > kinds[Kind.TEXT]
