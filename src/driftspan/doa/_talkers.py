"""The compiled step of `WidebandTracker`: from a frame's votes to tracks.

Peaks of the recent votes start tracks and keep them alive. Each frame's own votes then steer them,
so that they do not trail, and a track that walks carries its recent votes along.
"""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.doa._filterbank import learn_frames
from driftspan.doa._motion import correct, place_of, predict, start_motion, weigh
from driftspan.doa._readout import wrapped
from driftspan.doa._search import N_CELLS, Search, cell_of
from driftspan.doa._sources import note_source
from driftspan.doa._step import Output
from driftspan.doa._tracks import assign_columns, begin_track
from driftspan.doa._votes import (
    BIN_FORGETTING,
    Ballot,
    Histogram,
    accumulate,
    find_peaks,
    open_ballot,
    smooth,
    vote,
)
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.running import update_covariance
from driftspan.state import snapshot_part

RUNNING = np.dtype(
    [
        ("n_frames", np.int64),  # That held sound.
        ("usual_weight", float),  # Of a frame's votes.
        ("fits", float),  # The recent votes' weighted sum of fits, and its weight.
        ("fit_weights", float),
    ]
)

# Per frame: in what is heard now, and in the evidence against aliases.
_PRESENT_FORGETTING, _SUPPORT_FORGETTING = 0.85, 0.995
_USUAL_FRAMES = 200
SECTOR_CELLS = 4
N_SECTORS = N_CELLS // SECTOR_CELLS
_CONFIRMING_FRAMES = 6.0
_GATE = 0.5  # The deviation of the votes that steer a track, in resolutions.
_LEAST_CLAIM = 0.2  # Of a frame's votes: under this, those near a track are another's echoes.
_LEAST_SCATTERS = 1.7  # A source is heard if its votes exceed what three stray ones would give.
_SHARPNESS_POWER = 4
_LEAST_FRAMES = 0.05  # Votes that are worth less than this share of a usual frame are silence.
# In memories: how long a silent talker is taken to walk on, before and after it has proved to walk.
_FIRST_COAST, _LONGEST_COAST = 0.5, 2.0


class Options(NamedTuple):
    forgetting: float
    memory: float  # 1 / (1 - forgetting), in frames.
    n_sources: int  # 0 if it is estimated.
    peak_bell: Array
    broad_bell: Array


@snapshot_part
class State(NamedTuple):
    running: Array  # One record.
    covariances: Array  # (n_sensors, n_sensors, n_bins)
    bins: Array
    support: Array  # The votes under the aliasing limit, with a long memory.
    present: Histogram  # Of the last moment,
    recent: Histogram  # with the user's half-life,
    overall: Histogram  # and of the whole recording.
    elevations: Array  # (N_CELLS, N_ELEVATIONS), of the whole recording.
    activity: Array  # Over the recording, Σ a aᵀ for a = [√votes in each sector, 1].
    tracks: Array
    motions: Array  # One for each track.
    log: Array


class Scratch(NamedTuple):
    ballot: Ballot
    smoothed: Histogram
    activity: Array
    places: Array
    heights: Array


@nonallocating
def run(
    options: Options,
    search: Search,
    state: State,
    scratch: Scratch,
    spectra: Array,
    first_frame: int,
    learn: bool,
    out: Output,
) -> None:
    """Step through frames of shape (n_sensors, n_bins)."""
    running = state.running[0]
    for frame in range(len(spectra)):
        open_ballot(scratch.ballot, state.support)
        if learn_frames(state.covariances, spectra[frame : frame + 1], BIN_FORGETTING):
            running.n_frames += 1
            fits, weights = vote(
                search,
                state.covariances,
                state.bins,
                spectra[frame],
                running.n_frames,
                scratch.ballot,
            )
            running.fits = options.forgetting * running.fits + fits
            running.fit_weights = options.forgetting * running.fit_weights + weights
        total = _pool(options, state, scratch, learn)
        if learn:
            _match_peaks(options, search, state, scratch)
            for t in range(len(state.tracks)):
                if state.tracks[t].age:
                    _steer(options, search, state, scratch.ballot.votes.weights, total, t)
            assign_columns(
                state.tracks, out.places.shape[1], _CONFIRMING_FRAMES, options.n_sources > 0
            )
        _write(options, state, scratch, first_frame + frame, out, frame)


