"""Series of any length, kept in fixed memory without losing a peak."""

from dataclasses import dataclass, field

import numpy as np

from driftspan._types import Array

ROW, SECONDS, FIRST_SERIES = range(3)
"""The columns of an array of points. A point is a row of the input; its time may be NaN."""

# Four to a pixel leave room to zoom, and still draw at once.
_TIMELINE_SPANS = 4096
# Thinning costs as much for one new row as for this many.
_THINNED_TOGETHER = 2048
# A step in time of this many usual ones is a pause in logging.
_PAUSE_STEPS = 10


def thinned(points: Array, n_spans: int) -> Array:
    """Keep the ends and, in each span of rows, each series' extremes and the longest pause.

    Spans are a power of two long, so thinning on the way loses nothing that the end would keep.
    """
    if len(points) < 2:
        return points
    rows, order = points[:, ROW].astype(np.int64), np.arange(len(points))
    starts = _span_starts(rows, rows[-1], n_spans)
    lengths = np.diff(starts, append=len(points))

    def places_of(extreme: np.ufunc, series: Array) -> Array:
        """The first in each span, or the last point of all for a span of NaN."""
        is_extreme = series == np.repeat(extreme.reduceat(series, starts), lengths)
        return np.minimum.reduceat(np.where(is_extreme, order, order[-1]), starts)

    is_kept = np.zeros(len(points), np.bool_)
    is_kept[starts] = is_kept[-1] = True
    for series in np.ascontiguousarray(points[:, FIRST_SERIES:].T):
        is_kept[places_of(np.fmin, series)] = is_kept[places_of(np.fmax, series)] = True
    if (is_pause := pauses(points)).any():
        steps = np.where(is_pause, np.diff(points[:, SECONDS]), np.nan)
        before = places_of(np.fmax, np.append(steps, np.nan))
        is_kept[before] = is_kept[np.minimum(before + 1, order[-1])] = True
    kept: Array = points[is_kept]
    return kept


def pauses(points: Array) -> Array:
    """For each point but the last, whether time leaps from it to the next."""
    steps = np.diff(points[:, SECONDS]) / np.diff(points[:, ROW])
    forward = steps[steps > 0]
    is_pause: Array = steps > (_PAUSE_STEPS * np.median(forward) if len(forward) else np.inf)
    return is_pause


def _span_starts(rows: Array, last_row: int, n_spans: int) -> Array:
    doublings = int((last_row - rows[0]) // n_spans).bit_length()
    return np.flatnonzero(np.diff(rows >> doublings, prepend=-1))


@dataclass(eq=False)
class Timeline:
    """A bounded number of a stream's rows, among them every peak and trough of each series."""

    earlier: Array = field(default_factory=lambda: np.empty((0, 0)))
    recent: Array = field(default_factory=lambda: np.empty((0, 0)))

    def add(self, places: Array, *series: Array) -> None:
        """Append rows. `places`, of shape (n_rows, 2), has their numbers and seconds."""
        self.recent = joined(self.recent, np.column_stack([places, *series]))
        if len(self.recent) >= _THINNED_TOGETHER:
            self.earlier, self.recent = self.points(), np.empty((0, 0))

    def points(self) -> Array:
        return thinned(joined(self.earlier, self.recent), _TIMELINE_SPANS)


@dataclass(eq=False)
class SpanPeaks:
    """The highest value of each column in a bounded number of spans of some chosen rows."""

    n_spans: int
    bounds: Array = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """The first and the last chosen row in each span."""
    peaks: Array = field(default_factory=lambda: np.empty((0, 0)))

    def add(self, rows: Array, values: Array) -> None:
        """Take rows by their rising numbers."""
        if not len(rows):
            return
        first, last = joined(self.bounds, np.column_stack([rows, rows])).T
        starts = _span_starts(first, last[-1], self.n_spans)
        self.bounds = np.column_stack([first[starts], np.maximum.reduceat(last, starts)])
        peaks = joined(self.peaks, values)
        self.peaks = peaks if len(starts) == len(peaks) else np.fmax.reduceat(peaks, starts)


def joined(earlier: Array, later: Array) -> Array:
    """Concatenate rows, where an empty array may have any width."""
    if not len(later):
        return earlier
    return np.concatenate([earlier, later]) if len(earlier) else later
