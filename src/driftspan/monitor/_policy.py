"""From evidence to scores, alarms and episodes.

The score is the largest of three statistics:

    broad   the smoothed mean of the log distances of innovation and novelty
    sudden  the log surprise of the worst cell's innovation
    steady  the slowly smoothed log surprise of the worst cell of the short average

The last two are shifted so that what is rare for them scores the same in any stream. Every level
comes from a histogram of the values that rows got before they were learnt.
"""

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.monitor._gaussian import SUSPECT
from driftspan.monitor._result import (
    AVERAGE,
    BROAD,
    EVENT_START,
    JUMP,
    LEVEL,
    N_STATS,
    SCORE,
    THRESHOLD,
)
from driftspan.state import snapshot_part

QUIET_ROWS = 10
_LONGEST_WAIT = 200  # Rows for which an event awaits the next reading of its first sensor.
_BROAD, _SUDDEN, _STEADY = range(3)
_BROAD_RATE, _STEADY_RATE = 0.3, 0.05
_STEADY_LEAD = 0.6  # The most that it may stay above its input, once a fault is over.
_RARE = 0.01
# Sudden scores this at `_RARE`, a little more than broad does on Gaussian data; and `_FOLLOW` of
# whatever broad is higher. It and steady grow more slowly than broad, which ranks faults better.
_ANCHOR, _FOLLOW, _SLOPES = 0.9, 0.5, (1.0, 0.35, 0.35)
_FALL = 3.0  # The slope at which they give way to broad, well short of `_RARE`.
_LEAD = 0.25  # The most that steady scores above sudden, at `_RARE`.
_FEWEST_BEYOND = 5  # A quantile needs this many values above it; further out the tail is extended.
_FEWEST_COUNTED, _N_STAND_INS = 2 * _FEWEST_BEYOND, 100
# The most that a decade of rarity may span, in interquartile ranges; for a Gaussian it is 1. A
# heavier tail is taken for faults, which must not lift the threshold above themselves.
_HEAVIEST = (1.8, 8.0, 8.0)
_HISTORY_ROWS, _AGE_SHARE = 10_000, 0.5  # Old values fade over the fewer of these rows.
_ROWS_COUNTED = 20  # Of an event.
# Under this broad statistic the distances are a twentieth of the usual: the plant stands still.
# Such rows do not count, or the threshold would sink until every row of a running plant alarms.
# Nor does an episode that follows them: with no ordinary rows beside it, it would lift that.
_STANDSTILL = -3.0
_N_BINS, _LOWEST, _BINS_PER_UNIT = 384, -4.0, 24.0
_LOWER_EDGES = _LOWEST + np.arange(_N_BINS)[::-1] / _BINS_PER_UNIT
# Evidence is in decades of rarity beyond `_RARE`. A row adds its own, less the allowance.
_ALLOWANCE, _MOST_PER_ROW, _ENOUGH = 1.0, 2.0, 16.0
_LONGEST_RUN = 150  # So many rare rows on end are enough, however narrowly each passes.
_EXTREME = 1.5  # Decades at which one row is enough, if both its past and its peers deny it.
_RECENT_RATE = 0.005

IDLE, SUSPECTED, OPEN = range(3)  # An episode's stages. Once open, it is an event.
STATE = np.dtype(
    [(name, "f8") for name in ("threshold", "evidence", "peak_score", "severity", "alarm_share")]
    + [(name, "i8") for name in ("stage", "start", "end", "peak", "n_alarms", "n_counted")]
    + [(name, "i8") for name in ("patience", "awaited", "was_heard", "is_sudden", "is_still")]
    + [(name, "f8", 3) for name in ("value", "rare", "decade", "anchor")]
)


class Tally(NamedTuple):
    """The rows of a stack with a column for each sensor. All but `lean` are of one episode."""

    total_blame: Array
    blame: Array  # The highest, with the values of that row.
    seen: Array
    expected: Array
    first_out: Array  # The first row in which the sensor was clearly out, or infinity.
    signature: Array  # The sum of its signed deviations.
    lean: Array  # Its mean blame over the last few hundred rows before the episode.


@snapshot_part
class Policy(NamedTuple):
    state: Array
    histograms: Array  # (statistics, bins)
    tally: Array


def new_policy(n: int) -> Policy:
    """A policy that has seen no scores, and so raises no alarm."""
    state = np.zeros(1, STATE)
    state["threshold"], state["rare"], state["decade"] = np.inf, np.inf, 1
    state["value"] = 0, 0, np.nan
    return Policy(state, np.zeros((3, _N_BINS), np.float32), np.zeros((len(Tally._fields), n)))


def start_afresh(policy: Policy) -> None:
    """Forget the latest rows, and the episode."""
    policy.state["stage"], policy.state["value"] = IDLE, (0, 0, np.nan)
    Tally(*policy.tally).lean[:] = 0


def calibrate(policy: Policy, stats: Array) -> None:
    """Count the evidence of held-out rows."""
    _count(policy, stats)
    if not np.isnan(stats[:, BROAD]).all():
        _make_up_the_count(policy)


