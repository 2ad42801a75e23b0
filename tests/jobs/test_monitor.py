"""`driftspan monitor` on files and pipes."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import driftspan as ds
from tests.monitor.plant import plant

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


def test_the_files_say_what_the_library_says(cli, table, tmp_path):
    outcome = cli("monitor", "plant.csv", "-o", "out", "--no-report")
    library = ds.Monitor().track(table[NAMES])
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
    assert all(row == event["end"] + 10 for row, event in ended)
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
    [(["--false-alarm-rate", 5], "false_alarm_rate"), (["--freeze"], "--state")],
)
def test_bad_options_leave_nothing_behind(cli, table, tmp_path, option, message):
    assert message in cli("monitor", "plant.csv", "-o", "out", *option, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_the_report_opens_in_a_browser_and_names_stay_text(cli, table, tmp_path, browser):
    cli("monitor", "plant.csv", "-o", "out")
    page = browser(tmp_path / "out/report.html")
    for picture in ("Score, threshold", "Event 1: seen against expected", "Blame for each sensor"):
        assert f'alt="{picture}' in page
    assert ">stuck</td>" in page
    assert ">&lt;script&gt;alert(1)&lt;/script&gt;</td>" in page
    assert "<script" not in page
