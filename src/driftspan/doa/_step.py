"""The compiled step of `DirectionTracker`."""

from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.doa._readout import (
    UNEVEN_LINE_SCALE,
    highest_peaks,
    scan_subspace,
    solve_shift,
    wrapped,
)
from driftspan.doa._sources import note_source
from driftspan.doa._subspace import (
    count_signals,
    energy_inside,
    inner,
    iterate_basis,
    learn_snapshot,
)
from driftspan.doa._tracks import assign_columns, current_place, follow, is_steady, note_power
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.linalg import cholesky, cholesky_solve
from driftspan.kernels.running import step_quantile
from driftspan.kernels.wide import abs2
from driftspan.state import snapshot_part

RUNNING = np.dtype(
    [
        ("n_rows", np.int64),  # Of this recording.
        ("n_learnt", np.int64),
        ("stride", np.int64),  # One snapshot in this many is independent, and is learnt.
        ("n_latest", np.int64),  # Those learnt at this stride,
        ("correlation", complex),  # and their mean correlation from one to the next.
        ("rank", np.int64),  # The leading rows of the basis that hold signal.
        ("n_found", np.int64),  # The directions found in them.
        ("weights", float),  # The sum of the snapshots' weights in the covariance,
        ("squared_weights", float),  # and that of their squares.
        ("log_energy", float),  # The running medians of a snapshot's energy,
        ("log_off_share", float),  # and of the share of it that lies off the subspace.
        ("log_noise", float),  # The noise power at one sensor.
    ]
)

# A snapshot is weighted down beyond these multiples of the median off share, and median energy.
_CLIP, _LOUD, _LOUD_WEIGHT = 3.0, 6.0, 0.1
_UNRESOLVED = 0.25  # In beamwidths.
_LEAST_RESIDUAL = 1e-3  # Of a snapshot's energy: errors in the geometry leave this much.
_SETTLING = 10  # Snapshots before the noise power can be trusted.
_SURE_BEAM_SNR = 10.0
_FILLING_PASSES = 4
# Correlated snapshots are checked for oversampling at this count, and whenever it has doubled.
_FIRST_CHECK, _CHECK_INTERVAL, _CORRELATED = 32, 4096, 0.3
N_LATEST = 256
# The noise power follows the residual's lower quartile, which interferers leave alone.
NOISE_QUANTILE, REJECTION_QUANTILE = 0.25, 0.9999


class Options(NamedTuple):
    forgetting: float
    memory: float  # 1 / (1 - forgetting), in snapshots.
    beamwidth: float  # In places.
    n_sources: int  # 0 if it is estimated.
    is_robust: bool
    is_line: bool
    phases: Array  # (3, n_sensors): phase = [cos, sin, 1] @ phases, or sin θ · phases[0] on a line.
    grid: Array  # For MUSIC; empty for ESPRIT.
    usual_residuals: Array  # By number of sources: unit noise's residual at NOISE_QUANTILE,
    extreme_residuals: Array  # and at REJECTION_QUANTILE.


@snapshot_part
class State(NamedTuple):
    running: Array  # One RUNNING record.
    covariance: Array  # Conjugated; that of a subarray under smoothing.
    basis: Array
    steering: Array  # (rank, n_sensors), of the directions last found.
    tracks: Array
    log: Array
    latest: Array  # A ring of N_LATEST learnt snapshots, of the first few sensors.


class Output(NamedTuple):
    """A row for each snapshot."""

    places: Array
    strength_db: Array
    rejected: Array
    model_fit: Array


def new_output(n_rows: int, n_columns: int) -> Output:
    shape = n_rows, n_columns
    return Output(np.empty(shape), np.empty(shape), np.empty(n_rows, bool), np.empty(n_rows))


class Scratch(NamedTuple):
    x: Array
    part: Array
    powers: Array
    places: Array
    heights: Array
    amplitudes: Array
    gram: Array
    shift: Array
    rotations: Array
    music: Array
    overlaps: Array


