"""From a comparison with the background to the runs of cells that objects cover."""

from typing import NamedTuple

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.video._blobs import (
    Scratch,
    close_and_trim,
    drop_fleeting,
    favour,
    find_regions,
    keep_objects,
    smooth,
    spread,
)
from driftspan.video._evidence import Comparison, Judging, Levels, pool, weigh
from driftspan.video._grid import Planes
from driftspan.video._lookalikes import drop_lookalikes

# By default an object has at least six cells, or three if they are larger than 2 × 2 pixels.
MIN_CELLS, MIN_LARGE_CELLS = 6, 3
# It rains or snows, or leaves glitter, if this share of the cells differ all on their own. From
# the second share up, the smallest objects cannot be told from the drops.
_SPECKLED_SHARE, _DOWNPOUR_SHARE, _LEAST_LONE = 0.002, 0.01, 12
_MIN_CELLS_IN_DOWNPOUR = 16
# A shift of this many cells leaves specks along the edges too.
_JOLT = 0.2
# How far, in cells, pooling spreads an object.
_POOLING_REACH = 3


class Rules(NamedTuple):
    """What counts as an object in one frame."""

    min_cells: int
    is_minimum_given: bool
    n_watched: int
    has_rim: bool  # whether cells are larger than pixels
    is_pooled: bool
    is_frozen: bool  # in which case the frame before is unknown


class Past(NamedTuple):
    """What the frames so far have taught."""

    noise: Array
    pooled_noise: Array
    level: Array  # of the last frame
    raw_level: Array  # the same, before any region was dropped


class Stages(NamedTuple):
    """The planes that a frame passes through."""

    comparison: Comparison
    levels: Levels
    scratch: Scratch
    run_buffer: Array


@kernel
def find_objects(
    planes: Planes, stages: Stages, judging: Judging, rules: Rules, past: Past
) -> tuple[Array, int]:
    """Set the level; return the objects' runs, and their number of cells before holes are filled.

    Unless frozen, this frame's raw level takes the place of the last one's.
    """
    comparison, levels, scratch, buffer = stages
    level, stride, min_cells = planes.level, planes.stride, rules.min_cells
    weigh(planes, comparison, judging, levels)
    # What makes up for the blur on a corner, on 2 × 2 cells, or on one cell.
    speck_gain = 1 if min_cells >= MIN_CELLS else 2 if min_cells >= MIN_LARGE_CELLS else 4
    lone_share = 0.0
    for _ in range(2):
        n_lone = smooth(levels, speck_gain, scratch, planes)
        lone_share = n_lone / rules.n_watched if n_lone >= _LEAST_LONE else 0.0
        if lone_share <= _DOWNPOUR_SHARE or rules.is_minimum_given:
            break
        speck_gain, min_cells = 0, _MIN_CELLS_IN_DOWNPOUR
    if rules.is_pooled:
        spread(level, _POOLING_REACH, stride, 0, scratch.spare, scratch.dilated)
        pool(planes, comparison, past.pooled_noise, judging, scratch.dilated)
    if not rules.is_frozen:
        favour(past.level, level)
    close_and_trim(levels, rules.has_rim, scratch, planes)

    runs, root, areas = find_regions(level, stride, min_cells, buffer)
    is_unsteady = lone_share > _SPECKLED_SHARE or judging.shake > _JOLT
    if lone_share > _DOWNPOUR_SHARE if rules.is_frozen else is_unsteady:
        drop_fleeting(runs, root, areas, past.raw_level)
    raw_level = past.raw_level
    for i in range(0 if rules.is_frozen else len(level)):
        raw_level[i] = level[i]
    drop_lookalikes(runs, root, areas, planes, past.noise[0], judging.has_shadows)
    return keep_objects(level, runs, root, areas, stride, buffer)
