"""How strongly each cell differs from the background, and the noise that this is measured in."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.video._bands import CHUNK_ROWS
from driftspan.video._grid import ON, repeat_edges

f32 = np.float32

# Noise is taken to be at least so many grey levels, plus this share of the brightness.
LUMA_FLOOR, LUMA_SHARE = 1.5, 0.026
_CHROMA_FLOOR, _CHROMA_SHARE = 1.0, 0.01
_CHROMA_WEIGHT = 1.15
_THRESHOLD_Z = 4.3
# Evidence is capped before smoothing, so that one wild cell cannot make an object.
_CAP_Z = 8.0
# A cell within these ratios of the background's brightness may just be lit differently.
_SHADOW_RATIO, _GLOW_RATIO, _RATIO_MARGIN = 0.45, 1.1, 0.15
_SHADOW_Z = 1.7
# The gradients explain a shift only to first order; this share of it remains as error.
_SHAKE_ERROR = 0.3
# Cells from this level up may hold the fringe of an object, and are hardly learnt.
_FRINGE = 85
_COVERED_WEIGHT, _COVERED_NOISE_WEIGHT = 0.04, 0.05
_LEARNING_CLIP_Z, _NOISE_CLIP_Z = 3.0, 4.0


class Comparison(NamedTuple):
    """Planes that set a frame against its background. A "z" is in deviations of a cell's noise."""

    ratio: Array  # of the brightnesses
    contrast: Array  # the background's brightness, in deviations
    luma_z: Array
    chroma_z: Array
    luma_unit: Array  # the deviation, in grey levels
    chroma_error: Array  # in grey levels


@nonallocating
def compare(
    cells: Array,
    expected: Array,
    noise: Array,
    leniency: float,
    out: Comparison,
    stride: int,
    first: int,
    last: int,
) -> None:
    """Fill the planes of `out` for some rows. The noise is multiplied by `leniency`."""
    middle, final, widening = len(cells) // 2, len(cells) - 1, f32(leniency)
    for row in range(first, last, CHUNK_ROWS):
        at = (row + 1) * stride
        blue, green, red = cells[0, at:], cells[middle, at:], cells[final, at:]
        blue0, green0, red0 = expected[0, at:], expected[middle, at:], expected[final, at:]
        luma_noise, chroma_noise = noise[0, at:], noise[1, at:]
        ratios, contrast, units = out.ratio[at:], out.contrast[at:], out.luma_unit[at:]
        luma_z, chroma_z, errors = out.luma_z[at:], out.chroma_z[at:], out.chroma_error[at:]
        for i in range(min(CHUNK_ROWS, last - row) * stride):
            luma = (blue[i] + red[i]) * f32(0.25) + green[i] * f32(0.5)
            luma0 = (blue0[i] + red0[i]) * f32(0.25) + green0[i] * f32(0.5)
            ratio = (luma + f32(4)) / (luma0 + f32(4))
            # A shadow dims a surface's colour along with its brightness.
            dimming = min(ratio, f32(1))
            u = blue[i] - luma - dimming * (blue0[i] - luma0)
            v = red[i] - luma - dimming * (red0[i] - luma0)
            error = np.sqrt(u * u + v * v)
            unit = widening * max(luma_noise[i], f32(LUMA_FLOOR) + f32(LUMA_SHARE) * luma0)
            colour_unit = widening * max(
                chroma_noise[i], f32(_CHROMA_FLOOR) + f32(_CHROMA_SHARE) * luma0
            ) + f32(0.01) * max(luma0 - luma, f32(0))
            inverse = f32(1) / (unit * colour_unit)
            ratios[i] = ratio
            contrast[i] = luma0 * colour_unit * inverse
            units[i] = unit
            luma_z[i] = abs(luma - luma0) * colour_unit * inverse
            chroma_z[i] = error * unit * inverse
            errors[i] = error