def new_scratch(options: Options, state: State) -> Scratch:
    rank, size = state.basis.shape
    return Scratch(
        x=np.empty(state.steering.shape[1], np.complex128),
        part=np.empty(size, np.complex128),
        powers=np.empty(rank),
        places=np.empty(rank),
        heights=np.empty(rank),
        amplitudes=np.empty(rank, np.complex128),
        gram=np.empty((rank, rank), np.complex128),
        shift=np.empty((rank, rank), np.complex128),
        rotations=np.empty((rank, rank), np.complex128),
        music=np.empty(options.grid.shape[2]),
        overlaps=np.empty((len(options.grid), options.grid.shape[2])),
    )


@nonallocating
def run(
    options: Options,
    state: State,
    scratch: Scratch,
    Z: Array,
    bases: Array,
    learn: bool,
    out: Output,
) -> int:
    """Step through snapshots. `bases` is empty, or another tracker's basis after each one.

    Returns 0, or the number that were done when a check for oversampling fell due.
    """
    running = state.running[0]
    for row in range(len(Z)):
        energy = _load(state, scratch, Z[row])
        rejected, is_due = not np.isfinite(energy), False
        if 0 < energy < np.inf:
            learns = learn and (running.stride == 1 or running.n_rows % running.stride == 0)
            if learns:
                running.n_learnt += 1
                if len(bases):
                    _adopt_basis(state, bases[row])
                else:
                    is_due = _note_correlation(state, scratch.x)
                    _track_basis(options, state, scratch, energy)
                _find_directions(options, state, scratch, len(bases) == 0)
            explained = _fit_amplitudes(state, scratch)
            if learns:
                _update_tracks(options, state, scratch)
            rejected = _judge(options, state, scratch, energy, explained, learns)
        out.model_fit[row] = _write(options, state, out.places[row], out.strength_db[row])
        out.rejected[row] = rejected
        running.n_rows += 1
        if is_due:
            return row + 1
    return 0


@nonallocating
def _note_correlation(state: State, x: Array) -> bool:
    """Keep a snapshot, and return whether a check for oversampling is due."""
    running, energy = state.running[0], 1e-300
    previous, kept = (
        state.latest[(running.n_latest - 1) % N_LATEST],
        state.latest[running.n_latest % N_LATEST],
    )
    for j in range(len(kept)):
        kept[j] = x[j]
        energy += (abs2(x[j]) + abs2(previous[j])) / 2
    count = running.n_latest = running.n_latest + 1
    change = inner(previous, kept) * (1 / energy) - running.correlation
    running.correlation += change * (1 / min(count, _FIRST_CHECK))
    is_round = count >= _FIRST_CHECK and (not count & (count - 1) or not count % _CHECK_INTERVAL)
    return bool(is_round and abs2(running.correlation) > _CORRELATED**2)


@nonallocating
def _load(state: State, scratch: Scratch, z: Array) -> float:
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
    for _ in range(_FILLING_PASSES if n_missing else 0):
        _fit_amplitudes(state, scratch)
        for j in range(len(z)):
            if np.isnan(z[j].real + z[j].imag):
                x[j] = 0
                for k in range(state.running[0].n_found):
                    x[j] += scratch.amplitudes[k] * state.steering[k, j]
    return inner(x, x).real


