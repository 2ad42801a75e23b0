"""The comparison trackers against their twins, and on the streams that they were made for."""

import numpy as np
import pytest

import driftspan as ds
from driftspan._matrices import random_basis
from driftspan.baselines import FAPI, GRASTA, PETRELS, OMoGMF, ReProCS
from driftspan.baselines._base import sampling_key
from driftspan.datasets import make_stream
from driftspan.kernels.observed import sample_cells
from driftspan.metrics import subspace_error
from tests.naive import baselines as naive

ALL = [FAPI, GRASTA, PETRELS, OMoGMF, ReProCS]


def start_for(X, rank=3):
    return random_basis(np.random.default_rng(5), rank, X.shape[1], X.dtype)


def assert_twins(tracker, twin, X, seen_by_twin=None):
    first = twin.U.T.copy()
    expected = [twin.update(x) for x in (X if seen_by_twin is None else seen_by_twin)]
    result = tracker.track(X)
    np.testing.assert_allclose(result.low_rank, expected, atol=1e-6)
    assert subspace_error(tracker.components_, twin.U.T) < 1e-6
    assert subspace_error(first, twin.U.T) > 1e-3
    return result


def subsampled(X, n_cells, n_learnt=0):
    """The rows with NaN outside the cells that a tracker with random_state=0 draws."""
    rows, cells = np.full_like(X, np.nan), np.empty(n_cells, np.uint64)
    for t, x in enumerate(X):
        sample_cells(len(x), sampling_key(0) + n_learnt + t, cells)
        rows[t, cells] = x[cells]
    return rows


