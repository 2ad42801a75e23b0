"""Tracks: which of the directions found now continues which earlier one, and which are sources.

`tracks` is an array of `TRACK` records. `memory` is the estimator's time constant in steps, and
`beamwidth` is in places.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.doa._readout import wrapped
from driftspan.doa._sources import N_ENTRIES, turn_deg
from driftspan.kernels.jit import nonallocating

TRACK = np.dtype(
    [
        ("predicted", float),  # Where the next estimate should lie.
        ("smoothed", float),  # The estimates so far, which trail a moving source.
        ("velocity", float),  # In places per step.
        ("power", float),
        ("quiet_share", float),  # Of the steps, in which it is far under its mean power.
        ("fit", float),  # The share of its steering vector that lies in the subspace.
        ("age", np.int64),  # The steps in which it was seen; 0 marks a free record.
        ("unseen", np.int64),  # The steps since it was last seen.
        ("merged", np.int64),  # The steps for which it has shared a direction with another track.
        ("match", np.int64),  # Its direction among those of this step, or -1.
        ("column", np.int64),  # Its column in the results, or -1.
        ("id", np.int64),  # That of its entry in the log of sources, or 0;
        ("entry", np.int64),  # and where that is.
    ]
)
TRACK_SHAPES = dict.fromkeys(
    ("angles_deg", "speeds_deg", "columns", "powers", "quiet_shares", "ages", "pauses", "ids"),
    "n_tracks",
)

_GATE, _CROSSING = 0.5, 0.4  # In beamwidths.
_VELOCITY_MEMORIES, _LONGEST_CROSSING, _LONGEST_PAUSE = 5, 30, 100  # In memories.
# A steady source with Gaussian amplitude is this far under its mean power a tenth of the time.
_QUIET_LEVEL, _INTERMITTENT = 0.1, 0.25
_QUIET_MEMORY = 80.0  # In steps: enough to tell those two shares apart.


class _Status(IntEnum):
    ABSENT = 0
    INTERMITTENT = 1
    TENTATIVE = 2
    CONFIRMED = 3


def new_tracks(n_tracks: int) -> Array:
    tracks = np.zeros(n_tracks, TRACK)
    tracks["match"] = tracks["column"] = -1
    return tracks


def describe_tracks(tracks: Array, to_degrees: Callable[[Array], Array]) -> dict[str, Array]:
    """The live tracks as entries of a summary."""
    live = tracks[tracks["age"] > 0]
    angles = to_degrees(live["smoothed"])
    return {
        "angles_deg": angles,
        "speeds_deg": turn_deg(to_degrees(live["smoothed"] + live["velocity"]) - angles),
        "columns": live["column"].copy(),
        "powers": live["power"].copy(),
        "quiet_shares": live["quiet_share"].copy(),
        "ages": live["age"].copy(),
        "pauses": live["unseen"].copy(),
        "ids": live["id"].copy(),
    }


def restore_tracks(
    tracks: Array, summary: dict[str, Any], to_places: Callable[[Array], Array], n_columns: int
) -> None:
    """Fill new tracks from a summary, sources first. A track that was just seen gets a match."""
    columns = np.where(summary["columns"] < n_columns, summary["columns"], -1)
    kept = np.argsort(columns < 0, kind="stable")[: len(tracks)]
    live, angles = tracks[: len(kept)], summary["angles_deg"][kept]
    live["predicted"] = live["smoothed"] = to_places(angles)
    steps = to_places(angles + summary["speeds_deg"][kept]) - live["smoothed"]
    live["velocity"], live["column"], live["fit"] = steps - np.rint(steps), columns[kept], 1
    live["power"], live["quiet_share"] = summary["powers"][kept], summary["quiet_shares"][kept]
    live["age"], live["unseen"] = summary["ages"][kept], summary["pauses"][kept]
    live["id"] = summary["ids"][kept]
    if len(summary["path_ids"]):
        live["entry"] = (live["id"][:, None] == summary["path_ids"][:N_ENTRIES]).argmax(axis=1)
    live["match"] = np.where(live["unseen"], -1, np.cumsum(live["unseen"] == 0) - 1)


@nonallocating
def follow(tracks: Array, places: Array, count: int, beamwidth: float, memory: float) -> None:
    """Give each of `count` directions to the nearest track or to a new one, and move the tracks."""
    for t in range(len(tracks)):
        tracks[t].match = -1
        if tracks[t].unseen < memory:
            tracks[t].predicted += tracks[t].velocity
            tracks[t].smoothed += tracks[t].velocity
    unclaimed = _match(tracks, places, count, _GATE * beamwidth)
    for t in range(len(tracks)):
        if tracks[t].age:
            _move(tracks, t, places, beamwidth, memory)
    for k in range(count):
        if unclaimed >> k & 1:
            begin_track(tracks, k, places[k])


@nonallocating
def _match(tracks: Array, places: Array, count: int, gate: float) -> int:
    """Pair off the nearest first, and return a bit for each direction that is left."""
    unclaimed = (1 << count) - 1
    for _ in range(count):
        least, best_track, best_place = np.inf, -1, -1
        for t in range(len(tracks)):
            if not tracks[t].age or tracks[t].match >= 0:
                continue
            # A stray track must not take a direction from a source's.
            handicap = 0.5 * gate * ((tracks[t].column < 0) + (tracks[t].unseen > 0))
            for k in range(count):
                distance = abs(wrapped(places[k] - tracks[t].predicted))
                if unclaimed >> k & 1 and distance < gate and distance + handicap < least:
                    least, best_track, best_place = distance + handicap, t, k
        if best_track < 0:
            break
        tracks[best_track].match = best_place
        unclaimed ^= 1 << best_place
    return unclaimed


@nonallocating
def _move(tracks: Array, t: int, places: Array, beamwidth: float, memory: float) -> None:
    other = _crossing_partner(tracks, t, _CROSSING * beamwidth, memory)
    # Estimates jitter when another source is within the beam, so they are then smoothed.
    is_crowded = _crossing_partner(tracks, t, beamwidth, memory) >= 0
    gain = 1.5 / memory if is_crowded else 1.0
    match = tracks[t].match
    if match < 0 and (other < 0 or tracks[other].match < 0):
        tracks[t].unseen += 1
        patience = memory * (_LONGEST_PAUSE if tracks[t].age > memory else 0.1)
        if tracks[t].column < 0 and tracks[t].unseen > patience:
            tracks[t].age = 0
        return
    if tracks[t].unseen > memory:
        tracks[t].velocity = tracks[t].quiet_share = 0
    tracks[t].unseen = 0
    tracks[t].age += 1
    if other < 0:
        miss = wrapped(places[match] - tracks[t].predicted)
        if not tracks[t].merged and tracks[t].age > memory:
            limit = 0.5 * beamwidth / memory
            tracks[t].velocity += min(max(miss, -limit), limit) / (_VELOCITY_MEMORIES * memory)
        tracks[t].smoothed += gain * wrapped(places[match] - tracks[t].smoothed)
        tracks[t].predicted, tracks[t].merged = places[match], 0
        return
    # Directions this close blur into each other, so the tracks go on at their earlier speeds.
    tracks[t].velocity *= 1 - 1 / (_LONGEST_CROSSING * memory)
    if match >= 0 and tracks[other].match >= 0:
        # The nearer they should be, the more their estimates repel, and the less they are heeded.
        apart = wrapped(tracks[other].predicted - tracks[t].predicted) / (_CROSSING * beamwidth)
        tracks[t].predicted += (
            apart**2 * wrapped(places[match] - tracks[t].predicted) / (3 * memory)
        )
        tracks[t].smoothed += gain * wrapped(places[match] - tracks[t].smoothed)
        tracks[t].merged = 1
        return
    shared = places[max(match, tracks[other].match)]
    share = tracks[other].power / (tracks[t].power + tracks[other].power + 1e-300)
    centre = tracks[t].predicted + share * wrapped(tracks[other].predicted - tracks[t].predicted)
    tracks[t].predicted += wrapped(shared - centre) / memory
    tracks[t].smoothed = tracks[t].predicted
    tracks[t].merged = max(tracks[t].merged, 1) + 1


@nonallocating
def _crossing_partner(tracks: Array, t: int, radius: float, memory: float) -> int:
    """The nearest other source within `radius`, if both are established and present; or -1."""
    partner = -1
    if _can_cross(tracks, t, memory):
        for other in range(len(tracks)):
            distance = abs(wrapped(tracks[other].predicted - tracks[t].predicted))
            if other != t and distance < radius and _can_cross(tracks, other, memory):
                partner, radius = other, distance
    return partner


@nonallocating
def _can_cross(tracks: Array, t: int, memory: float) -> bool:
    return bool(
        tracks[t].column >= 0
        and tracks[t].age > 3 * memory
        and tracks[t].unseen < memory
        and tracks[t].merged < _LONGEST_CROSSING * memory
    )


@nonallocating
def begin_track(tracks: Array, match: int, place: float) -> int:
    """Start a track in a free row, or in that of the least established absent track."""
    row = -1
    for t in range(len(tracks)):
        is_spare = tracks[t].column < 0 and tracks[t].match < 0
        if is_spare and (row < 0 or tracks[t].age < tracks[row].age):
            row = t
    tracks[row].velocity = tracks[row].power = tracks[row].quiet_share = tracks[row].fit = 0
    tracks[row].unseen = tracks[row].merged = tracks[row].id = 0
    tracks[row].predicted = tracks[row].smoothed = place
    tracks[row].age, tracks[row].match, tracks[row].column = 1, match, -1
    return row


@nonallocating
def note_power(tracks: Array, t: int, power: float, memory: float) -> None:
    """Learn a track's mean power, and how often it is off."""
    age, mean = tracks[t].age, tracks[t].power
    # A burst is limited, or the snapshots after it would all seem quiet.
    tracks[t].power += (min(power, 10 * mean) if age > 3 and mean else power) / min(age, memory)
    tracks[t].power -= mean / min(age, memory)
    is_quiet = power < _QUIET_LEVEL * mean
    tracks[t].quiet_share += (is_quiet - tracks[t].quiet_share) / min(age, _QUIET_MEMORY)


