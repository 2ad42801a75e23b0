"""Alarms, blame and repair for tables of sensors."""

from driftspan.monitor._detector import WARMUP_ROWS
from driftspan.monitor._events import Event
from driftspan.monitor._monitor import Monitor
from driftspan.monitor._result import MonitorResult

__all__ = ["WARMUP_ROWS", "Event", "Monitor", "MonitorResult"]
