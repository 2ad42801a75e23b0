"""Numbers by which rows are known again. Saved states hold them, so the formulas are permanent."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from driftspan._types import Array


def checksums(values: Array, sensors: Sequence[str]) -> Array:
    """One int64 for each row, whatever the order of the columns and the spelling of the cells."""
    if np.iscomplexobj(values):
        return np.asarray(checksums(values.real, sensors) + mixed(checksums(values.imag, sensors)))
    cells = np.add(values, 0.0, dtype=np.float64)  # Also makes -0.0 zero.
    cells[np.isnan(cells)] = np.nan
    bits = cells.view(np.uint64)
    # Round numbers differ only in their top bits, most of which a product would lose.
    bits ^= bits >> np.uint64(32)
    return np.asarray(bits @ _weights(tuple(sensors))).view(np.int64)


def mixed(numbers: Array) -> Array:
    """Scatter int64s, one to one, by the last step of SplitMix64."""
    bits = numbers.view(np.uint64)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31))).view(np.int64)


def text_checksums(texts: Sequence[str]) -> Array:
    return mixed(np.array([zlib.crc32(text.encode(errors="replace")) for text in texts], np.int64))


@lru_cache(64)
def _weights(sensors: tuple[str, ...]) -> Array:
    return np.asarray(text_checksums(sensors) | 1).view(np.uint64)
