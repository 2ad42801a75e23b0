"""The options and results that the narrowband and the wideband tracker share."""

from typing import ClassVar, TypeVar

import numpy as np

from driftspan._rows import Rows
from driftspan._types import Array
from driftspan.doa._arrays import SensorArray
from driftspan.doa._readout import to_degrees, to_places
from driftspan.errors import InputError, check_number
from driftspan.model import StreamModel

MAX_SOURCES = 32
_DEFAULT_MAX_SOURCES = 6

OutputT = TypeVar("OutputT")


class AliasingWarning(UserWarning):
    """The sensors are over half a wavelength apart, so different directions can look alike."""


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

    def _own_angles(self, places: Array) -> Array:
        return to_degrees(places, self._line_scale)

    def _places(self, own_angles_deg: Array) -> Array:
        return to_places(own_angles_deg, self._line_scale)
