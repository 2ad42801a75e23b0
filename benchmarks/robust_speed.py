"""RobustTracker's speed."""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from hyperspy.learn import orpca
from sklearn.decomposition import IncrementalPCA
from threadpoolctl import threadpool_limits

import driftspan as ds
from benchmarks._harness import Table, peak_megabytes, race, seconds
from driftspan.datasets import make_stream

# Features, rank, rows, and the batch sizes from which IncrementalPCA's best is taken.
SIZES = [
    (100, 4, 30000, (100, 500, 2000, 5000, 20000)),
    (1000, 10, 4000, (16, 32, 64, 128)),
    (20000, 5, 800, (8, 16, 32)),
    (1000, 50, 10000, (64, 128, 256)),
]


def run(data: Path | None) -> Iterator[Table]:
    yield _against_peers()
    yield _short_streams()
    yield _threads()
    yield _widths()
    yield _interfaces()


def _against_peers() -> Table:
    table = Table(
        "Against IncrementalPCA and ORPCA",
        "Microseconds per row with 2% outlying cells, warm-up included. IncrementalPCA has its "
        "best batch size; `track` is set against its fit, transform and inverse transform, and "
        "`update` against its `partial_fit` on single rows. ORPCA is HyperSpy's.",
        ["features, rank", "call", "driftspan", "IncrementalPCA", "times faster", "ORPCA"],
    )
    for n_features, rank, n_rows, batch_sizes in SIZES:
        X = make_stream(n_rows, n_features, rank, outlier_cells=0.02, random_state=7).X
        for row in _race_peers(X, rank, batch_sizes):
            table.add(f"{n_features}, {rank}", *row)
    return table


def _race_peers(
    X: np.ndarray, rank: int, batch_sizes: tuple[int, ...], orpca_rows: int = 100
) -> Iterator[list]:
    peers = [IncrementalPCA(rank, batch_size=size) for size in batch_sizes]
    peer = min(peers, key=lambda candidate: seconds(partial(candidate.fit, X)))
    times = race(
        lambda: ds.RobustTracker(rank).fit(X),
        lambda: ds.RobustTracker().fit(X),
        lambda: ds.RobustTracker(rank).track(X),
        lambda: peer.fit(X),
        lambda: peer.inverse_transform(peer.transform(X)),
    )
    fit, automatic, track, peer_fit, peer_rebuild = 1e6 * np.divide(times, len(X))
    few = X[:100]
    online = ""
    if orpca_rows > rank * 2:
        with redirect_stderr(io.StringIO()):  # ORPCA draws a progress bar.
            [total] = race(partial(orpca, X[:orpca_rows].T, rank, random_state=0))
        online = 1e6 * total / orpca_rows
    yield ["`fit`", fit, peer_fit, peer_fit / fit, online]
    yield ["`fit`, rank chosen", automatic, peer_fit, peer_fit / automatic, ""]
    yield ["`track`", track, peer_fit + peer_rebuild, (peer_fit + peer_rebuild) / track, ""]

    tracker, many = ds.RobustTracker(rank).fit(X), X[:4000]
    times = race(
        partial(_each, tracker.update, many), partial(_each, peer.partial_fit, few[:, None])
    )
    update, peer_update = 1e6 * np.divide(times, [len(many), len(few)])
    yield ["`update`", update, peer_update, peer_update / update, ""]


def _each(call, rows: np.ndarray) -> None:
    for row in rows:
        call(row)


def _short_streams() -> Table:
    table = Table(
        "On 2,000 rows",
        "Times faster than IncrementalPCA, measured as above. The first fit counts for more here.",
        ["features, rank", "`fit`", "`track`"],
    )
    for n_features, rank, _, batch_sizes in SIZES:
        X = make_stream(2000, n_features, rank, outlier_cells=0.02, random_state=7).X
        fit, _, track = islice(_race_peers(X, rank, batch_sizes, orpca_rows=0), 3)
        table.add(f"{n_features}, {rank}", fit[3], track[3])
    return table


def _threads() -> Table:
    table = Table(
        "Threads",
        "Seconds for 256 rows of 200,000 features at rank 5, in float32 with 2% outlying cells.",
        ["call", "one thread", "two threads", "times faster"],
    )
    X = _wide_rows(256, 200_000)
    started = ds.RobustTracker(5).fit(X)

    def limited(call, n_threads: int) -> None:
        with threadpool_limits(n_threads):
            call(X)

    for name, call in ("`fit`", ds.RobustTracker(5).fit), ("`track`, warm", started.track):
        one, two = race(partial(limited, call, 1), partial(limited, call, 2))
        table.add(name, one, two, one / two)
    return table


def _wide_rows(n_rows: int, n_features: int) -> np.ndarray:
    rng = np.random.default_rng(7)
    X = rng.standard_normal((n_rows, n_features), np.float32) / 10
    X += rng.standard_normal((n_rows, 5), np.float32) @ rng.standard_normal((5, n_features), "f")
    X.flat[rng.integers(X.size, size=X.size // 50)] += 20
    return X


def _widths() -> Table:
    table = Table(
        "Cost by width",
        "`partial_fit` of a tracker that has seen the rows once, at rank 5 in float32 with 2% "
        "outlying cells.",
        ["features", "µs per row", "ns per cell"],
    )
    for n_features, n_rows in (100, 20000), (1000, 2000), (10**4, 500), (10**5, 128), (10**6, 32):
        X = _wide_rows(80 + n_rows, n_features)
        tracker = ds.RobustTracker(5).fit(X[:80])
        per_row = race(partial(tracker.partial_fit, X[80:]))[0] / n_rows
        table.add(f"{n_features:,}", 1e6 * per_row, 1e9 * per_row / n_features)
    return table


def _interfaces() -> Table:
    table = Table(
        "Other inputs, through every call",
        "Microseconds per row with the rank given, on 5000 rows of 200 features at rank 5 with 2% "
        "outlying cells unless stated. IncrementalPCA has batches of 200,000 cells, "
        "zeros for gaps, and no complex mode. Memory is the peak that `fit` allocates.",
        ["input", "`fit`", "`track`", "`decompose`", "`update`", "IncrementalPCA fit", "MB"],
    )
    cases = {
        "as stated": {},
        "ten times the rows": {"n_samples": 50000},
        "float32": {"dtype": np.float32},
        "complex": {"dtype": np.complex128},
        "60% missing": {"missing": 0.6},
        "20% outlying cells": {"outlier_cells": 0.2},
        "40% outlying rows": {"outlier_rows": 0.4},
        "pure noise": {"noise": 10.0},
        "1000 features, rank 50": {"n_samples": 3000, "n_features": 1000, "rank": 50},
    }
    for name, changes in cases.items():
        options = {"n_samples": 5000, "n_features": 200, "rank": 5, "outlier_cells": 0.02} | changes
        table.add(name, *_every_call(make_stream(**options, random_state=7).X, options["rank"]))
    return table


def _every_call(X: np.ndarray, rank: int) -> list:
    tracker, few = ds.RobustTracker(rank).fit(X), X[:1000]
    calls = tracker.fit, lambda X: ds.RobustTracker(rank).track(X), tracker.decompose
    times = race(*(partial(call, X) for call in calls), partial(_each, tracker.update, few))
    ours = 1e6 * np.divide(times, [len(X)] * 3 + [len(few)])
    peer = partial(IncrementalPCA(rank, batch_size=200_000 // X.shape[1]).fit, np.nan_to_num(X))
    peer_time = "" if np.iscomplexobj(X) else 1e6 * seconds(peer) / len(X)
    return [*ours, peer_time, peak_megabytes(partial(tracker.fit, X))]