@nonallocating
def _track_basis(options: Options, state: State, scratch: Scratch, energy: float) -> None:
    running, keep, size = state.running[0], options.forgetting, len(state.covariance)
    weight, scale = 1.0, 1.0
    if options.is_robust:
        # Snapshots count alike however loud they are, and less if far off the subspace.
        scale = energy
        if options.n_sources == size - 1:
            weight = _weigh_loudness(running, np.log(energy))
        if running.rank:
            own = inner(scratch.x[:size], scratch.x).real + 1e-300
            inside = energy_inside(state.basis, running.rank, scratch.x)
            log_off = np.log(max(1 - inside / own, 1e-6))
            weight = min(weight, _CLIP * np.exp(running.log_off_share - log_off))
            step = max(0.2, 8 / running.n_learnt)
            running.log_off_share = step_quantile(running.log_off_share, log_off, 0.5, step)
    learn_snapshot(state.covariance, scratch.x, keep, weight / scale, scratch.part)
    running.weights = keep * running.weights + weight
    running.squared_weights = keep * keep * running.squared_weights + weight * weight
    iterate_basis(state.covariance, state.basis, scratch.powers, scratch.part)
    n_snapshots = running.weights**2 / running.squared_weights
    running.rank = count_signals(state.covariance, scratch.powers, n_snapshots, options.n_sources)


@nonallocating
def _weigh_loudness(running: Any, log_energy: float) -> float:
    """With no dimension to spare, an interferer shows only by its loudness."""
    usual = running.log_energy if running.log_energy else log_energy
    running.log_energy = step_quantile(usual, log_energy, 0.5, 0.2)
    return float(min(1.0, max(_LOUD * np.exp(usual - log_energy), _LOUD_WEIGHT)))


@nonallocating
def _adopt_basis(state: State, basis: Array) -> None:
    """Take another tracker's basis, whose unused rows are zero."""
    state.running[0].rank = 0
    for k in range(len(basis)):
        for j in range(basis.shape[1]):
            state.basis[k, j] = basis[k, j]
        state.running[0].rank += inner(basis[k], basis[k]).real > 0


@nonallocating
def _find_directions(options: Options, state: State, scratch: Scratch, is_sorted: bool) -> None:
    rank, places = state.running[0].rank, scratch.places
    while True:
        found = rank
        if options.grid.size:
            scan_subspace(state.basis, rank, options.grid, scratch.music, scratch.overlaps)
            found = highest_peaks(scratch.music, options.is_line, rank, places, scratch.heights)
        else:
            solve_shift(state.basis, rank, scratch.shift, scratch.rotations, places)
        if not is_sorted or rank <= max(1, options.n_sources):
            break
        if not _has_split_source(options, state, scratch, rank, found):
            break
        rank -= 1
    state.running[0].n_found = found
    for k in range(found):
        _steer(options, places[k], state.steering[k])


@nonallocating
def _has_split_source(
    options: Options, state: State, scratch: Scratch, rank: int, found: int
) -> bool:
    """Whether the weakest dimension is only the smear of a strong source that moves."""
    if scratch.powers[rank - 1] > 0.1 * scratch.powers[0]:
        return False
    resolution = _UNRESOLVED * options.beamwidth
    for k in range(found):
        for other in range(k):
            if abs(wrapped(scratch.places[k] - scratch.places[other])) < resolution:
                return True
    # MUSIC shows the smear as a missing peak, or as one that is not in the subspace.
    size = state.basis.shape[1]
    return options.grid.size > 0 and (found < rank or scratch.heights[found - 1] < 0.8 * size)


@nonallocating
def _steer(options: Options, place: float, vector: Array) -> None:
    cosine, sine = np.cos(2 * np.pi * place), np.sin(2 * np.pi * place)
    if not options.grid.size:
        vector[0] = 1
        for j in range(1, len(vector)):
            vector[j] = vector[j - 1] * complex(cosine, sine)
        return
    if options.is_line:
        cosine, sine = place / UNEVEN_LINE_SCALE, 0.0
    for j in range(len(vector)):
        phase = cosine * options.phases[0, j] + sine * options.phases[1, j] + options.phases[2, j]
        vector[j] = complex(np.cos(phase), np.sin(phase))


@nonallocating
def _fit_amplitudes(state: State, scratch: Scratch) -> float:
    """Least squares of the snapshot on the directions found; returns the energy explained."""
    found, steering = state.running[0].n_found, state.steering
    gram = scratch.gram[:found, :found]
    for k in range(found):
        scratch.amplitudes[k] = inner(steering[k], scratch.x)
        gram[k, k] = steering.shape[1] * (1 + 1e-6)
        for other in range(k):
            gram[k, other] = inner(steering[k], steering[other])
    cholesky(gram)
    return cholesky_solve(gram, scratch.amplitudes)


