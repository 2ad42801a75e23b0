"""A merge sort of blocks that keeps all but one batch on disk."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from driftspan._types import Array
from driftspan.io.tables._types import Block, block_rows

BATCH_CELLS = 4_000_000
_PAGES_PER_BATCH = 64

Keyed = tuple[Array, Block]


def sort_blocks(keyed: Iterable[Keyed], direction: int) -> Iterator[Block]:
    """Yield the rows by rising key; equal keys by line, falling if `direction` is negative."""
    batch: list[Keyed] = []
    pages: list[tuple[int, int]] = []  # The first key and the file offset of each.
    size = 0
    with tempfile.TemporaryFile() as file:

        def spill() -> None:
            keys, rows = _sorted(batch, direction)
            for start in range(0, len(keys), step := -(-len(keys) // _PAGES_PER_BATCH)):
                pages.append((int(keys[start]), file.tell()))
                page = np.arange(start, min(start + step, len(keys)))
                pickle.dump((keys[page], rows[page]), file, pickle.HIGHEST_PROTOCOL)
            batch.clear()

        for keys, block in keyed:
            batch.append((keys, block))
            size += len(block) * max(16, block.values.shape[1] + len(block.labels))
            if size >= BATCH_CELLS:
                size = 0
                spill()
        if pages and batch:
            spill()
        kept = loaded = 0
        for first_key, offset in sorted(pages):
            # No page that is still on disk has a key below this one's first.
            if loaded > kept + block_rows(1):
                keys, rows = _sorted(batch, direction)
                done = int(np.searchsorted(keys, first_key))
                yield from _in_blocks(rows[:done])
                batch, kept, loaded = [(keys[done:], rows[done:])], len(keys) - done, 0
            file.seek(offset)
            batch.append(pickle.load(file))
            loaded += len(batch[-1][0])
    if batch:
        yield from _in_blocks(_sorted(batch, direction)[1])


def _sorted(batch: list[Keyed], direction: int) -> Keyed:
    keys, rows = np.concatenate([k for k, _ in batch]), Block.concatenate([b for _, b in batch])
    order = np.lexsort((direction * rows.lines, keys))
    return keys[order], rows[order]


def _in_blocks(rows: Block) -> Iterator[Block]:
    size = block_rows(rows.values.shape[1])
    return (rows[start : start + size] for start in range(0, len(rows), size))
