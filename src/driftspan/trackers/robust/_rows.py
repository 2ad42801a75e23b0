"""RobustTracker's work on each row: fit it, give a verdict on it, then settle each of its cells."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.regression import LARGEST_VALUE, REJECTION_CUT
from driftspan.kernels.robust import Regression, new_regression, regress
from driftspan.kernels.running import step_quantile
from driftspan.kernels.wide import abs2, select
from driftspan.trackers._result import CHANGED, DISTANCE_IN, DISTANCE_OFF, RANK, SCORE
from driftspan.trackers.robust._forecast import (
    AGREEMENT,
    Cells,
    expect_cells,
    follow_readings,
    forecast_cells,
    learn_smoothness,
    skip_readings,
)
from driftspan.trackers.robust._state import (
    CLOSE_BLOCK,
    FEATURE,
    MATRIX,
    NOTHING,
    READING,
    RESTART,
    RowState,
)

# Noise levels of a row, in deviations: above the first it counts for less, above the second not.
FULL_WEIGHT_LEVEL, REJECTION_LEVEL = 1.5, 4.0
# Rows this quiet show that a spell of noise is over.
CALM_LEVEL = 0.5
# A cell this many deviations from its feature's mean is left out of the first round of the fit.
IMPLAUSIBLE = 5.0
# A change is accepted after this many rejected readings; sooner if many features agree on it.
LONE_CHANGE_ROWS, COMMON_CHANGE_ROWS = 100, 12
# Scores grow with their logarithm from here on: beyond it they only measure the noise floor.
_LINEAR_SCORES = 100.0
# While no feature is smooth or failing, the end of each block is enough to notice when one is.
_PROBED_ONE_IN = 16
_MOST_EQUAL_ROWS = 2
# The cumulative sum test: a row is surprising at this many times the usual spread of levels. The
# sum drifts upwards once 60% of the rows are, which outlying rows alone may not reach.
_SURPRISE, _CUSUM_RELIEF = 5.0, 1.5
QUIET_CUSUM, ALARMING_CUSUM = 4.0, 12.0

VERDICT = np.dtype(
    [
        ("cut", np.float64),  # in deviations, for the row's cells
        ("rejected", np.bool_),
        ("shrink", np.float64),  # keeps a rejected row's fit in range
        ("weight", np.float64),
        ("inflation", np.float64),  # of squared residuals, for the freedom that the fit used up
        ("inside", np.float64),  # the coefficients' squared Mahalanobis distance
        ("level", np.float64),
        ("informative", np.bool_),  # whether there were more cells than coefficients
        ("slot", np.int64),  # in the block, or -1 if the row is only judged
        ("rows_to_probe", np.int64),  # until features are followed one by one
        ("window_slot", np.int64),
    ],
    align=True,
)


@kernel
def step_rows(
    state: RowState, X: Array, low_rank: Array, sparse: Array, stats: Array, first: int, learn: bool
) -> tuple[int, int]:
    """Step through X from `first` until the caller has to act; return the next row and the act.

    `low_rank` and `sparse` are left alone if they have no columns.
    """
    fit = new_regression(state.basis[0], state.matrices[MATRIX.prior])
    cells = Cells(
        fit.values,
        fit.fitted,
        np.empty_like(fit.values),
        np.empty_like(fit.values),
        np.empty_like(fit.weights),
    )
    verdicts = np.empty(1, VERDICT)
    return _step_rows(state, X, low_rank, sparse, stats, first, learn, fit, cells, verdicts)


@nonallocating
def _step_rows(
    state: RowState,
    X: Array,
    low_rank: Array,
    sparse: Array,
    stats: Array,
    first: int,
    learn: bool,
    fit: Regression,
    cells: Cells,
    verdicts: Array,
) -> tuple[int, int]:
    basis, mean, features = state.basis[0], state.mean[0], state.features[0]
    prior, scalars, verdict = state.matrices[MATRIX.prior], state.scalars[0], verdicts[0]
    for row in range(first, len(X)):
        x = X[row]
        whiten(x, mean, features[FEATURE.inverse_scale], fit.values)
        n_observed = screen(features[FEATURE.variance], fit)
        if learn and scalars.follows_features:
            _screen_leaps(
                features[FEATURE.step_variance], state.readings[0, READING.last], n_observed, fit
            )
        judge(regress(basis, prior, 1.0, fit), n_observed, fit.coefficients, state, verdict)
        verdict.slot, act = -1, NOTHING
        if learn and is_news(x, state.window[(scalars.n_stored - 1) % len(state.window)], scalars):
            act = admit(fit.coefficients, state, verdict)
        squares, n_changed = settle(x, cells, verdict, state, 0, 0)
        if low_rank.shape[1]:
            write_cells(x, cells, mean, features[FEATURE.scale], low_rank[row], sparse[row])
        write_stats(squares, n_observed, verdict.inside, len(basis), stats[row])
        if act != NOTHING or n_changed:
            return row + 1, max(act, CLOSE_BLOCK)
    return len(X), NOTHING


@nonallocating
def whiten(x: Array, mean: Array, inverse_scale: Array, values: Array) -> None:
    """A feature that has no scale yet counts as missing."""
    cast = values.dtype.type
    for j in range(len(x)):
        value = cast(x[j] - mean[j]) * inverse_scale[j]
        values[j] = select(inverse_scale[j] > 0, value, cast(np.nan))


@nonallocating
def screen(variance: Array, fit: Regression) -> int:
    """Choose the cells that the fit starts without, and count the observed ones."""
    values, dropped, real = fit.values, fit.dropped, variance.dtype.type
    n_observed = n_plausible = real(0)
    for j in range(len(values)):
        plausible = abs2(values[j]) <= real(IMPLAUSIBLE**2) * variance[j]
        dropped[j] = not plausible
        n_plausible += real(1) if plausible else real(0)
        n_observed += real(1) if values[j] == values[j] else real(0)
    if n_observed - n_plausible > max(n_observed / 3, 1):  # The row is large, not a few cells.
        for j in range(len(values)):
            dropped[j] = not abs2(values[j]) <= LARGEST_VALUE**2
    return int(n_observed)


@nonallocating
def _screen_leaps(step_variance: Array, last: Array, n_observed: int, fit: Regression) -> None:
    """Also start without the cells that have leapt from their last readings."""
    values, dropped, real = fit.values, fit.dropped, step_variance.dtype.type
    cut = real(REJECTION_CUT**2)
    n_leaps = real(0)
    for j in range(len(values)):
        has_leapt = abs2(values[j] - last[j]) > cut * (step_variance[j] + real(1))
        n_leaps += select(has_leapt & (dropped[j] == 0), real(1), real(0))
    if 0 < n_leaps <= max(n_observed / 3, 1):
        for j in range(len(values)):
            dropped[j] |= abs2(values[j] - last[j]) > cut * (step_variance[j] + real(1))


@nonallocating
def judge(
    outcome: tuple[float, int, float], n_observed: int, w: Array, state: RowState, verdict: Any
) -> None:
    """From the outcome of `regress` and its coefficients to a verdict on the whole row."""
    (deviation, n_kept, squares), scalars = outcome, state.scalars[0]
    prior, rank, inside = state.matrices[MATRIX.prior], len(w), 0.0
    for k in range(rank):
        total = w.dtype.type(0)
        for m in range(rank):
            total += prior[k, m] * w[m]
        inside += (np.conj(w[k]) * total).real
    inside = max(inside, 0.0)
    freedom = max(n_kept - scalars.n_parameters, 1.0)
    # The basis's own error adds to the residuals, most of all just after a start.
    variance = squares / (freedom * (1 + min((inside + 1) / scalars.memory, 3.0)))
    # Any `rank` cells fit, so they prove nothing against the others.
    is_unproven = n_kept <= rank and n_kept < state.window.shape[1]
    rejected = variance > REJECTION_LEVEL**2 or 2 * n_kept < n_observed
    rejected |= is_unproven and n_kept < n_observed and n_observed > rank
    # Far beyond any χ² of this rank: one absurd point inside the subspace must not turn it.
    usual = 22 + 2 * rank
    weight = min(1.0, FULL_WEIGHT_LEVEL**2 / variance) * min(1.0, usual / inside)
    verdict.cut = REJECTION_CUT * (1.0 if rejected else deviation)
    verdict.rejected, verdict.informative = rejected, n_observed > rank
    verdict.shrink = min(1.0, np.sqrt(rank / inside)) if rejected else 1.0
    verdict.weight = 0.0 if rejected or is_unproven else weight
    verdict.inflation, verdict.inside, verdict.level = n_kept / freedom, inside, np.sqrt(variance)


@nonallocating
def is_news(x: Array, previous: Array, scalars: Any) -> bool:
    """Whether a row has something to teach: it is not empty, and the stream has not stalled."""
    is_empty = True
    for j in range(len(x)):
        if x[j] == x[j]:
            if x[j] != previous[j]:
                scalars.n_stalled = 0
                return True
            is_empty = False
    scalars.n_stalled += not is_empty
    return not is_empty and scalars.n_stalled <= _MOST_EQUAL_ROWS


@nonallocating
def admit(w: Array, state: RowState, verdict: Any) -> int:
    """Give a row its place in the block and the window, and return the act that is due."""
    scalars, root = state.scalars[0], np.sqrt(verdict.weight)
    slot = verdict.slot = scalars.block_rows
    verdict.window_slot = scalars.n_stored % len(state.window)
    verdict.rows_to_probe = scalars.block_length - scalars.block_length // _PROBED_ONE_IN - 2 - slot
    if scalars.follows_features or scalars.cusum >= ALARMING_CUSUM:
        verdict.rows_to_probe = 0
    scalars.block_rows += 1
    scalars.n_stored += 1
    for k in range(len(w)):
        state.coefficients[slot, k] = root * w[k] if root else 0
    state.coefficients[slot, len(w)], state.weights[slot] = root * scalars.center, verdict.weight
    if verdict.weight:
        # What noise alone would put into a coefficient, given the cells that were kept.
        scalars.recent_noise += verdict.weight * max(verdict.level**2, 1.0)
    if verdict.informative and _is_restart_due(scalars, verdict):
        return RESTART
    return CLOSE_BLOCK if scalars.block_rows >= scalars.block_length else NOTHING


@nonallocating
def _is_restart_due(scalars: Any, verdict: Any) -> bool:
    """A cumulative sum test on the rows that fit surprisingly badly."""
    excess = np.log(max(verdict.level, 0.1))
    surprising = verdict.rejected or excess > _SURPRISE * scalars.level_spread
    surprising |= scalars.fitted_to_noise and verdict.level < CALM_LEVEL
    if scalars.cusum < QUIET_CUSUM and not verdict.rejected:
        spread = scalars.level_spread
        scalars.level_spread = step_quantile(spread, abs(excess), 0.5, 0.03 * spread)
    change = 1.0 if surprising else -_CUSUM_RELIEF
    scalars.cusum = min(max(scalars.cusum + change, 0.0), 2 * ALARMING_CUSUM)
    scalars.suspect_rows += 1
    if scalars.cusum == 0:
        scalars.suspect_rows = scalars.n_vain_refits = 0
    return bool(
        scalars.suspect_rows >= scalars.restart_patience and scalars.cusum >= ALARMING_CUSUM
    )


@nonallocating
def settle(
    x: Array, cells: Cells, verdict: Any, state: RowState, tile: int, first: int
) -> tuple[float, int]:
    """Keep or reject each cell of one tile, which starts at column `first`, and learn from it.

    Returns the sum of all squared residuals, and how many features have just changed for good.
    """
    values, fitted, _, expected, kept = cells
    real, count = kept.dtype.type, len(x)
    limit, shrink = real(verdict.cut**2), real(verdict.shrink)
    accepted, squares = real(not verdict.rejected), real(0)
    for j in range(count):
        square = abs2(values[j] - fitted[j])
        squares += select(square == square, min(square, real(LARGEST_VALUE**2)), real(0))
        kept[j] = select(square <= limit, accepted, real(0))
        expected[j] = shrink * fitted[j]
    if verdict.slot < 0:
        return float(squares), 0

    window = state.window[verdict.window_slot, first:]
    for j in range(count):
        window[j] = x[j]
    features, readings = state.features[tile], state.readings[tile]
    residuals = state.residuals[tile, verdict.slot]
    if verdict.rows_to_probe > 0:
        _add_to_block(count, cells, verdict, features, residuals)
        if verdict.rows_to_probe == 1:
            skip_readings(count, cells, readings)
        return float(squares), 0
    forecast_cells(count, cells, verdict, features, readings)
    _readmit(count, cells, verdict, features[FEATURE.n_rejected])
    _add_to_block(count, cells, verdict, features, residuals)
    if not verdict.rejected:
        learn_smoothness(count, cells, features, readings)
    n_changed = _count_rejections(count, cells, verdict, features, readings[READING.residual])
    expect_cells(count, cells, features, readings)
    follow_readings(count, cells, features, readings)
    return float(squares), n_changed


@nonallocating
def _readmit(count: int, cells: Cells, verdict: Any, n_rejected: Array) -> None:
    """A cell is an outlier only if it is also far from the forecast, which knows its past."""
    values, _, forecast, _, kept = cells
    real = kept.dtype.type
    limit, accepted = real(verdict.cut**2), real(not verdict.rejected)
    for j in range(count):
        # After two rejected readings the forecast may be following them.
        is_continuous = (abs2(values[j] - forecast[j]) <= limit) & (n_rejected[j] < 2)
        kept[j] = select(is_continuous, accepted, kept[j])


@nonallocating
def _add_to_block(
    count: int, cells: Cells, verdict: Any, features: Array, residuals: Array
) -> None:
    values, fitted, _, _, kept = cells
    real, zero = kept.dtype.type, values.dtype.type(0)
    limit, weight, root = real(verdict.cut**2), real(verdict.weight), real(np.sqrt(verdict.weight))
    n_kept, squares = features[FEATURE.n_kept], features[FEATURE.squares]
    inflation = real(verdict.inflation)
    for j in range(count):
        residual = select(kept[j] != 0, root * (values[j] - fitted[j]), zero)
        residuals[j] = residual
        n_kept[j] += weight * kept[j]
        squares[j] += inflation * min(abs2(residual), limit)


@nonallocating
def _count_rejections(
    count: int, cells: Cells, verdict: Any, features: Array, residuals: Array
) -> int:
    """Follow each feature's run of rejected readings; count those that have just grown long."""
    values, _, _, expected, kept = cells
    real = kept.dtype.type
    one, zero, limit = real(1), real(0), real(verdict.cut**2)
    n_rejected, n_steady, n_changed = features[FEATURE.n_rejected], features[FEATURE.n_steady], zero
    for j in range(count):
        residual, before = values[j] - expected[j], residuals[j]
        streak, steady, is_seen = n_rejected[j], n_steady[j], residual == residual
        is_far = (kept[j] == 0) & (abs2(residual) > limit)
        agrees = abs2(residual - before) < real(AGREEMENT**2) * abs2(residual)
        streak = select(is_far, streak + one, select(is_seen, zero, streak))
        steady = select(is_far & agrees, steady + one, select(is_seen, zero, steady))
        n_rejected[j], n_steady[j], residuals[j] = streak, steady, select(is_seen, residual, before)
        is_due = (steady == COMMON_CHANGE_ROWS) | (streak == LONE_CHANGE_ROWS)
        n_changed += select(is_far & is_due, one, zero)
    return int(n_changed)


