"""The report of `driftspan spectrum`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from driftspan._types import Array
from driftspan.report._page import BLUE, GREEN, RED, Page
from driftspan.report._timeline import Timeline
from driftspan.report.tables import add_input_section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LISTED_RECEIVERS = 15
_TITLES = {
    "receiver": "Receiver",
    "distance_m": "Distance (m)",
    "floor_db": "Floor (dB)",
    "noise_db": "Noise (dB)",
    "fading_db": "Fading (dB)",
    "shadowing_db": "Shadowing (dB)",
    "forged_reports": "Forged reports",
    "trust": "Trust",
}


@dataclass
class SpectrumPlots:
    """Each follows the column of decisions.csv that it is named after."""

    power_db: Timeline = field(default_factory=Timeline)
    power_uncertainty_db: Timeline = field(default_factory=Timeline)
    busy: Timeline = field(default_factory=Timeline)
    n_forged: Timeline = field(default_factory=Timeline)


def fill_spectrum_report(
    page: Page, summary: dict[str, Any], series: SpectrumPlots, receivers: dict[str, Any]
) -> None:
    """`receivers` holds the columns of receivers.csv."""
    page.facts(
        {
            "Slots": summary["rows"],
            "Busy": summary["busy_slots"],
            "Undecided": summary["undecided_slots"],
            "Receivers": len(receivers["receiver"]),
            "Forged reports": summary["forged_reports"],
        }
    )
    page.heading("The transmitter", "The band around the power is one standard deviation.")
    layout: dict[str, Any] = {"nrows": 3, "sharex": True, "height_ratios": [4, 1, 2]}
    with page.plot("Power, occupancy and forgeries over time", 4.4, **layout) as plots:
        plot_power(plots[0], series.power_db, series.power_uncertainty_db)
        rows = series.busy.rows
        plots[1].fill_between(rows, series.busy.high, step="post", color=GREEN, linewidth=0)
        plots[1].set(ylabel="busy", yticks=[], ylim=(0, 1))
        series.n_forged.plot(plots[2], color=RED).set(ylabel="forged", ylim=(0, None))

    page.heading(
        "The receivers",
        "Trust is the recent share of honest reports, lowered for a receiver that reads higher "
        "than its distance and shadowing can explain. The least trusted are listed.",
    )
    if np.isfinite(receivers["shadowing_db"]).any():
        with page.plot("Trust against shadowing") as axes:
            plot_trust(axes, receivers["shadowing_db"], receivers["trust"])
    order = np.argsort(receivers["trust"], kind="stable")[:_LISTED_RECEIVERS]
    names = [name for name in _TITLES if name == "receiver" or np.isfinite(receivers[name]).any()]
    page.table(
        [_TITLES[name] for name in names],
        [[receivers[name][index] for name in names] for index in order],
    )
    add_input_section(page, summary)


def plot_power(axes: "Axes", power: Timeline, uncertainty: Timeline) -> "Axes":
    """Draw the power with its uncertainty."""
    rows, margin = power.rows, uncertainty.high
    axes.vlines(rows, power.low - margin, power.high + margin, color=BLUE, alpha=0.2)
    axes.plot(rows, (power.low + power.high) / 2, ".", color=BLUE, markersize=3)
    if np.isnan(power.high).all():
        axes.text(0.5, 0.5, "No power figure", ha="center", transform=axes.transAxes)
        axes.set_yticks([])
    axes.set_ylabel("power (dB)")
    return axes


def plot_trust(axes: "Axes", shadowing_db: Array, trust: Array) -> "Axes":
    """Draw one point per receiver."""
    axes.scatter(shadowing_db, trust, s=18, c=np.where(trust < 0.5, RED, BLUE), clip_on=False)
    axes.set(xlabel="reading above what the distance explains (dB)", ylabel="trust", ylim=(0, 1))
    return axes
