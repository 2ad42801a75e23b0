"""Choosing the rows that the scorer compares each new one with."""

import numpy as np

from driftspan._matrices import GOLDEN_STEP
from driftspan._types import Array
from driftspan.monitor._scorer import DISTANCE_FLOOR, N_EXEMPLARS, N_NEIGHBOURS

_N_ASKED = 192  # Rows whose neighbours are looked up, to learn how far those usually are.
_OWN_STRETCH = 50  # Rows this close in time are alike anyway, and do not count as neighbours.
# An exemplar's surroundings are its nearest row in each of so many parts of the stream, and of
# those the nearest few. So one unnoticed fault cannot make its own distances the usual ones.
_N_PARTS, _N_NEAREST = 8, 5
_CHANCE = 0.5  # In the log of a distance: what so few rows differ by anyway.


def choose_rows(n_rows: int) -> tuple[Array, Array]:
    """The rows to keep as exemplars, and those to try them on, in order of time."""
    spread = (np.arange(N_EXEMPLARS + _N_ASKED) * GOLDEN_STEP % 1 * n_rows).astype(np.intp)
    return spread[: max(min(n_rows, N_EXEMPLARS), N_NEIGHBOURS)], np.sort(spread[N_EXEMPLARS:])


def fit_neighbours(
    Z: Array, positions: Array, kept: Array, asked: Array, innovations: Array
) -> tuple[Array, Array]:
    """`Scorer.exemplars`, and each sensor's mean squared difference from a row's neighbours.

    `innovations` are the asked rows' distances from their forecasts, over the usual one.
    """
    exemplars, differences = Z[kept], Z[asked]
    norms = np.einsum("ij,ij->i", exemplars, exemplars)
    distances = norms - 2 * differences @ exemplars.T
    distances += np.einsum("ij,ij->i", differences, differences)[:, None]
    surroundings = _surroundings(distances)
    apart = np.abs(positions[asked, None] - positions[kept])
    distances[apart <= min(_OWN_STRETCH, len(Z) // 10)] = np.inf
    for _ in range(N_NEIGHBOURS):
        nearest = distances.argmin(axis=1)
        distances[np.arange(len(asked)), nearest] = np.inf
        differences -= exemplars[nearest] / N_NEIGHBOURS
    squares = differences**2
    novelty = squares.sum(axis=1) / max(squares.sum() / len(asked), 1e-3)
    broad = np.log((novelty + DISTANCE_FLOOR) * (innovations + DISTANCE_FLOOR)) / 2
    local = np.sort(broad[surroundings], axis=0)[_N_NEAREST // 2] - np.sort(broad)[len(asked) // 2]
    local -= local.clip(-_CHANCE, _CHANCE)
    return np.vstack([-2 * exemplars.T, norms, local]), squares.mean(axis=0)


def _surroundings(distances: Array) -> Array:
    """For each column, `_N_NEAREST` rows near it from as many parts of the stream."""
    parts = distances.reshape(_N_PARTS, -1, distances.shape[1])
    nearest = parts.argmin(axis=1) + parts.shape[1] * np.arange(_N_PARTS)[:, None]
    return np.take_along_axis(nearest, parts.min(axis=1).argsort(axis=0)[:_N_NEAREST], 0)
