"""The cells of a row that are present or sampled, packed together, and least squares on them."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.linalg import cholesky, cholesky_solve
from driftspan.kernels.wide import abs2, project, weighted_gram

_MINIMUM_NORM_RIDGE = 1e-10


class Packed(NamedTuple):
    """Room for one row's chosen cells, which fill the start of each wide array."""

    cells: Array  # their column numbers
    values: Array
    design: Array  # the basis's columns there
    weights: Array
    scratch: Array
    normal: Array  # the Cholesky factor of the normal matrix
    coefficients: Array


@kernel
def new_packed(basis: Array, n_cells: int) -> Packed:
    """Allocate room for up to `n_cells` cells of weight 1."""
    rank, dtype = len(basis), basis.dtype
    weights = np.empty(n_cells)
    for j in range(n_cells):
        weights[j] = 1.0
    return Packed(
        np.empty(n_cells, np.uint64),
        np.empty(n_cells, dtype),
        np.empty((rank, n_cells), dtype),
        weights,
        np.empty(n_cells, dtype),
        np.empty((rank, rank), dtype),
        np.empty(rank, dtype),
    )


@nonallocating
def sample_cells(n_features: int, key: int, cells: Array) -> None:
    """Draw one cell from each of `len(cells)` equal stretches of a row.

    The draw is a hash (SplitMix64) of `key`, so judging a row advances no generator.
    """
    count = len(cells)
    for i in range(count):
        bits = (np.uint64(key) * np.uint64(count) + np.uint64(i)) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        first, last = i * n_features // count, (i + 1) * n_features // count
        cells[i] = first + (np.int64(bits >> np.uint64(33)) * (last - first) >> 31)


@nonallocating
def pack(x: Array, basis: Array, key: int, packed: Packed) -> int:
    """Pack a row's finite cells, from a sample if `packed` is narrower, and count them.

    For a whole row only `packed.values` is filled in: its design is the basis itself.
    """
    cells, values, count = packed.cells, packed.values, 0
    if len(cells) < len(x):
        sample_cells(len(x), key, cells)
        for i in range(len(cells)):
            cells[count], values[count] = cells[i], x[cells[i]]
            count += abs2(values[count]) < np.inf
    else:
        if squared_norm(x) < np.inf:
            for j in range(len(x)):
                values[j] = x[j]
            return len(x)
        for j in range(len(x)):
            cells[count], values[count] = j, x[j]
            count += abs2(x[j]) < np.inf
    gather(basis, cells[:count], packed.design)
    return count


@nonallocating
def squared_norm(vector: Array) -> float:
    """Σ |vector|²."""
    total = 0.0
    for j in range(len(vector)):
        total += abs2(vector[j])
    return total


@nonallocating
def gather(source: Array, cells: Array, target: Array) -> None:
    """target[:, : len(cells)] = source[:, cells]."""
    for k in range(len(source)):
        for i in range(len(cells)):
            target[k, i] = source[k, cells[i]]


@nonallocating
def scatter(source: Array, cells: Array, target: Array) -> None:
    """target[:, cells] = source[:, : len(cells)]."""
    for k in range(len(source)):
        for i in range(len(cells)):
            target[k, cells[i]] = source[k, i]


@nonallocating
def least_squares(design: Array, values: Array, ridge: float, packed: Packed) -> None:
    """Fit `values ≈ packed.coefficients @ design` under `packed.weights`.

    With fewer values than unknowns, the fit is the one of least norm.
    """
    normal, scratch, weights = packed.normal, packed.scratch[: len(values)], packed.weights
    weighted_gram(design, weights, normal, scratch)
    for k in range(len(normal)):
        ridge += _MINIMUM_NORM_RIDGE * normal[k, k].real * (len(values) < len(normal))
    for k in range(len(normal)):
        normal[k, k] += ridge
    for j in range(len(values)):
        scratch[j] = weights[j] * values[j]
    project(design, scratch, packed.coefficients)
    cholesky(normal)
    cholesky_solve(normal, packed.coefficients)
