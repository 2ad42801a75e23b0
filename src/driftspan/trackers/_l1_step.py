"""L1Tracker's work on each row: Algorithms 1 to 4 of the paper, on the window's Gram matrix."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.l1 import (
    Problem,
    closeness,
    evaluate,
    flip_bits,
    iterate_phases,
    new_problem,
    objective_after,
    reweigh,
)
from driftspan.kernels.linalg import cholesky, cholesky_solve, copy_into, set_identity
from driftspan.kernels.running import step_quantile, update_covariance
from driftspan.kernels.wide import abs2, combine, project
from driftspan.state import snapshot_part
from driftspan.trackers._result import CHANGED, DISTANCE_IN, DISTANCE_OFF, RANK, SCORE

_LARGEST_EXHAUSTIVE_RANK = 8
_PHASE_TOLERANCE, _PHASE_ROUNDS = 1e-6, 50
# A row is rejected beyond this many times the running median distance.
_REJECTION = 3.0
_COVARIANCE_WINDOWS = 10

SCALARS = np.dtype(
    [
        ("beta", np.float64),
        ("tol", np.float64),
        ("floor", np.float64),
        ("max_age", np.float64),
        ("usual_distance", np.float64),
        ("n_learnt", np.int64),
    ]
)


@snapshot_part
class L1State(NamedTuple):
    """All in double precision, since the distances come from differences of squares."""

    # (n_tiles, window, tile width): the window, cut into runs of columns that fit the cache.
    # A new sample takes the place of the evicted one.
    tiles: Array
    gram: Array
    weights: Array
    bits: Array  # (rank, window)
    arrivals: Array  # `n_learnt` when each sample came
    mixing: Array  # (rank, window): the basis is mixing @ window
    projections: Array  # (rank, window): basis @ windowᴴ
    covariance: Array
    scalars: Array


class _Scratch(NamedTuple):
    overlaps: Array  # (window,): the row's inner products with the window
    blend: Array  # (window,): the expected row is blend @ window
    coefficients: Array
    solved: Array  # (rank,)
    square: Array  # (rank, rank)


@kernel
def step_rows(
    state: L1State,
    X: Array,
    low_rank: Array,
    sparse: Array,
    stats: Array,
    learn: bool,
) -> None:
    """Judge each row against the last subspace, then let it replace one sample of the window."""
    rank, size = state.mixing.shape
    problem = new_problem(state.gram, np.empty(size), np.empty(size), state.bits)
    scratch = _Scratch(
        overlaps=np.empty(size, X.dtype),
        blend=np.empty(size, X.dtype),
        coefficients=np.empty(rank, X.dtype),
        solved=np.empty(rank, X.dtype),
        square=np.empty_like(problem.root),
    )
    _step_rows(state, problem, X, low_rank, sparse, stats, learn, scratch)


@nonallocating
def _step_rows(
    state: L1State,
    problem: Problem,
    X: Array,
    low_rank: Array,
    sparse: Array,
    stats: Array,
    learn: bool,
    scratch: _Scratch,
) -> None:
    mixing, covariance, scalars = state.mixing, state.covariance, state.scalars[0]
    rank, size = mixing.shape
    overlaps, blend, factor = scratch.overlaps, scratch.blend, scratch.square
    coefficients, solved = scratch.coefficients, scratch.solved
    for row in range(len(X)):
        x, expected = X[row], low_rank[row]
        norm = _overlaps(state.tiles, x, overlaps, blend)
        project(mixing, overlaps, coefficients)
        combine(coefficients, mixing, blend)
        slot = _evicted(state) if learn and norm > 0 else -1
        distance = _expect_and_store(state.tiles, blend, x, expected, slot)
        weight, distance = closeness(distance, norm, scalars.floor), np.sqrt(distance)

        usual = max(scalars.usual_distance, 10 * scalars.floor * np.sqrt(norm), 1e-300)
        rejected = distance > _REJECTION * usual
        if rejected:
            for j in range(len(x)):
                sparse[row, j] = x[j] - expected[j]
        copy_into(covariance, factor)
        cholesky(factor)
        for k in range(rank):
            solved[k] = coefficients[k]
        stats[row, DISTANCE_IN] = np.sqrt(cholesky_solve(factor, solved))
        stats[row, SCORE], stats[row, DISTANCE_OFF] = distance / usual, distance
        stats[row, RANK], stats[row, CHANGED] = rank, 0
        if slot < 0:
            continue

        scalars.usual_distance = step_quantile(usual, distance, 0.5, 0.2 * usual)
        if not rejected:
            rate = 1 / min(scalars.n_learnt + 1, _COVARIANCE_WINDOWS * size)
            update_covariance(covariance, coefficients, 1 - rate, rate)
        _admit(state, slot, overlaps, norm, coefficients)
        _start_bits(state, problem, slot)
        state.weights[slot] = weight
        refine(state, problem)
        _align(state, problem, factor)


@nonallocating
def _overlaps(tiles: Array, x: Array, out: Array, part: Array) -> float:
    """Fill in x's inner products with the window, and return its squared norm."""
    width, norm = tiles.shape[2], 0.0
    for tile in range(len(tiles)):
        piece = x[tile * width : (tile + 1) * width]
        project(tiles[tile], piece, part)
        for n in range(len(out)):
            out[n] = part[n] + (out[n] if tile else 0)
        for j in range(len(piece)):
            norm += abs2(piece[j])
    return norm