@nonallocating
def is_steady(tracks: Array, t: int) -> bool:
    return bool(tracks[t].quiet_share < _INTERMITTENT)


@nonallocating
def assign_columns(tracks: Array, n_columns: int, memory: float, is_count_known: bool) -> None:
    """Let the best track without a column take a free one, or that of a lesser source."""
    best = worst = -1
    taken = 0
    for t in range(len(tracks)):
        if tracks[t].column >= 0:
            taken |= 1 << tracks[t].column
            if worst < 0 or _outranks(tracks, worst, t, memory):
                worst = t
        elif tracks[t].match >= 0 and (best < 0 or _outranks(tracks, t, best, memory)):
            best = t
    if best < 0:
        return
    is_confirmed = _status(tracks, best, memory) == _Status.CONFIRMED
    for column in range(n_columns):
        if not taken >> column & 1:
            if is_confirmed or is_count_known:
                tracks[best].column = column
            return
    status = _status(tracks, worst, memory)
    if status == _Status.CONFIRMED:
        # A loud newcomer may be a long burst, and has to outlast that suspicion.
        has_lasted = tracks[best].age > min(0.8 * tracks[worst].age, 10 * memory)
        is_as_steady = tracks[best].quiet_share < tracks[worst].quiet_share + _QUIET_LEVEL
        is_louder = tracks[best].power > 2 * tracks[worst].power
        wins = is_confirmed and has_lasted and is_as_steady and is_louder
    else:
        was_brief = tracks[worst].age < memory and status == _Status.ABSENT
        wins = is_confirmed or (is_count_known and was_brief)
    if wins:
        tracks[best].column, tracks[worst].column = tracks[worst].column, -1


@nonallocating
def _status(tracks: Array, t: int, memory: float) -> _Status:
    if tracks[t].unseen > min(tracks[t].age / 4, 2 * memory):
        return _Status.ABSENT
    if not is_steady(tracks, t):
        return _Status.INTERMITTENT
    return _Status.CONFIRMED if tracks[t].age > memory else _Status.TENTATIVE


@nonallocating
def _outranks(tracks: Array, t: int, other: int, memory: float) -> bool:
    lead = _status(tracks, t, memory).value - _status(tracks, other, memory).value
    if lead:
        return lead > 0
    if tracks[t].unseen != tracks[other].unseen:
        return bool(tracks[t].unseen < tracks[other].unseen)
    return bool(tracks[t].power > tracks[other].power)


@nonallocating
def current_place(tracks: Array, t: int, lag: float) -> float:
    """Where a track is now, given that estimates trail by `lag` steps."""
    return float(tracks[t].smoothed + lag * tracks[t].velocity)
