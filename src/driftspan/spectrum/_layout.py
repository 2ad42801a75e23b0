"""What a fusion centre remembers, and the units it works in.

An honest report is `decibels(level · gain + floor)` plus noise. The level belongs to the slot;
the gain and the floor belong to the receiver. Only the product of level and gain is defined.
"""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.state import snapshot_part

# Rows of `receivers`.
(
    PATH,  # 10 log10(reference distance / distance)
    FLOOR,  # linear power; NaN until known
    GAIN,  # linear; NaN until known
    PRECISION,  # of the gain, in units of the reports' noise
    COUNT,  # reports that the gain rests on
    RIVAL_GAIN,  # what the rejected reports suggest instead
    RIVAL_COUNT,
    EXCESS,  # dB by which the gain exceeds what the distance explains
    CALIBRATED_GAIN,
    AGREEMENT,  # running share of reports that were not flagged
    REPORTS,
) = range(11)
N_RECEIVER_ROWS = 11

# Columns of the per-slot results.
POWER, UNCERTAINTY, EXPONENT, BUSY, DECIDED, SCORE = range(6)
N_SLOT_COLUMNS = 6

# A deviation under this is never called a forgery, however quiet the reports are.
LEAST_FORGERY_DB = 2.0
# Relative change of linear power per decibel.
SLOPE = np.log(10) / 10

SCALARS = np.dtype(
    [
        (name, np.float64)
        for name in (
            "given_exponent",  # NaN if it has to be fitted
            "given_floor",  # linear; NaN if not given
            "noise_variance",  # of a report, in dB²
            "noise_slots",
            "idle_variance",  # of the mean excess over the floor in slots declared idle
            "idle_slots",
            "intercept",  # of the gains in dB, over the path
            "intercept_variance",
            "exponent",
            "shadowing",  # the deviation of EXCESS
            "calibration",  # known power minus level, in dB
            "calibration_weight",
            "misfits",  # busy slots running that the gains did not fit
        )
    ]
)


@snapshot_part
class FusionState(NamedTuple):
    receivers: Array  # (N_RECEIVER_ROWS, n_receivers)
    idle_reports: Array  # (slots, n_receivers), a ring of the latest slots declared idle
    scalars: Array


@nonallocating
def decibels(power: float) -> float:
    return 10 * float(np.log10(max(power, 1e-300)))


@nonallocating
def linear(power_db: float) -> float:
    return float(np.exp(SLOPE * power_db))


@kernel
def median(values: Array) -> float:
    """The median of the values that are not NaN, or NaN if there are none."""
    return float(np.nanmedian(values))
