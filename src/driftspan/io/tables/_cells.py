"""What the text of a cell means: a number, a time, a missing value or something else."""

import math
import re
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._types import Block, Columns

MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "(null)"}
    | {
        "none",
        "nil",
        "missing",
        "no data",
        "nd",
        "n/d",
        "\\n",
        "-",
        "--",
        "---",
        "–",
        "—",
        "?",
        ".",
    }
)

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.] ?\d{1,2}[-/.] ?\d{2,4}"
    rf"|\d{{1,2}}(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH}[-/ ,]*\d{{2,4}}"
    rf"|\d{{4}}[-/ ]{_MONTH}[-/ ]\d{{1,2}}"
    rf"|{_MONTH}[- ]+\d{{1,2}}(?:st|nd|rd|th)?(?:,? \d{{4}})?|{_MONTH} \d{{4}}|\d{{4}}-w?\d\d"
    r"|\d{4}年\d{1,2}月\d{1,2}日)"
)
CLOCK = (
    r"(?:\d{1,2}:\d\d(?::\d\d)?|\d{1,2}\.\d\d\.\d\d)(?:[.,:]\d+)?(?: ?[ap]m)?"
    r"(?: ?(?:[a-z]{1,4})?(?:[+-]\d\d:?(?:\d\d)?)?)(?: \d{4})?"
)
TIME = rf"(?i)^(?:{DATE}(?:[t_ ,:]+{CLOCK})?|{CLOCK}|\d{{8}}[t_ ]\d{{4,6}}(?:\.\d+)?z?)$"
FAILURE = (
    r"(?i)^(?:#\S+|err(?:or)?|bad(?: \w+)?|fail(?:ed|ure)?|fault|invalid|offline|timeout"
    r"|overflow|[<>] ?[\d.,]+)$"
)
"""What loggers and spreadsheets write in place of a number."""

