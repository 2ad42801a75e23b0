"""Tables that are exactly low rank plus sparse, by principal component pursuit.

This is the inexact augmented Lagrangian method for min ‖L‖* + λ‖S‖₁ with L + S = X on the observed
cells. One step of subspace iteration stands in for each singular value decomposition.
"""

import numpy as np

from driftspan._types import Array

# Smaller errors than this, in column deviations, are left alone.
LEAST_ERROR = 1e-5
_SHRINKAGE, _SETTLING, _MOST_STEPS, _TOLERANCE = 1.6, 0.97, 100, 1e-7
# The table has noise if the sparse part takes this share of the cells, or the rank of the size.
_MOST_SPARSE, _MOST_RANK = 0.45, 0.3
_FIRST_RANK, _SPARE_RANK = 32, 6
# An error's size does not change the solution, but would set the first threshold.
_LARGEST_ERROR = 50.0


def exact_low_rank(Z: Array, centre: Array, unit: Array) -> Array | None:
    """L, standardised like Z, if most cells of each column equal it; else None, once that shows."""
    seen, size, root = ~np.isnan(Z), min(Z.shape), np.sqrt(max(Z.shape))
    n_seen, highest = seen.sum(axis=0), int(_MOST_RANK * size)
    if np.all(2 * np.sum(Z == 0, axis=0) > n_seen):
        return np.zeros_like(Z)
    if highest < 1:
        return None
    # In the data's own units: an error of one size is then as plain in a calm column as in any.
    scale = unit / np.median(unit)
    offset = centre / np.median(unit)
    target = (
        np.clip(
            np.where(seen, Z, 0) * scale,
            -_LARGEST_ERROR * scale.max(),
            _LARGEST_ERROR * scale.max(),
        )
        + offset
    )
    weights = 1 / root if seen.all() else seen / root
    rng = np.random.default_rng(0)
    axes = rng.standard_normal((min(_FIRST_RANK, size), Z.shape[1]))
    threshold = 0.8 * np.linalg.norm(_iterate(target, _iterate(target, axes[:4])[1])[1][0])
    low_rank, dual, work = np.zeros((3, *Z.shape))
    n_sparse = -1
    for _ in range(_MOST_STEPS):
        # With S eliminated, the step is a clipped residual.
        np.subtract(target, low_rank, out=work)
        work += dual
        np.clip(work, -weights * threshold, weights * threshold, out=dual)
        n_before, n_sparse = n_sparse, int(np.count_nonzero((work != dual) & seen))
        np.add(low_rank, dual, out=work)

        patterns, axes = _iterate(work, axes)
        sizes = np.linalg.norm(axes, axis=1) + 1e-300
        rank = int(np.sum(sizes > threshold))
        if rank > highest or (n_sparse > _MOST_SPARSE * n_seen.sum() and threshold < 1e-2 * root):
            return None
        np.matmul(patterns[:, :rank] * (1 - threshold / sizes[:rank]), axes[:rank], out=low_rank)
        np.subtract(work, low_rank, out=dual)
        if threshold < _TOLERANCE * root:
            break
        count = min(rank + _SPARE_RANK if rank < len(axes) else 2 * rank, size)
        fresh = rng.standard_normal((max(count - len(axes), 0), Z.shape[1]))
        axes = np.vstack([axes[:count] / sizes[:count, None], fresh])
        # A threshold that outruns the fit freezes its mistakes, so it waits while cells come back.
        if n_sparse > _SETTLING * n_before:
            dual /= _SHRINKAGE
            threshold /= _SHRINKAGE
    low_rank = (low_rank - offset) / scale
    is_exact = 2 * np.sum(np.abs(Z - low_rank) < LEAST_ERROR, axis=0) > n_seen
    return low_rank if is_exact[n_seen > 0].all() else None


def _iterate(matrix: Array, axes: Array) -> tuple[Array, Array]:
    """One step of subspace iteration: matrix ≈ patterns @ axes, strongest first."""
    patterns = np.linalg.qr(matrix @ axes.T)[0]
    axes = patterns.T @ matrix
    turn = np.linalg.eigh(axes @ axes.T)[1][:, ::-1]
    return patterns @ turn, turn.T @ axes
