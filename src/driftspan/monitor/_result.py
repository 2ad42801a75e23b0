"""What a monitor says about the rows that it was given."""

from typing import TYPE_CHECKING, Any

import numpy as np

from driftspan._types import Array

if TYPE_CHECKING:
    from driftspan.monitor._events import Event

# Columns of the per-row statistics: the results; the row's time, the steps that the clock skipped
# before it and whether those are too many; the scorer's evidence; the open event's first row.
SCORE, THRESHOLD, DISTANCE_OFF, DISTANCE_IN = range(4)
SECONDS, SKIPPED, LATE, BROAD, JUMP, LEVEL, AVERAGE, EVENT_START = range(4, 12)
N_STATS = 12
# Planes of the per-cell results.
BLAME, EXPECTED, RESIDUAL, FILLED, CLEANED = range(5)
N_CELL_RESULTS = 5


class MonitorResult:
    """Verdicts on rows and cells.

    Per-row attributes are arrays of shape (n_samples,), or scalars after `update`. Per-cell
    attributes are shaped like the input, and keep the labels of a DataFrame or Series.

    Attributes
    ----------
    alarm : per row
        Whether the score is above the threshold or a sensor is stuck. False during warm-up.
    events : list of Event
        The events that closed during this call, in that order, then those still open.
    """

    __slots__ = ("_cells", "_like", "_stats", "alarm", "events")

    def __init__(
        self, stats: Array, alarm: Any, cells: Array, events: "list[Event]", like: Any = None
    ) -> None:
        self._stats, self.alarm, self._cells, self.events = stats, alarm, cells, events
        self._like = like

    @property
    def score(self) -> Any:
        """Per row: on a logarithmic scale, and up to about 1 if ordinary."""
        return self._stats.T[SCORE]

    @property
    def threshold(self) -> Any:
        """Per row: the score above which it alarms."""
        return self._stats.T[THRESHOLD]

    @property
    def ready(self) -> Any:
        """Per row: False during warm-up, when the score, blame and expected values are NaN."""
        return ~np.isnan(self.score)

    @property
    def distance_off(self) -> Any:
        """Per row: how far the sensors disagree, in noise deviations. About 1 if ordinary."""
        return self._stats.T[DISTANCE_OFF]

    @property
    def distance_in(self) -> Any:
        """Per row: how far they have moved together, in deviations. Up to about 1 if ordinary."""
        return self._stats.T[DISTANCE_IN]

    @property
    def blame(self) -> Any:
        """Per cell: its squared residual, in deviations. About 1 if ordinary; 0 if missing."""
        return self._labelled(BLAME)

    @property
    def expected(self) -> Any:
        """Per cell: what it should read in normal operation, given the rest of its row."""
        return self._labelled(EXPECTED)

    @property
    def residual(self) -> Any:
        """Per cell: seen minus expected."""
        return self._labelled(RESIDUAL)

    @property
    def filled(self) -> Any:
        """Per cell: the input, with estimates for missing and infinite cells."""
        return self._labelled(FILLED)

    @property
    def cleaned(self) -> Any:
        """Per cell: `filled`, with estimates for spikes too."""
        return self._labelled(CLEANED)

    def _labelled(self, which: int) -> Any:
        if self._like is None:
            return self._cells[which]
        kind, labels = self._like
        return kind(self._cells[which], **labels, copy=False)

    def __repr__(self) -> str:
        shape, alarms = self._cells.shape[1:], np.count_nonzero(self.alarm)
        return f"MonitorResult(shape={shape}, alarms={alarms}, events={len(self.events)})"
