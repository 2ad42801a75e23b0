"""The video job: masks, an overlay, boxes and events from one source."""

from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError, StateError, check_number
from driftspan.io.video import Frame, Source, VideoWriter, encode_image, join_videos
from driftspan.io.writers import json_lines
from driftspan.jobs._job import Job, Summary
from driftspan.report import Page
from driftspan.report.video import VideoPlots, fill_video_report, overlay, thumbnail
from driftspan.video import BackgroundSubtractor, Event, EventFinder

MASKS, OVERLAY, BACKGROUND = "masks.mkv", "overlay.mp4", "background.png"
EVENTS, BOXES = "events.csv", "boxes.csv"
_COLUMNS = {EVENTS: Event._fields, BOXES: ("frame", "time_s", "x", "y", "width", "height")}
_LINE: dict[str, Any] = {
    "frame": pl.Int64,
    "time_s": pl.Float64,
    "moving_share": pl.Float64,
    "boxes": pl.List(pl.List(pl.Int64)),
    "lighting_changed": pl.Boolean,
    "scene_changed": pl.Boolean,
}
_KINDS = ("motion", "lighting_change", "scene_change")
_LISTED_EVENTS = 50
_TROUBLES = {
    "damaged_packets": "Damaged packets skipped: {:,}.",
    "missing_seconds": "The file ends about {:,} s before its stated length; it may be cut off.",
    "dropped_frames": "Frames dropped to keep up with the stream: {:,}.",
    "reconnections": "Reconnections: {:,}.",
    "connection_lost": "The stream ended or was lost, and did not come back.",
}


@dataclass
class VideoCounts:
    finder: EventFinder
    overlay_scale: float | None
    height: int = 0
    width: int = 0
    first_s: float = 0.0
    last_s: float = 0.0
    last_frame: int = -1
    written_ms: int = -1
    frames_with_motion: int = 0
    events: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_KINDS, 0))
    listed: list[Event] = field(default_factory=list)
    troubles: dict[str, int] = field(default_factory=dict)


