"""A bounded sample of the stream, in short stretches of consecutive rows."""

import math

import numpy as np

from driftspan._matrices import GOLDEN_STEP
from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.monitor._rare import RARE_WEIGHT, find_rare
from driftspan.monitor._result import SECONDS
from driftspan.state import snapshot_part

STRETCH = 16  # Long enough to show how one row follows from those before it.
LONGEST_INTAKE = 256  # The most rows that arrive between two calls of `make_room`.
# 10,000 monitors of 8 sensors fit in 2 GB; wider tables need more rows for their covariance.
_FEWEST_ROWS, _ROWS_PER_SENSOR, _MOST_ROWS, _MOST_CELLS = 1536, 48, 4096, 1 << 21
# A stretch is kept with a probability that falls as 1 / (age + the length of the stream).


@snapshot_part
class Memory:
    """Rows in no particular order; the latest are at the end.

    Attributes
    ----------
    rows : array of shape (n_rows, n_features)
        Readings. Where `missing` is set: the estimate that was made at the time, or NaN.
    normal : array of shape (n_rows, 1)
        False for the rows of an event that has not been accepted.
    stamps : array of shape (n_rows, 2)
        Each row's position in the stream, and its time in seconds or NaN.
    """

    _growing = ("rows", "missing", "normal", "stamps")

    def __init__(self, n: int, *, all_rows: bool = False) -> None:
        usual = min(max(_FEWEST_ROWS, _ROWS_PER_SENSOR * n), _MOST_ROWS, _MOST_CELLS // n)
        wanted = 2 * _MOST_CELLS // n if all_rows else usual
        self.capacity = max(wanted // STRETCH * STRETCH, 2 * LONGEST_INTAKE)
        self.count = 0
        self.rows, self.missing = np.empty((0, n)), np.empty((0, n), np.bool_)
        self.normal, self.stamps = np.empty((0, 1), np.bool_), np.empty((0, 2))

    def keep(self, rows: Array, missing: Array, stamps: Array, normal: Array) -> None:
        """Hold these rows, or an even sample of them, in place of any others."""
        starts = np.arange(len(rows) % STRETCH, len(rows), STRETCH)
        kept = np.arange(len(rows))
        if len(rows) > self.capacity:
            # The last stretch is always kept, so that the stream can carry on from it.
            lots = np.append(_lots(rows[starts[0] :], starts)[:-1], 0)
            chosen = np.sort(starts[np.argsort(lots)[: self.capacity // STRETCH]])
            kept = (chosen[:, None] + np.arange(STRETCH)).ravel()
        self.rows, self.missing, self.stamps = rows[kept], missing[kept], stamps[kept]
        self.normal, self.count = normal[kept, None], len(kept)

    def add(self, usable: Array, filled: Array, first: int, stats: Array) -> None:
        """Append rows for which room has been made."""
        _append(self.rows, self.missing, self.stamps, self.count, usable, filled, first, stats)
        self.count += len(usable)

    def forget_values(self, values: Array) -> None:
        """Make missing the cells that hold one of these, (n_values, n_features)."""
        if not np.isnan(values).all():
            found = (self.rows == values[:, None]).any(axis=0)
            self.rows[found], self.missing[found] = np.nan, True

    def mark(self, start: int, end: int, *, normal: bool) -> None:
        positions = self.stamps[: self.count, 0]
        self.normal[: self.count][(start <= positions) & (positions <= end)] = normal

    def make_room(self, n_rows: int, position: int) -> int:
        """Make room for `n_rows` more, rounded up to the end of a stretch; return that number."""
        n_rows = -(-(self.count + n_rows) // STRETCH) * STRETCH - self.count
        n_surplus = (self.count + n_rows - self.capacity) // STRETCH
        if n_surplus > 0:
            self._forget(max(n_surplus, LONGEST_INTAKE // STRETCH), position)
        if self.count + n_rows > len(self.rows):
            length = min(max(self.count + n_rows, 2 * len(self.rows)), self.capacity)
            for name in self._growing:
                old = getattr(self, name)
                new = np.zeros((length, old.shape[1]), old.dtype)
                new[: self.count] = old[: self.count]
                setattr(self, name, new)
        self.normal[self.count :] = True
        return n_rows

    def _forget(self, n_stretches: int, position: int) -> None:
        """Priority sampling. The latest stretches move into the places that come free."""
        n_whole = self.count // STRETCH
        starts = self.stamps[: n_whole * STRETCH : STRETCH, 0]
        cost = _lots(self.rows[: n_whole * STRETCH], starts) * (2 * position - starts)
        cost[self.missing[: n_whole * STRETCH].reshape(n_whole, -1).all(axis=1)] = np.inf
        leaves = np.zeros(n_whole, np.bool_)
        leaves[np.argsort(cost, kind="stable")[-n_stretches:]] = True
        n_left = n_whole - n_stretches
        free, moving = leaves[:n_left].nonzero()[0], n_left + (~leaves[n_left:]).nonzero()[0]
        begun = self.count % STRETCH
        for array in self.rows, self.missing, self.normal, self.stamps:
            stretches = array[: n_whole * STRETCH].reshape(n_whole, -1)
            stretches[free] = stretches[moving]
            array[n_left * STRETCH :][:begun] = array[self.count - begun : self.count]
        self.count -= n_stretches * STRETCH

    def in_order(self) -> Array:
        """The indices of the rows, oldest first."""
        return np.argsort(self.stamps[: self.count, 0], kind="stable")


@nonallocating
def _append(
    rows: Array,
    missing: Array,
    stamps: Array,
    count: int,
    usable: Array,
    filled: Array,
    first: int,
    stats: Array,
) -> None:
    for t in range(len(usable)):
        stamps[count + t, 0], stamps[count + t, 1] = first + t, stats[t, SECONDS]
        for j in range(rows.shape[1]):
            rows[count + t, j], missing[count + t, j] = filled[t, j], math.isnan(usable[t, j])


def _lots(rows: Array, starts: Array) -> Array:
    """A number in [0, 1) for each stretch, evenly spread but lower for the rare. Low ones stay."""
    lots: Array = starts // STRETCH * GOLDEN_STEP % 1
    lots[find_rare(rows.reshape(len(starts), STRETCH, -1), starts)] /= RARE_WEIGHT
    return lots
