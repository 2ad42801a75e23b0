"""The four kinds of input: a file, a folder of images, a pipe and a URL."""

import logging
import math
import re
import ssl
import sys
import threading
import time
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer

from driftspan._types import Array
from driftspan.errors import InputError, check_count, check_number
from driftspan.io.video._ahead import read_ahead
from driftspan.io.video._decode import Frame, decode, read_image, video_stream

_IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_USUAL_FRAME_RATE = 25.0
_LONGEST_PAUSE_S = 8.0

_log = logging.getLogger("driftspan")

Images = Generator[tuple[Array, float | None], None, None]


@dataclass(frozen=True)
class SourceOptions:
    """How to read an input.

    `frame_rate` replaces the timestamps, and `every` keeps one frame in so many. `raw` describes
    headerless frames, as "640x480" (BGR) or "640x480:gray". A URL that is silent for `timeout_s`
    is opened again, up to `reconnects` times in a row.
    """

    frame_rate: float | None = None
    every: int = 1
    raw: str | None = None
    timeout_s: float = 10.0
    reconnects: int = 5


def open_source(address: str, options: SourceOptions) -> "Source":
    """The source for a path, a URL, or "-" for standard input. Nothing is read yet."""
    if address == "-":
        return _Pipe("standard input", options)
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", address):
        return _Stream(address, options)
    path = Path(address)
    if path.is_dir():
        return _Folder(path, options)
    if not path.exists():
        # A URL that lacks its scheme may still hold a password.
        shown = "The input" if re.search("[@=]", address) else address
        raise InputError(f"{shown} does not exist. Name a video, a folder of images, or a URL.")
    return _File(path, options)


class Source(ABC):
    """Frames from somewhere. `name` is safe to show, and `counts` holds what went wrong."""

    live = False

    def __init__(self, name: str, options: SourceOptions) -> None:
        check_count("--every", options.every)
        check_count("--reconnects", options.reconnects, 0)
        check_number("--timeout-s", options.timeout_s, 0, math.inf)
        if options.frame_rate is not None:
            check_number("--frame-rate", options.frame_rate, 0, math.inf)
        self.name = name
        self.options = options
        self.frame_rate = options.frame_rate or _USUAL_FRAME_RATE
        self.counts: Counter[str] = Counter()
        self.duration_s: float | None = None
        self._stop = threading.Event()
        # For a source that does not wait: when its time 0 was, by `time.monotonic`.
        self._origin = math.inf
        self._time_s = 0.0
        self._gap_s: float | None = None

    def read(self) -> Generator[list[Frame], None, None]:
        """Yield blocks of frames from the start, decoding ahead on another thread."""
        self.counts, self._stop = Counter(), threading.Event()
        return read_ahead(self._frames(), self._stop, self.counts)

    @abstractmethod
    def _images(self) -> Images:
        """Yield each image and its timestamp, if it has one."""

    def _frames(self) -> Generator[tuple[Frame, float], None, None]:
        offset = None
        with closing(self._images()) as images:
            for number, (image, stamp) in enumerate(images):
                step = max(1 / self.frame_rate, self._gap_s or 0)
                next_s = self._time_s + step if number else 0.0
                if stamp is None or self.options.frame_rate:
                    self._time_s = next_s
                else:
                    # Clocks start anywhere, and start again at a splice or a new connection.
                    if offset is None or self._gap_s or stamp + offset <= self._time_s:
                        offset = next_s - stamp
                    self._time_s = stamp + offset
                self._gap_s = None
                if number % self.options.every == 0:
                    yield Frame(image, number, self._time_s), self._origin + self._time_s

    def _raw_options(self) -> tuple[str | None, dict[str, str]]:
        """The container format and its options, for `av.open`."""
        if self.options.raw is None:
            return None, {}
        if not (match := re.fullmatch(r"([1-9]\d*x[1-9]\d*)(?::(\w+))?", self.options.raw)):
            raise InputError(
                f"--raw must look like 640x480 or 640x480:gray; got {self.options.raw!r}."
            )
        return "rawvideo", {"video_size": match[1], "pixel_format": match[2] or "bgr24"}

    def _play(self, container: InputContainer) -> Iterator[tuple[Array, float | None]]:
        stream = video_stream(container, self.name)
        # Decoding several frames at once is faster, but holds the newest ones back.
        stream.thread_type = "SLICE" if self.live else "AUTO"
        rate = stream.guessed_rate or stream.average_rate
        if rate and rate <= 1000 and not self.options.frame_rate:
            self.frame_rate = float(rate)
        return decode(container, stream, self.name, self.counts)


class _File(Source):
    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(str(path), options)
        self._path = path
        self.live = not path.is_file()

    def _images(self) -> Images:
        kind, options = self._raw_options()
        try:
            container = av.open(f"file:{self._path}", "r", format=kind, options=options)
        except PermissionError:
            raise InputError(f"{self.name} cannot be read: permission denied.") from None
        except av.FFmpegError as error:
            raise InputError(
                f"{self.name} is not a video, or is cut off before its index ({error.strerror})."
            ) from None
        with container:
            images, first_s, last_s = self._play(container), None, 0.0
            stream = video_stream(container, self.name)
            if stream.duration and stream.time_base:
                self.duration_s = float(stream.duration * stream.time_base)
            elif container.duration and len(container.streams) == 1:
                self.duration_s = container.duration / av.time_base
            try:
                for image, stamp in images:
                    if stamp is not None:
                        first_s, last_s = stamp if first_s is None else first_s, stamp
                    yield image, stamp
            except av.FFmpegError:
                self.counts["damaged_packets"] += 1
            if self.duration_s and first_s is not None:
                missing_s = self.duration_s - (last_s - first_s)
                if missing_s > max(0.5, 3 / self.frame_rate):
                    self.counts["missing_seconds"] = math.ceil(missing_s - 0.5)


