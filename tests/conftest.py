"""Fixtures that the tests of several commands share."""

import io
import sys
from typing import NamedTuple

import pytest

from driftspan.cli import main


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run `driftspan ARGUMENTS` in this process, in `tmp_path`, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin="", status=0):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        outcome = Outcome(stop.value.code or 0, *capsys.readouterr())
        assert outcome.status == status, outcome.stderr
        return outcome

    return run
