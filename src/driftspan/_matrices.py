"""NumPy helpers for real and complex bases."""

import numpy as np

from driftspan._types import Array

# Multiples of this, modulo 1, spread evenly and keep time with no period of the data.
GOLDEN_STEP = (5**0.5 - 1) / 2


def double(dtype: np.dtype) -> np.dtype:
    """float64 or complex128: the type of the small accumulators for data of this type."""
    return np.result_type(dtype, np.float64)


def polar(matrix: Array) -> Array:
    """The nearest matrix with orthonormal rows (or columns, if it is tall), in double precision."""
    matrix = matrix.astype(double(matrix.dtype), copy=False)
    if 4 * len(matrix) < matrix.shape[1]:
        # Through the small Gram matrix, which is several times faster if it is well conditioned.
        with np.errstate(over="ignore", invalid="ignore"):
            gram = matrix @ matrix.conj().T
        powers, axes = np.linalg.eigh(np.nan_to_num(gram, posinf=0, neginf=0))
        if np.isfinite(gram).all() and powers[0] > 1e-3 * powers[-1] > 1e-200:
            return np.asarray((axes / np.sqrt(powers)) @ axes.conj().T @ matrix)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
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


def noise_edge(n_features: float, n_rows: float) -> float:
    """The largest eigenvalue of the sample covariance of unit noise (Marchenko and Pastur)."""
    return float((1 + np.sqrt(n_features / n_rows)) ** 2)


def row_medians(values: Array) -> Array:
    """Each row's median, ignoring NaN; several times faster than `np.nanmedian`."""
    ordered, counts = np.sort(values, axis=1), np.count_nonzero(values == values, axis=1)
    rows = np.arange(len(values))
    middle: Array = ordered[rows, (counts - 1) // 2] / 2 + ordered[rows, counts // 2] / 2
    return middle
