"""From a plane of evidence to clean objects: smoothing, closing, and connected runs of cells."""

from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.video._evidence import STRENGTH_PER_Z, Levels
from driftspan.video._grid import ON, Planes, repeat_edges

# An object needs one cell this sure; its other cells need only reach ON.
_SURE = 170
_FILLED = 200
# The blur leaves less than this of a line one cell wide, and more of an object's corner.
_LONE, _CORNER = 108, 150
# The last mask's cells gain this many sixteenths of their level.
_FAVOUR = 3
# In rain, a region of fewer cells counts only if this share of it showed in the frame before.
_LARGEST_FLEETING, _LASTING_SHARE = 100, 0.5
# Steps, in cells, of the filters that find what is near an object, and what lies between its parts.
_NEARBY_STEP, _BRIDGE_STEP = 3, 4
# An object's outline runs where its difference falls to this share of that just inside,
# less so many deviations: faint objects keep their rim.
_EDGE_SHARE, _UNSURE_Z = 0.5, 6.0
# A cell that differs by this many deviations may be the core of a small object, or a sharp corner.
_SPECK_Z = 10
# A hole is filled if it is smaller than this share of the object around it.
_HOLE_SHARE = 0.2
_TOP_BITS, _ONE = np.uint64(0x8080808080808080), np.uint64(1)

# In cells. Right and bottom are exclusive, and the last two sum twice each cell's centre.
REGION = np.dtype(
    [(name, np.int64) for name in ("left", "top", "right", "bottom", "area", "twice_x", "twice_y")]
)


class Scratch(NamedTuple):
    """Planes of bytes whose content lasts for one call of a kernel."""

    mask: Array
    dilated: Array
    spare: Array  # the result of a separable filter's first pass


@nonallocating
def smooth(levels: Levels, speck_gain: int, scratch: Scratch, planes: Planes) -> int:
    """Set the level to the blurred evidence, and `scratch.mask` to the greatest strength nearby.

    Around a very strong cell, the blur is undone up to a factor of `speck_gain`; at 1 only
    corners are restored, and at 0 nothing. Returns the number of changed cells that stand alone, as
    those of rain and snow do.
    """
    evidence, level, stride, peak = levels.evidence, planes.level, planes.stride, scratch.mask
    _blur(evidence, stride, scratch.spare)
    _blur(scratch.spare, 1, level)
    spread(levels.strength, 1, stride, 0, scratch.spare, peak)
    gain, n_lone = np.uint16(speck_gain), np.int32(0)
    for i in range(len(level)):
        is_lone = (evidence[i] >= _LONE) & (level[i] <= np.uint8(evidence[i] >> 1) + np.uint8(8))
        n_lone = np.int32(n_lone + is_lone)
    strength, strong = levels.strength, np.uint8(_SPECK_Z * STRENGTH_PER_Z)
    for i in range(len(level) if speck_gain == 1 else 0):
        is_corner = (level[i] >= _LONE) & (evidence[i] >= _SURE) & (strength[i] >= strong)
        level[i] = max(level[i], np.uint8(_CORNER) if is_corner else np.uint8(0))
    for i in range(len(level) if speck_gain > 1 else 0):
        sharp = np.uint8(min(np.uint16(evidence[i]), np.uint16(gain * level[i])))
        level[i] = max(level[i], sharp if peak[i] >= strong else np.uint8(0))
    return int(n_lone)


@nonallocating
def favour(level_before: Array, level: Array) -> None:
    """Raise the level where the last frame had an object: it has probably not gone yet."""
    for i in range(len(level)):
        gain = np.uint16(16 + _FAVOUR) if level_before[i] >= ON else np.uint16(16)
        level[i] = min(np.uint16(np.uint16(level[i] * gain) >> np.uint16(4)), np.uint16(255))


