"""Writing files so that neither a crash nor a power cut leaves half of one."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_SYNCING_THREADS = 16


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
            _sync_file(temporary)
        temporary.replace(target)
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
            list(pool.map(_sync_file, temporaries.values()))
        for target in writers:
            temporaries.pop(target).replace(target)
        sync_folder(next(iter(writers)).parent)
    finally:
        for temporary in temporaries.values():
            temporary.unlink(missing_ok=True)


def _temporary(target: Path) -> Path:
    return target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")


def _sync_file(path: Path) -> None:
    with path.open("r+b", buffering=0) as file:
        os.fsync(file.fileno())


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
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
