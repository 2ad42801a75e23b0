"""Whether RobustTracker's rank is due to grow or shrink."""

import numpy as np

from driftspan.kernels.jit import kernel
from driftspan.kernels.linalg import cholesky, copy_into
from driftspan.kernels.wide import abs2
from driftspan.trackers.robust._layout import (
    DIRECTION,
    GROW,
    NOTHING,
    PULL,
    RECENT,
    SHRINK,
    RobustState,
)

_STEADY_LEAK_ROWS = 200


@kernel
def review_rank(state: RobustState) -> int:
    clock, scout = state.scalars[0], state.scout
    rank, n_features = len(state.basis) - 1, scout.shape[1]
    # A basis learnt from few rows leaks signal into the residuals. With a short memory the leak
    # turns too fast for the scout to follow.
    leak = n_features / max(clock.memory, _STEADY_LEAK_ROWS)

    if clock.scout_rows >= clock.rank_patience:
        least_noise = 0.1 * clock.scout_rows
        strength = clock.scout_power / max(clock.scout_noise, least_noise)
        squares = peak = 0.0
        for j in range(n_features):
            squares += abs2(scout[PULL, j] * 1.0)
            peak = max(peak, abs2(scout[PULL, j] * 1.0))
        if 0 < squares < np.inf:
            for j in range(n_features):
                scout[DIRECTION, j] = scout[PULL, j] * (1 / np.sqrt(squares))
                scout[PULL, j] *= 0.5
        clock.scout_rows, clock.scout_power, clock.scout_noise = 0, 0.0, 0.0
        # A direction that is one feature alone is that feature's noise.
        if strength > 3 + 3 * leak and peak < 0.7 * squares and clock.suspicion < 12:
            clock.scout_power = strength
            return GROW

    if clock.recent_rows >= 2 * clock.rank_patience + 8 * rank:
        # The last row, the mean's, makes this a test of the variance about the recent average.
        size = rank + clock.center
        excess = np.empty((size, size), state.matrices.dtype)
        copy_into(state.matrices[RECENT], excess)
        clock.recent_noise *= 2 + np.sqrt(leak)
        for k in range(rank):
            excess[k, k] -= clock.recent_noise
        if rank > 1 and not cholesky(excess):
            return SHRINK
        forget_recent(state)
    return NOTHING


@kernel
def forget_recent(state: RobustState) -> None:
    """Begin a new span of rows for the next review of the rank."""
    for k in range(len(state.basis)):
        for m in range(len(state.basis)):
            state.matrices[RECENT, k, m] = 0
    state.scalars[0].recent_rows = state.scalars[0].recent_noise = 0
