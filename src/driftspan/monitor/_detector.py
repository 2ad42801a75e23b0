"""Scores, alarms and blame: each row is judged now and learnt late.

There are two views of the stream, the row itself and its exponential average, each with a Gaussian.
An episode is a run of alarms; it decides how its rows are learnt.
"""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.monitor._gaussian import (
    Fit,
    Gaussian,
    expect,
    explain,
    forget,
    judge,
    learn,
    measure,
    new_fit,
    new_gaussian,
    note_steps,
    refresh,
    refresh_interval,
)
from driftspan.monitor._threshold import Threshold, fade, new_threshold, record, set_level
from driftspan.state import storable

WARMUP_ROWS = 100
# Columns of the per-row statistics.
SCORE, THRESHOLD, DISTANCE_OFF, DISTANCE_IN = range(4)
N_STATS = 4

# Each pair is for the raw view and the averaged one.
_MEMORY = (100_000.0, 3000.0)
_ROWS_PER_SAMPLE = (1.0, 4.0)
_AVERAGING = 0.25
_WANDER_RATE = 0.1
_FAST_SMOOTHING, _SLOW_SMOOTHING = 0.7, 0.04
_SUSPECT = 4.0**2
_EPISODE_GAP = 3
_SUSTAINED = 40
_RECENTRING_ROUNDS, _SPREADING_ROUNDS = 16, 12
_LONGEST_DELAY = 1000
_QUEUE_CELLS = 1 << 18

_CLOCK = np.dtype(
    [(name, "i8") for name in ("rows", "learnt", "refreshed", "due", "former_until")]
    + [(name, "i8") for name in ("episode_start", "episode_alarms", "last_alarm")]
    + [("fast", "f8"), ("slow", "f8")]
)


@storable("monitor.Detector")
class Detector(NamedTuple):
    """Arrays with a leading 2 have an entry for each view."""

    models: tuple[Gaussian, Gaussian]
    fit: Fit
    threshold: Threshold
    clock: Array
    average: Array
    views: Array  # (2, n), the current row
    surprise: Array  # (2, n)
    slow_residual: Array  # (2, n)
    former_mean: Array  # (2, n), from before the last accepted change
    queue: Array  # (2, delay, n), a ring of the rows that wait to be learnt
    queue_wander: Array  # (2, delay, n)
    queue_faulty: Array  # (delay,)


