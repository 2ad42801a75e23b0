"""The video job: masks, an overlay, boxes and events from one source."""

import json
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError, StateError, check_number
from driftspan.io.video import Frame, Source, VideoWriter, encode_image, join_videos
from driftspan.jobs._job import Job, Summary
from driftspan.report import Page, Timeline
from driftspan.report.video import overlay, plot_activity, side_by_side, thumbnail
from driftspan.video import BackgroundSubtractor, Event, EventFinder

MASKS, OVERLAY, BACKGROUND = "masks.mkv", "overlay.mp4", "background.png"
EVENTS, BOXES = "events.csv", "boxes.csv"
_COLUMNS = {EVENTS: Event._fields, BOXES: ("frame", "time_s", "x", "y", "width", "height")}
_SHOWN_EVENTS, _LISTED_EVENTS = 6, 50
_TROUBLES = {
    "damaged_packets": "Damaged packets skipped: {:,}.",
    "missing_seconds": "The file ends about {:,} s before its stated length; it may be cut off.",
    "dropped_frames": "Frames dropped to keep up with the stream: {:,}.",
    "reconnections": "Reconnections: {:,}.",
    "connection_lost": "The stream ended or was lost, and did not come back.",
}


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

    def __init__(
        self,
        source: Source,
        options: dict[str, Any] | None = None,
        *,
        overlay_scale: float | None = 1.0,
        gap_s: float = 1.0,
        freeze: bool | None = None,
    ) -> None:
        super().__init__(source.name, live=source.live)
        if overlay_scale is not None:
            check_number("--overlay-scale", overlay_scale, 0, 1, "(]")
        self.source = source
        self.options = options or {}
        self.overlay_scale = overlay_scale
        self.freeze = freeze
        self._new_finder = EventFinder(gap_s=gap_s)
        self._writers: dict[str, VideoWriter] = {}
        self._start: tuple[int, float] | None = None
        self._earlier_troubles: Counter[str] = Counter()
        self._source_time_s = 0.0

    def create(self) -> BackgroundSubtractor:
        if self.freeze:
            raise InputError("--freeze needs a model that has learnt: name its file with --state.")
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
        if self.freeze is not None:
            (model.freeze if self.freeze else model.unfreeze)()

    def read(self) -> Generator[list[Frame], None, None]:
        with closing(self.source.read()) as blocks:
            for block in blocks:
                # A frame of another size is refused, and so must begin a block of its own.
                for _, alike in groupby(block, key=lambda frame: frame.image.shape):
                    yield list(alike)

    def identity(self, block: list[Frame]) -> Sequence[bytes | Array]:
        # A sample of the pixels tells videos apart, and costs little beside decoding them.
        pixels = b"".join(frame.image[::5].tobytes() for frame in block)
        return [pixels, np.array([frame.time_s for frame in block])]

    def fraction(self) -> float | None:
        duration_s = self.source.duration_s
        return min(1.0, self._source_time_s / duration_s) if duration_s else None

    def step(self, block: list[Frame]) -> None:
        first_number, first_s = self._start or self._begin(block[0])
        activity, boxes = [], []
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
                self._print_line(frame, share, found)
        self._source_time_s = block[-1].time_s
        self.tally.update(last_frame=frame.number, last_s=frame.time_s)
        self.tally["frames_with_motion"] += sum(int(row[1] > 0) for row in activity)
        Timeline(self.tally["activity"]).add(np.array(activity))
        self._append(BOXES, boxes)

    def flush(self) -> bool:
        writers, self._writers = self._writers, {}
        with ExitStack() as stack:
            for writer in writers.values():
                stack.callback(writer.close)
        self.tally["troubles"] = dict(self._earlier_troubles + self.source.counts.copy())
        return True

    def finish(self) -> None:
        self._record(self.tally["finder"].finish())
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
        tally, counts, troubles = self.tally, self.tally["counts"], self.tally["troubles"]
        duration_s = tally["last_s"] - tally["first_s"]
        found = ", ".join(
            f"{count:,} {'motion event' if kind == 'motion' else kind.replace('_', ' ')}"
            + "s" * (count != 1)
            for kind, count in counts.items()
            if count or kind == "motion"
        )
        return {
            "headline": f"{found} in {duration_s:,.1f} s of video.",
            "notes": [_TROUBLES[name].format(count) for name, count in troubles.items()],
            "width": tally["width"],
            "height": tally["height"],
            "duration_s": duration_s,
            "frames_with_motion": tally["frames_with_motion"],
            "events": counts,
            **{name: troubles.get(name, 0) for name in _TROUBLES},
        }

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        page.facts(
            {
                "Frames": summary["frames"],
                "Size": f"{summary['width']} × {summary['height']}",
                "Frames with motion": f"{summary['frames_with_motion'] / summary['frames']:.0%}",
                "Motion events": summary["events"]["motion"],
                "Lighting changes": summary["events"]["lighting_change"],
                "Scene changes": summary["events"]["scene_change"],
            }
        )
        for note in summary["notes"]:
            page.text(note)
        page.heading("Activity")
        with page.plot("The moving share of the picture over time") as axes:
            plot_activity(axes, Timeline(self.tally["activity"]))
        if self.tally["shown"]:
            page.heading("Largest events", "Each at its peak: the frame, the background, the mask.")
        for event, picture in self.tally["shown"]:
            caption = (
                f"{event.start_s:,.2f} s to {event.end_s:,.2f} s; peak at frame "
                f"{event.peak_frame:,}, with {event.peak_area_px:,} pixels"
            )
            page.text(caption)
            page.image(picture.tobytes(), caption, "image/jpeg")
        if listed := sorted(self.tally["listed"], key=lambda event: event.start_s):
            is_all = len(listed) == sum(summary["events"].values())
            page.heading("Events", "" if is_all else f"The first {len(listed)}; {EVENTS} has all.")
            page.table(
                ["Kind", "Start (s)", "End (s)", "Peak frame", "Area (px)", "Box (x, y, w, h)"],
                [
                    (e.kind.replace("_", " "), round(e.start_s, 2), round(e.end_s, 2), e.peak_frame,
                     e.peak_area_px, f"{e.x}, {e.y}, {e.width}, {e.height}")
                    for e in listed
                ],
            )  # fmt: skip

    def _begin(self, frame: Frame) -> tuple[int, float]:
        """Set up the tally, and return the frame number and time that this run's start from."""
        tally, self._start = self.tally, (0, 0.0)
        if not tally:
            tally.update(
                height=frame.image.shape[0],
                width=frame.image.shape[1],
                first_s=frame.time_s,
                written_ms=-1,
                overlay_scale=self.overlay_scale,
                finder=self._new_finder,
                frames_with_motion=0,
                counts={"motion": 0, "lighting_change": 0, "scene_change": 0},
                activity={},
                shown=[],
                listed=[],
            )
        elif tally["overlay_scale"] != self.overlay_scale:
            raise StateError(
                "The results so far were made with other overlay options. Give the same ones."
            )
        elif self.live:
            self._start = tally["last_frame"] + 1, tally["last_s"] + 1 / self.source.frame_rate
            self._earlier_troubles = Counter(tally["troubles"])
        return self._start

    def _follow_events(self, frame: Frame, mask: Array) -> None:
        finder: EventFinder = self.tally["finder"]
        self._record(finder.update(self.model, mask, frame.number, frame.time_s))
        event = finder.ongoing
        if self.writes_files and event and event.peak_frame == frame.number:
            # The whole background is costly to form, so an event keeps the one from its start.
            if event.start_frame == frame.number:
                self.tally["event_background"] = thumbnail(self.model.background_)
            self.tally["event_peak"] = thumbnail(frame.image), thumbnail(mask)

    def _record(self, events: list[Event]) -> None:
        tally = self.tally
        self._append(EVENTS, events)
        for event in events:
            tally["counts"][event.kind] += 1
            tally["listed"] = [*tally["listed"], event][:_LISTED_EVENTS]
            if self.writes_files and event.kind == "motion":
                image, mask = tally["event_peak"]
                picture = encode_image(side_by_side(image, tally["event_background"], mask), ".jpg")
                shown = [*tally["shown"], (event, np.frombuffer(picture, np.uint8))]
                tally["shown"] = sorted(shown, key=lambda e: -e[0].peak_area_px)[:_SHOWN_EVENTS]

    def _write_videos(self, frame: Frame, mask: Array, boxes: Array) -> None:
        tally = self.tally
        time_ms = round(1000 * (frame.time_s - tally["first_s"]))
        tally["written_ms"] = time_ms = max(time_ms, tally["written_ms"] + 1)
        self._writer(MASKS).write(lambda: mask, time_ms)
        if self.overlay_scale is not None:
            draw = partial(overlay, frame.image, mask, boxes, self.overlay_scale)
            self._writer(OVERLAY).write(draw, time_ms)

    def _writer(self, name: str) -> VideoWriter:
        if name not in self._writers:
            rate = self.source.frame_rate / self.source.options.every
            self._writers[name] = VideoWriter(self.parts.new(name), rate)
        return self._writers[name]

    def _append(self, name: str, rows: Iterable[Sequence[object]]) -> None:
        """Add rows of numbers and fixed words to a table."""
        if not self.writes_files:
            return
        lines = [] if self.parts.started(name) else [",".join(_COLUMNS[name])]
        lines += [",".join(f"{v:.3f}" if isinstance(v, float) else str(v) for v in r) for r in rows]
        if lines:
            self.parts.append(name, "".join(f"{line}\n" for line in lines).encode())

    def _print_line(self, frame: Frame, share: float, boxes: Array) -> None:
        line = {
            "frame": frame.number,
            "time_s": round(frame.time_s, 3),
            "moving_share": round(share, 6),
            "boxes": boxes.tolist(),
            "lighting_changed": self.model.lighting_changed_,
            "scene_changed": self.model.scene_changed_,
        }
        print(json.dumps(line), flush=True)


def _same_region(asked: Any, saved: Any) -> bool:
    if type(asked) is not type(saved) or len(asked) != len(saved):
        return False
    return all(map(np.array_equal, asked, saved))
