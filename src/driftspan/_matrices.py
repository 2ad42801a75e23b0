"""NumPy helpers for real and complex bases."""

import numpy as np

from driftspan._types import Array


def double(dtype: np.dtype) -> np.dtype:
    """float64 or complex128: the type of the small accumulators for data of this type."""
    return np.result_type(dtype, np.float64)


def polar(matrix: Array) -> Array:
    """The nearest matrix with orthonormal rows (or columns, if it is tall), in double precision."""
    left, _, right = np.linalg.svd(matrix.astype(double(matrix.dtype)), full_matrices=False)
    nearest: Array = left @ right
    return nearest


def gaussian(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Real or circular complex Gaussian values of unit variance, in double precision."""
    if dtype.kind == "c":
        pairs: Array = rng.standard_normal((*shape, 2)) / np.sqrt(2)
        return pairs.view(np.complex128)[..., 0]
    return rng.standard_normal(shape)


def random_basis(rng: np.random.Generator, rank: int, n_features: int, dtype: np.dtype) -> Array:
    """A uniformly random basis with orthonormal rows."""
    return np.ascontiguousarray(polar(gaussian(rng, (rank, n_features), dtype)), dtype)
