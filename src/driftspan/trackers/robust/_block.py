"""The end of a block: one least squares step for all its rows, then new scales, memory and rank.

With W the block's coefficients, R its residuals, C = L Lᴴ the coefficients' covariance and n a
feature's evidence, that feature's loadings move by C⁻¹ Wᴴ R / n. This is recursive least squares
in which all features share one covariance, so gaps cost nothing extra.

Functions that take `first` and `stop` work on that range of tiles, and may run side by side.
"""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.matrices import (
    adjoint,
    cast_like,
    inverse_factor,
    product,
    transposed,
)
from driftspan.kernels.wide import abs2, combine, project, select
from driftspan.trackers.robust._forecast import (
    MOST_ERROR_VARIANCE,
    SMOOTHNESS_ROWS,
    revise_smoothness,
)
from driftspan.trackers.robust._noise import accept_changes, note_steps, revise_scales
from driftspan.trackers.robust._normalise import JITTER, normalise
from driftspan.trackers.robust._rank import review_rank
from driftspan.trackers.robust._rows import COMMON_CHANGE_ROWS
from driftspan.trackers.robust._state import (
    FEATURE,
    FORECAST_SUMS,
    MATRIX,
    NOTHING,
    READING,
    BlockState,
    RowState,
)

_LONGEST_MEMORY, _LONGEST_HORIZON = 1e5, 512.0
# Alignment beyond this many of its deviations cuts the memory, at this rate for each horizon.
_CHANCE_DEVIATIONS, _CUT_RATE = 1.0, 4.0
# A feature whose steps are this much more aligned than chance has changed by itself.
_FEATURE_ALIGNMENT = 10.0
# Rows of a smooth stream resemble each other, so its least memory is up to this much longer.
_SMOOTH_MEMORY = 16.0
# A change is common if this share of the features, and at least so many, agree on it.
_COMMON_SHARE, _LEAST_COMMON = 0.15, 3
# The last rows of each block, in which a reading's resolution is looked for.
_STEP_ROWS = 4
# Features are followed one by one for at least this many windows, until their smoothness is known.
_YOUNG_WINDOWS = 3

_SUMS = np.dtype(
    [
        ("n_learning", np.float64),  # features
        ("alignment", np.float64),  # their squared momentum over chance
        ("basis_alignment", np.float64),  # the same without the mean's
        ("smoothness", np.float64),
        ("n_followed", np.float64),  # features whose own past matters
        ("n_kept", np.float64),
        ("squares", np.float64),
    ]
)


class Step(NamedTuple):
    """One block's step: what the tiles need, and what each of them reports."""

    gains: Array  # (rank + 1, n_rows): conj(L⁻¹ W)
    unmixing: Array  # (rank + 1, rank + 1): L⁻ᵀ
    average: Array  # of the coefficients, which moves into the mean
    leverage: float  # of an average row: about rank + 1
    least_evidence: float  # with less, a feature that was seen in every row would overshoot
    weight: float  # of all the rows
    is_change_common: bool
    sums: Array  # (n_tiles,) of _SUMS
    along: Array  # (n_tiles, n_rows): the residuals along the candidate direction


@kernel
def close_block(rows: RowState, block: BlockState) -> int:
    """Learn a block of rows in one tile, and return the change of rank that is due, if any.

    A new state has no rows in its block, and is only normalised.
    """
    has_rows = rows.scalars[0].block_rows > 0
    if has_rows:
        step = plan_step(rows, block)
        take_step(rows, block, step, 0, 1)
        keep, fade, along = revise_memory(rows, step)
        forget(rows, block, keep, fade, along, 0, 1)
    normalise(rows, block)
    return review_rank(rows, block) if has_rows else NOTHING


