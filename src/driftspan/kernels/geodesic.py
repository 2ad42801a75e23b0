"""Moving an orthonormal basis, `(rank, n_features)`, while keeping it orthonormal."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.observed import squared_norm

_STEPS_BETWEEN_REPAIRS = 512


@nonallocating
def turn(basis: Array, coefficients: Array, fitted: Array, towards: Array, angle: float) -> None:
    """Take a rank-one geodesic step: turn the direction of `fitted` by `angle`.

    `fitted` is `coefficients @ basis`. `towards` is orthogonal to the basis, and is overwritten.
    Neither may be zero.
    """
    length = np.sqrt(squared_norm(coefficients))
    along = -2 * np.sin(angle / 2) ** 2 / length
    across = np.sin(angle) / np.sqrt(squared_norm(towards))
    for j in range(len(towards)):
        towards[j] = along * fitted[j] + across * towards[j]
    for k in range(len(basis)):
        gain = np.conj(coefficients[k]) * (1 / length)
        for j in range(len(towards)):
            basis[k, j] += gain * towards[j]


@nonallocating
def keep_orthonormal(basis: Array, n_steps: int) -> None:
    """Remove the accumulated rounding errors by Gram–Schmidt, once in many steps."""
    if n_steps % _STEPS_BETWEEN_REPAIRS:
        return
    for k in range(len(basis)):
        for other in range(k):
            overlap = basis.dtype.type(0)
            for j in range(basis.shape[1]):
                overlap += np.conj(basis[other, j]) * basis[k, j]
            for j in range(basis.shape[1]):
                basis[k, j] -= overlap * basis[other, j]
        shrink = 1 / np.sqrt(squared_norm(basis[k]))
        for j in range(basis.shape[1]):
            basis[k, j] *= shrink
