"""Keeping the basis normalised, as `kernels.robust` needs it, for the next block of rows."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.kernels.linalg import copy_into
from driftspan.kernels.matrices import (
    adjoint,
    cast_like,
    conjugated,
    inverse_factor,
    product,
    transposed,
)
from driftspan.kernels.wide import abs2
from driftspan.trackers.robust._state import (
    FEATURE,
    MATRIX,
    BlockState,
    RowState,
)

MOST_NORMALISATIONS = 3
# Keeps a factorisation alive when one direction is millions of times weaker than another.
JITTER = 1e-11
# A block is this share of the memory, over which the basis hardly moves.
_BLOCK_SHARE, _SHORTEST_BLOCK = 0.35, 12
# A new direction takes about three blocks to be found.
_LONGEST_SEARCHING_BLOCK = 160


@kernel
def normalise(rows: RowState, block: BlockState) -> None:
    """Normalise a basis of one tile, and derive from it what the next block of rows needs."""
    grams = np.empty((1, *rows.matrices.shape[1:]), rows.basis.dtype)
    for _ in range(MOST_NORMALISATIONS):
        measure_gram(rows, grams, 0, 1)
        turn, spread, is_accurate = plan_turn(rows, block, grams)
        take_turn(rows, turn, spread, 0, 1)
        if is_accurate:
            break


@kernel
def measure_gram(rows: RowState, grams: Array, first: int, stop: int) -> None:
    for tile in range(first, stop):
        basis = rows.basis[tile]
        copy_into(np.dot(conjugated(basis), basis.T), grams[tile])


@kernel
def plan_turn(rows: RowState, block: BlockState, grams: Array) -> tuple[Array, Array, bool]:
    """With Gram + prior = R Rᴴ, the basis becomes conj(R⁻¹) @ basis and w becomes Rᴴ w.

    Returns that map, the one from the new basis to loadings of unit variance, and whether R was
    so well conditioned that once is enough.
    """
    scalars, covariance = rows.scalars[0], rows.matrices[MATRIX.covariance]
    rank, root = len(covariance), covariance.copy()
    whitening = inverse_factor(root, JITTER)
    factor = product(adjoint(whitening), whitening)
    for tile in range(len(grams)):
        for k in range(rank):
            for m in range(rank):
                factor[k, m] += grams[tile, k, m]
    largest, smallest = 0.0, np.inf
    for k in range(rank):
        largest = max(largest, factor[k, k].real)
    inverse = inverse_factor(factor, JITTER)
    for k in range(rank):
        smallest = min(smallest, factor[k, k].real ** 2)

    spread = product(adjoint(factor), root)
    copy_into(product(spread, adjoint(spread)), covariance)
    whitening = product(whitening, adjoint(inverse))
    copy_into(product(adjoint(whitening), whitening), rows.matrices[MATRIX.prior])
    extended = np.zeros((rank + 1, rank + 1), factor.dtype)
    copy_into(factor, extended[:rank, :rank])
    extended[rank, rank] = 1
    copy_into(product(adjoint(extended), product(block.recent, extended)), block.recent)

    scalars.n_parameters, scalars.block_rows = rank, 0
    for k in range(rank):
        scalars.n_parameters -= rows.matrices[MATRIX.prior, k, k].real
    longest = (
        min(len(rows.weights), _LONGEST_SEARCHING_BLOCK)
        if scalars.chooses_rank
        else len(rows.weights)
    )
    if scalars.last_rank_step > 0:  # More directions often follow, and one can join per block.
        longest = min(scalars.rank_patience, longest)
    scalars.block_length = min(max(int(_BLOCK_SHARE * scalars.memory), _SHORTEST_BLOCK), longest)
    turn = cast_like(conjugated(inverse), rows.basis)
    return turn, cast_like(transposed(spread), rows.basis), largest < 10 * smallest


@kernel
def take_turn(rows: RowState, turn: Array, spread: Array, first: int, stop: int) -> None:
    """Turn the basis, and measure each feature's leverage and variance on it."""
    real = rows.features.dtype.type
    for tile in range(first, stop):
        basis, features = rows.basis[tile], rows.features[tile]
        copy_into(product(turn, basis), basis)
        loadings = product(spread, basis)
        variance, leave_out = features[FEATURE.variance], features[FEATURE.leave_out]
        for j in range(len(variance)):
            variance[j] = leave_out[j] = 1
        for k in range(len(basis)):
            for j in range(len(variance)):
                variance[j] += abs2(loadings[k, j])
                leave_out[j] -= abs2(basis[k, j])
        for j in range(len(variance)):
            leave_out[j] = real(1) / max(leave_out[j], real(0.01))
