import subprocess
import sys

import driftspan


def test_help_loads_no_heavy_library():
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules));"
        "from driftspan.cli import main; main(['--help'])"
    )
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"track", "demo"} <= set(words)
    assert not {"numpy", "numba", "sklearn", "polars", "matplotlib", "dask"} & set(words)


def test_version(cli):
    assert cli("--version").stdout == f"driftspan {driftspan.__version__}\n"


def test_a_missing_file_is_one_message(cli, tmp_path):
    outcome = cli("track", "nowhere.csv", "-o", "out", status=2)
    assert outcome.stderr.endswith("nowhere.csv: No such file or directory.\n")
    assert outcome.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())
