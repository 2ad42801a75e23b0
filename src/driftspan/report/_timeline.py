"""A series of any length, kept in fixed memory for plotting."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from driftspan._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(eq=False)
class Timeline:
    """The lowest and highest value in each of a bounded number of equal spans of samples.

    Spans double in length as the series grows, so a single spike is never lost.
    """

    max_spans: int = 2048
    first_row: int = 0
    count: int = 0
    span: int = 1
    low: Array = field(default_factory=lambda: np.empty(0))
    high: Array = field(default_factory=lambda: np.empty(0))
    labels: list[str] = field(default_factory=list)

    def add(
        self, values: Array, first_row: int = 0, label: Callable[[int], str] | None = None
    ) -> None:
        """Append values of shape (n_samples,) or (n_samples, n_series); NaN is skipped.

        `first_row` is the number of the first of them, and `label(i)` the time of the i-th.
        """
        if not len(values):
            return
        if not self.count:
            self.first_row = first_row
            self.low = self.high = np.empty((0, *values.shape[1:]))
        first = self.count
        self.count += len(values)
        while self.count > self.span * self.max_spans:
            pairs = np.arange(0, len(self.low), 2)
            self.low = np.fmin.reduceat(self.low, pairs)
            self.high = np.fmax.reduceat(self.high, pairs)
            self.labels = self.labels[::2]
            self.span *= 2
        starts = np.arange(-first % self.span, len(values), self.span)
        if label:
            self.labels += map(label, starts.tolist())
        continues = first % self.span > 0
        cuts = np.concatenate([[0], starts]) if continues else starts

        def extended(spans: Array, extreme: np.ufunc) -> Array:
            new = extreme.reduceat(values, cuts).astype(np.float64)
            if continues:
                new[0] = extreme(new[0], spans[-1])
            return np.concatenate([spans[: len(spans) - continues], new])

        self.low, self.high = extended(self.low, np.fmin), extended(self.high, np.fmax)

    @property
    def rows(self) -> Array:
        """The number of each span's first sample."""
        return self.first_row + np.arange(len(self.low)) * self.span

    def plot(self, axes: "Axes", **style: Any) -> "Axes":
        """Draw one series as a line through each span's extremes."""
        extremes = np.column_stack([self.low, self.high]).ravel()
        axes.plot(np.repeat(self.rows, 2), extremes, **{"linewidth": 0.7, **style})
        return self.label_axis(axes)

    def label_axis(self, axes: "Axes") -> "Axes":
        """Mark an x axis that counts rows, with times if the samples had any."""
        axes.set_xlim(self.first_row, self.first_row + max(self.count - 1, 1))
        if labels := self.labels:
            ticks = np.unique(np.linspace(0, len(labels) - 1, 6).astype(int))
            rows = self.first_row + ticks * self.span
            names = [f"{labels[i][:26]}\nrow {row:,}" for i, row in zip(ticks, rows, strict=True)]
            axes.set_xticks(rows, names)
        else:
            axes.set_xlabel("row")
        return axes
