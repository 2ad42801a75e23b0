"""The report of `driftspan doa` on sound or snapshots."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.report import _charts as charts
from driftspan.report._charts import BLUE, GREEN, GREY, ORANGE, RED, Chart, Panel
from driftspan.report._page import Choice, Keyed, Page

COLOURS = (BLUE, ORANGE, GREEN, RED, "#8a4fb0", "#17a5b5")
_LABEL_GAP_DEG = 12
_MOST_MOMENTS, _LISTED_SOURCES = 400, 200
_TITLES = {
    "source": "Source",
    "frequency_hz": "Frequency (Hz)",
    "width_hz": "Width (Hz)",
    "frequency_per_sample": "Cycles per sample",
    "azimuth_deg": "Bearing (°)",
    "spread_deg": "Spread (°)",
    "elevation_deg": "Elevation (°)",
    "echo_deg": "Echo (°)",
    "start_s": "From (s)",
    "end_s": "To (s)",
    "start_sample": "From",
    "end_sample": "To",
    "strength_db": "Strength (dB)",
    "model_fit": "Fit",
}


@dataclass(eq=False)
class History:
    """Evenly spaced moments of a recording of any length.

    `span` is the number of samples from one moment to the next; it doubles as the recording grows.
    """

    span: int = 0
    first_sample: int = 0
    n_samples: int = 0
    latest_deg: Array = field(default_factory=lambda: np.empty(0))
    spectra: Array = field(default_factory=lambda: np.empty((0, 0), np.float32))
    angles_deg: Array = field(default_factory=lambda: np.empty((0, 0), np.float32))

    @property
    def samples_to_next(self) -> int:
        return self.span - self.n_samples % self.span

    @property
    def samples(self) -> Array:
        """Where each moment lies in the recording."""
        return self.first_sample + self.span * np.arange(1, len(self.spectra) + 1)

    def add(self, spectrum: Array) -> None:
        """Keep this moment, with the sources that were heard last."""
        self.spectra = _stacked(self.spectra, spectrum)
        self.angles_deg = _stacked(self.angles_deg, self.latest_deg)
        if len(self.spectra) == _MOST_MOMENTS:
            self.span *= 2
            self.spectra, self.angles_deg = self.spectra[1::2], self.angles_deg[1::2]


def _stacked(rows: Array, row: Array) -> Array:
    return np.vstack([rows, row] if len(rows) else [row], dtype=np.float32)


def add_overview(page: Page, summary: dict[str, Any], facts: dict[str, object]) -> None:
    """The figures, with those that only one kind of recording has, and the notes."""
    page.facts(
        {
            "Sources": len(summary["sources"]),
            **facts,
            **({"Seconds": summary["duration_s"]} if summary["sample_rate_hz"] else {}),
            "Samples": summary["samples"],
            "Array fit (best: 1)": summary["model_fit"],
        }
    )
    for note in summary["warnings"] + summary["notes"]:
        page.text(note)


def add_sources(page: Page, sources: list[dict[str, Any]]) -> None:
    """List the summary's sources."""
    if not (listed := sources[:_LISTED_SOURCES]):
        return
    page.heading("Sources", "The strongest come first. Choose one to see when it was heard.")
    unit = "s" if "start_s" in listed[0] else "sample"
    page.records(
        [
            {title: _exact(source.get(name, np.nan)) for name, title in _TITLES.items()}
            | {"Moves": bool(source["moving"])}
            for source in listed
        ],
        [Choice(np.array([source[f"start_{unit}"], source[f"end_{unit}"]])) for source in listed],
    )


def _exact(value: float) -> Keyed:
    """These are rounded already, and a frequency needs all its digits."""
    return Keyed("" if np.isnan(value) else f"{value:,.10g}", value)


def bearing_axis(is_signed: bool) -> dict[str, Any]:
    low, high = (-90, 90) if is_signed else (0, 360)
    return {"range": [low, high], "fixedrange": False, "ticksuffix": "°"}


