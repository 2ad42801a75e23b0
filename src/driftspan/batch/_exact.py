"""The exact L1-PCA, by search over the sign patterns that a direction can give the samples."""

from collections.abc import Iterable, Iterator
from itertools import combinations, combinations_with_replacement, islice
from math import comb

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError

_CHUNK_CELLS = 1 << 20
# In rough multiply-adds: about half a minute.
_MOST_WORK = 3e10


def exact_bits(samples: Array, rank: int) -> Array:
    """The optimal bits, (rank, n_samples), for real samples given in coordinates of their span."""
    is_polynomial = _plan(len(samples), samples.shape[1], rank)
    chunks = _patterns(samples) if is_polynomial else _all_signs(len(samples))
    if rank == 1:
        winners = np.array([chunk[_longest(chunk @ samples)] for chunk in chunks])
        return winners[None, _longest(winners @ samples)]

    patterns = np.unique(np.vstack([chunk * chunk[:, :1] for chunk in chunks]), axis=0)
    sums, best, best_choice = patterns @ samples, -1.0, np.zeros(rank, int)
    choices = combinations_with_replacement(range(len(patterns)), rank)
    for choice in _chunked(choices, _CHUNK_CELLS // (rank * samples.shape[1])):
        values = np.linalg.svd(sums[choice], compute_uv=False).sum(axis=1)
        if values.max() > best:
            best, best_choice = values.max(), choice[values.argmax()]
    bits: Array = patterns[best_choice]
    return bits


def _plan(n_samples: int, dimension: int, rank: int) -> bool:
    """Whether the polynomial search is the shorter one. Refuses a size that neither can finish."""
    if min(n_samples, dimension) <= 40:
        fillings = 2 ** (dimension - 1) * n_samples * (dimension + 10)
        polynomial = comb(n_samples, dimension - 1) * (fillings + 2000 + 20 * dimension**3)
        exhaustive = 2 ** min(n_samples - 1, 100) * n_samples * (dimension + 10)
        n_patterns = sum(comb(n_samples - 1, size) for size in range(dimension))
        choosing = comb(n_patterns + rank - 1, rank) * 200 * rank * (rank + dimension) * (rank > 1)
        if min(polynomial, exhaustive) + choosing <= _MOST_WORK:
            return bool(polynomial < exhaustive)
    raise InputError(
        f"The exact solver cannot finish {rank} component(s) of {n_samples} samples that span "
        f'{dimension} dimensions: its cost grows exponentially. Use solver="bitflip".'
    )


def _all_signs(length: int) -> Iterator[Array]:
    """Every sign vector that ends in +1."""
    total, step = 2 ** (length - 1), max(1, _CHUNK_CELLS // length)
    for start in range(0, total, step):
        codes = np.arange(start, min(start + step, total))
        yield 1.0 - 2 * (codes[:, None] >> np.arange(length) & 1)


def _patterns(samples: Array) -> Iterator[Array]:
    """The sign patterns around each direction that is orthogonal to dimension − 1 samples."""
    n_samples, dimension = samples.shape
    if dimension == 1:
        yield np.where(samples.T < 0, -1.0, 1.0)
        return
    # A nudge puts repeated, parallel and zero samples in general position and loses no pattern.
    lengths = np.linalg.norm(samples, axis=1, keepdims=True)
    nudged = samples / np.where(lengths > 0, lengths, 1)
    nudged += 1e-7 * np.random.default_rng(0).standard_normal(samples.shape)
    fillings = np.vstack(list(_all_signs(dimension)))[:, :-1]
    for sets in _chunked(combinations(range(n_samples), dimension - 1), _CHUNK_CELLS // n_samples):
        signs = np.where(np.linalg.svd(nudged[sets])[2][:, -1] @ nudged.T < 0, -1.0, 1.0)
        for filling in fillings:
            np.put_along_axis(signs, sets, filling, axis=1)
            yield signs.copy()


def _chunked(tuples: Iterable[tuple[int, ...]], size: int) -> Iterator[Array]:
    remaining = iter(tuples)
    while chunk := list(islice(remaining, max(size, 1))):
        yield np.array(chunk)


def _longest(vectors: Array) -> int:
    return int(np.einsum("ij,ij->i", vectors, vectors).argmax())
