"""Writing files so that neither a crash nor a power cut leaves half of one, on any system."""

import io
import logging
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

_Result = TypeVar("_Result")

_SYNCING_THREADS = 16
# A virus scanner lets go of a file within the first time, and a person within the second.
_QUIET_WAIT_S, _LONGEST_WAIT_S = (2, 600) if sys.platform == "win32" else (0, 0)
_RETRY_S = 0.05


@contextmanager
def replacing(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds.

    With `durable`, both the content and the new name are on the disk when the block ends.
    """
    target = Path(path)
    temporary = _temporary(target)
    try:
        yield temporary
        if durable:
            sync_file(temporary)
        move(temporary, target)
        if durable:
            sync_folder(target.parent)
    finally:
        temporary.unlink(missing_ok=True)


def replace_all(writers: Mapping[Path, Callable[[IO[bytes]], None]]) -> None:
    """Replace many files of one folder. Syncs that wait together cost little more than one."""
    temporaries = {target: _temporary(target) for target in writers}
    try:
        for target, write in writers.items():
            with temporaries[target].open("wb") as file:
                write(file)
        with ThreadPoolExecutor(_SYNCING_THREADS) as pool:
            list(pool.map(sync_file, temporaries.values()))
        for target in writers:
            move(temporaries.pop(target), target)
        sync_folder(next(iter(writers)).parent)
    finally:
        for temporary in temporaries.values():
            temporary.unlink(missing_ok=True)


def _temporary(target: Path) -> Path:
    return target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")


def when_free(path: Path, change: Callable[[], _Result]) -> _Result:
    """Change a file. Windows refuses that while another program has it open, so wait there."""
    start, is_told = time.monotonic(), False
    while True:
        try:
            return change()
        except PermissionError:
            waited_s = time.monotonic() - start
            if waited_s >= _LONGEST_WAIT_S or not (path.is_file() and os.access(path, os.W_OK)):
                raise
        if waited_s >= _QUIET_WAIT_S and not is_told:
            logging.getLogger("driftspan").warning(f"Waiting for another program to close {path}.")
            is_told = True
        time.sleep(_RETRY_S)


def move(source: Path, target: Path) -> None:
    """Give a file another name in one step, in place of any file that has it."""
    when_free(target if target.exists() else source, lambda: source.replace(target))


def open_shared(path: Path) -> io.FileIO:
    """Open to read, and leave other programs free to rename or remove the file."""
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        share_all = 7  # Reading, writing and deleting; Python's own open leaves out the last.
        handle = _winapi.CreateFile(
            str(path), _winapi.GENERIC_READ, share_all, 0, _winapi.OPEN_EXISTING, 0, 0
        )
        return io.FileIO(msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT))
    return io.FileIO(path)


def sync_file(path: Path) -> None:
    """Put a file's content on the disk. Windows needs the right to write for that."""
    with when_free(path, lambda: path.open("r+b", buffering=0)) as file:
        _sync(file.fileno())


def make_folder(folder: Path) -> None:
    """Create a folder and its parents, if need be, so that they outlast a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    """Put a folder's entries on the disk: syncing a file does not cover its name."""
    if os.name == "nt":  # Windows cannot open a folder, and NTFS journals renames.
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # There fsync stops at the drive's own cache. Network volumes refuse to go further.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)
