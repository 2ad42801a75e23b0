"""The principal components of a whole run, from an even sample of its rows."""

from dataclasses import dataclass, field

import numpy as np

from driftspan._types import Array

_MOST_CELLS, _ROW_LIMITS = 200_000, (32, 2048)


@dataclass(eq=False)
class RowSample:
    """Every `stride`-th row. The stride doubles as the stream grows, so the size is bounded."""

    count: int = 0
    stride: int = 1
    rows: Array = field(default_factory=lambda: np.empty((0, 0)))

    def wanted(self, n_rows: int, n_features: int) -> slice:
        """Count a block of rows, and say which of them to `add`."""
        first, self.count = self.count, self.count + n_rows
        while self.count > self.stride * np.clip(_MOST_CELLS // n_features, *_ROW_LIMITS):
            self.rows, self.stride = self.rows[::2], 2 * self.stride
        return slice(-first % self.stride, None, self.stride)

    def add(self, rows: Array) -> None:
        self.rows = np.vstack([self.rows, rows]) if len(self.rows) else rows

    def components(self, count: int) -> tuple[Array, Array]:
        """Axes of the standardised columns, and their shares of the variance."""
        centred = np.nan_to_num(self.rows - self.rows.mean(axis=0), posinf=0, neginf=0)
        deviations = np.linalg.norm(centred, axis=0)
        varies = deviations > 1e-9 * np.linalg.norm(np.nan_to_num(self.rows), axis=0)
        standardised = centred / np.where(varies, deviations, np.inf)
        _, sizes, axes = np.linalg.svd(standardised, full_matrices=False)
        axes = axes[:count]
        signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)]).conj()
        return axes * signs[:, None], sizes[:count] ** 2 / max(varies.sum(), 1)
