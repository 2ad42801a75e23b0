"""RobustTracker's work on each row: judge it, then learn it."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import inlined, kernel
from driftspan.kernels.linalg import cholesky_solve
from driftspan.kernels.regression import (
    LARGEST_VALUE,
    REJECTION_CUT,
    Fit,
    classify,
    robust_solve,
    solve_kept,
)
from driftspan.kernels.running import step_quantile, update_covariance
from driftspan.kernels.wide import abs2, add_outer, combine, project, weighted_gram
from driftspan.trackers._result import CHANGED, DISTANCE_IN, DISTANCE_OFF, RANK, SCORE
from driftspan.trackers.robust._layout import (
    COVARIANCE,
    DIRECTION,
    ENERGY,
    EVIDENCE,
    FACTOR,
    GAINED,
    GRAM,
    INVERSE_SCALE,
    NOTHING,
    PULL,
    RECENT,
    REFUSED,
    RESTART,
    RIDGE,
    SAMPLE_GRAM,
    SCALE,
    SQUARES,
    UPKEEP,
    VARIANCE,
    RobustState,
)

# Noise levels of a row, in deviations: above the first it counts for less, above the second not.
FULL_WEIGHT_LEVEL, REJECTION_LEVEL = 1.5, 4.0
# A cell this many deviations from its feature's mean is left out of the first round of the fit.
_IMPLAUSIBLE = 5.0
_SURPRISE = 5.0
_MOST_REPEATS = 2
_LEAST_COVARIANCE_ROWS = 32


class _Scratch(NamedTuple):
    values: Array  # the centred, whitened row
    residual: Array
    spare: Array  # real, one per cell
    extended: Array  # the coefficients, then the mean's 1
    gains: Array
    overlap: Array
    matrix: Array
    fit: Fit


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
    marks = np.empty((3, max(n_features, 32)), state.features.dtype)
    short = np.empty((3, size), state.matrices.dtype)
    normal = np.empty((size - 1, size - 1), state.matrices.dtype)
    matrix = np.empty((size, size), state.matrices.dtype)
    fit = Fit(short[0, : size - 1], cells[2], marks[0, :n_features], normal, cells[3], marks[1])
    scratch = _Scratch(cells[0], cells[1], marks[2], short[0], short[1], short[2], matrix, fit)
    return _step_rows(state, X, low_rank, sparse, stats, learn, scratch)


@inlined
def _step_rows(
    state: RobustState,
    X: Array,
    low_rank: Array,
    sparse: Array,
    stats: Array,
    learn: bool,
    scratch: _Scratch,
) -> tuple[int, int]:
    basis, features, matrices, scalars = state.basis, state.features, state.matrices, state.scalars
    values, residual, _, extended, gains, overlap, _, fit = scratch
    rank, n_features, clock = len(basis) - 1, basis.shape[1], scalars[0]

    for row in range(len(X)):
        x = X[row]
        n_observed = _whiten(x, state.mean, basis, features, values, fit.kept)
        share_used = _regress(state, scratch)
        n_kept, kept_squares, all_squares = _measure(values, fit.fitted, fit.kept, residual)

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
                _restrain(state, variance, scratch)
            _write_row(x, state.mean, basis, features, fit, rejected, low_rank[row], sparse[row])
        stats[row, SCORE] = np.sqrt((all_squares + inside) / max(n_observed, 1.0))
        stats[row, DISTANCE_OFF], stats[row, DISTANCE_IN] = np.sqrt(all_squares), np.sqrt(inside)
        stats[row, RANK], stats[row, CHANGED] = rank, 0
        if not learn or not _remember(x, state.window, scalars):
            continue

        if not rejected and n_kept >= rank:
            weight = min(1.0, (FULL_WEIGHT_LEVEL / level) ** 2)
            noise = variance * n_features / (n_kept * share_used)
            _learn_coefficients(extended, reach, weight, noise, matrices, scalars)
            if n_kept > rank:
                if clock.chooses_rank:
                    _scout(state.scout, residual, weight, variance * n_kept / n_features, scalars)
                freedom = n_kept / (n_kept - rank)
                energy = _corrections(values, fit.kept, residual, weight, reach, freedom, features)
                clock.energy += energy * reach
                clock.basis_energy += energy * inside
                for k in range(rank + 1):
                    gains[k] = np.conj(gains[k])
                if clock.subsampling:
                    _correct_sample(state, gains, residual, fit.masked, overlap)
                else:
                    _correct_gram(basis, matrices[GRAM], gains, residual, energy, overlap)
                add_outer(basis, gains, residual)
        act = _watch(scalars, level, rejected, n_observed > rank)
        if act != NOTHING:
            return row + 1, act
    return len(X), NOTHING


@inlined
def _regress(state: RobustState, scratch: _Scratch) -> float:
    """Fit the whitened row robustly, and return the share of its cells that took part."""
    basis, values, fit = state.basis, scratch.values, scratch.fit
    gram, n_sampled = state.matrices[GRAM], len(state.sample)
    if state.scalars[0].subsampling:
        if _gather(state.sample, values, fit.kept, scratch.residual, scratch.spare):
            basis, gram = state.sample_basis, state.matrices[SAMPLE_GRAM]
            values, kept = scratch.residual[:n_sampled], scratch.spare[:n_sampled]
            fitted, masked = fit.fitted[:n_sampled], fit.masked[:n_sampled]
            fit = Fit(fit.coefficients, fitted, kept, fit.normal, masked, fit.probes)
        else:  # The full Gram matrix is not kept up while subsampling.
            gram = scratch.matrix
            for j in range(len(values)):
                scratch.spare[j] = 1
            weighted_gram(basis, scratch.spare, gram, fit.masked)
    level = robust_solve(basis, gram, state.matrices[RIDGE], values, 1.0, fit)
    if len(values) < len(scratch.values):
        combine(fit.coefficients, state.basis, scratch.fit.fitted)
        classify(scratch.values, scratch.fit.fitted, REJECTION_CUT * level, scratch.fit.kept)
    return len(values) / len(scratch.values)


@inlined
def _restrain(state: RobustState, variance: float, scratch: _Scratch) -> None:
    """Refit a rejected row under the prior that its noise level calls for, to keep it in range."""
    ridge = scratch.matrix
    for k in range(len(ridge)):
        for m in range(len(ridge)):
            ridge[k, m] = state.matrices[RIDGE, k, m] * max(variance, 1.0)
    solve_kept(state.basis, state.matrices[GRAM], ridge, scratch.values, scratch.fit)


@inlined
def _whiten(
    x: Array, mean: Array, basis: Array, features: Array, values: Array, kept: Array
) -> float:
    """Fill in the centred, whitened row and the cells to start from; count the observed cells."""
    cast, real, offset = values.dtype.type, kept.dtype.type, len(basis) - 1
    n_observed = n_plausible = real(0)
    for j in range(len(x)):
        inverse = features[INVERSE_SCALE, j]
        value = cast(x[j] - mean[j]) * inverse - basis[offset, j]
        value = value if inverse > 0 else cast(np.nan)
        values[j] = value
        plausible = abs2(value) <= real(_IMPLAUSIBLE**2) * features[VARIANCE, j]
        kept[j] = real(1) if plausible else real(0)
        n_plausible += kept[j]
        n_observed += real(1) if value == value else real(0)
    if 3 * n_plausible < 2 * n_observed:  # The whole row is large, not a few of its cells.
        for j in range(len(x)):
            kept[j] = abs2(values[j]) <= LARGEST_VALUE**2
    return float(n_observed)


@inlined
def _gather(sample: Array, values: Array, kept: Array, out: Array, out_kept: Array) -> bool:
    """Copy the sampled cells, and return whether enough of them are there."""
    n_kept = 0.0
    for m in range(len(sample)):
        out[m], out_kept[m] = values[sample[m]], kept[sample[m]]
        n_kept += out_kept[m]
    return 4 * n_kept > len(sample)


@inlined
def _measure(
    values: Array, fitted: Array, kept: Array, residual: Array
) -> tuple[float, float, float]:
    """Fill in the kept residuals; return their count, their squares and all cells' squares."""
    real, zero = kept.dtype.type, residual.dtype.type(0)
    n_kept = kept_squares = all_squares = real(0)
    for j in range(len(values)):
        error = values[j] - fitted[j]
        square = abs2(error)
        square = real(LARGEST_VALUE**2) if square > real(LARGEST_VALUE**2) else square
        all_squares += square if square == square else real(0)
        residual[j] = error if kept[j] != 0 else zero
        kept_squares += square if kept[j] != 0 else real(0)
        n_kept += kept[j]
    return float(n_kept), float(kept_squares), float(all_squares)


