"""Filling gaps and removing spikes, from each sensor's own past and the opinion of its peers.

A cell is predicted as the sensor's last reading plus a weighted sum of a few corrections. All-zero
weights are forward fill. The weights are learnt for each sensor and each length of gap, by least
absolute deviations, from readings that are treated as if they had been missing.
"""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.linalg import cholesky, cholesky_solve
from driftspan.monitor._peers import ATTENTION_ROWS
from driftspan.state import snapshot_part

# An anchor is what was known at a reading: the reading, the peers' opinion, and fast and slow
# averages of the reading and of its residual from that opinion.
_READING, _OPINION, _LEVEL, _SLOW_LEVEL, _OFFSET, _SLOW_OFFSET = range(6)
_N_TERMS = 6
_RATES = (1.0, 1.0, 0.3, 0.05, 0.3, 0.05)
_OF_READING = (1.0, 0.0, 1.0, 1.0, 1.0, 1.0)
_OF_OPINION = (0.0, 1.0, 0.0, 0.0, -1.0, -1.0)
_N_LAGS = 6  # Gaps of 1, 2, 4 … 32 rows.
_HISTORY = 1 << (_N_LAGS - 1)
_MEMORY = 1000.0
_YOUNG, _YOUNG_CELLS = 2000, 500_000
_IDLE_STRIDE = 5
_SPIKE = 6.5  # Mean absolute errors, which is 5 deviations of a Gaussian.

_CLOCK = np.dtype([(name, "i8") for name in ("rows", "trained", "solved", "last_gap")])


@snapshot_part
class Repairer(NamedTuple):
    """The last axis of every array but the clock is the sensor."""

    clock: Array
    anchor: Array  # (terms, n), at each sensor's last reading
    history: Array  # (rows, terms, n), a ring of anchors; NaN where there was no reading
    age: Array  # Rows since the last reading.
    last_odd: Array  # The last reading, if it looked like a spike; otherwise NaN.
    lowest: Array
    highest: Array
    normal: Array  # (lags, terms + 1, terms, n), the normal equations with their right-hand side
    weights: Array  # (lags, terms, n)
    errors: Array  # (lags, n), mean absolute error
    peer_error: Array
    readings: Array
    terms: Array  # (terms + 2, n), working space
    system: Array  # Working space for one sensor's normal equations.


def new_repairer(n: int) -> Repairer:
    """A repairer of n sensors that has seen nothing."""
    return Repairer(
        clock=np.zeros(1, _CLOCK),
        anchor=np.full((_N_TERMS, n), np.nan),
        history=np.full((_HISTORY, _N_TERMS, n), np.nan),
        age=np.zeros(n),
        last_odd=np.full(n, np.nan),
        lowest=np.full(n, np.inf),
        highest=np.full(n, -np.inf),
        normal=np.zeros((_N_LAGS, _N_TERMS + 1, _N_TERMS, n)),
        weights=np.zeros((_N_LAGS, _N_TERMS, n)),
        errors=np.zeros((_N_LAGS, n)),
        peer_error=np.zeros(n),
        readings=np.zeros(n),
        terms=np.zeros((_N_TERMS + 2, n)),
        system=np.zeros((_N_TERMS + 1, _N_TERMS)),
    )


def forget_readings(repairer: Repairer) -> None:
    """Make the next row the first of a new stretch."""
    repairer.anchor[:] = repairer.last_odd[:] = np.nan


