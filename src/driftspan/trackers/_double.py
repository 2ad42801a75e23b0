"""Base classes for trackers that compute in double precision whatever the input."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from driftspan._matrices import double, polar, random_basis
from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.trackers._base import Tracker
from driftspan.trackers._gauge import Gauge, new_gauge


class DoubleTracker(Tracker):
    """Converts single-precision blocks, so that each kernel is compiled for half as many types."""

    @abstractmethod
    def _step_double(
        self, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
    ) -> None:
        """`_step` for float64 or complex128."""

    def _step(self, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool) -> None:
        if X.dtype.char in "dD":
            self._step_double(X, low_rank, sparse, stats, learn)
            return
        wide = np.zeros((2, *X.shape), double(X.dtype))
        self._step_double(X.astype(wide.dtype), wide[0], wide[1], stats, learn)
        low_rank[:] = wide[0]
        np.subtract(X, low_rank, out=sparse, where=wide[1] != 0)


class GaugedTracker(DoubleTracker):
    """A tracker whose state has a working `basis` and a `gauge`."""

    _own_arrays: ClassVar[tuple[str, ...]] = ()
    _own_scalars: ClassVar[tuple[str, ...]] = ()
    """The fields of the state, and of its `scalars`, that the published algorithm defines."""

    def _check_stream(self, n_features: int, dtype: np.dtype) -> None:
        super()._check_stream(n_features, dtype)
        if np.iscomplexobj(getattr(self, "init", 0)) and dtype.kind != "c":
            raise InputError("init is complex, but the data is real. Pass a real basis.")

    def _summary(self) -> dict[str, Any]:
        state, gauge = self._state, self._state.gauge.scalars[0]
        return (
            super()._summary()
            | {"n_rows": float(gauge["n_learnt"]), "usual_distance": float(gauge["usual_distance"])}
            | {name: getattr(state, name) for name in self._own_arrays}
            | {name: state.scalars[name].item() for name in self._own_scalars}
        )

    def _residual_variance(self) -> float:
        rank, n_features = self._state.basis.shape
        return float(self._state.gauge.scalars["usual_distance"][0] ** 2 * (n_features - rank))

    def _blank_state(self, rank: int) -> Any:
        """A state of this rank whose learnt parts `_rebuild_state` will overwrite."""
        twin = self._shallow_copy()
        twin.n_components = rank  # The option may have been changed, for the next `fit`.
        return twin._start(np.zeros((0, self.n_features_in_), self._dtype))

    def _rebuild_state(self, summary: dict[str, Any]) -> Any:
        state = self._blank_state(len(summary["loadings"]))
        learnt = [(state.basis, "loadings"), (state.gauge.covariance, "covariance")]
        for array, name in learnt + [(getattr(state, name), name) for name in self._own_arrays]:
            if summary[name].shape != array.shape:
                raise InputError(f"{name} has the shape {summary[name].shape}, not {array.shape}")
            array[:] = summary[name]
        state.gauge.scalars[0] = summary["usual_distance"], summary["n_rows"]
        for name in self._own_scalars:
            state.scalars[name] = summary[name]
        return state

    def _factors(self) -> tuple[Array, Array]:
        return self._state.basis, self._state.gauge.covariance


def check_start(init: Any, shape: tuple[int, int]) -> None:
    """Refuse a bad starting basis."""
    if init is None:
        return
    basis = np.asarray(init)
    if basis.shape != shape or basis.dtype.kind not in "iufc":
        raise InputError(
            f"init must hold numbers in the shape (n_components, n_features) = {shape}; "
            f"got {basis.dtype} of shape {basis.shape}."
        )
    if not np.isfinite(basis).all() or np.linalg.matrix_rank(basis) < len(basis):
        raise InputError("init must be finite, with linearly independent rows.")


def first_basis(rows: Array, rank: int, init: Any = None, random_state: int | None = 0) -> Array:
    """An orthonormal start: `init`, else the rows' uncentred PCA (gaps as zeros), else random."""
    dtype = double(rows.dtype)
    if init is not None:
        return np.ascontiguousarray(polar(np.asarray(init)), dtype)
    # A stream of its own: test data drawn from the same seed would otherwise be the start itself.
    rng = np.random.default_rng(random_state).spawn(1)[0]
    basis = random_basis(rng, rank, rows.shape[1], dtype)
    if len(rows):
        axes = np.linalg.svd(without_gaps(rows), full_matrices=False)[2][:rank]
        basis[: len(axes)] = axes
        if len(axes) < rank:
            basis = np.ascontiguousarray(np.linalg.qr(basis.T)[0].T)
    return basis


def without_gaps(rows: Array) -> Array:
    """A double-precision copy with zeros for NaN and infinity."""
    return np.where(np.isfinite(rows), rows, 0).astype(double(rows.dtype), copy=False)


def gauge_of(rows: Array, basis: Array) -> Gauge:
    """A gauge that has seen the rows' projections on an orthonormal basis."""
    filled = without_gaps(rows)
    coefficients = filled @ basis.conj().T
    distances = np.linalg.norm(filled - coefficients @ basis, axis=1)
    return new_gauge(coefficients, distances / np.sqrt(max(basis.shape[1] - len(basis), 1)))
