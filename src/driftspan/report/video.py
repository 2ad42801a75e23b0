"""Pictures of a video's results: the overlay, and the parts of the report."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from driftspan._types import Array
from driftspan.io.video import encode_image
from driftspan.report import BLUE, ORANGE, RED, Page, Timeline
from driftspan.video import Event

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TINT_BGR, _BOX_BGR = (40, 40, 255), (0, 220, 255)
_THUMBNAIL_PX = 320
_SHOWN_EVENTS = 6


@dataclass
class VideoPlots:
    activity: Timeline = field(default_factory=Timeline)
    shown: list[tuple[Event, Array]] = field(default_factory=list)
    """The largest events, each with the bytes of a JPEG picture."""
    peak: list[Array] = field(default_factory=list)
    """Thumbnails of the frame, the background and the mask at the ongoing event's peak."""

    def show(self, event: Event) -> None:
        """Keep the picture of a motion event that has ended, if it is among the largest."""
        if self.peak:
            picture = np.frombuffer(encode_image(side_by_side(*self.peak), ".jpg"), np.uint8)
            shown = sorted([*self.shown, (event, picture)], key=lambda e: -e[0].peak_area_px)
            self.shown, self.peak = shown[:_SHOWN_EVENTS], []


def fill_video_report(
    page: Page, summary: dict[str, Any], plots: VideoPlots, listed: list[Event]
) -> None:
    """`listed` holds the first events."""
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
        plot_activity(axes, plots.activity)
    if plots.shown:
        page.heading("Largest events", "Each at its peak: the frame, the background, the mask.")
    for event, picture in plots.shown:
        caption = (
            f"{event.start_s:,.2f} s to {event.end_s:,.2f} s; peak at frame "
            f"{event.peak_frame:,}, with {event.peak_area_px:,} pixels"
        )
        page.text(caption)
        page.image(picture.tobytes(), caption, "image/jpeg")
    if listed:
        is_all = len(listed) == sum(summary["events"].values())
        page.heading("Events", "" if is_all else f"The first {len(listed)}; events.csv has all.")
        page.table(
            ["Kind", "Start (s)", "End (s)", "Peak frame", "Area (px)", "Box (x, y, w, h)"],
            [_event_row(event) for event in sorted(listed, key=lambda event: event.start_s)],
        )


def _event_row(event: Event) -> list[object]:
    seconds = round(event.start_s, 2), round(event.end_s, 2)
    box = f"{event.x}, {event.y}, {event.width}, {event.height}"
    return [event.kind.replace("_", " "), *seconds, event.peak_frame, event.peak_area_px, box]


def overlay(image: Array, mask: Array, boxes: Array, scale: float = 1.0) -> Array:
    """A copy of a BGR frame with its objects tinted and boxed."""
    marked, thickness = image.copy(), max(1, len(image) // 400)
    if len(boxes):
        tinted = cv2.transform(image, np.column_stack([0.6 * np.eye(3), 0.4 * np.array(_TINT_BGR)]))
        cv2.copyTo(tinted, mask, marked)
    for box in boxes.tolist():
        cv2.rectangle(marked, box, _BOX_BGR, thickness)
    return _scaled(marked, scale, cv2.INTER_AREA)


def thumbnail(image: Array) -> Array:
    """A small BGR copy of a grey or BGR image, of the size that the report shows."""
    small = _scaled(image, _THUMBNAIL_PX / max(image.shape[:2]), cv2.INTER_LINEAR)
    return small if small.ndim == 3 else cv2.cvtColor(small, cv2.COLOR_GRAY2BGR)


def side_by_side(*images: Array) -> Array:
    """BGR images of one height in a row, with white between them."""
    margins = ((0, 0), (0, 6), (0, 0))
    return np.hstack([np.pad(image, margins, constant_values=255) for image in images])[:, :-6]


def plot_activity(axes: "Axes", activity: Timeline) -> "Axes":
    """Draw the masked share of the picture over time, and mark changes of light and scene.

    The timeline's series are the time, the share, and a flag for each kind of change.
    """
    times, (_, share, *changes) = activity.low[:, 0], activity.high.T
    axes.fill_between(times, 100 * share, step="post", color=BLUE, linewidth=0.6)
    kinds = (("lighting change", ORANGE), ("scene change", RED))
    for flags, (label, colour) in zip(changes, kinds, strict=True):
        if flags.any():
            where = axes.get_xaxis_transform()
            axes.vlines(times[flags > 0], 0, 1, colour, label=label, transform=where)
            axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    axes.set(xlabel="time (s)", ylabel="moving share of the picture (%)", ylim=(0, None))
    axes.margins(x=0)
    return axes


def _scaled(image: Array, scale: float, interpolation: int) -> Array:
    if scale == 1:
        return image
    size = [max(1, round(scale * length)) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=interpolation)