class _Folder(Source):
    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(str(path), options)
        images = [
            file
            for file in path.iterdir()
            if file.suffix.lower() in _IMAGE_SUFFIXES and not file.name.startswith(".")
        ]
        if not images:
            raise InputError(f"{path} holds no images ({', '.join(_IMAGE_SUFFIXES)}).")
        self.files = sorted(images, key=_natural_order)
        self.duration_s = len(images) / self.frame_rate

    def _images(self) -> Images:
        shape = None
        for file in self.files:
            image = read_image(file)
            shape = shape or image.shape
            if image.shape != shape:
                raise InputError(
                    f"{file} is {image.shape[1]}x{image.shape[0]}, and the images before it are "
                    f"{shape[1]}x{shape[0]}. Take it out of the folder, or resize it."
                )
            yield image, None


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """Sort "frame2" before "frame10"."""
    pieces = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path.name


class _Pipe(Source):
    live = True

    def _images(self) -> Images:
        kind, options = self._raw_options()
        # A buffered read would wait for a full buffer, and hold a lock at exit.
        pipe = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        try:
            with av.open(pipe, "r", format=kind, options=options) as container:
                yield from self._play(container)
        except av.FFmpegError as error:
            raise InputError(
                f"{self.name} cannot be read as video ({error.strerror}). Send Matroska, MPEG-TS "
                "or Y4M, or describe headerless frames with --raw WIDTHxHEIGHT."
            ) from None


class _Stream(Source):
    live = True

    def __init__(self, url: str, options: SourceOptions) -> None:
        super().__init__(_without_secrets(url), options)
        self._url = url
        self._n_delivered = 0
        self._delivered_at = 0.0
        self._replayed: int | None = None

    def _images(self) -> Images:
        failures = 0
        while True:
            before = self._n_delivered
            try:
                if (yield from self._connection()):
                    return
                cause = "the stream ended"
            except av.FFmpegError as error:
                # The error's own text holds the whole URL.
                cause = str(error.strerror)
                if isinstance(error, av.ExitError):
                    cause, self._replayed = "timed out", None
            if not self._n_delivered:
                is_secure = self.name.partition("://")[0].lower() in ("https", "rtsps", "rtmps")
                hint = " If it has a certificate of its own, name that file in SSL_CERT_FILE."
                raise InputError(f"{self.name} gave no video: {cause}.{hint * is_secure}")
            failures = 1 if self._n_delivered > before else failures + 1
            if failures > self.options.reconnects:
                _log.warning(f"{self.name}: {cause}; giving up.")
                self.counts["connection_lost"] = 1
                return
            _log.warning(f"{self.name}: {cause}; connecting again.")
            if self._stop.wait(min(_LONGEST_PAUSE_S, 0.125 * 2 ** min(failures, 10))):
                return

    def _connection(self) -> Generator[tuple[Array, float | None], None, bool]:
        """Yield the images of one connection, and return whether they were a whole recording."""
        kind, options = self._raw_options()
        options |= {"rtsp_transport": "tcp", "analyzeduration": "500000"}
        # FFmpeg would otherwise send the password to any server that answers.
        options["tls_verify"] = "1"
        if trusted := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = trusted
        timeout = self.options.timeout_s
        with av.open(self._url, "r", format=kind, options=options, timeout=timeout) as container:
            is_recording = bool(container.size)
            n_known = self._n_delivered if is_recording else 0
            for index, (image, stamp) in enumerate(self._play(container)):
                if index < n_known:
                    continue
                if index == 0 and not is_recording:
                    # A server that hangs up and starts again alike is playing a recording.
                    opening = zlib.crc32(image.data, zlib.crc32(repr(stamp).encode()))
                    if opening == self._replayed:
                        return True
                    self._replayed = opening
                    if self._n_delivered:
                        self._gap_s = time.monotonic() - self._delivered_at
                    self._origin = time.monotonic() - self._time_s - (self._gap_s or 0)
                if index == n_known and self._n_delivered:
                    self.counts["reconnections"] += 1
                self._n_delivered, self._delivered_at = self._n_delivered + 1, time.monotonic()
                yield image, stamp
            return is_recording


def _without_secrets(url: str) -> str:
    """A URL's scheme and host. Cameras take passwords before the host, in the path and after it."""
    scheme, rest = url.split("://", 1)
    login, _, rest = rest.rpartition("@")
    host = re.match(r"([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(?=$|[/?#])", rest)
    # After one of these characters, the "@" may itself be part of a password.
    is_clear = host and not re.search("[/?#]", login)
    return f"{scheme}://{host[0] if host and is_clear else '...'}"
