"""The RobustPCA estimator."""

from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from driftspan._frames import framed_like
from driftspan._rows import Rows, names_of, set_names
from driftspan._types import Array
from driftspan.batch._factors import CellTest, Factors
from driftspan.batch._table_fit import TableFit, fit_table, repair
from driftspan.errors import InputError, check_count, check_number, check_seed
from driftspan.model import Model
from driftspan.state import storable


class Decomposition(NamedTuple):
    """A table split into what was expected and what was not.

    Attributes
    ----------
    low_rank : array of shape (n_samples, n_features)
        Each row's projection on the components, made without its rejected cells.
    sparse : the same shape
        `X - low_rank` on rejected cells, and exactly 0 elsewhere and on missing cells.
    filled : the same shape
        X with each gap filled from the row's kept cells, by more directions than `low_rank` has.
    score : array of shape (n_samples,)
        Both distances against their usual sizes: about 1 for an ordinary row, and higher for an
        outlying one.
    distance_off : the distance from `low_rank` over the observed cells, in the data's units.
    distance_in : the Mahalanobis distance from the centre, inside the subspace.
    """

    low_rank: Any
    sparse: Any
    filled: Any
    score: Array
    distance_off: Array
    distance_in: Array


@storable("batch.RobustPCA")
class RobustPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, Model):
    """The PCA that a table would have without its gross cells, gross rows and gaps.

    A rich Gaussian model finds the errors and fills in the gaps; the components are those of
    ordinary PCA on the result, in the data's units. The order of the rows does not matter. Time is
    linear in the rows, and memory is a few copies of the table.

    Parameters
    ----------
    n_components : int, float in (0, 1) or None
        The rank, or the share of the cleaned table's variance to explain. None chooses the rank.
    whiten : bool
        Whether `transform` scales each component to unit variance.
    random_state : int, RandomState or None
        Chooses the rows of a long table that the errors' model is fitted to.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features_in_), strongest first
    mean_, explained_variance_, explained_variance_ratio_, singular_values_ : arrays
        As in scikit-learn's PCA, of the cleaned table.
    noise_variance_ : float
        The mean variance of the remaining directions.
    n_components_, n_features_in_, n_samples_ : int

    Examples
    --------
    >>> import driftspan as ds
    >>> stream = ds.datasets.make_stream(500, 40, 3, outlier_cells=0.1, missing=0.2)
    >>> pca = ds.RobustPCA().fit(stream.X)
    >>> pca.n_components_
    3
    >>> ds.metrics.subspace_error(pca.components_, stream.basis_at(0)) < 0.02
    True
    """

    _fit: TableFit
    _transient = ("_fit",)
    _summary_shapes: ClassVar[dict[str, str]] = {
        "components": "rank n_features",
        "variances": "rank",
        "events": "ends n_features",
        "factor_loadings": "n_factors n_features",
        **dict.fromkeys(("columns", "mean", "centre", "unit", "low", "high"), "n_features"),
        **dict.fromkeys(("tolerance", "factor_mean", "factor_noise", "inflation"), "n_features"),
    }

    def __init__(
        self, n_components: float | None = None, *, whiten: bool = False, random_state: Any = 0
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the rows of X, (n_samples, n_features). NaN is missing."""
        rows = _real_rows(X)
        self._check_size(rows)
        fit = fit_table(rows.whole(), self.n_components, check_seed(self.random_state))
        self._adopt(fit, rows.dtype, rows.n_rows, rows.names)
        return self

    def transform(self, X: Any) -> Array:
        """The rows' coefficients, (n_samples, n_components_), without their rejected cells."""
        rows = self._checked_rows(X)
        coefficients = np.empty((rows.n_rows, self.n_components_), rows.dtype)
        for span, block in rows.blocks(np.dtype(float)):
            coefficients[span] = self._coefficients(repair(self._fit, block)[0]) / self._unit()
        return coefficients

    def inverse_transform(self, X: Any) -> Array:
        """The samples that have these coefficients."""
        check_is_fitted(self)
        coefficients = np.asarray(X)
        if coefficients.shape[-1:] != (self.n_components_,):
            raise InputError(
                f"Expected {self.n_components_} coefficients per row; "
                f"got shape {coefficients.shape}."
            )
        scaled = self.components_ * np.reshape(self._unit(), (-1, 1)).astype(self.mean_.dtype)
        return np.asarray(coefficients @ scaled + self.mean_)

    def decompose(self, X: Any) -> Decomposition:
        """Split the rows of X, whether or not they took part in the fit."""
        rows, fit = self._checked_rows(X), self._fit
        low_rank, sparse, filled = np.empty((3, rows.n_rows, rows.n_features), rows.dtype)
        off, inside = np.empty((2, rows.n_rows))
        n_seen = np.empty(rows.n_rows)
        for span, block in rows.blocks(np.dtype(float)):
            cleaned, kept = repair(fit, block)
            coefficients, seen = self._coefficients(cleaned), ~np.isnan(block)
            low_rank[span] = expected = coefficients @ fit.components + fit.mean
            residuals = np.where(seen, block - expected, 0)
            sparse[span], filled[span] = (
                np.where(kept, 0, residuals),
                np.where(seen, block, cleaned),
            )
            with np.errstate(over="ignore"):
                off[span], n_seen[span] = np.linalg.norm(residuals, axis=1), seen.sum(axis=1)
            inside[span] = np.linalg.norm(coefficients / self._deviations(), axis=1)
        noise = max(np.sqrt(self.noise_variance_), 1e-7 * self._deviations()[0])
        score = np.hypot(off / noise, inside) / np.sqrt(np.maximum(n_seen, 1))
        low_rank, sparse, filled = framed_like(self, X, (low_rank, sparse, filled))
        return Decomposition(low_rank, sparse, filled, score, off, inside)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _coefficients(self, cleaned: Array) -> Array:
        return np.asarray((cleaned - self._fit.mean) @ self._fit.components.T)

    def _deviations(self) -> Array:
        variances = self._fit.variances
        return np.asarray(np.sqrt(np.maximum(variances, 1e-14 * variances[0] + 1e-300)))

    def _unit(self) -> Array:
        return self._deviations() if self.whiten else np.ones(1)

    def _check_size(self, rows: Rows) -> None:
        if rows.n_rows < 2:
            raise InputError(f"Found {rows.n_rows} sample(s), while RobustPCA needs at least 2.")
        if isinstance(self.n_components, Integral):
            if check_count("n_components", self.n_components) > min(rows.n_rows, rows.n_features):
                raise InputError(
                    f"The rank (n_components={self.n_components}) is above the data's size "
                    f"(n_samples={rows.n_rows}, n_features={rows.n_features})."
                )
        elif self.n_components is not None:
            check_number("n_components, unless a whole number,", self.n_components, 0, 1)

    def _checked_rows(self, X: Any) -> Rows:
        check_is_fitted(self)
        rows = _real_rows(X)
        rows.check_columns(self.n_features_in_, names_of(self), "RobustPCA")
        return rows

    def _adopt(self, fit: TableFit, dtype: Any, n_rows: int, names: list[str] | None) -> None:
        self._fit, self.n_samples_ = fit, n_rows
        self.n_components_, self.n_features_in_ = rank, n_features = fit.components.shape
        self._n_features_out = rank
        self.components_, self.mean_ = fit.components.astype(dtype), fit.mean.astype(dtype)
        self.explained_variance_ = fit.variances.astype(dtype)
        self.explained_variance_ratio_ = (fit.variances / (fit.total_variance or 1)).astype(dtype)
        self.singular_values_ = np.sqrt(fit.variances * (n_rows - 1)).astype(dtype)
        left = max(fit.total_variance - float(fit.variances.sum()), 0.0)
        self.noise_variance_ = left / max(n_features - rank, 1)
        set_names(self, names)

    def _summary(self) -> dict[str, Any]:
        if not hasattr(self, "components_"):
            return {}
        summary, test = self._fit._asdict(), self._fit.test
        del summary["test"]
        return summary | {
            **{f"factor_{name}": value for name, value in test.factors._asdict().items()},
            "inflation": test.inflation,
            "outlier_share": test.outlier_share,
            "dtype": self.mean_.dtype.name,
            "n_rows": self.n_samples_,
            "columns": names_of(self),
        }

    def _rebuild(self, summary: dict[str, Any]) -> None:
        if summary:
            factors = Factors(*(summary[f"factor_{name}"] for name in Factors._fields))
            test = CellTest(factors, summary["inflation"], summary["outlier_share"])
            fit = TableFit(**{name: summary.get(name, test) for name in TableFit._fields})
            self._adopt(fit, summary["dtype"], summary["n_rows"], summary["columns"])


def _real_rows(X: Any) -> Rows:
    rows = Rows(X, least_block_rows=256)
    if rows.dtype.kind == "c":
        raise InputError("Complex data not supported by RobustPCA. Use RobustTracker or L1PCA.")
    return rows
