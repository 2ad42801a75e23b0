"""`driftspan doa` on raw IQ: a row for each transmission."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.doa import RadioTracker, Source
from driftspan.errors import InputError
from driftspan.io.recordings import Recording
from driftspan.jobs._events import Event
from driftspan.jobs._job import Summary
from driftspan.jobs._recording_job import SOURCES, RecordingJob, Request
from driftspan.jobs._source_tables import channel_columns, source_entries
from driftspan.report import Page
from driftspan.report.radio import RadioPlots, fill_radio_report

_KIND = "transmission"


@dataclass
class RadioCounts:
    n_samples: int = 0
    n_ended: int = 0
    n_published: int = 0
    """The rows of the finished sources.csv that stay if the input grows. The others are redone."""


class RadioJob(RecordingJob):
    poor_fit = 0.93  # A whole burst shows its fit well, and wrong phases often reach 0.85.
    model: RadioTracker
    counts: RadioCounts
    plots: RadioPlots

    def __init__(self, recording: Recording, request: Request) -> None:
        super().__init__(recording, request, RadioTracker)
        self._n_kept: int | None = None

    def begin_results(self) -> None:
        self.counts, self.plots = RadioCounts(), RadioPlots()

    def source_table(self, sources: list[Source]) -> dict[str, Any]:
        columns = super().source_table(sources)
        channels = channel_columns(sources, bool(self.request.sample_rate_hz))
        return {"source": columns.pop("source")} | channels | columns

    def step(self, block: Array) -> None:
        if not self.position:
            self.model.new_recording()
            self.mark_origin(block[0])
        self.counts.n_samples += len(block)
        if ended := self.model.track(block):
            self.counts.n_ended += len(ended)
            self.plots.add(ended)
            self._write(ended)
        if self.lists_events:
            self.tell(self._as_told([*ended, *self.model.ongoing()]))

    @property
    def has_results(self) -> bool:
        return self.position >= self.model.least_samples

    def finish(self) -> None:
        if not self.has_results:
            raise InputError(
                f"{self.name} has {self.position:,} samples, and finding its channels takes "
                f"{self.model.least_samples:,}. If it holds a single channel, give --snapshots."
            )
        self._n_kept, self.counts.n_published = self.counts.n_published, self.counts.n_ended
        self._write(pending := self.model.pending())
        if self.lists_events and not (self.live and self.has_state):  # Else the next run ends them.
            self.tell(self._as_told(pending))
        super().finish()

    def lasting_bytes(self, result: Path) -> int | None:
        if result.name != SOURCES:
            return None
        n_rows = self.counts.n_published if self._n_kept is None else self._n_kept
        with result.open("rb") as rows:
            return sum(map(len, islice(rows, 1 + n_rows)))

    def summarize(self) -> Summary:
        summary, model = super().summarize(), self.model
        count = self.counts.n_ended + len(model.pending())
        if count:
            summary["headline"] += f" {count:,} transmission{'s' * (count > 1)} in {SOURCES}."
        if not model.sample_rate_hz:
            summary["notes"].append(
                "Times are in samples, and frequencies in cycles per sample: give --sample-rate-hz."
            )
        fits = [source["model_fit"] for source in summary["sources"]]
        return summary | {
            "read_as": "iq",
            "transmissions": count,
            "model_fit": float(np.mean(fits)) if fits else None,
            "carrier_hz": model.carrier_hz,
        }

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        plots = RadioPlots(self.plots.rows)
        plots.add(self.model.pending())
        fill_radio_report(page, summary, plots, self.model._is_signed)

    def _as_told(self, transmissions: list[Source]) -> list[Event]:
        rate, events = self.request.sample_rate_hz, []
        entries = source_entries(self.source_table(transmissions))
        for each, entry in zip(transmissions, entries, strict=True):
            tuning = f" on {each.frequency_hz / 1e6:,.4f} MHz" if rate else ""
            text = f"A transmission{tuning}, from {each.azimuth_deg:.1f} {self.model.convention}."
            now = self.counts.n_samples / (rate or 1)
            start, end = (self.ago((now - t) * bool(rate)) for t in (each.start, each.end))
            del entry["source"], entry["ongoing"]
            identity, fields = self.event_id(_KIND, each.id), {_KIND: each.id} | entry
            events.append(Event(identity, _KIND, text, each.is_open, fields, start, end))
        return events

    def _write(self, transmissions: list[Source]) -> None:
        numbers = np.array([each.id for each in transmissions], np.int64)
        self.write_rows(SOURCES, {"transmission": numbers} | self.source_table(transmissions))
