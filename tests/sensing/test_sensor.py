"""The ask/tell loop: each design's convergence, its limits, and its refusals."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import driftspan as ds
from driftspan._matrices import polar
from driftspan.datasets import make_stream
from driftspan.metrics import subspace_error
from driftspan.sensing import DESIGNS, improvement_bound, sample_bound
from tests.naive.grouse import Grouse

SWEEPS = ["sweep", "entries"]


def truth_for(seed, rank, n_features=200, kind="dense"):
    rng = np.random.default_rng(seed)
    basis = rng.standard_normal((rank, n_features))
    if kind == "blocks":
        basis *= np.arange(n_features) * rank // n_features == np.arange(rank)[:, None]
    elif kind == "sparse":
        basis *= rng.permutation(n_features) // 3 == np.arange(rank)[:, None]
    return polar(basis)


def similarity(sensor, truth):
    return np.linalg.det(sensor.components_ @ truth.T) ** 2


def feed(sensor, X):
    return np.array([sensor.tell(sensor.ask() @ x) for x in X])


def samples_needed(sensor, truth, noise=0.0, limit=3000):
    rng = np.random.default_rng(99)
    while sensor.n_samples_seen_ < limit and similarity(sensor, truth) < 0.99:
        X = rng.standard_normal((10, len(truth))) @ truth
        sizes = np.linalg.norm(X, axis=1, keepdims=True) / np.sqrt(X.shape[1])
        feed(sensor, X + noise * sizes * rng.standard_normal(X.shape))
    return sensor.n_samples_seen_


def median_needed(sizes, design, noise=0.0, kind="dense"):
    sensors = [ds.ActiveSensor(*sizes, design, random_state=seed) for seed in range(5)]
    truths = [truth_for(seed, sizes[1], kind=kind) for seed in range(5)]
    return np.median([samples_needed(*pair, noise) for pair in zip(sensors, truths, strict=True)])


def test_the_papers_designs_converge_as_published():
    assert 1100 <= median_needed((200, 5, 10), "adaptive") <= 1500
    assert median_needed((200, 5, 10), "random") > 2000
    assert median_needed((200, 2, 5), "adaptive") < 1000
    assert median_needed((200, 2, 5), "random") == 3000


@pytest.mark.parametrize("sizes", [(200, 5, 10), (200, 2, 5), (200, 5, 30)])
@pytest.mark.parametrize(("noise", "factor"), [(0, 3), (0.02, 2)])
def test_sweeps_need_far_fewer_samples(sizes, noise, factor):
    adaptive = median_needed(sizes, "adaptive", noise)
    for design in SWEEPS:
        assert factor * median_needed(sizes, design, noise) <= adaptive


@pytest.mark.parametrize("design", SWEEPS)
@pytest.mark.parametrize("kind", ["blocks", "sparse"])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_sweeps_learn_structured_bases(design, kind, noise):
    assert median_needed((200, 5, 10), design, noise, kind) < 1100


@pytest.mark.parametrize("noise", [0, 0.003])
def test_sweeps_follow_drift_better_than_the_adaptive_design(noise):
    stream, errors = make_stream(3000, 100, 4, noise=noise, drift=0.002), {}
    for design in "adaptive", *SWEEPS:
        sensor = ds.ActiveSensor(100, 4, 9, design)
        estimates = feed(sensor, stream.X)
        errors[design] = np.linalg.norm((estimates - stream.low_rank)[1500:])
        assert subspace_error(sensor.components_, stream.basis_at(-1)) < 0.05
    assert max(errors["sweep"], errors["entries"]) < errors["adaptive"]


@pytest.mark.parametrize("design", SWEEPS)
@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_sweeps_recover_from_silence_and_from_a_jump(design, kind):
    sensor, rng = ds.ActiveSensor(200, 3, 13, design), np.random.default_rng(0)
    for seed in range(3):
        truth = truth_for(seed, 3, kind=kind)
        feed(sensor, np.zeros((300, 200)))
        feed(sensor, rng.standard_normal((1200, 3)) @ truth + rng.normal(0, 1e-3, (1200, 200)))
        assert similarity(sensor, truth) > 0.99


@pytest.mark.parametrize("design", SWEEPS)
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_rank_that_is_too_high_still_gives_the_samples(design, noise):
    stream = make_stream(2000, 60, 2, noise=noise)
    errors = feed(ds.ActiveSensor(60, 4, 10, design), stream.X) - stream.low_rank
    assert np.linalg.norm(errors[500:]) < 0.02 * np.linalg.norm(stream.low_rank[500:])


@pytest.mark.parametrize("design", DESIGNS)
def test_results_do_not_depend_on_units(design):
    X = make_stream(300, 40, 2).X
    small, large = (
        feed(ds.ActiveSensor(40, 2, 12, design), X * s) / s for s in (2.0**-60, 2.0**60)
    )
    np.testing.assert_allclose(small, large, atol=1e-6)


def test_the_adaptive_design_is_algorithm_1():
    sensor = ds.ActiveSensor(30, 3, 7, "adaptive")
    twin = Grouse(sensor.components_.T)
    for x in make_stream(50, 30, 3).X:
        A = sensor.ask()
        np.testing.assert_allclose(A @ twin.U, np.eye(7, 3), atol=1e-9)
        np.testing.assert_allclose(sensor.tell(A @ x), twin.update(A @ x, A), atol=1e-9)


def test_the_mean_improvement_is_not_below_lemma_1():
    truth, rng, gained, promised = truth_for(0, 2, 60), np.random.default_rng(0), 0, 0
    for seed in range(20):
        sensor = ds.ActiveSensor(60, 2, 5, "adaptive", random_state=seed)
        while (before := similarity(sensor, truth)) < 0.99:
            feed(sensor, rng.standard_normal((1, 2)) @ truth)
            gained += (similarity(sensor, truth) / before - 1) / (1 - before)
            promised += (improvement_bound(60, 2, 5, before) - 1) / (1 - before)
        assert sensor.n_samples_seen_ < sample_bound(60, 2, 5)
    assert gained > promised


def test_the_bounds_have_their_published_values():
    np.testing.assert_allclose(improvement_bound(200, 5, 10, [0, 1]), [1.004725, 1])
    tau = 1 + (np.log(1 - 0.05 / 2) + 5 * np.log(np.e / 5)) / (5 * np.log(200))
    slowness = 200 / (0.945 * 5)
    expected = (slowness * 50 / 0.05 + 1) * tau * np.log(200) + slowness * 10 * np.log(1000)
    assert sample_bound(200, 5, 10) == np.ceil(expected)
    for arguments in (200, 5, 5, 0.5), (200, 5, 10, 2), (10, 5, 9, 0.5):
        for bound in improvement_bound, sample_bound:
            with pytest.raises(ds.InputError):
                bound(*arguments)


@pytest.mark.parametrize("design", DESIGNS)
def test_measurements_keep_to_the_energy_budget(design):
    sensor, energies = ds.ActiveSensor(50, 3, 8, design), []
    for x in make_stream(400, 50, 3).X:
        A = sensor.ask()
        assert A.shape == (8, 50)
        assert design != "entries" or A.nnz == 8
        energies.append((A * A).sum())
        sensor.tell(A @ x)
    assert (max(energies) if design in SWEEPS else np.mean(energies) - 0.1) < 8 + 1e-9


@pytest.mark.parametrize("design", SWEEPS)
def test_a_wide_sweep_forms_no_dense_matrix(design):
    feed(ds.ActiveSensor(20, 5, 10, design), np.ones((1, 20)))  # Compiling allocates too.
    x = np.random.default_rng(0).standard_normal(100_000)
    tracemalloc.start()
    sensor = ds.ActiveSensor(100_000, 5, 50, design)
    for _ in range(3):
        sensor.tell(sensor.ask() @ x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sparse.issparse(sensor.ask())
    assert peak < 0.7 * 50 * x.nbytes


def test_only_allowed_entries_are_read():
    allowed = np.arange(60) % 3 > 0
    sensor, stream = (
        ds.ActiveSensor(60, 2, 6, "entries", allowed=allowed),
        make_stream(60, 60, 2, noise=0),
    )
    estimates = feed(sensor, np.where(allowed, stream.X, np.nan))
    np.testing.assert_allclose(estimates[-1], stream.X[-1] * allowed, atol=1e-6)
    assert subspace_error(sensor.components_, stream.basis_at(0) * allowed) < 1e-6


@pytest.mark.parametrize("design", DESIGNS)
def test_only_candidates_are_measured(design):
    candidates = 7 * np.random.default_rng(3).standard_normal((70, 30))
    sensor = ds.ActiveSensor(30, 2, 8, design, candidates=candidates)
    stream = make_stream(500, 30, 2, noise=0)
    for x in stream.X:
        A = sensor.ask()
        assert np.isin(A[:, 0], candidates[:, 0]).all()
        estimate = sensor.tell(A @ x)
    assert subspace_error(sensor.components_, stream.basis_at(0)) < 0.01
    np.testing.assert_allclose(estimate, x, atol=0.01)


@pytest.mark.parametrize("make", [ds.baselines.PETRELS, ds.baselines.GRASTA, ds.GROUSE])
def test_the_adaptive_design_trains_other_trackers(make):
    tracker, truth = make(2), truth_for(0, 2, 40)
    assert samples_needed(ds.ActiveSensor(40, 2, 8, "adaptive", tracker=tracker), truth) < 3000
    assert subspace_error(tracker.components_, truth) < 0.11


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("cut", [3, 120])
def test_save_and_resume_is_exact_between_ask_and_tell(design, cut, tmp_path):
    X, sensor = make_stream(300, 30, 2).X, ds.ActiveSensor(30, 2, 6, design)
    feed(sensor, X[:cut])
    y = sensor.ask() @ X[cut]
    ds.save(sensor, tmp_path / "state")
    resumed = ds.load(tmp_path / "state")
    np.testing.assert_array_equal(resumed.tell(y), sensor.tell(list(y)))
    np.testing.assert_array_equal(feed(resumed, X[cut:]), feed(sensor, X[cut:]))


@pytest.mark.parametrize("design", DESIGNS)
def test_refused_zero_and_frozen_measurements_teach_nothing(design, tmp_path):
    X, sensor = make_stream(200, 30, 2).X, ds.ActiveSensor(30, 2, 6, design)
    feed(sensor, X)
    before = sensor.components_
    with pytest.raises(ds.InputError, match="ask"):
        sensor.tell(np.ones(6))
    question = sensor.ask() @ X[0]
    ds.save(sensor, tmp_path / "before")
    for bad, message in [
        (np.ones(5), "Expected 6"),
        (np.r_[np.ones(5), np.nan], "Measurement 5 is nan"),
        (np.full(6, np.inf), "finite"),
        (np.ones(6) * 1j, "real"),
        (list("abcdef"), "numbers"),
        (np.ones((2, 6)), "one sample"),
    ]:
        with pytest.raises(ds.InputError, match=message):
            sensor.tell(bad)
    np.testing.assert_array_equal(sensor.ask() @ X[0], question)
    ds.save(sensor, tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()
    assert not feed(sensor, np.zeros((200, 30))).any()
    assert np.isfinite(feed(sensor.freeze(), X[::-1] + 1)).all()
    np.testing.assert_allclose(sensor.components_, before, atol=1e-12)
    assert sensor.n_samples_seen_ == 400


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((30, 3, 3), {}, "at least 4"),
        ((30, 3, 31), {}, "more than n_features"),
        ((30, 3, 6, "best"), {}, "design"),
        ((30, 3, 6), {"allowed": range(10)}, "entries"),
        ((30, 3, 6, "entries"), {"allowed": [1, 1, 2]}, "2 allowed"),
        ((30, 3, 6, "entries"), {"allowed": range(40)}, "0 to 29"),
        ((30, 3, 6), {"candidates": np.eye(20)}, "30 columns"),
        ((30, 3, 6), {"candidates": np.ones((9, 30))}, "1 linearly independent"),
        ((9000, 3, 6), {"candidates": sparse.eye_array(9000)}, "allowed"),
        ((30, 3, 6), {"tracker": ds.GROUSE(3)}, "adaptive"),
        ((30, 3, 6, "adaptive"), {"tracker": ds.GROUSE(2)}, "rank 3"),
        ((30, 3, 6, "adaptive"), {"tracker": ds.L1Tracker(3)}, "whole rows"),
    ],
)
def test_a_bad_option_is_explained(arguments, options, message):
    with pytest.raises(ds.InputError, match=message):
        ds.ActiveSensor(*arguments, **options)
