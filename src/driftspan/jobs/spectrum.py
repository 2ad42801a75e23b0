"""`driftspan spectrum`: fuse a table of receivers' power reports, one slot to a row."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.errors import StateError
from driftspan.io import writers
from driftspan.io.distances import read_distances
from driftspan.io.tables import Source
from driftspan.jobs._event_tables import bytes_before_ongoing
from driftspan.jobs._events import EVENTS, Event
from driftspan.jobs._job import Summary
from driftspan.jobs._spells import Spell, follow_spells, spell_columns
from driftspan.jobs._table_counts import listing
from driftspan.jobs.table import Answers, Stretch, TableCounts, TableJob
from driftspan.report import Page
from driftspan.report.spectrum import SpectrumPlots, fill_spectrum_report
from driftspan.spectrum import FusionCenter

_DISTRUSTED = 0.5
_SPELLS = "spells.csv"
_SHORTEST_EVENT = 3  # In slots. One idle slot in a hundred is called busy by chance.
_LONE = "one receiver alone"
# What each reason means for the slots that it was given for.
_CONSEQUENCES = {
    "no noise floor": "are undecided, and count as busy: there is no noise floor. Give "
    "--idle-rows or --noise-floor-db.",
    "too few reports": "are undecided, and count as busy: they have under two reports.",
    "too few hear it": "have no power: too few receivers hear the transmitter.",
    "no distances": "have no power: give --distances, or calibrate with --known-power-db.",
    "exponent unknown": "have no power: these distances cannot separate it from the path-loss "
    "exponent. Give --path-loss-exponent, or calibrate with --known-power-db.",
    "transmitter moves": "have no power: the reports scatter more than those of a fixed "
    "transmitter, so it seems to move.",
}


@dataclass(frozen=True)
class Fusion:
    """What the user asked for. The spans count the input's rows from 0."""

    distances: Path | None
    options: dict[str, Any]
    idle_rows: range = range(0)
    known_rows: range = range(0)
    known_power_db: float = np.nan


@dataclass
class SpectrumCounts(TableCounts):
    busy: int = 0
    undecided: int = 0
    forged: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    """For each receiver, as are the next two."""
    carried: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    unheeded: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    """The slots in which it alone was loud: those that it made busy, and the others."""
    reasons: dict[str, int] = field(default_factory=dict)
    spells: int = 0
    open_spell: Spell | None = None


