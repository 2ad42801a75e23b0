"""The readings around the most severe events, kept in fixed memory for the report."""

from typing import Any

import numpy as np

from driftspan._types import Array

_N_CLOSE_UPS = 6
_N_SENSORS = 3
_MARGIN = 60
_MOST_ROWS = 1300
_MOST_CELLS = 500_000


class CloseUps:
    """Remembers the latest rows, and cuts an event out of them once its aftermath has arrived.

    The data lives in `store`, a dict that a checkpoint can save.
    """

    def __init__(self, store: dict[str, Any], sensors: list[str], first_row: int) -> None:
        if not store:
            length = min(_MOST_ROWS, max(_MARGIN, _MOST_CELLS // len(sensors)))
            ring = np.zeros((2, length, len(sensors)))
            store.update(ring=ring, first=first_row, next=first_row, chosen=[])
        self._store, self._sensors = store, sensors

    def add(self, seen: Array, expected: Array, events: list[dict[str, Any]]) -> None:
        """Take the next rows, and the events that ended in them."""
        store = self._store
        if events:
            store["chosen"] = self._most_severe(store["chosen"], events)
        start, stop = store["next"], store["next"] + len(seen)
        for close_up in store["chosen"]:
            if "seen" not in close_up and self._last_row(close_up) < stop:
                self._write(seen, expected, start, self._last_row(close_up) + 1 - start, close_up)
        self._write(seen, expected, start, len(seen), None)
        store["next"] = stop

    def finished(self, ongoing: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Each chosen event with `first_row`, and `seen` and `expected` for its top sensors."""
        chosen, ring = self._most_severe(self._store["chosen"], ongoing), self._store["ring"]
        stop = self._store["next"]
        return [c if "seen" in c else c | self._cut(c, ring, stop) for c in chosen]

    def _most_severe(
        self, chosen: list[dict[str, Any]], events: list[dict[str, Any]]
    ) -> list[dict[str, Any]]:
        candidates = [*chosen, *({"event": event} for event in events)]
        return sorted(candidates, key=lambda c: -c["event"]["severity"])[:_N_CLOSE_UPS]

    def _last_row(self, close_up: dict[str, Any]) -> int:
        return int(close_up["event"]["end"] + min(_MARGIN, self._store["ring"].shape[1] // 4))

    def _write(
        self, seen: Array, expected: Array, start: int, count: int, close_up: dict[str, Any] | None
    ) -> None:
        """Put the block's first `count` rows into the ring, or into a copy to cut a close-up."""
        ring = self._store["ring"].copy() if close_up else self._store["ring"]
        rows = np.arange(max(0, count - ring.shape[1]), count)
        slots = (start + rows) % ring.shape[1]
        ring[0, slots], ring[1, slots] = seen[rows], expected[rows]
        if close_up:
            close_up |= self._cut(close_up, ring, start + count)

    def _cut(self, close_up: dict[str, Any], ring: Array, stop: int) -> dict[str, Any]:
        event = close_up["event"]
        first = max(event["start"] - _MARGIN, stop - ring.shape[1], self._store["first"])
        columns = [self._sensors.index(sensor["name"]) for sensor in event["sensors"][:_N_SENSORS]]
        seen, expected = ring[:, :, columns][:, np.arange(first, stop) % ring.shape[1]]
        return {"first_row": first, "seen": seen, "expected": expected}
