"""The report of `driftspan track`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from driftspan._types import Array
from driftspan.report._long_run import RowSample
from driftspan.report._page import BLUE, GREY, RED, Page, show
from driftspan.report._timeline import Timeline
from driftspan.report.tables import add_input_section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_AXES = 12
_MOST_NAMES = 50
_MOST_STRIPES = 1000


@dataclass
class TrackPlots:
    score: Timeline = field(default_factory=Timeline)
    rank: Timeline = field(default_factory=Timeline)
    sample: RowSample = field(default_factory=RowSample)


def fill_track_report(page: Page, summary: dict[str, Any], plots: TrackPlots) -> None:
    names, worst = summary["columns_used"], summary["worst_episodes"]
    page.facts(
        {
            "Rows": summary["rows"],
            "Sensors": len(names),
            "Final rank": summary["rank"],
            "Rejected cells": summary["rejected_cells"],
            "Missing cells": summary["missing_cells"],
        }
    )
    page.heading("Score over time", "Higher is more outlying. Dots mark the worst episodes.")
    with page.plot("Score and rank over time", 3.6, nrows=2, height_ratios=[4, 1]) as (
        upper,
        lower,
    ):
        plot_scores(upper, plots.score, worst)
        upper.set(xlabel="")
        upper.tick_params(labelbottom=False)
        ranks = plots.rank
        lower.step(ranks.rows, ranks.high, where="post", color=GREY)
        lower.set(ylabel="rank", ylim=(0, ranks.high.max() + 1))
        lower.locator_params(axis="y", integer=True, nbins=3)
        plots.score.label_axis(lower)

    _add_episodes(page, worst, summary["worst_rows"][:1])

    axes, shares = plots.sample.components(min(int(plots.rank.high.max()), _MOST_AXES))
    page.heading(
        "Long-run components",
        f"Over the whole input, without its rejected cells, these explain {shares.sum():.0%} of "
        "the variance, with each sensor in units of its own deviation. Sensors of one colour move "
        "together, and opposite colours move against each other.",
    )
    with page.plot("Weight of each sensor in each component", 1.7 + 0.25 * len(axes)) as plot:
        plot_components(plot, axes, shares, names)
    add_input_section(page, summary)


def _add_episodes(page: Page, episodes: list[dict[str, Any]], worst_row: list[Any]) -> None:
    text = "Stretches of outlying rows, each with its worst row. Rows count from 0."
    if not episodes:
        text = "No row was clearly outlying. This one came nearest."
        episodes = [row | {"start": row["row"], "end": row["row"]} for row in worst_row]
    page.heading("Worst episodes", text)
    timed = any(each["time"] for each in episodes)
    page.table(
        ["From row", "To row", "Worst row", *["Its time"] * timed, "Score", "Furthest sensors"],
        [
            [e["start"], e["end"], e["row"], *[e["time"]] * timed, e["score"], _blame(e)]
            for e in episodes
        ],
    )


def plot_scores(axes: "Axes", scores: Timeline, worst: list[dict[str, Any]]) -> "Axes":
    """Draw the scores, and mark the worst rows."""
    scores.plot(axes, color=BLUE)
    worst = [row for row in worst if row["row"] >= scores.first_row]
    rows, peaks = [row["row"] for row in worst], [row["score"] for row in worst]
    axes.plot(rows, peaks, "o", color=RED, markersize=3.5, clip_on=False)
    positive = scores.high[np.isfinite(scores.high) & (scores.high > 0)]
    if len(positive) and positive.max() > 30 * np.median(positive):
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(np.median(positive))))
        axes.yaxis.set_major_formatter("{x:g}")
    axes.set_ylim(bottom=0)
    axes.set_ylabel("score")
    return axes


def plot_components(axes: "Axes", components: Array, shares: Array, names: list[str]) -> "Axes":
    """Draw components of shape (rank, n_sensors) as a heat map; complex ones by magnitude."""
    weights = np.abs(components) if np.iscomplexobj(components) else components
    weights = weights[:, :: -(-len(names) // _MOST_STRIPES)]
    limit = np.abs(weights).max()
    image = axes.imshow(
        weights,
        aspect="auto",
        cmap="RdBu_r",
        vmin=-limit,
        vmax=limit,
        interpolation="nearest",
        extent=(-0.5, len(names) - 0.5, len(weights) - 0.5, -0.5),
    )
    axes.figure.colorbar(image, ax=axes, label="weight", pad=0.01)
    axes.set_yticks(
        range(len(weights)), [f"{i + 1} ({shares[i]:.0%})" for i in range(len(weights))]
    )
    ticks = range(0, len(names), -(-len(names) // _MOST_NAMES))
    labels = [names[tick][:20] for tick in ticks]
    axes.set_xticks(ticks, labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)
    return axes


def _blame(row: dict[str, Any]) -> str:
    return "; ".join(
        f"{cell['name']}: {show(cell['seen'])}, expected {show(cell['expected'])}"
        for cell in row["sensors"]
    )
