"""For each frequency bin, the plane wave that best matches a vector of phases."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.doa._arrays import SensorArray
from driftspan.errors import InputError
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.wide import abs2

N_CELLS = 180
# A line's place is this times sin θ, which leaves room for votes that overshoot sin θ = ±1.
LINE_SCALE = 0.4
# Peaks nearer than this are one talker, whose votes a room has split: 18°, or 0.2 in sin θ.
_RESOLUTION, _LINE_RESOLUTION = 0.05, 0.08
# Noise makes opposite directions alike a little under the aliasing limit already.
_UNALIASED_SHARE = 0.8
# Shorter waves give sharper votes. Over the aliasing limit the weight falls again, by this power:
# a real array's own body scatters them.
_ALIASED_FALL = 2
_MOST_GRID_VALUES = 30_000_000
_ALIAS_PREFERENCE = 0.15


class Search(NamedTuple):
    """A coarse grid of directions for each bin, finer for shorter waves; all laid end to end."""

    wavenumbers: Array  # (n_bins,), in radians per metre.
    weights: Array  # (n_bins,), of a vote.
    starts: Array  # (n_bins + 1,)
    directions: Array  # (n_points, 3), without the part that the array cannot sense.
    cells: Array  # (n_points,): each direction's cell in a histogram of places.
    steering: Array  # (2, n_sensors, n_points): real and imaginary parts.
    positions: Array  # (n_sensors, 3), centred.
    inverse: Array  # (3, n_sensors): from path differences to a direction.
    normal: Array  # A flat array's upward normal, or zero.
    axis: Array  # A line's direction, or zero.
    radius: float  # The sensors' RMS extent along one axis.
    n_free: int  # The degrees of freedom that a plane wave leaves in the phases.
    n_unaliased: int  # The leading bins, which have one answer each.
    resolution: float  # In places.


def plan_search(array: SensorArray, wavenumbers: Array) -> Search:
    positions = array.positions - array.positions.mean(axis=0)
    _, extents, axes = np.linalg.svd(positions, full_matrices=False)
    n_axes = int(np.sum(extents > 0.01 * extents[0]))
    steps = np.minimum(0.4, 2 * np.pi / (3.5 * array.aperture * wavenumbers))
    n_points = np.sum((2 / steps, np.pi / steps**2, 4 * np.pi / steps**2)[n_axes - 1])
    if n_points * array.n_sensors > _MOST_GRID_VALUES:
        raise InputError(
            f"An array {array.aperture:.3g} m wide is too wide to scan in this band. Check that "
            "its positions are in metres, or lower the top of the band."
        )
    grids = [_grid(n_axes, step) @ axes[:n_axes] for step in steps]
    sizes, directions = [len(grid) for grid in grids], np.concatenate(grids)
    phases = (positions @ directions.T * np.repeat(wavenumbers, sizes)).astype(np.float32)
    axis, normal = np.zeros(3), np.zeros(3)
    if array.is_line:
        along = np.radians(array.azimuth_deg(90))
        axis[:2] = np.cos(along), np.sin(along)
        cells = np.rint(directions @ axis * LINE_SCALE * N_CELLS)
    else:
        if n_axes == 2:
            normal = axes[2] * np.sign(axes[2, 2])
        cells = np.rint(np.arctan2(directions[:, 1], directions[:, 0]) / (2 * np.pi) * N_CELLS)
    radius = float(np.sqrt(np.sum(positions**2) / array.n_sensors / n_axes))
    return Search(
        wavenumbers,
        wavenumbers
        * radius
        * np.minimum(np.pi / (wavenumbers * array.smallest_gap), 1) ** _ALIASED_FALL,
        np.cumsum([0, *sizes]),
        directions,
        (cells % N_CELLS).astype(np.uint8),
        np.ascontiguousarray([np.cos(phases), np.sin(phases)]),
        positions,
        np.ascontiguousarray(np.linalg.pinv(positions, rcond=0.01)),
        normal,
        axis,
        radius,
        array.n_sensors - 1 - n_axes,
        int(np.sum(wavenumbers * array.smallest_gap <= _UNALIASED_SHARE * np.pi)),
        _LINE_RESOLUTION if array.is_line else _RESOLUTION,
    )


def _grid(n_axes: int, step: float) -> Array:
    """Points about `step` apart on [-1, 1], in the unit disc, or on the unit sphere."""
    if n_axes == 1:
        return np.linspace(-1, 1, int(2 / step) + 2)[:, None]
    count = int((np.pi if n_axes == 2 else 4 * np.pi) / step**2) + 1
    share, angle = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    height = 2 * share - 1
    radius = np.sqrt(share if n_axes == 2 else 1 - height**2)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), height][:n_axes])


@nonallocating
def best_point(search: Search, bin_: int, phasors: Array, prior: Array, scan: Array) -> int:
    """The bin's best grid point. `prior`, by cell, decides between aliases; it may be empty."""
    start, stop = search.starts[bin_], search.starts[bin_ + 1]
    for g in range(stop - start):
        scan[0, g] = scan[1, g] = 0
    for j in range(len(phasors)):
        real, imag = np.float32(phasors[j].real), np.float32(phasors[j].imag)
        cosines, sines = search.steering[0, j, start:stop], search.steering[1, j, start:stop]
        for g in range(len(cosines)):
            scan[0, g] += real * cosines[g] + imag * sines[g]
            scan[1, g] += imag * cosines[g] - real * sines[g]
    best, highest, bonus = 0, -1.0, _ALIAS_PREFERENCE * len(phasors) ** 2
    for g in range(stop - start):
        score = scan[0, g] ** 2 + scan[1, g] ** 2
        if len(prior):
            score += bonus * prior[search.cells[start + g]]
        if score > highest:
            best, highest = g, score
    return int(start + best)


