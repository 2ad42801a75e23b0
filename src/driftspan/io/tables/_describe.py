"""Settle, once, what a table's columns are. Reading it afterwards guesses nothing."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from driftspan.errors import InputError
from driftspan.io.tables import _roles
from driftspan.io.tables._cells import as_text
from driftspan.io.tables._clocks import find_clock
from driftspan.io.tables._long_form import LongForm, find_long_form, is_value_name, may_be_tag
from driftspan.io.tables._numbers import NO_COMMAS, Numbers, state_value
from driftspan.io.tables._roles import EMPTY, IDENTIFIER, TIME
from driftspan.io.tables._survey import Survey, Words
from driftspan.io.tables._times import Clock
from driftspan.io.tables._types import Layout, Memory, Reader

STREAM, UNKNOWN_TO_MODEL = "stream name", "not in the saved model"

Roles = dict[str, str | None]
"""Why each column is left out; None for a sensor."""


@dataclass(frozen=True)
class Description:
    """A table as it is stored. The one sensor of a long table's `layout` is its value column."""

    layout: Layout
    numbers: Numbers
    clock: Clock | None = None
    long: LongForm | None = None


def describe(reader: Reader, expected: Sequence[str], memory: Memory, live: bool) -> Description:
    """`expected` names the sensors of a saved model, and `memory` is what else it knows."""
    stated, notes = _stated_roles(reader, expected), list(reader.notes)
    if reader.format.kind == "npy":
        _check_names(reader, "--ignore", reader.options.ignore)
        _check_names(reader, "--sensor", reader.options.sensors)
        numbers = Numbers(reader.name, reader.options.missing)
        return Description(_layout(reader, dict.fromkeys(reader.names) | stated, notes), numbers)
    survey = Survey(reader, live)
    roles, words = _find_roles(survey, stated)
    clock = find_clock(
        survey, [name for name, role in roles.items() if role == TIME], notes, memory
    )
    free = [name for name in roles if name not in stated and roles[name] != TIME]
    sensors = [name for name, role in roles.items() if role is None]
    # A saved model or --sensor may insist on a column as a sensor, as 0.1.0 read such tables.
    insisted = [name for name in sensors if name in stated]
    long = None if insisted else find_long_form(survey, clock, free, sensors, words)
    numbers = survey.numbers
    if long:
        roles = {name: role or "not the value" for name, role in roles.items()}
        roles |= dict.fromkeys(long.tags, "tag") | {long.value: None}
        roles |= {long.quality: "quality"} if long.quality else {}
    else:
        _check_names(reader, "--sensor", reader.options.sensors)
        _check_names(reader, "--ignore", reader.options.ignore)
        if reader.options.step:
            raise InputError(
                f"--step is for a table with one reading to a row; {reader.name} has a column "
                "for each sensor."
            )
        if len(insisted) == 1 and is_value_name(insisted[0]) and any(map(may_be_tag, free)):
            notes.append(
                f"All rows are read as the one sensor {insisted[0]!r}, as the saved model or "
                "--sensor asks. For a sensor for each tag, start anew without them."
            )
        roles |= dict.fromkeys(
            _new_to_model(survey, roles, words, expected, memory), UNKNOWN_TO_MODEL
        )
        numbers.states = memory.setdefault("states", {})
        for name in (name for name in words if roles[name] is None):
            for word in _roles.state_words(words[name], is_sensor=name in stated) or ():
                state_value(numbers.states.setdefault(name, {}), word)
    layout = _layout(reader, roles, notes)
    for name in (name for name in layout.sensors if name in survey.doubts):
        raise survey.doubts[name]
    marks = {n: numbers.marks.get(n, numbers.mark).replace(NO_COMMAS, ".") for n in layout.sensors}
    reader.expect({n: m for n, m in marks.items() if m in ".," and n not in words})
    clock = clock if clock and clock.order else None
    is_comma = (
        2 * list(marks.values()).count(",") >= len(marks) and reader.format.kind == "delimited"
    )
    layout = replace(
        layout,
        format=replace(layout.format, decimal="," if is_comma else "."),
        states=numbers.states,
        has_dates=bool(clock and clock.has_dates),
        clock=clock,
    )
    return Description(layout, numbers, clock, long)


