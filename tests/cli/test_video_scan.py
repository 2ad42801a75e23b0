"""Containers, folders of recordings, clips and paths."""

import io
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.cli.test_video import rows, summary
from tests.reports import Report
from tests.video.scenes import film, read_clip, texture, visit, write_clip

SCAN = "--clips", "--no-masks", "--no-overlay"


def encode(target, frames, kind=None, first_pts=0, sound=False, pixels="yuv420p"):
    """H.264 at 25 frames a second, with B-frames and a keyframe every two seconds."""
    with av.open(target, "w", format=kind) as container:
        options = {"bf": "3", "b_strategy": "0", "g": "50", "sc_threshold": "0", "crf": "16"}
        stream = container.add_stream("libx264", 25, options)
        (stream.cctx.height, stream.cctx.width), stream.cctx.pix_fmt = frames[0].shape[:2], pixels
        audio = container.add_stream("aac", 8000, layout="mono") if sound else None
        for t, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts = first_pts + t
            container.mux(stream.encode(frame))
            if audio:
                samples = av.AudioFrame.from_ndarray(np.zeros((1, 320), np.float32), "fltp", "mono")
                samples.sample_rate, samples.pts = 8000, 320 * t
                container.mux(audio.encode(samples))
        for each in container.streams:
            container.mux(each.encode(None))
    return target


def frames_with_square(path):
    frames, times = read_clip(path)
    return [t for frame, t in zip(frames, times, strict=True) if (frame > 215).sum() > 30], times


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "full.mp4"])
def test_every_container_gives_the_right_times_and_a_clip_of_the_event(cli, name):
    pixels = "yuv444p" if name == "full.mp4" else "yuv420p"
    encode(name, visit(200, range(120, 140)), sound=name != "a.avi", pixels=pixels)
    cli("video", name, "-o", "out", *SCAN, "--clip-margin-s", 1, "--no-report")
    (event,) = rows("out/events.csv")
    assert (event["start_s"], event["end_s"], event["file"]) == ("4.800", "5.560", name)
    assert summary()["duration_s"] == pytest.approx(7.96)
    shown, times = frames_with_square(Path("out", event["clip"]))
    assert shown == pytest.approx(1 + np.arange(20) / 25, abs=0.045)
    assert times[-1] == pytest.approx(2.8, abs=0.25)
    with av.open(str(Path("out", event["clip"]))) as clip:
        assert clip.streams.video[0].codec_context.pix_fmt == "yuv420p"
        is_copied = name not in ("a.avi", "full.mp4")
        assert len(clip.streams.audio) == is_copied
    if is_copied:
        first = read_clip(Path("out", event["clip"]))[0][0]
        assert np.array_equal(first, read_clip(name)[0][95])
    assert not list(Path("out").glob("*.m??"))


@pytest.mark.parametrize("second_start", [0, 25 * 7200])
def test_a_spliced_stream_has_one_clock(cli, second_start):
    frames = visit(100, range(70, 80))
    halves = (frames[:50], 25 * 3600), (frames[50:], second_start)
    parts = [encode(io.BytesIO(), half, "mpegts", start).getvalue() for half, start in halves]
    Path("a.ts").write_bytes(b"".join(parts))
    assert "1 motion event in 4.0 s" in cli("video", "a.ts", "-o", "out", *SCAN).stdout
    (event,) = rows("out/events.csv")
    assert (event["start_s"], summary()["notes"]) == ("2.800", [])
    assert len(frames_with_square(Path("out", event["clip"]))[0]) == 10


def test_a_title_in_any_encoding_is_read(cli):
    data = write_clip(io.BytesIO(), visit(), kind="avi").getvalue()
    assert b"Lavf" in data
    Path("a.avi").write_bytes(data.replace(b"Lavf", b"T\xfcr!"))
    assert "1 motion event" in cli("video", "a.avi", "-o", "out", "--no-report").stdout


def test_a_card_is_scanned_into_one_list(cli):
    Path("card/DCIM").mkdir(parents=True)
    encode("card/DCIM/b <i>.mp4", visit(130, [*range(35, 45), *range(100, 110)]))
    encode("card/a.MOV", visit(40, ()), "mov")
    cv2.imwrite("card/cover.jpg", visit(1)[0])
    Path("card/broken.mp4").write_text("not a video")
    for extra in [], ["--force"]:
        printed = cli("video", "card", "-o", "card/out", *SCAN, *extra, status=2).stdout
        assert "2 motion events" in printed
        assert "Skipped, as not video: card/cover.jpg." in printed
        assert list(summary("card/out")["failed"]) == ["card/broken.mp4"]
    events = rows("card/out/events.csv")
    assert [(e["file"], e["start_s"]) for e in events] == [
        ("card/DCIM/b <i>.mp4", start) for start in ("1.400", "4.000")
    ]
    assert all(frames_with_square(Path("card/out", event["clip"]))[0] for event in events)
    page = Report("card/out").markup
    assert (page.count("<img"), page.count("Play the clip")) == (2, 2)
    assert "0:00:04" in page
    assert "<i>" not in page
    assert "already holds" in cli("video", "card", "-o", "card/out", status=2).stderr


