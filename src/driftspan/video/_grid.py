"""The grid of square cells that the model lives on, and the way there and back.

A plane holds one value per cell, flat, inside a border one cell wide. The four neighbours of
cell `i` are then `i ± 1` and `i ± stride`, and a filter is one long loop that vectorises.
"""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.video._bands import Band
from driftspan.video._tone import Tone

# A cell's level is its evidence of an object, as a byte; from ON up it is in the mask.
ON = 128
MAX_CELL_PX = 16
_FULL_DETAIL_PIXELS = 30_000
_MOST_CELLS = 1 << 17
_ROWS_FETCHED = 24
_PROBE_SETS, _PROBES = 8, 512


class Planes(NamedTuple):
    """One frame on the grid."""

    cells: Array  # (n_channels, size), in grey levels
    expected: Array  # what the background predicts for them
    level: Array
    nearby: Array  # the highest level within a few cells
    weights: Array  # with which each cell is learnt
    watched: Array  # 255, but 0 on ignored cells and the border
    stride: int


def automatic_cell_px(n_pixels: int, min_area_px: int | None) -> int:
    """One cell per pixel for tiny frames, and otherwise at most about 130,000 cells.

    Cells are smaller still if an object of `min_area_px` would not fill 2 × 2 of them.
    """
    if n_pixels <= _FULL_DETAIL_PIXELS:
        return 1
    cell_px = min(MAX_CELL_PX, max(2, math.ceil(math.sqrt(n_pixels / _MOST_CELLS))))
    return cell_px if min_area_px is None else min(cell_px, max(1, math.isqrt(min_area_px) // 2))


class Grid:
    """The geometry of one video: its cells, which of them are watched, and where to sample."""

    def __init__(self, shape: tuple[int, ...], cell_px: int, ignored: Array | None) -> None:
        self.height, self.width = shape[:2]
        self.n_channels = shape[2] if len(shape) == 3 else 1
        self.cell_px = cell_px
        self.n_rows, self.n_columns = -(-self.height // cell_px), -(-self.width // cell_px)
        self.stride = self.n_columns + 2
        self.size = (self.n_rows + 2) * self.stride

        skipped: Array = np.zeros((self.n_rows, self.n_columns), bool)
        if ignored is not None:
            skipped = np.asarray(self._blocks(ignored).any(axis=(1, 3)))
        if skipped.all():
            raise InputError(
                "The ignore mask covers the whole frame. White, or any value but 0, marks the "
                "pixels to ignore; black marks those to watch."
            )
        self.watched = np.pad(~skipped, 1).ravel() * np.uint8(255)
        self.watched_pixels = None if ignored is None else ~ignored * np.uint8(255)
        self.reported: Array | None = None
        # An ignored cell repeats the nearest watched one: its own values then reach nothing.
        self.ignored_cells = self.stand_ins = np.zeros(0, np.intp)
        if skipped.any():
            from scipy import ndimage  # Slow to import, and seldom needed.

            rows, columns = ndimage.distance_transform_edt(
                skipped, return_distances=False, return_indices=True
            )[:, skipped]
            self.ignored_cells = np.flatnonzero(np.pad(skipped, 1))
            self.stand_ins = (rows.astype(np.intp) + 1) * self.stride + columns + 1
        candidates = np.flatnonzero(self.watched)
        self.n_watched = len(candidates)
        # One random cell from each of equally many stretches, so that every set covers the frame.
        places = np.arange(_PROBES) + np.random.default_rng(0).random((_PROBE_SETS, _PROBES))
        self.probes = candidates[(places * (self.n_watched / _PROBES)).astype(np.intp)]

    def report_only(self, pixels: Array) -> None:
        """Keep the results to the true pixels of an image. The model still sees the rest."""
        shown = pixels * np.uint8(255)
        self.watched_pixels = shown if self.watched_pixels is None else shown & self.watched_pixels
        cells = self._blocks(pixels).mean(axis=(1, 3)) >= 0.5
        self.reported = np.pad(cells, 1).ravel() * self.watched
        if not self.reported.any():
            raise InputError(
                f"The region to watch covers no part of the {self.width}x{self.height} frame "
                "that is not ignored."
            )

    def planes(self, count: int | None = None) -> Array:
        """Zeroed float planes, by default one per channel."""
        return np.zeros((count or self.n_channels, self.size), np.float32)

    def images(self, planes: Array) -> Array:
        """Planes (..., size) as images (..., n_rows, n_columns), without the border."""
        return planes.reshape(*planes.shape[:-1], -1, self.stride)[..., 1:-1, 1:-1]

    def from_images(self, images: Array, dtype: type = np.float32) -> Array:
        """The inverse of `images`; the border repeats the edge."""
        if images.shape[-2:] != (self.n_rows, self.n_columns):
            raise InputError(f"An image of the shape {images.shape} does not suit the frames.")
        margins = [(0, 0)] * (images.ndim - 2) + [(1, 1), (1, 1)]
        return np.pad(images, margins, "edge").reshape(*images.shape[:-2], -1).astype(dtype)

    def average(self, pixels: Array, tone: Tone, cells: Array, band: Band) -> None:
        """Set some rows of `cells` from a frame (height, width, n_channels)."""
        if pixels.dtype == np.uint8:
            shrink(pixels.reshape(self.height, -1), self.cell_px, cells, self.stride, band)
            return
        side, rows = self.cell_px, slice(*band)
        part = pixels[band.first * side : band.last * side]
        margins = (0, -len(part) % side), (0, -self.width % side), (0, 0)
        part = np.pad(part, margins, "edge") if margins[0][1] or margins[1][1] else part
        tall = part.reshape(-1, side, *part.shape[1:]).sum(axis=1, dtype=np.float32)
        means = np.add.reduce([tall[:, offset::side] for offset in range(side)]) / side**2
        levels = ((means - tone.black) * tone.gain).clip(0, tone.white)
        self.images(cells)[:, rows] = levels.transpose(2, 0, 1)

    def to_pixels(self, planes: Array) -> Array:
        """An image (height, width, n_planes) in which each pixel has its cell's value."""
        image = self.images(planes).transpose(1, 2, 0)
        image = image.repeat(self.cell_px, axis=1).repeat(self.cell_px, axis=0)
        return image[: self.height, : self.width]

    def _blocks(self, image: Array) -> Array:
        margins = (0, -self.height % self.cell_px), (0, -self.width % self.cell_px)
        return np.pad(image, margins).reshape(self.n_rows, self.cell_px, self.n_columns, -1)


@kernel
def shrink(frame: Array, cell_px: int, cells: Array, stride: int, band: Band) -> int:
    """Average a frame (height, width × channels) into some rows of `cells`.

    The result means nothing; returning it keeps the compiler from dropping `_fetch`.
    """
    (height, length), (first, last) = frame.shape, band
    n_channels, n_columns = len(cells), stride - 2
    step = cell_px * n_channels
    tall = np.empty((n_columns + 1) * step, np.uint16)
    square = np.empty(n_columns * step, np.uint16)
    share = np.float32(1 / cell_px**2)
    fetched = 0
    for row in range(first, last):
        top = row * cell_px
        if (row - first) % _ROWS_FETCHED == 0:
            fetched |= _fetch(frame[top : top + _ROWS_FETCHED * cell_px].ravel())
        upper, lower = frame[top], frame[min(top + 1, height - 1)]
        start = (row + 1) * stride + 1
        if cell_px == 1 and n_channels == 3:
            blue, green, red = cells[0, start:], cells[1, start:], cells[2, start:]
            for x in range(n_columns):
                blue[x], green[x], red[x] = upper[3 * x], upper[3 * x + 1], upper[3 * x + 2]
            continue
        if cell_px == 1:
            for i in range(length):
                tall[i] = upper[i]
        else:
            for i in range(length):
                tall[i] = upper[i] + lower[i]
        for offset in range(2, cell_px):
            lower = frame[min(top + offset, height - 1)]
            for i in range(length):
                tall[i] += lower[i]
        for i in range(length, len(square)):
            tall[i] = tall[i - n_channels]
        if cell_px == 2 and n_channels == 3:
            # The commonest case has constant steps, which the compiler turns into shuffles.
            blue, green, red = cells[0, start:], cells[1, start:], cells[2, start:]
            for x in range(n_columns):
                blue[x] = np.float32(np.int32(tall[6 * x] + tall[6 * x + 3])) * share
                green[x] = np.float32(np.int32(tall[6 * x + 1] + tall[6 * x + 4])) * share
                red[x] = np.float32(np.int32(tall[6 * x + 2] + tall[6 * x + 5])) * share
            continue
        for i in range(len(square)):
            square[i] = tall[i]
        for offset in range(1, cell_px):
            shifted = tall[offset * n_channels :]
            for i in range(len(square)):
                square[i] += shifted[i]
        for channel in range(n_channels):
            out, sums = cells[channel, start:], square[channel:]
            for x in range(n_columns):
                out[x] = np.float32(sums[np.uint64(x * step)]) * share
    return fetched


@nonallocating
def _fetch(pixels: Array) -> int:
    """Touch each cache line in order, which loads a frame far faster than its use by rows does."""
    bits = 0
    for i in range(0, len(pixels), 64):
        bits |= pixels[i]
    return bits


@nonallocating
def fill_unseen(cells: Array, ignored_cells: Array, stand_ins: Array, stride: int) -> None:
    """Give values to the ignored cells and the border."""
    for channel in range(len(cells)):
        plane = cells[channel]
        for j in range(len(ignored_cells)):
            plane[ignored_cells[j]] = plane[stand_ins[j]]
        repeat_edges(plane, stride)


@nonallocating
def repeat_edges(plane: Array, stride: int) -> None:
    """Copy a plane's outermost cells into its border."""
    size = len(plane)
    for start in range(stride, size - stride, stride):
        plane[start] = plane[start + 1]
        plane[start + stride - 1] = plane[start + stride - 2]
    first, bottom, last = plane[stride:], plane[size - stride :], plane[size - 2 * stride :]
    for i in range(stride):
        plane[i] = first[i]
        bottom[i] = last[i]


@kernel
def draw_mask(level: Array, runs: Array, stride: int, cell_px: int, mask: Array) -> None:
    """Set the pixels of a zeroed mask where the bilinearly enlarged level reaches ON."""
    height, width = mask.shape
    n_rows, n_columns = len(level) // stride - 2, stride - 2
    lefts, rights = np.full(n_rows + 2, stride), np.zeros(n_rows + 2, np.int64)
    for run in range(len(runs)):
        row = runs[run, 0] // stride
        lefts[row] = min(lefts[row], runs[run, 0] - row * stride)
        rights[row] = runs[run, 1] - row * stride
    blend = np.zeros(stride, np.int16)
    cut = ON * 2 * cell_px
    for y in range(height):
        above, weight = divmod(2 * y + 1 + cell_px, 2 * cell_px)
        above, below = max(above, 1), min(above + 1, n_rows)
        left = min(lefts[above], lefts[below]) - 1
        count = max(rights[above], rights[below]) + 1 - left
        if count <= 0:
            continue
        upper, lower = level[above * stride + left :], level[below * stride + left :]
        for i in range(count):
            blend[i] = upper[i] * (2 * cell_px - weight) + lower[i] * weight - cut
        i = 1
        while i < count - 1:
            if blend[i] < 0:
                i += 1
                continue
            # Cell centres lie at (column - 0.5) * cell_px; the level crosses ON between two.
            place = left + i - 0.5 - blend[i] / (blend[i] - blend[i - 1])
            start = 0 if left + i == 1 else math.ceil(place * cell_px - 0.5)
            while blend[i + 1] >= 0:
                i += 1
            place = left + i - 0.5 + blend[i] / (blend[i] - blend[i + 1])
            stop = width if left + i == n_columns else math.floor(place * cell_px + 0.5)
            span = mask[y, start:stop]
            for x in range(len(span)):
                span[x] = 255
            i += 1


@kernel
def copy_uncovered(
    frame: Array, planes: Planes, cell_px: int, count: int, step: int, plate: Array
) -> None:
    """Copy a frame's pixels outside the mask to `plate`, in every `step`-th row of cells."""
    level, stride = planes.level, planes.stride
    n_columns, cell_length = stride - 2, cell_px * frame.shape[2]
    for row in range(count % step, len(level) // stride - 2, step):
        levels, column = level[(row + 1) * stride + 1 :], 0
        while column < n_columns:
            start = column
            while column < n_columns and levels[column] < ON:
                column += 1
            for y in range(row * cell_px, min((row + 1) * cell_px, len(frame))):
                source = frame[y].reshape(-1)[start * cell_length : column * cell_length]
                target = plate[y].reshape(-1)[start * cell_length :]
                for i in range(len(source)):
                    target[i] = source[i]
            while column < n_columns and levels[column] >= ON:
                column += 1
