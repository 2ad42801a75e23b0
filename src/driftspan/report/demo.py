"""The report of `driftspan demo`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.datasets import Stream
from driftspan.report import _charts as charts
from driftspan.report._charts import BLUE, GREY, ORANGE, RED, Chart, Panel
from driftspan.report._page import Choice, Page
from driftspan.report.track import components_chart

_CLOSE_UP_ROWS = 80
_WORST_ROWS = 10
_PALE = "#cfd5dc"
_ROW_AXIS = {"title": {"text": "row"}}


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
    whole = _ROW_AXIS | {"range": [0, len(stream.X)]}
    page.heading("Distance from the true subspace", "0 is exact, and 1.41 is at right angles.")
    told = charts.hover("row %{x:,}", "error %{y:.3f}")
    errors = charts.line(series.row, series.pca, ORANGE, "ordinary PCA", **told)
    errors += charts.line(series.row, series.driftspan, BLUE, "driftspan", **told)
    panel = Panel("Subspace error", 200, errors, {"range": [0, 1.5]})
    page.timeline(charts.stacked("Subspace error of driftspan and of PCA", whole, panel))

    page.heading("Score over time", "Higher is more outlying.")
    planted, told = scores["planted_outlier"] > 0, charts.hover("row %{x:,}", "score %{y:.3~g}")
    kinds = (~planted, BLUE, "other rows"), (planted, RED, "corrupt rows")
    points = [
        charts.dots(scores["row"][rows], scores["score"][rows], colour, name, size=4, **told)
        for rows, colour, name in kinds
    ]
    panel = Panel("Score", 200, points, {"rangemode": "tozero"})
    page.timeline(charts.stacked("Score of each row", whole, panel))

    page.heading(
        "Worst rows",
        "Choose one to see what each method expects of a sensor, among spikes and gaps.",
    )
    worst = np.argsort(-scores["score"])[:_WORST_ROWS].tolist()
    page.table(
        ["Row", "Score", "Corrupt as a whole"],
        [[row, scores["score"][row], bool(planted[row])] for row in worst],
        [
            Choice(row + np.array([-0.5, 0.5]), f"Row {row:,}", "", _close_up(row, series, stream))
            for row in worst
        ],
    )

    page.heading("Components", "The final subspace, as axes sorted by their share of its variance.")
    components, variances = principal_axes
    names = [f"sensor_{j + 1}" for j in range(components.shape[1])]
    page.chart(components_chart(components, variances / variances.sum(), names))


def _close_up(row: int, series: DemoSeries, stream: Stream) -> Chart:
    rows = np.arange(len(stream.X))[max(0, row - _CLOSE_UP_ROWS // 2) :][:_CLOSE_UP_ROWS]
    truth, told = stream.low_rank[rows, 0], charts.hover("row %{x:,}", "%{data.name} %{y:.3f}")
    traces = [
        *charts.line(rows, truth, _PALE, "truth", **told, line={"width": 5}),
        charts.dots(rows, stream.X[rows, 0], GREY, "reading", **told),
        *charts.line(rows, series.pca_sensor[rows], ORANGE, "ordinary PCA", **told),
        *charts.line(rows, series.driftspan_sensor[rows], BLUE, "driftspan", **told),
    ]
    reach = 3 * np.abs(truth).max()
    panel = Panel("sensor_1", 200, traces, {"range": [-reach, reach]})
    return charts.stacked("Readings of one sensor, and their estimates", _ROW_AXIS, panel)
