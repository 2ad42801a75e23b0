"""The segments of an HLS playlist.

FFmpeg's own reader cannot be told whom to trust for segments, does not say whether a playlist is
live, and cannot go on where an earlier connection stopped.
"""

import re
import ssl
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urljoin, urlsplit

import m3u8

from driftspan.errors import InputError
from driftspan.io.video._decode import open_container

_FIRST_SEGMENTS = 3  # From the end of a live playlist, as RFC 8216 asks.
_POLL_S = 0.25
_POLLS_PER_SEGMENT = 8
_MOST_PLAYLIST_BYTES, _MOST_SEGMENT_BYTES = 32 << 20, 1 << 30
_GONE = (404, 410)
_LOGIN = re.compile(r"\w+://([^/?#]*)@")  # urlsplit refuses a password with a bracket.


class Segment(NamedTuple):
    """`taken_at` is about when it began, by `time.monotonic`, if the playlist is live."""

    header: bytes
    data: bytes
    taken_at: float | None
    begins_anew: bool


def trust() -> ssl.SSLContext:
    """The system's certificates, or those in SSL_CERT_FILE."""
    context = ssl.create_default_context()
    # A camera's own certificate seldom has all the extensions that the strict rules ask for.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class _NoPlainText(urllib.request.BaseHandler):
    def http_request(self, _: urllib.request.Request) -> None:
        raise InputError("the playlist came over TLS, and names an address without it")


