"""Fixtures that the tests of several commands share."""

import io
import os
import shutil
import subprocess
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


@pytest.fixture
def browser(tmp_path_factory):
    """Open a page in headless Chromium and return its DOM, if the console stays silent."""
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs Chromium on PATH")

    def open_page(path):
        flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--dump-dom"]
        flags += ["--disable-background-networking", "--disable-component-update"]
        flags += ["--disable-sync", "--enable-logging=stderr"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")
        flags.append(f"--user-data-dir={tmp_path_factory.mktemp('profile')}")
        done = subprocess.run(
            [program, *flags, path.resolve().as_uri()],
            capture_output=True,
            encoding="utf-8",
            timeout=120,
            check=True,
        )
        assert ":CONSOLE" not in done.stderr
        return done.stdout

    return open_page
