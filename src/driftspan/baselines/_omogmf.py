"""OMoGMF: a low-rank background under a mixture of Gaussian errors."""

from typing import Any, NamedTuple

import numpy as np

from driftspan._matrices import polar
from driftspan._types import Array
from driftspan.baselines._base import Baseline, sample_size, sampling_key
from driftspan.baselines._recursive import lower_triangles, new_tiles, regress_features
from driftspan.errors import check_count, check_number
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.observed import gather, least_squares, new_packed, pack, scatter
from driftspan.kernels.wide import combine
from driftspan.state import snapshot_part, storable
from driftspan.trackers._double import first_basis, gauge_of, without_gaps
from driftspan.trackers._gauge import Gauge, assess, mean_power

# The authors' constants, which assume values between 0 and 1.
_ROUNDS, _RIDGE, _LEAST_WEIGHT, _VARIANCE_CREEP = 3, 1e-4, 1e-3, 1e-6
_MIXTURE_MEMORY_ROWS = 50
_START_ROUNDS, _START_PENALTY, _START_GROWTH, _START_TRUST = 50, 0.01, 1.5, 0.02
_TINY = 1e-30

_SCALARS = np.dtype(
    [("forgetting", np.float64), ("n_sampled", np.int64), ("key", np.int64), ("started", np.int64)]
)


@snapshot_part
class OmogmfState(NamedTuple):
    basis: Array  # not orthonormal
    inverses: Array
    shares: Array  # the mixture; its first Gaussian is the foreground
    variances: Array
    last_coefficients: Array
    gauge: Gauge
    scalars: Array


