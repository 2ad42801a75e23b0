"""No command loses an input, a result or an option."""

import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import driftspan as ds
from driftspan.cli import main
from driftspan.io.tables._numbers import Numbers
from driftspan.report.track import TrackPlots
from tests.tables import results, sample

MONITOR = ("monitor", "in.csv", "-o", "out", "--state", "state", "--no-report")


def with_crlf(path):
    Path(path).write_bytes(Path(path).read_bytes().replace(b"\n", b"\r\n"))


def rows_of(path):
    return pl.read_csv(path)["row"].to_list()


@pytest.fixture
def grown(cli):
    """Monitor 300 rows, let the file grow to 400, and return the results of one run over those."""
    sample()[:300].write_csv("in.csv")
    cli(*MONITOR)
    sample().write_csv("in.csv")
    cli("monitor", "in.csv", "-o", "unbroken", "--no-report")
    return results(Path("unbroken"))


def test_another_commands_results_outlast_force(cli, grown):
    before = results(Path("out"))
    cli("track", "out/cleaned.csv", "-o", "out", "--force", "--no-report")
    after = results(Path("out"))
    assert {name for name in before if before[name] != after.get(name)} == {Path("scores.csv")}


@pytest.mark.parametrize(
    "arguments",
    [
        ["monitor", "out/cleaned.csv"],
        ["monitor", "link.csv"],
        ["monitor", "in.csv", "--state", "out/filled.state"],
        ["spectrum", "in.csv", "--distances", "out/summary.json"],
    ],
)
def test_results_never_replace_what_the_command_reads(cli, grown, arguments):
    Path("link.csv").symlink_to("out/filled.csv")
    before = results(Path("out"))
    assert "would replace" in cli(*arguments, "-o", "out", "--force", status=2).stderr
    assert results(Path("out")) == before


def test_nor_a_file_that_is_redirected_to_it(cli, grown, monkeypatch, capsys):
    with Path("out/cleaned.csv").open() as file, pytest.raises(SystemExit):  # noqa: PT012
        monkeypatch.setattr(sys, "stdin", file)
        main(["monitor", "-", "-o", "out", "--force"])
    assert "would replace standard input" in capsys.readouterr().err


def test_nor_the_input_of_another_stream(cli):
    for name in "a.csv", "b.csv":
        sample(80).write_csv(name)
    cli("track", "a.csv", "b.csv", "-o", "out", "--no-report")
    again = cli("track", "a.csv", "out/a/sparse.csv", "-o", "out", "--force", status=2)
    assert "would replace" in again.stderr


@pytest.mark.parametrize("name", ["scores.csv", "events.csv", "cleaned.csv"])
def test_a_removed_result_is_made_again(cli, grown, name):
    Path("out", name).unlink()
    cli(*MONITOR)
    assert results(Path("out")) == grown
    assert ds.load("state").n_samples_seen_ == 400


def test_a_changed_result_is_replaced_only_by_force(cli, grown):
    with_crlf("out/events.csv")
    before = results(Path("out"))
    assert "Move it elsewhere" in cli(*MONITOR, status=2).stderr
    assert results(Path("out")) == before
    cli(*MONITOR, "--force")
    assert results(Path("out")) == grown


def test_force_keeps_the_rows_of_a_folder_that_the_state_has_left(cli, grown):
    cli("monitor", "in.csv", "-o", "newer", "--state", "state", "--no-report")
    Path("newer/scores.csv").unlink()
    cli("monitor", "in.csv", "-o", "newer", "--state", "state", "--no-report")
    assert rows_of("newer/scores.csv") == list(range(300, 400))
    cli(*MONITOR, "--force")
    assert results(Path("out")) == grown


