import doctest

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.utils.estimator_checks import check_estimator

import driftspan as ds
from driftspan.batch import _robust_pca
from driftspan.datasets import make_stream
from driftspan.metrics import subspace_error


def lost(model, X):
    centred = X - model.mean_
    return np.sum((centred - centred @ model.components_.T @ model.components_) ** 2)


def relative_error(estimate, truth):
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)


def test_scikit_learn_checks():
    check_estimator(ds.RobustPCA(), on_skip=None)


def test_docstring_example():
    assert doctest.testmod(_robust_pca) == (0, 5)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("wanted", [3, 0.9])
def test_clean_gaussian_data_gives_scikit_learns_answer(wanted, whiten):
    rng = np.random.default_rng(0)
    X = (
        rng.standard_normal((800, 8)) * 0.7 ** np.arange(8) @ np.linalg.qr(rng.random((8, 8)))[0]
        + 5
    )
    ours, theirs = ds.RobustPCA(wanted, whiten=whiten).fit(X), PCA(wanted, whiten=whiten).fit(X)
    names = "components mean explained_variance explained_variance_ratio singular_values"
    for name in names.split():
        np.testing.assert_allclose(
            getattr(ours, f"{name}_"), getattr(theirs, f"{name}_"), atol=2e-3
        )
    assert ours.noise_variance_ == pytest.approx(theirs.noise_variance_, rel=0.01)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), atol=0.02)
    np.testing.assert_allclose(
        ours.inverse_transform(np.eye(ours.n_components_)),
        theirs.inverse_transform(np.eye(ours.n_components_)),
        atol=0.01,
    )


@pytest.mark.parametrize(("load", "rank"), [(load_digits, 10), (load_wine, 3)])
def test_clean_real_tables_cost_nothing(load, rank):
    X = load().data
    assert lost(ds.RobustPCA(rank).fit(X), X) < 1.03 * lost(PCA(rank).fit(X), X)


@pytest.mark.parametrize("shape", [(1500, 100, 4), (5000, 20, 3), (80, 600, 3), (600, 6, 1)])
@pytest.mark.parametrize("seed", range(2))
def test_every_trouble_at_once(shape, seed):
    troubles = {"outlier_rows": 0.1, "outlier_cells": 0.05, "missing": 0.2}
    stream = make_stream(*shape, **troubles, offset=3, random_state=seed)
    pca, truth = ds.RobustPCA().fit(stream.X), stream.basis_at(0)
    assert pca.n_components_ == shape[2]
    best = subspace_error(PCA(shape[2]).fit(stream.clean).components_, truth)
    assert subspace_error(pca.components_, truth) < 2.5 * best + 0.002


def test_decompose_marks_fills_and_scores():
    stream = make_stream(600, 40, 3, outlier_rows=0.05, outlier_cells=0.05, missing=0.1)
    X, sound = stream.X, ~stream.outlier_rows
    result, gaps = ds.RobustPCA(3).fit(X[:400]).decompose(X), np.isnan(X)
    planted = (np.abs(stream.outliers) > 0.3) & ~gaps
    assert np.mean(result.sparse[sound][planted[sound]] != 0) > 0.99
    assert np.mean(result.sparse[sound][stream.outliers[sound] == 0] != 0) < 0.001
    marked = result.sparse != 0
    np.testing.assert_allclose(result.sparse[marked], (X - result.low_rank)[marked])
    np.testing.assert_array_equal(result.filled[~gaps], X[~gaps])
    assert np.abs(result.filled - stream.low_rank)[gaps & sound[:, None]].mean() < 0.01
    untouched = ~stream.outliers.any(axis=1)
    assert np.median(result.score[untouched]) == pytest.approx(1, abs=0.15)
    assert result.score[stream.outlier_rows].min() > 5 * result.score[untouched].max()


@pytest.mark.parametrize("n_rows", [400, 2600])
def test_the_order_of_the_rows_does_not_matter(n_rows):
    X = make_stream(n_rows, 12, 2, outlier_rows=0.1, outlier_cells=0.05, missing=0.1).X
    X[:50] = X[50]
    first, second = (ds.RobustPCA(2).fit(rows) for rows in (X, X[np.argsort(X[:, 0])]))
    np.testing.assert_array_equal(first.components_, second.components_)


@pytest.mark.parametrize("seed", range(3))
def test_low_rank_plus_sparse_is_recovered_exactly(seed):
    rng = np.random.default_rng(seed)
    truth = rng.standard_normal((200, 15)) @ rng.standard_normal((15, 200))
    X = truth + (rng.random(truth.shape) < 0.1) * rng.normal(0, 5 * 3**seed, truth.shape)
    X[rng.random(X.shape) < 0.05 * seed] = np.nan
    pca = ds.RobustPCA().fit(X)
    assert pca.n_components_ == 15
    assert relative_error(pca.decompose(X).low_rank, truth) < 1e-6


