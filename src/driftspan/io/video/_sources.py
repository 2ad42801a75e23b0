"""Frames and their times from a file, a folder of images or a pipe."""

import logging
import math
import re
import sys
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import av
from av.container import InputContainer
from av.format import Flags

from driftspan._types import Array
from driftspan.errors import InputError, check_count, check_number
from driftspan.io.video._ahead import read_ahead
from driftspan.io.video._decode import (
    Frame,
    Picture,
    decode,
    open_container,
    read_image,
    resized,
    video_stream,
)

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_USUAL_FRAME_RATE = 25.0
# In a format that may be spliced, a step this long, in seconds and in frames, is a new clock.
_SPLICE_S, _SPLICE_FRAMES = 10.0, 10
# Skimming keeps five to eight frames a second. Frames of fewer pixels cost too little to skip.
_SKIM_STEP_S, _SKIM_PIXELS = 0.125, 200_000

Pictures = Generator[Picture, None, None]

_log = logging.getLogger("driftspan")


@dataclass(frozen=True)
class SourceOptions:
    """How to read an input.

    `frame_rate` replaces the timestamps, and `every` keeps one frame in so many; `skim` keeps
    five to eight a second of a large file. `raw` describes headerless frames, as "640x480" (BGR) or
    "640x480:gray". A URL that is silent for `timeout_s` is opened again: without end, or up to
    `reconnects` times in a row.
    """

    frame_rate: float | None = None
    every: int = 1
    raw: str | None = None
    timeout_s: float = 10.0
    reconnects: int | None = None
    skim: bool = False


class Source(ABC):
    """Frames from somewhere. `name` is safe to show, and `counts` holds what went wrong.

    Frames are 8-bit BGR or, with `keeps_depth`, 16-bit grey if they are grey and have more bits.
    """

    live = False
    keeps_depth = False
    outage: str | None = None
    """Why a live source gives nothing at present, without any secret; None while it is up."""

    def __init__(self, name: str, options: SourceOptions) -> None:
        check_count("--every", options.every)
        check_count("--reconnects", options.reconnects or 0, 0)
        check_number("--timeout-s", options.timeout_s, 0, math.inf)
        if options.frame_rate is not None:
            check_number("--frame-rate", options.frame_rate, 0, math.inf)
        self.name = name
        self.options = options
        self.frame_rate = options.frame_rate or _USUAL_FRAME_RATE
        self.counts: Counter[str] = Counter()
        self.duration_s: float | None = None
        self.files: list[Path] = []
        self.usual_size: tuple[int, ...] | None = None
        """The height and width that a camera's frames are to have, if not those of its first."""
        self.first_stamp: float | None = None
        """The timestamp of time 0, for as long as times are the container's own, shifted."""
        self._may_be_spliced = False
        self._stop = threading.Event()
        # For a source that does not wait: when its time 0 was, by `time.monotonic`.
        self._origin = math.inf
        self._time_s = 0.0

    def read(self) -> Generator[list[Frame], None, None]:
        """Yield blocks of frames from the start, decoding ahead on another thread."""
        self.counts, self._stop = Counter(), threading.Event()
        return read_ahead(self._frames(), self._stop, self.counts)

    def timed_pictures(self) -> Generator[tuple[Picture, float], None, None]:
        """Yield every picture from the start, with its time since the first."""
        offset = None
        with closing(self._pictures()) as pictures:
            for number, picture in enumerate(pictures):
                stamp = None if self.options.frame_rate else picture.stamp
                next_s = self._time_s + 1 / self.frame_rate if number else 0.0
                offset = None if picture.begins_anew else offset
                # Clocks start anywhere, and start again at a splice or a new connection.
                if stamp is not None and (offset is None or self._is_new_clock(stamp + offset)):
                    offset = next_s - stamp
                    self.first_stamp = None if number else stamp
                if not picture.is_presentation_time:
                    self.first_stamp = None
                self._time_s = next_s if stamp is None or offset is None else stamp + offset
                yield picture, self._time_s

    @abstractmethod
    def _pictures(self) -> Pictures:
        """Yield each picture, from the start."""

    def _is_new_clock(self, time_s: float) -> bool:
        step = time_s - self._time_s
        is_leap = step > max(_SPLICE_S, _SPLICE_FRAMES / self.frame_rate)
        return step <= 0 or (is_leap and self._may_be_spliced)

    def _frames(self) -> Generator[tuple[Frame, float], None, None]:
        due_s, size = 0.0, None
        with closing(self.timed_pictures()) as pictures:
            for number, (picture, time_s) in enumerate(pictures):
                if number % self.options.every or time_s < due_s:
                    continue
                image = picture.render()
                if self.live:
                    is_camera = picture.taken_at is not None
                    size = size or (self.usual_size if is_camera else None) or image.shape[:2]
                    image = image if image.shape[:2] == size else self._fitted(image, size)
                is_large = image.shape[0] * image.shape[1] >= _SKIM_PIXELS
                if self.options.skim and is_large and not self.live:
                    due_s = time_s + _SKIM_STEP_S
                yield Frame(image, number, time_s, picture.taken_at), self._origin + time_s

    def _fitted(self, image: Array, size: tuple[int, ...]) -> Array:
        """The model, the regions and the results all keep to one size."""
        if not self.counts["resized_frames"]:
            _log.warning(
                f"{self.name} has changed to {image.shape[1]}x{image.shape[0]}. Its frames are "
                f"scaled to {size[1]}x{size[0]}, which the model knows."
            )
        self.counts["resized_frames"] += 1
        return resized(image, size)

    def _raw_options(self) -> tuple[str | None, dict[str, str]]:
        """The container format and its options, for `av.open`."""
        if self.options.raw is None:
            return None, {}
        if not (match := re.fullmatch(r"([1-9]\d*x[1-9]\d*)(?::(\w+))?", self.options.raw)):
            raise InputError(
                f"--raw must look like 640x480 or 640x480:gray; got {self.options.raw!r}."
            )
        return "rawvideo", {"video_size": match[1], "pixel_format": match[2] or "bgr24"}

    def _play(self, container: InputContainer) -> Iterator[Picture]:
        stream = video_stream(container, self.name)
        # Decoding several frames at once is faster, but holds the newest ones back.
        stream.cctx.thread_type = "SLICE" if self.live else "AUTO"
        rate = stream.guessed_rate or stream.average_rate
        if rate and rate <= 1000 and not self.options.frame_rate:
            self.frame_rate = float(rate)
        self._may_be_spliced = Flags.ts_discont in Flags(container.format.flags)
        return decode(container, stream, self.name, self.counts, self.keeps_depth)


