"""What the text of one cell means: a number, a time, a state, a missing value or something else."""

import re
from enum import IntEnum, auto

import polars as pl

from driftspan.io.tables._times import TIME

_MISSING = (
    "|na|n/a|n.a.|n.a|#n/a|#na|<na>|nan|-nan|nat|null|(null)|none|nil|missing|no data|nd|n/d|\\n"
    "|unavailable|unknown|-|--|---|–|—|?|."
)
MISSING_WORDS = frozenset(_MISSING.split("|"))
FAILURE = re.compile(
    r"#\S+|err(?:or)?|bad(?: \w+)?|fail(?:ed|ure)?|fault|invalid|offline|(?:i/o )?timeout|overflow"
    r"|(?:comm|calc|unit|scan|intf) (?:fail(?:ed)?|down|off|shut)|pt created|not connect(?:ed)?"
    r"|(?:inp )?(?:over|under|out) ?(?:of )?range|configure",
    re.I,
)
"""What loggers, historians and spreadsheets write in place of a number."""

_OPPOSITES = (
    "on/off true/false yes/no open/closed opened/close open/shut run/stop running/stopped "
    "start/stop started/stopped active/inactive enabled/disabled high/low up/down online/offline "
    "connected/disconnected locked/unlocked occupied/unoccupied wet/dry home/not_home "
    "detected/clear energized/deenergized ein/aus an/aus auf/zu wahr/falsch ja/nein vrai/faux"
)
STATE_VALUES = {
    word: 1 - index for pair in _OPPOSITES.split() for index, word in enumerate(pair.split("/"))
}
"""The number that a word for one of two states stands for."""
_OTHER_STATES = (
    "auto automatic manual hand local remote cascade idle standby ready starting stopping opening "
    "closing tripped trip alarm heat heating cool cooling defrost charging discharging forward "
    "reverse paused medium away"
)
STATE_WORDS = {*STATE_VALUES, *_OTHER_STATES.split()}

EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
"""A number whose mark may set off decimals or group thousands."""
COMMA_GROUPS = r"[+-]?[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d+)?"
POINT_GROUPS = r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"

_PLAIN = re.compile(r"[+-]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I | re.A)
_SPACE_IN_NUMBER = re.compile(r"(?<=\d)[ '’\u00a0\u2009\u202f](?=\d{3}(?!\d))")
_SYMBOLS = re.compile(r"^[<>≤≥]=?\s?|(?<![^+-])[$€£¥]\s?|\s?(?:[%$€£¥]|°[CF]?)$")
_ACCOUNTING_MINUS = re.compile(r"\((.+)\)|(.+)-")
_OTHER_SIGNS = str.maketrans("−－＋．，０１２３４５６７８９", "--+.,0123456789")
_LONGEST_VALUE = 64


class Kind(IntEnum):
    MISSING = auto()
    NUMBER = auto()
    TIME = auto()
    TEXT = auto()


def kind_of(cell: str) -> Kind:
    """Classify a stripped cell before the decimal mark is known."""
    if _PLAIN.fullmatch(cell):
        return Kind.NUMBER
    if cell.lower() in MISSING_WORDS:
        return Kind.MISSING
    if len(cell) > _LONGEST_VALUE:
        return Kind.TEXT
    if TIME.fullmatch(cell):
        return Kind.TIME
    return Kind.TEXT if number(cell, "either") is None else Kind.NUMBER


def bare(cell: str) -> str:
    """A number without its currency, percent or degree sign, spaces, or a limit's < and >."""
    if _PLAIN.fullmatch(cell):
        return cell
    cell = cell.translate(_OTHER_SIGNS)
    if negative := _ACCOUNTING_MINUS.fullmatch(cell):
        cell = "-" + (negative[1] or negative[2])
    return _SPACE_IN_NUMBER.sub("", _SYMBOLS.sub("", cell))


def number(cell: str, mark: str) -> float | None:
    """The value of a stripped cell, in a column whose decimal mark is ".", "," or "either"."""
    if len(cell) > _LONGEST_VALUE:
        return None
    cell = bare(cell)
    if re.fullmatch(EITHER_WAY, cell):
        cell = cell.replace({".": ",", ",": "."}.get(mark, " "), "")
    elif re.fullmatch(COMMA_GROUPS, cell):
        cell = cell.replace(",", "")
    elif re.fullmatch(POINT_GROUPS, cell) and (mark == "," or "," in cell):
        cell = cell.replace(".", "")
    return float(cell.replace(",", ".")) if _PLAIN.fullmatch(cell) else None


def as_text(column: pl.Series) -> pl.Series:
    """Spell out a column of any type."""
    if column.dtype == pl.String:
        return column
    if isinstance(column.dtype, pl.Duration):
        return column.dt.to_string("polars")
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        return pl.Series([v if v is None else str(v) for v in column.to_list()], dtype=pl.String)
    return column.cast(pl.String)


def tidy(column: pl.Series) -> pl.Series:
    """Strip a column of text, and make its empty cells null."""
    if len(column) == 1:  # A pipe's single row, for which Polars' fixed costs would dominate.
        return pl.Series([(column[0] or "").strip() or None], dtype=pl.String)
    stripped = column.alias("").str.strip_chars()
    return stripped.set(is_empty, None) if (is_empty := stripped == "").any() else stripped
