"""From a container to upright BGR images with their timestamps."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.video import MAX_PIXELS

# FFmpeg would render a text file as a film of scrolling text.
_TEXT_CODECS = ("ansi", "bintext", "idf", "xbin")


class Frame(NamedTuple):
    """A BGR image, its place in the source counting from 0, and its time since the first."""

    image: Array
    number: int
    time_s: float


def video_stream(container: InputContainer, name: str) -> av.VideoStream:
    """The first stream of moving pictures, if its frames are within the size limit."""
    for stream in container.streams.video:
        codec = stream.codec_context
        is_cover_art = stream.disposition & av.stream.Disposition.attached_pic
        if codec is None or is_cover_art or codec.name in _TEXT_CODECS:
            continue
        _check_size(codec.width, codec.height, name)
        return stream
    raise InputError(f"{name} holds no video that can be decoded.")


def decode(
    container: InputContainer, stream: av.VideoStream, name: str, counts: Counter[str]
) -> Iterator[tuple[Array, float | None]]:
    """Yield each image and its timestamp. Damaged packets are skipped, and counted."""
    converter, matrix = VideoReformatter(), None
    for picture in _pictures(container, stream, counts):
        _check_size(picture.width, picture.height, name)
        if matrix is None:
            side_data = picture.side_data.get("DISPLAYMATRIX")
            matrix = np.frombuffer(bytes(side_data), np.int32) if side_data else np.eye(3).ravel()
        image = converter.reformat(picture, format="bgr24", threads=1).to_ndarray()
        yield _upright(np.ascontiguousarray(image), matrix), picture.time


def read_image(path: Path) -> Array:
    """A still picture as upright BGR."""
    # An open file keeps FFmpeg from reading "%d" or "rtsp:" in the name as an instruction.
    with path.open("rb") as file:
        try:
            with av.open(file, "r") as container:
                stream = video_stream(container, str(path))
                for image, _ in decode(container, stream, str(path), Counter()):
                    return image
        except (av.FFmpegError, OSError):
            pass
    raise InputError(f"{path} is damaged or is not an image.")


def _pictures(
    container: InputContainer, stream: av.VideoStream, counts: Counter[str]
) -> Iterator[av.VideoFrame]:
    try:
        for packet in container.demux(stream):
            try:
                yield from stream.decode(packet)
            except av.FFmpegError:
                counts["damaged_packets"] += 1
    except av.FFmpegError:
        # The frames that the decoder still holds are good.
        yield from stream.decode(None)
        raise


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{name} has frames of {width}x{height}, above the limit of {MAX_PIXELS:,} pixels "
            "(8192x4320). Scale it down."
        )


def _upright(image: Array, matrix: Array) -> Array:
    """Turn and mirror an image as a player would; the matrix maps (x, y, 1) to the display."""
    (a, b, _), (c, d, _), _ = matrix.reshape(3, 3).tolist()
    if abs(b) > abs(a):
        image, a, d = cv2.transpose(image), c, b
    if a < 0:
        image = cv2.flip(image, 1)
    return cv2.flip(image, 0) if d < 0 else image
