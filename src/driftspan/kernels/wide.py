"""Passes over a wide basis, `(rank, n_features)`, in the basis's own precision.

Each pass takes four basis rows at a time, so that the long vector is read once per four rows.
The short vectors may have any precision: their length says how many basis rows take part.
"""

import math
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Zeros that start on a cache line, so that no 512-bit load straddles two."""
    n_bytes = math.prod(shape) * dtype.itemsize
    buffer = np.zeros(n_bytes + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def aligned(array: Array) -> Array:
    """A copy that starts on a cache line."""
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy


@nonallocating
def abs2(value: Any) -> Any:
    """Squared modulus of a real or complex number."""
    return value.real * value.real + value.imag * value.imag


@nonallocating
def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional that stays free of branches, which would become slow masked stores."""
    return if_true if condition else if_false


@nonallocating
def project(basis: Array, vector: Array, out: Array) -> None:
    """out[k] = Σ_j conj(basis[k, j]) · vector[j]."""
    zero, rank, k = basis.dtype.type(0), len(out), 0
    while k + 4 <= rank:
        a = b = c = d = zero
        for j in range(len(vector)):
            value = vector[j]
            a += np.conj(basis[k, j]) * value
            b += np.conj(basis[k + 1, j]) * value
            c += np.conj(basis[k + 2, j]) * value
            d += np.conj(basis[k + 3, j]) * value
        out[k], out[k + 1], out[k + 2], out[k + 3] = a, b, c, d
        k += 4
    while k < rank:
        a = zero
        for j in range(len(vector)):
            a += np.conj(basis[k, j]) * vector[j]
        out[k] = a
        k += 1


@nonallocating
def combine(coefficients: Array, basis: Array, out: Array) -> None:
    """out = coefficients @ basis."""
    cast, rank, k = basis.dtype.type, len(coefficients), 0
    zero = cast(0)
    if rank < 4:
        for j in range(len(out)):
            out[j] = zero
    while k + 4 <= rank:
        a, b = cast(coefficients[k]), cast(coefficients[k + 1])
        c, d = cast(coefficients[k + 2]), cast(coefficients[k + 3])
        for j in range(len(out)):
            part = a * basis[k, j] + b * basis[k + 1, j] + c * basis[k + 2, j] + d * basis[k + 3, j]
            out[j] = part + (out[j] if k else zero)
        k += 4
    while k < rank:
        a = cast(coefficients[k])
        for j in range(len(out)):
            out[j] += a * basis[k, j]
        k += 1


@nonallocating
def add_outer(basis: Array, gains: Array, vector: Array) -> None:
    """basis[k] += gains[k] · vector."""
    for k in range(len(gains)):
        gain = basis.dtype.type(gains[k])
        for j in range(len(vector)):
            basis[k, j] += gain * vector[j]


@nonallocating
def weighted_gram(basis: Array, weights: Array, out: Array, scratch: Array) -> None:
    """out[k, l] = Σ_j weights[j] · conj(basis[k, j]) · basis[l, j]; `scratch` is one basis row."""
    for k in range(len(out)):
        for j in range(len(scratch)):
            scratch[j] = weights[j] * basis[k, j]
        project(basis, scratch, out[k, : k + 1])
        for other in range(k + 1):
            out[other, k] = out[k, other]
            out[k, other] = np.conj(out[other, k])
