"""Pictures of a video's results: the overlay, and the parts of the report."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from driftspan._types import Array
from driftspan.report import BLUE, ORANGE, RED, Timeline

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TINT_BGR, _BOX_BGR = (40, 40, 255), (0, 220, 255)
_THUMBNAIL_PX = 320


def overlay(image: Array, mask: Array, boxes: Array, scale: float = 1.0) -> Array:
    """A copy of a BGR frame with its objects tinted and boxed."""
    marked, thickness = image.copy(), max(1, len(image) // 400)
    if len(boxes):
        tinted = cv2.transform(image, np.column_stack([0.6 * np.eye(3), 0.4 * np.array(_TINT_BGR)]))
        cv2.copyTo(tinted, mask, marked)
    for box in boxes.tolist():
        cv2.rectangle(marked, box, _BOX_BGR, thickness)
    return _scaled(marked, scale, cv2.INTER_AREA)


def thumbnail(image: Array) -> Array:
    """A small BGR copy of a grey or BGR image, of the size that the report shows."""
    small = _scaled(image, _THUMBNAIL_PX / max(image.shape[:2]), cv2.INTER_LINEAR)
    return small if small.ndim == 3 else cv2.cvtColor(small, cv2.COLOR_GRAY2BGR)


def side_by_side(*images: Array) -> Array:
    """BGR images of one height in a row, with white between them."""
    margins = ((0, 0), (0, 6), (0, 0))
    return np.hstack([np.pad(image, margins, constant_values=255) for image in images])[:, :-6]


def plot_activity(axes: "Axes", activity: Timeline) -> "Axes":
    """Draw the masked share of the picture over time, and mark changes of light and scene.

    The timeline's series are the time, the share, and a flag for each kind of change.
    """
    times, (_, share, *changes) = activity.low[:, 0], activity.high.T
    axes.fill_between(times, 100 * share, step="post", color=BLUE, linewidth=0.6)
    kinds = (("lighting change", ORANGE), ("scene change", RED))
    for flags, (label, colour) in zip(changes, kinds, strict=True):
        if flags.any():
            where = axes.get_xaxis_transform()
            axes.vlines(times[flags > 0], 0, 1, colour, label=label, transform=where)
            axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    axes.set(xlabel="time (s)", ylabel="moving share of the picture (%)", ylim=(0, None))
    axes.margins(x=0)
    return axes


def _scaled(image: Array, scale: float, interpolation: int) -> Array:
    if scale == 1:
        return image
    size = [max(1, round(scale * length)) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=interpolation)