@storable("baselines.OMoGMF")
class OMoGMF(Baseline):
    """Online mixture-of-Gaussians matrix factorisation (Yong, Meng, Zuo and Zhang, 2018).

    Takes gaps, and resists outlying cells. Its constants assume values between 0 and 1. Time per
    row and memory are O(rank² · n_features). **Its authors report patent applications.**

    Parameters
    ----------
    n_components : int
        The rank. The authors use 2 for video.
    n_gaussians : int
        The size of the mixture. Cells that the initially widest one explains best are rejected.
    forgetting : float in (0, 1]
        The weight that the basis's past keeps at each row.
    subsample : float in (0, 1]
        The share of each row's cells that is fitted and learnt (down to 0.01 for video).
    warmup : int
        Start from an L1 factorisation of this many rows.
    random_state : int, RandomState or None
    """

    _state: OmogmfState
    _takes_missing = True
    _own_arrays = ("inverses", "shares", "variances")
    _least_warmup = 1

    def __init__(
        self,
        n_components: int = 1,
        *,
        n_gaussians: int = 3,
        forgetting: float = 0.99,
        subsample: float = 1.0,
        warmup: int = 50,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_gaussians = n_gaussians
        self.forgetting = forgetting
        self.subsample = subsample
        self.warmup = warmup
        self.random_state = random_state

    def _check_options(self, n_features: int) -> None:
        check_count("n_gaussians", self.n_gaussians, 2)
        check_number("forgetting", self.forgetting, 0, 1, "(]")
        check_number("subsample", self.subsample, 0, 1, "(]")

    def _start(self, rows: Array) -> OmogmfState:
        rank, n_features = self.n_components, rows.shape[1]
        present, filled = np.isfinite(rows), without_gaps(rows)
        start = first_basis(rows, rank, random_state=self._seed)
        coefficients, basis = _factorise_l1(filled, present, start)
        errors = (filled - coefficients @ basis) * present
        weighted = present / (np.abs(errors) + _LEAST_WEIGHT)
        products = (coefficients[:, :, None] * coefficients[:, None]).reshape(len(rows), -1)
        correlations = (weighted.T @ products).reshape(n_features, rank, rank)
        ridge = _LEAST_WEIGHT + 1e-14 * correlations.max()
        variance = max(errors[present].var() if present.any() else 0, _TINY)
        n_sampled = sample_size(self.subsample, rank, n_features)
        return OmogmfState(
            basis=basis,
            inverses=lower_triangles(
                _START_TRUST * np.linalg.inv(correlations + ridge * np.eye(rank))
            ),
            shares=np.full(self.n_gaussians, 1 / self.n_gaussians),
            variances=50 * 0.05 ** np.arange(1, self.n_gaussians + 1) * variance,
            last_coefficients=np.zeros(rank),
            gauge=gauge_of(np.where(present, filled, coefficients @ basis), basis),
            scalars=np.array([(self.forgetting, n_sampled, sampling_key(self._seed), 0)], _SCALARS),
        )

    def _blank_state(self, rank: int) -> OmogmfState:
        return self._start(np.eye(rank, self.n_features_in_))

    def _step_double(
        self, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
    ) -> None:
        _step_rows(self._state, X, low_rank, sparse, stats, learn)


def _factorise_l1(rows: Array, present: Array, basis: Array) -> tuple[Array, Array]:
    """Coefficients and an orthonormal basis of least L1 error, by an augmented Lagrangian."""
    coefficients = rows @ basis.T
    fitted, dual, cut = coefficients @ basis, np.zeros_like(rows), 1 / _START_PENALTY
    for _ in range(_START_ROUNDS):
        # In place, since the rows may be video frames: `dual` becomes the rows less their outliers.
        dual += rows
        dual -= fitted
        np.clip(dual, -cut, cut, out=dual)
        dual *= present
        dual += fitted
        # A trace of the old basis fills any direction that the rows leave open.
        moved = (dual @ basis.T).T @ dual
        basis = polar(moved + (1e-12 * np.abs(moved).max() + _TINY) * basis)
        coefficients = dual @ basis.T
        np.matmul(coefficients, basis, out=fitted)
        dual -= fitted
        dual /= _START_GROWTH
        cut /= _START_GROWTH
    return coefficients, np.ascontiguousarray(basis)


@kernel
def _step_rows(
    state: OmogmfState, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
) -> None:
    basis, inverses, gauge, scalars = state.basis, state.inverses, state.gauge, state.scalars[0]
    (rank, n_features), n_sampled = basis.shape, scalars.n_sampled
    packed, tiles = new_packed(basis, n_sampled), new_tiles(basis)
    coefficients, weights = packed.coefficients, packed.weights
    work, residuals = np.empty((rank + 1, rank)), np.empty(n_sampled)
    packed_inverses = np.empty((len(inverses), n_sampled))
    memberships = np.empty((len(state.shares), n_sampled))
    for row in range(len(X)):
        x, fitted = X[row], low_rank[row]
        count = pack(x, basis, scalars.key + gauge.scalars[0].n_learnt, packed)
        design, values = basis if count == n_features else packed.design, packed.values[:count]
        errors = residuals[: len(values)]
        for k in range(rank):
            coefficients[k] = state.last_coefficients[k]
        if not scalars.started:
            for j in range(len(values)):
                weights[j] = 1.0
            least_squares(design, values, _RIDGE, packed)
        for _ in range(_ROUNDS):
            _find_errors(coefficients, design, values, errors)
            _expect(state, errors, memberships, weights, packed.scratch)
            least_squares(design, values, _RIDGE, packed)
        combine(coefficients, basis, fitted)
        _reject(state, x, fitted, sparse[row])
        if not assess(gauge, x, fitted, coefficients, sparse[row], stats[row], learn, work):
            continue

        scalars.started = 1
        for k in range(rank):
            state.last_coefficients[k] = coefficients[k]
        _find_errors(coefficients, design, values, errors)
        _maximise(state, errors, memberships)
        cells, whole = packed.cells[: len(values)], len(values) == n_features
        if not whole:
            gather(inverses, cells, packed_inverses)
        regress_features(
            design, inverses if whole else packed_inverses, coefficients, errors, weights,
            scalars.forgetting, mean_power(gauge) * _mean_weight(state), tiles,
        )  # fmt: skip
        if not whole:
            scatter(packed_inverses, cells, inverses)
            scatter(design, cells, basis)


@nonallocating
def _find_errors(coefficients: Array, design: Array, values: Array, errors: Array) -> None:
    combine(coefficients, design, errors)
    for j in range(len(errors)):
        errors[j] = values[j] - errors[j]


@nonallocating
def _log_density(state: OmogmfState, gaussian: int) -> tuple[float, float]:
    """a and b, where share · density = exp(a − b · error²) up to a common factor."""
    variance = state.variances[gaussian]
    return np.log(state.shares[gaussian] / np.sqrt(variance) + 1e-300), 0.5 / variance


@nonallocating
def _mean_weight(state: OmogmfState) -> float:
    total = _LEAST_WEIGHT
    for k in range(len(state.shares)):
        total += 0.5 * state.shares[k] / state.variances[k]
    return total


@nonallocating
def _decay(exponent: float) -> float:
    """exp(−exponent) to 11 digits, and 0 below e⁻⁴⁰. Unlike `np.exp`, it vectorises."""
    small = -min(exponent, 40.0) / 256
    value = 1.0
    for order in range(8, 0, -1):
        value = 1 + value * small * (1 / order)
    for _ in range(8):
        value *= value
    return value if exponent < 40 else 0.0


@nonallocating
def _expect(
    state: OmogmfState, errors: Array, memberships: Array, weights: Array, scratch: Array
) -> None:
    """Each cell's share in each Gaussian, and from them its weight in the fit."""
    n_cells, peaks, totals = len(errors), weights, scratch
    for j in range(n_cells):
        peaks[j], totals[j] = -np.inf, 0.0
    for k in range(len(memberships)):
        height, sharpness = _log_density(state, k)
        for j in range(n_cells):
            memberships[k, j] = height - sharpness * errors[j] ** 2
            peaks[j] = max(peaks[j], memberships[k, j])
    for k in range(len(memberships)):
        for j in range(n_cells):
            memberships[k, j] = _decay(peaks[j] - memberships[k, j])
            totals[j] += memberships[k, j]
    for j in range(n_cells):
        weights[j], totals[j] = _LEAST_WEIGHT, 1 / totals[j]
    for k in range(len(memberships)):
        sharpness = 0.5 / state.variances[k]
        for j in range(n_cells):
            memberships[k, j] *= totals[j]
            weights[j] += sharpness * memberships[k, j]


@nonallocating
def _maximise(state: OmogmfState, errors: Array, memberships: Array) -> None:
    """Update the mixture, whose past counts as a fixed number of cells."""
    memory = _MIXTURE_MEMORY_ROWS * state.basis.shape[1]
    for k in range(len(memberships)):
        count = memory * state.shares[k] + _TINY
        energy = count * state.variances[k]
        for j in range(len(errors)):
            count += memberships[k, j]
            energy += memberships[k, j] * errors[j] ** 2
        state.variances[k] = energy / count + _VARIANCE_CREEP
        state.shares[k] = count / (memory + len(errors))


@nonallocating
def _reject(state: OmogmfState, x: Array, fitted: Array, sparse: Array) -> None:
    """Reject the cells that the first Gaussian explains better than any other."""
    own_height, own_sharpness = _log_density(state, 0)
    for j in range(len(x)):
        sparse[j] = x[j] - fitted[j]
    for k in range(1, len(state.shares)):
        height, sharpness = _log_density(state, k)
        for j in range(len(x)):
            lead = own_height - height + (sharpness - own_sharpness) * sparse[j] ** 2
            sparse[j] = sparse[j] if lead > 0 else 0.0
