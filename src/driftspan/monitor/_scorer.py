"""The scorer's work on each row. `_fit` makes its model from remembered rows.

A row is standardised to z, and the season and the current modes are taken out. Four views of z
then give evidence:

    level       z, under a Gaussian: each sensor against its peers
    innovation  z − forecast from the last row and a slow average, under a Gaussian
    average     a short average of z, under a Gaussian: small changes that last
    novelty     the distance from z to the mean of the three nearest remembered rows

Only the first `n_joint` features are modelled jointly. Each of the rest has a variance of its own.
"""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.wide import combine
from driftspan.monitor._gaussian import (
    SUSPECT,
    Solve,
    clear,
    explain,
    integrate,
    multiply,
    residual_of,
)
from driftspan.monitor._result import (
    AVERAGE,
    BROAD,
    DISTANCE_IN,
    DISTANCE_OFF,
    JUMP,
    LEVEL,
    SECONDS,
    SKIPPED,
)
from driftspan.state import snapshot_part

KNEE = 2.5  # In widths, which is 4 deviations of a Gaussian. Beyond it z grows as a logarithm.
N_EXEMPLARS, N_NEIGHBOURS = 256, 3
SLOW_RATE, SHORT_RATE = 0.1, 0.25
# After a break the averages need 1 / SHORT_RATE rows, and a gap this long is one.
SETTLING_ROWS = 4
_LEAP = 8.0**2
DISTANCE_FLOOR = 0.02  # Against an ordinary distance: an exact repeat must not give log 0.
_TRAILING = 10.0  # An average of 1 / SHORT_RATE rows cannot honestly outweigh a row by more.

_F = np.float32
_LAST_KEY = np.int32(2**31 - 1)
CLOCK = np.dtype(
    [(name, "i8") for name in ("n_unbroken", "active_modes")]
    + [(name, "f8") for name in ("period_s", "usual_innovation", "usual_novelty")]
)


class Vectors(NamedTuple):
    """The rows of `Scorer.vectors`. The first six are fitted; the rest follow the stream."""

    level_diagonal: Array  # Of the three precision matrices.
    innovation_diagonal: Array
    average_diagonal: Array
    novelty_weight: Array  # 1 / variance of the difference from the neighbours.
    tail_weight: Array  # Below 1 for a sensor that rests, and moves in bursts.
    spike_limit: Array  # The level's surprise beyond which a reading is implausible.
    previous: Array
    slow_average: Array
    short_average: Array
    age: Array  # Rows since the last reading.


@snapshot_part
class Scorer(NamedTuple):
    """Single-precision arrays have their rows padded to a multiple of 8, which vectorises."""

    scaling: Array  # (3, n): centre, 1 / width, and the gain after squashing.
    vectors: Array
    # (5, n_joint, n_joint): the forecast's weights on the last row and on the slow average, and
    # the precisions of level, innovation and average.
    matrices: Array
    # (n_joint + 2, n_exemplars): -2 z; |z|²; and the local level, by which the broad evidence of
    # ordinary rows is higher near it than elsewhere.
    exemplars: Array
    season: Array  # (n_knots, n): the mean, at even steps of the period.
    modes: Array  # (n_modes, n): what each mode adds.
    clock: Array


class Opinions(NamedTuple):
    """For each cell."""

    blame: Array
    expected: Array  # Given its peers.
    forecast: Array  # Given the past too. It may have no columns, if nobody will read it.
    excess: Array  # Above 1 if the reading is implausible.


class _Row(NamedTuple):
    z: Array
    shift: Array  # The season and the modes.
    stretch: Array  # A reading over its squashed value. Surprise gets that back.
    missing: Array
    forecast: Array
    level_surprise: Array
    innovation_surprise: Array
    novelty: Array
    query: Array
    distances: Array
    keys: Array  # The same memory as integers, whose minimum vectorises.


@kernel
def score_rows(
    scaling: Array,
    vectors: Array,
    matrices: Array,
    exemplars: Array,
    season: Array,
    modes: Array,
    clock: Array,
    X: Array,
    stats: Array,
    blame: Array,
    expected: Array,
    forecast: Array,
    excess: Array,
) -> None:
    """Judge each row of X, in which NaN is missing. The last four arrays are `Opinions`."""
    n_joint, v = matrices.shape[1], vectors
    s = np.zeros((14, v.shape[1]), _F)
    solve = Solve(
        s[0],
        s[1],
        s[2],
        s[3],
        s[12],
        s[13],
        np.empty(n_joint, np.int64),
        np.empty(matrices.shape[1:], _F),
    )
    query, distances = np.empty(n_joint + 1, _F), np.empty(exemplars.shape[1], _F)
    row = _Row(
        s[4], s[5], s[6], s[7], s[8], s[9], s[10], s[11], query, distances, distances.view(np.int32)
    )
    named = Vectors(v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9])
    model = Scorer(scaling, vectors, matrices, exemplars, season, modes, clock)
    _score_rows(model, named, row, solve, X, stats, Opinions(blame, expected, forecast, excess))


