"""Alarms, blame and repair for tables of sensors."""

from driftspan.monitor._detector import WARMUP_ROWS
from driftspan.monitor._events import QUIET_ROWS, Event
from driftspan.monitor._monitor import Monitor
from driftspan.monitor._result import MonitorResult

__all__ = ["QUIET_ROWS", "WARMUP_ROWS", "Event", "Monitor", "MonitorResult"]
