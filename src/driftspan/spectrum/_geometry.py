"""From gains and distances to the transmitter's power, and to gains too high to believe."""

from typing import Any

import numpy as np

from driftspan.kernels.jit import nonallocating
from driftspan.spectrum._gains import MOVING_VARIANCE
from driftspan.spectrum._layout import (
    LEAST_DEVIATION_DB,
    MAD_TO_DEVIATION,
    Options,
    Scratch,
    State,
    Withheld,
    decibels,
    median,
    shrunk,
)

# With the exponent unknown, a power this uncertain is withheld.
MOST_UNCERTAINTY_DB = 3.0
# A few receivers may agree by chance, so the usual shadowing counts as two more of them.
_USUAL_SHADOWING_VARIANCE, _USUAL_RECEIVERS = 6.0**2, 2.0
_TRIM, _UNBELIEVABLE = 3.0, 4.0  # In deviations of the shadowing.
_TRIMMING_PASSES = 3


@nonallocating
def fit_geometry(options: Options, state: State, scratch: Scratch) -> None:
    """Regress the gains on the path by trimmed least squares. The rest is shadowing, or a lie."""
    receivers, network = state.receivers, state.network[0]
    for m in range(len(receivers)):
        scratch.inliers[m] = receivers[m].gain_reports > 0
        scratch.gains_db[m] = decibels(receivers[m].gain) if scratch.inliers[m] else np.nan
    count = centre = spread = 0.0
    for fitting_pass in range(_TRIMMING_PASSES):
        if fitting_pass:
            _trim(state, scratch)
        count, centre, spread = _regress(options, state, scratch)

    squares, is_fitted = 0.0, np.isnan(options.exponent)
    for m in range(len(receivers)):
        squares += receivers[m].shadowing_db ** 2 if scratch.inliers[m] else 0.0
    n_free = max(count - 1 - is_fitted, 0.0)
    variance = shrunk(squares / max(n_free, 1), n_free, _USUAL_SHADOWING_VARIANCE, _USUAL_RECEIVERS)
    for m in range(len(receivers)):
        leverage = 1 / count + ((receivers[m].path_db - centre) ** 2 / spread if is_fitted else 0)
        receivers[m].shadowing_limit_db = _UNBELIEVABLE * np.sqrt(variance * (1 + leverage))
    network.intercept_variance = variance / count
    if is_fitted:  # Student's variance, from these receivers alone: exact reports stay exact.
        variance = max(squares, 1e-12) / (n_free - 2) if n_free > 2 else np.inf
        network.intercept_variance = variance * (1 / count + centre**2 / spread)


@nonallocating
def _regress(options: Options, state: State, scratch: Scratch) -> tuple[float, float, float]:
    """Fit the inliers; returns their number, and their paths' mean and sum of squares about it."""
    receivers, network = state.receivers, state.network[0]
    count = centre = mean = products = 0.0
    spread = 1e-30
    for m in range(len(receivers)):
        if scratch.inliers[m]:
            count += 1
            step = receivers[m].path_db - centre
            centre += step / count
            mean += (scratch.gains_db[m] - mean) / count
            spread += step * (receivers[m].path_db - centre)
            products += step * (scratch.gains_db[m] - mean)
    network.exponent = products / spread if np.isnan(options.exponent) else options.exponent
    network.intercept_db = mean - network.exponent * centre
    for m in range(len(receivers)):
        explained = network.intercept_db + network.exponent * receivers[m].path_db
        receivers[m].shadowing_db = scratch.gains_db[m] - explained
    return count, centre, spread


@nonallocating
def _trim(state: State, scratch: Scratch) -> None:
    receivers, count = state.receivers, 0
    for m in range(len(receivers)):
        if receivers[m].gain_reports:
            scratch.sorting[count] = receivers[m].shadowing_db
            count += 1
    middle = median(scratch.sorting, count)
    for k in range(count):
        scratch.sorting[k] = abs(scratch.sorting[k] - middle)
    variance = (MAD_TO_DEVIATION * median(scratch.sorting, count)) ** 2
    variance = shrunk(variance, count - 1, _USUAL_SHADOWING_VARIANCE, _USUAL_RECEIVERS)
    for m in range(len(receivers)):
        scratch.inliers[m] = (receivers[m].shadowing_db - middle) ** 2 <= _TRIM**2 * variance


@nonallocating
def calibrate(state: State, offset_db: float, variance: float) -> None:
    """Take in a slot whose known power is `offset_db` above its level."""
    network, weight = state.network[0], 1 / max(variance, 1e-12)
    network.calibration_weight += weight
    change = offset_db - network.calibration_db
    network.calibration_db += change * weight / network.calibration_weight
    for m in range(len(state.receivers)):
        receiver = state.receivers[m]
        if receiver.gain_reports:
            receiver.calibrated_gain_db = decibels(receiver.gain) - network.calibration_db


@nonallocating
def estimate_power(
    options: Options, state: State, level: float, variance: float, slot: Any
) -> None:
    network, offsets, count, n_calibrated = state.network[0], 0.0, 0, 0
    for m in range(len(state.receivers) if network.calibration_weight else 0):
        # The level's unit can creep; the gains since the calibration show by how much.
        receiver = state.receivers[m]
        offset = decibels(receiver.gain) - receiver.calibrated_gain_db
        n_calibrated += not np.isnan(offset)
        if abs(offset - network.calibration_db) < LEAST_DEVIATION_DB:
            offsets, count = offsets + offset, count + 1
    is_separable = options.exponent > 0 or network.intercept_variance <= MOST_UNCERTAINTY_DB**2
    if network.busy_variance > MOVING_VARIANCE:
        slot.withheld = Withheld.TRANSMITTER_MOVES.value
        return
    if options.has_distances and is_separable:
        slot.exponent = network.exponent
    slot.withheld = Withheld.NONE.value
    if 2 * count > n_calibrated:
        slot.power_db = decibels(level) + offsets / count
        slot.uncertainty_db = np.sqrt(variance + 1 / network.calibration_weight)
    elif not options.has_distances:
        slot.withheld = Withheld.NO_DISTANCES.value
    else:
        slot.uncertainty_db = np.sqrt(variance + network.intercept_variance)
        if is_separable:
            slot.power_db = decibels(level) + network.intercept_db
        else:
            slot.withheld = Withheld.EXPONENT_UNKNOWN.value
