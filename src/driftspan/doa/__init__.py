"""Directions of arrival: narrowband snapshots, raw radio and sound, on arrays of any shape."""

from driftspan.doa._arrays import CircularArray, LinearArray, SensorArray
from driftspan.doa._base import AliasingWarning
from driftspan.doa._calibration import calibrate
from driftspan.doa._radio import RadioTracker
from driftspan.doa._readout import esprit, music_spectrum
from driftspan.doa._result import Directions
from driftspan.doa._scenario import Crossing, Emitter, make_capture, make_crossing
from driftspan.doa._separation import channel_plan, separate
from driftspan.doa._sources import Source
from driftspan.doa._tracker import DirectionTracker
from driftspan.doa._wideband import WidebandTracker

__all__ = [
    "AliasingWarning",
    "CircularArray",
    "Crossing",
    "DirectionTracker",
    "Directions",
    "Emitter",
    "LinearArray",
    "RadioTracker",
    "SensorArray",
    "Source",
    "WidebandTracker",
    "calibrate",
    "channel_plan",
    "esprit",
    "make_capture",
    "make_crossing",
    "music_spectrum",
    "separate",
]
