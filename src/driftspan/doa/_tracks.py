"""Tracks: which of the directions found now continues which earlier one, and which are sources.

Each row of a table is one track. `memory` is the estimator's time constant in steps, and
`beamwidth` is in places.
"""

import numpy as np

from driftspan._types import Array
from driftspan.doa._readout import wrapped
from driftspan.kernels.jit import nonallocating

# AGE counts the steps a track was seen, and is 0 for a free row. MATCH is the index of its
# direction in this step and COLUMN its place in the results, or -1. HIDDEN counts the steps for
# which it has shared a direction with another track. QUIET is the share of steps it is off.
PLACE, SEEN_AT, VELOCITY, AGE, UNSEEN, HIDDEN, MATCH, COLUMN, POWER, QUIET, FIT = range(11)
N_FIELDS = 11

_GATE, _CROSSING = 0.5, 0.4  # In beamwidths.
_VELOCITY_MEMORIES, _LONGEST_CROSSING, _LONGEST_PAUSE = 5, 30, 100  # In memories.
# A steady source with Gaussian amplitude is this far under its mean power a tenth of the time.
_QUIET_LEVEL, _INTERMITTENT = 0.1, 0.25


def new_tracks(n_tracks: int) -> Array:
    tracks = np.zeros((n_tracks, N_FIELDS))
    tracks[:, [MATCH, COLUMN]] = -1
    return tracks


@nonallocating
def follow(tracks: Array, places: Array, count: int, beamwidth: float, memory: float) -> None:
    """Give each of `count` directions to the nearest track or to a new one, and move the tracks."""
    for t in range(len(tracks)):
        tracks[t, MATCH] = -1
        if tracks[t, UNSEEN] < memory:
            tracks[t, PLACE] += tracks[t, VELOCITY]
            tracks[t, SEEN_AT] += tracks[t, VELOCITY]
    unclaimed = _match(tracks, places, count, _GATE * beamwidth)
    for t in range(len(tracks)):
        if tracks[t, AGE]:
            _move(tracks, t, places, beamwidth, memory)
    for k in range(count):
        if unclaimed >> k & 1:
            _begin(tracks, k, places[k])


@nonallocating
def _match(tracks: Array, places: Array, count: int, gate: float) -> int:
    """Pair off the nearest first, and return a bit for each direction that is left."""
    unclaimed = (1 << count) - 1
    for _ in range(count):
        least, best_track, best_place = np.inf, -1, -1
        for t in range(len(tracks)):
            if not tracks[t, AGE] or tracks[t, MATCH] >= 0:
                continue
            # A stray track must not take a direction from a source's.
            handicap = 0.5 * gate * ((tracks[t, COLUMN] < 0) + (tracks[t, UNSEEN] > 0))
            for k in range(count):
                distance = abs(wrapped(places[k] - tracks[t, PLACE]))
                if unclaimed >> k & 1 and distance < gate and distance + handicap < least:
                    least, best_track, best_place = distance + handicap, t, k
        if best_track < 0:
            break
        tracks[best_track, MATCH] = best_place
        unclaimed ^= 1 << best_place
    return unclaimed


@nonallocating
def _move(tracks: Array, t: int, places: Array, beamwidth: float, memory: float) -> None:
    other = _crossing_partner(tracks, t, _CROSSING * beamwidth, memory)
    # Estimates jitter when another source is within the beam, so they are then smoothed.
    is_crowded = _crossing_partner(tracks, t, beamwidth, memory) >= 0
    gain = 1.5 / memory if is_crowded else 1.0
    match = int(tracks[t, MATCH])
    if match < 0 and (other < 0 or tracks[other, MATCH] < 0):
        tracks[t, UNSEEN] += 1
        patience = memory * (_LONGEST_PAUSE if tracks[t, AGE] > memory else 0.1)
        if tracks[t, COLUMN] < 0 and tracks[t, UNSEEN] > patience:
            tracks[t, AGE] = 0
        return
    if tracks[t, UNSEEN] > memory:
        tracks[t, VELOCITY] = tracks[t, QUIET] = 0
    tracks[t, UNSEEN] = 0
    tracks[t, AGE] += 1
    if other < 0:
        miss = wrapped(places[match] - tracks[t, PLACE])
        if not tracks[t, HIDDEN] and tracks[t, AGE] > memory:
            limit = 0.5 * beamwidth / memory
            tracks[t, VELOCITY] += min(max(miss, -limit), limit) / (_VELOCITY_MEMORIES * memory)
        tracks[t, SEEN_AT] += gain * wrapped(places[match] - tracks[t, SEEN_AT])
        tracks[t, PLACE], tracks[t, HIDDEN] = places[match], 0
        return
    # Directions this close blur into each other, so the tracks go on at their earlier speeds.
    tracks[t, VELOCITY] *= 1 - 1 / (_LONGEST_CROSSING * memory)
    if match >= 0 and tracks[other, MATCH] >= 0:
        # The nearer they should be, the more their estimates repel, and the less they are heeded.
        apart = wrapped(tracks[other, PLACE] - tracks[t, PLACE]) / (_CROSSING * beamwidth)
        tracks[t, PLACE] += apart**2 * wrapped(places[match] - tracks[t, PLACE]) / (3 * memory)
        tracks[t, SEEN_AT] += gain * wrapped(places[match] - tracks[t, SEEN_AT])
        tracks[t, HIDDEN] = 1
        return
    shared = places[int(max(match, tracks[other, MATCH]))]
    share = tracks[other, POWER] / (tracks[t, POWER] + tracks[other, POWER] + 1e-300)
    centre = tracks[t, PLACE] + share * wrapped(tracks[other, PLACE] - tracks[t, PLACE])
    tracks[t, PLACE] += wrapped(shared - centre) / memory
    tracks[t, SEEN_AT] = tracks[t, PLACE]
    tracks[t, HIDDEN] = max(tracks[t, HIDDEN], 1) + 1


