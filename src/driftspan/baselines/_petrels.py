"""PETRELS: recursive least squares for each feature, from rows with gaps."""

from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.baselines._base import Baseline
from driftspan.baselines._recursive import lower_triangles, new_tiles, regress_features
from driftspan.errors import check_number
from driftspan.kernels.jit import kernel
from driftspan.kernels.observed import least_squares, new_packed, pack
from driftspan.kernels.wide import abs2, combine
from driftspan.state import snapshot_part, storable
from driftspan.trackers._double import check_start, first_basis, gauge_of
from driftspan.trackers._gauge import Gauge, assess, mean_power

_FIRST_CORRELATION = 0.01


@snapshot_part
class PetrelsState(NamedTuple):
    basis: Array  # not orthonormal
    inverses: Array
    gauge: Gauge
    forgetting: float


@storable("baselines.PETRELS")
class PETRELS(Baseline):
    """Parallel subspace estimation and tracking by recursive least squares (Chi et al., 2013).

    Takes gaps and complex data, and does not resist outliers. Time per row and memory are
    O(rank² · n_features).

    Parameters
    ----------
    n_components : int
        The rank.
    forgetting : float in (0, 1]
        The weight that the past keeps at each row.
    warmup : int
        Start from the uncentred PCA of this many rows; with 0, from a random basis.
    init : array of shape (n_components, n_features), optional
        The starting basis, in place of either.
    random_state : int, RandomState or None
    """

    _state: PetrelsState
    _takes_missing = True
    _takes_complex = True
    _own_arrays = ("inverses",)

    def __init__(
        self,
        n_components: int = 1,
        *,
        forgetting: float = 0.98,
        warmup: int = 0,
        init: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.forgetting = forgetting
        self.warmup = warmup
        self.init = init
        self.random_state = random_state

    def _check_options(self, n_features: int) -> None:
        check_number("forgetting", self.forgetting, 0, 1, "(]")
        check_start(self.init, (self.n_components, n_features))

    def _start(self, rows: Array) -> PetrelsState:
        basis = first_basis(rows, self.n_components, self.init, self._seed)
        gauge = gauge_of(rows, basis)
        correlation = len(rows) * gauge.covariance.conj() + _FIRST_CORRELATION * np.eye(len(basis))
        inverses = lower_triangles(np.linalg.pinv(correlation, hermitian=True)[None])
        return PetrelsState(basis, inverses.repeat(rows.shape[1], 1), gauge, float(self.forgetting))

    def _step_double(
        self, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
    ) -> None:
        _step_rows(self._state, X, low_rank, sparse, stats, learn)


@kernel
def _step_rows(
    state: PetrelsState, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
) -> None:
    basis, inverses, gauge, forgetting = state
    rank, n_features = basis.shape
    packed, tiles = new_packed(basis, n_features), new_tiles(basis)
    coefficients, errors = packed.coefficients, packed.scratch
    work, present = np.empty((rank + 1, rank), X.dtype), np.empty(n_features)
    for row in range(len(X)):
        x, fitted = X[row], low_rank[row]
        count = pack(x, basis, 0, packed)
        design, values = basis if count == n_features else packed.design, packed.values[:count]
        least_squares(design, values, 0.0, packed)
        combine(coefficients, basis, fitted)
        if assess(gauge, x, fitted, coefficients, sparse[row], stats[row], learn, work):
            for j in range(n_features):
                error = x[j] - fitted[j]
                finite = abs2(error) < np.inf
                errors[j], present[j] = error if finite else 0, finite
            power = mean_power(gauge)
            regress_features(
                basis, inverses, coefficients, errors, present, forgetting, power, tiles
            )