@nonallocating
def _pool(options: Options, state: State, scratch: Scratch, learn: bool) -> float:
    """Add the frame's votes to the histograms, and return their weight."""
    ballot, new, running, total = scratch.ballot, scratch.smoothed, state.running[0], 0.0
    for cell in range(N_CELLS):
        total += ballot.votes.weights[cell]
    running.usual_weight += (total - running.usual_weight) / min(
        running.n_frames + 1, _USUAL_FRAMES
    )
    # Damping the richest frames gives a quiet talker a say beside a loud one.
    damping = 1 / np.sqrt(total + running.usual_weight + 1)
    smooth(ballot.votes.weights, damping, options.peak_bell, new.weights)
    smooth(ballot.votes.squares, damping**2, options.peak_bell, new.squares)
    smooth(ballot.votes.powers, 1.0, options.peak_bell, new.powers)
    smooth(ballot.votes.support, damping, options.broad_bell, new.support)
    accumulate(state.support, _SUPPORT_FORGETTING, new.support)
    _add(state.present, _PRESENT_FORGETTING, _PRESENT_FORGETTING, new)
    _add(state.overall, 1.0, 1.0, new)
    if learn:
        _add(state.recent, options.forgetting, options.forgetting**2, new)
    for sector in range(N_SECTORS):
        scratch.activity[sector] = np.sqrt(new.weights[sector * SECTOR_CELLS])
    scratch.activity[N_SECTORS] = 1
    update_covariance(state.activity, scratch.activity, 1.0, 1.0)
    for b in range(len(ballot.cells)):
        if ballot.elevations[b] >= 0:
            state.elevations[ballot.cells[b], ballot.elevations[b]] += damping * ballot.weights[b]
    return total


@nonallocating
def _add(histogram: Histogram, forgetting: float, of_squares: float, new: Histogram) -> None:
    accumulate(histogram.weights, forgetting, new.weights)
    accumulate(histogram.squares, of_squares, new.squares)
    accumulate(histogram.powers, forgetting, new.powers)
    accumulate(histogram.support, forgetting, new.support)


@nonallocating
def _match_peaks(options: Options, search: Search, state: State, scratch: Scratch) -> None:
    tracks, places = state.tracks, scratch.places
    count = find_peaks(state.recent, search, options.n_sources > 0, places, scratch.heights)
    for t in range(len(tracks)):
        tracks[t].match = -1
    for k in range(count):
        t = _nearest_track(options, search, state, places[k])
        if t < 0:
            t = begin_track(tracks, k, places[k])
        if tracks[t].match >= 0 or tracks[t].unseen > options.memory:
            start_motion(state.motions[t], places[k])
        tracks[t].match, tracks[t].power = k, scratch.heights[k]
    for t in range(len(tracks)):
        if not tracks[t].age:
            continue
        is_crossing = _crossing_partner(options, search, state, t) >= 0
        tracks[t].merged = tracks[t].merged + 1 if is_crossing else 0
        is_seen = tracks[t].match >= 0 or is_crossing
        tracks[t].unseen = 0 if is_seen else tracks[t].unseen + 1
        tracks[t].age += is_seen


@nonallocating
def _nearest_track(options: Options, search: Search, state: State, place: float) -> int:
    """The unmatched track that a peak continues, or -1. Sources come first."""
    best, least = -1, np.inf
    for t in range(len(state.tracks)):
        track, motion = state.tracks[t], state.motions[t]
        if track.age and track.match < 0:
            gate = search.resolution
            if motion.n_silent > _CONFIRMING_FRAMES and _has_walked(search, state, t):
                gate += min(2 * np.sqrt(motion.walking_variance), 2 * search.resolution)
            distance = abs(wrapped(place - place_of(motion))) / gate
            cost = distance + (track.column < 0) + (track.unseen > 0) / 2
            if distance < 1 and cost < least:
                best, least = t, cost
    return best


@nonallocating
def _has_walked(search: Search, state: State, t: int) -> bool:
    motion = state.motions[t]
    return bool(motion.walks > 0.5 and abs(motion.travelled) > search.resolution / 2)


@nonallocating
def _crossing_partner(options: Options, search: Search, state: State, t: int) -> int:
    """Another source within the resolution, if the two are passing each other; or -1."""
    tracks, motions = state.tracks, state.motions
    for other in range(len(tracks)):
        if other == t or min(tracks[t].column, tracks[other].column) < 0:
            continue
        distance = abs(wrapped(place_of(motions[other]) - place_of(motions[t])))
        speed = abs(
            motions[t].walks * motions[t].velocity - motions[other].walks * motions[other].velocity
        )
        if (
            distance < search.resolution < speed * _LONGEST_COAST * options.memory
            and min(tracks[t].age, tracks[other].age) > options.memory
            and max(tracks[t].unseen, tracks[other].unseen) < options.memory
            and tracks[t].match + tracks[other].match > -2
        ):
            return other
    return -1


