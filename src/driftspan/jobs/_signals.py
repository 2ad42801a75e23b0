"""Ctrl-C and SIGTERM, held back until the model and its results agree."""

import signal
import threading
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, Self, TypeVar

_Item = TypeVar("_Item")

# Windows sends no SIGTERM: a service manager stops a program with Ctrl-Break.
_STOPPING = signal.SIGINT, getattr(signal, "SIGBREAK", signal.SIGTERM)


class Interrupted(KeyboardInterrupt):
    """A signal stopped the job."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class Signals:
    """While active, a first signal only ends `until_stopped`; a second one raises at once."""

    def __init__(self, *, patient: bool = True) -> None:
        self.received: int | None = None
        self._patient = patient
        self._waiting = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        # Cluster workers run jobs on other threads, where handlers cannot be set.
        if threading.current_thread() is threading.main_thread():
            for number in _STOPPING:
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def until_stopped(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Yield items until a signal comes, even if it comes while waiting for one."""
        iterator = iter(items)
        while True:
            try:
                self._waiting = True
                if self.received:
                    return
                item = next(iterator)
                self._waiting = False
            except (StopIteration, Interrupted):
                return
            finally:
                self._waiting = False
            yield item

    def _handle(self, number: int, _: FrameType | None) -> None:
        repeated, self.received = self.received, number
        if repeated or self._waiting or not self._patient:
            raise Interrupted(number)
