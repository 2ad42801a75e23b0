"""Find the header and the first row of data among a table's first rows."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from driftspan.errors import InputError
from driftspan.io.tables._account import HEADER, TITLE, Account
from driftspan.io.tables._cells import FAILURE, Kind, kind_of
from driftspan.io.tables._types import MAX_COLUMNS, too_wide

HEAD_ROWS = 200
_JUDGED_COLUMNS = 200

Row = tuple[int, list[str]]
"""A line number, and the stripped cells that start there."""


@dataclass(frozen=True)
class Head:
    """`titles` is the header's text; a row must reach column `required` to be complete.

    `kinds` has what the first columns usually hold, unless that is text.
    """

    names: list[str]
    titles: list[str] | None
    first_line: int
    required: int
    header_line: int | None
    kinds: dict[int, Kind]

    def title_of(self) -> dict[str, str] | None:
        return None if self.titles is None else dict(zip(self.names, self.titles, strict=True))

    def count_lines(self, account: Account) -> None:
        """Account for the lines above the first row."""
        above = range(1, self.first_line)
        account.skip(HEADER, [line for line in above if line == self.header_line])
        account.skip(TITLE, [line for line in above if line != self.header_line])


def kinds_of(cells: list[str]) -> list[Kind]:
    return [kind_of(cell) for cell in cells[:_JUDGED_COLUMNS]]


def is_numbering(cells: list[str]) -> bool:
    """Whether cells read 0, 1, 2, ..., as the header of an unnamed data frame does."""
    numbers = cells[1:] if cells[:1] == [""] else cells
    return len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]


def find_head(name: str, rows: list[Row], header: bool | None, *, spaced: bool = False) -> Head:
    """Split rows into title lines, a header and data. `header` is the user's word on it."""
    rows = [row for row in rows if any(row[1])]
    if (widest := max((len(cells) for _, cells in rows), default=0)) > MAX_COLUMNS:
        raise too_wide(name, widest)
    if not rows:
        raise InputError(f"{name} is empty; expected a table of numbers.")
    kinds = [kinds_of(cells) for _, cells in rows]
    with_numbers = [i for i, row in enumerate(kinds) if Kind.NUMBER in row]
    if not with_numbers:
        if len(rows) == 1:
            raise InputError(f"{name} has one line of text and no rows of numbers.")
        with_numbers = list(range(1, len(rows)))
    # The later rows are the likeliest to be data.
    body = with_numbers[len(with_numbers) // 2 :]
    width = Counter(len(rows[i][1]) for i in body).most_common(1)[0][0]
    usual = [
        Counter(kind for kind in column if kind is not Kind.MISSING).most_common(1)
        for column in zip(*(kinds[i] for i in body if len(rows[i][1]) == width), strict=True)
    ]
    expected = {j: top[0][0] for j, top in enumerate(usual) if top and top[0][0] is not Kind.TEXT}
    start = next((i for i, row in enumerate(kinds) if _is_data(row, expected)), body[0])
    if header is not False and start == 0 and _has_numbers_for_names(rows, kinds):
        return _head(rows, 0, 1, width, expected)

    above = range(start) if header is not False else range(0)
    named = {i: _names_columns(rows[i][1], kinds[i], expected, width, spaced) for i in above}
    if any(named.values()):
        # Of equally good rows, the last is the header, unless it gives units for the one before.
        best = max(named, key=lambda i: (named[i], i))
        while named.get(best - 1) == named[best] and rows[best - 1][0] == rows[best][0] - 1:
            best -= 1
        # Between header and data, a row of words gives units; any other row is data.
        while start > best + 1 and not _is_units(rows[start - 1][1], kinds[start - 1], expected):
            start -= 1
        if spaced and len(rows[best][1]) == width - 1:
            # One title covers a date and its clock time, or the row names have none.
            untitled = next((j for j, kind in expected.items() if kind is Kind.TIME), 0)
            rows[best][1].insert(untitled, "")
        return _head(rows, best, start, width, expected)
    if header:
        if start + 1 == len(rows):
            raise InputError(f"{name} has a header and no rows of numbers.")
        return _head(rows, start, start + 1, width, expected)
    while start and not _is_caption(rows[start - 1][1], kinds[start - 1], expected):
        start -= 1
    if start and header is None and max(2, width / 2) <= sum(map(bool, rows[start - 1][1])):
        line, cells = rows[start - 1]
        if len(cells) != width:
            raise InputError(
                f"{name}, line {line}: the header has {len(cells)} cells and the rows below it "
                f"have {width}. Correct it, or give --sep, or give --no-header if it is a title."
            )
        return _head(rows, start - 1, start, width, expected)
    return _head(rows, None, start, width, expected)


def borrowed_head(titles: list[str], first_row: list[str]) -> Head:
    """The head of rows that go on under the titles of an earlier file."""
    kinds = enumerate(kinds_of(first_row))
    usual: dict[int, Kind] = {j: kind for j, kind in kinds if kind in (Kind.NUMBER, Kind.TIME)}
    head = _head([(0, titles), (1, first_row)], 0 if any(titles) else None, 1, len(titles), usual)
    return replace(head, header_line=None)


def _has_numbers_for_names(rows: list[Row], kinds: list[list[Kind]]) -> bool:
    """Whether the first row, though mostly numbers, names the columns: 1, 2, 3 or time, 7, 9."""
    first, *below = (cells[:_JUDGED_COLUMNS] for _, cells in rows)
    if not below or not 1 < len(first) == len(below[0]):
        return False
    if kinds[0][0] is Kind.TEXT and not FAILURE.fullmatch(first[0]):
        are_labels = all(map(str.isdigit, first[1:])) and len(set(first)) == len(first)
        return are_labels and kinds[1][0] is Kind.NUMBER
    counts_up = any(first == [str(i + base) for i in range(len(first))] for base in (0, 1))
    has_whole_rows = any(all(cell.lstrip("-").isdigit() for cell in cells) for cells in below)
    return is_numbering(rows[0][1]) or (counts_up and not has_whole_rows and len(below) > 8)


def _is_data(kinds: list[Kind], expected: dict[int, Kind]) -> bool:
    """Whether a row has times and, mostly, numbers where the later rows do."""
    seen = [(kinds[j] if j < len(kinds) else Kind.MISSING, kind) for j, kind in expected.items()]
    if any(kind is Kind.TIME and cell is Kind.TEXT for cell, kind in seen):
        return False
    return 2 * sum(cell is kind for cell, kind in seen) > len(seen)


def _is_dated(kinds: list[Kind], expected: dict[int, Kind]) -> bool:
    return any(kind is Kind.TIME and expected.get(j) is kind for j, kind in enumerate(kinds))


def _is_caption(cells: list[str], kinds: list[Kind], expected: dict[int, Kind]) -> bool:
    """Whether a row above the first clear row of data is words, and not a row with gaps."""
    if _is_dated(kinds, expected) and len(cells) > max(expected):
        return False
    if all(FAILURE.fullmatch(cell) for cell in cells if cell):
        return False
    in_place = [kinds[j] for j in expected if j < len(kinds)]
    if Kind.TIME in expected.values() and Kind.NUMBER not in in_place:
        return True
    return Kind.TEXT in in_place or (len(kinds) <= max(expected, default=0) and Kind.TEXT in kinds)


def _is_units(cells: list[str], kinds: list[Kind], expected: dict[int, Kind]) -> bool:
    """Whether a row under the header is words, and not data with a stray cell."""
    in_place = [j for j in expected if j < len(kinds)]
    if set(cells) <= {"", "-", "–", "[-]"} and len(cells) > 1:
        return True
    n_words = sum(kinds[j] is Kind.TEXT and not FAILURE.fullmatch(cells[j]) for j in in_place)
    n_numbers = sum(kinds[j] is Kind.NUMBER for j in in_place)
    is_data = len(in_place) == len(expected) and n_words <= n_numbers
    return not is_data and _is_caption(cells, kinds, expected)


def _names_columns(
    cells: list[str], kinds: list[Kind], expected: dict[int, Kind], width: int, spaced: bool
) -> int:
    """Rate a row as the header by its number of different names; 0 if it cannot be one."""
    filled = max(j for j, cell in enumerate(cells) if cell) + 1
    if filled > width or len(cells) < max(expected, default=0) + 1 - spaced:
        return 0
    if _is_dated(kinds, expected):
        return 0
    titled = sum(j < len(cells) and bool(cells[j]) for j in expected)
    if Kind.TEXT not in kinds or 2 * titled < len(expected) + (len(expected) > 2):
        return 0
    return 2 * len(set(cells) - {""}) + (Kind.NUMBER not in kinds)


def _head(
    rows: list[Row], header: int | None, start: int, width: int, kinds: dict[int, Kind]
) -> Head:
    titles = None if header is None else [*rows[header][1], *[""] * width][:width]
    in_use = [cells for _, cells in rows[start:] if len(cells) == width] + [titles or []]
    filled = (next((j for j in range(len(cells), 0, -1) if cells[j - 1]), 0) for cells in in_use)
    required = max(filled)
    names, header_line = (
        unique_names(titles or [""] * width),
        None if header is None else rows[header][0],
    )
    return Head(names, titles, rows[start][0], required, header_line, kinds)


def unique_names(titles: list[str]) -> list[str]:
    """Name the untitled columns by position, and number repeated titles."""
    taken = set(titles)
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, title in enumerate(titles, 1):
        name = stem = re.sub(r"\s*\n\s*", " ", title) or f"column_{position}"
        while name in names or (name != title and name in taken):
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem] + 1}"
        names[name] = None
    return list(names)
