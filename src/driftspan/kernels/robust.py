"""Robust regression of one sample on a normalised basis.

A basis B is *normalised* when conj(B) Bᵀ + prior = I, where `prior` is the coefficients' prior
precision. Fitting a whole sample is then one projection, and leaving out a few cells is a small
correction to it.
"""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.linalg import cholesky, cholesky_solve
from driftspan.kernels.regression import N_PROBES, REJECTION_CUT, median_level, median_square
from driftspan.kernels.wide import abs2, combine, project, select, weighted_gram

# While outliers still drag the fit the cut is tighter: good cells come back in a later round.
# That ends once a round no longer lowers the residuals' median to this share.
_ANNEALING_CUT, _PROGRESS = 2.2, 0.8
_ROUNDS = 12
# The residuals' median is rough, so only a clear excess over the known noise counts.
_CLEAR_EXCESS, _MILD_EXCESS = 1.5, 3.0
# Up to one cell in this many is imputed. With more, a new Gram matrix is cheaper.
_IMPUTED_ONE_IN = 8
_MOST_SWEEPS, _MOST_LEVERAGE = 20, 0.9
# In noise variances: a squared move that is lost in each coefficient's own error, which is 1, and
# one per cell that changes no verdict. A mere median must not come to measure the sweeps' error.
_SETTLED, _NEGLIGIBLE_MOVE, _SETTLED_AT_LEVEL = 0.05, 0.005, 1e-5
_WORD = 8


class Regression(NamedTuple):
    """The input, results and scratch space of `regress`."""

    values: Array  # the sample, in the basis's type; NaN is missing
    dropped: Array  # one byte per cell, 1 if it is left out; padded to whole words
    dropped_words: Array  # the same memory, for skipping eight kept cells at once
    coefficients: Array  # double precision
    fitted: Array  # coefficients @ basis
    filled: Array  # the sample with its dropped cells imputed
    cells: Array  # the numbers of the imputed cells
    columns: Array  # (n_imputed, rank): the basis at those cells
    weights: Array
    normal: Array
    probes: Array


