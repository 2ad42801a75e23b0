"""Filling gaps and removing spikes.

A cell is predicted as the sensor's last reading plus a weighted sum of a few corrections. All-zero
weights are forward fill. The weights are learnt for each sensor and each length of gap, by least
absolute deviations, from readings that are treated as if they had been missing.
"""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.state import snapshot_part

_N_TERMS = 6
_FAST_RATE, _SLOW_RATE, _ERROR_RATE = 0.3, 0.05, 0.02
# Gaps fall into classes by the rows since the last reading. Each class rehearses: it takes a copy
# of the anchors, and pretends to see no reading for this many rows.
_LONGEST = (1, 5, 31)
_MEMORY_ROWS = 2000.0
# After a gap this long, the short-memory model knows only its own estimates, and drifts away.
_STALE_ROWS = 1500
_PRIOR_ROWS = (2, 4, 20)  # The ridge. The rows of one rehearsal are much alike.


class Anchor(NamedTuple):
    """What was known at a reading: it, its expected value, and averages of it and of its error."""

    reading: Array
    expected: Array
    fast_level: Array
    slow_level: Array
    fast_error: Array
    slow_error: Array


class Running(NamedTuple):
    age: Array  # Rows since the last reading.
    was_spike: Array
    lowest: Array
    highest: Array


class _Scratch(NamedTuple):
    terms: Array  # The corrections, and then the step that they should add up to.
    share: Array
    expected: Array
    guess: Array


@snapshot_part
class Repairer(NamedTuple):
    """The last axis of every array is the sensor."""

    anchors: Array  # (classes, Anchor). The first class has those of the last readings.
    running: Array  # (Running)
    weights: Array  # (classes, terms + 1): the weights, then the mean absolute error.
    equations: Array  # (classes, terms + 1, terms): the normal equations and their right side.
    scratch: Array


def new_repairer(n: int) -> Repairer:
    """A repairer of n sensors that has seen nothing. It begins halfway to the peers' opinion."""
    running = np.zeros((len(Running._fields), n))
    Running(*running).lowest[:], Running(*running).highest[:] = np.inf, -np.inf
    weights = np.zeros((len(_LONGEST), _N_TERMS + 1, n))
    weights[:, :2] = 0.5
    return Repairer(
        np.full((len(_LONGEST), len(Anchor._fields), n), np.nan),
        running,
        weights,
        np.zeros((len(_LONGEST), _N_TERMS + 1, _N_TERMS, n)),
        np.zeros((_N_TERMS + len(_Scratch._fields), n)),
    )


def forget_sentinels(repairer: Repairer, sentinels: Array, rows: Array, missing: Array) -> None:
    """Begin anew with each sensor whose sentinel has passed for a reading."""
    run = Running(*repairer.running)
    for j in np.flatnonzero((sentinels == [run.lowest, run.highest]).any(axis=0)):
        for array, blank in zip(repairer, new_repairer(1), strict=True):
            array[..., j] = blank[..., 0]
        readings = rows[~missing[:, j], j]
        run.lowest[j], run.highest[j] = readings.min(initial=np.inf), readings.max(initial=-np.inf)


def solve(repairer: Repairer, n_rows: int, age: int) -> None:
    """Set the weights, and fade the equations by the `n_rows` since this was last done."""
    equations = repairer.equations.transpose(0, 3, 1, 2)
    lower, right = equations[..., :-1, :], equations[..., -1, :, None]
    errors = repairer.weights[:, -1, :, None, None] * np.reshape(_PRIOR_ROWS, (-1, 1, 1, 1))
    matrix = lower + lower.swapaxes(2, 3) + np.eye(_N_TERMS) * (errors + 1e-300 - 0.999 * lower)
    weights = np.linalg.solve(matrix, right)[..., 0].swapaxes(1, 2)
    trained = (errors[..., 0, 0] > 0) & (np.abs(weights) < 20).all(axis=1)
    np.copyto(repairer.weights[:, :-1], weights, where=trained[:, None])
    equations *= math.exp(-n_rows / min(_MEMORY_ROWS, 2 * age))


@nonallocating
def repair(
    anchors: Array,
    stack: Array,
    weights: Array,
    equations: Array,
    scratch: Array,
    first: int,
    stride: int,
    X: Array,
    opinion: Array,
    long_run: Array,
    excess: Array,
    filled: Array,
    cleaned: Array,
) -> None:
    """Fill the NaN cells of X; in `cleaned`, also replace spikes. Train on 1 row in `stride`.

    `opinion` has the values that the peers lead one to expect of late, and `long_run` over all.
    """
    a, n = anchors[0], X.shape[1]
    anchor = Anchor(a[0], a[1], a[2], a[3], a[4], a[5])
    run = Running(stack[0], stack[1], stack[2], stack[3])
    s = _Scratch(scratch[: _N_TERMS + 1], scratch[-3], scratch[-2], scratch[-1])
    for t in range(len(X)):
        x, out, now, n_unusable = X[t], cleaned[t], first + t, 0
        for j in range(n):
            value, low, high = opinion[t, j], run.lowest[j], run.highest[j]
            s.expected[j] = min(max(value, low), high) if low <= high else np.nan
        for j in range(n):
            # A change that lasts is no spike.
            value, odd, was_odd = x[j], excess[t, j] > 1, run.was_spike[j]
            run.was_spike[j] = was_odd if math.isnan(value) else odd
            out[j] = np.nan if odd & (was_odd == 0) else value
            n_unusable += math.isnan(out[j])
        for kind in range(len(_LONGEST) if stride and now % stride == 0 else 0):
            if kind == 0 or now % _LONGEST[kind] >= _LONGEST[kind - 1]:
                _corrections(anchors[kind], s)
                for j in range(n):
                    step = out[j] - anchors[kind, 0, j]
                    s.terms[_N_TERMS, j] = np.nan if (kind == 0) & (run.age[j] > 0) else step
                _train(weights[kind], equations[kind], s)
        if n_unusable:
            _predict(anchor, run, weights, a, s)
            for j in range(n):
                if run.age[j] >= _STALE_ROWS and not math.isnan(long_run[t, j]):
                    s.guess[j] = min(max(long_run[t, j], run.lowest[j]), run.highest[j])
        _move_anchor(anchor, run, out, s.expected, weights[-1, _N_TERMS])
        for j in range(n):
            value, kept, guess = x[j], out[j], s.guess[j]
            filled[t, j] = guess if math.isnan(value) else value
            out[j] = guess if math.isnan(kept) else kept
        for kind in range(1, len(_LONGEST)):
            for k in range(len(a) if (now + 1) % _LONGEST[kind] == 0 else 0):
                for j in range(n):
                    anchors[kind, k, j] = a[k, j]


