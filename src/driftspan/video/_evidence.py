"""How strongly each cell differs from the background, and the noise that this is measured in."""

from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.video._bands import CHUNK_ROWS, Band
from driftspan.video._grid import ON, Planes, repeat_edges

f32 = np.float32

# Noise is taken to be at least so many grey levels, plus this share of the brightness.
LUMA_FLOOR, LUMA_SHARE = 1.5, 0.026
# A thermal picture's brightness has no zero to take a share from.
THERMAL_FLOOR = 3.0
_CHROMA_FLOOR, _CHROMA_SHARE = 0.9, 0.01
# Codecs and clipped channels misrender strong colours by about this share.
_SATURATION_SHARE = 0.1
# A shadow has the colour of the sky, to this share of the light that it takes away.
_SHADOW_TINT = 0.01
_CHROMA_WEIGHT = 0.9
_THRESHOLD_Z = 4.7
# Evidence is capped before smoothing, so that one wild cell cannot make an object.
_CAP_Z = 7.3
STRENGTH_PER_Z = 4
# A cell within these ratios of the background's brightness may just be lit differently.
_SHADOW_RATIO, _GLOW_RATIO, _RATIO_MARGIN = 0.45, 1.1, 0.18
_SHADOW_Z = 1.9
# The gradients explain a shift only to first order; this share of it remains as error.
_SHAKE_ERROR = 0.3
# Cells from this level up may hold the fringe of an object, and are hardly learnt.
_FRINGE = 85
_COVERED_WEIGHT, _COVERED_NOISE_WEIGHT = 0.04, 0.05
# Noise falls faster than it rises, and darkening, often a shadow, counts for less.
_FALL, _DARKENING_RISE = 1.5, 0.5
_LEARNING_CLIP_Z, _NOISE_CLIP_Z = 3.0, 2.5
# Differences are clipped before pooling, so that raindrops and glints count for little.
_POOLING_CLIP_Z = 3.3
# Pooling shrinks independent noise to a fifth, and noise that is alike nearby not at all.
_LEAST_POOLED_NOISE, STARTING_POOLED_NOISE = 0.25, 0.5
# Pooling is left out near a level this high.
_PLAIN = 155
# The least noise stands for errors that neighbours share, which pooling hardly lessens.
_POOLED_FLOOR_SHARE = 0.9
# Slower than the rest, since a faint object that is missed looks just like such noise.
_POOLED_RATE = 0.2
# Pooled noise is nearly Gaussian, so an object may extend down to this many deviations of it.
_POOLED_EDGE_Z, _POOLED_LEVELS_PER_Z = 3.5, 18.0


class Comparison(NamedTuple):
    """Planes that set a frame against its background. A "z" is in deviations of a cell's noise."""

    ratio: Array  # of the brightnesses
    contrast: Array  # the background's brightness, in deviations
    luma_z: Array
    chroma_z: Array
    luma_unit: Array  # the deviation, in grey levels
    chroma_error: Array  # in grey levels
    pooled_z: Array  # the signed luma z, averaged over the cells around
    half_pooled: Array  # scratch space


class Levels(NamedTuple):
    """A comparison as planes of bytes."""

    evidence: Array  # of an object; it reaches ON at the threshold, and discounts shadows
    changed: Array  # the same for any change of brightness
    strength: Array  # the difference, in steps of 1 / STRENGTH_PER_Z deviations


class Judging(NamedTuple):
    """How one frame is judged."""

    widening: float  # multiplies the noise
    luma_floor: float  # LUMA_FLOOR, or less in a dim picture
    luma_share: float
    shake: float  # in cells
    sensitivity: float
    has_shadows: bool


