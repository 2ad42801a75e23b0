"""A series of any length, kept in fixed memory for plotting."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from driftspan._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Timeline:
    """The lowest and highest value in each of a bounded number of equal spans of samples.

    Spans double in length as the series grows, so a single spike is never lost. The data lives
    in `store`, a dict that a checkpoint can save: `Timeline(tally.setdefault("score", {}))`.
    """

    def __init__(self, store: dict[str, Any], max_spans: int = 2048) -> None:
        self._store = store
        self._max_spans = max_spans

    def add(self, values: Array, label: Callable[[int], str] | None = None) -> None:
        """Append values of shape (n_samples,) or (n_samples, n_series); NaN is skipped.

        `label(i)` gives the time of sample `i` of these, for the axis.
        """
        store = self._store
        if not len(values):
            return
        if not store:
            empty = np.empty((0, *values.shape[1:]))
            store.update(count=0, span=1, low=empty, high=empty, labels=[])
        first = store["count"]
        store["count"] += len(values)
        while store["count"] > store["span"] * self._max_spans:
            pairs = np.arange(0, len(store["low"]), 2)
            store["low"] = np.fmin.reduceat(store["low"], pairs)
            store["high"] = np.fmax.reduceat(store["high"], pairs)
            store["labels"] = store["labels"][::2]
            store["span"] *= 2
        starts = np.arange(-first % store["span"], len(values), store["span"])
        if label:
            store["labels"] += [label(int(start)) for start in starts]
        continues = first % store["span"] > 0
        cuts = np.concatenate([[0], starts]) if continues else starts
        for key, extreme in (("low", np.fmin), ("high", np.fmax)):
            spans = extreme.reduceat(values, cuts).astype(np.float64)
            if continues:
                spans[0] = extreme(spans[0], store[key][-1])
            store[key] = np.concatenate([store[key][: len(store[key]) - continues], spans])

    @property
    def span(self) -> int:
        """The number of samples in each span."""
        return int(self._store["span"])

    @property
    def starts(self) -> Array:
        """The index of each span's first sample."""
        return np.arange(len(self.low)) * self.span

    @property
    def low(self) -> Array:
        return np.asarray(self._store["low"])

    @property
    def high(self) -> Array:
        return np.asarray(self._store["high"])

    def plot(self, axes: "Axes", first_row: int = 0, **style: Any) -> "Axes":
        """Draw one series as a line through each span's extremes."""
        extremes = np.column_stack([self.low, self.high]).ravel()
        axes.plot(first_row + np.repeat(self.starts, 2), extremes, **{"linewidth": 0.7, **style})
        return self.label_axis(axes, first_row)

    def label_axis(self, axes: "Axes", first_row: int = 0) -> "Axes":
        """Mark an x axis that counts rows, with times if the samples had any."""
        axes.set_xlim(first_row, first_row + max(self._store["count"] - 1, 1))
        if labels := self._store["labels"]:
            ticks = np.unique(np.linspace(0, len(labels) - 1, 6).astype(int))
            rows = first_row + ticks * self.span
            names = [f"{labels[i][:26]}\nrow {row:,}" for i, row in zip(ticks, rows, strict=True)]
            axes.set_xticks(rows, names)
        else:
            axes.set_xlabel("row")
        return axes
