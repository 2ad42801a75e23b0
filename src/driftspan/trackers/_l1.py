"""The tracker of "L1-Subspace Tracking for Streaming Data"."""

from typing import Any, ClassVar

import numpy as np

from driftspan._matrices import double
from driftspan._types import Array
from driftspan.errors import InputError, check_count, check_number
from driftspan.kernels.l1 import distance_floor, new_problem, reweigh, singular_bits
from driftspan.kernels.wide import aligned
from driftspan.state import storable
from driftspan.trackers._double import DoubleTracker
from driftspan.trackers._l1_step import SCALARS, L1State, refine, solve, step_rows

_AUTOMATIC_AGE_IN_WINDOWS = 3
_LARGEST_WINDOW = 4096
_TILE_WIDTH = 1024


@storable("trackers.L1Tracker")
class L1Tracker(DoubleTracker):
    """Iteratively reweighted L1-PCA of a small window, warm-started at each new sample.

    Each sample replaces the one that fits worst. Whole samples are weighted by 1/distance, so
    outlying rows are resisted, but outlying cells in every row are not. The data is not centred.
    A row costs two passes over the window, plus bit flips whose cost does not depend on the width.

    Parameters
    ----------
    n_components : int
        The rank.
    window : int
        The number of samples kept, from the rank to 4096. Also the length of the warm-up.
    beta : float in (0, 1)
        In iteration k a weight may change by `beta**k` of itself (equation 22).
    tol : float
        Reweighting stops when the weights change by less than this share of their norm.
    max_age : "auto", int or None
        A sample this many rows old is evicted first; "auto" is three windows. None is the
        published rule, under which the best-fitting samples stay for ever and a noisy stream is
        no longer followed.

    Notes
    -----
    `score` is the distance from the subspace over the running median of such distances, and a row
    is rejected above 3. See `Tracker` for the methods.
    """

    _state: L1State
    _takes_complex = True
    _summary_shapes: ClassVar[dict[str, str]] = DoubleTracker._summary_shapes | {
        "window": "window n_features",
        "ages": "window",
        "weights": "window",
        "bits": "rank window",
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        window: int = 20,
        beta: float = 0.5,
        tol: float = 1e-3,
        max_age: int | str | None = "auto",
    ) -> None:
        self.n_components = n_components
        self.window = window
        self.beta = beta
        self.tol = tol
        self.max_age = max_age

    def _check_options(self, n_features: int) -> None:
        if not self.n_components <= check_count("window", self.window) <= _LARGEST_WINDOW:
            raise InputError(
                f"window must be from the rank, {self.n_components}, to {_LARGEST_WINDOW}; "
                f"got {self.window}."
            )
        check_number("beta", self.beta, 0, 1)
        check_number("tol", self.tol, 0, np.inf)
        if self.max_age not in (None, "auto"):
            check_count("max_age", self.max_age)

    def _warmup_rows(self, n_features: int) -> int:
        return self.window

    def _start(self, rows: Array) -> L1State:
        """L1-IRW of the first window."""
        state = self._state_of(rows, self.n_components)
        gram, bits, size = state.gram, state.bits, len(rows)
        bits[:] = singular_bits(np.linalg.eigh(gram)[1][:, ::-1], self.n_components)
        problem = new_problem(gram, gram.diagonal().real.copy(), np.ones(size), bits)
        solve(problem)
        reweigh(problem, np.inf, distance_floor(rows.dtype))
        state.weights[:] = problem.weights
        refine(state, problem)

        state.mixing[:], state.projections[:] = problem.root @ problem.weighted, problem.projections
        state.covariance[:] = state.projections.conj() @ state.projections.T / size
        squared = problem.norms - np.sum(np.abs(state.projections) ** 2, axis=0)
        state.scalars["usual_distance"] = np.sqrt(max(np.median(squared), 0))
        return state

    def _state_of(self, rows: Array, rank: int) -> L1State:
        """A state that holds these rows as its window, and no solution yet."""
        window, size = rows.astype(double(rows.dtype)), len(rows)
        age = _AUTOMATIC_AGE_IN_WINDOWS * self.window if self.max_age == "auto" else self.max_age
        scalars = np.zeros(1, SCALARS)
        scalars[["beta", "tol", "max_age"]] = self.beta, self.tol, age or np.inf
        scalars["floor"], scalars["n_learnt"] = distance_floor(self._dtype or rows.dtype), size
        return L1State(
            tiles=_tiled(window),
            gram=window @ window.conj().T,
            weights=np.empty(size),
            bits=np.empty((rank, size), window.dtype),
            arrivals=np.arange(size),
            mixing=np.empty((rank, size), window.dtype),
            projections=np.empty((rank, size), window.dtype),
            covariance=np.empty((rank, rank), window.dtype),
            scalars=scalars,
        )

    def _residual_variance(self) -> float:
        return float(self._state.scalars["usual_distance"][0] ** 2)

    def _summary(self) -> dict[str, Any]:
        state, scalars = self._state, self._state.scalars[0]
        return super()._summary() | {
            "n_rows": float(scalars["n_learnt"]),
            "usual_distance": float(scalars["usual_distance"]),
            "window": np.hstack(list(state.tiles))[:, : self.n_features_in_],
            "ages": scalars["n_learnt"] - state.arrivals,
            "weights": state.weights,
            "bits": state.bits,
        }

    def _rebuild_state(self, summary: dict[str, Any]) -> L1State:
        window, loadings = summary["window"], summary["loadings"]
        state = self._state_of(window, len(loadings))
        state.scalars[["n_learnt", "usual_distance"]] = summary["n_rows"], summary["usual_distance"]
        state.arrivals[:] = summary["n_rows"] - summary["ages"]
        state.weights[:], state.bits[:] = summary["weights"], summary["bits"]
        state.mixing[:] = np.linalg.lstsq(window.T, loadings.T)[0].T
        state.projections[:] = loadings @ window.conj().T
        state.covariance[:] = summary["covariance"]
        return state

    def _step_double(
        self, X: Array, low_rank: Array, sparse: Array, stats: Array, learn: bool
    ) -> None:
        step_rows(self._state, X, low_rank, sparse, stats, learn)

    def _factors(self) -> tuple[Array, Array]:
        basis = np.hstack(list(self._state.mixing @ self._state.tiles))
        return basis[:, : self.n_features_in_], self._state.covariance


def _tiled(window: Array) -> Array:
    n_tiles = -(-window.shape[1] // _TILE_WIDTH)
    padded = np.pad(window, [(0, 0), (0, -window.shape[1] % (8 * n_tiles))])
    return aligned(padded.reshape(len(window), n_tiles, -1).transpose(1, 0, 2))
