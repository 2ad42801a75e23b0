"""How often the chores of a long run are done, so that their cost is bounded."""

import math
import time
from collections.abc import Callable
from typing import Self

CHECKPOINT_S = 5.0
# Each of many streams is saved at least this often, so that the work of a restart stays small.
LONGEST_UNSAVED_S = 600.0
SAVING_SHARE = 0.1
# An SD card stands 3 GB a day for years. A report with its script has some megabytes.
_CHECKPOINT_BYTES_A_DAY, _CHECKPOINT_SPARE_BYTES = 2e9, 1e7
_REPORT_BYTES_A_DAY, _REPORT_SPARE_BYTES = 1e9, 1e8
_REPORT_SHARE, _SOONEST_REPORT_S, _LATEST_REPORT_S = 0.02, 3.0, 900.0
_DAY_S = 86_400


class Pace:
    """Lets a chore take no more than a `share` of the time, and write only so much in a day.

    `spare_bytes` come on top, so that a young run is as prompt as its `least_s` allow.
    """

    def __init__(
        self,
        least_s: float,
        share: float = math.inf,
        bytes_a_day: float = math.inf,
        spare_bytes: float = 0,
    ) -> None:
        self.least_s, self._share, self._rate = least_s, share, bytes_a_day / _DAY_S
        self._begun_at = self._done_at = time.monotonic()
        self._left_bytes = spare_bytes
        self._last_s = self._last_bytes = 0.0

    @classmethod
    def of_checkpoints(cls, seconds: float | None, *, live: bool) -> Self:
        """An interval that the user gave is kept, whatever it costs."""
        if seconds is not None:
            return cls(seconds)
        daily_bytes = _CHECKPOINT_BYTES_A_DAY if live else math.inf
        return cls(CHECKPOINT_S, SAVING_SHARE, daily_bytes, _CHECKPOINT_SPARE_BYTES)

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._begun_at

    @property
    def waited_s(self) -> float:
        return time.monotonic() - self._done_at

    @property
    def has_time(self) -> bool:
        return self.waited_s >= max(self.least_s, self._last_s / self._share)

    @property
    def has_bytes(self) -> bool:
        return (
            self._rate == math.inf or self._last_bytes <= self._left_bytes + self._rate * self.age_s
        )

    @property
    def is_due(self) -> bool:
        return self.has_time and self.has_bytes

    def spend(self, chore: Callable[[], int]) -> None:
        """Do a chore, due or not, that returns how many bytes it wrote."""
        started = time.monotonic()
        n_bytes = chore()
        self._left_bytes, self._last_bytes = self._left_bytes - n_bytes, n_bytes or self._last_bytes
        self._done_at = time.monotonic()
        self._last_s = self._done_at - started


class ReportPace(Pace):
    """Routine reports grow rarer as the run ages, which leaves bytes for those after events."""

    def __init__(self) -> None:
        super().__init__(_SOONEST_REPORT_S, _REPORT_SHARE, _REPORT_BYTES_A_DAY, _REPORT_SPARE_BYTES)

    def wants(self, has_new_event: bool) -> bool:
        is_stale = self.waited_s >= min(self.age_s / 3, _LATEST_REPORT_S)
        return self.is_due and (has_new_event or is_stale)
