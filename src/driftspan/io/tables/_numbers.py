"""From cells to values: decimal marks, missing values and the words of states."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._account import line_of
from driftspan.io.tables._cells import (
    COMMA_GROUPS,
    EITHER_WAY,
    FAILURE,
    MISSING_WORDS,
    POINT_GROUPS,
    STATE_VALUES,
    bare,
    number,
)
from driftspan.io.tables._types import Block, Cells, Columns

MOST_STATES = 16
NO_COMMAS, NO_MARKS = "no commas", "no marks"
"""In place of a decimal mark: 1,234 would be ambiguous in this column; and so would 1.234."""

_STATE = re.compile(r"[^\W\d][\w /-]{0,30}")
_FAILURES_THAT_ARE_STATES = ("fault", "error", "offline", "failed")
_LIMITS = tuple("<>≤≥")
_MARK_CELLS = 20_000


@dataclass
class Numbers:
    """How one table spells its values.

    `marks` has the decimal mark of each column that differs from the table's `mark`. `states` has
    the words of each state column, and gains any that turn up later.
    """

    name: str
    missing: Sequence[str] = ()
    mark: str = "."
    marks: dict[str, str] = field(default_factory=dict)
    states: dict[str, dict[str, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        values = (number(word.strip(), "either") for word in self.missing)
        self._sentinels = [value for value in values if value is not None]
        self._missing = MISSING_WORDS | {word.strip().lower() for word in self.missing}

    def block(self, cells: Cells, sensors: list[str]) -> Block:
        values, strays = self.parse(cells, sensors)
        text: Columns = {}
        rows, columns = np.divmod(strays, max(len(sensors), 1))
        for column in np.unique(columns).tolist():
            assert cells.text is not None
            own = columns == column
            nothing = pl.Series(dtype=pl.String).extend_constant(None, len(values))
            text[sensors[column]] = nothing.scatter(rows[own], cells.text.gather(strays[own]))
        return Block(values, cells.lines, cells.labels, text)

    def parse(self, cells: Cells, sensors: list[str]) -> tuple[Array, Array]:
        """Return the values, and where in `cells.text` the strays and limits like >100 are."""
        values, strays = cells.numbers, np.empty(0, np.int64)
        if cells.text is not None and sensors:
            spelt, strays = self._parse_text(cells.text, sensors, cells.lines)
            values = spelt if values is None else np.where(np.isnan(values), spelt, values)
        if values is None:
            values = np.full((len(cells.lines), len(sensors)), np.nan)
        for sentinel in self._sentinels:
            with np.errstate(over="ignore"):
                values[values == values.dtype.type(sentinel)] = np.nan
        return values, strays

    def _parse_text(self, text: pl.Series, sensors: list[str], lines: Array) -> tuple[Array, Array]:
        marks = [self.marks.get(name, self.mark) for name in sensors]
        has_commas = not {",", "either"}.isdisjoint(marks)
        quick = text.str.replace(",", ".", literal=True) if has_commas else text
        cast = quick.cast(pl.Float64, strict=False)
        values = cast.to_numpy(writable=True)
        if not (cast.null_count() or has_commas or NO_MARKS in marks):
            return values.reshape(len(lines), len(marks)), np.empty(0, np.int64)
        is_odd = (cast.is_null() & (text != "")).fill_null(False).to_numpy(writable=True)
        if is_odd.sum() > len(lines) / 2:  # As after a space behind each separator.
            values = quick.str.strip_chars().cast(pl.Float64, strict=False).to_numpy(writable=True)
            is_odd &= np.isnan(values)
        for sign, readers in (".", (",", NO_MARKS)), (",", (".", NO_COMMAS, NO_MARKS)):
            # Where this sign is not the decimal mark, the cast may have taken it for one.
            foreign = np.array([mark in readers for mark in marks])
            if foreign.any() and (has_commas or sign == "."):
                signed = text.str.contains(sign, literal=True).fill_null(False).to_numpy()
                is_odd |= (signed.reshape(-1, len(marks)) & foreign).ravel()
        odd, strays = np.flatnonzero(is_odd), []
        known: dict[tuple[str, int], float | None] = {}
        for index, cell in zip(odd.tolist(), text.gather(odd).to_list(), strict=True):
            row, column = divmod(index, len(marks))
            if (key := (cell, column)) not in known:
                known[key] = self._meaning(cell.strip(), sensors[column], marks[column], lines[row])
            values[index] = math.nan if (meaning := known[key]) is None else meaning
            if meaning is None or cell.lstrip()[:1] in _LIMITS:
                strays.append(index)
        return values.reshape(len(lines), len(marks)), np.array(strays, np.int64)

    def _meaning(self, cell: str, sensor: str, mark: str, line: int) -> float | None:
        if cell.lower() in self._missing:
            return math.nan
        is_open = mark == NO_MARKS or (mark == NO_COMMAS and "," in cell)
        if is_open and re.fullmatch(EITHER_WAY, bare(cell)):
            raise _doubt(self.name, cell, sensor, line)
        value = number(cell, mark)
        if value is None and sensor in self.states:
            return state_value(self.states[sensor], cell)
        return value


def is_state_word(cell: str) -> bool:
    is_failure = FAILURE.fullmatch(cell) and cell.lower() not in _FAILURES_THAT_ARE_STATES
    return bool(_STATE.fullmatch(cell)) and not is_failure


def state_value(known: dict[str, int], word: str) -> int | None:
    """A state's number: 1 and 0 for words like on and off, and from 2 upwards for the others."""
    for spelling, value in known.items():
        if spelling.casefold() == word.casefold():
            return value
    if len(known) >= MOST_STATES or not is_state_word(word):
        return None
    usual = STATE_VALUES.get(word.casefold())
    is_free = usual is not None and usual not in known.values()
    known[word] = usual if usual is not None and is_free else max([1, *known.values()]) + 1
    return known[word]


