"""The report of `driftspan spectrum`."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from driftspan._types import Array
from driftspan.io.tables import Layout
from driftspan.report import _charts as charts
from driftspan.report._charts import BLUE, GREEN, RED, Chart, Panel
from driftspan.report._close_ups import CloseUps, Event
from driftspan.report._page import Choice, Keyed, Page
from driftspan.report._time_axis import TimeAxis
from driftspan.report._timeline import ROW, Timeline
from driftspan.report.tables import add_input_section, time_scale

_LISTED_RECEIVERS, _LISTED_SPELLS, _LOUDEST = 500, 20, 3
_DISTRUSTED = 0.5
_SERIES = ("score", "power_db", "power_uncertainty_db", "busy", "n_forged")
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
    """`slots` follows some columns of decisions.csv, and `spells` are the longest busy ones."""

    close_ups: CloseUps
    slots: Timeline = field(default_factory=Timeline)
    spells: list[Event] = field(default_factory=list)

    @classmethod
    def of(cls, receivers: list[str]) -> Self:
        return cls(CloseUps(receivers))

    def add(
        self,
        places: Array,
        reports_db: Array,
        decisions: dict[str, Array],
        floor_db: Array,
        spells: list[Event],
    ) -> None:
        """Take slots, the receivers' present floors, and the spells that reach into the slots."""
        self.slots.add(places, *(decisions[name] for name in _SERIES))
        known = {spell["start"]: spell for spell in self.spells}
        known |= {spell["start"]: known.get(spell["start"], {}) | spell for spell in spells}
        by_length = sorted(known.values(), key=lambda spell: spell["start"] - spell["end"])
        self.spells = [s for n, s in enumerate(by_length) if n < _LISTED_SPELLS or s["ongoing"]]
        for spell in (spell for spell in self.spells if "sensors" not in spell):
            excess = reports_db[max(0, spell["start"] - int(places[0, ROW]))] - floor_db
            loudest = np.argsort(-excess, kind="stable")[:_LOUDEST]
            spell["sensors"] = [{"name": self.close_ups.sensors[j]} for j in loudest]
        floors = np.broadcast_to(floor_db, reports_db.shape)
        self.close_ups.add(places, reports_db, floors, self.spells)


def fill_spectrum_report(
    page: Page,
    summary: dict[str, Any],
    plots: SpectrumPlots,
    receivers: dict[str, Any],
    layout: Layout,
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
    points = plots.slots.points()
    axis = TimeAxis(points, time_scale(layout))
    page.heading("The transmitter")
    page.timeline(_slots_chart(points, axis))
    if spells := plots.spells:
        shown = f"The {len(spells)} longest of {summary['busy_spells']:,}. "
        page.heading(
            "Busy spells",
            shown * (len(spells) < summary["busy_spells"])
            + "Choose one to see the receivers that were loudest as it began.",
        )
        page.records(
            [_spell_row(spell) for spell in spells],
            [_choice(spell, plots.close_ups, axis) for spell in spells],
        )

    page.heading(
        "The receivers",
        "Trust is the recent share of honest reports, lowered for a receiver that reads higher "
        "than its distance and shadowing can explain. The least trusted come first.",
    )
    if np.isfinite(receivers["shadowing_db"]).any():
        page.chart(_trust_chart(receivers))
    order = np.argsort(receivers["trust"], kind="stable")[:_LISTED_RECEIVERS]
    page.records([{title: receivers[name][j] for name, title in _TITLES.items()} for j in order])
    add_input_section(page, summary)


def _slots_chart(points: Array, axis: TimeAxis) -> Chart:
    x, rows, score, power, uncertainty, busy, n_forged = axis.spread(points)

    def told(value: str) -> dict[str, Any]:
        return charts.hover(axis.hover, value, columns=[rows, uncertainty])

    filled: dict[str, Any] = {"fill": "tozeroy", "line": {"shape": "hvh", "width": 0.6}}
    powers = charts.line(x, power, BLUE, **told("%{y:.1f} ± %{customdata[1]:.1f} dB"))
    scores = charts.line(x, score, BLUE, **told("%{y:.3~g} standard errors"))
    is_busy = charts.line(x, np.nan_to_num(busy), GREEN, **filled)
    forged = charts.line(x, np.nan_to_num(n_forged), RED, **told("%{y} forged"), **filled)
    panels = [
        Panel("Power (dB)", 140, powers),
        Panel("Excess over the noise floor (standard errors)", 100, scores),
        Panel("Busy", 24, is_busy, {"range": [0, 1], "tickvals": []}),
        Panel("Forged reports", 60, forged, {"rangemode": "tozero", "nticks": 3}),
    ]
    known = [panel for panel in panels if not np.isnan(panel.traces[0]["y"]).all()]
    return charts.stacked("Power, occupancy and forgeries over time", axis.whole, *known)


def _trust_chart(receivers: dict[str, Any]) -> Chart:
    trust = receivers["trust"]
    points = charts.dots(
        receivers["shadowing_db"],
        trust,
        np.where(trust < _DISTRUSTED, RED, BLUE).tolist(),
        size=8,
        hovertext=[charts.literal(name) for name in receivers["receiver"]],
        **charts.hover("%{hovertext}", "%{x:+.1f} dB", "trust %{y:.2f}"),
    )
    xaxis = {"title": {"text": "reading above what the distance explains (dB)"}}
    panel = Panel("Trust", 180, [points], {"range": [-0.05, 1.05]})
    return charts.stacked("Trust against shadowing", xaxis, panel)


def _spell_row(spell: Event) -> dict[str, object]:
    return {
        "Spell": spell["id"],
        "Start": Keyed((spell["start_time"] or "")[:40], spell["start"]),
        "Row": spell["start"],
        "Slots": spell["end"] - spell["start"] + 1,
        "Peak excess": spell["peak_score"],
        "Peak power (dB)": spell["peak_power_db"],
        "Loudest": ", ".join(receiver["name"] for receiver in spell["sensors"]),
    }


def _choice(spell: Event, close_ups: CloseUps, axis: TimeAxis) -> Choice:
    title = f"Spell {spell['id']}, rows {spell['start']:,} to {spell['end']:,}"
    chart = close_ups.chart(spell, axis, "idle floor")
    return Choice(close_ups.span(spell, axis), title, "Received power in dB.", chart)
