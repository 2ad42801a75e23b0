"""What `driftspan doa` does for sound, snapshots and radio alike."""

import logging
import warnings
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from driftspan._types import Array
from driftspan.doa import SensorArray, Source
from driftspan.doa._calibration import calibrate_blocks
from driftspan.errors import StateError
from driftspan.io.geometry import array_columns
from driftspan.io.recordings import Recording
from driftspan.io.writers import csv_bytes
from driftspan.jobs._events import EVENTS
from driftspan.jobs._job import Job, Summary
from driftspan.jobs._separated import SIGNALS, write_signals
from driftspan.jobs._source_tables import path_columns, source_columns, source_entries

SOURCES, PATHS, ARRAY = "sources.csv", "paths.csv", "array.csv"
_LISTED_BEARINGS = 12


@dataclass(frozen=True)
class Request:
    """What the user asked for. `options` are the tracker's; a saved model must agree with them."""

    array: SensorArray
    options: dict[str, Any] = field(default_factory=dict)
    sample_rate_hz: float | None = None
    every: int = 1
    freeze: bool | None = None
    separate: bool = False
    calibration_deg: float | None = None


class RecordingJob(Job[Array]):
    command = "doa"
    outputs: ClassVar[tuple[str, ...]] = ("directions.csv", SOURCES, PATHS)
    daily = ("directions.csv",)
    unit = "samples"
    keeps_partial_results = True

    poor_fit = 0.85
    """A source that the array's geometry explains less well than this has no sure bearing."""

    def __init__(self, recording: Recording, request: Request, kind: type) -> None:
        super().__init__(recording.name, live=recording.live, freeze=request.freeze)
        self.recording, self.request, self.kind = recording, request, kind
        self.array, self.options = request.array, request.options
        self.inputs += recording.files
        # Files of these names may be the user's own, unless they were asked for.
        asked = [ARRAY] * (request.calibration_deg is not None) + [*SIGNALS] * request.separate
        self.outputs = (*self.outputs, *asked, *[EVENTS] * self.live)  # type: ignore[misc]

    def open(self) -> None:
        if (angle := self.request.calibration_deg) is not None:
            with warnings.catch_warnings(action="ignore"):
                tracker = self.kind(self.array, **self.options)
            blocks, length = self.recording.blocks(), self.recording.n_samples or 0
            self.array = calibrate_blocks(tracker, blocks, angle, length)

    def create(self) -> Any:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = self.kind(self.array, **self.options)
        self.memory["warnings"] = [str(warning.message) for warning in caught]
        for message in self.memory["warnings"]:
            logging.getLogger("driftspan").warning(f"Warning: {message}")
        return model

    def adopt(self, model: Any) -> None:
        self.check_options(model, self.kind, self.options)
        if model.array != self.array:
            raise StateError("its model has another array.")

    def read(self) -> Generator[Array, None, None]:
        return self.recording.blocks()

    def fraction(self) -> float | None:
        return self.position / self.recording.n_samples if self.recording.n_samples else None

    def close(self) -> None:
        self.recording.close()

    @property
    def duration_s(self) -> float | None:
        rate, length = self.request.sample_rate_hz, self.recording.n_samples
        return length / rate if rate and length else None

    @property
    def seconds_per_step(self) -> float | None:
        """What turns the model's times into seconds; None if they count samples of unknown rate."""
        return 1.0 if self.request.sample_rate_hz else None

    def source_table(self, sources: list[Source]) -> dict[str, Any]:
        return source_columns(sources, self.seconds_per_step)

    def finish(self) -> None:
        if not self.writes_files:
            return
        if moving := [source for source in self.model.sources() if source.is_moving]:
            self.parts.whole(PATHS).write_bytes(
                csv_bytes(path_columns(moving, self.seconds_per_step))
            )
        if self.request.calibration_deg is not None:
            self.parts.whole(ARRAY).write_bytes(csv_bytes(array_columns(self.array)))
        if self.request.separate:
            write_signals(
                self.model, self._samples_so_far(), self.request.sample_rate_hz, self.parts
            )

    def summarize(self) -> Summary:
        model, rate, sources = self.model, self.request.sample_rate_hz, self.model.sources()
        return {
            "headline": self._headline(sources),
            "notes": self._notes(sources),
            "warnings": self.memory.get("warnings", []),
            "azimuth_deg": sorted(round(source.azimuth_deg, 2) for source in sources),
            "angle_convention": model.convention,
            "sources": source_entries(self.source_table(sources)),
            "n_sensors": model.array.n_sensors,
            "sample_rate_hz": rate,
            "duration_s": self.counts.n_samples / rate if rate else None,
        }

    def _samples_so_far(self) -> Generator[Array, None, None]:
        remaining = self.position
        for block in self.recording.blocks():
            yield block[:remaining]
            if (remaining := remaining - len(block)) <= 0:
                return

    def _headline(self, sources: list[Source]) -> str:
        if not sources:
            return "No source was found."
        listed = sources[:_LISTED_BEARINGS]
        standing = ", ".join(f"{s.azimuth_deg:.1f}" for s in listed if not s.is_moving)
        parts = [f"at {standing}"] * bool(standing)
        parts += [
            f"moving from {s.path[0, 1]:.0f} to {s.path[-1, 1]:.0f}" for s in listed if s.is_moving
        ]
        more = f", and {len(sources) - len(listed)} weaker" * (len(sources) > len(listed))
        doubt = " Not every bearing is sure." * any(s.model_fit < self.poor_fit for s in listed)
        count = f"{len(sources)} source{'s' * (len(sources) > 1)}"
        return f"{count} {' and '.join(parts)} {self.model.convention}{more}.{doubt}"

    def _notes(self, sources: list[Source]) -> list[str]:
        model, notes = self.model, []
        if len(sources) < (model.n_sources or 0):
            notes.append(
                f"{model.n_sources} asked for, but only {len(sources)} stood out from noise."
            )
        remedy = ""
        if self.recording.is_complex and model.array.spacing and not getattr(model, "smoothing", 0):
            remedy = " --smoothing tracks a source and its echoes apart."
        echoed = [source for source in sources if not np.isnan(source.echo_deg)]
        finding = "fits no single direction, but does with a coherent"
        if not self.recording.is_complex:
            finding = "comes and goes with a faint"
        notes += [
            f"The source at {s.azimuth_deg:.1f} {finding} echo from {s.echo_deg:.1f}.{remedy}"
            for s in echoed[:_LISTED_BEARINGS]
        ]
        if any(source.model_fit < self.poor_fit for source in sources if source not in echoed):
            causes = (
                "the receivers' phases (--calibrate); coherent echoes can also be the cause."
                if self.recording.is_complex
                else "whether the room echoes strongly."
            )
            notes.append(
                "The array fits the data poorly. Check the channel order, the units, and "
                f"{causes}{remedy}"
            )
        if self.request.calibration_deg is not None:
            notes.append(
                f"{ARRAY} holds the measured gains and phases: give it to --array from now on."
            )
        return notes
