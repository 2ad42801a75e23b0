"""What the columns of a table hold: in its first rows or, where those cannot tell, in all."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._account import DAMAGED, Account
from driftspan.io.tables._cells import MISSING_WORDS, Kind, as_text, kind_of, tidy
from driftspan.io.tables._numbers import Numbers, find_marks
from driftspan.io.tables._types import MAX_COLUMNS, Cells, Columns, Reader

_HEAD_CELLS = 20_000
_FEWEST_HEAD_ROWS, _MOST_HEAD_ROWS = 12, 2000
_TIME_SAMPLE = 30
_MANY_COLUMNS = 200


@dataclass
class Words:
    """A column that is mostly text. `counts` stops growing once there are too many to be names."""

    counts: Counter[str] = field(default_factory=Counter)
    n_numbers: int = 0
    n_switches: int = 0
    """How often a cell differs from the one above."""
    _last: str | None = None

    def add(self, column: pl.Series) -> None:
        text = as_text(column).drop_nulls().alias("word")
        if not len(text):
            return
        self.n_switches += int((text[1:] != text[:-1]).sum()) + (self._last not in (None, text[0]))
        self._last = text[-1]
        if len(self.counts) > MAX_COLUMNS:
            self.n_numbers += int(text.cast(pl.Float64, strict=False).is_finite().sum())
            return
        self.count(text.value_counts().iter_rows())

    def count(self, counts: Iterable[tuple[str, int]]) -> None:
        for word, count in counts:
            if word.lower() not in MISSING_WORDS:
                self.counts[word] += count
                if word[0] in "+-.0123456789" and kind_of(word) is Kind.NUMBER:
                    self.n_numbers += count


class Survey:
    """Looks at a table's first rows when it is created. A pipe has only one to show, and
    a followed log those that are there.

    Attributes
    ----------
    values : dict of ndarray
        The first numbers of each column that holds mostly numbers.
    times : list of str
        The columns that hold dates or clock times.
    """

    def __init__(self, reader: Reader, live: bool) -> None:
        self.reader, self.live = reader, live
        names, options = reader.names, reader.options
        wanted = min(max(_HEAD_CELLS // len(names), _FEWEST_HEAD_ROWS), _MOST_HEAD_ROWS)
        head = self._first_rows(names, [], wanted if options.follow or not live else 1)
        self._head = head
        self.n_rows = len(head.lines)
        self.times = self._time_columns(head)
        self.numbers = Numbers(reader.name, options.missing, options.decimal or ".")
        self.doubts: dict[str, InputError] = {}
        if options.decimal is None:
            skip = {*self.times, *options.ignore, *options.time, *options.tags, options.by or ""}
            separator = reader.format.separator if reader.format.kind == "delimited" else ","
            found = find_marks(reader.name, head, names, separator, skip)
            self.numbers.mark, self.numbers.marks, self.doubts = found
        self._any_mark = replace(self.numbers, mark="either", marks={})
        is_kept = ~np.isin(names, self.times)
        others = [name for name in names if name not in self.times]
        kept = Cells(
            head.lines,
            {},
            None if head.numbers is None else head.numbers[:, is_kept],
            None if head.text is None else head.text.filter(np.tile(is_kept, self.n_rows)),
        )
        values, n_numbers, n_strays = self._parse(kept, others)
        self.values = {others[j]: values[:, j] for j in np.flatnonzero(n_numbers > n_strays)}
        self.blank = [others[j] for j in np.flatnonzero(n_numbers + n_strays == 0)]

    def labels(self, names: Iterable[str]) -> Columns:
        """The first rows of some columns."""
        names = list(dict.fromkeys(names))
        if self.reader.format.kind == "delimited" and self._head.text is not None:
            text, every = self._head.text, self.reader.names
            return {name: tidy(text[every.index(name) :: len(every)]) for name in names}
        return self._first_rows([], names, self.n_rows).labels if names else {}

    def count_cells(self, names: list[str]) -> dict[str, tuple[int, int]]:
        """The numbers and the strays in whole columns, since a sensor may come to life late."""
        totals = np.zeros((2, len(names)), np.int64)
        for cells in self.reader.read(names, [], Account()) if names and not self.live else ():
            totals += self._parse(cells, names)[1:]
        return dict(zip(names, zip(*totals.tolist(), strict=True), strict=True))

    def words(self, names: list[str]) -> dict[str, Words]:
        found = {name: Words() for name in names}
        if len(names) > _MANY_COLUMNS:
            self._count_words_at_once(found)
            return found
        if self.live or not names:
            batches: Iterable[Columns] = [self.labels(names)]
        else:
            batches = (cells.labels for cells in self.reader.read([], names, Account()))
        for labels in batches:
            for name, column in labels.items():
                found[name].add(column)
        return found

    def _count_words_at_once(self, found: dict[str, Words]) -> None:
        """Polars pays for each column, and a table with this much text has no tags to find."""
        names = list(found)
        batches = (
            [self._first_rows(names, [], 1)]
            if self.live
            else self.reader.read(names, [], Account())
        )
        for cells in batches:
            text = (
                [] if cells.text is None else cells.text.str.strip_chars().fill_null("").to_list()
            )
            typed = (
                [0] * len(names)
                if cells.numbers is None
                else np.isfinite(cells.numbers).sum(axis=0).tolist()
            )
            for j, words in enumerate(found.values()):
                if len(words.counts) <= _MANY_COLUMNS:
                    words.count(Counter(text[j :: len(names)]).items())
                    words.n_numbers += typed[j]

    def _parse(self, cells: Cells, names: list[str]) -> tuple[Array, Array, Array]:
        values, odd = self._any_mark.parse(cells, names)
        strays = odd[np.isnan(values.ravel()[odd])] % max(len(names), 1)
        n_numbers = np.count_nonzero(~np.isnan(values), axis=0)
        return values, n_numbers, np.bincount(strays, minlength=len(names))

    def _first_rows(self, sensors: list[str], labels: list[str], count: int) -> Cells:
        pieces, account = [], Account(self.reader.format.place)
        for cells in self.reader.read(sensors, labels, account):
            pieces.append(cells)
            account.used += len(cells.lines)
            if account.used >= count or self.live:
                break
        else:
            check_damage(self.reader.name, account)
        if not pieces:
            raise InputError(f"{self.reader.name} has a header and no rows.")
        width, count = len(sensors), min(count, account.used)
        nothing = pl.Series(dtype=pl.String)
        numbers = [
            np.full((len(c.lines), width), np.nan) if c.numbers is None else c.numbers
            for c in pieces
        ]
        text = [
            nothing.extend_constant(None, len(c.lines) * width) if c.text is None else c.text
            for c in pieces
        ]
        return Cells(
            np.concatenate([cells.lines for cells in pieces])[:count],
            {name: pl.concat([cells.labels[name] for cells in pieces])[:count] for name in labels},
            np.concatenate(numbers)[:count],
            pl.concat(text)[: count * width] if any(c.text is not None for c in pieces) else None,
        )

    def _time_columns(self, head: Cells) -> list[str]:
        if head.text is None:
            return []
        names = self.reader.names
        text = head.text[: _TIME_SAMPLE * len(names)].str.strip_chars()
        # Two runs of digits with something between them that no number has.
        may_be = text.str.contains(r"\d[-:/ T_年]+\w|[a-z]\.? \d|\d\.\d+\.\d|\d[A-Za-z]{3}\d")
        found = []
        for j in np.flatnonzero(may_be.fill_null(False).to_numpy().reshape(-1, len(names)).any(0)):
            kinds = Counter(kind_of(cell) for cell in text[int(j) :: len(names)].drop_nulls())
            if kinds[Kind.TIME] > kinds[Kind.TEXT] + kinds[Kind.NUMBER]:
                found.append(names[j])
        return found


def check_damage(name: str, account: Account) -> None:
    if account.is_mostly_damaged:
        raise InputError(
            f"{name}: {account.skipped[DAMAGED]:,} of {account.lines:,} {account.place}s are "
            f"damaged, which is too many. {account.notes.get(DAMAGED, '')}"
        )
