"""Scores, alarms and blame: each row is judged now and learnt late.

There are two views of the stream, the row itself and its exponential average, each with a Gaussian.
An episode is a run of alarms; it decides how its rows are learnt.
"""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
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
    sampled,
)
from driftspan.monitor._threshold import Threshold, fade, new_threshold, record, set_level
from driftspan.state import snapshot_part

WARMUP_ROWS = 100
# Columns of the per-row statistics.
SCORE, THRESHOLD, DISTANCE_OFF, DISTANCE_IN = range(4)
N_STATS = 4

# Each pair is for the raw view and the averaged one.
_MEMORY = (100_000.0, 3000.0)
ROWS_PER_SAMPLE = (1.0, 4.0)
_AVERAGING = 0.25
_WANDER_RATE = 0.16
FAST_SMOOTHING, _SLOW_SMOOTHING = 0.55, 0.05
_SUSPECT = 4.0**2
_EPISODE_GAP = 3
_SUSTAINED = 50
_ORDINARY, _UNUSUAL, _ALARMING, _FAULTY = range(4)
_LONGEST_STRIDE = 5
_LONGEST_DELAY = 1000
_QUEUE_CELLS = 1 << 18

_CLOCK = np.dtype(
    [(name, "i8") for name in ("rows", "learnt", "refreshed", "due", "former_until")]
    + [(name, "i8") for name in ("episode_start", "episode_alarms", "last_alarm")]
    + [("fast", "f8"), ("slow", "f8")]
)


@snapshot_part
class Detector(NamedTuple):
    """Arrays with a leading 2 have an entry for each view."""

    models: tuple[Gaussian, Gaussian]
    fit: Fit
    threshold: Threshold
    clock: Array
    average: Array
    presence: Array  # The share of each average that comes from readings.
    views: Array  # (2, n), the current row
    surprise: Array  # (2, n)
    slow_residual: Array  # (2, n)
    former_mean: Array  # (2, n), from before the last accepted change
    queue: Array  # (2, delay, n), a ring of the rows that wait to be learnt
    queue_wander: Array  # (2, delay, n)
    queue_kind: Array  # (delay,)
    queue_score: Array  # (delay,)


