"""The robust solve: regress one sample on a basis while rejecting its outlying cells."""

from typing import NamedTuple

import numpy as np

from driftspan._matrices import double
from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.linalg import cholesky, cholesky_solve
from driftspan.kernels.wide import abs2, combine, project, weighted_gram

# A cell is rejected beyond this many deviations. While the fit is still being dragged by
# outliers the cut is tighter, since good cells that it drops come back in a later round.
REJECTION_CUT = 4.5
# Cells beyond this size are never used, so that sums of squares stay finite in float32.
LARGEST_VALUE = 1e15
_ANNEALING_CUT = 2.2
_ROUNDS = 12
# The cells from which `median_level` estimates a median, and the length of its scratch space.
N_PROBES = 32
# The residuals' median is rough, so only a clear excess over the known noise counts.
_CLEAR_EXCESS, _MILD_EXCESS = 1.5, 3.0


class Fit(NamedTuple):
    """The results of `robust_solve`, and its scratch space."""

    coefficients: Array  # (rank,), double precision
    fitted: Array  # (n_cells,), coefficients @ basis
    kept: Array  # (n_cells,), 1 where the cell was used, else 0
    normal: Array
    masked: Array
    probes: Array


def new_fit(rank: int, n_cells: int, dtype: np.dtype) -> Fit:
    """Allocate a `Fit` for a basis of this shape and type, with every cell kept."""
    wide, real = double(dtype), np.finfo(dtype).dtype
    return Fit(
        np.zeros(rank, wide),
        np.zeros(n_cells, dtype),
        np.ones(n_cells, real),
        np.zeros((rank, rank), wide),
        np.zeros(n_cells, dtype),
        np.zeros(N_PROBES, real),
    )


@nonallocating
def robust_solve(
    basis: Array, gram: Array, ridge: Array, values: Array, noise: float, fit: Fit
) -> float:
    """Fit `values ≈ coefficients @ basis` by least squares on the cells that agree with the fit.

    Cells are rejected against the residuals' median, round by round, so nearly half may be
    outlying. A clean sample costs two passes over the basis.

    Parameters
    ----------
    basis : (at least rank, n_cells), with each column divided by that cell's noise scale.
    gram : (rank, rank), `conj(basis) @ basis.T`; the rejected cells are subtracted from it.
    ridge : (rank, rank), added to the normal matrix: the coefficients' prior precision, or 0.
    values : (n_cells,), of the basis's type and scaled like it; NaN is missing.
    noise : the deviation of a good cell if known (1 after scaling), else a floor for it.
    fit : from `new_fit`. On entry `fit.kept` marks the cells to start from, and must be 0 on
        missing cells; cells left out at the start come back if they turn out to fit.

    Returns
    -------
    The deviation that cells were judged against: `noise`, or more if the whole sample fits badly.
    """
    previous, level, stalls = np.inf, noise, 0
    for round_ in range(_ROUNDS):
        solve_kept(basis, gram, ridge, values, fit)
        if _mostly_within(values, fit.fitted, _CLEAR_EXCESS * noise, fit.kept):
            level, annealing = noise, False
        elif round_ == 0 and _mostly_within(values, fit.fitted, _MILD_EXCESS * noise, fit.kept):
            level, annealing = _MILD_EXCESS * noise, True  # Common, and worth no median.
        else:
            level = max(median_level(values, fit.fitted, fit.probes), _CLEAR_EXCESS * noise)
            stalls += level > 0.8 * previous
            annealing, previous = stalls < 2, level
        if annealing and classify(values, fit.fitted, _ANNEALING_CUT * level, fit.kept):
            continue
        if not classify(values, fit.fitted, REJECTION_CUT * level, fit.kept):
            break
    return level


@nonallocating
def solve_kept(basis: Array, gram: Array, ridge: Array, values: Array, fit: Fit) -> None:
    """Plain least squares on the cells marked in `fit.kept`; arguments as in `robust_solve`."""
    coefficients, fitted, kept, normal, masked, _ = fit
    rank, n_cells, n_dropped = len(coefficients), len(values), 0
    zero = masked.dtype.type(0)
    for j in range(n_cells):
        value = values[j]
        masked[j] = value if kept[j] != 0 else zero
        n_dropped += kept[j] == 0
    if n_dropped > 2 + n_cells // 12:
        weighted_gram(basis, kept, normal, fitted)
        gram, n_dropped = normal, 0
    for k in range(rank):
        for m in range(k + 1):
            normal[k, m] = gram[k, m] + ridge[k, m]
    j = 0
    for _ in range(n_dropped):
        j = _next_dropped(kept, j)
        for k in range(rank):
            coefficients[k] = basis[k, j]  # Borrowed, to make the column contiguous.
        for k in range(rank):
            along = np.conj(coefficients[k])
            for m in range(k + 1):
                normal[k, m] -= along * coefficients[m]
        j += 1
    project(basis, masked, coefficients)
    cholesky(normal)
    cholesky_solve(normal, coefficients)
    combine(coefficients, basis, fitted)


@nonallocating
def _next_dropped(kept: Array, start: int) -> int:
    j = np.uint64(start)  # Unsigned, so that no index is checked for wrapping around.
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    while j + four <= len(kept) and kept[j] * kept[j + one] * kept[j + two] * kept[j + three]:
        j += four
    while kept[j] != 0:
        j += one
    return int(np.int64(j))


@nonallocating
def median_square(values: Array) -> float:
    """The median of |z|² for noise z of unit variance."""
    return 0.693 if np.iscomplexobj(values) else 0.455


@nonallocating
def _mostly_within(values: Array, fitted: Array, level: float, kept: Array) -> bool:
    """Whether the residuals' median is no greater than that of noise of this deviation."""
    real = kept.dtype.type
    limit, balance = real(median_square(values) * level * level), real(0)
    for j in range(len(values)):
        square = abs2(values[j] - fitted[j])
        balance += real(square > limit) - real(square <= limit)
    return bool(balance <= 0)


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


@nonallocating
def classify(values: Array, fitted: Array, cut: float, kept: Array) -> bool:
    """Keep the cells within `cut` of the fit, and return whether any cell changed sides."""
    real = kept.dtype.type
    limit, changes = real(cut * cut), real(0)
    for j in range(len(values)):
        verdict = real(1) if abs2(values[j] - fitted[j]) <= limit else real(0)
        changes += abs(verdict - kept[j])
        kept[j] = verdict
    return bool(changes > 0)