@nonallocating
def _corrections(a: Array, s: _Scratch) -> None:
    """The steps from the anchor's reading to six simple predictions."""
    anchor, expected, terms = Anchor(a[0], a[1], a[2], a[3], a[4], a[5]), s.expected, s.terms
    for j in range(len(expected)):
        terms[0, j] = expected[j] - anchor.expected[j]
    for j in range(len(expected)):
        terms[1, j] = expected[j] - anchor.reading[j]
    for j in range(len(expected)):
        terms[2, j] = anchor.fast_level[j] - anchor.reading[j]
    for j in range(len(expected)):
        terms[3, j] = anchor.slow_level[j] - anchor.reading[j]
    for j in range(len(expected)):
        terms[4, j] = terms[1, j] + anchor.fast_error[j]
    for j in range(len(expected)):
        terms[5, j] = terms[1, j] + anchor.slow_error[j]


@nonallocating
def _predict(anchor: Anchor, run: Running, weights: Array, a: Array, s: _Scratch) -> None:
    _corrections(a, s)
    for j in range(len(s.guess)):
        age, last, step = run.age[j], anchor.reading[j], 0.0
        for k in range(_N_TERMS):
            near, middle, far = weights[0, k, j], weights[1, k, j], weights[2, k, j]
            step += s.terms[k, j] * (
                near if age < _LONGEST[0] else middle if age < _LONGEST[1] else far
            )
        s.guess[j] = last if math.isnan(step) else last + step
    for j in range(len(s.guess)):
        guess, low, high, otherwise = s.guess[j], run.lowest[j], run.highest[j], s.expected[j]
        s.guess[j] = otherwise if math.isnan(guess) else min(max(guess, low), high)


@nonallocating
def _train(weights: Array, equations: Array, s: _Scratch) -> None:
    """Add a row to the normal equations, reweighted by its error."""
    terms, share, usual, n = s.terms, s.share, weights[_N_TERMS], len(s.share)
    for j in range(n):
        error = terms[_N_TERMS, j]
        for k in range(_N_TERMS):
            error -= weights[k, j] * terms[k, j]
        share[j] = abs(error)
    for j in range(n):
        error, before = share[j], usual[j]
        moved = before + _ERROR_RATE * (min(error, 20 * before) - before) if before > 0 else error
        usual[j] = moved if error >= 0 else before
        share[j] = 1 / (error + 0.5 * before) if error + before > 1e-150 else 0.0
    for k in range(_N_TERMS + 1):
        for j in range(n):
            terms[k, j] = terms[k, j] if share[j] > 0 else 0.0
    for k in range(_N_TERMS + 1):
        for m in range(min(k + 1, _N_TERMS)):
            for j in range(n):
                equations[k, m, j] += share[j] * terms[k, j] * terms[m, j]


@nonallocating
def _move_anchor(anchor: Anchor, run: Running, x: Array, expected: Array, usual: Array) -> None:
    """The slow averages take bounded steps, which makes them more like medians."""
    for j in range(len(x)):
        value, low, high = x[j], run.lowest[j], run.highest[j]
        run.age[j] = (run.age[j] + 1) * math.isnan(value)
        run.lowest[j], run.highest[j] = (
            value if value < low else low,
            value if value > high else high,
        )
    for j in range(len(x)):
        value, last, now, before = x[j], anchor.reading[j], expected[j], anchor.expected[j]
        anchor.reading[j] = last if math.isnan(value) else value
        anchor.expected[j] = before if math.isnan(value) else now
    for j in range(len(x)):
        anchor.fast_level[j] = _towards(anchor.fast_level[j], x[j], _FAST_RATE, 0.0)
    for j in range(len(x)):
        anchor.slow_level[j] = _towards(anchor.slow_level[j], x[j], _SLOW_RATE, 2 * usual[j])
    for j in range(len(x)):
        anchor.fast_error[j] = _towards(anchor.fast_error[j], x[j] - expected[j], _FAST_RATE, 0.0)
    for j in range(len(x)):
        error = x[j] - expected[j]
        anchor.slow_error[j] = _towards(anchor.slow_error[j], error, _SLOW_RATE, 2 * usual[j])


@nonallocating
def _towards(average: float, value: float, rate: float, most: float) -> float:
    step = min(max(value - average, -most), most) if most > 0 else value - average
    moved = value if math.isnan(average) else average + rate * step
    return average if math.isnan(value) else moved