@nonallocating
def compare(planes: Planes, noise: Array, judging: Judging, out: Comparison, band: Band) -> None:
    """Fill the planes of `out`, but for the pooled ones, in some rows."""
    cells, expected, stride = planes.cells, planes.expected, planes.stride
    middle, final = len(cells) // 2, len(cells) - 1
    widening, floor = f32(judging.widening), f32(judging.luma_floor)
    share = f32(judging.luma_share)
    for row in range(band.first, band.last, CHUNK_ROWS):
        at = (row + 1) * stride
        blue, green, red = cells[0, at:], cells[middle, at:], cells[final, at:]
        blue0, green0, red0 = expected[0, at:], expected[middle, at:], expected[final, at:]
        luma_noise, chroma_noise = noise[0, at:], noise[1, at:]
        ratios, contrast, units = out.ratio[at:], out.contrast[at:], out.luma_unit[at:]
        luma_z, chroma_z, errors = out.luma_z[at:], out.chroma_z[at:], out.chroma_error[at:]
        for i in range(min(CHUNK_ROWS, band.last - row) * stride):
            luma = (blue[i] + red[i]) * f32(0.25) + green[i] * f32(0.5)
            luma0 = (blue0[i] + red0[i]) * f32(0.25) + green0[i] * f32(0.5)
            ratio = (luma + f32(4)) / (luma0 + f32(4))
            # A shadow dims a surface's colour along with its brightness.
            dimming, u0, v0 = min(ratio, f32(1)), blue0[i] - luma0, red0[i] - luma0
            u, v = blue[i] - luma - dimming * u0, red[i] - luma - dimming * v0
            error = np.sqrt(u * u + v * v)
            unit = widening * max(luma_noise[i], least_noise(luma0, floor, share))
            least = f32(_CHROMA_FLOOR) + f32(_CHROMA_SHARE) * luma0
            least += f32(_SATURATION_SHARE) * max(abs(u0), abs(v0))
            darkening = f32(_SHADOW_TINT) * max(luma0 - luma, f32(0))
            colour_unit = widening * max(chroma_noise[i], least) + darkening
            inverse = f32(1) / (unit * colour_unit)
            ratios[i] = ratio
            contrast[i] = luma0 * colour_unit * inverse
            units[i] = unit
            luma_z[i] = abs(luma - luma0) * colour_unit * inverse
            chroma_z[i] = error * unit * inverse
            errors[i] = error


@nonallocating
def least_noise(luma: Any, floor: Any, share: Any) -> Any:
    """The deviation assumed at this brightness, however calm a cell has been."""
    return f32(floor) + f32(share) * min(luma, f32(255))


