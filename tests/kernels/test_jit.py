import os
import subprocess
import sys
from pathlib import Path

import driftspan

CALLER = """
from callee import LIMIT, inner
from driftspan.kernels.jit import kernel

@kernel
def outer():
    return inner() + LIMIT
"""
CALLEE = """
from driftspan.kernels.jit import inlined
LIMIT = {limit}

@inlined
def inner():
    return {value}
"""


def test_the_cache_is_used_and_notices_edits_in_other_files(tmp_path):
    def run(value, limit):
        (tmp_path / "callee.py").write_text(CALLEE.format(value=value, limit=limit))
        script = "from caller import outer; print(outer(), len(outer.stats.cache_hits))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    (tmp_path / "caller.py").write_text(CALLER)
    assert [run(1, 10), run(1, 10), run(2, 20)] == [["11", "0"], ["11", "1"], ["22", "0"]]


def test_compiler_options_stand_in_one_file():
    sources = Path(driftspan.__file__).parent.rglob("*.py")
    words = ("njit", "fastmath", "targetoptions")
    assert [p.name for p in sources if any(word in p.read_text() for word in words)] == ["jit.py"]
