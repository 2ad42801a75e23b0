"""The sources of a whole recording of sound: the talkers who walked, and the peaks of the rest."""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations

import numpy as np

from driftspan._types import Array
from driftspan.doa import _votes
from driftspan.doa._search import N_CELLS, Search, cell_of
from driftspan.doa._sources import Source, describe_path, joined, turn_deg, weighted_quantiles
from driftspan.doa._talkers import N_SECTORS, State

_MOST_PEAKS = 48
# The bell that refines a lone source, in cells. A room splits a far talker's votes, and their mean
# is truer than their mode. Beside another source, whose votes would pull, the bell is narrow.
_LONE_CELLS = 7.0
_PRECISE_CELLS, _MOST_PRECISE_STEP, _MEAN_SHIFTS = 2.0, 0.75 / 360, 20
_LEAST_DIP = 0.75  # Close peaks are two sources only if the votes between them fall to this share.
# A track that stays near a peak with this share of its votes has only wandered around it.
_WANDERING_SHARE = 0.5
# A track that slips from one talker to another is heard only at the two. A walker has this share
# of its votes further than this from both, or as many as about half a second gives.
_LEAST_WAY_SHARE, _DWELLING_DEG, _LEAST_WAY_VOTES = 0.2, 5.0, 70.0
# A peak is an echo if its votes come and go with those of a source that is this much louder.
_ECHO_CORRELATION, _ECHO_POWER_SHARE = 0.35, 0.06
# A flat array senses only cos(elevation), which hardly changes at low angles, and echoes from the
# floor and the ceiling raise it. So its votes must be this high, and their quartiles this close.
_LEAST_FLAT_ELEVATION_DEG, _MOST_FLAT_SPREAD_DEG = 15.0, 11.0


def overall_sources(
    state: State,
    search: Search,
    logged: list[Source],
    to_degrees: Callable[[Array], Array],
    n_sources: int | None,
    unlogged: Source,
) -> list[Source]:
    """The sources, strongest first. `unlogged` has the fields of a peak that no track followed."""
    is_count_known = n_sources is not None
    places, heights = np.zeros((2, _MOST_PEAKS))
    count = _votes.find_peaks(state.overall, search, is_count_known, places, heights)
    kept = [
        k for k in range(count) if all(_are_apart(state, search, places[k], p) for p in places[:k])
    ]
    places, heights = (
        values[kept if len(kept) >= (n_sources or 0) else slice(count)]
        for values in (places, heights)
    )
    cells_deg = to_degrees(np.arange(N_CELLS) / N_CELLS)

    def cells_of(angles_deg: Array) -> Array:
        return np.asarray(
            np.abs(turn_deg(np.reshape(angles_deg, (-1, 1)) - cells_deg)).argmin(axis=1)
        )

    def distances(place: float, angles_deg: Array) -> Array:
        """In resolutions."""
        gaps = turn_deg(360 * (cells_of(angles_deg) / N_CELLS - place)) / 360
        return np.asarray(np.abs(gaps) / search.resolution)

    def is_near(place: float, angles_deg: Array) -> bool:
        return bool(distances(place, angles_deg).min() <= 1)

    def wanders(source: Source) -> bool:
        high = places[heights > _WANDERING_SHARE * source.weight]
        return any(distances(place, source.path[:, 1]).max() < 2 for place in high)

    share = _votes.LEAST_SHARE_IF_GIVEN if is_count_known else _votes.LEAST_SHARE
    least = share * max([0, *heights, *(source.weight for source in logged)])
    walkers = [
        replace(s, elevation_deg=_elevation_deg(state, search, cells_of(s.path[:, 1])))
        for s in logged
        if s.is_moving and s.weight > least and _is_heard_on_the_way(s) and not wanders(s)
    ]
    standing = [source for source in logged if source.id not in {w.id for w in walkers}]

    peaks: list[tuple[float, float, list[Source]]] = []
    for place, height in zip(places, heights, strict=True):
        parts = (_part(s, distances(place, s.path[:, 1]) <= 1, unlogged.id) for s in standing)
        own = [part for part in parts if part]
        if any(is_near(place, walker.path[:, 1]) for walker in walkers):
            height = sum(source.weight for source in own)  # The other votes are the walker's.
        if height > least:
            peaks.append((place, height, own))
    echoes = {} if is_count_known else _echoes(state, [place for place, _, _ in peaks])
    peaks = [peak for peak in peaks if peak[0] not in echoes.values()]
    taken: set[int] = set()
    sources, support = list(walkers), state.overall.support
    for place, height, own in peaks:
        refined = _refined(state, place, is_lone=len(peaks[:n_sources]) == 1 and not walkers)
        # An alias can outvote its source, but not under the aliasing limit.
        supported = support[cell_of(place)] / support.max() if search.n_unaliased else 1.0
        source = joined(own) if own else unlogged
        taken.add(identity := max(*taken, unlogged.id) + 1 if source.id in taken else source.id)
        sources.append(
            replace(
                source,
                id=identity,
                azimuth_deg=float(to_degrees(np.array(refined))),
                is_moving=False,
                echo_deg=float(to_degrees(np.array(echoes.get(place, np.nan)))),
                weight=float(height * (1 if walkers else supported)),
                elevation_deg=_elevation_deg(state, search, np.array([cell_of(refined)])),
            )
        )
    return sorted(sources, key=lambda source: -source.weight)[:n_sources]


