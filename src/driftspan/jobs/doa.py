"""`driftspan doa` on sound or snapshots: a row for each frame or snapshot, and the sources."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.doa import Directions, DirectionTracker, WidebandTracker
from driftspan.errors import InputError, StateError
from driftspan.io.recordings import Recording
from driftspan.io.writers import csv_bytes
from driftspan.jobs._events import Event
from driftspan.jobs._hearings import Hearing, follow_hearings
from driftspan.jobs._job import Summary
from driftspan.jobs._recording_job import SOURCES, RecordingJob, Request
from driftspan.jobs._source_tables import rounded_deg
from driftspan.report import Page
from driftspan.report.doa import History, fill_doa_report

DIRECTIONS = "directions.csv"
_POOR_FIT_OF_SOUND = 0.65  # Rooms blur sound, so it never fits as well as radio.
# A source is an event once it has been heard for the first, and until it pauses for the second.
# Sound counts them in seconds, but in no fewer frames than these.
_SOUND_EVENT_S, _SOUND_EVENT_FRAMES = (0.25, 2.0), (8, 16)
_EVENT_SNAPSHOTS = 50, 200
_NEWS_DEG = 30.0  # A source that moves is told again at steps of this size.


@dataclass
class DoaCounts:
    every: int
    rate_hz: float | None
    n_samples: int = 0
    n_rows: int = 0
    n_rejected: int = 0
    n_fitted: int = 0
    fit_sum: int = 0
    hearings: list[Hearing] = field(default_factory=list)


class DoaJob(RecordingJob):
    """One row in `every` is written."""

    model: DirectionTracker | WidebandTracker
    counts: DoaCounts
    plots: History

    def __init__(self, recording: Recording, request: Request, kind: type) -> None:
        super().__init__(recording, request, kind)
        self.every, self._rate_hz = request.every, request.sample_rate_hz
        if not recording.is_complex:
            self.poor_fit = _POOR_FIT_OF_SOUND

    @property
    def seconds_per_step(self) -> float | None:
        return (
            1 / self._rate_hz
            if self._rate_hz and self.recording.is_complex
            else super().seconds_per_step
        )

    def begin_results(self) -> None:
        self.counts = DoaCounts(self.every, self._rate_hz)
        self.plots = History(latest_deg=np.full(self.model.n_columns, np.nan))

    def step(self, block: Array) -> None:
        counts, history, model = self.counts, self.plots, self.model
        if (counts.every, counts.rate_hz) != (self.every, self._rate_hz):
            raise StateError(
                "The results so far were made with another --every or sample rate. Give the same."
            )
        if not self.position:
            model.new_recording()
            self.mark_origin(block[0])
        if not history.span:
            history.first_sample = self.position
            history.span = 2 * model.hop_ if isinstance(model, WidebandTracker) else 4
        counts.n_samples += len(block)
        results, first = [], self.position
        while len(block):
            count = history.samples_to_next
            piece, block = block[:count], block[count:]
            results.append(result := model.track(piece))
            history.n_samples += len(piece)
            if len(result.rejected):
                history.latest_deg = _heard_deg(result[-1])
            if len(piece) == count:
                history.add(self._spectrum()[1])
        fields = zip(*(vars(result).values() for result in results), strict=True)
        joined: list[Any] = [None if part[0] is None else np.concatenate(part) for part in fields]
        self._write(Directions(*joined), first)
        self._follow_events(Directions(*joined))
        self._count(Directions(*joined))

    @property
    def has_results(self) -> bool:
        return self.counts.n_rows > 0

    def finish(self) -> None:
        if not self.has_results:
            raise InputError(f"{self.name} has {self.position} samples, too few for one frame.")
        if self.writes_files:
            self.parts.whole(SOURCES).write_bytes(
                csv_bytes(self.source_table(self.model.sources()))
            )
        super().finish()

    def summarize(self) -> Summary:
        counts, model = self.counts, self.model
        fit = counts.fit_sum / counts.n_fitted / 1000 if counts.n_fitted else None
        summary = super().summarize() | {
            "read_as": "snapshots" if self.recording.is_complex else "sound",
            f"{self._flag}_share": counts.n_rejected / counts.n_rows,
            "model_fit": fit,
        }
        if isinstance(model, WidebandTracker):
            return summary | {
                "band_hz": model.band_hz_,
                "aliasing_limit_hz": model.aliasing_limit_hz_,
            }
        return summary | {"carrier_hz": model.carrier_hz, "oversampling": model.oversampling_}

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        model, history = self.model, self.plots
        scan, overall = self._spectrum()
        if isinstance(model, WidebandTracker):
            overall = model.spectrum(overall=True)[1]
        elif len(history.spectra) > 1:
            overall = history.spectra.mean(axis=0)
        if model.compass:
            scan = model.array.compass_deg(scan)
        fill_doa_report(page, summary, history, scan, overall, model.compass or model.array.is_line)

    @property
    def _flag(self) -> str:
        return "rejected" if self.recording.is_complex else "silent"

    def _spectrum(self) -> tuple[Array, Array]:
        scan, spectrum = self.model.spectrum()
        return scan, np.log(spectrum) if self.recording.is_complex else spectrum

    def _write(self, result: Directions, first_sample: int) -> None:
        rows = np.arange(-self.counts.n_rows % self.every, len(result.rejected), self.every)
        if not len(rows):
            return
        result, columns = result[rows], {}
        if result.time_s is not None:
            columns["time_s"] = result.time_s.round(6)
        else:
            columns["snapshot"] = first_sample + rows
            if self._rate_hz:
                columns["time_s"] = columns["snapshot"] / self._rate_hz
        for column in range(result.angles_deg.shape[1]):
            columns[f"azimuth_{column + 1}_deg"] = rounded_deg(result.angles_deg[:, column])
            columns[f"strength_{column + 1}_db"] = result.strength_db[:, column].round(1)
        columns["n_sources"], columns[self._flag] = result.n_sources, result.rejected
        columns["model_fit"] = result.model_fit.round(3)
        self.write_rows(DIRECTIONS, columns)

    def _follow_events(self, result: Directions) -> None:
        counts, model = self.counts, self.model
        if not self.lists_events:
            counts.hearings = []
            return
        if isinstance(model, WidebandTracker):
            step_s: float | None = model.hop_ / model.sample_rate_hz
            least, pause = np.maximum(np.divide(_SOUND_EVENT_S, step_s or 1), _SOUND_EVENT_FRAMES)
        else:
            step_s = self.seconds_per_step
            least, pause = _EVENT_SNAPSHOTS
        hearings = follow_hearings(counts.hearings, result, counts.n_rows, pause)
        counts.hearings = [hearing for hearing in hearings if hearing["ongoing"]]
        now = counts.n_rows + len(result.rejected)
        self.tell([self._as_told(h, step_s, now) for h in hearings if h["n_rows"] >= least])

    def _as_told(self, hearing: Hearing, step_s: float | None, now: int) -> Event:
        angle, unit = hearing["azimuth_deg"], "s" if step_s else "sample"
        ends = {f"{end}_{unit}": round(hearing[end] * (step_s or 1), 6) for end in ("start", "end")}
        start, end = (self.ago((now - hearing[e]) * (step_s or 0)) for e in ("start", "end"))
        return Event(
            self.event_id("source", hearing["start"], round(hearing["first_deg"], 1)),
            "source",
            f"A source at {angle:.1f} {self.model.convention}.",
            hearing["ongoing"],
            ends
            | {"azimuth_deg": round(angle, 2), "strength_db": round(hearing["strength_db"], 1)},
            start,
            end,
            gist=str(round((angle - hearing["first_deg"]) / _NEWS_DEG)),
        )

    def _count(self, result: Directions) -> None:
        counts, fits = self.counts, result.model_fit[~np.isnan(result.model_fit)]
        counts.n_rows += len(result.rejected)
        counts.n_rejected += int(result.rejected.sum())
        counts.n_fitted += len(fits)
        # Whole thousandths add up alike wherever the blocks are cut.
        counts.fit_sum += int(np.rint(1000 * fits).sum())


def _heard_deg(result: Directions) -> Array:
    return np.where(np.isnan(result.strength_db), np.nan, result.angles_deg)
