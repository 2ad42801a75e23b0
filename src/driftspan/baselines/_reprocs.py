"""Practical ReProCS: training, and the projection PCA that adds directions."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.baselines._base import Baseline
from driftspan.baselines._reprocs_step import SCALARS, ReprocsState, step_rows
from driftspan.errors import check_count, check_number
from driftspan.kernels.linalg import aligning_rotation
from driftspan.state import storable
from driftspan.trackers._double import gauge_of
from driftspan.trackers._result import CHANGED, RANK

_TRAINING_ROWS_PER_DIRECTION = 10
_LEAST_ESTIMATES, _MOST_ESTIMATES, _STEADY_CHANGE = 3, 10, 0.01
_NEGLIGIBLE = 1e-12


@storable("baselines.ReProCS")
class ReProCS(Baseline):
    """Practical recursive projected compressive sensing (Guo, Qiu and Vaswani, 2014).

    Separates large, sparse outliers from a slowly growing subspace. It needs training rows
    without outliers, subtracts their mean, and takes no gaps. Directions are added but never
    dropped, so it stops adapting once it has `n_components` of them.

    Parameters
    ----------
    n_components : int
        The highest rank.
    energy : float in (0, 1]
        Training keeps the leading directions whose variances sum to less than this share, but at
        least one, and at most one per ten rows.
    interval : int
        The number of rows in each projection PCA.
    warmup : int
        The number of training rows.
    """

    _state: ReprocsState
    _least_warmup = 1
    _own_arrays = ("mean",)
    _own_scalars = ("first_radius", "least_variance", "most_new", "n_settled")

    def __init__(
        self, n_components: int = 1, *, energy: float = 0.95, interval: int = 20, warmup: int = 100
    ) -> None:
        self.n_components = n_components
        self.energy = energy
        self.interval = interval
        self.warmup = warmup

    def _check_options(self, n_features: int) -> None:
        check_number("energy", self.energy, 0, 1, "(]")
        check_count("interval", self.interval)

    def _start(self, rows: Array) -> ReprocsState:
        mean = rows.mean(axis=0, dtype=float)
        centred = rows - mean
        _, strengths, axes = np.linalg.svd(centred, full_matrices=False)
        variances = strengths**2 / len(rows)
        n_strong = int(np.sum(np.cumsum(variances) < self.energy * variances.sum()))
        n_affordable = int(len(rows) / _TRAINING_ROWS_PER_DIRECTION + 0.5)
        rank = max(1, min(n_strong, n_affordable, self.n_components))
        basis = axes[:rank].copy()
        radius = np.linalg.norm(centred[-1] - basis @ centred[-1] @ basis)
        state = self._blank_state(rank)
        scalars = state.scalars[0]
        scalars["radius"] = scalars["first_radius"] = radius
        scalars["least_variance"], scalars["n_settled"] = variances[rank - 1], rank
        scalars["most_new"] = max(1, round(rank / 3))
        return state._replace(basis=basis, mean=mean, gauge=gauge_of(centred, basis))

    def _blank_state(self, rank: int) -> ReprocsState:
        n_features = self.n_features_in_
        basis = np.eye(rank, n_features)
        return ReprocsState(
            basis=basis,
            mean=np.zeros(n_features),
            supports=np.zeros((2, n_features), bool),
            recent=np.zeros((self.interval, n_features)),
            gauge=gauge_of(basis[:0], basis),
            scalars=np.zeros(1, SCALARS),
        )

    def _rebuild_state(self, summary: dict[str, Any]) -> Any:
        state = super()._rebuild_state(summary)
        state.scalars["radius"] = summary["first_radius"]
        return state

    def _mean(self) -> Array:
        return self._state.mean

    def _step_double(
        self, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
    ) -> None:
        n_recent, first = self._state.scalars["n_recent"], 0
        while first < len(X):
            state = self._state
            last = first + len(state.recent) - int(n_recent[0]) if learn else len(X)
            span = slice(first, last)
            step_rows(state, X[span], low_rank[span], sparse[span], stats[span], learn)
            if n_recent[0] == len(state.recent):
                n_recent[0] = 0
                self._state = _add_directions(state, self.n_components)
                rank = len(self._state.basis)
                stats[last - 1, [RANK, CHANGED]] = rank, rank != len(state.basis)
            first = last


def _add_directions(state: ReprocsState, highest_rank: int) -> ReprocsState:
    """Projection PCA: estimate anew what the recent rows hold outside the settled directions."""
    scalars, recent = state.scalars[0], state.recent
    settled, former = np.split(state.basis, [scalars["n_settled"]])
    room = min(scalars["most_new"], highest_rank - len(settled))
    if room == 0:
        return state
    outside = recent - recent @ settled.T @ settled
    energies, mixes = np.linalg.eigh(outside @ outside.T)
    least = max(len(recent) * scalars["least_variance"], _NEGLIGIBLE * np.vdot(recent, recent))
    n_new = min(int(room), int(np.sum(energies > least)))
    if n_new == 0:
        scalars["n_estimates"] = scalars["n_steady"] = 0
        return state
    new = (mixes[:, -n_new:] / np.sqrt(energies[-n_new:])).T @ outside
    if new.shape == former.shape:
        new = aligning_rotation(new, former) @ new

    moved = recent @ new.T @ new - recent @ former.T @ former
    change = np.sqrt(np.linalg.eigvalsh(moved @ moved.T)[-1])
    steady = scalars["n_estimates"] > 0 and change < _STEADY_CHANGE * scalars["new_strength"]
    scalars["n_steady"] = scalars["n_steady"] + 1 if steady else 0
    scalars["n_estimates"] += 1
    scalars["new_strength"] = np.sqrt(energies[-1])
    basis = np.vstack([settled, new])
    if scalars["n_steady"] >= _LEAST_ESTIMATES or scalars["n_estimates"] == _MOST_ESTIMATES:
        scalars["n_settled"], scalars["n_estimates"], scalars["n_steady"] = len(basis), 0, 0

    covariance, old = np.zeros((len(basis),) * 2), slice(len(settled))
    covariance[old, old] = state.gauge.covariance[old, old]
    covariance[-n_new:, -n_new:] = new @ outside.T @ (outside @ new.T) / len(recent)
    return state._replace(basis=basis, gauge=state.gauge._replace(covariance=covariance))
