import numpy as np
import pytest

import driftspan as ds
from driftspan.datasets import make_stream
from driftspan.metrics import subspace_error
from tests.naive.l1 import NaiveL1Tracker


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("rank", "max_age", "dtype"),
    [(1, None, float), (4, None, float), (2, 30, float), (1, None, complex), (2, 30, complex)],
)
def test_follows_its_naive_twin(rank, max_age, dtype, seed):
    X = make_stream(120, 30, rank, outlier_rows=0.3, dtype=dtype, random_state=seed).X
    tracker = ds.L1Tracker(rank, max_age=max_age).fit(X[:20])
    twin, first = NaiveL1Tracker(X[:20], rank, max_age=max_age), tracker.components_
    for x in X[20:]:
        expected = twin.P @ (twin.P.conj().T @ x)
        np.testing.assert_allclose(tracker.update(x).low_rank, expected, atol=1e-5)
        twin.update(x)
        assert subspace_error(tracker.components_, twin.P.T) < 1e-6
    assert subspace_error(tracker.components_, first) > 1e-3


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_recovers_the_papers_stream(dtype):
    errors = []
    for seed in range(9):
        stream = make_stream(
            70, noise=0, outlier_rows=0.3, outlier_row_density=0.5, dtype=dtype, random_state=seed
        )
        errors.append(subspace_error(ds.L1Tracker(4).fit(stream.X).components_, stream.basis_at(0)))
    assert np.median(errors) < 1e-5


def test_ageing_follows_a_change_that_the_published_rule_misses():
    stream = make_stream(500, outlier_rows=0.3, jump_at=300)
    truth = stream.basis_at(-1)
    assert subspace_error(ds.L1Tracker(4).fit(stream.X).components_, truth) < 0.2
    assert subspace_error(ds.L1Tracker(4, max_age=None).fit(stream.X).components_, truth) > 1


def test_outlying_rows_are_rejected_at_any_scale():
    stream = make_stream(400, outlier_rows=0.3)
    for scale in 1e-9, 1e9:
        result = ds.L1Tracker(4).track(scale * stream.X)
        np.testing.assert_array_equal(result.sparse.any(axis=1)[60:], stream.outlier_rows[60:])


def test_components_stay_continuous_at_rank_four():
    X = make_stream(300, drift=0.005).X
    tracker = ds.L1Tracker(4).fit(X[:20])
    path = np.array([tracker.partial_fit(x[None]).components_ for x in X[20:]])
    assert np.sum(path[1:] * path[:-1], axis=2).min() > 0.9


def test_rank_twenty():
    stream = make_stream(70, 80, 20, noise=0.001)
    tracker = ds.L1Tracker(20, window=50).fit(stream.X)
    assert subspace_error(tracker.components_, stream.basis_at(0)) < 0.05


@pytest.mark.parametrize(
    "options", [{"window": 2}, {"window": 10**6}, {"beta": 1}, {"tol": 0}, {"max_age": "never"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ds.InputError, match=next(iter(options))):
        ds.L1Tracker(3, **options).fit(np.eye(4))
