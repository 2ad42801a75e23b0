"""FAPI: a power iteration on the running covariance, in time linear in the width."""

from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.baselines._base import Baseline
from driftspan.baselines._recursive import LARGEST_GAIN
from driftspan.errors import check_number
from driftspan.kernels.geodesic import keep_orthonormal
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.observed import squared_norm
from driftspan.kernels.wide import add_outer, combine, project
from driftspan.state import snapshot_part, storable
from driftspan.trackers._double import check_start, first_basis, gauge_of
from driftspan.trackers._gauge import Gauge, assess, mean_power
from driftspan.trackers._result import DISTANCE_OFF


@snapshot_part
class FapiState(NamedTuple):
    basis: Array
    inverse: Array  # Z in the paper; not Hermitian
    gauge: Gauge
    forgetting: float


@storable("baselines.FAPI")
class FAPI(Baseline):
    """Fast approximated power iteration (Badeau, David and Richard, 2005).

    Takes complex data but no gaps, and does not resist outliers. A row costs
    O(rank · n_features).

    Parameters
    ----------
    n_components : int
        The rank.
    forgetting : float in (0, 1]
        The weight that the past keeps at each row.
    warmup : int
        Start from the uncentred PCA of this many rows; with 0, from a random basis.
    init : array of shape (n_components, n_features), optional
        The starting basis, in place of either. The authors use `np.eye(rank, n_features)`.
    random_state : int, RandomState or None
    """

    _state: FapiState
    _takes_complex = True
    _own_arrays = ("inverse",)

    def __init__(
        self,
        n_components: int = 1,
        *,
        forgetting: float = 0.99,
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

    def _start(self, rows: Array) -> FapiState:
        basis = first_basis(rows, self.n_components, self.init, self._seed)
        gauge = gauge_of(rows, basis)
        inverse = np.linalg.pinv(len(rows) * gauge.covariance + np.eye(len(basis)), hermitian=True)
        return FapiState(basis, np.ascontiguousarray(inverse), gauge, float(self.forgetting))

    def _step_double(
        self, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
    ) -> None:
        _step_rows(self._state, X, low_rank, sparse, stats, learn)


@kernel
def _step_rows(
    state: FapiState, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
) -> None:
    rank, n_features = state.basis.shape
    work, short = np.empty((rank + 1, rank), X.dtype), np.empty((4, rank), X.dtype)
    coefficients, correction = np.empty(rank, X.dtype), np.empty(n_features, X.dtype)
    for row in range(len(X)):
        x, fitted = X[row], low_rank[row]
        project(state.basis, x, coefficients)
        combine(coefficients, state.basis, fitted)
        if assess(state.gauge, x, fitted, coefficients, sparse[row], stats[row], learn, work):
            _learn(state, x, coefficients, stats[row, DISTANCE_OFF] ** 2, short, correction)


@nonallocating
def _learn(
    state: FapiState, x: Array, y: Array, misfit: float, short: Array, correction: Array
) -> None:
    """The paper's exponential-window update, in its notation."""
    basis, Z, gauge, forgetting = state
    g, y_turned, h_turned, f = short[0], short[1], short[2], short[3]
    rank, zero = len(y), Z.dtype.type(0)

    trace, denominator = 0.0, zero
    for k in range(rank):
        trace += abs(Z[k, k].real)
        g[k] = zero
        for m in range(rank):
            g[k] += Z[k, m] * y[m]
        denominator += np.conj(y[k]) * g[k]
    growth = min(1 / forgetting, LARGEST_GAIN / (trace * mean_power(gauge)))
    reciprocal = 1 / (1 / growth + denominator)
    for k in range(rank):
        g[k] *= reciprocal

    gain = squared_norm(g)
    eta = 1 / np.sqrt(1 + misfit * gain)  # Equal to 1 − τ‖g‖², without the cancellation.
    tau = misfit * eta * eta / (1 + eta)
    for k in range(rank):
        y_turned[k] = eta * y[k] + tau * g[k]
    overlap = zero
    for k in range(rank):
        h_turned[k] = f[k] = zero
        for m in range(rank):
            h_turned[k] += np.conj(Z[m, k]) * y_turned[m]
            f[k] += Z[k, m] * g[m]
        overlap += np.conj(h_turned[k]) * g[k]
    for k in range(rank):
        f[k] = tau / eta * (f[k] - overlap * g[k])
        for m in range(rank):
            Z[k, m] = growth * (Z[k, m] - g[k] * np.conj(h_turned[m]) + f[k] * np.conj(g[m]))

    combine(y_turned, basis, correction)
    for j in range(len(x)):
        correction[j] = eta * x[j] - correction[j]
    for k in range(rank):
        g[k] = np.conj(g[k])
    add_outer(basis, g, correction)
    keep_orthonormal(basis, gauge.scalars[0].n_learnt)
