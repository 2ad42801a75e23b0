"""From events as they stand to messages: opened, updated and closed."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from driftspan.jobs._events import OFFLINE, Event, Message, time_of_day
from driftspan.jobs._folder import plain
from driftspan.jobs._job import Job, Settings, print_lines
from driftspan.jobs._silence import SilenceWatch

if TYPE_CHECKING:
    from driftspan.jobs._outbox import Outbox

# An open event is told again after the first wait if its gist has changed, and after the second
# anyway. Both double each time, so an event of a month makes a few dozen messages at most.
_NEWS_AFTER_S, _REMINDER_AFTER_S = 10.0, 3600.0
# After a crash, rows that are read again bring their events back within this time.
_REPLAY_S = 30.0


@contextmanager
def announcing(settings: Settings, job: Job[Any]) -> Iterator[Settings]:
    """Yield the settings with an announcer, if messages were asked for. The state must be locked.

    With many streams, `job` is one on their whole input.
    """
    if settings.announcer or not (settings.events or settings.notify):
        yield settings
        return
    from driftspan.jobs._outbox import Outbox

    with ExitStack() as stack:
        receivers = []
        if settings.notify:
            from driftspan.jobs import _notify

            receivers = _notify.receivers(settings.notify)
        names = [receiver.name for receiver in receivers]
        outbox = stack.enter_context(closing(Outbox(_outbox_path(settings.state), names)))
        wake = None
        if receivers:
            wake = stack.enter_context(_notify.sending(receivers, outbox, bool(settings.state)))
        announcer = stack.enter_context(closing(Announcer(settings, job, outbox, wake)))
        yield replace(settings, announcer=announcer)


def _outbox_path(state: Path | None) -> Path | None:
    if state is None:
        return None
    real = state.resolve()
    return real / ".outbox" if real.is_dir() else real.with_name(f".{real.name}.outbox")


@dataclass
class _Told:
    message: Message
    at: float
    gist: str | None = None
    """None for an event of an earlier run, until its job shows that it knows it too."""
    n_updates: int = 0


class Announcer:
    """Makes the messages of all the streams of one command. Any thread may call it."""

    def __init__(
        self, settings: Settings, job: Job[Any], outbox: "Outbox", wake: Callable[[], None] | None
    ) -> None:
        self._settings, self._outbox, self._wake = settings, outbox, wake
        state = settings.state
        self._starts_anew = not (state and (state.is_file() or any(state.glob("*.state"))))
        self._lock = threading.RLock()
        self._pending: list[Message] = []
        self._open = {m["id"]: _Told(m, time.monotonic()) for m in outbox.open_events()}
        self._inherited: dict[str | None, list[str]] = defaultdict(list)
        self._resumed_at: dict[str | None, float] = {}
        silences = []
        for told in self._open.values():
            if told.message["kind"] == OFFLINE:
                silences.append(told.message)
            else:
                self._inherited[told.message.get("stream")].append(told.message["id"])
        self.watch = SilenceWatch(job, self.tell, self.commit, settings.silent_after, silences)

    def tell(self, job: Job[Any], events: Iterable[Event]) -> None:
        """Take a job's events that have just ended, and all its ongoing ones."""
        with self._lock:
            now, told_as_offline = time.monotonic(), self.watch.told_gap(job)
            for event in events:
                if event.id != told_as_offline or event.kind == OFFLINE:
                    self._follow(job, event, now)
            is_unsettled = job.stream in self._inherited
            if is_unsettled and now - self._resumed_at.setdefault(job.stream, now) > _REPLAY_S:
                self._close_lost(job.stream)

    def commit(self) -> None:
        """Print the new messages and put them on the disk. A checkpoint must wait for this."""
        with self._lock:
            if not self._pending:
                return
            if self._settings.events:
                lines = (json.dumps(message, ensure_ascii=False) for message in self._pending)
                print_lines("".join(f"{line}\n" for line in lines).encode(errors="replace"))
            self._outbox.add(self._pending)
            self._pending = []
        if self._wake:
            self._wake()

    def close(self) -> None:
        """Close the events that no later run can."""
        self.watch.stop()
        for stream in self._resumed_at.keys() & self._inherited.keys():
            self._close_lost(stream)
        if self._settings.state is None:
            for key in list(self._open):
                self._interrupt(key)
        self.commit()

    def _follow(self, job: Job[Any], event: Event, now: float) -> None:
        told = self._open.get(event.id)
        if told is None or (told.gist is None and self._starts_anew):
            opened = _message("opened", job, event, None)
            told = self._open[event.id] = _Told(opened, now, event.gist)
            self._pending.append(opened)
        if told.gist is None:
            told.gist = event.gist
        wait_s = _REMINDER_AFTER_S if event.gist == told.gist else _NEWS_AFTER_S
        if not event.ongoing:
            self._pending.append(_message("closed", job, event, self._open.pop(event.id).message))
        elif now - told.at >= wait_s * 2**told.n_updates:
            updated = _message("updated", job, event, told.message)
            self._open[event.id] = _Told(updated, now, event.gist, told.n_updates + 1)
            self._pending.append(updated)

    def _close_lost(self, stream: str | None) -> None:
        """Close the events whose rows a crash took from the model, and that did not come again."""
        for key in self._inherited.pop(stream):
            if key in self._open and self._open[key].gist is None:
                self._interrupt(key)

    def _interrupt(self, key: str) -> None:
        ending = {"status": "closed", "interrupted": True, "time": time_of_day(time.time())}
        self._pending.append(self._open.pop(key).message | ending)


def _message(status: str, job: Job[Any], event: Event, earlier: Message | None) -> Message:
    now = time.time()

    def spelt(seconds: float | None, offset_s: float) -> str | None:
        if seconds is None:
            seconds = now if job.live else _begun_at(job) + offset_s
        return time_of_day(seconds)

    start_s, end_s = (event.fields.get(name, 0) for name in ("start_s", "end_s"))

    message = {
        "status": status,
        "id": event.id,
        "kind": event.kind,
        "start_time": earlier["start_time"] if earlier else spelt(event.start_time, start_s),
        "end_time": spelt(event.end_time, end_s) if status == "closed" else None,
        **({"time_is_estimated": True} if event.start_time is None and not job.live else {}),
        "text": event.text,
        "command": job.command,
        "source": job.name,
        **({} if job.stream is None else {"stream": job.stream}),
        "time": time_of_day(now),
    }
    return message | {key: plain(v) for key, v in event.fields.items() if key not in message}


def _begun_at(job: Job[Any]) -> float:
    """For a file that tells no dates: a recording ends when its file is last written."""
    times = (Path(name).stat().st_mtime for name in job.inputs if Path(name).exists())
    return next(times, time.time()) - (job.duration_s or 0)
