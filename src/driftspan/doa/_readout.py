"""Directions from a signal subspace: ESPRIT and MUSIC.

The kernels give a direction as a *place*, a number that wraps at 1: the phase step in turns for
an evenly spaced line, a quarter of sin θ for any other line, and otherwise the azimuth in turns.
"""

import cmath
from typing import Any

import numpy as np

from driftspan._matrices import polar
from driftspan._types import Array
from driftspan.doa._arrays import SensorArray
from driftspan.errors import InputError
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.wide import abs2

UNEVEN_LINE_SCALE = 0.25
_QR_STEPS = 40


def music_spectrum(
    array: SensorArray, components: Any, angles_deg: Any, wavelength_m: float | None = None
) -> Array:
    """The MUSIC spectrum 1 / (1 - ‖P a‖²) at each angle, for unit steering vectors a.

    `components`, of shape (n_sources, n_sensors), spans the signal subspace.
    """
    return null_spectrum(_orthonormal(array, components), array.steering(angles_deg, wavelength_m))


def esprit(array: SensorArray, components: Any, wavelength_m: float | None = None) -> Array:
    """The sorted angles, in degrees, of a subspace (n_sources, n_sensors) on an even line."""
    if array.spacing is None:
        raise InputError("ESPRIT needs evenly spaced sensors on a line. Use music_spectrum.")
    basis = _orthonormal(array, components)
    rank = array.check_sources("The number of components", len(basis))
    places = np.empty(rank)
    solve_shift(
        basis, rank, np.empty((rank, rank), complex), np.empty((rank, rank), complex), places
    )
    return np.sort(to_degrees(places, array.spacing / array.wavelength(wavelength_m)))


def null_spectrum(basis: Array, steering: Array) -> Array:
    inside = (np.abs(steering @ basis.conj().T) ** 2).sum(axis=-1) / steering.shape[-1]
    return np.asarray(1 / np.maximum(1 - inside, 1e-12))


def to_degrees(places: Array, line_scale: float) -> Array:
    """Angles from places. A line's place is `line_scale` · sin θ; 0 stands for other arrays."""
    angles = np.array(places, float, order="C")
    _convert_to_degrees(angles.reshape(-1), float(line_scale))
    return angles


@nonallocating
def _convert_to_degrees(values: Array, line_scale: float) -> None:
    for k in range(len(values)):
        if line_scale:
            sine = (values[k] - np.rint(values[k])) / line_scale
            values[k] = np.degrees(np.arcsin(np.sign(sine) if abs(sine) > 1 else sine))
        else:
            angle = 360 * (values[k] - np.floor(values[k]))
            values[k] = 0 if angle >= 360 else angle


def to_places(angles_deg: Array, line_scale: float) -> Array:
    """The inverse of `to_degrees`."""
    return line_scale * np.sin(np.radians(angles_deg)) if line_scale else angles_deg / 360


def _orthonormal(array: SensorArray, components: Any) -> Array:
    basis = np.atleast_2d(np.asarray(components, complex))
    if basis.shape[1:] != (array.n_sensors,) or not np.isfinite(basis).all():
        raise InputError(
            f"Expected finite components of shape (n_sources, {array.n_sensors}); "
            f"got shape {basis.shape}."
        )
    return np.ascontiguousarray(polar(basis))


@nonallocating
def wrapped(difference: float) -> float:
    """A difference of places, the short way round."""
    return float(difference - np.floor(difference + 0.5))


@nonallocating
def solve_shift(basis: Array, rank: int, shift: Array, rotations: Array, places: Array) -> None:
    """Least-squares ESPRIT on the first `rank` orthonormal rows, with two scratch matrices."""
    last, slack = basis.shape[1] - 1, 1.0
    for k in range(rank):
        slack -= abs2(basis[k, last])
    for column in range(rank):
        along = 0j
        for row in range(rank):
            total = 0j
            for j in range(last):
                total += np.conj(basis[row, j]) * basis[column, j + 1]
            shift[row, column] = total
            along += basis[row, last] * total
        # Without the last sensor the Gram matrix is the identity less a term of rank one.
        along *= 1 / max(slack, 1e-12)
        for row in range(rank):
            shift[row, column] += np.conj(basis[row, last]) * along
    for size in range(rank, 2, -1):
        _deflate(shift, size, rotations)
    if rank > 1:
        shift[0, 0], shift[1, 1] = _corner_eigenvalues(shift, 1)
    for k in range(rank):
        places[k] = np.arctan2(shift[k, k].imag, shift[k, k].real) / (2 * np.pi)


