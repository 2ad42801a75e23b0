"""`driftspan doa`: the directions of the sources in one recording."""

import logging
import warnings
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.doa import Directions, DirectionTracker, SensorArray, WidebandTracker
from driftspan.errors import InputError, StateError, check_number
from driftspan.io.recordings import Recording
from driftspan.jobs._job import Job, Summary
from driftspan.report import Page
from driftspan.report.doa import History, plot_directions, plot_polar

DIRECTIONS = "directions.csv"
_FLAG_OF = {
    "band_hz": "--band-hz",
    "half_life_s": "--half-life-s",
    "carrier_hz": "--carrier-hz",
    "half_life": "--half-life",
    "smoothing": "--smoothing",
    "reject_interferers": "--keep-bursts",
    "elevation_deg": "--elevation-deg",
}
_FOR_SOUND = {"band_hz", "half_life_s"}
_CELLS_PER_DEG = 20
_LEAST_PRESENCE = 0.1
# Rooms blur sound, so it never fits as well.
_POOR_FIT_OF_SOUND, _POOR_FIT = 0.65, 0.85


@dataclass
class DoaCounts:
    every: int
    rate_hz: float | None
    visits: Array
    """For each track of snapshots, how often it stood in each cell of the circle."""
    n_samples: int = 0
    n_rows: int = 0
    n_rejected: int = 0
    n_fitted: int = 0
    fit_sum: int = 0


