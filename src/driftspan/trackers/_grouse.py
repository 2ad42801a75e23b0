"""The tracker of "Enhanced Online Subspace Estimation via Adaptive Sensing"."""

from typing import Any

import numpy as np

from driftspan._rows import Rows, is_sparse, one_row
from driftspan._types import Array
from driftspan.errors import InputError, check_choice, check_number
from driftspan.state import storable
from driftspan.trackers._double import GaugedTracker, check_start, first_basis, gauge_of
from driftspan.trackers._grouse_step import (
    LARGEST_SHARE,
    SCALARS,
    STEPS,
    GrouseState,
    descend,
    fit_measurements,
    step_rows,
)
from driftspan.trackers._result import N_STATS, TrackResult


@storable("trackers.GROUSE")
class GROUSE(GaugedTracker):
    """Gradient descent on the Grassmannian, from whole rows, rows with gaps, or `y = A @ x`.

    Each sample is fitted by least squares, giving p, and the direction of p is turned towards
    the residual r. The data is not centred, and outliers are not resisted. A whole row costs
    O(rank · n_features).

    Parameters
    ----------
    n_components : int
        The rank.
    step : "auto", "greedy", "constant" or "diminishing"
        The angle. "greedy" is the paper's arctan(‖r‖/‖p‖), which never settles under noise.
        "auto" takes a share of it that shrinks under noise and grows under drift, in any units.
        "constant" is `step_size`·‖r‖‖p‖, and "diminishing" is that over the number of samples.
    step_size : float
        For "constant" and "diminishing", in 1/units². A step of 90° or more is skipped.
    init : array of shape (n_components, n_features), optional
        The starting basis. By default it is random.
    random_state : int, RandomState or None

    Notes
    -----
    After `update(y, sensing=A)`, `low_rank` is the estimate of x. A may be dense or sparse.
    `score` is the residual over its running median. See `Tracker` for the methods.
    """

    _state: GrouseState
    _takes_missing = True
    _takes_complex = True

    def __init__(
        self,
        n_components: int = 1,
        *,
        step: str = "auto",
        step_size: float = 0.1,
        init: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.step = step
        self.step_size = step_size
        self.init = init
        self.random_state = random_state

    def _check_options(self, n_features: int) -> None:
        check_choice("step", self.step, STEPS)
        check_number("step_size", self.step_size, 0, np.inf)
        check_start(self.init, (self.n_components, n_features))

    def _start(self, rows: Array) -> GrouseState:
        basis = first_basis(rows, self.n_components, self.init, self._seed)
        automatic = self.step == "auto"
        size = LARGEST_SHARE if automatic else self.step_size
        return GrouseState(
            basis=basis,
            trend=np.zeros_like(basis if automatic else basis[:0]),
            gauge=gauge_of(rows, basis),
            scalars=np.array([(STEPS.index(self.step), size, 0)], SCALARS),
        )

    def _step_double(
        self, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
    ) -> None:
        step_rows(self._state, X, low_rank, sparse, stats, learn)

    def _summary(self) -> dict[str, Any]:
        return super()._summary() | {"step_size": self._state.scalars["size"].item()}

    def _rebuild_state(self, summary: dict[str, Any]) -> Any:
        state = super()._rebuild_state(summary)
        if self.step == "auto":
            state.scalars["size"] = summary["step_size"]
        return state

    def _update_sensed(self, y: Any, sensing: Any) -> TrackResult:
        y, sensing, dtype = self._admit_sensed(y, sensing)
        state, learn = self._state, not self._frozen
        wide = state.basis.dtype
        design = np.ascontiguousarray((sensing @ state.basis.T).T, wide)
        coefficients, scratch = np.empty((2, len(design)), wide)
        fitted, misfit = np.empty(self.n_features_in_, wide), np.empty(len(y), wide)
        stats = np.empty(N_STATS)
        if fit_measurements(
            state, design, y.astype(wide), coefficients, fitted, misfit, stats, learn
        ):
            residual = (misfit.conj() @ sensing).conj()
            if self.step == "auto":
                _rescale(residual, misfit)
            descend(state, coefficients, fitted, residual, len(y), scratch)
        self.n_samples_seen_ += learn
        return TrackResult(fitted.astype(dtype, copy=False), np.zeros(len(fitted), dtype), stats)

    def _admit_sensed(self, y: Any, sensing: Any) -> tuple[Array, Any, np.dtype]:
        """Run every check before anything changes; return y, A and the type of the results."""
        if type(y) is not np.ndarray or y.ndim != 1 or y.dtype.char not in "fdFD":
            rows = Rows(one_row(y))
            y = next(rows.blocks(rows.dtype))[1][0]
        sensing = sensing.tocsr() if is_sparse(sensing) else np.asarray(sensing)
        entries = sensing if isinstance(sensing, np.ndarray) else sensing.data
        if sensing.ndim != 2 or sensing.shape[0] != len(y) or entries.dtype.kind not in "biufc":
            raise InputError(
                f"sensing must be a matrix of numbers with a row for each of the {len(y)} "
                f"measurements; got {entries.dtype} of shape {sensing.shape}."
            )
        if not np.isfinite(entries).all():
            raise InputError("sensing holds NaN or infinity. Mark a lost measurement by NaN in y.")
        n_features = sensing.shape[1]
        dtype = np.result_type(y, np.complex64) if entries.dtype.kind == "c" else y.dtype
        if self._dtype is None:
            self._check_stream(n_features, dtype)
        elif n_features != self.n_features_in_:
            raise InputError(
                f"sensing has {n_features} columns, but GROUSE is expecting "
                f"{self.n_features_in_} features."
            )
        elif dtype.kind == "c" and self._dtype.kind != "c":
            raise InputError("This GROUSE has learnt real data; got complex. Start a new one.")
        if len(y) <= self.n_components:
            raise InputError(
                f"Got {len(y)} measurements, which any subspace of rank {self.n_components} "
                f"fits. Take at least {self.n_components + 1}."
            )
        if self._dtype is None:
            self._begin(n_features, dtype)
        return y, sensing, self._dtype or dtype


def _rescale(residual: Array, misfit: Array) -> None:
    """Scale Aᴴ·misfit to the length that x has along it, whatever the units of A."""
    energy = np.vdot(residual, residual).real
    if energy > 0:
        residual *= np.vdot(misfit, misfit).real / energy
