"""From what the user named to the recordings that it holds."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from driftspan.errors import InputError
from driftspan.io.video._sources import (
    IMAGE_SUFFIXES,
    FileSource,
    FolderSource,
    PipeSource,
    Source,
    SourceOptions,
    natural_order,
)

_VIDEO_SUFFIX = re.compile(
    r"\.(h?26[45]|3g[p2]|asf|avi|dav|dv|flv|hevc|m2?ts|m[24]v|mjpe?g|mkv|mo[dv]|mp4|mpe?g|mxf|nut"
    r"|ogv|ts|vob|webm|wmv|y4m)",
    re.IGNORECASE,
)
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_NAMED_IN_NOTE = 20


@dataclass
class Recordings:
    """The inputs to read, the files passed over, and whether the results are those of many."""

    addresses: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    is_scan: bool = False

    def notes(self) -> list[str]:
        if not self.skipped:
            return []
        n_more = len(self.skipped) - _NAMED_IN_NOTE
        more = f" and {n_more:,} more" if n_more > 0 else ""
        return [f"Skipped, as not video: {', '.join(self.skipped[:_NAMED_IN_NOTE])}{more}."]


def open_source(address: str, options: SourceOptions) -> Source:
    """The source for a path, a URL, or "-" for standard input. Nothing is read yet."""
    if address == "-":
        return PipeSource("standard input", options)
    if _URL.match(address):
        from driftspan.io.video._camera import CameraSource

        return CameraSource(address, options)
    path = Path(address)
    return FolderSource(path, options) if path.is_dir() else FileSource(path, options)


def find_recordings(inputs: Sequence[str], output: Path | None = None) -> Recordings:
    """Expand folders and patterns. A folder with no video in or below it is one of frames."""
    if any(name == "-" or _URL.match(name) for name in inputs):
        if len(inputs) > 1:
            raise InputError("A pipe or URL cannot be read together with other inputs.")
        return Recordings(list(inputs))
    found = Recordings(is_scan=len(inputs) > 1)
    for name in inputs:
        paths = _matches(name)
        is_pattern = paths != [Path(name)]
        found.is_scan |= is_pattern
        for path in paths:
            if path.is_dir():
                _add_folder(path, found, output)
            elif found.is_scan and (_is_image(path) or (is_pattern and not _is_video(path))):
                found.skipped.append(str(path))
            else:
                found.addresses.append(str(path))
    found.addresses = list({Path(name).resolve(): name for name in found.addresses}.values())
    if not found.addresses:
        raise InputError("No input is a video. To read images as frames, name their folder.")
    return found


def _matches(name: str) -> list[Path]:
    if Path(name).exists():
        return [Path(name)]
    # Path.glob takes no absolute pattern.
    if matches := glob.glob(name, recursive=True):  # noqa: PTH207
        return sorted(map(Path, matches), key=natural_order)
    # A URL that lacks its scheme may still hold a password.
    shown = "The input" if re.search("[@=]", name) else name
    raise InputError(f"{shown} does not exist. Name a video, a folder, or a URL.")


def _add_folder(folder: Path, found: Recordings, output: Path | None) -> None:
    files = list(_files_below(folder, output))
    if videos := [str(file) for file in files if _is_video(file)]:
        found.addresses += videos
        found.skipped += [str(file) for file in files if not _is_video(file)]
        found.is_scan = True
    elif any(file.parent == folder and _is_image(file) for file in files):
        found.addresses.append(str(folder))
        found.skipped += [str(f) for f in files if f.parent != folder or not _is_image(f)]
    elif found.is_scan:
        found.skipped.append(str(folder))
    else:
        raise InputError(f"{folder} holds no videos and no images.")


def _files_below(folder: Path, output: Path | None) -> Iterator[Path]:
    """In natural order, without hidden files, and without the folders of results."""

    def is_results(path: Path) -> bool:
        has_tables = all((path / name).exists() for name in ("summary.json", "events.csv"))
        return has_tables or (output is not None and path.resolve() == output.resolve())

    def refuse(error: OSError) -> None:
        # A card's system folders are often closed to users, and hold no footage.
        if Path(error.filename) == folder:
            raise error

    for parent, folders, names in os.walk(folder, onerror=refuse):
        below = sorted((Path(parent, name) for name in folders), key=natural_order)
        folders[:] = [p.name for p in below if not (p.name.startswith(".") or is_results(p))]
        files = (Path(parent, name) for name in names if not name.startswith("."))
        yield from sorted(files, key=natural_order)


def _is_video(path: Path) -> bool:
    return bool(_VIDEO_SUFFIX.fullmatch(path.suffix))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES
