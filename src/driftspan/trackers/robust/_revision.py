"""The rare events in RobustTracker's life: a restart, and a change of rank."""

import numpy as np

from driftspan._matrices import noise_edge
from driftspan._types import Array
from driftspan.trackers.robust._assembly import (
    RANK_PATIENCE,
    from_fit,
    latest_rows,
    to_fit,
    with_basis,
)
from driftspan.trackers.robust._batch import BatchFit, fit_batch
from driftspan.trackers.robust._rows import CALM_LEVEL
from driftspan.trackers.robust._state import FEATURE, MATRIX, RobustState, RowState, tiled, untiled

_MOST_AUTOMATIC_RANK = 64
_MOST_PATIENCE = 64 * RANK_PATIENCE
# Rows that fit nothing at all become the new normal after this many refits.
_MOST_VAIN_REFITS = 8


def restart(state: RobustState, rng: np.random.Generator) -> RobustState | None:
    """Start again from the latest rows, if they follow a pattern that the model lacks."""
    rows, scalars = state.rows, state.rows.scalars[0]
    never_forgets = scalars["decay"] == 1 and not scalars["chooses_memory"]
    if never_forgets and scalars["suspect_rows"] < scalars["memory"]:
        scalars["restart_patience"] = scalars["memory"] + 1
        return None
    old = to_fit(rows)
    rank = None if scalars["chooses_rank"] else len(old.loadings)
    fit = fit_batch(latest_rows(rows, scalars["suspect_rows"]), rank, bool(scalars["center"]), rng)
    if scalars["fitted_to_noise"] and np.mean(fit.scale < CALM_LEVEL * old.scale) > 0.5:
        scalars["fitted_to_noise"] = False
        return from_fit(fit, rows.window, rows.scalars, rng, rows)
    is_new = _is_new(fit, old)
    if not is_new and scalars["n_vain_refits"] < _MOST_VAIN_REFITS:
        scalars["n_vain_refits"] += 1
        scalars["suspect_rows"] = 0
        return None
    scalars["fitted_to_noise"] = not is_new
    # A new subspace does not make a sensor quieter, whatever a few calm rows suggest.
    scale = np.where(fit.scale > 0, np.maximum(fit.scale, old.scale), 0)
    restarted = from_fit(fit._replace(scale=scale), rows.window, rows.scalars, rng, rows)
    is_old = tiled(scale > fit.scale, *rows.mean.shape)
    evidence = restarted.rows.features[:, FEATURE.scale_evidence]
    evidence[is_old] = rows.features[:, FEATURE.scale_evidence][is_old]
    return restarted


def _is_new(fit: BatchFit, old: BatchFit) -> bool:
    """Whether the fit holds more outside the old subspace than a fit to noise would."""
    unit = np.maximum(np.where(old.scale > 0, old.scale, np.inf), fit.scale)
    known = np.linalg.qr((old.loadings / unit).T)[0]
    candidate = np.vstack([fit.loadings, np.where(fit.scale > 0, fit.mean - old.mean, 0)]) / unit
    outside = candidate - (candidate @ known.conj()) @ known.T
    chance = noise_edge(len(unit), max(float(np.median(fit.evidence)), 1.0))
    return bool(np.linalg.norm(outside) ** 2 > 2 * len(candidate) * chance)


def grow(state: RobustState, rng: np.random.Generator) -> RobustState | None:
    """Take the candidate direction into the basis, unless the rank is at its limit."""
    rows, n_features = state.rows, state.rows.window.shape[1]
    rank = rows.basis.shape[1]
    if rank >= min(n_features // 2, _MOST_AUTOMATIC_RANK):
        return None
    covariance = np.pad(rows.matrices[MATRIX.covariance], (0, 1))
    covariance[rank, rank] = rows.scalars["candidate_strength"][0]
    basis = np.vstack([untiled(part, n_features) for part in (rows.basis, state.block.candidate)])
    return _with_rank(rows, basis, covariance, +1, rng)


def shrink(state: RobustState, rng: np.random.Generator) -> RobustState | None:
    """Drop the directions that have carried nothing but noise of late."""
    rows, recent, rank = state.rows, state.block.recent.copy(), state.rows.basis.shape[1]
    noise = rows.scalars["recent_noise"][0]
    state.block.recent[:] = rows.scalars[["recent_rows", "recent_noise"]] = 0
    n_rows = recent[rank, rank].real or 1.0
    average = recent[:rank, rank] / n_rows
    powers, axes = np.linalg.eigh(recent[:rank, :rank] - n_rows * np.outer(average, average.conj()))
    covariance = axes.conj().T @ rows.matrices[MATRIX.covariance] @ axes
    average = axes.conj().T @ average
    # A direction that is holding still far from its mean is resting, not gone.
    resting = np.abs(average) ** 2 > np.maximum(0.1 * covariance.diagonal().real, noise / n_rows)
    kept = (powers > max(noise, 1e-13 * powers[-1])) | resting
    kept[-1] = True
    if kept.all():
        return None
    basis = axes.T @ untiled(rows.basis, rows.window.shape[1])
    shift = tiled(average[~kept] @ basis[~kept], *rows.mean.shape)
    rows.mean[:] += shift * rows.features[:, FEATURE.scale]
    rows.readings[:] -= shift[:, None]
    return _with_rank(rows, basis[kept], covariance[np.ix_(kept, kept)], -1, rng)


def _with_rank(
    rows: RowState, basis: Array, covariance: Array, step: int, rng: np.random.Generator
) -> RobustState:
    scalars = rows.scalars[0]
    if scalars["last_rank_step"] == -step:  # Each reversal makes the next decision slower.
        scalars["rank_patience"] = min(2 * scalars["rank_patience"], _MOST_PATIENCE)
    scalars["last_rank_step"] = step
    return with_basis(rows, basis, covariance, rng)
