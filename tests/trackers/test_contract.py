"""What every tracker promises. Subclasses of Tracker are found automatically."""

import inspect
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import driftspan as ds
import driftspan.baselines


def shipped(base):
    for cls in base.__subclasses__():
        if cls.__module__.startswith("driftspan") and not inspect.isabstract(cls):
            yield cls
        yield from shipped(cls)


FIELDS = ("low_rank", "sparse", "score", "ready", "distance_off", "distance_in", "rank", "changed")


@pytest.fixture(params=list(shipped(ds.Tracker)), ids=lambda cls: cls.__name__)
def make(request):
    return request.param


@pytest.fixture
def X():
    return ds.datasets.make_stream(320, 24, 3, outlier_cells=0.01, jump_at=220).X


def assert_same_results(parts, whole):
    for name in FIELDS:
        joined = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_array_equal(joined, getattr(whole, name), err_msg=name)


def saved_bytes(model, tmp_path):
    ds.save(model, tmp_path / "model")
    return (tmp_path / "model").read_bytes()


def test_scikit_learn_checks(make):
    expected = {"check_complex_data": "takes complex data"} if make._takes_complex else None
    check_estimator(make(), expected_failed_checks=expected, on_skip=None)


def test_results_are_consistent(make, X):
    tracker = make(3)
    result = tracker.track(X)
    ready, rank = result.ready, tracker.n_components_
    assert ready[-100:].all()
    assert np.all(np.diff(ready.astype(int)) >= 0)
    np.testing.assert_array_equal(result.low_rank[~ready], X[~ready])
    assert not result.sparse[~ready].any()
    rejected = result.sparse != 0
    np.testing.assert_allclose(result.sparse[rejected], (X - result.low_rank)[rejected], atol=1e-12)
    for name in "score", "distance_off", "distance_in":
        assert np.all(getattr(result, name)[ready] >= 0)
    assert (tracker.n_samples_seen_, result.rank[-1]) == (len(X), rank)
    np.testing.assert_allclose(tracker.components_ @ tracker.components_.T, np.eye(rank), atol=1e-9)
    rebuilt = tracker.inverse_transform(tracker.transform(X[-20:]))
    np.testing.assert_allclose(rebuilt, tracker.decompose(X[-20:]).low_rank, atol=1e-6)
    axes, variances = tracker.principal_axes()
    assert ds.metrics.subspace_error(axes, tracker.components_) < 1e-8
    assert np.all(np.diff(variances) <= 0)
    assert len(tracker.get_feature_names_out()) == rank


def test_chunking_and_reading_change_nothing(make, X, tmp_path):
    whole, pieces, single = make(3), make(3), make(3)
    expected = whole.track(X)
    parts = []
    for piece in np.split(X, [1, 3, 3, 100, 319]):
        parts.append(pieces.track(piece))
        pieces.decompose(X[:2])
        assert pieces.components_.shape[1] == X.shape[1]
    assert_same_results(parts, expected)
    assert_same_results([single.update(x)[None] for x in X], expected)
    for other in pieces, single, make(3).fit(X[::-1]).fit(X):
        assert saved_bytes(other, tmp_path) == saved_bytes(whole, tmp_path)


def test_judging_and_a_frozen_tracker_learn_nothing(make, X, tmp_path):
    tracker = make(3).fit(X[:200]).freeze()
    before = saved_bytes(tracker, tmp_path)
    judged = tracker.decompose(X)
    assert_same_results([tracker.track(X[:-1]), tracker.update(X[-1])[None]], judged)
    tracker.partial_fit(X).transform(X)
    assert saved_bytes(tracker, tmp_path) == before
    assert tracker.unfreeze().partial_fit(X).n_samples_seen_ == 200 + len(X)


def test_input_is_untouched_and_its_container_does_not_matter(make, X):
    expected = make(3).track(X.copy())
    locked = X.copy()
    locked.flags.writeable = False
    frame = pd.DataFrame(X).add_prefix("s")
    for form in X, locked, np.asfortranarray(X), X.tolist(), frame, sparse.csr_array(X):
        assert_same_results([make(3).track(form)], expected)
    np.testing.assert_array_equal(X, locked)


