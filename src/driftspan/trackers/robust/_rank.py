"""Whether the rank is due to grow or shrink."""

import numpy as np

from driftspan.kernels.jit import kernel
from driftspan.kernels.linalg import cholesky
from driftspan.kernels.wide import abs2
from driftspan.trackers.robust._rows import ALARMING_CUSUM
from driftspan.trackers.robust._state import (
    GROW,
    NOTHING,
    SHRINK,
    BlockState,
    RowState,
)

_STEADY_LEAK_ROWS = 200
_LEAST_NOISE = 0.7
# A direction joins above the first of these multiples of the noise's variance, and leaves under the
# second. It also fits its own features' noise once it has joined, so the second can be the larger.
_JOINING_STRENGTH, _LEAVING_STRENGTH = 1.7, 2.0
# A direction with this share of its weight on one feature is that feature's noise.
_LONE_FEATURE = 0.7


@kernel
def review_rank(rows: RowState, block: BlockState) -> int:
    """Whether the candidate direction should join the basis, or a faded one leave it.

    The candidate's power is measured on rows that it has not learnt from, so noise gives 1.
    """
    scalars, rank, n_features = rows.scalars[0], rows.basis.shape[1], rows.window.shape[1]
    if not scalars.chooses_rank:
        return NOTHING
    # A basis learnt from few rows leaks signal into the residuals. With a short memory the leak
    # turns too fast for the candidate to follow.
    leak = n_features / max(scalars.memory, _STEADY_LEAK_ROWS)

    if scalars.candidate_rows >= scalars.rank_patience:
        # On noise-free data the residuals are the solver's own errors, which are under the scales.
        noise = max(scalars.candidate_noise, _LEAST_NOISE * scalars.candidate_rows)
        strength = scalars.candidate_strength = scalars.candidate_power / noise
        scalars.candidate_rows = scalars.candidate_power = scalars.candidate_noise = 0
        candidate, iterate = block.candidate.ravel(), block.next_candidate.ravel()
        squares = peak = 0.0
        for j in range(len(iterate)):
            squares += abs2(iterate[j] * 1.0)
            peak = max(peak, abs2(iterate[j] * 1.0))
        for j in range(len(iterate) if 0 < squares < np.inf else 0):
            candidate[j] = iterate[j] * (1 / np.sqrt(squares))
            iterate[j] *= 0.5
        if (
            strength > _JOINING_STRENGTH + 2 * leak
            and peak < _LONE_FEATURE * squares
            and scalars.cusum < ALARMING_CUSUM
        ):
            return GROW

    stretch = 2 * scalars.rank_patience + 8 * rank
    if scalars.recent_rows >= stretch:
        # The last row, the mean's, makes this a test of the variance about the recent average.
        excess = block.recent.copy()
        least_power = scalars.recent_noise * (_LEAVING_STRENGTH + np.sqrt(leak))
        for k in range(rank):
            excess[k, k] -= least_power
        excess[rank, rank] += not scalars.center
        if rank > 1 and not cholesky(excess):
            # Over one stretch, slow causes can cancel by chance. Over two they do not.
            if scalars.recent_rows < 2 * stretch:
                return NOTHING
            scalars.recent_noise = least_power
            return SHRINK
        for k in range(rank + 1):
            for m in range(rank + 1):
                block.recent[k, m] = 0
        scalars.recent_rows = scalars.recent_noise = 0
    return NOTHING
