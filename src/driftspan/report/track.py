"""The report of `driftspan track`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.io.tables import Layout
from driftspan.report import _charts as charts
from driftspan.report._charts import BLUE, GREY, Chart, Panel
from driftspan.report._close_ups import CloseUps, Event
from driftspan.report._long_run import RowSample
from driftspan.report._page import Choice, Keyed, Page, show
from driftspan.report._time_axis import TimeAxis
from driftspan.report._timeline import FIRST_SERIES, ROW, Timeline
from driftspan.report.tables import add_input_section, time_scale

_MOST_AXES, _MOST_STRIPES, _NUMBERED_EPISODES = 12, 1000, 10
_BLUE_TO_RED = [
    [0, "#17508f"],
    [0.25, "#7fb2d8"],
    [0.5, "#f7f7f7"],
    [0.75, "#f0987a"],
    [1, "#a11228"],
]


@dataclass
class TrackPlots:
    """`scores` has the score and the rank."""

    close_ups: CloseUps
    scores: Timeline = field(default_factory=Timeline)
    sample: RowSample = field(default_factory=RowSample)

    @classmethod
    def of(cls, sensors: list[str]) -> "TrackPlots":
        return cls(CloseUps(sensors))

    def add(
        self, places: Array, seen: Array, answers: dict[str, Array], episodes: list[Event]
    ) -> None:
        """Take rows, the tracker's answers by name, and the worst episodes so far."""
        expected = answers["low_rank"]
        self.scores.add(places, answers["score"], answers["rank"])
        self.close_ups.add(places, seen, expected, episodes)
        wanted = self.sample.wanted(*seen.shape)
        is_kept = np.isfinite(seen[wanted]) & (answers["sparse"][wanted] == 0)
        self.sample.add(np.where(is_kept, seen[wanted], expected[wanted]))


def fill_track_report(
    page: Page, summary: dict[str, Any], plots: TrackPlots, layout: Layout
) -> None:
    episodes, points = summary["worst_episodes"], plots.scores.points()
    axis = TimeAxis(points, time_scale(layout))
    page.facts(
        {
            "Rows": summary["rows"],
            "Sensors": len(layout.sensors),
            "Final rank": summary["rank"],
            "Rejected cells": summary["rejected_cells"],
            "Missing cells": summary["missing_cells"],
        }
    )
    page.heading("Score over time", "Higher is more outlying.")
    page.timeline(_score_chart(points, axis, episodes))
    if episodes:
        page.heading(
            "Worst episodes",
            "Stretches of outlying rows, each with its worst row. Choose one, here or on the "
            "timeline, to see its sensors. Rows count from 0.",
        )
        page.records(
            [_episode_row(number, each) for number, each in enumerate(episodes, 1)],
            [_choice(n, each, plots.close_ups, axis) for n, each in enumerate(episodes, 1)],
        )
    elif nearest := summary["worst_rows"][:1]:
        page.heading("Worst episodes", "No row was clearly outlying. This one came nearest.")
        page.records([_episode_row(None, row) for row in nearest])

    highest_rank = int(points[:, FIRST_SERIES + 1].max())
    axes, shares = plots.sample.components(min(highest_rank, _MOST_AXES))
    page.heading(
        "Long-run components",
        f"Over the whole input, without its rejected cells, these explain {shares.sum():.0%} of "
        "the variance, with each sensor in units of its own deviation. Sensors of one colour move "
        "together, and opposite colours move against each other.",
    )
    page.chart(components_chart(axes, shares, layout.sensors))
    add_input_section(page, summary)


def components_chart(components: Array, shares: Array, names: list[str]) -> Chart:
    """A heat map of components of shape (rank, n_sensors); complex ones by magnitude."""
    weights = np.abs(components) if np.iscomplexobj(components) else components
    shown = np.sort(np.argsort(-(shares @ weights**2), kind="stable")[:_MOST_STRIPES])
    heat_map = {
        "type": "heatmap",
        "x": charts.categories([names[j] for j in shown]),
        "y": [f"{number} ({share:.0%})" for number, share in enumerate(shares, 1)],
        "z": weights[:, shown].astype(np.float32),
        "zmid": 0,
        "colorscale": _BLUE_TO_RED,
        "colorbar": {"thickness": 12, "outlinewidth": 0, "nticks": 5},
    } | charts.hover("%{x}", "weight %{z:.3f} in component %{y}")
    longest = max(len(charts.shortened(names[j])) for j in shown)
    panel = Panel(
        "",
        20 + 22 * len(weights) + 4 * longest,
        [heat_map],
        {"type": "category", "range": [len(weights) - 0.5, -0.5], "dtick": 1},
    )
    xaxis = {"type": "category", "tickangle": -45}
    return charts.stacked("Weight of each sensor in each component", xaxis, panel)


def _score_chart(points: Array, axis: TimeAxis, episodes: list[Event]) -> Chart:
    x, rows, score, rank = axis.spread(points)
    values = "score %{y:.4~g}", "rank %{customdata[1]}"
    told = charts.hover(axis.hover, *values, columns=[rows, rank])
    peaks = np.array([(each["row"], each["score"]) for each in episodes]).reshape(-1, 2)
    markers = charts.markers(
        axis.at(peaks[:, 0]),
        np.where(peaks[:, 0] >= points[0, ROW], peaks[:, 1], np.nan),
        [str(n) * (n <= _NUMBERED_EPISODES) for n in range(1, len(episodes) + 1)],
        [_title(number, each) for number, each in enumerate(episodes, 1)],
    )
    scores = [*charts.line(x, score, BLUE, "score", **told, line={"width": 1}), markers]
    ranks = charts.line(x, rank, GREY, line={"shape": "hv"})
    highest = np.nanmax(rank)
    return charts.stacked(
        "Score and rank over time",
        axis.whole,
        Panel("", 220, scores, charts.score_axis(score)),
        Panel("Rank", 45, ranks, {"range": [0, 1.15 * highest + 0.2], "tickvals": [0, highest]}),
    )


def _episode_row(number: int | None, episode: Event) -> dict[str, object]:
    return {
        "#": number,
        "From row": episode.get("start"),
        "To row": episode.get("end"),
        "Worst row": episode["row"],
        "Its time": Keyed(episode["time"], episode["row"]),
        "Score": episode["score"],
        "Furthest sensors": ", ".join(cell["name"] for cell in episode["sensors"]),
    }


def _choice(number: int, episode: Event, close_ups: CloseUps, axis: TimeAxis) -> Choice:
    readings = "; ".join(
        f"{cell['name']} {show(cell['seen'])} (expected {show(cell['expected'])})"
        for cell in episode["sensors"]
    )
    span, chart = close_ups.span(episode, axis), close_ups.chart(episode, axis)
    return Choice(span, _title(number, episode), f"Seen: {readings}.", chart)


def _title(number: int, episode: Event) -> str:
    when = f"{episode['time'][:40]}, " * bool(episode["time"])
    return f"{number}. Score {show(episode['score'])} at {when}row {episode['row']:,}"
