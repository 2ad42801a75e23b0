"""L1 tracking and L1-PCA."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import driftspan as ds
from benchmarks._harness import Table, race
from driftspan.datasets import make_stream
from driftspan.metrics import subspace_error
from tests.naive.l1 import NaiveL1Tracker, brute_force_objective


def run(data: Path | None) -> Iterator[Table]:
    speed = Table(
        "L1Tracker against NumPy",
        "Microseconds per row, noise 0.02. The peer is the vectorised transcription in "
        "`tests/naive/l1.py`, with one batched SVD over all flips. `track` includes the warm-up.",
        ["features, rank, window", "outlying rows", "NumPy", "`track`", "times faster", "`update`"],
    )
    for size in (100, 4, 20), (40, 2, 10), (20480, 1, 8):
        for outliers in 0.0, 0.3:
            speed.add(", ".join(map(str, size)), f"{outliers:.0%}", *_speeds(*size, outliers))
    yield speed

    accuracy = Table(
        "L1 accuracy",
        "100 features, rank 4, window 20, 30% outlying rows; median subspace error of 20 seeds.",
        ["case", "result"],
    )
    paper = {"noise": 0, "outlier_row_density": 0.5}
    accuracy.add("no noise, after 50 updates", _median_error(70, paper))
    accuracy.add("noise 0.02, 200 rows after a jump", _median_error(500, {"jump_at": 300}))
    accuracy.add("the same with `max_age=None`", _median_error(500, {"jump_at": 300}, max_age=None))
    cases = np.random.default_rng(1).standard_normal((100, 10, 4))
    found = [ds.L1PCA().fit(X).objective_ / brute_force_objective(X.T, 1) for X in cases]
    accuracy.add("`L1PCA()` optimal, of 100 Gaussian 10 × 4 cases", int(np.isclose(found, 1).sum()))
    yield accuracy

    long = Table(
        "L1PCA on long tables",
        "Seconds for `L1PCA(5).fit` on 50 features, with 10% outlying rows.",
        ["rows", "seconds"],
    )
    for n_rows in 10_000, 100_000:
        X = make_stream(n_rows, 50, 5, outlier_rows=0.1, random_state=7).X
        long.add(f"{n_rows:,}", *race(partial(ds.L1PCA(5).fit, X)))
    yield long


def _speeds(n_features: int, rank: int, window: int, outliers: float) -> list[float]:
    n_rows, n_naive = (5000, 100) if n_features < 1000 else (500, 20)
    X = make_stream(n_rows, n_features, rank, outlier_rows=outliers, random_state=7).X
    twin = NaiveL1Tracker(X[:window], rank, max_age=3 * window)
    single, unseen = ds.L1Tracker(rank, window=window).fit(X[:window]), iter(X[window:])

    def naive() -> None:
        for _ in range(n_naive):
            twin.update(next(unseen))

    def one_by_one() -> None:
        for x in X:
            single.update(x)

    times = race(naive, lambda: ds.L1Tracker(rank, window=window).track(X), one_by_one)
    peer, track, update = 1e6 * np.divide(times, [n_naive, n_rows, n_rows])
    return [peer, track, peer / track, update]


def _median_error(n_rows: int, troubles: dict, **options: object) -> float:
    streams = [make_stream(n_rows, outlier_rows=0.3, random_state=s, **troubles) for s in range(20)]
    fits = [ds.L1Tracker(4, **options).fit(stream.X).components_ for stream in streams]
    return np.median(
        [subspace_error(f, s.basis_at(-1)) for f, s in zip(fits, streams, strict=True)]
    )
