"""What a fusion centre remembers, and the units it works in.

An honest report is `decibels(level · gain + floor)` plus scatter. The level belongs to the slot;
the gain, the floor and the scatter belong to the receiver. Only level · gain is defined.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.state import snapshot_part

# A deviation under this is never called a forgery or a signal, however quiet the reports are.
LEAST_DEVIATION_DB = 2.0
SLOPE = np.log(10) / 10  # The relative change of linear power per decibel.
MAD_TO_DEVIATION = 1.4826
# An estimate rests on this many reports at most. Each one that contradicts it takes CONTRADICTION
# off that count, so a lasting change is accepted once it has lasted twice as long as the old value.
MOST_REPORTS, CONTRADICTION = 500.0, 0.5
# Up to this count an estimate may itself be a lie, and a lower report replaces it.
UNCONFIRMED_REPORTS = 2.0

RECEIVER = np.dtype(
    [
        ("path_db", float),  # 10 log10(reference distance / distance)
        ("floor_db", float),  # NaN until known.
        ("floor_reports", float),  # 0 for a floor that was given.
        ("idle_variance", float),  # Of its reports while the band is idle, in dB².
        ("idle_reports", float),
        ("gain", float),  # Linear; NaN until known.
        ("gain_reports", float),
        ("gain_weight", float),  # The same, with reports near the floor counting for less.
        ("busy_variance", float),  # Of its reports while the band is busy: fading.
        ("busy_reports", float),
        ("recent_db", float),  # Its latest reports' mean deviation from the gain.
        ("shadowing_db", float),  # By how much the gain exceeds what the distance explains,
        ("shadowing_limit_db", float),  # and the most that is believable.
        ("calibrated_gain_db", float),  # Received over known power; NaN without a calibration.
        ("honest_share", float),
        ("n_reports", float),
        ("credit", float),  # For how many more slots its word alone makes the band busy.
        ("lone_slots", np.int64),  # Running slots in which it was loud without confirmation.
        ("was_forged", np.bool_),
    ],
    align=True,
)
NETWORK = np.dtype(
    [
        ("idle_variance", float),  # Pooled over the receivers,
        ("idle_reports", float),
        ("busy_variance", float),  # and likewise.
        ("busy_slots", float),
        ("common_variance", float),  # Of the floors' joint movement, in dB².
        ("declared_slots", float),
        ("idle_lie_rate", float),  # How often a receiver turns loud in an unconfirmed slot,
        ("unconfirmed_slots", float),
        ("busy_lie_rate", float),  # and how often it starts to forge in a confirmed one.
        ("intercept_db", float),  # The gain at the reference distance.
        ("intercept_variance", float),
        ("exponent", float),
        ("slots_to_refit", float),
        ("calibration_db", float),  # Known power minus level.
        ("calibration_weight", float),
        ("has_gains", np.bool_),
    ],
    align=True,
)
SLOT = np.dtype(
    [
        ("known_db", float),  # The caller fills in these two.
        ("is_idle", np.bool_),
        ("busy", np.bool_),
        ("doubt", np.int8),
        ("withheld", np.int8),
        ("lone_receiver", np.int32),
        ("score", float),
        ("power_db", float),
        ("uncertainty_db", float),
        ("exponent", float),
    ],
    align=True,
)


class Doubt(IntEnum):
    """Why a decision is not firm. Users see the names, in lower case."""

    NONE = 0
    NO_NOISE_FLOOR = 1
    TOO_FEW_REPORTS = 2
    ONE_RECEIVER_ALONE = 3


class Withheld(IntEnum):
    """Why a slot has no power. Users see the names, in lower case."""

    NONE = 0
    IDLE = 1
    TOO_FEW_HEAR_IT = 2
    NO_DISTANCES = 3
    EXPONENT_UNKNOWN = 4
    TRANSMITTER_MOVES = 5


class Options(NamedTuple):
    exponent: float  # NaN if it has to be fitted.
    has_distances: bool
    false_alarm_rate: float
    threshold: float  # On the score, for that rate.
    lone_slots: float


@snapshot_part
class State(NamedTuple):
    receivers: Array
    network: Array  # One record.


class Scratch(NamedTuple):
    """One value for each receiver, in the slot at hand."""

    reports: Array  # NaN if missing or absurd.
    floors: Array  # Linear; 0 if unknown.
    loud: Array  # Whether the report stands out from the floor by itself.
    residuals: Array  # From the fitted level, in dB.
    deviations: Array  # Their expected size.
    outlying: Array
    gains_db: Array
    inliers: Array  # Of the regression on distance.
    sorting: Array


def new_scratch(n_receivers: int) -> Scratch:
    flags = "loud", "outlying", "inliers"
    return Scratch(
        *(np.empty(n_receivers, bool if name in flags else float) for name in Scratch._fields)
    )


@nonallocating
def decibels(power: float) -> float:
    return float(np.log(max(power, 1e-300)) / SLOPE)


@nonallocating
def linear(power_db: float) -> float:
    return float(np.exp(SLOPE * power_db))


@nonallocating
def shrunk(own: float, n_own: float, pooled: float, n_pooled: float) -> float:
    """A receiver's variance, drawn towards that of all, which counts as `n_pooled` reports."""
    return (n_own * own + n_pooled * pooled) / (n_own + n_pooled)


@nonallocating
def median(values: Array, count: int) -> float:
    """The lower median of the first `count` values, by Hoare's selection, which reorders them."""
    if not count:
        return np.nan
    low, high, middle = 0, count - 1, (count - 1) // 2
    while low < high:
        pivot, left, right = values[middle], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while pivot < values[right]:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < middle:
            low = left
        if middle < left:
            high = right
    return float(values[middle])
