import os
import subprocess
import sys
from pathlib import Path

import pytest

import driftspan

CALLER = """
import callee
from callee import LIMIT, TABLE, inner
from driftspan.kernels.jit import kernel

@kernel
def first(pair):  # A field of its own name must not be taken for a call of itself.
    return inner() + LIMIT + callee.OFFSET + TABLE[0] + pair.first
"""
CALLEE = """
from collections import namedtuple
import numpy as np
from driftspan.kernels.jit import nonallocating

LIMIT, OFFSET, TABLE = 10, 100, np.array([1000])
Pair = namedtuple("Pair", "first second")

@nonallocating
def inner():
    return 1
"""
SCRIPT = """
from callee import Pair
from caller import first
print(first(Pair(first=10000, second=20000)), len(first.stats.cache_hits))
"""


@pytest.fixture
def run(tmp_path):
    """The result of the kernel above in a new process, and whether it came from the cache."""
    (tmp_path / "caller.py").write_text(CALLER)

    def run(callee=CALLEE, cache=tmp_path / "cache"):
        (tmp_path / "callee.py").write_text(callee)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        command = [sys.executable, "-B", "-c", SCRIPT]
        value, hits = subprocess.check_output(command, cwd=tmp_path, env=environment).split()
        return int(value), bool(int(hits))

    return run


def test_the_cache_notices_each_edit_in_another_file(run):
    assert [run(), run("# A comment\n" + CALLEE)] == [(11111, False), (11111, True)]
    for old, new, value in [
        ("return 1", "return 2", 11112),
        ("= 10,", "= 20,", 11121),
        (" 100,", " 200,", 11211),
        ("[1000]", "[2000]", 12111),
        ("first second", "second first", 11111),
    ]:
        assert run(CALLEE.replace(old, new)) == (value, False)


def test_a_damaged_or_unwritable_cache_costs_only_time(run, tmp_path):
    run()
    for path in (tmp_path / "cache").iterdir():
        path.write_bytes(b"")
    assert [run(), run()] == [(11111, False), (11111, True)]
    assert run(cache=tmp_path / "caller.py" / "cache") == (11111, False)


def test_compiler_options_stand_in_one_file():
    sources = Path(driftspan.__file__).parent.rglob("*.py")
    words = ("njit", "fastmath", "targetoptions")
    assert [p.name for p in sources if any(word in p.read_text() for word in words)] == ["jit.py"]