def test_what_cannot_be_made_again_exactly_is_set_aside(cli, grown):
    sample(200, seed=1).write_csv("in.csv")
    cli(*MONITOR, "--force")
    with_crlf("out/filled.csv")
    before = results(Path("out"))
    assert "as the saved model judges them now" in cli(*MONITOR, "--force").stderr
    assert Path("out/earlier_filled.csv").read_bytes() == before[Path("filled.csv")]
    assert Path("out/scores.csv").read_bytes() == before[Path("scores.csv")]
    assert len(pl.read_csv("out/filled.csv")) == 200
    assert ds.load("state").n_samples_seen_ == 500


def test_a_pipe_keeps_its_other_results(cli):
    piped = ("track", "-", "-o", "out", "--state", "state", "--no-report")
    cli(*piped, stdin=sample()[:300].write_csv())
    with_crlf("out/sparse.csv")
    cli(*piped, stdin=sample()[300:].write_csv())
    assert rows_of("out/scores.csv") == list(range(400))
    assert [len(pl.read_csv(f"out/{name}sparse.csv")) for name in ("earlier_", "")] == [300, 100]


@pytest.mark.parametrize("folder", ["out", "other"])
def test_options_are_saved_without_new_rows(cli, grown, folder):
    cli(*MONITOR)
    cli(*MONITOR, "-o", folder, "--freeze", "--false-alarm-rate", 0.05)
    model = ds.load("state")
    assert (model.frozen, model.false_alarm_rate) == (True, 0.05)
    cli(*MONITOR, "--learn")
    assert not ds.load("state").frozen
    assert results(Path("out")) == grown


def test_plots_of_another_layout_are_dropped_and_counts_are_kept(cli, monkeypatch):
    track = ("track", "in.csv", "-o", "out", "--state", "state")
    sample()[:300].write_csv("in.csv")
    with monkeypatch.context() as patch:
        patch.delitem(TrackPlots.__dataclass_fields__, "sample")
        cli(*track, "--no-report")
    sample().write_csv("in.csv")
    assert "400 rows" in cli(*track).stdout
    assert "leave out the first 300 rows" in Path("out/report.html").read_text()


@pytest.mark.parametrize("by", [[], ["--by", "device"]])
def test_a_file_is_recognised_after_the_parser_has_changed(cli, monkeypatch, by):
    track = ("track", "in.csv", "-o", "out", "--state", "state", "--no-report", *by)
    frame = sample().with_columns(device=pl.lit("a"))
    frame[:300].write_csv("in.csv")
    cli(*track)
    frame.write_csv("in.csv")
    block = Numbers.block

    def another_parser(self, cells, sensors):
        rows = block(self, cells, sensors)
        rows.values[:] = rows.values.round(2)
        return rows[rows.lines != 50]

    monkeypatch.setattr(Numbers, "block", another_parser)
    cli(*track)
    assert pl.read_csv(next(Path("out").rglob("scores.csv")))["time"].equals(frame["time"])


def test_names_are_on_the_disk_before_the_state_relies_on_them(cli, monkeypatch):
    calls, fsync, replace = [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: (calls.append(os.fstat(fd).st_ino), fsync(fd)))

    def note(source, target):
        if Path(target).name == "state":
            needed = [Path(), Path("out"), Path("out/.parts"), *Path("out/.parts").glob("*.csv")]
            assert {path.stat().st_ino for path in needed} <= set(calls)
        calls.append(Path(target).name)
        replace(source, target)

    monkeypatch.setattr(os, "replace", note)
    sample().write_csv("in.csv")
    cli(*MONITOR)
    assert "state" in calls
    assert (
        Path("out").stat().st_ino in calls[calls.index("scores.csv") : calls.index("summary.json")]
    )


def test_names_that_the_console_cannot_show(tmp_path):
    sample(80).rename({"s0": "温度"}).write_csv(tmp_path / "in.csv")
    script = "from driftspan.cli import main; main()"
    command = [sys.executable, "-c", script, "track", "in.csv", "-o", "out", "--no-report"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True)
    assert "温度" in json.loads((tmp_path / "out/summary.json").read_text())["columns_used"]
