"""`driftspan monitor` on files and pipes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import driftspan as ds
from tests.monitor.plant import plant
from tests.reports import Report

NAMES = ["flow", "<script>alert(1)</script>", "=1+1", "$p$", "level", "speed"]
RESULTS = ("scores.csv", "events.csv", "filled.csv", "cleaned.csv")


@pytest.fixture
def table(tmp_path):
    X = plant(1500, len(NAMES)).round(4)
    X[800:860, 1] += 3
    X[1100:1250, 2] = X[1100, 2]
    X[[5, 600], 0] = np.nan
    X[400, 4] += 9
    frame = pd.DataFrame(X, columns=NAMES)
    frame.insert(0, "time", pd.date_range("2024-01-01", periods=1500, freq="min").astype(str))
    frame.to_csv(tmp_path / "plant.csv", index=False)
    return pd.read_csv(tmp_path / "plant.csv")


def test_sentinels_count_as_filled_and_stay_out_of_the_close_ups(cli, table):
    table.loc[[*range(20, 90, 9), 790], NAMES[1]] = -9999
    table.to_csv("plant.csv", index=False)
    cli("monitor", "plant.csv", "-o", "out")
    assert json.loads(Path("out/summary.json").read_text())["filled_cells"] == 2 + 9
    report = Report("out")
    seen = [report.trace("seen", choice["chart"])["y"] for choice in report.choices]
    assert len(seen) >= 2
    assert np.nanmin(np.concatenate(seen)) > -100


def test_the_files_say_what_the_library_says(cli, table, tmp_path):
    outcome = cli("monitor", "plant.csv", "-o", "out", "--no-report")
    library = ds.Monitor().track(table[NAMES], times=table.time)
    scores, events, filled, cleaned = (pd.read_csv(tmp_path / "out" / name) for name in RESULTS)
    np.testing.assert_allclose(scores.score[100:], library.score[100:])
    np.testing.assert_array_equal(scores.alarm[100:], library.alarm[100:])
    assert scores.score.notna().all()
    assert scores.warm_up.sum() == 100
    assert list(events.start[events.start >= 100]) == [event.start for event in library.events]
    assert events.start_time.equals(
        table.time[events.start].reset_index(drop=True).rename("start_time")
    )
    assert list(events.sensor[events.kind == "stuck"]) == ["'=1+1"]
    assert filled.notna().all(axis=None)
    assert filled.time.equals(table.time)
    assert filled.level[400] - cleaned.level[400] == pytest.approx(9, abs=0.5)
    assert f"{len(events)} events in 1,500 rows of 6 sensors" in outcome.stdout


def test_a_fault_in_the_warm_up_of_a_file_is_an_event(cli, table, tmp_path):
    table.loc[40:42, "speed"] += 50
    table.to_csv("plant.csv", index=False)
    cli("monitor", "plant.csv", "-o", "out", "--no-report")
    first = pd.read_csv(tmp_path / "out/events.csv").query("start <= 40 <= end").iloc[0]
    assert (first.sensor, first.start_time) == ("speed", table.time[first.start])


@pytest.mark.parametrize("cut", [830, 1200])
def test_a_file_that_grows_during_an_event_gives_the_unbroken_results(cli, table, tmp_path, cut):
    cli("monitor", "plant.csv", "-o", "whole", "--no-report")
    for rows in (table[:cut], table):
        rows.to_csv("growing.csv", index=False)
        cli("monitor", "growing.csv", "-o", "out", "--state", "state", "--no-report")
        assert pd.read_csv("out/events.csv").ongoing.any() or rows is table
    for name in RESULTS:
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_a_frozen_model_judges_another_file(cli, table):
    table[:780].to_csv("good.csv", index=False)
    table.assign(speed=table.speed + 2).to_csv("bad.csv", index=False)
    cli("monitor", "good.csv", "-o", "good", "--state", "state", "--no-report")
    cli("monitor", "bad.csv", "-o", "bad", "--state", "state", "--freeze")
    assert pd.read_csv("bad/scores.csv").alarm.mean() > 0.95
    assert "speed" in set(pd.read_csv("bad/events.csv").query("n_alarms > 500").sensor)


def test_a_workbook_gives_the_same_events(cli, table):
    table = table.rename(columns={"=1+1": "load"})
    table.to_csv("plant.csv", index=False)
    table.to_excel("plant.xlsx", index=False)
    for name in ("csv", "xlsx"):
        cli("monitor", f"plant.{name}", "-o", name, "--no-report")
    pd.testing.assert_frame_equal(pd.read_csv("xlsx/events.csv"), pd.read_csv("csv/events.csv"))


@pytest.mark.parametrize("n_rows", [1, 70, 100, 105])
def test_a_short_file_still_gets_results(cli, table, n_rows):
    table[:n_rows].to_csv("short.csv", index=False)
    cli("monitor", "short.csv", "-o", "out")
    assert pd.read_csv("out/scores.csv").score.notna().sum() == n_rows
    assert "sensor" in pd.read_csv("out/events.csv")


def test_a_wide_table(cli):
    X = plant(500, 300)
    X[400:430, 123] += 2
    np.save("wide.npy", X)
    cli("monitor", "wide.npy", "-o", "out")
    worst = pd.read_csv("out/events.csv").sort_values("severity").iloc[-1]
    assert worst.start <= 400 <= 429 <= worst.end
    assert worst.seen - worst.expected == pytest.approx(2, abs=0.4)


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_pipe_gets_a_line_a_row_with_events_as_they_end(cli, table, form):
    text = (
        table.to_csv(index=False) if form == "csv" else table.to_json(orient="records", lines=True)
    )
    lines = [json.loads(line) for line in cli("monitor", "-", stdin=text).stdout.splitlines()]
    assert [line["ready"] for line in lines] == [False] * 100 + [True] * 1400
    assert (lines[0]["score"], lines[820]["blamed"]) == (None, NAMES[1])
    assert lines[600]["filled"]["flow"] == pytest.approx(lines[600]["expected"]["flow"], abs=0.2)
    ended = [(line["row"], event) for line in lines for event in line["events"]]
    assert all(row - e["end"] == {"deviation": 10, "stuck": 1}[e["kind"]] for row, e in ended)
    assert any(e["kind"] == "stuck" and e["sensors"][0]["name"] == "=1+1" for _, e in ended)


def test_each_row_of_a_live_pipe_is_answered_before_the_next(table):
    header, *rows = table[:110].to_csv(index=False).splitlines(keepends=True)
    command = [sys.executable, "-c", "from driftspan.cli import main; main()", "monitor", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        process.stdin.write(header)
        for number, row in enumerate(rows):
            process.stdin.write(row)
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["row"] == number
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["--false-alarm-rate", 5], "false_alarm_rate"),
        (["--freeze"], "--state"),
        (["--only-when", "speed"], "comparisons like"),
        (["--only-when", "speed > 1 and"], "comparisons like"),
        (["--only-when", "sped > 1"], "none of the sensors"),
        (["--only-when", "speed > fast"], "expected a number"),
        (["--angle", "vane"], "none of the sensors"),
        (["--train", "none.csv"], "none.csv"),
    ],
)
def test_bad_options_leave_nothing_behind(cli, table, tmp_path, option, message):
    assert message in cli("monitor", "plant.csv", "-o", "out", *option, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_the_report_lists_the_events_and_names_stay_text(cli, table, tmp_path):
    cli("monitor", "plant.csv", "-o", "out")
    page = Report("out").markup
    assert ">stuck</td>" in page
    assert ">&lt;script&gt;alert(1)&lt;/script&gt;</td>" in page
    assert "<script" not in page


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


@pytest.fixture
def sound(tmp_path):
    """Two files of one plant, a year apart, with their columns in another order."""
    frame = pd.DataFrame(plant(2000, 4).round(4), columns=["flow", "level", "speed", "load"])
    frame["pump"] = np.where(np.arange(2000) // 70 % 2, "ON", "OFF")
    frame["load"] += 3 * (frame.pump == "ON")
    frame["time"] = pd.date_range("2024-01-01", periods=2000, freq="min")
    frame.loc[1200:, "time"] += pd.Timedelta(days=365)
    frame[:1200].to_csv(tmp_path / "good.csv", index=False)
    return frame[1200:].iloc[:, ::-1].reset_index(drop=True)


def test_a_trained_model_judges_from_the_first_row_and_stays_frozen(cli, sound):
    sound.loc[20:59, "level"] += 1
    for length in 400, 800:
        sound[:length].to_csv("new.csv", index=False)
        cli("monitor", "new.csv", "--train", "good.csv", "-o", "out", "--state", "s", "--no-report")
    scores, events = pd.read_csv("out/scores.csv"), pd.read_csv("out/events.csv")
    assert (len(scores), scores.warm_up.any()) == (800, False)
    assert events[["kind", "start", "sensor"]].values.tolist() == [["deviation", 20, "level"]]
    assert (ds.load("s").frozen, ds.load("s").n_samples_seen_) == (True, 1200)
    assert summary()["baseline_outdated"] is False
    cli("monitor", "new.csv", "--train", "good.csv", "--learn", "-o", "on", "--state", "t")
    assert ds.load("t").n_samples_seen_ == 2000
    refused = cli("monitor", "good.csv", "--train", "new.csv", "-o", "x", "--state", "s", status=2)
    assert "not trained on new.csv" in refused.stderr


def test_a_baseline_that_is_out_of_date_is_called_so(cli, sound):
    sound.assign(flow=sound.flow + 2).to_csv("new.csv", index=False)
    assert "out of date" in cli("monitor", "new.csv", "--train", "good.csv", "-o", "out").stdout
    assert summary()["baseline_outdated"] is True


def test_each_device_trains_on_its_own_rows(cli):
    rows = [pd.DataFrame(plant(700, 4, seed=k)).add_prefix("s").assign(dev=f"d{k}") for k in (1, 2)]
    rows[1].loc[650:679, "s2"] += 1
    pd.concat(frame[:600] for frame in rows).to_csv("good.csv", index=False)
    pd.concat(frame[600:] for frame in rows).to_csv("new.csv", index=False)
    cli("monitor", "new.csv", "--by", "dev", "--train", "good.csv", "-o", "out", "--no-report")
    found = [pd.read_csv(path) for path in sorted(Path("out").glob("*/events.csv"))]
    assert [list(zip(e.start, e.sensor, strict=True)) for e in found] == [[], [(50, "s2")]]


def test_only_when_leaves_out_shutdowns_and_is_remembered(cli):
    frame = pd.DataFrame(plant(3000, 4).round(4) + 20, columns=["flow", "level", "fan speed", "x"])
    down = np.arange(3000) % 1000 < 150
    frame[down] = 0.0
    frame["mode"] = np.where(np.arange(3000) // 100 == 17, "TEST", "AUTO")
    frame.loc[2500:2539, "level"] += 1
    frame.loc[[5, 1005, 1500], "fan speed"] = np.nan
    frame[:2000].to_csv("in.csv", index=False)
    condition = "fan speed > 5 and mode = auto"
    cli("monitor", "in.csv", "--only-when", condition, "-o", "out", "--state", "s", "--no-report")
    frame.to_csv("in.csv", index=False)
    cli("monitor", "in.csv", "-o", "out", "--state", "s")
    np.testing.assert_array_equal(
        pd.read_csv("out/scores.csv").score.isna(), down | (frame["mode"] == "TEST")
    )
    assert pd.read_csv("out/events.csv")[["start", "sensor"]].values.tolist() == [[2500, "level"]]
    assert (pd.read_csv("out/cleaned.csv").flow[down] == 0).all()
    assert summary()["rows_left_out"] == 550


def test_an_angle_that_wraps_for_the_first_time_is_no_event(cli):
    rng = np.random.default_rng(0)
    heading = 340 + 5 * np.sin(np.arange(1500) / 5) + 0.012 * np.arange(1500)
    vanes = pd.DataFrame((heading[:, None] + rng.normal(0, 1, (1500, 3))) % 360, columns=[*"abc"])
    vanes.to_csv("vanes.csv", index=False)
    cli("monitor", "vanes.csv", "-o", "out", *(f"--angle={name}" for name in "abc"))
    assert (vanes.a < 10).any()
    assert summary()["events"] == 0


def test_silence_and_acceptance_reach_the_files(cli, table):
    table = table[["time", "flow", "level", "speed"]].drop(range(700, 790))
    table.loc[1000:, "speed"] += 5
    table.loc[300:379, "level"] = np.nan
    table.to_csv("plant.csv", index=False)
    cli("monitor", "plant.csv", "-o", "out", "--accept-after", 200)
    events = pd.read_csv("out/events.csv")
    assert list(events.kind) == ["silent", "silent", "deviation", "accepted"]
    assert list(events.sensor[[0, 3]]) == ["level", "speed"]
    assert (events.start_time[1], events.end_time[1]) == (table.time[699], table.time[790])
    assert "NaN" not in Path("out/summary.json").read_text()
