"""The arithmetic of the low-rank background.

The basis is the mean image, a constant, the mean's two gradients, and two learnt images.
Coefficients come in the order offset, shift across, shift down, the two learnt images, and then
each channel's gain less 1.
"""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.linalg import cholesky
from driftspan.kernels.robust import Regression, new_regression, regress
from driftspan.kernels.wide import combine, weighted_gram
from driftspan.state import snapshot_part
from driftspan.video._bands import CHUNK_ROWS, Band
from driftspan.video._blobs import find_runs
from driftspan.video._evidence import LUMA_FLOOR, LUMA_SHARE, Comparison, least_noise
from driftspan.video._grid import ON, Planes

f32 = np.float32

OFFSET, ACROSS, DOWN, FIRST, SECOND, GAIN = range(6)
# Prior precisions, which settle what a flat picture leaves open.
PRIORS = (0.025, 1.5, 1.5, 0.15, 0.15, 15.0)
_PROBE_NOISE = 0.42
_STARTING_CUT, _STARTING_SHARE = 1.5, 0.4
# In a frame that fits, this share of the probes is this close. It is under half, so that a large
# object does not pass for a bad fit and hide itself.
_AGREEING_SHARE, _AGREEING_ERROR = 0.4, 0.35
_MISFIT_STEP, _WORST_MISFIT = 1.1, 100.0
_CLIPPING_MARGIN = 2
# Coefficients of the learnt images below about this many grey levels are mostly noise.
_QUIET_ENERGY = 8.0
# Beyond this energy the picture is in another light, and corrections go to the learnt images.
_OTHER_LIGHT_ENERGY = 25.0
_WIDEST_SPREAD = 5
_RETURN_Z = 3.0
NO_VALUE = -1e4

# The running second moments of the two learnt images' coefficients.
ENERGY = np.dtype([(name, np.float64) for name in ("first", "mixed", "second")])


@snapshot_part
class Basis(NamedTuple):
    """The background, and how the last learnt frame showed it."""

    images: Array  # (3, n_channels, size): the mean, and the two learnt images
    former: Array  # what the mean showed before an object joined it, or NO_VALUE
    coefficients: Array
    level: Array
    white: float  # the level at which the camera clips


class Outlook(NamedTuple):
    """What the fit says of a frame as a whole."""

    misfit: float  # how many times wider than the noise its errors are, from 1 up
    brightness: float  # against the mean image's


class ProbeSystem(NamedTuple):
    """The regression of a frame on the basis, at the probes and in units of their noise."""

    design: Array  # (rank, n_probes)
    priors: Array
    coefficients: Array
    ones: Array
    factor: Array  # L, where L Lᵀ = design designᵀ + diag(priors)
    inverse: Array  # L⁻¹
    normalised: Array  # L⁻¹ design
    normalised_prior: Array


def new_probe_system(n_channels: int, n_probes: int) -> tuple[ProbeSystem, Regression]:
    """Allocate what `fit_probes` works in."""
    rank = GAIN + n_channels
    system = ProbeSystem(
        design=np.zeros((rank, n_probes), f32),
        priors=np.array([*PRIORS[:GAIN], *[PRIORS[GAIN]] * n_channels]),
        coefficients=np.zeros(rank),
        ones=np.ones(n_probes, f32),
        factor=np.zeros((rank, rank)),
        inverse=np.zeros((rank, rank)),
        normalised=np.zeros((rank, n_probes), f32),
        normalised_prior=np.zeros((rank, rank)),
    )
    return system, new_regression(system.normalised, system.normalised_prior)


@nonallocating
def fit_probes(
    planes: Planes, basis: Basis, noise: Array, probes: Array, system: ProbeSystem, fit: Regression
) -> tuple[float, float]:
    """Fit a frame on a few cells outside the last mask, into `system.coefficients`.

    Returns the fields of an `Outlook`.
    """
    cells, stride, images, level = planes.cells, planes.stride, basis.images, basis.level
    design, values = system.design, fit.values
    rank, n_channels, n_covered = len(design), len(cells), 0
    for j in range(len(probes)):
        n_covered += level[probes[j]] >= ON
    trust_mask = 4 * n_covered < 3 * len(probes)
    channel = 0
    for j in range(len(probes)):
        i = np.uint64(probes[j])
        one, row = np.uint64(1), np.uint64(stride)
        value, mean = cells[channel, i], images[0, channel, i]
        weight = f32(1) / (noise[0, i] + least_noise(abs(mean), LUMA_FLOOR, LUMA_SHARE))
        design[OFFSET, j] = weight
        design[ACROSS, j] = weight * (images[0, channel, i + one] - images[0, channel, i - one])
        design[DOWN, j] = weight * (images[0, channel, i + row] - images[0, channel, i - row])
        design[FIRST, j] = weight * images[1, channel, i]
        design[SECOND, j] = weight * images[2, channel, i]
        design[GAIN + channel, j] = weight * mean
        is_clipped = value > basis.white - _CLIPPING_MARGIN
        usable = not is_clipped and not (trust_mask and level[i] >= ON)
        values[j] = weight * (value - mean) if usable else np.nan
        channel = channel + 1 if channel + 1 < n_channels else 0
    # Least squares on all probes could be dragged beyond repair by a new object. So start from
    # those that the last coefficients still explain, unless they are few: the light has changed.
    combine(basis.coefficients, design, fit.fitted)
    n_kept = n_usable = 0
    for j in range(len(probes)):
        n_kept += abs(values[j] - fit.fitted[j]) <= f32(_STARTING_CUT)
        n_usable += values[j] == values[j]
    cut = f32(_STARTING_CUT if n_kept >= _STARTING_SHARE * n_usable else np.inf)
    for j in range(len(probes)):
        fit.dropped[j] = not abs(values[j] - fit.fitted[j]) <= cut
    _normalise(system, fit.filled)
    regress(system.normalised, system.normalised_prior, _PROBE_NOISE, fit)
    for k in range(rank):
        system.coefficients[k] = 0
        for m in range(k, rank):
            system.coefficients[k] += fit.coefficients[m] * system.inverse[m, k]
    lit = unlit = f32(1)
    for j in range(len(probes)):
        mean = f32(0)
        for channel in range(n_channels):
            mean += design[GAIN + channel, j]
        lit += mean + fit.fitted[j]
        unlit += mean
    return _misfit(fit, n_usable), float(lit / unlit)


