"""The subspace trackers and their shared base class."""

from driftspan.trackers._base import Tracker
from driftspan.trackers._result import TrackResult
from driftspan.trackers.robust import RobustTracker

__all__ = ["RobustTracker", "TrackResult", "Tracker"]
