"""The part of the picture to ignore or to watch, given as an image or as polygons."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from driftspan._types import Array
from driftspan.errors import InputError

Region: TypeAlias = Array | list[Array]


def check_region(name: str, region: Array | Sequence[ArrayLike]) -> Region:
    """Return a boolean image, or a list of polygons of shape (n_corners, 2)."""
    expected = (
        f"{name} must be an image array whose nonzero pixels mark the region, or a list of "
        "polygons, each a list of at least three (x, y) corners"
    )
    if isinstance(region, np.ndarray):
        if region.ndim == 2:
            return np.asarray(region != 0)
        if region.ndim == 3 and region.shape[2] in (1, 3):
            return np.asarray(region.any(axis=2))
        raise InputError(f"{expected}; got an array of shape {region.shape}.")
    try:
        polygons = [np.array(corners, np.float64) for corners in region]
    except (TypeError, ValueError) as error:
        raise InputError(f"{expected}; got {region!r}.") from error
    for polygon in polygons:
        if polygon.shape[1:] != (2,) or len(polygon) < 3 or not np.isfinite(polygon).all():
            raise InputError(f"{expected}; got the polygon {polygon.tolist()}.")
    return polygons


def region_pixels(name: str, region: Region, height: int, width: int) -> Array:
    """A boolean image of the frame's size. A pixel is in a polygon if its centre is."""
    if isinstance(region, np.ndarray):
        if region.shape != (height, width):
            raise InputError(
                f"The {name} mask is {region.shape[1]}x{region.shape[0]} and the frame is "
                f"{width}x{height} (width x height). Draw the mask on a frame of this video."
            )
        return region
    covered = np.zeros((height, width), bool)
    y, x = np.arange(height) + 0.5, np.arange(width) + 0.5
    for polygon in region:
        inside = np.zeros_like(covered)
        for (x0, y0), (x1, y1) in zip(polygon, np.roll(polygon, 1, axis=0), strict=True):
            crossed = (y0 > y) != (y1 > y)
            inside[crossed] ^= x < (x0 + (y[crossed, None] - y0) / (y1 - y0) * (x1 - x0))
        covered |= inside
    return covered
