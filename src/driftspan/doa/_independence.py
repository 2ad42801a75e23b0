"""How many snapshots of an oversampled stream are worth one independent snapshot."""

import numpy as np

from driftspan._types import Array

_LEAST_CORRELATION, _MOST_FACTOR = 0.35, 8.0


def oversampling(snapshots: Array) -> float:
    """The factor by which the noise in these successive snapshots is oversampled.

    Signals take up fewer dimensions than there are sensors, so the least canonical correlation
    between one snapshot and the next is that of the noise, ρ. If it falls off like a bell, the
    squared correlations at all lags add up to √(π / -ln ρ²).
    """
    unit = snapshots / np.linalg.norm(snapshots, axis=1, keepdims=True).clip(1e-300)
    (earlier, extents, _), (later, _, _) = (
        np.linalg.svd(rows, full_matrices=False) for rows in (unit[:-1], unit[1:])
    )
    if extents[-1] < 1e-6 * extents[0]:  # There is no noise to judge by.
        return 1.0
    least = np.linalg.svd(earlier.conj().T @ later, compute_uv=False)[-1]
    if least < _LEAST_CORRELATION:
        return 1.0
    return float(min(np.sqrt(np.pi / max(-np.log(least**2), 1e-9)), _MOST_FACTOR))