@kernel
def new_regression(basis: Array, prior: Array) -> Regression:
    """Allocate for a basis of this shape. `prior` gives the double-precision type."""
    (rank, n_cells), real = basis.shape, basis.real.dtype
    words, most = (
        np.empty(n_cells // _WORD + 1, np.uint64),
        n_cells // _IMPUTED_ONE_IN + 1 + rank // 2,
    )
    words[-1] = 0
    return Regression(
        values=np.empty(n_cells, basis.dtype),
        dropped=words.view(np.uint8),
        dropped_words=words,
        coefficients=np.empty(rank, prior.dtype),
        fitted=np.empty(n_cells, basis.dtype),
        filled=np.empty(n_cells, basis.dtype),
        cells=np.empty(most + _WORD, np.uint64),
        columns=np.empty((most, rank), prior.dtype),
        weights=np.empty(n_cells, real),
        normal=np.empty((rank, rank), prior.dtype),
        probes=np.empty(N_PROBES, real),
    )


@nonallocating
def regress(basis: Array, prior: Array, noise: float, fit: Regression) -> tuple[float, int, float]:
    """Fit `fit.values` by least squares on the cells that agree with the fit.

    Cells are rejected against the residuals' median, round by round, so nearly half may be
    outlying. On entry `fit.dropped` marks the cells to start without, missing ones included; they
    come back if they turn out to fit. `noise` is a good cell's deviation, or a floor for it.

    Returns the deviation that cells were judged against (more than `noise` if the whole sample
    fits badly), the number of cells kept, and the sum of their squared residuals.
    """
    values, fitted, dropped, filled = fit.values, fit.fitted, fit.dropped, fit.filled
    zero = values.dtype.type(0)
    for j in range(len(values)):
        filled[j] = select(dropped[j], zero, values[j])
    project(basis, filled, fit.coefficients)
    level, previous, is_annealing, n_imputed = noise, np.inf, True, 0
    n_kept, squares, is_calm = 0, 0.0, False
    for round_ in range(_ROUNDS):
        tolerance = max(_SETTLED * noise**2, _SETTLED_AT_LEVEL * level**2)
        if n_imputed >= 0:
            n_imputed, moved = _impute(basis, n_imputed, tolerance, fit)
            if is_calm and n_imputed >= 0 and moved < _NEGLIGIBLE_MOVE * len(values) * noise**2:
                break
        if n_imputed < 0:
            _solve_kept(basis, prior, fit)
        combine(fit.coefficients, basis, fitted)

        level, cut = noise, REJECTION_CUT
        is_calm, n_changes, n_kept, squares = _tally(fit, _CLEAR_EXCESS * noise, cut * level)
        if not is_calm:
            if round_ == 0 and _tally(fit, _MILD_EXCESS * noise, cut)[0]:
                level = _MILD_EXCESS * noise  # Common, and worth no median.
            else:
                level = max(median_level(values, fitted, fit.probes), _CLEAR_EXCESS * noise)
                is_annealing, previous = is_annealing and level < _PROGRESS * previous, level
            for cut in (_ANNEALING_CUT if is_annealing else REJECTION_CUT, REJECTION_CUT):
                _, n_changes, n_kept, squares = _tally(fit, level, cut * level)
                if n_changes:
                    break
        # A fit that was only as fine as a coarser level asked for is not final.
        if not n_changes and (n_imputed <= 1 or tolerance <= _SETTLED * level**2):
            break
        limit = fit.weights.dtype.type((cut * level) ** 2)
        for j in range(len(values)):
            dropped[j] = not abs2(values[j] - fitted[j]) <= limit
    return level, n_kept, squares


@nonallocating
def _tally(fit: Regression, level: float, cut: float) -> tuple[bool, int, int, float]:
    """Whether the residuals' median is within that of noise of deviation `level`; and for the
    cells within `cut`, how many change sides, how many there are, and their sum of squares."""
    values, fitted, dropped, real = fit.values, fit.fitted, fit.dropped, fit.weights.dtype.type
    median, limit = real(median_square(values) * level * level), real(cut * cut)
    n_above = n_below = n_changes = n_kept = 0
    squares = real(0)
    for j in range(len(values)):
        square = abs2(values[j] - fitted[j])
        within = square <= limit
        n_above += square > median
        n_below += square <= median
        n_changes += within == (dropped[j] != 0)
        n_kept += within
        squares += square if within else real(0)
    return n_above <= n_below, n_changes, n_kept, float(squares)


@nonallocating
def _impute(basis: Array, n_before: int, tolerance: float, fit: Regression) -> tuple[int, float]:
    """Give each dropped cell its fitted value, by Gauss–Seidel, keeping coefficients = B·filled.

    At the fixed point those cells have no residual, so the fit is that of the others alone.
    Returns their number, or -1 if this is the wrong method, and a bound on the squared move.
    """
    coefficients, filled, cells, columns = fit.coefficients, fit.filled, fit.cells, fit.columns
    rank, moved = len(coefficients), 0.0
    for i in range(n_before):
        if not fit.dropped[cells[i]]:
            change, filled[cells[i]] = fit.values[cells[i]] - filled[cells[i]], fit.values[cells[i]]
            for k in range(rank):
                step = np.conj(columns[i, k]) * change
                coefficients[k] += step
                moved += abs2(step)

    count = 0
    for word in range(len(fit.dropped_words)):
        if fit.dropped_words[word]:
            for offset in range(_WORD):
                j = np.uint64(_WORD * word + offset)
                cells[np.uint64(count)] = j
                count += fit.dropped[j]
            if count > len(columns):
                return -1, moved
    leverages = fit.weights
    for i in range(count):
        leverage = 0.0
        for k in range(rank):
            columns[i, k] = basis[k, cells[i]]
            leverage += abs2(columns[i, k])
        if leverage > _MOST_LEVERAGE:
            return -1, moved
        leverages[i] = leverage

    for _ in range(_MOST_SWEEPS):
        swept = 0.0
        for i in range(count):
            expected = coefficients.dtype.type(0)
            for k in range(rank):
                expected += coefficients[k] * columns[i, k]
            change = (expected - filled[cells[i]]) * (1 / (1 - leverages[i]))
            filled[cells[i]] += change
            for k in range(rank):
                coefficients[k] += np.conj(columns[i, k]) * change
            swept += abs2(change) * leverages[i]
        moved += swept
        if count == 1 or swept <= tolerance:
            return count, moved
    return -1, moved


@nonallocating
def _solve_kept(basis: Array, prior: Array, fit: Regression) -> None:
    """The same fit from the kept cells' own normal equations."""
    values, dropped, weights, filled = fit.values, fit.dropped, fit.weights, fit.filled
    for j in range(len(values)):
        weights[j] = not dropped[j]
    weighted_gram(basis, weights, fit.normal, filled)
    for k in range(len(prior)):
        for m in range(k + 1):
            fit.normal[k, m] += prior[k, m]
    for j in range(len(values)):
        filled[j] = select(dropped[j], values.dtype.type(0), values[j])
    project(basis, filled, fit.coefficients)
    cholesky(fit.normal)
    cholesky_solve(fit.normal, fit.coefficients)
