"""Sample tables, and a way to compare folders of results."""

import numpy as np
import polars as pl

from driftspan.datasets import make_stream

SENSORS = [f"s{j}" for j in range(8)]


def sample(rows=400, seed=0, spikes=0.01, **troubles):
    """A frame with a time column and eight sensors."""
    values = make_stream(rows, 8, 2, outlier_cells=spikes, random_state=seed, **troubles).X.round(4)
    times = np.datetime64("2024-03-01T00:00") + np.arange(rows)
    return pl.DataFrame({"time": times.astype(str), **dict(zip(SENSORS, values.T, strict=True))})


def results(folder):
    """The bytes of each result in a folder and below it, apart from summaries and reports."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    found = {
        path.relative_to(folder): path.read_bytes()
        for path in paths
        if path.name not in ("summary.json", "report.html", "_plotly.js")
    }
    assert found
    return found