@kernel
def plan_step(rows: RowState, block: BlockState) -> Step:
    """Add the block to the coefficients' covariance, and derive the gains from it."""
    scalars, covariance = rows.scalars[0], rows.matrices[MATRIX.covariance]
    rank, n_rows = len(covariance), scalars.block_rows
    coefficients, weight = rows.coefficients[:n_rows], 0.0
    for row in range(n_rows):
        weight += rows.weights[row]
    moments = product(adjoint(coefficients), coefficients)  # The conjugate of Σ w wᴴ.
    scalars.memory += weight
    scalars.covariance_memory += weight
    rate = 1 / scalars.covariance_memory

    factor = np.empty_like(moments)
    average = np.empty(rank, moments.dtype)
    for k in range(rank + 1):
        for m in range(rank + 1):
            block.recent[k, m] += moments[m, k]
            factor[k, m] = rate * moments[m, k]
    for k in range(rank):
        average[k] = factor[k, rank]
        factor[k, k] += rate * weight  # Each row's coefficients are uncertain by I.
        for m in range(rank):
            factor[k, m] += (1 - rate * weight) * covariance[k, m]
    for k in range(rank):
        for m in range(rank):
            covariance[k, m] = factor[k, m] - average[k] * np.conj(average[m])
    factor[rank, rank] = 1
    inverse = inverse_factor(factor, JITTER)
    gains = adjoint(product(coefficients, transposed(inverse)))
    leverage = 0.0
    for k in range(rank + 1):
        for row in range(n_rows):
            leverage += abs2(gains[k, row]) * rows.weights[row] / weight if weight else 0.0

    # The largest eigenvalue of A = C⁻¹ Wᴴ W is at most (tr A⁴)^¼.
    square, fourth_powers = product(gains, adjoint(gains)), 0.0
    for entry in product(square, square).ravel():
        fourth_powers += abs2(entry)

    n_changing = 0
    for tile in range(len(rows.features)):
        for n_steady in rows.features[tile, FEATURE.n_steady]:
            n_changing += n_steady >= COMMON_CHANGE_ROWS
    n_tiles, n_features = len(rows.basis), rows.window.shape[1]
    return Step(
        cast_like(gains, rows.residuals),
        cast_like(transposed(inverse), rows.residuals),
        average,
        leverage,
        fourth_powers**0.25,
        weight,
        n_changing >= max(_COMMON_SHARE * n_features, min(_LEAST_COMMON, n_features)),
        np.empty(n_tiles, _SUMS),
        np.empty((n_tiles, n_rows), rows.residuals.dtype),
    )


@kernel
def take_step(rows: RowState, block: BlockState, step: Step, first: int, stop: int) -> None:
    """Move the basis and the mean, revise the scales, and whiten everything anew."""
    (_, rank, width), scalars = rows.basis.shape, rows.scalars[0]
    shift, scale = np.empty(width, rows.basis.dtype), np.empty(width, rows.features.dtype)
    for tile in range(first, stop):
        basis, features = rows.basis[tile], rows.features[tile]
        residuals = rows.residuals[tile, : scalars.block_rows]
        project(residuals, block.candidate[tile], step.along[tile])
        steps = product(step.gains, residuals)
        _weigh_steps(steps, features, block.momentum[tile], step, tile, scale)
        steps = product(step.unmixing, steps)
        for k in range(rank):
            for j in range(width):
                basis[k, j] += steps[k, j]
        combine(step.average, basis, shift)
        for j in range(width):
            shift[j] += steps[rank, j]

        note_steps(
            rows.window,
            max(scalars.n_stored - _STEP_ROWS, 0),
            scalars.n_stored,
            tile * width,
            features,
        )
        revise_scales(rows, tile, scale)
        accept_changes(rows, tile, step.is_change_common, shift, scale)
        _rewhiten(rows, block.momentum[tile], tile, shift, scale)


