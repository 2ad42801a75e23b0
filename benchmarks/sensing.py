"""Choosing measurements."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import driftspan as ds
from benchmarks._harness import Table, peak_megabytes, race
from driftspan._matrices import polar
from driftspan.baselines import GRASTA, PETRELS
from driftspan.datasets import make_stream
from driftspan.sensing import DESIGNS, improvement_bound
from tests.naive.grouse import Grouse

SETTINGS = (200, 5, 10), (200, 2, 5), (200, 5, 30)
LIMIT = 8000


def run(data: Path | None) -> Iterator[Table]:
    yield _convergence()
    yield _lemma()
    yield _drift()
    yield _variants()
    yield _speed()


def _truth(rng, rank, n_features, kind):
    basis = rng.standard_normal((rank, n_features))
    if kind == "blocks":
        basis *= np.arange(n_features) * rank // n_features == np.arange(rank)[:, None]
    elif kind == "sparse":
        basis *= rng.permutation(n_features) // 5 == np.arange(rank)[:, None]
    return polar(basis)


def _feed(sensor, X):
    for x in X:
        sensor.tell(sensor.ask() @ x)


def _similarities(sizes, design, seed, *, noise=0.0, kind="dense", every=4, make=None, **options):
    """The determinant similarity at the start and after every few samples, until it is 0.99."""
    (n_features, rank, _), rng = sizes, np.random.default_rng(seed)
    truth = _truth(rng, rank, n_features, kind)
    tracker = make and make(rank, random_state=seed)
    sensor = ds.ActiveSensor(*sizes, design, tracker=tracker, random_state=seed, **options)
    path = [np.linalg.det(sensor.components_ @ truth.T) ** 2]
    while path[-1] < 0.99 and sensor.n_samples_seen_ < LIMIT:
        X = rng.standard_normal((every, rank)) @ truth
        deviations = noise * np.linalg.norm(X, axis=1, keepdims=True) / np.sqrt(n_features)
        _feed(sensor, X + deviations * rng.standard_normal(X.shape))
        path.append(np.linalg.det(sensor.components_ @ truth.T) ** 2)
    return np.array(path)


def _needed(sizes, design, n_runs, **conditions):
    paths = [_similarities(sizes, design, seed, **conditions) for seed in range(n_runs)]
    counts = [4 * (len(path) - 1) if path[-1] >= 0.99 else np.inf for path in paths]
    median = np.median(counts)
    return int(median) if median < np.inf else f"over {LIMIT} ({np.isfinite(counts).sum()} did)"


def _convergence() -> Table:
    table = Table(
        "Samples until the subspace is learnt",
        "Samples until the determinant similarity reaches 0.99, checked at every fourth: the "
        "median of 21 runs for a random basis, 7 for the others, and 5 for `random`. Noise is "
        "added to x, at 2% of its norm. A block basis has one direction per block of features, and "
        "a sparse one five features per direction. No method can do with under d(n − d)/(m − d) "
        "samples for a random basis.",
        ["n, d, m", "Basis", "Noise", *DESIGNS, "Limit"],
    )
    for n, d, m in SETTINGS:
        for noise in 0.0, 0.02:
            counts = [
                _needed((n, d, m), design, 5 if design == "random" else 21, noise=noise)
                for design in DESIGNS
            ]
            table.add(f"{n}, {d}, {m}", "random", f"{noise:.0%}", *counts, d * (n - d) // (m - d))
    for kind in "blocks", "sparse":
        for noise in 0.0, 0.02:
            counts = [_needed(SETTINGS[0], x, 7, noise=noise, kind=kind) for x in DESIGNS[:3]]
            table.add("200, 5, 10", kind, f"{noise:.0%}", *counts, "", "")
    return table


def _lemma() -> Table:
    table = Table(
        "Improvement per step against Lemma 1",
        "The adaptive design's mean relative gain in similarity ζ per step, over the mean of the "
        "bound's, in 20 runs without noise. The bound promises an expected ratio of at least 1.",
        ["n, d, m", "ζ < 0.5", "0.5 ≤ ζ < 0.99"],
    )
    for sizes in SETTINGS:
        paths = [_similarities(sizes, "adaptive", seed, every=1) for seed in range(20)]
        before = np.concatenate([path[:-1] for path in paths])
        gain = np.concatenate([path[1:] for path in paths]) / before - 1
        bound = improvement_bound(*sizes, before) - 1
        ratios = [gain[part].mean() / bound[part].mean() for part in (before < 0.5, before >= 0.5)]
        table.add(str(sizes)[1:-1], *ratios)
    return table


def _drift() -> Table:
    table = Table(
        "Error under drift",
        "Each basis vector takes a random step of 0.001 at each sample. The mean subspace error at "
        "every 20th sample from 2000 to 4000; the noise is about 2% of the norm of x.",
        ["n, d, m", "Noise", *DESIGNS[:3]],
    )
    for n, d, m in SETTINGS:
        for noise in 0.0, 0.02:
            stream, means = make_stream(4000, n, d, noise=noise * np.sqrt(d / n), drift=0.001), []
            for design in DESIGNS[:3]:
                sensor, errors = ds.ActiveSensor(n, d, m, design), []
                _feed(sensor, stream.X[:2000])
                for end in range(2020, 4001, 20):
                    _feed(sensor, stream.X[end - 20 : end])
                    truth = stream.basis_at(end - 1)
                    errors.append(ds.metrics.subspace_error(sensor.components_, truth))
                means.append(float(np.mean(errors)))
            table.add(f"{n}, {d}, {m}", f"{noise:.0%}", *means)
    return table


def _variants() -> Table:
    table = Table(
        "Other trackers, and restricted measurements",
        "Samples until the similarity is 0.99 at (200, 5, 10) without noise: the median of three "
        "runs. The candidates are 400 Gaussian rows.",
        ["Variant", "random", "adaptive", "sweep"],
    )
    candidates = np.random.default_rng(100).standard_normal((400, 200))
    for name, options in {
        "the defaults": {},
        "`tracker=PETRELS(5)`": {"make": PETRELS},
        "`tracker=PETRELS(5, forgetting=0.8)`": {"make": partial(PETRELS, forgetting=0.8)},
        "`tracker=GRASTA(5)`": {"make": GRASTA},
        "`candidates=`": {"candidates": candidates},
    }.items():
        designs = ["random", "adaptive"] + ([] if "make" in options else ["sweep"])
        counts = [_needed(SETTINGS[0], design, 3, **options) for design in designs]
        table.add(name, *[*counts, ""][:3])
    return table


def _numpy_adaptive(twin, rng, n_measurements, X):
    for x in X:
        U = twin.U
        G = rng.standard_normal((len(U), n_measurements - U.shape[1]))
        A = np.hstack([U, (G - U @ (U.T @ G)) / np.sqrt(len(U) - U.shape[1])]).T
        twin.update(A @ x, A)


def _fresh_run(sizes, design, X):
    _feed(ds.ActiveSensor(*sizes, design), X)


def _speed() -> Table:
    table = Table(
        "Time and memory of the loop",
        "`ask`, `A @ x` and `tell` together, beside the paper's algorithm in NumPy: the median of "
        "three timings, taken in turns. Memory is the peak of a new sensor's first samples. A "
        "dense matrix of 50 × 100,000 takes 40 MB.",
        ["n, d, m", "Design", "µs per sample", "Peak MB"],
    )
    for (n, d, m), n_rows in ((200, 5, 10), 1000), ((100_000, 5, 50), 5):
        stream, label = make_stream(n_rows, n, d), f"{n}, {d}, {m}"
        sensors = [ds.ActiveSensor(n, d, m, design) for design in DESIGNS]
        twin, rng = Grouse(sensors[-1].components_.T), np.random.default_rng(0)
        jobs = [partial(_feed, sensor, stream.X) for sensor in sensors]
        *laps, literal = race(*jobs, partial(_numpy_adaptive, twin, rng, m, stream.X))
        for design, lap in zip(DESIGNS, laps, strict=True):
            peak = peak_megabytes(partial(_fresh_run, (n, d, m), design, stream.X[:5]))
            table.add(label, design, 1e6 * lap / n_rows, peak)
        table.add(label, "adaptive, in NumPy", 1e6 * literal / n_rows, "")
    return table
