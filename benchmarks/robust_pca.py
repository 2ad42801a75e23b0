"""RobustPCA."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from pyrpca import rpca_pcp_ialm
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.utils.validation import validate_data

import driftspan as ds
from benchmarks._harness import Table, race
from benchmarks._real_tables import shuffled_split, standardised, tables, with_errors
from driftspan._types import Array
from driftspan.datasets import make_stream

TROUBLES = {
    "clean": {},
    "cells": {"cells": 0.1},
    "rows": {"rows": 0.1, "cluster": 0.1},
    "missing": {"missing": 0.2},
    "all": {"cells": 0.05, "rows": 0.05, "cluster": 0.05, "missing": 0.2},
}


def run(data: Path | None) -> Iterator[Table]:
    groups = tables(data)
    with warnings.catch_warnings(action="ignore"):
        yield _subspaces(groups)
        yield _gaps(groups)
    yield _speed()


def _mean_filled(X: Array) -> Array:
    return np.where(np.isnan(X), np.nanmean(X, axis=0), X)


def _pursuit(X: Array) -> Array:
    return rpca_pcp_ialm(X, 1 / np.sqrt(max(X.shape)), verbose=False)[0]


def _axes(model) -> tuple[Array, Array]:
    return model.mean_, model.components_


def _robpca(X: Array, rank: int) -> tuple[Array, Array]:
    from robpy.pca import ROBPCA

    # robpy 0.0.6 calls a method that scikit-learn 1.7 turned into a function.
    BaseEstimator._validate_data = lambda self, X: validate_data(self, X)
    model = ROBPCA(n_components=rank, random_seed=0).fit(_mean_filled(X))
    return model.location_, np.linalg.qr(model.components_)[0].T


def _subspaces(groups: dict) -> Table:
    table = Table(
        "Components of real tables",
        "Squared distance of clean unseen rows from the subspace, over that for PCA of the clean "
        "training rows; the median over the tables, each raw and standardised. *Cells*: 10% are 3 "
        "to 10 deviations off. *Rows*: 10% are noise, and 10% a tight cluster. *Missing*: 20%. "
        "*All*: half of those errors, and the gaps. The peers get column means for gaps.",
        ["group", "method", *TROUBLES, "worst case"],
    )
    methods: dict[str, Callable] = {
        "**RobustPCA**": lambda X, rank: _axes(ds.RobustPCA(rank).fit(X)),
        "PCA": lambda X, rank: _axes(PCA(rank).fit(_mean_filled(X))),
        "pyrpca, then PCA": lambda X, rank: _axes(PCA(rank).fit(_pursuit(_mean_filled(X)))),
        "robpy's ROBPCA": _robpca,
    }
    for title, group in groups.items():
        for name, method in methods.items():
            ratios = np.array([row for each in group.values() for row in _ratios(method, *each)])
            if (n_failed := int(np.isnan(ratios).sum())) < ratios.size:
                label = f"{name} ({n_failed} of {ratios.size} fits fail)" if n_failed else name
                table.add(title, label, *np.nanmedian(ratios, axis=0), np.nanmax(ratios))
    return table


def _ratios(method: Callable, X: Array, rank: int) -> Iterator[Array]:
    train, test = shuffled_split(X)
    for unit in 1, train.std(axis=0):

        def lost(mean: Array, axes: Array, unit: Array = unit) -> float:
            centred = test / unit - mean
            return float(np.sum((centred - centred @ axes.T @ axes) ** 2))

        ratios, best = np.full(len(TROUBLES), np.nan), lost(*_axes(PCA(rank).fit(train / unit)))
        for index, trouble in enumerate(TROUBLES.values()):
            with suppress(ImportError, ValueError, np.linalg.LinAlgError):
                ratios[index] = lost(*method(with_errors(train / unit, **trouble)[0], rank)) / best
        yield ratios


def _gaps(groups: dict) -> Table:
    table = Table(
        "Filling gaps in real tables",
        "Root mean square error on a hidden fifth of the cells, in deviations; the mean over the "
        "tables. Dirty has 5% gross cells. IterativeImputer uses each column's 20 nearest.",
        ["group", "method", "clean", "dirty"],
    )
    imputer = IterativeImputer(max_iter=5, n_nearest_features=20, random_state=0)
    methods = {
        "**RobustPCA**": lambda X, rank: ds.RobustPCA(rank).fit(X).decompose(X).filled,
        "IterativeImputer": lambda X, rank: imputer.fit_transform(X),
    }
    for title, group in groups.items():
        for name, method in methods.items():
            errors = []
            for X, rank in group.values():
                X = standardised(shuffled_split(X)[0])
                for share in 0, 0.05:
                    seen, hidden = with_errors(X, cells=share, missing=0.2)
                    errors.append(np.sqrt(np.mean((method(seen, rank) - X)[hidden] ** 2)))
            table.add(title, name, *np.reshape(errors, (-1, 2)).mean(axis=0))
    return table


def _speed() -> Table:
    table = Table(
        "Exact recovery, and speed",
        "`RobustPCA()` is not given the rank. In the first two rows it runs `fit` and `decompose` "
        "against pyrpca, and the errors are relative ones of the low-rank part. In the others it "
        "runs `fit` against scikit-learn's PCA with its full SVD, on clean rows.",
        ["input", "seconds", "peer's seconds", "error", "peer's error"],
    )
    rng = np.random.default_rng(7)
    product = rng.standard_normal((300, 25)) @ rng.standard_normal((25, 300))
    spikes = (rng.random(product.shape) < 0.1) * rng.uniform(-50, 50, product.shape)
    scene = (1 + 0.2 * np.sin(np.arange(100) / 7))[:, None, None] * rng.random((32, 32))
    square = np.zeros_like(scene)
    for t, frame in enumerate(square):
        frame[t // 4 : t // 4 + 6, t // 4 : t // 4 + 6] = 1
    for name, truth, errors in [
        ("300 × 300, rank 25, 10% gross cells", product, spikes),
        ("a square over 100 noise-free frames", scene.reshape(100, -1), square.reshape(100, -1)),
    ]:
        X = truth + errors
        calls = (
            partial(lambda X: ds.RobustPCA().fit(X).decompose(X).low_rank, X),
            partial(_pursuit, X),
        )
        misses = [np.linalg.norm(call() - truth) / np.linalg.norm(truth) for call in calls]
        table.add(name, *race(*calls), *misses)
    dirty = {"outlier_cells": 0.05, "outlier_rows": 0.05, "missing": 0.1}
    for name, troubles in ("clean", {}), ("with errors and gaps", dirty):
        stream = make_stream(100_000, 50, 5, random_state=7, **troubles)
        peer = partial(PCA(5, svd_solver="full").fit, stream.clean)
        table.add(
            f"100,000 × 50, {name}", *race(partial(ds.RobustPCA().fit, stream.X), peer), "", ""
        )
    return table
