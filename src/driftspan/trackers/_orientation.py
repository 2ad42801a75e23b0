"""A sign, order and phase for the components that holds steady through the warm-up."""

import numpy as np

from driftspan._matrices import polar, random_basis
from driftspan._types import Array
from driftspan.kernels.linalg import aligning_rotation

_MOST_FEATURES = 512


def steady_rotation(components: Array, rows: Array) -> Array:
    """The rotation that orients a batch fit of `rows` like the fits of their prefixes.

    Every provisional fit is a fresh one, and reading it may not change the tracker. So all of
    them are aligned to a reference that depends on the rows alone: power iterations over
    prefixes of growing length, each of which keeps the orientation of the last.
    """
    stride = -(-rows.shape[1] // _MOST_FEATURES)
    components, rows = components[:, ::stride], rows[:, ::stride].astype(components.dtype)
    rows[~np.isfinite(rows)] = 0
    largest = np.abs(rows).max(axis=1, keepdims=True)
    directions = np.divide(rows, largest, out=rows, where=largest > 0)
    rank, n_features = components.shape
    reference = random_basis(np.random.default_rng(0), rank, n_features, components.dtype)
    for power in range(((len(rows) - 1).bit_length() + 1) // 2 + 1):
        prefix = directions[: 4**power]
        reference = polar(1e-3 * reference + (reference @ prefix.conj().T) @ prefix)
    return aligning_rotation(components, reference)
