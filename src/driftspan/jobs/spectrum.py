"""`driftspan spectrum`: fuse a table of receivers' power reports, one slot to a row."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.errors import StateError
from driftspan.io import writers
from driftspan.io.distances import read_distances
from driftspan.io.tables import Block, Source
from driftspan.jobs._job import Summary
from driftspan.jobs.table import Answers, TableJob
from driftspan.report import Page, Timeline
from driftspan.report.spectrum import fill_spectrum_report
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


class SpectrumJob(TableJob):
    command = "spectrum"
    row_file = "decisions.csv"
    outputs = ("decisions.csv", "receivers.csv")

    def __init__(self, source: Source, fusion: Fusion) -> None:
        super().__init__(source)
        self._fusion = fusion
        self._next_row: int | None = None

    def create(self) -> FusionCenter:
        distances = read_distances(self._fusion.distances, self.layout.sensors)
        return FusionCenter(distances, **self._fusion.options)

    def adopt(self, model: Any) -> None:
        self.check_options(model, FusionCenter, self._fusion.options)
        super().adopt(model)
        if not np.array_equal(model.distances_m, self.create().distances_m):
            raise StateError(f"its distances differ from those in {self._fusion.distances}.")

    def step(self, block: Block) -> None:
        self._next_row = self.position
        super().step(block)

    def learn(self, values: Array) -> Answers:
        rows, fusion = (self._next_row or 0) + np.arange(len(values)), self._fusion
        self._next_row = int(rows[-1]) + 1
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
        return Answers(np.ones(len(values), bool), contiguous, details=result.forged)

    def record(self, block: Block, answers: Answers, first_row: int) -> None:
        tally, rows = self.tally, answers.rows
        tally.setdefault("first_row", first_row)
        for name, count in {
            "busy": int(np.sum(rows["busy"] & rows["decided"])),
            "undecided": int(np.sum(~rows["decided"])),
            "forged": answers.details.sum(axis=0),
        }.items():
            tally[name] = tally.get(name, 0) + count
        label = (lambda row: self.time_of(block, row)) if self.layout.times else None
        for name in "power_db", "power_uncertainty_db", "busy", "n_forged":
            Timeline(tally.setdefault("series", {}).setdefault(name, {})).add(
                rows[name] * 1.0, label
            )

    def finish(self) -> None:
        super().finish()
        if self.writes_files:
            self.parts.whole("receivers.csv").write_bytes(writers.csv_bytes(self._receivers()))

    def summarize(self) -> Summary:
        tally, summary = self.tally, super().summarize()
        trust = zip(self.layout.sensors, self.model.trust_.tolist(), strict=True)
        distrusted = [name for name, value in trust if value < _DISTRUSTED]
        if self.model.needs_exponent_:
            summary["notes"].append(
                "No power is given: these distances cannot separate it from the path-loss "
                "exponent. Give --path-loss-exponent, or calibrate with --known-power-db."
            )
        if tally["undecided"]:
            summary["notes"].append(
                f"{tally['undecided']:,} slots are undecided, and count as busy: they lack a noise "
                "floor (--noise-floor-db, --idle-rows) or two honest reports."
            )
        return {
            "headline": f"{tally['busy']:,} of {tally['table']['rows']:,} slots were found busy; "
            f"{tally['forged'].sum():,} reports were forged, and {len(distrusted)} of "
            f"{len(self.layout.sensors)} receivers are distrusted.",
            "busy_slots": tally["busy"],
            "undecided_slots": tally["undecided"],
            "forged_reports": int(tally["forged"].sum()),
            "distrusted_receivers": distrusted,
            "needs_exponent": self.model.needs_exponent_,
        } | summary

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        fill_spectrum_report(page, summary, self.tally, self._receivers())

    def _receivers(self) -> dict[str, Any]:
        return {
            "receiver": self.layout.sensors,
            "distance_m": self.model.distances_m,
            "shadowing_db": self.model.shadowing_db_,
            "forged_reports": self.tally["forged"],
            "trust": self.model.trust_,
        }


def _within(rows: Array, span: range) -> Array:
    inside: Array = (span.start <= rows) & (rows < span.stop)
    return inside