@nonallocating
def _steer(
    options: Options, search: Search, state: State, votes: Array, total: float, t: int
) -> None:
    """Move a track by the frame's votes near it."""
    track, motion = state.tracks[t], state.motions[t]
    motion.n_silent += 1
    coast = _LONGEST_COAST if _has_walked(search, state, t) else _FIRST_COAST
    if track.merged or motion.n_silent < coast * options.memory:
        predict(motion, options.memory)
        _carry(state, search, t)
    place, weight = place_of(motion), 0.0
    if track.merged:  # The votes are those of both, so it goes on as it was.
        track.smoothed = place
    if track.merged or track.match < 0:
        return
    variance = (_GATE * search.resolution) ** 2
    widened = variance + min(motion.walks * motion.walking_variance, 4 * variance)
    for shift in range(2):  # Mean shift.
        place, weight = _mean_vote(votes, place, variance if shift else widened)
    if weight > _LEAST_CLAIM * total and _is_nearest(options, state, t, place):
        # Two talkers at once give a broad heap of votes between them, which must not steer.
        sharpness = (
            _mean_vote(votes, place, variance / 4)[1] / _mean_vote(votes, place, 4 * variance)[1]
        )
        frames = weigh(motion, place, weight * sharpness**_SHARPNESS_POWER, options.memory)
        correct(motion, place, frames)
        motion.n_silent = 0 if frames > _LEAST_FRAMES else motion.n_silent
    if motion.n_silent < options.memory:
        track.smoothed, track.velocity = place_of(motion), motion.walks * motion.velocity


@nonallocating
def _is_nearest(options: Options, state: State, t: int, place: float) -> bool:
    own = abs(wrapped(place - place_of(state.motions[t])))
    for other in range(len(state.tracks)):
        is_present = state.tracks[other].age and state.tracks[other].match >= 0
        if is_present and other != t and abs(wrapped(place - place_of(state.motions[other]))) < own:
            return False
    return True


@nonallocating
def _mean_vote(votes: Array, place: float, variance: float) -> tuple[float, float]:
    """The mean and the weight of the votes under a bell."""
    middle, reach = int(np.rint(place * N_CELLS)), int(3 * np.sqrt(variance) * N_CELLS)
    weights = offsets = 0.0
    for cell in range(middle - reach, middle + reach + 1):
        if votes[cell % N_CELLS]:
            offset = cell / N_CELLS - place
            weight = votes[cell % N_CELLS] * np.exp(-0.5 * offset**2 / variance)
            weights, offsets = weights + weight, offsets + weight * offset
    return (place + offsets / weights if weights else place), weights


@nonallocating
def _carry(state: State, search: Search, t: int) -> None:
    """Shift the votes around a walking track by a cell, once it has walked that far."""
    motion = state.motions[t]
    if abs(motion.uncarried) * N_CELLS < 1:
        return
    step = 1 if motion.uncarried > 0 else -1
    motion.uncarried -= step / N_CELLS
    if state.tracks[t].merged or state.tracks[t].match < 0:
        return
    middle, reach = cell_of(place_of(motion)), int(search.resolution * N_CELLS)
    for histogram in state.recent, state.present:
        for values in histogram:
            _shift(values, middle, reach, step)
    _shift(state.support, middle, 2 * reach, step)


@nonallocating
def _shift(values: Array, middle: int, reach: int, step: int) -> None:
    for k in range(reach, -reach - 1, -1):
        values[(middle + step * k) % N_CELLS] = values[(middle + step * (k - 1)) % N_CELLS]


@nonallocating
def _write(
    options: Options, state: State, scratch: Scratch, step: int, out: Output, row: int
) -> None:
    present, running, loudest = state.present, state.running[0], 0.0
    for column in range(out.places.shape[1]):
        out.places[row, column] = out.strength_db[row, column] = np.nan
    out.rejected[row], out.model_fit[row] = True, np.nan
    for cell in range(N_CELLS):
        loudest = max(loudest, present.weights[cell])
    for t in range(len(state.tracks)):
        track = state.tracks[t]
        if track.column < 0:
            continue
        cell = cell_of(track.smoothed)
        usual = state.recent.weights[cell] / options.memory / (1 - _PRESENT_FORGETTING)
        least = max(0.1 * usual, 0.05 * loudest, _LEAST_SCATTERS * np.sqrt(present.squares[cell]))
        is_heard = present.weights[cell] > least and not track.unseen
        if is_heard or options.n_sources:
            out.places[row, track.column] = track.smoothed
        if is_heard:
            strength_db = 10 * np.log10(present.powers[cell] * (1 - _PRESENT_FORGETTING))
            track.fit = out.model_fit[row] = running.fits / running.fit_weights
            out.strength_db[row, track.column], out.rejected[row] = strength_db, False
            weight = scratch.smoothed.weights[cell]
            note_source(state.log, track, step, track.smoothed, weight, strength_db)
