"""Many streams and sharded fits on Dask, which is imported only when it is used."""

from driftspan.cluster._client import connect, spread_over
from driftspan.cluster._fit import fit

__all__ = ["connect", "fit", "spread_over"]
