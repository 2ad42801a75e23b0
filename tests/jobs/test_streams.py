import json
import signal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import driftspan as ds
from driftspan.io.tables import _text, split
from driftspan.jobs import _fleet
from tests.live import faulty_plant, story
from tests.reports import Report
from tests.tables import SENSORS, results, sample

DEVICES = ["pump-1", "../escape", "summary.json", "=1+1", "NA"]


def fleet(rows=200):
    frames = [sample(rows, seed).with_columns(device=pl.lit(d)) for seed, d in enumerate(DEVICES)]
    return pl.concat(frames).sort("time", maintain_order=True)


def test_each_device_gets_the_results_of_its_own_file(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(_text, "CHUNK_BYTES", 8000)
    monkeypatch.setattr(split, "_SPILL_CELLS", 3000)
    frame = fleet()
    by_device = ("track", "in.csv", "--by", "device", "-o", "out", "--state", "states")
    for rows in (600, 1000):
        frame[:rows].write_csv("in.csv")
        cli(*by_device, "--no-report")
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", "out", "states", ".states.lock"}
    listed = pl.read_csv("out/streams.csv")
    assert listed["stream"].to_list() == [*DEVICES[:3], "'=1+1", "NA"]
    assert listed["folder"][0] == "pump-1"
    for device, folder in zip(DEVICES, listed["folder"], strict=True):
        frame.filter(device=device).write_csv("one.csv")
        cli("track", "one.csv", "-o", "one", "--force", "--no-report")
        assert results(tmp_path / "out" / folder) == results(tmp_path / "one")
        assert ds.load(f"states/{folder}.state").n_samples_seen_ == 200


def test_one_bad_file_does_not_stop_the_others(cli, tmp_path):
    sample(100).write_csv("a.csv")
    Path("b.csv").write_text("")
    sample(120).write_csv("c.csv")
    assert "Failed: b: b.csv is empty" in cli("track", "*.csv", "-o", "out", status=2).stdout
    assert pl.read_csv("out/streams.csv")["rows"].to_list() == [100, None, 120]
    assert 'href="./c/report.html"' in Report("out").markup
    assert (tmp_path / "out/c/report.html").exists()
    assert "--force" in cli("track", "*.csv", "-o", "out", status=2).stderr


def test_files_of_one_name_stay_apart(cli):
    for rows, folder in ((100, Path("north")), (120, Path("south"))):
        folder.mkdir()
        sample(rows).write_csv(folder / "log.csv")
    cli("track", "north/log.csv", "south/log.csv", "-o", "out", "--no-report")
    assert pl.read_csv("out/streams.csv")["rows"].to_list() == [100, 120]


def test_devices_continue_through_several_files_and_keep_their_strays(cli, tmp_path):
    frame = fleet()
    frame[:500].write_csv("day1.csv")
    Path("day2.csv").write_text(frame[500:].write_csv() + "2024-04-01,1,oops,3,4,5,6,7,8,NA\n")
    cli("track", "day*.csv", "--by", "device", "-o", "out", "--no-report")
    summary = json.loads((tmp_path / "out/NA/summary.json").read_text())
    assert summary["rows"] == 201
    assert summary["first_stray_cells"] == [{"line": 502, "column": "s1", "text": "oops"}]


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_ndjson])
def test_a_pipe_of_devices_is_answered_in_order(cli, write):
    frame, lines = fleet(), []
    for half in (frame[:500], frame[500:]):
        outcome = cli("track", "-", "--by", "device", "--state", "states", stdin=write(half))
        lines += map(json.loads, outcome.stdout.splitlines())
    assert [line["device"] for line in lines] == frame["device"].to_list()
    expected = ds.RobustTracker().track(frame.filter(device="NA").select(SENSORS).to_numpy())
    scores = np.array([line["score"] for line in lines if line["device"] == "NA"], dtype=float)
    np.testing.assert_array_equal(scores, expected.score)


@pytest.mark.parametrize("stop", ["signal", "kill"])
def test_a_fleet_keeps_in_its_journal_what_it_had_no_time_to_save(cli, monkeypatch, stop):
    frame, command = fleet(), ("monitor", "-", "--by", "device", "--state")
    unbroken = cli(*command, "unbroken", stdin=frame.write_csv()).stdout.splitlines()
    feed = _fleet.Fleet.feed

    def feed_and_stop(self, block):
        feed(self, block)
        if stop == "kill" and block.lines[-1] > 600:
            raise OSError("killed")
        if block.lines[-1] > 600:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(_text, "CHUNK_BYTES", 20_000)
        patch.setattr(_fleet.Fleet, "feed", feed_and_stop)
        for name, value in {"_SAVED_TOGETHER": 1, "SAVING_SHARE": 0, "_STOPPING_S": 0}.items():
            patch.setattr(_fleet, name, value)
        options = "states", "--checkpoint-seconds", 0
        first = cli(*command, *options, stdin=frame.write_csv(), status=2 * (stop == "kill"))
    assert list(Path("states/.journal").iterdir())
    done = len(first.stdout.splitlines())
    rest = cli(*command, "states", stdin=frame[done:].write_csv()).stdout.splitlines()
    assert [json.loads(a)["score"] for a in rest] == [
        json.loads(a)["score"] for a in unbroken[done:]
    ]
    assert ds.load("states/NA.state").n_samples_seen_ == 200
    assert not Path("states/.journal").exists()


@pytest.mark.parametrize("options", [("--only-when", "mode = ON"), ("--train", "good.csv")])
def test_the_journal_is_learnt_as_the_rows_were(cli, monkeypatch, options):
    table = faulty_plant().assign(device=["x", "y"] * 450, mode=(["ON"] * 40 + ["OFF"] * 20) * 15)
    table[:300].to_csv("good.csv", index=False)
    command = "monitor", "-", "--by", "device", *options, "--learn", "--events", "--state"
    unbroken = cli(*command, "unbroken", stdin=table.to_csv(index=False)).stdout
    with monkeypatch.context() as patch:  # As if it were killed before it saved any device.
        patch.setattr(_fleet.Fleet, "_save", lambda fleet, _: fleet._journal.write())
        first = cli(*command, "states", stdin=table[:500].to_csv(index=False)).stdout
    rest = cli(*command, "states", stdin=table[500:].to_csv(index=False)).stdout
    models = [ds.load(f"{folder}/x.state") for folder in ("states", "unbroken")]
    assert models[0].n_samples_seen_ == models[1].n_samples_seen_
    stories = [story(map(json.loads, text.splitlines())) for text in (first + rest, unbroken)]
    assert stories[0] == stories[1] != []


def test_the_reports_of_many_streams_share_one_script(cli):
    sample(330).with_columns(device=np.arange(330) % 11).write_csv("in.csv")
    cli("track", "in.csv", "--by", "device", "-o", "out", "--method", "grouse")
    assert len(Report("out/7").trace("score")["y"]) == 30
    assert [path.name for path in Path("out").rglob("*") if path.stat().st_size > 1e5] == [
        "_plotly.js"
    ]
