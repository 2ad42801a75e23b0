"""The options and results that the narrowband and the wideband tracker share."""

import copy
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.doa._arrays import SensorArray
from driftspan.doa._readout import to_degrees
from driftspan.doa._result import Directions
from driftspan.doa._step import MODEL_FIT, REJECTED
from driftspan.errors import InputError, check_number
from driftspan.state import Freezable

MAX_SOURCES = 32
_DEFAULT_MAX_SOURCES = 6


class AliasingWarning(UserWarning):
    """The sensors are over half a wavelength apart, so different directions can look alike."""


class DirectionModel(Freezable):
    _line_scale: float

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
        self.n_samples_seen_ = 0

    @property
    def convention(self) -> str:
        """What the angles are measured from, in words."""
        if self.compass:
            return "degrees clockwise from +y"
        if self.array.is_line:
            return "degrees from broadside, positive towards the last sensor"
        return "degrees counter-clockwise from +x"

    def _angles(self, places: Array) -> Array:
        angles = to_degrees(places, self._line_scale)
        return self.array.compass_deg(angles) if self.compass else angles

    def _result(self, out: Array, times_s: Array | None = None) -> Directions:
        width = out.shape[-1] // 2 - 1
        angles, strengths = self._angles(out[..., :width]), out[..., width : 2 * width]
        return Directions(angles, strengths, out.T[REJECTED] > 0, out.T[MODEL_FIT], times_s)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # joblib and Dask unpickle arrays as read-only, and the kernels write in place.
        vars(self).update(copy.deepcopy(state))