class DoaJob(Job[Array]):
    """Track a recording: complex samples as narrowband snapshots, real ones as sound.

    `options` are the tracker's arguments that the user gave; a saved model must agree with them.
    One row in `every` is written.
    """

    command = "doa"
    outputs = (DIRECTIONS,)
    unit = "samples"
    keeps_partial_results = True
    model: DirectionTracker | WidebandTracker
    counts: DoaCounts
    plots: History

    def __init__(
        self,
        recording: Recording,
        array: SensorArray,
        options: dict[str, Any] | None = None,
        *,
        sample_rate_hz: float | None = None,
        every: int = 1,
        freeze: bool | None = None,
    ) -> None:
        super().__init__(recording.name, live=recording.live, freeze=freeze)
        self.recording, self.array, self.options = recording, array, dict(options or {})
        self.every = every
        self._rate_hz = recording.sample_rate_hz if sample_rate_hz is None else sample_rate_hz

    def open(self) -> None:
        recording, options = self.recording, self.options
        try:
            self.array.check_channels(recording.n_channels)
        except InputError as error:
            is_turned = recording.n_samples == self.array.n_sensors
            advice = " Samples must be in rows: transpose it." * is_turned
            raise InputError(f"{self.name}: {error}{advice}") from None
        for option in sorted(options.keys() & _FLAG_OF.keys()):
            if (option in _FOR_SOUND) == recording.is_complex:
                kind = "complex snapshots" if recording.is_complex else "real waveforms"
                raise InputError(
                    f"{self.name} holds {kind}, to which {_FLAG_OF[option]} does not apply."
                )
        if self._rate_hz is not None:
            check_number("The sample rate", self._rate_hz, 0, np.inf)
        if not recording.is_complex:
            if self._rate_hz is None:
                raise InputError(f"{self.name} holds real waveforms: give --sample-rate-hz.")
            options["sample_rate_hz"] = self._rate_hz
        elif recording.carrier_hz:
            options.setdefault("carrier_hz", recording.carrier_hz)

    def create(self) -> DirectionTracker | WidebandTracker:
        if self.recording.is_complex and self.array.in_metres and "carrier_hz" not in self.options:
            raise InputError(
                f"{self.name} does not state its carrier frequency. Give --carrier-hz, or the "
                "array's positions as x_wavelengths and y_wavelengths."
            )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = self._kind(self.array, **self.options)
        self.memory["warnings"] = [str(warning.message) for warning in caught]
        for message in self.memory["warnings"]:
            logging.getLogger("driftspan").warning(f"Warning: {message}")
        return model

    def adopt(self, model: Any) -> None:
        self.check_options(model, self._kind, self.options)
        if model.array != self.array:
            raise StateError("its model has another array.")

    def begin_results(self) -> None:
        model = self.model
        shape = model.n_columns * self.recording.is_complex, 360 * _CELLS_PER_DEG
        self.counts = DoaCounts(self.every, self._rate_hz, np.zeros(shape, np.int64))
        self.plots = History(latest_deg=np.full(model.n_columns, np.nan))

    def read(self) -> Generator[Array, None, None]:
        return self.recording.blocks()

    def fraction(self) -> float | None:
        return self.position / self.recording.n_samples if self.recording.n_samples else None

    def close(self) -> None:
        self.recording.close()

    def step(self, block: Array) -> None:
        counts, history, model = self.counts, self.plots, self.model
        if (counts.every, counts.rate_hz) != (self.every, self._rate_hz):
            raise StateError(
                "The results so far were made with another --every or sample rate. Give the same."
            )
        if isinstance(model, WidebandTracker) and not self.position:
            model.new_recording()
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
        self._count(Directions(*joined))

    def finish(self) -> None:
        if not self.counts.n_rows:
            raise InputError(f"{self.name} has {self.position} samples, too few for one frame.")

    def summarize(self) -> Summary:
        counts, model, found = self.counts, self.model, self._overall_deg()
        fit = counts.fit_sum / counts.n_fitted / 1000 if counts.n_fitted else None
        notes = []
        if len(found) < (model.n_sources or 0):
            notes.append(
                f"{model.n_sources} asked for, but only {len(found)} stood out from noise."
            )
        if fit is not None and fit < (
            _POOR_FIT if self.recording.is_complex else _POOR_FIT_OF_SOUND
        ):
            notes.append("The array fits the data poorly. Check the channel order and the units.")
        listed = ", ".join(f"{angle:.1f}" for angle in found)
        headline = f"{len(found)} source{'s' * (len(found) > 1)} at {listed} {model.convention}."
        summary: Summary = {
            "headline": headline if len(found) else "No source was found.",
            "notes": notes,
            "warnings": self.memory.get("warnings", []),
            "azimuth_deg": np.round(found, 2).tolist(),
            "angle_convention": model.convention,
            "n_sensors": model.array.n_sensors,
            "sample_rate_hz": self._rate_hz,
            "duration_s": counts.n_samples / self._rate_hz if self._rate_hz else None,
            f"{self._flag}_share": counts.n_rejected / counts.n_rows,
            "model_fit": fit,
        }
        if isinstance(model, WidebandTracker):
            return summary | {
                "band_hz": model.band_hz_,
                "aliasing_limit_hz": model.aliasing_limit_hz_,
            }
        return summary | {"carrier_hz": model.carrier_hz}

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        model, history = self.model, self.plots
        page.facts(
            {
                "Sources": len(summary["azimuth_deg"]),
                "Sensors": summary["n_sensors"],
                **({"Seconds": summary["duration_s"]} if self._rate_hz else {}),
                "Samples": summary["samples"],
                self._flag.capitalize(): f"{summary[f'{self._flag}_share']:.0%}",
                "Array fit (best: 1)": summary["model_fit"],
            }
        )
        for note in summary["warnings"] + summary["notes"]:
            page.text(note)
        scan, overall = self._spectrum()
        if model.compass:
            scan = model.array.compass_deg(scan)
        if len(history.spectra) > 1:
            overall = history.spectra.mean(axis=0)
            page.heading(
                "Directions over time",
                f"Angles are in {model.convention}. Darker means more evidence; "
                "dots mark the sources while they are heard.",
            )
            with page.plot("The spectrum over time, with the tracks", height=3.8) as axes:
                times = history.samples / (self._rate_hz or 1)
                plot_directions(axes, times, scan, history.spectra, history.angles_deg)
                axes.set(xlabel="seconds" if self._rate_hz else "snapshot", ylabel="degrees")
        if isinstance(model, WidebandTracker):
            overall = model.spectrum(overall=True)[1]
        page.heading("The whole recording", "The evidence for each direction, and the sources.")
        with page.plot("The spectrum around the array", 4.2, subplot_kw={"polar": True}) as axes:
            zero_up = model.compass or model.array.is_line
            plot_polar(axes, scan, overall, summary["azimuth_deg"], zero_up=zero_up)

    @property
    def _kind(self) -> type[DirectionTracker] | type[WidebandTracker]:
        return DirectionTracker if self.recording.is_complex else WidebandTracker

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
            angles = result.angles_deg[:, column].round(2)
            columns[f"azimuth_{column + 1}_deg"] = np.where(angles == 360, 0, angles)
            columns[f"strength_{column + 1}_db"] = result.strength_db[:, column].round(1)
        columns["n_sources"], columns[self._flag] = result.n_sources, result.rejected
        columns["model_fit"] = result.model_fit.round(3)
        self.write_rows(DIRECTIONS, columns)

    def _count(self, result: Directions) -> None:
        counts, fits = self.counts, result.model_fit[~np.isnan(result.model_fit)]
        counts.n_rows += len(result.rejected)
        counts.n_rejected += int(result.rejected.sum())
        counts.n_fitted += len(fits)
        # Whole thousandths add up alike wherever the blocks are cut.
        counts.fit_sum += int(np.rint(1000 * fits).sum())
        for visits, angles in zip(counts.visits, _heard_deg(result).T, strict=False):
            cells = np.rint(angles[~np.isnan(angles)] * _CELLS_PER_DEG).astype(int) % len(visits)
            visits += np.bincount(cells, minlength=len(visits))

    def _overall_deg(self) -> Array:
        """For sound, the pooled peaks; for snapshots, each lasting track's median."""
        model, visits = self.model, self.counts.visits
        if isinstance(model, WidebandTracker):
            return np.sort(model.overall_deg())
        totals = visits.sum(axis=1)
        lasting = totals > _LEAST_PRESENCE * max(totals.max(), 0.3 * self.counts.n_rows)
        medians = np.array([_circular_median(row) for row in visits[lasting]]) / _CELLS_PER_DEG
        is_signed = model.array.is_line and not model.compass
        return np.sort((medians + 180) % 360 - 180 if is_signed else medians)


def _heard_deg(result: Directions) -> Array:
    return np.where(np.isnan(result.strength_db), np.nan, result.angles_deg)


def _circular_median(counts: Array) -> int:
    """The median cell of a histogram round a circle, which is cut opposite its mode."""
    start = int(counts.argmax()) - len(counts) // 2
    cumulative = np.roll(counts, -start).cumsum()
    return (start + int(np.searchsorted(cumulative, cumulative[-1] / 2))) % len(counts)
