"""What one frame is worked on in. None of it is saved."""

import numpy as np

from driftspan._types import Array
from driftspan.video._bands import split_rows
from driftspan.video._blobs import Scratch
from driftspan.video._detection import Stages
from driftspan.video._evidence import Comparison, Levels
from driftspan.video._grid import Grid, Planes
from driftspan.video._low_rank import Outlook, new_probe_system


class Workspace:
    """The planes of the current frame, from its cells to its levels, and the results of its fit."""

    def __init__(self, grid: Grid, n_threads: int | None) -> None:
        self.grid = grid
        self.bands = split_rows(grid.n_rows, grid.height * grid.width, n_threads)
        self.planes = Planes(
            cells=grid.planes(),
            expected=grid.planes(),
            level=np.zeros(grid.size, np.uint8),
            nearby=np.zeros(grid.size, np.uint8),
            weights=grid.planes(1)[0],
            watched=grid.watched,
            stride=grid.stride,
        )
        self.stages = Stages(
            comparison=Comparison(*grid.planes(len(Comparison._fields))),
            levels=Levels(*np.zeros((len(Levels._fields), grid.size), np.uint8)),
            scratch=Scratch(*np.zeros((len(Scratch._fields), grid.size), np.uint8)),
            run_buffer=np.empty(grid.size + 1, np.int32),
        )
        self.review_buffer = np.empty(grid.size + 1, np.int32)
        self.runs = np.zeros((0, 2), np.int32)
        self.regions: Array | None = None
        self.n_covered = 0

        self.system, self.fit = new_probe_system(grid.n_channels, grid.probes.shape[1])
        self.steps = np.zeros(3)
        self.outlook = Outlook(misfit=1.0, brightness=1.0)
        self.shake, self.leniency, self.is_pooled = 0.0, 0.0, False
