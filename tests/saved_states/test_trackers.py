"""The trackers that 0.1.0 saved keep what they learnt, and carry on."""

import ast
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import driftspan as ds
from driftspan.state import format1
from tests.contract.subjects import TRACKERS, snapshots, table
from tests.saved_states.released import FORMAT1, released

MAIN = ["RobustTracker", "L1Tracker", "GROUSE"]
NAMES = [cls.__name__ for cls in TRACKERS] + ["named_tracker", "frozen_RobustTracker"]
NAMES += [f"{kind}_{name}" for kind in ("float32", "complex") for name in MAIN]


@pytest.mark.parametrize("name", NAMES)
def test_a_tracker_carries_on(name):
    tracker, rest, expected = released(name)
    assert (tracker.n_samples_seen_, tracker.warmup_remaining) == (300, 0)
    assert tracker.frozen == name.startswith("frozen")
    assert tracker.components_.dtype == rest.dtype
    rank = None if name == "named_tracker" else 1 if name.startswith("complex") else 2
    assert tracker.get_params() == type(tracker)(rank).get_params()

    # What 0.1.0 expected of the very next row lies in the subspace that it had learnt.
    within = tracker.components_.conj().T @ tracker.components_
    direction = expected[0] - tracker.mean_
    assert np.linalg.norm(direction - direction @ within) < 0.01 * np.linalg.norm(direction)

    result = tracker.track(rest)
    assert result.ready.all()
    assert not result.changed.any()
    assert np.abs(result.low_rank - expected).mean() < 0.1 * np.abs(expected).mean()


@pytest.mark.parametrize("name", ["RobustTracker", "frozen_RobustTracker", "complex_RobustTracker"])
def test_sound_rows_score_low_and_a_planted_fault_is_found(name):
    tracker = released(name)[0]
    X = (snapshots() if name.startswith("complex") else table())[250:290]
    X[30, 5] += 3
    result = tracker.track(X)
    assert np.median(result.score) < 1.5
    assert result.score.argmax() == 30
    assert np.abs(result.sparse[30]).argmax() == 5


def test_column_names_are_kept():
    tracker, rest, _ = released("named_tracker")
    assert list(tracker.feature_names_in_) == [f"s{n}" for n in range(8)]
    with pytest.raises(ds.InputError, match="learnt 's0'"):
        tracker.track(pd.DataFrame(rest).add_prefix("t"))


@pytest.mark.parametrize(("name", "seen"), [("warming_up", 60), ("warming_L1Tracker", 10)])
def test_a_warm_up_goes_on(name, seen):
    tracker, X = released(name)[0], table()
    fresh = type(tracker)(**tracker.get_params())
    # The saved rows were made on a processor that may round differently.
    np.testing.assert_allclose(tracker.track(X[seen:]).score, fresh.track(X).score[seen:], 1e-8)


def test_an_unused_tracker_starts():
    assert released("unused_tracker")[0].fit(table()).n_samples_seen_ == 330


def test_l1pca_is_whole():
    model, rest, expected = released("L1PCA")
    np.testing.assert_allclose(model.transform(rest), expected)
    assert model.objective_ == pytest.approx(np.abs(model.transform(table()[:300])).sum())
    assert model.weights_.shape == (300,)


@pytest.mark.parametrize("name", [cls.__name__ for cls in TRACKERS])
def test_an_array_cut_short_is_refused_or_unused(name, tmp_path):
    with zipfile.ZipFile(FORMAT1 / f"{name}.state") as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    n_refused, intact = 0, released(name)[0].track(table()).score
    for member in members.keys() - {"header.json"}:
        array, short = np.load(io.BytesIO(members[member])), io.BytesIO()
        np.save(short, array[..., :-1] if array.ndim else array)
        with zipfile.ZipFile(tmp_path / "state", "w") as archive:
            for other, content in (members | {member: short.getvalue()}).items():
                archive.writestr(other, content)
        try:
            tracker = ds.load(tmp_path / "state")
        except ds.StateError:
            n_refused += 1
        else:
            np.testing.assert_array_equal(tracker.track(table()).score, intact)
    assert n_refused


def test_the_reader_imports_no_model():
    for path in Path(format1.__file__).parent.glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        allowed = "driftspan.state.format1", "driftspan.state._record", "driftspan._types"
        assert not [m for m in modules if m.startswith("driftspan") and not m.startswith(allowed)]
