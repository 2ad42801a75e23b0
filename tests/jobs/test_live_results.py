"""The folder of a live run: readable meanwhile, rotated, and of bounded cost."""

import datetime
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from driftspan.io import live_parts
from driftspan.io.video import _ahead
from driftspan.jobs import _days, _pace
from driftspan.spectrum import make_deployment
from tests.live import faulty_plant, piping, wait_for
from tests.tables import results
from tests.video.scenes import read_clip, visit

LIVE = "monitor", "-", "-o", "out", "--state", "s", "--no-report"


@pytest.fixture(autouse=True)
def prompt_reports(monkeypatch):
    monkeypatch.setattr(_pace, "_SOONEST_REPORT_S", 0)
    monkeypatch.setattr(_pace, "_REPORT_SHARE", 1)
    monkeypatch.setattr(_pace, "_LATEST_REPORT_S", 0)


@pytest.fixture
def week():
    """Six days of 150 rows."""
    times = pd.date_range("2024-01-01", periods=900, freq="576s").astype(str)
    return faulty_plant().assign(time=times)


def summary(folder="out"):
    path = Path(folder, "summary.json")
    return json.loads(path.read_text()) if path.exists() else {}


def names(pattern):
    return sorted(path.name for path in Path("out").glob(pattern))


def all_rows(stem="scores"):
    return pd.concat(pd.read_csv(f"out/{name}") for name in names(f"{stem}.*")).row.to_list()


def set_today(monkeypatch, day):
    for module in live_parts, _days:
        monkeypatch.setattr(module, "today", lambda: datetime.date(2024, 1, day))


def test_results_can_be_read_while_the_pipe_is_open(cli):
    table = faulty_plant()

    def write(pipe):
        for stop, n_events in (200, 0), (400, 1):
            pipe.write(table[stop - 200 : stop].to_csv(index=False, header=stop == 200))
            wait_for(lambda stop=stop: summary().get("rows") == stop)
            assert summary()["running"]
            assert len(pd.read_csv("out/events.csv")) == n_events
            assert len(pd.read_csv("out/cleaned.csv")) == stop
        wait_for(lambda: "1 event in 400 rows" in Path("out/report.html").read_text())

    with piping(write):
        cli("monitor", "pipe", "-o", "out")
    assert "running" not in summary()
    assert names("*") == sorted(summary()["outputs"])


def test_so_can_those_of_each_device(cli):
    fleet = pd.concat(faulty_plant()[:400].assign(device=name) for name in "ab")

    def write(pipe):
        pipe.write(fleet.to_csv(index=False))
        wait_for(lambda: summary().get("rows") == 800 and summary("out/b").get("events"))
        assert summary()["headline"].startswith("Watching 2 of 2")
        assert len(pd.read_csv("out/a/events.csv")) == 1

    with piping(write):
        cli("monitor", "pipe", "--by", "device", "-o", "out", "--no-report")


def test_a_table_may_be_taken_away_during_the_run(cli):
    table = faulty_plant()

    def write(pipe):
        pipe.write(table[:200].to_csv(index=False))
        wait_for(lambda: summary().get("rows") == 200)
        Path("out/scores.csv").rename("mine.csv")
        Path("out/events.csv").unlink()
        pipe.write(table[200:].to_csv(index=False, header=False))

    with piping(write):
        cli("monitor", "pipe", *LIVE[2:])
    assert all_rows() == list(range(200, 900))
    assert len(pd.read_csv("out/events.csv")) == 2


def test_a_stop_inside_an_event_leaves_one_row_for_it(cli):
    table = faulty_plant()
    cli(*LIVE, stdin=table[:320].to_csv(index=False))
    assert pd.read_csv("out/events.csv").ongoing.to_list() == [1]
    cli(*LIVE, stdin=table[320:].to_csv(index=False))
    cli("monitor", "-", "-o", "whole", "--no-report", stdin=table.to_csv(index=False))
    assert results(Path("out")) == results(Path("whole"))


