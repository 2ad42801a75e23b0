"""Whether `driftspan doa` takes a recording as sound, as snapshots or as raw IQ."""

import inspect
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from driftspan._types import Array
from driftspan.doa import DirectionTracker, RadioTracker, WidebandTracker
from driftspan.errors import InputError, check_number
from driftspan.io.recordings import Recording, as_iq
from driftspan.jobs._recording_job import RecordingJob, Request
from driftspan.jobs.doa import DoaJob
from driftspan.jobs.radio import RadioJob
from driftspan.state import load

__all__ = ["Request", "choose_job"]

_CONTENTS: dict[type, str] = {
    WidebandTracker: "real waveforms",
    DirectionTracker: "complex snapshots",
    RadioTracker: "raw IQ",
}
_SNAPSHOT_OPTIONS = {"half_life", "smoothing", "reject_interferers"}
_LEAST_IQ_SAMPLES, _LONG_SAMPLES = 2048, 1 << 16
_SDR_RATE_HZ = 200_000  # Software radios sample faster than this.
_PROBE_BINS = 64
_LEAST_CORRELATION = 0.1  # Between sensors, if snapshots hold a source.


def choose_job(
    recording: Recording, request: Request, iq: bool | None, state: Path | None
) -> RecordingJob:
    """`iq` is what the user said, if anything. A saved model says it too."""
    array, options = request.array, dict(request.options)
    is_radio = "carrier_hz" in options or not array.in_metres or iq is not None
    if is_radio and not recording.is_complex and recording.n_channels >= 2 * array.n_channels:
        recording = as_iq(recording)
    try:
        array.check_channels(recording.n_channels)
    except InputError as error:
        advice = " Samples must be in rows: transpose it." * (
            recording.n_samples == array.n_sensors
        )
        if recording.n_channels == 2 * array.n_channels and not recording.is_complex:
            advice = " If they are pairs of I and Q, give --carrier-hz."
        raise InputError(f"{recording.name}: {error}{advice}") from None
    if recording.live and (request.separate or request.calibration_deg is not None):
        raise InputError("--separate and --calibrate read a recording twice, so they need a file.")
    rate = recording.sample_rate_hz if request.sample_rate_hz is None else request.sample_rate_hz
    if rate is not None:
        check_number("The sample rate", rate, 0, np.inf)

    kind: type = WidebandTracker
    if recording.is_complex:
        if iq is None and state is not None and state.is_file():
            iq = isinstance(load(state), RadioTracker)
        if iq is None and (options.keys() & _SNAPSHOT_OPTIONS or request.every > 1):
            iq = False
        if iq is None:
            iq = "resolution_hz" in options or _looks_like_iq(recording, rate, array.channels)
        kind = RadioTracker if iq else DirectionTracker
    elif iq is not None:
        raise InputError(f"{recording.name} needs {2 * array.n_channels} channels to hold I and Q.")
    unknown = sorted(options.keys() - inspect.signature(kind).parameters.keys())
    for option in unknown + ["every"] * (kind is RadioTracker and request.every > 1):
        flag = (
            "--keep-bursts" if option == "reject_interferers" else f"--{option.replace('_', '-')}"
        )
        raise InputError(
            f"{recording.name} holds {_CONTENTS[kind]}, to which {flag} does not apply."
        )

    if kind is WidebandTracker and rate is None:
        raise InputError(f"{recording.name} holds real waveforms: give --sample-rate-hz.")
    if kind is not DirectionTracker:
        options["sample_rate_hz"] = rate
    if recording.is_complex and recording.carrier_hz:
        options.setdefault("carrier_hz", recording.carrier_hz)
    is_saved = state is not None and state.exists()
    if recording.is_complex and array.in_metres and "carrier_hz" not in options and not is_saved:
        raise InputError(
            f"{recording.name} does not state its carrier frequency. Give --carrier-hz, or the "
            "array's positions as x_wavelengths and y_wavelengths."
        )
    request = replace(request, options=options, sample_rate_hz=rate)
    return RadioJob(recording, request) if iq else DoaJob(recording, request, kind)


def _looks_like_iq(recording: Recording, rate: float | None, channels: Array | None) -> bool:
    """Snapshots are independent, so their spectrum is flat, and they start with their sources."""
    if recording.n_samples is None:
        return True
    if recording.n_samples < _LEAST_IQ_SAMPLES:
        return False
    is_long = recording.n_samples > _LONG_SAMPLES
    if is_long and (rate or 0) >= _SDR_RATE_HZ:
        return True
    with closing(recording.blocks()) as blocks:
        head = next(blocks)
    head = head if channels is None else head[:, channels]
    head = np.where(np.isfinite(head), head, 0)[: len(head) // _PROBE_BINS * _PROBE_BINS]
    # Rows of unit length keep a loud interferer from roughening the spectrum.
    head = head / np.linalg.norm(head, axis=1, keepdims=True).clip(1e-30)
    frames = head.reshape(-1, _PROBE_BINS, head.shape[1])
    powers = np.sum(np.abs(np.fft.fft(frames, axis=1)) ** 2, axis=(0, 2))
    middle, margin = np.median(powers), 1.2 + 6 / np.sqrt(len(frames))
    if powers.max() > margin * middle or powers.min() * margin < middle:
        return True
    products = np.abs(head.T @ head.conj())
    return is_long and bool(np.triu(products, 1).max() < _LEAST_CORRELATION * products.max())
