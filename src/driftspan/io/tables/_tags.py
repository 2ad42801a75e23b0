"""The series of a long table: which there are, and each reading's series and value."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from driftspan.errors import InputError
from driftspan.io.tables._account import Account
from driftspan.io.tables._cells import as_text
from driftspan.io.tables._describe import STREAM, UNKNOWN_TO_MODEL, Description, check_names
from driftspan.io.tables._head import unique_names
from driftspan.io.tables._numbers import MOST_STATES, is_state_word, state_value
from driftspan.io.tables._times import NAT
from driftspan.io.tables._types import MAX_COLUMNS, Block, Layout, Memory, TableOptions, too_wide

VALUE, SERIES = 0, 1
"""The columns of a block of readings."""
UNKNOWN_TAG = "of a tag that is left out"

_BETWEEN = "\0"


class Tags:
    """`count` all the records, `settle` the sensors, and then turn records into `readings`."""

    def __init__(self, name: str, description: Description, options: TableOptions) -> None:
        assert description.long is not None
        self._name, self._description, self._options = name, description, options
        self._form = description.long
        self._n_numbers: Counter[str] = Counter()
        self._words: dict[str, Counter[str]] = defaultdict(Counter)
        self.totals: Counter[str] = Counter()
        self.n_switches = 0

    def count(self, records: Block) -> None:
        keys = self._keys(records, self._form.tags)
        self.n_switches += int((keys[1:] != keys[:-1]).sum())
        frame = pl.DataFrame({"key": keys, "is_number": ~np.isnan(records.values[:, 0])})
        groups = frame.group_by("key", maintain_order=True).agg(pl.len(), pl.sum("is_number"))
        for key, total, n_numbers in groups.iter_rows():
            self.totals[key] += total
            self._n_numbers[key] += n_numbers
        if len(self.totals) > MAX_COLUMNS:
            raise too_wide(self._name, len(self.totals), "tags or more")
        for words in records.strays.values():
            spelt = frame.with_columns(word=words).filter(~pl.col("is_number")).drop_nulls()
            for key, word, count in spelt.group_by("key", "word").len().iter_rows():
                if is_state_word(word := word.strip()) and len(self._words[key]) <= 4 * MOST_STATES:
                    self._words[key][word] += count

    def settle(self, expected: Sequence[str], memory: Memory) -> Layout:
        """Name the series, and return the layout of the wide table that they make."""
        stored, options = self._description.layout, self._options
        self._parts = memory["tag_columns"] = self._naming_columns(memory.get("tag_columns", []))
        kept = [self._form.tags.index(column) for column in self._parts]
        self._states = memory.setdefault("states", {})
        roles: dict[str, str | None] = {}
        for key, n_numbers in self._n_numbers.items():
            name = _name_of([key.split(_BETWEEN)[j] for j in kept])
            words = self._words.get(key, Counter())
            is_worded = words.total() > n_numbers
            is_text = is_worded and len({word.casefold() for word in words}) > MOST_STATES
            is_empty = not (n_numbers or is_worded or self._form.names_all_tags)
            roles[name] = "text" if is_text else "empty" if is_empty else None
            if is_worded and not is_text and (name in self._states or not expected):
                for word in sorted(words):
                    state_value(self._states.setdefault(name, {}), word)
        roles.pop("", None)
        if expected:
            roles = dict.fromkeys(expected) | {
                n: UNKNOWN_TO_MODEL for n in roles if n not in expected
            }
            if self.totals and len(roles) == len(expected) + len(self.totals):
                roles = {
                    n: None for n, role in roles.items() if role
                }  # The job names what differs.
        if self._form.names_all_tags:
            roles |= dict.fromkeys(options.sensors)
        else:
            check_names(self._name, "--ignore", options.ignore, [*roles, *stored.columns])
        roles |= {name: "ignored" for name in options.ignore if name in roles}
        sensors = [name for name, role in roles.items() if role is None]
        if not sensors:
            raise InputError(
                f"{self._name} has no tag with numbers or states in {self._form.value!r}."
            )
        self._sensors, self._left_out = sensors, set(roles) - set(sensors)
        self._series = pl.Enum(sensors)
        assert self._description.clock is not None
        clock = self._description.clock.columns
        time = unique_names([*sensors, clock[0] if len(clock) == 1 else "time"])[-1]
        passed = {time: "time"} | {n: role for n, role in stored.left_out.items() if role == STREAM}
        columns = [*passed, *sensors]
        unused = {
            n: role for n, role in (stored.left_out | roles).items() if role and n not in sensors
        }
        titles = dict(zip(columns, columns, strict=True))
        return replace(
            stored,
            columns=columns,
            sensors=sensors,
            times=[time],
            left_out=passed | {n: role for n, role in unused.items() if n not in passed},
            format=replace(
                stored.format,
                titles=titles,
                unquoted=stored.format.unquoted & passed.keys() - {time},
            ),
            states=self._states,
            is_long=True,
        )

    def readings(self, records: Block, account: Account) -> Block:
        """A reading that is bad or no number is kept as NaN, since it ends a held value."""
        names = self._names(records)
        series = names.cast(self._series, strict=False).to_physical().cast(pl.Float64).to_numpy()
        values, lines = records.values[:, 0].astype(np.float64), records.lines
        is_unknown, is_untimed = np.isnan(series), records.ticks == NAT
        is_kept = ~(is_unknown | is_untimed)
        account.discard("without a time", lines[is_untimed])
        account.discard(UNKNOWN_TAG, lines[is_unknown & ~is_untimed])
        if is_unknown.any() and (new := set(names.filter(is_unknown)) - self._left_out - {""}):
            account.note(
                "new tag",
                f"The tag {min(new)[:80]!r} came after the sensors were settled, and is left out. "
                "Announce it with --sensor, on a new model.",
            )
        is_bad = self._form.is_bad(records.labels)
        is_usable = is_kept if is_bad is None else is_kept & ~is_bad
        for words in records.strays.values():
            rows = np.flatnonzero(words.is_not_null().to_numpy() & np.isnan(values) & is_usable)
            pairs = list(zip(series[rows].astype(int).tolist(), words.gather(rows), strict=True))
            meanings = {pair: self._meaning(*pair) for pair in dict.fromkeys(pairs)}
            values[rows] = [meanings[pair] for pair in pairs]
            if len(strays := rows[np.isnan(values[rows])]):
                cell = f"{words[int(strays[0])][:80]!r} for {names[int(strays[0])][:80]!r}."
                account.discard("not a number", lines[strays], cell)
        if is_bad is not None:
            values[is_bad] = np.nan
            account.discard("of bad quality", lines[is_bad & is_kept])
        return Block(np.column_stack([values, series]), lines, times=records.times)[is_kept]

    def _meaning(self, series: int, word: str) -> float:
        known = self._states.get(self._sensors[series])
        value = None if known is None else state_value(known, word.strip())
        return np.nan if value is None else value

    def _naming_columns(self, saved: list[str]) -> list[str]:
        """The first tag column, and each further one that tells more series apart."""
        tags = list(self._form.tags)
        if saved and set(saved) <= set(tags) and not self.totals:
            return saved
        if self._form.names_all_tags and not saved:
            return tags
        combinations = [key.split(_BETWEEN) for key in self.totals]
        kept = [tags.index(name) for name in saved if name in tags] or [0]

        def n_series(columns: list[int]) -> int:
            return len({tuple(parts[j] for j in columns) for parts in combinations})

        for j in range(len(tags)):
            kept += [j] * (n_series([*kept, j]) > n_series(kept))
        return [tags[j] for j in kept]

    def _keys(self, records: Block, columns: Sequence[str]) -> pl.Series:
        first, *others = (as_text(records.labels[name]).fill_null("") for name in columns)
        for column in others:
            first = first + _BETWEEN + column
        return first

    def _names(self, records: Block) -> pl.Series:
        keys = self._keys(records, self._parts)
        if len(self._parts) == 1:
            return keys
        return keys.str.strip_chars(_BETWEEN).str.replace_all(r"\x00+", ".")


def _name_of(parts: list[str]) -> str:
    return ".".join(filter(None, parts))