@nonallocating
def _misfit(fit: Regression, n_usable: int) -> float:
    """How far the noise must be widened until a good share of the probes agree with the fit."""
    misfit, values, fitted = 1.0, fit.values, fit.fitted
    while misfit < _WORST_MISFIT:
        limit, n_within = f32(_AGREEING_ERROR * misfit), 0
        for j in range(len(values)):
            n_within += abs(values[j] - fitted[j]) <= limit
        if n_within >= _AGREEING_SHARE * n_usable:
            break
        misfit *= _MISFIT_STEP
    return misfit


@nonallocating
def _normalise(system: ProbeSystem, scratch: Array) -> None:
    """Change the basis to one in which the fit of all the probes is a projection."""
    factor, inverse, rank = system.factor, system.inverse, len(system.priors)
    weighted_gram(system.design, system.ones, factor, scratch)
    for k in range(rank):
        factor[k, k] += system.priors[k]
    cholesky(factor)
    for k in range(rank):
        for m in range(k + 1):
            total = 1.0 if k == m else 0.0
            for j in range(m, k):
                total -= factor[k, j] * inverse[j, m]
            inverse[k, m] = total / factor[k, k]
        combine(inverse[k, : k + 1], system.design, system.normalised[k])
        for m in range(k + 1):
            total = 0.0
            for j in range(m + 1):
                total += inverse[k, j] * system.priors[j] * inverse[m, j]
            system.normalised_prior[k, m] = total


@nonallocating
def predict(basis: Basis, coefficients: Array, expected: Array, stride: int, band: Band) -> None:
    """Combine the basis in some rows, clipped as a camera would clip it."""
    images, white, (first, last) = basis.images, f32(basis.white), band
    offset, across, down = f32(coefficients[OFFSET]), coefficients[ACROSS], coefficients[DOWN]
    first_share, second_share = f32(coefficients[FIRST]), f32(coefficients[SECOND])
    for row in range(first, last, CHUNK_ROWS):
        at = (row + 1) * stride
        for channel in range(len(expected)):
            mean, gain = images[0, channel], f32(1 + coefficients[GAIN + channel])
            here, left, right = mean[at:], mean[at - 1 :], mean[at + 1 :]
            above, below, out = mean[at - stride :], mean[at + stride :], expected[channel, at:]
            one, two = images[1, channel, at:], images[2, channel, at:]
            for i in range(min(CHUNK_ROWS, last - row) * stride):
                shake = f32(across) * (right[i] - left[i]) + f32(down) * (below[i] - above[i])
                light = gain * here[i] + offset + first_share * one[i] + second_share * two[i]
                out[i] = min(max(light + shake, f32(0)), white)