@nonallocating
def repair(
    repairer: Repairer, X: Array, opinion: Array, learning: bool, filled: Array, cleaned: Array
) -> None:
    """Fill the NaN cells of X; in `cleaned`, also replace spikes. `opinion` is overwritten."""
    clock, history = repairer.clock[0], repairer.history
    lowest, highest = repairer.lowest, repairer.highest
    for t in range(len(X)):
        x, row_opinion, now = X[t], opinion[t], clock["rows"]
        n_missing = 0
        for j in range(len(x)):
            n_missing += math.isnan(x[j])
        for j in range(len(x)):
            guess, low, high, seen = row_opinion[j], lowest[j], highest[j], x[j]
            known = (low <= high) & (not math.isnan(guess))
            row_opinion[j] = min(max(guess, low), high) if known else seen
        _predict(repairer, row_opinion, filled[t])
        _replace(repairer, x, row_opinion, filled[t], cleaned[t])
        clock["last_gap"] = now if n_missing else clock["last_gap"]
        idle = now - clock["last_gap"] >= ATTENTION_ROWS
        if learning and not (idle and now % _IDLE_STRIDE):
            clock["trained"] += 1
            young = now < min(_YOUNG, _YOUNG_CELLS // len(x))
            # The lengths of gap take turns once there is plenty to learn from.
            for lag in range(_N_LAGS):
                if young or lag == clock["trained"] % _N_LAGS:
                    _train(repairer, lag, history[(now - (1 << lag)) % _HISTORY], x, row_opinion)
            fresh = clock["trained"] - clock["solved"]
            if fresh >= max(8, min(256, now // 8)):
                _solve(repairer, math.exp(-fresh / _MEMORY))
                clock["solved"] = clock["trained"]
        if learning:
            _note_readings(repairer, x, cleaned[t], row_opinion)
        _move_anchor(repairer, x, cleaned[t], row_opinion)
        clock["rows"] = now + 1


@nonallocating
def _predict(repairer: Repairer, opinion: Array, guess: Array) -> None:
    """Predict each cell, and leave the usual error of that prediction in `terms[_N_TERMS]`."""
    anchor, weights, terms, age = repairer.anchor, repairer.weights, repairer.terms, repairer.age
    lowest, highest, usual, n = repairer.lowest, repairer.highest, terms[_N_TERMS], len(guess)
    _corrections(anchor, opinion, terms)
    n_older = 0
    for j in range(n):
        total = 0.0
        for k in range(_N_TERMS):
            total += weights[0, k, j] * terms[k, j]
        guess[j] = total
    for j in range(n):
        usual[j] = repairer.errors[0, j]
        n_older += age[j] > 0
    for j in range(n if n_older else 0):
        if age[j] > 0:
            lag = 1
            while lag < _N_LAGS - 1 and age[j] + 1 > 1.42 * (1 << lag):
                lag += 1
            guess[j], usual[j] = 0, repairer.errors[lag, j]
            for k in range(_N_TERMS):
                guess[j] += weights[lag, k, j] * terms[k, j]
    for j in range(n):
        last, peers, low, high = anchor[_READING, j], opinion[j], lowest[j], highest[j]
        value = last + (0.0 if math.isnan(guess[j]) else guess[j])
        bounded = min(max(value, min(low, last)), max(high, last))
        guess[j] = peers if math.isnan(last) else bounded


@nonallocating
def _replace(repairer: Repairer, x: Array, opinion: Array, filled: Array, cleaned: Array) -> None:
    """Turn the predictions in `filled` into the two repaired rows."""
    last_odd, peer_error, readings = repairer.last_odd, repairer.peer_error, repairer.readings
    usual = repairer.terms[_N_TERMS]
    for j in range(len(x)):
        value, guess, limit = x[j], filled[j], _SPIKE * usual[j]
        # A change that the other sensors share, or that lasts, is no spike.
        odd = (abs(value - guess) > limit) & (abs(value - opinion[j]) > _SPIKE * peer_error[j])
        before = last_odd[j]
        spike = odd & (not abs(value - before) <= limit) & (readings[j] > _HISTORY)
        last_odd[j] = value if odd else before if math.isnan(value) else np.nan
        cleaned[j] = guess if spike | math.isnan(value) else value
    for j in range(len(x)):
        value, guess = x[j], filled[j]
        filled[j] = guess if math.isnan(value) else value


@nonallocating
def _corrections(anchor: Array, opinion: Array, terms: Array) -> None:
    """The steps from the anchor's reading to six simple predictions."""
    for j in range(len(opinion)):
        terms[0, j] = opinion[j] - anchor[_OPINION, j]
    for j in range(len(opinion)):
        terms[1, j] = opinion[j] - anchor[_READING, j]
    for k in range(_LEVEL, _OFFSET):
        for j in range(len(opinion)):
            terms[k, j] = anchor[k, j] - anchor[_READING, j]
    for k in range(_OFFSET, _N_TERMS):
        for j in range(len(opinion)):
            terms[k, j] = opinion[j] + anchor[k, j] - anchor[_READING, j]


@nonallocating
def _train(repairer: Repairer, lag: int, anchor: Array, x: Array, opinion: Array) -> None:
    """Add a row to the normal equations of one length of gap, reweighted by its error."""
    terms, normal, weights = repairer.terms, repairer.normal, repairer.weights
    errors, readings, n = repairer.errors, repairer.readings, len(x)
    _corrections(anchor, opinion, terms)
    share = terms[_N_TERMS + 1]
    for j in range(n):
        share[j] = terms[_N_TERMS, j] = x[j] - anchor[_READING, j]
    for k in range(_N_TERMS):
        for j in range(n):
            share[j] -= weights[lag, k, j] * terms[k, j]
    for j in range(n):
        error, usual = abs(share[j]), errors[lag, j]
        known = error >= 0
        rate = max(0.01, 1 / (readings[j] + 1))
        capped = min(error, 20 * usual) if usual > 0 else error
        errors[lag, j] = usual + rate * (capped - usual) if known else usual
        share[j] = 1 / (error + 0.5 * usual) if error + usual > 1e-150 else 0.0
    for k in range(_N_TERMS + 1):
        for j in range(n):
            terms[k, j] = terms[k, j] if share[j] > 0 else 0.0
    for k in range(_N_TERMS + 1):
        for m in range(min(k + 1, _N_TERMS)):
            for j in range(n):
                normal[lag, k, m, j] += share[j] * terms[k, j] * terms[m, j]


@nonallocating
def _solve(repairer: Repairer, keep: float) -> None:
    normal, weights = repairer.normal, repairer.weights
    matrix, vector = repairer.system[:_N_TERMS], repairer.system[_N_TERMS]
    for lag in range(_N_LAGS):
        for j in range(weights.shape[2]):
            for k in range(_N_TERMS):
                for m in range(k + 1):
                    matrix[k, m] = normal[lag, k, m, j]
                    normal[lag, k, m, j] *= keep
                matrix[k, k] *= 1.001
                matrix[k, k] += repairer.errors[lag, j]
                vector[k] = normal[lag, _N_TERMS, k, j]
                normal[lag, _N_TERMS, k, j] *= keep
            cholesky(matrix)
            cholesky_solve(matrix, vector)
            for k in range(_N_TERMS):
                weights[lag, k, j] = vector[k] if abs(vector[k]) < 20 else 0.0


@nonallocating
def _note_readings(repairer: Repairer, x: Array, cleaned: Array, opinion: Array) -> None:
    lowest, highest = repairer.lowest, repairer.highest
    readings, peer_error = repairer.readings, repairer.peer_error
    for j in range(len(x)):
        value, low, high = cleaned[j] + 0.0 * x[j], lowest[j], highest[j]
        lowest[j], highest[j] = value if value < low else low, value if value > high else high
    for j in range(len(x)):
        error, usual = abs(x[j] - opinion[j]), peer_error[j]
        count = readings[j] = readings[j] + (error >= 0)
        capped = min(error, 20 * usual) if usual > 0 else error
        peer_error[j] = usual + max(0.005, 1 / count) * (capped - usual) if error >= 0 else usual


@nonallocating
def _move_anchor(repairer: Repairer, x: Array, cleaned: Array, opinion: Array) -> None:
    anchor, age = repairer.anchor, repairer.age
    latest = repairer.history[repairer.clock[0]["rows"] % _HISTORY]
    for j in range(len(x)):
        age[j] = (age[j] + 1) * math.isnan(x[j])
    for k in range(_N_TERMS):
        rate, own, peers = _RATES[k], _OF_READING[k], _OF_OPINION[k]
        for j in range(len(x)):
            # Adding 0 × x makes the entry NaN where there is no reading.
            value, before = own * cleaned[j] + peers * opinion[j] + 0.0 * x[j], anchor[k, j]
            after = latest[k, j] = (
                value if math.isnan(before) else rate * value + (1 - rate) * before
            )
            anchor[k, j] = before if math.isnan(after) else after
