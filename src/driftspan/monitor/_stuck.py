"""Sensors that repeat one value for far longer than is their habit."""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.state import snapshot_part

_SHORTEST_RUN = 30
_TIMES_LONGEST = 4
_FEWEST_CHANGES = 50
_MEMORY = 100_000
# Beyond this a square overflows, so such a reading counts as infinite.
LARGEST_READING = 1e150


@snapshot_part
class Repeats(NamedTuple):
    """Per sensor: its last reading, how often that has come in a row, and its habits."""

    last: Array
    run: Array
    longest_run: Array
    changes: Array


def new_repeats(n: int) -> Repeats:
    """The record of n sensors that have not reported yet."""
    return Repeats(np.full(n, np.nan), np.zeros(n), np.zeros(n), np.zeros(n))


@kernel
def screen(
    repeats: Repeats, X: Array, accept_after: int, learning: bool, usable: Array, stuck: Array
) -> int:
    """Copy X to `usable` with NaN for stuck and infinite cells, and count the cells so dropped."""
    last, run, longest, changes = repeats
    n_dropped = 0
    for t in range(len(X)):
        for j in range(len(last)):
            value = X[t, j]
            seen = abs(value) <= LARGEST_READING
            limit = max(_SHORTEST_RUN, _TIMES_LONGEST * longest[j])
            busy, changed = changes[j] >= _FEWEST_CHANGES, seen and value != last[j]
            if learning and changed:
                # A stuck spell only doubles the limit, so that the next one is reported too.
                reported = busy and limit <= run[j] < limit + accept_after
                habit = 2 * limit / _TIMES_LONGEST if reported else run[j]
                longest[j] = max(longest[j] * (1 - run[j] / _MEMORY), habit)
                changes[j] += 1
            run[j] = 1.0 if changed else run[j] + seen
            last[j] = value if seen else last[j]
            held = seen and busy and run[j] >= limit
            stuck[t, j] = held and not (learning and run[j] >= limit + accept_after)
            usable[t, j] = value if seen and not stuck[t, j] else np.nan
            n_dropped += stuck[t, j] or not (seen or math.isnan(value))
    return n_dropped