@nonallocating
def close_and_trim(levels: Levels, has_rim: bool, scratch: Scratch, planes: Planes) -> None:
    """After `smooth`, close the level's gaps, and take the blurred rim off strong objects.

    There is a rim if cells are larger than pixels, so that an object covers some in part.
    """
    level, stride, watched, changed = planes.level, planes.stride, planes.watched, levels.changed
    spare, wide, peak, strength = scratch.spare, scratch.dilated, scratch.mask, levels.strength
    repeat_edges(level, stride)
    spread(level, 1, stride, 0, spare, level)
    spread(level, 1, stride, 255, spare, wide)
    # A cell that looks like shadow belongs to the object if the object lies on both its sides.
    spread(level, _BRIDGE_STEP, stride, 0, spare, level)
    spread(level, _BRIDGE_STEP, stride, 255, spare, level)
    spread(level, 1, stride, 255, spare, level)
    for i in range(len(level)):
        level[i] = max(wide[i], min(level[i], changed[i]))
    if not has_rim:
        for i in range(len(level)):
            level[i] &= watched[i]
        return
    repeat_edges(level, stride)
    spread(level, 1, stride, 255, spare, wide)
    scale, unsure = np.float32(ON / _EDGE_SHARE), np.float32(_UNSURE_Z * STRENGTH_PER_Z)
    for i in range(len(level)):
        share = scale * (np.float32(strength[i]) + unsure) / (np.float32(peak[i]) + np.float32(1))
        trimmed = np.uint8(np.int32(min(np.float32(level[i]), share)))
        level[i] = max(wide[i], trimmed) & watched[i]


@nonallocating
def mark_nearby(planes: Planes, spare: Array) -> None:
    """Set `planes.nearby`. The parts of an object that the mask misses lie near those it has."""
    spread(planes.level, 1, planes.stride, 0, spare, planes.nearby)
    spread(planes.nearby, _NEARBY_STEP, planes.stride, 0, spare, planes.nearby)


@nonallocating
def _blur(plane: Array, step: int, out: Array) -> None:
    here, after, target = plane[step:], plane[2 * step :], out[step:]
    for i in range(len(after)):
        target[i] = (plane[i] + after[i] + here[i] + here[i] + np.uint64(2)) >> np.uint64(2)


