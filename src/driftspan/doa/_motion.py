"""Where a talker is now: two Kalman filters, for standing and for walking, that interact.

This is the interacting multiple model filter. Places are in turns, and time is in frames.
"""

from typing import Any

import numpy as np

from driftspan.kernels.jit import nonallocating

MOTION = np.dtype(
    [
        ("standing", float),  # The place if it stands, and its variance.
        ("standing_variance", float),
        ("walking", float),  # The place and velocity if it walks, and their covariance.
        ("velocity", float),
        ("walking_variance", float),
        ("covariance", float),
        ("velocity_variance", float),
        ("walks", float),  # The probability of that.
        ("usual_weight", float),  # Of a frame's votes for it.
        ("travelled", float),  # How far it has walked while it was heard.
        ("uncarried", float),  # How far it has walked ahead of its votes in the histograms.
        ("n_silent", np.int64),  # The frames since it last had votes.
    ]
)

_FRAME_VARIANCE = (3 / 360) ** 2  # Of a usual frame's mean vote.
_SPEED_VARIANCE = (0.6 / 360) ** 2  # Of a talker who sets off: about 40° a second.
_SWITCH = 0.004  # The chance in a frame of setting off or stopping.
_FIRST_WALKS = 0.2
_OUTLIER = 3.0  # In deviations: a frame that is this far off counts half.
_AGILITY = 2.0  # The walking filter's bandwidth, over that of the standing one.


def resume_motion(motion: Any, place: float, velocity: float, memory: float) -> None:
    """The filters of a track that has been followed for a while."""
    motion.standing = motion.walking = place
    motion.standing_variance = motion.walking_variance = _FRAME_VARIANCE / memory
    motion.velocity, motion.velocity_variance = velocity, _FRAME_VARIANCE / memory**3
    motion.walks = 0.9 if (velocity * memory) ** 2 > _FRAME_VARIANCE else _SWITCH


@nonallocating
def start_motion(motion: Any, place: float) -> None:
    motion.standing = motion.walking = place
    motion.standing_variance = motion.walking_variance = _FRAME_VARIANCE
    motion.velocity = motion.covariance = motion.usual_weight = 0
    motion.travelled = motion.uncarried = 0
    motion.velocity_variance, motion.walks, motion.n_silent = _SPEED_VARIANCE, _FIRST_WALKS, 0


@nonallocating
def place_of(motion: Any) -> float:
    return float(motion.standing + motion.walks * (motion.walking - motion.standing))


@nonallocating
def predict(motion: Any, memory: float) -> None:
    """Go on by one frame."""
    motion.standing_variance += _FRAME_VARIANCE / memory**2
    motion.walking += motion.velocity
    motion.walking_variance += 2 * motion.covariance + motion.velocity_variance
    motion.covariance += motion.velocity_variance
    motion.velocity_variance += _FRAME_VARIANCE * (_AGILITY / memory) ** 4
    motion.uncarried += motion.walks * motion.velocity


@nonallocating
def weigh(motion: Any, place: float, weight: float, memory: float) -> float:
    """How many usual frames some votes are worth: less if they are few, or far off."""
    # The usual weight is weighted by itself, so that pauses full of noise leave it alone.
    share = weight / motion.usual_weight if motion.usual_weight else memory
    motion.usual_weight += (weight - motion.usual_weight) * min(max(share, 0.1) / memory, 1.0)
    variance = _FRAME_VARIANCE + motion.walks * motion.walking_variance
    miss = (place - place_of(motion)) ** 2 / (_OUTLIER**2 * variance)
    return float(max(min(weight / motion.usual_weight, 2.0) / (1 + miss**3), 1e-9))


@nonallocating
def correct(motion: Any, place: float, weight: float) -> None:
    """Take in a measured place, unwrapped, that is worth `weight` usual frames."""
    _mix(motion, _SWITCH * weight)
    noise = _FRAME_VARIANCE / weight
    standing_miss, standing_total = place - motion.standing, motion.standing_variance + noise
    walking_miss, walking_total = place - motion.walking, motion.walking_variance + noise
    log_ratio = standing_miss**2 / standing_total - walking_miss**2 / walking_total
    odds = np.exp(min(log_ratio / 2, 20.0)) * np.sqrt(standing_total / walking_total)
    motion.walks = motion.walks * odds / (motion.walks * odds + 1 - motion.walks)
    motion.standing += standing_miss * motion.standing_variance / standing_total
    motion.standing_variance *= noise / standing_total
    motion.walking += walking_miss * motion.walking_variance / walking_total
    motion.velocity += walking_miss * motion.covariance / walking_total
    motion.velocity_variance -= motion.covariance**2 / walking_total
    motion.covariance *= noise / walking_total
    motion.walking_variance *= noise / walking_total
    motion.travelled += min(weight, 1.0) * motion.walks * motion.velocity


@nonallocating
def _mix(motion: Any, switch: float) -> None:
    """Give each filter its share of the other, for the chance that the talker has just switched."""
    walks = motion.walks + switch * (1 - 2 * motion.walks)
    stopped, set_off = switch * motion.walks / (1 - walks), switch * (1 - motion.walks) / walks
    gap, standing_variance = motion.walking - motion.standing, motion.standing_variance
    motion.standing += stopped * gap
    motion.standing_variance += stopped * (
        motion.walking_variance - standing_variance + (1 - stopped) * gap**2
    )
    kept = 1 - set_off
    motion.walking -= set_off * gap
    motion.walking_variance += set_off * (
        standing_variance - motion.walking_variance + kept * gap**2
    )
    motion.covariance = kept * (motion.covariance + set_off * gap * motion.velocity)
    motion.velocity_variance += set_off * (
        _SPEED_VARIANCE - motion.velocity_variance + kept * motion.velocity**2
    )
    motion.velocity *= kept
    motion.walks = walks
