"""The stages that a block of rows passes through, for narrow tables and for wide ones."""

import copy
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Self

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.monitor._acceptance import accept_change
from driftspan.monitor._detector import (
    DISTANCE_IN,
    DISTANCE_OFF,
    N_STATS,
    detect,
    forget_recent_rows,
    new_detector,
)
from driftspan.monitor._peers import consult_peers, new_peers
from driftspan.monitor._repair import forget_readings, new_repairer, repair
from driftspan.monitor._result import BLAME, CLEANED, EXPECTED, FILLED, N_CELL_RESULTS, RESIDUAL
from driftspan.monitor._stuck import new_repeats
from driftspan.state import snapshot_part

if TYPE_CHECKING:
    from driftspan.trackers import TrackResult

# The false-alarm rate, the rows until a change is accepted, and whether to learn.
Policy = tuple[float, int, bool]

_WILD = 8.0
_LEVEL_MEMORY = 1000
_FEEDBACK_ROWS = 32
_SUSPECT = 6.0**2


class Stages(ABC):
    """Everything that a monitor has learnt."""

    def __init__(self, n: int, *, diagonal: bool) -> None:
        self.repeats = new_repeats(n)
        self.repairer = new_repairer(n)
        self.detector = new_detector(n, diagonal=diagonal)

    def start(self, rows: Array, policy: Policy) -> None:
        """Learn the warm-up rows."""
        stats, cells = np.empty((len(rows), N_STATS)), np.empty((N_CELL_RESULTS, *rows.shape))
        self._judge_warmup(rows, policy, stats, cells)
        repair(self.repairer, rows, cells[RESIDUAL], True, cells[FILLED], cells[CLEANED])

    def step(self, X: Array, policy: Policy, stats: Array, cells: Array) -> None:
        """Fill `stats` and `cells` for rows whose unusable cells are NaN; all but the residual."""
        self._judge(X, policy, stats, cells)
        repair(self.repairer, X, cells[RESIDUAL], policy[2], cells[FILLED], cells[CLEANED])

    def branch(self, *, follows: bool) -> Self:
        """A copy for judging only, which shares the large arrays that judging leaves alone."""
        shared = [self.detector.queue, self.detector.queue_wander, self.repairer.normal]
        other = copy.deepcopy(self, {id(part): part for part in [*shared, *self._shared()]})
        if not follows:
            other.repeats.last[:] = np.nan
            forget_readings(other.repairer)
            forget_recent_rows(other.detector)
        return other

    def _shared(self) -> list[object]:
        return []

    def _detect(self, X: Array, policy: Policy, stats: Array, cells: Array) -> None:
        while done := detect(self.detector, X, *policy, stats, cells[BLAME], cells[EXPECTED]):
            accept_change(self.detector)
            X, stats, cells = X[done:], stats[done:], cells[:, done:]

    @abstractmethod
    def _judge(self, X: Array, policy: Policy, stats: Array, cells: Array) -> None:
        """Run the detector, and leave the peers' opinion in `cells[RESIDUAL]`."""

    def _judge_warmup(self, rows: Array, policy: Policy, stats: Array, cells: Array) -> None:
        self._judge(rows, policy, stats, cells)


@snapshot_part
class NarrowStages(Stages):
    """Full covariance matrices: O(n²) a row."""

    def __init__(self, n: int) -> None:
        super().__init__(n, diagonal=False)
        self.peers = new_peers(n)

    def _judge(self, X: Array, policy: Policy, stats: Array, cells: Array) -> None:
        self._detect(X, policy, stats, cells)
        consult_peers(self.peers, X, policy[2], cells[RESIDUAL])