@nonallocating
def _score_rows(
    model: Scorer, v: Vectors, row: _Row, solve: Solve, X: Array, stats: Array, out: Opinions
) -> None:
    clock, n = model.clock[0], X.shape[1]
    for t in range(len(X)):
        blame, expected, forecast, excess = (
            out.blame[t],
            out.expected[t],
            out.forecast[t],
            out.excess[t],
        )
        if stats[t, SKIPPED] >= SETTLING_ROWS:
            clock["n_unbroken"] = 0
        n_seen = _standardize(model, X[t], stats[t, SECONDS], row)
        level = _judge_level(model, v, row, solve, n_seen, stats[t])
        for j in range(len(row.z)):
            solve.gradient[j] = row.z[j] - residual_of(solve, row.z[j], j)
        _to_readings(model.scaling, solve.gradient, row.shift, expected)
        innovation = _judge_innovation(model, v, row, solve, level, stats[t])
        _to_readings(model.scaling, row.forecast, row.shift, forecast)
        novelty, local = _judge_novelty(model, v, row)
        _judge_average(model, v, row, solve, stats[t])
        stats[t, BROAD] = (
            math.log((innovation + DISTANCE_FLOOR) * (novelty + DISTANCE_FLOOR)) / 2 - local
        )
        if n_seen == 0:
            stats[t, BROAD] = np.nan
        for j in range(n):
            peers, past = row.level_surprise[j], row.innovation_surprise[j]
            # A large fault draws the wrong neighbours, which must not implicate sound sensors.
            views = peers + past / _F(2) + min(row.novelty[j], _F(4) * (peers + past + _F(1)))
            blame[j] = views / _F(2.5)
        for j in range(n):
            sudden = row.innovation_surprise[j] > _F(SUSPECT)
            excess[j] = row.level_surprise[j] / v.spike_limit[j] if sudden else _F(0)


@nonallocating
def _standardize(model: Scorer, x: Array, seconds: float, row: _Row) -> int:
    """Fill z, which is 0 where it is missing, and return the number of readings."""
    center, per_width, gain = model.scaling[0], model.scaling[1], model.scaling[2]
    z, shift, missing, season = row.z, row.shift, row.missing, model.season
    clock, n_far, n_seen = model.clock[0], 0, 0
    phase = seconds / clock["period_s"] % 1 * len(season) if math.isfinite(seconds) else 0.0
    knot = min(int(phase), len(season) - 1)
    before, after, part = season[knot], season[(knot + 1) % len(season)], _F(phase - knot)
    for j in range(len(z)):
        shift[j] = before[j] + part * (after[j] - before[j])
    for k in range(len(model.modes)):
        if clock["active_modes"] >> k & 1:
            for j in range(len(z)):
                shift[j] += model.modes[k, j]
    for j in range(len(x)):
        u = (x[j] - center[j]) * per_width[j]
        n_far += abs(u) > KNEE
        n_seen += not math.isnan(u)
        z[j], row.stretch[j] = u * gain[j], 1
    for j in range(len(x) if n_far else 0):
        u = (x[j] - center[j]) * per_width[j]
        if abs(u) > KNEE:
            size = min(abs(u), 1e20)
            squashed = KNEE + math.log(size - KNEE + 1)
            z[j], row.stretch[j] = math.copysign(squashed, u) * gain[j], size / squashed
    for j in range(len(z)):
        gap = math.isnan(z[j])
        missing[j], z[j] = _F(gap), _F(0) if gap else z[j] - shift[j]
    return n_seen


@nonallocating
def _to_readings(scaling: Array, z: Array, shift: Array, out: Array) -> None:
    """The inverse of `_standardize`."""
    center, per_width, gain, n_far = scaling[0], scaling[1], scaling[2], 0
    for j in range(len(out)):
        n_far += abs(z[j] + shift[j]) > KNEE * gain[j]
        out[j] = center[j] + (z[j] + shift[j]) / (gain[j] * per_width[j])
    for j in range(len(out) if n_far else 0):
        u = (z[j] + shift[j]) / gain[j]
        if abs(u) > KNEE:
            size = KNEE - 1 + math.exp(min(abs(u) - KNEE, 70.0))
            out[j] = center[j] + math.copysign(size, u) / per_width[j]


