"""The output folder: who may write to it, and the two files that every command leaves there."""

import json
import math
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from driftspan._files import make_folder, replacing
from driftspan.errors import InputError, StateError
from driftspan.io.parts import FOLDER as PARTS
from driftspan.io.parts import Parts
from driftspan.report import SHARED_SCRIPT, Page, plotly_file

SUMMARY, REPORT = "summary.json", "report.html"
LOCK, STREAMS = ".lock", ".streams"

FileId = tuple[int, int]


@contextmanager
def locked(guarded: Path, lock_file: Path) -> Iterator[None]:
    """Keep other processes away from a path. The system frees the lock if this one dies."""
    lock = FileLock(lock_file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StateError(
            f"{guarded} is in use by another driftspan process. "
            "Wait for it to end, or choose another path."
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def guarded_state(state: Path) -> Iterator[None]:
    """Lock a state file or folder, under whatever name it is reached."""
    real = state.resolve()
    make_folder(real.parent)
    with locked(state, real.with_name(f".{real.name}.lock")):
        yield


@contextmanager
def occupied(folder: Path) -> Iterator[None]:
    """Create and lock an output folder. A new one that stays empty is removed again."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; expected a folder for the results.")
    is_new = not folder.exists()
    make_folder(folder)
    try:
        with locked(folder, folder / LOCK):
            try:
                for name in (SUMMARY, REPORT, SHARED_SCRIPT, "*.csv"):
                    remove_leftovers(folder, name)
                yield
            finally:
                with suppress(OSError):  # Windows refuses; there the lock's release removes it.
                    (folder / LOCK).unlink()
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def remove_leftovers(folder: Path, pattern: str) -> None:
    """Remove the temporary files that a kill left in the middle of `replacing`."""
    for path in folder.glob(f".{pattern}.{'[0-9a-f]' * 8}.tmp"):
        path.unlink()


def existing_results(folder: Path, patterns: Iterable[str]) -> list[Path]:
    present = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    # Where case is ignored, as on macOS, a user's Scores.csv has the place of scores.csv.
    names = {name for own in present for name in (own, own.lower()) if _is_result(name, patterns)}
    return [folder / name for name in sorted(names) if os.path.lexists(folder / name)]


def _is_result(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in (*patterns, SUMMARY, REPORT))


def identify(inputs: Iterable[Path | str]) -> dict[FileId, str]:
    """The files that a command reads, under whatever name; "-" may be redirected from one."""
    found = {}
    for name in inputs:
        with suppress(OSError, ValueError):
            status = os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).stat()
            found[status.st_dev, status.st_ino] = "standard input" if name == "-" else str(name)
    return found


def protect(
    folder: Path, patterns: Iterable[str], inputs: dict[FileId, str], state: Path | None
) -> None:
    """Raise if the results could replace or remove an input, or the state."""
    at_risk = existing_results(folder, patterns)
    for hidden in folder / PARTS, folder / STREAMS:
        at_risk += hidden.iterdir() if hidden.is_dir() else ()
    names = [inputs[key] for key in identify(at_risk).keys() & inputs.keys()]
    if state and state.resolve().is_relative_to(folder.resolve()):
        top = state.resolve().relative_to(folder.resolve()).parts[:1]
        if any(name in (PARTS, STREAMS, LOCK) or _is_result(name, patterns) for name in top):
            names.append(str(state))
    if names:
        raise InputError(f"The results would replace {names[0]}. Choose another -o.")


def set_aside(path: Path) -> Path:
    """Give a file a free name that no result has, and return it."""
    names = (f"earlier{number or ''}_{path.name}" for number in count())
    return path.rename(next(p for name in names if not (p := path.with_name(name)).exists()))


def refuse_overwrite(folder: Path, patterns: Iterable[str]) -> None:
    """Raise if a folder holds results, finished or not."""
    if found := existing_results(folder, patterns):
        holding = f"results ({', '.join(path.name for path in found)})"
    elif Parts(folder).holds_checkpoint():
        holding = "the unfinished results of another input or state file"
    else:
        return
    raise InputError(
        f"{folder} already holds {holding}. Choose another folder to keep them; "
        "--force would replace them."
    )


def read_summary(folder: Path) -> dict[str, Any]:
    """Return the summary that a command left in a folder, or nothing."""
    with suppress(OSError, ValueError):
        summary = json.loads((folder / SUMMARY).read_bytes())
        if isinstance(summary, dict) and {"command", "version", "outputs"} <= summary.keys():
            return summary
    return {}


def write_summary(
    folder: Path, summary: dict[str, Any], *, durable: bool = False
) -> dict[str, Any]:
    """A checkpoint can make one stream's summary and report again, so they need no sync."""
    written = dict(plain(summary))
    with replacing(folder / SUMMARY, durable=durable) as path:
        path.write_text(json.dumps(written, indent=2) + "\n", encoding="utf-8")
    return written


def write_report(folder: Path, page: Page, shares_script: bool = False) -> None:
    """With `shares_script`, the page draws with one script for all the folders beside its own."""
    if shares_script:
        source, shared = plotly_file(), folder.parent / SHARED_SCRIPT
        if not shared.exists() or shared.stat().st_size != source.stat().st_size:
            with replacing(shared, durable=False) as path:
                shutil.copyfile(source, path)
    with replacing(folder / REPORT, durable=False) as path:
        path.write_text(page.html(shares_script=shares_script), encoding="utf-8", errors="replace")


def remove_superseded(folder: Path, patterns: Iterable[str], kept: Iterable[str]) -> None:
    """Remove the old summary's results that now go by another name, as in another format."""
    listed = read_summary(folder).get("outputs", ())
    for name in {Path(name).name for name in listed} - {*kept, SUMMARY}:
        if _is_result(name, patterns):
            (folder / name).unlink(missing_ok=True)


def plain(value: Any) -> Any:
    """Convert to what strict JSON can hold: no arrays, and null for NaN and infinity."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if isinstance(value, int | str) else str(value)
