"""Monitoring sensor tables"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from river import anomaly, preprocessing
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import driftspan as ds
from benchmarks._harness import DRIFTSPAN, Table, race, watch_process
from benchmarks._sensor_data import (
    Series,
    gap_score,
    gap_sets,
    hidden_cells,
    labelled_sets,
    simulate,
)
from driftspan._types import Array

Sets = dict[str, list[Series]]


def run(data: Path | None) -> Iterator[Table]:
    sets = labelled_sets(data)
    servers = list(sets.values())[-1]
    with threadpool_limits(1):
        yield _detection(sets)
        yield _alarms(sets)
        yield _planted(servers)
        yield _gaps(gap_sets(data, sets))
        yield _speed(servers[0].X)
    yield _command()


def _monitor_scores(series: Series) -> Array:
    return ds.Monitor().track(series.X).score


def _monitor_scores_with_gaps(series: Series) -> Array:
    return ds.Monitor().track(np.where(hidden_cells(series.X), np.nan, series.X)).score


def _static_pca(series: Series) -> Array:
    Z = StandardScaler().fit(series.X[: series.n_unscored]).transform(series.X)
    pca = PCA(0.9).fit(Z[: series.n_unscored])
    coefficients = pca.transform(Z)
    inside = (coefficients**2 / pca.explained_variance_).sum(axis=1)
    off = ((Z - pca.inverse_transform(coefficients)) ** 2).sum(axis=1)
    return sum(part / part[: series.n_unscored].mean() for part in (inside, off))


def _incremental_pca(series: Series) -> Array:
    X, batch = series.X, 50 if len(series.X) < 5000 else 200
    scaler, pca, scores = StandardScaler(), IncrementalPCA(X.shape[1] // 4), np.zeros(len(X))
    for start in range(0, len(X), batch):
        rows = X[start : start + batch]
        if start:
            Z = scaler.transform(rows)
            residual = Z - pca.inverse_transform(pca.transform(Z))
            scores[start : start + batch] = (residual**2).sum(axis=1)
        if len(rows) == batch:
            pca.partial_fit(scaler.partial_fit(rows).transform(rows))
    return scores


def _river(series: Series) -> Array:
    return np.array(_through_river(_as_dicts(series.X), scaled=True))


def _as_dicts(X: Array) -> list[dict[int, float]]:
    return [dict(enumerate(row)) for row in X.tolist()]


def _through_river(rows: list[dict[int, float]], *, scaled: bool) -> list[float]:
    model, scores = anomaly.HalfSpaceTrees(seed=0), []
    if scaled:
        model = preprocessing.MinMaxScaler() | model
    for row in rows:
        scores.append(model.score_one(row))
        model.learn_one(row)
    return scores


def _detection(sets: Sets) -> Table:
    table = Table(
        "Detection",
        "Average precision without point adjustment, each row scored before it is learnt; the mean "
        "over each set's series, then over the sets. Static PCA (90% of the variance, T² + Q) is "
        "fitted to the unscored first rows. IncrementalPCA scores standardised batches by their "
        "residual at a quarter of the full rank. River has a MinMaxScaler in front.",
        ["Method", *sets, "Mean"],
    )
    methods: dict[str, Callable[[Series], Array]] = {
        "Monitor": _monitor_scores,
        "Monitor, 20% of the cells hidden": _monitor_scores_with_gaps,
        "scikit-learn PCA, static": _static_pca,
        "scikit-learn IncrementalPCA": _incremental_pca,
        "River HalfSpaceTrees": _river,
    }
    for name, scores in methods.items():
        means = [
            np.mean([average_precision_score(s.faulty, scores(s)[s.n_unscored :]) for s in group])
            for group in sets.values()
        ]
        table.add(name, *means, np.mean(means))
    return table


def _alarms(sets: Sets) -> Table:
    table = Table(
        "Alarms and blame",
        "Asked for 1% false alarms; means over each set's series. The top sensor has the highest "
        "blame summed over a labelled event. Gaussian data is 10,000 independent rows of rank 4 "
        "plus noise.",
        ["Data", "False alarms", "Faulty rows in alarm", "Top sensor is labelled", "Best constant"],
    )
    for name, group in sets.items():
        rates, hits, constant = [], [], Counter[int]()
        for series in group:
            result = ds.Monitor().track(series.X)
            alarm, blame = result.alarm[series.n_unscored :], result.blame[series.n_unscored :]
            rates.append([alarm[~series.faulty].mean(), alarm[series.faulty].mean()])
            for start, end, sensors in series.causes:
                hits.append(blame[start : end + 1].sum(axis=0).argmax() in sensors)
                constant.update(sensors)
        shares = [np.mean(hits), max(constant.values()) / len(hits)] if hits else []
        cells = [f"{share:.1%}" for share in (*np.mean(rates, axis=0), *shares)]
        table.add(name, *cells, *["–"] * (4 - len(cells)))
    for width in (8, 38, 500):
        result = ds.Monitor().track(ds.datasets.make_stream(10_000, width, 4, noise=0.1).X)
        rate = result.alarm[result.ready].mean()
        table.add(f"Gaussian, {width} sensors", f"{rate:.1%}", "–", "–", "–")
    return table


def _planted(servers: list[Series]) -> Table:
    table = Table(
        "Planted faults",
        "Faults of 300 rows, planted in the unlabelled first rows of each 38-sensor series, with "
        "three draws of busy sensors for each. A shift adds 6 deviations to two sensors at rows "
        "10,000 and 15,000. Found means that an event there names a planted sensor first.",
        ["Fault", "Found", "Rows in alarm"],
    )
    outcomes: dict[str, list[tuple[bool, float]]] = {}
    rng = np.random.default_rng(0)
    for series in servers * 3:
        X = series.X[:19_000].copy()
        busy = np.flatnonzero((np.diff(X, axis=0) != 0).mean(axis=0) > 0.9)
        *shifted, stuck = rng.choice(busy, 3, replace=False)
        shift = 6 * X[:, shifted].std(axis=0)
        X[10_000:10_300, shifted] += shift
        X[15_000:15_300, shifted] += shift
        X[18_000:18_300, stuck] = X[18_000, stuck]
        result = ds.Monitor().track(X)
        for name, start, sensors in (
            ("Shift, first visit", 10_000, shifted),
            ("Shift, second visit", 15_000, shifted),
            ("Stuck sensor", 18_000, [stuck]),
        ):
            events = [e for e in result.events if e.start < start + 300 and e.end >= start]
            found = any(event.sensors[0] in sensors for event in events)
            outcomes.setdefault(name, []).append((found, result.alarm[start : start + 300].mean()))
    for name, trials in outcomes.items():
        found, covered = np.sum(trials, axis=0)
        table.add(name, f"{found:.0f} of {len(trials)}", f"{covered / len(trials):.0%}")
    return table


def _gaps(sets: dict[str, list[Array]]) -> Table:
    table = Table(
        "Filling gaps",
        "From row 100 on, 20% of the known cells are hidden, singly or in outages of 50 rows, and "
        "filled causally. Mean absolute error over each sensor's deviation; lower is better.",
        ["Gaps", "Method", *sets, "Mean"],
    )
    fillers: dict[str, Callable[[Array], Array]] = {
        "Monitor": lambda X: ds.Monitor().track(X).filled,
        "forward fill": lambda X: pd.DataFrame(X).ffill().to_numpy(),
    }
    for kind, length in (("random", 1), ("outages", 50)):
        for name, fill in fillers.items():
            means = []
            for group in sets.values():
                masked = [(X, hidden_cells(X, length)) for X in group]
                scores = [gap_score(X, h, fill(np.where(h, np.nan, X))) for X, h in masked]
                means.append(np.mean(scores))
            table.add(kind, name, *means, np.mean(means))
    return table


def _speed(X: Array) -> Table:
    table = Table(
        "Speed of Monitor",
        "One thread, from a new model, with scores, alarms, blame, events, filling and cleaning. "
        "River's HalfSpaceTrees only scores and learns, on dicts made beforehand; it needs its "
        "MinMaxScaler unless the data already lies in [0, 1].",
        ["Input", "Rows a second", "× River with scaler", "× River without"],
    )
    wide, rows = simulate(1000, 5000), _as_dicts(X[:10_000])
    gappy = np.where(hidden_cells(X), np.nan, X)

    def row_by_row() -> None:
        monitor = ds.Monitor()
        for row in X[:10_000]:
            monitor.update(row)

    def compare(peer_rows: list[dict[int, float]], cases: dict[str, tuple]) -> None:
        scaled, bare, *ours = race(
            lambda: _through_river(peer_rows, scaled=True),
            lambda: _through_river(peer_rows, scaled=False),
            *(job for _, job in cases.values()),
        )
        for (name, (n_rows, _)), seconds in zip(cases.items(), ours, strict=True):
            per_peer_row = seconds / n_rows * len(peer_rows)
            table.add(name, n_rows / seconds, scaled / per_peer_row, bare / per_peer_row)

    compare(
        rows,
        {
            f"track, {len(X):,} × 38": (len(X), lambda: ds.Monitor().track(X)),
            "track, with 20% missing": (len(X), lambda: ds.Monitor().track(gappy)),
            "track, 2,000 × 38": (2000, lambda: ds.Monitor().track(X[:2000])),
            "update, 10,000 × 38": (10_000, row_by_row),
        },
    )
    compare(
        _as_dicts(wide[:300]), {"track, 1,000 × 5,000": (1000, lambda: ds.Monitor().track(wide))}
    )
    return table


def _command() -> Table:
    table = Table(
        "The monitor command",
        "Wall time and peak resident memory of the whole process on simulated CSV files, with all "
        "outputs and the report, after the kernels have been compiled.",
        ["Rows", "Sensors", "Seconds", "Peak MB", "Report, kB"],
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for n_rows, width in ((2000, 38), (200_000, 38), (1_000_000, 38), (2000, 5000)):
            pl.DataFrame(simulate(n_rows, width)).write_csv(folder / "in.csv", float_precision=4)
            command = [*DRIFTSPAN, "monitor", folder / "in.csv", "-o", folder / "out", "--force"]
            seconds, megabytes = watch_process(command)
            size = (folder / "out/report.html").stat().st_size
            table.add(f"{n_rows:,}", width, seconds, megabytes, size / 1e3)
    return table