@nonallocating
def _weigh_steps(
    steps: Array,
    features: Array,
    momentum: Array,
    step: Step,
    tile: int,
    scratch: Array,
) -> None:
    """Divide each feature's step by its evidence, and see how well it aligns with earlier ones."""
    rank, real, sums = len(steps) - 1, features.dtype.type, step.sums[tile]
    evidence, n_kept = features[FEATURE.evidence], features[FEATURE.n_kept]
    chance, squares = features[FEATURE.chance_momentum], features[FEATURE.squares]
    leverage, least = real(step.leverage), real(step.least_evidence)
    share = real(2 / (step.weight + 1e-3))
    for j in range(len(scratch)):
        evidence[j] += n_kept[j]
        scratch[j] = real(1) / max(
            evidence[j], least * min(share * n_kept[j], real(1)) + leverage + real(1e-3)
        )
        # On noise-free data, aligned rounding errors must not pass for a lagging basis.
        chance[j] += leverage * (squares[j] + real(1e-3) * n_kept[j]) * scratch[j] ** 2
    for k in range(rank + 1):
        for j in range(len(scratch)):
            steps[k, j] *= scratch[j]
            momentum[k, j] += steps[k, j]
    for j in range(len(scratch)):
        scratch[j] = 0
    for k in range(rank):
        for j in range(len(scratch)):
            scratch[j] += abs2(momentum[k, j])
    n_learning = alignment = basis_alignment = total_kept = total_squares = real(0)
    for j in range(len(scratch)):
        inverse = real(1) / chance[j] if chance[j] > 0 else real(0)
        scratch[j] *= inverse
        basis_alignment += min(scratch[j], real(_FEATURE_ALIGNMENT))
        scratch[j] += abs2(momentum[rank, j]) * inverse
        alignment += min(scratch[j], real(_FEATURE_ALIGNMENT))
        n_learning += real(chance[j] > 0)
        total_kept += n_kept[j]
        total_squares += squares[j]
    sums.n_learning, sums.alignment, sums.basis_alignment = n_learning, alignment, basis_alignment
    sums.n_kept, sums.squares = total_kept, total_squares
    sums.smoothness, sums.n_followed = revise_smoothness(features)


@nonallocating
def _rewhiten(rows: RowState, momentum: Array, tile: int, shift: Array, scale: Array) -> None:
    """Take up a new mean and new scales. `scale` is overwritten."""
    features, mean, real = rows.features[tile], rows.mean[tile], scale.dtype.type
    old, inverse, change = features[FEATURE.scale], features[FEATURE.inverse_scale], scale
    for j in range(len(scale)):
        mean[j] += shift[j] * old[j]
        inverse[j] = real(1) / scale[j] if scale[j] > 0 else real(0)
        old[j], change[j] = scale[j], old[j] * inverse[j]
    for row in FEATURE.lowest, FEATURE.highest:
        for j in range(len(change)):
            features[row, j] = (features[row, j] - shift[j].real) * change[j]
    for row in FORECAST_SUMS:
        for j in range(len(change)):
            features[row, j] = min(features[row, j] * change[j] ** 2, real(MOST_ERROR_VARIANCE))
    for row in FEATURE.error_variance, FEATURE.step_variance:
        for j in range(len(change)):
            variance = min(features[row, j] * change[j] ** 2, real(MOST_ERROR_VARIANCE))
            features[row, j] = select(variance > 0, variance, real(1))
    for j in range(len(change)):
        rows.readings[tile, READING.last_error, j] *= change[j]
    for row in READING.last, READING.previous:
        readings = rows.readings[tile, row]
        for j in range(len(change)):
            readings[j] = (readings[j] - shift[j]) * change[j]
    for k in range(rows.basis.shape[1]):
        loadings = rows.basis[tile, k]
        for j in range(len(change)):
            loadings[j] *= change[j]
    chance = features[FEATURE.chance_momentum]
    for j in range(len(change)):
        # A noisier feature takes smaller steps, and its past steps must not drown them.
        change[j] *= min(change[j], real(1)) if chance[j] > real(1e-25) else real(0)
        chance[j] *= change[j] ** 2
    for k in range(len(momentum)):
        for j in range(len(change)):
            momentum[k, j] *= change[j]


