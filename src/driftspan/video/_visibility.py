"""How dim and how noisy the picture is, which sets the contrast and the size that objects need."""

import numpy as np

from driftspan._types import Array
from driftspan.state import snapshot_part
from driftspan.video._evidence import LUMA_FLOOR, LUMA_SHARE
from driftspan.video._workspace import Workspace

_MEASURE_EVERY = 16
# Below this mean level a picture is dim, and the least noise falls with it, down to this share.
_WELL_LIT, _LEAST_FLOOR_SHARE = 80.0, 0.3
# Evidence is pooled if this share of the cells has this many times the least noise.
_NOISY_SHARE, _NOISY = 0.1, 1.4


@snapshot_part
class Visibility:
    """Measures the picture now and then, at the probes."""

    def __init__(self) -> None:
        self.n_frames = 0
        self.luma_floor = LUMA_FLOOR
        self.is_noisy = False

    def learn(self, work: Workspace, noise: Array) -> None:
        """Take in a frame that has been judged. `noise` is the plane of the luma's deviations."""
        if self.n_frames % _MEASURE_EVERY == 0:
            probes = work.grid.probes[0]
            green = work.planes.expected[work.grid.n_channels // 2, probes]
            exposure = float(green.sum()) / (len(probes) * _WELL_LIT)
            self.luma_floor = LUMA_FLOOR * min(max(exposure, _LEAST_FLOOR_SHARE), 1.0)
            is_noisy = noise[probes] > _NOISY * (self.luma_floor + LUMA_SHARE * green)
            self.is_noisy = bool(np.count_nonzero(is_noisy) > _NOISY_SHARE * len(probes))
        self.n_frames += 1
