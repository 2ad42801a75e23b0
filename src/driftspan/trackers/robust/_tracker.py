"""The estimator."""

import copy
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError, check_count, check_number
from driftspan.state import storable
from driftspan.trackers._base import Tracker
from driftspan.trackers._result import CHANGED, RANK
from driftspan.trackers.robust import _revision
from driftspan.trackers.robust._layout import (
    GROW,
    NOTHING,
    RESTART,
    SCALE,
    SHRINK,
    UPKEEP,
    RobustState,
)
from driftspan.trackers.robust._merge import merge_fits
from driftspan.trackers.robust._step import step_rows
from driftspan.trackers.robust._upkeep import upkeep

_REVISIONS = {RESTART: _revision.restart, GROW: _revision.grow, SHRINK: _revision.shrink}


@storable("trackers.RobustTracker")
class RobustTracker(Tracker):
    """Track a subspace through outlying cells, outlying rows, gaps, drift and jumps, untuned.

    Each row is regressed robustly on the basis, in units of each feature's own noise, and then
    learnt by recursive least squares. Time per row and memory are O(n_features × rank), plus a
    window of the latest 64 rows (6 per component, if that is more), which is also the warm-up.

    Parameters
    ----------
    n_components : int or None
        The rank. None chooses it from the stream, and revises it as directions appear and fade.
    half_life : float or None
        The number of rows after which a row counts half. None follows the stream's own rate of
        change; `inf` never forgets.
    center : bool
        Whether to learn a mean.
    random_state : int or None
        Seeds the search for new directions and the choice of columns for a wide first fit.

    Attributes
    ----------
    noise_scale_ : array of shape (n_features_in_,)
        Each feature's noise deviation, in its own unit; 0 if it has never been observed.
    memory_ : float
        The effective number of rows that the basis rests on.

    Notes
    -----
    `distance_off` is in noise deviations, and `score` is the root mean square of both distances
    per observed cell: about 1 for an ordinary row. See `Tracker` for the methods.

    Examples
    --------
    >>> import driftspan as ds
    >>> stream = ds.datasets.make_scenario("all")
    >>> tracker = ds.RobustTracker().fit(stream.X)
    >>> tracker.n_components_
    4
    >>> ds.metrics.subspace_error(tracker.components_, stream.basis_at(-1)) < 0.1
    True
    """

    _state: RobustState
    _takes_missing = True
    _takes_complex = True
    _can_skip_cells = True
    _summary_shapes: ClassVar[dict[str, str]] = Tracker._summary_shapes | {
        "noise_scale": "n_features",
        "evidence": "n_features",
        "latest_rows": "window n_features",
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        half_life: float | None = None,
        center: bool = True,
        random_state: int | None = 0,
    ) -> None:
        self.n_components = n_components
        self.half_life = half_life
        self.center = center
        self.random_state = random_state

    @property
    def noise_scale_(self) -> Array:
        return np.array(self._usable()._state.features[SCALE])

    @property
    def memory_(self) -> float:
        return float(self._usable()._state.scalars["memory"][0])

    @classmethod
    def merge(cls, trackers: Iterable[Self]) -> Self:
        """One tracker from several that each learnt a shard of the same data.

        A shard whose subspace or mean lies far from the majority's is left out, so that a corrupt
        shard does not tilt the result. The trackers are not changed.
        """
        shards = [tracker._usable() for tracker in trackers]
        layouts = {
            (shard.n_features_in_, shard._dtype, tuple(getattr(shard, "feature_names_in_", ())))
            for shard in shards
        }
        if len(layouts) != 1:
            raise InputError("Expected one or more trackers with the same columns and data type.")
        merged = copy.deepcopy(shards[-1])
        fit = merge_fits([_revision.as_batch(shard._state) for shard in shards])
        state = merged._state
        merged._state = _revision.from_batch(fit, state.window, state.scalars, merged._generator(0))
        merged.n_samples_seen_ = sum(shard.n_samples_seen_ for shard in shards)
        return merged

    def _check_rank(self, n_features: int) -> None:
        if self.n_components is not None:
            super()._check_rank(n_features)

    def _check_options(self, n_features: int) -> None:
        if self.half_life is not None:
            check_number("half_life", self.half_life, 1, np.inf, "[]")
        if self.random_state is not None:
            check_count("random_state", self.random_state, 0)

    def _warmup_rows(self, n_features: int) -> int:
        return max(64, 6 * (self.n_components or 0))

    def _start(self, rows: Array) -> RobustState:
        return _revision.start(
            rows,
            self._warmup_rows(rows.shape[1]),
            self.n_components,
            self.half_life,
            bool(self.center),
            self._generator(0),
        )

    def _step(self, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool) -> None:
        while True:
            done, act = step_rows(self._state, X, low_rank, sparse, stats, learn)
            if act == UPKEEP:
                act = upkeep(self._state)
            if act != NOTHING:
                rng = self._generator(int(self._state.scalars["stored"][0]))
                if revised := _REVISIONS[act](self._state, rng):
                    self._state = revised
                    stats[done - 1, RANK], stats[done - 1, CHANGED] = len(revised.basis) - 1, 1
            if done == len(X):
                return
            X, low_rank, sparse, stats = X[done:], low_rank[done:], sparse[done:], stats[done:]

    def _summary(self) -> dict[str, Any]:
        state, fit = self._state, _revision.as_batch(self._state)
        stored, length = int(state.scalars["stored"][0]), len(state.window)
        return super()._summary() | {
            "n_rows": fit.n_rows,
            "noise_scale": fit.scale.astype(float),
            "evidence": fit.evidence.astype(float),
            "latest_rows": state.window[np.arange(max(stored - length, 0), stored) % length],
        }

    def _rebuild_state(self, summary: dict[str, Any]) -> RobustState:
        state = self._start(summary["latest_rows"].astype(self._dtype))
        fit = _revision.as_batch(state)._replace(
            scale=summary["noise_scale"],
            **{
                key: summary[key]
                for key in ("mean", "loadings", "covariance", "evidence", "n_rows")
            },
        )
        return _revision.from_batch(fit, state.window, state.scalars, self._generator(0))

    def _generator(self, row: int) -> np.random.Generator:
        """Random numbers that depend on the row alone, so that there is no state to keep."""
        seed = None if self.random_state is None else [self.random_state, row]
        return np.random.default_rng(seed)

    def _factors(self) -> tuple[Array, Array]:
        fit = _revision.as_batch(self._state)
        return fit.loadings, fit.covariance

    def _mean(self) -> Array:
        return _revision.as_batch(self._state).mean