_TIME = re.compile(TIME)
_PLAIN = re.compile(r"[+-]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I | re.A)
_EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_COMMA_GROUPS = r"[+-]?[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d+)?"
_POINT_GROUPS = r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"
_SPACE_IN_NUMBER = re.compile(r"(?<=\d)[ '’\u00a0\u2009\u202f](?=\d{3}(?!\d))")
_SYMBOLS = re.compile(r"(?<![^+-])[$€£¥]\s?|\s?(?:[%$€£¥]|°[CF]?)$")
_ACCOUNTING_MINUS = re.compile(r"\((.+)\)|(.+)-")
_OTHER_SIGNS = str.maketrans("−－＋．，０１２３４５６７８９", "--+.,0123456789")
_LONGEST_VALUE = 64


class Kind(Enum):
    MISSING = auto()
    NUMBER = auto()
    TIME = auto()
    TEXT = auto()


def kind_of(cell: str) -> Kind:
    """Classify a stripped cell before the decimal mark is known."""
    if cell.lower() in MISSING_WORDS:
        return Kind.MISSING
    if _PLAIN.fullmatch(cell) or _number(cell, "either") is not None:
        return Kind.NUMBER
    return Kind.TIME if len(cell) <= _LONGEST_VALUE and _TIME.match(cell) else Kind.TEXT


def find_decimal(cells: pl.Series) -> str | None:
    """Return "." or ",", "either" if both are in use, or None without evidence.

    A cell such as 1,234 is no evidence, since its mark may group thousands.
    """
    telling = cells.filter(~cells.str.contains(f"^{_EITHER_WAY}$"))
    points = int(telling.str.contains(rf"^(?:[+-]?\d*\.\d+(?:[eE]\S+)?|{_COMMA_GROUPS})$").sum())
    commas = int(telling.str.contains(rf"^(?:[+-]?\d*,\d+(?:[eE]\S+)?|{_POINT_GROUPS})$").sum())
    # Addresses such as 192.168.100.200 look like grouped digits.
    commas -= int(telling.str.contains(r"^\d+(?:\.\d{3}){3}$").sum())
    if not points and commas <= 0:
        return None
    if min(points, commas) > 0.02 * max(points, commas):
        return "either"
    return "." if points > commas else ","


def _number(cell: str, decimal: str | None) -> float | None:
    if len(cell) > _LONGEST_VALUE:
        return None
    if not _PLAIN.fullmatch(cell):
        cell = cell.translate(_OTHER_SIGNS)
        if negative := _ACCOUNTING_MINUS.fullmatch(cell):
            cell = "-" + (negative[1] or negative[2])
        cell = _SPACE_IN_NUMBER.sub("", _SYMBOLS.sub("", cell))
    if re.fullmatch(_EITHER_WAY, cell):
        groups = {".": ",", ",": "."}.get(decimal or "")
        if groups:
            cell = cell.replace(groups, "")
    elif re.fullmatch(_COMMA_GROUPS, cell):
        cell = cell.replace(",", "")
    elif re.fullmatch(_POINT_GROUPS, cell) and (decimal == "," or "," in cell):
        cell = cell.replace(".", "")
    return float(cell.replace(",", ".")) if _PLAIN.fullmatch(cell) else None


class Numbers:
    """Turns text into numbers, for one table's decimal mark and missing values."""

    def __init__(self, name: str, decimal: str | None, missing: Sequence[str] = ()) -> None:
        self._name = name
        self.decimal = decimal
        values = {word: _number(word.strip(), "either") for word in missing}
        self._sentinels = [value for value in values.values() if value is not None]
        self._words = MISSING_WORDS | {word.strip().lower() for word in missing}

    def parse(self, cells: pl.Series) -> tuple[Array, Array]:
        """Return the value of each cell, and the indices of the stray ones, which are NaN."""
        if self.decimal == ",":
            # A point may group thousands, so such cells must not pass the quick cast.
            quick = cells.str.replace_many([",", "."], [".", "!"]).cast(pl.Float64, strict=False)
        else:
            quick = cells.cast(pl.Float64, strict=False)
        values = quick.to_numpy(writable=True)
        strays = np.empty(0, dtype=np.int64)
        if quick.null_count() > cells.null_count():
            doubtful = (quick.is_null() & cells.is_not_null()).arg_true().to_numpy()
            texts = cells.gather(doubtful).to_list()
            meaning = {text: self._meaning(text) for text in set(texts)}
            values[doubtful] = np.array([meaning[text] for text in texts], dtype=np.float64)
            strays = doubtful[[meaning[text] is None for text in texts]].astype(np.int64)
        return self.blank(values), strays

    def blank(self, values: Array) -> Array:
        """Replace the numbers that mean "missing" with NaN, in place."""
        for sentinel in self._sentinels:
            with np.errstate(over="ignore"):
                values[values == values.dtype.type(sentinel)] = np.nan
        return values

    def block(self, sensors: list[str], cells: pl.Series, lines: Array, labels: Columns) -> Block:
        """Make a block from the text of the sensors' cells, one whole column after another."""
        rows = len(lines)
        values, strays = self.parse(cells)
        text: Columns = {}
        for index in np.unique(strays // rows).tolist():
            is_stray = np.zeros(rows, dtype=bool)
            own = strays[slice(*np.searchsorted(strays, [index * rows, (index + 1) * rows]))]
            is_stray[own % rows] = True
            text[sensors[index]] = cells.slice(index * rows, rows).set(pl.Series(~is_stray), None)
        return Block(np.ascontiguousarray(values.reshape(-1, rows).T), lines, labels, text)

    def _meaning(self, cell: str) -> float | None:
        cell = cell.strip()
        if cell.lower() in self._words:
            return math.nan
        if self.decimal is None and "," in cell and re.fullmatch(_EITHER_WAY, cell):
            raise InputError(
                f"{self._name}: the comma in {cell!r} may mark decimals or group thousands. "
                "Say which with --decimal , or --decimal ."
            )
        return _number(cell, self.decimal)


def stack(columns: Sequence[pl.Series]) -> pl.Series:
    """Put columns end to end, as text."""
    if not columns:
        return pl.Series(dtype=pl.String)
    return pl.concat([as_text(column) for column in columns], rechunk=True)


def tidy_labels(columns: Columns, rows: int) -> Columns:
    """Strip text columns and make their empty cells null, all in one pass."""
    cells = stack(list(columns.values())).alias("").str.strip_chars().replace("", None)
    return {name: cells.slice(index * rows, rows) for index, name in enumerate(columns)}


def as_text(column: pl.Series) -> pl.Series:
    """Spell out a column of any type."""
    if column.dtype == pl.String:
        return column
    if isinstance(column.dtype, pl.Duration):
        return column.dt.to_string("polars")
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        return pl.Series([v if v is None else str(v) for v in column.to_list()], dtype=pl.String)
    return column.cast(pl.String)


def block_from_rows(
    rows: Sequence[Sequence[str]],
    lines: Sequence[int],
    names: list[str],
    sensors: list[str],
    labels: list[str],
    numbers: Numbers,
) -> Block:
    """Make a block from rows of text that have a cell for each of `names`."""
    columns = dict(zip(names, zip(*rows, strict=False), strict=False))
    cells = pl.Series([cell for name in sensors for cell in columns[name]], dtype=pl.String)
    passed = {
        name: pl.Series([cell.strip() or None for cell in columns[name]], dtype=pl.String)
        for name in labels
    }
    return numbers.block(sensors, cells, np.array(lines, dtype=np.int64), passed)