@nonallocating
def _corner_eigenvalues(matrix: Array, last: int) -> tuple[complex, complex]:
    """Those of the 2 × 2 block that ends at `last`; the second is nearer to its last entry."""
    half_gap = 0.5 * (matrix[last - 1, last - 1] - matrix[last, last])
    root = cmath.sqrt(half_gap * half_gap + matrix[last - 1, last] * matrix[last, last - 1])
    if (root * np.conj(half_gap)).real < 0:
        root = -root
    middle = matrix[last, last] + half_gap
    return middle + root, middle - root


@nonallocating
def _deflate(matrix: Array, size: int, rotations: Array) -> None:
    """Shifted QR steps on the leading block, until its last diagonal entry is an eigenvalue."""
    last = size - 1
    for _ in range(_QR_STEPS):
        coupling = 0.0
        for column in range(last):
            coupling += abs2(matrix[last, column])
        if coupling < 1e-16:
            return
        offset = _corner_eigenvalues(matrix, last)[1]
        for k in range(size):
            matrix[k, k] -= offset
        for p in range(last):
            for q in range(p + 1, size):
                norm = np.sqrt(abs2(matrix[p, p]) + abs2(matrix[q, p]))
                cosine, sine = 1 + 0j, 0j
                if norm > 0:
                    cosine, sine = matrix[p, p] * (1 / norm), matrix[q, p] * (1 / norm)
                rotations[p, q], rotations[q, p] = cosine, sine
                for m in range(p, size):
                    top, bottom = matrix[p, m], matrix[q, m]
                    matrix[p, m] = np.conj(cosine) * top + np.conj(sine) * bottom
                    matrix[q, m] = cosine * bottom - sine * top
        for p in range(last):
            for q in range(p + 1, size):
                cosine, sine = rotations[p, q], rotations[q, p]
                for m in range(size):
                    left, right = matrix[m, p], matrix[m, q]
                    matrix[m, p] = left * cosine + right * sine
                    matrix[m, q] = right * np.conj(cosine) - left * np.conj(sine)
        for k in range(size):
            matrix[k, k] += offset


@nonallocating
def scan_subspace(basis: Array, rank: int, grid: Array, inside: Array, overlaps: Array) -> None:
    """inside = ‖P a‖² for each steering vector a.

    `grid`, (2, n_sensors, n_places), and the scratch `overlaps`, (2, n_places), have their real
    and imaginary parts apart, for speed.
    """
    n_places, reals, imags = grid.shape[2], overlaps[0], overlaps[1]
    for g in range(n_places):
        inside[g] = 0
    for k in range(rank):
        for g in range(n_places):
            reals[g] = imags[g] = 0
        for j in range(basis.shape[1]):
            real, imag = basis[k, j].real, basis[k, j].imag
            for g in range(n_places):
                reals[g] += real * grid[0, j, g] + imag * grid[1, j, g]
                imags[g] += real * grid[1, j, g] - imag * grid[0, j, g]
        for g in range(n_places):
            inside[g] += reals[g] ** 2 + imags[g] ** 2


@nonallocating
def highest_peaks(curve: Array, is_line: bool, wanted: int, places: Array, heights: Array) -> int:
    """Find up to `wanted` peaks, highest first, between the points of `scan_places`."""
    n_places, found = len(curve), 0
    for g in range(n_places):
        before, after = g - 1, g + 1
        if g == 0:
            before = 1 if is_line else n_places - 1
        if g == n_places - 1:
            after = g - 1 if is_line else 0
        left, top, right = curve[before], curve[g], curve[after]
        if not (top > left and top >= right):
            continue
        offset = 0.5 * (right - left) / (2 * top - left - right)
        height, place = top + 0.25 * (right - left) * offset, (g + offset) / n_places
        if is_line:
            place = UNEVEN_LINE_SCALE * (2 * (g + offset) / (n_places - 1) - 1)
        position = found
        found = min(found + 1, wanted)
        while position > 0 and heights[position - 1] < height:
            if position < wanted:
                places[position], heights[position] = places[position - 1], heights[position - 1]
            position -= 1
        if position < wanted:
            places[position], heights[position] = place, height
    return found


def scan_places(is_line: bool, n_places: int) -> Array:
    """The places that `highest_peaks` takes a curve to be sampled at."""
    if is_line:
        return np.linspace(-UNEVEN_LINE_SCALE, UNEVEN_LINE_SCALE, n_places)
    return np.arange(n_places) / n_places
