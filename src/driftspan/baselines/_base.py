"""What the comparison trackers share."""

import numpy as np

from driftspan.errors import check_count
from driftspan.trackers._double import GaugedTracker


class Baseline(GaugedTracker):
    """A tracker that starts from its first `warmup` rows."""

    warmup: int
    _least_warmup = 0

    def _check_rank(self, n_features: int) -> None:
        super()._check_rank(n_features)
        check_count("warmup", self.warmup, self._least_warmup)

    def _warmup_rows(self, n_features: int) -> int:
        return self.warmup


def sample_size(share: float, rank: int, n_features: int) -> int:
    """How many cells a subsampled row keeps: enough to leave a residual."""
    return min(max(round(share * n_features), 2 * rank + 1), n_features)


def sampling_key(random_state: int | None) -> int:
    """The key of `sample_cells` for the first row; each learnt row adds 1."""
    return int(np.random.default_rng(random_state).integers(2**62))
