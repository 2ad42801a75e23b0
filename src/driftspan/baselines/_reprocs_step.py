"""ReProCS's work on each row: find the outliers' support by compressive sensing."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.observed import Packed, least_squares, new_packed, squared_norm
from driftspan.kernels.wide import combine, project
from driftspan.state import snapshot_part
from driftspan.trackers._gauge import Gauge, assess

_TOLERANCE, _MOST_ROUNDS = 1e-3, 300
_SUPPORT_GROWTH, _LARGEST_SUPPORT = 1.4, 0.6
_BISECTIONS = 60

SCALARS = np.dtype(
    [
        ("radius", np.float64),  # ξ for the next row
        ("first_radius", np.float64),
        ("least_variance", np.float64),  # that a new direction must have
        ("most_new", np.int64),  # directions per change
        ("n_settled", np.int64),  # the basis's first rows, which no longer change
        ("n_estimates", np.int64),  # of the new directions, so far
        ("n_steady", np.int64),  # the latest of those that hardly differed
        ("new_strength", np.float64),
        ("n_recent", np.int64),
    ]
)


@snapshot_part
class ReprocsState(NamedTuple):
    basis: Array
    mean: Array
    supports: Array  # (2, n_features), of the last row and the one before it
    recent: Array  # the rows since the last projection PCA, centred and without their outliers
    gauge: Gauge
    scalars: Array


@kernel
def step_rows(
    state: ReprocsState, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
) -> None:
    """Judge and learn rows; when learning, no more of them than `state.recent` has room for."""
    basis, mean, supports, scalars = state.basis, state.mean, state.supports, state.scalars[0]
    rank, n_features = basis.shape
    packed, work = new_packed(basis, n_features), np.empty((rank + 1, rank))
    wide, support = np.empty((7, n_features)), np.empty(n_features, np.bool_)
    centred, outliers, costs, scratch = wide[0], wide[1], wide[2], wide[3:]
    for row in range(len(X)):
        fitted = low_rank[row]
        for j in range(n_features):
            centred[j] = X[row, j] - mean[j]
        threshold = np.sqrt(squared_norm(centred) / n_features) + 1e-300
        n_expected = _predict_support(supports, costs)
        _minimise_l1(basis, centred, costs, scalars.radius, outliers, scratch, work[0])
        if n_expected:
            n_kept = min(_SUPPORT_GROWTH * n_expected, _LARGEST_SUPPORT * n_features)
            cut = _cut_for_largest(outliers, int(n_kept + 0.5))
            _fit_without(basis, centred, outliers, cut, support, fitted, packed)
            for j in range(n_features):
                outliers[j] = centred[j] - fitted[j] if support[j] else 0.0
        _fit_without(basis, centred, outliers, threshold, support, fitted, packed)
        for j in range(n_features):
            sparse[row, j] = centred[j] - fitted[j] if support[j] else 0.0
        coefficients = packed.coefficients
        if assess(state.gauge, centred, fitted, coefficients, sparse[row], stats[row], learn, work):
            clean, off = state.recent[scalars.n_recent], 0.0
            for j in range(n_features):
                supports[1, j], supports[0, j] = supports[0, j], support[j]
                clean[j] = centred[j] - sparse[row, j]
                off += (clean[j] - fitted[j]) ** 2
            radius = np.sqrt(off)
            scalars.radius = radius if 2 * radius >= scalars.first_radius else scalars.first_radius
            scalars.n_recent += 1
        for j in range(n_features):
            fitted[j] += mean[j]


@nonallocating
def _predict_support(supports: Array, costs: Array) -> int:
    """If the support has been steady, make its cells cheap and return its size; else return 0."""
    n_last = n_before = n_shared = 0
    for j in range(len(costs)):
        n_last += supports[0, j]
        n_before += supports[1, j]
        n_shared += supports[0, j] & supports[1, j]
    steady = n_before > 0 and 2 * n_shared >= n_before
    cheap = (n_before - n_shared) / n_last if steady else 1.0
    for j in range(len(costs)):
        costs[j] = cheap if supports[0, j] else 1.0
    return n_last if steady else 0


@nonallocating
def _minimise_l1(
    basis: Array, row: Array, costs: Array, radius: float, s: Array, wide: Array, short: Array
) -> None:
    """Minimise Σ costs·|s| with `row − s` within `radius` of the subspace, by ADMM."""
    feasible, dual, gap, inside = wide[0], wide[1], wide[2], wide[3]
    n_features, step = len(row), 0.0
    project(basis, row, short)
    combine(short, basis, inside)
    for j in range(n_features):
        feasible[j] = row[j] - inside[j]
        s[j] = dual[j] = 0.0
        step += abs(feasible[j])
    energy, step = squared_norm(feasible), step / n_features
    if energy <= radius**2:
        return
    for _ in range(_MOST_ROUNDS):
        for j in range(n_features):
            wanted, cut = feasible[j] - dual[j], step * costs[j]
            s[j] = wanted - min(max(wanted, -cut), cut)
            gap[j] = row[j] - s[j] - dual[j]
        project(basis, gap, short)
        combine(short, basis, inside)
        distance = 0.0
        for j in range(n_features):
            gap[j] -= inside[j]
            distance += gap[j] ** 2
        pull = 1 - radius / np.sqrt(distance) if distance > radius**2 else 0.0
        change = 0.0
        for j in range(n_features):
            moved = s[j] + dual[j] + pull * gap[j]
            change += (moved - s[j]) ** 2 + (moved - feasible[j]) ** 2
            feasible[j], dual[j] = moved, -pull * gap[j]
        if not change > _TOLERANCE**2 * energy:
            return


@nonallocating
def _cut_for_largest(values: Array, count: int) -> float:
    """A positive size that at most `count` of the values reach, and as many as possible."""
    low, high, cut = 0.0, 2 * np.sqrt(squared_norm(values)) + 1e-300, 1e-300
    for _ in range(_BISECTIONS):
        n_reaching = 0
        for j in range(len(values)):
            n_reaching += abs(values[j]) >= cut
        if n_reaching == count or (n_reaching < count and low == 0):
            return cut
        low, high = (cut, high) if n_reaching > count else (low, cut)
        cut = (low + high) / 2
    return float(high)


@nonallocating
def _fit_without(
    basis: Array,
    row: Array,
    outliers: Array,
    cut: float,
    support: Array,
    fitted: Array,
    packed: Packed,
) -> None:
    """Least squares on the cells whose outlier is under `cut`; `support` marks the others."""
    for j in range(len(row)):
        support[j] = abs(outliers[j]) >= cut
        packed.weights[j] = not support[j]
    least_squares(basis, row, 0.0, packed)
    combine(packed.coefficients, basis, fitted)
