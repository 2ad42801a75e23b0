"""A robust factor analysis of a few dozen rows, from which RobustTracker starts and restarts.

Rows and columns are regressed on each other in turn with the shared robust solve. Directions are
added while the residuals' spectrum stands above that of noise.
"""

from typing import NamedTuple

import numpy as np

from driftspan._matrices import double, gaussian
from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.kernels.linalg import cholesky
from driftspan.kernels.regression import LARGEST_VALUE, Fit, new_fit, robust_solve
from driftspan.kernels.wide import abs2
from driftspan.trackers.robust._layout import LEAST_SCALE, LEAST_STEP, N_FEATURE_ROWS
from driftspan.trackers.robust._noise import leverage_odds, note_steps, scale_floors
from driftspan.trackers.robust._step import FULL_WEIGHT_LEVEL, REJECTION_LEVEL

_CHUNK = 512
_MOST_SAMPLED = 8192
_MOST_SWEEPS = 30
_SPARE = 2
# A direction's median power over its mean power: 0.45 for Gaussian coefficients.
_SPIKY = 0.08


class BatchFit(NamedTuple):
    """`rows ≈ mean + coefficients @ loadings`, in the data's units."""

    mean: Array
    loadings: Array  # (rank, n_features)
    scale: Array  # 0 for a feature that was never observed
    evidence: Array  # per feature: the cells that its loadings rest on
    covariance: Array  # of the coefficients
    n_rows: float  # accepted rows
    features: Array  # the feature table, with the quantisation and floors filled in


def noise_edge(n_features: float, n_rows: float) -> float:
    """The largest eigenvalue of the sample covariance of unit noise (Marchenko and Pastur)."""
    return float((1 + np.sqrt(n_features / n_rows)) ** 2)


