"""The reports of `driftspan video`."""

from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.report import _charts as charts
from driftspan.report._charts import BLUE, ORANGE, RED, Chart, Panel
from driftspan.report._page import Card, Choice, Link, Page
from driftspan.report._time_axis import TimeAxis, TimeScale
from driftspan.report._timeline import Timeline

# At about 20 kB each, more would make a page that browsers are slow to open.
_MOST_EMBEDDED = 1000

EventRow = dict[str, str]
"""A row of events.csv."""


@dataclass
class VideoPlots:
    frames: Timeline = field(default_factory=Timeline)

    def add(self, first_frame: int, activity: Array) -> None:
        """Take each frame's time, moving share, and flags for a change of light and of scene."""
        times, *series = activity.T
        self.frames.add(np.column_stack([first_frame + np.arange(len(times)), times]), *series)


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
    events = sorted(events, key=lambda event: float(event["start_s"]))
    points = plots.frames.points()
    axis = TimeAxis(points, TimeScale("clock"))
    spans = [axis.of_seconds(np.array([e["start_s"], e["end_s"]], float)) for e in events]
    page.heading("Activity", "Click on an event to go to its picture." * bool(events))
    page.timeline(_activity_chart(points, axis, spans))
    if events:
        page.heading("Events", "Each at its peak, beside a close-up.")
        page.gallery(_cards(events, folder), [Choice(span) for span in spans])


def fill_scan_report(
    page: Page,
    summary: dict[str, Any],
    files: list[list[object]],
    events: list[EventRow],
    folder: Path,
) -> None:
    """The page of many videos. `files` has a row for each: its name, length, events and result."""
    length = clock_time(summary["duration_s"])
    page.facts({"Files": len(files), "Length": length, **_event_counts(summary)})
    for note in summary["notes"]:
        page.text(note)
    pairs = zip(events, _cards(events, folder), strict=True)
    for name, group in groupby(pairs, key=lambda pair: pair[0]["file"]):
        page.heading(name)
        page.gallery(card for _, card in group)
    page.heading("Files")
    page.table(["File", "Length", "Motion events", "Result"], files)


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
        keys = {"start": start_s, "length": end_s - start_s, "size": int(event["peak_area_px"])}
        cards.append(Card(jpeg, clock_time(start_s), f"{text}.", links, keys))
    return cards


def _activity_chart(points: Array, axis: TimeAxis, spans: list[Array]) -> Chart:
    x, _, share, *changes = axis.spread(points)
    told = charts.hover("%{x}", "%{y:.3~g}% moves")
    traces = charts.line(x, 100 * np.nan_to_num(share), BLUE, fill="tozeroy", **told)
    kinds = ("lighting change", ORANGE), ("scene change", RED)
    for flags, (name, colour) in zip(changes, kinds, strict=True):
        times, told = x[flags > 0], charts.hover("%{x}", name)
        marker = {"symbol": "diamond"}
        traces.append(
            charts.dots(times, np.zeros(len(times)), colour, name, 10, marker=marker, **told)
        )
    panels = [Panel("Moving share of the picture (%)", 170, traces, {"rangemode": "tozero"})]
    if spans:
        starts, ends = np.transpose(spans)
        level, notes = np.zeros(len(spans)), [f"event {n + 1}" for n in range(len(spans))]
        bars = np.column_stack([starts, ends, ends]).ravel(), np.tile([0, 0, np.nan], len(spans))
        marks = charts.markers(starts + (ends - starts) / 2, level, [], notes)
        strip = [*charts.line(*bars, RED, line={"width": 4}), marks | {"showlegend": False}]
        panels.append(Panel("Events", 24, strip, {"range": [-1, 1], "tickvals": []}))
    return charts.stacked("The moving share of the picture over time", axis.whole, *panels)
