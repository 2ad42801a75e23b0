"""Second looks at the mask: ghosts, patches of light, and parked objects."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.state import snapshot_part
from driftspan.video._blobs import Scratch, connect, find_runs, spread
from driftspan.video._grid import ON, Planes

f32 = np.float32

# A cell is still if it has changed by less than so many deviations, and so many grey levels.
_STILL_Z, _STILL_LIMIT = 2.2, 20
_STILL_REVIEWS = 3
# A still region is judged if this much of its outline, and so many cells of it, face background.
_OPEN_SHARE, _LEAST_OUTLINE = 0.5, 8
# It is a ghost if its outline has less than this share of the contrast that the model has there,
_GHOST_CONTRAST = 0.75
# and only differently lit if its texture correlates with the model's by this much.
_SAME_TEXTURE = 0.85
# A real object's outline stands out clearly, so doubtful regions go too, after a wait.
_DOUBTFUL_CONTRAST, _DOUBT_S = 1.3, 3.0
# Water and leaves are never still, so cells that have been covered this long are judged too.
_LINGERING_S = 3.0
_YOUTH_S, _YOUNG_DOUBT_S, _OLD_CONTRAST = 8.0, 1.0, 1.0

# Sums over one still region. "Seen" is in the frame, and "known" in the background.
_REGION = np.dtype(
    [
        ("outline", np.float64),
        ("open_outline", np.float64),  # the part that faces background
        ("seen_contrast", np.float64),  # across that part
        ("known_contrast", np.float64),
        ("covered_s", np.float64),  # along that part
        ("seen_texture", np.float64),  # products of the relative gradients inside
        ("known_texture", np.float64),
        ("cross_texture", np.float64),
    ]
)


@snapshot_part
class Cover(NamedTuple):
    """What each cell has done lately."""

    green: Array  # its value at the last review
    stillness: Array  # the reviews for which it has been still
    covered_s: Array


class Patience(NamedTuple):
    """How long cover may last."""

    absorb_after_s: float
    doubt_s: float  # until the outline of a still region must have `doubtful_contrast`
    doubtful_contrast: float
    is_thermal: bool  # in which case no patch is mere light


def patience_at(age_s: float, absorb_after_s: float, is_thermal: bool) -> Patience:
    """A young background may hold things that will leave; an old one is seldom wrong."""
    if age_s < _YOUTH_S:
        return Patience(absorb_after_s, _YOUNG_DOUBT_S, _DOUBTFUL_CONTRAST, is_thermal)
    return Patience(absorb_after_s, _DOUBT_S, _OLD_CONTRAST, is_thermal)


@nonallocating
def note_stillness(planes: Planes, units: Array, elapsed_s: float, cover: Cover) -> None:
    """Count for how many reviews each cell has been still, and how long it has been masked."""
    green, level = planes.cells[len(planes.cells) // 2], planes.level
    previous, stillness, covered_s = cover
    for i in range(len(level)):
        covered = level[i] >= ON
        still = abs(green[i] - previous[i]) < min(f32(_STILL_Z) * units[i], f32(_STILL_LIMIT))
        stillness[i] = min(stillness[i] + 1, _STILL_REVIEWS) if still else 0
        previous[i] = green[i]
        # One look at the background does not undo a long cover, but a few do.
        shortened = max(f32(0.5) * covered_s[i] - f32(elapsed_s), f32(0))
        covered_s[i] = covered_s[i] + f32(elapsed_s) if covered else shortened


@kernel
def find_background(
    planes: Planes, cover: Cover, patience: Patience, buffer: Array, scratch: Scratch
) -> Array:
    """The runs of cells that should join the background."""
    cells, expected, level, stride = planes.cells, planes.expected, planes.level, planes.stride
    stillness, covered_s, watched = cover.stillness, cover.covered_s, planes.watched
    verdict, spare, near = scratch.mask, scratch.spare, scratch.dilated
    for i in range(len(level)):
        stays = (stillness[i] == _STILL_REVIEWS) | (covered_s[i] >= f32(_LINGERING_S))
        verdict[i] = ON if stays & (level[i] >= ON) else 0
    runs = find_runs(verdict, buffer)
    root = connect(runs, stride)
    regions = np.zeros(len(runs), _REGION)
    green, green0 = cells[len(cells) // 2], expected[len(cells) // 2]
    for run in range(len(runs)):
        region = regions[root[run]]
        for i in range(runs[run, 0], runs[run, 1]):
            for step in (1, -1, stride, -stride):
                j = i + step
                if verdict[j]:
                    if step > 0:
                        seen = (green[j] - green[i]) / (green[j] + green[i] + f32(20))
                        known = (green0[j] - green0[i]) / (green0[j] + green0[i] + f32(20))
                        region.cross_texture += seen * known
                        region.seen_texture += seen * seen
                        region.known_texture += known * known
                    continue
                beyond = j + step
                if not 0 <= beyond < len(level) or j % stride in (0, stride - 1):
                    continue
                region.outline += 1
                if level[j] >= ON:
                    continue
                # The mask's edge is only near the true one, so compare cells further apart.
                inner = i - step if verdict[i - step] else i
                outer = beyond if level[beyond] < ON else j
                region.open_outline += 1
                region.covered_s += covered_s[inner]
                for channel in range(len(cells)):
                    region.seen_contrast += abs(cells[channel, inner] - cells[channel, outer])
                    region.known_contrast += abs(
                        expected[channel, inner] - expected[channel, outer]
                    )

    limit = f32(patience.absorb_after_s)
    for i in range(len(level)):
        verdict[i] = ON if (stillness[i] > 0) & (covered_s[i] >= limit) else 0
    for run in range(len(runs)):
        region = regions[root[run]]
        waited = min(1.0, region.covered_s / max(region.open_outline, 1.0) / patience.doubt_s)
        contrast = _GHOST_CONTRAST + waited * (patience.doubtful_contrast - _GHOST_CONTRAST)
        is_ghost = (
            region.open_outline > _OPEN_SHARE * region.outline
            and region.seen_contrast < contrast * region.known_contrast
        )
        is_light = not patience.is_thermal and (
            region.cross_texture
            > _SAME_TEXTURE * np.sqrt(region.seen_texture * region.known_texture) + 1e-3
        )
        if region.open_outline >= _LEAST_OUTLINE and (is_ghost or is_light):
            for i in range(runs[run, 0], runs[run, 1]):
                verdict[i] = ON
    # The mask rounds off corners, so a region takes along its gaps and the still cells around it.
    spread(verdict, 1, stride, 0, spare, near)
    spread(near, 1, stride, 0, spare, near)
    spread(near, 1, stride, 255, spare, verdict)
    spread(verdict, 1, stride, 255, spare, verdict)
    for i in range(len(level)):
        verdict[i] = (near[i] if stillness[i] else verdict[i]) & watched[i]
    return find_runs(verdict, buffer)