@nonallocating
def _update_tracks(options: Options, state: State, scratch: Scratch) -> None:
    tracks, memory = state.tracks, options.memory
    follow(tracks, scratch.places, state.running[0].n_found, options.beamwidth, memory)
    for t in range(len(tracks)):
        match = tracks[t].match
        if match < 0:
            continue
        if not tracks[t].merged:
            note_power(tracks, t, abs2(scratch.amplitudes[match]), memory)
        if not options.is_robust:
            tracks[t].quiet_share = 0
        inside = energy_inside(state.basis, state.running[0].rank, state.steering[match])
        tracks[t].fit = inside / state.basis.shape[1]
    n_sources = options.n_sources
    assign_columns(tracks, n_sources or len(state.basis), memory, n_sources > 0)


@nonallocating
def _is_source(options: Options, state: State, t: int) -> bool:
    tracks = state.tracks
    if tracks[t].column < 0 or options.n_sources:
        return bool(tracks[t].column >= 0)
    return bool(tracks[t].unseen < 0.25 * options.memory and is_steady(tracks, t))


@nonallocating
def _judge(
    options: Options, state: State, scratch: Scratch, energy: float, explained: float, learn: bool
) -> bool:
    """Whether the sources leave more of the snapshot unexplained than noise would."""
    running, residual, n_sources = state.running[0], energy - explained, 0
    for t in range(len(state.tracks)):
        match = state.tracks[t].match
        may_be_source = not options.n_sources and is_steady(state.tracks, t)
        if match >= 0 and (may_be_source or _is_source(options, state, t)):
            n_sources += 1
        elif match >= 0:
            residual += len(scratch.x) * abs2(scratch.amplitudes[match])
    residual = max(residual, 1e-12 * energy)
    log_noise = np.log(residual / options.usual_residuals[n_sources])
    if learn and running.n_learnt == 1:
        running.log_noise = log_noise
    limit = options.extreme_residuals[n_sources] * np.exp(running.log_noise)
    if learn:
        step = max(0.1, 4 / running.n_learnt)
        running.log_noise = step_quantile(running.log_noise, log_noise, NOISE_QUANTILE, step)
    return bool(running.n_learnt > _SETTLING and residual > max(limit, _LEAST_RESIDUAL * energy))


@nonallocating
def _write(options: Options, state: State, places: Array, strength_db: Array) -> float:
    """Fill one row of the results, and return its model fit."""
    tracks, memory, fit, n_fitted = state.tracks, options.memory, 0.0, 0
    for column in range(len(places)):
        places[column] = strength_db[column] = np.nan
    running = state.running[0]
    is_unchecked = (
        running.n_learnt == running.n_latest <= _FIRST_CHECK
        and abs2(running.correlation) > _CORRELATED**2
    )
    if is_unchecked and not options.n_sources:
        return np.nan
    for t in range(len(tracks)):
        if not (tracks[t].age and _is_source(options, state, t)):
            continue
        column = tracks[t].column
        places[column] = current_place(tracks, t, memory - 1)
        log_snr = np.log(tracks[t].power + 1e-300) - running.log_noise
        # Noise passes the count's test now and then, but weakly and not for long.
        is_strong = log_snr > np.log(_SURE_BEAM_SNR / state.steering.shape[1])
        if tracks[t].unseen < 0.25 * memory and (is_strong or tracks[t].age > 2 * memory):
            strength_db[column] = log_snr * (10 / np.log(10))
            fit += tracks[t].fit
            n_fitted += 1
            note_source(
                state.log, tracks[t], running.n_rows, places[column], 1.0, strength_db[column]
            )
    return fit / n_fitted if n_fitted else np.nan