class Playlist:
    """Each call of `segments` goes on after the last one that was yielded."""

    def __init__(self, url: str, timeout_s: float) -> None:
        login = _LOGIN.match(url)
        self._url, self._timeout_s = url.replace(f"{login[1]}@", "", 1) if login else url, timeout_s
        # The password goes to the host that the user named, and to no other.
        self._passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        if login:
            user, _, password = login[1].partition(":")
            root = urljoin(self._url, "/")
            self._passwords.add_password(None, root, unquote(user), unquote(password))
        self.is_live: bool | None = None
        self.segment_s = 0.0
        self._next: int | None = None
        self._last_path = ""
        self._is_broken = True
        self._side_files: dict[tuple[str, str | None], bytes] = {}

    def is_one(self) -> bool:
        """Whether the URL holds a playlist."""
        with self._new_opener().open(self._url, timeout=self._timeout_s) as reply:
            return bool(reply.read(16).lstrip(b"\xef\xbb\xbf").startswith(b"#EXTM3U"))

    def segments(self, stop: threading.Event, counts: Counter[str]) -> Iterator[Segment]:
        """Raises `OSError` if the server fails, or if the playlist stops growing."""
        self._opener, url, grew_at = self._new_opener(), self._url, time.monotonic()
        self._side_files.clear()
        playlist, base = self._load(url)
        if playlist.is_variant:
            variants = playlist.playlists
            chosen = next((one for one in variants if one.stream_info.resolution), variants[0])
            playlist, base = self._load(url := urljoin(base, chosen.uri))
        while True:
            listed = [segment for segment in playlist.segments if segment.uri]
            if self.is_live is None:
                self.is_live = not playlist.is_endlist
            self.segment_s = playlist.target_duration or 0
            began_at = time.monotonic() - sum(segment.duration or 0 for segment in listed)
            first, end = playlist.media_sequence or 0, 0
            self._find_place(first, listed)
            for number, segment in enumerate(listed, first):
                span, end = _byte_span(segment.byterange, end)
                if number == self._next and segment.gap_tag:
                    self._next, self._last_path = number + 1, urlsplit(segment.uri).path
                elif number == self._next:
                    try:
                        header, data = self._content(segment, number, base, span)
                    except HTTPError as error:
                        if error.code not in _GONE:
                            raise
                        counts["damaged_packets"] += 1
                    else:
                        is_broken, self._is_broken = self._is_broken, False
                        yield Segment(header, data, began_at if self.is_live else None, is_broken)
                        grew_at = time.monotonic()
                    self._next, self._last_path = number + 1, urlsplit(segment.uri).path
                began_at += segment.duration or 0
            if playlist.is_endlist or stop.wait(max(_POLL_S, self.segment_s / _POLLS_PER_SEGMENT)):
                return
            if time.monotonic() - grew_at > self._timeout_s + self.segment_s:
                raise TimeoutError("timed out")
            playlist, base = self._load(url)

    def _find_place(self, first: int, listed: list[Any]) -> None:
        """A camera that restarts numbers its segments anew. A cache may be a little behind."""
        end, place = first + len(listed), self._next
        if place is not None and first < place <= end:
            is_same = urlsplit(listed[place - 1 - first].uri).path == self._last_path
        else:
            is_same = place is not None and place <= end + _FIRST_SEGMENTS
        if listed and not is_same:
            self._next = max(first, end - _FIRST_SEGMENTS) if self.is_live else first
            self._is_broken = True
        elif place is not None and place < first:
            self._next, self._is_broken = first, True

    def _content(
        self, segment: Any, number: int, base: str, span: str | None
    ) -> tuple[bytes, bytes]:
        header, key = b"", segment.key
        if section := segment.init_section:
            header = self._side_file(
                urljoin(base, section.uri), _byte_span(section.byterange, 0)[0]
            )
        data = self._fetch(urljoin(base, segment.uri), _MOST_SEGMENT_BYTES, span)[0]
        if key and key.method == "AES-128":
            iv = f"{int(key.iv, 16) if key.iv else number:032x}"
            data = _decrypted(data, self._side_file(urljoin(base, key.uri), None).hex(), iv)
        elif key and key.method != "NONE":
            raise InputError("its segments are encrypted otherwise than by AES-128")
        return header, data

    def _side_file(self, url: str, span: str | None) -> bytes:
        """A key or a header, which many segments share."""
        if (url, span) not in self._side_files:
            latest = dict(list(self._side_files.items())[-1:])
            self._side_files = latest | {
                (url, span): self._fetch(url, _MOST_PLAYLIST_BYTES, span)[0]
            }
        return self._side_files[url, span]

    def _load(self, url: str) -> tuple[Any, str]:
        data, base = self._fetch(url, _MOST_PLAYLIST_BYTES)
        text = data.decode("utf-8-sig", "replace")
        try:
            if text.startswith("#EXTM3U"):
                return m3u8.loads(text), base
        except (ValueError, LookupError, TypeError, AttributeError, m3u8.ParseError):
            pass
        # It may have been read while it was being written.
        raise ConnectionError("the answer is not a whole playlist")

    def _fetch(self, url: str, most: int, span: str | None = None) -> tuple[bytes, str]:
        """The content, and its address after any redirection."""
        try:
            request = urllib.request.Request(
                url, headers={"Range": f"bytes={span}"} if span else {}
            )
            with self._opener.open(request, timeout=self._timeout_s) as reply:
                data = reply.read(most)
                if len(data) == most:
                    raise InputError(f"it has a part of over {most:,} bytes")
                if reply.length:
                    raise ConnectionError("the answer was cut short")
                if span and reply.status != 206:
                    start, last = map(int, span.split("-"))
                    data = data[start : last + 1]
                return data, reply.url
        except HTTPError as error:
            error.close()
            raise
        except InputError:
            raise
        except (HTTPException, ValueError):
            # Their own texts may hold the address.
            raise URLError("the address or the answer is not valid HTTP") from None

    def _new_opener(self) -> urllib.request.OpenerDirector:
        """For HTTP alone: a playlist must not name a local file."""
        request, opener = urllib.request, urllib.request.OpenerDirector()
        for handler in (
            request.ProxyHandler(),
            request.HTTPSHandler(context=trust()),
            _NoPlainText() if self._url.startswith("https") else request.HTTPHandler(),
            request.UnknownHandler(),
            request.HTTPCookieProcessor(),
            request.HTTPDigestAuthHandler(self._passwords),
            request.HTTPBasicAuthHandler(self._passwords),
            request.HTTPRedirectHandler(),
            request.HTTPDefaultErrorHandler(),
            request.HTTPErrorProcessor(),
        ):
            opener.add_handler(handler)
        return opener


def _byte_span(byterange: str | None, end_of_last: int) -> tuple[str | None, int]:
    """From the playlist's "length@start" to HTTP's "first-last", and where that ends."""
    length, _, start = (byterange or "").strip('"').partition("@")
    if not length.isdecimal():
        return None, 0
    first = int(start) if start.isdecimal() else end_of_last
    return f"{first}-{first + int(length) - 1}", first + int(length)


def _decrypted(data: bytes, key: str, iv: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "segment")).write_bytes(data)
        options = {"key": key, "iv": iv}
        with open_container(f"crypto:file:{path}", format="data", options=options) as container:
            return b"".join(map(bytes, container.demux()))
