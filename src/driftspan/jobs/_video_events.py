"""The files of a video's events: a picture of each, and a clip of each motion.

Their names follow from the event alone, so a run that is carried on or repeated writes the same.
"""

import csv
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from driftspan._types import Array
from driftspan.io.video import Clip, Source, cut_clips, encode_image
from driftspan.jobs import _folder
from driftspan.jobs._events import EVENTS
from driftspan.report.frames import event_picture
from driftspan.report.video import EventRow, clock_time
from driftspan.video import Event

_FOLDERS = {"clip": "clips", "picture": "pictures"}


def read_events(folder: Path) -> list[EventRow]:
    """The rows of a folder's events.csv, if it has one."""
    if not (folder / EVENTS).is_file():
        return []
    with (folder / EVENTS).open(encoding="utf-8", errors="replace", newline="") as file:
        return list(csv.DictReader(file))


class EventFiles:
    """Names and writes the pictures and, unless `margin_s` is None, the clips of one source."""

    def __init__(self, source: Source, margin_s: float | None) -> None:
        self.peak: tuple[Event, Array] | None = None
        """The ongoing motion and the frame at its peak, until that is written."""
        self._source = source
        self._margin_s = margin_s
        self._stem = re.sub(r"[^\w]+", "_", Path(source.name).stem).strip("_")[:48] or "video"
        self._earlier: list[EventRow] | None = None

    def paths(self, event: Event) -> tuple[str | None, str]:
        """An event's clip, if it gets one, and its picture, inside the folder of results."""
        return self._paths(event.kind, round(event.start_s, 3), event.start_frame)

    def with_paths(self, rows: list[EventRow]) -> list[EventRow]:
        """Fill in the paths, which rows from an earlier run or version may lack."""
        for row in rows:
            clip, picture = self._paths(row["kind"], float(row["start_s"]), int(row["start_frame"]))
            row |= {"clip": row.get("clip") or clip or "", "picture": row.get("picture") or picture}
        return rows

    def pictures(self, folder: Path) -> Iterable[Path]:
        """Those that `_paths` may have named, and none that a user has renamed or copied."""
        name = re.compile(rf"{self._stem}_\d+-\d\d-\d\d_\d+(?:_[a-z]+_change)?\.jpg")
        return (path for path in (folder / "pictures").glob("*.jpg") if name.fullmatch(path.name))

    def write_picture(self, folder: Path, event: Event, image: Array) -> None:
        path = folder / self.paths(event)[1]
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(encode_image(event_picture(image, event), ".jpg"))

    def save_picture(self, folder: Path) -> None:
        """Write the ongoing motion's best picture so far."""
        if self.peak:
            self.write_picture(folder, *self.peak)
        self.peak = None

    def end_motion(self, folder: Path, motion: Event, *, is_event: bool) -> None:
        if is_event:
            self.save_picture(folder)
        else:
            self.peak = None
            (folder / self.paths(motion)[1]).unlink(missing_ok=True)

    def note_earlier(self, folder: Path) -> None:
        """Remember the events that are about to be replaced or added to."""
        self._earlier = []
        with suppress(csv.Error):
            self._earlier = read_events(folder)

    def complete(self, folder: Path, inputs: Iterable[Path | str]) -> None:
        """Cut the clips, and remove the files of events that are no longer in the results."""
        rows = self.with_paths(read_events(folder))
        if self._margin_s is not None:
            clips = [
                Clip(
                    folder / "clips" / Path(row["clip"]).name,
                    max(0.0, float(row["start_s"]) - self._margin_s),
                    float(row["end_s"]) + self._margin_s + 1e-3,  # The table's times are rounded.
                )
                for row in rows
                if row["clip"]
            ]
            # With no new frames, those that exist are of these very results.
            clips = [c for c in clips if self._earlier is not None or not c.path.exists()]
            if clips:
                clips[0].path.parent.mkdir(exist_ok=True)
                _folder.remove_leftovers(clips[0].path.parent, "*.mp4")
                cut_clips(self._source, clips)
        protected = _folder.identify(inputs)
        for column, inner in _FOLDERS.items():
            stale = {row.get(column) for row in self._earlier or ()} - {r[column] for r in rows}
            for path in (folder / inner / Path(name).name for name in stale if name):
                if path.is_file() and not _folder.identify([path]).keys() & protected.keys():
                    path.unlink()

    def _paths(self, kind: str, start_s: float, start_frame: int) -> tuple[str | None, str]:
        name = f"{self._stem}_{clock_time(start_s).replace(':', '-')}_{start_frame}"
        if kind != "motion":
            return None, f"pictures/{name}_{kind}.jpg"
        return None if self._margin_s is None else f"clips/{name}.mp4", f"pictures/{name}.jpg"
