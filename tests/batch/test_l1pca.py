import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import driftspan as ds
from driftspan.datasets import make_stream
from driftspan.metrics import subspace_error
from tests.naive.l1 import bit_flipping, brute_force_objective, nuclear_norms


def test_scikit_learn_checks():
    expected = {"check_complex_data": "takes complex data"}
    check_estimator(ds.L1PCA(), expected_failed_checks=expected, on_skip=None)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("whole_numbers", [False, True], ids=["generic", "degenerate"])
@pytest.mark.parametrize(
    ("n_samples", "n_features", "rank"),
    [(8, 12, 1), (14, 1, 1), (15, 2, 1), (15, 3, 1), (7, 3, 2), (8, 2, 2), (5, 4, 3)],
)
def test_exact_equals_brute_force(n_samples, n_features, rank, whole_numbers, seed):
    X = np.random.default_rng(seed).standard_normal((n_samples, n_features))
    X = np.round(X) if whole_numbers else X
    found = ds.L1PCA(rank, solver="exact").fit(X).objective_
    assert found == pytest.approx(brute_force_objective(X.T, rank), rel=1e-9)


def test_exact_is_polynomial_on_data_of_low_rank():
    X = make_stream(150, 50, 3, noise=0).X
    exact = ds.L1PCA(solver="exact").fit(X).objective_
    assert exact >= ds.L1PCA(n_init=50).fit(X).objective_ * (1 - 1e-12)


@pytest.mark.parametrize(("shape", "rank"), [((60, 30), 1), ((20, 10), 3), ((500, 200), 1)])
def test_exact_refuses_what_it_cannot_finish(shape, rank):
    with pytest.raises(ds.InputError, match="bitflip"):
        ds.L1PCA(rank, solver="exact").fit(np.random.default_rng(0).standard_normal(shape))


def test_bit_flipping_nearly_always_finds_the_optimum():
    cases = np.random.default_rng(0).standard_normal((100, 10, 4))
    found = [ds.L1PCA().fit(X).objective_ / brute_force_objective(X.T, 1) for X in cases]
    assert np.sum(np.isclose(found, 1, rtol=1e-9)) >= 98


@pytest.mark.parametrize("shape", [(30, 6), (12, 40)])
@pytest.mark.parametrize("rank", [1, 3])
def test_one_start_equals_naive_bit_flipping(shape, rank):
    X = np.random.default_rng(rank).standard_normal(shape)
    bits = bit_flipping(X.T, np.sign(np.linalg.svd(X)[0][:, :rank]))
    found = ds.L1PCA(rank, n_init=1).fit(X).objective_
    assert found == pytest.approx(nuclear_norms(X.T @ bits), rel=1e-9)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("n_samples", [60, 2100])
def test_resists_outliers_and_reweighting_removes_them(n_samples, dtype):
    stream = make_stream(n_samples, 20, 2, noise=0, outlier_rows=0.15, dtype=dtype)
    X, truth = stream.X, stream.basis_at(0)
    plain, reweighted = ds.L1PCA(2).fit(X), ds.L1PCA(2, reweight=True).fit(X)
    ordinary = np.linalg.svd(X, full_matrices=False)[2][:2]
    assert subspace_error(plain.components_, truth) < subspace_error(ordinary, truth)
    assert plain.objective_ == pytest.approx(np.abs(plain.transform(X)).sum())
    assert subspace_error(reweighted.components_, truth) < 1e-5
    assert reweighted.weights_[stream.outlier_rows].sum() < 1e-4


def test_zeros_and_a_saved_model(tmp_path):
    model = ds.L1PCA(2, reweight=True).fit(np.zeros((5, 3)))
    ds.save(model, tmp_path / "model")
    components = ds.load(tmp_path / "model").components_
    np.testing.assert_allclose(components @ components.T, np.eye(2))


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_long_table_is_solved_as_well_as_by_single_flips(dtype, monkeypatch):
    X = make_stream(2500, 12, 3, outlier_rows=0.1, dtype=dtype).X
    together = ds.L1PCA(3).fit(X).objective_
    monkeypatch.setattr("driftspan.batch._l1pca._LONG_TABLE", len(X))
    assert together == pytest.approx(ds.L1PCA(3).fit(X).objective_, rel=1e-3)
