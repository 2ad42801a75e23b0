"""What every streaming model promises, tracker and application alike."""

import copy
import io
import logging
import pickle
import zipfile
from importlib import import_module

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import driftspan as ds
from driftspan import state
from driftspan.model import OnlineModel, StreamModel
from driftspan.state import _kinds
from tests.contract.subjects import SUBJECTS

ROW_MODELS = [name for name, each in SUBJECTS.items() if isinstance(each.make(), StreamModel)]


@pytest.fixture(params=SUBJECTS)
def subject(request):
    return SUBJECTS[request.param]


def saved(model):
    file = io.BytesIO()
    state.write(model, file)
    return file.getvalue()


def loaded(content):
    return state.read(io.BytesIO(content), "the state")[0]


def nearly_done(subject):
    """A model that has seen all but the last eleventh of its data, and that eleventh."""
    model, X = subject.make(), subject.data()
    cut = len(X) * 10 // 11
    subject.step(model, X[:cut])
    return model, X[cut:]


def test_every_kind_is_a_subject():
    for home in _kinds.HOMES:
        import_module(f"driftspan.{home}")
    online = {cls for cls in _kinds.KIND_OF if issubclass(cls, OnlineModel)}
    assert online == {type(each.make()) for each in SUBJECTS.values()}


def test_cutting_the_stream_into_calls_changes_nothing(subject):
    whole, pieces, X = subject.make(), subject.make(), subject.data()
    expected = subject.step(whole, X)
    cuts = [1, 3, len(X) // 3, len(X) - 1]
    parts = [subject.step(pieces, piece) for piece in np.split(X, cuts)]
    np.testing.assert_array_equal(np.concatenate(parts), expected)
    assert np.isfinite(expected[-1]).all()
    assert pieces.n_samples_seen_ == whole.n_samples_seen_ == len(X)
    np.testing.assert_array_equal(X, subject.data())


@pytest.mark.parametrize("share", [0, 0.04, 0.35, 0.91])
def test_every_copy_resumes_exactly(subject, share, tmp_path, caplog):
    caplog.set_level(logging.INFO, "driftspan")
    model, X = subject.make(), subject.data()
    cut = int(share * len(X))
    if cut:
        subject.step(model, X[:cut])
    joblib.dump(model, tmp_path / "model")
    copies = [loaded(saved(model)), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    copies.append(joblib.load(tmp_path / "model", mmap_mode="r"))
    expected = subject.step(model, X[cut:])
    for twin in copies:
        np.testing.assert_array_equal(subject.step(twin, X[cut:]), expected)
    assert not caplog.records


@pytest.mark.parametrize("frozen", [False, True])
def test_another_layout_carries_on_from_the_summary(subject, frozen, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "driftspan")
    model, rest = nearly_done(subject)
    content = saved(model.freeze() if frozen else model)
    monkeypatch.setattr(type(model), "_layout", ("a later one",))
    rebuilt = loaded(content)
    assert "Rebuilt" in caplog.text
    assert (rebuilt.n_samples_seen_, rebuilt.frozen) == (model.n_samples_seen_, frozen)
    assert repr(rebuilt) == repr(model)
    assert not getattr(rebuilt, "warmup_remaining", 0)
    results, expected = subject.step(rebuilt, rest), subject.step(model, rest)
    np.testing.assert_array_equal(np.isfinite(results), np.isfinite(expected))
    assert np.nanmean(np.abs(results - expected)) <= subject.tolerance


def test_an_array_of_another_shape_is_refused(subject):
    with zipfile.ZipFile(io.BytesIO(saved(nearly_done(subject)[0]))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for name in members.keys() - {"header.json"}:
        array, longer, file = np.load(io.BytesIO(members[name])), io.BytesIO(), io.BytesIO()
        np.save(longer, np.resize(array, array.size + 1))
        with zipfile.ZipFile(file, "w") as archive:
            for member, content in (members | {name: longer.getvalue()}).items():
                archive.writestr(member, content)
        with pytest.raises(ds.StateError, match="shape"):
            loaded(file.getvalue())


def test_a_frozen_model_counts_nothing_until_it_thaws(subject):
    model, rest = nearly_done(subject)
    seen = model.n_samples_seen_
    assert np.isfinite(subject.step(model.freeze(), rest)).any()
    assert model.n_samples_seen_ == seen
    subject.step(model.unfreeze(), rest)
    assert model.n_samples_seen_ == seen + len(rest)


def test_a_clone_has_the_options_and_nothing_learnt(subject):
    model, X = nearly_done(subject)[0], subject.data()
    twin = clone(model)
    assert (repr(twin), twin.n_samples_seen_) == (repr(model), 0)
    np.testing.assert_array_equal(subject.step(twin, X), subject.step(subject.make(), X))


@pytest.mark.parametrize("name", ROW_MODELS)
@pytest.mark.parametrize("seen", [2, 105])
def test_a_refused_call_changes_nothing(name, seen):
    model, X = SUBJECTS[name].make(), SUBJECTS[name].data()
    model.track(pd.DataFrame(X[:seen]).add_prefix("s"))
    before, other_kind = saved(model), X * 1j if X.dtype.kind == "f" else X.astype(str)
    for bad in X[:, :3], X[0], other_kind, [[1.0, 2.0], [3.0]], pd.DataFrame(X).add_prefix("t"):
        with pytest.raises(ds.InputError):
            model.track(bad)
    assert saved(model) == before
