"""Merging alarms into events."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.monitor._detector import SCORE, THRESHOLD
from driftspan.state import snapshot_part

QUIET_ROWS = 10
MOST_NAMED = 10
_CLEAR_BLAME = 3.0**2
_ALL = -1
_PLAIN_FIELDS = ("start", "end", "peak", "start_time", "end_time", "peak_time", "n_alarms")
_CELL_FIELDS = ("total_blame", "blame", "seen", "expected")

TimeOf = Callable[[int], str]


class Event(NamedTuple):
    """Alarms with fewer than 10 quiet rows between them.

    Attributes
    ----------
    kind : str
        "deviation", or "stuck" for one sensor that repeats a value.
    start, end, peak : int
        The first, last and highest-scoring alarm, as rows of the stream counted from 0.
    peak_score : float
    n_alarms : int
    severity : float
        The score's excess over the threshold, summed over the alarms. A stuck row counts 1.
    sensors : tuple
        Up to 10 column names (positions, if the columns have no names), the most blamed first.
    seen, expected, blame : tuple of float
        For each of those sensors, in the row where its blame was highest.
    start_time, end_time, peak_time : str
        The labels of those rows, or "" if the rows have none.
    ongoing : bool
        Whether later rows can still extend the event.
    """

    kind: str
    start: int
    end: int
    peak: int
    peak_score: float
    n_alarms: int
    severity: float
    sensors: tuple[str | int, ...]
    seen: tuple[float, ...]
    expected: tuple[float, ...]
    blame: tuple[float, ...]
    start_time: str
    end_time: str
    peak_time: str
    ongoing: bool


@snapshot_part
@dataclass
class _OpenEvent:
    column: int  # The stuck sensor, or _ALL.
    start: int
    start_time: str
    cells: Array  # Per sensor: summed blame, then the highest with its seen and expected values.
    totals: Array  # Peak score and severity.
    n_alarms: int = 0
    end: int = 0
    end_time: str = ""
    peak: int = 0
    peak_time: str = ""

    def describe(self, names: list[str] | None, *, ongoing: bool) -> Event:
        total = self.cells[0]
        order = np.argsort(-total, kind="stable")[:MOST_NAMED]
        enough = min(_CLEAR_BLAME * self.n_alarms, total[order[0]] / 4)
        ranked = zip(order.tolist(), *self.cells[:, order].tolist(), strict=True)
        named = [
            (seen, expected, highest, max(self.column, 0) + j)
            for rank, (j, summed, highest, seen, expected) in enumerate(ranked)
            if rank == 0 or (summed >= enough and highest >= _CLEAR_BLAME)
        ]
        seen, expected, blame, columns = zip(*named, strict=True)
        peak_score, severity = self.totals.tolist()
        return Event(
            "deviation" if self.column == _ALL else "stuck",
            self.start, self.end, self.peak, peak_score, self.n_alarms, severity,
            tuple(names[j] for j in columns) if names else columns, seen, expected, blame,
            self.start_time, self.end_time, self.peak_time, ongoing,
        )  # fmt: skip


class Judged(NamedTuple):
    """A block of rows that begins at `first_row` of the stream, with the verdicts on it."""

    first_row: int
    time_of: TimeOf
    X: Array
    stats: Array
    blame: Array
    expected: Array


@snapshot_part
class EventLog:
    """The events that are still open, keyed by their column."""

    def __init__(self, names: list[str] | None) -> None:
        self.names = names
        self.open: dict[int, _OpenEvent] = {}

    def summary(self) -> list[dict[str, Any]]:
        """The open events, as docs/state.md describes them."""
        events = []
        for column, event in self.open.items():
            columns = np.arange(event.cells.shape[1]) + max(column, 0)
            events.append(
                {name: getattr(event, name) for name in _PLAIN_FIELDS}
                | dict(zip(_CELL_FIELDS, event.cells, strict=True))
                | dict(zip(("peak_score", "severity"), event.totals.tolist(), strict=True))
                | {"kind": "deviation" if column == _ALL else "stuck", "columns": columns}
            )
        return events

    def reopen(self, events: list[dict[str, Any]]) -> None:
        """The inverse of `summary`."""
        for event in events:
            column = _ALL if event["kind"] == "deviation" else int(event["columns"][0])
            self.open[column] = _OpenEvent(
                column=column,
                cells=np.array([event[name] for name in _CELL_FIELDS]),
                totals=np.array([event["peak_score"], event["severity"]]),
                **{name: event[name] for name in _PLAIN_FIELDS},
            )

    def add(self, block: Judged, alarm: Array, column: int = _ALL) -> list[Event]:
        """Take in the alarms of the whole table or of one stuck column; return what they end."""
        rows, ended = alarm.nonzero()[0], []
        if not len(rows):
            return []
        cuts = (np.diff(rows) > QUIET_ROWS).nonzero()[0] + 1 if len(rows) > 1 else ()
        for low, high in zip((0, *cuts), (*cuts, len(rows)), strict=True):
            first, last = int(rows[low]), int(rows[high - 1])
            event = self.open.get(column)
            if event and block.first_row + first - event.end > QUIET_ROWS:
                ended.append(event.describe(self.names, ongoing=False))
                event = None
            if event is None:
                cells = np.zeros((4, block.X.shape[1] if column == _ALL else 1))
                start, totals = block.first_row + first, np.array([-np.inf, 0])
                event = _OpenEvent(column, start, block.time_of(first), cells, totals)
                self.open[column] = event
            peak = _absorb(rows[low:high], column, *block[2:], event.cells, event.totals)
            if peak >= 0:
                event.peak, event.peak_time = block.first_row + peak, block.time_of(peak)
            event.end, event.end_time = block.first_row + last, block.time_of(last)
            event.n_alarms += int(high - low)
        return ended

    def collect(self, ended: list[Event], n_rows: int) -> list[Event]:
        """Add to `ended` the events that `n_rows` rows have left behind, and the open ones."""
        for column, event in list(self.open.items()):
            ongoing = n_rows - event.end <= QUIET_ROWS
            ended.append(event.describe(self.names, ongoing=ongoing))
            if not ongoing:
                del self.open[column]
        if len(ended) > 1:
            ended.sort(key=lambda event: (event.end, event.start, event.kind, event.sensors))
        return ended


@kernel
def _absorb(
    rows: Array,
    column: int,
    X: Array,
    stats: Array,
    blame: Array,
    expected: Array,
    cells: Array,
    totals: Array,
) -> int:
    """Add alarms to an event in order, so that sums ignore the cuts; return a new peak or -1."""
    peak = -1
    for t in rows:
        if stats[t, SCORE] > totals[0]:
            peak, totals[0] = t, stats[t, SCORE]
        totals[1] += stats[t, SCORE] - stats[t, THRESHOLD] if column == _ALL else 1.0
        for k in range(cells.shape[1]):
            j = max(column, 0) + k
            cells[0, k] += blame[t, j]
            if blame[t, j] > cells[1, k]:
                cells[1, k], cells[2, k], cells[3, k] = blame[t, j], X[t, j], expected[t, j]
    return peak
