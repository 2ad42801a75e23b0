"""The compiled step of `WidebandTracker`: each bin votes for a direction, and votes are pooled."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.doa._readout import UNEVEN_LINE_SCALE, highest_peaks
from driftspan.doa._search import N_CELLS, Search, best_point, cell_of, is_line, locate, refine
from driftspan.doa._step import Output
from driftspan.doa._subspace import inner
from driftspan.doa._tracks import assign_columns, follow
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.running import step_quantile, update_covariance
from driftspan.kernels.wide import abs2, project
from driftspan.state import snapshot_part

# Entries of `Pool.settings` and of `Pool.running`.
KEEP, N_SOURCES, N_UNALIASED = range(3)
N_FRAMES, USUAL_WEIGHT, FIT_SUM, FIT_WEIGHT = range(4)
# Rows of a histogram: the votes' weights, their squares, and the power behind them.
WEIGHT, SQUARES, LEVEL = range(3)

# Per frame: in each bin, in what is heard now, and in the evidence against aliases.
_BIN_KEEP, _PRESENT_KEEP, _UNALIASED_KEEP = 0.5, 0.85, 0.995
_DOMINANCE, _MISFIT_RAD2 = 0.75, 0.1
_STEADY_STRIDE = 4
_PEAK_WIDTH_CELLS, _SUPPORT_WIDTH_CELLS = 2.5, 6.0
_PROOF_FRAMES = 6.0
_LEAST_SHARE_IF_COUNTED, _LEAST_SHARE = 0.1, 0.02


@snapshot_part
class Pool(NamedTuple):
    settings: Array
    running: Array
    covariances: Array  # (n_bins, n_sensors, n_sensors), conjugated.
    floors: Array  # (n_bins,): the running lower quantile of each bin's power.
    unaliased: Array  # (N_CELLS,): the votes of bins under the aliasing limit.
    present: Array  # Histograms of shape (3, N_CELLS): of the last moment,
    recent: Array  # with the user's half-life,
    total: Array  # and of the whole recording.
    tracks: Array


class _Scratch(NamedTuple):
    vector: Array
    image: Array
    direction: Array
    scan: Array
    support: Array
    votes: Array  # (4, N_CELLS): one frame's histogram, then its unaliased weights.
    narrow: Array
    broad: Array
    places: Array
    heights: Array


@kernel
def run(pool: Pool, search: Search, spectra: Array, learn: bool, out: Output) -> None:
    """Step through frames of shape (n_bins, n_sensors)."""
    n_sensors, n_peaks = spectra.shape[2], out.places.shape[1] + 1
    scratch = _Scratch(
        np.empty(n_sensors, np.complex128),
        np.empty(n_sensors, np.complex128),
        np.empty(3),
        np.empty((2, search.starts[-1] - search.starts[-2]), np.float32),
        np.empty(N_CELLS),
        np.empty((4, N_CELLS)),
        _bell(_PEAK_WIDTH_CELLS),
        _bell(_SUPPORT_WIDTH_CELLS),
        np.empty(n_peaks),
        np.empty(n_peaks),
    )
    for frame in range(len(spectra)):
        _step(pool, search, scratch, spectra[frame], learn)
        out.model_fit[frame] = _write(pool, search, out.places[frame], out.strength_db[frame])
        out.rejected[frame] = np.isnan(out.model_fit[frame])


@kernel
def _bell(width: float) -> Array:
    reach = int(3.5 * width)
    bell = np.empty(2 * reach + 1)
    for k in range(len(bell)):
        bell[k] = np.exp(-0.5 * ((k - reach) / width) ** 2)
    return bell


@nonallocating
def _step(pool: Pool, search: Search, scratch: _Scratch, frame: Array, learn: bool) -> None:
    strongest = 1e-300
    for cell in range(N_CELLS):
        strongest = max(strongest, pool.unaliased[cell])
    for cell in range(N_CELLS):
        scratch.support[cell] = min(1.0, pool.unaliased[cell] / (0.3 * strongest))
        for row in range(len(scratch.votes)):
            scratch.votes[row, cell] = 0
    pool.running[FIT_SUM] *= pool.settings[KEEP]
    pool.running[FIT_WEIGHT] *= pool.settings[KEEP]
    for bin_ in range(len(frame)):
        power = _track_bin(pool, bin_, frame[bin_], scratch.vector)
        # Most cells hold only steady noise. They vote now and then, so a steady source is found.
        is_due = (int(pool.running[N_FRAMES]) + bin_) % _STEADY_STRIDE == 0
        if power > 0 and (power > 3 * pool.floors[bin_] or is_due):
            _vote(pool, search, scratch, bin_, power)
    pool.running[N_FRAMES] += 1
    _pool_votes(pool, scratch, is_line(search), learn)
    if learn:
        _update_tracks(pool, search, scratch)


@nonallocating
def _track_bin(pool: Pool, bin_: int, snapshot: Array, vector: Array) -> float:
    """Learn one bin's snapshot, and return its smoothed power; 0 if the snapshot is unusable."""
    covariance = pool.covariances[bin_]
    if not 0 < inner(snapshot, snapshot).real < np.inf:
        return 0.0
    for j in range(len(vector)):
        vector[j] = np.conj(snapshot[j])
    update_covariance(covariance, vector, _BIN_KEEP, 1 - _BIN_KEEP)
    power = 0.0
    for j in range(len(vector)):
        vector[j] = snapshot[j]
        power += covariance[j, j].real
    floor = pool.floors[bin_]
    if floor:
        pool.floors[bin_] = step_quantile(floor, power, 0.15, 0.1 * floor)
        return power
    # A single frame is of rank one whatever it holds.
    pool.floors[bin_] = power
    return 0.0


