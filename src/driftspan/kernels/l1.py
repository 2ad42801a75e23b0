"""Weighted L1-PCA on a Gram matrix: bit flipping, phase iteration and reweighting.

Samples are the rows of X, and G = X Xᴴ. With A = bits · weights, of shape (rank, n_samples):

    Z = A G      S = Z Aᴴ      objective = tr √S      basis = S^-½ A X      F = S^-½ Z

F holds the conjugates of the samples' coefficients. Nothing here depends on the data's width.
"""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.linalg import JACOBI_SWEEPS, diagonalize, jacobi_sweep, set_identity
from driftspan.kernels.wide import abs2, combine, project

# Eigenvalues of S below this share of its trace are rounding noise.
_NEGLIGIBLE = 1e-14
_LEAST_GAIN = 1e-12


class Problem(NamedTuple):
    """An L1-PCA problem, with its current solution and scratch space; all in double precision."""

    gram: Array  # G; or, with fewer rows than columns, a factor Y with G = Yᵀ conj(Y)
    norms: Array  # the diagonal of G
    weights: Array
    bits: Array  # (rank, n_samples): ±1, or unit phases for complex data
    weighted: Array  # A
    products: Array  # Z
    projections: Array  # F
    bounds: Array  # (rank, n_samples), real: the most that each flip can gain
    root: Array  # S^-½
    vectors: Array  # the eigenvectors of S
    spectrum: Array  # its eigenvalues, on the diagonal
    trial: Array
    change: Array  # (rank,): a trial change to one sample's column of A
    turned: Array  # (rank,): the same in the eigenbasis of S
    gradient: Array  # (rank,)
    column: Array  # one entry per row of `gram`


@kernel
def new_problem(gram: Array, norms: Array, weights: Array, bits: Array) -> Problem:
    """Wrap these arrays, which the solvers change in place."""
    (rank, n_samples), dtype = bits.shape, gram.dtype
    long, square = np.empty((3, rank, n_samples), dtype), np.empty((4, rank, rank), dtype)
    set_identity(square[1])
    return Problem(
        gram=gram,
        norms=norms,
        weights=weights,
        bits=bits,
        weighted=long[0],
        products=long[1],
        projections=long[2],
        bounds=np.empty((rank, n_samples)),
        root=square[0],
        vectors=square[1],
        spectrum=square[2],
        trial=square[3],
        change=np.empty(rank, dtype),
        turned=np.empty(rank, dtype),
        gradient=np.empty(rank, dtype),
        column=np.empty(len(gram), dtype),
    )


def phases(values: Array) -> Array:
    """The sign or unit phase of each value, with 1 at zero, as a C-contiguous array."""
    sizes = np.abs(values)
    return np.ascontiguousarray(np.where(sizes > 0, values / np.where(sizes > 0, sizes, 1), 1))


def singular_bits(patterns: Array, rank: int) -> Array:
    """Starting bits from the left singular vectors of X, given as columns, strongest first."""
    return phases(patterns[:, np.arange(rank) % patterns.shape[1]].conj().T)


def distance_floor(dtype: np.dtype) -> float:
    """The least distance, as a share of a sample's norm, that the Gram matrix can resolve."""
    return max(1e-7, 4 * float(np.finfo(dtype).eps))


@nonallocating
def _times_gram(problem: Problem, k: int) -> None:
    gram, out = problem.gram, problem.products[k]
    if len(gram) == len(out):
        combine(problem.weighted[k], gram, out)
        return
    for n in range(len(out)):
        out[n] = np.conj(problem.weighted[k, n])
    project(gram, out, problem.column)
    combine(problem.column, gram, out)
    for n in range(len(out)):
        out[n] = np.conj(out[n])


@nonallocating
def _trace_of_root(diagonal: Array) -> float:
    trace = total = 0.0
    for k in range(len(diagonal)):
        trace += diagonal[k, k].real
    for k in range(len(diagonal)):
        if diagonal[k, k].real > _NEGLIGIBLE * trace:
            total += np.sqrt(diagonal[k, k].real)
    return total


@nonallocating
def _decompose(problem: Problem) -> tuple[float, bool]:
    """From A and Z to S^-½ and F. Returns the objective, and whether S is invertible."""
    vectors, spectrum, trial, root = problem.vectors, problem.spectrum, problem.trial, problem.root
    rank = len(root)
    for k in range(rank):
        project(problem.weighted, problem.products[k], root[k])
    # In the last eigenbasis S is nearly diagonal, which halves Jacobi's sweeps.
    for k in range(rank):
        for m in range(rank):
            total = root[k, 0] * vectors[0, m]
            for i in range(1, rank):
                total += root[k, i] * vectors[i, m]
            trial[k, m] = total
    for k in range(rank):
        for m in range(k + 1):
            total = np.conj(vectors[0, k]) * trial[0, m]
            for i in range(1, rank):
                total += np.conj(vectors[i, k]) * trial[i, m]
            spectrum[m, k], spectrum[k, m] = np.conj(total), total
    diagonalize(spectrum, vectors, 1e-22)

    trace, invertible = 0.0, True
    for k in range(rank):
        trace += spectrum[k, k].real
    for i in range(rank):
        live = spectrum[i, i].real > _NEGLIGIBLE * trace
        invertible &= live
        inverse = 1 / np.sqrt(spectrum[i, i].real) if live else 0.0
        for k in range(rank):
            trial[k, i] = vectors[k, i] * inverse
    for k in range(rank):
        for m in range(k + 1):
            total = trial[k, 0] * np.conj(vectors[m, 0])
            for i in range(1, rank):
                total += trial[k, i] * np.conj(vectors[m, i])
            root[m, k], root[k, m] = np.conj(total), total
    for k in range(rank):
        combine(root[k], problem.products, problem.projections[k])
    return _trace_of_root(spectrum), invertible


