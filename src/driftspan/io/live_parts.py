"""The results of a live run, which grow in their places and are set aside day by day."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from driftspan._files import move, when_free
from driftspan.io.parts import Parts, checksum, size_of

_DATED = re.compile(
    r"(?P<stem>[^.]+)\.(?P<day>\d{4}-\d\d-\d\d)(?:_(?P<number>\d+))?(?P<suffix>\..+)"
)
_UNCLAIMED = "unclaimed"
# Under a limit of size the files are cut at this share of it, so that little goes at a time.
_PIECE_SHARE = 0.1
_TAIL_BYTES = 1 << 16


@dataclass(frozen=True)
class Retention:
    """How much of the per-sample results to keep. None sets no limit."""

    days: int | None = None
    n_bytes: int | None = None

    def __bool__(self) -> bool:
        return bool(self.days or self.n_bytes)


def today() -> date:
    return date.today()


def undated(name: str) -> str:
    """The name that a result had before its day was over."""
    return found["stem"] + found["suffix"] if (found := _DATED.fullmatch(name)) else name


def tail_of(path: Path) -> tuple[int, bytes]:
    """A file's last lines, and where they start; the first of them may be cut."""
    with path.open("rb") as file:
        return file.seek(max(size_of(path) - _TAIL_BYTES, 0)), file.read()


