"""From a container to upright images with their timestamps."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.video import MAX_PIXELS

# FFmpeg would render a text file as a film of scrolling text.
_TEXT_CODECS = ("ansi", "bintext", "idf", "xbin")
# These store no presentation times, and FFmpeg's guesses are out of order with B-frames.
_DECODING_TIMES_ONLY = ("avi", "asf")
# By whether rows and columns are swapped, and then whether x and y are mirrored.
_TURNS = {
    (False, True, False): Image.Transpose.FLIP_LEFT_RIGHT,
    (False, False, True): Image.Transpose.FLIP_TOP_BOTTOM,
    (False, True, True): Image.Transpose.ROTATE_180,
    (True, False, False): Image.Transpose.TRANSPOSE,
    (True, True, False): Image.Transpose.ROTATE_270,
    (True, False, True): Image.Transpose.ROTATE_90,
    (True, True, True): Image.Transpose.TRANSVERSE,
}


class Frame(NamedTuple):
    """An image, its place in the source counting from 0, and its time since the first.

    A camera also tells when it was taken, in seconds since 1970.
    """

    image: Array
    number: int
    time_s: float
    taken_at: float | None = None


class Picture(NamedTuple):
    """A decoded frame. Only `render` pays for turning it into an upright image."""

    render: Callable[[], Array]
    stamp: float | None
    is_presentation_time: bool = True
    taken_at: float | None = None
    begins_anew: bool = False
    """Whether it is the first of a camera's connection, whose stamps may start anywhere."""


def open_container(file: Any, **options: Any) -> InputContainer:
    container: InputContainer = av.open(file, "r", **options)
    return container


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
    container: InputContainer,
    stream: av.VideoStream,
    name: str,
    counts: Counter[str],
    keep_depth: bool = False,
) -> Iterator[Picture]:
    """Yield each picture. Damaged packets are skipped, and counted."""
    converter, matrix = VideoReformatter(), None
    last: tuple[Any, Any] = (None, None)
    trusts_pts = container.format.name not in _DECODING_TIMES_ONLY
    tick_s = stream.time_base or 0

    def render(picture: av.VideoFrame, matrix: Array) -> Array:
        image = _pixels(picture, converter, keep_depth)
        return _upright(np.ascontiguousarray(image), matrix)

    for picture in _pictures(container, stream, counts):
        _check_size(picture.width, picture.height, name)
        if matrix is None:
            side_data = picture.side_data.get("DISPLAYMATRIX")
            matrix = np.frombuffer(bytes(side_data), np.int32) if side_data else np.eye(3).ravel()
        pts, dts = picture.pts, picture.dts
        # A file that was copied from such a format has the same fault. At a splice both go back.
        if pts is not None and dts is not None and None not in last:
            trusts_pts &= not (pts < last[0] and dts > last[1])
        last, ticks = (pts, dts), pts if trusts_pts else dts
        stamp = float(ticks * tick_s) if ticks is not None and tick_s else None
        yield Picture(partial(render, picture, matrix), stamp, trusts_pts)


def _pixels(picture: av.VideoFrame, converter: VideoReformatter, keep_depth: bool) -> Array:
    layout = picture.format
    is_deep_grey = layout.name.startswith(("gray", "ya")) and layout.components[0].bits > 8
    if keep_depth and is_deep_grey:
        return converter.reformat(picture, format="gray16le", threads=1).to_ndarray()
    return converter.reformat(picture, format="bgr24", threads=1).to_ndarray()


def resized(image: Array, size: tuple[int, ...]) -> Array:
    """An image of `decode`, stretched to a height and a width."""
    frame = av.VideoFrame.from_ndarray(image, "bgr24" if image.ndim == 3 else "gray16le")
    scaled = frame.reformat(size[1], size[0], interpolation="BICUBIC", threads=1)
    return np.ascontiguousarray(scaled.to_ndarray())


def read_image(path: Path, keep_depth: bool = False) -> Array:
    """A still picture as upright BGR or, with `keep_depth`, as the 16-bit grey that it may be."""
    # An open file keeps FFmpeg from reading "%d" or "rtsp:" in the name as an instruction.
    with path.open("rb") as file:
        try:
            with open_container(file) as container:
                stream = video_stream(container, str(path))
                for picture in decode(container, stream, str(path), Counter(), keep_depth):
                    return picture.render()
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
    if is_turned := abs(b) > abs(a):
        a, d = c, b
    turn = _TURNS.get((is_turned, a < 0, d < 0))
    # NumPy takes three times as long over pixels of three bytes.
    return image if turn is None else np.array(Image.fromarray(image).transpose(turn))