def moving_object(n_samples=500, n_features=120):
    """A background of rank 3 that gains a direction at row 200, and an object from row 100 on."""
    rng = np.random.default_rng(0)
    basis = random_basis(rng, 4, n_features, np.dtype(float))
    coefficients = rng.standard_normal((n_samples, 4)) * [3, 2, 1, 3]
    coefficients[:200, 3] = 0
    background = 5 + coefficients @ basis + 0.05 * rng.standard_normal((n_samples, n_features))
    covered = (np.arange(n_features) - np.arange(n_samples)[:, None] // 2) % n_features < 10
    covered[:100] = False
    return background + 6 * covered, covered, basis


@pytest.mark.parametrize("options", [{}, {"step": 0.05}, {"subsample": 0.5}])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_grasta_matches_its_twin(missing, options):
    X = make_stream(80, 60, 3, outlier_cells=0.05, missing=missing).X
    twin = naive.Grasta(start_for(X).T, options.get("step"))
    seen = subsampled(X, 30) if "subsample" in options else X
    assert_twins(GRASTA(3, init=start_for(X), **options), twin, X, seen)


def test_grasta_matches_its_twin_through_the_levels():
    X = make_stream(900, 30, 1, outlier_cells=0.05).X
    tracker, twin = GRASTA(1, init=start_for(X, 1)), naive.Grasta(start_for(X, 1).T)
    for x in X:
        np.testing.assert_allclose(tracker.update(x).low_rank, twin.update(x), atol=1e-6)
        np.testing.assert_allclose(tracker.components_, twin.U.T, atol=1e-6)
        twin.U = tracker.components_.T  # The long steps would amplify rounding errors.
    assert twin.level >= 7


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("missing", [0, 0.5])
def test_petrels_matches_its_twin(missing, dtype):
    X = make_stream(150, 300, 3, missing=missing, dtype=dtype).X
    assert_twins(PETRELS(3, init=start_for(X)), naive.Petrels(start_for(X).T), X)


@pytest.mark.parametrize("dtype", [float, complex])
def test_fapi_matches_its_twin(dtype):
    X = make_stream(600, 30, 3, drift=0.01, dtype=dtype).X
    assert_twins(FAPI(3, init=np.eye(3, 30)), naive.Fapi(np.eye(30, 3)), X)


@pytest.mark.parametrize(("missing", "subsample"), [(0, 1), (0.3, 1), (0.1, 0.5)])
def test_omogmf_matches_its_twin(missing, subsample):
    training = make_stream(200, 60, 2, outlier_cells=0.05).X[:50]
    X = make_stream(200, 60, 2, outlier_cells=0.05, missing=missing).X[50:]
    seen = subsampled(X, 30, 50) if subsample < 1 else X
    assert_twins(OMoGMF(2, subsample=subsample).fit(training), naive.Omogmf(training, 2), X, seen)


def test_reprocs_matches_its_twin():
    X = moving_object()[0]
    twin = naive.Reprocs(X[:100], 6)
    assert assert_twins(ReProCS(6).fit(X[:100]), twin, X[100:]).changed.any()
    assert twin.settled.shape[1] > twin.rank


@pytest.mark.parametrize(
    ("tracker", "conditions", "limit"),
    [
        (GRASTA(4), {"outlier_cells": 0.1, "missing": 0.3, "noise": 0}, 1e-3),
        (GRASTA(4, subsample=0.5), {"outlier_cells": 0.1, "noise": 0}, 1e-2),
        (PETRELS(4), {"missing": 0.7, "noise": 0, "jump_at": 1000}, 1e-8),
        (PETRELS(4), {"missing": 0.5, "drift": 0.002, "dtype": complex}, 0.06),
        (FAPI(4), {"drift": 0.002, "dtype": complex}, 0.04),
        (OMoGMF(4), {"outlier_cells": 0.1, "drift": 0.001}, 0.04),
        (OMoGMF(4, subsample=0.5), {"outlier_cells": 0.1, "missing": 0.1}, 0.04),
    ],
    ids=str,
)
def test_each_recovers_the_subspace(tracker, conditions, limit):
    stream = make_stream(4000, **conditions)
    assert subspace_error(tracker.fit(stream.X).components_, stream.basis_at(-1)) < limit


def test_reprocs_finds_the_object_and_the_new_direction():
    X, covered, basis = moving_object()
    tracker = ReProCS(6)
    result = tracker.track(X)
    assert np.mean((result.sparse != 0) == covered) > 0.995
    assert result.rank[150] < result.rank[-1]
    np.testing.assert_array_equal(result.changed[101:], np.diff(result.rank[100:]) != 0)
    assert np.linalg.norm(tracker.components_ @ basis[3]) > 0.98


@pytest.mark.parametrize("make", [GRASTA, OMoGMF])
def test_outlying_cells_are_rejected(make):
    stream = make_stream(2000, outlier_cells=0.05)
    rejected, outliers = make(4).track(stream.X).sparse[-200:] != 0, stream.outliers[-200:]
    assert rejected[np.abs(outliers) > 0.5].mean() > 0.99
    assert rejected[outliers == 0].mean() < 0.02


@pytest.mark.parametrize("make", ALL)
@pytest.mark.parametrize("warmup", [8, 20])
def test_a_short_training_window_gives_a_start(make, warmup):
    stream = make_stream(40, 50, 1, noise=0.005)
    tracker = make(1, warmup=warmup)
    assert not tracker.track(stream.X[:warmup]).ready.any()
    assert subspace_error(tracker.components_, stream.basis_at(0)) < 0.3
    assert tracker.track(stream.X[warmup:]).ready.all()


@pytest.mark.parametrize("make", [FAPI, PETRELS, OMoGMF, ds.GROUSE, GRASTA])
@pytest.mark.parametrize("scale", [1, 1e9])
def test_a_long_stuck_stream_does_no_lasting_harm(make, scale):
    stream = make_stream(4000, 12, 2, noise=0.005)
    stuck = np.tile(stream.X[0], (80_000, 1))
    if make._takes_missing:
        stuck[:, 0] = np.nan
    tracker = make(2).fit(scale * np.vstack([stream.X[:100], stuck, stream.X]))
    assert subspace_error(tracker.components_, stream.basis_at(-1)) < 0.1


def test_complex_petrels_stays_finite():
    stream = make_stream(500, 6, 2, dtype=complex)
    tracker = PETRELS(2, forgetting=0.9).fit(np.tile(stream.X, (30, 1)))
    assert subspace_error(tracker.components_, stream.basis_at(-1)) < 0.05


def test_subsampling_is_uniform():
    counts = np.isfinite(subsampled(np.zeros((4000, 40)), 10)).sum(axis=0)
    assert counts.sum() == 40_000
    assert np.abs(counts - 1000).max() < 110


@pytest.mark.parametrize(
    ("make", "option"),
    [
        (GRASTA, {"step": "fast"}),
        (GRASTA, {"subsample": 0}),
        (GRASTA, {"max_rounds": 2}),
        (PETRELS, {"forgetting": 1.5}),
        (FAPI, {"warmup": -1}),
        (OMoGMF, {"n_gaussians": 1}),
        (OMoGMF, {"warmup": 0}),
        (ReProCS, {"energy": 95}),
        (ReProCS, {"interval": 0}),
    ],
)
def test_a_bad_option_is_named(make, option):
    with pytest.raises(ds.InputError, match=next(iter(option))):
        make(**option).fit(np.eye(5))


@pytest.mark.parametrize("make", [*ALL, ds.GROUSE])
def test_the_command_takes_each_method(cli, make):
    X = make_stream(150, 12, 2).X
    np.save("rows.npy", X)
    method = make.__name__.lower()
    cli("track", "rows.npy", "-o", "out", "--method", method, "--rank", "2", "--no-report")
    assert subspace_error(np.load("out/components.npy"), make(2).fit(X).components_) < 1e-9
