"""The compiled step of `DirectionTracker`."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.doa._readout import (
    UNEVEN_LINE_SCALE,
    highest_peaks,
    scan_subspace,
    solve_shift,
    wrapped,
)
from driftspan.doa._subspace import (
    count_signals,
    energy_inside,
    inner,
    iterate_basis,
    learn_snapshot,
)
from driftspan.doa._tracks import (
    AGE,
    COLUMN,
    FIT,
    HIDDEN,
    MATCH,
    POWER,
    QUIET,
    UNSEEN,
    assign_columns,
    current_place,
    follow,
    is_steady,
    note_power,
)
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.linalg import cholesky, cholesky_solve
from driftspan.kernels.running import step_quantile
from driftspan.kernels.wide import abs2
from driftspan.state import storable

# Entries of `State.settings`, which never change, and of `State.running`.
KEEP, MEMORY, BEAMWIDTH, N_SOURCES, IS_ROBUST, IS_LINE = range(6)
N_LEARNT, WEIGHTS, SQUARED_WEIGHTS, RANK, N_FOUND, LOG_ENERGY, LOG_OFF_SHARE, LOG_LEFTOVER = range(
    8
)
# The last columns of the output, after each source's place and then each source's strength.
MODEL_FIT, REJECTED = -2, -1

_CLIP, _LOUD, _LOUD_WEIGHT = 3.0, 6.0, 0.1
_UNRESOLVED = 0.25  # In beamwidths.
_LEAST_LEFTOVER = 1e-3
_SETTLING = 10
_SURE_BEAM_SNR = 10.0


@storable("doa.State")
class State(NamedTuple):
    settings: Array
    running: Array
    covariance: Array  # Conjugated; that of a subarray under smoothing.
    basis: Array
    steering: Array  # (rank, n_sensors), of the directions last found.
    tracks: Array
    phases: Array  # (3, n_sensors): phase = [cos, sin, 1] @ phases, or sin θ · phases[0] on a line.
    grid: Array  # For MUSIC; empty for ESPRIT.
    noise_quantiles: Array  # (rank + 1, 2): the quartile and extreme of unit noise's leftover.


class _Scratch(NamedTuple):
    x: Array
    part: Array
    powers: Array
    places: Array
    heights: Array
    amplitudes: Array
    gram: Array
    turns: Array
    scan: Array


@kernel
def run(state: State, Z: Array, bases: Array, learn: bool, out: Array) -> None:
    """Step through snapshots. `bases` is empty, or another tracker's basis after each one."""
    rank, size = state.basis.shape
    scratch = _Scratch(
        np.empty(Z.shape[1], np.complex128),
        np.empty(size, np.complex128),
        np.empty(rank),
        np.empty(rank),
        np.empty(rank),
        np.empty(rank, np.complex128),
        np.empty((rank, rank), np.complex128),
        np.empty((rank, rank), np.complex128),
        np.empty((3, state.grid.shape[2])),
    )
    _run(state, scratch, Z, bases, learn, out)


@nonallocating
def _run(state: State, scratch: _Scratch, Z: Array, bases: Array, learn: bool, out: Array) -> None:
    for row in range(len(Z)):
        energy = _load(state, scratch, Z[row])
        rejected = not np.isfinite(energy)
        if 0 < energy < np.inf:
            if learn:
                state.running[N_LEARNT] += 1
                if len(bases):
                    _adopt_basis(state, bases[row])
                else:
                    _track_basis(state, scratch, energy)
                _find_directions(state, scratch, len(bases) == 0)
            explained = _fit_amplitudes(state, scratch)
            if learn:
                _update_tracks(state, scratch)
            rejected = _judge(state, scratch, energy, explained, learn)
        _write(state, out[row])
        out[row, REJECTED] = rejected


@nonallocating
def _load(state: State, scratch: _Scratch, z: Array) -> float:
    """Copy a snapshot, fill its missing cells from the known directions, and return its energy."""
    x, n_missing = scratch.x, 0
    for j in range(len(z)):
        x[j] = z[j]
        if np.isinf(z[j].real) or np.isinf(z[j].imag):
            return np.inf
        if np.isnan(z[j].real + z[j].imag):
            x[j] = 0
            n_missing += 1
    if 2 * n_missing > len(z):
        return 0.0
    for _ in range(4 if n_missing else 0):
        _fit_amplitudes(state, scratch)
        for j in range(len(z)):
            if np.isnan(z[j].real + z[j].imag):
                x[j] = 0
                for k in range(int(state.running[N_FOUND])):
                    x[j] += scratch.amplitudes[k] * state.steering[k, j]
    return inner(x, x).real