def _is_heard_on_the_way(source: Source) -> bool:
    _, angles, weights = source.path.T.copy()
    near = np.abs(turn_deg(angles[:, None] - angles)) <= _DWELLING_DEG
    for _ in range(2):
        weights[near[(near @ weights).argmax()]] = 0
    return bool(weights.sum() > min(_LEAST_WAY_SHARE * source.weight, _LEAST_WAY_VOTES))


def _part(source: Source, is_kept: Array, spare_id: int) -> Source | None:
    """A track at some points of its path. Only the greater part keeps its id."""
    if is_kept.all() or not is_kept.any():
        return source if is_kept.any() else None
    times, angles, weights = source.path[is_kept].T
    return replace(
        source,
        id=source.id if 2 * weights.sum() > source.weight else spare_id,
        start=source.start if is_kept[0] else float(times[0]),
        end=source.end if is_kept[-1] else float(times[-1]),
        is_open=source.is_open and bool(is_kept[-1]),
        **describe_path(times, angles, weights, True),
    )


def _are_apart(state: State, search: Search, lower: float, higher: float) -> bool:
    if abs(turn_deg(360 * (higher - lower))) / 360 > 2 * search.resolution:
        return True
    between = lower + np.linspace(0, 1, N_CELLS // 2) * turn_deg(360 * (higher - lower)) / 360
    votes = state.overall.weights[np.rint(between * N_CELLS).astype(int) % N_CELLS]
    return bool(votes.min() < _LEAST_DIP * votes[0])


def _echoes(state: State, places: list[float]) -> dict[float, float]:
    """The places that have an echo among the others, and its place."""
    sums, n_frames = state.activity[-1], max(state.activity[-1, -1], 1)
    covariance, echoes = state.activity - np.outer(sums, sums) / n_frames, dict[float, float]()
    for direct, echo in permutations(places, 2):
        i, j = (round(place * N_SECTORS) % N_SECTORS for place in (direct, echo))
        loud, faint = (state.overall.powers[cell_of(place)] for place in (direct, echo))
        follows = covariance[i, j] > _ECHO_CORRELATION * np.sqrt(
            abs(covariance[i, i] * covariance[j, j])
        )
        if follows and faint < _ECHO_POWER_SHARE * loud:
            echoes.setdefault(direct, echo)
    return echoes


def _refined(state: State, place: float, *, is_lone: bool) -> float:
    precise = state.elevations.sum(axis=1)
    if not is_lone:
        return _mode(precise, 0.5, place, _PRECISE_CELLS**2)
    place = _mode(state.overall.weights, 0.0, place, _LONE_CELLS**2 - _votes.PEAK_CELLS**2)
    # Weighted by precision, the votes are truer in a dry room, and far off in a hall.
    step = (_mode(precise, 0.5, place, _LONE_CELLS**2) - place) / 2
    return place + float(np.clip(step, -_MOST_PRECISE_STEP, _MOST_PRECISE_STEP))


def _mode(votes: Array, offset_cells: float, place: float, variance: float) -> float:
    """Mean shift from `place`. The votes of a cell lie `offset_cells` beyond its start."""
    # A summary may have brought votes without their elevations.
    for _ in range(_MEAN_SHIFTS if votes[cell_of(place)] > 0 else 0):
        offsets = (
            np.arange(N_CELLS) + offset_cells - place * N_CELLS + N_CELLS / 2
        ) % N_CELLS - N_CELLS / 2
        place += np.average(offsets, weights=votes * np.exp(-(offsets**2) / 2 / variance)) / N_CELLS
    return place


def _elevation_deg(state: State, search: Search, cells: Array) -> float:
    """The median elevation of the votes in and next to these cells."""
    votes = state.elevations[np.unique((cells[:, None] + np.arange(-2, 2)) % N_CELLS)].sum(axis=0)
    if search.axis.any() or not votes.any():
        return np.nan
    angles = (np.arange(len(votes)) + 0.5) * 180 / len(votes) - 90
    low, median, high = weighted_quantiles(angles, votes, [0.25, 0.5, 0.75]).tolist()
    is_vague = median < _LEAST_FLAT_ELEVATION_DEG or high - low > _MOST_FLAT_SPREAD_DEG
    return np.nan if search.normal.any() and is_vague else float(median)
