"""Filling gaps and removing spikes, from each sensor's own past and the opinion of its peers.

A cell is predicted as the sensor's last reading plus a weighted sum of a few corrections. All-zero
weights are forward fill. The weights are learnt for each sensor and each length of gap, by least
absolute deviations, from readings that are treated as if they had been missing.
"""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.kernels.linalg import cholesky, cholesky_solve
from driftspan.state import storable

# An anchor is what was known at a reading: the reading, the peers' opinion, and fast and slow
# averages of the reading and of its residual from that opinion.
_READING, _OPINION, _LEVEL, _SLOW_LEVEL, _OFFSET, _SLOW_OFFSET = range(6)
_N_TERMS = 6
_FAST, _SLOW = 0.3, 0.05
_N_LAGS = 6  # Gaps of 1, 2, 4 … 32 rows.
_HISTORY = 1 << (_N_LAGS - 1)
_MEMORY = 1000.0
_YOUNG = 2000
_SPIKE = 6.5  # Mean absolute errors, which is 5 deviations of a Gaussian.

_CLOCK = np.dtype([(name, "i8") for name in ("rows", "solved", "due")])


@storable("monitor.Repairer")
class Repairer(NamedTuple):
    """The last axis of every array but the clock is the sensor."""

    clock: Array
    anchor: Array  # (terms, n), at each sensor's last reading
    history: Array  # (rows, terms, n), a ring of anchors; NaN where there was no reading
    age: Array  # Rows since the last reading.
    last_raw: Array  # The last reading, even if it was a spike.
    bounds: Array  # (2, n), the range of the readings
    normal: Array  # (lags, terms + 1, terms, n), the normal equations with their right-hand side
    weights: Array  # (lags, terms, n)
    errors: Array  # (lags, n), mean absolute error
    peer_error: Array
    readings: Array
    terms: Array  # (terms + 1, n), working space


def new_repairer(n: int) -> Repairer:
    """A repairer of n sensors that has seen nothing."""
    return Repairer(
        clock=np.zeros(1, _CLOCK),
        anchor=np.full((_N_TERMS, n), np.nan),
        history=np.full((_HISTORY, _N_TERMS, n), np.nan),
        age=np.zeros(n),
        last_raw=np.full(n, np.nan),
        bounds=np.array([np.full(n, np.inf), np.full(n, -np.inf)]),
        normal=np.zeros((_N_LAGS, _N_TERMS + 1, _N_TERMS, n)),
        weights=np.zeros((_N_LAGS, _N_TERMS, n)),
        errors=np.zeros((_N_LAGS, n)),
        peer_error=np.zeros(n),
        readings=np.zeros(n),
        terms=np.zeros((_N_TERMS + 1, n)),
    )


def forget_readings(repairer: Repairer) -> None:
    """Make the next row the first of a new stretch."""
    repairer.anchor[:] = repairer.last_raw[:] = np.nan


