"""The signal subspace of a covariance with forgetting, and its dimension."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.running import update_covariance
from driftspan.kernels.wide import abs2, project

# Anything further under the total power than this counts as noise.
_DYNAMIC_RANGE = 1e-5
_LOADING = 1e-7
_WEAK = 0.5  # Under this share of the mean power, a sensor counts as only part of a dimension.
# Over the mean noise, the most that is put down to one receiver's gain: 2 dB.
_MOST_IMBALANCE = 1.6


@nonallocating
def learn_snapshot(covariance: Array, x: Array, keep: float, weight: float, part: Array) -> None:
    """Add x to the conjugate of a covariance; if that is smaller, each subarray, both ways."""
    size = len(covariance)
    n_subarrays = len(x) - size + 1
    for start in range(n_subarrays):
        for j in range(size):
            part[j] = np.conj(x[start + j])
        update_covariance(covariance, part, 1.0 if start else keep, weight)
        if n_subarrays > 1:
            for j in range(size):
                part[j] = x[start + size - 1 - j]
            update_covariance(covariance, part, 1.0, weight)


@nonallocating
def iterate_basis(covariance: Array, basis: Array, powers: Array, image: Array) -> None:
    """One step of orthogonal iteration; `powers` gets the eigenvalues as shares of the trace."""
    size, trace = len(covariance), 0.0
    for j in range(size):
        trace += covariance[j, j].real
    for k in range(len(basis)):
        project(covariance, basis[k], image)
        for j in range(size):
            image[j] = image[j] * (1 / trace) + _LOADING * basis[k, j]
        for earlier in range(k):
            overlap = inner(basis[earlier], image)
            for j in range(size):
                image[j] -= overlap * basis[earlier, j]
        norm = np.sqrt(inner(image, image).real)
        powers[k] = norm
        if norm > 0:
            for j in range(size):
                basis[k, j] = image[j] * (1 / norm)


@nonallocating
def count_signals(covariance: Array, powers: Array, n_snapshots: float, n_expected: int) -> int:
    """How many eigenvalues, as shares of the trace, exceed the largest that noise would give."""
    count, rest, size = 0, 1.0, _count_live(covariance)
    for k in range(len(powers)):
        # Half a dimension must be left for the noise, or anything if this source is expected.
        if n_snapshots < k + 2 or size - k - 1 <= (0 if k < n_expected else 0.5):
            break
        # The Marchenko-Pastur edge, narrowed because the eigenvalues are shares of their sum.
        margin = 0.3 if k < n_expected else 0.9
        spread = (np.sqrt(size - k - 1) + margin) * (size - k) / (size - k + 1)
        edge = (1 + spread / np.sqrt(n_snapshots - k)) ** 2
        if edge < _MOST_IMBALANCE and k >= n_expected:
            # With many snapshots the edge falls under the noise of the loudest receiver. Beside a
            # signal, the receivers' powers no longer show how loud that is.
            loudest = _MOST_IMBALANCE if k else _imbalance(covariance) + (edge - 1) / 2
            edge = max(edge, min(loudest, _MOST_IMBALANCE))
        if powers[k] > max(min(edge / (size - k), 0.9) * rest, _DYNAMIC_RANGE):
            count = k + 1
        rest -= powers[k]
    return count


@nonallocating
def _count_live(covariance: Array) -> float:
    """The dimensions that noise fills. Beside a weak sensor's, the rest would seem signal."""
    mean = count = 0.0
    for j in range(len(covariance)):
        mean += covariance[j, j].real / len(covariance)
    for j in range(len(covariance)):
        count += min(1.0, covariance[j, j].real / (_WEAK * mean))
    return count


@nonallocating
def _imbalance(covariance: Array) -> float:
    """The highest power at one sensor over the mean."""
    trace = highest = 0.0
    for j in range(len(covariance)):
        trace, highest = trace + covariance[j, j].real, max(highest, covariance[j, j].real)
    return highest * len(covariance) / trace


@nonallocating
def inner(left: Array, right: Array) -> complex:
    """Σ conj(left) · right over the length of `left`."""
    total = 0j
    for j in range(len(left)):
        total += np.conj(left[j]) * right[j]
    return total


@nonallocating
def energy_inside(basis: Array, rank: int, vector: Array) -> float:
    """The energy of a vector's leading cells in the span of the first `rank` rows."""
    total = 0.0
    for k in range(rank):
        total += abs2(inner(basis[k], vector))
    return total
