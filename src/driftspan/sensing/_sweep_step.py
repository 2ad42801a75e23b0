"""A sweep's work on each sample: regress one group of cells on the anchor measurements."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.observed import squared_norm
from driftspan.kernels.running import update_covariance
from driftspan.kernels.wide import combine, project
from driftspan.state import snapshot_part

# Drift is the variance that a coefficient gains in one sweep, over that of one reading's noise.
FIRST_DRIFT, _LEAST_DRIFT, _MOST_DRIFT = 0.03, 1e-5, 100.0
# A change of drift takes some `rank` sweeps to show, and faster tuning would overshoot.
_TUNING_PER_EPOCH, _MOST_TUNING = 10.0, 0.2
_COVARIANCE_ROWS_PER_RANK = 10

SCALARS = np.dtype(
    [
        ("drift", np.float64),
        ("diffusion", np.float64),  # the drift summed over time
        ("amplification", np.float64),  # the anchors' noise in a fitted cell, over a cell's own
        ("n_learnt", np.int64),
        ("n_averaged", np.int64),  # samples that were not all zero
        ("group", np.int64),  # the next to be read
    ]
)


@snapshot_part
class SweepState(NamedTuple):
    """One Kalman filter per cell. Cell j is in group j % n_groups.

    A group's cells are always read together, so they share one error covariance.
    """

    basis: Array  # (rank, n_cells), not orthonormal
    trend: Array  # what the basis's past corrections still contribute to it
    unexplained: Array  # (n_cells,), recent squared errors beyond what the filter expected
    error_covariances: Array  # (n_groups, rank, rank), over a reading's noise
    visited_at: Array  # (n_groups,), `n_learnt` at the last reading
    diffusion_at: Array
    decoder: Array  # (rank, rank): coefficients = decoder @ anchor measurements
    covariance: Array  # of the coefficients
    anchor_covariance: Array  # of the anchor measurements, since the anchors were chosen
    scalars: Array


class _Scratch(NamedTuple):
    regressor: Array  # (rank,), like the next two
    gain: Array
    shift: Array
    errors: Array  # one for each reading


@kernel
def step(state: SweepState, y: Array, estimate: Array, learn: bool) -> None:
    """Take the anchor measurements followed by the group's readings; estimate the sample."""
    rank, scalars = len(state.basis), state.scalars[0]
    coefficients = np.empty(rank)
    project(state.decoder, y[:rank], coefficients)
    if learn:
        scalars.n_learnt += 1
        scalars.diffusion += scalars.drift / len(state.error_covariances)
        if squared_norm(y) > 0:
            _learn(
                state,
                y,
                coefficients,
                _Scratch(np.empty(rank), np.empty(rank), np.empty(rank), np.empty(len(y))),
            )
        state.visited_at[scalars.group] = scalars.n_learnt
        scalars.group = _neediest_group(state)
    combine(coefficients, state.basis, estimate)


