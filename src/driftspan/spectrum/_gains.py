"""The slot's level, the reports that disagree with it, and each receiver's gain and fading."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.spectrum._detection import loud_limit_db, noise_variance
from driftspan.spectrum._layout import (
    CONTRADICTION,
    LEAST_DEVIATION_DB,
    MAD_TO_DEVIATION,
    MOST_REPORTS,
    SLOPE,
    UNCONFIRMED_REPORTS,
    Scratch,
    State,
    decibels,
    linear,
    median,
    shrunk,
)

# A report is forged this many deviations above what was expected. Fading has a long lower tail,
# so one that is too low needs _FADE_RATIO times as many.
_CUT, _FADE_RATIO = 2.6, 2.0
# Echoes cancel far more deeply than they add: a Rayleigh signal is 13 dB over its mean level in dB
# once in 70,000 reports. Only where all the receivers scatter widely does this bound rise.
_MOST_GAIN_DB, _POOLED_CUT = 13.0, 4.3
# What is assumed before any busy slot, with its weight in slots: real receivers have 1.5 to 4.5 dB.
FADING_VARIANCE, _FADING_SLOTS = 3.0**2, 2.0
_POOLED_REPORTS = 4.0
GAIN_MEMORY, FADING_MEMORY, _RECENT_RATE = 100.0, 40.0, 0.5
# Rayleigh fading, the deepest that a fixed transmitter gives, has a deviation of 5.6 dB.
MOVING_VARIANCE = 6.0**2
_FAINTEST = 0.05  # A signal counts as at least this share of the floor, so gains stay positive.


@nonallocating
def _variance(state: State, m: int, share: float) -> float:
    """That of an honest report, of which `share` is signal, with the gain's own error."""
    receiver, pooled = state.receivers[m], state.network[0].busy_variance
    variance = shrunk(receiver.busy_variance, receiver.busy_reports, pooled, _POOLED_REPORTS)
    if share < 1:
        variance = max(variance, noise_variance(state, m))
    return float(max(variance, 1e-12) * (1 + 1 / receiver.gain_reports))


@nonallocating
def _hears(state: State, m: int) -> bool:
    """Whether the signal is known to exceed this receiver's floor, as a rule."""
    receiver = state.receivers[m]
    weight = receiver.gain_weight / min(receiver.gain_reports, GAIN_MEMORY)
    return bool(weight > 0.5**2 and not _is_unconfirmed(state, m))


@nonallocating
def fit_level(state: State, scratch: Scratch, forged: Array) -> tuple[float, float]:
    """Fit the slot's level, and flag the reports that disagree. Returns it and its variance in dB².

    The start is the median of what the receivers imply, and one Gauss-Newton step follows.
    """
    receivers, count, n_heard = state.receivers, 0, 0
    for m in range(len(forged)):
        scratch.residuals[m], scratch.outlying[m] = np.nan, False
        n_heard += scratch.loud[m] and _hears(state, m)
    for m in range(len(forged)):
        implied = (linear(scratch.reports[m]) - scratch.floors[m]) / receivers[m].gain
        # A receiver that never hears the transmitter implies nothing but its noise.
        if not np.isnan(implied) and (n_heard < 3 or _hears(state, m)):
            scratch.sorting[count] = implied
            count += 1
    if not count:  # No reporting receiver has a gain yet, so the level's unit is free.
        return 1.0, 0.0
    level, count = max(median(scratch.sorting, count), 1e-30), 0
    for m in range(len(forged)):
        signal = level * receivers[m].gain
        scratch.residuals[m] = scratch.reports[m] - decibels(signal + scratch.floors[m])
        if not receivers[m].gain_reports or np.isnan(scratch.reports[m]):
            scratch.residuals[m] = np.nan
            continue
        scratch.deviations[m] = np.sqrt(_variance(state, m, signal / (signal + scratch.floors[m])))
        scratch.sorting[count] = abs(scratch.residuals[m]) / scratch.deviations[m]
        count += 1
    # When most reports are off, the transmitter has moved.
    cut = _CUT * max(MAD_TO_DEVIATION * median(scratch.sorting, count), 1.0)
    return _refine(state, scratch, forged, level, cut)


