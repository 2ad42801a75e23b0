"""Simulations: the crossing sources of "L1-Subspace Tracking for Streaming Data", and raw IQ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from driftspan._matrices import gaussian
from driftspan._types import Array
from driftspan.doa._arrays import LinearArray, SensorArray
from driftspan.doa._base import LIGHT_SPEED_M_S
from driftspan.errors import check_choice, check_count, check_number

_STILL_SNAPSHOTS, _SNR_DB, _INTERFERER_FREQUENCY = 10, (4, 5), 0.4


@dataclass(frozen=True)
class Crossing:
    """Snapshots with their truth. A spatial frequency f is the phase step in turns: sin θ / 2."""

    array: LinearArray
    snapshots: Array  # (n_snapshots, n_sensors)
    frequencies: Array  # (n_snapshots, 2)
    interfered: Array  # (n_snapshots,)
    interferer_frequency: float = _INTERFERER_FREQUENCY

    @property
    def angles_deg(self) -> Array:
        return np.asarray(np.degrees(np.arcsin(2 * self.frequencies)))

    def share_found(self, angles_deg: Array, tolerance: float = 0.005) -> float:
        """The share of snapshots with both spatial frequencies right, in either order.

        The first 50 are not scored, nor those in which the sources are within 0.02.
        """
        errors = np.sort(np.sin(np.radians(angles_deg)) / 2) - np.sort(self.frequencies)
        scored = np.ptp(self.frequencies, axis=1) > 0.02
        scored[:50] = False
        return float((np.abs(errors[scored]) <= tolerance).all(axis=1).mean())


def make_crossing(
    n_snapshots: int = 1010,
    n_sensors: int = 20,
    *,
    interferer_db: float = 0.0,
    interferer_share: float = 0.3,
    amplitudes: str = "phase",
    random_state: int | None = 0,
) -> Crossing:
    """Two sources at 4 and 5 dB over unit noise swap the spatial frequencies 0.2 and 0.3.

    They stand still for ten snapshots, of which the fifth holds the interferer, at 0.4.

    Parameters
    ----------
    interferer_db : the interferer's power over the second source's.
    interferer_share : the chance that a later snapshot holds the interferer.
    amplitudes : "phase" draws a phase for each source and snapshot, "sign" draws ±1, and
        "constant" is equation 38 as printed, whose signal has rank 1.
    """
    n_moving = check_count("n_snapshots", n_snapshots, _STILL_SNAPSHOTS + 1) - _STILL_SNAPSHOTS
    check_number("interferer_share", interferer_share, 0, 1, "[]")
    check_choice("amplitudes", amplitudes, ("phase", "sign", "constant"))
    array, rng = LinearArray(n_sensors), np.random.default_rng(random_state)
    moved = 0.1 * np.maximum(np.arange(1, n_snapshots + 1) - _STILL_SNAPSHOTS, 0) / n_moving
    frequencies = np.column_stack([0.2 + moved, 0.3 - moved, 0 * moved + _INTERFERER_FREQUENCY])
    interfered = rng.random(n_snapshots) < interferer_share
    interfered[:_STILL_SNAPSHOTS] = np.arange(_STILL_SNAPSHOTS) == 4 if interferer_share else False
    turns = rng.random((n_snapshots, 3))
    turns = {"phase": turns, "sign": np.round(turns) / 2, "constant": 0 * turns}[amplitudes]
    signals = 10 ** (np.array([*_SNR_DB, _SNR_DB[1] + interferer_db]) / 20) * np.exp(
        2j * np.pi * turns
    )
    signals[:, 2] *= interfered
    steering = np.exp(2j * np.pi * frequencies[:, :, None] * np.arange(n_sensors))
    noise = gaussian(rng, (n_snapshots, n_sensors), np.dtype(complex))
    snapshots = np.einsum("tk,tkj->tj", signals, steering) + noise
    return Crossing(array, snapshots, frequencies[:, :2], interfered)


class Emitter(NamedTuple):
    """A narrow FM transmitter. It is on for the share `duty` of every `period_s`."""

    angle_deg: float
    snr_db: float  # At one antenna, in a channel of 12.5 kHz.
    offset_hz: float
    duty: float = 1.0
    period_s: float = 0.05


_CHANNEL_HZ, _DEVIATION_HZ, _VOICE_HZ, _NOISE_COUNTS = 12.5e3, 2e3, (300, 2500), 4


def make_capture(
    array: SensorArray,
    emitters: Sequence[Emitter],
    duration_s: float = 0.1,
    *,
    sample_rate_hz: float = 2.4e6,
    carrier_hz: float = 433.92e6,
    random_state: int | None = 0,
) -> Array:
    """What a software radio records, (n_samples, n_sensors).

    Each receiver has 8 bits, a DC offset about as strong as its noise, and a gain within 1 dB. The
    array's `gains`, if it has any, come on top.
    """
    rng, shape = (
        np.random.default_rng(random_state),
        (round(duration_s * sample_rate_hz), array.n_sensors),
    )
    times, samples = np.arange(shape[0]) / sample_rate_hz, gaussian(rng, shape, np.dtype(complex))
    for emitter in emitters:
        tones_hz, starts = rng.uniform(*_VOICE_HZ, (3, 1)), rng.random((3, 1))
        swing = (
            _DEVIATION_HZ / 3 / tones_hz * np.sin(2 * np.pi * (tones_hz * times + starts))
        ).sum(axis=0)
        is_on = (times / emitter.period_s - rng.uniform(0, 1 - emitter.duty)) % 1 < emitter.duty
        amplitude = np.sqrt(10 ** (emitter.snr_db / 10) * _CHANNEL_HZ / sample_rate_hz)
        wave = amplitude * is_on * np.exp(1j * (2 * np.pi * emitter.offset_hz * times + swing))
        wavelength_m = LIGHT_SPEED_M_S / (carrier_hz + emitter.offset_hz)
        samples += wave[:, None] * array.steering(emitter.angle_deg, wavelength_m)
    samples += gaussian(rng, (1, shape[1]), np.dtype(complex))
    samples *= _NOISE_COUNTS * 10 ** (rng.uniform(-1, 1, shape[1]) / 20)
    samples *= 1 if array.gains is None else array.gains
    counts = np.rint(samples.view(float)).clip(-127, 127)
    return np.asarray((counts / 128).astype(np.float32).view(np.complex64))
