"""The estimator."""

import copy
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError, check_number
from driftspan.state import storable
from driftspan.trackers._base import Tracker
from driftspan.trackers._result import CHANGED, RANK
from driftspan.trackers.robust import _assembly, _block, _revision, _rows, _wide
from driftspan.trackers.robust._batch import BatchFit, fit_batch
from driftspan.trackers.robust._merge import merge_fits
from driftspan.trackers.robust._state import (
    FEATURE,
    GROW,
    MATRIX,
    NOTHING,
    READING,
    RESTART,
    SHRINK,
    RobustState,
    tiled,
)

_RANK_CHANGES = {GROW: _revision.grow, SHRINK: _revision.shrink}


@storable("trackers.RobustTracker")
class RobustTracker(Tracker):
    """Track a subspace through outlying cells, outlying rows, gaps, drift and jumps, untuned.

    Each row is regressed robustly on the basis, in units of each feature's own noise, and blocks
    of rows are learnt by recursive least squares. Where the stream is smooth in time, gaps are
    filled and cells are judged from each feature's own past as well. Time per row and memory are
    O(n_features × rank), plus a window of the latest 64 rows (6 per component, if that is more),
    which is also the warm-up. For a table whose rows have no order, use `RobustPCA`.

    Parameters
    ----------
    n_components : int or None
        The rank. None chooses it from the stream, and revises it as directions appear and fade.
    half_life : float or None
        The number of rows after which a row counts half. None follows the stream's own rate of
        change; `inf` never forgets.
    center : bool
        Whether to learn a mean.
    random_state : int, RandomState or None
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
    per observed cell: about 1 for an ordinary row. From 100 on, all three grow only with their
    logarithm. Rows of 16,384 features or more use as many threads as NumPy's BLAS may.
    See `Tracker` for the methods.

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
    _least_block_rows = 64  # Each tile of a very wide stream then serves many rows from the cache.
    _layout = (2, FEATURE, READING, MATRIX)
    _transient = ("_caught_up", "_samples")
    _summary_shapes: ClassVar[dict[str, str]] = Tracker._summary_shapes | {
        "noise_scale": "n_features",
        "evidence": "n_features",
        "smoothness": "n_features",
        "latest_rows": "window n_features",
    }

    _caught_up: RobustState | None = None
    _samples: tuple[tuple[RobustState, _wide.Sample], ...] = ()

    def __init__(
        self,
        n_components: int | None = None,
        *,
        half_life: float | None = None,
        center: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.half_life = half_life
        self.center = center
        self.random_state = random_state

    @property
    def noise_scale_(self) -> Array:
        return _assembly.feature_row(self._usable()._current().rows, FEATURE.scale).copy()

    @property
    def memory_(self) -> float:
        return float(self._usable()._current().rows.scalars["memory"][0])

    @property
    def n_components_(self) -> int:
        return int(self._usable()._state.rows.basis.shape[1])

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
        fit = merge_fits([_assembly.to_fit(shard._current().rows) for shard in shards])
        rows = merged._state.rows
        merged._adopt(
            _assembly.from_fit(fit, rows.window, rows.scalars, merged._generator(0), rows)
        )
        merged.n_samples_seen_ = sum(shard.n_samples_seen_ for shard in shards)
        return merged

    def _check_rank(self, n_features: int) -> None:
        if self.n_components is not None:
            super()._check_rank(n_features)

    def _check_options(self, n_features: int) -> None:
        if self.half_life is not None:
            check_number("half_life", self.half_life, 1, np.inf, "[]")

    def _warmup_rows(self, n_features: int) -> int:
        return max(64, 6 * (self.n_components or 0))

    def _start(self, rows: Array) -> RobustState:
        rng = self._generator(0)
        return self._state_of(fit_batch(rows, self.n_components, bool(self.center), rng), rows, rng)

    def _state_of(self, fit: BatchFit, rows: Array, rng: np.random.Generator) -> RobustState:
        length = self._warmup_rows(rows.shape[1])
        window = rows = np.ascontiguousarray(rows[-length:], self._dtype)
        if len(rows) < length:  # Otherwise the warm-up's own memory becomes the window.
            window = np.vstack(
                [rows, np.full((length - len(rows), rows.shape[1]), np.nan, rows.dtype)]
            )
        scalars = _assembly.new_scalars(self.n_components, self.half_life, self.center, len(rows))
        return _assembly.from_fit(fit, window, scalars, rng)

    def _end_warmup(self, rows: Array) -> None:
        self._caught_up, self._samples = None, ()
        super()._end_warmup(rows)

    def _step(self, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool) -> None:
        if learn:
            self._caught_up = None
        done = 0
        while done < len(X):
            state = self._state if learn else self._current()
            arguments = X, low_rank, sparse, stats, done, learn
            if len(state.rows.basis) == 1:
                done, act = _rows.step_rows(state.rows, *arguments)
            else:
                done, act = _wide.step_rows(state.rows, self._sample_of(state), *arguments)
            if act != NOTHING and self._act(act):
                stats[done - 1, RANK], stats[done - 1, CHANGED] = self.n_components_, 1

    def _act(self, act: int) -> bool:
        """Restart or close the block; return whether the tracker restarted or changed its rank."""
        state, revised = self._state, None
        if act == RESTART:
            revised = _revision.restart(state, self._generator())
        if revised is None and (change := _RANK_CHANGES.get(_close_block(state))):
            revised = change(state, self._generator())
        self._adopt(revised or state)
        return revised is not None

    def _adopt(self, state: RobustState) -> None:
        self._state, self._caught_up, self._samples = state, None, ()

    def _current(self) -> RobustState:
        """The state as if its open block ended now. The stream goes on without knowing of it."""
        rows, block = self._state
        if not rows.scalars["block_rows"][0]:
            return self._state
        if self._caught_up is None:
            changing = "basis", "mean", "features", "readings", "matrices", "scalars"
            rows = rows._replace(**{name: getattr(rows, name).copy() for name in changing})
            caught_up = RobustState(rows, copy.deepcopy(block))
            _close_block(caught_up)
            self._caught_up = caught_up
        return self._caught_up

    def _sample_of(self, state: RobustState) -> _wide.Sample:
        """The sample of the stream's state or of the current one; each is chosen once."""
        for owner, sample in self._samples:
            if owner is state:
                return sample
        sample = _wide.choose_sample(state.rows)
        self._samples = (*(s for s in self._samples if s[0] is self._state), (state, sample))
        return sample

    def _summary(self) -> dict[str, Any]:
        rows = self._current().rows
        fit = _assembly.to_fit(rows)
        return super()._summary() | {
            "n_rows": fit.n_rows,
            "noise_scale": fit.scale,
            "evidence": fit.evidence,
            "smoothness": _assembly.feature_row(rows, FEATURE.smoothness),
            "latest_rows": _assembly.latest_rows(rows, len(rows.window)),
        }

    def _rebuild_state(self, summary: dict[str, Any]) -> RobustState:
        shared = {name: summary[name] for name in BatchFit._fields if name != "scale"}
        fit = BatchFit(scale=summary["noise_scale"], **shared)
        state = self._state_of(fit, summary["latest_rows"], self._generator(0))
        if "smoothness" in summary:
            smoothness = tiled(summary["smoothness"], *state.rows.mean.shape)
            _assembly.set_smoothness(state.rows.features, smoothness)
        self._adopt(state)
        return state

    def _generator(self, row: int | None = None) -> np.random.Generator:
        """Random numbers that depend on the row alone, so that there is no state to keep."""
        if row is None:
            row = int(self._state.rows.scalars["n_stored"][0])
        return np.random.default_rng([self._seed, row])

    def _factors(self) -> tuple[Array, Array]:
        fit = _assembly.to_fit(self._current().rows)
        return fit.loadings, fit.covariance

    def _residual_variance(self) -> float:
        rows = self._current().rows
        scale, leave_out = (
            _assembly.feature_row(rows, row) for row in (FEATURE.scale, FEATURE.leave_out)
        )
        return float(np.sum(scale.astype(float) ** 2 / leave_out))

    def _mean(self) -> Array:
        return _assembly.to_fit(self._current().rows).mean


def _close_block(state: RobustState) -> int:
    act: int = (_block if len(state.rows.basis) == 1 else _wide).close_block(*state)
    return act
