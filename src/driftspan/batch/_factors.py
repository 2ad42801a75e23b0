"""A Gaussian factor model of standardised rows, and the test that it puts each cell to.

Rows are N(mean, Wᵀ W + diag ψ). A cell is predicted from its row's other kept cells, and is an
outlier when a uniform error is more likely than Student's t about that prediction.
"""

from typing import NamedTuple

import numpy as np

from driftspan._matrices import row_medians
from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.kernels.matrices import inverse_factor, product, transposed

# Real residuals have tails about as heavy as Student's t with this many degrees of freedom. The
# other two numbers are that distribution's peak density and its median size.
_FREEDOM, _T_PEAK, T_MEDIAN = 6.0, 0.38, 0.72
# A gross error falls anywhere within this many of its column's deviations.
_ERROR_SPAN = 16.0
# A bad cell makes its row's good ones look bad, so a round rejects only those this near the worst.
_NEAR_WORST = 0.7
# A row is first fitted without the cells beyond this many of their columns' deviations.
_PLAUSIBLE = 2.5
# With fewer cells than this, one error could pass for the row's level of noise.
_LEAST_CELLS = 5
NEARLY_EXACT = 1e-5
# Trimming cuts at this many median residuals, until they are this many times the noise.
_TRIMMING_CUT, _TRIMMED, _TRIMMING_ROUNDS = 4.0, 10.0, 40
_MOST_ROUNDS = 12
_BLOCK_CELLS = 1 << 16


class Factors(NamedTuple):
    mean: Array
    loadings: Array  # W
    noise: Array  # ψ


class CellTest(NamedTuple):
    """A model, and how its errors were found to be spread."""

    factors: Factors
    inflation: Array  # each column's typical error over the one that the model predicts
    outlier_share: float


class Prediction(NamedTuple):
    fitted: Array  # the expected values, given the kept cells
    errors: Array  # of each cell, predicted from the kept cells other than itself
    variances: Array  # of those errors


def predict(factors: Factors, Z: Array, kept: Array) -> Prediction:
    """Condition the model on each row's kept cells."""
    deviation = np.sqrt(factors.noise)
    values = (Z - factors.mean) / deviation
    basis = factors.loadings / deviation
    # Normalised, as in `kernels.robust`, so that a whole row needs no solve.
    _, sizes, basis = np.linalg.svd(basis, full_matrices=False)
    prior = 1 / (1 + sizes**2)
    basis = np.ascontiguousarray(basis * np.sqrt(1 - prior)[:, None])
    known = np.where(kept, values, 0)
    fitted, leverage = known @ basis.T @ basis, np.tile(np.sum(basis**2, axis=0), (len(Z), 1))
    _condition(basis, prior, known, kept, fitted, leverage)
    variances = np.where(kept, 1 / np.maximum(1 - leverage, 1e-9), 1 + leverage)
    errors = (values - fitted) * np.where(kept, variances, 1)
    return Prediction(
        factors.mean + fitted * deviation, errors * deviation, variances * factors.noise
    )


@kernel
def _condition(
    basis: Array, prior: Array, known: Array, kept: Array, fitted: Array, leverage: Array
) -> None:
    """Overwrite the fit and the leverages of each row that has cells left out."""
    rank, n_features = basis.shape
    columns, used = transposed(basis), np.empty((n_features, rank))
    for row in range(len(known)):
        n_kept = 0
        for j in range(n_features):
            n_kept += kept[row, j]
        if n_kept == n_features:
            continue
        for j in range(n_features):
            for k in range(rank):
                used[j, k] = columns[j, k] * kept[row, j]
        normal = product(basis, used)
        for k in range(rank):
            normal[k, k] += prior[k]
        whitened = product(inverse_factor(normal, 1e-15), basis)
        for j in range(n_features):
            fitted[row, j] = leverage[row, j] = 0
        for k in range(rank):
            coefficient = 0.0
            for j in range(n_features):
                coefficient += whitened[k, j] * known[row, j]
            for j in range(n_features):
                fitted[row, j] += coefficient * whitened[k, j]
                leverage[row, j] += whitened[k, j] ** 2


