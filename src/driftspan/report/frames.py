"""Frames with their objects marked: the overlay, and each event's picture."""

import numpy as np
from PIL import Image

from driftspan._types import Array
from driftspan.video import Event

_TINT_BGR, _BOX_BGR = (40, 40, 255), (0, 220, 255)
# What each level of each channel becomes under the tint.
_TINTED = np.rint(np.add.outer(0.4 * np.array(_TINT_BGR), 0.6 * np.arange(256))).astype(np.uint8)
_ROWS_PER_LINE_PX = 500
_PICTURE_HEIGHT, _WIDEST_VIEW = 200, 400
# A close-up shows this many times its objects' extent, and at least so many pixels.
_CLOSE_UP_SPAN, _LEAST_CLOSE_UP_PX = 1.4, 64


def event_picture(image: Array, event: Event) -> Array:
    """A small view of the BGR frame at an event's peak; for motion, boxed and with a close-up."""
    height, width = image.shape[:2]
    scale = min(_PICTURE_HEIGHT / height, _WIDEST_VIEW / width)
    view = _scaled(image, scale)
    if event.kind != "motion":
        return view
    x, y, *size = (round(scale * n) for n in (event.x, event.y, event.width, event.height))
    _draw_box(view, [x - 2, y - 2, size[0] + 4, size[1] + 4], 1)
    span = max(_LEAST_CLOSE_UP_PX, round(_CLOSE_UP_SPAN * max(event.width, event.height)))
    side = min(span, height, width)
    left = min(max(event.x + (event.width - side) // 2, 0), width - side)
    top = min(max(event.y + (event.height - side) // 2, 0), height - side)
    crop = image[top : top + side, left : left + side]
    close_up = _scaled(crop, len(view) / side)
    return np.hstack([view, np.full((len(view), 4, 3), 255, np.uint8), close_up])


def overlay(image: Array, mask: Array, boxes: Array, scale: float = 1.0) -> Array:
    """A copy of a BGR frame with its objects tinted and boxed."""
    marked = image.copy()
    if len(boxes):
        pixels, inside = marked.reshape(-1).view("V3"), np.flatnonzero(mask > 0)
        tinted = pixels.take(inside).view(np.uint8).reshape(-1, 3)
        for channel, levels in enumerate(_TINTED):
            tinted[:, channel] = levels.take(tinted[:, channel])
        pixels[inside] = tinted.reshape(-1).view("V3")
    for box in boxes.tolist():
        _draw_box(marked, box, 1 + len(image) // _ROWS_PER_LINE_PX)
    return marked if scale == 1 else _scaled(marked, scale)


def _draw_box(image: Array, box: list[int], thickness: int) -> None:
    x, y, width, height = box
    area = image[max(y, 0) : y + height, max(x, 0) : x + width]
    area[:thickness] = area[-thickness:] = area[:, :thickness] = area[:, -thickness:] = _BOX_BGR


def _scaled(image: Array, scale: float) -> Array:
    height, width = (max(1, round(scale * length)) for length in image.shape[:2])
    method = Image.Resampling.BOX if scale < 1 else Image.Resampling.BILINEAR
    return np.array(Image.fromarray(image).resize((width, height), method))
