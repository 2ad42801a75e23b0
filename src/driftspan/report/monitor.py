"""The report of `driftspan monitor`."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from driftspan._types import Array
from driftspan.io.tables import Layout
from driftspan.report import _charts as charts
from driftspan.report._charts import BLUE, ORANGE, RED, Chart, Panel
from driftspan.report._close_ups import CloseUps, Event
from driftspan.report._page import Choice, Keyed, Page, show
from driftspan.report._time_axis import TimeAxis
from driftspan.report._timeline import ROW, SpanPeaks, Timeline
from driftspan.report.tables import add_input_section, time_scale

_LISTED_EVENTS, _NUMBERED_EVENTS, _TOLD_SENSORS = 50, 10, 12
_HEAT_MAP_SENSORS, _HEAT_MAP_BINS = 30, 400
_HEAT_MAP_CELLS, _HEAT_MAP_SPANS = 100_000, (32, 1024)
# In deviations: ordinary noise stays white, and beyond the upper end all is equally wrong.
_FAINTEST_BLAME, _STRONGEST_BLAME, _LARGEST_TOLD = 2, 15, 1e30
_UNSATURATED_SHARE = 0.8
_REDS = [[0, "#ffffff"], [0.15, "#fbd0bd"], [0.5, "#ee6a4c"], [1, "#7c0d14"]]


@dataclass
class MonitorPlots:
    """`scores` has the score, the threshold, and the score again where it is an alarm."""

    close_ups: CloseUps
    blame: SpanPeaks
    scores: Timeline = field(default_factory=Timeline)
    events: list[Event] = field(default_factory=list)
    """The most severe of those that have ended."""

    @classmethod
    def of(cls, sensors: list[str]) -> Self:
        """A wider table keeps its blame in fewer spans."""
        n_spans = int(np.clip(_HEAT_MAP_CELLS // len(sensors), *_HEAT_MAP_SPANS))
        return cls(CloseUps(sensors), SpanPeaks(n_spans))

    def add(
        self, places: Array, seen: Array, answers: dict[str, Array], events: list[Event]
    ) -> None:
        """Take rows, the monitor's answers by name, and the events that ended or are open."""
        score, alarm = answers["score"], answers["alarm"]
        self.scores.add(places, score, answers["threshold"], np.where(alarm, score, np.nan))
        self.blame.add(places[alarm, ROW].astype(np.int64), answers["blame"][alarm])
        if ended := [event for event in events if not event["ongoing"]]:
            self.events = _most_severe(self.events + ended)
        ongoing = [event for event in events if event["ongoing"]]
        self.close_ups.add(places, seen, answers["expected"], self.events + ongoing)


def fill_monitor_report(
    page: Page, summary: dict[str, Any], plots: MonitorPlots, ongoing: list[Event], layout: Layout
) -> None:
    """Add the score timeline, the events with their close-ups, the blame and the columns."""
    # The summary also knows the events from before the plots began.
    known = [*summary["top_events"], *plots.events, *ongoing]
    events = _most_severe(list({(e["start"], e["end"], e["kind"]): e for e in known}.values()))
    points = plots.scores.points()
    axis = TimeAxis(points, time_scale(layout))
    page.facts(
        {
            "Rows": summary["rows"],
            "Sensors": len(layout.sensors),
            "Events": summary["events"],
            "Rows in alarm": f"{summary['alarms'] / summary['rows']:.2%}",
            "Cells filled": summary["filled_cells"],
            "Spikes cleaned": summary["cleaned_spikes"],
        }
    )
    page.heading(
        "Score",
        f"Higher is more unusual. The threshold is set so that "
        f"{100 * summary['false_alarm_rate']:g}% of ordinary rows pass it, so expect lone alarms "
        "by chance; an event needs more.",
    )
    page.timeline(_score_chart(points, axis, events))
    if events:
        shown = f"The {len(events)} most severe of {summary['events']:,}; events.csv has them all. "
        page.heading(
            "Events",
            shown
            * (len(events) < summary["events"])
            + "Choose one, here or on the timeline, to see what its sensors read and what the "
            "others implied. Severity is the score's excess over the threshold, summed.",
        )
        page.records(
            [_event_row(number, event) for number, event in enumerate(events, 1)],
            [_choice(n, event, plots.close_ups, axis) for n, event in enumerate(events, 1)],
        )
    if events and len(plots.blame.peaks):
        page.heading("Blame", "How far each sensor was from expected during alarms; red is far.")
        page.timeline(_blame_chart(plots.blame, axis, layout.sensors))
    add_input_section(page, summary)