def _row_levels(sizes: Array, usual: float) -> Array:
    """A column of factors, at least 1, by which each row's median size exceeds the usual one."""
    has_median = np.sum(sizes == sizes, axis=1) >= _LEAST_CELLS
    return np.where(has_median, np.fmax(row_medians(sizes) / usual, 1), 1)[:, None]


def plausible(Z: Array) -> Array:
    """The cells to start from: those that are not far out for both their column and their row."""
    sizes = np.abs(Z)
    levels = _row_levels(sizes, 0.6745)
    return np.asarray(sizes <= _PLAUSIBLE * levels)


def retest(test: CellTest, prediction: Prediction, kept: Array, *, lenient: bool = True) -> Array:
    """The cells to keep next: all that pass, and failing kept ones unless among the row's worst."""
    deviations = np.sqrt(prediction.variances) * test.inflation
    sizes = np.abs(prediction.errors) / deviations
    # A row that is noisy all over has no outlying cells on that account.
    levels = _row_levels(sizes, T_MEDIAN) if lenient else 1
    odds = (1 - test.outlier_share) / test.outlier_share * _T_PEAK * _ERROR_SPAN
    ratio = np.exp(np.log(odds / (deviations * levels), dtype=np.float32) * (2 / (_FREEDOM + 1)))
    excess = sizes / (levels * np.sqrt(_FREEDOM * np.maximum(ratio - 1, 1)))
    worst = np.where(kept, excess, 0).max(axis=1, keepdims=True)
    return np.asarray(excess <= np.where(kept, np.maximum(_NEAR_WORST * worst, 1), 1))


def screen(test: CellTest, Z: Array) -> tuple[Array, Array, Array]:
    """For rows that took no part in the fit: the kept cells, the fit and its variances."""
    kept, fitted, variances = np.isfinite(Z), np.empty_like(Z), np.empty_like(Z)
    step = max(_BLOCK_CELLS // Z.shape[1], 64)
    for start in range(0, len(Z), step):
        rows = np.arange(start, min(start + step, len(Z)))
        for round_ in range(_MOST_ROUNDS):
            values, before = Z[rows], kept[rows]
            prediction = predict(test.factors, values, before)
            fitted[rows], variances[rows] = prediction.fitted, prediction.variances
            after = retest(test, prediction, before, lenient=round_ > 0)
            is_open = (after != before).any(axis=1)
            if not is_open.any() or round_ == _MOST_ROUNDS - 1:
                break
            # A row that passes whole may be far out. One that fails starts again from its core.
            rows = rows[is_open]
            kept[rows] = after[is_open] if round_ else _core_cells(test.factors, values[is_open])
    return kept, fitted, variances


def _core_cells(factors: Factors, Z: Array) -> Array:
    """The cells to start again from. Under a nearly exact model one small error spoils the test of
    all the others, so a few cheap rounds of projecting and trimming come first."""
    kept = plausible(Z)
    if np.median(factors.noise) > NEARLY_EXACT:
        return kept
    span, centred = np.linalg.qr(factors.loadings.T)[0], Z - factors.mean
    fitted, floor = np.zeros_like(Z), np.sqrt(factors.noise)
    rows = np.arange(len(Z))
    for _ in range(_TRIMMING_ROUNDS):
        fitted[rows] = np.where(kept[rows], centred[rows], fitted[rows]) @ span @ span.T
        sizes = np.abs(centred[rows] - fitted[rows])
        medians = row_medians(sizes[:, :: max(Z.shape[1] // 64, 1)])
        kept[rows] = sizes <= _TRIMMING_CUT * np.fmax(medians[:, None], floor)
        rows = rows[medians > _TRIMMED * floor.max()]
        if not len(rows):
            break
    return kept


def distances(factors: Factors, rows: Array, blur: float) -> Array:
    """Mahalanobis distances per cell of complete rows, with `blur` added to the noise."""
    deviation = np.sqrt(factors.noise + blur)
    values, basis = (rows - factors.mean) / deviation, factors.loadings / deviation
    along = values @ basis.T
    explained = along @ np.linalg.inv(np.eye(len(basis)) + basis @ basis.T) * along
    return np.asarray(
        np.sqrt(np.maximum(np.mean(values**2, 1) - explained.sum(1) / len(deviation), 1e-24))
    )
