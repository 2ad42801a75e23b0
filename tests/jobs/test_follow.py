"""--follow, with a logger that acts whenever the follower waits."""

import gzip
import json
import os
import shutil
import signal
from pathlib import Path

import polars as pl
import pytest

import driftspan as ds
from driftspan.io.tables import _follow
from tests.tables import SENSORS, results, sample

FRAME = sample(600)
HEADER, *LINES = FRAME.write_csv().splitlines(keepends=True)
FOLLOW = ("track", "log.csv", "--follow", "-o", "out", "--state", "state", "--no-report")


class Logger:
    """Stands in for the follower's clock. A while after its last act, it sends SIGTERM."""

    def __init__(self, acts):
        self.acts, self.now = [*acts, *[None] * 30], 1.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        if not self.acts:
            os.kill(os.getpid(), signal.SIGTERM)
        elif act := self.acts.pop(0):
            act()


@pytest.fixture
def follow(cli, monkeypatch):
    def run(*acts, command=FOLLOW, status=0):
        monkeypatch.setattr(_follow, "time", Logger(acts))
        return cli(*command, status=status)

    return run


@pytest.fixture
def is_whole(cli):
    """Whether the results and the model are those of one run over the finished file."""
    FRAME.write_csv("whole.csv")
    cli("track", "whole.csv", "-o", "whole", "--no-report")
    return lambda: (
        results(Path("out")) == results(Path("whole")) and ds.load("state").n_samples_seen_ == 600
    )


def rows(start, stop, header=""):
    return header + "".join(LINES[start:stop])


def write(text, name="log.csv"):
    def act():
        with Path(name).open("a") as file:
            file.write(text)

    return act


def rename(name="log.csv.1"):
    return lambda: Path("log.csv").rename(name)


def copy_and_truncate():
    shutil.copy("log.csv", "log.csv.1")
    os.truncate("log.csv", 0)


def at_once(*acts):
    return lambda: [act() for act in acts]


def compress(name):
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    shutil.copystat(name, f"{name}.gz")
    Path(name).unlink()


PAUSE = [None] * 15


def test_a_log_is_awaited_and_only_whole_lines_are_learnt(follow, is_whole):
    text = rows(0, 600, HEADER)
    pieces = [text[start : start + 997] for start in range(10, len(text), 997)]
    outcome = follow(
        write(text[:10]), *map(write, pieces), write("2024-03-01T10:00,1,1,1,1,1,1,1,1")
    )
    assert "Waiting for log.csv" in outcome.stderr
    assert is_whole()


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize(
    "rotation",
    [
        lambda new: [write(rows(200, 300)), rename(), None, new],
        lambda new: [at_once(write(rows(200, 300)), rename(), new)],
        lambda new: [rename(), write(""), *PAUSE, write(rows(200, 300), "log.csv.1"), new],
        lambda new: [at_once(rename(), new), write(rows(200, 300), "log.csv.1")],
        lambda new: [write(rows(200, 300)), copy_and_truncate, None, new],
        lambda new: [at_once(write(rows(200, 300)), copy_and_truncate, new)],
        lambda new: [write(rows(200, 300)), at_once(Path("log.csv").unlink, new)],
    ],
    ids=["rename", "just before", "made ready", "just after", "truncate", "unread", "delete"],
)
def test_rotation_loses_and_repeats_no_row(follow, is_whole, rotation, header):
    write(rows(0, 200, HEADER))()
    follow(*rotation(write(rows(300, 600, header))))
    assert is_whole()


def test_a_copy_that_lacks_the_last_rows_is_not_read_again(follow):
    write(rows(0, 200, HEADER))()
    rotate = at_once(write(rows(0, 290, HEADER), "log.csv.1"), lambda: os.truncate("log.csv", 0))
    acts = write(rows(200, 300)), None, rotate, write(rows(300, 600))
    assert len(follow(*acts, command=FOLLOW[:3]).stdout.splitlines()) == 600