@nonallocating
def _judge_level(
    model: Scorer, v: Vectors, row: _Row, solve: Solve, n_seen: int, stats: Array
) -> float:
    """Choose the modes, and judge z against its peers. Returns the distance per reading."""
    clock, precision, z = model.clock[0], model.matrices[2], row.z
    distance, trial, on_trial, best = 0.0, 0, False, 0.0
    # A mode is switched if the row leans that way, and switched back unless that explains it.
    while True:
        for j in range(len(z)):
            solve.error[j], solve.hidden[j] = z[j], row.missing[j]
        n_hidden, distance = integrate(precision, v.level_diagonal, solve)
        switch = -1
        if on_trial and distance > 0.75 * best:
            switch, on_trial = trial - 1, False
        else:
            on_trial, best = False, distance
            while trial < len(model.modes) and not on_trial:
                lean = _F(0)
                for j in range(len(z)):
                    lean += model.modes[trial, j] * solve.gradient[j] * (_F(1) - row.missing[j])
                on_trial = bool((-lean if clock["active_modes"] >> trial & 1 else lean) > SUSPECT)
                switch, trial = trial if on_trial else -1, trial + 1
        if switch < 0:
            break
        clock["active_modes"] ^= 1 << switch
        sign = _F(1) if clock["active_modes"] >> switch & 1 else _F(-1)
        for j in range(len(z)):
            row.shift[j] += sign * model.modes[switch, j]
            z[j] -= sign * model.modes[switch, j] * (_F(1) - row.missing[j])
    off = inside = _F(0)
    for j in range(len(z)):
        visible = _F(1) - row.missing[j]
        residual = visible * solve.gradient[j] / solve.diagonal[j]
        off += residual * residual * solve.diagonal[j]
        inside += ((z[j] - residual) * row.stretch[j]) ** 2
    stats[DISTANCE_OFF] = math.sqrt(off / max(n_seen, 1))
    stats[DISTANCE_IN] = math.sqrt(inside / max(n_seen, 1))
    n_all = explain(precision, solve, n_hidden, SUSPECT, row.level_surprise)
    for j in range(len(z)):
        row.level_surprise[j] *= row.stretch[j]
    stats[LEVEL] = _largest(row.level_surprise, v.tail_weight)
    clear(solve, n_hidden, n_all, row.stretch, row.level_surprise)
    return distance / max(n_seen, 1)


@nonallocating
def _judge_innovation(
    model: Scorer, v: Vectors, row: _Row, solve: Solve, level: float, stats: Array
) -> float:
    """Judge z against its forecast, then complete it. Returns the distance over the usual one."""
    clock, matrices, z, forecast = model.clock[0], model.matrices, row.z, row.forecast
    n_joint, padded, n = matrices.shape[1], matrices.shape[2], model.scaling.shape[1]
    combine(v.previous[:n_joint], matrices[0], forecast[:padded])
    combine(v.slow_average[:n_joint], matrices[1], solve.gradient[:padded])
    for j in range(padded):
        forecast[j] += solve.gradient[j]
    for j in range(padded, len(z)):
        forecast[j] = 0
    # After a gap, a sensor's past says little. The level speaks for it.
    too_old, n_old = _F(SETTLING_ROWS - 1 if clock["n_unbroken"] else 0), _F(0)
    for j in range(len(z)):
        solve.hidden[j] = _F(1) if v.age[j] >= too_old else row.missing[j]
        n_old += solve.hidden[j] - row.missing[j]
    n_visible = _F(0)
    for j in range(len(z)):
        solve.error[j] = (z[j] - forecast[j]) * (_F(1) - solve.hidden[j])
        n_visible += _F(1) - solve.hidden[j]
    n_visible = min(n_visible - (len(z) - n) * (clock["n_unbroken"] > 0), n)
    n_hidden, distance = integrate(matrices[3], v.innovation_diagonal, solve)
    n_all = explain(matrices[3], solve, n_hidden, SUSPECT, row.innovation_surprise)
    for j in range(len(z)):
        error = z[j] - forecast[j]
        forecast[j] += error - residual_of(solve, error, j)
    for j in range(len(z)):
        z[j] = forecast[j] if row.missing[j] else z[j]
        row.innovation_surprise[j] *= row.stretch[j]
    for j in range(len(z) if n_old else 0):
        if v.age[j] >= too_old:
            row.innovation_surprise[j] = row.level_surprise[j]
    stats[JUMP] = _largest(row.innovation_surprise, v.tail_weight)
    clear(solve, n_hidden, n_all, row.stretch, row.innovation_surprise)
    return distance / (clock["usual_innovation"] * n_visible) if n_visible >= 1 else level


