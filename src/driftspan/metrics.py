"""Distances between subspaces.

Each function takes two bases of shape (rank, n_features), real or complex. The rows need only
span the subspace: they are orthonormalised first.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from driftspan._types import Array
from driftspan.errors import InputError

__all__ = ["determinant_similarity", "principal_angles", "subspace_error"]


def subspace_error(estimate: ArrayLike, truth: ArrayLike) -> float:
    """‖P − T‖_F / ‖T‖_F for the projectors onto the two subspaces, whose ranks may differ.

    0 for equal subspaces, √2 for orthogonal ones of equal rank. This is equation 29 of
    "L1-Subspace Tracking for Streaming Data".
    """
    first, second = _orthonormal_pair(estimate, truth)
    overlap = first.conj().T @ second
    # Summing what each basis leaves unexplained keeps precision near 0, unlike 2r − 2‖overlap‖².
    outside = np.hypot(
        np.linalg.norm(second - first @ overlap), np.linalg.norm(first - second @ overlap.conj().T)
    )
    return float(outside / np.sqrt(second.shape[1]))


def principal_angles(first: ArrayLike, second: ArrayLike) -> Array:
    """The principal angles in radians, smallest first."""
    angles: Array = np.sort(linalg.subspace_angles(*_orthonormal_pair(first, second)))
    return angles


def determinant_similarity(first: ArrayLike, second: ArrayLike) -> float:
    """The product of the principal angles' squared cosines: 1 for equal subspaces."""
    left, right = _orthonormal_pair(first, second)
    return min(1.0, float(np.prod(linalg.svdvals(left.conj().T @ right) ** 2)))


def _orthonormal_pair(first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    """Both bases as orthonormal columns, in double precision."""
    bases = [np.atleast_2d(basis) for basis in (first, second)]
    if any(basis.ndim != 2 or len(basis) > basis.shape[1] for basis in bases) or (
        bases[0].shape[1] != bases[1].shape[1]
    ):
        raise InputError(
            "Expected two bases of shape (rank, n_features) with the same n_features; "
            f"got {bases[0].shape} and {bases[1].shape}."
        )
    if not all(np.isfinite(basis).all() and basis.any() for basis in bases):
        raise InputError("A basis must be finite and not all zero.")
    left, right = (linalg.orth(basis.T.astype(np.result_type(basis, float))) for basis in bases)
    return left, right