@nonallocating
def _refine(
    state: State, scratch: Scratch, forged: Array, level: float, cut: float
) -> tuple[float, float]:
    gradient = information = 0.0
    most = max(_MOST_GAIN_DB, _POOLED_CUT * np.sqrt(state.network[0].busy_variance))
    for m in range(len(forged)):
        receiver, residual = state.receivers[m], scratch.residuals[m]
        if np.isnan(residual):
            continue
        limit = max(cut * scratch.deviations[m], LEAST_DEVIATION_DB)
        too_high = residual > min(limit + max(receiver.recent_db, 0.0), most)
        if _is_unconfirmed(state, m):
            scratch.outlying[m] = too_high or residual < -limit
            forged[m] |= too_high
        else:
            scratch.outlying[m] = too_high or residual < -_FADE_RATIO * limit
            forged[m] |= scratch.outlying[m]
        if not scratch.outlying[m]:
            slope = receiver.gain / (level * receiver.gain + scratch.floors[m]) / SLOPE
            gradient += slope * residual / scratch.deviations[m] ** 2
            information += (slope / scratch.deviations[m]) ** 2
    if not information:
        return level, np.inf
    step = gradient / information
    level = level + step if step > 0 else level * np.exp(step / level)
    for m in range(len(forged)):
        if not np.isnan(scratch.residuals[m]):
            expected = level * state.receivers[m].gain + scratch.floors[m]
            scratch.residuals[m] = scratch.reports[m] - decibels(expected)
    return level, 1 / (information * (SLOPE * level) ** 2)


@nonallocating
def _is_unconfirmed(state: State, m: int) -> bool:
    receiver = state.receivers[m]
    return bool(
        receiver.gain_reports <= UNCONFIRMED_REPORTS
        or receiver.shadowing_db > receiver.shadowing_limit_db
    )


@nonallocating
def flag_unheard(state: State, scratch: Scratch, forged: Array) -> None:
    """In an idle slot, flag each loud report whose signal two quiet receivers would have heard."""
    if state.network[0].busy_variance > MOVING_VARIANCE:
        return
    lowest = second_lowest = np.inf  # Of the levels at which a quiet receiver turns loud.
    for m in range(len(forged)):
        if scratch.floors[m] and not scratch.loud[m] and not np.isnan(scratch.reports[m]):
            level = (
                scratch.floors[m] * (linear(loud_limit_db(state, m)) - 1) / state.receivers[m].gain
            )
            if level < second_lowest:
                second_lowest, lowest = max(level, lowest), min(level, lowest)
    for m in range(len(forged)):
        signal = linear(scratch.reports[m]) - scratch.floors[m] if scratch.loud[m] else 0.0
        forged[m] |= signal > second_lowest * state.receivers[m].gain


@nonallocating
def learn_gains(state: State, scratch: Scratch, level: float) -> bool:
    """Learn from a slot that is surely busy. Returns whether any gain has started anew."""
    network, count, squares, has_restarted = state.network[0], 0, 0.0, False
    for m in range(len(scratch.reports)):
        receiver, residual, floor = state.receivers[m], scratch.residuals[m], scratch.floors[m]
        if np.isnan(scratch.reports[m]):
            continue
        if scratch.outlying[m]:
            is_lower = residual < 0 and _is_unconfirmed(state, m)
            receiver.gain_reports = 0 if is_lower else max(receiver.gain_reports - CONTRADICTION, 0)
        if not receiver.gain_reports:
            signal = max(linear(scratch.reports[m]) - floor, _FAINTEST * floor)
            receiver.gain, receiver.gain_weight = signal / level, (signal / (signal + floor)) ** 2
            receiver.gain_reports, receiver.recent_db, has_restarted = 1, 0, True
        elif not scratch.outlying[m]:
            limit = _CUT * scratch.deviations[m]
            square = max(residual, -limit) ** 2 / (1 + 1 / receiver.gain_reports)
            receiver.busy_reports = min(receiver.busy_reports + 1, FADING_MEMORY)
            receiver.busy_variance += (square - receiver.busy_variance) / receiver.busy_reports
            receiver.recent_db += _RECENT_RATE * (residual - receiver.recent_db)
            count, squares = count + 1, squares + square
            _move_gain(state, m, level, floor, residual)
    if count > 1:
        network.busy_slots += 1
        weight = min(network.busy_slots + _FADING_SLOTS, FADING_MEMORY)
        network.busy_variance += (squares / (count - 1) - network.busy_variance) / weight
    return has_restarted


@nonallocating
def _move_gain(state: State, m: int, level: float, floor: float, residual: float) -> None:
    """Move the expected report, in dB, by this report's share of all that is known."""
    receiver = state.receivers[m]
    signal = level * receiver.gain
    weight = (signal / (signal + floor)) ** 2
    receiver.gain_weight = receiver.gain_weight * (1 - 1 / GAIN_MEMORY) + weight
    receiver.gain_reports = min(receiver.gain_reports + 1, MOST_REPORTS)
    moved = (signal + floor) * linear(residual * weight / receiver.gain_weight) - floor
    receiver.gain = max(moved, min(signal, _FAINTEST * floor)) / level
