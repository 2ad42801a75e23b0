"""A cleaned table: its principal axes, and how many of them to keep."""

from numbers import Integral
from typing import NamedTuple

import numpy as np

from driftspan._matrices import noise_edge
from driftspan._types import Array
from driftspan.batch._cleaning import Cleaning
from driftspan.batch._spectrum import Spectrum, leading

# Between two variances, a ratio that no continuous spectrum has.
_CLEAR_GAP = 8.0
# A direction with this share of its weight on one column is that column's noise.
_LONE_COLUMN = 0.9


class Table(NamedTuple):
    """Rows that the components are fitted to, standardised."""

    Z: Array
    filled: Array
    unknown: Array

    def spectrum(self, unit: Array, count: int) -> tuple[Array, Spectrum]:
        """The mean, and the principal axes in the data's units."""
        mean, extra = self.filled.mean(axis=0), self.unknown.mean(axis=0) * unit**2
        return mean, leading((self.filled - mean) * unit, extra, count)

    def residuals(self, unit: Array, mean: Array, axes: Array) -> Array:
        """Each column's mean squared distance from a subspace, in the data's units."""
        centred = (self.filled - mean) * unit
        centred -= centred @ axes.T @ axes
        return np.asarray(np.einsum("ij,ij->j", centred, centred) / len(centred))


def good_rows(cleaning: Cleaning) -> Table:
    return Table(*(part[cleaning.good] for part in (cleaning.Z, cleaning.filled, cleaning.unknown)))


def choose_rank(table: Table, unit: Array, wanted: float | None) -> int:
    if isinstance(wanted, Integral):
        return int(wanted)
    n_rows, n_features = table.Z.shape
    most = min(n_rows, n_features)
    spectrum = table.spectrum(unit, most)[1]
    if wanted is not None:
        explained = np.cumsum(spectrum.variances)
        return min(int(np.searchsorted(explained, wanted * spectrum.total, "right")) + 1, most)
    # In units of each column's deviation, so that a large column is no gap.
    deviation = np.sqrt(table.filled.var(axis=0) + table.unknown.mean(axis=0))
    varies = deviation > 1e-6
    if varies.sum() < 2:
        return 1
    variances, axes, _ = table.spectrum(varies / np.where(varies, deviation, 1), most)[1]
    variances = np.maximum(variances[: min(varies.sum(), n_rows // 2 + 1)], 1e-12 * variances[0])
    gaps = variances[:-1] / variances[1:]
    # Only a gap above a floor counts: a column that repeats another also leaves one.
    is_clear = (gaps > _CLEAR_GAP) & (np.arange(len(gaps)) < max(0.75 * varies.sum() - 1, 1))
    if is_clear.any():
        axes = axes[: np.flatnonzero(is_clear)[-1] + 1]
        return max(int(np.sum(np.max(axes**2, axis=1) < _LONE_COLUMN)), 1)
    # Without a gap: the directions that explain clearly more than one column would.
    return max(int(np.sum(variances > noise_edge(varies.sum(), n_rows) ** 0.5)), 1)
