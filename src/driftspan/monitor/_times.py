"""The times and the labels of rows."""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError

EPOCH = datetime(1970, 1, 1)
_START, _SECOND = np.datetime64(EPOCH, "us"), np.timedelta64(1_000_000, "us")


def seconds_of(time: object) -> float:
    """Since 1970, for a date and time or its ISO text; NaN for any other label."""
    if isinstance(time, np.datetime64):
        return float((time.astype("M8[us]") - _START) / _SECOND)
    if isinstance(time, str) and time[4:5] == "-":
        try:
            time = datetime.fromisoformat(time)
        except ValueError:
            return math.nan
    if not isinstance(time, datetime) or time != time:
        return math.nan
    return time.timestamp() if time.tzinfo else datetime.__sub__(time, EPOCH).total_seconds()


def spell_like(seconds: float, label: str) -> str:
    """A time as text, in the zone of another row's label if that has one."""
    with suppress(ValueError):
        if zone := datetime.fromisoformat(label).tzinfo:
            return str(datetime.fromtimestamp(round(seconds, 3), zone))
    return str(EPOCH + timedelta(seconds=round(seconds, 3)))


def clock_of(times: Any, labels: Any, n_rows: int) -> tuple[Array | float, Callable[[int], str]]:
    """The rows' times in seconds, and their labels, which by default spell the times."""
    label = _labeller(times, n_rows, "times")
    if labels is not None:
        label = _labeller(labels, n_rows, "labels")
    return _all_seconds(times, n_rows), label


def _all_seconds(times: Any, n_rows: int) -> Array | float:
    """`seconds_of` each of a sequence of times."""
    if times is None or callable(times) or not n_rows:
        return math.nan
    kind = getattr(getattr(times, "dtype", None), "kind", "")
    if kind == "M":
        return (np.asarray(times, "M8[us]") - _START) / _SECOND  # type: ignore[no-any-return]
    if kind in ("i", "u", "f"):
        return math.nan
    return np.array([seconds_of(time) for time in times])


def _labeller(labels: Any, n_rows: int, name: str) -> Callable[[int], str]:
    """From a row of the input to its label."""
    if labels is None:
        return lambda _: ""
    if callable(labels):
        return lambda row: str(labels(row))
    if len(labels) != n_rows:
        raise InputError(
            f"{name} has {len(labels)} entries; expected one for each of {n_rows} rows."
        )
    return lambda row: str(getattr(labels, "iloc", labels)[row])
