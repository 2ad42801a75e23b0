"""GROUSE's work on each sample: Algorithm 1 of the paper, and the choice of its angle."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.geodesic import keep_orthonormal, turn
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.observed import Packed, least_squares, new_packed, pack, squared_norm
from driftspan.kernels.wide import abs2, combine, project
from driftspan.state import snapshot_part
from driftspan.trackers._gauge import Gauge, assess, mean_power

STEPS = ("auto", "greedy", "constant", "diminishing")
_AUTO, _GREEDY, _CONSTANT, _DIMINISHING = range(4)
# The automatic step, as a share of the greedy one.
LARGEST_SHARE, _SMALLEST_SHARE = 0.8, 1e-4
_TUNING_RATE, _STRONGEST_AGREEMENT = 0.05, 3.0
_NEGLIGIBLE = 1e-28

SCALARS = np.dtype([("rule", np.int64), ("size", np.float64), ("trend_energy", np.float64)])


@snapshot_part
class GrouseState(NamedTuple):
    """`scalars.size` is the rule's constant, or the automatic step's current share."""

    basis: Array
    trend: Array  # the decayed sum of past gradients; no rows unless the step is automatic
    gauge: Gauge
    scalars: Array


@kernel
def step_rows(
    state: GrouseState, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
) -> None:
    """Judge and learn rows that are whole or have gaps."""
    rank, n_features = state.basis.shape
    packed, work = new_packed(state.basis, n_features), np.empty((rank + 1, rank), X.dtype)
    _step_rows(state, X, low_rank, sparse, stats, learn, packed, work)


@nonallocating
def _step_rows(
    state: GrouseState,
    X: Array,
    low_rank: Array,
    sparse: Array,
    stats: Array,
    learn: bool,
    packed: Packed,
    work: Array,
) -> None:
    basis, coefficients, residual = state.basis, packed.coefficients, packed.scratch
    for row in range(len(X)):
        x, fitted = X[row], low_rank[row]
        count = pack(x, basis, 0, packed)
        if count == len(x):
            project(basis, x, coefficients)
        else:
            least_squares(packed.design, packed.values[:count], 0.0, packed)
        combine(coefficients, basis, fitted)
        if assess(state.gauge, x, fitted, coefficients, sparse[row], stats[row], learn, work):
            for j in range(len(x)):
                off = x[j] - fitted[j]
                residual[j] = off if abs2(off) < np.inf else 0
            descend(state, coefficients, fitted, residual, count, work[0])


@kernel
def fit_measurements(
    state: GrouseState,
    design: Array,
    y: Array,
    coefficients: Array,
    fitted: Array,
    misfit: Array,
    stats: Array,
    learn: bool,
) -> bool:
    """Fit `y ≈ coefficients @ design` (equation 5), and return whether to learn from it."""
    rank, packed = len(design), new_packed(design, len(y))
    count = pack(y, design, 0, packed)
    least_squares(design if count == len(y) else packed.design, packed.values[:count], 0.0, packed)
    for k in range(rank):
        coefficients[k] = packed.coefficients[k]
    combine(coefficients, state.basis, fitted)
    combine(coefficients, design, misfit)
    work = np.empty((rank + 1, rank), y.dtype)
    learn = assess(state.gauge, y, misfit, coefficients, packed.scratch, stats, learn, work)
    for i in range(len(y)):
        off = y[i] - misfit[i]
        misfit[i] = off if abs2(off) < np.inf else 0
    return learn


@nonallocating
def descend(
    state: GrouseState,
    coefficients: Array,
    fitted: Array,
    residual: Array,
    n_measured: int,
    scratch: Array,
) -> None:
    """Turn the basis towards the residual, which is overwritten; `scratch` is (rank,)."""
    scalars, n_learnt = state.scalars[0], state.gauge.scalars[0].n_learnt
    inside, outside = squared_norm(coefficients), squared_norm(residual)
    if outside > _NEGLIGIBLE * inside and inside > _NEGLIGIBLE * outside:
        gradient = np.sqrt(inside * outside)
        if scalars.rule == _AUTO:
            share = _tune(state, coefficients, residual, gradient, n_measured, scratch)
            angle = np.arctan(gradient / (inside + (1 / share - 1) * mean_power(state.gauge)))
        elif scalars.rule == _GREEDY:
            angle = np.arctan(gradient / inside)
        else:
            angle = scalars.size * gradient / (n_learnt if scalars.rule == _DIMINISHING else 1)
        if angle < np.pi / 2:
            turn(state.basis, coefficients, fitted, residual, angle)
    keep_orthonormal(state.basis, n_learnt)


@nonallocating
def _tune(
    state: GrouseState,
    coefficients: Array,
    residual: Array,
    gradient: float,
    n_measured: int,
    overlaps: Array,
) -> float:
    """Lengthen the step while gradients agree with earlier ones, and else shorten it.

    At the best step they are uncorrelated, like the innovations of a Kalman filter.
    """
    trend, scalars = state.trend, state.scalars[0]
    project(trend, residual, overlaps)
    agreement = 0.0
    for k in range(len(trend)):
        agreement += (overlaps[k] * np.conj(coefficients[k])).real
    if scalars.trend_energy > 0:
        deviations = agreement / gradient * np.sqrt(trend.size / scalars.trend_energy)
        change = _TUNING_RATE * min(max(deviations, -_STRONGEST_AGREEMENT), _STRONGEST_AGREEMENT)
        scalars.size = min(max(scalars.size * np.exp(change), _SMALLEST_SHARE), LARGEST_SHARE)
    # A gradient is remembered for as long as its step still shows in the basis.
    keep, energy = 1 - scalars.size * min(n_measured, len(residual)) / trend.size, 0.0
    for k in range(len(trend)):
        gain = np.conj(coefficients[k])
        for j in range(len(residual)):
            trend[k, j] = keep * trend[k, j] + gain * residual[j]
            energy += abs2(trend[k, j])
    scalars.trend_energy = energy
    return float(scalars.size)
