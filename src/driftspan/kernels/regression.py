"""What the robust regressions share: their limits, and a quick robust deviation."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.wide import abs2

# A cell is rejected beyond this many deviations.
REJECTION_CUT = 4.5
# Cells beyond this size are never used, so that sums of squares stay finite in float32.
LARGEST_VALUE = 1e15
# The cells from which `median_level` estimates a median, and the length of its scratch space.
N_PROBES = 32


@nonallocating
def median_square(values: Array) -> float:
    """The median of |z|² for noise z of unit variance."""
    return 0.693 if np.iscomplexobj(values) else 0.455


@nonallocating
def median_level(values: Array, fitted: Array, probes: Array) -> float:
    """A robust deviation of the residuals, from the median of a few evenly spread cells."""
    real, n_cells = probes.dtype.type, len(values)
    count = j = 0
    for probe in range(N_PROBES):
        j = max(j, probe * n_cells // N_PROBES)
        while j < n_cells and values[j] != values[j]:
            j += 1
        probes[probe] = abs2(values[j] - fitted[j]) if j < n_cells else np.inf
        count += j < n_cells
        j += 1
    # Counting ranks vectorises, where a selection would branch unpredictably.
    median = real(np.inf)
    for probe in range(N_PROBES):
        n_below = 0
        for other in range(N_PROBES):
            n_below += probes[other] <= probes[probe]
        median = min(median, probes[probe] if 2 * n_below > count else real(np.inf))
    return float(min(np.sqrt(median / median_square(values)), LARGEST_VALUE / REJECTION_CUT))