def new_detector(n: int, *, diagonal: bool) -> Detector:
    """A detector for n sensors that has seen nothing."""
    models = new_gaussian(n, diagonal=diagonal), new_gaussian(n, diagonal=diagonal)
    length = min(_LONGEST_DELAY, max(64, _QUEUE_CELLS // n)) + 1
    views, surprise, slow_residual, former_mean = np.zeros((4, 2, n))
    queue, queue_wander = np.zeros((2, 2, length, n))
    return Detector(
        models, new_fit(models[0]), new_threshold(), np.zeros(1, _CLOCK), np.full(n, np.nan),
        np.ones(n),
        views, surprise, slow_residual, former_mean, queue, queue_wander,
        np.zeros(length, np.int64), np.zeros(length),
    )  # fmt: skip


def forget_recent_rows(detector: Detector) -> None:
    """Make the next row the first of a new stretch."""
    detector.average[:], detector.presence[:] = detector.models[1].mean, 1
    detector.clock["fast"] = detector.clock["slow"] = 0


@nonallocating
def detect(
    detector: Detector,
    X: Array,
    rate: float,
    accept_after: int,
    learning: bool,
    stats: Array,
    blame: Array,
    expected: Array,
) -> int:
    """Judge each row of X, in which NaN is missing, and fill the last three arrays.

    Returns 0, or stops at a change that is due to be accepted and returns the rows done.
    """
    clock, tally, surprise = detector.clock[0], detector.threshold.tally[0], detector.surprise
    if tally["rate"] != rate:
        set_level(detector.threshold, rate)
    for t in range(len(X)):
        x, row_stats, row_expected = X[t], stats[t], expected[t]
        evidence = _judge_row(detector, x, row_stats, row_expected, learning)
        score, empty = 0.0, math.isnan(evidence)
        if not empty:
            clock["fast"] += FAST_SMOOTHING * (evidence - clock["fast"])
            # One wild row must not hold the slow score up.
            reach = min(3.0, 8 * tally["spread"] + 0.1)
            clock["slow"] += _SLOW_SMOOTHING * min(evidence - clock["slow"], reach)
            clock["slow"] = min(clock["slow"], max(clock["fast"], 0.0) + 0.75 * reach)
            score = max(clock["fast"], clock["slow"], evidence - 1.5 * tally["spread"])
        row_stats[SCORE], row_stats[THRESHOLD] = score, tally["level"]
        for j in range(len(x)):
            blame[t, j] = math.sqrt(surprise[0, j] * surprise[1, j])
        if learning and _learn_late(detector, score, empty, accept_after):
            return t + 1
    return 0


@nonallocating
def weigh_evidence(
    model: Gaussian, fit: Fit, rows_per_sample: float, n_hidden: int, surprise: Array
) -> tuple[float, int]:
    """A judged row's distance over that of an ordinary row, and `explain`'s count."""
    distance, usual = measure(model, fit)
    n, width = model.precision.shape
    # New rows lie further out than the rows that a covariance was estimated from.
    honesty = 1 - min(0.75, min(usual, width) * rows_per_sample / heaviest(model))
    n_hidden = explain(model, fit, n_hidden, _SUSPECT, surprise)
    # One bad sensor is lost in the sum over many, so a cell beyond chance adds to it.
    chance, worst = (2 * math.log(n) + 16) / honesty, 0.0
    for j in range(n):
        worst = max(worst, surprise[j])
    return honesty * distance / usual + (
        2 * (1 - chance / worst) if worst > chance else 0
    ), n_hidden


@nonallocating
def log_ratio(raw: float, averaged: float) -> float:
    return 0.5 * math.log((raw + 0.1) * (averaged + 0.1) / 1.1**2)


@nonallocating
def _judge_row(
    detector: Detector, x: Array, stats: Array, expected: Array, learning: bool
) -> float:
    """Form both views and return the row's evidence, which is NaN for an empty row."""
    fit, average, views = detector.fit, detector.average, detector.views
    model, n = detector.models[0], len(x)
    z, pull, stiffness, hidden = fit.z, fit.pull, fit.stiffness, fit.hidden
    n_missing = judge(model, x, fit)
    if learning and detector.clock[0]["rows"] < detector.clock[0]["former_until"]:
        distance, usual = measure(model, fit)
        alarming = detector.clock[0]["fast"] > detector.threshold.tally[0]["level"]
        if alarming or distance > usual + 4 * math.sqrt(2 * usual):
            _undo_change_if_over(detector, x, distance)
            judge(model, x, fit)
    _follow_wander(model, fit, detector.slow_residual[0])
    off = inside = 0.0
    for j in range(n):
        views[0, j] = x[j]
    for j in range(n):
        residual = pull[j] / stiffness[j] * (not hidden[j])
        off += residual**2 * stiffness[j]
        inside += (z[j] - residual) ** 2
    stats[DISTANCE_OFF] = math.sqrt(off / max(n - n_missing, 1))
    stats[DISTANCE_IN] = math.sqrt(inside / max(n - n_missing, 1))
    raw, n_hidden = weigh_evidence(model, fit, ROWS_PER_SAMPLE[0], n_missing, detector.surprise[0])
    expect(model, fit, n_hidden, expected)

    whole, presence = views[1], detector.presence
    for j in range(n):
        seen, guess = x[j], expected[j]
        whole[j] = guess if math.isnan(seen) else seen
    for j in range(n):
        moved = average[j] + _AVERAGING * (whole[j] - average[j])
        average[j] = whole[j] if math.isnan(moved) else moved
    for j in range(n):
        presence[j] += _AVERAGING * ((not math.isnan(x[j])) - presence[j])
        views[1, j] = average[j] if presence[j] > 0.4 else np.nan
    model = detector.models[1]
    n_hidden = judge(model, views[1], fit)
    _follow_wander(model, fit, detector.slow_residual[1])
    averaged, _ = weigh_evidence(model, fit, ROWS_PER_SAMPLE[1], n_hidden, detector.surprise[1])

    # Once a large fault is over the average would trail it for long, so it is drawn after the row.
    excess = averaged / (14 * max(raw, 1.0))
    if detector.clock[0]["rows"] >= WARMUP_ROWS and excess > 1:
        keep = 1 / math.sqrt(excess)
        for j in range(n):
            value = expected[j] if math.isnan(x[j]) else x[j]
            average[j] = value + keep * (average[j] - value)
        averaged *= keep * keep
    return np.nan if n_missing == n else log_ratio(raw, averaged)


@nonallocating
def _follow_wander(model: Gaussian, fit: Fit, slow_residual: Array) -> None:
    """Average each residual. What survives is drift, which the model must learn to allow."""
    gain, pull, stiffness, hidden = model.gain, fit.pull, fit.stiffness, fit.hidden
    readings = model.readings
    for j in range(len(gain)):
        limit = 4 * math.sqrt(stiffness[j])
        residual = max(-limit, min(limit, pull[j])) / (stiffness[j] * gain[j])
        # A new sensor's residual is large only because its peers are not known yet.
        usable = (gain[j] > 0) & (readings[j] >= WARMUP_ROWS // 2) & (not hidden[j])
        slow_residual[j] += _WANDER_RATE * (residual - slow_residual[j]) if usable else 0.0


@nonallocating
def _learn_late(detector: Detector, score: float, empty: bool, accept_after: int) -> bool:
    """Queue the row, learn those that have waited long enough, and say if the alarm has lasted."""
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
    kind = _UNUSUAL if clock["fast"] > 0.7 else _ORDINARY
    if in_episode:
        kind = _FAULTY if clock["episode_alarms"] >= _SUSTAINED else _ALARMING
    if alarm and clock["episode_alarms"] == 3 * _SUSTAINED:
        # By now its first rows are known to have been no mere burst either.
        for row in range(max(clock["episode_start"], clock["learnt"]), now):
            detector.queue_kind[row % length] = _FAULTY
    detector.queue_kind[slot], detector.queue_score[slot] = kind, score
    for view in range(2):
        for j in range(views.shape[1]):
            queue[view, slot, j] = views[view, j]
        for j in range(views.shape[1]):
            queue_wander[view, slot, j] = slow_residual[view, j] ** 2
    clock["rows"] = now + 1

    lasting = alarm and now + 1 - clock["episode_start"] >= min(accept_after, 0.4 * now)
    if lasting:
        clock["former_until"] = now + 10 * min(accept_after, now)
    delay = 0 if now < WARMUP_ROWS else min(length - 1, accept_after, now // 3)
    maturity = max(1500, 40 * detector.models[0].precision.shape[1])
    while clock["learnt"] <= now - delay:
        row = clock["learnt"]
        clock["learnt"] += 1
        # A mature model gains nothing from each ordinary row, so one stands for several.
        ordinary = detector.queue_kind[row % length] == _ORDINARY
        stride = min(_LONGEST_STRIDE, 1 + row // maturity) if ordinary else 1
        if sampled(row, stride):
            learn_queued(detector, row, float(stride))

    if now >= clock["due"]:
        passed = now - clock["refreshed"]
        for view in range(2):
            forget(detector.models[view], math.exp(-passed / _MEMORY[view]))
            refresh(detector.models[view], ROWS_PER_SAMPLE[view], detector.fit)
        fade(threshold, now)
        set_level(threshold, threshold.tally[0]["rate"])
        clock["refreshed"], clock["due"] = now, now + refresh_interval(now, 256)
    return bool(lasting)


@nonallocating
def learn_queued(detector: Detector, row: int, copies: float) -> None:
    """Learn a row, lightly if it is far out, and barely if it lies in a sustained alarm."""
    fit, queue_wander = detector.fit, detector.queue_wander
    slot = row % len(detector.queue_kind)
    kind = detector.queue_kind[slot]
    faulty = kind == _FAULTY
    alarming = math.expm1(min(detector.threshold.tally[0]["level"], 5.0))
    for view in range(2):
        model, x = detector.models[view], detector.queue[view, slot]
        n_hidden = judge(model, x, fit)
        if not faulty:
            note_steps(model, x)
        distance, usual = measure(model, fit)
        share, clip = 1.0, np.inf
        if kind >= _ALARMING:
            # The budget is tied to the threshold, so that the same fault would alarm again.
            # A high threshold means that bursts are the stream's habit, and those must be learnt.
            budget, clip = min(0.5 + 4 * alarming, 30.0), 4.0
            if faulty:
                # For a young model, a sustained alarm is often a range that it has yet to see.
                budget, clip = max(0.1, min(0.5, 500 / row)), 1.0
            excess = max(distance / usual - 1, math.expm1(detector.queue_score[slot]) / 2, 1e-300)
            share = min(1.0, budget * alarming / excess)
        elif row >= WARMUP_ROWS:
            limit = max(4 * usual, min(30 * usual, row))
            share, clip = min(1.0, limit / (distance + 1e-300)), _SUSPECT
        share *= copies
        learn(model, x, fit, n_hidden, share, clip)
        wander = model.wander
        for j in range(0 if faulty else len(x)):
            wander[j] += 0.0 if math.isnan(x[j]) else share * queue_wander[view, slot, j]


@nonallocating
def heaviest(model: Gaussian) -> float:
    weight, most = model.weight, 1.0
    for j in range(len(weight)):
        most = max(most, weight[j])
    return most


@nonallocating
def _undo_change_if_over(detector: Detector, x: Array, current: float) -> None:
    """Go back to the former level if the row is back there: the end of a fault is no new one."""
    clock, former, model = detector.clock[0], detector.former_mean, detector.models[0]
    _swap_means(detector)
    judge(model, x, detector.fit)
    earlier, usual = measure(model, detector.fit)
    ordinary = usual * math.exp(detector.threshold.tally[0]["level"])
    if earlier > ordinary or current - earlier < max(current - usual, 0.0) / 2 + 8:
        _swap_means(detector)
        return
    for j in range(len(x)):
        detector.average[j] += detector.models[1].mean[j] - former[1, j]
    clock["former_until"], clock["learnt"] = 0, clock["rows"]


@nonallocating
def _swap_means(detector: Detector) -> None:
    former = detector.former_mean
    for view in range(2):
        mean = detector.models[view].mean
        for j in range(len(mean)):
            if not math.isnan(former[view, j]):
                mean[j], former[view, j] = former[view, j], mean[j]
