"""RobustTracker's work on each row: judge it, then learn it."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.linalg import cholesky_solve
from driftspan.kernels.regression import N_PROBES, Fit
from driftspan.kernels.running import step_quantile
from driftspan.kernels.wide import add_outer
from driftspan.trackers._result import CHANGED, DISTANCE_IN, DISTANCE_OFF, RANK, SCORE
from driftspan.trackers.robust._judge import Scratch, measure, regress, restrain, whiten, write_row
from driftspan.trackers.robust._layout import FACTOR, GRAM, NOTHING, RESTART, UPKEEP, RobustState
from driftspan.trackers.robust._learn import (
    correct_gram,
    correct_sample,
    corrections,
    learn_coefficients,
    remember,
    send_scout,
)

# Noise levels of a row, in deviations: above the first it counts for less, above the second not.
FULL_WEIGHT_LEVEL, REJECTION_LEVEL = 1.5, 4.0
# Rows this quiet show that a spell of noise is over.
CALM_LEVEL = 0.5
_SURPRISE = 5.0


@kernel
def step_rows(
    state: RobustState, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
) -> tuple[int, int]:
    """Step through X until it ends or the caller has to act; return the rows done and the act.

    `low_rank` and `sparse` are left alone if they have no columns.
    """
    size, n_features = state.basis.shape
    # One allocation per type: a single-row call would otherwise be mostly allocation.
    cells = np.empty((4, n_features), state.basis.dtype)
    marks = np.empty((3, max(n_features, N_PROBES)), state.features.dtype)
    short = np.empty((3, size), state.matrices.dtype)
    normal = np.empty((size - 1, size - 1), state.matrices.dtype)
    matrix = np.empty((size, size), state.matrices.dtype)
    fit = Fit(short[0, : size - 1], cells[2], marks[0, :n_features], normal, cells[3], marks[1])
    scratch = Scratch(cells[0], cells[1], marks[2], short[0], short[1], short[2], matrix, fit)
    return _step_rows(state, X, low_rank, sparse, stats, learn, scratch)


@nonallocating
def _step_rows(
    state: RobustState,
    X: Array,
    low_rank: Array,
    sparse: Array,
    stats: Array,
    learn: bool,
    scratch: Scratch,
) -> tuple[int, int]:
    basis, features, matrices, scalars = state.basis, state.features, state.matrices, state.scalars
    values, residual, _, extended, gains, overlap, _, fit = scratch
    rank, n_features, clock = len(basis) - 1, basis.shape[1], scalars[0]

    for row in range(len(X)):
        x = X[row]
        n_observed = whiten(x, state.mean, basis, features, values, fit.kept)
        share_used = regress(state, scratch)
        n_kept, kept_squares, all_squares = measure(values, fit.fitted, fit.kept, residual)

        extended[rank] = clock.center
        for k in range(rank + 1):
            gains[k] = extended[k]
        reach = cholesky_solve(matrices[FACTOR], gains)
        inside = max(reach - clock.center * 1.0, 0.0)
        # The basis's own uncertainty adds to the residuals, most of all just after a start.
        variance = kept_squares / max(n_kept - rank, 1.0)
        level = np.sqrt(variance / (1 + min(reach / clock.memory, 3.0)))
        rejected = level > REJECTION_LEVEL or 2 * n_kept < n_observed

        if low_rank.shape[1]:
            if rejected:
                restrain(state, variance, scratch)
            write_row(x, state.mean, basis, features, fit, rejected, low_rank[row], sparse[row])
        stats[row, SCORE] = np.sqrt((all_squares + inside) / max(n_observed, 1.0))
        stats[row, DISTANCE_OFF], stats[row, DISTANCE_IN] = np.sqrt(all_squares), np.sqrt(inside)
        stats[row, RANK], stats[row, CHANGED] = rank, 0
        if not learn or not remember(x, state.window, scalars):
            continue

        if not rejected and n_kept >= rank:
            weight = min(1.0, (FULL_WEIGHT_LEVEL / level) ** 2)
            noise = variance * n_features / (n_kept * share_used)
            learn_coefficients(extended, reach, weight, noise, matrices, scalars)
            if n_kept > rank:
                if clock.chooses_rank:
                    send_scout(
                        state.scout, residual, weight, variance * n_kept / n_features, scalars
                    )
                freedom = n_kept / (n_kept - rank)
                energy = corrections(values, fit.kept, residual, weight, reach, freedom, features)
                clock.energy += energy * reach
                clock.basis_energy += energy * inside
                for k in range(rank + 1):
                    gains[k] = np.conj(gains[k])
                if clock.subsampling:
                    correct_sample(state, gains, residual, fit.masked, overlap)
                else:
                    correct_gram(basis, matrices[GRAM], gains, residual, energy, overlap)
                add_outer(basis, gains, residual)
        act = _watch(scalars, level, rejected, n_observed > rank)
        if act != NOTHING:
            return row + 1, act
    return len(X), NOTHING


@nonallocating
def _watch(scalars: Array, level: float, rejected: bool, informative: bool) -> int:
    """Advance the clocks, and run a cumulative sum test on the rows that fit surprisingly badly."""
    clock = scalars[0]
    clock.age += 1
    clock.block_rows += 1
    if informative:
        excess = np.log(max(level, 0.1))
        surprising = rejected or excess > _SURPRISE * clock.wobble
        surprising |= clock.fitted_to_noise and level < CALM_LEVEL
        if clock.suspicion < 4 and not rejected:
            clock.wobble = step_quantile(clock.wobble, abs(excess), 0.5, 0.03 * clock.wobble)
        clock.suspicion += 1.0 if surprising else -1.5
        clock.suspicion = min(max(clock.suspicion, 0.0), 24.0)
        clock.suspect_rows += 1
        if clock.suspicion == 0:
            clock.suspect_rows = clock.false_alarms = 0
        elif clock.suspect_rows >= clock.restart_patience and clock.suspicion >= 12:
            return RESTART
    return UPKEEP if clock.block_rows >= clock.block_length else NOTHING