@nonallocating
def weigh(planes: Planes, comparison: Comparison, judging: Judging, levels: Levels) -> None:
    """Turn a comparison into levels, cell by cell."""
    stride, ratios = planes.stride, comparison.ratio
    green = planes.expected[len(planes.expected) // 2]
    repeat_edges(ratios, stride)
    here, left, right = ratios[stride:], ratios[stride - 1 :], ratios[stride + 1 :]
    below, contrast = ratios[2 * stride :], comparison.contrast[stride:]
    luma_z, chroma_z = comparison.luma_z[stride:], comparison.chroma_z[stride:]
    west, east, south = green[stride - 1 :], green[stride + 1 :], green[2 * stride :]
    units, out = comparison.luma_unit[stride:], levels.evidence[stride:]
    any_change, strength = levels.changed[stride:], levels.strength[stride:]
    slack, to_level = f32(_SHAKE_ERROR * judging.shake), f32(ON / _THRESHOLD_Z)
    gain, shadow_z = f32(judging.sensitivity), f32(_SHADOW_Z if judging.has_shadows else 1e9)
    for i in range(len(ratios) - 2 * stride):
        ratio = here[i]
        # Under a shadow the ratio is flat. The smaller of the two sides ignores its outline.
        across = min(abs(ratio - left[i]), abs(ratio - right[i]))
        down = min(abs(ratio - ratios[i]), abs(ratio - below[i]))
        beyond = max(max(f32(_SHADOW_RATIO) - ratio, ratio - f32(_GLOW_RATIO)), f32(0))
        texture = (across + down) * contrast[i]
        not_light = texture + beyond * f32(_CAP_Z / _RATIO_MARGIN)
        z = min(luma_z[i], shadow_z + not_light)
        squared = z * z + f32(_CHROMA_WEIGHT) * chroma_z[i] * chroma_z[i]
        blur = (abs(west[i] - east[i]) + abs(green[i] - south[i])) * slack
        variance = units[i] * units[i]
        z = gain * np.sqrt(squared * variance / (variance + blur * blur))
        out[i] = np.int32(min(z, f32(_CAP_Z)) * to_level)
        any_change[i] = np.int32(min(gain * luma_z[i], f32(_CAP_Z)) * to_level)
        z = gain * max(luma_z[i], chroma_z[i])
        strength[i] = np.int32(min(z * f32(STRENGTH_PER_Z), f32(255)))
    repeat_edges(levels.evidence, stride)
    repeat_edges(levels.strength, stride)


@nonallocating
def pool(
    planes: Planes, comparison: Comparison, pooled_noise: Array, judging: Judging, peak: Array
) -> None:
    """Raise the level where the cells around differ in one direction by more than their noise does.

    Noise that hides an object in each cell averages out over 7 × 7 of them. Beside an object
    that is plain without that, as `peak` says, pooling would only add a halo.
    """
    stride, pooled, spare = planes.stride, comparison.pooled_z, comparison.half_pooled
    level = planes.level
    ratios, luma_z, units = comparison.ratio, comparison.luma_z, comparison.luma_unit
    for i in range(len(pooled)):
        z = min(luma_z[i], f32(_POOLING_CLIP_Z))
        pooled[i] = z if ratios[i] > f32(1) else -z
    for step in (1, 2):
        repeat_edges(pooled, stride)
        _smooth(pooled, min(step * stride, len(pooled) // 2), spare)
        _smooth(spare, step, pooled)
    green, floor = planes.expected[len(planes.expected) // 2], f32(judging.luma_floor)
    gain, to_level = f32(judging.sensitivity), f32(ON / _THRESHOLD_Z / _POOLED_FLOOR_SHARE)
    for i in range(len(pooled)):
        size = gain * abs(pooled[i])
        by_noise = f32(ON) + (size / pooled_noise[i] - f32(_POOLED_EDGE_Z)) * f32(
            _POOLED_LEVELS_PER_Z
        )
        by_floor = to_level * size * units[i] / least_noise(green[i], floor, judging.luma_share)
        pooled_level = min(min(by_noise, by_floor), f32(255) if peak[i] < _PLAIN else f32(0))
        level[i] = max(np.int32(level[i]), np.int32(pooled_level))


@nonallocating
def _smooth(plane: Array, step: int, out: Array) -> None:
    """Weights of 1, 2 and 1 on cells that lie `step` apart."""
    here, after, target = plane[step:], plane[2 * step :], out[step:]
    for i in range(len(after)):
        target[i] = (plane[i] + after[i]) * f32(0.25) + here[i] * f32(0.5)
    tail, end = plane[len(here) :], out[len(here) :]
    for i in range(step):
        out[i], end[i] = plane[i], tail[i]


@nonallocating
def learn_pooled_noise(pooled_z: Array, level: Array, rate: float, pooled_noise: Array) -> None:
    """Update the deviation of the pooled z, outside the mask."""
    for i in range(len(level)):
        step = f32(_POOLED_RATE * rate) * (f32(_COVERED_NOISE_WEIGHT) if level[i] >= ON else f32(1))
        size = f32(1.25) * min(abs(pooled_z[i]), f32(3) * pooled_noise[i])
        learnt = pooled_noise[i] + step * (size - pooled_noise[i])
        pooled_noise[i] = max(learnt, f32(_LEAST_POOLED_NOISE))


@nonallocating
def learn_noise(
    planes: Planes, comparison: Comparison, stillness: Array, rate: float, noise: Array, band: Band
) -> None:
    """Update the noise in some rows, and set the weight with which each cell is learnt."""
    stride = planes.stride
    for row in range(band.first, band.last, CHUNK_ROWS):
        at = (row + 1) * stride
        luma_z, chroma_z = comparison.luma_z[at:], comparison.chroma_z[at:]
        ratios, units = comparison.ratio[at:], comparison.luma_unit[at:]
        errors, levels, still = comparison.chroma_error[at:], planes.level[at:], stillness[at:]
        luma_noise, chroma_noise, out = noise[0, at:], noise[1, at:], planes.weights[at:]
        nearby = planes.nearby[at:]
        for i in range(min(CHUNK_ROWS, band.last - row) * stride):
            # Restless cover may be leaves or water. Still cover is left for the review to judge.
            restless = f32(still[i] == 0)
            covered = levels[i] >= _FRINGE
            weight = restless * f32(_COVERED_WEIGHT) if covered else f32(1)
            is_near = covered | (nearby[i] >= ON)
            step = f32(rate) * (restless * f32(_COVERED_NOISE_WEIGHT) if is_near else f32(1))
            clip = f32(_LEARNING_CLIP_Z)
            out[i] = weight * clip / max(max(luma_z[i], chroma_z[i]), clip)
            change = f32(1.25) * min(luma_z[i], f32(_NOISE_CLIP_Z)) * units[i] - luma_noise[i]
            rising = f32(_DARKENING_RISE) if ratios[i] < f32(1) else f32(1)
            luma_noise[i] += step * change * (f32(_FALL) if change < f32(0) else rising)
            error = errors[i] * f32(_NOISE_CLIP_Z) / max(chroma_z[i], f32(_NOISE_CLIP_Z))
            # The floors keep noise-free video from decaying into slow subnormal numbers.
            luma_noise[i] = max(luma_noise[i], f32(0.01))
            chroma_noise[i] = max(chroma_noise[i] + step * (error - chroma_noise[i]), f32(0.01))
