"""The rare events in RobustTracker's life: a start, a restart and a change of rank."""

import numpy as np

from driftspan._matrices import double, gaussian
from driftspan._types import Array
from driftspan.kernels.wide import aligned
from driftspan.trackers._result import TrackResult
from driftspan.trackers.robust._batch import BatchFit, fit_batch, noise_edge, row_medians
from driftspan.trackers.robust._layout import (
    COVARIANCE,
    DIRECTION,
    ENERGY,
    EVIDENCE,
    GAINED,
    HIGH_SCALE,
    LASTING,
    LEAST_SCALE,
    N_MATRICES,
    RECENT,
    REFUSED,
    SCALARS,
    SCALE,
    SCALE_EVIDENCE,
    SQUARES,
    STREAK,
    RobustState,
)
from driftspan.trackers.robust._rank import forget_recent
from driftspan.trackers.robust._step import CALM_LEVEL, step_rows
from driftspan.trackers.robust._upkeep import prepare

_SUBSAMPLED_WIDTH = 16384
_MOST_AUTOMATIC_RANK = 64
_RANK_PATIENCE, _MOST_PATIENCE = 48, 48 * 64
# Rows that fit nothing at all become the new normal after this many refits.
_MOST_FALSE_ALARMS = 8
_WANDERING = 1.5


def start(
    rows: Array,
    window_rows: int,
    rank: int | None,
    half_life: float | None,
    center: bool,
    rng: np.random.Generator,
) -> RobustState:
    """The state after the warm-up."""
    scalars = np.zeros(1, SCALARS)
    clock = scalars[0]
    clock["center"], clock["chooses_rank"] = center, rank is None
    clock["chooses_memory"] = half_life is None
    clock["decay"] = 0.5 ** (1 / (half_life or np.inf))
    clock["stored"], clock["rank_patience"] = len(rows), _RANK_PATIENCE
    window = np.full((window_rows, rows.shape[1]), np.nan, rows.dtype)
    window[: len(rows)] = rows
    return from_batch(fit_batch(rows, rank, center, rng), window, scalars, rng)


def from_batch(
    fit: BatchFit, window: Array, scalars: Array, rng: np.random.Generator
) -> RobustState:
    """A state that knows nothing but this fit."""
    rank, features, clock = len(fit.loadings), fit.features, scalars[0]
    features[SCALE], features[EVIDENCE] = fit.scale, fit.evidence
    features[[GAINED, SQUARES, REFUSED, STREAK]] = 0
    features[SCALE_EVIDENCE] = np.maximum(0.5 * (fit.evidence - rank), 2)
    whitened = fit.loadings / np.where(fit.scale > 0, fit.scale, np.inf)
    # A trace of noise fills in the directions that the rows did not have.
    whitened = whitened + 1e-9 * gaussian(rng, whitened.shape, window.dtype) * (fit.scale > 0)
    columns, triangle = np.linalg.qr(whitened.T)
    covariance = triangle @ fit.covariance @ triangle.conj().T

    clock["memory"] = clock["age"] = fit.n_rows
    clock["wobble"] = 0.05 + 0.5 / np.sqrt(max(len(fit.mean) - rank, 1))
    for name in "suspicion", "suspect_rows", "false_alarms", "last_rank_step":
        clock[name] = 0
    scout = gaussian(rng, fit.mean.shape, window.dtype)
    return _assemble(columns.T, covariance, fit.mean, features, scout, window, scalars)


def as_batch(state: RobustState) -> BatchFit:
    """What a state has learnt, in the data's units."""
    features = state.features
    # A feature that was never observed has no scale, yet the loadings must stay independent.
    unit = np.maximum(features[SCALE], features[LEAST_SCALE]).astype(float)
    return BatchFit(
        mean=state.mean + state.basis[-1] * unit,
        loadings=state.basis[:-1] * unit,
        scale=features[SCALE],
        evidence=features[EVIDENCE] + features[GAINED],
        covariance=state.matrices[COVARIANCE, :-1, :-1],
        n_rows=float(state.scalars["memory"][0]),
        features=features,
    )


def restart(state: RobustState, rng: np.random.Generator) -> RobustState | None:
    """Start again from the latest rows, if they follow a pattern that the model lacks."""
    clock, rank = state.scalars[0], len(state.basis) - 1
    never_forgets = clock["decay"] == 1 and not clock["chooses_memory"]
    if never_forgets and clock["suspect_rows"] < clock["memory"]:
        clock["restart_patience"] = clock["memory"] + 1
        return None
    n_rows = min(clock["suspect_rows"], len(state.window))
    rows = state.window[np.arange(clock["stored"] - n_rows, clock["stored"]) % len(state.window)]
    if clock["lag"] > _WANDERING:
        return _widened(state, rows, rng)
    fit = fit_batch(rows, None if clock["chooses_rank"] else rank, bool(clock["center"]), rng)
    if clock["fitted_to_noise"] and np.mean(fit.scale < CALM_LEVEL * state.features[SCALE]) > 0.5:
        clock["fitted_to_noise"] = False
        return from_batch(fit, state.window, state.scalars, rng)
    is_new = _is_new(fit, state)
    if not is_new and clock["false_alarms"] < _MOST_FALSE_ALARMS:
        clock["false_alarms"] += 1
        clock["suspect_rows"] = 0
        return None
    clock["fitted_to_noise"] = not is_new
    # A new subspace does not make a sensor quieter, whatever a few calm rows suggest.
    old, features = state.features, fit.features
    features[LASTING] = old[LASTING]
    scale = np.where(fit.scale > 0, np.maximum(fit.scale, old[SCALE]), 0)
    restarted = from_batch(fit._replace(scale=scale), state.window, state.scalars, rng)
    features = restarted.features
    features[SCALE_EVIDENCE] = np.where(
        scale > fit.scale, old[SCALE_EVIDENCE], features[SCALE_EVIDENCE]
    )
    return restarted


