"""The report of `driftspan doa` on raw IQ."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.doa import Source
from driftspan.report._page import Page
from driftspan.report.doa import COLOURS, add_sources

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
    rate, rows = summary["sample_rate_hz"], plots.rows
    page.facts(
        {
            "Sources": len(summary["sources"]),
            "Transmissions": summary["transmissions"],
            "Antennas": summary["n_sensors"],
            **({"Seconds": summary["duration_s"]} if rate else {}),
            "Samples": summary["samples"],
            "Array fit (best: 1)": summary["model_fit"],
        }
    )
    for note in summary["warnings"] + summary["notes"]:
        page.text(note)
    add_sources(page, summary["sources"])
    if not len(rows):
        return
    shown = f" The {len(rows):,} strongest are shown." * (len(rows) < summary["transmissions"])
    page.heading("Transmissions", f"Bearings are in {summary['angle_convention']}.{shown}")
    scale, unit = (1e-6, "MHz") if rate else (1.0, "cycles per sample")
    layout: dict[str, Any] = {"ncols": 2, "sharey": True, "width_ratios": [3, 2]}
    with page.plot("Each transmission's time, frequency and bearing", 4.2, **layout) as (
        when,
        where,
    ):
        for source in np.unique(rows["source_id"]).astype(int):
            own, colour = rows[rows["source_id"] == source], COLOURS[(source - 1) % len(COLOURS)]
            middles, heights = scale * own["frequency_hz"], scale * own["width_hz"]
            when.barh(
                middles, own["end"] - own["start"], heights, own["start"], color=colour, ec=colour
            )
            where.plot(own["azimuth_deg"], middles, "o", color=colour, markersize=5, clip_on=False)
            if source <= len(COLOURS):
                where.annotate(
                    source, (own["azimuth_deg"][0], middles[0]), (6, 2), textcoords="offset points"
                )
        centre, half = (summary["carrier_hz"] or 0, rate / 2) if rate else (0, 0.5)
        when.set(
            xlabel="seconds" if rate else "sample",
            ylabel=unit,
            xlim=(0, summary["samples"] / (rate or 1)),
        )
        when.set_ylim(scale * (centre - half), scale * (centre + half))
        when.ticklabel_format(axis="y", useOffset=False)
        ticks = np.arange(-90, 91, 45) if is_signed else np.arange(0, 361, 90)
        where.set(xlabel="degrees", xticks=ticks, xlim=ticks[[0, -1]])
