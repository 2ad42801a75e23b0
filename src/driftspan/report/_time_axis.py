"""Where a row stands along a chart: at its time if the times are sound, else at its number."""

from typing import Any, Literal, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.report._charts import literal
from driftspan.report._timeline import FIRST_SERIES, ROW, SECONDS, pauses

_DAY_S = 86_400
# Times may step back by this share of their extent, as when summer time ends.
_MOST_SETBACK = 0.05
# A line breaks at a pause of this share of the extent, which is a few pixels.
_LEAST_GAP = 0.003
_END_MARGIN = 0.005


class TimeScale(NamedTuple):
    """What seconds mean: a date from 1970, a clock from 0:00:00, or a number in some unit."""

    kind: Literal["date", "clock", "number"]
    title: str = ""
    unit_s: float = 1.0


_ROWS = TimeScale("number", "row")


class TimeAxis:
    """The horizontal axis of a timeline's points."""

    def __init__(self, points: Array, scale: TimeScale | None) -> None:
        self._rows, self._seconds = points[~np.isnan(points[:, SECONDS]), :FIRST_SERIES].T
        steps = np.diff(self._seconds)
        is_sound = -steps[steps < 0].sum() < _MOST_SETBACK * steps.sum()
        self.scale = scale if scale and is_sound and 2 * len(self._rows) > len(points) else _ROWS
        if self.scale is _ROWS:
            self._rows = self._seconds = points[:, ROW]

    def at(self, rows: Any) -> Array:
        """The places of any rows; exact for those of the points."""
        return self.of_seconds(np.interp(rows, self._rows, self._seconds))

    def bins(self, rows: Array, most: int) -> tuple[Array, Array]:
        """The edges of equal bins along the axis, and the bin of each of some rows."""
        first, last = self._seconds.min(), self._seconds.max()
        count = min(most, int(self._rows[-1] - self._rows[0]) + 1)
        width = (last - first) / max(count - 1, 1) or 1
        own = np.rint((np.interp(rows, self._rows, self._seconds) - first) / width)
        return self.of_seconds(first + width * (np.arange(count + 1) - 0.5)), own.astype(int)

    def spread(self, points: Array) -> tuple[Array, ...]:
        """The places, row numbers and series of points, with NaN where the times pause."""
        rows, seconds = points[:, ROW], points[:, SECONDS]
        if self.scale is _ROWS:
            return rows, rows, *points[:, FIRST_SERIES:].T
        seconds = np.where(np.isnan(seconds), np.interp(rows, self._rows, self._seconds), seconds)
        gaps = np.flatnonzero(pauses(points) & (np.diff(seconds) > _LEAST_GAP * np.ptp(seconds)))
        rows, _, *series = np.insert(points, gaps + 1, np.nan, axis=0).T
        return self.of_seconds(np.insert(seconds, gaps + 1, seconds[gaps])), rows, *series

    @property
    def hover(self) -> str:
        """Says where a point is, if the first of its `customdata` is its row."""
        return "row %{x:,}" if self.scale is _ROWS else "%{x}, row %{customdata[0]:,}"

    @property
    def layout(self) -> dict[str, Any]:
        kind, title, _ = self.scale
        layout: dict[str, Any] = {"title": {"text": literal(title)}}
        if kind == "number":
            return layout | {"type": "linear", "hoverformat": ",.12~r", "exponentformat": "none"}
        steps = np.diff(self._seconds)
        fraction = ".%L" * bool((steps % 1).any() and np.median(steps) < 60)
        if kind == "date":
            return layout | {"type": "date", "hoverformat": f"%Y-%m-%d %H:%M:%S{fraction}"}
        clock = "day %-j, " * bool(self._seconds.max() >= _DAY_S) + "%-H:%M:%S"
        stops = [{"dtickrange": [None, 999], "value": f"{clock}.%L"}]
        formats = {"tickformat": clock, "tickformatstops": stops, "hoverformat": clock + fraction}
        return layout | {"type": "date"} | formats

    @property
    def whole(self) -> dict[str, Any]:
        """The layout with the range of all the points, so that timelines line up."""
        first, last = self._seconds.min(), self._seconds.max()
        margin = _END_MARGIN * (last - first) or 1
        if self.scale.kind == "clock":  # Before 0:00:00 comes 23:59:59.
            return self.layout | {"range": self.of_seconds(np.array([first, last + margin]))}
        return self.layout | {"range": self.of_seconds(np.array([first - margin, last + margin]))}

    def of_seconds(self, seconds: Array) -> Array:
        """The places of times, or of rows if the axis counts those."""
        if self.scale.kind == "number":
            return seconds / self.scale.unit_s
        return np.rint(1e6 * seconds).astype(np.int64).view("datetime64[us]")
