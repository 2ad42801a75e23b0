"""Checkpoints and reports while a live input is silent."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from driftspan.jobs._job import Settings

_LOOK_S = 0.25


def feed_all(
    blocks: Iterable[Any], feed: Callable[[Any], None], tend: Callable[[], None], settings: Settings
) -> None:
    """Call `feed` on each block and, while waiting for one, `tend` several times a second."""
    busy, done = threading.Lock(), threading.Event()
    failures: list[Exception] = []

    def keep_tending() -> None:
        while not (failures or done.wait(_LOOK_S)):
            with busy:
                try:
                    tend()
                except Exception as error:  # Raised below, on the thread that can report it.
                    failures.append(error)

    thread = threading.Thread(target=keep_tending, daemon=True)
    if settings.state or settings.output:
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
