"""Directions of arrival: narrowband snapshots and wideband sound, on arrays of any shape."""

from driftspan.doa._arrays import CircularArray, LinearArray, SensorArray
from driftspan.doa._base import AliasingWarning
from driftspan.doa._readout import esprit, music_spectrum
from driftspan.doa._result import Directions
from driftspan.doa._scenario import Crossing, make_crossing
from driftspan.doa._tracker import DirectionTracker
from driftspan.doa._wideband import WidebandTracker

__all__ = [
    "AliasingWarning",
    "CircularArray",
    "Crossing",
    "DirectionTracker",
    "Directions",
    "LinearArray",
    "SensorArray",
    "WidebandTracker",
    "esprit",
    "make_crossing",
    "music_spectrum",
]
