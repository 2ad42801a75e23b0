"""Put a file's rows in order of time, and count what is unusual about the times."""

import datetime
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from driftspan._types import Array
from driftspan.io.tables._account import Account, line_of
from driftspan.io.tables._checksums import checksums
from driftspan.io.tables._sort import sort_blocks
from driftspan.io.tables._times import DAY, HOUR, NAT
from driftspan.io.tables._types import Block

# With more steps against the grain than this, a file is shuffled, and no clock was set.
_MOST_CLOCK_CHANGES = 500
# A clock that falls back this far has lost its battery.
_RESET = 3650 * DAY
# Where more steps than this are zero, the times are coarser than the rows.
_COARSE = 0.2
_PAUSE_STEPS = 10
_SHORTEST_RUN = 4


@dataclass
class Order:
    """How a file's times run: `add` them all, in the order of the file."""

    forward: int = 0
    backward: int = 0
    still: int = 0
    _last: Array = field(default_factory=lambda: np.empty(0, np.int64))
    _segment_lines: Array = field(default_factory=lambda: np.empty(0, np.int64))
    _offsets: Array = field(default_factory=lambda: np.zeros(1, np.int64))

    def add(self, ticks: Array) -> None:
        ticks = np.concatenate([self._last, ticks[ticks != NAT]])
        steps, self._last = np.diff(ticks), ticks[-1:]
        self.forward += int(np.count_nonzero(steps > 0))
        self.backward += int(np.count_nonzero(steps < 0))
        self.still += int(np.count_nonzero(steps == 0))

    @property
    def direction(self) -> int:
        return -1 if self.backward > self.forward else 1

    @property
    def has_fine_times(self) -> bool:
        return self.still <= _COARSE * (self.forward + self.backward + self.still)

    def find_clock_changes(
        self, read: Callable[[], Iterable[Block]], has_dates: bool, is_long: bool, account: Account
    ) -> None:
        """Tell a clock that was set back from rows that are late; this holds 24 bytes a row."""
        if not 0 < min(self.forward, self.backward) <= _MOST_CLOCK_CHANGES:
            return
        pieces = [(b.ticks, b.lines, _checksums(b.values)) for b in read()]
        ticks, lines, sums = (
            np.concatenate(part)[:: self.direction] for part in zip(*pieces, strict=True)
        )
        ticks, lines, sums = ticks[ticks != NAT], lines[ticks != NAT], sums[ticks != NAT]
        edges = [0, *(np.flatnonzero(np.diff(ticks) < 0) + 1).tolist(), len(ticks)]
        distinct = np.unique(ticks)
        step = float(np.median(np.diff(distinct))) if len(distinct) > 1 else 0
        starts = [
            b
            for a, b, c in zip(edges, edges[1:], edges[2:], strict=False)
            if _was_set_back(ticks[a:b], sums[a:b], ticks[b:c], sums[b:c], step, has_dates, is_long)
        ]
        if not starts:
            return
        segments = [ticks[a:b] for a, b in pairwise([0, *starts, len(ticks)])]
        shifts = [0, *(int(a.max() - b.min()) + 1 for a, b in pairwise(segments))]
        self._offsets = np.cumsum(shifts)[:: self.direction]
        self._segment_lines = np.sort(lines[np.array(starts) - (self.direction < 0)])
        account.counts["clock_changes"] = len(starts)
        account.note(
            "clock",
            f"Times at which the clock was set back: {len(starts):,}, the first at {account.place} "
            f"{line_of(lines[starts[0]])}. The rows after each stay after it.",
        )

    def apply(self, blocks: Iterable[Block], account: Account) -> Iterator[Block]:
        contrary = min(self.forward, self.backward) - len(self._segment_lines)
        if self.direction < 0:
            account.counts["newest_first"] = 1
            account.note("reversed", "The newest row is first; the rows were read oldest first.")
        if contrary > 0:
            account.counts["steps_out_of_order"] = contrary
            account.note(
                "sorted", f"The rows were sorted by time; steps out of order: {contrary:,}."
            )
        if self.direction > 0 and contrary <= 0:
            return iter(blocks)
        return sort_blocks(self._keyed(blocks), self.direction)

    def _keyed(self, blocks: Iterable[Block]) -> Iterator[tuple[Array, Block]]:
        """A row without a time stays with the row above it."""
        last = np.array([NAT + 1])
        for block in blocks:
            segments = np.searchsorted(self._segment_lines, block.lines, "right")
            keys = np.concatenate([last, block.ticks + self._offsets[segments]])
            timed = np.where(block.ticks == NAT, 0, np.arange(1, len(keys)))
            keys = keys[np.maximum.accumulate(timed)]
            last = keys[-1:]
            yield keys, block


