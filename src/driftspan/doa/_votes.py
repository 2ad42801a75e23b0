"""Each bin of a frame of sound votes for a direction, and the votes are pooled in histograms.

A histogram has N_CELLS cells round the circle of places.
"""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.doa._readout import highest_peaks, wrapped
from driftspan.doa._search import N_CELLS, Search, best_point, cell_of, locate, refine
from driftspan.doa._subspace import inner
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.running import step_quantile
from driftspan.kernels.wide import abs2
from driftspan.state import snapshot_part

BIN = np.dtype(
    [
        ("floor", float),  # The running lower quantile of its power.
        ("past", float),  # Its mean power over the last few frames.
    ]
)
N_ELEVATIONS = 60
# Per frame. A bin's covariance is so short that one talker usually dominates it.
BIN_FORGETTING, _PAST_FORGETTING = 0.5, 0.8
_FLOOR_QUANTILE, _FLOOR_STEP, _OVER_FLOOR = 0.15, 0.1, 3.0
_STEADY_STRIDE = 4  # Bins at their floor vote in one frame of this many.
_DOMINANCE, _MISFIT_RAD2 = 0.75, 0.1
_STEADY_WEIGHT = 0.1  # Of a bin whose power does not rise: the direct sound arrives first.
_FULL_SUPPORT = 0.3  # Of the strongest direction's support under the aliasing limit.
_LEAST_SUPPORT = 0.03  # Of a peak: the share that must come from under that limit.
PEAK_CELLS, BROAD_CELLS = 2.5, 6.0  # The deviations of the two smoothing kernels.
# A source has this share of the highest peak's votes, or less if the user vouches for it.
LEAST_SHARE, LEAST_SHARE_IF_GIVEN = 0.1, 0.02


@snapshot_part
class Histogram(NamedTuple):
    weights: Array
    squares: Array  # Of the weights: the variance that scattered votes would give.
    powers: Array  # Behind the votes.
    support: Array  # The weights of the bins under the aliasing limit, more broadly smoothed.


def new_histogram() -> Histogram:
    return Histogram(*(np.zeros(N_CELLS) for _ in Histogram._fields))


class Ballot(NamedTuple):
    """Scratch space for one frame's votes."""

    votes: Histogram
    elevations: Array  # The cell of each bin's elevation, or -1;
    cells: Array  # that of its place;
    weights: Array  # and its weight, by its precision.
    prior: Array  # Each cell's support, from 0 to 1.
    phasors: Array
    image: Array
    direction: Array
    scan: Array


@nonallocating
def vote(
    search: Search, covariances: Array, bins: Array, frame: Array, number: int, ballot: Ballot
) -> tuple[float, float]:
    """Collect the votes of frame `number`. Returns their weighted sum of fits, and its weight."""
    fits = fit_weights = 0.0
    for b in range(len(bins)):
        power, floor, past = 0.0, bins[b].floor, bins[b].past
        for j in range(len(frame)):
            ballot.phasors[j] = frame[j, b]
            power += covariances[j, j, b].real
        bins[b].past = _PAST_FORGETTING * past + (1 - _PAST_FORGETTING) * power
        if not past:  # What the covariance will settle at.
            bins[b].past = power / (1 - BIN_FORGETTING)
        bins[b].floor = step_quantile(floor, power, _FLOOR_QUANTILE, _FLOOR_STEP * floor) or power
        # A first frame is of rank one whatever it holds.
        if not (
            floor and past and (power > _OVER_FLOOR * floor or (number + b) % _STEADY_STRIDE == 0)
        ):
            continue
        dominance = _leading_phases(covariances, b, power, ballot.phasors, ballot.image)
        if dominance > _DOMINANCE:
            clarity = (dominance - _DOMINANCE) / (1 - _DOMINANCE)
            onset = _STEADY_WEIGHT + max(1 - past / power, 0.0) ** 2
            level = (1 - BIN_FORGETTING) * power * dominance / len(frame)
            fit = _cast(search, b, clarity * onset / _STEADY_WEIGHT, level, ballot)
            fits += clarity**2 * search.wavenumbers[b] * fit
            fit_weights += clarity**2 * search.wavenumbers[b]
    return fits, fit_weights


@nonallocating
def _leading_phases(covariances: Array, b: int, power: float, vector: Array, image: Array) -> float:
    """Turn `vector` into the top eigenvector's phasors; returns its share of the power."""
    norm = np.sqrt(inner(vector, vector).real)
    for _ in range(2):
        for j in range(len(vector)):
            image[j] = vector[j] * (1 / norm / power)
            vector[j] = covariances[j, j, b].real * image[j]
            for i in range(j):
                vector[i] += covariances[i, j, b] * image[j]
                vector[j] += np.conj(covariances[i, j, b]) * image[i]
        norm = np.sqrt(inner(vector, vector).real)
    if norm > _DOMINANCE:
        for j in range(len(vector)):
            vector[j] *= 1 / np.sqrt(abs2(vector[j]) + 1e-30)
    return float(norm)


