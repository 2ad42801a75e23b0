"""A log that is being written: its files in turn, through rotation and truncation.

A file is known by some of its bytes and not by its name, so it is found again after it was
renamed, copied or compressed.
"""

import gzip
import hashlib
import io
import logging
import os
import re
import time
import zlib
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from driftspan._files import open_shared
from driftspan.errors import InputError

_POLL_S = 0.05
# A logger writes to the renamed file until it hears of the rotation. Rows that come within the
# first time keep their order, and later ones are read until it has been quiet for the second.
_QUIET_S, _STRAGGLING_S = 0.5, 300
# Enough to reach past the digits that successive rows share.
_CHECKED_BYTES = 4096
# The file before the last may hold rows that were read, but that no checkpoint covers.
_REMEMBERED_FILES = 2
_UNREADABLE = (OSError, EOFError, zlib.error)

_log = logging.getLogger("driftspan")


class Mark(NamedTuple):
    """The hash of a file's bytes from `start` to `stop`, and when the file was last written."""

    start: int
    stop: int
    digest: str
    written_ns: int

    def is_in(self, path: Path) -> bool:
        with suppress(*_UNREADABLE), _open(path) as file:
            file.seek(self.start)
            return hashlib.sha256(file.read(self.stop - self.start)).hexdigest() == self.digest
        return False


class Log:
    """`marks` is a list to save with the model. It tells a later run where to begin."""

    def __init__(self, name: str, path: Path, marks: list[Any]) -> None:
        self.name, self.path, self._marks = name, path, marks
        self._files: list[LogFile] = []
        """The file that is being read, and those that wait their turn."""
        self._retired: tuple[LogFile, float] | None = None

    def files(self) -> Generator["LogFile", None, None]:
        """Yield each file when the one before has ended. There is no last one."""
        try:
            self._files = self._since_last_run()
            while True:
                self._files = self._files or [self._await_file()]
                yield (file := self._files[0])
                self._files = self._files[1:] or self._rotated_after(file.lasting_mark(), file)
                self._retire(file)
        finally:
            self._retire(None)
            for file in self._files:
                file.close()

    def remember(self, file: "LogFile") -> None:
        """Note that rows of this file are about to be learnt."""
        if file.first_mark is None:
            file.first_mark = file.mark()
            self._marks[:] = [*self._marks, list(file.first_mark)][-_REMEMBERED_FILES:]

    def find(self, mark: Mark) -> Path | None:
        """The file in the log's folder that holds a mark; of several copies, the latest."""
        if mark.is_in(self.path):
            return self.path
        siblings = sorted(self._siblings().items(), key=lambda item: -item[1])
        recent = (
            path for path, written in siblings if written // 10**9 >= mark.written_ns // 10**9
        )
        return next(filter(mark.is_in, recent), None)

    def stragglers(self) -> bytes:
        """Whole lines that were added to the previous file after it was left."""
        if self._retired is None:
            return b""
        file, since = self._retired
        if data := file.late_lines():
            self._retired = file, time.monotonic()
        elif time.monotonic() - since > _STRAGGLING_S:
            self._retire(None)
        return data

    def _retire(self, file: "LogFile | None") -> None:
        if self._retired:
            self._retired[0].close()
        self._retired = None if file is None else (file, time.monotonic())

    def _await_file(self) -> "LogFile":
        if not self.path.parent.is_dir():
            raise InputError(f"The folder of {self.name} does not exist.")
        if not self.path.exists() and not self._retired:
            _log.warning(f"Waiting for {self.name} to appear.")
        while True:
            with suppress(FileNotFoundError):
                return LogFile(self, self.path)
            time.sleep(_POLL_S)

    def _since_last_run(self) -> list["LogFile"]:
        marks = [Mark(*mark) for mark in self._marks]
        found = {path: mark for mark in marks if (path := self.find(mark))}
        if marks and marks[-1] not in found.values():
            _log.warning(
                f"The file that the last run followed is not in the folder of {self.name}. Any "
                "rows that it gained since then are not learnt."
            )
        files = [LogFile(self, path, mark) for path, mark in found.items()]
        if not marks or self.path in found:
            return files
        return files + self._rotated_after(marks[-1], *files)

    def _rotated_after(self, mark: Mark, *known: "LogFile") -> list["LogFile"]:
        """The files that were the log for a while after the marked one, oldest first."""
        stem, suffix, stamp = re.escape(self.path.stem), re.escape(self.path.suffix), r"[\d._T:-]*"
        names = re.compile(
            rf"(?:{stem}{suffix}[._-](\d+){stamp}|{stem}\.(\d+){suffix}"
            rf"|{stem}[._-]\d{{4}}{stamp}\d\d{stamp}\d\d{suffix})(?:\.gz)?"
        )

        def age(path: Path, written: int) -> tuple[int, int, str]:
            # Files that were written in one tick of the clock: log.2 is older than log.1.
            number = int(found[1] or found[2] or 0) if (found := names.fullmatch(path.name)) else 0
            return written, -number if number < 1000 else 0, path.name

        siblings, marked = self._siblings(), self.find(mark)
        since = age(marked, siblings[marked]) if marked in siblings else (mark.written_ns, 0, "")
        later = sorted(
            (age(path, written), path)
            for path, written in siblings.items()
            if names.fullmatch(path.name) and age(path, written) > since
        )
        files = []
        for _, path in later:
            with suppress(FileNotFoundError):
                if not any(file.is_at(path) for file in known):
                    files.append(LogFile(self, path))
        return files

    def _siblings(self) -> dict[Path, int]:
        """When each other file was written. One that is still being compressed counts once."""
        found = {}
        for path in self.path.parent.iterdir():
            with suppress(OSError):
                is_copy = path.suffix == ".gz" and path.with_suffix("").exists()
                is_copy &= path.with_suffix("") != self.path
                if path.is_file() and not is_copy and path != self.path:
                    found[path] = path.stat().st_mtime_ns
        return {path: written for path, written in found.items() if not _is_same(path, self.path)}


