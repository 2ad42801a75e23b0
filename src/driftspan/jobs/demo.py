"""`driftspan demo`: the default tracker and ordinary PCA on a stream whose truth is known."""

from collections.abc import Generator, Sequence
from pathlib import Path

import numpy as np

from driftspan._types import Array
from driftspan.datasets import make_stream
from driftspan.io.writers import csv_bytes
from driftspan.jobs._folder import read_summary
from driftspan.jobs._job import Job, Summary
from driftspan.metrics import subspace_error
from driftspan.report import Page
from driftspan.report.demo import DemoSeries, fill_demo_report
from driftspan.trackers import RobustTracker

_ROWS, _SENSORS, _RANK, _JUMP_AT = 2000, 100, 4, 1000
_BAD_ROWS, _BAD_CELLS, _GAPS = 0.15, 0.05, 0.1
_PCA_WINDOW = 200
_ROWS_PER_MEASUREMENT = 10


class DemoJob(Job[Array]):
    """A block is a range of the stream's row numbers."""

    command = "demo"
    outputs = ("scores.csv", "errors.csv", "stream.csv", "components.npy")

    counts: DemoSeries

    def __init__(self, seed: int = 0) -> None:
        super().__init__(f"built-in stream {seed}")
        self._stream = make_stream(
            _ROWS,
            _SENSORS,
            _RANK,
            outlier_rows=_BAD_ROWS,
            outlier_cells=_BAD_CELLS,
            missing=_GAPS,
            drift=0.002,
            jump_at=_JUMP_AT,
            random_state=seed,
        )

    def create(self) -> RobustTracker:
        return RobustTracker()

    def begin_results(self) -> None:
        self.counts = DemoSeries()

    def read(self) -> Generator[Array, None, None]:
        yield from np.arange(_ROWS).reshape(-1, _ROWS_PER_MEASUREMENT)

    def identity(self, block: Array) -> Sequence[Array]:
        return [self._stream.X[block]]

    def fraction(self) -> float:
        return self.position / _ROWS

    def step(self, block: Array) -> None:
        stream, last = self._stream, int(block[-1])
        result = self.model.track(stream.X[block])
        scores = {
            "row": block,
            "score": result.score,
            "planted_outlier": stream.outlier_rows[block],
        }
        self.write_rows("scores.csv", scores)

        mean, components = _window_pca(stream.X[max(0, last + 1 - _PCA_WINDOW) : last + 1])
        seen = np.where(np.isnan(stream.X[block]), mean, stream.X[block])
        truth = stream.basis_at(last)
        series = self.counts
        series.row = np.append(series.row, last)
        series.driftspan = np.append(
            series.driftspan, subspace_error(self.model.components_, truth)
        )
        series.pca = np.append(series.pca, subspace_error(components, truth))
        series.driftspan_sensor = np.append(series.driftspan_sensor, result.low_rank[:, 0])
        fitted = mean + (seen - mean) @ components.T @ components
        series.pca_sensor = np.append(series.pca_sensor, fitted[:, 0])

    def finish(self) -> None:
        errors = {
            "row": self.counts.row,
            "driftspan": self.counts.driftspan,
            "pca": self.counts.pca,
        }
        self.parts.whole("errors.csv").write_bytes(csv_bytes(errors))
        sensors = {f"sensor_{j + 1}": column for j, column in enumerate(self._stream.X.T.round(5))}
        self.parts.whole("stream.csv").write_bytes(csv_bytes(sensors))
        with self.parts.whole("components.npy").open("wb") as file:
            np.save(file, self.model.components_)

    def summarize(self) -> Summary:
        ours, pca = float(np.median(self.counts.driftspan)), float(np.median(self.counts.pca))
        return {
            "headline": f"Median subspace error: driftspan {ours:.3f}, ordinary PCA {pca:.3f}.",
            "notes": [
                f"The stream has {_ROWS:,} rows of {_SENSORS} sensors. Its {_RANK} causes "
                f"drift and are replaced at row {_JUMP_AT:,}. {_BAD_ROWS:.0%} of its rows and "
                f"{_BAD_CELLS:.0%} of its cells are corrupt, and {_GAPS:.0%} are missing.",
                f"PCA is told the rank and is refitted to the latest {_PCA_WINDOW} rows. "
                "driftspan is told nothing.",
            ],
            "median_subspace_error": {"driftspan": ours, "pca": pca},
            "rank": self.model.n_components_,
            "true_rank": _RANK,
        }

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        scores = np.genfromtxt(folder / "scores.csv", delimiter=",", names=True)
        fill_demo_report(
            page, summary, self.counts, scores, self._stream, self.model.principal_axes()
        )


def holds_same_demo(folder: Path, job: DemoJob) -> bool:
    """Whether a folder's results are this demo's own, so that replacing them loses nothing."""
    summary = read_summary(folder)
    return (summary.get("command"), summary.get("input")) == (job.command, job.name)


def _window_pca(rows: Array) -> tuple[Array, Array]:
    """The mean and leading components of rows whose gaps are filled with the mean."""
    known = ~np.isnan(rows)
    mean = np.where(known, rows, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    centred = np.where(known, rows - mean, 0)
    return mean, np.linalg.eigh(centred.T @ centred)[1][:, -_RANK:].T
