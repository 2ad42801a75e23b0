"""Slow drift, which a model that keeps learning would otherwise take for normal."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.monitor._fit import quantile
from driftspan.state import snapshot_part

BASELINE_ROWS = 1000  # Fewer rows have not shown a sensor's range.
FAR = 8.0  # Deviations of single rows, by which the median of many rows must have moved.


@snapshot_part
class Baseline(NamedTuple):
    """How the sensors once agreed: with d = x - center, d ≈ d @ project @ expand."""

    columns: Array
    center: Array
    spread: Array
    project: Array
    expand: Array
    noise: Array

    def errors(self, X: Array) -> Array:
        """Each cell, less what its peers lead one to expect, in its spread."""
        D = (X[:, self.columns] - self.center) / self.spread
        D[np.isnan(D)] = 0
        errors: Array = D - D @ self.project @ self.expand
        return errors

    def worst(self, X: Array) -> tuple[int, float, float, float]:
        """The sensor that is furthest off in these rows: its column, reading, error, deviations."""
        errors = np.sort(self.errors(X), axis=0)[len(X) // 2]
        k = int(np.argmax(np.abs(errors) / self.noise))
        j = int(self.columns[k])
        error, size = errors[k] * self.spread[k], abs(errors[k]) / self.noise[k]
        return j, float(X[-1, j]), float(error), float(size)


def take_baseline(X: Array, watched: Array, rank: int | None) -> Baseline | None:
    """Of the `watched` columns that move. With a rank, through their principal subspace."""
    low, center, high = quantile(X[:: len(X) // 256 + 1], np.array([[0.02], [0.5], [0.98]]))
    columns = np.flatnonzero(watched & (high > low))
    if not len(columns):
        return None
    center, spread = center[columns], (high - low)[columns]
    D = np.nan_to_num((X[:, columns] - center) / spread)
    D = D[(np.abs(D) < 3).all(axis=1)] if rank is None else D.clip(-3, 3)
    if not len(D):
        return None
    center, D = center + D.mean(axis=0) * spread, D - D.mean(axis=0)
    if rank is None:
        eye = np.eye(len(columns))
        precision = np.linalg.inv(D.T @ D / len(D) + 1e-6 * eye)
        project, expand = eye - precision / precision.diagonal(), eye
    else:
        expand = np.linalg.qr(D.T @ np.linalg.eigh(D @ D.T)[1][:, -rank:])[0].T.copy()
        project = expand.T.copy()
    noise = np.sqrt(((D - D @ project @ expand) ** 2).mean(axis=0) + 1e-6)
    return Baseline(columns, center, spread, project, expand, noise)
