"""Recursive least squares with one inverse correlation matrix per feature.

Only the lower triangles are kept, as `inverses[entry, feature]`. The matrices thus stay exactly
Hermitian, without which the recursion diverges, and the loops vectorise over the features.
"""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.wide import abs2

# An inverse grows without bound in directions that the data leaves alone. Its trace, times the
# coefficients' weighted power, is held under this.
LARGEST_GAIN = 1e6
_TILE = 256


def lower_triangles(matrices: Array) -> Array:
    """Pack matrices of shape (n_features, rank, rank)."""
    rows, columns = np.tril_indices(matrices.shape[1])
    return np.ascontiguousarray(matrices[:, rows, columns].T)


@kernel
def new_tiles(basis: Array) -> tuple[Array, Array]:
    """Scratch space for `regress_features`."""
    return np.empty((len(basis), _TILE), basis.dtype), np.empty((2, _TILE))


@nonallocating
def regress_features(
    basis: Array,
    inverses: Array,
    coefficients: Array,
    errors: Array,
    weights: Array,
    forgetting: float,
    power: float,
    tiles: tuple[Array, Array],
) -> None:
    """Learn one sample in the first `len(errors)` features; those of weight 0 only forget."""
    rank, (gains, reals) = len(coefficients), tiles
    growth, shrink = reals[0], reals[1]
    for first in range(0, len(errors), _TILE):
        error, weight = errors[first : first + _TILE], weights[first:]
        size = len(error)
        for j in range(size):
            growth[j] = shrink[j] = 0.0
        entry = 0
        for k in range(rank):
            diagonal, own = inverses[entry + k, first:], np.conj(coefficients[k])
            for j in range(size):
                gains[k, j] = diagonal[j].real * own
                growth[j] += diagonal[j].real
            for m in range(k):
                inverse, other = inverses[entry + m, first:], np.conj(coefficients[m])
                for j in range(size):
                    gains[k, j] += inverse[j] * other
                    gains[m, j] += np.conj(inverse[j]) * own
            entry += k + 1
        for k in range(rank):
            for j in range(size):
                shrink[j] += (coefficients[k] * gains[k, j]).real
        for j in range(size):
            growth[j] = min(1 / forgetting, LARGEST_GAIN / (abs(growth[j]) * power))
            grown = weight[j] * growth[j]
            shrink[j] = grown / (1 + grown * abs(shrink[j]))
        entry = 0
        for k in range(rank):
            features, diagonal = basis[k, first:], inverses[entry + k, first:]
            for j in range(size):
                features[j] += shrink[j] * error[j] * gains[k, j]
                diagonal[j] = growth[j] * (diagonal[j].real - shrink[j] * abs2(gains[k, j]))
            for m in range(k):
                inverse = inverses[entry + m, first:]
                for j in range(size):
                    learnt = shrink[j] * (gains[k, j] * np.conj(gains[m, j]))
                    inverse[j] = growth[j] * (inverse[j] - learnt)
            entry += k + 1
