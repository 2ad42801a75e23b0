"""Second looks at the mask: ghosts, patches of light, and parked objects."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.video._blobs import connect, find_runs, spread
from driftspan.video._grid import ON

f32 = np.float32

# A cell is still if it has changed by less than so many deviations, and so many grey levels.
_STILL_Z, _STILL_LIMIT = 2.2, 20
_STILL_REVIEWS = 3
# A still region is judged if this much of its outline, and so many cells of it, face background.
_OPEN_SHARE, _LEAST_OUTLINE = 0.5, 8
# It is a ghost if its outline has less than this share of the contrast that the model has there,
_GHOST_CONTRAST = 0.75
# and only differently lit if its texture correlates with the model's by this much.
_SAME_TEXTURE = 0.75
# A real object's outline stands out clearly, so doubtful regions go too, after a wait.
_DOUBTFUL_CONTRAST, _DOUBT_S = 1.3, 3.0


@nonallocating
def note_stillness(
    green: Array,
    units: Array,
    level: Array,
    elapsed_s: float,
    previous: Array,
    stillness: Array,
    covered_s: Array,
) -> None:
    """Count for how many reviews each cell has been still, and how long it has been masked."""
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
    cells: Array,
    expected: Array,
    level: Array,
    stillness: Array,
    covered_s: Array,
    absorb_after_s: float,
    watched: Array,
    stride: int,
    buffer: Array,
    scratch: Array,
) -> Array:
    """The runs of cells that should join the background."""
    verdict, spare, near = scratch[0], scratch[1], scratch[2]
    for i in range(len(level)):
        verdict[i] = ON if (stillness[i] == _STILL_REVIEWS) & (level[i] >= ON) else 0
    runs = find_runs(verdict, buffer)
    root = connect(runs, stride)
    outlines, textures = np.zeros((len(runs), 5)), np.zeros((len(runs), 3))
    green, green0 = cells[len(cells) // 2], expected[len(cells) // 2]
    for run in range(len(runs)):
        outline, texture = outlines[root[run]], textures[root[run]]
        for i in range(runs[run, 0], runs[run, 1]):
            for step in (1, -1, stride, -stride):
                j = i + step
                if verdict[j]:
                    if step > 0:
                        seen = (green[j] - green[i]) / (green[j] + green[i] + f32(20))
                        known = (green0[j] - green0[i]) / (green0[j] + green0[i] + f32(20))
                        texture[0] += seen * known
                        texture[1] += seen * seen
                        texture[2] += known * known
                    continue
                beyond = j + step
                if not 0 <= beyond < len(level) or j % stride in (0, stride - 1):
                    continue
                outline[0] += 1
                if level[j] >= ON:
                    continue
                # The mask's edge is only near the true one, so compare cells further apart.
                inner = i - step if verdict[i - step] else i
                outer = beyond if level[beyond] < ON else j
                outline[1] += 1
                outline[4] += covered_s[inner]
                for channel in range(len(cells)):
                    outline[2] += abs(cells[channel, inner] - cells[channel, outer])
                    outline[3] += abs(expected[channel, inner] - expected[channel, outer])

    limit = f32(absorb_after_s)
    for i in range(len(level)):
        verdict[i] = ON if (stillness[i] > 0) & (covered_s[i] >= limit) else 0
    for run in range(len(runs)):
        outline, texture = outlines[root[run]], textures[root[run]]
        waited = min(1.0, outline[4] / max(outline[1], 1.0) / _DOUBT_S)
        contrast = _GHOST_CONTRAST + waited * (_DOUBTFUL_CONTRAST - _GHOST_CONTRAST)
        is_ghost = outline[1] > _OPEN_SHARE * outline[0] and outline[2] < contrast * outline[3]
        is_light = texture[0] > _SAME_TEXTURE * np.sqrt(texture[1] * texture[2]) + 1e-3
        if outline[1] >= _LEAST_OUTLINE and (is_ghost or is_light):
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