@nonallocating
def learning_steps(coefficients: Array, rate: float, energy: Array, steps: Array) -> None:
    """Recursive least squares for the three images, with one small matrix for all cells."""
    a, b = coefficients[FIRST], coefficients[SECOND]
    moments = energy[0]
    moments.first += rate * (a * a - moments.first)
    moments.mixed += rate * (a * b - moments.mixed)
    moments.second += rate * (b * b - moments.second)
    aa, ab, bb = moments.first + _QUIET_ENERGY, moments.mixed, moments.second + _QUIET_ENERGY
    scale = rate / (aa * bb - ab * ab)
    steps[0] = rate / max(1.0, 1 + coefficients[(GAIN + len(coefficients)) // 2])
    steps[1], steps[2] = scale * (bb * a - ab * b), scale * (aa * b - ab * a)


@nonallocating
def learn_images(planes: Planes, steps: Array, images: Array, band: Band) -> None:
    """Move the mean and the learnt images along the weighted residual, in some rows."""
    cells, expected, weights, stride = planes.cells, planes.expected, planes.weights, planes.stride
    first, last = band
    mean_step, first_step, second_step = f32(steps[0]), f32(steps[1]), f32(steps[2])
    for row in range(first, last, CHUNK_ROWS):
        at = (row + 1) * stride
        for channel in range(len(cells)):
            seen, known, weight = cells[channel, at:], expected[channel, at:], weights[at:]
            mean, one = images[0, channel, at:], images[1, channel, at:]
            two = images[2, channel, at:]
            for i in range(min(CHUNK_ROWS, last - row) * stride):
                error = (seen[i] - known[i]) * weight[i]
                mean[i] += mean_step * error
                one[i] += first_step * error
                two[i] += second_step * error


@nonallocating
def insert_sorted(planes: Planes, basis: Basis, count: int, ranked: Array) -> None:
    """Add a frame, in the mean's light, to the `count` sorted ones; the mean is their median."""
    cells, expected, mean, white = planes.cells, planes.expected, basis.images[0], f32(basis.white)
    for channel in range(len(cells)):
        seen, known, middle = cells[channel], expected[channel], mean[channel]
        undo = f32(1 / max(0.25, 1 + basis.coefficients[GAIN + channel]))
        newest = ranked[count, channel]
        for i in range(len(seen)):
            value = middle[i] + (seen[i] - known[i]) * undo
            newest[i] = np.int32(min(max(value, f32(0)), white) + f32(0.5))
        for rank in range(count):
            older = ranked[rank, channel]
            for i in range(len(seen)):
                older[i], newest[i] = min(older[i], newest[i]), max(older[i], newest[i])
        # Of two middle values, keep to the nearer: their average may never have been seen.
        low, high = ranked[count // 2, channel], ranked[(count + 1) // 2, channel]
        for i in range(len(seen)):
            middle[i] = min(max(middle[i], f32(low[i])), f32(high[i]))


@nonallocating
def noise_from_quartiles(ranked: Array, count: int, noise: Array) -> None:
    """Estimate noise from the narrower side of the median, since objects widen only one."""
    luma, chroma, share = noise[0], noise[1], f32(1 / ranked.shape[1])
    for i in range(len(luma)):
        luma[i] = chroma[i] = 1
    for channel in range(ranked.shape[1]):
        low, middle = ranked[count // 4, channel], ranked[count // 2, channel]
        high = ranked[3 * count // 4, channel]
        for i in range(len(luma)):
            spread = share * min(f32(high[i]) - f32(middle[i]), f32(middle[i]) - f32(low[i]))
            # A wider spread is more likely a slow object than noise; true noise grows later.
            spread = min(spread, share * f32(_WIDEST_SPREAD))
            luma[i] += f32(1.5) * spread
            chroma[i] += f32(0.5) * spread


@nonallocating
def absorb(runs: Array, planes: Planes, units: Array, basis: Basis) -> None:
    """Make the background show these cells as they are now, and remember what it showed."""
    cells, expected = planes.cells, planes.expected
    images, former, coefficients = basis.images, basis.former, basis.coefficients
    a, b = coefficients[FIRST], coefficients[SECOND]
    share = 1 / (_OTHER_LIGHT_ENERGY + a * a + b * b)
    for run in range(len(runs)):
        for i in range(runs[run, 0], runs[run, 1]):
            differs = False
            for channel in range(len(cells)):
                differs |= abs(cells[channel, i] - expected[channel, i]) > _RETURN_Z * units[i]
            for channel in range(len(cells)):
                error = share * (cells[channel, i] - expected[channel, i])
                if differs:
                    former[channel, i] = images[0, channel, i]
                gain = max(0.25, 1 + coefficients[GAIN + channel])
                images[0, channel, i] += _OTHER_LIGHT_ENERGY / gain * error
                images[1, channel, i] += a * error
                images[2, channel, i] += b * error


@kernel
def restore(
    planes: Planes, comparison: Comparison, basis: Basis, candidates: Array, buffer: Array
) -> None:
    """Bring back the former background wherever it fits and the present one does not."""
    cells, expected = planes.cells, planes.expected
    mean, former, coefficients = basis.images[0], basis.former, basis.coefficients
    luma_z, chroma_z, remembered = comparison.luma_z, comparison.chroma_z, former[0]
    for i in range(len(candidates)):
        differs = max(luma_z[i], chroma_z[i]) > f32(_RETURN_Z)
        candidates[i] = ON if differs & (remembered[i] != f32(NO_VALUE)) else 0
    runs = find_runs(candidates, buffer)
    for run in range(len(runs)):
        for i in range(runs[run, 0], runs[run, 1]):
            present = past = 0.0
            for k in range(len(cells)):
                error, gain = cells[k, i] - expected[k, i], 1 + coefficients[GAIN + k]
                present = max(present, abs(error))
                past = max(past, abs(error - gain * (former[k, i] - mean[k, i])))
            if past < min(_RETURN_Z * comparison.luma_unit[i], present / 2):
                for k in range(len(cells)):
                    mean[k, i], former[k, i] = former[k, i], NO_VALUE
