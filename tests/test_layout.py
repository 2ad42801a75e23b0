"""Imports point one way, and the light entry points stay light."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import driftspan

LAYERS = [
    ["cli"],
    ["reproduce"],
    ["cluster"],
    ["jobs"],
    ["report"],
    ["io"],
    ["monitor", "video", "doa", "spectrum"],
    ["sensing"],
    ["baselines"],
    ["trackers"],
    ["batch"],
    ["kernels"],
    ["state"],
    ["model"],
    ["_frames"],
    ["metrics", "datasets", "_rows"],
    ["errors", "_matrices", "_files", "_threads", "_process"],
    ["_types"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
ROOT = Path(driftspan.__file__).parent


def test_imports_point_down():
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        home = path.relative_to(ROOT).parts[0].removesuffix(".py")
        source = path.read_text(encoding="utf-8")
        imported = re.findall(r"^\s*(?:from|import) driftspan(?:\.| import )(\w+)", source, re.M)
        for name in set(imported) & DEPTH.keys() - {home}:
            assert DEPTH[name] > DEPTH[home], f"{path} imports {name}"


@pytest.mark.parametrize(
    ("statement", "heavy"),
    [
        ("import driftspan", "numpy"),
        ("import driftspan.model, driftspan.state", "sklearn"),
        ("import driftspan.datasets, driftspan.metrics", "numba"),
        ("import driftspan as ds; ds.RobustTracker, ds.Monitor, ds.video, ds.doa", "dask"),
    ],
)
def test_imports_stay_light(statement, heavy):
    script = f"{statement}; import sys; sys.exit({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_every_public_name_resolves():
    assert all(getattr(driftspan, name) is not None for name in driftspan.__all__)
