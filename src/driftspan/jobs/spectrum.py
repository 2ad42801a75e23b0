"""`driftspan spectrum`: fuse a table of receivers' power reports, one slot to a row."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.errors import StateError
from driftspan.io import writers
from driftspan.io.distances import read_distances
from driftspan.io.tables import Source
from driftspan.jobs._job import Summary
from driftspan.jobs.table import Answers, Stretch, TableCounts, TableJob
from driftspan.report import Page
from driftspan.report.spectrum import SpectrumPlots, fill_spectrum_report
from driftspan.spectrum import FusionCenter

_DISTRUSTED = 0.5


@dataclass(frozen=True)
class Fusion:
    """What the user asked for. The spans count the input's rows from 0."""

    distances: Path
    options: dict[str, Any]
    idle_rows: range = range(0)
    known_rows: range = range(0)
    known_power_db: float = np.nan


@dataclass
class SpectrumCounts(TableCounts):
    busy: int = 0
    undecided: int = 0
    forged: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    """For each receiver."""


class SpectrumJob(TableJob):
    command = "spectrum"
    row_file = "decisions.csv"
    outputs = ("decisions.csv", "receivers.csv")

    counts: SpectrumCounts
    plots: SpectrumPlots

    def __init__(self, source: Source, fusion: Fusion) -> None:
        super().__init__(source)
        self._fusion = fusion
        self.inputs.append(fusion.distances)

    def create(self) -> FusionCenter:
        distances = read_distances(self._fusion.distances, self.layout.sensors)
        return FusionCenter(distances, **self._fusion.options)

    def adopt(self, model: Any) -> None:
        self.check_options(model, FusionCenter, self._fusion.options)
        super().adopt(model)
        if not np.array_equal(model.distances_m, self.create().distances_m):
            raise StateError(f"its distances differ from those in {self._fusion.distances}.")

    def begin_results(self) -> None:
        self.counts, self.plots = SpectrumCounts(), SpectrumPlots()

    def learn(self, stretch: Stretch) -> Answers:
        values, fusion = stretch.values, self._fusion
        rows = stretch.first_row + np.arange(len(values))
        known = np.where(_within(rows, fusion.known_rows), fusion.known_power_db, np.nan)
        result = self.model.track(
            values, idle=_within(rows, fusion.idle_rows), known_power_db=known
        )
        names = np.array(self.layout.sensors, object)
        columns = {
            "power_db": result.power_db,
            "power_uncertainty_db": result.power_uncertainty_db,
            "busy": result.busy,
            "decided": result.decided,
            "score": result.score,
            "n_forged": result.forged.sum(axis=1),
            "forged": np.array([";".join(names[flags]) for flags in result.forged]),
        }
        contiguous = {name: np.ascontiguousarray(column) for name, column in columns.items()}
        return Answers(np.ones(len(values), bool), contiguous, details={"forged": result.forged})

    def record(self, stretch: Stretch, answers: Answers) -> None:
        counts, rows = self.counts, answers.rows
        counts.busy += int(np.sum(rows["busy"] & rows["decided"]))
        counts.undecided += int(np.sum(~rows["decided"]))
        counts.forged = counts.forged + answers.details["forged"].sum(axis=0)
        for name, timeline in vars(self.plots).items():
            timeline.add(rows[name] * 1.0, stretch.first_row, stretch.label)

    def finish(self) -> None:
        if self.writes_files:
            self.parts.whole("receivers.csv").write_bytes(writers.csv_bytes(self._receivers()))

    def summarize(self) -> Summary:
        counts, summary = self.counts, super().summarize()
        trust = zip(self.layout.sensors, self.model.trust_.tolist(), strict=True)
        distrusted = [name for name, value in trust if value < _DISTRUSTED]
        if self.model.needs_exponent_:
            summary["notes"].append(
                "No power is given: these distances cannot separate it from the path-loss "
                "exponent. Give --path-loss-exponent, or calibrate with --known-power-db."
            )
        if counts.undecided:
            summary["notes"].append(
                f"{counts.undecided:,} slots are undecided, and count as busy: they lack a noise "
                "floor (--noise-floor-db, --idle-rows) or two honest reports."
            )
        return {
            "headline": f"{counts.busy:,} of {counts.rows:,} slots were found busy; "
            f"{counts.forged.sum():,} reports were forged, and {len(distrusted)} of "
            f"{len(self.layout.sensors)} receivers are distrusted.",
            "busy_slots": counts.busy,
            "undecided_slots": counts.undecided,
            "forged_reports": int(counts.forged.sum()),
            "distrusted_receivers": distrusted,
            "needs_exponent": self.model.needs_exponent_,
        } | summary

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        fill_spectrum_report(page, summary, self.plots, self._receivers())

    def _receivers(self) -> dict[str, Any]:
        return {
            "receiver": self.layout.sensors,
            "distance_m": self.model.distances_m,
            "shadowing_db": self.model.shadowing_db_,
            "forged_reports": self.counts.forged,
            "trust": self.model.trust_,
        }


def _within(rows: Array, span: range) -> Array:
    inside: Array = (span.start <= rows) & (rows < span.stop)
    return inside
