"""The sensor recordings, or simulated stand-ins, and the rules by which they are scored."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from driftspan._types import Array


class Series(NamedTuple):
    """`faulty` labels the last rows of X; each cause is (start, end, sensors) within those."""

    X: Array
    faulty: Array
    causes: tuple[tuple[int, int, list[int]], ...] = ()
    step_s: float = np.nan

    @property
    def times(self) -> Array | None:
        if np.isnan(self.step_s):
            return None
        return np.datetime64("2024-01-01") + np.arange(len(self.X)) * np.timedelta64(
            int(self.step_s), "s"
        )

    @property
    def n_unscored(self) -> int:
        return len(self.X) - len(self.faulty)


def simulate(n_rows: int, n_sensors: int, seed: int = 0) -> Array:
    """Four slow causes, mixed into the sensors, plus noise."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(seed)
    causes = lfilter([0.2], [1, -0.98], rng.standard_normal((n_rows, 4)), axis=0)
    X = causes @ rng.standard_normal((4, n_sensors))
    X += 0.2 * rng.standard_normal(X.shape)
    return X


def labelled_sets(data: Path | None) -> dict[str, list[Series]]:
    if data is None:
        return {"simulated": [_simulate_faults(seed) for seed in range(2)]}
    folder = data / "sensors"
    sets = {
        f"SKAB {name}": [_skab(path) for path in sorted((folder / "skab" / name).glob("*.csv"))]
        for name in ("valve1", "other")
    }
    return sets | {"SMD": [_smd(path) for path in sorted((folder / "smd").glob("*.npz"))]}


def further_sets(data: Path | None) -> dict[str, list[Series]]:
    """The sets that serve only to score detection."""
    folders = sorted((data / "sensors/faults").iterdir()) if data else []
    sets = {each.name: map(_faults, sorted(each.glob("*.npz"))) for each in folders}
    return {name: [s for s in group if s.faulty.any()] for name, group in sets.items()}


def gap_sets(data: Path | None, labelled: dict[str, list[Series]]) -> dict[str, list[Array]]:
    sets: dict[str, list[Array]] = {}
    if data is not None:
        folder = data / "sensors"
        air = pd.read_csv(folder / "air_quality.csv", sep=";", decimal=",", usecols=range(2, 15))
        motes = np.loadtxt(folder / "motes_light.dat")
        sets["air quality"] = [air.dropna(how="all").replace(-200, np.nan).to_numpy(float)]
        sets["metro"] = [np.load(folder / "metro.npy").astype(float)]
        sets["motes"] = [np.where(motes == 0, np.nan, motes)]
    for name, group in labelled.items():
        sets.setdefault(name.split()[0], []).extend(series.X for series in group)
    return sets


def hidden_cells(X: Array, outage_rows: int = 1) -> Array:
    """A fifth of the known cells from row 100 on, in runs of `outage_rows` for each sensor."""
    draws = np.random.default_rng(0).random((len(X) // outage_rows + 1, X.shape[1]))
    hidden = np.repeat(draws < 0.2, outage_rows, axis=0)[: len(X)] & ~np.isnan(X)
    hidden[:100] = False
    return hidden


def gap_score(X: Array, hidden: Array, filled: Array) -> float:
    """The mean over sensors of the mean absolute error, in that sensor's deviations."""
    errors = pd.DataFrame(np.abs(filled - X)).where(hidden).mean()
    spread = np.nanstd(X, axis=0)
    return float((errors / np.where(spread > 0, spread, np.nan)).mean())


def _skab(path: Path) -> Series:
    table = pd.read_csv(path, sep=";", index_col=0)
    X = table.drop(columns=["anomaly", "changepoint"]).to_numpy(float)
    return Series(np.ascontiguousarray(X), table["anomaly"].to_numpy()[400:] > 0, step_s=1)


def _smd(path: Path) -> Series:
    causes = []
    for line in path.with_suffix(".blame.txt").read_text().split():
        rows, sensors = line.split(":")
        start, end = map(int, rows.split("-"))
        causes.append((start, end, [int(sensor) - 1 for sensor in sensors.split(",")]))
    with np.load(path) as arrays:
        X = np.vstack([arrays["train"], arrays["test"]]).astype(float)
        return Series(X, arrays["test_label"] > 0, tuple(causes), 60)


def _faults(path: Path) -> Series:
    with np.load(path) as arrays:
        X = np.vstack([arrays["train"], arrays["test"]]).astype(float)
        return Series(X, arrays["test_label"] > 0, step_s=float(arrays["step_s"]))


def _simulate_faults(seed: int) -> Series:
    X, rng = simulate(30_000, 38, seed), np.random.default_rng(seed)
    faulty, causes = np.zeros(10_000, bool), []
    for start in range(500, 10_000, 1000):
        end, sensors = start + int(rng.integers(10, 100)), rng.choice(38, 2, replace=False)
        X[20_000 + start : 20_000 + end, sensors] += rng.uniform(0.4, 1.5)
        faulty[start:end] = True
        causes.append((start, end - 1, sensors.tolist()))
    return Series(X, faulty, tuple(causes))