def _most_severe(events: list[Event]) -> list[Event]:
    return sorted(events, key=lambda event: -event["severity"])[:_LISTED_EVENTS]


def _score_chart(points: Array, axis: TimeAxis, events: list[Event]) -> Chart:
    x, rows, score, threshold, alarm = axis.spread(points)
    values = "score %{y:.4~g}", "threshold %{customdata[1]:.4~g}"
    told = charts.hover(axis.hover, *values, columns=[rows, threshold])
    is_alarm = ~np.isnan(alarm)
    peaks = np.array([(event["peak"], event["peak_score"]) for event in events]).reshape(-1, 2)
    traces = [
        *charts.line(x, score, BLUE, "score", **told, line={"width": 1}),
        *charts.line(x, threshold, ORANGE, "threshold", line={"width": 1.5}),
        charts.dots(x[is_alarm], alarm[is_alarm], RED, "alarm", size=3),
        charts.markers(
            axis.at(peaks[:, 0]),
            np.where(peaks[:, 0] >= points[0, ROW], peaks[:, 1], np.nan),
            [str(n) * (n <= _NUMBERED_EVENTS) for n in range(1, len(events) + 1)],
            [f"{_title(n, e)}: {e['sensors'][0]['name']}" for n, e in enumerate(events, 1)],
        ),
    ]
    panel = Panel("", 240, traces, charts.score_axis(score))
    return charts.stacked("Score, threshold and alarms over time", axis.whole, panel)


def _blame_chart(blame: SpanPeaks, axis: TimeAxis, sensors: list[str]) -> Chart:
    """A heat map of the most blamed sensors, in the table's order."""
    deviations = np.sqrt(np.nan_to_num(blame.peaks).clip(0, _LARGEST_TOLD**2))
    weights = (np.minimum(deviations, _STRONGEST_BLAME) ** 4).sum(axis=0)
    shown = np.sort(np.argsort(-weights, kind="stable")[:_HEAT_MAP_SENSORS])
    edges, bins = axis.bins(blame.bounds, _HEAT_MAP_BINS)
    heat = np.full((len(edges) - 1, len(shown)), np.nan, np.float32)
    for (first, last), peaks in zip(np.sort(bins), deviations[:, shown], strict=True):
        heat[first : last + 1] = np.fmax(heat[first : last + 1], peaks)
    heat_map = {
        "type": "heatmap",
        "x": edges,
        "y": charts.categories([sensors[j] for j in shown]),
        "z": heat.T,
        "zmin": _FAINTEST_BLAME,
        "zmax": max(_STRONGEST_BLAME, np.quantile(deviations[:, shown], _UNSATURATED_SHARE)),
        "colorscale": _REDS,
        "showscale": False,
        "hoverongaps": False,
    } | charts.hover("%{y}", "about %{x}", "up to %{z:.3~g} deviations")
    names = {"type": "category", "range": [len(shown) - 0.5, -0.5], "dtick": 1, "showgrid": False}
    panel = Panel("", max(60, 17 * len(shown)), [heat_map], names)
    return charts.stacked("Blame for each sensor over time", axis.whole, panel)


def _event_row(number: int, event: Event) -> dict[str, object]:
    first, *others = event["sensors"]
    also = ", ".join(charts.shortened(sensor["name"]) for sensor in others[:2])
    return {
        "#": number,
        "Kind": event["kind"] + ", ongoing" * event["ongoing"],
        "Start": Keyed(event["start_time"][:40], event["start"]),
        "Row": event["start"],
        "Rows": event["end"] - event["start"] + 1,
        "Severity": float(f"{event['severity']:.3g}"),
        "Sensor": first["name"],
        "Seen": first["seen"],
        "Expected": first["expected"],
        "Also": also + " …" * (len(others) > 2),
    }


def _choice(number: int, event: Event, close_ups: CloseUps, axis: TimeAxis) -> Choice:
    sensors = event["sensors"]
    readings = "; ".join(
        f"{sensor['name']} {show(sensor['seen'])} (expected {show(sensor['expected'])})"
        for sensor in sensors[:_TOLD_SENSORS]
    )
    more = f"; and {len(sensors) - _TOLD_SENSORS:,} more" * (len(sensors) > _TOLD_SENSORS)
    span, chart = close_ups.span(event, axis), close_ups.chart(event, axis)
    return Choice(span, _title(number, event), f"Seen: {readings}{more}.", chart)


def _title(number: int, event: Event) -> str:
    row = f"row {event['start']:,}"
    start = f"{event['start_time'][:40]}, {row}" if event["start_time"] else row
    return f"{number}. {event['kind'].capitalize()} from {start}"
