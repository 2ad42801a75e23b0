import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import driftspan as ds
from tests.tables import results, sample

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")


@pytest.fixture(params=["track", "monitor"])
def run(request, tmp_path):
    """Run the command on in.csv, killing it at its n-th disk call, and return the exit status."""
    command = [sys.executable, Path(__file__).with_name("crash_server.py"), request.param]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as server:

        def run_in(folder, fatal_call=0, *options, given="in.csv"):
            arguments = [request.param, given, "-o", f"{folder}/out", "--no-report"]
            arguments += ["--state", f"{folder}/state", "--checkpoint-seconds", "0", *options]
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


def test_no_sequence_of_mishaps_loses_or_doubles_a_row(run, tmp_path):
    frame, given = sample(900, missing=0.05), tmp_path / "in.csv"
    frame.write_csv(given)
    assert run("unbroken") == 0
    unbroken, _ = outcome(tmp_path / "unbroken")
    for seed in range(int(os.environ.get("SEQUENCES", 6))):
        rng, folder, n_rows = np.random.default_rng(seed), tmp_path / str(seed), 200
        for _ in range(12):
            written = frame[:n_rows].write_csv()
            given.write_text(written)
            tables = sorted(folder.glob("out/*.csv"))
            options = ["--force"] * rng.integers(2)
            match rng.choice(["run", "kill", "kill", "grow", "grow", "remove", "save", "tidy"]):
                case "grow":
                    n_rows = min(n_rows + rng.integers(1, 300), len(frame))
                case "remove" if tables:
                    rng.choice(tables).unlink()
                case "save" if tables:
                    table = rng.choice(tables)
                    table.write_bytes(table.read_bytes().replace(b"\n", b"\r\n"))
                case "tidy":
                    shutil.rmtree(folder / "out/.parts", ignore_errors=True)
                case action:
                    before = {table: table.read_bytes() for table in tables}
                    status = run(folder, rng.integers(1, 130) * (action == "kill"), *options)
                    assert status in (0, -signal.SIGKILL) or (status == 2 and not options), seed
                    for table, old in before.items():
                        new = table.read_bytes()
                        assert new == old or status != 2
                        assert new.count(b"\n") >= old.count(b"\n"), seed
                    if status == 0:
                        rows = pl.read_csv(folder / "out/scores.csv")["row"]
                        assert rows.to_list() == list(range(n_rows)), seed
            assert given.read_text() == written
        frame.write_csv(given)
        assert run(folder, 0, "--force") == 0
        assert results(folder / "out") == unbroken, seed
        assert ds.load(folder / "state").n_samples_seen_ == len(frame)


def test_a_live_run_that_is_killed_as_it_turns_its_days_loses_and_doubles_nothing(run, tmp_path):
    frame, rng = sample(900, missing=0.05), np.random.default_rng(0)
    times = np.datetime64("2024-03-01T00:00") + 8 * np.arange(len(frame))
    frame.with_columns(time=times.astype(str)).write_csv(tmp_path / "in.csv")
    live = partial(run, given="-")
    assert live("unbroken", 0, "--keep-days", "9") == 0
    unbroken, calls = results(tmp_path / "unbroken/out"), int((tmp_path / "calls").read_text())
    assert sum(path.name.startswith("scores.") for path in unbroken) == 5
    for number in range(int(os.environ.get("SEQUENCES", 3))):
        folder = tmp_path / str(number)
        for moment in rng.integers(1, calls / 2, 3):
            assert live(folder, moment, "--keep-days", "9") in (0, -signal.SIGKILL), number
        assert live(folder, 0, "--keep-days", "9") == 0, number
        assert results(folder / "out") == unbroken, number
