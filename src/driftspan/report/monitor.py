"""The report of `driftspan monitor`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from driftspan._types import Array
from driftspan.report._close_ups import CloseUps
from driftspan.report._page import BLUE, GREY, ORANGE, RED, Page
from driftspan.report._timeline import Timeline

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HEAT_MAP_SENSORS = 30
_HEAT_MAP_CELLS = 200_000
_STRONGEST_BLAME = 15


@dataclass
class MonitorPlots:
    close_ups: CloseUps
    blame: Timeline
    score: Timeline = field(default_factory=Timeline)
    threshold: Timeline = field(default_factory=Timeline)
    alarm: Timeline = field(default_factory=Timeline)

    @classmethod
    def of(cls, sensors: list[str]) -> Self:
        """A wider table keeps its blame in fewer spans."""
        return cls(CloseUps(sensors), Timeline(min(400, max(32, _HEAT_MAP_CELLS // len(sensors)))))


def fill_monitor_report(
    page: Page, summary: dict[str, Any], plots: MonitorPlots, ongoing: list[dict[str, Any]]
) -> None:
    """Add the score timeline, the events with their close-ups, the blame and the columns."""
    sensors, top = summary["columns_used"], summary["top_events"]
    close_ups = plots.close_ups.finished(ongoing)
    # Where the plots began after the results, the most severe events may have no close-up.
    numbers = {(event["start"], event["severity"]): n for n, event in enumerate(top, 1)}
    numbered = {
        numbers[key]: close_up
        for close_up in close_ups
        if close_up["event"]["severity"] > 0
        and (key := (close_up["event"]["start"], close_up["event"]["severity"])) in numbers
    }
    page.facts(
        {
            "Rows": summary["rows"],
            "Sensors": len(sensors),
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
        "by chance; an event needs more. The numbers mark the most severe events.",
    )
    with page.plot("Score, threshold and alarms over time", height=3.2) as axes:
        plot_scores(axes, plots.score, plots.threshold, plots.alarm)
        for number in numbered:
            event = top[number - 1]
            peak = (event["peak"], event["peak_score"])
            axes.annotate(str(number), peak, xytext=(0, 4), textcoords="offset points", ha="center")

    if top:
        shown = f"The {len(top)} most severe of {summary['events']:,}; events.csv has them all. "
        page.heading(
            "Events",
            shown * (len(top) < summary["events"])
            + "Severity is the score's excess over the threshold, summed over the event.",
        )
        rows = [_event_row(number, event) for number, event in enumerate(top, 1)]
        columns = [name for name in rows[0] if any(row[name] != "" for row in rows)]
        page.table(columns, [[row[name] for name in columns] for row in rows])
    if numbered:
        page.heading(
            "Close-ups", "What each sensor read, and what the others implied it should read."
        )
        for number, close_up in numbered.items():
            _add_close_up(page, number, close_up)
    if top and summary["alarms"]:
        page.heading("Blame", "How far each sensor was from expected during alarms, in deviations.")
        height = 1.1 + 0.17 * min(len(sensors), _HEAT_MAP_SENSORS)
        with page.plot("Blame for each sensor over time", height=height) as axes:
            plot_blame(axes, plots.blame, sensors)
            plots.score.label_axis(axes)

    page.heading("Columns")
    for note in summary["notes"]:
        page.text(note)


def plot_scores(axes: "Axes", score: Timeline, threshold: Timeline, alarms: Timeline) -> "Axes":
    """Draw the score with its threshold, and a dot on the highest alarm of each span."""
    rows = threshold.rows
    axes.plot(rows, threshold.low, color=ORANGE, label="threshold", zorder=3)
    axes.plot(rows, alarms.high, ".", color=RED, markersize=3, label="alarm", zorder=4)
    score.plot(axes, color=BLUE, label="score")
    axes.margins(y=0.1)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)
    return axes


def plot_close_up(axes: "Axes", seen: Array, expected: Array, first_row: int = 0) -> "Axes":
    """Draw one sensor's readings against their expected values; both have shape (n_rows,)."""
    rows = first_row + np.arange(len(seen))
    axes.plot(rows, expected, color=ORANGE, label="expected")
    # Dots keep a reading between two gaps visible.
    drawable = np.where(np.abs(seen) < 1e150, seen, np.nan)
    axes.plot(rows, drawable, ".-", color=BLUE, markersize=1.5, linewidth=0.8, label="seen")
    axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    axes.locator_params(axis="x", nbins=5, integer=True)
    return axes


def plot_blame(axes: "Axes", blame: Timeline, sensors: list[str]) -> "Axes":
    """Draw a heat map of the most blamed sensors, in the table's order."""
    heat = np.minimum(np.sqrt(np.nan_to_num(blame.high)), _STRONGEST_BLAME)
    shown = np.sort(np.argsort(-(heat**4).sum(axis=0), kind="stable")[:_HEAT_MAP_SENSORS])
    extent = (blame.first_row, blame.rows[-1] + blame.span, len(shown) - 0.5, -0.5)
    image = axes.imshow(
        heat[:, shown].T,
        cmap="Reds",
        vmin=2,
        vmax=_STRONGEST_BLAME,
        aspect="auto",
        interpolation="nearest",
        extent=extent,
    )
    axes.set_yticks(range(len(shown)), [_short(sensors[j]) for j in shown])
    axes.figure.colorbar(image, ax=axes, extend="max", pad=0.01, fraction=0.03)
    return axes


def _add_close_up(page: Page, number: int, close_up: dict[str, Any]) -> None:
    event, first_row = close_up["event"], close_up["first_row"]
    n_sensors = close_up["seen"].shape[1]
    title = f"{number}. {event['kind'].capitalize()} from {_start(event)}"
    layout = {"ncols": n_sensors, "squeeze": False}
    with page.plot(f"Event {number}: seen against expected", height=2.1, **layout) as grid:
        for k, axes in enumerate(grid[0]):
            plot_close_up(axes, close_up["seen"][:, k], close_up["expected"][:, k], first_row)
            axes.axvspan(
                max(event["start"], first_row) - 0.5,
                event["end"] + 0.5,
                color=GREY,
                alpha=0.15,
                linewidth=0,
            )
            axes.set_title(_short(event["sensors"][k]["name"]))
        axes.legend(
            loc="lower right", bbox_to_anchor=(1, 1.12), ncols=2, borderaxespad=0
        ).set_in_layout(False)
        axes.figure.suptitle(title, x=0.005, ha="left", fontweight="bold", fontsize=10)


def _event_row(number: int, event: dict[str, Any]) -> dict[str, object]:
    first, *others = event["sensors"]
    also = ", ".join(_short(sensor["name"]) for sensor in others[:2])
    return {
        "#": number,
        "Kind": event["kind"] + ", ongoing" * event["ongoing"],
        "Start": event["start_time"][:40],
        "Row": event["start"],
        "Length": event["end"] - event["start"] + 1,
        "Severity": float(f"{event['severity']:.3g}"),
        "Sensor": first["name"],
        "Seen": first["seen"],
        "Expected": first["expected"],
        "Also": also + " …" * (len(others) > 2),
    }


def _start(event: dict[str, Any]) -> str:
    row = f"row {event['start']:,}"
    return f"{event['start_time'][:40]}, {row}" if event["start_time"] else row


def _short(name: str) -> str:
    return name if len(name) <= 32 else name[:31] + "…"
