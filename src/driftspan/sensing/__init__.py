"""Choosing what to measure when each sample can be seen only through a few measurements."""

from driftspan.sensing._bounds import improvement_bound, sample_bound
from driftspan.sensing._sensor import DESIGNS, ActiveSensor

__all__ = ["DESIGNS", "ActiveSensor", "improvement_bound", "sample_bound"]
