"""Sources and their paths: what a whole recording comes to."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating

N_ENTRIES, PATH_POINTS = 32, 64
# A log holds the paths of the N_ENTRIES weightiest tracks. Times are in steps. Each point of a path
# sums `span` steps, and the span doubles whenever the path is full.
ENTRY = np.dtype(
    [
        ("id", np.int64),  # From 1; 0 marks a free entry.
        ("first", np.int64),
        ("last", np.int64),
        ("span", np.int64),
        ("weight", float),
        ("place", float),  # The latest, unwrapped.
        ("strength", float),  # This and the next three are weighted sums.
        ("fit", float),
        ("places", float, (PATH_POINTS,)),
        ("steps", float, (PATH_POINTS,)),
        ("weights", float, (PATH_POINTS,)),
    ]
)
LOG_SHAPES = dict.fromkeys(("path_angles_deg", "path_steps", "path_weights"), "n_paths n_points")
LOG_SHAPES |= dict.fromkeys(("path_ids", "path_strengths_db", "path_fits"), "n_paths")
LOG_SHAPES |= {"path_ends": "n_paths two"}
# A path moves if it covers this many degrees, and many times its jitter from point to point.
_MOVING_DEG, _MOVING_JITTERS = 10.0, 5.0


@dataclass(frozen=True, eq=False)
class Source:
    """One source, or for radio one transmission. What does not apply or cannot be told is NaN.

    Attributes
    ----------
    id : int
        It stays the same while the stream goes on.
    start, end : float
        When it was first and last heard: in seconds, or for `DirectionTracker` in snapshots.
    is_open : bool
        Whether it is still going on.
    azimuth_deg, spread_deg : float
        The median of its direction, in the tracker's convention, and the deviation about that.
    is_moving : bool
    path : array of shape (n_points, 3)
        Times, directions, and the evidence for each.
    strength_db, model_fit : float
        As in `Directions`. For radio, the power over the noise in the transmission's width.
    weight : float
        The evidence for it, to compare with that of the recording's other sources.
    elevation_deg : float
    frequency_hz, width_hz : float
        Radio: the centroid, and the width of the band that holds 99% of its power.
    echo_deg : float
        The direction of a weaker copy of it.
    source_id : int
        Radio: the `id` of the source that a transmission belongs to.
    """

    id: int
    start: float
    end: float
    is_open: bool
    azimuth_deg: float
    spread_deg: float
    is_moving: bool
    path: Array = field(repr=False)
    strength_db: float
    model_fit: float
    weight: float = field(repr=False)
    elevation_deg: float = np.nan
    frequency_hz: float = np.nan
    width_hz: float = np.nan
    echo_deg: float = np.nan
    source_id: int = 0


def turn_deg(angles_deg: Any) -> Any:
    """A difference of angles, the short way round."""
    return (angles_deg + 180) % 360 - 180


def weighted_quantiles(values: Array, weights: Array, shares: Any) -> Array:
    order = np.argsort(values, kind="stable")
    below = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    return np.asarray(np.interp(shares, below, values[order]))


def describe_path(
    times: Array, angles_deg: Array, weights: Array, is_signed: bool
) -> dict[str, Any]:
    """The fields of a `Source` that follow from its path. Angles are from -90 if `is_signed`."""
    unwrapped = np.unwrap(angles_deg, period=360)
    low, middle, high = weighted_quantiles(unwrapped, weights, [0.05, 0.5, 0.95])
    jitter = np.median(np.abs(np.diff(unwrapped, 2))) / 2 if len(times) > 4 else np.inf
    return {
        "azimuth_deg": float(middle if is_signed else middle % 360 % 360),
        "spread_deg": float(np.sqrt(np.average((unwrapped - middle) ** 2, weights=weights))),
        "is_moving": bool(high - low > max(_MOVING_DEG, _MOVING_JITTERS * jitter)),
        "path": np.column_stack([times, angles_deg, weights]),
        "weight": float(weights.sum()),
    }


def joined(sources: list[Source]) -> Source:
    """The weightiest of some sources, over the time of them all, under the earliest one's id."""
    path = np.vstack([source.path for source in sources])
    return replace(
        max(sources, key=lambda source: source.weight),
        id=min(source.id for source in sources),
        start=min(source.start for source in sources),
        end=max(source.end for source in sources),
        is_open=any(source.is_open for source in sources),
        path=path[np.argsort(path[:, 0], kind="stable")],
        weight=sum(source.weight for source in sources),
    )


