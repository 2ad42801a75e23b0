"""The per-row results of a tracker whose published form defines none."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.linalg import cholesky, cholesky_solve, copy_into
from driftspan.kernels.running import step_quantile, update_covariance
from driftspan.kernels.wide import abs2
from driftspan.state import snapshot_part
from driftspan.trackers._result import CHANGED, DISTANCE_IN, DISTANCE_OFF, RANK, SCORE

_COVARIANCE_MEMORY = 200
_MEDIAN_STEP = 0.2
# Distances under this share of the row's size are rounding errors, even in float32.
_DISTANCE_FLOOR = 1e-6
# Outside this range of squared norms, the trackers' products would overflow or vanish.
_LEAST_ENERGY, _MOST_ENERGY = 1e-120, 1e120

_SCALARS = np.dtype([("usual_distance", np.float64), ("n_learnt", np.int64)])


@snapshot_part
class Gauge(NamedTuple):
    """What is usual for a row."""

    covariance: Array  # of the coefficients on the working basis
    scalars: Array


def new_gauge(coefficients: Array, distances: Array) -> Gauge:
    """A gauge that has seen these rows, (n_rows, rank), at these distances per spare cell."""
    count = len(coefficients)
    covariance = coefficients.T @ coefficients.conj() / max(count, 1)
    usual = np.median(distances) if count else 0
    return Gauge(np.ascontiguousarray(covariance), np.array([(usual, count)], _SCALARS))


@nonallocating
def mean_power(gauge: Gauge) -> float:
    """The running mean of the coefficients' squared norm."""
    total = 0.0
    for k in range(len(gauge.covariance)):
        total += gauge.covariance[k, k].real
    return total


@nonallocating
def assess(
    gauge: Gauge,
    x: Array,
    expected: Array,
    coefficients: Array,
    sparse: Array,
    stats: Array,
    learn: bool,
    work: Array,
) -> bool:
    """Fill in one row's statistics and reject its infinite cells; `work` is (rank + 1, rank).

    Returns whether the row is to be learnt, in which case the gauge has learnt it. A row is
    skipped if it is zero, or has gaps and no more finite cells than the rank.
    """
    rank, scalars = len(coefficients), gauge.scalars[0]
    count, energy, misfit = 0, 0.0, 0.0
    for j in range(len(x)):
        square, off = abs2(x[j]), abs2(x[j] - expected[j])
        finite = square < np.inf
        count += finite
        energy += square if finite else 0.0
        misfit += off if finite else 0.0
    if count < len(x):
        for j in range(len(x)):
            if abs2(x[j]) == np.inf:
                sparse[j] = x[j]

    per_cell = 1 / max(count - rank, 1)
    distance = np.sqrt(misfit * per_cell) if misfit < np.inf else np.inf
    floor = _DISTANCE_FLOOR * np.sqrt(min(energy, _MOST_ENERGY) * per_cell) + 1e-300
    usual = max(scalars.usual_distance or min(distance, _MOST_ENERGY), floor)
    factor, solved = work[:rank], work[rank]
    copy_into(gauge.covariance, factor)
    for k in range(rank):
        solved[k] = coefficients[k]
    cholesky(factor)
    stats[DISTANCE_IN] = np.sqrt(cholesky_solve(factor, solved))
    stats[SCORE], stats[DISTANCE_OFF] = distance / usual, np.sqrt(misfit)
    stats[RANK], stats[CHANGED] = rank, 0

    if not (learn and _LEAST_ENERGY < energy < _MOST_ENERGY and (count > rank or count == len(x))):
        return False
    scalars.n_learnt += 1
    scalars.usual_distance = step_quantile(usual, distance, 0.5, _MEDIAN_STEP * usual)
    rate = 1 / min(scalars.n_learnt, _COVARIANCE_MEMORY)
    update_covariance(gauge.covariance, coefficients, 1 - rate, rate)
    return True
