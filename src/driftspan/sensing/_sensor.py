"""The ask/tell loop, and the checks of its options."""

from typing import Any, ClassVar

import numpy as np
from scipy import linalg

from driftspan._rows import Rows, one_row
from driftspan._types import Array
from driftspan.errors import InputError, check_choice, check_seed
from driftspan.model import OnlineModel
from driftspan.sensing._bounds import check_sizes
from driftspan.sensing._designs import DEPENDENT, SweepDesign, TrackedDesign
from driftspan.sensing._sweep import Sweep
from driftspan.state import storable
from driftspan.trackers import GROUSE, Tracker

DESIGNS = ("sweep", "entries", "adaptive", "random")
_MOST_CANDIDATE_CELLS = 25_000_000
_LARGEST_VALUE = 1e60


@storable("sensing.ActiveSensor")
class ActiveSensor(OnlineModel):
    """Learns a stream's subspace from a few measurements per sample, which it chooses itself.

    Call `A = sensor.ask()`, measure `y = A @ x`, and pass that to `sensor.tell(y)`. The data is
    real and not centred, and outliers are not resisted.

    Parameters
    ----------
    n_features, n_components, n_measurements : int
        The sample's length n, the rank d, and the measurements per sample m, with d < m ≤ n.
    design : "sweep", "entries", "adaptive" or "random"
        "sweep" measures along d dense rows and reads m − d single coordinates in turn. "entries"
        reads single coordinates only. The other two are those of "Enhanced Online Subspace
        Estimation via Adaptive Sensing", and need several times as many samples.
    allowed : array of feature numbers or a mask, optional
        For "entries": the coordinates that can be read. The others are estimated as 0.
    candidates : array of shape (n_candidates, n_features), optional
        Every measurement is one of these rows. What lies outside their span cannot be learnt.
    tracker : Tracker, optional
        For "adaptive" and "random": the tracker to train in place of greedy GROUSE, such as
        `baselines.PETRELS(d)` or `baselines.GRASTA(d)`.
    random_state : int, RandomState or None

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        Orthonormal rows.
    n_samples_seen_ : int
    """

    _summary_shapes: ClassVar[dict[str, str]] = {
        "basis": "rank n_cells",
        "cells": "n_cells n_features",
        "question": "n_measurements n_features",
        "error_covariances": "n_groups rank rank",
        **dict.fromkeys(["decoder", "covariance", "rotation"], "rank rank"),
    }

    def __init__(
        self,
        n_features: int,
        n_components: int,
        n_measurements: int,
        design: str = "sweep",
        *,
        allowed: Any = None,
        candidates: Any = None,
        tracker: Tracker | None = None,
        random_state: Any = 0,
    ) -> None:
        check_sizes(n_features, n_components, n_measurements)
        self.n_features, self.n_components = int(n_features), int(n_components)
        self.n_measurements = int(n_measurements)
        self.design = check_choice("design", design, DESIGNS)
        self._asked = False
        seed = check_seed(random_state)
        # A stream of its own: test data drawn from the same seed would otherwise be the start.
        rng = np.random.default_rng(seed).spawn(2)[1]
        if allowed is not None:
            if design != "entries" or candidates is not None:
                raise InputError('allowed needs design="entries", and no candidates.')
            allowed = self._checked_allowed(allowed)
        if candidates is not None:
            candidates = self._checked_candidates(candidates)
        self.allowed, self.candidates = allowed, candidates
        self.tracker, self.random_state = tracker, random_state

        self._design: SweepDesign | TrackedDesign
        if design in ("adaptive", "random"):
            if tracker is None:
                tracker = GROUSE(n_components, step="greedy", random_state=seed)
            self._design = TrackedDesign(
                self._started(tracker), self.n_measurements, design == "adaptive", candidates, rng
            )
        elif tracker is not None:
            raise InputError(f'tracker needs design="adaptive" or "random"; got {design!r}.')
        else:
            choices = allowed if candidates is None else candidates
            n_cells = self.n_features if choices is None else len(choices)
            dense = design == "sweep" and candidates is None
            sweep = Sweep(n_cells, self.n_components, self.n_measurements, dense, rng)
            self._design = SweepDesign(sweep, self.n_features, allowed, candidates)

    @property
    def components_(self) -> Array:
        return self._design.components()

    def ask(self) -> Any:
        """The measurements to take of the next sample, of shape (n_measurements, n_features).

        A SciPy CSR array for "sweep" and "entries" without candidates, and else a NumPy array.
        Asking again before `tell` gives the same matrix.
        """
        self._asked = True
        return self._design.ask()

    def tell(self, y: Any) -> Array:
        """Learn from `y = A @ x`, of shape (n_measurements,), and return the estimate of x.

        All-zero measurements teach nothing. Refused ones leave the question open.
        """
        if not self._asked:
            raise InputError("tell() answers a question: call ask() before each tell().")
        y = self._checked_answer(y)
        estimate = self._design.tell(y, not self._frozen)
        self._asked = False
        self.n_samples_seen_ += not self._frozen
        return estimate

    def _summary(self) -> dict[str, Any]:
        return {"asked": self._asked} | self._design.summary()

    def _rebuild(self, summary: dict[str, Any]) -> None:
        sizes = "rank", "n_features", "n_measurements"
        lengths = self.n_components, self.n_features, self.n_measurements
        self._check_shapes(summary, dict(zip(sizes, lengths, strict=True)))
        self._asked = summary["asked"]
        self._design.rebuild(summary)
        if self.tracker is not None:
            self.tracker = summary["tracker"]

    def _checked_answer(self, y: Any) -> Array:
        if not (type(y) is np.ndarray and y.dtype == float and y.ndim == 1 and y.flags.carray):
            rows = Rows(one_row(y))
            if rows.dtype.kind == "c":
                raise InputError("ActiveSensor takes real data. Use GROUSE.update(y, sensing=A).")
            y = next(rows.blocks(np.dtype(float)))[1][0]
        if len(y) != self.n_measurements:
            raise InputError(f"Expected {self.n_measurements} measurements; got {len(y)}.")
        if not np.abs(y).max() < _LARGEST_VALUE:
            bad = np.argmin(np.abs(y) < _LARGEST_VALUE)
            raise InputError(
                f"Measurement {bad} is {y[bad]}; expected a finite value under {_LARGEST_VALUE:g}. "
                "Measure the next sample with the same matrix, and tell that."
            )
        return np.asarray(y)

    def _checked_allowed(self, allowed: Any) -> Array:
        chosen = np.asarray(sorted(allowed) if isinstance(allowed, set | frozenset) else allowed)
        if chosen.dtype == bool and chosen.shape == (self.n_features,):
            chosen = np.flatnonzero(chosen)
        if (
            chosen.ndim != 1
            or chosen.dtype.kind not in "iu"
            or np.any((chosen < 0) | (chosen >= self.n_features))
        ):
            raise InputError(
                f"allowed must hold feature numbers from 0 to {self.n_features - 1}, or be a mask "
                f"of length {self.n_features}; got {allowed!r}."
            )
        chosen = np.unique(chosen)
        self._check_enough(len(chosen), "allowed coordinates")
        return chosen

    def _checked_candidates(self, candidates: Any) -> Array:
        rows = Rows(candidates)
        if rows.n_features != self.n_features or rows.dtype.kind == "c":
            raise InputError(
                f"candidates must be real, with {self.n_features} columns; got {rows.dtype} with "
                f"{rows.n_features}."
            )
        if rows.n_rows * rows.n_features > _MOST_CANDIDATE_CELLS:
            raise InputError(
                f"candidates may have {_MOST_CANDIDATE_CELLS:,} cells; got {rows.n_rows:,} × "
                f'{rows.n_features:,}. For single coordinates use design="entries" and allowed.'
            )
        self._check_enough(rows.n_rows, "candidates")
        matrix = np.vstack([block for _, block in rows.blocks(np.dtype(float))])
        if not np.isfinite(matrix).all():
            raise InputError("candidates must be finite; found NaN or infinity.")
        triangle, order = linalg.qr(matrix.T, mode="r", pivoting=True)
        rank = int(np.sum(np.abs(triangle.diagonal()) > DEPENDENT * abs(triangle[0, 0])))
        self._check_enough(rank, "linearly independent candidates")
        # More rows than span the same space would only lengthen a sweep.
        return matrix[order[:rank]] if self.design in ("sweep", "entries") else matrix

    def _check_enough(self, count: int, what: str) -> None:
        if count < self.n_measurements:
            raise InputError(
                f"There are {count} {what}, fewer than n_measurements={self.n_measurements}. "
                "Give more, or take fewer measurements."
            )

    def _started(self, tracker: Tracker) -> Tracker:
        """The tracker, with a basis to design the first measurements from."""
        if not isinstance(tracker, Tracker) or tracker.n_components != self.n_components:
            raise InputError(
                f"tracker must be a tracker of rank {self.n_components}, such as "
                f"baselines.PETRELS({self.n_components}); got {tracker!r}."
            )
        tracker.start_blind(self.n_features)
        if tracker.components_.shape != (self.n_components, self.n_features) or (
            np.iscomplexobj(tracker.components_)
        ):
            raise InputError(
                f"tracker must have real components of shape ({self.n_components}, "
                f"{self.n_features}); got {tracker.components_.dtype} of shape "
                f"{tracker.components_.shape}."
            )
        return tracker