def find_marks(
    name: str, head: Cells, columns: list[str], separator: str, skip: set[str]
) -> tuple[str, dict[str, str], dict[str, InputError]]:
    """Return the table's decimal mark, the columns with another, and those that leave it open.

    A cell such as 1,234 or 1.234 is no evidence, since its mark may group thousands.
    """
    if head.text is None:
        return ".", {}, {}
    width = len(columns)
    counted = np.array([column not in skip for column in columns])
    if separator == "," and not head.text.str.contains(",", literal=True).any():
        return (NO_COMMAS, {}, {})
    text = head.text[: max(_MARK_CELLS // width, 8) * width].str.strip_chars(" $€£¥%()°CF<>")

    def matching(pattern: str) -> Array:
        found = text.str.contains(f"^(?:{pattern})-?$").fill_null(False).to_numpy()
        return np.asarray(found.reshape(-1, width) & counted)

    is_open = matching(EITHER_WAY)
    # Addresses such as 192.168.100.200 look like grouped digits.
    telling = ~is_open & ~matching(r"\d+(?:\.\d{3}){3}")
    points = (matching(rf"[+−-]?[\d ]*\.\d+(?:[eE]\S+)?|{COMMA_GROUPS}") & telling).sum(axis=0)
    commas = (matching(rf"[+−-]?[\d\s]*,\d+(?:[eE]\S+)?|{POINT_GROUPS}") & telling).sum(axis=0)
    table = _mark_of(points.sum(), commas.sum(), minority=0.5) or NO_COMMAS
    groups_by_points = table == "," and (matching(POINT_GROUPS) & telling).any()
    marks, doubts = {}, {}
    is_hundreds = matching(r"[+-]?[1-9]\d\d")
    may_group = separator != "," and table in (NO_COMMAS, ",")
    unusual = (commas if table != "," else points) > 0
    if table != ".":
        unusual |= (points + commas == 0) & (is_open | is_hundreds).any(axis=0)
    for j in np.flatnonzero(unusual).tolist():
        own, rows = _mark_of(points[j], commas[j], minority=0.02), np.flatnonzero(is_open[:, j])
        if own is None and len(rows):
            cell = text[int(rows[0]) * width + j]
            sign, other = (",", ".") if "," in cell else (".", ",")
            hundreds = text.gather(np.flatnonzero(is_hundreds[:, j]) * width + j)
            # Whole numbers just under a thousand are the neighbours of 1.009, not of 1 and a bit.
            is_grouped = hundreds.n_unique() >= 3 and (may_group or sign == ",")
            if sign != table and (is_grouped or (sign == "." and groups_by_points)):
                own = other
            elif (sign, table) in ((".", ","), (",", NO_COMMAS)):
                doubts[columns[j]] = _doubt(name, cell, columns[j], head.lines[rows[0]])
                own = "either"
        elif own is None and separator == ";" and table == NO_COMMAS:
            own = NO_MARKS
        if own:
            marks[columns[j]] = own
    return table, marks, doubts


def _mark_of(points: int, commas: int, minority: float) -> str | None:
    if not (points or commas):
        return None
    if min(points, commas) > minority * (points + commas):
        return "either"
    return "." if points >= commas else ","


def _doubt(name: str, cell: str, column: str, line: int) -> InputError:
    sign, other = (",", ".") if "," in cell else (".", ",")
    return InputError(
        f"{name}, line {line_of(line)}, column {column!r}: the {sign!r} in {cell!r} may mark "
        f"decimals or group thousands. Say which: --decimal {sign} or --decimal {other} "
        "(--decimal either if the table has decimals of both kinds)."
    )
