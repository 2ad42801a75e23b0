"""GROUSE and the comparison trackers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import driftspan as ds
from benchmarks._harness import Table, race
from driftspan._matrices import random_basis
from driftspan.baselines import FAPI, GRASTA, PETRELS, OMoGMF, ReProCS
from driftspan.datasets import make_stream
from tests.naive import baselines as naive
from tests.naive.grouse import Grouse

# Features, rank, and the rows in one timing.
SIZES = (10, 2, 400), (100, 4, 400), (1000, 10, 100), (20_000, 5, 20)


def run(data: Path | None) -> Iterator[Table]:
    yield _speed()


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
