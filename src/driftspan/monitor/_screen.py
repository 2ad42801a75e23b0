"""The first look at each row: values that are no readings, and stuck or silent sensors."""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.monitor._result import LATE, SECONDS, SKIPPED

SOUND, STUCK, SILENT, INFINITE = range(4)
LARGEST_READING = 1e150  # Beyond this a square overflows, so such a reading counts as infinite.
# A spell of one value, or of no value, is reported once it has lasted this many rows, and this
# many times the longest that is the sensor's habit. It must have changed or reported often before.
SHORTEST_SPELL, TIMES_LONGEST, _FEWEST_BEFORE = 30.0, 4.0, 50.0
_HABIT_ROWS = 100_000.0  # A long spell is forgotten over this many rows.

FEED = np.dtype([(name, "f8") for name in ("seconds", "step_s", "longest_gap", "paused")])


class Habits(NamedTuple):
    """The rows of a stack with a column for each sensor."""

    last_reading: Array
    run_length: Array  # How often that reading has come in a row.
    longest_run: Array
    n_changes: Array
    gap_length: Array  # Rows since that reading.
    longest_gap: Array
    n_readings: Array
    rests: Array  # 1 if it mostly reads one value, as a flag or a rain gauge does. It cannot stick.
    low_sentinel: Array  # A value that stands for "no reading", or NaN.
    high_sentinel: Array


SENTINELS = slice(Habits._fields.index("low_sentinel"), Habits._fields.index("high_sentinel") + 1)


def new_habits(n: int) -> Array:
    """The stack for n sensors that have not reported yet."""
    stack = np.zeros((len(Habits._fields), n))
    habits = Habits(*stack)
    habits.last_reading[:] = habits.low_sentinel[:] = habits.high_sentinel[:] = np.nan
    return stack


@nonallocating
def _limit(longest: float) -> float:
    return max(SHORTEST_SPELL, TIMES_LONGEST * longest)


@nonallocating
def _longest(longest: float, length: float, reported: bool) -> float:
    """After a spell. One that was reported only doubles the limit, so the next is reported too."""
    habit = 2 * _limit(longest) / TIMES_LONGEST if reported else length
    return max(longest * (1 - (length + 1) / _HABIT_ROWS), habit)


@nonallocating
def screen(
    stack: Array,
    feed: Array,
    X: Array,
    patience: int,
    learning: bool,
    usable: Array,
    trouble: Array,
    stats: Array,
) -> int:
    """Copy X to `usable`, with NaN for what is no reading; return the number of troubles.

    A spell that has been reported for `patience` rows is accepted. A row without a time gets the
    one that is due.
    """
    s, clock, n_troubles = stack, feed[0], 0
    h = Habits(s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9])
    for t in range(len(X)):
        x, out, kinds = X[t], usable[t], trouble[t]
        seconds = stats[t, SECONDS]
        seconds = clock["seconds"] + clock["step_s"] if math.isnan(seconds) else seconds
        skipped = (seconds - clock["seconds"]) / clock["step_s"] - 1
        skipped = skipped if skipped > 0 and not clock["paused"] else 0.0
        clock["paused"] = 0
        late = skipped >= _limit(clock["longest_gap"])
        if learning:
            clock["longest_gap"] = _longest(clock["longest_gap"], skipped, late)
        stats[t, SECONDS] = clock["seconds"] = seconds
        stats[t, SKIPPED], stats[t, LATE] = skipped, late
        n_troubles += late
        # Separate loops over few arrays each, because one over them all does not vectorise.
        n_long = 0
        for j in range(len(x)):
            value = x[j]
            code = (value == h.low_sentinel[j]) | (value == h.high_sentinel[j])
            out[j] = value if (abs(value) <= LARGEST_READING) & (not code) else np.nan
            n_long += abs(value) > LARGEST_READING
        for j in range(len(x) if learning else 0):
            run, longest = h.run_length[j], h.longest_run[j]
            changed = (out[j] != h.last_reading[j]) & (not math.isnan(out[j]))
            over = run - _limit(longest)
            reported = (h.n_changes[j] >= _FEWEST_BEFORE) & (over >= 0) & (over < patience)
            h.longest_run[j] = _longest(longest, run, reported) if changed else longest
            h.n_changes[j] += changed
        for j in range(len(x) if learning else 0):
            gap, longest, seen = h.gap_length[j], h.longest_gap[j], not math.isnan(out[j])
            reported = (h.n_readings[j] >= _FEWEST_BEFORE) & (gap >= _limit(longest))
            counts = seen & (h.n_readings[j] > 0)
            h.longest_gap[j] = _longest(longest, gap, reported) if counts else longest
            h.n_readings[j] += seen
        for j in range(len(x)):
            value, last, seen = out[j], h.last_reading[j], not math.isnan(out[j])
            run = h.run_length[j] = 1.0 if seen & (value != last) else h.run_length[j] + seen
            gap = h.gap_length[j] = 0.0 if seen else h.gap_length[j] + 1
            h.last_reading[j] = value if seen else last
        for j in range(len(x)):
            n_long += (
                h.run_length[j] >= _limit(h.longest_run[j]) and h.n_changes[j] >= _FEWEST_BEFORE
            )
            n_long += h.gap_length[j] >= SHORTEST_SPELL
        for j in range(len(x)):
            kinds[j] = SOUND
        for j in range(len(x) if n_long else 0):
            longest = patience if learning else np.inf
            stuck_for = h.run_length[j] - _limit(h.longest_run[j])
            silent_for = h.gap_length[j] - _limit(h.longest_gap[j])
            if abs(x[j]) > LARGEST_READING:
                kinds[j] = INFINITE
            elif 0 <= silent_for < longest and h.n_readings[j] >= _FEWEST_BEFORE:
                kinds[j] = SILENT
            elif 0 <= stuck_for < longest and h.n_changes[j] >= _FEWEST_BEFORE and not h.rests[j]:
                kinds[j], out[j] = STUCK, np.nan
            n_troubles += kinds[j] != SOUND
    return n_troubles
