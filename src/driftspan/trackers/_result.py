"""What a tracker says about the samples that it was given."""

from typing import Any, Self

import numpy as np

from driftspan._types import Array

# Columns of the per-row statistics that a tracker's kernel fills in.
SCORE, DISTANCE_OFF, DISTANCE_IN, RANK, CHANGED = range(5)
N_STATS = 5


class TrackResult:
    """Each sample split into what was expected and what was not.

    The per-row attributes are arrays of shape (n_samples,), or scalars after `update`.

    Attributes
    ----------
    low_rank : array, shaped like the input
        The expected values, missing cells included. The input itself during warm-up.
    sparse : array, shaped like the input
        `x - low_rank` on rejected cells (every cell of a rejected row), and exactly 0 elsewhere.
    """

    __slots__ = ("_stats", "low_rank", "sparse")

    def __init__(self, low_rank: Array, sparse: Array, stats: Array) -> None:
        self.low_rank, self.sparse, self._stats = low_rank, sparse, stats

    @classmethod
    def empty(cls, n_rows: int, n_features: int, dtype: np.dtype) -> Self:
        """Allocate a result for a kernel to fill. Zeros that are never written cost nothing."""
        shape = (n_rows, n_features)
        return cls(np.empty(shape, dtype), np.zeros(shape, dtype), np.empty((n_rows, N_STATS)))

    def __getitem__(self, rows: Any) -> "TrackResult":
        """The result for one row or a range of rows."""
        return TrackResult(self.low_rank[rows], self.sparse[rows], self._stats[rows])

    @property
    def score(self) -> Any:
        """How outlying each row is: higher is more so. NaN during warm-up."""
        return self._per_row(self._stats.T[SCORE], "score")

    @property
    def ready(self) -> Any:
        """False for the rows of the warm-up, which have no score."""
        return self._per_row(~np.isnan(self._stats.T[SCORE]), "ready")

    @property
    def distance_off(self) -> Any:
        """The distance from the subspace, over the observed cells."""
        return self._per_row(self._stats.T[DISTANCE_OFF], "distance_off")

    @property
    def distance_in(self) -> Any:
        """The Mahalanobis distance from the centre, inside the subspace."""
        return self._per_row(self._stats.T[DISTANCE_IN], "distance_in")

    @property
    def rank(self) -> Any:
        """The rank after the row was learnt."""
        return self._per_row(self._stats.T[RANK].astype(np.int64), "rank")

    @property
    def changed(self) -> Any:
        """Whether the tracker restarted or changed its rank on this row."""
        return self._per_row(self._stats.T[CHANGED] != 0, "changed")

    def _per_row(self, values: Any, name: str) -> Any:
        return values

    def __repr__(self) -> str:
        return f"TrackResult(shape={self.low_rank.shape}, score={self.score!r})"


class FramedResult(TrackResult):
    """After `set_output`: the tables are DataFrames. With pandas, the rest are Series to match."""

    def __getitem__(self, rows: Any) -> TrackResult:
        return TrackResult(np.asarray(self.low_rank), np.asarray(self.sparse), self._stats)[rows]

    def _per_row(self, values: Any, name: str) -> Any:
        frame: Any = self.low_rank
        return (
            type(frame.iloc[:, 0])(values, frame.index, name=name)
            if hasattr(frame, "iloc")
            else values
        )