def test_state_does_not_alias_input_or_results(make, X, tmp_path):
    tracker = make(3)
    result = tracker.track(X)
    before = saved_bytes(tracker, tmp_path)
    for array in X, result.low_rank, result.sparse, tracker.components_, tracker.mean_:
        array[:] = 7
    assert saved_bytes(tracker, tmp_path) == before


@pytest.mark.parametrize("seen", [2, 200])
def test_a_refused_call_changes_nothing(make, X, seen, tmp_path):
    tracker = make(3).fit(pd.DataFrame(X[:seen]).add_prefix("s"))
    before = saved_bytes(tracker, tmp_path)
    refusals = [
        (X[:, :5], "5 features"),
        (X[0], "2D"),
        (X * 1j, "(?i)complex"),
        (X.astype(str), "numbers"),
        ([[1.0, 2.0], [3.0]], "one length"),
        (pd.DataFrame(X).add_prefix("t"), "'t0'"),
    ]
    if not make._takes_missing:
        refusals += [(np.vstack([X, X[:1] * bad]), "RobustTracker") for bad in (np.nan, np.inf)]
    for bad, message in refusals:
        for call in tracker.track, tracker.partial_fit, tracker.decompose:
            with pytest.raises(ds.InputError, match=message):
                call(bad)
    with pytest.raises(ds.InputError, match="above the data's width"):
        tracker.fit(X[:, :2])
    assert saved_bytes(tracker, tmp_path) == before


def test_a_gap_deep_in_long_input_is_undone(make, tmp_path):
    X = ds.datasets.make_stream(2500, 256, 1).X
    X[2400, 7] = np.nan
    tracker = make(1).fit(X[:150])
    before = saved_bytes(tracker, tmp_path)
    if make._takes_missing:
        assert tracker.partial_fit(X).n_samples_seen_ == 2650
        return
    for call in tracker.track, tracker.fit:
        with pytest.raises(ds.InputError, match="row 2400, column 7"):
            call(X)
    assert saved_bytes(tracker, tmp_path) == before


def test_an_unused_tracker_says_so(make):
    with pytest.raises(NotFittedError):
        make().decompose(np.ones((2, 3)))


def test_single_precision_is_kept(make, X):
    tracker = make(3)
    result = tracker.track(X.astype(np.float32))
    for array in result.low_rank, result.sparse, tracker.components_, tracker.mean_:
        assert array.dtype == np.float32
        assert np.isfinite(array).all()


def test_complex_data_is_tracked_or_refused(make):
    rng = np.random.default_rng(0)
    direction = np.array([[1, 1j, -1, -1j]])
    Z = (rng.standard_normal((1500, 1)) + 1j * rng.standard_normal((1500, 1))) * direction
    if not make._takes_complex:
        with pytest.raises(ds.InputError, match="RobustTracker"):
            make(1).fit(Z)
        return
    tracker = make(1).fit(Z)
    assert ds.metrics.subspace_error(tracker.components_, direction) < 0.01
    np.testing.assert_allclose(tracker.inverse_transform(tracker.transform(Z)), Z, atol=0.05)


def test_gaps_are_filled_or_refused(make, X):
    X[::7, ::3], X[150], X[160, 1:], X[170, 2] = np.nan, np.nan, np.nan, np.inf
    if not make._takes_missing:
        with pytest.raises(ds.InputError, match="row 0, column 0"):
            make(3).fit(X)
        return
    tracker = make(3)
    result = tracker.track(X)
    assert np.isfinite(result.low_rank[result.ready]).all()
    assert not result.sparse[np.isnan(X)].any()
    before = tracker.components_
    tracker.update(np.full(X.shape[1], np.nan))
    np.testing.assert_allclose(tracker.components_, before, atol=1e-12)


def test_degenerate_rows_leave_everything_finite(make, X):
    rows = np.vstack([np.zeros((120, 24)), np.ones((60, 24)), X, np.zeros((300, 24)), X[-50:]])
    tracker = make(3)
    result = tracker.track(rows)
    assert np.isfinite(result.low_rank).all()
    assert np.isfinite(result.score[-500:]).all()
    assert np.isfinite(tracker.components_).all()


