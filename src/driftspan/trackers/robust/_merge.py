"""Combining trackers that each learnt one shard of a data set."""

from collections.abc import Sequence

import numpy as np

from driftspan._types import Array
from driftspan.metrics import subspace_error
from driftspan.trackers.robust._batch import BatchFit, row_centres

# A shard this many times farther from the others than is usual is left out.
_OUTLYING = 3.0


def merge_fits(fits: Sequence[BatchFit]) -> BatchFit:
    """The PCA of the shards' pooled means and covariances, without the shards that disagree."""
    fits = _agreeing(fits)
    scales = np.array([fit.scale for fit in fits], float)
    evidence = np.array([fit.evidence for fit in fits], float)
    shares = (evidence + 1e-9) * (scales > 0)
    shares /= np.maximum(shares.sum(axis=0), 1e-300)
    scale = np.sqrt((shares * scales**2).sum(axis=0))
    mean = (shares * [fit.mean for fit in fits]).sum(axis=0)

    n_rows, pieces = sum(fit.n_rows for fit in fits), []
    for fit in fits:
        powers, axes = np.linalg.eigh(fit.covariance)
        spread = (axes * np.sqrt(np.maximum(powers, 0))).T @ fit.loadings
        shift = np.where(fit.scale > 0, fit.mean - mean, 0)
        pieces.append(np.sqrt(fit.n_rows / n_rows) * np.vstack([spread, shift]))
    whitened = np.vstack(pieces) / np.where(scale > 0, scale, np.inf)
    _, sizes, directions = np.linalg.svd(whitened, full_matrices=False)
    rank = sorted(len(fit.loadings) for fit in fits)[len(fits) // 2]

    loadings, covariance = directions[:rank] * scale, np.diag(sizes[:rank] ** 2)
    return BatchFit(mean, loadings, scale, evidence.sum(axis=0), covariance, n_rows)


def _agreeing(fits: Sequence[BatchFit]) -> list[BatchFit]:
    """The shards whose subspace and mean both lie near those of the majority."""
    if len(fits) < 3:
        return list(fits)
    scales = np.array([fit.scale for fit in fits])
    seen_by_most = (scales > 0).mean(axis=0) > 0.5
    unit = np.where(seen_by_most, np.median(scales, axis=0), np.inf)
    spans = [fit.loadings / unit for fit in fits]
    # A handful of referees keeps the cost linear in the number of shards.
    referees = spans[:: max(1, len(spans) // 15)]
    tilt = np.array([np.median([_distance(span, other) for other in referees]) for span in spans])

    consensus = np.linalg.qr(spans[int(tilt.argmin())].T)[0]
    means = np.array([fit.mean for fit in fits]) / unit
    shifts = np.where(scales > 0, means - row_centres(means.T), 0)
    offset = np.linalg.norm(shifts - shifts @ consensus.conj() @ consensus.T, axis=1)
    agrees = _is_usual(tilt, 1e-6) & _is_usual(offset, 1.0)
    return [fit for fit, keep in zip(fits, agrees, strict=True) if keep] or list(fits)


def _distance(first: Array, second: Array) -> float:
    return subspace_error(first, second) if first.any() and second.any() else np.sqrt(2)


def _is_usual(distances: Array, negligible: float) -> Array:
    usual: Array = distances <= max(_OUTLYING * float(np.median(distances)), negligible)
    return usual