class VideoJob(Job[list[Frame]]):
    """Find the moving objects in a source.

    `options` are the arguments of `BackgroundSubtractor` that the user gave; a saved model must
    agree with them. `overlay_scale` sizes overlay.mp4, and None leaves it out.
    """

    command = "video"
    outputs = (MASKS, OVERLAY, BACKGROUND, EVENTS, BOXES)
    unit = "frames"
    keeps_partial_results = True
    model: BackgroundSubtractor
    counts: VideoCounts
    plots: VideoPlots

    def __init__(
        self,
        source: Source,
        options: dict[str, Any] | None = None,
        *,
        overlay_scale: float | None = 1.0,
        gap_s: float | None = None,
        freeze: bool | None = None,
    ) -> None:
        super().__init__(source.name, live=source.live, freeze=freeze)
        if overlay_scale is not None:
            check_number("--overlay-scale", overlay_scale, 0, 1, "(]")
        self.source = source
        self.options = options or {}
        self.overlay_scale = overlay_scale
        self._gap_s = None if gap_s is None else EventFinder(gap_s=gap_s).gap_s
        self.inputs += getattr(source, "files", [])
        self._writers: dict[str, VideoWriter] = {}
        self._start: tuple[int, float] | None = None
        self._earlier_troubles: Counter[str] = Counter()
        self._source_time_s = 0.0

    def create(self) -> BackgroundSubtractor:
        return BackgroundSubtractor(**self.options)

    def adopt(self, model: Any) -> None:
        apart = ("tracker", "ignore", "n_threads")
        plain = {name: value for name, value in self.options.items() if name not in apart}
        self.check_options(model, BackgroundSubtractor, plain)
        asked = BackgroundSubtractor(**self.options)
        if asked.tracker is not None and repr(asked.tracker) != repr(model.tracker):
            raise StateError(f"its background model is not {asked.tracker!r}.")
        if asked.ignore is not None and not _same_region(asked.ignore, model.ignore):
            raise StateError("its model ignores another part of the picture.")
        model.n_threads = asked.n_threads

    def begin_results(self) -> None:
        self.counts, self.plots = VideoCounts(EventFinder(), self.overlay_scale), VideoPlots()
        self._start = None

    def read(self) -> Generator[list[Frame], None, None]:
        with closing(self.source.read()) as blocks:
            for block in blocks:
                # A frame of another size is refused, and so must begin a block of its own.
                for _, alike in groupby(block, key=lambda frame: frame.image.shape):
                    yield list(alike)

    def identity(self, block: list[Frame]) -> Sequence[bytes | Array]:
        # A sample of the pixels tells videos apart, and costs little beside decoding them.
        return [b"".join(frame.image[::5].tobytes() for frame in block)]

    def fraction(self) -> float | None:
        duration_s = self.source.duration_s
        return min(1.0, self._source_time_s / duration_s) if duration_s else None

    def step(self, block: list[Frame]) -> None:
        first_number, first_s = self._start or self._begin(block[0])
        counts, activity, boxes, lines = self.counts, [], [], []
        for image, number, time_s in block:
            frame = Frame(image, first_number + number, first_s + time_s)
            try:
                mask = self.model.apply(image, time_s=frame.time_s)
            except InputError as error:
                raise InputError(f"{self.name}, frame {number:,}: {error}") from None
            found, share = self.model.boxes_, np.count_nonzero(mask) / mask.size
            changes = self.model.lighting_changed_, self.model.scene_changed_
            activity.append((frame.time_s, share, *changes))
            self._follow_events(frame, mask)
            if self.writes_files:
                self._write_videos(frame, mask, found)
                boxes += [(frame.number, frame.time_s, *box) for box in found.tolist()]
            else:
                rounded = round(frame.time_s, 3), round(share, 6)
                lines.append((frame.number, *rounded, found.tolist(), *map(bool, changes)))
        self._source_time_s = block[-1].time_s
        counts.last_frame, counts.last_s = frame.number, frame.time_s
        counts.frames_with_motion += sum(int(row[1] > 0) for row in activity)
        self.plots.activity.add(np.array(activity))
        self._append(BOXES, boxes)
        if lines:
            self.emit(json_lines(pl.DataFrame(lines, _LINE, orient="row").to_dict()))

    def flush(self) -> None:
        writers, self._writers = self._writers, {}
        with ExitStack() as stack:
            for writer in writers.values():
                stack.callback(writer.close)
        self.counts.troubles = dict(self._earlier_troubles + self.source.counts.copy())

    def finish(self) -> None:
        self._record(self.counts.finder.finish())
        if self.writes_files:
            self.parts.whole(BACKGROUND).write_bytes(encode_image(self.model.background_, ".png"))

    def close(self) -> None:
        # Only a failure leaves a part open, and that failure is the one to report.
        for writer in self._writers.values():
            with suppress(Exception):
                writer.close()

    def join(self, name: str, pieces: list[Path], target: Path) -> None:
        if name in (MASKS, OVERLAY):
            join_videos(pieces, target)
        else:
            super().join(name, pieces, target)

    def summarize(self) -> Summary:
        counts, troubles = self.counts, self.counts.troubles
        duration_s = counts.last_s - counts.first_s
        found = ", ".join(
            f"{count:,} {'motion event' if kind == 'motion' else kind.replace('_', ' ')}"
            + "s" * (count != 1)
            for kind, count in counts.events.items()
            if count or kind == "motion"
        )
        return {
            "headline": f"{found} in {duration_s:,.1f} s of video.",
            "notes": [_TROUBLES[name].format(count) for name, count in troubles.items()],
            "width": counts.width,
            "height": counts.height,
            "duration_s": duration_s,
            "frames_with_motion": counts.frames_with_motion,
            "events": counts.events,
            **{name: troubles.get(name, 0) for name in _TROUBLES},
        }

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        fill_video_report(page, summary, self.plots, self.counts.listed)

    def _begin(self, frame: Frame) -> tuple[int, float]:
        """Return the frame number and the time that this run's frames count from."""
        counts, self._start = self.counts, (0, 0.0)
        if counts.overlay_scale != self.overlay_scale:
            raise StateError(
                "The results so far were made with other overlay options. Give the same ones."
            )
        if self._gap_s is not None:
            counts.finder.gap_s = self._gap_s
        if counts.last_frame < 0:
            counts.height, counts.width = frame.image.shape[:2]
            counts.first_s = frame.time_s
        elif self.live:
            self._start = counts.last_frame + 1, counts.last_s + 1 / self.source.frame_rate
            self._earlier_troubles = Counter(counts.troubles)
        return self._start

    def _follow_events(self, frame: Frame, mask: Array) -> None:
        finder, peak = self.counts.finder, self.plots.peak
        self._record(finder.update(self.model, mask, frame.number, frame.time_s))
        event = finder.ongoing
        if self.writes_files and event and event.peak_frame == frame.number:
            # The whole background is costly to form, so an event keeps the one from its start.
            is_new = event.start_frame == frame.number or not peak
            background = thumbnail(self.model.background_) if is_new else peak[1]
            self.plots.peak = [thumbnail(frame.image), background, thumbnail(mask)]

    def _record(self, events: list[Event]) -> None:
        self.counts.listed = [*self.counts.listed, *events][:_LISTED_EVENTS]
        self._append(EVENTS, events)
        for event in events:
            self.counts.events[event.kind] += 1
            if event.kind == "motion":
                self.plots.show(event)

    def _write_videos(self, frame: Frame, mask: Array, boxes: Array) -> None:
        counts = self.counts
        time_ms = round(1000 * (frame.time_s - counts.first_s))
        counts.written_ms = time_ms = max(time_ms, counts.written_ms + 1)
        self._writer(MASKS).write(lambda: mask, time_ms)
        if self.overlay_scale is not None:
            draw = partial(overlay, frame.image, mask, boxes, self.overlay_scale)
            self._writer(OVERLAY).write(draw, time_ms)

    def _writer(self, name: str) -> VideoWriter:
        if name not in self._writers:
            rate = self.source.frame_rate / self.source.options.every
            self._writers[name] = VideoWriter(self.parts.new(name), rate)
        return self._writers[name]

    def _append(self, name: str, rows: Sequence[Sequence[object]]) -> None:
        """Add rows to a table, with times to the millisecond."""
        if self.writes_files and (rows or not self.parts.started(name)):
            cells = [[f"{v:.3f}" if isinstance(v, float) else v for v in row] for row in rows]
            titles = enumerate(_COLUMNS[name])
            self.write_rows(name, {title: [row[j] for row in cells] for j, title in titles})


def _same_region(asked: Any, saved: Any) -> bool:
    if type(asked) is not type(saved) or len(asked) != len(saved):
        return False
    return all(map(np.array_equal, asked, saved))
