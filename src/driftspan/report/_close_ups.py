"""The readings around the most severe events, kept in fixed memory for the report."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driftspan._types import Array

_N_CLOSE_UPS = 6
_N_SENSORS = 3
_MARGIN = 60
_MOST_ROWS = 1300
_MOST_CELLS = 500_000


@dataclass(eq=False)
class CloseUps:
    """Remembers the latest rows, and cuts an event out of them once its aftermath has arrived."""

    sensors: list[str]
    latest: Array = field(default_factory=lambda: np.empty((2, 0, 0)))
    """What was seen and what was expected, in the rows before `next_row`."""
    next_row: int = 0
    chosen: list[dict[str, Any]] = field(default_factory=list)

    def add(
        self, seen: Array, expected: Array, first_row: int, events: list[dict[str, Any]]
    ) -> None:
        """Take the next rows, and the events that ended in them."""
        if events:
            self.chosen = _most_severe(self.chosen, events)
        for close_up in self.chosen:
            stop = close_up["event"]["end"] + min(_MARGIN, self._length // 4) + 1
            if "seen" not in close_up and stop <= first_row + len(seen):
                count = max(0, stop - first_row)
                rows = self._followed_by(seen[:count], expected[:count])
                close_up |= self._cut(close_up, rows, first_row + count)
        self.latest, self.next_row = self._followed_by(seen, expected), first_row + len(seen)

    def finished(self, ongoing: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Each chosen event with `first_row`, and `seen` and `expected` for its top sensors."""
        chosen = _most_severe(self.chosen, ongoing)
        return [c if "seen" in c else c | self._cut(c, self.latest, self.next_row) for c in chosen]

    @property
    def _length(self) -> int:
        return min(_MOST_ROWS, max(_MARGIN, _MOST_CELLS // len(self.sensors)))

    def _followed_by(self, seen: Array, expected: Array) -> Array:
        new = np.stack([seen[-self._length :], expected[-self._length :]])
        rows = np.concatenate([self.latest, new], axis=1) if self.latest.size else new
        return rows[:, -self._length :]

    def _cut(self, close_up: dict[str, Any], rows: Array, stop: int) -> dict[str, Any]:
        event = close_up["event"]
        count = min(stop - event["start"] + _MARGIN, rows.shape[1])
        columns = [self.sensors.index(sensor["name"]) for sensor in event["sensors"][:_N_SENSORS]]
        seen, expected = rows[:, rows.shape[1] - count :][:, :, columns]
        return {"first_row": stop - count, "seen": seen, "expected": expected}


def _most_severe(
    chosen: list[dict[str, Any]], events: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    candidates = [*chosen, *({"event": event} for event in events)]
    return sorted(candidates, key=lambda c: -c["event"]["severity"])[:_N_CLOSE_UPS]
