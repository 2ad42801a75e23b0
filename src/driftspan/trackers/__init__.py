"""The subspace trackers and their shared base class."""

from driftspan.trackers._base import Tracker
from driftspan.trackers._result import TrackResult

__all__ = ["TrackResult", "Tracker"]