@nonallocating
def spread(plane: Array, step: int, stride: int, flip: int, spare: Array, out: Array) -> None:
    """The maximum over 3 × 3 cells that lie `step` apart, or with `flip` 255 the minimum."""
    size, bits, jump = len(plane), np.uint8(flip), step * stride
    _maximum_of_three(plane, min(jump, size // 2), bits, spare)
    _maximum_of_three(spare, step, bits, out)
    # The long loop ran over the ends of the rows; there, look only within the row.
    for start in range(0, size, stride):
        for column in range(min(step, stride)):
            i, j = start + column, start + stride - 1 - column
            reach = step if column + step < stride else 0
            out[i] = max(spare[i] ^ bits, spare[i + reach] ^ bits) ^ bits
            out[j] = max(spare[j] ^ bits, spare[j - reach] ^ bits) ^ bits


@nonallocating
def _maximum_of_three(plane: Array, step: int, bits: np.uint8, out: Array) -> None:
    here, after, target = plane[step:], plane[2 * step :], out[step:]
    for i in range(len(after)):
        either = max(np.uint8(plane[i] ^ bits), np.uint8(after[i] ^ bits))
        target[i] = max(either, np.uint8(here[i] ^ bits)) ^ bits
    tail, before, end = plane[len(here) :], plane[len(after) :], out[len(here) :]
    for i in range(step):
        out[i] = max(np.uint8(plane[i] ^ bits), np.uint8(here[i] ^ bits)) ^ bits
        end[i] = max(np.uint8(tail[i] ^ bits), np.uint8(before[i] ^ bits)) ^ bits


@kernel
def find_runs(level: Array, buffer: Array) -> Array:
    """The (start, stop) of each stretch of cells at ON or above, as a view of `buffer`."""
    words = level[: len(level) // 8 * 8].view(np.uint64)
    count, previous = np.uint64(0), np.uint64(0)
    for word in range(len(words)):
        # ON is a byte's top bit, so eight cells that carry on as before are one comparison.
        if words[word] & _TOP_BITS != previous:
            count = _note_flips(level, 8 * word, 8, count, buffer)
            previous = _TOP_BITS if count & _ONE else np.uint64(0)
    count = _note_flips(level, 8 * len(words), len(level) % 8, count, buffer)
    return buffer[: np.int64(count)].reshape(-1, 2)


@nonallocating
def _note_flips(level: Array, start: int, length: int, count: Any, buffer: Array) -> Any:
    """Append where runs begin and end. Edges are too irregular to branch on."""
    before = count & _ONE
    for offset in range(length):
        i = np.uint64(start + offset)
        now = np.uint64(level[i] >= ON)
        buffer[count] = i
        count += now ^ before
        before = now
    return count


@kernel
def connect(runs: Array, stride: int) -> Array:
    """For each run, the index of the first run of its connected region."""
    root = np.arange(len(runs))
    oldest = 0
    for run in range(len(runs)):
        start, stop = runs[run, 0] - stride, runs[run, 1] - stride
        while runs[oldest, 1] <= start:
            oldest += 1
        other = oldest
        while other < run and runs[other, 0] < stop:
            a, b = other, run
            while root[a] != a:
                root[a] = root[root[a]]
                a = root[a]
            while root[b] != b:
                b = root[b]
            root[max(a, b)] = min(a, b)
            other += 1
    for run in range(len(runs)):
        root[run] = root[root[run]]
    return root


@kernel
def find_regions(
    level: Array, stride: int, min_cells: int, buffer: Array
) -> tuple[Array, Array, Array]:
    """The runs, their roots as from `connect`, and by root the area: 0 if small or faint."""
    runs = find_runs(level, buffer)
    root = connect(runs, stride)
    areas, sure = np.zeros(len(runs), np.int64), np.zeros(len(runs), np.bool_)
    for run in range(len(runs)):
        region = root[run]
        areas[region] += runs[run, 1] - runs[run, 0]
        if not sure[region]:
            for i in range(runs[run, 0], runs[run, 1]):
                sure[region] |= level[i] >= _SURE
    for region in range(len(runs)):
        if areas[region] < min_cells or not sure[region]:
            areas[region] = 0
    return runs, root, areas


@kernel
def drop_fleeting(runs: Array, root: Array, areas: Array, level_before: Array) -> None:
    """Set to 0 the area of each small region that was mostly not there in the frame before."""
    n_lasting = np.zeros(len(runs), np.int64)
    for run in range(len(runs)):
        if 0 < areas[root[run]] < _LARGEST_FLEETING:
            for i in range(runs[run, 0], runs[run, 1]):
                n_lasting[root[run]] += level_before[i] >= ON
    for region in range(len(runs)):
        if areas[region] < _LARGEST_FLEETING and n_lasting[region] < _LASTING_SHARE * areas[region]:
            areas[region] = 0


@kernel
def keep_objects(
    level: Array, runs: Array, root: Array, areas: Array, stride: int, buffer: Array
) -> tuple[Array, int]:
    """Erase the regions of area 0, and fill the holes of the rest.

    Returns the runs that remain, and the number of cells that they had before filling.
    """
    n_kept = 0
    for run in range(len(runs)):
        n_kept += areas[run]
        if areas[root[run]] == 0:
            for i in range(runs[run, 0], runs[run, 1]):
                level[i] = 0

    # The gaps between runs are runs too. All that touch the border connect to the first gap,
    # and the rest are holes.
    gaps = np.empty((len(runs) + 1, 2), buffer.dtype)
    gaps[0, 0], gaps[len(runs), 1] = 0, len(level)
    for run in range(len(runs)):
        gaps[run, 1], gaps[run + 1, 0] = runs[run, 0], runs[run, 1]
    gap_root, gap_areas = connect(gaps, stride), np.zeros(len(gaps), np.int64)
    for gap in range(len(gaps)):
        gap_areas[gap_root[gap]] += gaps[gap, 1] - gaps[gap, 0]
    for gap in range(len(gaps)):
        hole = gap_root[gap]
        if hole and gap_areas[hole] < _HOLE_SHARE * areas[root[hole - 1]]:
            for i in range(gaps[gap, 0], gaps[gap, 1]):
                level[i] = _FILLED
    return find_runs(level, buffer), n_kept


@kernel
def measure_regions(runs: Array, stride: int) -> Array:
    """A `REGION` record for each connected region."""
    root = connect(runs, stride)
    regions, index = np.zeros(len(runs), REGION), np.empty(len(runs), np.int64)
    count = 0
    for run in range(len(runs)):
        row = runs[run, 0] // stride
        left, right = runs[run, 0] - row * stride - 1, runs[run, 1] - row * stride - 1
        if root[run] == run:
            index[run] = count
            regions[count].left, regions[count].top = left, row - 1
            count += 1
        region = regions[index[root[run]]]
        region.left, region.right = min(region.left, left), max(region.right, right)
        region.bottom = row
        region.area += right - left
        region.twice_x += (right - left) * (left + right)
        region.twice_y += (right - left) * (2 * row - 1)
    return regions[:count]
