"""The leading eigenvectors of a table whose gaps have been filled, and how many of them count."""

from typing import NamedTuple

import numpy as np

from driftspan._matrices import noise_edge
from driftspan._types import Array

# Iterating on a subspace beats a full decomposition once the table is this many times its size.
_ITERATED_FROM = 4
_FIRST_ITERATIONS = 3


class Spectrum(NamedTuple):
    variances: Array  # largest first
    axes: Array
    total: float  # of all the variances, not only these


def leading(centred: Array, extra: Array, count: int, guess: Array | None = None) -> Spectrum:
    """Of centredᵀ centred / n + diag(extra), where `extra` is the filled cells' own variance.

    With a `guess` at the axes, which may be empty, a large table gets only a step towards them.
    """
    n_rows, n_features = centred.shape
    total = float(np.vdot(centred, centred) / n_rows + extra.sum())
    if guess is not None and _ITERATED_FROM * count < min(n_rows, n_features):
        axes = np.random.default_rng(0).standard_normal((count, n_features))
        axes[: len(guess)] = guess[:count]
        for _ in range(1 if len(guess) else _FIRST_ITERATIONS):
            patterns = np.linalg.qr(centred @ axes.T)[0]
            axes = patterns.T @ centred
    elif n_features > n_rows:
        axes = np.linalg.eigh(centred @ centred.T)[1][:, ::-1][:, :count].T @ centred
    else:
        variances, vectors = np.linalg.eigh(centred.T @ centred / n_rows + np.diag(extra))
        return Spectrum(np.maximum(variances[::-1][:count], 0), vectors.T[::-1][:count], total)
    span = np.linalg.qr(axes.T)[0]
    scores = centred @ span
    variances, vectors = np.linalg.eigh(scores.T @ scores / n_rows + (span.T * extra) @ span)
    return Spectrum(np.maximum(variances[::-1], 0), (span @ vectors[:, ::-1]).T, total)


def above_noise(spectrum: Spectrum, n_rows: int) -> tuple[int, float]:
    """How many variances exceed what noise would give, at least one; and that noise's variance."""
    n_features, ranks = spectrum.axes.shape[1], np.arange(1, len(spectrum.variances) + 1)
    left = np.maximum(spectrum.total - np.cumsum(spectrum.variances), 1e-14 * spectrum.total)
    noise = np.maximum(left / np.maximum(n_features - ranks, 1), 1e-9)
    is_signal = spectrum.variances >= noise_edge(n_features, n_rows) * noise
    rank = int(ranks[is_signal].max(initial=1))
    return rank, float(noise[rank - 1])