@nonallocating
def _learn(state: SweepState, y: Array, coefficients: Array, scratch: _Scratch) -> None:
    basis, trend, scalars = state.basis, state.trend, state.scalars[0]
    (rank, n_cells), n_groups, group = basis.shape, len(state.error_covariances), scalars.group
    uncertainty, regressor, gain = state.error_covariances[group], scratch.regressor, scratch.gain
    errors = scratch.errors[: (n_cells - group + n_groups - 1) // n_groups]

    scalars.n_averaged += 1
    rate = 1 / min(scalars.n_averaged + 1, _COVARIANCE_ROWS_PER_RANK * rank)
    update_covariance(state.covariance, coefficients, 1 - rate, rate)
    update_covariance(state.anchor_covariance, y[:rank], 1 - rate, rate)
    power = 0.0
    for k in range(rank):
        power += state.covariance[k, k] / rank
        uncertainty[k, k] += scalars.diffusion - state.diffusion_at[group]
    state.diffusion_at[group] = scalars.diffusion
    # Noise is taken to be proportional to the signal, which frees the filter of units.
    unit = 1 / np.sqrt(power) if power > 0 else 0.0
    variance = _predict(state, y, coefficients, unit, regressor, gain, errors)

    agreement = past_energy = 0.0
    for i in range(len(errors)):
        cell, past = group + i * n_groups, 0.0
        for k in range(rank):
            past += coefficients[k] * trend[k, cell]
        agreement += past * errors[i]
        past_energy += past * past
        state.unexplained[cell] = (state.unexplained[cell] + errors[i] ** 2 / variance) / 2
    # Errors that agree with past corrections show that the filter lags behind a drift.
    size = np.sqrt(past_energy) * np.sqrt(squared_norm(errors))
    if size > 0:
        tuning = min(_TUNING_PER_EPOCH / ((rank + 1) * n_groups), _MOST_TUNING) * agreement / size
        scalars.drift = min(max(scalars.drift * np.exp(tuning), _LEAST_DRIFT), _MOST_DRIFT)

    if squared_norm(coefficients) == 0:
        return
    common = scalars.amplification * scalars.drift / n_groups * squared_norm(regressor) / variance
    _follow_anchors(state, y[:rank], errors, common, coefficients, scratch.shift)
    variance = _predict(state, y, coefficients, unit, regressor, gain, errors)
    for i in range(len(errors)):
        cell, past = group + i * n_groups, 0.0
        for k in range(rank):
            past += coefficients[k] * trend[k, cell]
        for k in range(rank):
            basis[k, cell] += gain[k] * (unit / variance * errors[i])
            trend[k, cell] += gain[k] * (unit / variance * (errors[i] - past))
    update_covariance(uncertainty, gain, 1.0, -1 / variance)
    for k in range(rank):
        for m in range(k):
            uncertainty[m, k] = uncertainty[k, m]


@nonallocating
def _predict(
    state: SweepState,
    y: Array,
    coefficients: Array,
    unit: float,
    regressor: Array,
    gain: Array,
    errors: Array,
) -> float:
    """Fill in the last three arrays, and return the errors' expected variance."""
    rank, group, n_groups = len(gain), state.scalars[0].group, len(state.error_covariances)
    for k in range(rank):
        regressor[k] = unit * coefficients[k]
    project(state.error_covariances[group], regressor, gain)
    for i in range(len(errors)):
        errors[i] = y[rank + i]
        for k in range(rank):
            errors[i] -= coefficients[k] * state.basis[k, group + i * n_groups]
    variance = 0.0
    for k in range(rank):
        variance += regressor[k] * gain[k]
    return 1 + abs(variance)


@nonallocating
def _follow_anchors(
    state: SweepState,
    anchors: Array,
    errors: Array,
    common: float,
    coefficients: Array,
    shift: Array,
) -> None:
    """Correct the decoder for the anchors' own drift, which would pass for drift of every cell.

    `common` is the share of the errors' variance that it adds in one sample. The gain is that of
    a steady Kalman filter for the decoder's rank² entries.
    """
    (rank, n_cells), group, n_groups = (
        state.basis.shape,
        state.scalars[0].group,
        len(state.error_covariances),
    )
    share, energy = rank * np.sqrt(common / len(errors)), 0.0
    for k in range(rank):
        shift[k] = 0.0
        for i in range(len(errors)):
            entry = state.basis[k, group + i * n_groups]
            shift[k] += entry * errors[i]
            energy += entry * entry
    step_size = share / (rank / n_cells + share * energy)
    inverse_norm = 1 / squared_norm(anchors)
    for k in range(rank):
        coefficients[k] += step_size * shift[k]
        for m in range(rank):
            state.decoder[k, m] += step_size * shift[k] * anchors[m] * inverse_norm


@nonallocating
def _neediest_group(state: SweepState) -> int:
    """The group of highest error variance times waiting time, so that none waits for ever."""
    scalars, rank = state.scalars[0], len(state.basis)
    best, highest = 0, -1.0
    for group in range(len(state.error_covariances)):
        uncertainty = rank * (scalars.diffusion - state.diffusion_at[group])
        for k in range(rank):
            uncertainty += abs(state.error_covariances[group, k, k])
        need = uncertainty * (scalars.n_learnt - state.visited_at[group])
        if need > highest:
            best, highest = group, need
    return best