@nonallocating
def _cast(search: Search, b: int, weight: float, power: float, ballot: Ballot) -> float:
    """Vote for the plane wave that best fits the phasors, and return that fit."""
    direction, votes, is_aliased = ballot.direction, ballot.votes, 0 < search.n_unaliased <= b
    point = best_point(search, b, ballot.phasors, ballot.prior[: N_CELLS * is_aliased], ballot.scan)
    misfit = refine(search, b, point, ballot.phasors, direction)
    length = np.sqrt(direction[0] ** 2 + direction[1] ** 2 + direction[2] ** 2)
    sensitivity = search.wavenumbers[b] * search.radius
    # A direction longer than 1 is a wave too slow to be sound.
    excess = max(length - 1, 0.0) * sensitivity
    if excess <= 0.1 * sensitivity + 0.15:
        place, sharpness, elevation = locate(search, direction, length)
        position = place % 1 * N_CELLS
        cell = min(int(position), N_CELLS - 1)
        weight *= (
            sharpness * np.exp(-misfit / _MISFIT_RAD2) * (ballot.prior[cell] if is_aliased else 1)
        )
        ballot.cells[b], ballot.weights[b] = cell, weight * sensitivity**2
        weight *= search.weights[b]
        if not is_aliased:
            votes.support[cell] += weight
        votes.weights[cell] += weight * (1 + cell - position)
        votes.weights[(cell + 1) % N_CELLS] += weight * (position - cell)
        votes.squares[cell] += weight * weight
        votes.powers[cell] += power
        ballot.elevations[b] = min(int((elevation / np.pi + 0.5) * N_ELEVATIONS), N_ELEVATIONS - 1)
    return float(np.exp(-misfit - excess**2))


@nonallocating
def open_ballot(ballot: Ballot, support: Array) -> None:
    strongest, votes = 1e-300, ballot.votes
    for cell in range(N_CELLS):
        strongest = max(strongest, support[cell])
    for cell in range(N_CELLS):
        ballot.prior[cell] = min(1.0, support[cell] / (_FULL_SUPPORT * strongest))
        votes.weights[cell] = votes.squares[cell] = votes.powers[cell] = votes.support[cell] = 0
    for b in range(len(ballot.elevations)):
        ballot.elevations[b] = -1


@nonallocating
def smooth(votes: Array, gain: float, bell: Array, out: Array) -> None:
    """Convolve round the circle."""
    for cell in range(N_CELLS):
        out[cell] = 0
    for cell in range(N_CELLS):
        if votes[cell]:
            target = (cell - len(bell) // 2) % N_CELLS
            for k in range(len(bell)):
                out[target] += gain * votes[cell] * bell[k]
                target = target + 1 if target < N_CELLS - 1 else 0


@nonallocating
def accumulate(sums: Array, forgetting: float, new: Array) -> None:
    for cell in range(N_CELLS):  # Denormal numbers are slow.
        sums[cell] = (sums[cell] * forgetting if sums[cell] > 1e-280 else 0.0) + new[cell]


@nonallocating
def find_peaks(
    histogram: Histogram, search: Search, is_count_known: bool, places: Array, heights: Array
) -> int:
    """The peaks, highest first, that stand out from scattered votes and are no aliases."""
    background, usual_support = _background(histogram.weights), _background(histogram.support)
    count, least = 0, 0.0
    for k in range(highest_peaks(histogram.weights, False, len(places), places, heights)):
        cell = cell_of(places[k])
        scatter = np.sqrt(histogram.squares[cell])
        # Once one source is certain, the others that the user vouches for need less proof.
        is_vouched = is_count_known and count > 0
        chance = 1.5 * scatter if is_vouched else 2 * background + 3.5 * scatter
        is_source = heights[k] > max(least, chance)
        if search.n_unaliased:
            needed = max((1.0 if is_vouched else 1.5) * usual_support, _LEAST_SUPPORT * heights[k])
            is_source &= histogram.support[cell] > needed
        for other in range(count):
            is_source &= abs(wrapped(places[k] - places[other])) > search.resolution
        if is_source:
            places[count], heights[count] = places[k], heights[k]
            least = heights[0] * (LEAST_SHARE_IF_GIVEN if is_count_known else LEAST_SHARE)
            count += 1
    return count


@nonallocating
def _background(values: Array) -> float:
    """The mean without the peaks."""
    mean = background = 0.0
    for cell in range(N_CELLS):
        mean += values[cell] / N_CELLS
    for cell in range(N_CELLS):
        background += min(values[cell], mean) / N_CELLS
    return background
