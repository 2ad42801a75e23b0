"""Notice by the wall clock that a live source, or one of its devices, has gone silent."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

import numpy as np

from driftspan._types import Array
from driftspan.jobs._events import OFFLINE, ONLINE, Event, Message, in_words
from driftspan.jobs._job import Job

_Item = TypeVar("_Item", bound=Sized)

# A stream is silent after this many of its usual pauses, but networks hiccup for some seconds.
_USUAL_PAUSES, _LEAST_PATIENCE_S = 5, 10.0
# While its pauses are unknown; and before its first sample, which may follow a long replay.
_NEW_PATIENCE_S, _FIRST_PATIENCE_S = 30.0, 60.0
_REMEMBERED_PAUSES, _TELLING_PAUSES = 32, 10
_BACKLOG_S = 0.02  # A block that comes sooner was waiting already.
_DAY_S = 86_400.0
_LOOK_S = 0.25


@dataclass
class _Pulse:
    """How one stream's samples have come. `heard_s` is on the watch's clock."""

    job: Job[Any]
    heard_s: float = 0.0
    heard_at: float = field(default_factory=time.time)
    patience_s: float = _FIRST_PATIENCE_S
    waits: deque[float] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_PAUSES))
    steps: deque[float] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_PAUSES))
    last_time: float = np.nan
    n_blocks: int = 0
    silence: Event | None = None
    told_gap: str | None = None

    def beat(self, clock_s: float, times: Array | None) -> None:
        if self.n_blocks and (wait_s := clock_s - self.heard_s) > _BACKLOG_S:
            self.waits.append(wait_s)
        if times is not None and len(times):
            latest = (times[-_REMEMBERED_PAUSES:] - np.datetime64(0, "s")) / np.timedelta64(1, "s")
            steps = np.diff(latest, prepend=self.last_time)
            self.steps.extend(steps[steps > 0].tolist())
            self.last_time = float(latest[-1])
        self.heard_s, self.heard_at, self.n_blocks = clock_s, time.time(), self.n_blocks + 1
        # The rows' own times tell the pace after a backlog, unless an old file is played fast.
        is_current = abs(self.last_time - self.heard_at) < _DAY_S
        is_known = len(self.waits) >= _TELLING_PAUSES
        pause_s = max(_usual(self.waits), _usual(self.steps) * (is_current or not is_known))
        least_s = _LEAST_PATIENCE_S if pause_s else _NEW_PATIENCE_S
        self.patience_s = max(least_s, _USUAL_PAUSES * pause_s)


def _usual(pauses: Iterable[float]) -> float:
    """The second longest: one outage is no habit, but a logger that writes in bursts has one."""
    return sorted([0.0, 0.0, *pauses])[-2]


class SilenceWatch:
    """Its clock runs only while the command waits for input, so slow work is never a silence.

    `job` reads the whole source. `inherited` holds the silences that an earlier run left open.
    """

    def __init__(
        self,
        job: Job[Any],
        tell: Callable[[Job[Any], list[Event]], None],
        commit: Callable[[], None],
        patience_s: float | None,
        inherited: list[Message],
    ) -> None:
        self._tell, self._commit, self._patience_s = tell, commit, patience_s
        self._inherited = {message.get("stream"): message for message in inherited}
        self._pulses: dict[str | None, _Pulse] = {}
        self._source = self._pulse(job)
        self._waited_s = self._returned_s = self._checked_s = 0.0
        self._waiting_since: float | None = None
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_looking, daemon=True)
        if job.live and patience_s != np.inf:
            self._thread.start()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._waiting_since = since = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                self._waited_s += time.monotonic() - since
                self._waiting_since = None

    def awaited(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Yield the source's blocks, and note when each comes."""
        iterator = iter(items)
        while True:
            with self.waiting():
                item = next(iterator, None)
            if item is None:
                return
            if len(item):
                self.heard(self._source.job, getattr(item, "times", None))
            else:  # Of a replay, which is no silence, and no return from one either.
                self._source.heard_s = self._waited_s
            yield item
            if self._waited_s - self._checked_s >= _LOOK_S:
                self._check_devices()

    def heard(self, job: Job[Any], times: Array | None) -> None:
        """Note that samples have come for a job, before it takes them."""
        with self._lock:
            pulse = self._pulse(job)
            if silence := pulse.silence:
                assert silence.start_time is not None
                now = time.time()
                text = f"Back after {in_words(now - silence.start_time)}."
                back = Event(job.event_id(ONLINE, silence.id), ONLINE, text, False, {}, now, now)
                over = silence._replace(text=f"No {job.unit} came.", ongoing=False, end_time=now)
                self._tell(job, [over, back])
                pulse.silence, pulse.told_gap = None, silence.id
                if pulse is self._source:
                    self._returned_s = self._waited_s
            elif pulse.n_blocks and pulse.heard_s < self._returned_s:
                pulse.told_gap = job.silence_id()
            pulse.beat(self._waited_s, times)

    def told_gap(self, job: Job[Any]) -> str | None:
        """The id under which a job would report, in hindsight, a silence that was announced."""
        pulse = self._pulses.get(job.stream)
        return pulse.told_gap if pulse else None

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def _pulse(self, job: Job[Any]) -> _Pulse:
        if job.stream not in self._pulses:
            pulse = self._pulses[job.stream] = _Pulse(job)
            if told := self._inherited.pop(job.stream, None):
                since = datetime.fromisoformat(told["start_time"]).timestamp()
                pulse.silence = Event(told["id"], OFFLINE, told["text"], True, {}, since)
        return self._pulses[job.stream]

    def _keep_looking(self) -> None:
        while not self._stopped.wait(_LOOK_S):
            with self._lock:
                if self._waiting_since is None:
                    continue
                waiting_s, source = time.monotonic() - self._waiting_since, self._source
                # Samples from before an outage may still be on their way for a moment.
                cause = source.job.outage if waiting_s >= _LOOK_S else None
                self._check(source, self._waited_s + waiting_s - source.heard_s, cause)
            # The messages stay pending, and the stream's own next commit reports the failure.
            with suppress(OSError):
                self._commit()

    def _check_devices(self) -> None:
        """A device is silent only while others speak: a dead pipe is one event, not a thousand."""
        with self._lock:
            self._checked_s = self._waited_s
            for pulse in self._pulses.values():
                if pulse is not self._source:
                    self._check(pulse, self._waited_s - max(pulse.heard_s, self._returned_s), None)
        self._commit()

    def _check(self, pulse: _Pulse, silent_s: float, cause: str | None) -> None:
        job = pulse.job
        if not pulse.silence and (cause or silent_s > (self._patience_s or pulse.patience_s)):
            text = f"No {job.unit} are coming{f': {cause}' if cause else ''}."
            pulse.silence = Event(job.silence_id(), OFFLINE, text, True, {}, pulse.heard_at)
        if pulse.silence:
            self._tell(job, [pulse.silence])