@pytest.mark.parametrize("seed", range(3))
def test_components_never_flip(make, seed):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((1000, 1)) * [1, -1, 0, 0] + 0.1 * rng.standard_normal((1000, 4))
    tracker = make(1)
    path = np.array([tracker.partial_fit(batch).components_[0] for batch in np.split(rows, 200)])
    assert np.all(np.sum(path[1:] * path[:-1], axis=1) > 0)


def test_memory_is_bounded(make, tmp_path):
    rows = ds.datasets.make_stream(12000, 64, 2, noise=0.05).X
    np.save(tmp_path / "rows.npy", np.clip(rows * 100 + 128, 0, 255).astype(np.uint8))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    early = len(saved_bytes(make(2).fit(mapped[:1000]), tmp_path))
    tracemalloc.start()
    tracker = make(2).fit(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * rows.nbytes
    assert len(saved_bytes(tracker, tmp_path)) <= 1.1 * early


def test_counters_pass_32_bits(make, X, tmp_path):
    tracker = make(3).fit(X)
    tracker.n_samples_seen_ = 2**31 - 1
    ds.save(tracker, tmp_path / "state")
    tracker = ds.load(tmp_path / "state")
    assert np.isfinite(tracker.track(X[-5:]).score).all()
    assert tracker.n_samples_seen_ == 2**31 + 4


def test_sorted_axes_keep_their_sign_and_give_coordinates(make, tmp_path):
    stream, tracker = make_stream_of_strengths(), make(3)
    last = tracker.fit(stream[:300]).principal_axes()[0]
    for block in np.split(stream[300:], 70):
        ds.save(tracker.partial_fit(block), tmp_path / "state")
        tracker = ds.load(tmp_path / "state")
        axes, variances = tracker.principal_axes()
        assert np.all(np.sum(axes[: len(last)] * last[: len(axes)], axis=1) > -0.7)
        last = axes
    np.testing.assert_array_equal(tracker.explained_variance_, variances)
    np.testing.assert_allclose(tracker.explained_variance_ratio_[:2], [0.64, 0.28], atol=0.13)
    assert tracker.explained_variance_ratio_.sum() < 1
    rebuilt = tracker.principal_coordinates(block) @ axes + tracker.mean_
    np.testing.assert_allclose(rebuilt, tracker.decompose(block).low_rank, atol=1e-6)


def make_stream_of_strengths():
    stream = ds.datasets.make_stream(1000, 30, 3)
    basis = stream.basis_at(0)
    return stream.X + (stream.low_rank @ basis.T * [2, 1, 0]) @ basis


def test_rows_by_name(make, X):
    frame = pd.DataFrame(X).add_prefix("s")
    expected, by_dict, by_series = make(3).track(X), make(3), make(3).fit(frame[:300])
    assert_same_results([by_dict.update(row)[None] for row in frame.to_dict("records")], expected)
    shuffled = [by_series.update(row[::-1])[None] for _, row in frame[300:].iterrows()]
    assert_same_results(shuffled, expected[300:])
    with pytest.raises(ds.InputError, match="'other'"):
        by_dict.update({"other": 1.0})
    if make._takes_missing:
        assert np.isfinite(by_dict.update({"s0": 0.1, "s1": None}).low_rank).all()


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_results_follow_set_output(make, X, container):
    frame = pd.DataFrame(X, 10 * np.arange(len(X))).add_prefix("s")
    result = make(3).set_output(transform=container).track(frame)
    assert type(result.sparse).__module__.startswith(container)
    assert list(result.low_rank.columns) == list(frame.columns)
    assert container == "polars" or result.score.index.equals(frame.index)
    assert_same_results([result[:]], make(3).track(X))


def test_a_random_state_object_seeds_it(make, X):
    if "random_state" in make().get_params():
        seeded = [make(3, random_state=np.random.RandomState(1)).track(X) for _ in range(2)]
        assert_same_results(seeded[:1], seeded[1])
        with pytest.raises(ds.InputError, match="random_state"):
            make(3, random_state=-1).fit(X)
