"""A robust factor analysis of a few dozen rows, from which RobustTracker starts and restarts.

Rows and columns are regressed on each other in turn with the shared robust solve. Directions are
added while the residuals' spectrum stands above that of noise.
"""

from typing import NamedTuple

import numpy as np

from driftspan._matrices import double, gaussian, noise_edge, row_medians
from driftspan._threads import shared_out
from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.kernels.regression import LARGEST_VALUE
from driftspan.kernels.robust import new_regression, regress
from driftspan.trackers.robust._noise import MOST_LEVERAGE, leverage_odds, note_steps, scale_floors
from driftspan.trackers.robust._rows import FULL_WEIGHT_LEVEL, IMPLAUSIBLE, REJECTION_LEVEL
from driftspan.trackers.robust._state import FEATURE

_CHUNK, _LEAST_SAMPLED = 1024, 256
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

    def least_scale(self, dtype: np.dtype) -> Array:
        """A floor for each scale. A column of zeros has no unit of its own to take one from."""
        known = self.scale > 0
        typical = np.median(self.scale[known]) if known.any() and not known.all() else 1e-12
        least = 1e-7 * np.where(known, self.scale, typical)
        return np.asarray(np.maximum(least, np.sqrt(np.finfo(dtype).tiny)), float)


def fit_batch(rows: Array, rank: int | None, center: bool, rng: np.random.Generator) -> BatchFit:
    """Fit rows that may have outlying rows, outlying cells and gaps. `rank=None` chooses it."""
    rows = _without_stalls(rows)
    n_features = rows.shape[1]
    n_sampled = min(
        n_features, max(_LEAST_SAMPLED, 6 * (rank or 0), min(n_features // 32, _MOST_SAMPLED))
    )
    sample = np.sort(rng.choice(n_features, n_sampled, replace=False))
    columns = _Columns(rows[:, sample], center)
    coefficients, weights = _alternate(columns, rank, rng)

    def fit_columns(start: int) -> tuple[Array, Array, Array, Array]:
        chunk = _Columns(rows[:, start : start + _CHUNK], center)
        chunk.regress_on(coefficients, weights, annealing=0.0)
        return chunk.in_data_units()

    if n_sampled == n_features:
        parts = [columns.in_data_units()]
    else:
        parts = shared_out(fit_columns, range(0, n_features, _CHUNK), rows.size)
    mean, loadings, scale, evidence = (np.concatenate(p, axis=-1) for p in zip(*parts, strict=True))

    accepted = coefficients[weights > 0]
    n_rows = max(len(accepted), 1)
    covariance = accepted.T @ accepted.conj() / n_rows
    fit = BatchFit(mean, loadings, np.nan_to_num(scale), evidence, covariance, n_rows)
    return fit._replace(scale=np.nan_to_num(np.maximum(scale, fit.least_scale(rows.dtype))))


def _without_stalls(rows: Array) -> Array:
    """Keep one row of each run of three or more equal ones, and none that are empty."""
    fresh = np.ones(len(rows) + 2, bool)
    for part in rows[:, :_LEAST_SAMPLED], rows:  # The first columns usually settle it.
        fresh[1:-2] = ((part[1:] != part[:-1]) & (part[1:] == part[1:])).any(axis=1)
        if fresh.all() and np.isfinite(part).any(axis=1).all():
            return rows
    stalled = ~fresh[:-2] & (~fresh[1:-1] | ~np.roll(fresh, 1)[:-2])
    stalled |= np.roll(stalled, -1) & (np.count_nonzero(~stalled) > len(rows) // 2)
    wanted = ~stalled & np.isfinite(rows).any(axis=1)
    return rows if wanted.all() or not wanted.any() else rows[wanted]


def row_centres(values: Array) -> Array:
    """Each row's median, part by part if complex, in double precision; 0 if it has no values."""
    centres = np.zeros(len(values), double(values.dtype))
    centres.real = np.nan_to_num(row_medians(values.real))
    if values.dtype.kind == "c":
        centres.imag = np.nan_to_num(row_medians(values.imag))
    return centres


class _Columns:
    """Standardised columns, stored as rows, and their current fit."""

    def __init__(self, rows: Array, center: bool) -> None:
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
        self.floor = _floors(np.ascontiguousarray(rows), self.median, spread)
        self.unit = np.where(self.varies, np.maximum(spread, self.floor), 1)
        with np.errstate(over="ignore", invalid="ignore"):
            values /= self.unit[:, None]
            sizes /= self.unit[:, None]
        values[sizes > LARGEST_VALUE] = np.nan
        self.values = values
        self.kept = sizes < IMPLAUSIBLE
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
        used = np.where(weights > 0, weights, np.nan).astype(self.floor.dtype)
        floor = self.floor / self.unit
        kept = self.kept & (weights > 0)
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
            growth = np.maximum(leverage_odds(leverage, rank / n_active), 1)
            if attempt == 0:
                growth /= np.maximum(1 - leverage, 0.3)
            self.scale = np.maximum(self.scale, np.minimum(self.scale * np.sqrt(growth), 1))
            if leverage.max() < MOST_LEVERAGE or growth.max() < 1.1:
                return

    def regress_rows(self, rank: int) -> tuple[Array, Array, Array]:
        """Each row's coefficients, its weight and its whitened residuals."""
        inverse = np.where(self.varies, 1 / self.scale, np.nan)[:, None]
        offset = self.loadings[:, rank:] if self.center else 0
        values = np.array(((self.values - offset) * inverse).T, self.values.dtype, order="C")
        basis = (self.loadings[:, :rank] / self.scale[:, None]).T
        kept = np.ascontiguousarray(self.kept.T & self.varies)
        coefficients, squares, fitted = _solve(basis, values, np.ones(len(values)), kept)
        self.kept = np.ascontiguousarray(kept.T)
        freedom = kept.sum(axis=1) - rank
        levels = np.sqrt(squares / np.maximum(freedom, 1))
        levels /= max(np.sort(levels)[len(levels) // 3], 1)
        # Steeper than least squares would have it: the scales must shed the noisy rows.
        weights = (FULL_WEIGHT_LEVEL / np.maximum(levels, FULL_WEIGHT_LEVEL)) ** 2
        weights[(levels > REJECTION_LEVEL) | (freedom < min(1, freedom.mean()))] = 0
        return coefficients, weights, np.where(kept, values - fitted, 0)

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
            if found < least or not _is_below(gram, edge):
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


def _is_below(gram: Array, edge: float) -> bool:
    """Whether all eigenvalues are; Cholesky's test costs a tenth of finding them."""
    try:
        np.linalg.cholesky(edge * np.eye(len(gram)) - gram)
    except np.linalg.LinAlgError:
        return False
    return True


def _floors(rows: Array, median: Array, spread: Array) -> Array:
    """Each column's least believable noise."""
    features = np.zeros((len(FEATURE), len(spread)), spread.dtype)
    features[FEATURE.scale], features[FEATURE.variance] = spread, 1
    features[FEATURE.least_step], floors = np.inf, np.empty_like(spread)
    note_steps(rows, 0, len(rows), 0, features)
    scale_floors(features, median, floors)
    return floors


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
    """Robust coefficients, kept squared residuals and fitted values of each sample.

    `kept` marks the cells to start from, and then those that were used.
    """
    basis = basis.astype(double(samples.dtype))
    gram = basis.conj() @ basis.T
    ridge = 30 * np.finfo(float).eps * gram.diagonal().real + 1e-200
    inverse = np.linalg.inv(np.linalg.cholesky(gram + np.diag(ridge)))
    normalised = np.ascontiguousarray(inverse.conj() @ basis, samples.dtype)
    prior = (inverse * ridge) @ inverse.conj().T + np.finfo(samples.dtype).eps * np.eye(len(gram))
    coefficients = np.empty((len(samples), len(basis)), gram.dtype)
    squares, fitted = np.empty(len(samples)), np.empty_like(samples)
    _solve_each(normalised, prior, samples, noise, kept, coefficients, squares, fitted)
    return coefficients @ inverse.conj(), squares, fitted


@kernel
def _solve_each(
    basis: Array,
    prior: Array,
    samples: Array,
    noise: Array,
    kept: Array,
    coefficients: Array,
    squares: Array,
    fitted: Array,
) -> None:
    fit, n_cells = new_regression(basis, prior), samples.shape[1]
    for i in range(len(samples)):
        for j in range(n_cells):
            fit.values[j], fit.dropped[j] = samples[i, j], not kept[i, j]
        squares[i] = regress(basis, prior, noise[i], fit)[2]
        for j in range(n_cells):
            fitted[i, j], kept[i, j] = fit.fitted[j], not fit.dropped[j]
        for k in range(len(basis)):
            coefficients[i, k] = fit.coefficients[k]
