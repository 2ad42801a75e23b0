"""Pictures of a video's results: the overlay, and the parts of the report."""

from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from driftspan._types import Array
from driftspan.report import BLUE, ORANGE, RED, Card, Link, Page, Timeline
from driftspan.video import Event

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TINT_BGR, _BOX_BGR = (40, 40, 255), (0, 220, 255)
_PICTURE_HEIGHT, _WIDEST_VIEW = 200, 400
# A close-up shows this many times its objects' extent, and at least so many pixels.
_CLOSE_UP_SPAN, _LEAST_CLOSE_UP_PX = 1.4, 64
# At about 20 kB each, more would make a page that browsers are slow to open.
_MOST_EMBEDDED = 1000

EventRow = dict[str, str]
"""A row of events.csv."""


@dataclass
class VideoPlots:
    activity: Timeline = field(default_factory=Timeline)


def clock_time(seconds: float) -> str:
    """As h:mm:ss, rounded down as a player shows it."""
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{second:02d}"


def fill_video_report(
    page: Page, summary: dict[str, Any], plots: VideoPlots, events: list[EventRow], folder: Path
) -> None:
    """The page of one video. The paths in `events` lead from `folder`."""
    page.facts(
        {
            "Length": clock_time(summary["duration_s"]),
            "Size": f"{summary['width']} × {summary['height']}",
            "Frames with motion": f"{summary['frames_with_motion'] / summary['frames']:.0%}",
            **_event_counts(summary),
        }
    )
    for note in summary["notes"]:
        page.text(note)
    page.heading("Activity")
    with page.plot("The moving share of the picture over time") as axes:
        plot_activity(axes, plots.activity)
    if events:
        page.heading("Events", "Each at its peak, beside a close-up.")
        in_order = sorted(events, key=lambda event: float(event["start_s"]))
        page.gallery(_cards(in_order, folder))


def fill_scan_report(
    page: Page,
    summary: dict[str, Any],
    files: list[list[object]],
    events: list[EventRow],
    folder: Path,
) -> None:
    """The page of many videos. `files` has a row for each: its name, length and result."""
    length = clock_time(summary["duration_s"])
    page.facts({"Files": len(files), "Length": length, **_event_counts(summary)})
    for note in summary["notes"]:
        page.text(note)
    pairs = zip(events, _cards(events, folder), strict=True)
    for name, group in groupby(pairs, key=lambda pair: pair[0]["file"]):
        page.heading(name)
        page.gallery(card for _, card in group)
    page.heading("Files")
    page.table(["File", "Length", "Result"], files)


def _event_counts(summary: dict[str, Any]) -> dict[str, int]:
    titles = ("Motion events", "Lighting changes", "Scene changes")
    kinds = ("motion", "lighting_change", "scene_change")
    return {title: summary["events"][kind] for title, kind in zip(titles, kinds, strict=True)}


def _cards(events: list[EventRow], folder: Path) -> list[Card]:
    """The largest events' pictures are in the page, and the others' behind a link."""
    by_size = sorted(range(len(events)), key=lambda i: -int(events[i]["peak_area_px"]))
    embedded, cards = set(by_size[:_MOST_EMBEDDED]), []
    for index, event in enumerate(events):
        start_s, end_s = float(event["start_s"]), float(event["end_s"])
        text = event["kind"].replace("_", " ")
        if event["kind"] == "motion":
            text += f" for {end_s - start_s:,.1f} s, until {clock_time(end_s)}"
        jpeg, links = None, []
        if (folder / event["clip"]).is_file():
            links.append(Link("Play the clip", event["clip"]))
        if (picture := folder / event["picture"]).is_file():
            if index in embedded:
                jpeg = picture.read_bytes()
            else:
                links.append(Link("Picture", event["picture"]))
        cards.append(Card(jpeg, clock_time(start_s), f"{text}.", links))
    return cards


def event_picture(image: Array, event: Event) -> Array:
    """A small view of the BGR frame at an event's peak; for motion, boxed and with a close-up."""
    height, width = image.shape[:2]
    scale = min(_PICTURE_HEIGHT / height, _WIDEST_VIEW / width)
    view = _scaled(image, scale, cv2.INTER_AREA).copy()
    if event.kind != "motion":
        return view
    box = [round(scale * length) for length in (event.x, event.y, event.width, event.height)]
    cv2.rectangle(view, (box[0] - 2, box[1] - 2, box[2] + 4, box[3] + 4), _BOX_BGR, 1)
    span = max(_LEAST_CLOSE_UP_PX, round(_CLOSE_UP_SPAN * max(event.width, event.height)))
    side = min(span, height, width)
    left = min(max(event.x + (event.width - side) // 2, 0), width - side)
    top = min(max(event.y + (event.height - side) // 2, 0), height - side)
    crop = image[top : top + side, left : left + side]
    close_up = cv2.resize(crop, (len(view), len(view)), interpolation=cv2.INTER_AREA)
    return np.hstack([view, np.full((len(view), 4, 3), 255, np.uint8), close_up])


def overlay(image: Array, mask: Array, boxes: Array, scale: float = 1.0) -> Array:
    """A copy of a BGR frame with its objects tinted and boxed."""
    marked, thickness = image.copy(), max(1, len(image) // 400)
    if len(boxes):
        tinted = cv2.transform(image, np.column_stack([0.6 * np.eye(3), 0.4 * np.array(_TINT_BGR)]))
        cv2.copyTo(tinted, mask, marked)
    for box in boxes.tolist():
        cv2.rectangle(marked, box, _BOX_BGR, thickness)
    return _scaled(marked, scale, cv2.INTER_AREA)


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
    if times[-1] - times[0] >= 10:
        axes.xaxis.set_major_formatter(lambda seconds, _: clock_time(seconds))
        axes.locator_params("x", integer=True, steps=[1, 1.2, 3, 6, 10])
    axes.set(xlabel="time", ylabel="moving share of the picture (%)", ylim=(0, None))
    axes.margins(x=0)
    return axes


def _scaled(image: Array, scale: float, interpolation: int) -> Array:
    if scale == 1:
        return image
    size = [max(1, round(scale * length)) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=interpolation)
