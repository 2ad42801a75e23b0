import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import driftspan


def test_help_loads_no_heavy_library():
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules));"
        "from driftspan.cli import main; main(['--help'])"
    )
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"track", "demo"} <= set(words)
    assert not {"numpy", "numba", "sklearn", "polars", "matplotlib", "dask"} & set(words)


@pytest.mark.parametrize("command", ["track", "monitor"])
def test_a_command_imports_no_library_that_it_does_not_need(command, tmp_path):
    X = driftspan.datasets.make_stream(300, 8, 2).X
    np.save(tmp_path / "rows.npy", X)
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules));"
        "from driftspan.cli import main; main()"
    )
    arguments = [command, "rows.npy", "-o", "out", "--state", "model.state", "--no-report"]
    words = subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=tmp_path)
    assert not {b"sklearn", b"matplotlib", b"pandas"} & set(words.split())
    if command == "track":
        tracker = driftspan.load(tmp_path / "model.state")
        assert isinstance(tracker, BaseEstimator)
        assert np.array_equal(tracker.components_, driftspan.RobustTracker().fit(X).components_)


def test_version(cli):
    assert cli("--version").stdout == f"driftspan {driftspan.__version__}\n"


def test_a_missing_file_is_one_message(cli, tmp_path):
    outcome = cli("track", "nowhere.csv", "-o", "out", status=2)
    assert outcome.stderr.endswith("nowhere.csv: No such file or directory.\n")
    assert outcome.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())
