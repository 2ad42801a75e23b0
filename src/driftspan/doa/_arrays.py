"""Where the sensors are, how they are wired, and the angle conventions."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError, check_count, check_number
from driftspan.model import Model
from driftspan.state import storable

MAX_SENSORS = 1024
# Coordinates typed to the millimetre still make a line, or an even spacing.
_TOLERANCE = 0.01


@storable("doa.SensorArray")
class SensorArray(Model):
    """Sensors at any positions.

    Directions are azimuths, counter-clockwise from +x, in [0, 360). If the sensors lie on a line
    they are angles from broadside, in [-90, 90], positive towards the last sensor.

    Parameters
    ----------
    positions_m, positions_wavelengths : array of shape (n_sensors, 2 or 3)
        Give one of the two. Shape (n_sensors,) places the sensors along x.
    channels : sequence of n_sensors ints, optional
        The data's column for each sensor, from 0. Columns that are not named are ignored.
    gains : sequence of n_sensors complex numbers, optional
        Each sensor's measured response, which is divided out.
    """

    def __init__(
        self,
        positions_m: Any = None,
        *,
        positions_wavelengths: Any = None,
        channels: Any = None,
        gains: Any = None,
    ) -> None:
        self.in_metres = _is_in_metres("positions", positions_m, positions_wavelengths)
        self.positions = _positions(positions_m if self.in_metres else positions_wavelengths)
        self.channels = None if channels is None else _channels(channels, self.n_sensors)
        self.gains = None if gains is None else _gains(gains, self.n_sensors)
        # A point, or a vertical line, hears every azimuth alike.
        level = self.positions[:, :2] - self.positions[:, :2].mean(axis=0)
        _, extents, axes = np.linalg.svd(level, full_matrices=False)
        if not np.ptp(self.positions[:, :2], axis=0).any():
            raise InputError("All sensors have the same x and y, so they cannot tell an azimuth.")
        self.is_line = bool(extents[1] <= _TOLERANCE * extents[0])
        axis = axes[0] if (level[-1] - level[0]) @ axes[0] >= 0 else -axes[0]
        self._axis_rad = float(np.arctan2(axis[1], axis[0]))

    @property
    def positions_m(self) -> Array | None:
        return self.positions if self.in_metres else None

    @property
    def positions_wavelengths(self) -> Array | None:
        return None if self.in_metres else self.positions

    @property
    def n_channels(self) -> int:
        """The fewest channels that the data can have."""
        return self.n_sensors if self.channels is None else int(self.channels.max()) + 1

    @property
    def n_sensors(self) -> int:
        return len(self.positions)

    @property
    def spacing(self) -> float | None:
        """The step of an evenly spaced line whose sensors are in order; otherwise None."""
        steps = np.diff(self.positions, axis=0)
        step = float(np.linalg.norm(steps.mean(axis=0)))
        is_even = np.abs(steps - steps.mean(axis=0)).max() <= _TOLERANCE * step
        return step if self.is_line and is_even and not np.ptp(self.positions[:, 2]) else None

    @property
    def aperture(self) -> float:
        """The greatest distance between two sensors."""
        return float(self._distances().max())

    @property
    def smallest_gap(self) -> float:
        """The least distance between two sensors. Above half a wavelength, directions alias."""
        distances = self._distances()
        return float(distances[distances > 0].min())

    def steering(
        self, angles_deg: Any, wavelength_m: float | None = None, elevation_deg: Any = 0.0
    ) -> Array:
        """The response to a distant source at each angle, of shape (..., n_sensors)."""
        phases = self.advances(angles_deg, elevation_deg) / self.wavelength(wavelength_m)
        return np.asarray(np.exp(2j * np.pi * phases))

    def advances(self, angles_deg: Any, elevation_deg: Any = 0.0) -> Array:
        """How much nearer than the first sensor each one is to a source, (..., n_sensors)."""
        azimuth, elevation = np.broadcast_arrays(
            np.radians(self.azimuth_deg(angles_deg)), np.radians(elevation_deg)
        )
        level = np.cos(elevation)
        towards = np.stack(
            [np.cos(azimuth) * level, np.sin(azimuth) * level, np.sin(elevation)], -1
        )
        return np.asarray(towards @ (self.positions - self.positions[0]).T)

    def azimuth_deg(self, angles_deg: Any) -> Array:
        """This array's angles as azimuths. A line takes its sources to be on its left."""
        angles = np.asarray(angles_deg, float)
        return np.degrees(self._axis_rad) + 90 - angles if self.is_line else angles

    def compass_deg(self, angles_deg: Any) -> Array:
        """This array's angles as bearings, clockwise from +y."""
        return on_circle(90 - self.azimuth_deg(angles_deg))

    def scan_deg(self, n_angles: int = 360) -> Array:
        """Evenly spaced angles over all that the array can tell apart."""
        if self.is_line:
            return np.linspace(-90, 90, n_angles + 1)
        return np.linspace(0, 360, n_angles, endpoint=False)

    def wavelength(self, wavelength_m: float | None) -> float:
        """The wavelength in the unit of `positions`."""
        if not self.in_metres:
            return 1.0
        if wavelength_m is None:
            raise InputError(
                "The array is in metres, so the wavelength is needed: give the carrier frequency "
                "(carrier_hz), or the positions in wavelengths."
            )
        return wavelength_m

    def check_channels(self, n_channels: int) -> None:
        """Refuse data with the wrong number of channels."""
        if self.channels is None and n_channels != self.n_sensors:
            raise InputError(
                f"The data has {n_channels} channels, and the array has {self.n_sensors} sensors. "
                "Give one position per channel, or name each sensor's channel."
            )
        if self.channels is not None and n_channels <= self.channels.max():
            raise InputError(
                f"The data has {n_channels} channels, and the array's {self.n_sensors} sensors "
                f"use channel {self.channels.max()}. Channels count from 0."
            )

    def check_sources(self, name: str, value: object) -> int:
        """Return a number of sources that the array can resolve."""
        count = check_count(name, value)
        if count >= self.n_sensors:
            raise InputError(
                f"{count} sources were asked for, and the array has {self.n_sensors} sensors. "
                f"It can resolve at most {self.n_sensors - 1}."
            )
        return count

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SensorArray) and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in ("in_metres", "positions", "channels", "gains")
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.n_sensors} sensors>"

    def _summary(self) -> dict[str, Any]:
        return {}

    def _rebuild(self, summary: dict[str, Any]) -> None:
        """The options say everything."""

    def _distances(self) -> Array:
        return np.asarray(np.linalg.norm(self.positions[:, None] - self.positions, axis=2))


