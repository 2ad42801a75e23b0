"""`driftspan track`: split each row of a table into its low-rank and sparse parts."""

import inspect
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import driftspan
from driftspan._types import Array
from driftspan.errors import InputError, check_choice
from driftspan.io.tables import Source
from driftspan.jobs import _episodes
from driftspan.jobs._job import Summary
from driftspan.jobs.table import Answers, Stretch, TableCounts, TableJob
from driftspan.report import Page
from driftspan.report.track import TrackPlots, fill_track_report

METHODS = {
    "robust": "RobustTracker",
    "l1": "L1Tracker",
    "grouse": "GROUSE",
    "grasta": "baselines.GRASTA",
    "petrels": "baselines.PETRELS",
    "reprocs": "baselines.ReProCS",
    "omogmf": "baselines.OMoGMF",
    "fapi": "baselines.FAPI",
}
_WORST_ROWS = 20
_BLAMED_SENSORS = 3


@dataclass(frozen=True)
class TrackerChoice:
    """What the user asked for. Whatever is left open comes from the state file, or defaults."""

    method: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    freeze: bool | None = None

    def tracker_class(self) -> Any:
        method = check_choice("--method", self.method or "robust", tuple(METHODS))
        return attrgetter(METHODS[method])(driftspan)


@dataclass
class TrackCounts(TableCounts):
    rejected: int = 0
    changes: int = 0
    worst: list[dict[str, Any]] = field(default_factory=list)
    episodes: list[dict[str, Any]] = field(default_factory=list)


class TrackJob(TableJob):
    command = "track"
    daily = ("scores.csv", "low_rank.*", "sparse.*")
    outputs = (*daily, "components.npy")
    option_for: ClassVar[dict[str, str]] = {"RobustTracker": "--method robust"}

    counts: TrackCounts
    plots: TrackPlots

    def __init__(self, source: Source, choice: TrackerChoice) -> None:
        super().__init__(source, choice.freeze)
        self._choice = choice

    def create(self) -> Any:
        cls = self._choice.tracker_class()
        known = inspect.signature(cls).parameters
        for option in self._choice.options.keys() - known.keys():
            raise InputError(f"{cls.__name__} has no option {option}; it has {', '.join(known)}.")
        return cls(**self._choice.options)

    def adopt(self, model: Any) -> None:
        choice = self._choice
        kind = choice.tracker_class() if choice.method else driftspan.Tracker
        self.check_options(model, kind, choice.options)
        super().adopt(model)

    def begin_results(self) -> None:
        self.counts, self.plots = TrackCounts(), TrackPlots.of(self.layout.sensors)

    def learn(self, rows: Stretch) -> Answers:
        return _answers(self.model.track(rows.values))

    def judge(self, rows: Stretch) -> Answers:
        return _answers(self.model.decompose(rows.values))

    def record(self, rows: Stretch, answers: Answers) -> None:
        if not self.writes_files:
            return
        counts, score = self.counts, answers.rows["score"]
        counts.rejected += int(np.count_nonzero(answers.cells["sparse"]))
        counts.changes += int(answers.rows["changed"].sum())

        bar = counts.worst[-1]["score"] if len(counts.worst) == _WORST_ROWS else -np.inf
        above = np.flatnonzero(score > bar)
        scale = cache(self._noise_scale)

        def describe(row: int) -> dict[str, Any]:
            return self._describe_row(rows, answers, row, scale())

        counts.episodes = _episodes.with_block(counts.episodes, score, rows.first_row, describe)
        highest = above[np.argsort(-score[above], kind="stable")[:_WORST_ROWS]].tolist()
        worst = counts.worst + [describe(row) for row in highest]
        counts.worst = sorted(worst, key=lambda row: (-row["score"], row["row"]))[:_WORST_ROWS]
        self.plots.add(rows.places, rows.values, answers.rows | answers.cells, counts.episodes)

    def finish(self) -> None:
        if self.writes_files:
            with self.parts.whole("components.npy").open("wb") as file:
                np.save(file, self.model.components_)

    def summarize(self) -> Summary:
        rank, method = self.model.n_components_, type(self.model).__name__
        summary = {
            "headline": f"{method} followed {self.counts.rows:,} rows of "
            f"{len(self.layout.sensors):,} sensors, and ended at rank {rank}.",
            "method": method,
            "parameters": self.model.get_params(),
            "rank": rank,
            "rows_learnt": self.model.n_samples_seen_,
        }
        if self.writes_files:
            summary["rejected_cells"] = self.counts.rejected
            summary["changes"] = self.counts.changes
            summary["worst_rows"] = self.counts.worst
            summary["worst_episodes"] = _episodes.worst(self.counts.episodes)
        summary |= super().summarize()
        n_cells = self.counts.rows * len(self.layout.sensors)
        if 2 * summary.get("rejected_cells", 0) > n_cells:
            summary["notes"].append(
                "Most cells were rejected: the table may have no low-rank pattern, or not the "
                "one that the model has learnt."
            )
        return summary

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        fill_track_report(page, summary, self.plots, self.layout)

    def _noise_scale(self) -> Array:
        """Each sensor's noise, or 1 where the tracker does not know it."""
        scale = np.asarray(getattr(self.model, "noise_scale_", 1.0))
        return np.where(scale > 0, scale, 1)

    def _describe_row(
        self, rows: Stretch, answers: Answers, row: int, scale: Array
    ) -> dict[str, Any]:
        seen, expected = rows.values[row], answers.cells["low_rank"][row]
        rejected = answers.cells["sparse"][row] != 0
        # Sensors differ in units, so each residual is set against that sensor's noise.
        with np.errstate(over="ignore"):  # Some loggers write the largest float for a fault.
            distance = np.nan_to_num(np.abs(seen - expected) / scale, nan=-1)
        ranked = np.lexsort((-distance, ~rejected))[:_BLAMED_SENSORS]
        blamed = ranked[rejected[ranked]] if rejected.any() else ranked[:1]
        return {
            "score": float(answers.rows["score"][row]),
            "time": rows.label(row) if rows.label else "",
            "sensors": [
                {
                    "name": self.layout.sensors[j],
                    "seen": _real(seen[j]),
                    "expected": _real(expected[j]),
                }
                for j in blamed
            ],
            "row": rows.first_row + row,
        }


def _real(value: Any) -> float | str:
    return f"{value:.4g}" if np.iscomplexobj(value) else float(value)


def _answers(result: Any) -> Answers:
    names = ("score", "distance_off", "distance_in", "rank", "changed")
    rows = {name: np.ascontiguousarray(getattr(result, name)) for name in names}
    return Answers(result.ready, rows, {"low_rank": result.low_rank, "sparse": result.sparse})
