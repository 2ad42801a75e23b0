"""Plots of directions: over time, and around the array."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from driftspan._types import Array
from driftspan.report._page import BLUE, GREEN, GREY, ORANGE, RED, Page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = (BLUE, ORANGE, GREEN, RED, "#8a4fb0", "#17a5b5")
_LABEL_GAP_DEG = 12
_MOST_MOMENTS, _LISTED_SOURCES = 400, 30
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


def add_sources(page: Page, sources: list[dict[str, Any]]) -> None:
    """List the summary's sources, without the columns that none of them fills."""
    if not (listed := sources[:_LISTED_SOURCES]):
        return
    names = [
        name
        for name in _TITLES
        if any(source.get(name) == source.get(name, 0) for source in listed)
    ]
    page.heading("Sources", "The strongest come first.")
    page.table(
        [*(_TITLES[name] for name in names), "Moves"],
        [
            [*(_cell(source[name]) for name in names), "yes" if source["moving"] else "no"]
            for source in listed
        ],
    )


def _cell(value: float) -> str:
    return "" if np.isnan(value) else f"{value:,.10g}"


def plot_directions(
    axes: "Axes", times: Array, scan_deg: Array, spectra: Array, tracks_deg: Array
) -> "Axes":
    """Shade spectra, (n_times, n_angles), and draw tracks, (n_times, n_sources), over them."""
    order = np.argsort(scan_deg)
    strongest = spectra.max(axis=1, keepdims=True)
    # Scaled moment by moment, but not so far that silence looks like a source.
    shade = spectra / np.maximum(strongest, 0.2 * strongest.max() + 1e-30)
    axes.pcolormesh(times, scan_deg[order], shade[:, order].T, cmap="Greys", vmin=0, vmax=1.6)
    for column in np.flatnonzero(~np.isnan(tracks_deg).all(axis=0)):
        colour, label = COLOURS[column % len(COLOURS)], f"column {column + 1}"
        axes.plot(times, tracks_deg[:, column], ".", markersize=3, color=colour, label=label)
    if axes.lines:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), markerscale=3)
    is_half = scan_deg.min() < 0
    axes.set_yticks(np.arange(-90, 91, 30) if is_half else np.arange(0, 361, 45))
    return axes


def plot_polar(
    axes: Any, scan_deg: Array, spectrum: Array, sources_deg: Array, *, zero_up: bool
) -> Any:
    """Draw a spectrum on polar axes, and a ray per sorted source. `zero_up` runs clockwise."""
    if zero_up:
        axes.set_theta_zero_location("N")
        axes.set_theta_direction(-1)
    if scan_deg.min() < 0:
        axes.set_thetalim(-np.pi / 2, np.pi / 2)
    radii = spectrum / max(spectrum.max(), 1e-30)
    axes.fill([0, *np.radians(scan_deg), 0], [0, *radii, 0], color=GREY, alpha=0.6, linewidth=0)
    for angle, gap in zip(sources_deg, np.diff(sources_deg, prepend=-np.inf), strict=True):
        ray = np.radians(angle)
        axes.plot([ray, ray], [0, 1.05], color=BLUE)
        if gap > _LABEL_GAP_DEG:
            axes.text(ray, 1.2, f"{angle:.0f}°", color=BLUE, ha="center", va="center")
    axes.set(ylim=(0, 1.4), yticks=[0.5, 1], yticklabels=[])
    axes.grid(alpha=0.4)
    return axes
