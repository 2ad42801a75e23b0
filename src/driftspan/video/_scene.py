"""Changes of the whole picture: another scene, or another light."""

import math

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.state import snapshot_part
from driftspan.video._evidence import LUMA_FLOOR, LUMA_SHARE, least_noise
from driftspan.video._workspace import Workspace

_TILES = 4
_TILE_COUNTS = np.dtype([(name, np.int64) for name in ("n_probes", "n_edges", "n_agreeing")])
_EDGE_Z = 4.0
_BAD_MISFIT = 2.0
# A jolt passes. A new scene holds still for a few frames, or at least stays away for many.
_STEADY_FRAMES, _LOST_FRAMES = 3, 25
# The light has changed when brightness departs from its recent level by this factor.
_LIGHT_FACTOR, _LIGHT_RATE = 1.15, 0.04
# Lamps flicker as they start, so a change is over only after some calm frames.
_CALM_FRAMES = 20


@snapshot_part
class SceneWatch:
    """Notices when frames stop showing the background's scene, and when the light jumps."""

    def __init__(self) -> None:
        self.n_covered = 0
        self.n_lost = self.n_steady = self.n_fitting = 0
        self.lost_green: Array | None = None
        self.usual_brightness = 1.0
        self.n_calm = _CALM_FRAMES

    def is_lost(self, work: Workspace, mean: Array, noise: Array) -> bool:
        """Whether the frame shows another scene than the planes `mean` do."""
        fits_badly = work.outlook.misfit > _BAD_MISFIT
        cover_leapt = work.n_covered > 1.5 * self.n_covered + work.grid.n_watched / 32
        if not (fits_badly or cover_leapt or self.n_lost):
            return False
        green, known = work.planes.cells[len(mean) // 2], mean[len(mean) // 2]
        if not (self.n_fitting >= _LOST_FRAMES or self._holds_still(work, green, noise)):
            return False  # The noise is heavier than a young model allows for, and must be learnt.
        textured, moved = _compare_edges(work, green, known, noise)
        if textured < 0.25:
            # A blank background has no edges to lose, but a picture may have taken its place.
            textured, moved = _compare_edges(work, known, green, noise)
            return fits_badly and moved > 0.5
        return moved >= 0.75 * textured and (fits_badly or moved > 0.5)

    def has_moved_on(self, work: Workspace, is_lost: bool, noise: Array) -> bool:
        """Count a frame, and say whether the old scene should be given up."""
        self.n_covered = work.n_covered
        self.n_fitting += work.outlook.misfit <= _BAD_MISFIT
        if not is_lost:
            self.n_lost, self.n_steady, self.lost_green = 0, 0, None
            return False
        green = work.planes.cells[len(work.planes.cells) // 2].copy()
        if self.lost_green is not None:
            self.n_steady = self.n_steady + 1 if self._holds_still(work, green, noise) else 0
        self.n_lost, self.lost_green = self.n_lost + 1, green
        return self.n_steady >= _STEADY_FRAMES or self.n_lost >= _LOST_FRAMES

    def _holds_still(self, work: Workspace, green: Array, noise: Array) -> bool:
        """Whether the edges of the last lost frame are still there."""
        if self.lost_green is None:
            return True
        textured, moved = _compare_edges(work, green, self.lost_green, noise)
        return moved <= 0.5 * textured

    def light_has_changed(self, brightness: float) -> bool:
        """True once for each quick change of brightness."""
        brightness = max(brightness, 0.01)
        change = abs(math.log(brightness / self.usual_brightness, _LIGHT_FACTOR))
        self.usual_brightness += _LIGHT_RATE * (brightness - self.usual_brightness)
        is_new = change > 1 and self.n_calm >= _CALM_FRAMES
        if change > (1 if self.n_calm >= _CALM_FRAMES else 0.5):
            self.n_calm = 0
        else:
            self.n_calm = min(self.n_calm + 1, _CALM_FRAMES)
        return is_new


def _compare_edges(work: Workspace, seen: Array, known: Array, noise: Array) -> tuple[float, float]:
    return _moved_tiles(seen, known, noise[0], work.grid.probes[:3].ravel(), work.grid.stride)


@kernel
def _moved_tiles(
    seen: Array, known: Array, noise: Array, probes: Array, stride: int
) -> tuple[float, float]:
    """The share of tiles in which `known` has edges, and the share in which `seen` lacks them.

    Light leaves edges where they are, and even a large object leaves some tiles alone.
    """
    n_rows = len(seen) // stride
    counts = np.zeros(_TILES * _TILES, _TILE_COUNTS)
    for i in probes:
        row = i // stride
        tile = counts[row * _TILES // n_rows * _TILES + (i - row * stride) * _TILES // stride]
        tile.n_probes += 1
        across0, down0 = known[i + 1] - known[i - 1], known[i + stride] - known[i - stride]
        strength0 = across0 * across0 + down0 * down0
        if (
            strength0
            > (_EDGE_Z * max(noise[i], least_noise(known[i], LUMA_FLOOR, LUMA_SHARE))) ** 2
        ):
            across, down = seen[i + 1] - seen[i - 1], seen[i + stride] - seen[i - stride]
            light = (seen[i + 1] + seen[i - 1] + 8) / (known[i + 1] + known[i - 1] + 8)
            agreement = 2 * light * (across * across0 + down * down0)
            tile.n_edges += 1
            tile.n_agreeing += agreement > 0.6 * (across**2 + down**2 + light**2 * strength0)
    n_watched = n_textured = n_moved = 0
    for index in range(len(counts)):
        tile = counts[index]
        n_probes, n_edges, n_agreeing = tile.n_probes, tile.n_edges, tile.n_agreeing
        n_watched += n_probes > 0
        if 16 * n_edges > n_probes:
            n_textured += 1
            n_moved += n_agreeing < 0.6 * n_edges
    return n_textured / n_watched, n_moved / n_watched
