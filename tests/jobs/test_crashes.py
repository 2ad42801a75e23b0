import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.tables import results, sample

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")


@pytest.fixture(params=["track", "monitor"])
def run(request, tmp_path):
    """Run the command on in.csv, killing it at its n-th disk call, and return the exit status."""
    command = [sys.executable, Path(__file__).with_name("crash_server.py"), request.param]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as server:

        def run_in(folder, fatal_call=0):
            arguments = [request.param, "in.csv", "-o", f"{folder}/out", "--no-report"]
            arguments += ["--state", f"{folder}/state", "--checkpoint-seconds", "0"]
            print(json.dumps([arguments, int(fatal_call)]), file=server.stdin, flush=True)
            return int(server.stdout.readline())

        yield run_in


def outcome(folder):
    return results(folder / "out"), json.loads((folder / "out/summary.json").read_text())


def test_sigkill_at_twenty_moments_loses_and_doubles_nothing(run, tmp_path):
    frame, rng = sample(1500, missing=0.05), np.random.default_rng(0)
    frame[:700].write_csv(tmp_path / "in.csv")
    assert run("begun") == 0
    frame.write_csv(tmp_path / "in.csv")
    assert run("unbroken") == 0
    unbroken, summary = outcome(tmp_path / "unbroken")
    assert summary["rows"] == 1500

    for start in ("new", "begun"):
        (tmp_path / start).mkdir(exist_ok=True)
        assert run(shutil.copytree(tmp_path / start, tmp_path / f"count {start}")) == 0
        calls = int((tmp_path / "calls").read_text())
        # Half the moments fall where the results are assembled and moved into place.
        anywhere, at_the_end = rng.integers(1, 0.9 * calls, 5), calls - rng.integers(1, 60, 5)
        for number, moment in enumerate([*anywhere, *at_the_end]):
            folder = shutil.copytree(tmp_path / start, tmp_path / f"{start} {number}")
            assert run(folder, moment) == -signal.SIGKILL
            assert run(folder) == 0, moment
            assert results(folder / "out") == unbroken, moment
            assert outcome(folder)[1]["rows"] == 1500
