"""The alarm threshold, from a fading histogram of scores that serves any false-alarm rate."""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.state import snapshot_part

# Bins are even in asinh(score / _FINE), because a wide table's scores crowd around zero.
_N_BINS = 1024
_FINE = 0.02
_BINS_PER_UNIT = 64.0
_MEMORY = 5000.0
# Only the start of an alarm is counted, and only once it is over. Counted whole, a fault would
# lift the threshold above itself; not counted at all, ordinary bursts would never be allowed for.
_ROWS_COUNTED = 20
# One episode uses at most this share of the false alarms, so it takes two to lift the threshold.
# There is leeway while the scores are few, and where long runs are the stream's habit.
_EPISODE_SHARE = 0.75
_LARGEST_EXCESS = 1.5
_CAUTION = 4.0
_FEW_SCORES = 200

_TALLY = np.dtype(
    [("n_held", "i8"), ("n_new", "i8")]
    + [(name, "f8") for name in ("count", "sum", "squares", "trend", "jitter")]
    + [(name, "f8") for name in ("spread", "leeway", "margin", "rate", "level")]
)


@snapshot_part
class Threshold(NamedTuple):
    """`tally` holds the moments of quiet scores, and the threshold `level` in force for `rate`."""

    histogram: Array
    held: Array
    tally: Array


def new_threshold() -> Threshold:
    """A threshold that has seen no scores."""
    tally = np.zeros(1, _TALLY)
    tally["level"] = np.inf
    return Threshold(np.zeros(_N_BINS), np.zeros(_ROWS_COUNTED), tally)


@nonallocating
def record(threshold: Threshold, score: float, alarm: bool, in_episode: bool) -> None:
    """Count a row's score."""
    tally = threshold.tally[0]
    if not alarm:
        threshold.histogram[_slot(score)] += 1
        tally["n_new"] += 1
        tally["count"] += 1
        tally["sum"] += score
        tally["squares"] += score * score
        tally["trend"] += 0.1 * (score - tally["trend"])
        tally["jitter"] += (score - tally["trend"]) ** 2
    elif tally["n_held"] < _ROWS_COUNTED:
        threshold.held[tally["n_held"]] = score - tally["level"]
        tally["n_held"] += 1
    if not in_episode and tally["n_held"]:
        allowed = _EPISODE_SHARE * tally["rate"] * tally["count"] + tally["leeway"]
        weight = min(1.0, allowed / tally["n_held"])
        # A long episode may be a fault that comes back, so the threshold goes only halfway to it.
        part = 0.5 if tally["n_held"] == _ROWS_COUNTED else 1.0
        for k in range(tally["n_held"]):
            excess = min(part * threshold.held[k], _LARGEST_EXCESS)
            threshold.histogram[_slot(tally["level"] + excess)] += weight
        tally["n_held"] = 0


@nonallocating
def _slot(score: float) -> int:
    position = math.asinh(score / _FINE) * _BINS_PER_UNIT + _N_BINS / 2
    return int(max(0.0, min(_N_BINS - 1.0, position)))


@nonallocating
def fade(threshold: Threshold, age: int) -> None:
    """Fade old scores, faster while the model is young, and take stock of the rest."""
    tally, histogram = threshold.tally[0], threshold.histogram
    keep = math.exp(-tally["n_new"] / min(max(_MEMORY, 10 / tally["rate"]), age / 4 + 1))
    tally["n_new"] = 0
    for slot in range(_N_BINS):
        histogram[slot] = histogram[slot] * keep if histogram[slot] > 1e-30 else 0.0
    tally["count"] *= keep
    tally["sum"] *= keep
    tally["squares"] *= keep
    tally["jitter"] *= keep
    if tally["count"] < 1:
        return
    # Scores that move slowly hold few independent samples, and have not shown their range yet.
    variance = max(tally["squares"] / tally["count"] - (tally["sum"] / tally["count"]) ** 2, 0.0)
    slowness = max(variance * tally["count"] / (tally["jitter"] + 1e-300) - 1.3, 0.0)
    tally["spread"] = math.sqrt(variance)
    tally["leeway"] = 10 * max(slowness - 0.7, 0.0) + 2 * (_FEW_SCORES / tally["count"]) ** 3
    tally["margin"] = _CAUTION * tally["spread"] * min(0.3, 10 * slowness / tally["count"])


@nonallocating
def set_level(threshold: Threshold, rate: float) -> None:
    """Put the threshold where a share `rate` of ordinary rows will pass it."""
    tally, histogram = threshold.tally[0], threshold.histogram
    tally["rate"], total = rate, 0.0
    for slot in range(_N_BINS):
        total += histogram[slot]
    if tally["count"] < 1:
        return
    reachable = max(rate, 1 / total)
    level = _upper_quantile(histogram, reachable * total)
    if reachable > rate:
        # Too few scores for this rate: extend the tail as an exponential.
        decade = level - _upper_quantile(histogram, min(10.0, total / 2))
        level += decade * math.log10(reachable / rate)
    tally["level"] = max(level + tally["margin"], 1e-3)


@nonallocating
def _upper_quantile(histogram: Array, above: float) -> float:
    slot = _N_BINS - 1
    while slot > 0 and histogram[slot] < above:
        above -= histogram[slot]
        slot -= 1
    position = slot + 1 - above / max(histogram[slot], above)
    return _FINE * math.sinh((position - _N_BINS / 2) / _BINS_PER_UNIT)
