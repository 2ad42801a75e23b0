"""The sensors' gains and phases, from one source at a known bearing."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from driftspan._rows import Rows
from driftspan._types import Array
from driftspan.doa._arrays import SensorArray
from driftspan.doa._bursts import measure_noise
from driftspan.doa._filterbank import FilterBank, as_matrices, learn_frames, sensor_samples
from driftspan.doa._separation import AnyTracker
from driftspan.doa._wideband import WidebandTracker
from driftspan.errors import InputError, check_number

_RADIO_HOP, _SNAPSHOT_HOP = 128, 8
_LEAST_FRAMES_PER_SENSOR = 4
# The share of the signals' power that one response must explain. A room's echoes take much of it.
_LEAST_SHARE, _LEAST_SHARE_IN_A_ROOM = 0.9, 0.6
_MOST_WEIGHT = 30.0  # Beyond this signal-to-noise ratio, a bin's error is not that of the noise.


def calibrate(tracker: AnyTracker, X: Any, angle_deg: float) -> SensorArray:
    """The tracker's array with measured `gains`, from a recording X of one source.

    `angle_deg` is the source's bearing in the tracker's convention. The tracker gives only its
    options, and learns nothing.
    """
    rows = Rows(X)
    tracker.array.check_channels(rows.n_features)
    return calibrate_blocks(
        tracker, (block for _, block in rows.blocks(rows.dtype)), angle_deg, rows.n_rows
    )


def calibrate_blocks(
    tracker: AnyTracker, blocks: Iterable[Array], angle_deg: float, n_samples: int
) -> SensorArray:
    """`calibrate` for a recording in blocks."""
    array, size = tracker.array, tracker.array.n_sensors
    limit = 90 if tracker._is_signed else 360
    angle = tracker._unreported(
        np.array(check_number("The bearing", angle_deg, -limit, limit, "[]"))
    )
    if isinstance(tracker, WidebandTracker):
        bank, least_share = FilterBank(tracker.hop_, size, float), _LEAST_SHARE_IN_A_ROOM
        bins = np.arange(*tracker._bins)
        steering = np.exp(1j * tracker._search.wavenumbers[:, None] * array.advances(angle))
    else:
        hop = int(np.clip(n_samples // (64 * size), _SNAPSHOT_HOP, _RADIO_HOP))
        bank, least_share = FilterBank(hop, size, complex), _LEAST_SHARE
        bins = np.arange(2 * hop)
        steering = array.steering(angle, tracker._wavelength, tracker.elevation_deg or 0.0)[None]
    covariances, n_frames = _covariances(
        bank, (sensor_samples(array, block) for block in blocks), bins
    )
    if n_frames < _LEAST_FRAMES_PER_SENSOR * size:
        raise InputError("The recording is too short, or too silent, to calibrate with.")

    noise = measure_noise(covariances, n_frames)
    scales = np.sqrt(noise.antennas)
    whitened = covariances / (n_frames * noise.bins[:, None, None] * np.outer(scales, scales))
    values = np.linalg.eigvalsh(whitened)
    edge = (1 + (np.sqrt(size) + 3) / np.sqrt(n_frames)) ** 2
    if not (heard := values[:, -1] > max(edge, 1.5)).any():
        raise InputError("No source stands out from the noise, so nothing can be calibrated.")
    # Each bin's signal, turned back by the phases that the bearing gives it, leaves g gᴴ.
    turned = whitened * (steering.conj()[:, :, None] * steering[:, None, :])
    signals = turned - values[:, :-1].mean(axis=1)[:, None, None] * np.eye(size)
    weights = np.minimum(values[:, -1], _MOST_WEIGHT) / values[:, -1] * heard
    powers, responses = np.linalg.eigh(np.tensordot(weights, signals, 1))
    if (share := powers[-1] / (powers[-1] + powers[-2])) < least_share:
        raise InputError(
            f"One source explains only {share:.0%} of the signal. Calibrate with a recording of "
            "one still source, alone in the band and without strong echoes."
        )
    gains = responses[:, -1] * scales
    unit = "m" if array.in_metres else "wavelengths"
    return SensorArray(
        **{f"positions_{unit}": array.positions}, channels=array.channels, gains=gains / gains[0]
    )


def _covariances(bank: FilterBank, blocks: Iterable[Array], bins: Array) -> tuple[Array, int]:
    """The sums over the frames in some bins, about their means, so that DC drops out."""
    size, n_frames = len(bank.pending), 0
    sums, totals = np.zeros((size, size, len(bins)), complex), np.zeros((size, len(bins)), complex)
    for block in blocks:
        spectra = np.ascontiguousarray(bank.transform(block)[:, :, bins])
        n_frames += learn_frames(sums, spectra, 1.0)
        totals += spectra[np.isfinite(spectra[:, :, 0]).all(axis=1)].sum(axis=0)
    return as_matrices(sums) - np.einsum("ib,jb->bij", totals, totals.conj()) / max(
        n_frames, 1
    ), n_frames
