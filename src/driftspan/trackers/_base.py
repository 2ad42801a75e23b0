"""The interface, validation and warm-up that every tracker shares."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError

from driftspan._matrices import polar
from driftspan._rows import Rows, check_finite, one_row
from driftspan._types import Array
from driftspan.errors import InputError, check_count
from driftspan.state import Freezable
from driftspan.trackers._orientation import steady_rotation
from driftspan.trackers._result import N_STATS, TrackResult

_LONG_INPUT_BLOCKS = 8


class Tracker(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Freezable, BaseEstimator, ABC):
    """Base class of all subspace trackers.

    A tracker supplies `_check_options`, `_warmup_rows`, `_start`, `_step` and `_factors`, keeps
    everything it learns in `self._state`, and is registered with `state.storable`.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features_in_)
        Orthonormal rows, continuous in time and therefore unordered.
    mean_ : array of shape (n_features_in_,)
        `x ≈ mean_ + coefficients @ components_`. Zero for a tracker that does not centre.
    n_components_, n_features_in_, n_samples_seen_ : int
    """

    n_components: Any
    _state: Any

    _takes_missing = False
    _takes_complex = False
    # Whether `_step` accepts per-cell outputs with no columns, when nobody will read them.
    _can_skip_cells = False

    # Defaults for a tracker that has seen nothing; `_warmup` is None once the state exists.
    _dtype: np.dtype | None = None
    _warmup: Array | None = None
    _rotation: Array | None = None

    @abstractmethod
    def _check_options(self, n_features: int) -> None:
        """Raise InputError for a bad option; `n_components` has been checked."""

    @abstractmethod
    def _warmup_rows(self, n_features: int) -> int:
        """How many rows `_start` wants. With 0, the first row already gets a result."""

    @abstractmethod
    def _start(self, rows: Array) -> Any:
        """Return the state learnt from the warm-up rows, changing neither them nor `self`.

        A provisional fit passes fewer rows than were asked for, down to one.
        """

    @abstractmethod
    def _step(self, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool) -> None:
        """Judge each row and fill all three outputs; if `learn`, learn it after judging it.

        The arrays are C-contiguous, `sparse` starts at zero, and `_result` names `stats`' columns.
        """

    @abstractmethod
    def _factors(self) -> tuple[Array, Array]:
        """The working basis B, (rank, n_features), and the covariance E[w wᴴ] of x = w @ B.

        B need not be orthonormal, but it must move continuously.
        """

    def _mean(self) -> Array:
        return np.zeros(self.n_features_in_)

    def _update_sensed(self, y: Any, sensing: Any) -> TrackResult:
        raise InputError(f"{type(self).__name__} takes no compressive measurements. Use GROUSE.")

    def update(self, x: Any, *, sensing: Any = None) -> TrackResult:
        """Judge one sample of shape (n_features,), then learn it.

        With `sensing=A`, of shape (n_measurements, n_features), the sample holds the
        measurements `A @ x`.
        """
        if sensing is not None:
            return self._update_sensed(x, sensing)
        if not self._needs_no_conversion(x):
            return self.track(one_row(x))[0]
        low_rank, sparse, stats = np.empty_like(x), np.zeros(len(x), x.dtype), np.empty(N_STATS)
        learn = not self._frozen
        self._step(x[None], low_rank[None], sparse[None], stats[None], learn)
        self.n_samples_seen_ += learn
        return TrackResult(low_rank, sparse, stats)

    def track(self, X: Any) -> TrackResult:
        """Judge and then learn each row of X, (n_samples, n_features), in turn."""
        return self.decompose(X) if self._frozen else self._learn_rows(Rows(X), keep=True)

    def decompose(self, X: Any) -> TrackResult:
        """Judge the rows of X, (n_samples, n_features), and learn nothing."""
        model, rows = self._usable(), Rows(X)
        dtype = self._admit(rows)
        result = TrackResult.empty(rows.n_rows, rows.n_features, dtype)
        for span, block in rows.blocks(dtype):
            part = result[span]
            model._step(block, part.low_rank, part.sparse, part._stats, False)
        return result

    def fit(self, X: Any, y: object = None) -> Self:
        """Forget everything, then learn the rows of X in order."""
        rows = Rows(X)
        if rows.n_rows == 0:
            raise InputError("Found 0 samples, while fit() needs at least 1.")
        self._learn_rows(rows, keep=False, reset=True)
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Learn the rows of X in order, keeping no results."""
        if self._frozen:
            self._admit(Rows(X))
        else:
            self._learn_rows(Rows(X), keep=False)
        return self

    def transform(self, X: Any) -> Array:
        """The rows' coefficients on `components_`, as robust as the tracker itself."""
        model, rows = self._usable(), Rows(X)
        dtype = self._admit(rows)
        axes, mean = model.components_.conj().T, model.mean_
        coefficients = np.empty((rows.n_rows, axes.shape[1]), dtype)
        scratch = TrackResult.empty(rows.block_rows, rows.n_features, dtype)
        for span, block in rows.blocks(dtype):
            part = scratch[: len(block)]
            model._step(block, part.low_rank, part.sparse, part._stats, False)
            coefficients[span] = (part.low_rank - mean) @ axes
        return coefficients

    def inverse_transform(self, X: Any) -> Array:
        """The samples that have these coefficients, (n_samples, n_components_)."""
        model, coefficients = self._usable(), np.asarray(X)
        if coefficients.shape[-1:] != (model.n_components_,):
            raise InputError(
                f"Expected {model.n_components_} coefficients per row; "
                f"got shape {coefficients.shape}."
            )
        samples: Array = coefficients @ model.components_ + model.mean_
        return samples

    def principal_axes(self) -> tuple[Array, Array]:
        """Axes of shape (n_components_, n_features), strongest first, and their variances."""
        basis, covariance = self._usable()._factors()
        components = polar(basis)
        change = components.conj() @ basis.T
        variances, vectors = np.linalg.eigh(change @ covariance @ change.conj().T)
        axes = vectors[:, ::-1].T @ components
        return axes.astype(self._dtype), np.maximum(variances[::-1], 0)

    @property
    def components_(self) -> Array:
        model = self._usable()
        components = polar(model._factors()[0])
        if model._rotation is not None and len(model._rotation) == len(components):
            components = model._rotation @ components
        return components.astype(self._dtype)

    @property
    def mean_(self) -> Array:
        return self._usable()._mean().astype(self._dtype)

    @property
    def n_components_(self) -> int:
        return len(self._usable()._factors()[0])

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __setstate__(self, state: dict[str, Any]) -> None:
        # joblib and Dask unpickle arrays as read-only, and the kernels write in place.
        super().__setstate__(copy.deepcopy(state))

    def __sklearn_is_fitted__(self) -> bool:
        return self._dtype is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._takes_missing
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _needs_no_conversion(self, x: Any) -> bool:
        """Whether a single sample can skip the general checks, which cost more than the step."""
        return (
            type(x) is np.ndarray
            and self._dtype is not None
            and self._warmup is None
            and x.dtype == self._dtype
            and x.shape == (self.n_features_in_,)
            and x.flags.carray
            and (self._takes_missing or bool(np.isfinite(x).all()))
        )

    def _admit(self, rows: Rows, *, reset: bool = False, scan: bool = True) -> np.dtype:
        """Run every check before anything changes, and return the type to compute in."""
        name = type(self).__name__
        fresh = reset or self._dtype is None
        dtype = rows.dtype if fresh or self._dtype is None else self._dtype
        if rows.dtype.kind == "c" and not self._takes_complex:
            raise InputError(f"Complex data not supported by {name}. Use RobustTracker.")
        if rows.dtype.kind == "c" and dtype.kind != "c":
            raise InputError(f"This {name} has learnt real data; got complex. Start a new one.")
        if fresh:
            self._check_rank(rows.n_features)
            self._check_options(rows.n_features)
        else:
            rows.check_columns(self.n_features_in_, getattr(self, "feature_names_in_", None), name)
        if scan and not self._takes_missing:
            rows.check_finite(dtype, name)
        if fresh and rows.n_rows:
            self._begin(rows.n_features, dtype)
            rows.record_names(self)
        return dtype

    def _check_rank(self, n_features: int) -> None:
        if check_count("n_components", self.n_components) > n_features:
            raise InputError(
                f"The rank (n_components={self.n_components}) is above the data's width "
                f"(n_features={n_features}). Choose a smaller rank."
            )

    def _begin(self, n_features: int, dtype: np.dtype) -> None:
        """Reset, and fix the stream's width and type."""
        warmup = np.zeros((self._warmup_rows(n_features), n_features), dtype)
        self.n_features_in_: int = n_features
        self.n_samples_seen_: int = 0
        self._dtype, self._warmup, self._state = dtype, warmup, None
        self._rotation, self._frozen = None, False
        if not len(warmup):
            self._end_warmup(warmup)

    def _learn_rows(self, rows: Rows, *, keep: bool, reset: bool = False) -> TrackResult:
        """Learn all the rows, or none if one is refused. Only with `keep` is the result whole."""
        # Checking long input as it is learnt saves a pass over memory, but needs a way back.
        checks_late = not self._takes_missing and rows.n_rows > _LONG_INPUT_BLOCKS * rows.block_rows
        before = copy.deepcopy(self.__dict__) if checks_late else {}
        dtype = self._admit(rows, reset=reset, scan=not checks_late)
        width = 0 if self._can_skip_cells and not keep else rows.n_features
        result = TrackResult.empty(rows.n_rows if keep else rows.block_rows, width, dtype)
        for span, block in rows.blocks(dtype):
            if checks_late:
                try:
                    check_finite(block, span.start, type(self).__name__)
                except InputError:
                    self.__dict__ = before
                    raise
            part = result[span if keep else slice(len(block))]
            self._learn(block, part.low_rank, part.sparse, part._stats)
        return result

    def _learn(self, X: Array, low_rank: Array, sparse: Array, stats: Array) -> None:
        held = 0
        if self._warmup is not None:
            filled = self.n_samples_seen_
            held = min(len(X), len(self._warmup) - filled)
            self._warmup[filled : filled + held] = X[:held]
            low_rank[:held] = X[:held, : low_rank.shape[1]]
            stats[:held] = np.nan, np.nan, np.nan, self.n_components or 1, 0
            if filled + held == len(self._warmup):
                self._end_warmup(self._warmup)
        if held < len(X):
            self._step(X[held:], low_rank[held:], sparse[held:], stats[held:], True)
        self.n_samples_seen_ += len(X)

    def _end_warmup(self, rows: Array) -> None:
        self._state, self._warmup = self._start(rows), None
        if len(rows):
            self._rotation = steady_rotation(polar(self._factors()[0]), rows)

    def _usable(self) -> Self:
        """This tracker, or during warm-up a copy that is fitted to the rows held so far."""
        if self._dtype is None:
            raise NotFittedError(f"This {type(self).__name__} has seen no samples yet.")
        if self._warmup is None:
            return self
        # Not `copy.copy`, which would duplicate the warm-up rows through `__setstate__`.
        provisional = object.__new__(type(self))
        provisional.__dict__.update(self.__dict__)
        provisional._end_warmup(self._warmup[: self.n_samples_seen_])
        return provisional
