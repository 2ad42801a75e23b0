"""Finding the stretches of a rare way of working, such as a machine that mostly rests.

In an even sample it would have too few rows to be learnt, and would alarm for ever.
"""

import numpy as np

from driftspan._matrices import row_medians
from driftspan._types import Array

RARE_WEIGHT = 16  # Such a stretch counts this many times: a mode of 2% gets a quarter of the rows.
RARE_SHARE = 0.25  # More stretches than this need no help.
_FAR = 10.0  # Median absolute deviations, which is 7 of a Gaussian.
_FAR_FROM_REST = 0.1  # Of its largest move, for a sensor that rests and so has no spread.
# It must recur: another stretch lies within this share of its distance from the middle, and
# this share of the stream away. A fault that came once must not crowd out the normal rows.
_ALIKE, _APART = 0.3, 1 / 8
_MOST_COMPARED = 64


def find_rare(stretches: Array, starts: Array) -> Array:
    """Whether each of `stretches`, (n_stretches, n_rows, n_features), is far out and recurs."""
    first, middle, last = stretches[:, 1], stretches[:, stretches.shape[1] // 2], stretches[:, -2]
    # The median of three rows, so that a spike is no mode.
    levels = np.maximum(np.minimum(first, middle), np.minimum(np.maximum(first, middle), last))
    center = row_medians(levels.T)
    offsets, unit = levels - center, row_medians(np.abs(middle - center).T)
    unit = np.where(unit > 0, unit, np.fmax.reduce(np.abs(offsets)) * _FAR_FROM_REST / _FAR)
    with np.errstate(invalid="ignore", over="ignore"):
        offsets /= unit
        is_rare: Array = (np.abs(offsets) > _FAR).any(axis=1)
        if len(far := np.flatnonzero(is_rare)):
            found = np.nan_to_num(offsets[far])
            some = slice(None, None, -(-len(far) // _MOST_COMPARED))
            squares = np.einsum("ij,ij->i", found, found)
            distances = squares[:, None] + squares[some] - 2 * found @ found[some].T
            is_apart = np.abs(starts[far, None] - starts[far][some]) > _APART * np.ptp(starts)
            is_rare[far] = (is_apart & (distances < _ALIKE**2 * squares[:, None])).any(axis=1)
    is_rare &= is_rare.mean() < RARE_SHARE
    return is_rare
