"""The L1PCA estimator."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from driftspan._matrices import double, gaussian, polar
from driftspan._rows import Rows, names_of, set_names
from driftspan._types import Array
from driftspan.batch._exact import exact_bits
from driftspan.batch._l1_search import best_start
from driftspan.errors import InputError, check_choice, check_count, check_seed
from driftspan.kernels.l1 import (
    Problem,
    distance_floor,
    evaluate,
    flip_bits,
    iterate_phases,
    new_problem,
    phases,
    reweigh,
    singular_bits,
)
from driftspan.model import Model
from driftspan.state import storable

# With more samples than this, all bits move at once before they are flipped one by one.
_MANY_SAMPLES = 200
# With more than this they only ever move at once: each single flip costs a pass over the samples.
_LONG_TABLE, _LONG_TABLE_ROUNDS = 2000, 30
_MOST_REWEIGHTINGS, _WEIGHT_TOLERANCE = 100, 1e-3


@storable("batch.L1PCA")
class L1PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, Model):
    """The orthonormal components that maximise the sum of absolute coefficients, Σ|X Qᴴ|.

    Outlying rows pull on them less than on ordinary PCA's. The data is not centred and may have
    no missing values.

    Parameters
    ----------
    n_components : int
    solver : "bitflip" or "exact"
        Bit flipping finds a local optimum from each start. On complex data, and beyond 2,000
        samples, all bits move at once. The exact solver takes real data, and refuses at once a
        size that it cannot finish.
    reweight : bool
        Weight each sample by 1/distance and solve again until the weights settle (L1-IRW).
    n_init : int
        Starts for bit flipping: the signs of the singular vectors, then random ones.
    random_state : int, RandomState or None

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
    objective_ : float
        Σ|X Qᴴ| on the training data, unweighted.
    weights_ : array of shape (n_samples,)
        The samples' final weights, which sum to 1.
    """

    _summary_shapes: ClassVar[dict[str, str]] = {"components": "rank width", "columns": "width"}

    def __init__(
        self,
        n_components: int = 1,
        *,
        solver: str = "bitflip",
        reweight: bool = False,
        n_init: int = 10,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.reweight = reweight
        self.n_init = n_init
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the rows of X, (n_samples, n_features)."""
        rows = Rows(X)
        self._check(rows)
        data = np.vstack([block for _, block in rows.blocks(double(rows.dtype))])
        samples, patterns = _own_coordinates(data)
        problem = self._solved(samples, patterns)
        for _ in range(_MOST_REWEIGHTINGS if self.reweight else 0):
            if reweigh(problem, np.inf, distance_floor(rows.dtype)) < _WEIGHT_TOLERANCE:
                break
            self._improve(problem, samples)

        components = polar(problem.weighted @ data)
        summary = {
            "components": components.astype(rows.dtype),
            "objective": float(np.abs(data @ components.conj().T).sum()),
            "weights": problem.weights / (problem.weights.sum() or 1),
            "columns": rows.names,
        }
        self._rebuild(summary)
        return self

    def transform(self, X: Any) -> Array:
        """The rows' coefficients, (n_samples, n_components)."""
        check_is_fitted(self)
        rows = Rows(X)
        rows.check_columns(self.n_features_in_, getattr(self, "feature_names_in_", None), "L1PCA")
        rows.check_finite(rows.dtype, "L1PCA")
        axes = self.components_.conj().T
        coefficients = np.empty((rows.n_rows, axes.shape[1]), np.result_type(rows.dtype, axes))
        for span, block in rows.blocks(rows.dtype):
            coefficients[span] = block @ axes
        return coefficients

    def inverse_transform(self, X: Any) -> Array:
        """The samples that have these coefficients."""
        check_is_fitted(self)
        samples: Array = np.asarray(X) @ self.components_
        return samples

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _summary(self) -> dict[str, Any]:
        if not hasattr(self, "components_"):
            return {}
        return {
            "components": self.components_,
            "objective": self.objective_,
            "weights": self.weights_,
            "columns": names_of(self),
        }

    def _rebuild(self, summary: dict[str, Any]) -> None:
        if summary:
            self.components_: Array = summary["components"]
            self.objective_, self.weights_ = summary["objective"], summary["weights"]
            self.n_components_, self.n_features_in_ = self.components_.shape
            self.mean_ = np.zeros_like(self.components_[0])
            self._n_features_out = self.n_components_
            set_names(self, summary["columns"])

    def _check(self, rows: Rows) -> None:
        check_count("n_init", self.n_init)
        if check_count("n_components", self.n_components) > min(rows.n_rows, rows.n_features):
            raise InputError(
                f"The rank (n_components={self.n_components}) is above the data's size "
                f"(n_samples={rows.n_rows}, n_features={rows.n_features})."
            )
        exact = check_choice("solver", self.solver, ("bitflip", "exact")) == "exact"
        if exact and rows.dtype.kind == "c":
            raise InputError('The exact solver takes real data only. Use solver="bitflip".')
        rows.check_finite(rows.dtype, "L1PCA")

    def _solved(self, samples: Array, patterns: Array) -> Problem:
        """The best of all starts, with every sample at weight 1."""
        n_samples, dimension = samples.shape
        # The Gram matrix of many samples is far larger than its factor.
        gram = samples.T.copy() if n_samples > dimension else samples @ samples.conj().T
        norms = np.sum(np.abs(samples) ** 2, axis=1)
        bits = singular_bits(patterns, self.n_components)
        problem = new_problem(gram, norms, np.ones(n_samples), bits)
        rng = np.random.default_rng(check_seed(self.random_state))
        if n_samples > _LONG_TABLE and self.solver == "bitflip" and samples.any():
            starts = gaussian(rng, (self.n_init, len(bits), dimension), bits.dtype)
            starts[0] = np.eye(len(bits), dimension)
            bits[:] = phases(best_start(samples, starts) @ samples.conj().T)
            self._improve(problem, samples)
            return problem
        best, best_bits = self._improve(problem, samples), bits.copy()
        for _ in range(self.n_init - 1 if self.solver == "bitflip" else 0):
            bits[:] = phases(gaussian(rng, (len(bits), dimension), bits.dtype) @ samples.conj().T)
            if (objective := self._improve(problem, samples)) > best * (1 + 1e-12):
                best, best_bits = objective, bits.copy()
        bits[:] = best_bits
        evaluate(problem)
        return problem

    def _improve(self, problem: Problem, samples: Array) -> float:
        """Solve for the present weights, from the present bits."""
        if self.solver == "exact":
            problem.bits[:] = exact_bits(samples * problem.weights[:, None], self.n_components)
            return evaluate(problem)[0]
        if len(samples) > _LONG_TABLE:
            return iterate_phases(problem, 1e-7, _LONG_TABLE_ROUNDS)
        if samples.dtype.kind == "c":
            return iterate_phases(problem, 1e-10, 1000)
        if len(samples) > _MANY_SAMPLES:
            iterate_phases(problem, 1e-12, 1000)
        return flip_bits(problem, 0, len(samples))


def _own_coordinates(data: Array) -> tuple[Array, Array]:
    """The samples in an orthonormal basis of their span, and the left singular vectors."""
    if len(data) > max(_LONG_TABLE, 4 * data.shape[1]):
        # Only the axes are needed, and the Gram matrix gives them in one pass.
        unit = data / (np.abs(data).max() or 1)
        samples = unit @ np.linalg.eigh(unit.conj().T @ unit)[1][:, ::-1]
        return samples, samples
    patterns, sizes, _ = np.linalg.svd(data, full_matrices=False)
    dimension = max(1, int(np.count_nonzero(sizes > 1e-13 * sizes[0])))
    return patterns[:, :dimension] * (sizes[:dimension] / (sizes[0] or 1)), patterns