def _make_up_the_count(policy: Policy) -> None:
    """If hardly any row has counted, as the plant stood still, Gaussian rows stand in."""
    if policy.histograms.sum(axis=1).min() < _FEWEST_COUNTED:
        squares = np.random.default_rng(0).chisquare(1, (_N_STAND_INS, policy.tally.shape[1]))
        stats = np.zeros((_N_STAND_INS, N_STATS))
        stats[:, BROAD] = np.log(squares.mean(axis=1))
        stats[:, JUMP] = stats[:, AVERAGE] = squares.max(axis=1)
        _count(policy, stats)


def _count(policy: Policy, stats: Array) -> None:
    none, alarm = np.empty((len(stats), 0)), np.empty(len(stats), np.bool_)
    trial = new_policy(0)._replace(histograms=policy.histograms)
    decide(*trial, 0, True, none, stats, none, none, alarm, 0)


def set_levels(policy: Policy, rate: float, age: int | None = None) -> None:
    """Read the levels off the histograms. Given the model's age, first fade the older values."""
    state, histograms = policy.state[0], policy.histograms
    if age is not None:
        memory = min(max(_HISTORY_ROWS, 20 / rate), _AGE_SHARE * age)
        histograms *= math.exp(-state["n_counted"] / memory)
        histograms[histograms < 1e-9] = 0
        state["n_counted"] = 0
    if state["is_still"]:
        _make_up_the_count(policy)
    above = histograms[:, ::-1].cumsum(axis=1, dtype=np.float64)
    if above[:, -1].min() < _FEWEST_COUNTED:
        return
    levels, rares, decades = zip(*map(_levels, above, [rate] * 3, _HEAVIEST), strict=True)
    if age is None and state["threshold"] < np.inf:  # Only the rate is new: scores stay the same.
        rares, decades = state["rare"].tolist(), state["decade"].tolist()
    state["rare"], state["decade"] = rares, decades
    scores = [levels[0]]
    anchor = _ANCHOR + _FOLLOW * max(rares[_BROAD] - _ANCHOR - _LEAD, 0)
    # The sudden statistic gives the surer rate of alarms, unless heavy tails make it say little.
    lead = min(decades[_SUDDEN] - _gaussian_decade(policy.tally.shape[1]) - _LEAD / 3, _LEAD)
    state["anchor"] = 0, anchor, anchor + max(lead, -_LEAD / 2)
    scores += [state["anchor"][k] + _SLOPES[k] * (levels[k] - rares[k]) for k in (_SUDDEN, _STEADY)]
    # Alone, each would alarm at the whole rate. So raise the highest level by the others' share.
    top, spans = (
        max(scores),
        [decade * slope for decade, slope in zip(decades, _SLOPES, strict=True)],
    )
    shares = [10 ** ((score - top) / span) for score, span in zip(scores, spans, strict=True)]
    state["threshold"] = top + math.log10(sum(shares)) * min(spans)


@cache
def _gaussian_decade(n: int) -> float:
    """The span of a decade for the sudden statistic of n independent Gaussian sensors."""
    worst = [NormalDist().inv_cdf((1 + (1 - share) ** (1 / n)) / 2) for share in (_RARE, 0.5)]
    return math.log((worst[0] ** 2 + 1) / (worst[1] ** 2 + 1)) / math.log10(0.5 / _RARE)


def _levels(above: Array, rate: float, heaviest: float) -> tuple[float, float, float]:
    """The values that the shares `rate` and `_RARE` exceed, and the span of a decade of rarity."""
    least = min(_FEWEST_BEYOND / above[-1], 0.2)
    shares = max(rate, least), max(_RARE, least), 0.25, 0.5, 0.75
    *tail, upper, median, lower = np.interp(
        np.multiply(shares, above[-1]), above, _LOWER_EDGES
    ).tolist()
    most = max(heaviest * (upper - lower), 4 / _BINS_PER_UNIT)
    decade = min(max((tail[1] - median) / math.log10(0.5 / shares[1]), 2 / _BINS_PER_UNIT), most)
    level, rare = (
        min(value, median + most * math.log10(0.5 / share)) + decade * math.log10(share / wanted)
        for value, share, wanted in zip(tail, shares, (rate, _RARE), strict=False)
    )
    return level, rare, decade


