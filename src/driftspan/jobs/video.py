"""The video job: masks, an overlay, boxes, events and clips from one source."""

import copy
import csv
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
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
from driftspan.io.live_parts import tail_of
from driftspan.io.video import Frame, Source, Stretch, VideoWriter, encode_image, join_videos
from driftspan.io.writers import json_lines
from driftspan.jobs import _events
from driftspan.jobs._events import EVENTS
from driftspan.jobs._job import Job, Summary, print_lines
from driftspan.jobs._video_events import EventFiles, read_events
from driftspan.report import Page
from driftspan.report.frames import overlay
from driftspan.report.video import VideoPlots, clock_time, fill_video_report
from driftspan.video import BackgroundSubtractor, Event, EventFinder, Identities

MASKS, OVERLAY, BACKGROUND = "masks.mkv", "overlay.mp4", "background.png"
BOXES = "boxes.csv"
_BOX = ("x", "y", "width", "height")
EVENT_COLUMNS = (*Event._fields, "file", "clip", "picture")
_TIMES_OF_DAY = ("start_time", "end_time")
_COLUMNS: dict[str, tuple[str, ...]] = {
    EVENTS: EVENT_COLUMNS,
    BOXES: ("frame", "time_s", *_BOX, "id", "centre_x", "centre_y", "area_px"),
}
_DECIMALS = {"centre_x": 1, "centre_y": 1}
_LINE: dict[str, Any] = {
    "frame": pl.Int64,
    "time_s": pl.Float64,
    "moving_share": pl.Float64,
    "boxes": pl.List(pl.List(pl.Int64)),
    "lighting_changed": pl.Boolean,
    "scene_changed": pl.Boolean,
}
KINDS = ("motion", "lighting_change", "scene_change")
_SENTENCES = {
    "motion": "Something moves, {width} × {height} pixels at ({x}, {y}).",
    "lighting_change": "The light changed.",
    "scene_change": "The whole scene changed; the camera may have been moved or covered.",
}
_BOXES_HELD = 5000
# A camera that misses this many frames, and seconds, was away.
_OUTAGE_FRAMES, _OUTAGE_S = 5, 2.0
# How far back a playlist may reach. Earlier times mean that the machine's clock was set.
_REPLAY_S = 60.0
_TROUBLES = {
    "damaged_packets": "Damaged packets skipped: {:,}.",
    "missing_seconds": "The file ends about {:,} s before its stated length; it may be cut off.",
    "dropped_frames": "Frames dropped to keep up with the stream: {:,}.",
    "resized_frames": "Frames of another size, which were scaled to the model's: {:,}.",
    "reconnections": "Reconnections: {:,}.",
    "connection_lost": "The stream ended or was lost, and did not come back.",
}


@dataclass(frozen=True)
class VideoResults:
    """What to write, and what counts as an event. None leaves out the overlay or the clips."""

    masks: bool = True
    overlay_scale: float | None = 1.0
    clip_margin_s: float | None = None
    gap_s: float | None = None
    min_event_s: float | None = None

    def __post_init__(self) -> None:
        if self.overlay_scale is not None:
            check_number("--overlay-scale", self.overlay_scale, 0, 1, "(]")
        for name in ("clip_margin_s", "gap_s", "min_event_s"):
            if (seconds := getattr(self, name)) is not None:
                check_number(f"--{name.replace('_', '-')}", seconds, 0, np.inf, "[)")


@dataclass
class VideoCounts:
    finder: EventFinder
    overlay_scale: float | None
    masks: bool = True
    identities: Identities = field(default_factory=Identities)
    height: int = 0
    width: int = 0
    first_s: float = 0.0
    last_s: float = 0.0
    epoch_s: float | None = None
    """For a camera: when its time 0 was, in seconds since 1970."""
    last_frame: int = -1
    written_ms: int = -1
    frames_with_motion: int = 0
    events: dict[str, int] = field(default_factory=lambda: dict.fromkeys(KINDS, 0))
    troubles: dict[str, int] = field(default_factory=dict)


