"""Recognise a long table: one reading to a row, with its time, its tag and its value."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._account import Account
from driftspan.io.tables._cells import as_text
from driftspan.io.tables._survey import Survey, Words
from driftspan.io.tables._times import NAT, Clock
from driftspan.io.tables._types import MAX_COLUMNS, Columns

_TAG_NAME = re.compile(
    r"_?(?:(?:tag|sensor|entity|field|metric|variable|var|parameter|param|point|pi ?point|signal"
    r"|channel|item|series|attribute|measurement|measure|node)[ _]?(?:name|id|path|key|type)?"
    r"|name|key|topic|path|id|type|quantity|messstelle)",
    re.I,
)
_PLACE_NAME = re.compile(
    r"(?:device|dev|host|instance|location|site|asset|room|station|machine|equipment|line)"
    r"[ _]?(?:name|id)?",
    re.I,
)
_VALUE_NAME = re.compile(
    r"_?(?:(?:tag|var|num|numeric|float|double|real|raw|sensor)[ _]?)?"
    r"(?:value|val|wert|valeur|valor)",
    re.I,
)
_MAYBE_VALUE_NAME = re.compile(r"state|reading|measurement|result|payload|data|v|y", re.I)
_QUALITY_NAME = re.compile(
    r"(?:opc|data)?[ _]?(?:quality|qual|q|status|(?:is)?[ _]?good)(?:[ _]?code)?", re.I
)
_REMARK_NAME = re.compile(r"(?:eng)?[ _]?units?.*|uom|desc.*|comments?|notes?|labels?|class", re.I)
_VAGUE_NAMES = ("id", "key", "name", "path", "type")
_BAD_QUALITY = r"(?i)^\s*(?:bad|invalid|false|error|fail)"
_OPC_GOOD, _OPC_UNCERTAIN = 192, 64
# Rows that change their tag this often are interleaved series, and not a label on stretches.
_INTERLEAVED = 0.3
_MOST_TEXT_COLUMNS = 200


@dataclass(frozen=True)
class LongForm:
    """`tags` together name a series. `has_opc_codes` says that 192 is good quality."""

    tags: tuple[str, ...]
    value: str
    quality: str | None = None
    has_opc_codes: bool = False
    names_all_tags: bool = False
    """Whether every tag is part of a sensor's name, even one that has not varied yet."""

    def is_bad(self, labels: Columns) -> Array | None:
        if self.quality is None:
            return None
        text = as_text(labels[self.quality])
        is_bad = text.str.contains(_BAD_QUALITY)
        if self.has_opc_codes:
            is_bad = is_bad | (text.cast(pl.Float64, strict=False) < _OPC_UNCERTAIN)
        return np.asarray(is_bad.fill_null(False).to_numpy())


def is_value_name(name: str) -> bool:
    return bool(_VALUE_NAME.fullmatch(name))


def may_be_tag(name: str) -> bool:
    return bool(_TAG_NAME.fullmatch(name) or _PLACE_NAME.fullmatch(name))


def find_long_form(
    survey: Survey,
    clock: Clock | None,
    free: list[str],
    sensors: list[str],
    words: dict[str, Words],
) -> LongForm | None:
    """`free` are the columns that no option speaks for, and `sensors` those of a wide reading."""
    reader, options = survey.reader, survey.reader.options
    if len(words) > _MOST_TEXT_COLUMNS and not options.tags:
        return None
    quality = next((name for name in free if _QUALITY_NAME.fullmatch(name)), None)
    free = [name for name in free if name != quality and not _REMARK_NAME.fullmatch(name)]
    is_free, is_sensor = set(free), set(sensors)
    measured = [name for name in sensors if name in is_free and name not in words]
    value, is_value_certain = _value_column(options.value, free, measured)
    if value is None:
        if options.tags:
            raise InputError(f"{reader.name}: name the column of the readings with --value.")
        return None
    candidates = [
        name
        for name in free
        if name in words and name != value and (name not in is_sensor or may_be_tag(name))
    ]
    declared = [name for name in reader.tags if name in free]
    tags = list(options.tags) or declared
    if not tags:
        is_alone = not set(measured) - {value}
        if survey.live:
            named = [name for name in candidates if _TAG_NAME.fullmatch(name)] * is_value_certain
            named = [name for name in named if name.lower() not in _VAGUE_NAMES] or named[-1:]
            tags = named and named + [n for n in candidates if _PLACE_NAME.fullmatch(n)]
        else:
            varied = {n: words[n] for n in candidates if 1 < len(words[n].counts) <= MAX_COLUMNS}
            tags = _tag_columns(survey, clock, varied, is_value_certain, is_alone)
    if not tags:
        if options.value:
            raise InputError(f"{reader.name}: name the column of the tags with --tag.")
        return None
    if clock is None or not clock.order:
        raise InputError(
            f"{reader.name} has one reading to a row, with the tag in {tags[0]!r}, and needs a "
            "time for each: name its column with --time, and any doubtful --date-order. To read "
            f"it as a single sensor, give --ignore {tags[0]}."
        )
    has_opc_codes = quality in survey.values and _OPC_GOOD in survey.values[quality or ""]
    return LongForm(tuple(tags), value, quality, has_opc_codes, survey.live and not declared)


