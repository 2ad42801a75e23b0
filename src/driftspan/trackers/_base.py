"""The interface that every tracker shares."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from driftspan._frames import framed_like, output_container
from driftspan._matrices import polar
from driftspan._types import Array
from driftspan.errors import InputError, check_count, check_seed
from driftspan.kernels.linalg import aligning_rotation
from driftspan.model import StreamModel
from driftspan.trackers._orientation import steady_rotation
from driftspan.trackers._result import N_STATS, FramedResult, TrackResult
from driftspan.trackers._sklearn import Transformer


class Tracker(Transformer, StreamModel[TrackResult]):
    """Base class of all subspace trackers.

    A tracker supplies `_check_options`, `_warmup_rows`, `_start`, `_step` and `_factors`, and
    keeps everything it learns in `self._state`. To be saved, it also supplies `_rebuild_state`.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features_in_)
        Orthonormal rows, continuous in time and therefore unordered.
    mean_ : array of shape (n_features_in_,)
        `x ≈ mean_ + coefficients @ components_`. Zero for a tracker that does not centre.
    explained_variance_, explained_variance_ratio_ : arrays of shape (n_components_,)
        Along `principal_axes()`. The ratios are shares of the variance of the rows that were kept.
    n_components_, n_features_in_, n_samples_seen_ : int
    """

    n_components: Any

    # Whether `_step` accepts per-cell outputs with no columns, when nobody will read them.
    _can_skip_cells: ClassVar[bool] = False
    _summary_shapes: ClassVar[dict[str, str]] = {
        "mean": "n_features",
        "loadings": "rank n_features",
        "covariance": "rank rank",
        "rotation": "rank rank",
        "last_axes": "n_axes n_features",
    }
    _growing = ("_rotation", "_last_axes")

    _rotation: Array | None = None
    _last_axes: Array | None = None
    _seed = 0

    @abstractmethod
    def _check_options(self, n_features: int) -> None:
        """Raise InputError for a bad option; `n_components` has been checked."""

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

    def _residual_variance(self) -> float:
        """A usual row's squared distance from the subspace."""
        return 0.0

    def _rebuild_state(self, summary: dict[str, Any]) -> Any:
        """Return a state whose `_factors` and `_mean` are those of the summary."""
        raise NotImplementedError

    def _update_sensed(self, y: Any, sensing: Any) -> TrackResult:
        raise InputError(f"{type(self).__name__} takes no compressive measurements. Use GROUSE.")

    def update(self, x: Any, *, sensing: Any = None) -> TrackResult:
        """Judge one sample, then learn it: n_features values, or a dict or Series by column name.

        With `sensing=A`, of shape (n_measurements, n_features), the sample holds the
        measurements `A @ x`.
        """
        if sensing is not None:
            return self._update_sensed(x, sensing)
        result: TrackResult = self._feed_row(x)
        return result

    def track(self, X: Any) -> TrackResult:
        """Judge and then learn each row of X, (n_samples, n_features), in turn."""
        return self._framed(self._feed(X), X)

    def decompose(self, X: Any) -> TrackResult:
        """Judge the rows of X, (n_samples, n_features), and learn nothing."""
        return self._framed(self._judge(X), X)

    def fit(self, X: Any, y: object = None) -> Self:
        """Forget everything, then learn the rows of X in order."""
        rows = self._rows(X)
        if rows.n_rows == 0:
            raise InputError("Found 0 samples, while fit() needs at least 1.")
        self._feed(rows, reset=True, block_rows=rows.block_rows)
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Learn the rows of X in order, keeping no results."""
        rows = self._rows(X)
        if self._frozen:
            self._admit(rows)
        else:
            self._feed(rows, block_rows=rows.block_rows)
        return self

    def start_blind(self, n_features: int) -> None:
        """Give an unused tracker its starting basis, for a caller that has no whole row to show."""
        if self._dtype is not None:
            return
        self._check_stream(n_features, np.dtype(float))
        if self._warmup_rows(n_features):
            raise InputError(
                f"{self!r} needs whole rows to start from. Fit it to some first, or use "
                "GROUSE, PETRELS or GRASTA with no warm-up."
            )
        self._begin(n_features, np.dtype(float))

    def transform(self, X: Any) -> Array:
        """The rows' coefficients on `components_`, as robust as the tracker itself."""
        return self._coordinates(X, self.components_)

    def principal_coordinates(self, X: Any) -> Array:
        """Like `transform`, but on `principal_axes()`, as PCA would give them."""
        return self._coordinates(X, self.principal_axes()[0])

    def _coordinates(self, X: Any, basis: Array) -> Array:
        model, rows = self._usable(), self._rows(X)
        dtype = self._admit(rows)
        if not self._takes_missing:
            rows.check_finite(dtype, type(self).__name__)
        axes, mean = basis.conj().T, model.mean_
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
        """Axes of shape (n_components_, n_features), strongest first, and their variances.

        Each axis keeps the sign, or phase, of the nearest one that the last call returned. At the
        first call its largest entry is positive.
        """
        axes, variances = self._sorted_axes()
        each = np.arange(len(axes))
        overlaps = axes if self._last_axes is None else axes @ self._last_axes.conj().T
        nearest = overlaps[each, np.abs(overlaps).argmax(axis=1)]
        self._last_axes = axes * np.sign(np.where(nearest == 0, 1, nearest)).conj()[:, None]
        return self._last_axes.astype(self._dtype), variances

    def _sorted_axes(self) -> tuple[Array, Array]:
        basis, covariance = self._usable()._factors()
        components = polar(basis)
        change = components.conj() @ basis.T
        variances, vectors = np.linalg.eigh(change @ covariance @ change.conj().T)
        return vectors[:, ::-1].T @ components, np.maximum(variances[::-1], 0)

    @property
    def explained_variance_(self) -> Array:
        return self._sorted_axes()[1]

    @property
    def explained_variance_ratio_(self) -> Array:
        variances = self.explained_variance_
        return np.asarray(variances / (variances.sum() + self._usable()._residual_variance() or 1))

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

    def __sklearn_is_fitted__(self) -> bool:
        return self._dtype is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._takes_missing
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _framed(self, result: TrackResult, X: Any) -> TrackResult:
        if output_container(self) == "default":
            return result
        low_rank, sparse = framed_like(self, X, (result.low_rank, result.sparse))
        return FramedResult(low_rank, sparse, result._stats)

    def _begin(self, n_features: int, dtype: np.dtype) -> None:
        self._seed, self._last_axes = check_seed(getattr(self, "random_state", 0)), None
        super()._begin(n_features, dtype)

    def _check_stream(self, n_features: int, dtype: np.dtype) -> None:
        self._check_rank(n_features)
        self._check_options(n_features)

    def _check_rank(self, n_features: int) -> None:
        if check_count("n_components", self.n_components) > n_features:
            raise InputError(
                f"The rank (n_components={self.n_components}) is above the data's width "
                f"(n_features={n_features}). Choose a smaller rank."
            )

    def _unused_error(self) -> Exception:
        from sklearn.exceptions import NotFittedError

        error: Exception = NotFittedError(f"This {type(self).__name__} has seen no samples yet.")
        return error

    def _new_output(self, n_rows: int, n_features: int, dtype: np.dtype, **context: Any) -> Any:
        """A result; or, given `block_rows`, room for one block's results that nobody will read."""
        if "block_rows" not in context:
            return TrackResult.empty(n_rows, n_features, dtype)
        width = 0 if self._can_skip_cells else n_features
        return _Unread(TrackResult.empty(context["block_rows"], width, dtype))

    def _hold(self, X: Array, output: TrackResult) -> None:
        output.low_rank[:] = X[:, : output.low_rank.shape[1]]
        output._stats[:] = np.nan, np.nan, np.nan, self.n_components or 1, 0

    def _advance(self, X: Array, output: TrackResult, learn: bool) -> None:
        self._step(X, output.low_rank, output.sparse, output._stats, learn)

    def _advance_row(self, x: Array, learn: bool, **context: Any) -> TrackResult:
        low_rank, sparse, stats = np.empty_like(x), np.zeros(len(x), x.dtype), np.empty(N_STATS)
        self._step(x[None], low_rank[None], sparse[None], stats[None], learn)
        return TrackResult(low_rank, sparse, stats)

    def _end_warmup(self, rows: Array) -> None:
        super()._end_warmup(rows)
        self._rotation = steady_rotation(polar(self._factors()[0]), rows) if len(rows) else None

    def _summary(self) -> dict[str, Any]:
        loadings, covariance = self._factors()
        rotates = self._rotation is not None and len(self._rotation) == len(loadings)
        return {
            "mean": self._mean(),
            "loadings": loadings,
            "covariance": covariance,
            "rotation": self._rotation if rotates else None,
            "last_axes": self._last_axes,
            "output": output_container(self),
        }

    def _rebuild(self, summary: dict[str, Any]) -> None:
        components = polar(summary["loadings"])
        if summary["rotation"] is not None:
            components = summary["rotation"] @ components
        self._state, self._last_axes = self._rebuild_state(summary), summary.get("last_axes")
        if summary.get("output", "default") != "default":
            self._sklearn_output_config = {"transform": summary["output"]}
        self._rotation = aligning_rotation(polar(self._factors()[0]), components)


class _Unread:
    """Gives the same room to every block of rows."""

    def __init__(self, room: TrackResult) -> None:
        self._room = room

    def __getitem__(self, rows: slice) -> TrackResult:
        return self._room[: rows.stop - rows.start]