def join_returns(tracks: list[Source], near_deg: float) -> list[Source]:
    """Join the tracks that stand in one place: a source that returns may get a new one."""
    sources: list[Source] = []
    for track in sorted(tracks, key=lambda track: -track.weight):
        for k, source in enumerate(sources):
            is_near = abs(turn_deg(track.azimuth_deg - source.azimuth_deg)) < near_deg
            if is_near and not (track.is_moving or source.is_moving):
                sources[k] = joined([source, track])
                break
        else:
            sources.append(track)
    return sources


def read_log(
    log: Array,
    to_degrees: Callable[[Array], Array],
    is_signed: bool,
    step_s: float,
    open_from: float,
) -> list[Source]:
    """A source for each entry. Those that were heard since the step `open_from` are open."""
    sources = []
    for entry in log[log["weight"] > 0]:
        weights = entry["weights"][used := entry["weights"] > 0]
        times, places = entry["steps"][used] / weights * step_s, entry["places"][used] / weights
        sources.append(
            Source(
                id=int(entry["id"]),
                start=float(entry["first"] * step_s),
                end=float(entry["last"] * step_s),
                is_open=bool(entry["last"] >= open_from),
                strength_db=float(entry["strength"] / entry["weight"]),
                model_fit=float(entry["fit"] / entry["weight"]),
                **describe_path(times, to_degrees(places), weights, is_signed),
            )
        )
    return sources


def describe_log(log: Array, to_degrees: Callable[[Array], Array]) -> dict[str, Array]:
    """A log as entries of a summary."""
    log = log[log["weight"] > 0]
    weights = np.where(log["weights"], log["weights"], np.nan)
    return {
        "path_ids": log["id"].copy(),
        "path_ends": np.column_stack([log["first"], log["last"]]),
        "path_strengths_db": log["strength"] / log["weight"],
        "path_fits": log["fit"] / log["weight"],
        "path_angles_deg": to_degrees(log["places"] / weights),
        "path_steps": log["steps"] / weights,
        "path_weights": log["weights"].copy(),
    }


def restore_log(log: Array, summary: dict[str, Any], to_places: Callable[[Array], Array]) -> None:
    for entry, number in enumerate(summary["path_ids"][: len(log)]):
        used = summary["path_weights"][entry] > 0
        angles, steps, weights = (
            summary[f"path_{name}"][entry][used] for name in ("angles_deg", "steps", "weights")
        )
        record, (first, last) = log[entry], summary["path_ends"][entry]
        span = 2 ** int((last - first) // PATH_POINTS).bit_length()
        points = np.clip((steps - first) // span, 0, PATH_POINTS - 1).astype(int)
        places = np.unwrap(to_places(angles), period=1)
        for name, values in ("places", places), ("steps", steps), ("weights", 1):
            record[name] = np.bincount(points, weights * values, PATH_POINTS)
        record["id"], record["first"], record["last"], record["span"] = number, first, last, span
        record["weight"], record["place"] = weights.sum(), places[-1]
        record["strength"] = weights.sum() * summary["path_strengths_db"][entry]
        record["fit"] = weights.sum() * summary["path_fits"][entry]


@nonallocating
def note_source(
    log: Array, track: Any, step: int, place: float, weight: float, strength_db: float
) -> None:
    """Add a step to a track's entry. A track without one takes the lightest that is not in use."""
    if not track.id or log[track.entry].id != track.id:
        lightest, track.id = np.inf, 1
        for e in range(len(log)):
            track.id = max(track.id, log[e].id + 1)
            if log[e].weight < lightest and (log[e].last < step - 1 or not log[e].id):
                lightest, track.entry = log[e].weight, e
        new = log[track.entry]
        new.id, new.first, new.span, new.place = track.id, step, 1, place
        new.weight = new.strength = new.fit = 0
        for point in range(PATH_POINTS):
            new.places[point] = new.steps[point] = new.weights[point] = 0
    entry = log[track.entry]
    while step - entry.first >= PATH_POINTS * entry.span:
        entry.span *= 2
        _halve(entry.places)
        _halve(entry.steps)
        _halve(entry.weights)
    point = max(step - entry.first, 0) // entry.span
    entry.place = place + np.floor(entry.place - place + 0.5)
    entry.last = step
    entry.weight += weight
    entry.strength += weight * strength_db
    entry.fit += weight * track.fit
    entry.places[point] += weight * entry.place
    entry.steps[point] += weight * step
    entry.weights[point] += weight


@nonallocating
def _halve(sums: Array) -> None:
    for point in range(len(sums)):
        sums[point] = sums[2 * point] + sums[2 * point + 1] if 2 * point < len(sums) else 0.0
