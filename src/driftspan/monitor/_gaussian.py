"""One vector under a Gaussian that is given by its precision, with some cells hidden.

The matrix covers the first cells, and has its rows padded. The rest have only a diagonal.
"""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.wide import combine

SUSPECT = 4.0**2  # A cell beyond this is set aside, so that it does not implicate its peers.
_MOST_SUSPECTS = 6
_F = np.float32


class Solve(NamedTuple):
    """One vector under a Gaussian, with its hidden cells integrated out."""

    error: Array
    gradient: Array  # precision @ error
    diagonal: Array  # Of the precision of the visible cells.
    hidden: Array  # 1 or 0
    before: Array  # The hidden cells' errors, before those are replaced.
    inverse: Array  # A row of the factor's inverse.
    order: Array  # The hidden joint cells, in the order in which they were hidden.
    factor: Array  # Their rows of the precision's Cholesky factor.


def padded(array: Array, width: int | None = None) -> Array:
    """In single precision, with zeros up to a width that is a multiple of 8, which vectorises."""
    n = array.shape[-1]
    wider = np.zeros((*array.shape[:-1], width or -(-n // 8) * 8), np.float32)
    wider[..., :n] = array
    return wider


@nonallocating
def multiply(precision: Array, diagonal: Array, solve: Solve) -> None:
    n_joint, padded = precision.shape
    combine(solve.error[:n_joint], precision, solve.gradient[:padded])
    for j in range(n_joint, len(diagonal)):
        solve.gradient[j] = diagonal[j] * solve.error[j]


@nonallocating
def integrate(precision: Array, diagonal: Array, solve: Solve) -> tuple[int, float]:
    """The number of hidden joint cells, and the squared Mahalanobis distance of the others."""
    multiply(precision, diagonal, solve)
    any_hidden = distance = _F(0)
    for j in range(len(diagonal)):
        solve.diagonal[j] = diagonal[j]
        any_hidden += solve.hidden[j]
    n_hidden = 0
    for j in range(len(precision) if any_hidden else 0):
        if solve.hidden[j]:
            _hide(precision, solve, j, n_hidden)
            n_hidden += 1
    for j in range(len(diagonal)):
        distance += solve.error[j] * solve.gradient[j]
    return n_hidden, max(np.float64(distance), 0.0)


@nonallocating
def _hide(precision: Array, solve: Solve, cell: int, n_hidden: int) -> None:
    """Integrate one more cell out: a step of Cholesky's elimination on the precision."""
    factor, gradient, diagonal = solve.factor, solve.gradient, solve.diagonal
    column, own, tiny = factor[n_hidden], precision[cell], _F(1e-6)
    for j in range(len(column)):
        column[j] = own[j]
    for earlier in range(n_hidden):
        other = factor[earlier]
        multiple = other[cell]
        for j in range(len(column)):
            column[j] -= multiple * other[j]
    column[cell] = max(column[cell], tiny * own[cell])
    scale = _F(1) / math.sqrt(column[cell])
    multiple = gradient[cell] * scale
    for j in range(len(column)):
        value = column[j] = column[j] * scale
        gradient[j] -= multiple * value
        diagonal[j] = max(diagonal[j] - value * value, tiny * diagonal[j], tiny)
    solve.order[n_hidden], solve.hidden[cell] = cell, 1


@nonallocating
def explain(precision: Array, solve: Solve, n_hidden: int, limit: float, surprise: Array) -> int:
    """Give each visible cell its squared residual, given the others, in deviations.

    A bad cell makes its peers look bad too. So the worst are hidden one by one, and the rest are
    judged without them. At the end, hidden cells' errors are set to their conditional means.
    Returns the new number of hidden cells.
    """
    gradient, diagonal, hidden, error = solve.gradient, solve.diagonal, solve.hidden, solve.error
    n_over = 0
    for j in range(len(surprise)):
        surprise[j] = _F(0) if hidden[j] else gradient[j] ** 2 / diagonal[j]
        n_over += surprise[j] > _F(limit)
    for _ in range(_MOST_SUSPECTS if n_over else 0):
        worst, most = -1, _F(limit)
        for j in range(len(precision)):
            if surprise[j] > most and not hidden[j]:
                worst, most = j, surprise[j]
        if worst < 0:
            break
        _hide(precision, solve, worst, n_hidden)
        n_hidden += 1
        for j in range(precision.shape[1]):
            surprise[j] = surprise[j] if hidden[j] else min(gradient[j] ** 2 / diagonal[j], most)
    for a in range(n_hidden):
        cell = solve.order[a]
        solve.before[cell], error[cell] = error[cell], 0
    for a in range(n_hidden - 1, -1, -1):
        column, total = solve.factor[a], _F(0)
        for j in range(len(column)):
            total += column[j] * error[j]
        cell = solve.order[a]
        error[cell] = -total / column[cell]
    return n_hidden


@nonallocating
def clear(solve: Solve, n_missing: int, n_hidden: int, scale: Array, surprise: Array) -> None:
    """After `explain`: lower each suspect's surprise, if it agrees with the cells that remain."""
    for a in range(n_missing, n_hidden - 1):
        variance, cell = _F(0), solve.order[a]
        for b in range(a, n_hidden):
            total = _F(a == b)
            for c in range(a, b):
                total -= solve.inverse[c] * solve.factor[c, solve.order[b]]
            solve.inverse[b] = total / solve.factor[b, solve.order[b]]
            variance += solve.inverse[b] ** 2
        off = solve.before[cell] - solve.error[cell]
        surprise[cell] = min(surprise[cell], scale[cell] * off * off / variance)


@nonallocating
def residual_of(solve: Solve, error: float, j: int) -> float:
    """After `explain`: a cell's error, less what the others lead one to expect."""
    given, step = solve.error[j], solve.gradient[j] / solve.diagonal[j]
    return error - given if solve.hidden[j] else step  # type: ignore[no-any-return]
