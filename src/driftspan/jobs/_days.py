"""A live run's folder from day to day: reopened after a stop, rotated, and kept within limits."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from driftspan.io.live_parts import LiveParts, today
from driftspan.jobs import _folder
from driftspan.jobs._job import Job


class Days:
    """`save` makes a checkpoint, which must record a change to the files before it is made."""

    def __init__(self, job: Job[Any], parts: LiveParts, save: Callable[[], None]) -> None:
        self._job, self._parts, self._save = job, parts, save
        self._is_open = False

    def reopen(self) -> None:
        """Make ready to write in place, whatever an earlier run left."""
        job, parts = self._job, self._parts
        if self._is_open:
            return
        self._is_open = True
        if not parts.grows:
            if parts.names - set(parts.finished):  # From a run on a file, or of version 0.1.0.
                parts.assemble(job.join)
                self._save()
                parts.publish()
                parts.rewind()
            sizes = {name: job.lasting_bytes(parts.output / name) for name in parts.finished}
            parts.reopen({name: size for name, size in sizes.items() if size is not None})
            self._save()
            parts.rewind()
        self._prune()

    def pieces(self, block: Any) -> Iterator[Any]:
        """Yield a block day by day, and turn the files before each piece that needs it."""
        job, parts = self._job, self._parts
        self.reopen()
        starts = job.days(block) or [(0, today())]
        if not parts.may_turn:
            starts = [(0, starts[-1][1])]
        for (start, day), stop in zip(
            starts, [*(s for s, _ in starts[1:]), len(block)], strict=True
        ):
            if parts.is_over(day) and not job.holds_samples:
                job.flush()
                job.close_containers()
                # A camera's checkpoint is large, and its tables are never cut back to one.
                needs_checkpoint = not job.unrepeatable or parts.day != str(day)
                parts.turn(day)
                if needs_checkpoint:
                    self._save()
                parts.publish()
                self._prune()
            parts.note_day(day)
            yield block[start:stop]

    def _prune(self) -> None:
        inputs = _folder.identify(self._job.inputs).keys()

        def is_input(path: Path) -> bool:
            return bool(inputs & _folder.identify([path]).keys())

        self._parts.prune(self._job.attachments(), is_input)