@inlined
def _write_row(
    x: Array,
    mean: Array,
    basis: Array,
    features: Array,
    fit: Fit,
    rejected: bool,
    low_rank: Array,
    sparse: Array,
) -> None:
    cast, offset, fitted, kept = x.dtype.type, len(basis) - 1, fit.fitted, fit.kept
    for j in range(len(x)):
        scale, seen = features[SCALE, j], x[j]
        expected = cast(mean[j] + (fitted[j] + basis[offset, j]) * scale)
        # Nothing is known of a feature that has never been seen, so its reading stands.
        low_rank[j] = seen if (scale == 0) & (seen - seen == 0) else expected
    for j in range(len(x)):
        error = x[j] - low_rank[j]
        sparse[j] = error if (rejected | (kept[j] == 0)) & (error == error) else cast(0)


@inlined
def _remember(x: Array, window: Array, scalars: Array) -> bool:
    """Put a row in the window, unless the stream is stalled and it has nothing to teach."""
    clock = scalars[0]
    last, is_empty, is_repeat = (clock.stored - 1) % len(window), True, True
    for j in range(len(x)):
        if x[j] == x[j]:
            is_empty = False
            if x[j] != window[last, j]:
                is_repeat = False
                break
    if is_empty:
        return False
    clock.repeats = clock.repeats + 1 if is_repeat else 0
    if clock.repeats > _MOST_REPEATS:
        return False
    slot = clock.stored % len(window)
    for j in range(len(x)):
        window[slot, j] = x[j]
    clock.stored += 1
    return True


