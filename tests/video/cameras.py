"""Cameras on loopback: an RTSP publisher behind mediamtx, and a server of HLS playlists."""

import io
import json
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import cv2

from tests.live import wait_for
from tests.video.scenes import square, texture, write_clip

RATE = 10


def free_port(kind=socket.SOCK_STREAM):
    """An even one whose successor is free too, as RTP needs."""
    while True:
        with socket.socket(type=kind) as first, socket.socket(type=kind) as second:
            first.bind(("127.0.0.1", 0))
            with suppress(OSError):
                second.bind(("127.0.0.1", (port := first.getsockname()[1]) ^ 1))
                return port & ~1


@contextmanager
def rtsp_server(port, transport="tcp"):
    rtp = free_port(socket.SOCK_DGRAM)
    others = ("api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt")
    settings = dict.fromkeys(others, False) | {
        "logLevel": "error",
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": [transport],
        "rtpAddress": f"127.0.0.1:{rtp}",
        "rtcpAddress": f"127.0.0.1:{rtp + 1}",
        "readTimeout": "60s",
        "paths": {"door": {}},
    }
    Path("mediamtx.yml").write_text(json.dumps(settings))

    def is_up():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(["mediamtx", "mediamtx.yml"]) as server:
        try:
            wait_for(is_up)
            yield
        finally:
            server.kill()


class Publisher(threading.Thread):
    """Films a scene in real time. Its timestamps count frames, and so stand still in a stall."""

    def __init__(self, url, transport="tcp", scale=1):
        super().__init__(daemon=True)
        self._url, self._transport, self._scale = url, transport, scale
        self.is_stalled = self.has_visitor = self.is_off = False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.is_off = True
        self.join()

    def run(self):
        scene, options = texture(48, 64, colour=True), {"rtsp_transport": self._transport}
        with av.open(self._url, "w", format="rtsp", options=options) as container:
            quick = {"tune": "zerolatency", "g": "3", "crf": "12"}
            stream = container.add_stream("libx264", RATE, quick)
            codec, count = stream.codec_context, 0
            codec.width, codec.height, codec.pix_fmt = 64 * self._scale, 48 * self._scale, "yuv420p"
            while not self.is_off:
                time.sleep(-time.monotonic() % (1 / RATE))
                if self.is_stalled:
                    continue
                image = scene.astype("uint8")
                if self.has_visitor:
                    image[square(count, 10, 14, 64)] = 240
                image = cv2.resize(
                    image, (codec.width, codec.height), interpolation=cv2.INTER_CUBIC
                )
                frame = av.VideoFrame.from_ndarray(image, "bgr24")
                frame.pts, frame.time_base, count = count, Fraction(1, RATE), count + 1
                container.mux(stream.encode(frame))


def segments(frames, size):
    """MPEG-TS pieces of so many frames at 25 a second, on one clock."""
    return [
        write_clip(
            io.BytesIO(),
            frames[start : start + size],
            range(1000 + 40 * start, 1000 + 40 * (start + size), 40),
            codec="libx264",
            kind="mpegts",
        ).getvalue()
        for start in range(0, len(frames), size)
    ]


def playlist(names, seconds, first=0, *, is_over=False, tags=()):
    head = ["#EXTM3U", "#EXT-X-TARGETDURATION:1", f"#EXT-X-MEDIA-SEQUENCE:{first}", *tags]
    entries = [f"#EXTINF:{seconds},\n{name}" for name in names]
    return "\n".join([*head, *entries, "#EXT-X-ENDLIST" * is_over]).encode()


def certificate(name):
    """Write NAME.pem, a self-signed certificate for loopback, and return a server's context."""
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem"
    subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *subject], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{name}.pem", f"{name}.key")
    return context


def web_server(answer, tls=None):
    """`answer(request)` returns the bytes to send, or a status and its headers."""

    def reply(request):
        found = answer(request)
        status, headers, data = (200, {}, found) if isinstance(found, bytes) else (*found, b"")
        request.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            request.send_header(name, str(value))
        request.end_headers()
        request.wfile.write(data)

    return serving(reply, tls)


@contextmanager
def serving(reply, tls=None):
    """Yield the address of a server on loopback, at which `reply(request)` answers each GET."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def write_playlist(path, frames, options):
    """Have FFmpeg write a whole playlist, with a keyframe each second."""
    options = {"hls_time": "1", "hls_list_size": "0"} | options
    with av.open(path, "w", format="hls", options=options) as container:
        stream = container.add_stream("libx264", 25, {"g": "25", "bf": "0", "crf": "12"})
        codec = stream.codec_context
        (codec.height, codec.width), codec.pix_fmt = frames[0].shape[:2], "yuv420p"
        for image in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode(None))