class LiveParts(Parts):
    """Results that can be read at any time, and are never joined.

    The ledger has the extent of each table at the checkpoint. It does not vouch for a container,
    which must stay readable if it is cut off. `daily` has the glob patterns of the results that
    get a date in their names when their day is over.
    """

    def __init__(
        self,
        output: Path,
        ledger: dict[str, Any] | None,
        daily: Collection[str],
        retention: Retention,
    ) -> None:
        super().__init__(output, ledger)
        self._daily, self._retention = daily, retention
        self._own = {*daily, *self.names}
        """Whole names: a pattern such as cleaned.* would also match a user's cleaned.py."""
        self._containers: set[Path] = set()
        self._superseded: list[Path] = []

    def take_over(self, superseded: Iterable[Path], state: Path | None) -> None:
        """After `begin`: remove other results at the first write, and note whose the new are."""
        self._superseded = list(superseded)
        self._ledger.grows = True
        if state:
            (self.folder / _UNCLAIMED).write_bytes(os.fsencode(state.resolve()))

    def awaits_first_checkpoint(self, state: Path | None) -> bool:
        """Whether the folder holds only what a run with this state wrote before it was killed."""
        mark = self.folder / _UNCLAIMED
        return bool(state and mark.exists() and mark.read_bytes() == os.fsencode(state.resolve()))

    def mark_checkpoint(self) -> None:
        super().mark_checkpoint()
        (self.folder / _UNCLAIMED).unlink(missing_ok=True)

    def reopen(self, sizes: dict[str, int]) -> None:
        """Let finished results grow, from these sizes. Save the ledger, then `rewind`."""
        self._ledger.grows = True
        for name, size in sizes.items():
            self._ledger.finished_bytes[name] = size
            self._ledger.finished_checks[name] = checksum(self.output / name, size)

    def keep_whole_lines(self, names: Iterable[str]) -> None:
        """Before `rewind`: take these tables as they are, whatever the checkpoint knew."""
        for path in (self.output / name for name in names if self.grows):
            self._ledger.finished_bytes.pop(path.name, None)
            if path.exists():
                start, tail = tail_of(path)
                if end := tail.rfind(b"\n") + 1:
                    self.reopen({path.name: start + end})

    def started(self, name: str) -> bool:
        """A table that the user has taken away or emptied meanwhile starts anew."""
        return super().started(name) and size_of(self.output / name) > 0

    def append(self, name: str, data: bytes | memoryview) -> None:
        self._clear()
        path, is_started = self.output / name, self.started(name)
        with when_free(path, lambda: path.open("ab" if is_started else "wb")) as file:
            file.write(data)
            self._ledger.finished_bytes[name] = file.tell()
        self._unsynced.add(path)
        if not is_started:
            self._own.add(name)
            self._new_entries.add(self.output)

    def new(self, name: str) -> Path:
        """Return the result's own path, after giving any file there a dated name."""
        self._clear()
        if (path := self.output / name).exists():
            move(path, self.output / self._dated_name(name))
            self._ledger.finished_bytes.pop(name, None)
        self._containers.add(path)
        return path

    def commit(self) -> dict[str, Any]:
        self._unsynced = set(filter(Path.exists, self._unsynced))
        for name, size in self._ledger.finished_bytes.items():
            if self.output / name in self._unsynced:
                self._ledger.finished_checks[name] = checksum(self.output / name, size)
        return super().commit()

    @property
    def day(self) -> str:
        return self._ledger.day

    @property
    def may_turn(self) -> bool:
        """Unless a limit asks for it, an old file that is piped in at once is not cut into days."""
        return bool(self._retention) or self._ledger.begun_on not in ("", str(today()))

    def is_over(self, day: date) -> bool:
        """Whether the daily results must be set aside before they get samples of this day."""
        if limit := self._retention.n_bytes:
            tables = self._ledger.finished_bytes
            size = sum(tables[name] for name in tables if self._is_daily(name))
            if size + sum(map(size_of, self._containers)) > _PIECE_SHARE * limit:
                return True
        return "" < self._ledger.day < str(day) and self.may_turn

    def note_day(self, day: date) -> None:
        ledger = self._ledger
        ledger.begun_on = ledger.begun_on or str(today())
        # Files are deleted by their day, so an old row must not set it back. A wrong date in the
        # future does not last, though.
        latest = date.fromisoformat(ledger.day) if ledger.day else day
        if day >= latest or (latest - max(day, today())).days > 1:
            ledger.day = str(day)

    def turn(self, day: date) -> None:
        """Choose dated names for the daily results. Save the ledger, then `publish`."""
        ledger = self._ledger
        self.commit()
        for name in filter(self._is_daily, {*ledger.finished_bytes, *self._daily}):
            if (self.output / name).exists():
                ledger.dated_names[name] = self._dated_name(name)
            ledger.finished_bytes.pop(name, None)
        ledger.begun_on = ""
        self.note_day(day)

    def prune(self, attachments: Iterable[Path], is_protected: Callable[[Path], bool]) -> None:
        """Remove the oldest dated results that exceed the limits, and attachments as old."""
        if not self._retention:
            return
        pieces: dict[tuple[str, int], list[Path]] = defaultdict(list)
        for path, found in self._dated_files():
            pieces[found["day"], int(found["number"] or 1)].append(path)
        attached = sorted(
            ((path.stat(), path) for path in attachments), key=lambda a: -a[0].st_mtime
        )
        size = sum(size_of(path) for paths in pieces.values() for path in paths)
        size += sum(status.st_size for status, _ in attached)
        days, most_days = sorted({day for day, _ in pieces}), self._retention.days
        first_day = days[-most_days:][0] if days and most_days else ""
        room = (self._retention.n_bytes or float("inf")) * (1 - _PIECE_SHARE)
        for (day, _), paths in sorted(pieces.items()):
            if day >= first_day and size <= room:
                return
            closed_at = max(path.stat().st_mtime for path in paths)
            while attached and attached[-1][0].st_mtime <= closed_at:
                paths.append(attached.pop()[1])
            for path in paths:
                size -= size_of(path)
                if not is_protected(path):
                    # On Windows, one that is open elsewhere stays until the next turn.
                    with suppress(PermissionError):
                        path.unlink(missing_ok=True)

    def _clear(self) -> None:
        while self._superseded:
            self._superseded.pop().unlink(missing_ok=True)

    def _is_daily(self, name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in self._daily)

    def _rotates(self, name: str) -> bool:
        return name in self._own and self._is_daily(name)

    def _dated_files(self) -> list[tuple[Path, re.Match[str]]]:
        named = ((path, _DATED.fullmatch(path.name)) for path in self.output.iterdir())
        return [(path, f) for path, f in named if f and self._rotates(f["stem"] + f["suffix"])]

    def _dated_name(self, name: str) -> str:
        """Such as scores.2027-01-04.csv, and then scores.2027-01-04_002.csv."""
        (stem, _, suffix), day = name.partition("."), self._ledger.day or str(today())
        alike = (f for _, f in self._dated_files() if (f["stem"], f["day"]) == (stem, day))
        number = 1 + max((int(found["number"] or 1) for found in alike), default=0)
        return f"{stem}.{day}{f'_{number:03d}' * (number > 1)}.{suffix}"