class SpectrumJob(TableJob):
    command = "spectrum"
    row_file = "decisions.csv"
    daily = (row_file,)
    outputs = (row_file, "receivers.csv", _SPELLS)

    counts: SpectrumCounts
    plots: SpectrumPlots

    def __init__(self, source: Source, fusion: Fusion) -> None:
        super().__init__(source)
        self._fusion = fusion
        self.outputs = (*self.outputs, *[EVENTS] * self.live)  # type: ignore[misc, assignment]
        self.inputs += [fusion.distances] if fusion.distances else []

    def create(self) -> FusionCenter:
        path = self._fusion.distances
        return FusionCenter(
            read_distances(path, self.layout.sensors) if path else None, **self._fusion.options
        )

    def adopt(self, model: Any) -> None:
        self.check_options(model, FusionCenter, self._fusion.options)
        super().adopt(model)
        path = self._fusion.distances
        if path and not np.array_equal(
            model.distances_m, read_distances(path, self.layout.sensors)
        ):
            raise StateError(f"its distances differ from those in {path}.")

    def begin_results(self) -> None:
        self.counts, self.plots = SpectrumCounts(), SpectrumPlots.of(self.layout.sensors)

    def learn(self, stretch: Stretch) -> Answers:
        values, fusion = stretch.values, self._fusion
        self.mark_origin(values[0])
        rows = stretch.first_row + np.arange(len(values))
        known = np.where(_within(rows, fusion.known_rows), fusion.known_power_db, np.nan)
        result = self.model.track(
            values, idle=_within(rows, fusion.idle_rows), known_power_db=known
        )
        withheld = np.where(result.withheld == "idle", "", result.withheld)
        names = np.array(self.layout.sensors, object)
        columns = {
            "power_db": result.power_db,
            "power_uncertainty_db": result.power_uncertainty_db,
            "busy": result.busy,
            "decided": result.decided,
            "score": result.score,
            "n_forged": result.forged.sum(axis=1),
            "forged": np.array([";".join(names[flags]) for flags in result.forged]),
            "reason": np.where(result.doubt == "", withheld, result.doubt).astype(str),
        }
        contiguous = {name: np.ascontiguousarray(column) for name, column in columns.items()}
        details = {"forged": result.forged, "lone": result.lone_receiver}
        self._follow_events(stretch, contiguous, result.lone_receiver >= 0)
        return Answers(np.ones(len(values), bool), contiguous, details=details)

    def record(self, stretch: Stretch, answers: Answers) -> None:
        counts, rows = self.counts, answers.rows
        counts.busy += int(np.sum(rows["busy"] & rows["decided"]))
        counts.undecided += int(np.sum(~rows["decided"]))
        counts.forged = counts.forged + answers.details["forged"].sum(axis=0)
        lone, n_receivers = answers.details["lone"], len(counts.forged)
        counts.carried = counts.carried + np.bincount(
            lone[(lone >= 0) & rows["busy"]], minlength=n_receivers
        )
        counts.unheeded = counts.unheeded + np.bincount(
            lone[(lone >= 0) & ~rows["busy"]], minlength=n_receivers
        )
        counts.reasons = dict(
            sorted((Counter(counts.reasons) + Counter(rows["reason"].tolist())).items())
        )
        if spells := follow_spells(counts.open_spell, counts.spells, stretch, rows, lone >= 0):
            counts.spells = spells[-1]["id"]
            counts.open_spell = spells.pop() if spells[-1]["ongoing"] else None
        if spells and self.writes_files:
            self.write_rows(_SPELLS, spell_columns(spells))
        if self.writes_files:
            spells += [counts.open_spell] if counts.open_spell else []
            self.plots.add(stretch.places, stretch.values, rows, self.model.floor_db_, spells)

    def lasting_bytes(self, result: Path) -> int | None:
        return bytes_before_ongoing(result) if result.name == _SPELLS else None

    def finish(self) -> None:
        if self.writes_files:
            ongoing = [self.counts.open_spell] if self.counts.open_spell else []
            self.write_rows(_SPELLS, spell_columns(ongoing))
            self.parts.whole("receivers.csv").write_bytes(writers.csv_bytes(self._receivers()))

    def summarize(self) -> Summary:
        counts, summary = self.counts, super().summarize()
        trust = zip(self.layout.sensors, self.model.trust_.tolist(), strict=True)
        distrusted = [name for name, value in trust if value < _DISTRUSTED]
        reasons = {reason: count for reason, count in counts.reasons.items() if reason}
        summary["notes"] += [
            f"{count:,} of the slots {_CONSEQUENCES[reason]}"
            for reason, count in reasons.items()
            if reason != _LONE
        ]
        summary["notes"] += self._lone_notes()
        undecided = f", and {counts.undecided:,} left undecided" * bool(counts.undecided)
        return {
            "headline": f"{counts.busy:,} of {counts.rows:,} slots were found busy{undecided}; "
            f"{counts.forged.sum():,} reports look forged, and {len(distrusted)} of "
            f"{len(self.layout.sensors)} receivers are distrusted.",
            "busy_slots": counts.busy,
            "undecided_slots": counts.undecided,
            "busy_spells": counts.spells,
            "reasons": reasons,
            "forged_reports": int(counts.forged.sum()),
            "distrusted_receivers": distrusted,
            "needs_exponent": self.model.needs_exponent_,
        } | summary

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        fill_spectrum_report(page, summary, self.plots, self._receivers(), self.layout)

    def _follow_events(self, stretch: Stretch, rows: dict[str, Array], is_lone: Array) -> None:
        """Unlike the rows of spells.csv, these spells run on from one input into the next."""
        offset = self.model.n_samples_seen_ - len(stretch.values) - stretch.first_row
        numbered = stretch._replace(first_row=stretch.first_row + offset)
        spells = follow_spells(self.memory.get("spell"), 0, numbered, rows, is_lone)
        self.memory["spell"] = spells[-1] if spells and spells[-1]["ongoing"] else None
        if self.lists_events:
            lasting = (s for s in spells if s["end"] + 1 - s["start"] >= _SHORTEST_EVENT)
            self.tell([self._as_told(spell, offset) for spell in lasting])

    def _as_told(self, spell: Spell, offset: int) -> Event:
        power = spell["peak_power_db"]
        fields = {name: spell[name] for name in ("lone_slots", "peak_score", "peak_power_db")}
        return Event(
            self.event_id("busy", spell["start"], spell["start_time"] or ""),
            "busy",
            f"The band is busy{'' if np.isnan(power) else f', at up to {power:.1f} dB'}.",
            spell["ongoing"],
            {name: max(spell[name] - offset, 0) for name in ("start", "end")} | fields,
            self.seconds_of(spell["start_time"]),
            None if spell["ongoing"] else self.seconds_of(spell["end_time"]),
        )

    def _lone_notes(self) -> list[str]:
        notes, limit = [], self.model.lone_slots
        carried, unheeded = np.broadcast_arrays(self.counts.carried, self.counts.unheeded)
        if carried.any():
            names = listing([self.layout.sensors[m] for m in np.flatnonzero(carried)])
            notes.append(f"{carried.sum():,} slots are busy on the word of one receiver: {names}.")
        if len(unheard := np.flatnonzero((unheeded > 0) & (carried >= limit))):
            notes.append(
                f"{unheeded[unheard].sum():,} more count as idle, although "
                f"{listing([self.layout.sensors[m] for m in unheard])} reported a signal: no other "
                f"receiver confirmed it within {limit} slots. If it is honest, raise --lone-slots."
            )
        return notes

    def _receivers(self) -> dict[str, Any]:
        model = self.model
        distances = np.nan * model.trust_ if model.distances_m is None else model.distances_m
        return {
            "receiver": self.layout.sensors,
            "distance_m": distances,
            "shadowing_db": model.shadowing_db_,
            "forged_reports": self.counts.forged,
            "trust": model.trust_,
            "floor_db": model.floor_db_,
            "noise_db": model.noise_db_,
            "fading_db": model.fading_db_,
        }


def _within(rows: Array, span: range) -> Array:
    inside: Array = (span.start <= rows) & (rows < span.stop)
    return inside
