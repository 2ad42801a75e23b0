"""From a fit in the data's units to RobustTracker's state, and back."""

import numpy as np

from driftspan._matrices import double, gaussian
from driftspan._types import Array
from driftspan.trackers.robust import _block, _wide
from driftspan.trackers.robust._batch import BatchFit
from driftspan.trackers.robust._forecast import SMOOTH_STEPS
from driftspan.trackers.robust._noise import note_steps
from driftspan.trackers.robust._rows import IMPLAUSIBLE
from driftspan.trackers.robust._state import (
    FEATURE,
    MATRIX,
    READING,
    SCALARS,
    BlockState,
    RobustState,
    RowState,
    tiled,
    untiled,
)

RANK_PATIENCE = 48
# A block's residuals should fit the second-level cache, but a step costs rank² for each feature.
_BLOCK_CELLS, _BLOCK_ROWS = 1 << 17, (64, 256)
# What stays true of a sensor when the subspace changes.
_LASTING = [
    getattr(FEATURE, name)
    for name in ("least_scale", "least_step", "n_moves", "n_ties", "smoothness", "persistence")
]
# A feature's first range, in deviations; and a first `persistence` just under what has any effect.
_FIRST_RANGE, _FIRST_PERSISTENCE = 3.0, 0.4
# The rows that a `smoothness` taken over from another state counts for.
_SMOOTHNESS_EVIDENCE = 30.0


def new_scalars(rank: int | None, half_life: float | None, center: bool, n_stored: int) -> Array:
    scalars = np.zeros(1, SCALARS)
    scalars["center"], scalars["chooses_rank"] = center, rank is None
    scalars["chooses_memory"] = half_life is None
    scalars["decay"] = 0.5 ** (1 / (half_life or np.inf))
    scalars["follows_features"] = True
    scalars["n_stored"], scalars["rank_patience"] = n_stored, RANK_PATIENCE
    return scalars