@kernel
def repair(
    repairer: Repairer, X: Array, opinion: Array, learning: bool, filled: Array, cleaned: Array
) -> None:
    """Fill the NaN cells of X; in `cleaned`, also replace spikes. `opinion` is overwritten."""
    clock, anchor, history = repairer.clock[0], repairer.anchor, repairer.history
    bounds, age, last_raw = repairer.bounds, repairer.age, repairer.last_raw
    weights, terms, errors = repairer.weights, repairer.terms, repairer.errors
    peer_error, readings, n = repairer.peer_error, repairer.readings, X.shape[1]
    for t in range(len(X)):
        for j in range(n):
            guess = min(max(opinion[t, j], bounds[0, j]), bounds[1, j])
            opinion[t, j] = guess if readings[j] > 0 and not math.isnan(opinion[t, j]) else X[t, j]
        row_opinion = opinion[t]
        _corrections(anchor, row_opinion, terms)
        for j in range(n):
            lag = 0
            while lag < _N_LAGS - 1 and age[j] + 1 > 1.42 * (1 << lag):
                lag += 1
            value, guess = X[t, j], anchor[_READING, j]
            for k in range(_N_TERMS):
                guess += weights[lag, k, j] * terms[k, j]
            guess = anchor[_READING, j] if math.isnan(guess) else guess
            guess = opinion[t, j] if math.isnan(guess) else guess
            if readings[j] > 0:
                guess = min(max(guess, bounds[0, j]), bounds[1, j])
            # A change that lasts, or that the other sensors share, is no spike.
            limit = _SPIKE * errors[lag, j]
            spike = (
                abs(value - guess) > limit
                and not abs(value - last_raw[j]) <= limit
                and abs(value - opinion[t, j]) > _SPIKE * peer_error[j]
                and readings[j] > _HISTORY
            )
            filled[t, j] = guess if math.isnan(value) else value
            cleaned[t, j] = guess if math.isnan(value) or spike else value

        now, x = clock["rows"], X[t]
        if learning:
            # The longer gaps take turns once there is plenty to learn from.
            for lag in range(_N_LAGS):
                if now < _YOUNG or lag == now % _N_LAGS:
                    _train(repairer, lag, history[(now - (1 << lag)) % _HISTORY], x, row_opinion)
            if now >= clock["due"]:
                _solve(repairer, math.exp((clock["solved"] - now) / _MEMORY))
                clock["solved"], clock["due"] = now, now + max(8, min(512, now // 8))
        _move_anchor(repairer, x, cleaned[t], row_opinion, learning)
        clock["rows"] = now + 1


@kernel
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


@kernel
def _train(repairer: Repairer, lag: int, anchor: Array, x: Array, opinion: Array) -> None:
    """Add a row to the normal equations of one length of gap, reweighted by its error."""
    terms, normal, weights = repairer.terms, repairer.normal, repairer.weights
    errors, readings, n = repairer.errors, repairer.readings, len(x)
    _corrections(anchor, opinion, terms)
    share = np.empty(n)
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


@kernel
def _solve(repairer: Repairer, keep: float) -> None:
    normal, weights = repairer.normal, repairer.weights
    matrix, vector = np.zeros((_N_TERMS, _N_TERMS)), np.zeros(_N_TERMS)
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


@kernel
def _move_anchor(
    repairer: Repairer, x: Array, cleaned: Array, opinion: Array, learning: bool
) -> None:
    anchor, history, bounds = repairer.anchor, repairer.history, repairer.bounds
    age, last_raw, readings = repairer.age, repairer.last_raw, repairer.readings
    peer_error, slot = repairer.peer_error, repairer.clock[0]["rows"] % _HISTORY
    for j in range(len(x)):
        if math.isnan(x[j]):
            age[j] += 1
            continue
        value, first = cleaned[j], math.isnan(anchor[_READING, j])
        residual = value - opinion[j]
        if first:
            anchor[_LEVEL, j] = anchor[_SLOW_LEVEL, j] = value
            anchor[_OFFSET, j] = anchor[_SLOW_OFFSET, j] = 0
        anchor[_READING, j], anchor[_OPINION, j] = value, opinion[j]
        anchor[_LEVEL, j] += _FAST * (value - anchor[_LEVEL, j])
        anchor[_SLOW_LEVEL, j] += _SLOW * (value - anchor[_SLOW_LEVEL, j])
        anchor[_OFFSET, j] += _FAST * (residual - anchor[_OFFSET, j])
        anchor[_SLOW_OFFSET, j] += _SLOW * (residual - anchor[_SLOW_OFFSET, j])
        age[j], last_raw[j] = 0, x[j]
        if learning:
            readings[j] += 1
            bounds[0, j], bounds[1, j] = min(bounds[0, j], value), max(bounds[1, j], value)
            error = abs(x[j] - opinion[j])
            capped = min(error, 20 * peer_error[j]) if peer_error[j] > 0 else error
            peer_error[j] += max(0.005, 1 / readings[j]) * (capped - peer_error[j])
    for k in range(_N_TERMS):
        for j in range(len(x)):
            history[slot, k, j] = np.nan if math.isnan(x[j]) else anchor[k, j]
