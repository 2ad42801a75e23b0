"""The sweeping designs: `rank` anchor measurements, and single cells in turn."""

from typing import Any

import numpy as np
from scipy import sparse

from driftspan._matrices import polar, random_basis
from driftspan._types import Array
from driftspan.sensing._sweep_step import FIRST_DRIFT, SCALARS, SweepState, step
from driftspan.state import snapshot_part

_PRIOR_VARIANCE = 1e10
# Anchors stay for at least this many sweeps per component, and half a sweep more.
_EPOCH = 1.2
_LEAST_REVIEW_INTERVAL = 8
_WORTHWHILE_GAIN, _CAUTION = 1.3, 3
# An anchor direction is blind if it carries this share of what some cell leaves unexplained.
_BLIND_SHARE, _NEGLIGIBLE = 1e-3, 1e-6
_SUMMARY_ARRAYS = ("basis", "error_covariances", "decoder", "covariance")
_SUMMARY_SCALARS = ("drift", "amplification", "n_learnt", "group")


@snapshot_part
class Sweep:
    """Learns each cell as a linear function of the anchors.

    The anchors are dense rows, or with `dense=False` the numbers of single cells.
    """

    def __init__(
        self, n_cells: int, rank: int, n_measurements: int, dense: bool, rng: np.random.Generator
    ) -> None:
        self.n_cells, self.rank, self.n_readings = n_cells, rank, n_measurements - rank
        self.n_groups = -(-n_cells // self.n_readings)
        self.dense, self.rng = dense, rng
        self._restart(rng.choice(n_cells, rank, replace=False))

    @property
    def basis(self) -> Array:
        return self.state.basis

    def cells(self) -> Array:
        """The single cells to read next. A short group is padded with cells that go unused."""
        group = int(self.state.scalars["group"][0])
        readings = (group + self.n_groups * np.arange(self.n_readings)) % self.n_cells
        return readings if self.dense else np.concatenate([self.anchors, readings])

    def learn(self, y: Array, learn: bool) -> Array:
        """Return the estimate of the sample."""
        estimate = np.empty(self.n_cells)
        step(self.state, y, estimate, learn)
        return estimate

    def is_due(self) -> bool:
        """Whether it is time for `review`."""
        return bool(self.state.scalars["n_learnt"][0] >= self.review_at)

    def review(self) -> None:
        """Replace the anchors if they miss part of the subspace, or pick up needless noise."""
        scalars = self.state.scalars[0]
        self.review_at = int(scalars["n_learnt"]) + max(self.n_groups, _LEAST_REVIEW_INTERVAL)
        if not self._replace_blind_anchors():
            self._improve_anchors()

    def summary(self) -> dict[str, Any]:
        return {
            "anchors": self.anchors,
            **{name: getattr(self.state, name) for name in _SUMMARY_ARRAYS},
            **{name: self.state.scalars[name].item() for name in _SUMMARY_SCALARS},
        }

    def rebuild(self, summary: dict[str, Any]) -> None:
        """Take over the filters of a summary whose shapes have been checked."""
        scalars = self.state.scalars
        self.anchors[:] = summary["anchors"].reshape(self.anchors.shape)
        for name in _SUMMARY_ARRAYS:
            getattr(self.state, name)[:] = summary[name]
        for name in _SUMMARY_SCALARS:
            scalars[name] = summary[name]
        scalars["n_averaged"] = self.anchored_at = summary["n_learnt"]
        self.state.visited_at[:] += summary["n_learnt"]
        self.review_at += summary["n_learnt"]

    def _restart(self, cells: Array) -> None:
        """Forget everything, and anchor on these cells or on random dense rows."""
        rank, n_groups = self.rank, self.n_groups
        if self.dense:
            self.anchors = random_basis(self.rng, rank, self.n_cells, np.dtype(float))
            basis = self.anchors.copy()
        else:
            self.anchors, basis = cells, selection(cells, self.n_cells).toarray()
        self.state = SweepState(
            basis=basis,
            trend=np.zeros_like(basis),
            unexplained=np.zeros(self.n_cells),
            error_covariances=np.tile(_PRIOR_VARIANCE * np.eye(rank), (n_groups, 1, 1)),
            visited_at=np.arange(-n_groups, 0),
            diffusion_at=np.zeros(n_groups),
            decoder=np.eye(rank),
            covariance=np.zeros((rank, rank)),
            anchor_covariance=np.zeros((rank, rank)),
            scalars=np.zeros(1, SCALARS),
        )
        self.state.scalars["drift"] = FIRST_DRIFT
        self.anchored_at = 0
        self.review_at = max(n_groups + n_groups // 2, 2 * rank)

    def _replace_blind_anchors(self) -> bool:
        """Restart if cells show a signal that the anchors do not, as with sparse bases."""
        state, covariance = self.state, self.state.anchor_covariance
        energies = np.linalg.eigvalsh(covariance)
        # What new anchors could expect to see: random dense rows get the average.
        missed = state.unexplained.mean() if self.dense else state.unexplained.max()
        n_blind = np.sum(energies < _BLIND_SHARE * missed)
        if n_blind == 0 or missed <= _NEGLIGIBLE * energies[-1]:
            return False
        cells = self.anchors
        if not self.dense:
            kept = cells[strongest_columns(covariance)[: self.rank - n_blind]]
            state.unexplained[kept] = -1
            cells = np.concatenate([kept, np.argsort(state.unexplained)[-n_blind:]])
        self._restart(cells)
        return True

    def _improve_anchors(self) -> None:
        """Anchor on the estimate, and carry what has been learnt into its coordinates."""
        state, scalars = self.state, self.state.scalars[0]
        # Anchors chosen from a half-learnt estimate would favour its errors, and feed them.
        age = scalars["n_learnt"] - self.anchored_at
        if age < (_EPOCH * self.rank + 0.5) * self.n_groups - 1 or not state.covariance.any():
            return
        basis = polar(state.basis)
        anchors = basis if self.dense else strongest_columns(basis)
        former, amplification = (self._amplification(a, basis) for a in (self.anchors, anchors))
        scalars["amplification"] = min(former, _WORTHWHILE_GAIN * amplification)
        if former <= _WORTHWHILE_GAIN * amplification:
            return
        stretch = state.basis @ basis.T
        shrink = np.linalg.pinv(stretch)
        covariance = stretch.T @ state.covariance @ stretch
        # What was read through noisier anchors counts for less from now on; much less, since
        # that noise also biases the regression.
        discount = ((1 + former) / (1 + amplification)) ** _CAUTION
        discount *= np.trace(covariance) / np.trace(state.covariance)
        error_covariances = discount * (shrink @ state.error_covariances @ shrink.T)
        error_covariances /= np.maximum(
            np.abs(error_covariances).max(axis=(1, 2), keepdims=True) / _PRIOR_VARIANCE, 1
        )
        state.error_covariances[:] = (error_covariances + error_covariances.swapaxes(1, 2)) / 2
        state.basis[:], state.covariance[:] = basis, covariance
        state.decoder[:] = np.linalg.inv(self._view(anchors, basis))
        state.trend[:] = state.unexplained[:] = state.anchor_covariance[:] = 0
        scalars["amplification"], self.anchors = amplification, anchors
        scalars["drift"] = max(scalars["drift"], FIRST_DRIFT)
        self.anchored_at = int(scalars["n_learnt"])
        self.review_at += 2 * self.rank

    def _view(self, anchors: Array, basis: Array) -> Array:
        """The matrix that takes a sample's coefficients to its anchor measurements."""
        view: Array = anchors @ basis.T if self.dense else basis[:, anchors].T
        return view

    def _amplification(self, anchors: Array, basis: Array) -> float:
        strengths = np.linalg.svd(self._view(anchors, basis), compute_uv=False)
        return float(np.sum(1 / (strengths**2 + 1e-30)) / self.n_cells)


def strongest_columns(matrix: Array) -> Array:
    """As many columns as the matrix has rows, each the furthest from the span of those before."""
    # LAPACK's pivoted QR would take a workspace of some 35 times the width.
    rest, pivots = matrix.copy(), np.empty(len(matrix), np.int64)
    for k in range(len(matrix)):
        energies = np.einsum("ij,ij->j", rest, rest)
        energies[pivots[:k]] = -1
        pivots[k] = energies.argmax()
        direction = rest[:, pivots[k]] / np.sqrt(energies[pivots[k]] + 1e-300)
        rest -= np.outer(direction, direction @ rest)
    return pivots


def selection(cells: Array, width: int, above: Array | None = None) -> sparse.csr_array:
    """The matrix that reads these cells, under the dense rows `above`."""
    values, columns = np.ones(len(cells)), cells.astype(np.int32)
    starts = np.arange(len(cells) + 1, dtype=np.int32)
    if above is not None:
        values = np.concatenate([above.ravel(), values])
        columns = np.concatenate([np.arange(width, dtype=np.int32)] * len(above) + [columns])
        starts = np.concatenate(
            [np.arange(0, above.size, width, dtype=np.int32), above.size + starts]
        )
    return sparse.csr_array((values, columns, starts), shape=(len(starts) - 1, width))