@nonallocating
def _leading_phases(covariance: Array, power: float, vector: Array, image: Array) -> float:
    """Turn `vector` into the top eigenvector's phasors; returns its share of the power."""
    norm = np.sqrt(inner(vector, vector).real)
    for _ in range(2):
        for j in range(len(vector)):
            image[j] = vector[j] * (1 / norm / power)
        project(covariance, image, vector)
        norm = np.sqrt(inner(vector, vector).real)
    if norm > _DOMINANCE:
        for j in range(len(vector)):
            vector[j] *= 1 / np.sqrt(abs2(vector[j]) + 1e-30)
    return float(norm)


@nonallocating
def _vote(pool: Pool, search: Search, scratch: _Scratch, bin_: int, power: float) -> None:
    phasors, direction, votes = scratch.vector, scratch.direction, scratch.votes
    dominance = _leading_phases(pool.covariances[bin_], power, phasors, scratch.image)
    if not dominance > _DOMINANCE:
        return
    is_aliased = 0 < pool.settings[N_UNALIASED] <= bin_
    prior = scratch.support[: N_CELLS * is_aliased]
    point = best_point(search, bin_, phasors, prior, scratch.scan)
    misfit = refine(search, bin_, point, phasors, direction)
    length = np.sqrt(direction[0] ** 2 + direction[1] ** 2 + direction[2] ** 2)
    sensitivity = search.wavenumbers[bin_] * search.radius
    # A direction longer than 1 is a wave too slow to be sound.
    excess = max(length - 1, 0.0) * sensitivity
    clarity = (dominance - _DOMINANCE) / (1 - _DOMINANCE)
    weight = clarity * sensitivity
    pool.running[FIT_SUM] += clarity * weight * np.exp(-misfit - excess**2)
    pool.running[FIT_WEIGHT] += clarity * weight
    if excess > 0.1 * sensitivity + 0.15:
        return
    position, sharpness = locate(search, direction, length)
    cell = min(int(position), N_CELLS - 1)
    weight *= sharpness * np.exp(-misfit / _MISFIT_RAD2)
    if is_aliased:
        weight *= scratch.support[cell]
    else:
        votes[3, cell] += weight
    votes[WEIGHT, cell] += weight * (1 + cell - position)
    votes[WEIGHT, (cell + 1) % N_CELLS] += weight * (position - cell)
    votes[SQUARES, cell] += weight * weight
    votes[LEVEL, cell] += power * dominance / len(phasors)


@nonallocating
def _pool_votes(pool: Pool, scratch: _Scratch, on_line: bool, learn: bool) -> None:
    votes, running, weight = scratch.votes, pool.running, 0.0
    for cell in range(N_CELLS):
        weight += votes[WEIGHT, cell]
    running[USUAL_WEIGHT] += (weight - running[USUAL_WEIGHT]) / min(running[N_FRAMES], 200.0)
    # Damping the richest frames gives a quiet talker a say beside a loud one.
    damping = 1 / np.sqrt(weight + running[USUAL_WEIGHT] + 1)
    for row in range(3):
        gain = (damping, damping * damping, 1.0)[row]
        keep = pool.settings[KEEP] ** (2 if row == SQUARES else 1)
        _spread(votes[row], gain, scratch.narrow, on_line, scratch.support)
        for cell in range(N_CELLS):
            new = scratch.support[cell]
            pool.present[row, cell] = _fade(pool.present[row, cell], _PRESENT_KEEP) + new
            if learn:
                pool.recent[row, cell] = _fade(pool.recent[row, cell], keep) + new
                pool.total[row, cell] += new
    _spread(votes[3], damping, scratch.broad, on_line, scratch.support)
    for cell in range(N_CELLS):
        pool.unaliased[cell] = _fade(pool.unaliased[cell], _UNALIASED_KEEP) + scratch.support[cell]


