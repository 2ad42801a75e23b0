"""Matrix operations that allocate their result, in the one layout that `product` takes."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.kernels.linalg import cholesky, copy_into, invert_lower


@kernel
def product(left: Array, right: Array) -> Array:
    result: Array = np.dot(left, right)
    return result


@kernel
def transposed(matrix: Array) -> Array:
    out = np.empty((matrix.shape[1], matrix.shape[0]), matrix.dtype)
    for row in range(len(out)):
        for column in range(len(matrix)):
            out[row, column] = matrix[column, row]
    return out


@kernel
def conjugated(matrix: Array) -> Array:
    if not np.iscomplexobj(matrix):
        return matrix
    out = np.empty(matrix.shape, matrix.dtype)
    for row in range(len(out)):
        for column in range(matrix.shape[1]):
            out[row, column] = np.conj(matrix[row, column])
    return out


@kernel
def adjoint(matrix: Array) -> Array:
    return conjugated(transposed(matrix))


@kernel
def cast_like(matrix: Array, like: Array) -> Array:
    out = np.empty(matrix.shape, like.dtype)
    copy_into(matrix, out)
    return out


@kernel
def inverse_factor(matrix: Array, jitter: float) -> Array:
    """Overwrite a Hermitian matrix with its Cholesky factor L, and return L⁻¹.

    The diagonal is first raised by the share `jitter`.
    """
    for k in range(len(matrix)):
        matrix[k, k] = matrix[k, k].real * (1 + jitter)
        for m in range(k):
            matrix[m, k] = 0
    cholesky(matrix)
    inverse = np.empty_like(matrix)
    invert_lower(matrix, inverse)
    return inverse
