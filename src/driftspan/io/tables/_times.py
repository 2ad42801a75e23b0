"""From the spelling of times to microseconds."""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError

SECOND = 1_000_000
HOUR, DAY = 3600 * SECOND, 86_400 * SECOND
NAT = np.iinfo(np.int64).min
DATE_ORDERS = ("dmy", "mdy", "ymd")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_DATE = (
    rf"(?:{_WEEKDAY},? )?"
    r"(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.] ?\d{1,2}[-/.] ?\d{2,4}"
    r"|\d\d? \d\d? (?:19|20)\d\d|(?:19|20)\d\d \d\d? \d\d?"
    rf"|\d{{1,2}}(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH}\.?[-/ ,]*\d{{2,4}}"
    rf"|\d{{4}}[-/ ]{_MONTH}\.?[-/ ]\d{{1,2}}"
    rf"|{_MONTH}\.?[- ]+\d{{1,2}}(?:st|nd|rd|th)?(?:,? \d{{4}})?|{_MONTH}\.? \d{{4}}|\d{{4}}-w?\d\d"
    r"|\d{4}年\d{1,2}月\d{1,2}日)"
)
_CLOCK = (
    r"(?P<hms>\d{1,2}:\d\d(?::\d\d)?|\d{1,2}\.\d\d\.\d\d)(?P<fraction>[.,:]\d+)?"
    r"(?P<half> ?[ap]m)?(?P<zone> ?[a-z]{0,4})(?P<offset>[+-]\d\d:?(?:\d\d)?)?(?P<year> \d{4})?"
)
_COMPACT = re.compile(r"\d{8}(?:([T_ ]?)(\d{4}|\d{6})(?:\.\d+)?(Z?))?")
_DATE_AND_CLOCK = re.compile(rf"(?P<date>{_DATE}|\d{{8}})?(?P<gap>[t_ ,:]*)(?:{_CLOCK})?", re.I)
_CLOCK_ALONE = re.compile(rf"(?P<date>)(?P<gap>){_CLOCK}", re.I)
TIME = re.compile(
    rf"{_DATE}|(?:(?:{_DATE}|\d{{8}})[t_ ,:]+)?{_CLOCK}|\d{{8}}[t_ ]\d{{4,6}}(?:\.\d+)?z?",
    re.I | re.A,
)
_EARLIEST, _LATEST = np.array(["1700-01-01", "2250-01-01"], "datetime64[us]").view(np.int64)
_DURATIONS = {
    "us": 1,
    "ms": 1000,
    **dict.fromkeys(("", "s", "sec", "second", "seconds"), SECOND),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60 * SECOND),
    **dict.fromkeys(("h", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
}


@dataclass
class Clock:
    """How a table's time is read from its columns, which are joined by spaces if they are text.

    A number is `origin + number * unit` microseconds; without a `unit` the cells are dates.
    """

    columns: tuple[str, ...]
    has_dates: bool = True
    is_zoned: bool = False
    unit: float | None = None
    origin: int = 0
    order: str = "dmy"
    _latest_format: str | None = field(default=None, compare=False)

    def ticks(self, labels: dict[str, pl.Series]) -> Array:
        """Microseconds since 1970, or NAT where the cells are no time."""
        first, *others = (labels[name] for name in self.columns)
        if self.unit is not None:
            return self._from_numbers(first, self.unit)
        if first.dtype.is_temporal() and not others:
            is_moment = first.dtype in (pl.Datetime, pl.Date)
            if not is_moment:
                return _as_ticks(first.cast(pl.Duration("us")))
            ticks = _as_ticks(first.cast(pl.Datetime("us")))
        else:
            return self._from_text(self.joined(labels))
        return np.where((ticks > _EARLIEST) & (ticks < _LATEST), ticks, NAT)

    def joined(self, labels: dict[str, pl.Series]) -> pl.Series:
        parts = [labels[name].cast(pl.String) for name in self.columns]
        if len(parts) > 2:  # Year, month, day and so on.
            parts = [part.str.strip_suffix(".0").str.zfill(2) for part in parts]
            parts += [pl.Series(["00"])] * (len(parts) == 4)
        text = parts[0]
        for mark, part in zip("-- ::" if len(parts) > 2 else " ", parts[1:], strict=False):
            text = text + mark + part
        return text

    def spell(self, ticks: Array, step: int, origin: int) -> pl.Series:
        """Labels for times on a grid."""
        if not self.has_dates:
            return pl.Series((ticks - self.origin) / (self.unit or SECOND)).cast(pl.String)
        fraction = "%.6f" if step % 1000 or origin % 1000 else "%.3f"
        clock = "%H:%M:%S" + fraction * bool(step % SECOND or origin % SECOND)
        form = f"%Y-%m-%dT{clock}Z" if self.is_zoned else f"%Y-%m-%d {clock}"
        return pl.Series(ticks.view("datetime64[us]")).dt.to_string(form)

    def _from_numbers(self, column: pl.Series, unit: float) -> Array:
        if column.dtype == pl.String:
            column = column.str.replace(",", ".", literal=True)
        with np.errstate(over="ignore"):
            ticks = column.cast(pl.Float64, strict=False).to_numpy() * unit + self.origin
        # A spreadsheet's fraction of a day is only meant to the millisecond.
        ticks = ticks.round(-3 if unit == DAY else 0)
        is_time = np.abs(ticks) < _LATEST
        return np.where(is_time, np.where(is_time, ticks, 0).astype(np.int64), NAT)

    def _from_text(self, text: pl.Series) -> Array:
        """Polars parses all the cells of one shape at once; most columns have a single shape."""
        form = self._latest_format
        ticks = self._parse(text, form) if form else np.full(len(text), NAT)
        left = np.flatnonzero(ticks == NAT)
        if len(left):
            cells = text.gather(left)
            shapes = pl.DataFrame({"shape": cells.str.replace_all(r"\d", "1"), "row": left})
            groups = shapes.drop_nulls().group_by("shape", maintain_order=True).agg("row")
            for rows in groups["row"].to_list():
                if form := format_of(text[rows[0]], self.order, self.has_dates):
                    ticks[rows] = self._parse(text.gather(rows), form)
                    if 2 * len(rows) > len(text):
                        self._latest_format = form
        return ticks

    def _parse(self, text: pl.Series, form: str) -> Array:
        if ("%Y" in form or "%y" in form) != self.has_dates:
            return np.full(len(text), NAT)
        for needed, prefix in ("%d", "1 "), ("%m", "1 "), ("%Y", "1970 "):
            if needed not in form.replace("%y", "%Y").replace("%b", "%m").replace("%B", "%m"):
                text, form = prefix + text, f"{needed} {form}"
        ticks = _as_ticks(text.str.to_datetime(form, time_unit="us", strict=False, cache=False))
        return np.where((ticks > _EARLIEST) & (ticks < _LATEST), ticks, NAT)


def _as_ticks(column: pl.Series) -> Array:
    return np.asarray(column.to_numpy().view(np.int64))


def format_of(cell: str, order: str, has_date: bool) -> str | None:
    """The strptime format of times that are spelt like this one; 10.11.12 may have no date."""
    if len(cell) > 64:
        return None
    if compact := _COMPACT.fullmatch(cell):
        gap, clock, zone = compact.groups("")
        return (
            "%Y%m%d"
            + gap
            + {0: "", 4: "%H%M", 6: "%H%M%S"}[len(clock)]
            + "%.f" * ("." in cell)
            + zone
        )
    found = (not has_date and _CLOCK_ALONE.fullmatch(cell)) or _DATE_AND_CLOCK.fullmatch(cell)
    if not found or not (found["date"] or found["hms"]):
        return None
    form = _date_format(found["date"] or "", order) + found["gap"]
    if hms := found["hms"]:
        mark = hms[-3]
        form += mark.join(["%I" if found["half"] else "%H", "%M", "%S"][: hms.count(mark) + 1])
        fraction = found["fraction"] or ""
        if fraction[:1] == "." and form.endswith("%S"):
            # Polars is four times as fast with a format of fixed width.
            form += f"%.{len(fraction) - 1}f" if len(fraction) in (4, 7, 10) else "%.f"
        elif len(fraction) in (4, 7, 10):
            form += f"{fraction[0]}%{len(fraction) - 1}f"
        form += re.sub(r"\w+", "%p", found["half"] or "") + found["zone"]
        form += "%#z" * bool(found["offset"]) + " %Y" * bool(found["year"])
    return form


def _date_format(date: str, order: str) -> str:
    numbers, has_name = re.findall(r"\d+", date), bool(re.search(_MONTH, date, re.I))
    if numbers and len(numbers[0]) == 8:
        return "%Y%m%d"
    if numbers and len(numbers[0]) == 4:
        order = "yd" if has_name else "ymd"
    elif has_name:
        order = "dy"
    elif numbers and len(numbers[-1]) == 4 and order == "ymd":
        order = "dmy"
    fields = iter(order)

    def directive(token: re.Match[str]) -> str:
        word = token[0]
        if word.isdigit():
            letter = next(fields, "d")
            return "%Y" if letter == "y" and len(word) == 4 else f"%{letter}"
        for pattern, letter in (_MONTH, "b"), (_WEEKDAY, "a"):
            if re.fullmatch(pattern, word, re.I):
                return f"%{letter if len(word) == 3 else letter.upper()}"
        return word

    return re.sub(r"\d+|[A-Za-z]+", directive, date)


def is_zoned(cell: str) -> bool:
    return bool(re.search(r"\d ?(?:Z|UTC|GMT)$|:\d\d[.\d]* ?[A-Z]*[+-]\d\d:?(?:\d\d)?$", cell))


def parse_step(text: str) -> int:
    """The microseconds in a duration such as "1min". A bare number is seconds."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    step = round(float(found[1]) * _DURATIONS.get(found[2], 0)) if found else 0
    if not 0 < step < 10_000 * DAY:
        raise InputError(f"--step must be like 500ms, 10s, 1min, 2h or 1d; got {text!r}.")
    return step


def spell_step(step: int) -> str:
    units = ("d", "h", "min", "s", "ms", "us")
    return next(f"{step // _DURATIONS[u]}{u}" for u in units if not step % _DURATIONS[u])