@nonallocating
def _track_basis(state: State, scratch: _Scratch, energy: float) -> None:
    running, keep, size = state.running, state.settings[KEEP], len(state.covariance)
    weight, scale = 1.0, 1.0
    if state.settings[IS_ROBUST]:
        # Snapshots count alike however loud they are, and less if far off the subspace.
        scale = energy
        if state.settings[N_SOURCES] == size - 1:
            weight = _weigh_loudness(running, np.log(energy))
        if running[RANK]:
            own = inner(scratch.x[:size], scratch.x).real + 1e-300
            inside = energy_inside(state.basis, int(running[RANK]), scratch.x)
            log_off = np.log(max(1 - inside / own, 1e-6))
            weight = min(weight, _CLIP * np.exp(running[LOG_OFF_SHARE] - log_off))
            step = max(0.2, 8 / running[N_LEARNT])
            running[LOG_OFF_SHARE] = step_quantile(running[LOG_OFF_SHARE], log_off, 0.5, step)
    learn_snapshot(state.covariance, scratch.x, keep, weight / scale, scratch.part)
    running[WEIGHTS] = keep * running[WEIGHTS] + weight
    running[SQUARED_WEIGHTS] = keep * keep * running[SQUARED_WEIGHTS] + weight * weight
    iterate_basis(state.covariance, state.basis, scratch.powers, scratch.part)
    n_snapshots = running[WEIGHTS] ** 2 / running[SQUARED_WEIGHTS]
    running[RANK] = count_signals(scratch.powers, size, n_snapshots, int(state.settings[N_SOURCES]))


@nonallocating
def _weigh_loudness(running: Array, log_energy: float) -> float:
    """With no dimension to spare, an interferer shows only by its loudness."""
    usual = running[LOG_ENERGY] if running[LOG_ENERGY] else log_energy
    running[LOG_ENERGY] = step_quantile(usual, log_energy, 0.5, 0.2)
    return float(min(1.0, max(_LOUD * np.exp(usual - log_energy), _LOUD_WEIGHT)))


@nonallocating
def _adopt_basis(state: State, basis: Array) -> None:
    """Take another tracker's basis, whose unused rows are zero."""
    state.running[RANK] = 0
    for k in range(len(basis)):
        for j in range(basis.shape[1]):
            state.basis[k, j] = basis[k, j]
        state.running[RANK] += inner(basis[k], basis[k]).real > 0


@nonallocating
def _find_directions(state: State, scratch: _Scratch, is_sorted: bool) -> None:
    rank, places = int(state.running[RANK]), scratch.places
    while True:
        found = rank
        if state.grid.size:
            scan_subspace(state.basis, rank, state.grid, scratch.scan)
            is_line = state.settings[IS_LINE] > 0
            found = highest_peaks(scratch.scan[0], is_line, rank, places, scratch.heights)
        else:
            solve_shift(state.basis, rank, scratch.gram, scratch.turns, places)
        if not is_sorted or rank <= max(1, state.settings[N_SOURCES]):
            break
        if not _has_split_source(state, scratch, rank, found):
            break
        rank -= 1
    state.running[N_FOUND] = found
    for k in range(found):
        _steer(state, places[k], state.steering[k])


@nonallocating
def _has_split_source(state: State, scratch: _Scratch, rank: int, found: int) -> bool:
    """Whether the weakest dimension is only the smear of a strong source that moves."""
    if scratch.powers[rank - 1] > 0.1 * scratch.powers[0]:
        return False
    reach = _UNRESOLVED * state.settings[BEAMWIDTH]
    for k in range(found):
        for other in range(k):
            if abs(wrapped(scratch.places[k] - scratch.places[other])) < reach:
                return True
    # MUSIC shows the smear as a missing peak, or as one that is not in the subspace.
    size = state.basis.shape[1]
    return state.grid.size > 0 and (found < rank or scratch.heights[found - 1] < 0.8 * size)


@nonallocating
def _steer(state: State, place: float, vector: Array) -> None:
    cosine, sine = np.cos(2 * np.pi * place), np.sin(2 * np.pi * place)
    if not state.grid.size:
        vector[0] = 1
        for j in range(1, len(vector)):
            vector[j] = vector[j - 1] * complex(cosine, sine)
        return
    if state.settings[IS_LINE]:
        cosine, sine = place / UNEVEN_LINE_SCALE, 0.0
    for j in range(len(vector)):
        phase = cosine * state.phases[0, j] + sine * state.phases[1, j] + state.phases[2, j]
        vector[j] = complex(np.cos(phase), np.sin(phase))