class VideoJob(Job[list[Frame]]):
    """Find the moving objects in a source.

    `options` are the arguments of `BackgroundSubtractor` that the user gave; a saved model must
    agree with them.
    """

    command = "video"
    outputs = (MASKS, OVERLAY, BACKGROUND, EVENTS, BOXES)
    daily = (MASKS, OVERLAY, BOXES)
    unrepeatable = (EVENTS, BOXES)
    has_event_table = True
    unit = "frames"
    keeps_partial_results = True
    model: BackgroundSubtractor
    counts: VideoCounts
    plots: VideoPlots

    def __init__(
        self,
        source: Source,
        options: dict[str, Any] | None = None,
        results: VideoResults | None = None,
        *,
        freeze: bool | None = None,
    ) -> None:
        super().__init__(source.name, live=source.live, freeze=freeze)
        self.source = source
        self.options = options or {}
        self.results = results or VideoResults()
        if source.live and self.results.clip_margin_s is not None:
            raise InputError(f"--clips needs a recording, and {source.name} cannot be read twice.")
        source.keeps_depth = True
        self.inputs += source.files
        self._files = EventFiles(source, self.results.clip_margin_s)
        self._visible = Stretch()
        self._boxes: list[tuple[float, ...]] = []
        self._writers: dict[str, VideoWriter] = {}
        self.notes: list[str] = []
        self._start: tuple[int, float] | None = None
        self._earlier_troubles: Counter[str] = Counter()
        self._source_time_s = self._latest_s = self._last_step_s = 0.0

    def create(self) -> BackgroundSubtractor:
        # A subtractor trains the tracker that it is given, and other streams have the same one.
        return BackgroundSubtractor(**copy.deepcopy(self.options))

    def adopt(self, model: Any) -> None:
        apart = ("tracker", "ignore", "watch", "n_threads")
        plain = {name: value for name, value in self.options.items() if name not in apart}
        self.check_options(model, BackgroundSubtractor, plain)
        asked = BackgroundSubtractor(**self.options)
        if asked.tracker is not None and repr(asked.tracker) != repr(model.tracker):
            raise StateError(f"its background model is not {asked.tracker!r}.")
        if asked.ignore is not None and not _same_region(asked.ignore, model.ignore):
            raise StateError("its model ignores another part of the picture.")
        if asked.watch is not None and not _same_region(asked.watch, model.watch):
            raise StateError("its model watches another part of the picture.")
        model.n_threads = asked.n_threads
        self.source.keeps_depth = model.frame_dtype_ != np.uint8
        if self.live and model.frame_dtype_ is not None:
            self.source.usual_size = model.background_.shape[:2]

    def rehearse(self) -> None:
        with closing(self.read()) as blocks:
            for frame in next(blocks, [])[:1]:
                self.model.apply(frame.image)

    def begin_results(self) -> None:
        self.counts = VideoCounts(EventFinder(), self.results.overlay_scale, self.results.masks)
        self.plots, self._start, self._boxes = VideoPlots(), None, []

    def read(self) -> Generator[list[Frame], None, None]:
        known_until = self.memory.get("taken_at", 0.0)
        with closing(self.source.read()) as blocks:
            for block in blocks:
                # A playlist begins some seconds back, where the last run may have been already.
                while block and 0 <= known_until - (block[0].taken_at or np.inf) < _REPLAY_S:
                    del block[0]
                # A frame of another size is refused, and so must begin a block of its own.
                for _, alike in groupby(block, key=lambda frame: frame.image.shape):
                    yield list(alike)

    @property
    def duration_s(self) -> float | None:
        return self.source.duration_s

    @property
    def outage(self) -> str | None:
        return self.source.outage

    def identity(self, block: list[Frame]) -> Sequence[bytes | Array]:
        # A sample of the pixels tells videos apart, and costs little beside decoding them.
        return [b"".join(frame.image[::5].tobytes() for frame in block)]

    def fraction(self) -> float | None:
        duration_s = self.source.duration_s
        return min(1.0, self._source_time_s / duration_s) if duration_s else None

    def step(self, block: list[Frame]) -> None:
        first_number, first_s = self._start or self._begin(block[0])
        counts, activity, lines = self.counts, [], []
        self._latest_s = first_s + block[-1].time_s
        if not self.position:
            self.mark_origin(block[0].image[::8, ::8])
        for image, number, time_s, taken_at in block:
            frame = Frame(image, first_number + number, first_s + time_s)
            was_away = taken_at is not None and self._follow_clock(frame.time_s, taken_at)
            try:
                # Whatever is in view after an outage has not stood there all that time.
                mask = self.model.apply(image, time_s=None if was_away else frame.time_s)
            except InputError as error:
                raise InputError(f"{self.name}, frame {number:,}: {error}") from None
            found = self.model.boxes_
            share = np.count_nonzero(mask) / mask.size if len(found) else 0.0
            changes = self.model.lighting_changed_, self.model.scene_changed_
            activity.append((frame.time_s, share, *changes))
            self._follow_events(frame, mask)
            if self.writes_files:
                self._write_videos(frame, mask, found)
                self._follow_objects(frame, found)
            elif self.prints_rows:
                rounded = round(frame.time_s, 3), round(share, 6)
                lines.append((frame.number, *rounded, found.tolist(), *map(bool, changes)))
        self._source_time_s = block[-1].time_s
        counts.last_frame, counts.last_s = frame.number, frame.time_s
        counts.frames_with_motion += sum(int(row[1] > 0) for row in activity)
        self.plots.add(self.position, np.array(activity))
        if self.live or len(self._boxes) > _BOXES_HELD:
            self._write_tables()
        if lines:
            columns = pl.DataFrame(lines, _LINE, orient="row").to_dict()
            if counts.epoch_s is not None:
                columns["time"] = pl.Series([_events.time_of_day(f.taken_at) for f in block])
            print_lines(json_lines(columns))

    def flush(self) -> None:
        if not self.live:
            self.close_containers()
        self._write_tables()
        if self.writes_files:
            self._files.save_picture(self.parts.output)
        self.counts.troubles = dict(self._earlier_troubles + self.source.counts.copy())

    def close_containers(self) -> None:
        writers, self._writers = self._writers, {}
        with ExitStack() as stack:
            for writer in writers.values():
                stack.callback(writer.close)

    def attachments(self) -> Iterable[Path]:
        return self._files.pictures(self.parts.output)

    def finish(self) -> None:
        self._latest_s = self.counts.last_s
        self._end_events(self.counts.finder.ongoing, self.counts.finder.finish())
        if self.writes_files:
            self._files.note_earlier(self.parts.output)
            self.parts.whole(BACKGROUND).write_bytes(encode_image(self.model.background_, ".png"))

    def complete(self, folder: Path) -> None:
        self._files.complete(folder, self.inputs)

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
        notes = [_TROUBLES[name].format(count) for name, count in troubles.items()]
        return {
            "headline": headline(counts.events, duration_s),
            "notes": [*self.notes, *notes],
            "width": counts.width,
            "height": counts.height,
            "duration_s": duration_s,
            "frames_with_motion": counts.frames_with_motion,
            "events": counts.events,
            **{f"n_{kind}": count for kind, count in counts.events.items()},
            **{name: troubles.get(name, 0) for name in _TROUBLES},
        }

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        fill_video_report(
            page, summary, self.plots, self._files.with_paths(read_events(folder)), folder
        )

    def _begin(self, frame: Frame) -> tuple[int, float]:
        """Return the frame number and the time that this run's frames count from."""
        counts, self._start = self.counts, (0, 0.0)
        if (counts.overlay_scale, counts.masks) != (self.results.overlay_scale, self.results.masks):
            raise StateError(
                "The results so far were made with other overlay or mask options. Give the same."
            )
        for name in ("gap_s", "min_event_s"):
            if (seconds := getattr(self.results, name)) is not None:
                setattr(counts.finder, name, seconds)
        if counts.last_frame < 0:
            counts.height, counts.width = frame.image.shape[:2]
            counts.first_s = frame.time_s
        elif self.live:
            self._catch_up()
            next_s = counts.last_s + 1 / self.source.frame_rate
            if frame.taken_at is not None and counts.epoch_s is not None:
                next_s = max(next_s, frame.taken_at - counts.epoch_s)
            self._start = counts.last_frame + 1 - frame.number, next_s - frame.time_s
            self._earlier_troubles = Counter(counts.troubles)
        return self._start

    def _follow_clock(self, time_s: float, taken_at: float) -> bool:
        """Note a camera's time of day, and return whether it was away, which ends any motion."""
        counts, finder = self.counts, self.counts.finder
        step_s, counts.last_s = time_s - counts.last_s, time_s
        usual_s = self.source.options.every / self.source.frame_rate
        was_away = step_s > max(_OUTAGE_S, _OUTAGE_FRAMES * max(usual_s, self._last_step_s))
        self._last_step_s, self.memory["taken_at"] = step_s, taken_at
        if was_away and step_s > finder.gap_s:
            self._end_events(finder.ongoing, finder.finish())
        if finder.ongoing is None or counts.epoch_s is None:
            counts.epoch_s = taken_at - time_s
        return was_away

    def _follow_events(self, frame: Frame, mask: Array) -> None:
        finder = self.counts.finder
        before = finder.ongoing
        ended = finder.update(self.model, mask, frame.number, frame.time_s)
        event = finder.ongoing
        is_over = before and not (event and event.start_frame == before.start_frame)
        self._end_events(before if is_over else None, ended)
        if self.lists_events and event and finder.is_confirmed:
            self.tell([self._as_told(event, is_ongoing=True)])
        if self.writes_files:
            for change in (change for change in ended if change.kind != "motion"):
                self._files.write_picture(self.parts.output, change, self._visible(frame.image))
            if event and event.peak_frame == frame.number:
                self._files.peak = event, self._visible(frame.image)

    def _end_events(self, motion: Event | None, events: list[Event]) -> None:
        """Record `events`. `motion` has just ended, and is among them unless it was too short."""
        for event in events:
            self.counts.events[event.kind] += 1
        if self.lists_events:
            self.tell([self._as_told(event, is_ongoing=False) for event in events])
        if self.writes_files and motion:
            self._files.end_motion(self.parts.output, motion, is_event=motion in events)
        if self.writes_files and events:
            self._append(EVENTS, list(map(self._as_row, events)))

    def _as_row(self, event: Event) -> tuple[object, ...]:
        times = (_events.time_of_day(self._time_of_day(t)) for t in (event.start_s, event.end_s))
        return *event, self.name, *self._files.paths(event), *times

    def _as_told(self, event: Event, *, is_ongoing: bool) -> _events.Event:
        has_picture = self.writes_files and not is_ongoing
        return _events.Event(
            self.event_id(event.kind, event.start_frame, round(event.start_s, 3)),
            event.kind,
            _SENTENCES[event.kind].format(**event._asdict()),
            is_ongoing,
            event._asdict() | ({"picture": self._files.paths(event)[1]} if has_picture else {}),
            self._time_of_day(event.start_s),
            self._time_of_day(event.end_s),
        )

    def _time_of_day(self, time_s: float) -> float | None:
        """Seconds since 1970, for a frame's time."""
        epoch_s = self.counts.epoch_s
        return self.ago(self._latest_s - time_s) if epoch_s is None else epoch_s + time_s

    def _catch_up(self) -> None:
        """After a crash the tables reach past the checkpoint, and the counts go on from them."""
        if not (self.writes_files and self.parts.started(EVENTS)):
            return
        counts, events = self.counts, read_events(self.parts.output)
        ends = [(int(row["end_frame"]), float(row["end_s"])) for row in events[-100:]]
        if self.parts.started(BOXES):
            lines = tail_of(self.parts.output / BOXES)[1].decode().splitlines()[1:]
            for box in csv.DictReader(lines, _COLUMNS[BOXES]):
                ends.append((int(box["frame"]), float(box["time_s"])))
                counts.identities.n_objects = max(counts.identities.n_objects, int(box["id"] or 0))
        counts.last_frame, counts.last_s = max([*ends, (counts.last_frame, counts.last_s)])
        counts.events = {kind: sum(row["kind"] == kind for row in events) for kind in KINDS}
        motions = (int(row["start_frame"]) for row in events if row["kind"] == "motion")
        if (ongoing := counts.finder.ongoing) and ongoing.start_frame in motions:
            counts.finder.finish()

    def _follow_objects(self, frame: Frame, boxes: Array) -> None:
        if len(boxes):
            centres, areas = self.model.centres_, self.model.areas_
            ids = self.counts.identities.assign(boxes, centres, frame.time_s)
            rows = zip(boxes.tolist(), ids, centres.tolist(), areas.tolist(), strict=True)
            self._boxes += [(frame.number, frame.time_s, *b, i, *c, a) for b, i, c, a in rows]

    def _write_tables(self) -> None:
        rows, self._boxes = self._boxes, []
        self._append(BOXES, rows)
        self._append(EVENTS, [])

    def _write_videos(self, frame: Frame, mask: Array, boxes: Array) -> None:
        counts = self.counts
        time_ms = round(1000 * (frame.time_s - counts.first_s))
        counts.written_ms = time_ms = max(time_ms, counts.written_ms + 1)
        if self.results.masks:
            self._writer(MASKS).write(lambda: mask, time_ms)
        if (scale := self.results.overlay_scale) is not None:
            draw = partial(overlay, self._visible(frame.image), mask, boxes, scale)
            self._writer(OVERLAY).write(draw, time_ms)

    def _writer(self, name: str) -> VideoWriter:
        if name not in self._writers:
            rate = self.source.frame_rate / self.source.options.every
            self._writers[name] = VideoWriter(self.parts.new(name), rate, is_live=self.live)
        return self._writers[name]

    def _append(self, name: str, rows: Sequence[Sequence[object]]) -> None:
        """Add rows to a table, with times to the millisecond."""
        if not self.writes_files or (self.parts.started(name) and not rows):
            return
        titles = _COLUMNS[name] + _TIMES_OF_DAY * (name == EVENTS)
        if self.parts.started(name):
            # A table that an earlier version began has only the first columns.
            titles = titles[: self.parts.first_line(name).count(b",") + 1]
        elif not self.live:
            titles = _COLUMNS[name]
        columns: dict[str, Any] = {}
        for j, title in enumerate(titles):
            digits, cells = _DECIMALS.get(title, 3), [row[j] for row in rows]
            columns[title] = [f"{v:.{digits}f}" if isinstance(v, float) else v for v in cells]
        self.write_rows(name, columns)


def headline(n_events: dict[str, int], duration_s: float) -> str:
    """A sentence on how many events of each kind there were."""
    found = ", ".join(
        f"{count:,} {'motion event' if kind == 'motion' else kind.replace('_', ' ')}"
        + "s" * (count != 1)
        for kind, count in n_events.items()
        if count or kind == "motion"
    )
    length = f"{duration_s:,.1f} s" if duration_s < 600 else clock_time(duration_s)
    return f"{found} in {length} of video."


def _same_region(asked: Any, saved: Any) -> bool:
    if type(asked) is not type(saved) or len(asked) != len(saved):
        return False
    return all(map(np.array_equal, asked, saved))
