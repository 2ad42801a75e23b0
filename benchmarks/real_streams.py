"""RobustTracker on real streams."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.decomposition import IncrementalPCA

import driftspan as ds
from benchmarks._harness import Table
from benchmarks._real_tables import standardised, streams, with_errors
from driftspan._types import Array

BATCH_ROWS = 50


def run(data: Path | None) -> Iterator[Table]:
    methods: dict[str, Callable[[Array, int], Array]] = {
        "**RobustTracker()**": lambda X, rank: ds.RobustTracker().track(X).low_rank,
        "last reading": lambda X, rank: _past(X).to_numpy(),
        "median of the last 3": lambda X, rank: _past(X).rolling(3).median().to_numpy(),
        "IncrementalPCA": _incremental_pca,
    }
    table = Table(
        "Hidden cells",
        "The first 3000 rows, with a fifth of the cells hidden. Root mean square error in each "
        "sensor's deviations from row 200 on, so 1 is as good as the mean. Each entry is clean / "
        "dirty; dirty has 5% of the cells 3 to 10 deviations off, and 5% of the rows replaced by "
        "noise of 3 deviations. IncrementalPCA gets a rank, and fills by its conditional mean.",
        ["stream", *methods],
    )
    for title, group in streams(data).items():
        errors = np.array(
            [[_errors(m, *each) for m in methods.values()] for each in group.values()]
        )
        for name, row in zip(group, errors, strict=True):
            table.add(name, *map(_pair, row))
        if len(group) > 1:
            table.add(f"**{title} group, geometric mean**", *map(_pair, gmean(errors, axis=0)))
    yield table


def _pair(errors: Array) -> str:
    return f"{errors[0]:.2f} / {errors[1]:.2f}"


def _errors(fill: Callable[[Array, int], Array], X: Array, rank: int) -> list[float]:
    X = np.asarray(X[:3000], float)
    X = X[:, (np.isnan(X).mean(axis=0) < 0.5) & (np.nanstd(X, axis=0) > 1e-6)]
    X, errors = standardised(X[np.isnan(X).mean(axis=1) < 0.5]), []
    for share in 0, 0.05:
        seen, hidden = with_errors(X, cells=share, rows=share, missing=0.2)
        misses = np.nan_to_num(fill(seen, rank)) - X
        errors.append(float(np.sqrt(np.mean(misses[200:][hidden[200:]] ** 2))))
    return errors


def _past(X: Array) -> pd.DataFrame:
    return pd.DataFrame(X).ffill().shift()


def _incremental_pca(X: Array, rank: int) -> Array:
    pca, filled = IncrementalPCA(rank), np.nan_to_num(X)
    pca.partial_fit(filled[:BATCH_ROWS])
    for start in range(BATCH_ROWS, len(X), BATCH_ROWS):
        loadings = pca.components_ * np.sqrt(pca.explained_variance_)[:, None]
        for row in range(start, min(start + BATCH_ROWS, len(X))):
            seen = ~np.isnan(X[row])
            part = loadings[:, seen]
            normal = part @ part.T + (pca.noise_variance_ + 1e-9) * np.eye(rank)
            weights = np.linalg.solve(normal, part @ (X[row] - pca.mean_)[seen])
            filled[row, ~seen] = (pca.mean_ + weights @ loadings)[~seen]
        if start + rank <= len(X):
            pca.partial_fit(filled[start : start + BATCH_ROWS])
    return filled