@nonallocating
def _crossing_partner(tracks: Array, t: int, reach: float, memory: float) -> int:
    """The nearest other source within `reach`, if both are established and present; or -1."""
    partner = -1
    if _can_cross(tracks, t, memory):
        for other in range(len(tracks)):
            distance = abs(wrapped(tracks[other, PLACE] - tracks[t, PLACE]))
            if other != t and distance < reach and _can_cross(tracks, other, memory):
                partner, reach = other, distance
    return partner


@nonallocating
def _can_cross(tracks: Array, t: int, memory: float) -> bool:
    return bool(
        tracks[t, COLUMN] >= 0
        and tracks[t, AGE] > 3 * memory
        and tracks[t, UNSEEN] < memory
        and tracks[t, HIDDEN] < _LONGEST_CROSSING * memory
    )


@nonallocating
def _begin(tracks: Array, match: int, place: float) -> None:
    """Start a track in a free row, or in that of the least established absent track."""
    row = -1
    for t in range(len(tracks)):
        is_spare = tracks[t, COLUMN] < 0 and tracks[t, MATCH] < 0
        if is_spare and (row < 0 or tracks[t, AGE] < tracks[row, AGE]):
            row = t
    for field in range(N_FIELDS):
        tracks[row, field] = 0
    tracks[row, PLACE] = tracks[row, SEEN_AT] = place
    tracks[row, AGE], tracks[row, MATCH], tracks[row, COLUMN] = 1, match, -1


@nonallocating
def note_power(tracks: Array, t: int, power: float, memory: float) -> None:
    """Learn a track's mean power, and how often it is off."""
    age, mean = tracks[t, AGE], tracks[t, POWER]
    # A burst is limited, or the snapshots after it would all seem quiet.
    tracks[t, POWER] += (min(power, 10 * mean) if age > 3 and mean else power) / min(age, memory)
    tracks[t, POWER] -= mean / min(age, memory)
    is_quiet = power < _QUIET_LEVEL * mean
    tracks[t, QUIET] += (is_quiet - tracks[t, QUIET]) / min(age, 80.0)


@nonallocating
def is_steady(tracks: Array, t: int) -> bool:
    return bool(tracks[t, QUIET] < _INTERMITTENT)


@nonallocating
def assign_columns(tracks: Array, n_columns: int, memory: float, is_count_known: bool) -> None:
    """Let the best track without a column take a free one, or that of a lesser source."""
    best = worst = -1
    taken = 0
    for t in range(len(tracks)):
        if tracks[t, COLUMN] >= 0:
            taken |= 1 << int(tracks[t, COLUMN])
            if worst < 0 or _outranks(tracks, worst, t, memory):
                worst = t
        elif tracks[t, MATCH] >= 0 and (best < 0 or _outranks(tracks, t, best, memory)):
            best = t
    if best < 0:
        return
    is_proven = _standing(tracks, best, memory) == 3
    for column in range(n_columns):
        if not taken >> column & 1:
            if is_proven or is_count_known:
                tracks[best, COLUMN] = column
            return
    standing = _standing(tracks, worst, memory)
    if standing == 3:
        # A loud newcomer may be a long burst, and has to outlast that suspicion.
        has_lasted = tracks[best, AGE] > min(0.8 * tracks[worst, AGE], 10 * memory)
        is_as_steady = tracks[best, QUIET] < tracks[worst, QUIET] + _QUIET_LEVEL
        is_louder = tracks[best, POWER] > 2 * tracks[worst, POWER]
        wins = is_proven and has_lasted and is_as_steady and is_louder
    else:
        wins = is_proven or (is_count_known and tracks[worst, AGE] < memory and not standing)
    if wins:
        tracks[best, COLUMN], tracks[worst, COLUMN] = tracks[worst, COLUMN], -1


@nonallocating
def _standing(tracks: Array, t: int, memory: float) -> int:
    """0 for an absent track, 1 for an intermittent, 2 for a young and 3 for a proven one."""
    if tracks[t, UNSEEN] > min(tracks[t, AGE] / 4, 2 * memory):
        return 0
    if not is_steady(tracks, t):
        return 1
    return 3 if tracks[t, AGE] > memory else 2


@nonallocating
def _outranks(tracks: Array, t: int, other: int, memory: float) -> bool:
    lead = _standing(tracks, t, memory) - _standing(tracks, other, memory)
    if lead:
        return lead > 0
    if tracks[t, UNSEEN] != tracks[other, UNSEEN]:
        return bool(tracks[t, UNSEEN] < tracks[other, UNSEEN])
    return bool(tracks[t, POWER] > tracks[other, POWER])


@nonallocating
def current_place(tracks: Array, t: int, lag: float) -> float:
    """Where a track is now, given that estimates trail by `lag` steps."""
    return float(tracks[t, SEEN_AT] + lag * tracks[t, VELOCITY])
