"""Alarms, blame and repair for tables of sensors."""

from driftspan.monitor._events import Event
from driftspan.monitor._monitor import OUTDATED_SHARE, WARMUP_ROWS, Monitor
from driftspan.monitor._policy import QUIET_ROWS
from driftspan.monitor._result import MonitorResult

__all__ = ["OUTDATED_SHARE", "QUIET_ROWS", "WARMUP_ROWS", "Event", "Monitor", "MonitorResult"]
