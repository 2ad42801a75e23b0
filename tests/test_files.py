"""What Windows and macOS do differently, as far as it can be staged anywhere."""

import errno
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from driftspan import _files
from driftspan.jobs._job import print_lines
from tests.tables import sample


@pytest.fixture
def held(monkeypatch, tmp_path):
    """A file that another program has open during the next three attempts to replace it."""
    refusals, replace = [PermissionError()] * 3, Path.replace

    def refusing(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    (tmp_path / "held").write_text("old")
    return tmp_path / "held"


def test_a_file_that_is_open_elsewhere_is_waited_for(held, monkeypatch, caplog):
    monkeypatch.setattr(_files, "_QUIET_WAIT_S", 0)
    monkeypatch.setattr(_files, "_LONGEST_WAIT_S", 600)
    with _files.replacing(held) as path:
        path.write_text("new")
    assert held.read_text() == "new"
    assert caplog.text.count("Waiting for another program") == 1


def test_a_file_that_stays_open_is_left_whole(held, monkeypatch):
    monkeypatch.setattr(_files, "_LONGEST_WAIT_S", 0)
    with pytest.raises(PermissionError), _files.replacing(held) as path:
        path.write_text("new")
    assert [path.read_text() for path in held.parent.iterdir()] == ["old"]


def test_a_followed_file_can_be_renamed(tmp_path):
    (tmp_path / "log").write_bytes(b"row")
    with _files.open_shared(tmp_path / "log") as file:
        (tmp_path / "log").rename(tmp_path / "log.1")
        assert file.read() == b"row"


def test_a_closed_pipe_is_known_by_its_number_on_windows(monkeypatch):
    def write(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(sys, "stdout", SimpleNamespace(buffer=SimpleNamespace(write=write)))
    with pytest.raises(BrokenPipeError):
        print_lines(b"{}\n")


def test_an_input_is_safe_under_a_results_name_in_another_case(cli, monkeypatch):
    """As on macOS, the file has both names, and the folder lists only the user's."""
    sample(50).write_csv("Scores.csv")
    if not Path("scores.csv").exists():
        os.link("Scores.csv", "scores.csv")
    iterdir = Path.iterdir
    monkeypatch.setattr(
        Path, "iterdir", lambda p: (f for f in iterdir(p) if f.name != "scores.csv")
    )
    refusal = cli("track", "Scores.csv", "-o", ".", "--force", status=2).stderr
    assert "would replace" in refusal