def test_without_a_limit_days_are_set_aside_at_midnight_and_all_are_kept(cli, week, monkeypatch):
    set_today(monkeypatch, 3)
    cli(*LIVE, stdin=week[:400].to_csv(index=False))
    assert names("scores*") == ["scores.csv"]  # A backlog is not cut up.
    for day in 4, 5, 6:
        set_today(monkeypatch, day)
        cli(*LIVE, stdin=week[: 150 * day].to_csv(index=False))
    assert names("scores*") == [*(f"scores.2024-01-0{day}.csv" for day in (3, 4, 5)), "scores.csv"]
    assert set(pd.read_csv("out/cleaned.2024-01-04.csv").time.str[:10]) == {"2024-01-04"}
    assert all_rows() == list(range(900))
    assert len(pd.read_csv("out/events.csv")) == 2


def test_a_limit_of_days_removes_only_older_per_row_results(cli, week):
    Path("out").mkdir()
    Path("out/notes.2020-01-01.csv").write_text("mine")
    week.loc[620, "time"] = "2099-01-01 00:00:00"
    cli(*LIVE, "--keep-days", 3, stdin=week[:621].to_csv(index=False))
    cli(*LIVE, "--keep-days", 3, stdin=week[621:].to_csv(index=False))
    assert {name.split(".")[1] for name in names("filled*")} == {
        "2024-01-03",
        "2024-01-04",
        "2024-01-05",
        "2024-01-05_002",
        "csv",
    }
    assert sorted(all_rows()) == list(range(300, 900))
    assert len(pd.read_csv("out/events.csv")) >= 2
    assert Path("out/notes.2020-01-01.csv").exists()


def test_a_row_with_an_old_date_does_not_age_the_files_of_its_day(cli, week):
    week.loc[850, "time"] = "2000-01-01 00:00:00"
    for rows in week[:850], week[850:851], week[851:]:
        cli(*LIVE, "--keep-days", 2, stdin=rows.to_csv(index=False))
    assert all_rows() == list(range(450, 900))


def test_files_that_are_only_named_like_results_stay(cli, week):
    Path("out").mkdir()
    Path("out/scores.2020-01-01.csv").write_text("mine")
    command, text = ("monitor", "-", "-o", "out", "--no-report"), week.to_csv(index=False)
    assert "would delete" in cli(*command, "--keep-days", 1, stdin=text, status=2).stderr
    mine = [Path("out", name) for name in ("cleaned.py", "cleaned.2020-01-01.csv.gz")]
    for path in mine:
        path.write_text("mine")
    for _ in range(2):
        cli(*command, "--keep-days", 1, "--force", stdin=text)
    assert all(path.exists() for path in mine)
    assert names("filled.2*")[0] == "filled.2024-01-05.csv"


def test_a_limit_of_size_holds_within_a_day(cli, monkeypatch):
    monkeypatch.setattr("driftspan.io.tables._text.CHUNK_BYTES", 1000)
    cli(*LIVE, "--keep-size", "60kB", stdin=faulty_plant().to_csv(index=False))
    kept = [
        path for stem in ("scores", "filled", "cleaned") for path in Path("out").glob(f"{stem}*")
    ]
    assert 45_000 < sum(path.stat().st_size for path in kept) < 65_000
    assert all_rows() == list(range(all_rows()[0], 900))


def test_an_input_is_never_pruned(cli, week):
    cli(*LIVE, "--keep-days", 9, stdin=week[:400].to_csv(index=False))
    given = Path("out/scores.2024-01-01.csv")
    week[:150].to_csv(given, index=False)
    command = "monitor", "-", "-o", "out", "--force", "--train", given, "--keep-days", 1
    cli(*command, "--no-report", stdin=week.to_csv(index=False))
    assert names("scores*") == [given.name, "scores.2024-01-05.csv", "scores.csv"]


def test_limits_need_a_live_folder_and_a_unit(cli):
    faulty_plant().to_csv("plant.csv", index=False)
    assert (
        "live input" in cli("monitor", "plant.csv", "-o", "out", "--keep-days", 1, status=2).stderr
    )
    assert "like 500MB" in cli(*LIVE, "--keep-size", 5, status=2).stderr


def test_a_live_run_replaces_no_results_but_its_own(cli):
    text = faulty_plant().to_csv(index=False)
    cli("monitor", "-", "-o", "out", "--no-report", stdin=text)
    before = results(Path("out"))
    assert "already holds" in cli(*LIVE, stdin=text, status=2).stderr
    cli(*LIVE, "--force", stdin="", status=2)
    assert results(Path("out")) == before


