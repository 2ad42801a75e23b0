"""GRASTA: an L1 fit of each row, then a geodesic step of adaptive length."""

from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.baselines._base import Baseline, sample_size, sampling_key
from driftspan.errors import check_count, check_number
from driftspan.kernels.geodesic import keep_orthonormal, turn
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.linalg import cholesky_solve
from driftspan.kernels.observed import Packed, least_squares, new_packed, pack, squared_norm
from driftspan.kernels.regression import N_PROBES, REJECTION_CUT, median_level
from driftspan.kernels.wide import combine, project
from driftspan.state import snapshot_part, storable
from driftspan.trackers._double import check_start, first_basis, gauge_of
from driftspan.trackers._gauge import Gauge, assess
from driftspan.trackers._result import N_STATS

_PENALTY_GROWTH, _TOLERANCE = 1.8, 1e-6
_LEAST_COUNT, _MOST_COUNT, _TOP_LEVEL = 1.0, 15.0, 20
_TRAINING_PASSES, _TRAINING_MOST_COUNT, _TRAINING_ROUNDS = 10, 1e4, 20
_NEGLIGIBLE = 1e-20

_SCALARS = np.dtype(
    [
        ("angle", np.float64),  # 0 for the adaptive step
        ("min_rounds", np.int64),
        ("max_rounds", np.int64),
        ("n_sampled", np.int64),
        ("key", np.int64),
        ("most_count", np.float64),
        ("count", np.float64),  # μ in the paper
        ("level", np.int64),
        ("scale", np.float64),  # C in the paper; 0 until the first step
    ]
)


@snapshot_part
class GrastaState(NamedTuple):
    basis: Array
    last_direction: Array  # the two factors of the last gradient, each of length 1
    last_coefficients: Array
    gauge: Gauge
    scalars: Array