@kernel
def revise_memory(rows: RowState, step: Step) -> tuple[float, float, Array]:
    """Let the memory grow, unless the steps keep pointing the same way.

    With the right memory, successive steps are independent, and the squared size of their sum
    equals the sum of their squared sizes. More than that means that the basis is lagging.
    Returns the shares of evidence and of momentum to keep, and the residuals along the candidate.
    """
    scalars, rank, n_features = rows.scalars[0], rows.basis.shape[1], rows.window.shape[1]
    n_rows, along = scalars.block_rows, step.along[0].copy()
    count = alignment = basis_alignment = smoothness = n_kept = squares = weight = 0.0
    scalars.follows_features = scalars.n_stored < _YOUNG_WINDOWS * len(rows.window)
    for tile in range(len(step.sums)):
        sums = step.sums[tile]
        scalars.follows_features |= sums.n_followed > 0
        count, smoothness = count + sums.n_learning, smoothness + sums.smoothness
        alignment += sums.alignment
        basis_alignment += sums.basis_alignment
        n_kept, squares = n_kept + sums.n_kept, squares + sums.squares
        for row in range(n_rows if tile else 0):
            along[row] += step.along[tile, row]
    for row in range(n_rows):
        scalars.candidate_power += abs2(along[row])
        scalars.candidate_rows += rows.weights[row] > 0
        scalars.recent_rows += rows.weights[row] > 0
        weight += rows.weights[row]
    scalars.candidate_noise += squares / n_features
    if n_kept:  # Gaps make the coefficients noisier.
        scalars.recent_noise += weight * (weight * n_features / n_kept - 1)

    keep, horizon = scalars.decay**n_rows, scalars.horizon + n_rows
    if scalars.chooses_memory and count > 0:
        # A steady mean must not hide a turning basis.
        alignment = max(alignment, basis_alignment * (rank + scalars.center) / rank) / count
        lag = alignment - 1 - _CHANCE_DEVIATIONS * np.sqrt(2 / (count * rank))
        keep = max(np.exp(-_CUT_RATE * max(lag, 0.0) * n_rows / horizon), 1 / _CUT_RATE)
        least = (10 + 2 * rank) * (1 + _SMOOTH_MEMORY * smoothness / count)
        keep = max(min(keep, _LONGEST_MEMORY / scalars.memory), min(1.0, least / scalars.memory))
    scalars.memory = max(keep * scalars.memory, 1.0)
    scalars.covariance_memory = max(scalars.memory, min(scalars.covariance_memory, 36 + 4 * rank))
    scalars.horizon = min(horizon, 0.5 * scalars.memory, _LONGEST_HORIZON)
    return keep, scalars.horizon / horizon, along


@kernel
def forget(
    rows: RowState, block: BlockState, keep: float, fade: float, along: Array, first: int, stop: int
) -> None:
    """Discount the past, clear the block's sums, and take a power iteration on its residuals."""
    scalars, real = rows.scalars[0], rows.features.dtype.type
    lag_keep = real(np.exp(-len(along) / SMOOTHNESS_ROWS))
    pull = np.empty(rows.basis.shape[2], rows.residuals.dtype)
    for tile in range(first, stop):
        features, momentum = rows.features[tile], block.momentum[tile]
        if scalars.chooses_rank:
            combine(along, rows.residuals[tile], pull)
            for j in range(len(pull)):
                block.next_candidate[tile, j] += pull[j]
        for j in range(len(pull)):
            pull[j] = 0
        for k in range(len(momentum)):
            for j in range(len(pull)):
                momentum[k, j] *= real(fade)
                pull[j] += abs2(momentum[k, j])
        evidence, chance = features[FEATURE.evidence], features[FEATURE.chance_momentum]
        for j in range(len(pull)):
            chance[j] *= real(fade * fade)
            evidence[j] *= real(keep)
            alignment = pull[j].real / chance[j]
            if scalars.chooses_memory & (alignment > _FEATURE_ALIGNMENT):
                evidence[j] = min(evidence[j], real(2 * scalars.horizon / fade) / alignment)
        for row in FORECAST_SUMS:
            for j in range(len(pull)):
                # A trace keeps the sums of a constant feature from slow subnormal numbers.
                features[row, j] = lag_keep * (features[row, j] + real(1e-20))
        for j in range(len(pull)):
            features[FEATURE.n_kept, j] = features[FEATURE.squares, j] = 0
