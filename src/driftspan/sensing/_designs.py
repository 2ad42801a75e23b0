"""What each design asks for, and how it learns from the answer."""

from typing import Any

import numpy as np

from driftspan._matrices import polar
from driftspan._types import Array
from driftspan.kernels.linalg import aligning_rotation
from driftspan.sensing._sweep import Sweep, selection, strongest_columns
from driftspan.state import snapshot_part
from driftspan.trackers import GROUSE, Tracker

DEPENDENT = 1e-10  # A singular value under this share of the largest counts as zero.


@snapshot_part
class TrackedDesign:
    """The paper's two designs: random measurements, or the estimate and random ones beside it."""

    def __init__(
        self,
        tracker: Tracker,
        n_measurements: int,
        adaptive: bool,
        candidates: Array | None,
        rng: np.random.Generator,
    ) -> None:
        self.tracker, self.n_measurements, self.adaptive = tracker, n_measurements, adaptive
        self.candidates, self.rng = candidates, rng
        self.pending: Array | None = None

    def components(self) -> Array:
        return self.tracker.components_

    def ask(self) -> Array:
        if self.pending is None:
            self.pending = self._draw() if self.candidates is None else self._pick(self.candidates)
        return self.pending.copy()

    def tell(self, y: Array, learn: bool) -> Array:
        assert self.pending is not None
        sensing, self.pending = self.pending, None
        if self.candidates is not None:
            # The greedy step takes the rows to be orthonormal, as Gaussian ones nearly are.
            left, strengths, sensing = np.linalg.svd(sensing, full_matrices=False)
            kept = strengths > DEPENDENT * strengths[0]
            y, sensing = (y @ left)[kept] / strengths[kept], sensing[kept]
        learn = learn and len(y) > self.tracker.n_components
        if learn and isinstance(self.tracker, GROUSE):
            return self.tracker.update(y, sensing=sensing).low_rank
        basis = self._basis()
        estimate: Array = np.linalg.lstsq(sensing @ basis.T, y)[0] @ basis
        if learn:
            # The sample as far as it is known. Given to GROUSE whole, it causes the same step.
            self.tracker.update(estimate + (y - sensing @ estimate) @ sensing)
        return estimate

    def summary(self) -> dict[str, Any]:
        return {"tracker": self.tracker, "question": self.pending, "generator": self.rng}

    def rebuild(self, summary: dict[str, Any]) -> None:
        self.tracker, self.rng = summary["tracker"], summary["generator"]
        self.pending = summary["question"]

    def _basis(self) -> Array:
        """Orthonormal rows; GROUSE's own are, which saves a decomposition."""
        tracker = self.tracker
        return tracker._factors()[0] if isinstance(tracker, GROUSE) else tracker.components_

    def _draw(self) -> Array:
        basis = self._basis()
        rank, n_features = basis.shape
        sensing = np.empty((self.n_measurements, n_features))
        probes = sensing[rank:] if self.adaptive else sensing
        self.rng.standard_normal(out=probes)
        probes /= np.sqrt(n_features - rank * self.adaptive)
        if self.adaptive:  # Equation 6.
            sensing[:rank] = basis
            probes -= probes @ basis.T @ basis
        return sensing

    def _pick(self, candidates: Array) -> Array:
        """The candidates that see the estimate best, if adaptive, and random others."""
        rows = self.rng.choice(len(candidates), self.n_measurements, replace=False)
        if self.adaptive:
            best = strongest_columns(self._basis() @ candidates.T)
            rows = np.concatenate([best, rows[~np.isin(rows, best)]])[: len(rows)]
        return candidates[rows]


@snapshot_part
class SweepDesign:
    """A sweep whose cells are the features, the `allowed` ones, or independent `candidates`."""

    def __init__(
        self, sweep: Sweep, n_features: int, allowed: Array | None, candidates: Array | None
    ) -> None:
        self.sweep, self.n_features = sweep, n_features
        self.allowed, self.rotation = allowed, np.eye(sweep.rank)
        self._use_candidates(candidates)

    def components(self) -> Array:
        components: Array = self.rotation @ polar(self._as_features(self.sweep.basis))
        return components

    def ask(self) -> Any:
        cells = self.sweep.cells()
        if self.candidates is not None:
            return self.candidates[cells]
        if self.allowed is not None:
            cells = self.allowed[cells]
        return selection(cells, self.n_features, self.sweep.anchors if self.sweep.dense else None)

    def tell(self, y: Array, learn: bool) -> Array:
        estimate = self.sweep.learn(y, learn)
        if self.sweep.is_due():
            before, anchors = self.sweep.basis.copy(), self.sweep.anchors
            self.sweep.review()
            if self.sweep.anchors is not anchors:
                after, before = (polar(self._as_features(b)) for b in (self.sweep.basis, before))
                self.rotation = self.rotation @ aligning_rotation(after, before)
        return self._as_features(estimate)

    def summary(self) -> dict[str, Any]:
        own = {"rotation": self.rotation, "cells": self.candidates, "generator": self.sweep.rng}
        return self.sweep.summary() | own

    def rebuild(self, summary: dict[str, Any]) -> None:
        self.sweep.rebuild(summary)
        self.rotation, self.sweep.rng = summary["rotation"], summary["generator"]
        self._use_candidates(summary["cells"])

    def _use_candidates(self, candidates: Array | None) -> None:
        self.candidates = candidates
        self.recovery = None if candidates is None else np.linalg.pinv(candidates).T

    def _as_features(self, cells: Array) -> Array:
        if self.recovery is not None:
            return np.asarray(cells @ self.recovery)
        if self.allowed is None:
            return cells
        features = np.zeros((*cells.shape[:-1], self.n_features))
        features[..., self.allowed] = cells
        return features