@snapshot_part
class WideStages(Stages):
    """A tracked subspace, and one variance per sensor for what it leaves over: O(n × rank)."""

    def __init__(self, n: int, rank: int | None) -> None:
        # The trackers bring in scikit-learn, a second of start-up that narrow tables need not pay.
        from driftspan.trackers import RobustTracker

        super().__init__(n, diagonal=True)
        self.tracker = RobustTracker(rank)
        self.level = np.full(n, np.nan)
        self.n_levelled = np.zeros(1, np.int64)
        self.previous = np.full(n, np.nan)
        self.offset = np.zeros(n)
        self.suspect = np.zeros(n, np.bool_)

    def _shared(self) -> list[object]:
        return [self.tracker]

    def _judge(self, X: Array, policy: Policy, stats: Array, cells: Array) -> None:
        if not policy[2]:
            self._judge_fit(X, self.tracker.decompose(X - self.offset), policy, stats, cells)
            return
        done = 0
        while done < len(X):
            since = int(self.n_levelled[0]) % _FEEDBACK_ROWS
            if since == 0:
                self._advise_tracker()
            rows = slice(done, done := done + _FEEDBACK_ROWS - since)
            fit = self.tracker.track(np.where(self.suspect, np.nan, X[rows] - self.offset))
            self._judge_fit(X[rows], fit, policy, stats[rows], cells[:, rows])

    def _advise_tracker(self) -> None:
        """Keep faulty sensors and accepted changes from the tracker, which would learn both."""
        model = self.detector.models[0]
        self.offset = np.where(np.abs(model.mean) * model.gain > 1, model.mean, 0)
        self.suspect = self.detector.surprise[1] > _SUSPECT
        # When many sensors disagree it is the subspace that has moved, and the tracker must see it.
        self.suspect &= self.suspect.mean() < 0.25

    def _judge_warmup(self, rows: Array, policy: Policy, stats: Array, cells: Array) -> None:
        self.tracker.partial_fit(rows)
        self._judge_fit(rows, self.tracker.decompose(rows), policy, stats, cells)

    def _judge_fit(
        self, X: Array, fit: "TrackResult", policy: Policy, stats: Array, cells: Array
    ) -> None:
        normal = fit.low_rank
        np.add(normal, self.offset, out=cells[RESIDUAL])
        # Sensors that agree on an absurd state leave no residual, so the fit is held to its range.
        inside = np.sqrt(fit.rank)
        kept = np.fmin(1, (inside + 4) / np.maximum(fit.distance_in, 1))
        _hold_in_range(normal, kept, self.level, self.n_levelled, policy[2])
        self._detect(_residuals(X, normal, self.previous), policy, stats, cells)
        cells[EXPECTED] += normal
        # Where the fit was held, the residuals include the excess inside the subspace.
        held = kept < 1
        stats[held, DISTANCE_OFF] = fit.distance_off[held] / np.sqrt(X.shape[1])
        stats[:, DISTANCE_IN] = fit.distance_in / inside


@kernel
def _hold_in_range(fit: Array, kept: Array, level: Array, count: Array, learning: bool) -> None:
    """Keep only a share of each row's distance from the running `level`."""
    for t in range(len(fit)):
        count[0] += learning
        rate = learning / min(max(count[0], 1), _LEVEL_MEMORY)
        for j in range(len(level)):
            centre = fit[t, j] if np.isnan(level[j]) else level[j]
            if kept[t] < 1:
                fit[t, j] = centre + kept[t] * (fit[t, j] - centre)
            level[j] = centre + rate * (fit[t, j] - centre)


@kernel
def _residuals(X: Array, fit: Array, previous: Array) -> Array:
    """X - fit, but NaN where the tracker only echoes a moving sensor that it does not know yet."""
    residuals = np.empty(X.shape)
    for t in range(len(X)):
        for j in range(len(previous)):
            value, before = X[t, j], previous[j]
            residual = value - fit[t, j]
            residuals[t, j] = np.nan if (residual == 0) & (value != before) else residual
            previous[j] = before if np.isnan(value) else value
    return residuals


def without_wild_cells(rows: Array) -> Array:
    """Hide the cells far outside their column's bulk: nothing else guards the first rows."""
    distance = np.abs(rows - _quantile(rows, 0.5))
    bulk = _quantile(distance, 0.75)
    return np.where((distance > _WILD * bulk) & (bulk > 0), np.nan, rows)


def _quantile(rows: Array, share: float) -> Array:
    """Of each column, without its NaN; `np.nanquantile` would loop over the columns in Python."""
    count = np.count_nonzero(~np.isnan(rows), axis=0)
    position = (share * np.maximum(count - 1, 0)).round().astype(np.intp)
    return np.take_along_axis(np.sort(rows, axis=0), position[None], axis=0)