@pytest.mark.parametrize("flicker", [0, 0.2])
def test_a_moving_square_leaves_its_background(flicker):
    light = 1 + flicker * np.sin(np.arange(100) / 7)
    truth = light[:, None, None] * np.random.default_rng(0).random((32, 32))
    clip = truth.copy()
    for t, frame in enumerate(clip):
        frame[t // 4 : t // 4 + 6, t // 4 : t // 4 + 6] = 1.5
    X = clip.reshape(100, -1)
    assert (
        relative_error(ds.RobustPCA().fit(X).decompose(X).low_rank, truth.reshape(100, -1)) < 1e-6
    )


@pytest.mark.parametrize(("n_rows", "share"), [(1000, 0.25), (1000, 0.015), (6000, 0.01)])
@pytest.mark.parametrize("rank", [None, 3])
def test_regimes_and_rare_events_are_kept(n_rows, share, rank):
    stream, rng = (
        make_stream(n_rows, 20, 2, noise=0.05, outlier_cells=0.02),
        np.random.default_rng(1),
    )
    direction = rng.standard_normal(20) / np.sqrt(20)
    events = np.outer((rng.random(n_rows) < share) * rng.uniform(8, 16, n_rows), direction)
    pca = ds.RobustPCA(rank).fit(stream.X + events)
    assert subspace_error(pca.components_, np.vstack([stream.basis_at(0), direction])) < 0.05


def test_a_tight_cluster_and_a_run_of_sentinels_are_left_out():
    stream, rng = make_stream(800, 15, 2, noise=0.05), np.random.default_rng(1)
    X = stream.X[np.argsort(stream.X[:, 0])]
    X[::10] = rng.choice([-1, 1], 15) + rng.normal(0, 0.02, (80, 15))
    X[700:, 4] = -9999
    assert subspace_error(ds.RobustPCA(2).fit(X).components_, stream.basis_at(0)) < 0.03


def test_two_columns():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 1)) * [3, 4] + rng.normal(0, 0.1, (400, 2))
    X[:40] = rng.normal(0, 15, (40, 2))
    X[40:60, 0] = 100
    assert subspace_error(ds.RobustPCA(1).fit(X).components_, np.array([[3.0, 4.0]])) < 0.01


def test_the_entries_of_a_sparse_matrix_are_its_signal():
    rng = np.random.default_rng(0)
    topics = rng.random((4, 60)) * (rng.random((4, 60)) < 0.25)
    X = rng.poisson(3 * topics[rng.integers(4, size=500)]).astype(float)
    assert lost(ds.RobustPCA(3).fit(sparse.csr_array(X)), X) < 1.05 * lost(PCA(3).fit(X), X)


def test_odd_columns_and_cells_leave_everything_finite():
    stream = make_stream(300, 12, 2)
    X = np.column_stack([stream.X, np.full(300, 7.0), np.full(300, np.nan), stream.X[:, 0]])
    X[3], X[5, 1], X[6, 2], X[7, 3] = np.nan, np.inf, -1e300, 1e30
    pca = ds.RobustPCA(2).fit(X)
    assert subspace_error(pca.components_[:, :12], stream.basis_at(0)) < 0.02
    result = pca.decompose(X)
    assert np.isfinite(result.low_rank).all()
    assert result.sparse[5].nonzero()[0].tolist() == [1]
    assert not ds.RobustPCA().fit(np.ones((5, 3))).explained_variance_.any()


def test_frames_in_and_out_and_saving(tmp_path):
    X = pd.DataFrame(make_stream(200, 6, 2, missing=0.1).X, np.arange(200) * 2).add_prefix("s")
    pca = ds.RobustPCA(2, whiten=True, random_state=np.random.RandomState(0)).fit(X)
    ds.save(pca, tmp_path / "pca")
    np.testing.assert_array_equal(ds.load(tmp_path / "pca").transform(X), pca.transform(X))
    filled = pca.set_output(transform="pandas").decompose(X).filled
    assert (list(filled.index), list(filled.columns)) == (list(X.index), list(X.columns))
    with pytest.raises(ds.InputError, match="learnt 's0'"):
        pca.transform(X.add_prefix("t"))


@pytest.mark.parametrize("wanted", [0, 7, 1.5, "all"])
def test_a_bad_rank_is_named(wanted):
    with pytest.raises(ds.InputError, match="n_components"):
        ds.RobustPCA(wanted).fit(np.eye(6))