@nonallocating
def _judge_novelty(model: Scorer, v: Vectors, row: _Row) -> tuple[float, float]:
    """The distance from the nearest exemplars' mean, over the usual one; and their local level."""
    exemplars, distances, n_joint = model.exemplars, row.distances, model.matrices.shape[1]
    for j in range(n_joint):
        row.query[j] = row.z[j]
    row.query[n_joint] = 1
    combine(row.query, exemplars[:-1], distances)
    keys, own = row.keys, _F(0)
    for j in range(n_joint):
        own += row.z[j] * row.z[j]
    for k in range(len(keys)):
        distances[k] = abs(distances[k] + own)
    # Positive floats order as their bits do. The lowest bits make way for the exemplar's number.
    for k in range(len(keys)):
        keys[k] = keys[k] & ~(N_EXEMPLARS - 1) | k
    first = _take_least(keys)
    second = _take_least(keys)
    third = _take_least(keys)
    total = _F(0)
    for j in range(n_joint):
        nearest = exemplars[j, first] + exemplars[j, second] + exemplars[j, third]
        square = (row.z[j] + nearest / _F(2 * N_NEIGHBOURS)) ** 2
        total += square
        row.novelty[j] = square * v.novelty_weight[j] * (row.stretch[j] - row.missing[j])
    for j in range(n_joint, len(row.z)):
        row.novelty[j] = row.level_surprise[j]
    local = exemplars[-1]
    usual = (local[first] + local[second] + local[third]) / N_NEIGHBOURS
    return total / model.clock[0]["usual_novelty"], usual


@nonallocating
def _judge_average(model: Scorer, v: Vectors, row: _Row, solve: Solve, stats: Array) -> None:
    """Move the averages on, and judge the short one."""
    clock, z, short = model.clock[0], row.z, v.short_average
    # After a leap to an ordinary state, such as another mode or a fault's end, the past is void.
    has_leapt = stats[JUMP] > _LEAP and stats[LEVEL] < SUSPECT
    clock["n_unbroken"] = 1 if has_leapt else clock["n_unbroken"] + 1
    slow_rate = _F(max(SLOW_RATE, 1 / clock["n_unbroken"]))
    short_rate = _F(max(SHORT_RATE, 1 / clock["n_unbroken"]))
    for j in range(len(z)):
        v.previous[j] = z[j]
        v.slow_average[j] += slow_rate * (z[j] - v.slow_average[j])
    for j in range(len(z)):
        v.age[j] = (v.age[j] + _F(1)) * row.missing[j]
    for j in range(len(z)):
        solve.error[j] = short[j] = short[j] + short_rate * (z[j] - short[j])
    multiply(model.matrices[4], v.average_diagonal, solve)
    for j in range(len(z)):
        visible = _F(1) - row.missing[j]
        solve.error[j] = visible * solve.gradient[j] ** 2 / v.average_diagonal[j]
    worst = _largest(solve.error, v.tail_weight)
    # Once a large fault is over the average would trail it for long, so it is drawn after the row.
    most = _TRAILING * max(stats[LEVEL], SUSPECT / 4)
    if worst > most:
        keep = _F(math.sqrt(most / worst))
        for j in range(len(z)):
            short[j] = z[j] + keep * (short[j] - z[j])
    stats[AVERAGE] = min(worst, most) if clock["n_unbroken"] >= SETTLING_ROWS else np.nan


@nonallocating
def _take_least(keys: Array) -> int:
    least = _LAST_KEY
    for k in range(len(keys)):
        least = min(least, keys[k])
    keys[least & (N_EXEMPLARS - 1)] = _LAST_KEY
    return least & (N_EXEMPLARS - 1)  # type: ignore[return-value]


@nonallocating
def _largest(surprise: Array, weight: Array) -> float:
    most = np.int32(0)
    for j in range(len(surprise)):
        most = max(most, _F(surprise[j] * weight[j]).view(np.int32))
    return np.int32(most).view(_F)  # type: ignore[return-value]
