"""Frames with their objects marked: the overlay, and each event's picture."""

import cv2
import numpy as np

from driftspan._types import Array
from driftspan.video import Event

_TINT_BGR, _BOX_BGR = (40, 40, 255), (0, 220, 255)
_PICTURE_HEIGHT, _WIDEST_VIEW = 200, 400
# A close-up shows this many times its objects' extent, and at least so many pixels.
_CLOSE_UP_SPAN, _LEAST_CLOSE_UP_PX = 1.4, 64


def event_picture(image: Array, event: Event) -> Array:
    """A small view of the BGR frame at an event's peak; for motion, boxed and with a close-up."""
    height, width = image.shape[:2]
    scale = min(_PICTURE_HEIGHT / height, _WIDEST_VIEW / width)
    view = _scaled(image, scale, cv2.INTER_AREA).copy()
    if event.kind != "motion":
        return view
    box = [round(scale * length) for length in (event.x, event.y, event.width, event.height)]
    cv2.rectangle(view, (box[0] - 2, box[1] - 2, box[2] + 4, box[3] + 4), _BOX_BGR, 1)
    span = max(_LEAST_CLOSE_UP_PX, round(_CLOSE_UP_SPAN * max(event.width, event.height)))
    side = min(span, height, width)
    left = min(max(event.x + (event.width - side) // 2, 0), width - side)
    top = min(max(event.y + (event.height - side) // 2, 0), height - side)
    crop = image[top : top + side, left : left + side]
    close_up = cv2.resize(crop, (len(view), len(view)), interpolation=cv2.INTER_AREA)
    return np.hstack([view, np.full((len(view), 4, 3), 255, np.uint8), close_up])


def overlay(image: Array, mask: Array, boxes: Array, scale: float = 1.0) -> Array:
    """A copy of a BGR frame with its objects tinted and boxed."""
    marked, thickness = image.copy(), max(1, len(image) // 400)
    if len(boxes):
        tinted = cv2.transform(image, np.column_stack([0.6 * np.eye(3), 0.4 * np.array(_TINT_BGR)]))
        cv2.copyTo(tinted, mask, marked)
    for box in boxes.tolist():
        cv2.rectangle(marked, box, _BOX_BGR, thickness)
    return _scaled(marked, scale, cv2.INTER_AREA)


def _scaled(image: Array, scale: float, interpolation: int) -> Array:
    if scale == 1:
        return image
    size = [max(1, round(scale * length)) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=interpolation)
