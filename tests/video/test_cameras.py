"""Cameras that come and go."""

import base64
import json
import shutil
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from driftspan.io.video import SourceOptions, _camera, _hls, open_source
from driftspan.io.video._camera_clock import CameraClock
from driftspan.io.video._decode import Picture
from tests.live import wait_for
from tests.video import cameras
from tests.video.cameras import Publisher, playlist, rtsp_server, segments, web_server
from tests.video.scenes import read_clip, visit

needs_mediamtx = pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs mediamtx on PATH")
needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl on PATH")


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def summary():
    return json.loads(Path("out/summary.json").read_text())


@contextmanager
def watching(*arguments):
    """Run `driftspan video` until SIGTERM, and collect its messages as they come."""
    command = [sys.executable, "-c", "from driftspan.cli import main; main()", "video"]
    messages = []
    with subprocess.Popen([*command, *map(str, arguments)], stdout=subprocess.PIPE) as child:
        reader = threading.Thread(target=lambda: messages.extend(map(json.loads, child.stdout)))
        reader.start()
        try:
            yield messages
        finally:
            child.terminate()
            reader.join()
    assert child.returncode == 0


@needs_mediamtx
def test_an_rtsp_camera_starts_late_stalls_and_reboots(cli):
    cli("video", "-", "--raw", "64x48", stdin=np.array(visit()).tobytes())  # Compiles the kernels.
    port, visits = cameras.free_port(), []
    url = f"rtsp://127.0.0.1:{port}/door"

    def await_told(kind, status, count):
        wait_for(lambda: sum((m["kind"], m["status"]) == (kind, status) for m in told) >= count)

    def pay_visit(camera):
        visits.append(time.time())
        camera.has_visitor = True
        await_told("motion", "opened", len(visits))
        camera.has_visitor = False
        await_told("motion", "closed", len(visits))

    with watching(url, "-o", "out", "--events", "--timeout-s", 2, "--gap-s", 0.3) as told:
        await_told("offline", "opened", 1)
        with rtsp_server(port), Publisher(url) as camera:
            await_told("offline", "closed", 1)
            time.sleep(1)
            pay_visit(camera)
            camera.is_stalled = True
            await_told("offline", "opened", 2)
            time.sleep(1)
            camera.is_stalled = False
            await_told("offline", "closed", 2)
            pay_visit(camera)
        await_told("offline", "opened", 3)
        with rtsp_server(port), Publisher(url, scale=2) as camera:
            await_told("offline", "closed", 3)
            pay_visit(camera)
    assert sum(m["kind"] == "online" and m["status"] == "closed" for m in told) >= 3
    opened = [m for m in told if (m["kind"], m["status"]) == ("motion", "opened")]
    assert [seconds(m["start_time"]) for m in opened] == pytest.approx(visits, abs=2, rel=0)
    events = pl.read_csv("out/events.csv").filter(kind="motion")
    assert events["start_time"].to_list() == [m["start_time"] for m in opened]
    assert np.diff(events["start_s"]) == pytest.approx(np.diff(visits), abs=2)
    assert summary()["resized_frames"] > 0