@nonallocating
def _expect_and_store(tiles: Array, blend: Array, x: Array, expected: Array, slot: int) -> float:
    """expected = blend @ window; then put x in `slot`, unless -1. Returns |x − expected|²."""
    width, distance = tiles.shape[2], 0.0
    for tile in range(len(tiles) - 1, -1, -1):  # Backwards: the last tiles are still in cache.
        span = slice(tile * width, (tile + 1) * width)
        piece, out = x[span], expected[span]
        combine(blend, tiles[tile], out)
        for j in range(len(piece)):
            distance += abs2(piece[j] - out[j])
        if slot >= 0:
            for j in range(len(piece)):
                tiles[tile, slot, j] = piece[j]
    return distance


@nonallocating
def _evicted(state: L1State) -> int:
    """The slot of the lightest sample (equation 16), or of the oldest if it is too old."""
    scalars, lightest, oldest = state.scalars[0], 0, 0
    for n in range(len(state.weights)):
        lightest = n if state.weights[n] < state.weights[lightest] else lightest
        oldest = n if state.arrivals[n] < state.arrivals[oldest] else oldest
    return oldest if scalars.n_learnt - state.arrivals[oldest] >= scalars.max_age else lightest


@nonallocating
def _admit(state: L1State, slot: int, overlaps: Array, norm: float, coefficients: Array) -> None:
    scalars = state.scalars[0]
    state.arrivals[slot] = scalars.n_learnt
    scalars.n_learnt += 1
    for n in range(len(overlaps)):
        state.gram[slot, n], state.gram[n, slot] = overlaps[n], np.conj(overlaps[n])
    state.gram[slot, slot] = norm
    for k in range(len(coefficients)):
        state.projections[k, slot] = np.conj(coefficients[k])


@nonallocating
def _start_bits(state: L1State, problem: Problem, slot: int) -> None:
    """The new sample's bits, chosen with the others' held fixed (equations 20 and 28)."""
    bits, rank = state.bits, len(state.bits)
    set_identity(problem.vectors)
    for n in range(len(problem.norms)):
        problem.norms[n] = state.gram[n, n].real
        # The paper weighs the samples here at rank 1 only.
        problem.weights[n] = state.weights[n] if rank == 1 or np.iscomplexobj(bits) else 1.0
    for k in range(rank):
        overlap = bits.dtype.type(0)
        for n in range(len(problem.norms)):
            overlap += bits[k, n] * problem.weights[n] * state.gram[n, slot] * (n != slot)
        bits[k, slot] = overlap / abs(overlap) if overlap != 0 else 1
    if rank == 1 or np.iscomplexobj(bits):
        return
    if rank > _LARGEST_EXHAUSTIVE_RANK:
        flip_bits(problem, slot, slot + 1)
        return

    objective, invertible = evaluate(problem)
    best, best_flips, change = objective * (1 + 1e-12), 0, problem.change
    for flips in range(1, 1 << rank):
        for k in range(rank):
            change[k] = -2 * bits[k, slot] * (flips >> k & 1)
        bound = objective
        for k in range(rank):
            curvature = 0.0
            for m in range(rank):
                curvature += (problem.root[k, m] * change[m]).real
            bound += (
                change[k] * (problem.projections[k, slot] + 0.5 * problem.norms[slot] * curvature)
            ).real
        if bound > best or not invertible:
            value = objective_after(problem, slot, change, best)
            if value > best:
                best, best_flips = value, flips
    for k in range(rank):
        bits[k, slot] *= 1 - 2 * (best_flips >> k & 1)


@nonallocating
def solve(problem: Problem) -> None:
    """Improve the bits for the present weights."""
    if np.iscomplexobj(problem.bits):
        iterate_phases(problem, _PHASE_TOLERANCE, _PHASE_ROUNDS)
    else:
        flip_bits(problem, 0, len(problem.norms))


@nonallocating
def refine(state: L1State, problem: Problem) -> None:
    """Algorithms 2 and 4: alternate between bits and weights until the weights settle."""
    scalars = state.scalars[0]
    for n in range(len(state.weights)):
        problem.weights[n] = state.weights[n]
    step_bound = scalars.beta
    while True:
        solve(problem)
        if not reweigh(problem, step_bound, scalars.floor) >= scalars.tol:
            break
        step_bound *= scalars.beta
    for n in range(len(state.weights)):
        state.weights[n] = problem.weights[n]


@nonallocating
def _align(state: L1State, problem: Problem, rotation: Array) -> None:
    """Store the new basis, turned within its span to follow the last one.

    The rotation is the Gram-Schmidt factor of the two bases' overlap, which needs no eigenvalues.
    """
    rank, mixing = len(rotation), problem.products
    for k in range(rank):
        combine(problem.root[k], problem.weighted, mixing[k])
    for k in range(rank):
        project(mixing, state.projections[k], rotation[k])
        rotation[k, k] += 1e-4  # Decides for a direction that has turned through a right angle.
        for _ in range(2):
            project(rotation, rotation[k], problem.change[:k])
            for m in range(k):
                for i in range(rank):
                    rotation[k, i] -= problem.change[m] * rotation[m, i]
        size = 0.0
        for i in range(rank):
            size += abs2(rotation[k, i])
        if not size > 1e-20:
            set_identity(rotation)
            break
        for i in range(rank):
            rotation[k, i] *= 1 / np.sqrt(size)
    for k in range(rank):
        combine(rotation[k], mixing, state.mixing[k])
        combine(rotation[k], problem.projections, state.projections[k])