def from_fit(
    fit: BatchFit,
    window: Array,
    scalars: Array,
    rng: np.random.Generator,
    earlier: RowState | None = None,
) -> RobustState:
    """A state that knows this fit, the window's rows, and what lasts of an `earlier` state."""
    (rank, n_features), dtype, record = fit.loadings.shape, window.dtype, scalars[0]
    real, n_stored = np.finfo(dtype).dtype, int(record["n_stored"])
    inverse_scale = 1 / np.where(fit.scale > 0, fit.scale, np.inf)
    whitened = fit.loadings * inverse_scale
    deviation = np.sqrt(1 + np.abs(np.sum(whitened.conj() * (fit.covariance.T @ whitened), axis=0)))

    features = np.zeros((len(FEATURE), n_features), real)
    features[FEATURE.scale], features[FEATURE.inverse_scale] = fit.scale, inverse_scale
    features[FEATURE.evidence], features[FEATURE.error_variance] = fit.evidence, 1
    features[FEATURE.scale_evidence] = np.maximum(0.5 * (fit.evidence - rank), 2)
    features[FEATURE.step_variance] = 2 * deviation**2
    low, high = -_FIRST_RANGE * deviation, _FIRST_RANGE * deviation
    if earlier is None:
        features[FEATURE.least_scale], features[FEATURE.least_step] = fit.least_scale(real), np.inf
        features[FEATURE.persistence] = _FIRST_PERSISTENCE
        note_steps(window, 0, min(n_stored, len(window)), 0, features)
    else:
        old = untiled(earlier.features, n_features)
        features[_LASTING] = old[_LASTING]
        features[FEATURE.step_variance] *= np.minimum(
            old[FEATURE.step_variance] / (2 * old[FEATURE.variance]), 1
        )
        set_smoothness(features, old[FEATURE.smoothness])
        shift = (untiled(earlier.mean, n_features) - fit.mean).real
        ends = (old[[FEATURE.lowest, FEATURE.highest]] * old[FEATURE.scale] + shift) * inverse_scale
        # A smooth feature has shown its range; another's may have changed with the subspace.
        keeps_range = old[FEATURE.step_variance] < SMOOTH_STEPS * old[FEATURE.variance]
        low, high = np.where(
            keeps_range, ends, [np.minimum(low, ends[0]), np.maximum(high, ends[1])]
        )
    features[FEATURE.lowest], features[FEATURE.highest] = low, high
    readings = np.zeros((len(READING), n_features), dtype)
    with np.errstate(all="ignore"):
        last = (window[(n_stored - 1) % len(window)] - fit.mean) * inverse_scale
        readings[READING.last] = np.where(np.abs(last) < IMPLAUSIBLE * deviation, last, 0)

    # A trace of noise fills in the directions that the rows did not have.
    whitened = whitened + 1e-9 * gaussian(rng, whitened.shape, dtype) * (fit.scale > 0)
    columns, triangle = np.linalg.qr(whitened.T)
    covariance = triangle @ fit.covariance @ triangle.conj().T + np.eye(rank)
    record["memory"] = record["covariance_memory"] = fit.n_rows
    record["level_spread"] = 0.05 + 0.5 / np.sqrt(max(n_features - rank, 1))
    scalars[["cusum", "suspect_rows", "n_vain_refits", "last_rank_step"]] = 0
    width = _wide.TILE_WIDTH if n_features >= _wide.WIDE else n_features
    per_feature = fit.mean.astype(double(dtype)), features, readings
    mean, features, readings = (
        tiled(array, -(-n_features // width), width) for array in per_feature
    )
    return _assemble(columns.T, covariance, mean, features, readings, window, scalars, rng)


def set_smoothness(features: Array, smoothness: Array) -> None:
    """Start the regression for `smoothness` from a value that is known."""
    features[..., FEATURE.smoothness, :] = smoothness
    features[..., FEATURE.lag_products, :] = _SMOOTHNESS_EVIDENCE * smoothness
    features[..., FEATURE.lag_squares, :] = _SMOOTHNESS_EVIDENCE


def with_basis(
    rows: RowState, basis: Array, covariance: Array, rng: np.random.Generator
) -> RobustState:
    """The same state on another whitened basis, whose coefficients have this covariance."""
    lasting = rows.mean, rows.features, rows.readings, rows.window, rows.scalars
    return _assemble(basis, covariance, *lasting, rng)


def _assemble(
    basis: Array,
    covariance: Array,
    mean: Array,
    features: Array,
    readings: Array,
    window: Array,
    scalars: Array,
    rng: np.random.Generator,
) -> RobustState:
    (rank, n_features), (n_tiles, width), dtype = basis.shape, mean.shape, window.dtype
    n_rows = max(int(np.clip(_BLOCK_CELLS // n_features, *_BLOCK_ROWS)), 4 * rank)
    matrices = np.zeros((len(MATRIX), rank, rank), double(dtype))
    matrices[MATRIX.covariance] = covariance
    features[:, [FEATURE.chance_momentum, FEATURE.n_kept, FEATURE.squares]] = 0
    scalars[["horizon", "candidate_rows", "candidate_power", "candidate_noise"]] = 0
    scalars[["block_rows", "recent_rows", "recent_noise"]] = 0
    scalars["restart_patience"] = min(max(48, 6 * (rank + 1)), len(window))
    # Residuals and steps are of the size of the noise, and need no more precision.
    single = np.dtype(np.complex64 if dtype.kind == "c" else np.float32)
    candidate = gaussian(rng, (n_features,), dtype) / np.sqrt(n_features)
    rows = RowState(
        basis=tiled(basis.astype(dtype), n_tiles, width),
        mean=mean,
        features=features,
        readings=readings,
        matrices=matrices,
        residuals=np.zeros((n_tiles, n_rows, width), single),
        coefficients=np.zeros((n_rows, rank + 1), double(dtype)),
        weights=np.zeros(n_rows),
        window=window,
        scalars=scalars,
    )
    block = BlockState(
        momentum=np.zeros((n_tiles, rank + 1, width), single),
        candidate=tiled(candidate.astype(single), n_tiles, width),
        next_candidate=np.zeros((n_tiles, width), single),
        recent=np.zeros((rank + 1, rank + 1), double(dtype)),
    )
    (_block.close_block if n_tiles == 1 else _wide.normalise)(rows, block)
    return RobustState(rows, block)


def feature_row(rows: RowState, row: int) -> Array:
    """One of `FeatureRows`, for all the features."""
    return untiled(rows.features[:, row], rows.window.shape[1])


def to_fit(rows: RowState) -> BatchFit:
    """What a state has learnt up to its last whole block, in the data's units."""
    n_features, scale = rows.window.shape[1], feature_row(rows, FEATURE.scale).astype(float)
    # A feature that was never observed has no scale, yet the loadings must stay independent.
    unit = np.maximum(scale, feature_row(rows, FEATURE.least_scale))
    covariance = rows.matrices[MATRIX.covariance]
    return BatchFit(
        mean=untiled(rows.mean, n_features).copy(),
        loadings=untiled(rows.basis, n_features) * unit,
        scale=scale,
        evidence=feature_row(rows, FEATURE.evidence).astype(float),
        covariance=covariance - np.eye(len(covariance)),
        n_rows=float(rows.scalars["memory"][0]),
    )


def latest_rows(rows: RowState, count: int) -> Array:
    """Up to `count` rows of the window, oldest first."""
    n_stored, length = int(rows.scalars["n_stored"][0]), len(rows.window)
    return rows.window[np.arange(max(n_stored - min(count, length), 0), n_stored) % length]
