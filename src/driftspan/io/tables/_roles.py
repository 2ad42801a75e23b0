"""Tell counters, identifiers and numeric times from sensors. A name alone never decides."""

import re

import numpy as np

from driftspan._types import Array
from driftspan.io.tables._cells import FAILURE, STATE_WORDS
from driftspan.io.tables._numbers import MOST_STATES, is_state_word
from driftspan.io.tables._survey import Words

TIME, EMPTY, TEXT, COUNTER, IDENTIFIER = "time", "empty", "text", "counter", "identifier"

_UNIT = r"(?:[ _]?[(\[/]?(?P<unit>[mµun]?s|sec|seconds|min|h|utc|unix|epoch|local)[)\]]?)?"
CLOCK_NAME = re.compile(
    r"(?:(?:.*[ _.@])?(?:time ?_?stamp|date[ _/]?time|date|unix ?_?time)"
    rf"|_?(?:time|epoch|unix|elapsed(?:[ _]time)?|zeit|datum)){_UNIT}",
    re.I,
)
MAYBE_CLOCK_NAME = re.compile(rf"(?:t|ts|seconds|.*time|.*_at|year|day){_UNIT}", re.I)
CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_CALENDAR_RANGES = dict(
    zip(CALENDAR, [(0, 2250), (1, 12), (1, 31), (0, 24), (0, 59), (0, 60)], strict=True)
)
_IDENTIFIER_NAME = re.compile(r"id|ID|(?i:.*[ _.]id)")
_COUNTER_NAME = re.compile(
    r"(?:id|index|idx|row|#|unnamed: \d+|__index_level_\d+__|no|nr|seq|sequence|sample|record|step"
    r"|frame|counter)\.?",
    re.I,
)
_FEWEST_STEPS = 8
# Clocks are set back and counters restart now and then.
_CONTRARY_SHARE = 0.02
_DISORDER_SHARE = 0.25


def calendar_columns(values: dict[str, Array]) -> list[str]:
    """The columns that spell a date as year, month, day and so on, in that order."""
    found = {}
    for name, column in values.items():
        if span := _CALENDAR_RANGES.get(name.lower()):
            known = column[~np.isnan(column)]
            if (known >= span[0]).all() and (known <= span[1]).all() and _is_whole(known):
                found[name.lower()] = name
    return [found[part] for part in CALENDAR if part in found] if len(found) >= 3 else []


def could_be_label(name: str, values: Array, leads: bool) -> bool:
    """A quick test that spares most columns of a wide table the rest."""
    patterns = CLOCK_NAME, MAYBE_CLOCK_NAME, _IDENTIFIER_NAME, _COUNTER_NAME
    return leads or values[0] >= 1e9 or any(pattern.fullmatch(name) for pattern in patterns)


def role_of_numbers(
    name: str, values: Array, streams: Array | None, *, leads: bool, is_titled: bool, is_dated: bool
) -> str | None:
    """The role of a column of numbers, or None for a sensor.

    `is_dated` says that another column holds the time already. `streams` numbers the devices.
    """
    known = np.isfinite(values)
    values = values[known]
    if not len(values):
        return None
    steps = np.diff(values)
    if streams is not None:
        order = np.argsort(streams[known], kind="stable")
        own = np.diff(values[order])[np.diff(streams[known][order]) == 0]
        steps = own if len(own) >= min(_FEWEST_STEPS, len(steps)) else steps
    rising, falling = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    is_one_way = min(rising, falling) <= _CONTRARY_SHARE * len(steps)
    moves = is_one_way and bool(rising or falling or not len(steps))
    is_clock = bool(CLOCK_NAME.fullmatch(name))
    may_be_clock = not is_dated and bool(MAYBE_CLOCK_NAME.fullmatch(name))
    is_epoch = epoch_unit(values) is not None
    # Rows may be out of order, so the numbers of dates need not run one way.
    is_date = is_epoch or is_calendar_number(values) or is_day_number(values)
    if is_clock and (is_date or min(rising, falling) <= _DISORDER_SHARE * len(steps)):
        return TIME
    if is_epoch and (may_be_clock or (moves and not is_dated and (leads or len(steps) > 0))):
        return TIME
    # T may be a temperature and TS total solids, even where they rise.
    is_symbol = name in ("T", "TS", "Ts")
    if (
        may_be_clock
        and moves
        and ((leads and _is_even(steps)) if is_symbol else leads or len(steps))
    ):
        return TIME
    if _is_whole(values):
        if _IDENTIFIER_NAME.fullmatch(name):
            return IDENTIFIER
        if _COUNTER_NAME.fullmatch(name) and moves and (len(steps) or leads or values[0] in (0, 1)):
            return COUNTER
        counts = len(steps) >= _FEWEST_STEPS and np.mean(np.abs(steps) == 1) > 0.95 and is_one_way
        if leads and counts:
            return COUNTER
    return TIME if leads and not (is_titled or is_dated) and _is_even(steps) else None


def looks_like_a_label(name: str, values: Array) -> bool:
    """Whether a column rises steadily or has a label's name, for which 0.1.0 left it out."""
    steps = np.diff(values[np.isfinite(values)])
    return could_be_label(name, values, False) or _is_even(steps) or name.lower() in CALENDAR


def state_words(words: Words, *, is_sensor: bool) -> list[str] | None:
    """The words of a column of states; None for other text. `is_sensor` accepts any few words."""
    found = sorted(word for word in words.counts if is_state_word(word))
    distinct = {word.casefold() for word in found}
    if not 0 < len(distinct) <= MOST_STATES:
        return None
    if 2 * sum(words.counts[word] for word in found) <= words.counts.total():
        return None
    if all(FAILURE.fullmatch(word) for word in found):
        return None
    is_known = 2 * len(distinct & STATE_WORDS) >= len(distinct)
    return found if is_known or is_sensor else None


def role_of_words(words: Words, live: bool) -> str | None:
    """The role of a column that begins with text, or None if it turns out to be a sensor."""
    good, total = words.n_numbers, max(words.counts.total(), words.n_numbers)
    if live:
        return None if all(FAILURE.fullmatch(word) for word in words.counts) else TEXT
    if not good:
        return TEXT if total else EMPTY
    if 2 * good < total and (good < 10 or 10 * good < total):
        return f"text, with numbers in {good:,} of {total:,} cells"
    return None


def is_identifier_name(name: str) -> bool:
    return bool(_IDENTIFIER_NAME.fullmatch(name))


def epoch_unit(values: Array) -> float | None:
    """The microseconds in a unit, if numbers could be seconds since 1970, or a thousandth, etc."""
    low, high = np.quantile(values, [0.05, 0.95], method="nearest")
    return next((1e15 / n for n in (1e9, 1e12, 1e15, 1e18) if n <= low and high < 2.2 * n), None)


def is_calendar_number(values: Array) -> bool:
    """Whether numbers read like 20240131, perhaps followed by a clock time."""
    pattern = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01])(?:\d{4}|\d{6})?"
    return _is_whole(values) and all(re.fullmatch(pattern, f"{v:.0f}") for v in values[:50])


def is_day_number(values: Array) -> bool:
    """Whether numbers could be a spreadsheet's days since 1900, between 1980 and 2064."""
    return bool(values.min() > 29_000 and values.max() < 60_000)


def _is_whole(values: Array) -> bool:
    return bool((values == np.round(values)).all())


def _is_even(steps: Array) -> bool:
    if len(steps) < _FEWEST_STEPS or not (step := np.median(steps)):
        return False
    # A column of times may be rounded, or jitter.
    return bool(np.mean(np.abs(steps - step) <= 0.1 * abs(step)) > 0.95)
