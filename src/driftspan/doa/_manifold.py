"""From a channel's subspace to bearings: MUSIC over azimuth and elevation, and echoes."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.doa._arrays import SensorArray
from driftspan.errors import InputError

_LEAST_ANGLES, _ANGLES_PER_WAVELENGTH, _MOST_GRID_VALUES = 360, 60, 2_000_000
_ELEVATION_STEP_DEG = 3.0
# Good geometry and calibration leave this share of a signature unexplained. A raised source or an
# echo is believed only beyond it, and only if it shrinks the misfit by these factors.
_USUAL_MISFIT, _RAISED_FACTOR, _ECHO_FACTOR = 0.015, 3.0, 10.0
_PAIR_ANGLES, _MOST_PAIR_OVERLAP = 120, 0.9
_WAVELENGTH_STEP, _MOST_GRIDS = 0.002, 32  # Channels this close in wavelength share a grid.


class Bearing(NamedTuple):
    angle_deg: float  # In the array's own convention.
    elevation_deg: float
    fit: float
    steering: Array  # Of unit length.
    echo_deg: float = np.nan


class Manifold:
    """An array's responses to plane waves. With `elevation_deg=None` the elevation is estimated."""

    def __init__(self, array: SensorArray, wavelength: float, elevation_deg: float | None) -> None:
        width = array.aperture / wavelength
        n_angles = max(_LEAST_ANGLES, int(_ANGLES_PER_WAVELENGTH * width))
        if n_angles * array.n_sensors > _MOST_GRID_VALUES:
            raise InputError(
                f"The array is {width:,.0f} wavelengths wide, too wide to scan. "
                "Check the unit of its positions, and the carrier."
            )
        self._array, self._wavelength, self._angles = array, wavelength, array.scan_deg(n_angles)
        self._level = np.array([0.0 if array.is_line else elevation_deg or 0.0])
        self._is_solid = bool(np.ptp(array.positions[:, 2]) > 0.01 * array.aperture)
        self._raised = None
        if elevation_deg is None and not array.is_line and array.n_sensors > 3:
            self._raised = np.arange(-87.0 * self._is_solid, 90, _ELEVATION_STEP_DEG)
        self._grids: dict[tuple[int, int], Array] = {}

    def bearings(
        self, basis: Array, gains: Array, scale: float, noise_misfit: float
    ) -> list[Bearing]:
        """The plane waves in a subspace of orthonormal rows, one for each row at most.

        `gains` are the sensors' responses, `scale` is the frequency over the carrier's, and
        `noise_misfit` is the share of a row that may be noise.
        """
        found = self._peaks(basis, gains, scale, self._level)
        misfit, allowed = _misfit(found), _USUAL_MISFIT + noise_misfit
        if self._raised is not None and (self._is_solid or misfit > allowed):
            raised = self._peaks(basis, gains, scale, self._raised)
            if self._is_solid or _misfit(raised) < min(misfit / _RAISED_FACTOR, 2 * allowed):
                found, misfit = raised, _misfit(raised)
        if len(found) == len(basis) == 1 and misfit > allowed and len(gains) > 3:
            return [self._with_echo(found[0], basis[0], gains, scale)]
        return found

    def _steering(self, angles_deg: Array, elevations_deg: Array, scale: float) -> Array:
        advances = self._array.advances(angles_deg, elevations_deg)
        return np.asarray(np.exp(2j * np.pi * scale / self._wavelength * advances))

    def _peaks(self, basis: Array, gains: Array, scale: float, elevations: Array) -> list[Bearing]:
        key = round((scale - 1) / _WAVELENGTH_STEP), len(elevations)
        if key not in self._grids:
            if len(self._grids) * len(self._angles) * len(gains) > _MOST_GRIDS * _LEAST_ANGLES * 8:
                self._grids.clear()
            rounded = 1 + key[0] * _WAVELENGTH_STEP
            self._grids[key] = self._steering(self._angles, elevations[:, None], rounded)
        gains = gains / np.linalg.norm(gains)
        music = (np.abs(self._grids[key] @ (basis.conj() * gains).T) ** 2).sum(axis=-1)
        ridge, is_line = music.max(axis=0), self._array.is_line
        padded = np.concatenate(
            [ridge[[1 if is_line else -1]], ridge, ridge[[-2 if is_line else 0]]]
        )
        peaks = np.flatnonzero((ridge > padded[:-2]) & (ridge >= padded[2:]))
        found = []
        for peak in peaks[np.argsort(-ridge[peaks])][: len(basis)]:
            angle = (
                self._angles[peak] + _vertex(padded[peak : peak + 3]) * np.diff(self._angles[:2])[0]
            )
            row = music[:, peak].argmax()
            elevation = elevations[row]
            if 0 < row < len(elevations) - 1:
                elevation += _vertex(music[row - 1 : row + 2, peak]) * _ELEVATION_STEP_DEG
            steering = gains * self._steering(angle, elevation, scale)
            fit = float(np.sum(np.abs(basis.conj() @ steering) ** 2))
            found.append(
                Bearing(angle, elevation if len(elevations) > 1 else np.nan, fit, steering)
            )
        return found

    def _with_echo(self, single: Bearing, signature: Array, gains: Array, scale: float) -> Bearing:
        """The stronger of two coherent plane waves, if they explain what one cannot."""
        gains, step = gains / np.linalg.norm(gains), np.ptp(self._angles) / _PAIR_ANGLES
        first = second = self._array.scan_deg(_PAIR_ANGLES)
        for _ in range(2):  # A coarse search, and a fine one around its best pair.
            left, right = (gains * self._steering(a, self._level, scale) for a in (first, second))
            along_left, along_right = left.conj() @ signature, right.conj() @ signature
            overlaps = left.conj() @ right.T
            apart = 1 - np.abs(overlaps) ** 2
            rest = np.abs(along_right - overlaps.conj() * along_left[:, None]) ** 2
            fits = np.abs(along_left[:, None]) ** 2 + rest / np.maximum(
                apart, 1 - _MOST_PAIR_OVERLAP
            )
            i, j = np.unravel_index(fits.argmax(), fits.shape)
            pair = [first[i], second[j]]
            first, second = np.array(pair)[:, None] + np.linspace(-2, 2, 41) * step
        if _ECHO_FACTOR * (1 - fits[i, j]) > 1 - single.fit:
            return single
        if abs(along_left[i]) < abs(along_right[j]):
            pair.reverse()
        return single._replace(
            angle_deg=float(pair[0]), elevation_deg=np.nan, echo_deg=float(pair[1])
        )


def _misfit(found: list[Bearing]) -> float:
    return 1 - min((bearing.fit for bearing in found), default=0.0)


def _vertex(values: Array) -> float:
    """Where the parabola through three values peaks, from the middle one."""
    left, top, right = values
    return float(0.5 * (right - left) / max(2 * top - left - right, 1e-300))
