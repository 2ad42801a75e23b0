"""The subspace trackers and their shared base class."""

from driftspan.trackers._base import Tracker
from driftspan.trackers._grouse import GROUSE
from driftspan.trackers._l1 import L1Tracker
from driftspan.trackers._result import TrackResult
from driftspan.trackers.robust import RobustTracker

__all__ = ["GROUSE", "L1Tracker", "RobustTracker", "TrackResult", "Tracker"]