@nonallocating
def write_cells(
    x: Array, cells: Cells, mean: Array, scale: Array, low_rank: Array, sparse: Array
) -> None:
    cast, expected, kept = x.dtype.type, cells.expected, cells.kept
    for j in range(len(x)):
        value = cast(mean[j] + expected[j] * scale[j])
        # Nothing is known of a feature that has never been seen, so its reading stands.
        value = select((scale[j] == 0) & (x[j] - x[j] == 0), x[j], value)
        error = x[j] - value
        low_rank[j], sparse[j] = value, select((kept[j] == 0) & (error == error), error, cast(0))


@nonallocating
def write_stats(squares: float, n_observed: float, inside: float, rank: int, stats: Array) -> None:
    count = max(n_observed, 1.0)
    off, within = _compressed(squares / count), _compressed(inside)
    stats[SCORE] = np.sqrt(off + within / count)
    stats[DISTANCE_OFF], stats[DISTANCE_IN] = np.sqrt(off * count), np.sqrt(within)
    stats[RANK], stats[CHANGED] = rank, 0


@nonallocating
def _compressed(square: float) -> float:
    """z² for z up to z₀, and (z₀ (1 + ln(z / z₀)))² beyond."""
    if square <= _LINEAR_SCORES**2:
        return square
    return float((_LINEAR_SCORES * (1 + 0.5 * np.log(min(square, 1e300) / _LINEAR_SCORES**2))) ** 2)
