"""Checkpoints while a live input is silent."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from driftspan.jobs._job import Settings

_SHORTEST_WAIT_S = 0.1


def feed_all(
    blocks: Iterable[Any], feed: Callable[[Any], None], save: Callable[[], None], settings: Settings
) -> None:
    """Call `feed` on each block and, while waiting for one, `save` at each checkpoint interval."""
    busy, done = threading.Lock(), threading.Event()
    failures: list[Exception] = []
    interval = min(max(settings.checkpoint_seconds, _SHORTEST_WAIT_S), threading.TIMEOUT_MAX)

    def keep_saving() -> None:
        while not (failures or done.wait(interval)):
            with busy:
                try:
                    save()
                except Exception as error:  # Raised below, on the thread that can report it.
                    failures.append(error)

    thread = threading.Thread(target=keep_saving, daemon=True)
    if settings.state:
        thread.start()
    try:
        for block in blocks:
            with busy:
                if failures:
                    break
                feed(block)
    finally:
        done.set()
        if thread.is_alive():
            thread.join()
    if failures:
        raise failures[0]