@inlined
def _learn_coefficients(
    extended: Array, reach: float, weight: float, noise: float, matrices: Array, scalars: Array
) -> None:
    clock = scalars[0]
    clock.memory += weight
    # One absurd point inside the subspace must not stretch the covariance.
    weight *= min(1.0, (20 + 2 * len(extended)) / reach) if reach > 0 else 1.0
    rate = weight / max(clock.memory, min(clock.age, _LEAST_COVARIANCE_ROWS + 4 * len(extended)))
    update_covariance(matrices[COVARIANCE], extended, 1 - rate, rate)
    if clock.chooses_rank:
        update_covariance(matrices[RECENT], extended, 1.0, weight)
        clock.recent_noise += weight * max(noise, 1.0)
        clock.recent_rows += 1


@inlined
def _scout(scout: Array, residual: Array, weight: float, noise: float, scalars: Array) -> None:
    """Accumulate one power iteration on the residuals.

    The scout's power is measured on rows that it has not learnt from, so noise gives exactly 1.
    """
    along = residual.dtype.type(0)
    for j in range(len(residual)):
        along += np.conj(scout[DIRECTION, j]) * residual[j]
    pull = residual.dtype.type(weight * np.conj(along))
    for j in range(len(residual)):
        scout[PULL, j] += pull * residual[j]
    clock = scalars[0]
    clock.scout_power += weight * abs2(along)
    clock.scout_noise += weight * noise
    clock.scout_rows += 1


@inlined
def _corrections(
    values: Array,
    kept: Array,
    residual: Array,
    weight: float,
    reach: float,
    freedom: float,
    features: Array,
) -> float:
    """Turn the residuals into recursive least squares steps; return the steps' squared norm.

    All features share the coefficients' covariance, and each has its own amount of evidence.
    """
    real = kept.dtype.type
    row_weight, row_reach, inflation = real(weight), real(reach), real(weight * freedom)
    own_evidence, total = real(weight * reach + 1e-6), real(0)
    for j in range(len(kept)):
        features[SQUARES, j] += inflation * abs2(residual[j])
        features[REFUSED, j] += (real(1) if values[j] == values[j] else real(0)) - kept[j]
    for j in range(len(kept)):
        gained = features[GAINED, j]
        features[GAINED, j] = gained + row_weight * kept[j]
        step = row_weight / (features[EVIDENCE, j] + gained + own_evidence)
        residual[j] *= step
        square = abs2(residual[j])
        # On noise-free data, aligned rounding errors must not pass for a lagging basis.
        features[ENERGY, j] += row_reach * (square + real(1e-3) * kept[j] * step * step)
        total += square
    return float(total)


@inlined
def _correct_gram(
    basis: Array, gram: Array, gains: Array, steps: Array, energy: float, overlap: Array
) -> None:
    """Give the Gram matrix's lower triangle the value it has after `basis += gains ⊗ steps`."""
    rank = len(gains) - 1
    project(basis, steps, overlap[:rank])
    for k in range(rank):
        for m in range(k + 1):
            moved = np.conj(overlap[m]) + gains[m] * energy
            gram[k, m] += np.conj(gains[k]) * moved + gains[m] * overlap[k]


@inlined
def _correct_sample(
    state: RobustState, gains: Array, steps: Array, scratch: Array, overlap: Array
) -> None:
    sample, energy = state.sample, 0.0
    for m in range(len(sample)):
        scratch[m] = steps[sample[m]]
        energy += abs2(scratch[m])
    gram = state.matrices[SAMPLE_GRAM]
    _correct_gram(state.sample_basis, gram, gains, scratch[: len(sample)], energy, overlap)
    add_outer(state.sample_basis, gains, scratch[: len(sample)])


@inlined
def _watch(scalars: Array, level: float, rejected: bool, informative: bool) -> int:
    """Advance the clocks, and run a cumulative sum test on the rows that fit surprisingly badly."""
    clock = scalars[0]
    clock.age += 1
    clock.block_rows += 1
    if informative:
        excess = np.log(max(level, 0.1))
        surprising = rejected or excess > _SURPRISE * clock.wobble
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