def test_rows_that_reach_the_old_file_long_after_are_learnt_too(follow):
    write(rows(0, 200, HEADER))()
    late = write(rows(200, 210), "log.csv.1")
    follow(at_once(rename(), write(rows(210, 400, HEADER))), *PAUSE, late, write(rows(400, 600)))
    assert pl.read_csv("out/scores.csv")["time"].sort().equals(FRAME["time"])


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize(
    "names", [("log.csv.2.gz", "log.csv.1"), ("log-2024-03-01.csv", "log-2024-03-02.csv")]
)
def test_rotations_while_the_command_was_down(follow, is_whole, header, names):
    write(rows(0, 50, HEADER), "log.csv.9")()
    os.utime("log.csv.9", (0, 0))
    write(rows(0, 200, HEADER))()
    follow()
    write(rows(200, 300))()
    rename(names[0].removesuffix(".gz"))()
    if names[0].endswith(".gz"):
        compress("log.csv.2")
    write(rows(300, 400, header), names[1])()
    write(rows(0, 9, HEADER).replace("2024", "2025"), "log2.csv")()
    write(rows(400, 500, header))()
    follow()
    follow(write(rows(500, 600)))
    assert is_whole()


def test_a_file_that_is_gone_is_named(follow):
    write(rows(0, 200, HEADER))()
    follow()
    Path("log.csv").write_text(rows(300, 600))
    assert "is not in the folder" in follow().stderr
    assert ds.load("state").n_samples_seen_ == 500


def test_following_carries_on_from_a_plain_run(cli, follow, is_whole):
    write(rows(0, 201, HEADER)[:-3])()
    cli(*(word for word in FOLLOW if word != "--follow"))
    write(LINES[200][-3:])()
    assert "were skipped: 200." in follow(write(rows(201, 600))).stderr
    assert is_whole()


def test_a_file_that_is_saved_anew_is_not_read_again(follow):
    write(rows(0, 200, HEADER))()
    save = at_once(write(rows(0, 600, HEADER), "new"), lambda: Path("new").replace("log.csv"))
    answers = follow(save, command=FOLLOW[:3]).stdout.splitlines()
    assert [json.loads(line)["time"] for line in answers] == FRAME["time"].to_list()


def test_each_file_is_read_by_its_own_header(follow, is_whole):
    write(rows(0, 200, HEADER))()
    shuffled = FRAME[200:].select(*SENSORS[::-1], "time").write_csv()
    empty = at_once(rename("log.csv.2"), write(HEADER))
    follow(empty, *PAUSE, at_once(rename(), write(shuffled)))
    assert is_whole()
    narrow = at_once(rename(), write(FRAME.drop("s3").write_csv()))
    assert "lacks the columns ['s3']" in follow(narrow, status=2).stderr


def test_a_line_that_a_rotation_cuts_is_not_learnt(follow):
    write(rows(0, 200, HEADER) + LINES[200][:-3])()
    outcome = follow(at_once(rename(), write(LINES[200][-3:] + rows(201, 600))))
    assert "Skipped line 202" in outcome.stderr
    assert pl.read_csv("out/scores.csv")["time"].to_list() == [
        time for row, time in enumerate(FRAME["time"]) if row != 200
    ]


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (FRAME.drop("time"), ()),
        (FRAME.with_columns(dev=pl.Series(["a", "b"] * 300)), ("--by", "dev")),
        (FRAME.unpivot(index="time", variable_name="tag").sort("time", "tag"), ()),
    ],
    ids=["without times", "devices", "long"],
)
@pytest.mark.parametrize("spell", [pl.DataFrame.write_csv, pl.DataFrame.write_ndjson])
def test_other_tables_through_a_restart_and_a_rotation(follow, frame, options, spell):
    command = ("track", "log.csv", "--follow", "--state", "state", *options)
    cut = len(frame) // 3 + 1
    Path("log.csv").write_text(spell(frame[:cut]))
    answers = follow(command=command).stdout
    Path("log.csv.1").write_text(spell(frame[: 2 * cut]))
    Path("log.csv").write_text(spell(frame[2 * cut :]))
    answers += follow(command=command).stdout + follow(command=command).stdout
    learnt = [json.loads(line) for line in answers.splitlines()]
    # A long table's last row stays open.
    assert len(learnt) == (599 if "tag" in frame else 600)
    if "time" in frame:
        assert [row["time"][11:16] for row in learnt] == [
            t[11:] for t in FRAME["time"][: len(learnt)]
        ]


def test_what_cannot_be_followed_is_refused(cli):
    FRAME.write_parquet("log.parquet")
    FRAME.write_csv("log.csv")
    assert "cannot be followed" in cli("track", "log.parquet", "--follow", status=2).stderr
    assert "takes one file" in cli("track", "log.*", "--follow", status=2).stderr
    assert "does not exist" in cli("track", "logs/log.csv", "--follow", status=2).stderr
