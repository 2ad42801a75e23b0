"""Decode on a thread of its own, a bounded number of frames ahead."""

import threading
import time
from collections import Counter, deque
from collections.abc import Generator
from contextlib import closing

from driftspan.io.video._decode import Frame

_MOST_FRAMES, _MOST_BYTES = 50, 48 << 20


def read_ahead(
    frames: Generator[tuple[Frame, float], None, None], stop: threading.Event, counts: Counter[str]
) -> Generator[list[Frame], None, None]:
    """Yield the frames in blocks of whatever has arrived.

    Each frame comes with the `time.monotonic` until which it may wait for room. After that the
    oldest waiting frame is dropped and counted, so that a live source never falls far behind.
    `stop` is set when no more frames are wanted.
    """
    waiting: deque[Frame] = deque()
    change = threading.Condition()
    endings: list[Exception | None] = []

    def offer(frame: Frame, deadline: float) -> None:
        room = max(2, min(_MOST_FRAMES, _MOST_BYTES // frame.image.nbytes))
        patience = min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
        with change:
            if not change.wait_for(lambda: len(waiting) < room or stop.is_set(), patience):
                waiting.popleft()
                counts["dropped_frames"] += 1
            waiting.append(frame)
            change.notify_all()

    def produce() -> None:
        ending = None
        try:
            with closing(frames):
                for frame, deadline in frames:
                    offer(frame, deadline)
                    if stop.is_set():
                        break
        except Exception as error:
            ending = error
        with change:
            endings.append(ending)
            change.notify_all()

    # A daemon, since a read from a silent pipe cannot be interrupted.
    thread = threading.Thread(target=produce, name="driftspan-decode", daemon=True)
    thread.start()
    try:
        while True:
            with change:
                change.wait_for(lambda: waiting or endings)
                block = list(waiting)
                waiting.clear()
                change.notify_all()
            if block:
                yield block
            elif endings[0]:
                raise endings[0]
            else:
                return
    finally:
        with change:
            stop.set()
            change.notify_all()
        thread.join(1)