def test_a_scan_carries_on_with_new_files_and_spreads_over_processes(cli):
    shutil.copy(write_clip("a.mkv", visit()), "b.mkv")
    quick = "-o", "out", "--state", "s", "--no-report", *SCAN
    cli("video", "a.mkv", "b.mkv", *quick)
    shutil.copy("a.mkv", "c.mkv")
    cli("video", "*.mkv", *quick, "--jobs", 2)
    events = rows("out/events.csv")
    assert [event["file"] for event in events] == ["a.mkv", "b.mkv", "c.mkv"]
    assert all(Path("out", event["clip"]).is_file() for event in events)


def test_short_events_are_left_out_and_their_old_files_go(cli):
    write_clip("a.mkv", visit(130, [*range(35, 40), *range(90, 120)]))
    cli("video", "a.mkv", "-o", "out", "--no-report", *SCAN)
    Path("out/clips/mine.mp4").touch()
    cli("video", "a.mkv", "-o", "out", "--no-report", *SCAN, "--min-event-s", 1, "--force")
    (event,) = rows("out/events.csv")
    files = {path.relative_to("out").as_posix() for path in Path("out").glob("*/*")}
    assert files == {event["clip"], event["picture"], "clips/mine.mp4"}
    assert event["start_frame"] == "90"


def test_only_the_watched_polygon_is_reported(cli):
    write_clip("a.mkv", visit(60, range(30, 50)))
    quick = "video", "a.mkv", "-o", "out", "--no-report", "--force", "--watch-polygon"
    assert "0 motion events" in cli(*quick, "0,30 64,30 64,48 0,48").stdout
    cli(*quick, "0,0 12,0 12,48 0,48")
    assert int(rows("out/events.csv")[0]["start_frame"]) == pytest.approx(42, abs=1)
    assert not read_clip("out/masks.mkv")[0][..., 12:].any()
    assert "no part of the 64x48" in cli(*quick, "70,0 90,0 90,20", status=2).stderr


def test_objects_keep_their_ids_as_they_pass(cli):
    def edit(t, image):
        if t >= 30:
            image[8:18, 2 * (t - 30) : 2 * (t - 30) + 10] = 250
            image[24:32, 88 - 2 * (t - 30) : 96 - 2 * (t - 30)] = 0

    write_clip("a.mkv", film(texture(48, 96, colour=True), 70, edit))
    cli("video", "a.mkv", "-o", "out", "--no-report")
    boxes = rows("out/boxes.csv")
    assert {(box["id"], round(float(box["centre_y"]))) for box in boxes} == {("1", 13), ("2", 28)}
    path = [(float(box["centre_x"]), int(box["area_px"])) for box in boxes if box["id"] == "1"]
    assert [x for x, _ in path] == pytest.approx(5 + 2 * np.arange(40), abs=0.5)
    assert [area for _, area in path] == pytest.approx([100] * 40, abs=8)


def test_a_large_file_is_skimmed_only_if_no_video_is_written(cli):
    encode("a.mp4", [np.kron(f, np.ones((9, 9, 1), np.uint8)) for f in visit(45, range(32, 42))])
    quick = "video", "a.mp4", "-o", "out", "--no-report", "--force", *SCAN
    for extra, n_frames in ([], 12), (["--every", 1], 45), (["--masks"], 45):
        cli(*quick, *extra)
        assert (summary()["frames"], rows("out/events.csv")[0]["start_s"]) == (n_frames, "1.280")


def test_thermal_frames_keep_their_depth(cli):
    rng, scene = np.random.default_rng(0), 8000 + 3 * texture(48, 64)
    Path("frames").mkdir()
    for t in range(60):
        frame = scene + rng.normal(0, 3, scene.shape)
        frame[20:30, t - 30 : t - 20] += 70 * (t >= 40)
        cv2.imwrite(f"frames/{t}.png", frame.astype(np.uint16))
    assert "1 motion event" in cli("video", "frames", "-o", "out", "--clips").stdout
    (event,) = rows("out/events.csv")
    assert (event["start_frame"], event["end_frame"]) == ("40", "59")
    background = cv2.imread("out/background.png", cv2.IMREAD_UNCHANGED)
    assert np.abs(background - scene).mean() < 5
    assert read_clip(Path("out", event["clip"]))[0].std() > 20