def test_spectrum_lists_its_events_too(cli):
    reports = make_deployment(300, noise_db=0.5, duty_cycle=0, snr_db=10).reports_db
    reports[200:260] += 10
    text = pd.DataFrame(reports).add_prefix("rx").to_csv(index=False)
    cli("spectrum", "-", "-o", "out", "--idle-rows", "0:150", "--no-report", stdin=text)
    assert pd.read_csv("out/events.csv").kind.to_list() == ["busy"]


def test_a_cameras_files_stay_few_and_outlast_a_kill(cli, monkeypatch):
    frames = np.array(visit(200, [*range(35, 50), *range(135, 150)]))
    command = "video", "pipe", "--raw", "64x48", "--no-report", "--checkpoint-seconds", 0

    def write(pipe):
        pipe.write(frames[:40].tobytes())
        wait_for(lambda: summary().get("frames") == 40)
        shutil.copy("s", "at_the_kill")
        pipe.write(frames[40:].tobytes())
        wait_for(lambda: summary().get("frames") == 200)
        assert len(list(Path("out").rglob("*.m??"))) == 2
        wait_for(lambda: len(read_clip("out/masks.mkv")[0]) > 150)
        assert len(read_clip("out/overlay.mp4")[0]) > 100
        shutil.copytree("out", "killed")

    with piping(write, "wb"):
        cli(*command, "-o", "out", "--state", "s")
    assert len(read_clip("out/overlay.mp4")[0]) == 200
    rest = "video", "-", "--raw", "64x48", "--no-report", "-o", "killed", "--state", "at_the_kill"
    cli(*rest, stdin=frames[:100].tobytes())
    events = pd.read_csv("killed/events.csv")
    assert events.start_frame.to_list()[:2] == [35, 135]
    assert len(events) == summary("killed")["n_motion"] == 3
    assert events.start_frame.is_monotonic_increasing
    assert pd.read_csv("killed/boxes.csv").frame.is_monotonic_increasing
    (earlier,) = Path("killed").glob("masks.2*.mkv")
    assert (len(read_clip(earlier)[0]) > 150, len(read_clip("killed/masks.mkv")[0])) == (True, 100)


@pytest.mark.parametrize("most_frames", [2, 13, 50])
def test_a_cameras_pictures_go_with_its_old_videos(cli, monkeypatch, most_frames):
    # Files are cut between blocks, whose lengths are chance. The limit holds two or three visits.
    monkeypatch.setattr(_ahead, "_MOST_FRAMES", most_frames)
    frames = np.array(visit(600, [t for t in range(600) if 35 <= t % 100 < 50]))
    command = "video", "-", "--raw", "64x48", "--no-report", "-o", "out", "--state", "s"
    Path("out/pictures").mkdir(parents=True)
    (mine := Path("out/pictures/standard_input_burglar.jpg")).touch()
    cli(*command, "--keep-size", "120kB", stdin=frames.tobytes())
    assert mine.exists()
    pictures = [Path("out", name).exists() for name in pd.read_csv("out/events.csv").picture]
    assert (len(pictures), pictures[0], pictures[-1]) == (6, False, True)
    assert pictures == sorted(pictures)
    kept = list(Path("out").glob("*.20*"))
    assert 0 < sum(path.stat().st_size for path in kept) <= 120_000


@pytest.mark.parametrize(("state_bytes", "interval_s"), [(5e4, 5), (1.6e7, 690), (1e9, 43_200)])
def test_checkpoints_write_a_bounded_amount_whatever_the_state(
    monkeypatch, state_bytes, interval_s
):
    now, n_saves = 0, 0
    monkeypatch.setattr(_pace.time, "monotonic", lambda: now)
    pace = _pace.Pace.of_checkpoints(None, live=True)
    for now in range(0, 5 * 86_400, 5):  # noqa: B007
        if pace.is_due:
            pace.spend(lambda: state_bytes)
            n_saves += 1
    assert n_saves * state_bytes < 5 * 3e9
    assert 5 * 86_400 / n_saves == pytest.approx(interval_s, rel=0.15)
