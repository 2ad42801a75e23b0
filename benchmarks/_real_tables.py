"""Real tables for the core, and the errors that are planted in them."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

from benchmarks._sensor_data import gap_sets, simulate
from driftspan._types import Array

Ranked = dict[str, tuple[Array, int]]


def streams(data: Path | None) -> dict[str, Ranked]:
    """Rows in order of time, each set with a rank for the methods that need one, by group."""
    if data is None:
        return {"first": {"simulated": (simulate(3000, 20), 4)}}
    sensors, gaps = data / "sensors", gap_sets(data, {})
    plant = np.load(sensors / "faults/tep/fault_01.npz")
    first = {
        "metro": (gaps["metro"][0], 5),
        "motes": (gaps["motes"][0], 5),
        "air quality": (np.delete(gaps["air quality"][0], 2, axis=1), 3),
        "SMD 1-6": (np.load(sensors / "smd/machine-1-6.npz")["train"], 5),
        "Tennessee Eastman": (np.vstack([plant["train"], plant["test"][:960]]), 10),
        "lobby": (_coarse_video(data / "video/lobby.mp4", 8)[::3], 5),
    }
    second = {"highway": (_coarse_video(data / "video/highway.mp4", 20), 5)}
    for name in "cranfield", "gecco", "jumpstarter", "bgp", "hydraulic", "wind":
        arrays = np.load(sorted((sensors / "faults" / name).glob("*.npz"))[-1])
        X = np.vstack([arrays["train"], arrays["test"]])
        second[name] = X, min(3, X.shape[1] // 2)

    rigs = [pd.read_csv(path, sep=";") for path in sorted(sensors.glob("skab/other/*.csv"))[:3]]
    second["SKAB"] = pd.concat(rigs).iloc[:, 1:9].to_numpy(), 3
    arrays = {
        path.stem.replace("_", " "): np.load(path) for path in sorted(data.glob("unseen/*.npy"))
    }
    unseen = {name: (X, min(5, X.shape[1] // 3)) for name, X in arrays.items()}
    return {"first": first, "second": second} | ({"unseen": unseen} if unseen else {})


def tables(data: Path | None) -> dict[str, Ranked]:
    """The same, with scikit-learn's small tables in the first group."""
    groups = streams(data)
    bundled = {
        "digits": (datasets.load_digits().data, 10),
        "wine": (datasets.load_wine().data, 3),
        "cancer": (datasets.load_breast_cancer().data, 5),
        "diabetes": (datasets.load_diabetes(scaled=False).data, 4),
    }
    return groups | {"first": groups["first"] | bundled}


def _coarse_video(path: Path, cell_px: int) -> Array:
    import av

    with av.open(str(path)) as clip:
        frames = np.array([frame.to_ndarray(format="gray") for frame in clip.decode(video=0)])
    cells = frames.reshape(len(frames), -1, cell_px, frames.shape[2] // cell_px, cell_px)
    return cells.mean(axis=(2, 4)).reshape(len(frames), -1)


def standardised(X: Array) -> Array:
    return (X - np.nanmean(X, axis=0)) / np.nanstd(X, axis=0)


def with_errors(
    X: Array, cells: float = 0, rows: float = 0, cluster: float = 0, missing: float = 0
) -> tuple[Array, Array]:
    """A spoilt copy, and the hidden cells of the rows that were not replaced."""
    rng, centre, spread = np.random.default_rng(0), np.nanmean(X, axis=0), np.nanstd(X, axis=0)
    errors = rng.choice([-1, 1], X.shape) * rng.uniform(3, 10, X.shape) * spread
    spoilt = X + errors * (rng.random(X.shape) < cells)
    lot, noise = rng.permutation(len(X)) / len(X), rng.standard_normal(X.shape)
    corner = 2 * rng.choice([-1, 1], X.shape[1])
    spoilt[lot < rows + cluster] = (centre + spread * (corner + 0.1 * noise))[lot < rows + cluster]
    spoilt[lot < rows] = (centre + 3 * spread * noise)[lot < rows]
    hidden = (rng.random(X.shape) < missing) & ~np.isnan(X)
    spoilt[hidden] = np.nan
    return spoilt, hidden & (lot >= rows + cluster)[:, None]


def shuffled_split(X: Array) -> tuple[Array, Array]:
    """Up to 600 complete rows to fit and 1000 to test, without the columns that hardly vary."""
    X = np.asarray(X, float)[:, np.isnan(X).mean(axis=0) < 0.25]
    X = np.random.default_rng(0).permutation(X[~np.isnan(X).any(axis=1)])
    count = min(600, 7 * len(X) // 10)
    X = X[: count + 1000, X[:count].std(axis=0) > 1e-6 * np.abs(X[:count]).max(axis=0)]
    return X[:count], X[count:]
