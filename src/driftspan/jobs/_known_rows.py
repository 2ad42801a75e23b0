"""The rows that a model has had, by their times and values, in bounded space.

The latest rows are kept one by one. Older ones are merged into spans, each of which is recognised
by its first row and by the sum over all its rows.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.io.tables import NAT, Block, Layout, checksums, mixed, text_checksums

TIME, KEY, CHECKSUM = range(3)
"""The columns of `Block.keys`."""
SINGLE_ROWS = 4096  # 64 kB: an hour at a row a second.

_MERGED_AT_ONCE = 256
# A span has at most twice these shares of all rows, and of those since. That makes 50 kB at most.
_SHARE_OF_ALL, _SHARE_OF_AGE = 1 / 1024, 1 / 32
# After this many steps forward, a row with the time and values of the last is a copy of it.
_FINE_STEPS = 8


class Spans(NamedTuple):
    """In the order learnt: the least and greatest time, the first key, the keys' sum and number."""

    earliest: Array
    latest: Array
    first: Array
    total: Array
    length: Array


class KnownRows:
    """Works in place on a job's `memory`."""

    def __init__(self, memory: dict[str, Any]) -> None:
        nothing = {"rows": np.empty((0, 2), np.int64), "spans": np.empty((0, 5), np.int64)}
        self._saved = memory.setdefault("known", nothing)
        self.latest = int(self.spans().latest.max(initial=NAT))

    def __len__(self) -> int:
        return int(self.spans().length.sum())

    def lacks(self, keys: Array) -> bool:
        """Whether rows go on in time from the latest, and are new. False is no proof."""
        ticks = keys[:, TIME]
        steps = ticks[1:] - ticks[:-1]
        if ticks[0] > self.latest and (steps > 0).all():
            return True
        if ticks[0] < self.latest or (steps < 0).any():
            return False
        rows = self._saved["rows"]
        is_latest = rows[:, TIME] == self.latest
        rivals = np.concatenate([rows[is_latest, KEY], keys[:, KEY]])
        return not is_latest[:1].any() and len(set(rivals.tolist())) == len(rivals)

    def has_in_turn(self, keys: Array) -> bool:
        """Whether these are among the single rows, one after the other."""
        singles = self._saved["rows"][:, KEY]
        start = int((singles == keys[0, KEY]).argmax()) if len(singles) else 0
        return np.array_equal(singles[start : start + len(keys)], keys[:, KEY])

    def add(self, keys: Array) -> None:
        rows = np.concatenate([self._saved["rows"], keys[:, :CHECKSUM]])
        self.latest = max(self.latest, int(keys[:, TIME].max()))
        if (n_old := (len(rows) - SINGLE_ROWS) // _MERGED_AT_ONCE * _MERGED_AT_ONCE) > 0:
            self._saved["spans"] = _merged(self._with(rows[:n_old]))
            rows = rows[n_old:].copy()
        self._saved["rows"] = rows

    def spans(self) -> Spans:
        """The single rows count as spans too."""
        return self._with(self._saved["rows"])

    def _with(self, rows: Array) -> Spans:
        ticks, keys = rows.T
        singles = ticks, ticks, keys, keys, np.ones(len(rows), np.int64)
        return Spans(*map(np.concatenate, zip(self._saved["spans"].T, singles, strict=True)))


def _merged(spans: Spans) -> Array:
    """Keep the boundaries at multiples of a power of two, so that spans only ever join."""
    starts = spans.length.cumsum() - spans.length
    n_rows = SINGLE_ROWS + spans.length.sum()
    lengths = np.minimum(_SHARE_OF_ALL * n_rows, _SHARE_OF_AGE * (n_rows - starts))
    kept = np.flatnonzero(starts % (1 << np.ceil(np.log2(lengths)).astype(np.int64)) == 0)
    return np.column_stack(
        [
            np.minimum.reduceat(spans.earliest, kept),
            np.maximum.reduceat(spans.latest, kept),
            spans.first[kept],
            np.add.reduceat(spans.total, kept),
            np.add.reduceat(spans.length, kept),
        ]
    )


class Keys:
    """Gives the rows of one reading of a stream their keys.

    Without a clock, a row's line stands in for its time. It does so for good in a model that has
    had dates which could not be read, so that those rows are still known once they can.
    """

    def __init__(self, layout: Layout, memory: dict[str, Any]) -> None:
        self._layout, self._by_line = layout, bool(memory.get("doubted_dates"))
        self.has_dates = layout.has_dates and not self._by_line
        self._ticks = np.array([NAT])
        """The last few times."""
        self._alike = np.empty(0, np.int64)
        """The rows so far that have the last time."""

    def given(self, block: Block) -> Block:
        return replace(block, keys=self.numbered(self.plain(block)))

    def plain(self, block: Block) -> Array:
        """Each row's by itself."""
        sums = checksums(block.values, self._layout.sensors) if block.sums is None else block.sums
        by_line = self._by_line or block.times is None
        for name in self._layout.times if by_line else ():
            sums = sums + text_checksums([str(cell) for cell in block.labels[name]])
        ticks = block.lines if by_line else block.ticks
        return np.column_stack([ticks, _key(ticks, sums), sums])

    def numbered(self, keys: Array) -> Array:
        """Mend `plain` keys in place, for rows without a time of their own."""
        times = np.concatenate([self._ticks, keys[:, TIME]])
        own = slice(len(self._ticks), None)
        if (times[own] > times[own.start - 1 : -1]).all():
            self._ticks, self._alike = times[-_FINE_STEPS - 1 :], keys[-1:, KEY].copy()
            return keys
        times = times[np.maximum.accumulate((times != NAT) * np.arange(len(times)))]
        keys[:, TIME], keys[:, KEY] = times[own], _key(times[own], keys[:, CHECKSUM])
        # Where the times are coarser than the rows, equal rows are told apart by counting them.
        runs = np.append(0, (times[1:] != times[:-1]).cumsum())
        n_earlier, every = len(self._alike), np.concatenate([self._alike, keys[:, KEY]])
        run_of = np.concatenate([np.full(n_earlier, runs[own.start - 1]), runs[own]])
        order = np.lexsort((every, run_of))
        is_first = np.append(True, (np.diff(every[order]) != 0) | (np.diff(run_of[order]) != 0))
        places, counts = np.arange(len(every)), np.empty(len(every), np.int64)
        counts[order] = places - np.maximum.accumulate(places * is_first)
        steps = runs - runs[np.maximum(np.arange(len(runs)) - _FINE_STEPS - 1, 0)]
        keys[:, KEY] += counts[n_earlier:] * (steps[own] < _FINE_STEPS)
        self._ticks = times[-_FINE_STEPS - 1 :]
        self._alike = every[run_of == runs[-1]][-SINGLE_ROWS:]
        return keys


def _key(ticks: Array, sums: Array) -> Array:
    return mixed(sums + mixed(ticks))
