"""Decide which columns are sensors."""

import difflib
import logging
import re
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._cells import FAILURE, MISSING_WORDS, TIME, as_text, stack
from driftspan.io.tables._types import Block, Layout, Reader

_UNIT = r"(?:[ _]?[(\[]?(?:[mun]?s|sec|seconds|min|h|utc|unix|epoch|local)[)\]]?)?"
_ALWAYS_TIME = re.compile(
    rf"(?:.*[ _.@])?(?:time ?_?stamp|date ?_?time|date|unix ?_?time){_UNIT}", re.I
)
_OFTEN_TIME = re.compile(
    rf"_?(?:time|ts|epoch|unix|elapsed(?:[ _]time)?|seconds|zeit){_UNIT}", re.I
)
_SOMETIMES_TIME = re.compile(rf"(?:t|.*time|.*_at|year|day){_UNIT}", re.I)
_ALWAYS_COUNTER = re.compile(r"id|.*[ _.]id|index|idx|row|#|unnamed: \d+|__index_level_\d+__", re.I)
_OFTEN_COUNTER = re.compile(r"(?:no|nr|seq|sequence|sample|record|step|frame|counter)\.?", re.I)
_CALENDAR = re.compile(r"year|month|day|hour|minute|second", re.I)
_TOTAL = r"(?i)^\s*(?:(?:grand |sub ?)?totals?|sum|average|mean|min|max|minimum|maximum):?\s*$"
_TOTALS_NOTE = "Skipped rows of totals"
_FEWEST_STEPS = 8

TIME_ROLE, EMPTY, TEXT = "time", "empty", "text"


def find_layout(reader: Reader, expected: Sequence[str], live: bool) -> Layout:
    """Give each column its role. `expected` names the sensors of a saved model."""
    options = reader.options
    stated = {
        **dict.fromkeys(set(expected) & set(reader.names)),
        **dict.fromkeys(_named(reader, "--sensor", options.sensors)),
        **dict.fromkeys(_named(reader, "--ignore", options.ignore), "ignored"),
        **dict.fromkeys(_named(reader, "--time", options.time), TIME_ROLE),
        **dict.fromkeys(_named(reader, "--by", [options.by] if options.by else []), "stream name"),
    }
    found = {} if reader.format.kind == "npy" else _survey(reader, stated, live)
    roles = {name: stated.get(name, found.get(name)) for name in reader.names}
    titles = reader.format.titles or {}
    is_text = reader.format.kind in ("delimited", "xlsx")
    # Empty columns without a title are an accident of the export.
    columns = [n for n in roles if roles[n] != EMPTY or titles.get(n) or not is_text]
    left_out = {name: role for name in columns if (role := roles[name])}
    sensors = [name for name in columns if name not in left_out]
    if not sensors:
        listed = ", ".join(f"{name!r} ({role})" for name, role in list(left_out.items())[:8])
        raise InputError(
            f"{reader.name} has no numeric column to use; it has {listed or 'no columns'}. "
            "Check --sep and --decimal, or name the sensors with --sensor."
        )
    times = [name for name, role in left_out.items() if role == TIME_ROLE]
    return Layout(columns, sensors, times, left_out, reader.format, reader.notes)


def without_totals(block: Block, layout: Layout) -> Block:
    """Drop rows that sum up the others: those with "Total" or the like for a time or a number."""
    first = layout.columns[0]
    if layout.left_out.get(first) in (None, TIME_ROLE, "counter", "identifier"):
        column = block.labels.get(first, block.strays.get(first))
    else:
        column = block.labels[layout.times[0]] if layout.times else None
        if column is not None and column.has_nulls() and block.labels[first].dtype == pl.String:
            column = block.labels[first].set(column.is_not_null(), None)
    if column is None or column.dtype != pl.String:
        return block
    is_total = column.str.contains(_TOTAL).fill_null(False).to_numpy()
    if not is_total.any():
        return block
    if not any(note.startswith(_TOTALS_NOTE) for note in layout.notes):
        where = f"{layout.format.place} {block.lines[is_total][0]}"
        layout.notes.append(f"{_TOTALS_NOTE}, the first at {where}.")
    return block[np.flatnonzero(~is_total)]


def warn_of_late_numbers(block: Block, layout: Layout) -> None:
    """Say so if a column that a pipe's first row made text goes on with numbers."""
    for name, role in layout.left_out.items():
        if role == TEXT and block.labels[name].cast(pl.Float64, strict=False).is_finite().any():
            layout.left_out[name] = "text in the first row"
            layout.notes.append(
                f"The column {name!r} began with text and is left out, but it holds numbers. "
                "If it is a sensor, name it with --sensor."
            )
            logging.getLogger("driftspan").warning(layout.notes[-1])


def _named(reader: Reader, option: str, names: Sequence[str]) -> Sequence[str]:
    for name in set(names) - set(reader.names):
        close = difflib.get_close_matches(name, reader.names[:1000], 8, 0)
        raise InputError(
            f"{reader.name} has no column {name!r} for {option}. "
            f"The closest are {', '.join(map(repr, close))}."
        )
    return names


