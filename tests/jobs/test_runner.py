"""State, resuming and the protection of earlier results, seen through `driftspan track`."""

import errno
import json
import os
import signal
import threading
import time
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import driftspan as ds
from driftspan.io.parts import Parts
from driftspan.io.tables import TableFile, _text
from driftspan.jobs import Settings
from driftspan.jobs._runner import Run
from driftspan.jobs.track import TrackerChoice, TrackJob
from tests.tables import SENSORS, results, sample

OPTIONS = ("--state", "state", "--no-report", "--checkpoint-seconds", 0)
TRACK = ("track", "in.csv", "-o", "out", *OPTIONS)


@pytest.fixture
def unbroken(cli, tmp_path, monkeypatch):
    """Write in.csv, which is read in about ten blocks, and return a plain run's results."""
    monkeypatch.setattr(_text, "CHUNK_BYTES", 3000)
    sample().write_csv("in.csv")
    cli("track", "in.csv", "-o", "unbroken", "--no-report")
    return results(tmp_path / "unbroken")


def on_write(monkeypatch, number, action):
    """Run `action` in the middle of one write of results."""
    append, calls = Parts.append, iter(range(1, 10**6))

    def interrupted(self, name, data):
        append(self, name, data[:10])
        if next(calls) == number:
            action()
        append(self, name, data[10:])

    monkeypatch.setattr(Parts, "append", interrupted)


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("action", "status"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGINT), 130),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), 143),
        (fill_disk, 2),
    ],
)
def test_the_same_command_carries_on(cli, tmp_path, monkeypatch, unbroken, action, status):
    on_write(monkeypatch, 17, action)
    cli(*TRACK, status=status)
    assert 0 < ds.load("state").n_samples_seen_ < 400
    assert "same -o" in cli("track", "in.csv", "-o", "other", *OPTIONS, status=2).stderr
    assert "unfinished" in cli("track", "in.csv", "-o", "out", status=2).stderr
    assert "carrying on" in cli(*TRACK).stderr
    assert results(tmp_path / "out") == unbroken


def test_a_corrected_file_carries_on(cli, tmp_path, unbroken):
    good = sample().write_csv()
    Path("in.csv").write_text(good[: good.index("\n", 20_000)] + "\n1,2" * 500)
    cli(*TRACK, status=2)
    Path("in.csv").write_text(good)
    cli(*TRACK)
    assert results(tmp_path / "out") == unbroken


def test_a_finished_file_is_not_learnt_twice(cli, tmp_path, unbroken):
    cli(*TRACK)
    cli(*TRACK, "--force")
    assert results(tmp_path / "out") == unbroken
    assert "already seen" in cli("track", "in.csv", "-o", "other", *OPTIONS).stdout
    assert ds.load("state").n_samples_seen_ == 400


def test_another_file_continues_the_model_whatever_its_column_order(cli):
    frame = sample()
    frame[:200].write_csv("in.csv")
    cli(*TRACK, "--rank", 2)
    frame[200:].select(frame.columns[::-1]).write_csv("in.csv")
    assert "--force" in cli(*TRACK, status=2).stderr
    cli(*TRACK, "--force")
    expected = ds.RobustTracker(2).track(frame.select(SENSORS).to_numpy())
    low_rank = pl.read_csv("out/low_rank.csv")
    assert low_rank.columns == frame.columns[::-1]
    np.testing.assert_array_equal(low_rank[SENSORS].to_numpy(), expected.low_rank[200:])


def test_a_pipe_resumes_the_model_and_adds_to_its_results(cli):
    frame = sample()
    cli("track", "-", "-o", "out", *OPTIONS, stdin=frame[:200].write_csv())
    cut_short = frame[200:].write_csv() + "2024-04-01,1\n" * 201
    cli("track", "-", "-o", "out", *OPTIONS, stdin=cut_short, status=2)
    expected = ds.RobustTracker().track(frame.select(SENSORS).to_numpy())
    np.testing.assert_array_equal(pl.read_csv("out/scores.csv")["score"], expected.score)
    other_columns = sample(seed=1).with_columns(site=pl.lit("north")).write_csv()
    assert (
        "differ" in cli("track", "-", "-o", "out", *OPTIONS, stdin=other_columns, status=2).stderr
    )
    assert ds.load("state").n_samples_seen_ == 400


def test_a_silent_pipe_is_still_saved(cli):
    os.mkfifo("pipe")
    seen = []

    def write_then_wait():
        with Path("pipe").open("w") as pipe:
            pipe.write(sample(90).write_csv())
            pipe.flush()
            for _ in range(1200):
                time.sleep(0.05)
                if Path("state").exists() and ds.load("state").n_samples_seen_ == 90:
                    seen.append(True)
                    break

    writer = threading.Thread(target=write_then_wait)
    writer.start()
    cli("track", "pipe", "--state", "state", "--checkpoint-seconds", 0.5)
    writer.join()
    assert seen


def test_a_model_from_python_can_be_frozen(cli):
    frame = sample()
    tracker = ds.RobustTracker(2).fit(frame.select(SENSORS[::-1]))
    ds.save(tracker, "state")
    frame.write_csv("in.csv")
    cli(*TRACK, "--freeze")
    expected = tracker.decompose(frame.select(SENSORS[::-1]).to_numpy())
    np.testing.assert_array_equal(pl.read_csv("out/scores.csv")["score"], expected.score)


def write_newer_state():
    with zipfile.ZipFile("state") as archive:
        header = json.loads(archive.read("header.json"))
    with zipfile.ZipFile("state", "w") as archive:
        archive.writestr("header.json", json.dumps(header | {"version": 99}))


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda: os.truncate("state", 500), [], "damaged"),
        (lambda: Path("state").write_text("my notes"), [], "not a driftspan state"),
        (write_newer_state, [], "newer version"),
        (lambda: sample().rename({"s3": "new"}).write_csv("in.csv"), [], "lacks the sensors s3"),
        (lambda: None, ["--ignore", "s0"], "lacks the sensors s0"),
        (lambda: None, ["--rank", 3], "n_components=None"),
        (lambda: None, ["--method", "l1"], "holds a RobustTracker"),
    ],
)
def test_an_unsuitable_state_is_refused_and_kept(cli, tmp_path, unbroken, spoil, options, message):
    cli(*TRACK)
    spoil()
    state = Path("state").read_bytes()
    assert message in cli(*TRACK, "--force", *options, status=2).stderr
    assert Path("state").read_bytes() == state
    assert results(tmp_path / "out") == unbroken


def test_a_state_file_or_folder_in_use_is_refused(cli, unbroken):
    job = TrackJob(TableFile("in.csv"), TrackerChoice())
    with Run(job, Settings(Path("first"), Path("state"))):
        assert "state is in use" in cli(*TRACK, status=2).stderr
        assert "first is in use" in cli("track", "in.csv", "-o", "first", status=2).stderr
    cli(*TRACK)


def test_force_replaces_results_and_nothing_else(cli, tmp_path, unbroken):
    assert "already holds" in cli("track", "in.csv", "-o", "unbroken", status=2).stderr
    own_input = ("track", "unbroken/low_rank.csv", "-o", "unbroken", "--force")
    assert "would replace" in cli(*own_input, status=2).stderr
    Path("unbroken/notes.txt").write_text("mine")
    sample().write_parquet("in.parquet")
    cli("track", "in.parquet", "-o", "unbroken", "--force", "--no-report")
    names = {path.name for path in results(tmp_path / "unbroken")}
    assert names == {
        "scores.csv",
        "components.npy",
        "notes.txt",
        "low_rank.parquet",
        "sparse.parquet",
    }