@nonallocating
def _refresh(problem: Problem, changed: int) -> tuple[float, bool]:
    """Catch up with a change to one component's bits, or with any change if `changed` is -1."""
    for k in range(len(problem.bits)):
        if changed < 0 or k == changed:
            for n in range(len(problem.weights)):
                problem.weighted[k, n] = problem.bits[k, n] * problem.weights[n]
            _times_gram(problem, k)
    return _decompose(problem)


@nonallocating
def evaluate(problem: Problem) -> tuple[float, bool]:
    """Derive everything from the bits and weights; returns what `_decompose` does."""
    return _refresh(problem, -1)


@nonallocating
def objective_after(problem: Problem, sample: int, change: Array, to_beat: float) -> float:
    """The objective if `change` were added to one sample's column of A; real data only.

    Any value up to `to_beat` only means that the objective is no greater.
    """
    trial, vectors, rank = problem.trial, problem.vectors, len(change)
    turned, gradient = problem.turned, problem.gradient
    for k in range(rank):
        turned[k] = gradient[k] = 0
        for m in range(rank):
            turned[k] += vectors[m, k] * change[m]
            gradient[k] += vectors[m, k] * problem.products[m, sample]
        gradient[k] += 0.5 * problem.norms[sample] * turned[k]
    for k in range(rank):
        for m in range(rank):
            trial[k, m] = turned[k] * gradient[m] + gradient[k] * turned[m]
        trial[k, k] += problem.spectrum[k, k]
    if rank == 2:
        trace = trial[0, 0].real + trial[1, 1].real
        determinant = trial[0, 0].real * trial[1, 1].real - abs2(trial[0, 1])
        if determinant > _NEGLIGIBLE * trace * trace:
            return float(np.sqrt(trace + 2 * np.sqrt(determinant)))
    # The diagonal's value is an upper bound that each sweep lowers. It errs by the square of what
    # is left off the diagonal, which allows a loose tolerance.
    for _ in range(JACOBI_SWEEPS):
        value = _trace_of_root(trial)
        if value <= to_beat or not jacobi_sweep(trial, vectors[:0], 1e-12):
            break
    return value


@nonallocating
def flip_bits(problem: Problem, first: int, stop: int) -> float:
    """Flip the best bit of samples `first:stop` until no flip gains; returns the objective.

    tr √S is concave, so its tangent bounds each flip's gain. Flips are tried in the order of
    their bounds, and only while the bound can beat the best gain so far.
    """
    bits, weighted, bounds, change = problem.bits, problem.weighted, problem.bounds, problem.change
    rank = len(bits)
    best_k = -1
    for _ in range(4 * bits.size):  # Far more than is ever needed; rounding cannot cycle it.
        objective, invertible = _refresh(problem, best_k)
        best_gain, best_k, best_n, n_hopeful = _LEAST_GAIN * objective, -1, -1, 0
        for k in range(rank):
            curvature = problem.root[k, k].real if invertible else np.inf
            for n in range(len(problem.norms)):
                slope = (weighted[k, n] * problem.projections[k, n]).real
                bounds[k, n] = 2 * (abs2(weighted[k, n]) * problem.norms[n] * curvature - slope)
                n_hopeful += bounds[k, n] > best_gain
        for _ in range(n_hopeful):
            top, top_k, top_n = best_gain, -1, -1
            for k in range(rank):
                for n in range(first, stop):
                    if bounds[k, n] > top:
                        top, top_k, top_n = bounds[k, n], k, n
            if top_k < 0:
                break
            bounds[top_k, top_n] = 0
            for k in range(rank):
                change[k] = -2 * weighted[k, top_n] * (k == top_k)
            gain = objective_after(problem, top_n, change, objective + best_gain) - objective
            if gain > best_gain:
                best_gain, best_k, best_n = gain, top_k, top_n
        if best_k < 0:
            break
        bits[best_k, best_n] *= -1
    return objective


@nonallocating
def iterate_phases(problem: Problem, tolerance: float, most_rounds: int) -> float:
    """Set the bits to the phases of the projections until that gains under `tolerance`."""
    bits, projections = problem.bits, problem.projections
    objective = evaluate(problem)[0]
    for _ in range(most_rounds):
        for k in range(len(bits)):
            for n in range(bits.shape[1]):
                size = np.sqrt(abs2(projections[k, n]))
                bits[k, n] = projections[k, n] * (1 / size) if size > 0 else 1
        previous, objective = objective, evaluate(problem)[0]
        if objective - previous <= tolerance * objective:
            break
    return objective


@nonallocating
def closeness(squared_distance: float, squared_norm: float, floor: float) -> float:
    """A sample's weight, 1/distance (equation 21). A sample of zeros says nothing and gets 0."""
    squared = max(squared_distance, floor * floor * squared_norm)
    return 1 / float(np.sqrt(squared)) if squared > 0 else 0.0


@nonallocating
def reweigh(problem: Problem, step_bound: float, floor: float) -> float:
    """Move each weight to 1/distance, by at most `step_bound` times itself (equation 22).

    Returns the size of the change as a share of the size of the old weights.
    """
    weights, moved, size = problem.weights, 0.0, 1e-300
    for n in range(len(weights)):
        squared = problem.norms[n]
        for k in range(len(problem.bits)):
            squared -= abs2(problem.projections[k, n])
        old, new = weights[n], closeness(squared, problem.norms[n], floor)
        if step_bound < np.inf:
            new = min(max(new, old * (1 - step_bound)), old * (1 + step_bound))
        weights[n] = new
        moved += (new - old) ** 2
        size += old * old
    return float(np.sqrt(moved / size))
