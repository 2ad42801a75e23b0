"""A fusion centre's work on each slot: level, forgeries, busy or idle, then learning."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.spectrum._layout import (
    AGREEMENT,
    BUSY,
    CALIBRATED_GAIN,
    COUNT,
    DECIDED,
    EXPONENT,
    FLOOR,
    GAIN,
    LEAST_FORGERY_DB,
    POWER,
    PRECISION,
    REPORTS,
    RIVAL_GAIN,
    SCORE,
    SLOPE,
    UNCERTAINTY,
    FusionState,
    decibels,
    linear,
    median,
)
from driftspan.spectrum._receivers import (
    MEMORY,
    confirm_gain,
    contest_gain,
    fit_geometry,
    forget_gains_if_stale,
    is_believable,
    learn_floors,
)

# With the exponent unknown, a power this uncertain is withheld.
MOST_UNCERTAINTY_DB = 3.0
_CUT = 4.5
# Gains are learnt only from slots that no false alarm could reach.
_SURE_SCORE = 5.0
_ABSURD_DB = 500.0
# A first report counts as at least this share of the floor, so that every gain is positive.
_FAINTEST = 0.05
_TRUST_MEMORY = 100
_LEAST_IDLE_SLOTS = 10

# Rows of the per-slot scratch array.
_REPORT, _SIGNAL, _FLOOR, _RESIDUAL, _SPARE = range(5)


@kernel
def step_slots(
    state: FusionState,
    Y: Array,
    idle: Array,
    known_power: Array,
    thresholds: Array,
    slots: Array,
    forged: Array,
    learn: bool,
) -> None:
    """Judge and learn each slot. `thresholds[n]` is Student's quantile for n honest reports."""
    work, clock = np.empty((5, Y.shape[1])), state.scalars[0]
    for slot in range(len(Y)):
        out, flags = slots[slot], forged[slot]
        if not _read(state, Y[slot], work, flags):
            out[POWER] = out[UNCERTAINTY] = out[EXPONENT] = out[SCORE] = np.nan
            out[BUSY], out[DECIDED] = 1, 0
            continue
        level, spread, precision = _fit_level(state, work, flags)
        excess = _decide(state, work, flags, thresholds, out)
        # No gain can be learnt from a slot without signal, nor from one that fits nothing.
        fits = clock.noise_slots < 5 or spread**2 < 9 * clock.noise_variance + 1
        has_signal = out[BUSY] > 0 and level > 0 and not idle[slot]
        is_sure = has_signal and not out[SCORE] < _SURE_SCORE
        if learn and is_sure and forget_gains_if_stale(state, fits):
            _learn_gains(state, work, flags, level, spread)
            fit_geometry(state)
            if known_power[slot] == known_power[slot]:
                _calibrate(state, known_power[slot] - decibels(level), min(precision, len(flags)))
        if has_signal:
            for m in range(len(flags)):
                flags[m] |= work[_REPORT, m] == work[_REPORT, m] and not is_believable(state, m)
        _estimate_power(state, level if out[BUSY] else 0.0, precision, out)
        if learn:
            _learn_noise(state, work, flags, idle[slot], excess)
            _learn_trust(state, Y[slot], flags)


@nonallocating
def _read(state: FusionState, reports: Array, work: Array, flags: Array) -> bool:
    """Fill in each report, its floor and its linear power above that; False if there are none."""
    clock, any_report = state.scalars[0], False
    for m in range(len(reports)):
        work[_FLOOR, m] = state.receivers[FLOOR, m]
    usual_floor = median(work[_FLOOR]) if clock.idle_slots else clock.given_floor
    # Noise that is even in decibels raises the mean of the linear power.
    bias = np.exp(0.5 * SLOPE**2 * clock.noise_variance)
    for m in range(len(reports)):
        flags[m] = abs(reports[m]) > _ABSURD_DB
        work[_REPORT, m] = np.nan if flags[m] else reports[m]
        if work[_FLOOR, m] != work[_FLOOR, m]:
            work[_FLOOR, m] = usual_floor if usual_floor == usual_floor else 0.0
        work[_SIGNAL, m] = linear(work[_REPORT, m]) / bias - work[_FLOOR, m]
        any_report |= work[_REPORT, m] == work[_REPORT, m]
    return any_report


