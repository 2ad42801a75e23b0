"""Work on horizontal bands of a frame, on several threads."""

import os
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from driftspan._threads import side_by_side

# Kernels step through a band in chunks of this many rows, and bands begin where chunks do.
# Each cell therefore meets the same instructions, and rounds alike, at any thread count.
CHUNK_ROWS = 8
# Waking a thread costs about as much as one step takes on this many pixels.
_PIXELS_PER_THREAD = 400_000
_MOST_AUTOMATIC_THREADS = 4


class Band(NamedTuple):
    """The first and past-the-last of some rows of cells."""

    first: int
    last: int


def split_rows(n_rows: int, n_pixels: int, n_threads: int | None) -> list[Band]:
    """One band for each thread."""
    if n_threads is None:
        n_threads = min(_MOST_AUTOMATIC_THREADS, os.cpu_count() or 1)
    n_chunks = -(-n_rows // CHUNK_ROWS)
    count = max(1, min(n_threads, n_pixels // _PIXELS_PER_THREAD, n_chunks))
    cuts = [min(n_rows, band * n_chunks // count * CHUNK_ROWS) for band in range(count + 1)]
    return [Band(*pair) for pair in pairwise(cuts)]


def on_bands(job: Callable[[Band], object], bands: list[Band]) -> None:
    """Call `job(band)` for every band, the first of them on the calling thread."""
    if len(bands) == 1:
        job(bands[0])
        return
    side_by_side(job, bands)
