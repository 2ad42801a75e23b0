"""Learning one row that has been fitted."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.running import update_covariance
from driftspan.kernels.wide import abs2, add_outer, project
from driftspan.trackers.robust._layout import (
    COVARIANCE,
    DIRECTION,
    ENERGY,
    EVIDENCE,
    GAINED,
    PULL,
    RECENT,
    REFUSED,
    SAMPLE_GRAM,
    SQUARES,
    RobustState,
)

_MOST_REPEATS = 2
_LEAST_COVARIANCE_ROWS = 32


@nonallocating
def remember(x: Array, window: Array, scalars: Array) -> bool:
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


@nonallocating
def learn_coefficients(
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


@nonallocating
def send_scout(scout: Array, residual: Array, weight: float, noise: float, scalars: Array) -> None:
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


@nonallocating
def corrections(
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


@nonallocating
def correct_gram(
    basis: Array, gram: Array, gains: Array, steps: Array, energy: float, overlap: Array
) -> None:
    """Give the Gram matrix's lower triangle the value it has after `basis += gains ⊗ steps`."""
    rank = len(gains) - 1
    project(basis, steps, overlap[:rank])
    for k in range(rank):
        for m in range(k + 1):
            moved = np.conj(overlap[m]) + gains[m] * energy
            gram[k, m] += np.conj(gains[k]) * moved + gains[m] * overlap[k]


@nonallocating
def correct_sample(
    state: RobustState, gains: Array, steps: Array, scratch: Array, overlap: Array
) -> None:
    sample, energy = state.sample, 0.0
    for m in range(len(sample)):
        scratch[m] = steps[sample[m]]
        energy += abs2(scratch[m])
    gram = state.matrices[SAMPLE_GRAM]
    correct_gram(state.sample_basis, gram, gains, scratch[: len(sample)], energy, overlap)
    add_outer(state.sample_basis, gains, scratch[: len(sample)])