@nonallocating
def _fit_amplitudes(state: State, scratch: _Scratch) -> float:
    """Least squares of the snapshot on the directions found; returns the energy explained."""
    found, steering = int(state.running[N_FOUND]), state.steering
    gram = scratch.gram[:found, :found]
    for k in range(found):
        scratch.amplitudes[k] = inner(steering[k], scratch.x)
        gram[k, k] = steering.shape[1] * (1 + 1e-6)
        for other in range(k):
            gram[k, other] = inner(steering[k], steering[other])
    cholesky(gram)
    return cholesky_solve(gram, scratch.amplitudes)


@nonallocating
def _update_tracks(state: State, scratch: _Scratch) -> None:
    tracks, settings, memory = state.tracks, state.settings, state.settings[MEMORY]
    follow(tracks, scratch.places, int(state.running[N_FOUND]), settings[BEAMWIDTH], memory)
    for t in range(len(tracks)):
        match = int(tracks[t, MATCH])
        if match < 0:
            continue
        if not tracks[t, HIDDEN]:
            note_power(tracks, t, abs2(scratch.amplitudes[match]), memory)
        if not settings[IS_ROBUST]:
            tracks[t, QUIET] = 0
        inside = energy_inside(state.basis, int(state.running[RANK]), state.steering[match])
        tracks[t, FIT] = inside / state.basis.shape[1]
    n_sources = int(settings[N_SOURCES])
    assign_columns(tracks, n_sources or len(state.basis), memory, n_sources > 0)


@nonallocating
def _is_source(state: State, t: int) -> bool:
    tracks = state.tracks
    if tracks[t, COLUMN] < 0 or state.settings[N_SOURCES]:
        return bool(tracks[t, COLUMN] >= 0)
    return bool(tracks[t, UNSEEN] < 0.25 * state.settings[MEMORY] and is_steady(tracks, t))


@nonallocating
def _judge(state: State, scratch: _Scratch, energy: float, explained: float, learn: bool) -> bool:
    """Whether the sources leave more of the snapshot unexplained than noise would."""
    running, leftover, n_sources = state.running, energy - explained, 0
    for t in range(len(state.tracks)):
        match = int(state.tracks[t, MATCH])
        may_be_source = not state.settings[N_SOURCES] and is_steady(state.tracks, t)
        if match >= 0 and (may_be_source or _is_source(state, t)):
            n_sources += 1
        elif match >= 0:
            leftover += len(scratch.x) * abs2(scratch.amplitudes[match])
    leftover = max(leftover, 1e-12 * energy)
    log_noise = np.log(leftover / state.noise_quantiles[n_sources, 0])
    if learn and running[N_LEARNT] == 1:
        running[LOG_LEFTOVER] = log_noise
    limit = state.noise_quantiles[n_sources, 1] * np.exp(running[LOG_LEFTOVER])
    if learn:
        step = max(0.1, 4 / running[N_LEARNT])
        running[LOG_LEFTOVER] = step_quantile(running[LOG_LEFTOVER], log_noise, 0.25, step)
    return bool(running[N_LEARNT] > _SETTLING and leftover > max(limit, _LEAST_LEFTOVER * energy))


@nonallocating
def _write(state: State, out: Array) -> None:
    tracks, n_columns, fit, n_fitted = state.tracks, (len(out) - 2) // 2, 0.0, 0
    memory = state.settings[MEMORY]
    for column in range(len(out)):
        out[column] = np.nan
    for t in range(len(tracks)):
        if not (tracks[t, AGE] and _is_source(state, t)):
            continue
        column = int(tracks[t, COLUMN])
        out[column] = current_place(tracks, t, memory - 1)
        log_snr = np.log(tracks[t, POWER] + 1e-300) - state.running[LOG_LEFTOVER]
        # Noise passes the count's test now and then, but weakly and not for long.
        is_strong = log_snr > np.log(_SURE_BEAM_SNR / state.steering.shape[1])
        if tracks[t, UNSEEN] < 0.25 * memory and (is_strong or tracks[t, AGE] > 2 * memory):
            out[n_columns + column] = log_snr * (10 / np.log(10))
            fit += tracks[t, FIT]
            n_fitted += 1
    if n_fitted:
        out[MODEL_FIT] = fit / n_fitted