@nonallocating
def decide(
    states: Array,
    histograms: Array,
    stack: Array,
    first: int,
    learning: bool,
    X: Array,
    stats: Array,
    blame: Array,
    expected: Array,
    alarm: Array,
    done: int,
) -> int:
    """Score the rows from `done` on, and follow the episode. X begins at the position `first`.

    It stops after a row that opens or ends an event, and returns the number of rows done. At the
    end it returns 0, or -1 if an episode is under way.
    """
    state, s = states[0], stack
    tally = Tally(s[0], s[1], s[2], s[3], s[4], s[5], s[6])
    value, rare, decade = state["value"], state["rare"], state["decade"]
    for t in range(done, len(X)):
        row, now, was_open = stats[t], first + t, state["stage"] == OPEN
        empty = math.isnan(row[BROAD])
        score = 0.0 if empty else _score(state, row)
        row[SCORE], row[THRESHOLD] = score, state["threshold"]
        alarm[t] = alarming = score > state["threshold"] and not empty
        state["alarm_share"] += _RECENT_RATE * (alarming - state["alarm_share"]) * (not empty)
        if alarming:
            _absorb(state, tally, now, score, X[t], blame[t], expected[t])
        if state["stage"] == IDLE:
            state["is_still"] = value[_BROAD] < _STANDSTILL
        counts = learning and not empty and not state["is_still"]
        if counts and not (was_open and now - state["start"] >= _ROWS_COUNTED):
            for k in range(1 if was_open else len(value)):
                counted = min(value[k], rare[k] + decade[k]) if was_open else value[k]
                slot = (counted - _LOWEST) * _BINS_PER_UNIT
                if not math.isnan(slot):
                    histograms[k, int(max(0.0, min(_N_BINS - 1.0, slot)))] += 1
            state["n_counted"] += 1
        if state["stage"] == IDLE:
            for j in range(X.shape[1]):
                tally.lean[j] += _RECENT_RATE * (min(blame[t, j], SUSPECT) - tally.lean[j])
        elif state["stage"] == SUSPECTED and not empty:
            _weigh(state, row)
        row[EVENT_START] = state["start"] if state["stage"] == OPEN else np.inf
        if state["stage"] == OPEN:
            # A slow sensor's event cannot end before that sensor has reported again.
            heard = state["was_heard"] or not math.isnan(X[t, state["awaited"]])
            state["was_heard"], quiet = heard and not alarming, now - state["end"]
            if not was_open or quiet >= (state["patience"] if heard else _LONGEST_WAIT):
                return t + 1
    return -int(state["stage"] != IDLE)


@nonallocating
def _score(state: Array, row: Array) -> float:
    value, rare, decade = state["value"], state["rare"], state["decade"]
    value[_BROAD] += _BROAD_RATE * (row[BROAD] - value[_BROAD])
    value[_SUDDEN] = math.log(row[JUMP] + 1)
    average, before = math.log(row[AVERAGE] + 1), value[_STEADY]
    if math.isnan(average) or math.isnan(before):  # The average begins anew.
        known = average - _STEADY_LEAD if math.isnan(before) else before
        ordinary = rare[_STEADY] - decade[_STEADY]
        value[_STEADY] = ordinary if known > ordinary else known
    else:
        value[_STEADY] = min(before + _STEADY_RATE * (average - before), average + _STEADY_LEAD)
    score = value[_BROAD]
    for k in range(_SUDDEN, len(value)):
        other = state["anchor"][k] + _SLOPES[k] * (value[k] - rare[k])
        other -= max(rare[k] - decade[k] - value[k], 0.0) * _FALL
        score = other if other > score else score
    return score  # type: ignore[no-any-return]


@nonallocating
def _weigh(state: Array, row: Array) -> None:
    """Page's cumulative sum decides whether an episode is an event, or was chance."""
    value, rare, decade, most = state["value"], state["rare"], state["decade"], -np.inf
    for k in range(len(value)):
        decades = (value[k] - rare[k]) / decade[k]
        most = decades if decades > most else most
    is_alarm = row[SCORE] > row[THRESHOLD]
    step = min(most - _ALLOWANCE, _MOST_PER_ROW if is_alarm else 0.0)
    state["evidence"] += max(step, _ENOUGH / _LONGEST_RUN) if is_alarm and most > 0 else step
    extreme = rare[_SUDDEN] + _EXTREME * decade[_SUDDEN]
    state["is_sudden"] = is_alarm and value[_SUDDEN] > extreme and row[LEVEL] > SUSPECT * 1.5
    if state["is_sudden"] or state["evidence"] >= _ENOUGH:
        state["stage"] = OPEN
    elif state["evidence"] <= 0:
        state["stage"] = IDLE


@nonallocating
def _absorb(
    state: Array, tally: Tally, now: int, score: float, x: Array, blame: Array, expected: Array
) -> None:
    """Add an alarm to the episode, or begin one."""
    if state["stage"] == IDLE:
        state["stage"], state["start"], state["n_alarms"] = SUSPECTED, now, 0
        state["evidence"], state["severity"], state["peak_score"] = 0, 0, -np.inf
        for j in range(len(x)):
            tally.total_blame[j] = tally.signature[j] = 0
            tally.blame[j], tally.first_out[j] = -1, np.inf
    state["end"] = now
    state["n_alarms"] += 1
    state["severity"] += score - state["threshold"]
    if score > state["peak_score"]:
        state["peak"], state["peak_score"] = now, score
    for j in range(len(x)):
        tally.total_blame[j] += blame[j]
        tally.signature[j] += math.sqrt(blame[j]) * (1 if x[j] > expected[j] else -1)
        if blame[j] > tally.blame[j]:
            tally.blame[j], tally.seen[j], tally.expected[j] = blame[j], x[j], expected[j]
        if blame[j] > SUSPECT:
            tally.first_out[j] = min(tally.first_out[j], now)
