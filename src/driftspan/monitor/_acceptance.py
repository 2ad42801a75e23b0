"""Making a lasting change the new normal."""

import math

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.monitor._detector import (
    FAST_SMOOTHING,
    ROWS_PER_SAMPLE,
    Detector,
    heaviest,
    learn_queued,
    log_ratio,
    weigh_evidence,
)
from driftspan.monitor._gaussian import forget, judge, learn, measure, note_steps, refresh
from driftspan.monitor._threshold import record

_RECENTRING_ROUNDS, _SPREADING_ROUNDS = 16, 12


@nonallocating
def accept_change(detector: Detector) -> None:
    """Make the current episode normal, changing the models no more than that takes.

    The means move towards the episode's. If that is not enough, its spread is learnt, with growing
    weight. The jump stays out of the covariance, where it would hide later faults of those sensors.
    """
    clock, tally, queue = detector.clock[0], detector.threshold.tally[0], detector.queue
    _, length, n = queue.shape
    end = clock["rows"]
    for row in range(clock["learnt"], end):
        learn_queued(detector, row, 1.0)
    # The later half has settled.
    start = max((clock["episode_start"] + end) // 2, end - length)
    centre = detector.views
    for view in range(2):
        for j in range(n):
            level = detector.former_mean[view, j] = detector.models[view].mean[j]
            count = 0
            for row in range(start, end):
                value = queue[view, row % length, j]
                if not math.isnan(value):
                    count += 1
                    level = value if count == 1 else level + (value - level) / count
            centre[view, j] = level
    for attempt in range(_RECENTRING_ROUNDS + _SPREADING_ROUNDS):
        spreading = attempt - _RECENTRING_ROUNDS
        for view in range(2):
            model = detector.models[view]
            for j in range(n):
                # A constant sensor has no halfway.
                step = 0.3 if model.gain[j] > 0 and spreading < -1 else 1.0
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


@nonallocating
def _learn_spread(detector: Detector, view: int, start: int, portion: float) -> None:
    """Learn the rows from `start` on, with at most `portion` of the weight of the whole past."""
    model, fit, queue = detector.models[view], detector.fit, detector.queue
    end, before = detector.clock[0]["rows"], heaviest(model)
    for row in range(start, end):
        x = queue[view, row % queue.shape[1]]
        n_hidden = judge(model, x, fit)
        note_steps(model, x)
        distance, usual = measure(model, fit)
        share = portion * before / (end - start) * min(1.0, 100 * usual / (distance + 1e-300))
        learn(model, x, fit, n_hidden, share, np.inf)
    forget(model, before / heaviest(model))
    refresh(model, ROWS_PER_SAMPLE[view], detector.fit)


@nonallocating
def _rescore(detector: Detector, start: int, end: int, count: bool) -> float:
    """The share of these queued rows that would alarm now; `count` records them as ordinary."""
    queue, level = detector.queue, detector.threshold.tally[0]["level"]
    score, n_alarms = 0.0, 0
    for row in range(start, end):
        raw = _evidence_of(detector, 0, queue[0, row % queue.shape[1]])
        averaged = _evidence_of(detector, 1, queue[1, row % queue.shape[1]])
        score += FAST_SMOOTHING * (log_ratio(raw, averaged) - score)
        n_alarms += score > level
        if count:
            record(detector.threshold, score, False, False)
    return n_alarms / (end - start)


@nonallocating
def _evidence_of(detector: Detector, view: int, x: Array) -> float:
    model, fit = detector.models[view], detector.fit
    return weigh_evidence(
        model, fit, ROWS_PER_SAMPLE[view], judge(model, x, fit), detector.surprise[view]
    )[0]