@nonallocating
def refine(search: Search, bin_: int, point: int, phasors: Array, direction: Array) -> float:
    """Move from a grid point to the least-squares direction; returns the phases' misfit, in rad².

    `phasors` is overwritten.
    """
    mean = 0j
    for j in range(len(phasors)):
        phasors[j] *= complex(search.steering[0, j, point], -search.steering[1, j, point])
        mean += phasors[j]
    mean *= 1 / np.sqrt(abs2(mean) + 1e-30)
    x = y = z = total = 0.0
    for j in range(len(phasors)):
        turned = phasors[j] * np.conj(mean)
        # Within 1% of the angle up to a radian, and far cheaper than arctan2.
        phase = 3 * turned.imag / (2 + turned.real) if turned.real > -0.5 else np.pi
        phasors[j], total = phase, total + phase
        x += search.inverse[0, j] * phase
        y += search.inverse[1, j] * phase
        z += search.inverse[2, j] * phase
    misfit, at = 0.0, search.positions
    for j in range(len(phasors)):
        fitted = total / len(phasors) + at[j, 0] * x + at[j, 1] * y + at[j, 2] * z
        misfit += (phasors[j].real - fitted) ** 2
    for axis, shift in enumerate((x, y, z)):
        direction[axis] = search.directions[point, axis] + shift / search.wavenumbers[bin_]
    return misfit / max(search.n_free, 1)


@nonallocating
def locate(search: Search, direction: Array, length: float) -> tuple[float, float, float]:
    """A direction's place; how well defined that is, up to 1; and its elevation in radians."""
    if search.axis[0] or search.axis[1]:
        place = LINE_SCALE * (direction[0] * search.axis[0] + direction[1] * search.axis[1])
        return place, 1.0 if abs(place) < 0.5 else 0.0, 0.0
    height = np.sqrt(max(1 - length * length, 0.0))
    x, y = direction[0] + height * search.normal[0], direction[1] + height * search.normal[1]
    level, z = np.sqrt(x * x + y * y), direction[2] + height * search.normal[2]
    return np.arctan2(y, x) / (2 * np.pi), min(level, 1.0), np.arctan(z / (level + 1e-30))


@nonallocating
def cell_of(place: float) -> int:
    return int(place % 1 * N_CELLS + 0.5) % N_CELLS