def _survey(reader: Reader, stated: dict[str, str | None], live: bool) -> dict[str, str | None]:
    """Return the role of each column that the user has not spoken for; None for a sensor."""
    with closing(reader.read([], reader.names)) as blocks:
        head = next(blocks, None)
    if head is None:
        raise InputError(f"{reader.name} has a header and no rows.")
    head = head[:1] if live else head
    by = reader.options.by
    streams = as_text(head.labels[by]).fill_null("").rank("dense").to_numpy() if by else None
    names = [name for name in reader.names if name not in stated]
    roles: dict[str, str | None] = {n: TIME_ROLE for n in names if _holds_times(head.labels[n])}
    names = [name for name in names if name not in roles]
    values, strays = _parse(reader, head, names)
    numbers = np.count_nonzero(~np.isnan(values), axis=1)
    has_calendar = sum(bool(_CALENDAR.fullmatch(name)) for name in names) >= 3
    doubtful = []
    for index, name in enumerate(names):
        if _ALWAYS_TIME.fullmatch(name) or (has_calendar and _CALENDAR.fullmatch(name)):
            roles[name] = TIME_ROLE
        elif live:
            is_text = strays[index] and not head.labels[name].str.contains(FAILURE).any()
            roles[name] = TEXT if is_text else _role_on_pipe(reader, name, values[index, 0])
        elif numbers[index] > strays[index]:
            roles[name] = _role_of_numbers(name, values[index], streams, name == reader.names[0])
        else:
            doubtful.append(name)
    return roles | _search_whole_file(reader, doubtful)


def _holds_times(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_temporal()
    sample = column.head(50).to_list()
    # A look at one cell spares wide tables a pattern search in every column.
    if sample[0] and re.fullmatch(r"-?\d*[.,]?\d+", sample[0]):
        return False
    filled = [cell for cell in sample if cell and cell.lower() not in MISSING_WORDS]
    return 2 * sum(bool(re.match(TIME, cell[:100])) for cell in filled) > len(filled)


def _parse(reader: Reader, block: Block, names: list[str]) -> tuple[Array, Array]:
    """Return the columns' numbers, one column to a row, and how many stray cells each has."""
    values, strays = reader.numbers.parse(stack([block.labels[name] for name in names]))
    return values.reshape(-1, len(block)), np.bincount(strays // len(block), minlength=len(names))


def _search_whole_file(reader: Reader, names: list[str]) -> dict[str, str | None]:
    """Judge the columns that start empty or as text, since a sensor may come to life late."""
    numbers, strays = np.zeros((2, len(names)), dtype=np.int64)
    if names:
        for block in reader.read([], names):
            values, new_strays = _parse(reader, block, names)
            numbers += np.count_nonzero(~np.isnan(values), axis=1)
            strays += new_strays
    roles: dict[str, str | None] = {}
    for name, good, bad in zip(names, numbers.tolist(), strays.tolist(), strict=True):
        if not good:
            roles[name] = TEXT if bad else EMPTY
        elif _ALWAYS_COUNTER.fullmatch(name):
            roles[name] = "identifier"
        elif good < bad and (good < 10 or 9 * good < bad):
            roles[name] = f"text, with numbers in {good:,} of {good + bad:,} cells"
    return roles


def _role_on_pipe(reader: Reader, name: str, value: float) -> str | None:
    titles = reader.format.titles
    is_untitled = titles is not None and not titles[name]
    if _OFTEN_TIME.fullmatch(name) or (name == reader.names[0] and _is_epoch(value, value)):
        return TIME_ROLE
    if np.isnan(value) and (is_untitled or (titles is None and name == reader.names[-1])):
        return None if reader.format.kind == "jsonl" else EMPTY
    if is_untitled or _ALWAYS_COUNTER.fullmatch(name) or _OFTEN_COUNTER.fullmatch(name):
        return "counter"
    return None


def _role_of_numbers(name: str, values: Array, streams: Array | None, leads: bool) -> str | None:
    """Tell counters and numeric timestamps from sensors, by name and by steps within a stream."""
    if _ALWAYS_COUNTER.fullmatch(name):
        return "identifier"
    known = np.isfinite(values)
    values = values[known]
    if streams is None:
        steps = np.diff(values)
    else:
        order = np.argsort(streams[known], kind="stable")
        steps = np.diff(values[order])[np.diff(streams[known][order]) == 0]
    if not len(steps):
        return TIME_ROLE if _OFTEN_TIME.fullmatch(name) else None
    rising, falling = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    # Clocks are set back and counters restart now and then, and some exports run backwards.
    if min(rising, falling) > 0.02 * len(steps) or not (rising or falling):
        return None
    if _OFTEN_TIME.fullmatch(name) or (
        _SOMETIMES_TIME.fullmatch(name) and rising > 0.9 * len(steps)
    ):
        return TIME_ROLE
    if _OFTEN_COUNTER.fullmatch(name):
        return "counter"
    if len(steps) < _FEWEST_STEPS:
        return None
    if _is_epoch(values.min(), values.max()):
        return TIME_ROLE
    step = np.median(steps)
    # A leading column of times may be rounded, or jitter.
    is_even = np.mean(np.abs(steps - step) <= (0.1 if leads else 1e-3) * abs(step)) > 0.95
    return "counter" if step and is_even else None


def _is_epoch(low: float, high: float) -> bool:
    """Whether numbers could be seconds since 1970, or milli-, micro- or nanoseconds."""
    return any(unit <= low and high < 2.2 * unit for unit in (1e9, 1e12, 1e15, 1e18))