def _stated_roles(reader: Reader, expected: Sequence[str]) -> Roles:
    options, names = reader.options, set(reader.names)
    for option, given in (("--time", options.time), ("--tag", options.tags)):
        _check_names(reader, option, given)
    for option, one in (("--by", options.by), ("--value", options.value)):
        _check_names(reader, option, [one] if one else [])
    return {
        **dict.fromkeys(names.intersection([*expected, *options.sensors])),
        **dict.fromkeys(names.intersection(options.ignore), "ignored"),
        **dict.fromkeys(options.time, TIME),
        **dict.fromkeys([options.by] if options.by else [], STREAM),
    }


def _check_names(reader: Reader, option: str, names: Sequence[str]) -> None:
    check_names(reader.name, option, names, reader.names)


def check_names(table: str, option: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in sorted(set(names) - set(known)):
        close = difflib.get_close_matches(name, known[:1000], 8, 0)
        raise InputError(
            f"{table} has no column {name!r} for {option}. "
            f"The closest are {', '.join(map(repr, close))}."
        )


def _find_roles(survey: Survey, stated: Roles) -> tuple[Roles, dict[str, Words]]:
    """Return the roles in a wide reading, and the words of possible tags and states."""
    reader, live = survey.reader, survey.live
    titles, first = reader.format.titles, reader.names[0]
    roles: Roles = dict.fromkeys(reader.names)
    roles |= dict.fromkeys([*survey.times, *_roles.calendar_columns(survey.values)], TIME)
    by = reader.options.by
    streams = (
        as_text(survey.labels([by])[by]).fill_null("").rank("dense").to_numpy() if by else None
    )
    is_dated = TIME in (roles | stated).values()
    for name, values in survey.values.items():
        if roles[name] is None and _roles.could_be_label(name, values, name == first):
            roles[name] = _roles.role_of_numbers(
                # A header leaves the column of row numbers without a title.
                "index" if titles and not titles[name] else name,
                values,
                streams,
                leads=name == first,
                is_titled=name != "column_1",
                is_dated=is_dated,
            )
    blank = {name for name in survey.blank if name not in stated}
    wordy = [n for n in reader.names if not (n in survey.values or n in blank or roles[n] == TIME)]
    for name, (good, bad) in survey.count_cells(sorted(blank)).items():
        is_spare = not titles[name] if titles else titles is None and name == reader.names[-1]
        if live:
            roles[name] = EMPTY if is_spare and reader.format.kind == "delimited" else None
        elif good <= bad:
            roles[name] = EMPTY
            wordy += [name] * (bad > 0)
    wordy = [name for name in wordy if stated.get(name) is None]
    numbered = []
    if reader.options.value or len(survey.values) <= 3 or any(map(is_value_name, reader.names)):
        numbered = [
            n for n, v in survey.values.items() if may_be_tag(n) and not np.any(v > np.floor(v))
        ]
    words = survey.words([*wordy, *(name for name in numbered if name not in stated)])
    for name in wordy:
        is_state = _roles.state_words(words[name], is_sensor=False) is not None
        roles[name] = None if is_state else _roles.role_of_words(words[name], live)
        if roles[name] is None and words[name].n_numbers and _roles.is_identifier_name(name):
            roles[name] = IDENTIFIER
    typed = survey.labels(name for name in wordy if roles[name] and reader.format.kind == "parquet")
    roles |= {name: TIME for name, column in typed.items() if column.dtype.is_temporal()}
    return roles | stated, words


def _new_to_model(
    survey: Survey, roles: Roles, words: dict[str, Words], expected: Sequence[str], memory: Memory
) -> list[str]:
    """The sensors that were there when the model began, but were not taken for sensors then."""
    known, asked = set(expected), set(survey.reader.options.sensors)
    earlier = set(memory.get("left_out", ()))
    new = [n for n, role in roles.items() if expected and not (role or n in known or n in asked)]
    return [
        name
        for name in new
        if name in earlier
        or name in words
        or (name in survey.values and _roles.looks_like_a_label(name, survey.values[name]))
    ]


def _layout(reader: Reader, roles: Roles, notes: list[str]) -> Layout:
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
    times = [name for name, role in left_out.items() if role == TIME]
    return Layout(columns, sensors, times, left_out, reader.format, notes)