def fill_doa_report(
    page: Page,
    summary: dict[str, Any],
    history: History,
    scan_deg: Array,
    overall: Array,
    zero_up: bool,
) -> None:
    """`overall` is the whole recording's spectrum. With `zero_up`, angles run clockwise."""
    flag = "rejected" if "rejected_share" in summary else "silent"
    facts = {"Sensors": summary["n_sensors"], flag.capitalize(): f"{summary[f'{flag}_share']:.0%}"}
    add_overview(page, summary, facts)
    if len(history.spectra) > 1:
        page.heading(
            "Directions over time",
            f"Angles are in {summary['angle_convention']}. Darker means more evidence; "
            "dots mark the sources while they are heard, by their column of directions.csv.",
        )
        page.timeline(_directions_chart(history, scan_deg, summary["sample_rate_hz"]))
    add_sources(page, summary["sources"])
    page.heading("The whole recording", "The evidence for each direction, and the sources.")
    page.chart(_polar_chart(scan_deg, overall, summary["azimuth_deg"], zero_up))


def _directions_chart(history: History, scan_deg: Array, rate_hz: float | None) -> Chart:
    times, order = history.samples / (rate_hz or 1), np.argsort(scan_deg)
    when = "%{x:,.3f} s" if rate_hz else "snapshot %{x:,}"
    strongest = history.spectra.max(axis=1, keepdims=True)
    # Scaled moment by moment, but not so far that silence looks like a source.
    shade = history.spectra / np.maximum(strongest, 0.2 * strongest.max() + 1e-30)
    heat_map = {
        "type": "heatmap",
        "x": times,
        "y": scan_deg[order],
        "z": shade[:, order].T,
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, "#ffffff"], [0.5, "#dfe3e8"], [1, GREY]],
        "showscale": False,
    }
    traces = [heat_map | charts.hover(when, "%{y:.1f}°", "evidence %{z:.2f}")]
    for j in np.flatnonzero(~np.isnan(history.angles_deg).all(axis=0)):
        name, colour = f"azimuth_{j + 1}", COLOURS[j % len(COLOURS)]
        told = charts.hover(when, name + " %{y:.1f}°")
        traces.append(charts.dots(times, history.angles_deg[:, j], colour, name, **told))
    extent = np.array([history.first_sample, history.first_sample + history.n_samples])
    xaxis = {
        "title": {"text": "seconds" if rate_hz else "snapshot"},
        "range": extent / (rate_hz or 1),
    }
    panel = Panel("", 320, traces, bearing_axis(scan_deg.min() < 0))
    return charts.stacked("The spectrum over time, with the tracks", xaxis, panel, showlegend=True)


def _polar_chart(scan_deg: Array, spectrum: Array, sources_deg: Array, zero_up: bool) -> Chart:
    """A spectrum around the array, and a ray for each of the sorted sources."""
    evidence = {
        "type": "scatterpolar",
        "theta": np.pad(scan_deg, 1),
        "r": np.pad(spectrum / max(spectrum.max(), 1e-30), 1),
        "fill": "toself",
        "hoveron": "points",
        "line": {"color": GREY, "width": 1},
    }
    traces = [evidence | charts.hover("%{theta:.1f}°", "evidence %{r:.2f}")]
    for angle, gap in zip(sources_deg, np.diff(sources_deg, prepend=-np.inf), strict=True):
        ray = {"type": "scatterpolar", "theta": [angle] * 2, "r": [0, 1.05], "mode": "lines"}
        traces.append(ray | {"line": {"color": BLUE}} | charts.hover(f"source at {angle:.1f}°"))
        if gap > _LABEL_GAP_DEG:
            label = {"r": [1.2], "mode": "text", "text": f"{angle:.0f}°", "hoverinfo": "skip"}
            traces.append(ray | label | {"textfont": {"color": BLUE}})
    angles = {"rotation": 90, "direction": "clockwise"} if zero_up else {}
    if is_half := scan_deg.min() < 0:
        ticks = range(-90, 91, 30)
        angles |= {"tickvals": list(ticks), "ticktext": [f"{tick}°" for tick in ticks]}
    polar = {
        "angularaxis": angles | {"linecolor": GREY},
        "radialaxis": {"range": [0, 1.4], "tickvals": [0.5, 1], "visible": False},
        "sector": ([0, 180] if zero_up else [-90, 90]) if is_half else [0, 360],
    }
    layout = {"polar": polar, "height": 320 if is_half else 420, "showlegend": False}
    return Chart("The spectrum around the array", traces, layout | {"dragmode": False})
