"""The default tracker."""

from driftspan.trackers.robust._tracker import RobustTracker

__all__ = ["RobustTracker"]