@nonallocating
def _doubt(state: FusionState, m: int, level: float, floor: float) -> float:
    """A report's variance in units of the noise's, given how well the receiver's gain is known."""
    receivers = state.receivers
    return 1 + _precision(level, receivers[GAIN, m], floor) / float(receivers[PRECISION, m])


@nonallocating
def _precision(level: float, gain: float, floor: float) -> float:
    """What one report says about a gain; or about the level, with the two swapped."""
    return (level / (level * gain + floor)) ** 2 if level > 0 else 0.0


@kernel
def _fit_level(state: FusionState, work: Array, flags: Array) -> tuple[float, float, float]:
    """Fit the slot's level and flag the reports that disagree.

    Returns the level, the deviation of the honest reports in dB, and the level's precision.
    """
    receivers, clock, n_receivers = state.receivers, state.scalars[0], len(flags)
    for m in range(n_receivers):
        work[_SPARE, m] = work[_SIGNAL, m] / receivers[GAIN, m]
    level = median(work[_SPARE])
    if level != level:  # No reporting receiver has a gain yet, so the level's unit is free.
        for m in range(n_receivers):
            work[_RESIDUAL, m] = np.nan
        _flag_above_floor(work, flags)
        return 1.0, 0.0, np.inf

    spread = precision = 0.0
    for _ in range(2):
        level = max(level, 0.0)
        for m in range(n_receivers):
            expected = decibels(level * receivers[GAIN, m] + work[_FLOOR, m])
            doubt = _doubt(state, m, level, work[_FLOOR, m])
            work[_RESIDUAL, m] = (work[_REPORT, m] - expected) / np.sqrt(doubt)
            work[_SPARE, m] = abs(work[_RESIDUAL, m]) if receivers[COUNT, m] else np.nan
        spread = median(work[_SPARE]) / 0.6745
        if clock.noise_slots >= 5 and spread**2 < 4 * clock.noise_variance:
            spread = np.sqrt(clock.noise_variance)
        pull = precision = 0.0
        for m in range(n_receivers):
            if work[_SPARE, m] == work[_SPARE, m]:
                flags[m] = work[_SPARE, m] > max(_CUT * spread, LEAST_FORGERY_DB)
                if not flags[m]:
                    weight = _precision(receivers[GAIN, m], level, work[_FLOOR, m])
                    pull += weight * work[_SIGNAL, m] / receivers[GAIN, m]
                    precision += weight
        level = pull / precision if 0 < precision < np.inf else level
    return level, spread, precision * level * level


@nonallocating
def _flag_above_floor(work: Array, flags: Array) -> None:
    """Before any gain is known: flag the reports that stand far out from the others."""
    for m in range(len(flags)):
        work[_RESIDUAL, m] = work[_REPORT, m] - decibels(work[_FLOOR, m])
    middle = median(work[_RESIDUAL])
    for m in range(len(flags)):
        work[_SPARE, m] = abs(work[_RESIDUAL, m] - middle)
        work[_RESIDUAL, m] = np.nan
    cut = max(_CUT * median(work[_SPARE]) / 0.6745, LEAST_FORGERY_DB)
    for m in range(len(flags)):
        flags[m] |= work[_FLOOR, m] > 0 and work[_SPARE, m] > cut


@nonallocating
def _decide(state: FusionState, work: Array, flags: Array, thresholds: Array, out: Array) -> float:
    """Student's test that the honest reports lie above their floors; returns their mean excess."""
    clock, count, total, squares = state.scalars[0], 0, 0.0, 0.0
    for m in range(len(flags)):
        if not flags[m] and work[_FLOOR, m] > 0 and work[_REPORT, m] == work[_REPORT, m]:
            excess = work[_REPORT, m] - decibels(work[_FLOOR, m])
            count, total, squares = count + 1, total + excess, squares + excess * excess
    out[BUSY], out[DECIDED], out[SCORE] = 1, count > 1, np.nan
    if count < 2:
        return np.nan
    mean = total / count
    variance = (squares - total * mean) / (count - 1)
    if clock.noise_slots >= _LEAST_IDLE_SLOTS:  # The slot's own scatter includes the shadowing.
        variance = clock.noise_variance
    variance = max(variance, 1e-12) / count
    if clock.idle_slots >= _LEAST_IDLE_SLOTS:  # The floors may also move together.
        variance = max(variance, clock.idle_variance)
    out[SCORE] = mean / np.sqrt(variance)
    out[BUSY] = out[SCORE] > thresholds[count]
    return mean


