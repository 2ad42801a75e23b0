"""L1-PCA of a long table: all starts climb together by matrix products, and the weaker drop out.

Each round sets the bits to the signs of the projections, and the components to the polar factor of
bits × samples. The number of rounds is fixed, so the time is linear in the samples.
"""

import numpy as np

from driftspan._types import Array

# Half of the starts are dropped after each heat, and the last one runs several.
_HEAT_ROUNDS, _FINAL_HEATS = 25, 2
# Plain rounds creep across the flat top of the objective; this share of each step is kept.
_MOMENTUM = 0.85
_TILE_CELLS = 1 << 16


def best_start(samples: Array, starts: Array) -> Array:
    """The best components reached from `starts`, (n_starts, rank, dimension)."""
    single = np.complex64 if samples.dtype.kind == "c" else np.float32
    samples = (samples / np.abs(samples).max()).astype(single)
    n_final = _FINAL_HEATS
    while n_final:
        n_final -= len(starts) == 1
        best, highest = starts.copy(), np.full(len(starts), -np.inf)
        current = previous = starts
        for _ in range(_HEAT_ROUNDS):
            left, sizes, right = np.linalg.svd(
                _signed_sums(samples, current + _MOMENTUM * (current - previous)),
                full_matrices=False,
            )
            previous, current, objectives = current, left @ right, sizes.sum(axis=1)
            best[objectives > highest] = current[objectives > highest]
            highest = np.maximum(highest, objectives)
        starts = best[np.argsort(-highest, kind="stable")[: -(-len(best) // 2)]]
    return np.asarray(starts[0])


def _signed_sums(samples: Array, components: Array) -> Array:
    flat = components.reshape(-1, samples.shape[1]).astype(samples.dtype)
    sums, step = np.zeros(flat.shape, components.dtype), max(_TILE_CELLS // samples.shape[1], 256)
    for start in range(0, len(samples), step):
        tile = samples[start : start + step]
        projections = tile @ flat.conj().T
        is_complex = projections.dtype.kind == "c"
        bits = np.sign(projections).conj() if is_complex else np.copysign(1, projections)
        sums += bits.T @ tile
    return sums.reshape(components.shape)