def new_detector(n: int, *, diagonal: bool) -> Detector:
    """A detector for n sensors that has seen nothing."""
    models = new_gaussian(n, diagonal=diagonal), new_gaussian(n, diagonal=diagonal)
    length = min(_LONGEST_DELAY, max(64, _QUEUE_CELLS // n)) + 1
    views, surprise, slow_residual, former_mean = np.zeros((4, 2, n))
    queue, queue_wander = np.zeros((2, 2, length, n))
    return Detector(
        models, new_fit(models[0]), new_threshold(), np.zeros(1, _CLOCK), np.full(n, np.nan),
        views, surprise, slow_residual, former_mean, queue, queue_wander, np.zeros(length, np.bool_),
    )  # fmt: skip


def forget_recent_rows(detector: Detector) -> None:
    """Make the next row the first of a new stretch."""
    detector.average[:] = detector.models[1].mean
    detector.clock["fast"] = detector.clock["slow"] = 0


@kernel
def detect(
    detector: Detector,
    X: Array,
    rate: float,
    accept_after: int,
    learning: bool,
    stats: Array,
    blame: Array,
    expected: Array,
) -> None:
    """Judge each row of X, in which NaN is missing, and fill the last three arrays."""
    clock, tally, surprise = detector.clock[0], detector.threshold.tally[0], detector.surprise
    if tally["rate"] != rate:
        set_level(detector.threshold, rate)
    for t in range(len(X)):
        x, row_stats, row_expected = X[t], stats[t], expected[t]
        if clock["rows"] < clock["former_until"] and learning:
            _undo_change_if_over(detector, x)
        evidence = _judge_row(detector, x, row_stats, row_expected)
        score, empty = 0.0, math.isnan(evidence)
        if not empty:
            clock["fast"] += _FAST_SMOOTHING * (evidence - clock["fast"])
            # One wild row must not hold the slow score up.
            reach = 3 * tally["level"] if tally["level"] < 1 else 3.0
            clock["slow"] += _SLOW_SMOOTHING * min(evidence - clock["slow"], reach)
            clock["slow"] = min(clock["slow"], max(clock["fast"], 0.0) + 0.75 * reach)
            score = max(clock["fast"], clock["slow"])
        row_stats[SCORE], row_stats[THRESHOLD] = score, tally["level"]
        for j in range(len(x)):
            blame[t, j] = math.sqrt(math.sqrt(surprise[0, j] * surprise[1, j]))
        if learning:
            _learn_late(detector, score, empty, accept_after)


@kernel
def _evidence(
    model: Gaussian, fit: Fit, view: int, n_hidden: int, surprise: Array
) -> tuple[float, int]:
    """A judged row's distance over that of an ordinary row, and `explain`'s count."""
    distance, usual = measure(model, fit)
    n, width = model.precision.shape
    # New rows lie further out than the rows that a covariance was estimated from.
    honesty = 1 - min(0.75, min(usual, width) * _ROWS_PER_SAMPLE[view] / _heaviest(model))
    n_hidden = explain(model, fit, n_hidden, _SUSPECT, surprise)
    # One bad sensor is lost in the sum over many, so a cell beyond chance adds to it.
    chance, worst = (2 * math.log(n) + 16) / honesty, 0.0
    for j in range(n):
        worst = max(worst, surprise[j])
    return honesty * distance / usual + (
        2 * (1 - chance / worst) if worst > chance else 0
    ), n_hidden


@kernel
def _log_ratio(raw: float, averaged: float) -> float:
    return 0.5 * math.log((raw + 0.1) * (averaged + 0.1) / 1.1**2)


@kernel
def _judge_row(detector: Detector, x: Array, stats: Array, expected: Array) -> float:
    """Form both views and return the row's evidence, which is NaN for an empty row."""
    fit, average, views = detector.fit, detector.average, detector.views
    model, n = detector.models[0], len(x)
    mean, gain, z, pull, stiffness = model.mean, model.gain, fit.z, fit.pull, fit.stiffness
    hidden = fit.hidden
    n_missing = judge(model, x, fit)
    _follow_wander(model, fit, detector.slow_residual[0])
    off = inside = 0.0
    for j in range(n):
        views[0, j] = x[j]
        residual = 0.0 if hidden[j] else pull[j] / stiffness[j]
        off += residual**2 * stiffness[j]
        inside += (z[j] - residual) ** 2
    stats[DISTANCE_OFF] = math.sqrt(off / max(n - n_missing, 1))
    stats[DISTANCE_IN] = math.sqrt(inside / max(n - n_missing, 1))
    raw, n_hidden = _evidence(model, fit, np.int64(0), n_missing, detector.surprise[0])
    expect(model, fit, n_hidden, expected)

    for j in range(n):
        value = expected[j] if math.isnan(x[j]) else x[j]
        moved = average[j] + _AVERAGING * (value - average[j])
        average[j] = value if math.isnan(moved) else moved
        views[1, j] = np.nan if math.isnan(x[j]) else average[j]
    model = detector.models[1]
    n_hidden = judge(model, views[1], fit)
    _follow_wander(model, fit, detector.slow_residual[1])
    averaged, _ = _evidence(model, fit, np.int64(1), n_hidden, detector.surprise[1])

    # Once a large fault is over the average would trail it for long, so it is drawn after the row.
    excess = averaged / (20 * max(raw, 1.0))
    if detector.clock[0]["rows"] >= WARMUP_ROWS:
        keep = 1 / math.sqrt(max(excess, 1.0))
        for j in range(n):
            value = expected[j] if math.isnan(x[j]) else x[j]
            bound = abs(value - mean[j]) + 20 / gain[j]
            lag = keep * (average[j] - value)
            average[j] = value + math.copysign(min(abs(lag), bound), lag)
        averaged *= keep * keep
    return np.nan if n_missing == n else _log_ratio(raw, averaged)


@kernel
def _follow_wander(model: Gaussian, fit: Fit, slow_residual: Array) -> None:
    """Average each residual. What survives is drift, which the model must learn to allow."""
    gain, pull, stiffness, hidden = model.gain, fit.pull, fit.stiffness, fit.hidden
    for j in range(len(gain)):
        limit = 4 * math.sqrt(stiffness[j])
        residual = max(-limit, min(limit, pull[j])) / (stiffness[j] * gain[j])
        usable = gain[j] > 0 and not hidden[j]
        slow_residual[j] += _WANDER_RATE * (residual - slow_residual[j]) if usable else 0.0


@kernel
def _learn_late(detector: Detector, score: float, empty: bool, accept_after: int) -> None:
    """Queue the current row, and learn those that have waited long enough."""
    clock, threshold = detector.clock[0], detector.threshold
    queue, queue_wander, views = detector.queue, detector.queue_wander, detector.views
    slow_residual, now, length = detector.slow_residual, clock["rows"], queue.shape[1]
    alarm = now >= WARMUP_ROWS and score > threshold.tally[0]["level"]
    if alarm:
        if now - clock["last_alarm"] > _EPISODE_GAP:
            clock["episode_start"], clock["episode_alarms"] = now, 0
        clock["episode_alarms"] += 1
        clock["last_alarm"] = now
    in_episode = now - clock["last_alarm"] <= _EPISODE_GAP
    if now >= WARMUP_ROWS // 2 and not empty:
        record(threshold, score, alarm, in_episode)

    slot = now % length
    detector.queue_faulty[slot] = in_episode and clock["episode_alarms"] >= _SUSTAINED
    for view in range(2):
        for j in range(views.shape[1]):
            queue[view, slot, j] = views[view, j]
            queue_wander[view, slot, j] = slow_residual[view, j] ** 2
    clock["rows"] = now + 1

    if alarm and now + 1 - clock["episode_start"] >= min(accept_after, 0.4 * now):
        _accept_change(detector)
        clock["former_until"] = now + 10 * min(accept_after, now)
    delay = 0 if now < WARMUP_ROWS else min(length - 1, accept_after, now // 3)
    while clock["learnt"] <= now - delay:
        _learn_queued(detector, clock["learnt"])
        clock["learnt"] += 1

    if now >= clock["due"]:
        passed = now - clock["refreshed"]
        for view in range(2):
            forget(detector.models[view], math.exp(-passed / _MEMORY[view]))
            refresh(detector.models[view], _ROWS_PER_SAMPLE[view])
        fade(threshold, now)
        set_level(threshold, threshold.tally[0]["rate"])
        clock["refreshed"], clock["due"] = now, now + refresh_interval(now, 128)


@kernel
def _learn_queued(detector: Detector, row: int) -> None:
    """Learn a row, lightly if it is far out, and barely if it lies in a sustained alarm."""
    fit, queue_wander = detector.fit, detector.queue_wander
    slot = row % len(detector.queue_faulty)
    faulty = detector.queue_faulty[slot]
    alarming = math.expm1(min(detector.threshold.tally[0]["level"], 3.0))
    for view in range(2):
        model, x = detector.models[view], detector.queue[view, slot]
        n_hidden = judge(model, x, fit)
        if not faulty:
            note_steps(model, x)
        distance, usual = measure(model, fit)
        share, clip = 1.0, np.inf
        if faulty:
            share, clip = min(1.0, 0.5 * usual * alarming / max(distance - usual, 1e-300)), 1.0
        elif row >= WARMUP_ROWS:
            limit = max(4 * usual, min(100 * usual, row))
            share, clip = min(1.0, limit / (distance + 1e-300)), _SUSPECT
        learn(model, x, fit, n_hidden, share, clip)
        wander = model.wander
        for j in range(len(x)):
            wander[j] += 0.0 if math.isnan(x[j]) else share * queue_wander[view, slot, j]


@kernel
def _accept_change(detector: Detector) -> None:
    """Make the current episode normal, changing the models no more than that takes.

    The means move towards the episode's. If that is not enough, its spread is learnt, with growing
    weight. The jump stays out of the covariance, where it would hide later faults of those sensors.
    """
    clock, tally, queue = detector.clock[0], detector.threshold.tally[0], detector.queue
    _, length, n = queue.shape
    end = clock["rows"]
    for row in range(clock["learnt"], end):
        _learn_queued(detector, row)
    # The later half has settled.
    start = max((clock["episode_start"] + end) // 2, end - length)
    centre, counts = np.zeros((2, n)), np.zeros((2, n))
    for view in range(2):
        for row in range(start, end):
            for j in range(n):
                value = queue[view, row % length, j]
                if not math.isnan(value):
                    counts[view, j] += 1
                    centre[view, j] += (value - centre[view, j]) / counts[view, j]
        for j in range(n):
            detector.former_mean[view, j] = detector.models[view].mean[j]
    for attempt in range(_RECENTRING_ROUNDS + _SPREADING_ROUNDS):
        spreading = attempt - _RECENTRING_ROUNDS
        for view in range(2):
            model = detector.models[view]
            for j in range(n):
                # A constant sensor has no halfway.
                step = 0.3 if model.gain[j] > 0 and spreading < -1 else 1.0
                if counts[view, j] > 0:
                    model.mean[j] = step * centre[view, j] + (1 - step) * model.mean[j]
            if spreading >= 0:
                _learn_spread(detector, view, start, 2.0 ** (spreading + 1 - _SPREADING_ROUNDS))
        tolerated = tally["rate"] + (0.05 if spreading >= -1 else 0.0)
        if _rescore(detector, start, end, False) <= tolerated:
            break
    clock["learnt"], clock["last_alarm"], clock["fast"], clock["slow"] = end, 0, 0, 0
    # If the rows still alarm then the threshold is too low, and alarms alone would never lift it.
    if _rescore(detector, start, end, False) > tolerated:
        _rescore(detector, start, end, True)


@kernel
def _learn_spread(detector: Detector, view: int, start: int, portion: float) -> None:
    """Learn the rows from `start` on, with at most `portion` of the weight of the whole past."""
    model, fit, queue = detector.models[view], detector.fit, detector.queue
    end, before = detector.clock[0]["rows"], _heaviest(model)
    for row in range(start, end):
        x = queue[view, row % queue.shape[1]]
        n_hidden = judge(model, x, fit)
        note_steps(model, x)
        distance, usual = measure(model, fit)
        share = portion * before / (end - start) * min(1.0, 100 * usual / (distance + 1e-300))
        learn(model, x, fit, n_hidden, share, np.inf)
    forget(model, before / _heaviest(model))
    refresh(model, _ROWS_PER_SAMPLE[view])


@kernel
def _heaviest(model: Gaussian) -> float:
    weight, most = model.weight, 1.0
    for j in range(len(weight)):
        most = max(most, weight[j])
    return most


@kernel
def _evidence_of(detector: Detector, view: int, x: Array) -> float:
    model, fit = detector.models[view], detector.fit
    return _evidence(model, fit, view, judge(model, x, fit), detector.surprise[view])[0]


@kernel
def _rescore(detector: Detector, start: int, end: int, count: bool) -> float:
    """The share of these queued rows that would alarm now; `count` records them as ordinary."""
    queue, level = detector.queue, detector.threshold.tally[0]["level"]
    score, n_alarms = 0.0, 0
    for row in range(start, end):
        raw = _evidence_of(detector, np.int64(0), queue[0, row % queue.shape[1]])
        averaged = _evidence_of(detector, np.int64(1), queue[1, row % queue.shape[1]])
        score += _FAST_SMOOTHING * (_log_ratio(raw, averaged) - score)
        n_alarms += score > level
        if count:
            record(detector.threshold, score, False, False)
    return n_alarms / (end - start)


@kernel
def _undo_change_if_over(detector: Detector, x: Array) -> None:
    """Go back to the former level if the row is back there: the end of a fault is no new one."""
    clock, former = detector.clock[0], detector.former_mean
    level = detector.threshold.tally[0]["level"]
    current = _evidence_of(detector, np.int64(0), x)
    if _log_ratio(current, current) <= level:
        return
    _swap_means(detector)
    earlier = _evidence_of(detector, np.int64(0), x)
    if _log_ratio(earlier, earlier) > level or 2 * earlier > current:
        _swap_means(detector)
        return
    for j in range(len(x)):
        detector.average[j] += detector.models[1].mean[j] - former[1, j]
    clock["former_until"], clock["learnt"] = 0, clock["rows"]


@kernel
def _swap_means(detector: Detector) -> None:
    former = detector.former_mean
    for view in range(2):
        mean = detector.models[view].mean
        for j in range(len(mean)):
            if not math.isnan(former[view, j]):
                mean[j], former[view, j] = former[view, j], mean[j]
