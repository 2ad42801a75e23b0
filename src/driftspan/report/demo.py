"""The report of `driftspan demo`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.datasets import Stream
from driftspan.report._page import BLUE, GREY, ORANGE, RED, Page
from driftspan.report.track import plot_components

_CLOSE_UP_ROWS = 80
_WORST_ROWS = 10
_LEGEND: dict[str, Any] = {"ncols": 4, "loc": "lower left", "bbox_to_anchor": (0, 1)}


@dataclass
class DemoSeries:
    """Each method's subspace error at the measured rows, and its estimate of the first sensor."""

    row: Array = field(default_factory=lambda: np.empty(0, np.int64))
    driftspan: Array = field(default_factory=lambda: np.empty(0))
    pca: Array = field(default_factory=lambda: np.empty(0))
    driftspan_sensor: Array = field(default_factory=lambda: np.empty(0))
    pca_sensor: Array = field(default_factory=lambda: np.empty(0))


def fill_demo_report(
    page: Page,
    summary: dict[str, Any],
    series: DemoSeries,
    scores: Array,
    stream: Stream,
    principal_axes: tuple[Array, Array],
) -> None:
    """`scores` holds the columns of scores.csv by name."""
    errors = summary["median_subspace_error"]
    for note in summary["notes"]:
        page.text(note)
    page.facts(
        {
            "Error of driftspan": round(errors["driftspan"], 3),
            "Error of ordinary PCA": round(errors["pca"], 3),
            "Rank found": summary["rank"],
            "True rank": summary["true_rank"],
        }
    )
    page.heading("Distance from the true subspace", "0 is exact, and 1.41 is at right angles.")
    with page.plot("Subspace error of driftspan and of PCA over time") as axes:
        axes.plot(series.row, series.pca, color=ORANGE, label="ordinary PCA")
        axes.plot(series.row, series.driftspan, color=BLUE, label="driftspan")
        axes.set(xlabel="row", ylabel="subspace error", ylim=(0, 1.5), xlim=(0, len(stream.X)))
        axes.legend(**_LEGEND)

    page.heading("One sensor, close up", "What each method expects, among spikes and gaps.")
    with page.plot("Readings of one sensor, and their estimates") as axes:
        rows, last = np.arange(len(stream.X))[-_CLOSE_UP_ROWS:], slice(-_CLOSE_UP_ROWS, None)
        axes.plot(rows, stream.X[rows, 0], ".", color=GREY, label="reading")
        axes.plot(rows, stream.low_rank[rows, 0], color="#cfd5dc", linewidth=4, label="truth")
        axes.plot(rows, series.pca_sensor[last], color=ORANGE, label="ordinary PCA")
        axes.plot(rows, series.driftspan_sensor[last], color=BLUE, label="driftspan")
        reach = 3 * np.abs(stream.low_rank[rows, 0]).max()
        axes.set(xlabel="row", ylabel="sensor_1", ylim=(-reach, reach))
        axes.legend(**_LEGEND)

    page.heading("Score over time", "Higher is more outlying.")
    planted = scores["planted_outlier"] > 0
    with page.plot("Score of each row") as axes:
        for chosen, colour, label in (~planted, BLUE, "other rows"), (planted, RED, "corrupt rows"):
            axes.plot(
                scores["row"][chosen], scores["score"][chosen], ".", ms=3, c=colour, label=label
            )
        axes.set(xlabel="row", ylabel="score", xlim=(0, len(stream.X)))
        axes.legend(**_LEGEND)

    page.heading("Worst rows")
    worst = np.argsort(-scores["score"])[:_WORST_ROWS]
    page.table(
        ["Row", "Score", "Corrupt as a whole"],
        [[int(scores["row"][i]), scores["score"][i], bool(planted[i])] for i in worst],
    )

    page.heading("Components", "The final subspace, as axes sorted by their share of its variance.")
    components, variances = principal_axes
    with page.plot("Weight of each sensor in each component", 2.2) as axes:
        names = [str(j + 1) for j in range(components.shape[1])]
        plot_components(axes, components, variances / variances.sum(), names).set_xlabel("sensor")
