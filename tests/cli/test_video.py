import csv
import io
import json
import shutil
import signal
import ssl
import subprocess
import sys
import threading
import time
import wave
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
import pytest

import driftspan as ds
from driftspan.errors import InputError
from driftspan.io.video import SourceOptions, open_source
from driftspan.video import BackgroundSubtractor
from tests.reports import Report
from tests.video.cameras import serving
from tests.video.scenes import masks_of, read_clip, square, visit, write_clip


def rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


def encoded(frames, **options):
    return write_clip(io.BytesIO(), frames, **{"kind": "matroska", **options}).getvalue()


@contextmanager
def camera(*replies, tls=None):
    """Serve on loopback one (bytes, ending) for each connection, then 404.

    The endings are "close", "stall", and "file" or "half a file", which state a length. A number
    in place of the pair is an error to answer with.
    """
    waiting, done = list(replies), threading.Event()

    def answer(request):
        if isinstance(reply := waiting.pop(0) if waiting else 404, int):
            request.send_error(reply)
            return
        data, ending = reply
        request.send_response(200)
        if "file" in ending:
            request.send_header("Content-Length", str(len(data)))
        request.end_headers()
        request.wfile.write(data[: len(data) // 2] if ending == "half a file" else data)
        if ending in ("stall", "half a file"):
            done.wait(20)

    with serving(answer, tls) as address:
        try:
            yield address.replace("//", "//ann:hunter2@") + "/pw=hunter2?key=hunter2"
        finally:
            done.set()


def test_a_file_gives_the_masks_of_the_library_and_every_output(cli):
    frames = visit()
    outcome = cli("video", write_clip("a <b>%d.mkv", frames), "-o", "out")
    assert "1 motion event in 2.4 s" in outcome.stdout
    subtractor = BackgroundSubtractor()
    masks, times = read_clip("out/masks.mkv")
    assert np.array_equal(masks, masks_of(subtractor, frames))
    assert times == pytest.approx(np.arange(60) / 25)
    assert np.array_equal(cv2.imread("out/background.png"), subtractor.background_)
    overlay, times = read_clip("out/overlay.mp4", "bgr24")
    assert times == pytest.approx(np.arange(60) / 25)
    blue, _, red = overlay[40][square(40, 10, 14, 64)][3:-3, 3:-3].mean(axis=(0, 1))
    assert red > blue + 40
    (event,) = rows("out/events.csv")
    assert (event["kind"], event["start_s"], event["end_s"]) == ("motion", "1.400", "1.960")
    assert [int(box["frame"]) for box in rows("out/boxes.csv")] == list(range(35, 50))
    assert (summary()["frames"], summary()["notes"]) == (60, [])
    page = Report("out").markup
    assert page.count("<img") == 1
    assert "<b>" not in page


def test_images_are_read_in_natural_order(cli):
    frames = visit()
    Path("shots").mkdir()
    for t, frame in enumerate(frames):
        cv2.imwrite(f"shots/f{t}.png", frame)
    Path("shots/notes.txt").write_text("not an image")
    Path("shots/._f1.png").write_text("nor this")
    cli("video", "shots", "-o", "out", "--frame-rate", 10, "--no-report")
    assert np.array_equal(read_clip("out/masks.mkv")[0], masks_of(BackgroundSubtractor(), frames))
    assert rows("out/events.csv")[0]["start_s"] == "3.500"


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_rotation_is_applied_once(cli, rotation, mirror):
    frame = np.full((32, 48, 3), 40, np.uint8)
    frame[:8, :8] = 220
    write_clip("a.mp4", [frame] * 3, codec="libx264", rotation=rotation, mirror=mirror)
    cli("video", "a.mp4", "-o", "out", "--no-report")
    shown = np.rot90(frame, rotation // 90)[:, :: -1 if mirror else 1]
    assert np.array_equal(cv2.imread("out/background.png") > 128, shown > 128)
    assert read_clip("out/masks.mkv")[0].shape[1:] == shown.shape[:2]


@pytest.mark.parametrize(("size", "scale"), [((33, 47), 1), ((66, 94), 0.5)])
def test_odd_sizes_give_every_frame(cli, size, scale):
    write_clip("a.mkv", visit(12, (), *size))
    cli("video", "a.mkv", "-o", "out", "--overlay-scale", scale, "--no-report")
    assert read_clip("out/masks.mkv")[0].shape == (12, *size)
    assert read_clip("out/overlay.mp4")[0].shape == (12, 34, 48)
    assert rows("out/events.csv") == []


@pytest.mark.parametrize("every", [1, 3])
def test_times_come_from_the_timestamps(cli, every):
    times = [round(t * 1000 / 30) for t in range(30)] + [1000 + 200 * t for t in range(30)]
    write_clip("a.mkv", visit(60, range(45, 55)), [7000 + t for t in times])
    cli("video", "a.mkv", "-o", "out", "--every", every, "--no-report")
    (event,) = rows("out/events.csv")
    assert (event["start_s"], event["start_frame"]) == ("4.000", "45")
    assert read_clip("out/masks.mkv")[1] == pytest.approx(np.array(times[::every]) / 1000)


def test_a_truncated_file_gives_what_it_holds_and_says_so(cli):
    data = encoded(visit(100))
    Path("a.mkv").write_bytes(data[: len(data) // 2])
    assert "may be cut off" in cli("video", "a.mkv", "-o", "out", "--no-report").stdout
    assert 45 <= summary()["frames"] == len(read_clip("out/masks.mkv")[0]) <= 50


@pytest.mark.parametrize("name", ["sound.wav", "notes.txt", "empty.mp4", "absent.mp4", "folder"])
def test_an_input_without_video_is_one_clear_error(cli, name):
    with wave.open("sound.wav", "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    Path("notes.txt").write_text("some words\n" * 500)
    Path("empty.mp4").touch()
    Path("folder").mkdir()
    message = cli("video", name, "-o", "out", status=2).stderr
    assert message.startswith(f"Error: {name} ")
    assert message.count("\n") == 1
    assert not Path("out").exists()


def test_a_huge_frame_is_refused(cli):
    Path("a.y4m").write_bytes(b"YUV4MPEG2 W9000 H9000 F25:1 Cmono\nFRAME\n")
    assert "9000x9000, above the limit" in cli("video", "a.y4m", "-o", "out", status=2).stderr


def test_a_frame_of_another_size_is_an_error_that_leaves_playable_results(cli):
    parts = visit(20), visit(5, (), 32, 32)
    Path("a.ts").write_bytes(b"".join(encoded(p, codec="libx264", kind="mpegts") for p in parts))
    message = cli("video", "a.ts", "-o", "out", "--no-report", status=2).stderr
    assert "a.ts, frame 20: This frame is 32x32" in message
    assert len(read_clip("out/masks.mkv")[0]) == len(read_clip("out/overlay.mp4")[0]) == 20


def test_regions_can_be_ignored(cli):
    write_clip("a.mkv", visit())
    ignore = np.zeros((48, 64), np.uint8)
    ignore[10:28] = 255
    cv2.imwrite("ignore.jpg", ignore)
    cv2.imwrite("small.png", ignore[:20])
    quick = "video", "a.mkv", "-o", "out", "--no-report", "--force"
    assert "0 motion events" in cli(*quick, "--ignore-mask", "ignore.jpg").stdout
    assert "0 motion events" in cli(*quick, "--ignore-polygon", "0,9 64,9 64,30 0,30").stdout
    assert "1 motion event " in cli(*quick, "--ignore-polygon", "0,0 64,0 64,8").stdout
    assert "64x20 and the frame is 64x48" in cli(*quick, "--ignore-mask", "small.png", status=2)[2]
    assert "takes corners" in cli(*quick, "--ignore-polygon", "1,2,3", status=2).stderr


@pytest.mark.parametrize("is_raw", [False, True])
def test_a_pipe_gives_one_line_a_frame(cli, is_raw):
    frames = visit()
    data = np.array(frames).tobytes() if is_raw else encoded(frames)
    outcome = cli("video", "-", *(["--raw", "64x48"] if is_raw else []), stdin=data)
    lines = [json.loads(line) for line in outcome.stdout.splitlines()]
    assert [line["frame"] for line in lines if line["boxes"]] == list(range(35, 50))
    assert lines[-1]["time_s"] == 2.36


def test_a_pipe_goes_on_after_a_change_of_size(cli):
    parts = visit(20, ()), visit(20, (), 96, 128)
    data = b"".join(encoded(part, codec="libx264", kind="mpegts") for part in parts)
    assert "changed to 128x96" in cli("video", "-", "-o", "out", "--no-report", stdin=data).stderr
    assert read_clip("out/masks.mkv")[0].shape == (40, 48, 64)


def test_a_stalled_stream_reconnects_with_its_model_and_shows_no_password(cli):
    frames = visit(40, range(20, 30))
    with camera((encoded(frames[:20]), "stall"), (encoded(frames[20:]), "close")) as url:
        patience = "--timeout-s", 0.5, "--reconnects", 1
        outcome = cli("video", url, "-o", "out", "--state", "s", *patience, status=2)
    masks, times = read_clip("out/masks.mkv")
    assert np.array_equal(masks, masks_of(BackgroundSubtractor(), frames))
    assert masks[20].any()
    assert times[20] - times[19] > 0.2
    assert (ds.load("s").n_frames_seen_, summary()["reconnections"]) == (40, 1)
    assert "timed out" in outcome.stderr
    assert "was lost" in outcome.stderr
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert b"hunter2" not in written + (outcome.stdout + outcome.stderr).encode()


@pytest.mark.parametrize("endings", [["file"], ["half a file", "file"], ["close", "close"]])
def test_a_recording_behind_a_url_is_played_once_and_whole(cli, endings):
    frames = visit(120)
    with camera(*[(encoded(frames), ending) for ending in endings]) as url:
        cli("video", url, "-o", "out", "--no-report", "--timeout-s", 0.5)
    assert np.array_equal(read_clip("out/masks.mkv")[0], masks_of(BackgroundSubtractor(), frames))
    assert not summary()["connection_lost"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_password_goes_only_to_a_trusted_server(cli, monkeypatch):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem -subj /CN=cam"
    subprocess.run([*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("own.pem", "key.pem")
    with camera((encoded(visit()), "file"), tls=tls) as url:
        assert "SSL_CERT_FILE" in cli("video", url, "-o", "out", status=2).stderr
        monkeypatch.setenv("SSL_CERT_FILE", str(Path("own.pem").resolve()))
        cli("video", url, "-o", "out", "--no-report")
    assert summary()["frames"] == 60


def test_a_camera_that_answers_with_errors_while_it_boots_is_waited_for(cli):
    with camera(503, 404, (encoded(visit()), "file")) as url:
        cli("video", url, "-o", "out", "--no-report")
    assert summary()["frames"] == 60


def test_a_url_that_fails_shows_no_password(cli):
    with camera() as url:
        message = cli("video", url.replace("?", ".mp4?"), "-o", "out", status=2).stderr
        unschemed = cli("video", url.removeprefix("http://"), "-o", "out", status=2).stderr
        playlist = url.replace("ann:", "ann:[").replace("?", ".m3u8?")
        bracketed = cli("video", playlist, "--reconnects", 0, status=2).stderr
    assert "404" in message
    assert "404" in bracketed
    assert "hunter2" not in message + unschemed + bracketed


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://ann:se@cret@cam.invalid:554/live", "rtsp://cam.invalid:554"),
        ("rtsp://cam.invalid/user=ann&password=secret", "rtsp://cam.invalid"),
        ("rtsp://ann:se/cret@cam.invalid/live", "rtsp://..."),
        ("http://cam.invalid/v?password=se@cret", "http://..."),
        ("rtsp://ann:secret", "rtsp://..."),
    ],
)
def test_a_url_is_named_by_its_host_alone(url, shown):
    assert open_source(url, SourceOptions()).name == shown


def test_a_slow_reader_of_a_stream_loses_old_frames_and_they_are_counted():
    with camera((encoded(visit(200), times_ms=range(200)), "close")) as url:
        source, numbers = open_source(url, SourceOptions(reconnects=0)), []
        with suppress(InputError):
            for block in source.read():
                numbers += [frame.number for frame in block]
                time.sleep(0.4)
    assert numbers[-1] == 199
    assert source.counts["dropped_frames"] == 200 - len(numbers) > 0


def test_a_killed_run_resumes_to_the_results_of_an_unbroken_one(cli):
    write_clip("a.mkv", visit(1500, [t for t in range(1500) if t % 100 > 40]))
    cli("video", "a.mkv", "-o", "whole", "--no-report")
    arguments = ["video", "a.mkv", "-o", "out", "--state", "s", "--checkpoint-seconds", "0"]
    program = "from driftspan.cli import main; main()"
    with subprocess.Popen([sys.executable, "-c", program, *arguments]) as child:
        while child.poll() is None and len(list(Path("out/.parts").glob("*.mkv"))) < 5:
            time.sleep(0.002)
        child.kill()
    assert child.returncode in (-signal.SIGKILL, 1)
    assert "carrying on after" in cli(*arguments).stderr
    for name in ("events.csv", "boxes.csv", "background.png"):
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()
    (masks, times), (whole, whole_times) = read_clip("out/masks.mkv"), read_clip("whole/masks.mkv")
    assert np.array_equal(masks, whole)
    assert times == whole_times == read_clip("out/overlay.mp4")[1]


def test_a_grown_input_carries_on_and_another_keeps_the_model(cli):
    frames, quick = visit(), ("--state", "s", "--no-report")
    cli("video", write_clip("a.mkv", frames[:30]), "-o", "out", *quick)
    cli("video", write_clip("a.mkv", frames), "-o", "out", *quick)
    assert np.array_equal(read_clip("out/masks.mkv")[0], masks_of(BackgroundSubtractor(), frames))
    assert read_clip("out/overlay.mp4")[1] == pytest.approx(np.arange(60) / 25)
    cli("video", write_clip("b.mkv", frames[40:]), "-o", "next", "--freeze", *quick)
    assert read_clip("next/masks.mkv")[0][0].any()
    assert ds.load("s").n_frames_seen_ == 60
    assert "cell_px" in cli("video", "a.mkv", "-o", "x", "--cell-px", 2, *quick, status=2).stderr
