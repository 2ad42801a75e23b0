"""A video in grey, with the true foreground of some of its frames."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError

_MOST_FRAME_PIXELS, _MOST_PIXELS = 640 * 480, 500_000_000
_LUMA_BGR = np.array([0.114, 0.587, 0.299])
_FORMAT = (
    "Expected an npz file with `frame`, the numbers of k frames counted from 0, and `label`, of "
    "shape (k, height, width), with 1 for foreground, 0 for background and -1 for not scored."
)


class Clip(NamedTuple):
    frames: Array  # (n_frames, height, width), uint8
    labelled: Array  # frame numbers, rising
    labels: Array  # (len(labelled), height, width)


def read_clip(video: Path, masks: Path, n_unscored: int) -> Clip:
    """Read and check both files. Masks of the first `n_unscored` frames are left out."""
    labelled, labels = _read_masks(masks)
    labelled, labels = labelled[labelled >= n_unscored], labels[labelled >= n_unscored]
    if not ((labels == 0).any() and (labels == 1).any()):
        raise InputError(
            f"{masks} must mark both foreground and background, from frame {n_unscored} on."
        )
    frames = _read_frames(video, masks, labels.shape[1:])
    if labelled[-1] >= len(frames):
        raise InputError(
            f"{masks} labels frame {labelled[-1]}, and {video} has {len(frames)} frames, "
            "counted from 0. Give the video that the masks belong to."
        )
    return Clip(frames, labelled, labels)


def _read_masks(path: Path) -> tuple[Array, Array]:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            labelled, labels = arrays["frame"], arrays["label"]
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile, ZlibError):
        raise InputError(f"{path} holds no masks. {_FORMAT}") from None
    if labelled.dtype.kind not in "iu" or labels.ndim != 3 or labelled.shape != labels.shape[:1]:
        raise InputError(
            f"{path} has {labelled.dtype} frame numbers of shape {labelled.shape} and labels of "
            f"shape {labels.shape}. {_FORMAT}"
        )
    if len(strays := labels[~np.isin(labels, (-1, 0, 1))]):
        raise InputError(f"{path} has the label {strays[0]}. {_FORMAT}")
    numbers, order = np.unique(labelled, return_index=True)
    if len(numbers) < len(labelled) or (numbers < 0).any():
        raise InputError(f"{path} has a negative or repeated frame number. {_FORMAT}")
    return numbers, labels[order].astype(np.int8)


def _read_frames(video: Path, masks: Path, shape: tuple[int, ...]) -> Array:
    from driftspan.io.video import SourceOptions, open_source

    frames: list[Array] = []
    with closing(open_source(str(video), SourceOptions()).read()) as blocks:
        for image in (frame.image for block in blocks for frame in block):
            height, width = image.shape[:2]
            if (height, width) != shape:
                raise InputError(
                    f"{video} has frames of {width}x{height}, and {masks} has masks of "
                    f"{shape[1]}x{shape[0]}. They must be of one size."
                )
            if height * width > min(_MOST_FRAME_PIXELS, _MOST_PIXELS / (len(frames) + 1)):
                raise InputError(
                    f"{video} is too large: the limits are {_MOST_FRAME_PIXELS:,} pixels a frame "
                    f"and {_MOST_PIXELS:,} in all. Scale it down or shorten it, with its masks."
                )
            frames.append(np.rint(image @ _LUMA_BGR).astype(np.uint8))
    return np.array(frames)
