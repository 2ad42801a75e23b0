"""Finding a table's gross cells and rows, by expectation maximisation on a rich factor model.

The model has every direction that stands above the noise, however few the caller wants: the more
it knows, the better it tells an error from a real value. All values are standardised.
"""

from dataclasses import dataclass

import numpy as np

from driftspan._matrices import row_medians
from driftspan._types import Array
from driftspan.batch._clusters import in_regime, tight_clusters
from driftspan.batch._factors import (
    NEARLY_EXACT,
    T_MEDIAN,
    CellTest,
    Factors,
    Prediction,
    distances,
    plausible,
    predict,
    retest,
)
from driftspan.batch._noise_free import LEAST_ERROR
from driftspan.batch._spectrum import above_noise, leading

# The fit starts from this share of the rows, and takes this share of the cells to be errors for
# its first steps: it is easy to readmit a good cell, and hard to evict a bad one that was learnt.
_CORE_SHARE, _FIRST_OUTLIER_SHARE, _WARY_STEPS = 0.6, 0.25, 3
_OUTLIER_SHARES = 1e-4, 0.3
# It goes on after the usual number of steps only while the noise keeps falling, as in exact data.
_USUAL_STEPS, _MOST_STEPS, _EXACT = 14, 80, 1e-16
# The ratio of two variances at which the rank stops while the fit improves.
_GAP = 8.0
_USUAL_RANK, _SPARE_RANK = 40, 6
# A column's noise is at least this share of the typical column's, so that none takes over the fit.
_LEAST_NOISE_SHARE = 0.01
# Rows are judged with this much more noise, in column variances: a small misfit harms no PCA.
_BLUR = 0.1
# Filled values stay within this share of a column's range, beyond each end.
_RANGE_MARGIN = 0.25
# A row is far at 2 to 3 times the median distance, by the distances' spread.
# A cluster's centre, being an average, sooner.
_FAR_ROW, _VERY_FAR_ROW, _FAR_CLUSTER = 2.0, 3.0, 1.25
# In exact data, a row with this leverage holds a direction alone, and would confirm its errors.
_LONE_ROW = 0.7


@dataclass
class Cleaning:
    """The fit in progress."""

    Z: Array
    units: Array  # the columns' deviations, in the data's units
    is_sparse: bool  # whether most cells are zero, so that the others are the signal
    highest_rank: int
    kept: Array  # cells
    good: Array  # rows
    filled: Array  # Z with the expected values in the other cells
    unknown: Array  # the variance of those values
    errors: Array  # each column's mean squared error of prediction
    clusters: list[Array]
    axes: Array
    test: CellTest | None = None
    # While the fit improves, its rank stops at the first gap from here on. Weaker directions
    # could be the fills' own errors, and would then confirm themselves.
    first_gap: int = 1
    is_held_back: bool = False

    def factors(self, rows: Array) -> Factors:
        """Probabilistic PCA of these rows, with each column divided by its error."""
        filled, deviation = self.filled[rows], np.sqrt(self.errors)
        mean, extra = filled.mean(axis=0), self.unknown[self.good].mean(axis=0) / self.errors
        centred = (filled - mean) / deviation
        count = min(
            self.highest_rank, 2 * len(self.axes) + _SPARE_RANK if len(self.axes) else _USUAL_RANK
        )
        spectrum = leading(centred, extra, count, self.axes / deviation)
        rank, noise = above_noise(spectrum, len(filled))
        gaps = (
            np.flatnonzero(spectrum.variances[: rank - 1] > _GAP * spectrum.variances[1:rank]) + 1
        )
        gaps = gaps[gaps >= self.first_gap]
        self.is_held_back = bool(len(gaps))
        if self.is_held_back:
            rank = int(gaps[0])
            noise = max(
                (spectrum.total - spectrum.variances[:rank].sum()) / (len(mean) - rank), 1e-9
            )
        variances, axes = spectrum.variances[:rank], spectrum.axes[:rank]
        if np.median(self.errors) < NEARLY_EXACT and rows is self.good:
            alone = np.sum((centred @ axes.T) ** 2 / (variances + 1e-300), 1) > _LONE_ROW * len(
                filled
            )
            if 0 < alone.sum() < len(filled) / 4:
                return self.factors(np.flatnonzero(rows)[~alone])
        strengths = np.sqrt(np.maximum(variances - noise, 0))
        return Factors(mean, strengths[:, None] * axes * deviation, noise * self.errors)

    def bounds(self) -> tuple[Array, Array]:
        """What no filled value may exceed, unless its column is predicted exactly."""
        used = self.kept & self.good[:, None]
        low, high = np.where(used, self.Z, 0).min(axis=0), np.where(used, self.Z, 0).max(axis=0)
        margin = np.where(self.errors < NEARLY_EXACT, 100, _RANGE_MARGIN) * (high - low)
        return low - margin, high + margin

    def expect(self, factors: Factors) -> Prediction:
        prediction = predict(factors, self.Z, self.kept)
        self.filled = np.where(self.kept, self.Z, np.clip(prediction.fitted, *self.bounds()))
        self.unknown = np.where(self.kept, 0, prediction.variances)
        self.axes = factors.loadings
        return prediction