def _widened(state: RobustState, rows: Array, rng: np.random.Generator) -> RobustState:
    """The same model with noise scales that let these rows in.

    On a stream that wanders however short the memory, a fit of a few rows would be out of date
    at once, and the restarts would never end.
    """
    judged = TrackResult.empty(len(rows), rows.shape[1], rows.dtype)
    step_rows(state, rows, judged.low_rank, judged.sparse, judged._stats, False)
    errors = np.nan_to_num(row_medians(np.abs(rows - judged.low_rank).T), posinf=0)
    fit = as_batch(state)
    scale = np.maximum(fit.scale, errors)
    fit.features[HIGH_SCALE] = np.maximum(fit.features[HIGH_SCALE], scale)
    return from_batch(fit._replace(scale=scale), state.window, state.scalars, rng)


def _is_new(fit: BatchFit, state: RobustState) -> bool:
    """Whether the fit holds more outside the present subspace than a fit to noise would."""
    scale = np.where(state.features[SCALE] > 0, state.features[SCALE], np.inf)
    common = np.maximum(scale, fit.scale)
    known = np.linalg.qr((state.basis[:-1] * (state.features[SCALE] / common)).T)[0]
    shift = np.where(fit.scale > 0, fit.mean - state.mean, 0)
    candidate = np.vstack([fit.loadings, shift]) / common
    outside = candidate - (candidate @ known.conj()) @ known.T
    chance = noise_edge(len(scale), max(float(np.median(fit.evidence)), 1.0))
    return bool(np.linalg.norm(outside) ** 2 > 2 * len(candidate) * chance)


def grow(state: RobustState, rng: np.random.Generator) -> RobustState | None:
    """Take the scout's direction into the basis, unless the rank is at its limit."""
    rank, n_features = len(state.basis) - 1, len(state.mean)
    clock = state.scalars[0]
    strength, clock["scout_power"] = clock["scout_power"], 0
    if rank >= min(n_features // 2, _MOST_AUTOMATIC_RANK):
        return None
    covariance = np.pad(state.matrices[COVARIANCE, :rank, :rank], (0, 1))
    covariance[rank, rank] = strength
    basis = np.vstack([state.basis[:rank], state.scout[DIRECTION]])
    return _with_rank(state, basis, covariance, +1, rng)


def shrink(state: RobustState, rng: np.random.Generator) -> RobustState | None:
    """Drop the directions that have carried nothing but noise of late."""
    rank, clock = len(state.basis) - 1, state.scalars[0]
    recent, covariance = state.matrices[RECENT], state.matrices[COVARIANCE, :rank, :rank]
    n_rows = recent[rank, rank].real or 1.0
    average, noise = recent[:rank, rank] / n_rows, clock["recent_noise"]
    powers, axes = np.linalg.eigh(recent[:rank, :rank] - n_rows * np.outer(average, average.conj()))
    forget_recent(state)
    covariance, average = axes.conj().T @ covariance @ axes, axes.conj().T @ average
    # A direction that is holding still far from its mean is resting, not gone.
    resting = np.abs(average) ** 2 > np.maximum(0.1 * covariance.diagonal().real, noise / n_rows)
    kept = (powers > max(noise, 1e-13 * powers[-1])) | resting
    kept[-1] = True
    if kept.all():
        return None
    basis = axes.T @ state.basis[:rank]
    state.mean[:] += average[~kept] @ basis[~kept] * state.features[SCALE]
    return _with_rank(state, basis[kept], covariance[np.ix_(kept, kept)], -1, rng)


def _with_rank(
    state: RobustState, basis: Array, covariance: Array, step: int, rng: np.random.Generator
) -> RobustState:
    clock = state.scalars[0]
    if clock["last_rank_step"] == -step:  # Each reversal makes the next decision slower.
        clock["rank_patience"] = min(2 * clock["rank_patience"], _MOST_PATIENCE)
    clock["last_rank_step"] = step
    scout = gaussian(rng, state.mean.shape, state.basis.dtype)
    return _assemble(
        basis, covariance, state.mean, state.features, scout, state.window, state.scalars
    )


def _assemble(
    basis: Array,
    covariance: Array,
    mean: Array,
    features: Array,
    scout: Array,
    window: Array,
    scalars: Array,
) -> RobustState:
    (rank, n_features), dtype, clock = basis.shape, window.dtype, scalars[0]
    matrices = np.zeros((N_MATRICES, rank + 1, rank + 1), double(dtype))
    matrices[COVARIANCE, :rank, :rank] = covariance
    matrices[COVARIANCE, rank, rank] = clock["center"]
    extended = np.zeros((rank + 1, n_features), dtype)
    extended[:rank] = basis
    n_sampled = max(n_features // 256 * 32, 4096) if n_features >= _SUBSAMPLED_WIDTH else 0
    features[ENERGY] = clock["horizon"] = clock["energy"] = clock["basis_energy"] = 0
    for name in "scout_rows", "scout_power", "scout_noise", "recent_rows", "recent_noise":
        clock[name] = 0
    clock["restart_patience"] = min(max(48, 6 * (rank + 1)), len(window))
    state = RobustState(
        basis=aligned(extended),
        anchor=np.empty_like(extended),
        momentum=np.zeros_like(extended),
        mean=mean,
        features=aligned(features),
        matrices=matrices,
        scout=np.array([scout / np.linalg.norm(scout), 0 * scout], dtype),
        window=window,
        sample=np.zeros(n_sampled, np.int64),
        sample_basis=np.zeros((rank + 1, n_sampled), dtype),
        scalars=scalars,
    )
    prepare(state)
    return state
