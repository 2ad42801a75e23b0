"""Video behind a URL: a live camera, or a recording on a server."""

import io
import logging
import math
import re
import socket
import ssl
import time
import zlib
from collections.abc import Generator
from contextlib import closing, suppress
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from driftspan.errors import InputError
from driftspan.io.video._camera_clock import CameraClock
from driftspan.io.video._decode import Picture, open_container, video_stream
from driftspan.io.video._hls import Playlist, Segment, trust
from driftspan.io.video._sources import Pictures, Source, SourceOptions

_LONGEST_PAUSE_S = 2.0
_TIMED_OUT = "timed out"
_MOTION_JPEG = "mpjpeg"  # It has no timestamps, and FFmpeg makes up 25 frames a second.
_TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
_FILE_URL = re.compile(r"(?i)https?://[^?#]*\.(?:avi|m4v|mkv|mov|mp4|mpe?g|webm|wmv)(?:$|[?#])")
_UDP_BUFFER_BYTES = 4 << 20  # A keyframe comes all at once.
# The segments of a playlist come in bursts, and may wait this long for their turn.
_SEGMENT_PATIENCE_S = 30.0
_MOST_SEGMENTS_TO_A_KEYFRAME = 8

Connection = Generator[Picture, None, bool]
"""Yields the pictures of one connection, and returns whether the video has come to its end."""

_log = logging.getLogger("driftspan")


