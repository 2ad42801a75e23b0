"""The options and results that the direction trackers share."""

import warnings
from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

import numpy as np

from driftspan._rows import Rows
from driftspan._types import Array
from driftspan.doa._arrays import SensorArray, on_circle
from driftspan.doa._readout import to_degrees, to_places
from driftspan.doa._sources import Source
from driftspan.errors import InputError, check_number
from driftspan.model import StreamModel

LIGHT_SPEED_M_S = 299_792_458.0
MAX_SOURCES = 32
_DEFAULT_MAX_SOURCES = 6

OutputT = TypeVar("OutputT")
ItemT = TypeVar("ItemT")


class AliasingWarning(UserWarning):
    """The sensors are over half a wavelength apart, so different directions can look alike."""


class Appended(list[ItemT]):
    """A call's results, if they do not line up with its rows: each block appends to one list."""

    def __getitem__(self, rows: Any) -> Any:
        return self


class DirectionModel(StreamModel[OutputT]):
    _line_scale: float
    _takes_missing = True
    _other_kind_advice: ClassVar[str]

    def __init__(
        self,
        array: SensorArray,
        n_sources: int | None,
        max_sources: int | None,
        wave_speed_m_s: float,
        compass: bool,
    ) -> None:
        if not isinstance(array, SensorArray):
            raise InputError(
                "Expected a LinearArray, CircularArray or SensorArray(positions_m); "
                f"got {type(array).__name__}."
            )
        if max_sources is None:
            max_sources = min(_DEFAULT_MAX_SOURCES, array.n_sensors - 1)
        self.array = array
        self.n_sources = None if n_sources is None else array.check_sources("n_sources", n_sources)
        self.max_sources = array.check_sources("max_sources", max_sources)
        if (most := max(self.max_sources, self.n_sources or 0)) > MAX_SOURCES:
            raise InputError(f"{most} sources were asked for; the limit is {MAX_SOURCES}.")
        self.wave_speed_m_s = check_number("wave_speed_m_s", wave_speed_m_s, 0, np.inf)
        self.compass = bool(compass)

    @property
    def convention(self) -> str:
        """What the angles are measured from, in words."""
        if self.compass:
            return "degrees clockwise from +y"
        if self.array.is_line:
            return "degrees from broadside, positive towards the last sensor"
        return "degrees counter-clockwise from +x"

    @abstractmethod
    def new_recording(self) -> None:
        """Restart the clock and `sources`."""

    @abstractmethod
    def sources(self) -> list[Source]:
        """The distinct sources of the whole recording, strongest first."""

    def overall_deg(self) -> Array:
        """The directions of `sources`; for one that moves, the median."""
        return np.array([source.azimuth_deg for source in self.sources()])

    def _carrier_wavelength(self, carrier_hz: float | None) -> float:
        """In the unit of the array's positions. Warns if the array aliases."""
        if carrier_hz is not None:
            check_number("carrier_hz", carrier_hz, 0, np.inf)
        wavelength = self.array.wavelength(carrier_hz and self.wave_speed_m_s / carrier_hz)
        if (gap := self.array.smallest_gap / wavelength) > 0.505:
            warnings.warn(
                f"The nearest sensors are {gap:.2f} wavelengths apart. Above 0.5, different "
                "directions can look alike.",
                AliasingWarning,
                stacklevel=3,
            )
        return wavelength

    def _admit(self, rows: Rows, *, reset: bool = False) -> np.dtype:
        self.array.check_channels(rows.n_features)
        if (rows.dtype.kind == "c") != self._takes_complex:
            raise InputError(self._other_kind_advice)
        if self.array.channels is None:
            return super()._admit(rows)
        rows.names = None  # The array picks its columns by number, out of any number of them.
        return self._working_dtype(rows.dtype)

    def _working_dtype(self, dtype: np.dtype) -> np.dtype:
        return np.dtype(complex if self._takes_complex else float)

    def _angles(self, places: Array) -> Array:
        angles = self._own_angles(places)
        return self.array.compass_deg(angles) if self.compass else angles

    def _reported(self, own_angles_deg: Array) -> Array:
        """Angles in the array's own convention, as the user asked for them."""
        if self.compass:
            return self.array.compass_deg(own_angles_deg)
        return own_angles_deg if self.array.is_line else on_circle(own_angles_deg)

    def _unreported(self, angles_deg: Array) -> Array:
        """The inverse of `_reported`."""
        if not self.compass:
            return angles_deg
        return self.array.azimuth_deg(90 - angles_deg)  # On a line that map is its own inverse.

    @property
    def _is_signed(self) -> bool:
        return self.array.is_line and not self.compass

    def _own_angles(self, places: Array) -> Array:
        return to_degrees(places, self._line_scale)

    def _places(self, own_angles_deg: Array) -> Array:
        return to_places(own_angles_deg, self._line_scale)