def clean(Z: Array, units: Array, wanted_rank: int, is_sparse: bool) -> Cleaning:
    """Fit rows in which NaN is missing. Their order matters only for ties."""
    n_rows, n_features = Z.shape
    kept = plausible(Z)
    clusters = tight_clusters(Z, kept)
    good, centre = _core(Z, kept, ~np.any([np.zeros(n_rows, bool), *clusters], axis=0))
    filled = np.where(kept, Z, centre)
    cleaning = Cleaning(
        Z=Z,
        units=units,
        is_sparse=is_sparse,
        highest_rank=max(min(max(_USUAL_RANK, 2 * wanted_rank), n_features - 1, n_rows // 4), 1),
        kept=kept,
        good=good,
        filled=filled,
        unknown=~kept * filled[good].var(axis=0),
        errors=np.full(n_features, 0.5),
        clusters=clusters,
        axes=np.empty((0, n_features)),
    )
    level, opened = np.inf, 0
    for step in range(_MOST_STEPS):
        before, good = level, cleaning.good
        take_step(cleaning, is_wary=step < _WARY_STEPS, is_first=step == 0)
        level = float(np.log(cleaning.errors).mean())
        if cleaning.is_held_back and step >= _WARY_STEPS - 1:
            if level > before - 0.2:
                cleaning.first_gap = (
                    len(cleaning.axes) + 1 if cleaning.first_gap == 1 else n_features
                )
                opened = step + 1
            continue
        is_settled = abs(level - before) < 0.03 and np.mean(good != cleaning.good) < 0.005
        if (is_settled and step >= max(2 * _WARY_STEPS, opened + 2)) or (
            step >= opened + _USUAL_STEPS and level > before - 0.1
        ):
            break
    take_step(cleaning, revises=False)
    return cleaning


def from_exact(Z: Array, units: Array, low_rank: Array) -> Cleaning:
    """The fit of a table whose noise-free part is known."""
    kept, seen = np.abs(Z - low_rank) < LEAST_ERROR, np.isfinite(Z)
    good = 2 * kept.sum(axis=1) > seen.sum(axis=1)
    filled, errors = np.where(kept, Z, low_rank), np.full(Z.shape[1], (LEAST_ERROR / 30) ** 2)
    mean = filled[good].mean(axis=0)
    count = min(Z.shape) // 3 + 1
    spectrum = leading(filled[good] - mean, 0 * errors, count)
    rank = max(int(np.sum(spectrum.variances > LEAST_ERROR**2 + 1e-12 * spectrum.variances[0])), 1)
    loadings = np.sqrt(spectrum.variances[:rank, None]) * spectrum.axes[:rank]
    share = float(np.clip(1 - kept.sum() / seen.sum(), *_OUTLIER_SHARES))
    test = CellTest(Factors(mean, loadings, errors), np.ones_like(errors), share)
    return Cleaning(
        Z, units, False, rank, kept, good, filled, ~kept * errors, errors, [], loadings, test
    )


def take_step(
    cleaning: Cleaning,
    *,
    is_wary: bool = False,
    is_first: bool = False,
    revises: bool = True,
) -> Prediction:
    """Refit, fill in, and judge the cells and rows anew."""
    good, kept, seen = cleaning.good, cleaning.kept, np.isfinite(cleaning.Z)
    factors = cleaning.factors(good)
    prediction = cleaning.expect(factors)
    share = np.clip(np.sum((seen & ~kept)[good]) / max(seen[good].sum(), 1), *_OUTLIER_SHARES)
    inflation = _inflation(cleaning, prediction)
    cleaning.test = CellTest(factors, inflation, _FIRST_OUTLIER_SHARE if is_wary else float(share))
    if not revises:
        return prediction
    passed = retest(cleaning.test, prediction, kept)
    fits = _fitting_rows(cleaning, factors, is_first) & (2 * kept.sum(axis=1) > seen.sum(axis=1))
    used = kept & passed & good[:, None]
    errors = np.sum(np.where(used, prediction.errors, 0) ** 2, axis=0) / np.maximum(used.sum(0), 1)
    cleaning.errors = np.maximum(errors, max(_LEAST_NOISE_SHARE * float(np.median(errors)), _EXACT))
    cleaning.kept = passed
    if 2 * fits.sum() >= len(fits):
        cleaning.good = fits
    return prediction


def fits_rows(cleaning: Cleaning, filled: Array, kept: Array, seen: Array) -> Array:
    """Which other rows are no further from the final model than the fit's own good rows."""
    assert cleaning.test is not None
    factors = cleaning.test.factors
    own = distances(factors, cleaning.filled, _BLUR)
    others = distances(factors, filled, _BLUR)
    fits = others <= max(own[cleaning.good].max(), _FAR_ROW * float(np.median(own)))
    for cluster in cleaning.clusters:
        if not cleaning.good[cluster].any():
            members = cleaning.filled[cluster]
            centre = members.mean(axis=0)
            radius = np.linalg.norm(members - centre, axis=1).max()
            fits &= np.linalg.norm(filled - centre, axis=1) > radius
    return np.asarray(fits & (2 * kept.sum(axis=1) > seen.sum(axis=1)))


def _core(Z: Array, kept: Array, eligible: Array) -> tuple[Array, Array]:
    """The rows nearest to their own centre, and that centre."""
    seen, centre = np.isfinite(Z), np.zeros(Z.shape[1])
    for _ in range(3):
        squares = np.where(seen, np.minimum((Z - centre) ** 2, 2.5**2), 0).sum(axis=1)
        sizes = np.where(seen.any(axis=1), squares / np.maximum(seen.sum(axis=1), 1), 2.5**2)
        core = eligible & (sizes <= np.quantile(sizes[eligible], _CORE_SHARE))
        centre = np.where(kept, Z, 0)[core].sum(axis=0) / np.maximum(kept[core].sum(axis=0), 1)
    return core, centre


def _inflation(cleaning: Cleaning, prediction: Prediction) -> Array:
    """Each column's median error over the predicted one, kept usable where most values tie."""
    Z, good, units = cleaning.Z, cleaning.good, cleaning.units
    deviations = np.sqrt(prediction.variances[good])
    predicted = row_medians(deviations.T)
    measured = row_medians((np.abs(prediction.errors[good]) / deviations).T) / T_MEDIAN
    inflation = np.fmax(measured, np.minimum(0.5, 2 * np.median(predicted) / predicted))
    n_moved = np.sum(np.abs(Z) > 0, axis=0)
    is_tied = 2 * n_moved < np.isfinite(Z).sum(axis=0)
    if is_tied.any():
        # Such a column has no noise of its own. It borrows the typical one's, in the data's units.
        moves = np.sqrt(np.nansum(Z**2, axis=0) / np.maximum(n_moved, 1))
        typical = np.inf if cleaning.is_sparse else np.median(predicted * units)
        borrowed = np.minimum(typical / units, moves)
        inflation = np.where(is_tied, np.maximum(inflation, borrowed / predicted), inflation)
    return np.asarray(inflation)


def _fitting_rows(cleaning: Cleaning, factors: Factors, is_first: bool) -> Array:
    filled, good = cleaning.filled, cleaning.good
    levels = np.log(distances(factors, filled, _BLUR))
    middle = np.median(levels)
    spread = 1.48 * np.median(np.abs(levels - middle))
    cut = max(
        middle + np.clip(3 * spread, np.log(_FAR_ROW), np.log(_VERY_FAR_ROW)),
        0,
    )
    held_out = np.any([np.zeros_like(good), *cleaning.clusters], axis=0) & ~good
    fits = (levels < cut) & ~held_out
    far = np.flatnonzero(~fits & ~held_out)
    fits[far] = in_regime(filled, far, fits & good, ~held_out)
    for cluster in cleaning.clusters:
        centre = distances(factors, filled[cluster].mean(axis=0, keepdims=True), _BLUR)[0]
        is_expected = not is_first and np.log(centre) < middle + np.log(_FAR_CLUSTER)
        fits[cluster] = good[cluster].any() or is_expected
    return np.asarray(fits)
