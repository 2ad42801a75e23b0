"""Encode frames on a thread of their own, and join the parts of a video."""

import io
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from driftspan._types import Array

_MILLISECOND = Fraction(1, 1000)
_MOST_WAITING = 4
_IMAGE_FORMATS: dict[str, dict[str, Any]] = {
    ".png": {"format": "PNG", "compress_level": 1},
    ".jpg": {"format": "JPEG", "quality": 90},
}
_LIVE_MP4 = {"movflags": "+empty_moov+default_base_moof+frag_keyframe", "frag_duration": "1000000"}
_LIVE_MATROSKA = {"cluster_time_limit": "1000"}


def create_container(path: Path, kind: str, *, is_live: bool = False) -> OutputContainer:
    """Open for writing. An MP4 gets its index in front, where a browser looks first.

    A live file is written a second at a time, and plays as far as it has got.
    """
    options = {"movflags": "+faststart"} if kind == "mp4" else {}
    if is_live:
        options = {"flush_packets": "1"} | (_LIVE_MP4 if kind == "mp4" else _LIVE_MATROSKA)
    return av.open(f"file:{path}", "w", format=kind, options=options)


class Stretch:
    """Makes 16-bit grey frames visible as 8-bit BGR, all by the range of the first."""

    def __init__(self) -> None:
        self._range: tuple[float, float] | None = None

    def __call__(self, image: Array) -> Array:
        if image.dtype == np.uint8:
            return image
        if self._range is None:
            low, high = np.percentile(image[::2, ::2], [1, 99])
            # The margins leave room for objects that are warmer or colder than the scene.
            self._range = low - (high - low) / 8, max(high - low, 1) * 1.5
        black, span = self._range
        levels = (image - np.float32(black)) * np.float32(255 / span)
        return np.dstack([levels.clip(0, 255).astype(np.uint8)] * 3)


class VideoWriter:
    """One Matroska or MP4 file: grey images go in losslessly as FFV1, and BGR images as H.264."""

    def __init__(
        self, path: Path, frame_rate: float, kind: str = "matroska", *, is_live: bool = False
    ) -> None:
        kind = "mp4" if is_live and path.suffix == ".mp4" else kind
        self._container = create_container(path, kind, is_live=is_live)
        self._rate = Fraction(frame_rate).limit_denominator(1001) or _MILLISECOND
        self._stream: av.VideoStream | None = None
        self._converter = VideoReformatter()
        self._worker = ThreadPoolExecutor(1, "driftspan-encode")
        self._waiting: deque[Future[None]] = deque()

    def write(self, make_image: Callable[[], Array], time_ms: int) -> None:
        """Queue a frame; times must increase. `make_image` runs on the encoder's thread."""
        while len(self._waiting) >= _MOST_WAITING:
            self._waiting.popleft().result()
        self._waiting.append(self._worker.submit(self._encode, make_image, time_ms))

    def close(self) -> None:
        """Finish the file, or raise what went wrong with it."""
        self._worker.shutdown()
        with self._container:
            while self._waiting:
                self._waiting.popleft().result()
            if self._stream:
                self._container.mux(self._stream.encode(None))

    def _encode(self, make_image: Callable[[], Array], time_ms: int) -> None:
        image = make_image()
        if image.ndim == 2:
            frame = av.VideoFrame.from_numpy_buffer(image, "gray")
        else:
            # H.264 in 4:2:0, which every player takes, has no odd sizes.
            height, width = image.shape[:2]
            if height % 2 or width % 2:
                image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
            frame = av.VideoFrame.from_numpy_buffer(image, "bgr24")
            frame = self._converter.reformat(frame, format="yuv420p", threads=1)
        frame.pts, frame.time_base = time_ms, _MILLISECOND
        self._stream = self._stream or self._add_stream(frame)
        self._container.mux(self._stream.encode(frame))

    def _add_stream(self, frame: av.VideoFrame) -> av.VideoStream:
        if frame.format.name == "gray":
            stream = self._container.add_stream("ffv1", self._rate)
        else:
            # Without B-frames, packets are in order of time and parts can be laid end to end.
            stream = self._container.add_stream(
                "libx264", self._rate, {"preset": "superfast", "bf": "0"}
            )
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, frame.format.name
        codec.time_base = _MILLISECOND
        if frame.format.name != "gray":
            codec.colorspace = 6  # BT.601, as FFmpeg converts.
        return stream


def join_videos(pieces: list[Path], target: Path) -> None:
    """Copy the packets of consecutive parts into one file, of the kind that its suffix names."""
    with create_container(target, "mp4" if target.suffix == ".mp4" else "matroska") as whole:
        for piece in pieces:
            with av.open(f"file:{piece}", "r") as part:
                source = part.streams.video[0]
                if not whole.streams.video:
                    whole.add_stream_from_template(source)
                for packet in part.demux(source):
                    if packet.size:
                        packet.stream, packet.dts = whole.streams.video[0], packet.pts
                        whole.mux(packet)


def encode_image(image: Array, suffix: str) -> bytes:
    """A grey or BGR image as the bytes of a ".png" or ".jpg" file."""
    file, picture = io.BytesIO(), Image.fromarray(image[..., ::-1] if image.ndim == 3 else image)
    picture.save(file, **_IMAGE_FORMATS[suffix])
    return file.getvalue()