def fit_batch(rows: Array, rank: int | None, center: bool, rng: np.random.Generator) -> BatchFit:
    """Fit rows that may have outlying rows, outlying cells and gaps. `rank=None` chooses it."""
    rows = _without_stalls(rows)
    n_features = rows.shape[1]
    features = np.zeros((N_FEATURE_ROWS, n_features), np.finfo(rows.dtype).dtype)
    features[LEAST_STEP] = np.inf
    note_steps(rows, 0, len(rows), features)

    n_sampled = min(n_features, max(_CHUNK, min(n_features // 16, _MOST_SAMPLED)))
    sample = np.sort(rng.choice(n_features, n_sampled, replace=False))
    columns = _Columns(rows[:, sample], features[:, sample], center)
    coefficients, weights = _alternate(columns, rank, rng)

    parts = []
    for start in range(0, n_features, _CHUNK):
        if n_features > _CHUNK:
            chunk = slice(start, start + _CHUNK)
            columns = _Columns(rows[:, chunk], features[:, chunk], center)
            columns.regress_on(coefficients, weights, annealing=0.0)
        parts.append(columns.in_data_units())
    mean, loadings, scale, evidence = (np.concatenate(p, axis=-1) for p in zip(*parts, strict=True))

    # A column of zeros has no unit of its own to take a floor from.
    typical = np.median(scale[scale > 0]) if (scale > 0).any() else 1e-12
    features[LEAST_SCALE] = 1e-7 * np.where(scale > 0, scale, typical)
    unseen = np.isnan(scale)
    scale = np.where(unseen, 0, np.maximum(scale, features[LEAST_SCALE]))
    accepted = coefficients[weights > 0]
    n_rows = max(len(accepted), 1)
    covariance = accepted.T @ accepted.conj() / n_rows
    return BatchFit(mean, loadings, scale, evidence, covariance, n_rows, features)


def _without_stalls(rows: Array) -> Array:
    """Keep one row of each run of three or more equal ones, and none that are empty."""
    fresh = np.ones(len(rows) + 2, bool)
    fresh[1:-2] = ((rows[1:] != rows[:-1]) & (rows[1:] == rows[1:])).any(axis=1)
    stalled = ~fresh[:-2] & (~fresh[1:-1] | ~np.roll(fresh, 1)[:-2])
    stalled |= np.roll(stalled, -1) & (np.count_nonzero(~stalled) > len(rows) // 2)
    wanted = ~stalled & np.isfinite(rows).any(axis=1)
    return rows if wanted.all() or not wanted.any() else rows[wanted]


def row_medians(values: Array) -> Array:
    """Each row's median, ignoring NaN; several times faster than `np.nanmedian`."""
    ordered, counts = np.sort(values, axis=1), np.count_nonzero(values == values, axis=1)
    rows = np.arange(len(values))
    middle: Array = ordered[rows, (counts - 1) // 2] / 2 + ordered[rows, counts // 2] / 2
    return middle


def row_centres(values: Array) -> Array:
    """Each row's median, part by part if complex, in double precision; 0 if it has no values."""
    centres = np.zeros(len(values), double(values.dtype))
    centres.real = np.nan_to_num(row_medians(values.real))
    if values.dtype.kind == "c":
        centres.imag = np.nan_to_num(row_medians(values.imag))
    return centres


class _Columns:
    """Standardised columns, stored as rows, and their current fit."""

    def __init__(self, rows: Array, features: Array, center: bool) -> None:
        values = np.array(rows.T, order="C")
        values[np.isinf(values)] = np.nan
        self.center = center
        self.median = row_centres(values) if center else np.zeros(len(values), double(values.dtype))
        values -= self.median[:, None]
        sizes = np.abs(values)
        spread = row_medians(sizes) / 0.6745
        if (flat := spread == 0).any():
            spread[flat] = np.nansum(sizes[flat], axis=1) / values.shape[1]
        n_observed = np.count_nonzero(sizes == sizes, axis=1)
        self.unseen = n_observed < min(3, values.shape[1] // 4 + 1)
        self.varies = (spread > 0) & ~self.unseen
        spread[self.unseen] = 0
        self.floor = np.empty_like(spread)
        scale_floors(np.ascontiguousarray(features), self.median, spread, self.floor)
        self.unit = np.where(self.varies, np.maximum(spread, self.floor), 1)
        with np.errstate(over="ignore", invalid="ignore"):
            values /= self.unit[:, None]
            sizes /= self.unit[:, None]
        values[sizes > LARGEST_VALUE] = np.nan
        self.values = values
        self.kept = (sizes < 5).astype(spread.dtype)
        self.scale = np.ones(len(values))
        self.loadings = np.zeros((len(values), int(center)), double(values.dtype))
        self.evidence = np.zeros(len(values))

    def refit(self, coefficients: Array, weights: Array, annealing: float) -> tuple[Array, bool]:
        """Fit the columns; return the coefficients as used, and whether the scales have settled."""
        before, coefficients = self.scale, _orthonormalised(coefficients, weights, self.center)
        self.regress_on(coefficients, weights, annealing)
        self.limit_leverage(coefficients.shape[1])
        return coefficients, bool(np.mean(np.log(self.scale / before)) > -0.15)

    def regress_on(self, coefficients: Array, weights: Array, annealing: float) -> None:
        """Refit the loadings and scales. A scale can fall to `annealing` times its old value."""
        design = np.column_stack([coefficients, np.ones((len(weights), int(self.center)))]).T
        size = len(design)
        used = np.where(weights > 0, weights, np.nan).astype(self.kept.dtype)
        floor = self.floor / self.unit
        kept = self.kept * (weights > 0)
        noise = np.maximum(annealing * self.scale, floor)
        self.loadings, squares, _ = _solve(design * weights, self.values * used, noise, kept)
        self.evidence = kept.sum(axis=1, dtype=float)
        freedom = self.evidence - size
        self.scale = np.maximum(np.sqrt(squares / np.maximum(freedom, 1)), floor)
        # Too few cells: learn this feature from the stream instead.
        starved = freedom < min(3, np.count_nonzero(weights) - size)
        self.loadings[starved], self.evidence[starved] = 0, 0
        self.scale[starved | (freedom < 1)] = 1
        self.scale[~self.varies] = 1

    def limit_leverage(self, rank: int) -> None:
        """Undo the part of each residual that the feature's own pull on the fit removed."""
        n_active = int(self.varies.sum())
        if n_active <= rank:
            return
        for attempt in range(8):
            basis = self.loadings[:, :rank] / self.scale[:, None]
            gram = basis.conj().T @ basis
            gram.flat[:: rank + 1] += 1e-14 * gram.trace() + 1e-30
            leverage = (basis @ np.linalg.inv(gram) * basis.conj()).real.sum(axis=1)
            growth = np.maximum(leverage_odds(leverage, rank, n_active), 1)
            if attempt == 0:
                growth /= np.maximum(1 - leverage, 0.3)
            self.scale = np.maximum(self.scale, np.minimum(self.scale * np.sqrt(growth), 1))
            if leverage.max() < 0.6 or growth.max() < 1.1:
                return

    def regress_rows(self, rank: int) -> tuple[Array, Array, Array]:
        """Each row's coefficients, its weight and its whitened residuals."""
        inverse = np.where(self.varies, 1 / self.scale, np.nan)[:, None]
        offset = self.loadings[:, rank:] if self.center else 0
        values = np.array(((self.values - offset) * inverse).T, self.values.dtype, order="C")
        basis = (self.loadings[:, :rank] / self.scale[:, None]).T
        kept = np.ascontiguousarray(self.kept.T * self.varies)
        coefficients, squares, fitted = _solve(basis, values, np.ones(len(values)), kept)
        self.kept = np.ascontiguousarray(kept.T)
        freedom = kept.sum(axis=1) - rank
        levels = np.sqrt(squares / np.maximum(freedom, 1))
        levels /= max(np.sort(levels)[len(levels) // 3], 1)
        weights = FULL_WEIGHT_LEVEL / np.maximum(levels, FULL_WEIGHT_LEVEL)
        weights[(levels > REJECTION_LEVEL) | (freedom < min(1, freedom.mean()))] = 0
        return coefficients, weights, np.where(kept > 0, values - fitted, 0)

    def in_data_units(self) -> tuple[Array, Array, Array, Array]:
        """Mean, loadings, scale (NaN if never observed) and evidence."""
        loadings, mean = (self.loadings * self.unit[:, None]).T, self.median
        if self.center:
            loadings, mean = loadings[:-1], mean + loadings[-1]
        scale = np.where(self.varies, self.scale * self.unit, self.floor)
        return mean, loadings, np.where(self.unseen, np.nan, scale), self.evidence


def _alternate(
    columns: _Columns, rank: int | None, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Fit the columns, and return the rows' coefficients and weights that they were fitted to."""
    n_active, n_rows = int(columns.varies.sum()), columns.values.shape[1]
    least = rank or 1
    # Spare directions take up outlying rows that resemble each other, and are pruned with them.
    most = max(least, min(n_active // 2, n_rows // 3, least + _SPARE if rank else n_rows))
    coefficients, weights, residuals = columns.regress_rows(0)
    settled = True
    for sweep in range(_MOST_SWEEPS):
        found, is_late = coefficients.shape[1], sweep >= _MOST_SWEEPS - 4
        # Until the scales settle, the residuals' patterns are the fit's own errors.
        if found < most and (settled or (is_late and found < least)):
            gram, edge = _residual_gram(residuals, weights, n_active - found, found)
            # Cholesky's test for an eigenvalue above the edge costs a tenth of finding them all.
            if found < least or not cholesky(edge * np.eye(n_rows) - gram):
                powers, patterns = np.linalg.eigh(gram)
                n_clear = min(int(np.count_nonzero(powers > edge)), most - found)
                wanted = max(least - found if is_late or not n_clear else n_clear, 0)
                padding = gaussian(rng, (n_rows, max(0, wanted - n_rows)), residuals.dtype)
                coefficients = np.column_stack(
                    [coefficients, patterns[:, ::-1][:, :wanted], padding]
                )
                settled = settled and not wanted
        if settled:
            break
        settled = columns.refit(coefficients, weights, annealing=0.25)[1]
        coefficients, weights, residuals = columns.regress_rows(coefficients.shape[1])

    if coefficients.shape[1] > least:
        kept, usual = _pruned(coefficients, weights, columns, rank)
        n_sweeps = 0 if usual.all() else 3
        coefficients, weights = kept, weights * usual
        for _ in range(n_sweeps):
            columns.refit(coefficients, weights, annealing=0.25)
            coefficients, weights, _ = columns.regress_rows(coefficients.shape[1])
    return columns.refit(coefficients, weights, annealing=0.8)[0], weights


def _residual_gram(residuals: Array, weights: Array, n_free: int, rank: int) -> tuple[Array, float]:
    """The Gram matrix of the rows' clipped residuals, and the top eigenvalue of such noise."""
    limited = residuals / np.maximum(np.abs(residuals) / 3, 1) * (weights**2)[:, None]
    gram = limited @ limited.conj().T
    n_good = max(int(np.count_nonzero(weights)) - rank - 1, 1)
    # Residuals far below the scales' floors are rounding errors, whatever pattern they have.
    power = max(float(gram.trace().real) / max(n_free, 1), 0.05 * n_good)
    return gram, 1.15 * noise_edge(max(n_free, 1), n_good) * power


def _orthonormalised(coefficients: Array, weights: Array, center: bool) -> Array:
    """The same span with unit covariance over the accepted rows, to keep the solves well posed."""
    share = weights**2 / max((weights**2).sum(), 1e-300)
    if center:
        coefficients = coefficients - share @ coefficients
    powers, axes = np.linalg.eigh((coefficients.conj().T * share) @ coefficients)
    live = powers > max(1e-24 * powers[-1], 1e-200)
    result: Array = coefficients @ (axes * live / np.sqrt(np.where(live, powers, 1)))
    return result


def _pruned(
    coefficients: Array, weights: Array, columns: _Columns, rank: int | None
) -> tuple[Array, Array]:
    """Drop the directions that are noise, or that a few rows carry; also say which rows do not."""
    basis = columns.loadings[:, : coefficients.shape[1]] / columns.scale[:, None]
    coefficients = coefficients @ np.linalg.qr(basis).R.T
    axes = np.linalg.svd(coefficients * weights[:, None], full_matrices=False)[2]
    coefficients = coefficients @ axes.conj().T
    accepted = weights >= 1e-6 * weights.max()
    squares = np.abs(coefficients - columns.center * row_centres(coefficients[accepted].T)) ** 2
    powers, typical = squares[accepted].mean(axis=0), row_medians(squares[accepted].T)
    widespread = typical > _SPIKY * powers
    observed = max(float(np.mean(columns.values == columns.values)), 1e-3)
    edge = 2 * noise_edge(int(columns.varies.sum()), int(accepted.sum())) / observed
    n_kept = rank or max(1, int(np.count_nonzero(widespread & (powers > edge))))
    order = np.argsort(-np.where(widespread, powers, np.minimum(typical, edge)), kind="stable")
    spiky = [k for k in order[n_kept:] if not widespread[k]]
    usual = (squares[:, spiky] <= np.maximum(20 * typical[spiky], edge)).all(axis=1)
    return coefficients[:, order[:n_kept]], usual


def _solve(basis: Array, samples: Array, noise: Array, kept: Array) -> tuple[Array, Array, Array]:
    """Robust coefficients, kept squared residuals and fitted values of each sample."""
    basis = np.ascontiguousarray(basis, samples.dtype)
    wide = basis.astype(double(basis.dtype))
    gram = wide.conj() @ wide.T
    ridge = np.diag(np.finfo(basis.dtype).eps * gram.diagonal())
    coefficients = np.empty((len(samples), len(basis)), gram.dtype)
    squares, fitted = np.empty(len(samples)), np.empty_like(samples)
    fit = new_fit(len(basis), basis.shape[1], basis.dtype)
    _solve_each(basis, gram, ridge, samples, noise, kept, fit, coefficients, squares, fitted)
    return coefficients, squares, fitted


@kernel
def _solve_each(
    basis: Array,
    gram: Array,
    ridge: Array,
    samples: Array,
    noise: Array,
    kept: Array,
    scratch: Fit,
    coefficients: Array,
    squares: Array,
    fitted: Array,
) -> None:
    for i in range(len(samples)):
        fit = Fit(
            coefficients[i], fitted[i], kept[i], scratch.normal, scratch.masked, scratch.probes
        )
        robust_solve(basis, gram, ridge, samples[i], noise[i], fit)
        total = 0.0
        for j in range(samples.shape[1]):
            square = abs2(samples[i, j] - fitted[i, j])
            total += square if kept[i, j] != 0 else 0
        squares[i] = total
