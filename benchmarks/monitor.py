"""Monitoring sensor tables"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from river import anomaly, preprocessing
from scipy.signal import lfilter
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import driftspan as ds
from benchmarks._harness import DRIFTSPAN, Table, race, watch_process
from benchmarks._sensor_data import (
    Series,
    further_sets,
    gap_score,
    gap_sets,
    hidden_cells,
    labelled_sets,
    simulate,
)
from driftspan._types import Array
from driftspan.monitor import MonitorResult

Sets = dict[str, list[Series]]


def run(data: Path | None) -> Iterator[Table]:
    sets = labelled_sets(data)
    servers = list(sets.values())[-1]
    with threadpool_limits(1):
        every = sets | further_sets(data)
        yield _detection(every)
        yield _sound_data()
        yield _seldom_running()
        yield _blame(servers)
        if "tep" in every:
            yield _tennessee_eastman(every["tep"])
        yield _planted(servers)
        yield _gaps(gap_sets(data, sets))
        yield _speed(servers[0].X)
    yield _command()


def _learning(series: Series, first: int = 0) -> MonitorResult:
    times = None if series.times is None else series.times[first:]
    return ds.Monitor().track(series.X[first:], times=times)


def _trained(series: Series) -> Array:
    n, times = series.n_unscored, series.times
    before, after = (None, None) if times is None else (times[:n], times[n:])
    monitor = ds.Monitor().fit(series.X[:n], times=before)
    return monitor.decompose(series.X[n:], times=after).score


def _mahalanobis(series: Series) -> Array:
    X = pd.DataFrame(series.X).ffill().bfill().fillna(0).to_numpy()
    mean, spread = X[: series.n_unscored].mean(axis=0), X[: series.n_unscored].std(axis=0)
    is_constant = spread <= 1e-9 * np.maximum(np.abs(mean), 1e-3)
    Z = (X - mean) / np.where(is_constant, np.maximum(np.abs(mean), 1) / 100, spread)
    covariance = np.cov(Z[: series.n_unscored], rowvar=False)
    covariance += np.diag(covariance.diagonal() / 100 + 1e-4)
    distance = np.log((np.linalg.solve(covariance, Z.T).T * Z).mean(axis=1) + 1e-3)
    return pd.Series(distance).ewm(alpha=0.3, adjust=False).mean().to_numpy()


def _static_pca(series: Series) -> Array:
    X = pd.DataFrame(series.X).ffill().bfill().to_numpy()
    Z = StandardScaler().fit(X[: series.n_unscored]).transform(X)
    pca = PCA(0.9).fit(Z[: series.n_unscored])
    coefficients = pca.transform(Z)
    inside = (coefficients**2 / pca.explained_variance_).sum(axis=1)
    off = ((Z - pca.inverse_transform(coefficients)) ** 2).sum(axis=1)
    return sum(part / part[: series.n_unscored].mean() for part in (inside, off))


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
        "Average precision without point adjustment; means over each set's series. Learning, the "
        "monitor streams all rows, and is asked for 1% false alarms. What it accepts as normal is "
        "partly chance, so its figures are means of eight runs that begin 0 to 35 rows in. The "
        "others are fitted to the unscored first rows: the smoothed log Mahalanobis distance, and "
        "PCA (90% of the variance, T² + Q).",
        [
            "Set",
            "Learning",
            "Trained",
            "Mahalanobis",
            "PCA",
            "False alarms",
            "Faulty rows in alarm",
        ],
    )

    def figures(series: Series) -> list[float]:
        faulty = series.faulty
        runs = [_learning(series, first) for first in range(0, 40, 5)]
        scores = _trained(series), _mahalanobis(series), _static_pca(series)
        alarm = np.mean([run.alarm[-len(faulty) :] for run in runs], axis=0)

        def precision(score: Array) -> float:
            return float(average_precision_score(faulty, score[-len(faulty) :]))

        learning = np.mean([precision(run.score) for run in runs])
        return [learning, *map(precision, scores), alarm[~faulty].mean(), alarm[faulty].mean()]

    rows = {name: np.mean([figures(s) for s in group], axis=0) for name, group in sets.items()}
    every = list(rows.values())
    rows |= {"Mean": np.mean(every, axis=0), "Median": np.median(every, axis=0)}
    for name, row in rows.items():
        table.add(name, *row[:4], f"{row[4]:.1%}", f"{row[5]:.1%}")
    return table


def _learning_and_trained(X: Array | pd.DataFrame, n: int) -> tuple[MonitorResult, MonitorResult]:
    """The verdicts on the rest, after the first n rows have been streamed, or fitted."""
    learning, trained = ds.Monitor(), ds.Monitor().fit(X[:n]).freeze()
    learning.track(X[:n])
    return learning.track(X[n:]), trained.track(X[n:])


def _sound_data() -> Table:
    table = Table(
        "Sound data",
        "Asked for 1% false alarms. Three causes behind 10 sensors, a row every 5 minutes; 6,000 "
        "rows are streamed or fitted, and 20,000 more are judged. The range of the alarms and the "
        "sum of the events over five seeds.",
        ["Data", "Alarms, learning", "Events", "Alarms, trained", "Events"],
    )
    kinds = {
        "independent": (0, 0, 0),
        "autocorrelation 0.9": (0.9, 0, 0),
        "a daily season": (0, 2, 0),
        "three modes": (0, 0, 4),
        "all three": (0.9, 2, 4),
    }
    n = 26_000
    for name, (rho, daily, modes) in kinds.items():
        outcomes = []
        for rng in map(np.random.default_rng, range(5)):
            causes = lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(n, 3)), axis=0)
            X = causes @ rng.normal(size=(3, 10)) + rng.normal(0, 0.1, (n, 10))
            X += daily * np.sin(2 * np.pi * np.arange(n)[:, None] / 288 + rng.uniform(0, 6, 10))
            mode = np.repeat(np.arange(n) % 3, rng.integers(100, 500, n))[:n]
            X += modes * rng.normal(size=(3, 10))[mode]
            rows = pd.DataFrame(X, pd.date_range("2024-01-01", periods=n, freq="5min"))
            results = _learning_and_trained(rows, 6000)
            outcomes.append([(result.alarm.mean(), len(result.events)) for result in results])
        cells: list[object] = []
        for rates, events in np.transpose(outcomes, (1, 2, 0)):
            cells += f"{rates.min():.1%} to {rates.max():.1%}", int(events.sum())
        table.add(name, *cells)
    return table


def _seldom_running() -> Table:
    table = Table(
        "A machine that seldom runs",
        "Eight sensors that show only noise at rest, and two causes with an autocorrelation of 0.9 "
        "in runs of about 100 rows. Ten cycles are streamed or fitted, and twenty more are judged. "
        "The share of sound running rows in alarm, and the sum of the events, over five seeds.",
        ["Running", "Alarms, learning", "Events", "Alarms, trained", "Events"],
    )
    for share in 0.4, 0.15, 0.05, 0.02:
        outcomes = []
        for rng in map(np.random.default_rng, range(5)):
            spells = (rng.uniform(50, 150, (30, 2)) * (1 / share - 1, 1)).astype(int).ravel()
            runs, n = np.repeat(np.arange(60) % 2 > 0, spells), spells[:20].sum()
            causes = lfilter([np.sqrt(0.19)], [1, -0.9], rng.normal(size=(len(runs), 2)), axis=0)
            X = runs[:, None] * (rng.uniform(5, 15, 8) + causes @ rng.normal(size=(2, 8)))
            X += rng.normal(0, 0.1, X.shape)
            results = _learning_and_trained(X, n)
            outcomes.append([(r.alarm[runs[n:]].mean(), len(r.events)) for r in results])
        cells: list[object] = []
        for rates, events in np.transpose(outcomes, (1, 2, 0)):
            cells += f"{rates.mean():.1%}", int(events.sum())
        table.add(f"{share:.0%}", *cells)
    return table


def _blame(servers: list[Series]) -> Table:
    table = Table(
        "Blame",
        "How often the sensor with the highest blame, summed over a labelled event of the "
        "38-sensor series, is one of those labelled; and the best that one fixed sensor does.",
        ["Events", "Monitor", "Best constant"],
    )
    hits, constant = [], Counter[int]()
    for series in servers:
        blame = ds.Monitor().track(series.X).blame[series.n_unscored :]
        for start, end, sensors in series.causes:
            hits.append(blame[start : end + 1].sum(axis=0).argmax() in sensors)
            constant.update(sensors)
    table.add(len(hits), f"{np.mean(hits):.1%}", f"{max(constant.values()) / len(hits):.1%}")
    return table


def _tennessee_eastman(runs: list[Series]) -> Table:
    table = Table(
        "Tennessee Eastman",
        "Trained on 500 rows, with the threshold at the tenth-highest score of the 960 normal "
        "test rows. The share of faulty rows that are missed; mean of the 21 faults.",
        ["Monitor", "Mahalanobis", "PCA"],
    )
    missed = []
    for method in _trained, _mahalanobis, _static_pca:
        scored = [(method(run)[-len(run.faulty) :], run.faulty) for run in runs]
        missed.append(
            np.mean([(s[faulty] <= np.sort(s[:960])[-10]).mean() for s, faulty in scored])
        )
    table.add(*missed)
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
