"""Video behind a URL: a live camera, or a recording on a server."""

import logging
import re
import ssl
import time
import zlib
from collections.abc import Generator

import av

from driftspan.errors import InputError
from driftspan.io.video._decode import Picture, open_container
from driftspan.io.video._sources import Pictures, Source, SourceOptions

_LONGEST_PAUSE_S = 8.0

_log = logging.getLogger("driftspan")


class CameraSource(Source):
    live = True

    def __init__(self, url: str, options: SourceOptions) -> None:
        super().__init__(_without_secrets(url), options)
        self._url = url
        self._n_delivered = 0
        self._delivered_at = 0.0
        self._replayed: int | None = None

    def _pictures(self) -> Pictures:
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

    def _connection(self) -> Generator[Picture, None, bool]:
        """Yield the images of one connection, and return whether they were a whole recording."""
        kind, options = self._raw_options()
        options |= {"rtsp_transport": "tcp", "analyzeduration": "500000"}
        # FFmpeg would otherwise send the password to any server that answers.
        options["tls_verify"] = "1"
        if trusted := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = trusted
        timeout = self.options.timeout_s
        with open_container(self._url, format=kind, options=options, timeout=timeout) as container:
            is_recording = bool(container.size)
            n_known = self._n_delivered if is_recording else 0
            for index, picture in enumerate(self._play(container)):
                if index < n_known:
                    continue
                if index == 0 and not is_recording:
                    # A server that hangs up and starts again alike is playing a recording.
                    stamp = repr(picture.stamp).encode()
                    opening = zlib.crc32(picture.render().data, zlib.crc32(stamp))
                    if opening == self._replayed:
                        return True
                    self._replayed = opening
                    if self._n_delivered:
                        self._gap_s = time.monotonic() - self._delivered_at
                    self._origin = time.monotonic() - self._time_s - (self._gap_s or 0)
                if index == n_known and self._n_delivered:
                    self.counts["reconnections"] += 1
                self._n_delivered, self._delivered_at = self._n_delivered + 1, time.monotonic()
                yield picture
            return is_recording


def _without_secrets(url: str) -> str:
    """A URL's scheme and host. Cameras take passwords before the host, in the path and after it."""
    scheme, rest = url.split("://", 1)
    login, _, rest = rest.rpartition("@")
    host = re.match(r"([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(?=$|[/?#])", rest)
    # After one of these characters, the "@" may itself be part of a password.
    is_clear = host and not re.search("[/?#]", login)
    return f"{scheme}://{host[0] if host and is_clear else '...'}"