@nonallocating
def weigh(
    comparison: Comparison,
    expected: Array,
    shake: float,
    stride: int,
    evidence: Array,
    changed: Array,
) -> None:
    """Turn a comparison into levels: `evidence` discounts shadows, and `changed` does not."""
    ratios, green = comparison.ratio, expected[len(expected) // 2]
    repeat_edges(ratios, stride)
    here, left, right = ratios[stride:], ratios[stride - 1 :], ratios[stride + 1 :]
    below, contrast = ratios[2 * stride :], comparison.contrast[stride:]
    luma_z, chroma_z = comparison.luma_z[stride:], comparison.chroma_z[stride:]
    west, east, south = green[stride - 1 :], green[stride + 1 :], green[2 * stride :]
    units, out, any_change = comparison.luma_unit[stride:], evidence[stride:], changed[stride:]
    slack, to_level = f32(_SHAKE_ERROR * shake), f32(ON / _THRESHOLD_Z)
    for i in range(len(ratios) - 2 * stride):
        ratio = here[i]
        # Under a shadow the ratio is flat. The smaller of the two sides ignores its outline.
        across = min(abs(ratio - left[i]), abs(ratio - right[i]))
        down = min(abs(ratio - ratios[i]), abs(ratio - below[i]))
        beyond = max(max(f32(_SHADOW_RATIO) - ratio, ratio - f32(_GLOW_RATIO)), f32(0))
        not_light = (across + down) * contrast[i] + beyond * f32(_CAP_Z / _RATIO_MARGIN)
        z = min(luma_z[i], f32(_SHADOW_Z) + not_light)
        squared = z * z + f32(_CHROMA_WEIGHT) * chroma_z[i] * chroma_z[i]
        blur = (abs(west[i] - east[i]) + abs(green[i] - south[i])) * slack
        variance = units[i] * units[i]
        z = np.sqrt(squared * variance / (variance + blur * blur))
        out[i] = np.int32(min(z, f32(_CAP_Z)) * to_level)
        any_change[i] = np.int32(min(luma_z[i], f32(_CAP_Z)) * to_level)
    repeat_edges(evidence, stride)


@nonallocating
def learn_noise(
    comparison: Comparison,
    level: Array,
    stillness: Array,
    rate: float,
    noise: Array,
    weights: Array,
    stride: int,
    first: int,
    last: int,
) -> None:
    """Update the noise in some rows, and set the weight with which each cell is learnt."""
    for row in range(first, last, CHUNK_ROWS):
        at = (row + 1) * stride
        luma_z, chroma_z = comparison.luma_z[at:], comparison.chroma_z[at:]
        ratios, units = comparison.ratio[at:], comparison.luma_unit[at:]
        errors, levels, still = comparison.chroma_error[at:], level[at:], stillness[at:]
        luma_noise, chroma_noise, out = noise[0, at:], noise[1, at:], weights[at:]
        for i in range(min(CHUNK_ROWS, last - row) * stride):
            # Restless cover may be leaves or water. Still cover is left for the review to judge.
            restless = f32(still[i] == 0)
            covered = levels[i] >= _FRINGE
            weight = restless * f32(_COVERED_WEIGHT) if covered else f32(1)
            step = f32(rate) * (restless * f32(_COVERED_NOISE_WEIGHT) if covered else f32(1))
            clip = f32(_LEARNING_CLIP_Z)
            out[i] = weight * clip / max(max(luma_z[i], chroma_z[i]), clip)
            change = f32(1.25) * min(luma_z[i], f32(_NOISE_CLIP_Z)) * units[i] - luma_noise[i]
            # Noise falls faster than it rises, and darkening, often a shadow, counts for less.
            rising = f32(0.5) if ratios[i] < f32(1) else f32(1)
            luma_noise[i] += step * change * (f32(1.5) if change < f32(0) else rising)
            error = errors[i] * f32(_NOISE_CLIP_Z) / max(chroma_z[i], f32(_NOISE_CLIP_Z))
            # The floors keep noise-free video from decaying into slow subnormal numbers.
            luma_noise[i] = max(luma_noise[i], f32(0.01))
            chroma_noise[i] = max(chroma_noise[i] + step * (error - chroma_noise[i]), f32(0.01))
