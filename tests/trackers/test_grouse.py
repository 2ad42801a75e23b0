"""GROUSE against its twin, and its automatic step."""

import numpy as np
import pytest
from scipy import sparse

import driftspan as ds
from driftspan._matrices import gaussian, random_basis
from driftspan.datasets import make_stream
from driftspan.metrics import subspace_error
from tests.naive.grouse import Grouse


def error_after(stream, tracker, scale=1):
    return subspace_error(tracker.fit(scale * stream.X).components_, stream.basis_at(-1))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("step", ["greedy", "constant", "diminishing"])
@pytest.mark.parametrize("form", ["whole", "gaps", "dense", "sparse"])
def test_it_matches_the_twin(form, step, dtype):
    rng, dtype = np.random.default_rng(1), np.dtype(dtype)
    X = make_stream(60, 30, 3, missing=0.4 * (form == "gaps"), dtype=dtype).X
    start = random_basis(rng, 3, 30, dtype)
    tracker, twin = ds.GROUSE(3, step=step, step_size=0.5, init=start), Grouse(start.T, step, 0.5)
    for x in X:
        if form in ("whole", "gaps"):
            result, expected = tracker.update(x), twin.update(x)
        else:
            A = gaussian(rng, (12, 30), dtype) * (rng.random((12, 30)) < 0.5) / 4
            result = tracker.update(A @ x, sensing=A if form == "dense" else sparse.coo_array(A))
            expected = twin.update(A @ x, A)
        np.testing.assert_allclose(result.low_rank, expected, atol=1e-8)
    np.testing.assert_allclose(tracker.components_, twin.U.T, atol=1e-8)
    assert subspace_error(start, twin.U.T) > 0.05
    assert tracker.n_samples_seen_ == 60


@pytest.mark.parametrize("step", ["auto", "greedy"])
@pytest.mark.parametrize("missing", [0, 0.7])
def test_it_recovers_a_noiseless_subspace(step, missing):
    stream = make_stream(2500, noise=0, missing=missing)
    assert error_after(stream, ds.GROUSE(4, step=step)) < 1e-9


@pytest.mark.parametrize("trouble", [{}, {"missing": 0.5}, {"jump_at": 2000}, {"dtype": complex}])
def test_the_automatic_step_settles_under_noise(trouble):
    stream = make_stream(4000, **trouble)
    greedy = error_after(stream, ds.GROUSE(4, step="greedy"))
    assert error_after(stream, ds.GROUSE(4)) < greedy / 8


def test_the_automatic_step_follows_drift_in_any_units():
    stream = make_stream(2000, drift=0.005)
    errors = [error_after(stream, ds.GROUSE(4), scale) for scale in (1, 2.0**-70, 2.0**70)]
    assert errors[0] < 0.06
    np.testing.assert_allclose(errors, errors[0], rtol=1e-6)


@pytest.mark.parametrize("gain", [1e-4, 1e4])
def test_the_automatic_step_does_not_depend_on_the_units_of_the_sensing(gain):
    stream, rng, tracker = make_stream(1200, 40, 2), np.random.default_rng(1), ds.GROUSE(2)
    for x in stream.X:
        A = gain * rng.standard_normal((12, 40))
        tracker.update(A @ x, sensing=A)
    assert subspace_error(tracker.components_, stream.basis_at(-1)) < 0.04


def test_a_lost_measurement_is_left_out():
    rng = np.random.default_rng(0)
    A, y = rng.standard_normal((6, 9)), np.r_[rng.standard_normal(4), np.nan, np.inf]
    with_gaps, without = ds.GROUSE(2), ds.GROUSE(2)
    with_gaps.update(y, sensing=A)
    without.update(list(y[:4]), sensing=A[:4].tolist())
    np.testing.assert_allclose(with_gaps.components_, without.components_)


def test_bad_measurements_change_nothing():
    A = np.random.default_rng(0).standard_normal((4, 9))
    tracker = ds.GROUSE(2)
    with pytest.raises(ds.InputError, match="at least 3"):
        tracker.update(np.ones(2), sensing=A[:2])
    assert not hasattr(tracker, "n_features_in_")
    tracker.update(np.ones(4), sensing=A)
    before = tracker.components_
    for y, sensing, message in [
        (np.ones(3), A, "each of the 3"),
        (np.ones(4), A[:, :5], "5 columns"),
        (np.ones(4), A * np.nan, "NaN"),
        (np.ones(4), A * 1j, "complex"),
        (np.ones(4), A.astype(str), "numbers"),
        (np.ones((2, 4)), A, "one sample"),
    ]:
        with pytest.raises(ds.InputError, match=message):
            tracker.update(y, sensing=sensing)
    for y, sensing in (np.zeros(4), A), (np.full(4, np.nan), A), (np.ones(4), 0 * A):
        assert np.isfinite(tracker.update(y, sensing=sensing).low_rank).all()
    tracker.freeze().update(np.arange(4), sensing=A)
    np.testing.assert_array_equal(tracker.components_, before)


@pytest.mark.parametrize(
    "option",
    [
        {"step": "fast"},
        {"step_size": 0},
        {"random_state": -1},
        {"init": np.ones((2, 5))},
        {"init": np.eye(5, 2)},
        {"init": 1j * np.eye(2, 5)},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ds.InputError, match=next(iter(option))):
        ds.GROUSE(2, **option).fit(np.eye(5))