@storable("baselines.GRASTA")
class GRASTA(Baseline):
    """Grassmannian robust adaptive subspace tracking (He, Balzano and Lui, 2011).

    Takes gaps, and resists outlying cells. A row costs O(rank · sampled cells) for each round of
    its fit, plus O(rank · n_features).

    Parameters
    ----------
    n_components : int
        The rank.
    step : "adaptive" or float
        The authors' multi-level rule, or a constant angle in radians (0.01 for video).
    subsample : float in (0, 1]
        The share of each row's cells that is used (0.1 for video).
    min_rounds, max_rounds : int
        The rounds of the fit grow from one to the other as the adaptive step shrinks. A constant
        step keeps `min_rounds` (20 for video).
    warmup : int
        Train on this many rows first, in ten shuffled passes (100 for video).
    init : array of shape (n_components, n_features), optional
        The starting basis. By default the training rows' uncentred PCA, or else random.
    random_state : int, RandomState or None
    """

    _state: GrastaState
    _takes_missing = True
    _own_scalars = ("count", "level", "scale")

    def __init__(
        self,
        n_components: int = 1,
        *,
        step: str | float = "adaptive",
        subsample: float = 1.0,
        min_rounds: int = 5,
        max_rounds: int = 60,
        warmup: int = 0,
        init: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.step = step
        self.subsample = subsample
        self.min_rounds = min_rounds
        self.max_rounds = max_rounds
        self.warmup = warmup
        self.init = init
        self.random_state = random_state

    def _check_options(self, n_features: int) -> None:
        if self.step != "adaptive":
            check_number('step, unless "adaptive",', self.step, 0, np.pi / 2)
        check_number("subsample", self.subsample, 0, 1, "(]")
        check_count("max_rounds", self.max_rounds, check_count("min_rounds", self.min_rounds))
        check_start(self.init, (self.n_components, n_features))

    def _start(self, rows: Array) -> GrastaState:
        rank, n_features = self.n_components, rows.shape[1]
        basis = first_basis(rows, rank, self.init, self._seed)
        scalars = np.zeros(1, _SCALARS)
        scalars["n_sampled"] = sample_size(self.subsample, rank, n_features)
        scalars["key"], scalars["count"] = sampling_key(self._seed), _LEAST_COUNT
        adaptive = self.step == "adaptive"
        scalars["most_count"] = _MOST_COUNT if adaptive else _TRAINING_MOST_COUNT
        gauge = gauge_of(rows[:0], basis)
        state = GrastaState(basis, np.zeros(n_features), np.zeros(rank), gauge, scalars)

        scalars["min_rounds"] = scalars["max_rounds"] = _TRAINING_ROUNDS
        rng = np.random.default_rng(self._seed)
        (low_rank, sparse), stats = np.empty((2, *rows.shape)), np.empty((len(rows), N_STATS))
        for _ in range(_TRAINING_PASSES):
            shuffled = rng.permutation(rows).astype(float, copy=False)
            _step_rows(state, shuffled, low_rank, sparse, stats, True)

        scalars["min_rounds"], scalars["max_rounds"] = self.min_rounds, self.max_rounds
        scalars["angle"] = 0 if adaptive else self.step
        return state._replace(gauge=gauge_of(rows, basis))

    def _step_double(
        self, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
    ) -> None:
        _step_rows(self._state, X, low_rank, sparse, stats, learn)


@kernel
def _step_rows(
    state: GrastaState, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
) -> None:
    basis, gauge, scalars = state.basis, state.gauge, state.scalars[0]
    rank, n_features = basis.shape
    packed, work = new_packed(basis, scalars.n_sampled), np.empty((rank + 1, rank))
    duals, direction = np.empty(scalars.n_sampled), np.empty(n_features)
    probes = np.empty(N_PROBES)
    for row in range(len(X)):
        x, fitted = X[row], low_rank[row]
        count = pack(x, basis, scalars.key + gauge.scalars[0].n_learnt, packed)
        design, values = basis if count == n_features else packed.design, packed.values[:count]
        dual = duals[:count]
        _fit_l1(design, values, _n_rounds(state), dual, direction, packed)
        combine(packed.coefficients, basis, fitted)
        _reject(x, fitted, sparse[row], probes)
        if assess(gauge, x, fitted, packed.coefficients, sparse[row], stats[row], learn, work):
            project(design, dual, work[0])
            combine(work[0], basis, direction)
            if len(dual) == n_features:
                for j in range(n_features):
                    direction[j] -= dual[j]
            else:
                for i in range(len(dual)):
                    direction[packed.cells[i]] -= dual[i]
            if len(dual) > rank and squared_norm(direction) > _NEGLIGIBLE * squared_norm(dual):
                _descend(state, packed.coefficients, fitted, direction)
            keep_orthonormal(basis, gauge.scalars[0].n_learnt)


@nonallocating
def _n_rounds(state: GrastaState) -> int:
    """The fit's rounds double at levels 4, 7 and 10, and are at their most from level 14."""
    scalars = state.scalars[0]
    if scalars.level >= 14:
        return int(scalars.max_rounds)
    return int(
        min(scalars.min_rounds << min(max(scalars.level - 1, 0) // 3, 3), scalars.max_rounds)
    )


@nonallocating
def _fit_l1(
    design: Array, values: Array, n_rounds: int, dual: Array, scratch: Array, packed: Packed
) -> None:
    """Minimise ‖values − coefficients @ design‖₁ by ADMM with a growing penalty."""
    least_squares(design, values, 0.0, packed)
    fitted, target = scratch[: len(values)], packed.scratch[: len(values)]
    for j in range(len(values)):
        dual[j] = 0.0
    cut = np.sqrt(squared_norm(values)) / 1.25  # The penalty's reciprocal.
    if cut == 0:
        return
    for round_ in range(n_rounds):
        if round_:
            project(design, target, packed.coefficients)
            cholesky_solve(packed.normal, packed.coefficients)
        combine(packed.coefficients, design, fitted)
        violation, next_cut, penalty = 0.0, cut / _PENALTY_GROWTH, 1 / cut
        for j in range(len(values)):
            # With the outliers eliminated, the new dual is a clipped residual.
            new = min(max(dual[j] + penalty * (fitted[j] - values[j]), -1.0), 1.0)
            gap = cut * (new - dual[j])
            dual[j], target[j] = new, fitted[j] - gap - next_cut * new
            violation += gap * gap
        if violation < _TOLERANCE**2:
            return
        cut = next_cut


@nonallocating
def _reject(x: Array, fitted: Array, sparse: Array, probes: Array) -> None:
    cut = REJECTION_CUT * median_level(x, fitted, probes)
    for j in range(len(x)):
        error = x[j] - fitted[j]
        sparse[j] = error if abs(error) > cut + 1e-9 * abs(fitted[j]) else 0.0


@nonallocating
def _descend(state: GrastaState, coefficients: Array, fitted: Array, direction: Array) -> None:
    """Step along `direction`, the gradient's negated wide factor, and adapt the step."""
    scalars = state.scalars[0]
    across, along = np.sqrt(squared_norm(direction)), np.sqrt(squared_norm(coefficients))
    if along == 0:
        return
    agreement = _renew(state.last_direction, direction, across)
    agreement *= _renew(state.last_coefficients, coefficients, along)
    if scalars.scale == 0:
        scalars.scale = np.pi / 2 * (1 + _LEAST_COUNT) / (across * along)
    count = scalars.count = max(scalars.count - np.tanh(5 * agreement), _LEAST_COUNT)
    angle = scalars.angle
    if angle == 0:
        angle = min(np.pi / 3, scalars.scale * across * along / (1 + count) / (1 << scalars.level))
        if count <= _LEAST_COUNT:
            scalars.level -= scalars.level > 1
            scalars.count = _LEAST_COUNT + 2
        elif count > scalars.most_count:
            if scalars.level < _TOP_LEVEL:
                scalars.level += 1
                scalars.count = (scalars.most_count - 1) / 2
            else:
                scalars.count = scalars.most_count
    turn(state.basis, coefficients, fitted, direction, angle)


@nonallocating
def _renew(last: Array, vector: Array, length: float) -> float:
    """Replace a unit vector by the direction of another, and return their cosine."""
    cosine, shrink = 0.0, 1 / length
    for j in range(len(last)):
        cosine += last[j] * vector[j]
        last[j] = shrink * vector[j]
    return cosine * shrink
