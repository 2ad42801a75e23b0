"""Keep a camera's time true, though its timestamps drift, pause or begin again."""

import time
from collections import deque
from collections.abc import Iterator

from driftspan.io.video._decode import Picture

# Pictures that stay this late have lost time. Jitter is less, and a backlog soon gains on it.
_LATE_S, _GAIN_S = 0.75, 0.25
# The least delay within this time is taken for none.
_WINDOW_S = 2.0


class CameraClock:
    """Takes pictures with the times of their timestamps, and gives them with true ones.

    A picture comes with its `taken_at` by `time.monotonic`, which may be `slack_s` too late. It
    leaves with that mended, and in seconds since 1970.
    """

    def __init__(self) -> None:
        self.slack_s = 0.0
        self.origin = 0.0
        """When time 0 would have come, at the pace of this connection."""
        self._lost_s = 0.0
        self._start: float | None = None
        self._latest = 0.0, 0.0
        """The last picture's time, and when it came."""
        self._delays: deque[tuple[float, float]] = deque()
        self._late: list[tuple[Picture, float, float]] = []

    def add(self, picture: Picture, stream_s: float) -> Iterator[tuple[Picture, float]]:
        came_at = picture.taken_at
        assert came_at is not None
        if picture.begins_anew:
            yield from self.flush()
            self._connect(stream_s, came_at)
        lag_s = came_at - self.origin - self._lost_s - stream_s
        if lag_s <= _LATE_S + self.slack_s:
            yield from self.flush()
            yield self._timed(picture, stream_s, is_punctual=True)
            return
        self._late.append((picture, stream_s, lag_s))
        first, _, first_lag_s = self._late[0]
        if lag_s < first_lag_s - _GAIN_S:
            yield from self.flush()
        elif came_at - (first.taken_at or 0) >= _GAIN_S:
            self._lost_s += min(lag_s for _, _, lag_s in self._late)
            self._delays.clear()
            yield from self.flush(are_punctual=True)

    def flush(self, *, are_punctual: bool = False) -> Iterator[tuple[Picture, float]]:
        """Yield the late pictures that wait for the next ones to explain them."""
        late, self._late = self._late, []
        for picture, stream_s, _ in late:
            yield self._timed(picture, stream_s, is_punctual=are_punctual)

    def _connect(self, stream_s: float, came_at: float) -> None:
        if self._start is None:
            self._start = came_at - stream_s
        else:
            # Counting from the start keeps errors from adding up, unless the stream ran ahead.
            last_s, last_at = self._latest
            time_s = max(came_at - self._start, last_s + (came_at - last_at) / 2)
            self._lost_s = max(self._lost_s, time_s - stream_s)
        self.origin = came_at - stream_s - self._lost_s
        self._delays.clear()

    def _timed(
        self, picture: Picture, stream_s: float, *, is_punctual: bool
    ) -> tuple[Picture, float]:
        time_s, came_at, delays = stream_s + self._lost_s, picture.taken_at or 0, self._delays
        if is_punctual:
            while delays and delays[-1][1] >= came_at - time_s:
                delays.pop()
            delays.append((time_s, came_at - time_s))
            while delays[0][0] < time_s - _WINDOW_S - 2 * self.slack_s:
                delays.popleft()
        self._latest = time_s, came_at
        taken_at = min(came_at, time_s + delays[0][1])
        return picture._replace(taken_at=taken_at + time.time() - time.monotonic()), time_s