@nonallocating
def _learn_gains(
    state: FusionState, work: Array, flags: Array, level: float, spread: float
) -> None:
    receivers = state.receivers
    for m in range(len(flags)):
        floor, gain = work[_FLOOR, m], work[_SIGNAL, m] / level
        if gain != gain:
            continue
        if receivers[COUNT, m] == 0:
            gain = max(gain, _FAINTEST * floor / level)
            confirm_gain(state, m, gain, _precision(level, gain, floor))
        elif not flags[m]:
            confirm_gain(state, m, gain, _precision(level, receivers[GAIN, m], floor))
        elif gain > 0:
            gap = abs(work[_REPORT, m] - decibels(level * receivers[RIVAL_GAIN, m] + floor))
            repeats = gap <= max(1.5 * _CUT * spread, LEAST_FORGERY_DB)
            if contest_gain(state, m, gain, _precision(level, gain, floor), repeats):
                flags[m], work[_RESIDUAL, m] = False, np.nan


@nonallocating
def _calibrate(state: FusionState, offset: float, weight: float) -> None:
    clock = state.scalars[0]
    clock.calibration_weight += weight
    clock.calibration += (offset - clock.calibration) * weight / clock.calibration_weight
    for m in range(state.receivers.shape[1]):
        state.receivers[CALIBRATED_GAIN, m] = state.receivers[GAIN, m]


@nonallocating
def _estimate_power(state: FusionState, level: float, precision: float, out: Array) -> None:
    receivers, clock = state.receivers, state.scalars[0]
    variance = clock.noise_variance / precision
    separable = clock.given_exponent > 0 or clock.intercept_variance <= MOST_UNCERTAINTY_DB**2
    out[EXPONENT] = clock.exponent if separable else np.nan
    drift = count = 0.0
    for m in range(receivers.shape[1]):
        # The level's unit can creep; the gains since the calibration show by how much.
        change = decibels(receivers[GAIN, m] / receivers[CALIBRATED_GAIN, m])
        if receivers[CALIBRATED_GAIN, m] > 0 and abs(change) < LEAST_FORGERY_DB:
            drift, count = drift + change, count + 1
    if count:
        out[POWER] = decibels(level) + clock.calibration + drift / count
        out[UNCERTAINTY] = np.sqrt(variance + clock.noise_variance / clock.calibration_weight)
    else:
        out[POWER] = decibels(level) + clock.intercept if separable else np.nan
        out[UNCERTAINTY] = np.sqrt(variance + clock.intercept_variance)
    if not level > 0:
        out[POWER] = out[UNCERTAINTY] = np.nan


@nonallocating
def _learn_noise(state: FusionState, work: Array, flags: Array, idle: bool, excess: float) -> None:
    clock, count, squares = state.scalars[0], 0, 0.0
    for m in range(len(flags)):
        if not flags[m] and work[_RESIDUAL, m] == work[_RESIDUAL, m]:
            count, squares = count + 1, squares + work[_RESIDUAL, m] ** 2
    if count > 1:
        clock.noise_slots = min(clock.noise_slots + 1, MEMORY)
        variance = squares / (count - 1)
        if clock.noise_slots > 5:
            variance = min(variance, 4 * clock.noise_variance + 0.01)
        clock.noise_variance += (variance - clock.noise_variance) / clock.noise_slots
    if idle:
        if excess == excess and clock.idle_slots >= _LEAST_IDLE_SLOTS // 2:
            slots = min(clock.idle_slots - _LEAST_IDLE_SLOTS // 2 + 1, MEMORY)
            clock.idle_variance += (excess * excess - clock.idle_variance) / slots
        learn_floors(state, work[_REPORT])


@nonallocating
def _learn_trust(state: FusionState, reports: Array, flags: Array) -> None:
    receivers = state.receivers
    for m in range(len(flags)):
        if reports[m] == reports[m]:
            receivers[REPORTS, m] += 1
            rate = 1 / min(receivers[REPORTS, m] + 1, _TRUST_MEMORY)
            receivers[AGREEMENT, m] += rate * (1 - flags[m] - receivers[AGREEMENT, m])
