"""GROUSE and the comparison trackers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import driftspan as ds
from benchmarks._harness import Table, race
from driftspan._matrices import random_basis
from driftspan.baselines import FAPI, GRASTA, PETRELS, OMoGMF, ReProCS
from driftspan.datasets import SCENARIOS, make_scenario, make_stream
from tests.naive import baselines as naive
from tests.naive.grouse import Grouse

# Features, rank, and the rows in one timing.
SIZES = (10, 2, 400), (100, 4, 400), (1000, 10, 100), (20_000, 5, 20)


def run(data: Path | None) -> Iterator[Table]:
    yield _speed()
    yield _accuracy()


def _pairs(training, rank):
    """Each tracker and its twin, from the same start."""
    start = random_basis(np.random.default_rng(1), rank, training.shape[1], training.dtype)
    yield "GROUSE, greedy", ds.GROUSE(rank, step="greedy", init=start), Grouse(start.T)
    yield "GROUSE", ds.GROUSE(rank, init=start), Grouse(start.T)
    yield "GRASTA", GRASTA(rank, init=start), naive.Grasta(start.T)
    yield "PETRELS", PETRELS(rank, init=start), naive.Petrels(start.T)
    yield "FAPI", FAPI(rank, init=start), naive.Fapi(start.T)
    yield "OMoGMF", OMoGMF(rank, warmup=50).fit(training), naive.Omogmf(training, rank)
    yield "ReProCS", ReProCS(rank, warmup=50).fit(training), naive.Reprocs(training, rank)


def _row_by_row(model, X):
    for x in X:
        model.update(x)


def _speed() -> Table:
    table = Table(
        "Speed against NumPy",
        "Microseconds per row on a float64 stream with 2% outlying cells, after training: the "
        "median of five timings, taken in turns. The twin is the literal NumPy version in "
        "`tests/naive/`, which computes no scores; GROUSE's twin always steps greedily.",
        ["Features", "Rank", "Tracker", "Twin", "`track`", "`update`", "Twin / `track`"],
    )
    for n_features, rank, n_rows in SIZES:
        stream = make_stream(50 + n_rows, n_features, rank, outlier_cells=0.02)
        X = stream.X[50:]
        for name, tracker, twin in _pairs(stream.clean[:50], rank):
            seconds = race(
                partial(_row_by_row, twin, X),
                partial(tracker.track, X),
                partial(_row_by_row, tracker, X),
                repeats=5,
            )
            micros = [1e6 * lap / n_rows for lap in seconds]
            table.add(n_features, rank, name, *micros, seconds[0] / seconds[1])
    return table


def _accuracy() -> Table:
    trackers = {
        "RobustTracker": ds.RobustTracker(4),
        "GROUSE": ds.GROUSE(4),
        "GROUSE, greedy": ds.GROUSE(4, step="greedy"),
        **{make.__name__: make(4) for make in (GRASTA, PETRELS, FAPI, OMoGMF)},
        "ReProCS": ReProCS(4, energy=1),
    }
    table = Table(
        "Subspace error of the comparison trackers",
        "The seven scenarios of `driftspan.datasets` (1500 rows, 100 features, rank 4): the mean "
        "error at every 50th row from 1000 on, over three seeds. All use their defaults, except "
        "that ReProCS keeps four directions. Its training rows are as corrupted as the rest, which "
        "it is not made for. A dash means that the tracker takes no gaps.",
        ["Tracker", *SCENARIOS],
    )
    streams = [[make_scenario(name, random_state=seed) for seed in range(3)] for name in SCENARIOS]
    for name, tracker in trackers.items():
        table.add(name, *(_mean_error(tracker, seeds) for seeds in streams))
    return table


def _mean_error(tracker, streams):
    if np.isnan(streams[0].X).any() and not tracker.__sklearn_tags__().input_tags.allow_nan:
        return "–"
    errors = []
    for stream in streams:
        tracker.fit(stream.X[:950])
        for end in range(1000, 1501, 50):
            components = tracker.partial_fit(stream.X[end - 50 : end]).components_
            errors.append(ds.metrics.subspace_error(components, stream.basis_at(end - 1)))
    return float(np.mean(errors))
