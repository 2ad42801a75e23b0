"""Choose the columns that tell a table's time, and how to read them."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.io.tables import _roles
from driftspan.io.tables._cells import as_text
from driftspan.io.tables._survey import Survey
from driftspan.io.tables._times import (
    DATE_ORDERS,
    DAY,
    HOUR,
    NAT,
    SECOND,
    Clock,
    is_zoned,
)
from driftspan.io.tables._types import Columns, Memory

_UNITS = {"ms": 1e3, "us": 1.0, "µs": 1.0, "ns": 1e-3, "min": 60.0 * SECOND, "h": float(HOUR)}
_SPREADSHEET_ORIGIN = -25_569 * DAY
_IN_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def find_clock(survey: Survey, times: list[str], notes: list[str], memory: Memory) -> Clock | None:
    """The best clock among the time columns: one with dates, and of those the finest."""
    labels = survey.labels(times)
    calendar = _roles.calendar_columns({n: survey.values[n] for n in times if n in survey.values})
    singles = [_clock_of(survey, (name,), labels) for name in times if name not in calendar]
    clocks = [clock for clock in singles if clock]
    pairs = [
        (date.columns[0], clock.columns[0])
        for date in clocks[:8]
        for clock in clocks[:8]
        if date.has_dates and not clock.has_dates and date.unit is clock.unit is None
    ]
    joint = [tuple(calendar)] if calendar and calendar[0].lower() == "year" else []
    clocks = [*filter(None, (_clock_of(survey, c, labels) for c in pairs + joint)), *clocks]
    if not clocks:
        return None

    def merit(clock: Clock) -> tuple[bool, bool, int, bool]:
        is_named = bool(_roles.CLOCK_NAME.fullmatch(clock.columns[0]))
        distinct = len(np.unique(_ticks_in_any_order(clock, labels)))
        return clock.has_dates, clock.columns == ("_time",), distinct, is_named

    return _with_date_order(survey, max(clocks, key=merit), labels, notes, memory)


def _clock_of(survey: Survey, columns: tuple[str, ...], labels: Columns) -> Clock | None:
    name, dtype = columns[0], labels[columns[0]].dtype
    if len(columns) == 1 and dtype.is_temporal():
        zone = getattr(dtype, "time_zone", None)
        return Clock(columns, dtype in (pl.Datetime, pl.Date), is_zoned=zone is not None)
    if len(columns) == 1 and name in survey.values:
        values = survey.values[name][np.isfinite(survey.values[name])]
        if not len(values):
            return None
        if not _roles.is_calendar_number(values):
            return _numeric_clock(name, values)
    cells = Clock(columns).joined(labels).drop_nulls()[:50].to_list()
    zoned = bool(cells) and is_zoned(cells[len(cells) // 2])
    # On a tie the first wins: 10.11.12 is a date, unless its column is called the time.
    kinds = (False, True) if re.fullmatch("(?i)time|(uhr)?zeit", name) else (True, False)
    clocks = [Clock(columns, has_dates, zoned) for has_dates in kinds]
    counts = [np.count_nonzero(_ticks_in_any_order(clock, labels) != NAT) for clock in clocks]
    return clocks[int(np.argmax(counts))] if 2 * max(counts) > len(cells) else None


def _numeric_clock(name: str, values: Array) -> Clock:
    if unit := _roles.epoch_unit(values):
        return Clock((name,), is_zoned=True, unit=unit)
    named = _roles.CLOCK_NAME.fullmatch(name) or _roles.MAYBE_CLOCK_NAME.fullmatch(name)
    word = (named and named["unit"]) or ""
    steps = np.abs(np.diff(values))
    is_fine = len(steps) > 0 and np.median(steps) <= 1
    if _roles.is_day_number(values) and not word and (is_fine or "dat" in name.lower()):
        return Clock((name,), unit=DAY, origin=_SPREADSHEET_ORIGIN)
    return Clock((name,), has_dates=False, unit=_UNITS.get(word.lower(), SECOND))


def _ticks_in_any_order(clock: Clock, labels: Columns) -> Array:
    ticks = clock.ticks(labels)
    for order in DATE_ORDERS[1:] if clock.has_dates and (ticks == NAT).any() else ():
        ticks = np.maximum(ticks, _in_order(clock, order).ticks(labels))
    return ticks


def _in_order(clock: Clock, order: str) -> Clock:
    return replace(clock, order=order, _latest_format=None)


def _with_date_order(
    survey: Survey, clock: Clock, head: Columns, notes: list[str], memory: Memory
) -> Clock:
    """Settle 01/02/2024 by the whole column: by impossible dates, else by the steadier reading.

    A live input keeps to the order in `memory`, or its rows would not be known again.
    """
    if stated := survey.reader.options.date_order:
        memory["date_order"] = stated
        return _in_order(clock, stated)
    cells = as_text(head[clock.columns[0]]).drop_nulls()
    cell = str(cells[len(cells) // 2]) if len(cells) else ""
    if clock.unit or not (found := re.search(r"(?<![\d:.-])\d\d?([-/. ]) ?\d\d?\1 ?(\d+)", cell)):
        return clock
    if not clock.has_dates or len(clock.columns) > 2 or re.match(r"\d{4}", cell):
        return clock
    # The usual order comes first, and wins a tie.
    orders = ["mdy", "dmy"] if found[1] == "/" and re.search("(?i)[ap]m", cell) else ["dmy", "mdy"]
    clocks = [_in_order(clock, order) for order in orders + ["ymd"] * (len(found[2]) == 2)]
    failures, roughness = np.zeros(len(clocks)), np.zeros(len(clocks))
    latest = [np.empty(0, np.int64) for _ in clocks]
    glances = (cells.labels for cells in survey.reader.glance(list(clock.columns)))
    for labels in [head] if survey.live else glances:
        for k, candidate in enumerate(clocks):
            ticks = candidate.ticks(labels)
            failures[k] += np.count_nonzero(ticks == NAT)
            ticks = np.concatenate([latest[k], ticks[ticks != NAT]])
            roughness[k] += np.abs(np.diff(ticks)).sum(dtype=float)
            latest[k] = ticks[-1:]
        if np.sort(failures)[1] > failures.min() + 20:
            break
    possible = np.flatnonzero(failures == failures.min())
    best = clocks[int(possible[roughness[possible].argmin()])]
    earlier, memory["date_order"] = memory.get("date_order"), best.order
    if survey.live and (same := [clocks[k] for k in possible if clocks[k].order == earlier]):
        memory["date_order"] = earlier
        return same[0]
    if len(possible) == 1 or (found[1] == "." and best.order == "dmy"):
        return best
    if survey.live:
        notes.append(
            f"The day and month of {cell!r} could be either way round, so the times are only "
            "passed through. Say which with --date-order dmy or mdy."
        )
        memory["date_order"], memory["doubted_dates"] = None, True
        return replace(best, order="")
    notes.append(
        f"The day and month of {cell!r} could be either way round, and were read "
        f"{_IN_WORDS[best.order]}. If that is wrong, give --date-order."
    )
    return best
