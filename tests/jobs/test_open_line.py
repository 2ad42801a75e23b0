"""A file's last line without its end is learnt, and taken back if it turns out to be longer."""

import errno
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import driftspan as ds
from driftspan.jobs._runner import Run
from tests.live import faulty_plant
from tests.tables import results

PLANT = faulty_plant().assign(d=lambda table: (table["d"] + 500).round(4))
LONG = PLANT.melt("time", var_name="tag").sort_values("time", kind="stable")
TABLES = {
    "wide": (PLANT, ()),
    "newest first": (PLANT[::-1], ()),
    "without times": (PLANT.drop(columns="time"), ()),
    "long": (LONG, ()),
    "devices": (
        pd.concat([pd.Series(["x", "y"] * 450, name="dev"), PLANT], axis=1),
        ("--by", "dev"),
    ),
}


def cut(text, n_lines):
    """So many lines, less all but the first digit of the last number."""
    start = "\n".join(text.splitlines()[:n_lines])
    return start[: start.rindex(",") + 2]


@pytest.fixture
def run(cli):
    def run(text, *options, command="monitor", output="out", status=0):
        Path("in.csv").write_text(text)
        state = ("--state", "state") if output != "whole" else ()
        return cli(command, "in.csv", "-o", output, "--no-report", *state, *options, status=status)

    return run


def is_whole():
    """The list of streams has figures of one run."""
    ours, whole = results(Path("out")), results(Path("whole"))
    return all(ours[name] == whole[name] for name in {*ours, *whole} - {Path("streams.csv")})


@pytest.mark.parametrize("command", ["monitor", "track"])
@pytest.mark.parametrize("table", TABLES)
def test_a_file_that_is_cut_and_completed_gives_the_results_of_the_whole(run, table, command):
    frame, options = TABLES[table]
    text = frame.to_csv(index=False)
    n_lines = [1 + len(frame) * share // 9 for share in (5, 8, 9)]
    for count in n_lines[-1:] if table == "newest first" else n_lines:
        run(cut(text, count), *options, command=command)
    assert "is read again" in run(text, *options, command=command).stderr
    run(text, *options, command=command, output="whole")
    assert is_whole()


def test_a_finished_file_without_a_last_line_end_loses_no_row(run):
    text = PLANT.to_csv(index=False)
    first = "\n".join(text.splitlines()[:501])
    for _ in range(2):
        run(first)
        assert ds.load("state").n_samples_seen_ == len(pd.read_csv("out/scores.csv")) == 500
    assert "is read again" not in run(text.strip()).stderr
    run(text, output="whole")
    assert is_whole()
    run(PLANT.assign(time=PLANT["time"].str.replace("2024", "2025")).to_csv(index=False), "--force")
    assert ds.load("state").n_samples_seen_ == 1800


@pytest.mark.parametrize("output", [(), ("-o", "out")])
def test_a_replay_completes_the_line_that_a_pipe_ended_in(cli, run, output):
    text, command = PLANT.to_csv(index=False), ("monitor", "-", "--no-report")
    for piece in cut(text, 321), cut(text, 321), cut(text, 801), text.strip(), text:
        cli(*command, "--state", "state", *output, stdin=piece)
    cli(*command, "--state", "unbroken", "-o", "whole", stdin=text)
    assert not output or is_whole()
    models = ds.load("state"), ds.load("unbroken")
    assert [model.n_samples_seen_ for model in models] == [900, 900]
    np.testing.assert_array_equal(*(model.decompose(PLANT.iloc[:, 1:]).score for model in models))


@pytest.mark.parametrize("output", [(), ("-o", "out"), ("--events",)])
def test_so_does_a_replay_of_devices(cli, output):
    frame, options = TABLES["devices"]
    text, command = frame.to_csv(index=False), ("monitor", "-", "--no-report", *options)
    for piece in cut(text, 321), cut(text, 321), cut(text, 802), text.strip(), text:
        cli(*command, "--state", "state", *output, stdin=piece)
    cli(*command, "--state", "unbroken", "-o", "whole", stdin=text)
    assert "-o" not in output or is_whole()
    for device in "xy":
        models = [ds.load(f"{folder}/{device}.state") for folder in ("state", "unbroken")]
        assert [model.n_samples_seen_ for model in models] == [450, 450]
        np.testing.assert_array_equal(*(m.decompose(PLANT.iloc[:, 1:]).score for m in models))


def test_an_overlapping_export_completes_the_line(run):
    run(cut(PLANT.to_csv(index=False), 501))
    run(cut(PLANT[400:].to_csv(index=False), 301))
    run(PLANT[600:].to_csv(index=False))
    run(PLANT.to_csv(index=False), output="whole")
    assert is_whole()


def test_the_line_is_completed_into_another_folder_or_damaged_results(run):
    text = PLANT.to_csv(index=False)
    run(cut(text, 501), output="first")
    run(cut(text, 601))
    assert pd.read_csv("out/scores.csv")["row"].tolist() == list(range(499, 600))
    Path("out/cleaned.csv").unlink()
    run(text)
    run(text, output="whole")
    for name in ("scores.csv", "cleaned.csv"):
        ours, whole = pd.read_csv(f"out/{name}"), pd.read_csv(f"whole/{name}")
        np.testing.assert_array_equal(ours, whole[499:])


def test_a_run_that_failed_after_the_line_is_taken_back_too(run, monkeypatch):
    def fill_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    text = PLANT.to_csv(index=False)
    with monkeypatch.context() as patch:
        patch.setattr(Run, "_assemble", fill_disk)
        run(cut(text, 501), "--checkpoint-seconds", 0, status=2)
    assert "is read again" in run(text).stderr
    run(text, output="whole")
    assert is_whole()
