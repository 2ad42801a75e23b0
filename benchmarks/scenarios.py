"""Accuracy in the seven scenarios."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.decomposition import IncrementalPCA

import driftspan as ds
from benchmarks._harness import Table, seconds
from driftspan.baselines import FAPI, GRASTA, PETRELS, OMoGMF, ReProCS
from driftspan.datasets import SCENARIOS, Stream, make_scenario, make_stream
from driftspan.metrics import subspace_error

CHECKS = range(1000, 1501, 50)
GRIDS = {
    "IncrementalPCA": [partial(IncrementalPCA, 4)],
    "L1Tracker": [partial(ds.L1Tracker, 4, window=size) for size in (20, 40)],
    "GROUSE": [partial(ds.GROUSE, 4, step=rule) for rule in ("auto", "greedy", "constant")],
    "GRASTA": [partial(GRASTA, 4, step=step) for step in ("adaptive", 0.01, 0.03)],
    "PETRELS": [partial(PETRELS, 4, forgetting=rate) for rate in (0.95, 0.98, 0.999)],
    "FAPI": [partial(FAPI, 4, forgetting=rate) for rate in (0.95, 0.98, 0.999)],
    "ReProCS": [partial(ReProCS, 4, energy=energy) for energy in (0.95, 0.999)],
    "OMoGMF": [partial(OMoGMF, 4, forgetting=rate) for rate in (0.95, 0.98, 0.999)],
}


def run(data: Path | None) -> Iterator[Table]:
    yield _every_tracker()
    yield _sizes()
    yield _details()


def _follow(model, stream: Stream, units=1.0) -> tuple[float, float]:
    """Mean error at the checks, and microseconds per row."""
    X = stream.X * units
    if not model.__sklearn_tags__().input_tags.allow_nan:
        X = np.nan_to_num(X)
    elapsed, errors = 0.0, []
    for stop in range(50, len(X) + 1, 50):
        elapsed += seconds(partial(model.partial_fit, X[stop - 50 : stop]))
        if stop in CHECKS:
            errors.append(subspace_error(model.components_ / units, stream.basis_at(stop - 1)))
    return np.mean(errors), 1e6 * elapsed / len(X)


def _clairvoyant(name: str, stream: Stream) -> float:
    """The error of PCA on the clean rows since the jump, with the best forgetting factor."""
    clean, best = (stream.clean - stream.mean)[SCENARIOS[name].get("jump_at", 0) :], np.inf
    for factor in (0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 1) if "drift" in SCENARIOS[name] else (1,):
        errors = []
        for stop in CHECKS:
            rows = clean[: len(clean) - 1500 + stop][-int(12 / (1.000001 - factor)) :]
            weights, basis = factor ** np.arange(len(rows))[::-1], stream.basis_at(stop - 1)
            for _ in range(3):  # Subspace iteration; the eigenvalue gap is large.
                basis = np.linalg.qr(rows.T @ (weights[:, None] * (rows @ basis.T)))[0].T
            errors.append(subspace_error(basis, stream.basis_at(stop - 1)))
        best = min(best, np.mean(errors))
    return best


def _every_tracker() -> Table:
    table = Table(
        "Every tracker in every scenario",
        "1500 rows of 100 features, rank 4, noise 0.02; `driftspan.datasets.SCENARIOS` defines the "
        "troubles. Subspace error, averaged over every 50th row from 1000 on; median of 10 seeds. "
        "`RobustTracker()` gets no arguments. The others get the rank, zeros for gaps if they "
        "cannot take NaN, and in each scenario the best setting of a small grid on the first seed. "
        "The clairvoyant is PCA of the clean rows since the jump, with the true rank and mean and "
        "the best forgetting factor. Time is the median over all runs, in calls of 50 rows.",
        ["tracker", *SCENARIOS, "µs per row"],
    )
    streams = {name: [make_scenario(name, random_state=s) for s in range(10)] for name in SCENARIOS}
    limits = [np.median([_clairvoyant(name, s) for s in streams[name]]) for name in streams]
    table.add("clairvoyant", *limits, "")
    for label, grid in ({"**RobustTracker**": [ds.RobustTracker]} | GRIDS).items():
        runs = np.array([_best_of(grid, group) for group in streams.values()])
        table.add(label, *np.median(runs[..., 0], axis=1), np.median(runs[..., 1]))
    return table


def _best_of(grid: list[Callable], streams: list[Stream]) -> list[tuple[float, float]]:
    best = min(grid, key=lambda make: _follow(make(), streams[0])[0])
    return [_follow(best(), stream) for stream in streams]


def _sizes() -> Table:
    table = Table(
        "RobustTracker at other sizes and in other units",
        "Error as a multiple of the clairvoyant's, measured as above after undoing the units; "
        "median of 10 seeds, or of 3 at 2000 features. Every column has an offset of deviation 3.",
        ["features, rank", "units", *SCENARIOS, "runs with the right rank"],
    )
    own = "1e-3 to 1e3"
    for width, rank, units in [
        (40, 1, "1"),
        (40, 2, "1e-6"),
        (100, 4, own),
        (200, 10, "1e6"),
        (2000, 1, own),
        (2000, 10, "1"),
    ]:
        scale = np.logspace(-3, 3, width) if units == own else float(units)
        ratios, ranks = [], []
        for name in SCENARIOS:
            pairs = []
            for seed in range(100, 110 if width < 2000 else 103):
                stream = make_scenario(
                    name, n_features=width, rank=rank, offset=3, random_state=seed
                )
                tracker = ds.RobustTracker()
                pairs.append((_follow(tracker, stream, scale)[0], _clairvoyant(name, stream)))
                ranks.append(tracker.n_components_)
            ratios.append(np.divide(*np.median(pairs, axis=0)))
        table.add(f"{width}, {rank}", units, *ratios, f"{ranks.count(rank)} of {len(ranks)}")
    return table


def _details() -> Table:
    table = Table(
        "RobustTracker: jumps, marking and long runs",
        "The worst of 10 seeds. F1 leaves out the warm-up and planted errors under 6 deviations. "
        "The long run is one stream of fresh float32 rows, 20 features at rank 2 with an offset.",
        ["measure", "result"],
    )
    after_jump, scores = [], []
    for seed in range(10):
        stream = make_scenario("jump", random_state=seed)
        fitted = ds.RobustTracker().fit(stream.X[:800])
        after_jump.append(subspace_error(fitted.components_, stream.basis_at(-1)))
        stream = make_scenario("cells", random_state=seed)
        result, planted = ds.RobustTracker().track(stream.X), stream.outliers != 0
        scored = result.ready[:, None] & (~planted | (np.abs(stream.outliers) >= 0.12))
        found, planted = (result.sparse != 0)[scored], planted[scored]
        scores.append(2 * np.sum(found & planted) / (found.sum() + planted.sum()))
    table.add("error 100 rows after the jump", max(after_jump))
    table.add('F1 of `sparse` in "cells"', f"{min(scores):.4f}")

    truth, rng, tracker = (
        make_stream(1, 20, 2).basis_at(0),
        np.random.default_rng(1),
        ds.RobustTracker(),
    )
    for block in range(1, 1001):
        signal = rng.standard_normal((10000, 2)) @ truth + 10
        tracker.partial_fit(signal.astype("f") + 0.02 * rng.standard_normal(signal.shape, "f"))
        if block in (1, 1000):
            table.add(
                f"error after {block * 10000:,} rows", subspace_error(tracker.components_, truth)
            )
    gram = tracker.components_ @ tracker.components_.T
    table.add("departure from orthonormality then", float(np.abs(gram - np.eye(len(gram))).max()))
    return table