class FileSource(Source):
    """A video file."""

    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(str(path), options)
        self.path = path
        self.live = not path.is_file()

    def _pictures(self) -> Pictures:
        kind, options = self._raw_options()
        try:
            container = open_container(f"file:{self.path}", format=kind, options=options)
        except PermissionError:
            raise InputError(f"{self.name} cannot be read: permission denied.") from None
        except av.FFmpegError as error:
            raise InputError(
                f"{self.name} is not a video, or is cut off before its index ({error.strerror})."
            ) from None
        with container:
            pictures, first_s, last_s = self._play(container), None, 0.0
            stream = video_stream(container, self.name)
            if stream.duration and stream.time_base:
                self.duration_s = float(stream.duration * stream.time_base)
            elif container.duration and len(container.streams) == 1:
                self.duration_s = container.duration / av.time_base
            try:
                for picture in pictures:
                    if (stamp := picture.stamp) is not None:
                        first_s, last_s = stamp if first_s is None else first_s, stamp
                    yield picture
            except av.FFmpegError:
                self.counts["damaged_packets"] += 1
            # Such formats state no length; theirs is a guess from the first and last stamps.
            if self.duration_s and first_s is not None and not self._may_be_spliced:
                missing_s = self.duration_s - (last_s - first_s)
                if missing_s > max(0.5, 3 / self.frame_rate):
                    self.counts["missing_seconds"] = math.ceil(missing_s - 0.5)


class FolderSource(Source):
    """The images in a folder, as the frames of one video."""

    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(str(path), options)
        images = [
            file
            for file in path.iterdir()
            if file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")
        ]
        if not images:
            raise InputError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
        self.files = sorted(images, key=natural_order)
        self.duration_s = len(images) / self.frame_rate

    def _pictures(self) -> Pictures:
        shapes: list[tuple[int, ...]] = []
        for file in self.files:
            yield Picture(partial(self._read, file, shapes), None)

    def _read(self, file: Path, shapes: list[tuple[int, ...]]) -> Array:
        """`shapes` holds the shape of the first image that was read."""
        image = read_image(file, self.keeps_depth)
        if not shapes:
            shapes.append(image.shape)
        if image.shape[:2] != shapes[0][:2]:
            raise InputError(
                f"{file} is {image.shape[1]}x{image.shape[0]}, and the images before it are "
                f"{shapes[0][1]}x{shapes[0][0]}. Take it out of the folder, or resize it."
            )
        return image


def natural_order(path: Path) -> tuple[list[str | int], str]:
    """Sort "frame2" before "frame10"."""
    pieces = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path.name


class PipeSource(Source):
    """Standard input."""

    live = True

    def _pictures(self) -> Pictures:
        kind, options = self._raw_options()
        # A buffered read would wait for a full buffer, and hold a lock at exit.
        pipe = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        try:
            with open_container(pipe, format=kind, options=options) as container:
                yield from self._play(container)
        except av.FFmpegError as error:
            raise InputError(
                f"{self.name} cannot be read as video ({error.strerror}). Send Matroska, MPEG-TS "
                "or Y4M, or describe headerless frames with --raw WIDTHxHEIGHT."
            ) from None
