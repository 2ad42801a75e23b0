"""The report of `driftspan doa` on raw IQ."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.doa import Source
from driftspan.report import _charts as charts
from driftspan.report._charts import Chart, Panel, Trace
from driftspan.report._page import Page
from driftspan.report.doa import COLOURS, add_overview, add_sources, bearing_axis

_MOST_DRAWN = 2000
_FIELDS = ("source_id", "start", "end", "frequency_hz", "width_hz", "azimuth_deg", "weight")
_ROW = np.dtype([(name, float) for name in _FIELDS])


@dataclass(eq=False)
class RadioPlots:
    """The weightiest transmissions."""

    rows: Array = field(default_factory=lambda: np.empty(0, _ROW))

    def add(self, transmissions: list[Source]) -> None:
        new = np.array(
            [tuple(getattr(each, name) for name in _FIELDS) for each in transmissions], _ROW
        )
        self.rows = np.concatenate([self.rows, new])
        if len(self.rows) > _MOST_DRAWN:
            self.rows = np.sort(self.rows, order="weight")[-_MOST_DRAWN:]


def fill_radio_report(
    page: Page, summary: dict[str, Any], plots: RadioPlots, is_signed: bool
) -> None:
    facts = {"Transmissions": summary["transmissions"], "Antennas": summary["n_sensors"]}
    add_overview(page, summary, facts)
    if count := len(plots.rows):
        shown = f" The {count:,} strongest are shown." * (count < summary["transmissions"])
        page.heading(
            "Transmissions",
            f"Each source keeps its colour. Bearings are in {summary['angle_convention']}.{shown}",
        )
        page.timeline(_transmissions_chart(plots.rows, summary, is_signed))
    add_sources(page, summary["sources"])


def _transmissions_chart(rows: Array, summary: dict[str, Any], is_signed: bool) -> Chart:
    rate = summary["sample_rate_hz"]
    scale, unit, time_unit = (1e-6, "MHz", "s") if rate else (1.0, "cycles per sample", "samples")
    bands: list[Trace] = []
    bearings: list[Trace] = []
    for index, colour in enumerate(COLOURS):
        own = rows[(rows["source_id"] - 1) % len(COLOURS) == index]
        start, end, angle = own["start"], own["end"], own["azimuth_deg"]
        frequency, width = scale * own["frequency_hz"], scale * own["width_hz"]
        told = charts.hover(
            "source %{customdata[0]} at %{customdata[1]:.1f}°",
            f"%{{customdata[2]:.9~r}} {unit}, %{{customdata[3]:.3~r}} wide",
            f"%{{customdata[4]:,.7~r}} to %{{customdata[5]:,.7~r}} {time_unit}",
            columns=[own["source_id"], angle, frequency, width, start, end],
        )
        low, high = frequency - width / 2, frequency + width / 2
        outline = _pieces(start, end, end, start, start), _pieces(low, low, high, high, low)
        bands += charts.line(*outline, colour, fill="toself")
        bands.append(charts.dots((start + end) / 2, frequency, colour, size=2, **told))
        bearings += charts.line(_pieces(start, end), _pieces(angle, angle), colour)
        ids = np.unique(own["source_id"])
        name = f"source {ids[0]:.0f}" if len(ids) == 1 else ""
        bearings.append(charts.dots((start + end) / 2, angle, colour, name, **told))
    centre, half = (summary["carrier_hz"] or 0, rate / 2) if rate else (0, 0.5)
    frequencies = {"range": [scale * (centre - half), scale * (centre + half)], "fixedrange": False}
    whole = [0, summary["samples"] / (rate or 1)]
    return charts.stacked(
        "Each transmission's time, frequency and bearing",
        {"title": {"text": "seconds" if rate else "sample"}, "range": whole},
        Panel(f"Frequency ({unit})", 240, bands, frequencies),
        Panel("Bearing", 180, bearings, bearing_axis(is_signed)),
    )


def _pieces(*corners: Array) -> Array:
    """One line through the corners of many shapes, with a gap after each."""
    return np.column_stack([*corners, np.full(len(corners[0]), np.nan)]).ravel()