@storable("doa.LinearArray")
class LinearArray(SensorArray):
    """Evenly spaced sensors along +x; half a wavelength apart unless told otherwise.

    A source at +θ from broadside gives sensor k the phase +2π·k·spacing·sin θ.
    """

    def __init__(
        self,
        n_sensors: int,
        spacing_wavelengths: float | None = None,
        *,
        spacing_m: float | None = None,
        channels: Any = None,
        gains: Any = None,
    ) -> None:
        if spacing_m is None and spacing_wavelengths is None:
            spacing_wavelengths = 0.5
        self.spacing_m, self.spacing_wavelengths = spacing_m, spacing_wavelengths
        shape = np.arange(check_count("n_sensors", n_sensors, 2))
        positions = _scaled(shape, "spacing", spacing_m, spacing_wavelengths)
        super().__init__(**positions, channels=channels, gains=gains)


@storable("doa.CircularArray")
class CircularArray(SensorArray):
    """Evenly spaced sensors on a circle: the first on +x, the others counter-clockwise."""

    def __init__(
        self,
        n_sensors: int,
        radius_wavelengths: float | None = None,
        *,
        radius_m: float | None = None,
        channels: Any = None,
        gains: Any = None,
    ) -> None:
        self.radius_m, self.radius_wavelengths = radius_m, radius_wavelengths
        angles = np.linspace(0, 2 * np.pi, check_count("n_sensors", n_sensors, 3), endpoint=False)
        shape = np.column_stack([np.cos(angles), np.sin(angles)])
        positions = _scaled(shape, "radius", radius_m, radius_wavelengths)
        super().__init__(**positions, channels=channels, gains=gains)


def on_circle(angles_deg: Array) -> Array:
    """Angles in [0, 360). Once is not enough: -1e-20 % 360 rounds to 360."""
    return np.asarray(angles_deg % 360 % 360)


def _is_in_metres(name: str, metres: object, wavelengths: object) -> bool:
    if (metres is None) == (wavelengths is None):
        raise InputError(f"Give either {name}_m or {name}_wavelengths.")
    return metres is not None


def _scaled(shape: Array, name: str, metres: object, wavelengths: object) -> dict[str, Array]:
    in_metres = _is_in_metres(name, metres, wavelengths)
    unit, size = ("m", metres) if in_metres else ("wavelengths", wavelengths)
    return {f"positions_{unit}": shape * check_number(f"{name}_{unit}", size, 0, np.inf)}


def _numbers(name: str, given: Any, dtype: type) -> Array:
    try:
        values: Array = np.array(given, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} must be numbers: {error}") from error
    if not np.isfinite(values).all():
        sensor = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0, 0]
        raise InputError(f"The {name} must be finite; sensor {sensor} has a missing or bad value.")
    return values


def _positions(given: Any) -> Array:
    values = _numbers("positions", given, float)
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2 or not 2 <= len(values) <= MAX_SENSORS or not 1 <= values.shape[1] <= 3:
        raise InputError(
            f"Expected one row of x, y and perhaps z for each of 2 to {MAX_SENSORS} sensors; "
            f"got shape {values.shape}."
        )
    return np.pad(values, ((0, 0), (0, 3 - values.shape[1])))


def _channels(given: Any, n_sensors: int) -> Array:
    values = _numbers("channels", given, float)
    whole = values.clip(0, 2**31).astype(np.int64)
    if values.shape != (n_sensors,) or (values != whole).any() or len(set(whole)) < n_sensors:
        raise InputError(
            f"Expected {n_sensors} different channel numbers, counted from 0; got {given!r}."
        )
    return whole


def _gains(given: Any, n_sensors: int) -> Array:
    values = _numbers("gains", given, complex)
    if values.shape != (n_sensors,) or not values.all():
        raise InputError(f"Expected {n_sensors} gains, none of them zero; got {given!r}.")
    return values
