"""Plots of directions: over time, and around the array."""

from typing import TYPE_CHECKING, Any

import numpy as np

from driftspan._types import Array
from driftspan.report._page import BLUE, GREEN, GREY, ORANGE, RED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = (BLUE, ORANGE, GREEN, RED, "#8a4fb0", "#17a5b5")
_LABEL_GAP_DEG = 12


class History:
    """Evenly spaced moments of a recording of any length, in a dict that a checkpoint can save."""

    def __init__(self, store: dict[str, Any], first_span: int, max_moments: int = 400) -> None:
        self._store, self._max_moments = store, max_moments
        if not store:
            store.update(span=first_span, count=0, spectra=None, angles=None)

    @property
    def span(self) -> int:
        """The number of samples from one moment to the next; it doubles as the recording grows."""
        return int(self._store["span"])

    def add(self, spectrum: Array, angles_deg: Array) -> None:
        store = self._store
        for key, row in (("spectra", spectrum), ("angles", angles_deg)):
            if store[key] is None:
                store[key] = np.zeros((self._max_moments, len(row)), np.float32)
            store[key][store["count"]] = row
        store["count"] += 1
        if store["count"] == self._max_moments:
            store["count"] //= 2
            store["span"] *= 2
            for key in "spectra", "angles":
                store[key][: store["count"]] = store[key][1::2]

    def __len__(self) -> int:
        return int(self._store["count"])

    @property
    def spectra(self) -> Array:
        return np.asarray(self._store["spectra"][: len(self)])

    @property
    def angles_deg(self) -> Array:
        return np.asarray(self._store["angles"][: len(self)])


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
        colour, label = _COLOURS[column % len(_COLOURS)], f"source {column + 1}"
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
