"""The methods that the first paper compares: their names, colours and batch forms."""

from typing import Any

from driftspan._types import Array
from driftspan.batch import L1PCA
from driftspan.report import BLUE, GREEN, GREY, ORANGE, RED

TRACKING, AGEING = "L1-Tracking", "L1-Tracking with ageing"
IRW, BATCH, L2_BATCH = "L1-IRW", "L1-Batch", "L2-Batch"
GRASTA, OMOGMF, REPROCS = "GRASTA", "OMoGMF", "PracReProCS"

_PURPLE, _BROWN = "#8055b0", "#8c5a3c"
_COLOURS = {
    TRACKING: BLUE,
    AGEING: BLUE,
    IRW: _BROWN,
    BATCH: ORANGE,
    L2_BATCH: RED,
    GRASTA: GREY,
    OMOGMF: _PURPLE,
    REPROCS: RED,
}


def line_style(method: str) -> dict[str, Any]:
    """How to draw a method. Any that the paper does not have is one of our defaults."""
    dashes = "--" if method == AGEING else "-"
    return {"label": method, "color": _COLOURS.get(method, GREEN), "linestyle": dashes}


def batch_basis(rows: Array, rank: int, method: str) -> Array:
    """The subspace of L1-Batch or L1-IRW, from one start as published."""
    return L1PCA(rank, reweight=method == IRW, n_init=1).fit(rows).components_
