"""Small dense linear algebra, real or complex, and the alignment of bases.

The compiled routines are plain loops because `np.linalg` in a kernel costs seconds of compiling.
"""

import numpy as np

from driftspan._matrices import polar
from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.wide import abs2

_SMALLEST_PIVOT = 1e-13
JACOBI_SWEEPS = 30


@nonallocating
def cholesky(matrix: Array) -> bool:
    """Overwrite the lower triangle of a Hermitian matrix with L, where matrix = L Lᴴ.

    Returns whether the matrix was positive definite. If not, the direction at fault is given a
    huge pivot, so that `cholesky_solve` sets its unknown to zero instead of to infinity.
    """
    definite = True
    for k in range(len(matrix)):
        diagonal = pivot = matrix[k, k].real
        for m in range(k):
            pivot -= abs2(matrix[k, m])
        if not pivot > _SMALLEST_PIVOT * abs(diagonal):
            definite, pivot = False, 1e300
        root = np.sqrt(pivot)
        matrix[k, k] = root
        for row in range(k + 1, len(matrix)):
            total = matrix[row, k]
            for m in range(k):
                total -= matrix[row, m] * np.conj(matrix[k, m])
            matrix[row, k] = total * (1 / root)
    return definite


@nonallocating
def cholesky_solve(factor: Array, vector: Array) -> float:
    """Overwrite b with (L Lᴴ)⁻¹ b, and return bᴴ (L Lᴴ)⁻¹ b, a squared Mahalanobis distance."""
    size, distance = len(factor), 0.0
    for k in range(size):
        total = vector[k]
        for m in range(k):
            total -= factor[k, m] * vector[m]
        vector[k] = total * (1 / factor[k, k].real)
        distance += abs2(vector[k])
    for k in range(size - 1, -1, -1):
        total = vector[k]
        for m in range(k + 1, size):
            total -= np.conj(factor[m, k]) * vector[m]
        vector[k] = total * (1 / factor[k, k].real)
    return distance


@nonallocating
def copy_into(source: Array, target: Array) -> None:
    """Fill a matrix from the top left of another; slice assignment is slow to compile."""
    for row in range(target.shape[0]):
        for column in range(target.shape[1]):
            target[row, column] = source[row, column]


@nonallocating
def set_identity(matrix: Array) -> None:
    """Overwrite a matrix with the identity."""
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            matrix[row, column] = row == column


@nonallocating
def diagonalize(matrix: Array, vectors: Array, tolerance: float) -> None:
    """Jacobi's method: leave a Hermitian matrix's eigenvalues, unsorted, on its diagonal.

    The rotations also multiply `vectors` from the right: pass the identity to get the
    eigenvectors as columns. An entry is left once its square is under `tolerance` times the
    product of its two diagonal entries.
    """
    for _ in range(JACOBI_SWEEPS):
        if not jacobi_sweep(matrix, vectors, tolerance):
            return


@nonallocating
def jacobi_sweep(matrix: Array, vectors: Array, tolerance: float) -> bool:
    """One pass of `diagonalize` over all pairs; returns whether it rotated any."""
    size, rotated, n_rounds = len(matrix), False, 1
    while n_rounds < size:
        n_rounds *= 2
    # The pairs of one round are disjoint, so the processor overlaps their square roots.
    for round_ in range(1, n_rounds):
        for p in range(size):
            q = p ^ round_
            if p < q < size:
                rotated |= _rotate(matrix, vectors, np.uint64(p), np.uint64(q), tolerance)
    return rotated


@nonallocating
def _rotate(matrix: Array, vectors: Array, p: np.uint64, q: np.uint64, tolerance: float) -> bool:
    off, top, bottom = matrix[p, q], matrix[p, p].real, matrix[q, q].real
    squared = abs2(off)
    if not squared > tolerance * abs(top * bottom) + 1e-300:
        return False
    half_gap = 0.5 * (bottom - top)
    run = abs(half_gap) + np.sqrt(half_gap * half_gap + squared)
    inverse = 1 / np.sqrt(run * run + squared)
    cosine, sine = run * inverse, off * np.copysign(inverse, half_gap)
    for m in range(len(matrix)):
        left, right = matrix[m, p], matrix[m, q]
        left, right = cosine * left - np.conj(sine) * right, sine * left + cosine * right
        matrix[m, p], matrix[m, q] = left, right
        matrix[p, m], matrix[q, m] = np.conj(left), np.conj(right)
    shift = np.copysign(squared / run, half_gap)
    matrix[p, p], matrix[q, q] = top - shift, bottom + shift
    matrix[p, q] = matrix[q, p] = 0
    for m in range(len(vectors)):
        left, right = vectors[m, p], vectors[m, q]
        vectors[m, p] = cosine * left - np.conj(sine) * right
        vectors[m, q] = sine * left + cosine * right
    return True


def aligning_rotation(basis: Array, reference: Array) -> Array:
    """The unitary R for which R @ basis is nearest to `reference`; both have orthonormal rows."""
    return polar(reference @ basis.conj().T)


@nonallocating
def invert_lower(factor: Array, out: Array) -> None:
    """out = L⁻¹, for the lower triangle L of `factor`."""
    for row in range(len(factor)):
        for column in range(len(factor)):
            out[row, column] = row == column
        for m in range(row):
            for column in range(m + 1):
                out[row, column] -= factor[row, m] * out[m, column]
        for column in range(row + 1):
            out[row, column] *= 1 / factor[row, row].real
