"""Results in the making, kept in a hidden folder so that a checkpoint can vouch for them."""

import copy
import os
import secrets
import shutil
import zlib
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from driftspan._files import move, sync_file, sync_folder

FOLDER = ".parts"
_CHECKED_BYTES = 1 << 16


@dataclass
class _Ledger:
    """What a checkpoint records; each mapping is keyed by the name of a result."""

    token: str = field(default_factory=lambda: secrets.token_hex(8))
    appended_bytes: dict[str, int] = field(default_factory=dict)
    numbered_parts: dict[str, int] = field(default_factory=dict)
    finished_bytes: dict[str, int] = field(default_factory=dict)
    finished_checks: dict[str, int] = field(default_factory=dict)
    staged_files: dict[str, str] = field(default_factory=dict)
    grows: bool = False
    """Whether a live run adds to the finished results in place, past their recorded sizes."""
    dated_names: dict[str, str] = field(default_factory=dict)
    """The names that results are about to get, because their day is over."""
    day: str = ""
    begun_on: str = ""
    """The day of the latest samples, and the machine's date when their files were begun."""


class Parts:
    """The unfinished results of one output folder.

    Write each result in one of three ways: `append` for formats that can be concatenated,
    `new` for containers that need joining, and `whole` for a file that is written at the end.
    What is written to a result in `muted` is dropped.
    """

    def __init__(self, output: Path, ledger: dict[str, Any] | None = None) -> None:
        self.output = output
        self.folder = output / FOLDER
        self.is_durable = ledger is not None
        """Whether a state file relies on these results, so that they must outlast a power cut."""
        self.muted: Collection[str] = ()
        self._ledger = _Ledger(**copy.deepcopy(ledger or {}))
        self._unsynced: set[Path] = set()
        self._new_entries: set[Path] = set()

    def started(self, name: str) -> bool:
        """Whether a result already has content, and so needs no header."""
        return name in self.names

    def first_line(self, name: str) -> bytes:
        """The header of a result that has `started`, which another version may have written."""
        is_finished = name in self._ledger.finished_bytes
        with (self.output / name if is_finished else self._path(name, 0)).open("rb") as file:
            return file.readline()

    def append(self, name: str, data: bytes | memoryview) -> None:
        """Add bytes to the end of a result."""
        if name in self.muted:
            return
        path = self._path(name, 0)
        if name not in self._ledger.appended_bytes:
            self._new_entries.add(self.folder)
        with path.open("ab") as file:
            file.write(data)
            self._ledger.appended_bytes[name] = file.tell()
        self._unsynced.add(path)

    def new(self, name: str) -> Path:
        """Return the path of a result's next part, to be complete by the next checkpoint."""
        if name in self.muted:
            return self.folder / f"muted.{name}"
        number = self._ledger.numbered_parts[name] = self._ledger.numbered_parts.get(name, 0) + 1
        return self._created(self._path(name, number))

    def whole(self, name: str) -> Path:
        """Return the path for a result that is written in one go, when the job finishes."""
        if name in self.muted:
            return self.folder / f"muted.{name}"
        path = self.folder / f"whole.{name}"
        self._ledger.staged_files[name] = path.name
        return self._created(path)

    @property
    def names(self) -> set[str]:
        """The results that have any content, finished or not."""
        ledger = self._ledger
        return {*ledger.appended_bytes, *ledger.numbered_parts, *ledger.finished_bytes}

    @property
    def finished(self) -> list[str]:
        """The names of the results that have been assembled."""
        return sorted(self._ledger.finished_bytes)

    @property
    def grows(self) -> bool:
        """Whether a live run is writing in this very folder, or was until it was killed."""
        return self._ledger.grows and self._is_ours()

    def holds_checkpoint(self) -> bool:
        """Whether the folder holds work that some state file can carry on."""
        return (self.folder / "committed").exists()

    def mark_checkpoint(self) -> None:
        (self.folder / "committed").touch()

    def begin(self) -> None:
        """Start with an empty folder."""
        self.discard()
        self.folder.mkdir()
        (self.folder / self._ledger.token).touch()
        self._new_entries |= {self.folder, self.output, self.output.parent}

    def discard(self) -> None:
        if self.folder.exists():
            # The mark goes first, so that a half-removed folder is never taken for work.
            (self.folder / "committed").unlink(missing_ok=True)
            shutil.rmtree(self.folder)

    def damaged(self) -> set[str]:
        """The results of which something that the ledger lists is gone or was changed."""
        ledger = self._ledger
        lost = {n for n, size in ledger.appended_bytes.items() if size_of(self._path(n, 0)) < size}
        lost |= {n for n in ledger.numbered_parts if min(map(size_of, self._numbered(n))) < 0}
        if lost or not self._is_ours():
            lost = {*ledger.appended_bytes, *ledger.numbered_parts}
        for name, size in ledger.finished_bytes.items():
            path, check = self.output / Path(name).name, ledger.finished_checks.get(name)
            is_cut = size_of(path) < size if self.grows else size_of(path) != size
            if is_cut or (check is not None and checksum(path, size) != check):
                lost.add(name)
        return lost

    def forget(self, names: Collection[str]) -> None:
        """Take results off the ledger, so that they are written from their start."""
        ledger = self._ledger
        for name in names:
            for entries in ledger.appended_bytes, ledger.numbered_parts, ledger.finished_bytes:
                entries.pop(name, None)
        if not (ledger.appended_bytes or ledger.numbered_parts or self.grows):
            # The saved ledger must not take the new parts for those that it lost.
            ledger.token = _Ledger().token

    def extents(self, lasting_bytes: Callable[[Path], int | None]) -> dict[str, int]:
        """How many bytes each result of text would have, if it were assembled now."""
        sizes = dict(self._ledger.appended_bytes)
        for name, size in self._ledger.finished_bytes.items():
            sizes[name] = sizes.get(name, 0) + (lasting_bytes(self.output / name) or size)
        return sizes

    def shorten(self, sizes: dict[str, int]) -> None:
        """Have the next `rewind` cut the finished results back to their `extents` of before."""
        ledger, damaged = self._ledger, self.damaged()
        if not (intact := self.names - damaged):
            return
        ledger.finished_checks |= dict.fromkeys(damaged, -1)  # These stay damaged, however long.
        for name in intact:
            if size := min(sizes.get(name, 0), ledger.finished_bytes.pop(name)):
                ledger.finished_bytes[name] = size
                ledger.finished_checks[name] = checksum(self.output / Path(name).name, size)
        self.begin()
        ledger.grows = True

    def rewind(self) -> None:
        """Drop whatever was written after the ledger was saved."""
        ledger = self._ledger
        for name, size in ledger.finished_bytes.items():
            if self.grows and size_of(path := self.output / Path(name).name) > size:
                os.truncate(path, size)
        if not (ledger.appended_bytes or ledger.numbered_parts or self.grows):
            self.begin()
            return
        kept = {self.folder / ledger.token, self.folder / "committed"}
        kept.update(path for name in ledger.numbered_parts for path in self._numbered(name))
        for name, size in ledger.appended_bytes.items():
            os.truncate(self._path(name, 0), size)
            kept.add(self._path(name, 0))
        for path in set(self.folder.iterdir()) - kept:
            path.unlink()

    def commit(self) -> dict[str, Any]:
        """Force the parts to disk, and return the ledger that describes them."""
        for path in self._unsynced:
            sync_file(path)
        for folder in self._new_entries:
            sync_folder(folder)
        self.is_durable = True
        self._unsynced.clear()
        self._new_entries.clear()
        return asdict(self._ledger)

    def assemble(self, join: Callable[[str, list[Path], Path], None]) -> None:
        """Stage each result as one file. Earlier results stay as they are until `publish`."""
        ledger = self._ledger
        for name in [*ledger.appended_bytes, *ledger.numbered_parts]:
            earlier = [self.output / name] if name in ledger.finished_bytes else []
            if name in ledger.numbered_parts:
                join(name, earlier + self._numbered(name), self.whole(name))
                self._unsynced.difference_update(self._numbered(name))
            elif earlier:
                join(name, [*earlier, self._path(name, 0)], self.whole(name))
            else:
                ledger.staged_files[name] = self._path(name, 0).name
        ledger.appended_bytes, ledger.numbered_parts, ledger.grows = {}, {}, False
        for name, staged in ledger.staged_files.items():
            size = ledger.finished_bytes[name] = size_of(self.folder / staged)
            ledger.finished_checks[name] = checksum(self.folder / staged, size)

    def publish(self) -> None:
        """Move the staged results into place. It is safe to repeat this after a crash."""
        dated_names, self._ledger.dated_names = self._ledger.dated_names, {}
        for name, dated in dated_names.items():
            source, target = self.output / Path(name).name, self.output / Path(dated).name
            if self._is_ours() and source.exists() and not target.exists():
                move(source, target)
                sync_folder(self.output)
        staged_files, self._ledger.staged_files = self._ledger.staged_files, {}
        if staged_files and self._is_ours():
            for name, staged in staged_files.items():
                # The names may come from a state file, so they are never trusted as paths.
                if (source := self.folder / Path(staged).name).exists():
                    move(source, self.output / Path(name).name)
            if self.is_durable:
                sync_folder(self.output)
            self.discard()
        # Later parts belong to a new round, which this ledger must not publish.
        self._ledger.token = secrets.token_hex(8) if staged_files else self._ledger.token

    def _created(self, path: Path) -> Path:
        self._unsynced.add(path)
        self._new_entries.add(self.folder)
        return path

    def _is_ours(self) -> bool:
        return (self.folder / Path(self._ledger.token).name).is_file()

    def _path(self, name: str, number: int) -> Path:
        return self.folder / f"{number:06d}.{Path(name).name}"

    def _numbered(self, name: str) -> list[Path]:
        return [self._path(name, n + 1) for n in range(self._ledger.numbered_parts[name])]


def size_of(path: Path) -> int:
    return path.stat().st_size if path.is_file() else -1


def checksum(path: Path, size: int) -> int:
    """Of the two ends of a file's first `size` bytes, which tell it from another file."""
    with path.open("rb") as file:
        head = file.read(min(size, _CHECKED_BYTES))
        start = file.seek(max(len(head), size - _CHECKED_BYTES))
        return zlib.crc32(head + file.read(size - start))