class LogFile(io.RawIOBase):
    """One file of a log. Reading waits for more, and ends when the log has moved on."""

    def __init__(self, log: Log, path: Path, first_mark: Mark | None = None) -> None:
        self._log, self._file = log, _open(path)
        self.is_current = path == log.path
        self.name = log.name if self.is_current else str(Path(log.name).with_name(path.name))
        self.first_mark, self.has_ended = first_mark, False
        self._offset, self._tail, self._written_ns = 0, b"", 0
        self._late = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b"" if self.has_ended else self._wait(len(buffer))
        buffer[: len(data)] = data
        self.has_ended = not data
        return len(data)

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()

    def mark(self) -> Mark:
        """Of the bytes that were read last."""
        digest = hashlib.sha256(self._tail).hexdigest()
        return Mark(self._offset - len(self._tail), self._offset, digest, self._written_ns)

    def lasting_mark(self) -> Mark:
        """One that a copy has too, even if it was made before the last rows came."""
        return (self.first_mark or self.mark())._replace(written_ns=self._written_ns)

    def is_at(self, path: Path) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self._file.fileno()), path.stat())
        return False

    def late_lines(self) -> bytes:
        if not _ends_line(self._tail) or self.is_at(self._log.path):
            return b""
        before = self._offset, self._tail
        data = self._read(-1) if isinstance(self._file, io.FileIO) else None
        if data and _ends_line(data):
            return data
        self._offset, self._tail = before
        return b""

    def _wait(self, size: int) -> bytes:
        replaced_at = None
        while True:
            if not self._late and self.is_current and _ends_line(self._tail):
                self._late = self._log.stragglers()
            if self._late:
                data, self._late = self._late[:size], self._late[size:]
                return data
            fresh = self._read(size)
            if fresh is None:  # It was truncated; a copy may have the rows that were not read.
                copy = self._log.find(self.mark())
                if copy is None or not self._move_to(copy):
                    return b""
            elif fresh or not self.is_current:
                return fresh
            elif self._is_replaced():
                # A program that saves by renaming leaves the same rows under a new file.
                if self._offset and self.mark().is_in(self._log.path):
                    self._move_to(self._log.path)
                    continue
                replaced_at = replaced_at or time.monotonic()
                if time.monotonic() - replaced_at >= _QUIET_S:
                    return b""
                time.sleep(_POLL_S)
            else:
                time.sleep(_POLL_S)

    def _read(self, size: int) -> bytes | None:
        """The next bytes, or None if those before them have changed."""
        # One read checks and goes on, so that no truncation can come between the two.
        checked = self._tail if isinstance(self._file, io.FileIO) else b""
        self._file.seek(self._offset - len(checked))
        data: bytes = self._file.read(size if size < 0 else len(checked) + size)
        if not data.startswith(checked):
            return None
        if data := data[len(checked) :]:
            self._offset += len(data)
            self._tail = (self._tail + data[-_CHECKED_BYTES:])[-_CHECKED_BYTES:]
        if data or not self._written_ns:
            self._written_ns = os.fstat(self._file.fileno()).st_mtime_ns
        return data

    def _move_to(self, path: Path) -> bool:
        with suppress(FileNotFoundError):
            file, self._file = self._file, _open(path)
            file.close()
            self.is_current = path == self._log.path
            return True
        return False

    def _is_replaced(self) -> bool:
        """Whether the logger has begun another file. An empty one was only made ready for it."""
        with suppress(FileNotFoundError):
            return not self.is_at(self._log.path) and self._log.path.stat().st_size > 0
        return False


def _open(path: Path) -> Any:
    return gzip.open(path) if path.suffix == ".gz" else open_shared(path)


def _is_same(first: Path, second: Path) -> bool:
    with suppress(OSError):
        return first.samefile(second)
    return False


def _ends_line(data: bytes) -> bool:
    return data.endswith((b"\n", b"\r", b"\n\0"))
