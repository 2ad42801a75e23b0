"""Tell swaying leaves from objects: leaves show colours that the background has close by."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.video._evidence import LUMA_FLOOR, LUMA_SHARE

f32 = np.float32

_REACH = 3
# A cell is known to move if its learnt noise is this many times the floor.
_RESTLESS = 1.5
# A neighbour explains a cell if it leaves only this share of the cell's own difference.
_LEFT_OVER = 0.3
_EXPLAINED_SHARE = 0.7
_SAMPLES = 24


@kernel
def drop_sway(
    runs: Array, root: Array, areas: Array, cells: Array, expected: Array, noise: Array, stride: int
) -> None:
    """Set to 0 the area of each region that is mostly restless background out of place."""
    votes = np.zeros((len(runs), 3), np.int64)
    for run in range(len(runs)):
        area, vote = areas[root[run]], votes[root[run]]
        if area == 0:
            continue
        # vote holds the distance to the region's next sample, then the samples for and against.
        i = runs[run, 0] + vote[0]
        while i < runs[run, 1]:
            if vote[2] <= (1 - _EXPLAINED_SHARE) * _SAMPLES + 1:
                vote[1 if _is_explained(i, cells, expected, noise, stride) else 2] += 1
            i += 1 + area // _SAMPLES
        vote[0] = i - runs[run, 1]
    for region in range(len(runs)):
        n_for, n_against = votes[region, 1], votes[region, 2]
        if n_for > _EXPLAINED_SHARE * (n_for + n_against):
            areas[region] = 0


@kernel
def _is_explained(i: int, cells: Array, expected: Array, noise: Array, stride: int) -> bool:
    row, column, green = i // stride, i % stride, len(cells) // 2
    own = f32(0)
    for channel in range(len(cells)):
        own = max(own, abs(cells[channel, i] - expected[channel, i]))
    for y in range(max(1, row - _REACH), min(len(noise) // stride - 1, row + _REACH + 1)):
        for x in range(max(1, column - _REACH), min(stride - 1, column + _REACH + 1)):
            j = np.uint64(y * stride + x)
            floor = f32(LUMA_FLOOR) + f32(LUMA_SHARE) * expected[green, j]
            if noise[j] > f32(_RESTLESS) * floor:
                difference = f32(0)
                for channel in range(len(cells)):
                    difference = max(difference, abs(cells[channel, i] - expected[channel, j]))
                if difference < floor + f32(_LEFT_OVER) * own:
                    return True
    return False