def _value_column(
    stated: str | None, free: list[str], measured: list[str]
) -> tuple[str | None, bool]:
    if named := stated or next(filter(_VALUE_NAME.fullmatch, free), None):
        return named, True
    for name in filter(_MAYBE_VALUE_NAME.fullmatch, free):
        if not set(measured) - {name}:
            return name, True
    return (measured[0] if len(measured) == 1 else None), False


def _tag_columns(
    survey: Survey, clock: Clock | None, varied: dict[str, Words], is_certain: bool, is_alone: bool
) -> list[str]:
    if not varied:
        return []
    named = [name for name in varied if _TAG_NAME.fullmatch(name)] * (is_certain or is_alone)
    # A tag comes back; a name or an id that is new in every row is none.
    tags = [name for name in named if 2 * len(varied[name].counts) <= varied[name].counts.total()]
    if clock is None:
        return tags if is_certain and is_alone else []
    if not tags and (is_alone or is_certain):
        tags = [name for name in varied if _is_series(survey, clock, name, varied[name])][:1]
        tags *= is_alone or not any(map(_PLACE_NAME.fullmatch, tags))
    if not tags:
        return []
    tags += [name for name in varied if name not in tags and _PLACE_NAME.fullmatch(name)]
    head = survey.labels([*clock.columns, *varied])

    def clashes(names: list[str]) -> int:
        keys = [pl.Series(clock.ticks(head)), *(as_text(head[name]) for name in names)]
        frame = pl.DataFrame({str(k): key for k, key in enumerate(keys)})
        return frame.height - frame.n_unique()

    for name in varied:
        before = clashes(tags)
        is_few = 2 * len(varied[name].counts) <= varied[name].counts.total()
        if name not in tags and is_few and 4 * before > survey.n_rows:
            tags += [name] * (10 * clashes([*tags, name]) < before)
    return tags


def _is_series(survey: Survey, clock: Clock, name: str, words: Words) -> bool:
    """Whether a column's words take turns, or each starts the time anew."""
    total, distinct = words.counts.total(), len(words.counts)
    if 3 * distinct > total or total < 0.9 * survey.n_rows:
        return False
    if words.n_switches > _INTERLEAVED * total:
        return True
    forward = backward = switches = 0
    last: tuple[Array, pl.Series] | None = None
    for cells in survey.reader.read([], [name, *clock.columns], Account()):
        ticks, tags = clock.ticks(cells.labels), as_text(cells.labels[name])
        ticks, tags = ticks[ticks != NAT], tags.filter(ticks != NAT)
        if last:
            ticks, tags = np.concatenate([last[0], ticks]), pl.concat([last[1], tags])
        last = ticks[-1:], tags[-1:]
        signs, is_switch = np.sign(np.diff(ticks)), tags[1:].ne_missing(tags[:-1]).to_numpy()
        forward += int(signs[~is_switch].sum())
        backward += int(signs[is_switch].sum())
        switches += int(is_switch.sum())
    return bool(-np.sign(forward) * backward > switches / 2)
