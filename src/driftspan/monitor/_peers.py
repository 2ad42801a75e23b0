"""What each sensor should read, going by how the sensors have agreed just lately.

The scorer learns late and remembers long, so that faults stand out. Filling gaps wants the
opposite, so while there are gaps it has this Gaussian with a short memory.
"""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.monitor._fit import quantile
from driftspan.monitor._gaussian import Solve, explain, integrate, padded, residual_of
from driftspan.state import snapshot_part

_MEMORY_ROWS = 400.0
_PRIOR_ROWS = 3.0  # For each sensor.
_FAR = 10.0  # A row further out than this many upper quartiles, squared, gets less weight.
_SUSPECT = 8.0**2


@snapshot_part
class Peers(NamedTuple):
    scaling: Array  # (2, n): each sensor's mean, and 1 / its deviation.
    precision: Array  # Of the scaled row.
    diagonal: Array
    covariance: Array
    weight: float


def learn_peers(former: Peers | None, rows: Array, missing: Array) -> Peers:
    """One step of online EM. Missing cells hold the estimates that were made at the time."""
    m, n = rows.shape
    if former is None:
        scaling = np.array([np.nan_to_num(quantile(rows, 0.5)), np.zeros(n)])
        former = Peers(scaling, rows[:0], np.ones(n), np.zeros((n, n)), 0.0)
    mean, gain = former.scaling
    D = np.where(np.isnan(rows), 0, rows - mean).clip(-1e100, 1e100)
    sizes = np.abs(D)
    sizes /= np.sort(sizes[::4], axis=0)[len(D[::4]) * 3 // 4] + sizes.mean(axis=0) / 10 + 1e-300
    weights = np.exp(np.arange(1 - m, 1) / _MEMORY_ROWS)
    weights /= np.maximum(1, np.einsum("ij,ij->i", sizes, sizes) / (_FAR * n))
    kept = former.weight * math.exp(-m / _MEMORY_ROWS)
    total = kept + weights.sum()
    shift = weights @ D / total
    covariance = (kept * former.covariance + (D.T * weights) @ D) / total - np.outer(shift, shift)
    # An estimate agrees with its peers too well: add back the noise that it lacks.
    noise = covariance.diagonal() / 10
    np.divide(1, gain**2 * former.diagonal[:n], out=noise, where=gain > 0)
    covariance.flat[:: n + 1] += 0.8 * noise * (weights @ missing) / total
    spread = np.sqrt(np.maximum(covariance.diagonal(), 0))
    gain = np.divide(1, spread, out=np.zeros(n), where=spread > 1e-9 * np.abs(mean) + 1e-150)
    correlation, prior = covariance * gain * gain[:, None], _PRIOR_ROWS * n
    correlation.flat[:: n + 1] = 1 + 1e-5 + np.minimum(noise * gain**2, 1) * prior / (total + prior)
    precision = np.linalg.inv(correlation)
    diagonal = padded(precision.diagonal())
    diagonal[n:] = 1
    return Peers(np.array([mean + shift, gain]), padded(precision), diagonal, covariance, total)


@kernel
def consult(scaling: Array, precision: Array, diagonal: Array, X: Array, opinion: Array) -> None:
    """Fill `opinion` with each cell's expected value, given the rest of its row."""
    s, (mean, gain) = np.zeros((8, len(diagonal)), np.float32), (scaling[0], scaling[1])
    solve = Solve(
        s[0],
        s[1],
        s[2],
        s[3],
        s[4],
        s[5],
        np.empty(len(precision), np.int64),
        np.empty_like(precision),
    )
    z, surprise = s[6], s[7]
    for t in range(len(X)):
        for j in range(len(mean)):
            value = (X[t, j] - mean[j]) * gain[j]
            solve.hidden[j] = math.isnan(value)
            solve.error[j] = z[j] = 0.0 if math.isnan(value) else max(-1e3, min(value, 1e3))
        explain(precision, solve, integrate(precision, diagonal, solve)[0], _SUSPECT, surprise)
        for j in range(len(mean)):
            opinion[t, j] = mean[j] + (
                (z[j] - residual_of(solve, z[j], j)) / gain[j] if gain[j] else 0.0
            )