def _checksums(values: Array) -> Array:
    return checksums(values, [str(column) for column in range(values.shape[1])])


def _was_set_back(
    before: Array,
    sums_before: Array,
    after: Array,
    sums: Array,
    step: float,
    has_dates: bool,
    is_long: bool,
) -> bool:
    """Whether a run of rows passes again, with other values, through times that had their rows."""
    if min(len(before), len(after)) < _SHORTEST_RUN:
        return False
    jump = before[-1] - after[0]
    if jump > _RESET or (not has_dates and 2 * jump > before[-1] - before[0] > _PAUSE_STEPS * step):
        return True
    if is_long:  # Each tag may start the time anew, so only the end of summer time counts.
        return bool(HOUR - 2 * step <= jump <= HOUR < before[-1] - before[0] - HOUR)
    again = np.flatnonzero((after >= before[0]) & (after <= before[-1]))
    if len(again) < 2:
        return False
    right = np.searchsorted(before, after[again])
    distance = np.minimum(before[right] - after[again], np.abs(after[again] - before[right - 1]))
    is_copy = (distance == 0) & (sums_before[right] == sums[again])
    # Late rows fill a hole. A few of them, at irregular times, may still fall close to others.
    is_taken = distance < 0.6 * step if len(again) >= 2 * _SHORTEST_RUN else distance == 0
    return bool(is_taken.mean() > 0.7 and is_copy.mean() < 0.5)


def without_copies(blocks: Iterable[Block], account: Account) -> Iterator[Block]:
    """Drop each row that equals the one before it in every cell, as where exports overlap."""
    last: Block | None = None
    for block in blocks:
        is_copy = np.zeros(len(block), np.bool_)
        if last is not None and last.ticks[0] == block.ticks[0]:
            is_copy[0] = _are_equal(last, block[:1])[0]
        rows = np.flatnonzero((np.diff(block.ticks) == 0) & (block.ticks[1:] != NAT)) + 1
        if len(rows):
            is_copy[rows] = _are_equal(block[rows - 1], block[rows])
        last = block[-1:]
        account.discard("repeated row", block.lines[is_copy])
        if not is_copy.all():
            yield block[~is_copy]


def _are_equal(first: Block, second: Block) -> Array:
    a, b = first.values, second.values
    equal: Array = ((a == b) | (np.isnan(a) & np.isnan(b))).all(axis=1) & (first.ticks != NAT)
    for name, column in first.labels.items():
        equal &= column.eq_missing(second.labels[name]).to_numpy()
    return equal


class TimeWatch:
    """Counts repeated times, pauses and steps back, in the rows as a model gets them."""

    def __init__(self, account: Account, counts_steps_back: bool) -> None:
        self._account, self._counts_steps_back = account, counts_steps_back
        self._order = Order()
        self._untimed = 0
        self._steps = np.zeros(256, np.int64)
        """The steps forward, by four times their binary logarithm."""
        self._longest = 0

    def add(self, block: Block) -> None:
        ticks = block.ticks
        self._untimed += int(np.count_nonzero(ticks == NAT))
        steps = np.diff(np.concatenate([self._order._last, ticks[ticks != NAT]]))
        self._order.add(ticks)
        if len(steps := steps[steps > 0]):
            self._steps += np.bincount((4 * np.log2(steps)).astype(int), minlength=256)
            self._longest = max(self._longest, int(steps.max()))

    def report(self) -> None:
        usual = int(np.searchsorted(self._steps.cumsum(), self._steps.sum() / 2))
        pauses = int(self._steps[usual + int(np.ceil(4 * np.log2(_PAUSE_STEPS))) :].sum())
        steps_back = self._order.backward * self._counts_steps_back
        longest = datetime.timedelta(milliseconds=self._longest // 1000)
        repeats = "Rows with the time of the row before: {:,}."
        if not self._order.has_fine_times:
            repeats += " If they are of several devices or tags, see --by and --tag."
        for key, count, text in (
            ("repeated_times", self._order.still, repeats),
            ("pauses", pauses, f"Pauses in logging: {{:,}}; the longest lasts {longest}."),
            (
                "steps_back_in_time",
                steps_back,
                "Steps back in time, which a pipe cannot sort: {:,}.",
            ),
            ("rows_without_time", self._untimed, "Rows whose time cannot be read: {:,}."),
        ):
            self._account.counts[key] = count
            if count:
                self._account.notes[key] = text.format(count)