@needs_mediamtx
def test_a_camera_with_rtsp_over_udp_only(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    port = cameras.free_port()
    url = f"rtsp://127.0.0.1:{port}/door"
    source = open_source(url, SourceOptions(reconnects=8))
    with rtsp_server(port, "udp"), Publisher(url, "udp"), closing(source.read()) as blocks:
        assert next(blocks)[0].image.shape == (48, 64, 3)


def test_giving_up_is_a_failure(cli):
    url = f"rtsp://ann:hunter2@127.0.0.1:{cameras.free_port()}/door"
    message = cli("video", url, "--reconnects", 2, status=2).stderr
    assert message.count("Connection refused") == 2  # Once as a warning, and not for each try.
    assert "hunter2" not in message


def retimed(*stretches):
    """Each stretch has pictures' (stream time, arrival). Returns their true times, two ways."""
    clock, timed, zero = CameraClock(), [], time.time() - time.monotonic()
    for stretch in stretches:
        for index, (stream_s, came_at) in enumerate(stretch):
            timed += clock.add(Picture(None, 0, True, came_at, index == 0), stream_s)
    timed += clock.flush()
    return np.array([(time_s, picture.taken_at - zero) for picture, time_s in timed]).T


TICKS = np.arange(600) / 10


@pytest.mark.parametrize(
    ("stream_s", "came_at", "truth"),
    [
        (TICKS, TICKS + 5 * (TICKS >= 20), TICKS + 5 * (TICKS >= 20)),
        (TICKS, np.where(TICKS < 20, TICKS, np.maximum(TICKS, 23 + TICKS / 10)), TICKS),
        (TICKS / 5, TICKS, TICKS),
        (TICKS * 0.95, TICKS, TICKS),
    ],
    ids=["the camera pauses", "the network pauses", "a wrong frame rate", "a slow clock"],
)
def test_times_stay_true(stream_s, came_at, truth):
    for times in retimed(zip(stream_s, came_at, strict=True)):
        assert np.abs(times - truth).max() < 1.1


def test_a_fast_clock_and_many_connections_leave_the_time_of_day_true():
    assert np.abs(retimed(zip(TICKS * 1.05, TICKS, strict=True))[1] - TICKS).max() < 0.2
    # The first pictures of a connection come late, and together.
    came_at = np.maximum(TICKS[:30], 0.6)
    stretches = [zip(TICKS[:30] + 3 * k, came_at + 10 * k, strict=True) for k in range(50)]
    truth = (TICKS[:30] + 10 * np.arange(50)[:, None]).ravel()
    assert np.abs(retimed(*stretches) - truth).max() < 0.7


@pytest.fixture
def pieces(monkeypatch):
    """Eleven segments of 20 frames."""
    monkeypatch.setattr(_camera, "_SEGMENT_PATIENCE_S", 600)  # The kernels may need compiling.
    monkeypatch.setattr(_hls, "_POLL_S", 0.01)
    monkeypatch.setattr(_hls, "_POLLS_PER_SEGMENT", 100)
    return segments(visit(220, range(100, 130)), 20)


def broadcast(pieces, states):
    """Each request for the playlist gets the next state: (first, stop), or a status."""
    states = list(states)

    def answer(request):
        if request.path.endswith(".ts"):
            return pieces[int(Path(request.path).stem)]
        state = states.pop(0) if len(states) > 1 else states[0]
        if isinstance(state, int):
            return state, {}
        names = [f"{number}.ts" for number in range(*state)]
        return playlist(names, 0.8, state[0], is_over=state[1] == len(pieces))

    return answer


WINDOWS = [(max(0, stop - 3), stop) for stop in range(1, 12)]


@pytest.mark.parametrize(
    "states",
    [
        [404, 404, *WINDOWS],
        [*WINDOWS[:4], 503, 503, *WINDOWS[5:]],
        [*WINDOWS[:7], *[WINDOWS[6]] * 160, *WINDOWS[7:]],
    ],
    ids=["late", "unavailable", "stalled"],
)
def test_a_live_playlist_gives_each_frame_once(cli, pieces, states):
    with web_server(broadcast(pieces, states)) as url:
        outcome = cli("video", f"{url}/live.m3u8", "--timeout-s", 0.3)
    lines = [json.loads(line) for line in outcome.stdout.splitlines()]
    assert "trying again" in outcome.stderr
    assert len(lines) == 220
    assert [line["frame"] for line in lines if line["boxes"]] == list(range(100, 130))


def test_a_playlist_that_is_numbered_anew_is_followed(cli, pieces):
    with web_server(broadcast(pieces, [(6, 9), (0, 1), (0, 2), (0, 11)])) as url:
        assert len(cli("video", f"{url}/live.m3u8").stdout.splitlines()) == 60 + 220


def test_the_time_runs_on_while_the_command_is_down(cli, pieces, monkeypatch):
    command = "-o", "out", "--state", "state", "--no-report", "--no-overlay"
    with web_server(broadcast(pieces, [(0, 3), (0, 11)])) as url:
        cli("video", f"{url}/live.m3u8", *command)
    before, now = summary()["duration_s"], time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    with web_server(broadcast(segments(visit(80, (), 96, 96), 20), [(0, 3), (0, 4)])) as url:
        outcome = cli("video", f"{url}/live.m3u8", *command)
    assert "has changed to 96x96" in outcome.stderr
    assert summary()["frames"] == 300
    assert summary()["duration_s"] - before == pytest.approx(3600, abs=300)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hls_segment_type": "fmp4"},
        {"hls_flags": "single_file"},
        {"hls_flags": "split_by_time", "hls_time": "0.3"},
        {"hls_key_info_file": "key.info"},
    ],
    ids=["plain", "fmp4", "byte ranges", "without keyframes", "encrypted"],
)
def test_a_recorded_playlist_is_read_whole_behind_a_password_and_a_redirection(cli, options):
    Path("a").mkdir()
    Path("a/key").write_text("0123456789abcdef")
    Path("key.info").write_text("key\na/key\n")
    cameras.write_playlist("a/door.m3u8", visit(), options)
    Path("a/all").write_text("#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\ndoor.m3u8\n")

    def answer(request):
        if request.headers["Authorization"] != "Basic " + base64.b64encode(b"ann:p@ss").decode():
            return 401, {"WWW-Authenticate": 'Basic realm="door"'}
        if request.path == "/watch":
            return 302, {"Location": "/a/all"}
        return Path(request.path[1:]).read_bytes()

    with web_server(answer) as url:
        address = url.replace("//", "//ann:p%40ss@") + "/watch"
        cli("video", address, "-o", "out", "--no-report", "--reconnects", 0)
        assert "401" in cli("video", f"{url}/a/door.m3u8", status=2).stderr
    assert read_clip("out/masks.mkv")[1] == pytest.approx(np.arange(60) / 25)
    assert pl.read_csv("out/events.csv")["start_s"].to_list() == [1.4]


@needs_openssl
@pytest.mark.parametrize("path", ["door.m3u8", "door"])
def test_segments_need_a_trusted_server_too(cli, pieces, monkeypatch, path):
    asked = []

    def answer(request):
        if request.path.endswith(".ts"):
            asked.append(request.path)
            return pieces[0]
        return playlist([f"{hosts[request.path.split('/')[1]]}/0.ts"], 0.8, is_over=True)

    with (
        web_server(answer, cameras.certificate("own")) as own,
        web_server(answer, cameras.certificate("other")) as other,
        web_server(answer) as plain,
    ):
        hosts = {"own": own, "other": other, "plain": plain, "file": Path.cwd().as_uri()}
        Path("0.ts").write_bytes(pieces[0])
        monkeypatch.setenv("SSL_CERT_FILE", str(Path("own.pem").resolve()))
        assert "not trusted" in cli("video", f"{own}/other/{path}", status=2).stderr
        assert "not trusted" in cli("video", f"{plain}/other/{path}", status=2).stderr
        assert "without it" in cli("video", f"{own}/plain/{path}", status=2).stderr
        assert not cli("video", f"{own}/file/{path}", "--reconnects", 0, status=2).stdout
        assert not asked
        assert len(cli("video", f"{own}/own/{path}").stdout.splitlines()) == 20