@nonallocating
def _fade(value: float, keep: float) -> float:
    # Denormal numbers are slow.
    return value * keep if value > 1e-280 else 0.0


@nonallocating
def _spread(votes: Array, gain: float, bell: Array, on_line: bool, out: Array) -> None:
    """Smooth a histogram, round the circle unless it is a line's."""
    for cell in range(N_CELLS):
        out[cell] = 0
    for cell in range(N_CELLS):
        if not votes[cell]:
            continue
        for k in range(len(bell)):
            target = cell + k - len(bell) // 2
            if not 0 <= target < N_CELLS:
                if on_line:
                    continue
                target %= N_CELLS
            out[target] += gain * votes[cell] * bell[k]


@nonallocating
def find_sources(
    histogram: Array, search: Search, is_count_known: bool, places: Array, heights: Array
) -> int:
    """The histogram's peaks, highest first, that stand out from scattered votes."""
    mean = background = 0.0
    for cell in range(N_CELLS):
        mean += histogram[WEIGHT, cell] / N_CELLS
    for cell in range(N_CELLS):
        background += min(histogram[WEIGHT, cell], mean) / N_CELLS
    n_peaks = highest_peaks(histogram[WEIGHT], is_line(search), len(places), places, heights)
    least = heights[0] * (_LEAST_SHARE if is_count_known else _LEAST_SHARE_IF_COUNTED)
    count = 0
    for k in range(n_peaks):
        scatter = np.sqrt(histogram[SQUARES, cell_of(search, places[k])])
        # Once one source is certain, the others that the user vouches for need less proof.
        chance = 2 * background + 3.5 * scatter if not (is_count_known and count) else 1.5 * scatter
        if heights[k] > max(least, chance):
            places[count], heights[count] = places[k], heights[k]
            count += 1
    return count


@nonallocating
def _update_tracks(pool: Pool, search: Search, scratch: _Scratch) -> None:
    tracks, is_count_known = pool.tracks, pool.settings[N_SOURCES] > 0
    count = find_sources(pool.recent, search, is_count_known, scratch.places, scratch.heights)
    beamwidth = 0.56 * UNEVEN_LINE_SCALE if is_line(search) else 40 / 360
    follow(tracks, scratch.places, count, beamwidth, 1 / (1 - pool.settings[KEEP]))
    for t in range(len(tracks)):
        if tracks[t].match >= 0:
            tracks[t].power = scratch.heights[tracks[t].match]
    assign_columns(tracks, len(scratch.places) - 1, _PROOF_FRAMES, is_count_known)


@nonallocating
def _write(pool: Pool, search: Search, places: Array, strength_db: Array) -> float:
    """Fill one row of the results, and return its model fit; NaN if nothing is heard."""
    tracks, is_silent = pool.tracks, True
    for column in range(len(places)):
        places[column] = strength_db[column] = np.nan
    loudest = 0.0
    for cell in range(N_CELLS):
        loudest = max(loudest, pool.present[WEIGHT, cell])
    for t in range(len(tracks)):
        column = tracks[t].column
        if column < 0:
            continue
        cell = cell_of(search, tracks[t].smoothed)
        now, scatter = pool.present[WEIGHT, cell], np.sqrt(pool.present[SQUARES, cell])
        usual = pool.recent[WEIGHT, cell] * (1 - pool.settings[KEEP]) / (1 - _PRESENT_KEEP)
        is_heard = now > max(0.1 * usual, 0.05 * loudest, scatter) and tracks[t].match >= 0
        if is_heard or pool.settings[N_SOURCES]:
            places[column] = tracks[t].smoothed
        if is_heard:
            strength_db[column] = 10 * np.log10(pool.present[LEVEL, cell] * (1 - _PRESENT_KEEP))
            is_silent = False
    return np.nan if is_silent else pool.running[FIT_SUM] / pool.running[FIT_WEIGHT]
