"""What one frame is worked on in. None of it is saved."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.regression import new_fit
from driftspan.video._bands import split_rows
from driftspan.video._blobs import Scratch
from driftspan.video._evidence import Comparison
from driftspan.video._grid import Grid
from driftspan.video._low_rank import GAIN, PRIORS, ProbeSystem


class Workspace:
    """The planes of the current frame, from its cells to its levels, and the results of its fit."""

    def __init__(self, grid: Grid, n_threads: int | None) -> None:
        self.grid = grid
        self.bands = split_rows(grid.n_rows, grid.height * grid.width, n_threads)
        self.cells, self.expected = grid.planes(), grid.planes()
        self.comparison = Comparison(*grid.planes(len(Comparison._fields)))
        self.weights = grid.planes(1)[0]
        self.evidence, self.changed, self.level = np.zeros((3, grid.size), np.uint8)
        self.scratch = Scratch(*np.zeros((len(Scratch._fields), grid.size), np.uint8))
        self.run_buffer, self.review_buffer = np.empty((2, grid.size + 1), np.int32)
        self.runs = np.zeros((0, 2), np.int32)
        self.regions: Array | None = None
        self.n_covered = 0

        rank, n_probes = GAIN + grid.n_channels, grid.probes.shape[1]
        self.fit = new_fit(rank, n_probes, np.dtype(np.float32))
        self.system = ProbeSystem(
            design=np.zeros((rank, n_probes), np.float32),
            values=np.zeros(n_probes, np.float32),
            ones=np.ones(n_probes, np.float32),
            ridge=np.diag([*PRIORS[:GAIN], *[PRIORS[GAIN]] * grid.n_channels]),
        )
        self.steps = np.zeros(3)
        self.misfit, self.brightness, self.shake, self.leniency = 1.0, 1.0, 0.0, 0.0
