"""RobustTracker's periodic work: tune the memory, revise the noise scales, and whiten again."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.kernels.linalg import cholesky, cholesky_solve, copy_into
from driftspan.kernels.wide import abs2, add_outer, combine, weighted_gram
from driftspan.trackers.robust._layout import (
    COVARIANCE,
    ENERGY,
    EVIDENCE,
    FACTOR,
    GAINED,
    GRAM,
    INVERSE_SCALE,
    LEVERAGE,
    NOTHING,
    RECENT,
    RIDGE,
    SAMPLE_GRAM,
    SCALE,
    VARIANCE,
    RobustState,
)
from driftspan.trackers.robust._noise import note_steps, revise_scales
from driftspan.trackers.robust._rank import review_rank

_LONGEST_MEMORY = 1e5
_LONGEST_HORIZON = 512.0
_SHORTEST_BLOCK, _LONGEST_BLOCK = 8, 128
# A feature whose corrections are this much more aligned than chance has changed by itself.
_FEATURE_ALIGNMENT = 10.0
_NO_ENERGY = 1e-25
# Keeps a factorisation alive when one direction is millions of times weaker than another.
_JITTER = 1e-11
_PRIOR_WEIGHT = 0.1
_RUN = 32
_STEP_ROWS = 4


@kernel
def upkeep(state: RobustState) -> int:
    """Close a block of rows, and return the change of rank that is due, if any."""
    basis, features, clock = state.basis, state.features, state.scalars[0]
    scratch, changes = np.empty_like(basis[0]), np.empty_like(features[0])
    short, fades = np.empty_like(state.matrices[0, 0]), np.empty_like(changes)

    for k in range(len(basis)):
        for j in range(len(scratch)):
            state.momentum[k, j] += basis[k, j] - state.anchor[k, j]
    _variances(state.matrices[FACTOR], state.momentum, short, scratch, changes)
    _forget(state.momentum, changes, features, state.scalars)
    _recenter(state, short, scratch)

    first = max(clock.stored - _STEP_ROWS, 0)
    note_steps(state.window, first, clock.stored, features)
    latest = state.window[(clock.stored - 1) % len(state.window)]
    revise_scales(features, state.mean, latest, len(basis) - 1, clock.center, changes)

    clock.horizon += clock.block_rows
    keep = min(1.0, min(0.5 * clock.memory, _LONGEST_HORIZON) / clock.horizon)
    clock.horizon *= keep
    clock.energy *= keep * keep
    clock.basis_energy *= keep * keep
    real = features.dtype.type
    for j in range(len(changes)):
        # A noisier feature takes smaller steps, and its past steps must not drown them.
        fade = real(keep) * changes[j] * min(changes[j], real(1))
        fades[j] = fade if features[ENERGY, j] > _NO_ENERGY else real(0)
        features[ENERGY, j] *= fades[j] ** 2
    for k in range(len(basis)):
        for j in range(len(changes)):
            basis[k, j] *= changes[j]
            state.momentum[k, j] *= fades[j]
    prepare(state)
    return review_rank(state) if clock.chooses_rank else NOTHING


@kernel
def prepare(state: RobustState) -> None:
    """Orthonormalise the basis, and derive from it what the next block of rows needs."""
    basis, features, matrices, clock = state.basis, state.features, state.matrices, state.scalars[0]
    size, n_features = basis.shape
    rank = size - 1
    scratch, short = np.empty_like(basis[0]), np.empty_like(matrices[0, 0])
    leverage = features[LEVERAGE]
    for j in range(n_features):
        leverage[j] = 1
        features[INVERSE_SCALE, j] = 1 / features[SCALE, j] if features[SCALE, j] > 0 else 0

    triangle = np.empty((rank, rank), matrices.dtype)
    weighted_gram(basis, leverage, triangle, scratch)
    for k in range(rank):  # A direction that has all but collapsed is rebuilt over a few blocks.
        triangle[k, k] = (
            triangle[k, k] * (1 + max(30 * np.finfo(features.dtype).eps, _JITTER)) + 1e-30
        )
    cholesky(triangle)
    _divide(basis, triangle)
    _divide(state.momentum, triangle)
    _change_coordinates(matrices[COVARIANCE], triangle)
    _change_coordinates(matrices[RECENT], triangle)
    # Measured again, not assumed: a badly conditioned basis is not quite orthonormal yet.
    weighted_gram(basis, leverage, triangle, scratch)
    copy_into(triangle, matrices[GRAM, :rank, :rank])
    copy_into(basis, state.anchor)

    factor = matrices[FACTOR]
    copy_into(matrices[COVARIANCE], factor)
    for k in range(size):
        noise = 1.0 if k < rank or not clock.center else 0.0
        factor[k, k] = factor[k, k] * (1 + _JITTER) + noise
    cholesky(factor)
    for k in range(rank):
        for m in range(size):
            short[m] = _PRIOR_WEIGHT * (m == k)
        cholesky_solve(factor, short)
        for m in range(rank):
            matrices[RIDGE, m, k] = short[m]

    if len(state.sample):
        _choose_sample(state, triangle, short, scratch)
    _variances(matrices[FACTOR], basis, short, scratch, features[VARIANCE])
    for j in range(n_features):
        leverage[j] = 0
        features[VARIANCE, j] += 1
    for k in range(rank):
        for j in range(n_features):
            leverage[j] += abs2(basis[k, j])
    clock.block_rows = 0
    # One new direction is often followed by more, and the scout moves once a block.
    longest = (
        min(clock.rank_patience, _LONGEST_BLOCK) if clock.last_rank_step > 0 else _LONGEST_BLOCK
    )
    clock.block_length = min(max(int(clock.memory / 4), _SHORTEST_BLOCK), longest)


@kernel
def _variances(factor: Array, basis: Array, short: Array, scratch: Array, out: Array) -> None:
    """The variance of each cell of `w @ basis`, for coefficients of covariance factor factorᴴ."""
    for j in range(len(out)):
        out[j] = 0
    for column in range(len(factor)):
        for k in range(column, len(factor)):
            short[k - column] = factor[k, column]
        combine(short[: len(factor) - column], basis[column:], scratch)
        for j in range(len(out)):
            out[j] += abs2(scratch[j])


@kernel
def _forget(momentum: Array, momentum_sizes: Array, features: Array, scalars: Array) -> None:
    """Let the memory grow, unless the corrections keep pointing the same way.

    With the right memory, successive corrections are independent, and the squared size of their
    sum equals the sum of their squared sizes. More than that means that the basis is lagging.
    """
    clock, real, size = scalars[0], features.dtype.type, len(momentum)
    total = without_mean = count = real(0)
    for j in range(len(momentum_sizes)):
        learning = features[ENERGY, j] > _NO_ENERGY
        inverse = real(1) / features[ENERGY, j] if learning else real(0)
        momentum_sizes[j] *= inverse
        of_basis = momentum_sizes[j] - abs2(momentum[size - 1, j]) * inverse
        total += min(momentum_sizes[j], real(_FEATURE_ALIGNMENT))
        without_mean += min(of_basis, real(_FEATURE_ALIGNMENT))
        count += real(1) if learning else real(0)

    keep = clock.decay**clock.block_rows
    horizon = clock.horizon + clock.block_rows
    if clock.chooses_memory and count > 0 and clock.basis_energy > 0:
        # A steady mean must not hide a turning basis.
        alignment = max(total, without_mean * clock.energy / clock.basis_energy) / count
        lag = alignment - 1 - 0.5 * np.sqrt(2 / (count * (size - 1)))
        if clock.suspicion < 4:
            clock.lag += (lag - clock.lag) * clock.block_rows / (clock.block_rows + 200)
        keep = max(np.exp(-4.0 * max(lag, 0.0) * clock.block_rows / horizon), 0.25)
        keep = max(min(keep, _LONGEST_MEMORY / clock.memory), min(1, (8 + 2 * size) / clock.memory))
    clock.memory = max(keep * clock.memory, 1.0)
    for j in range(len(momentum_sizes)):
        evidence = real(keep) * (features[EVIDENCE, j] + features[GAINED, j])
        if clock.chooses_memory and momentum_sizes[j] > _FEATURE_ALIGNMENT:
            evidence = min(evidence, real(2 * horizon) / momentum_sizes[j])
        features[EVIDENCE, j] = evidence


@kernel
def _recenter(state: RobustState, short: Array, scratch: Array) -> None:
    """Move the coefficients' average, and the basis's last row, into the mean."""
    if not state.scalars[0].center:
        return
    basis, covariance = state.basis, state.matrices[COVARIANCE]
    rank = len(basis) - 1
    for k in range(rank + 1):
        short[k] = covariance[k, rank] / covariance[rank, rank].real
    combine(short, basis, scratch)
    for j in range(len(scratch)):
        state.mean[j] += scratch[j] * state.features[SCALE, j]
        basis[rank, j] = 0
    combine(short[:rank], state.momentum, scratch)
    add_outer(state.momentum[rank:], short[rank:], scratch)
    for layer in COVARIANCE, RECENT:
        moments = state.matrices[layer]
        for k in range(rank):
            for m in range(rank + 1):
                moments[k, m] -= short[k] * moments[rank, m]
        for k in range(rank + 1):
            for m in range(rank):
                moments[k, m] -= moments[k, rank] * np.conj(short[m])


@kernel
def _divide(basis: Array, triangle: Array) -> None:
    """basis = conj(triangle)⁻¹ @ basis, by forward substitution."""
    cast = basis.dtype.type
    for k in range(len(triangle)):
        for m in range(k):
            overlap = cast(np.conj(triangle[k, m]))
            for j in range(basis.shape[1]):
                basis[k, j] -= overlap * basis[m, j]
        inverse = cast(1 / triangle[k, k].real)
        for j in range(basis.shape[1]):
            basis[k, j] *= inverse


@kernel
def _change_coordinates(covariance: Array, triangle: Array) -> None:
    """covariance = triangleᴴ @ covariance @ triangle, to match `_divide`."""
    rank = len(triangle)
    for _ in range(2):  # Multiply from the right and conjugate-transpose, twice.
        for row in range(rank + 1):
            for k in range(rank):
                total = covariance[row, k] * triangle[k, k]
                for m in range(k + 1, rank):
                    total += covariance[row, m] * triangle[m, k]
                covariance[row, k] = total
        for row in range(rank + 1):
            for k in range(row + 1):
                lower, upper = covariance[row, k], covariance[k, row]
                covariance[row, k], covariance[k, row] = np.conj(upper), np.conj(lower)


@kernel
def _choose_sample(state: RobustState, gram: Array, short: Array, scratch: Array) -> None:
    """From each stretch of a very wide row, pick the run of cells that says most about it.

    The sample is used only while it sees every direction far above the noise.
    """
    basis, sample, rank = state.basis, state.sample, len(gram)
    n_runs, n_features = len(sample) // _RUN, basis.shape[1]
    for run in range(n_runs):
        start, stop = run * n_features // n_runs, (run + 1) * n_features // n_runs
        best, most = start, -1.0
        for first in range(start, stop - _RUN + 1, _RUN):
            total = 0.0
            for k in range(rank):
                for j in range(first, first + _RUN):
                    total += abs2(basis[k, j])
            if total > most:
                best, most = first, total
        for offset in range(_RUN):
            sample[run * _RUN + offset] = best + offset
    for k in range(rank + 1):
        for m in range(len(sample)):
            state.sample_basis[k, m] = basis[k, sample[m]]
    weighted_gram(state.sample_basis, state.features[LEVERAGE], gram, scratch[: len(sample)])
    copy_into(gram, state.matrices[SAMPLE_GRAM, :rank, :rank])

    definite, noise_share = cholesky(gram), 0.0
    for k in range(rank):
        for m in range(rank):
            short[m] = state.matrices[RIDGE, m, k] / _PRIOR_WEIGHT
        cholesky_solve(gram, short)
        noise_share += short[k].real
    state.scalars[0].subsampling = definite and noise_share < 0.01 * rank
