"""Regions that only look like objects: swaying leaves, and surfaces in another light."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.video._evidence import LUMA_FLOOR, LUMA_SHARE, least_noise
from driftspan.video._grid import Planes

f32 = np.float32

_SAMPLES = 32
_REACH = 3
# A cell is known to move if its learnt noise is this many times the floor.
_RESTLESS = 2.0
# A neighbour explains a cell if it leaves only this share of the cell's own difference.
_LEFT_OVER = 0.3
_EXPLAINED_SHARE = 0.7
# A region whose edges correlate with the background's by this much is the same surface.
_SAME_EDGES = 0.85

_TALLY = np.dtype(
    [
        ("to_next", np.int64),  # cells until the region's next sample
        ("n_explained", np.int64),
        ("n_unexplained", np.int64),
        ("seen", np.float64),  # the frame's squared gradients
        ("known", np.float64),  # the background's
        ("cross", np.float64),  # their products
    ]
)


@kernel
def drop_lookalikes(
    runs: Array, root: Array, areas: Array, planes: Planes, noise: Array, has_light: bool
) -> None:
    """Set to 0 the area of each region that is no object, judged on a sample of its cells."""
    cells, expected, stride = planes.cells, planes.expected, planes.stride
    tallies = np.zeros(len(runs), _TALLY)
    for run in range(len(runs)):
        region, tally = root[run], tallies[root[run]]
        if areas[region] == 0:
            continue
        i = runs[run, 0] + tally.to_next
        while i < runs[run, 1]:
            _add_edges(i, cells, expected, stride, tally)
            # Most regions are objects, and show it within a few samples.
            if tally.n_unexplained <= (1 - _EXPLAINED_SHARE) * _SAMPLES:
                is_explained = _is_displaced(i, cells, expected, noise, stride)
                tally.n_explained += is_explained
                tally.n_unexplained += not is_explained
            i += 1 + areas[region] // _SAMPLES
        tally.to_next = i - runs[run, 1]
    for region in range(len(runs)):
        tally = tallies[region]
        n_judged = tally.n_explained + tally.n_unexplained
        is_lit = has_light and tally.cross > _SAME_EDGES * np.sqrt(tally.seen * tally.known)
        if is_lit or tally.n_explained > _EXPLAINED_SHARE * n_judged:
            areas[region] = 0


@nonallocating
def _add_edges(i: int, cells: Array, expected: Array, stride: int, tally: Any) -> None:
    """Add to the products of the frame's and the background's relative gradients."""
    for step in (1, stride):
        a, b = i - step, i + step
        if a < stride or b >= cells.shape[1] - stride or a % stride == 0 or (b + 1) % stride == 0:
            continue
        for k in range(len(cells)):
            seen = (cells[k, b] - cells[k, a]) / (cells[k, b] + cells[k, a] + f32(20))
            known = (expected[k, b] - expected[k, a]) / (expected[k, b] + expected[k, a] + f32(20))
            tally.cross += seen * known
            tally.seen += seen * seen
            tally.known += known * known


@nonallocating
def _is_displaced(i: int, cells: Array, expected: Array, noise: Array, stride: int) -> bool:
    """Whether a cell shows a colour that restless background has close by."""
    row, column, green = i // stride, i % stride, len(cells) // 2
    own = f32(0)
    for channel in range(len(cells)):
        own = max(own, abs(cells[channel, i] - expected[channel, i]))
    is_restless = noise[i] > _RESTLESS * least_noise(expected[green, i], LUMA_FLOOR, LUMA_SHARE)
    for y in range(max(1, row - _REACH), min(len(noise) // stride - 1, row + _REACH + 1)):
        for x in range(max(1, column - _REACH), min(stride - 1, column + _REACH + 1)):
            j = np.uint64(y * stride + x)
            floor = least_noise(expected[green, j], LUMA_FLOOR, LUMA_SHARE)
            if is_restless or noise[j] > f32(_RESTLESS) * floor:
                difference = f32(0)
                for channel in range(len(cells)):
                    difference = max(difference, abs(cells[channel, i] - expected[channel, j]))
                if difference < floor + f32(_LEFT_OVER) * own:
                    return True
    return False
