"""Commands carry on from the checkpoints and folders that 0.1.0 left.

Each archive holds a working folder: the state, the results or their parts, the command's
arguments, and the input as it is after growing.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import driftspan as ds
from tests.saved_states.released import FORMAT1
from tests.video.scenes import read_clip


@pytest.fixture
def unpack(cli):
    def arguments_of(name):
        with zipfile.ZipFile(FORMAT1 / "commands" / f"{name}.zip") as archive:
            archive.extractall()
        return json.loads(Path("arguments.json").read_text())

    return arguments_of


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


def check_each_row_once(folder, state, given, cells):
    scores = pl.read_csv(f"{folder}/scores.csv")
    assert scores["row"].to_list() == list(range(len(given)))
    assert scores["time"].equals(given["time"])
    assert pl.read_csv(f"{folder}/{cells}.csv")["time"].equals(given["time"])
    assert ds.load(state).n_samples_seen_ == summary(folder)["rows"] == len(given)
    return scores


def check_both_faults(folder):
    """The first fault was under way when 0.1.0 stopped, at row 300."""
    events = pl.read_csv(f"{folder}/events.csv")
    for row, sensor in (290, "level"), (310, "level"), (515, "load"):
        (event,) = events.filter(pl.col("start") <= row, pl.col("end") >= row).to_dicts()
        assert event["sensor"] == sensor
    assert len(events.filter(pl.col("start") <= 290, pl.col("end") >= 310)) == 1
    assert summary(folder)["events"] == len(events)
    assert pl.read_csv(f"{folder}/scores.csv")["alarm"][340:490].mean() < 0.1


@pytest.mark.parametrize("name", ["track", "track_interrupted"])
def test_track(cli, unpack, name):
    cli(*unpack(name))
    scores = check_each_row_once("out", "state", pl.read_csv("in.csv"), "low_rank")
    assert not scores["warm_up"][300:].sum()
    assert scores["score"][500:530].min() > scores["score"][340:490].quantile(0.95)
    assert summary()["rejected_cells"] == np.count_nonzero(pl.read_csv("out/sparse.csv")[:, 1:6])
    assert "leave out the first 300 rows" in Path("out/report.html").read_text()


@pytest.mark.parametrize("name", ["monitor", "monitor_interrupted", "monitor_warming"])
def test_monitor(cli, unpack, name):
    cli(*unpack(name))
    scores = check_each_row_once("out", "state", pl.read_csv("in.csv"), "cleaned")
    assert summary()["alarms"] == scores["alarm"].sum()
    check_both_faults("out")


def test_many_streams(cli, unpack):
    arguments = unpack("monitor_by")
    moved = summary() | {"state": str(Path("state").resolve())}
    Path("out/summary.json").write_text(json.dumps(moved))
    cli(*arguments, "--no-report")
    for device in "ab":
        given = pl.read_csv("in.csv").filter(device=device)
        check_each_row_once(f"out/{device}", f"state/{device}.state", given, "cleaned")
    check_both_faults("out/a")


def test_a_pipe_adds_to_its_results(cli, unpack):
    cli(*unpack("monitor_pipe"), "--no-report", stdin=Path("in.csv").read_bytes())
    assert pl.read_csv("out/scores.csv")["row"].to_list() == list(range(600))


def test_a_result_that_was_removed_is_made_again(cli, unpack):
    arguments = unpack("monitor")
    Path("out/cleaned.csv").unlink()
    before = Path("out/scores.csv").read_bytes()
    cli(*arguments, "--no-report")
    check_each_row_once("out", "state", pl.read_csv("in.csv"), "cleaned")
    assert Path("out/scores.csv").read_bytes().startswith(before)


def test_no_new_rows(cli, unpack):
    arguments = unpack("monitor")
    lines = Path("in.csv").read_text().splitlines(keepends=True)
    Path("in.csv").write_text("".join(lines[:301]))
    before = summary()
    cli(*arguments)
    for key in "rows", "alarms", "events", "top_events", "headline":
        assert summary()[key] == before[key]


@pytest.mark.parametrize("form", ["xlsx", "parquet", "jsonl"])
def test_other_formats(cli, unpack, form):
    cli(*unpack(f"track_{form}"), "--no-report")
    scores = pl.read_csv("out/scores.csv", infer_schema=False)
    assert scores["row"].to_list() == list(map(str, range(200)))
    assert scores["time"][1:].str.len_chars().n_unique() == 1
    assert ds.load("state").n_samples_seen_ == 200


@pytest.mark.parametrize(
    ("quirk", "n_rows"),
    # 0.1.0 had lost 10 rows to the ditto marks and 24 as comments, and had learnt the units.
    {
        "ditto": 190,
        "hash": 176,
        "units": 201,
        "overrange": 200,
        "thousands": 200,
        "disordered": 200,
        "newest_first": 200,
    }.items(),
)
def test_a_file_that_is_now_read_differently_is_still_recognised(cli, unpack, quirk, n_rows):
    arguments = unpack(f"track_{quirk}")
    for _ in range(2):
        assert "carrying on" in cli(*arguments, "--no-report").stderr
        scores = pl.read_csv("out/scores.csv")
        assert len(scores) == scores["time"].n_unique() == n_rows
        assert ds.load("state").n_samples_seen_ == n_rows


def test_spectrum(cli, unpack):
    cli(*unpack("spectrum"))
    decisions = pl.read_csv("out/decisions.csv")
    assert decisions["row"].to_list() == list(range(200))
    assert summary()["forged_reports"] == decisions["n_forged"].sum()


def test_radio(cli, unpack):
    cli(*unpack("doa_radio"))
    assert pl.read_csv("out/directions.csv")["snapshot"].to_list() == list(range(600))
    assert summary()["azimuth_deg"] == pytest.approx([np.degrees(np.arcsin(0.4))], abs=0.5)


def test_sound(cli, unpack):
    cli(*unpack("doa_sound_interrupted"))
    times = pl.read_csv("out/directions.csv")["time_s"].to_numpy()
    np.testing.assert_allclose(np.diff(times), np.median(np.diff(times)), rtol=0.01)
    assert times[-1] == pytest.approx(1.5, abs=0.1)
    assert summary()["azimuth_deg"] == pytest.approx([180], abs=3)


@pytest.mark.parametrize("name", ["video", "video_interrupted"])
def test_video(cli, unpack, name):
    cli(*unpack(name))
    assert len(read_clip("out/masks.mkv")[0]) == summary()["frames"] == 140
    motion = pl.read_csv("out/events.csv").filter(kind="motion")
    np.testing.assert_allclose(motion["start_frame", "end_frame"], [[30, 44], [85, 114]], atol=2)
    assert summary()["events"]["motion"] == 2
