"""Fitting one row to RobustTracker's basis."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.regression import (
    LARGEST_VALUE,
    REJECTION_CUT,
    Fit,
    classify,
    robust_solve,
    solve_kept,
)
from driftspan.kernels.wide import abs2, combine, weighted_gram
from driftspan.trackers.robust._layout import (
    GRAM,
    INVERSE_SCALE,
    RIDGE,
    SAMPLE_GRAM,
    SCALE,
    VARIANCE,
    RobustState,
)

# A cell this many deviations from its feature's mean is left out of the first round of the fit.
_IMPLAUSIBLE = 5.0


class Scratch(NamedTuple):
    values: Array  # the centred, whitened row
    residual: Array
    spare: Array  # real, one per cell
    extended: Array  # the coefficients, then the mean's 1
    gains: Array
    overlap: Array
    matrix: Array
    fit: Fit


@nonallocating
def whiten(
    x: Array, mean: Array, basis: Array, features: Array, values: Array, kept: Array
) -> float:
    """Fill in the centred, whitened row and the cells to start from; count the observed cells."""
    cast, real, offset = values.dtype.type, kept.dtype.type, len(basis) - 1
    n_observed = n_plausible = real(0)
    for j in range(len(x)):
        inverse = features[INVERSE_SCALE, j]
        value = cast(x[j] - mean[j]) * inverse - basis[offset, j]
        value = value if inverse > 0 else cast(np.nan)
        values[j] = value
        plausible = abs2(value) <= real(_IMPLAUSIBLE**2) * features[VARIANCE, j]
        kept[j] = real(1) if plausible else real(0)
        n_plausible += kept[j]
        n_observed += real(1) if value == value else real(0)
    if 3 * n_plausible < 2 * n_observed:  # The whole row is large, not a few of its cells.
        for j in range(len(x)):
            kept[j] = abs2(values[j]) <= LARGEST_VALUE**2
    return float(n_observed)


@nonallocating
def regress(state: RobustState, scratch: Scratch) -> float:
    """Fit the whitened row robustly, and return the share of its cells that took part."""
    basis, values, fit = state.basis, scratch.values, scratch.fit
    gram, n_sampled = state.matrices[GRAM], len(state.sample)
    if state.scalars[0].subsampling:
        if _gather(state.sample, values, fit.kept, scratch.residual, scratch.spare):
            basis, gram = state.sample_basis, state.matrices[SAMPLE_GRAM]
            values, kept = scratch.residual[:n_sampled], scratch.spare[:n_sampled]
            fitted, masked = fit.fitted[:n_sampled], fit.masked[:n_sampled]
            fit = Fit(fit.coefficients, fitted, kept, fit.normal, masked, fit.probes)
        else:  # The full Gram matrix is not kept up while subsampling.
            gram = scratch.matrix
            for j in range(len(values)):
                scratch.spare[j] = 1
            weighted_gram(basis, scratch.spare, gram, fit.masked)
    level = robust_solve(basis, gram, state.matrices[RIDGE], values, 1.0, fit)
    if len(values) < len(scratch.values):
        combine(fit.coefficients, state.basis, scratch.fit.fitted)
        classify(scratch.values, scratch.fit.fitted, REJECTION_CUT * level, scratch.fit.kept)
    return len(values) / len(scratch.values)


@nonallocating
def _gather(sample: Array, values: Array, kept: Array, out: Array, out_kept: Array) -> bool:
    """Copy the sampled cells, and return whether enough of them are there."""
    n_kept = 0.0
    for m in range(len(sample)):
        out[m], out_kept[m] = values[sample[m]], kept[sample[m]]
        n_kept += out_kept[m]
    return 4 * n_kept > len(sample)


@nonallocating
def measure(
    values: Array, fitted: Array, kept: Array, residual: Array
) -> tuple[float, float, float]:
    """Fill in the kept residuals; return their count, their squares and all cells' squares."""
    real, zero = kept.dtype.type, residual.dtype.type(0)
    n_kept = kept_squares = all_squares = real(0)
    for j in range(len(values)):
        error = values[j] - fitted[j]
        square = abs2(error)
        square = real(LARGEST_VALUE**2) if square > real(LARGEST_VALUE**2) else square
        all_squares += square if square == square else real(0)
        residual[j] = error if kept[j] != 0 else zero
        kept_squares += square if kept[j] != 0 else real(0)
        n_kept += kept[j]
    return float(n_kept), float(kept_squares), float(all_squares)


@nonallocating
def restrain(state: RobustState, variance: float, scratch: Scratch) -> None:
    """Refit a rejected row under the prior that its noise level calls for, to keep it in range."""
    ridge = scratch.matrix
    for k in range(len(ridge)):
        for m in range(len(ridge)):
            ridge[k, m] = state.matrices[RIDGE, k, m] * max(variance, 1.0)
    solve_kept(state.basis, state.matrices[GRAM], ridge, scratch.values, scratch.fit)


@nonallocating
def write_row(
    x: Array,
    mean: Array,
    basis: Array,
    features: Array,
    fit: Fit,
    rejected: bool,
    low_rank: Array,
    sparse: Array,
) -> None:
    cast, offset, fitted, kept = x.dtype.type, len(basis) - 1, fit.fitted, fit.kept
    for j in range(len(x)):
        scale, seen = features[SCALE, j], x[j]
        expected = cast(mean[j] + (fitted[j] + basis[offset, j]) * scale)
        # Nothing is known of a feature that has never been seen, so its reading stands.
        low_rank[j] = seen if (scale == 0) & (seen - seen == 0) else expected
    for j in range(len(x)):
        error = x[j] - low_rank[j]
        sparse[j] = error if (rejected | (kept[j] == 0)) & (error == error) else cast(0)
