"""What the direction trackers return."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from driftspan._types import Array


@dataclass(frozen=True)
class Directions:
    """One row for each snapshot or audio frame. After `update` the first axis is absent.

    Attributes
    ----------
    angles_deg : array of shape (n_rows, n_columns)
        A source keeps its column. NaN where a column has no source.
    strength_db : array of shape (n_rows, n_columns)
        The source's power over the noise at one sensor; for audio, the power that was traced to
        it, over that of a signal of RMS 1. NaN while the source is not heard.
    rejected : bool array of shape (n_rows,)
        Whether the snapshot held an interferer or a bad value; for audio, whether it was silent.
    model_fit : array of shape (n_rows,)
        How well the array's geometry explains the sources, up to 1. NaN without a source.
    time_s : array of shape (n_rows,), or None
        For audio, the middle of each frame.
    """

    angles_deg: Array
    strength_db: Array
    rejected: Any
    model_fit: Any
    time_s: Any = None

    @property
    def n_sources(self) -> Any:
        """How many sources are heard in each row."""
        return np.count_nonzero(~np.isnan(self.strength_db), axis=-1)

    def __getitem__(self, rows: Any) -> "Directions":
        """The result for one row or a range of rows."""
        parts: list[Any] = [None if part is None else part[rows] for part in vars(self).values()]
        return Directions(*parts)