class CameraSource(Source):
    live = True

    def __init__(self, url: str, options: SourceOptions) -> None:
        super().__init__(_without_secrets(url), options)
        self._url, self._scheme = url, url.partition("://")[0].lower()
        self._is_http = self._scheme in ("http", "https")
        self._playlist: Playlist | None = None
        self._clock = CameraClock()
        self._n_delivered = 0
        self._replayed: int | None = None
        self._since_keyframe: list[bytes] = []
        self._last_stamp = -math.inf

    def timed_pictures(self) -> Generator[tuple[Picture, float], None, None]:
        clock = self._clock
        with closing(super().timed_pictures()) as pictures:
            for picture, stream_s in pictures:
                if picture.taken_at is None:
                    yield picture, stream_s
                    continue
                for timed in clock.add(picture, stream_s):
                    self._origin = clock.origin + _SEGMENT_PATIENCE_S * bool(self._playlist)
                    yield timed
        yield from clock.flush()

    def _pictures(self) -> Pictures:
        self._raw_options()  # A bad option is no reason to wait.
        failures, told = 0, ""
        while True:
            before, is_first = self._n_delivered, True
            try:
                with closing(self._connection()) as connection:
                    while True:
                        picture = next(connection)
                        if is_first and (before or told):
                            _log.warning(f"{self.name}: connected.")
                        if is_first and before:
                            self.counts["reconnections"] += 1
                        self._n_delivered += 1
                        self.outage, is_first, told = None, False, ""
                        yield picture
            except StopIteration as end:
                if end.value:
                    return
                cause = "the stream ended"
            except (av.FFmpegError, OSError, InputError) as error:
                if (cause := _cause(error)) == _TIMED_OUT:
                    self._replayed = None
                if not self._n_delivered:
                    self._refuse_if_hopeless(error)
            failures = 1 if self._n_delivered > before else failures + 1
            if self.options.reconnects is not None and failures > self.options.reconnects:
                self.counts["connection_lost"] = 1
                fate = "was lost" if self._n_delivered else "gave no video"
                raise InputError(f"{self.name} {fate}: {cause}.")
            # A connection that comes back at once is no outage.
            if failures > 1 or cause == _TIMED_OUT:
                self.outage = cause
            if cause != told:
                _log.warning(f"{self.name}: {(told := cause)}; trying again.")
            # A playlist keeps only its last few segments.
            longest_s = min(_LONGEST_PAUSE_S, self._clock.slack_s / 2 or math.inf)
            if self._stop.wait(min(longest_s, 0.125 * 2 ** min(failures, 10))):
                return

    def _refuse_if_hopeless(self, error: Exception) -> None:
        """Waiting mends neither a password, a certificate, nor the address of a file."""
        refusals = (av.HTTPUnauthorizedError, av.HTTPForbiddenError, av.ProtocolNotFoundError)
        not_video = (av.InvalidDataError,) if self._is_http else ()
        # A camera that boots has no stream at its address yet, and nor has its media server.
        no_file = (av.HTTPNotFoundError,) if _FILE_URL.match(self._url) else ()
        is_denied = isinstance(error, HTTPError) and error.code in (401, 403)
        if distrust := self._distrust(error):
            raise InputError(
                f"{self.name} gave no video: a certificate is not trusted ({distrust}). If the "
                "camera has one of its own, name that file in SSL_CERT_FILE."
            ) from None
        if is_denied or isinstance(error, (InputError, *refusals, *not_video, *no_file)):
            raise InputError(f"{self.name} gave no video: {_cause(error)}.") from None

    def _distrust(self, error: Exception) -> str | None:
        """FFmpeg reports a bad certificate as it does an unknown host, so ask the server again."""
        reason = error.reason if isinstance(error, URLError) else None
        if type(error) is av.OSError and self._scheme in _TLS_PORTS:
            try:
                parts = urlsplit(self._url)
                address = parts.hostname, parts.port or _TLS_PORTS[self._scheme]
                with socket.create_connection(address, self.options.timeout_s) as plain:
                    trust().wrap_socket(plain, server_hostname=parts.hostname).close()
            except (OSError, ValueError) as failure:
                reason = failure
        is_distrust = isinstance(reason, ssl.SSLCertVerificationError)
        return getattr(reason, "verify_message", "").rstrip(".") if is_distrust else None

    def _connection(self) -> Connection:
        if not (
            self._playlist or (self._is_http and re.search(r"(?i)\.m3u8?(?:$|[?#])", self._url))
        ):
            try:
                return (yield from self._stream())
            except av.InvalidDataError:
                if not (self._is_http and self._is_playlist()):
                    raise
        return (yield from self._segments())

    def _is_playlist(self) -> bool:
        with suppress(OSError, ValueError, HTTPException):
            return Playlist(self._url, self.options.timeout_s).is_one()
        return False

    def _stream(self) -> Connection:
        kind, options = self._raw_options()
        options |= {"analyzeduration": "500000", "rtsp_flags": "prefer_tcp"}
        if self._scheme == "rtsp":
            options["buffer_size"] = str(_UDP_BUFFER_BYTES)
        if self._is_http:  # FFmpeg then rejects a playlist before it opens any segment.
            options["allowed_segment_extensions"] = "none"
        # FFmpeg may otherwise send the password to any server that answers.
        options["tls_verify"] = "1"
        if trusted := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = trusted
        asked_at, timeout = time.monotonic(), self.options.timeout_s
        replayed, self._replayed = self._replayed, None
        with open_container(self._url, format=kind, options=options, timeout=timeout) as container:
            is_recording, n_known = bool(container.size), self._n_delivered
            opening, waited_s = None, 0.0
            for n_pictures, picture in enumerate(self._play(container), 1):
                waited_s += (came_at := time.monotonic()) - asked_at
                if n_pictures == 1 and self._is_http and not is_recording:
                    stamp = repr(picture.stamp).encode()
                    opening = zlib.crc32(picture.render().data, zlib.crc32(stamp))
                    if opening == replayed:
                        return True
                # A server that outruns any camera, hangs up and starts again alike has a recording.
                self._replayed = opening if 2 * waited_s < n_pictures / self.frame_rate else None
                if container.format.name == _MOTION_JPEG and not is_recording:
                    picture = picture._replace(stamp=came_at)
                if not is_recording:
                    yield picture._replace(taken_at=came_at, begins_anew=n_pictures == 1)
                elif n_pictures > n_known:
                    yield picture
                asked_at = time.monotonic()
        return is_recording

    def _segments(self) -> Connection:
        playlist = self._playlist = self._playlist or Playlist(self._url, self.options.timeout_s)
        for segment in playlist.segments(self._stop, self.counts):
            self._clock.slack_s, first_stamp = playlist.segment_s, None
            for index, picture in enumerate(self._pictures_of(segment)):
                first_stamp = picture.stamp if first_stamp is None else first_stamp
                if segment.taken_at is None:
                    yield picture
                    continue
                taken_at = segment.taken_at + (picture.stamp or 0) - (first_stamp or 0)
                is_first = segment.begins_anew and not index
                yield picture._replace(taken_at=taken_at, begins_anew=is_first)
        if not (self._n_delivered or self._stop.is_set()):
            raise InputError("none of its segments can be decoded")
        return True

    def _pictures_of(self, segment: Segment) -> Pictures:
        """A segment that lacks a keyframe at its start is decoded behind those before it."""
        are_keys = [False]
        with suppress(av.FFmpegError, InputError), _opened(segment.header, segment.data) as alone:
            are_keys = [packet.is_keyframe for packet in alone.demux(video_stream(alone, ""))]
        if are_keys[0] or segment.begins_anew:
            self._since_keyframe, self._last_stamp = [], -math.inf
        pieces, known = [*self._since_keyframe, segment.data], self._last_stamp
        self._since_keyframe = pieces[-1 if any(are_keys) else -_MOST_SEGMENTS_TO_A_KEYFRAME :]
        try:
            with _opened(segment.header, *pieces) as container:
                for picture in self._play(container):
                    if picture.stamp is None or picture.stamp > known:
                        self._last_stamp = picture.stamp or 0
                        yield picture
        except (av.FFmpegError, InputError):
            self.counts["damaged_packets"] += 1


def _opened(*pieces: bytes) -> InputContainer:
    return open_container(io.BytesIO(b"".join(pieces)))


def _cause(error: object) -> str:
    """In words without the URL, which an error's own text may hold."""
    if isinstance(error, av.ExitError | TimeoutError):
        return _TIMED_OUT
    if isinstance(error, HTTPError):
        return f"the server answered {error.code}"
    if isinstance(error, URLError):
        return _cause(error.reason)
    return str(getattr(error, "strerror", None) or error).rstrip(".")


def _without_secrets(url: str) -> str:
    """A URL's scheme and host. Cameras take passwords before the host, in the path and after it."""
    scheme, rest = url.split("://", 1)
    login, _, rest = rest.rpartition("@")
    host = re.match(r"([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(?=$|[/?#])", rest)
    # After one of these characters, the "@" may itself be part of a password.
    is_clear = host and not re.search("[/?#]", login)
    return f"{scheme}://{host[0] if host and is_clear else '...'}"
