"""Published trackers to compare against, with their authors' defaults."""

from driftspan.baselines._fapi import FAPI
from driftspan.baselines._grasta import GRASTA
from driftspan.baselines._omogmf import OMoGMF
from driftspan.baselines._petrels import PETRELS
from driftspan.baselines._reprocs import ReProCS

__all__ = ["FAPI", "GRASTA", "PETRELS", "OMoGMF", "ReProCS"]
