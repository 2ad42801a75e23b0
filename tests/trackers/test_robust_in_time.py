"""RobustTracker on streams that are smooth in time, as real sensors are."""

import numpy as np
import pytest
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

import driftspan as ds
from driftspan.datasets import make_stream


def wandering(rng, shape, keep):
    """First-order autoregressions of unit variance."""
    return lfilter([np.sqrt(1 - keep**2)], [1, -keep], rng.standard_normal(shape), axis=0)


def plant(seed, n_rows=2000, n_features=20):
    """Three slow causes, and each sensor's own slow error."""
    rng = np.random.default_rng(seed)
    causes = wandering(rng, (n_rows, 3), 0.99) @ rng.standard_normal((3, n_features))
    own = 0.3 * wandering(rng, (n_rows, n_features), 0.98)
    return causes + own + rng.normal(0, 0.02, own.shape)


def hidden_error(X, seen, rng, first=300):
    hidden = rng.random(X.shape) < 0.2
    filled = ds.RobustTracker().track(np.where(hidden, np.nan, seen)).low_rank
    return np.sqrt(np.mean((filled - X)[first:][hidden[first:]] ** 2))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("gross", [0, 0.05])
def test_gaps_are_filled_better_than_by_peers_or_last_readings_alone(seed, gross):
    X, rng = plant(seed), np.random.default_rng(seed)
    seen = X + (rng.random(X.shape) < gross) * rng.choice([-8, 8], X.shape)
    by_peers, by_last_reading = 0.3, np.sqrt(np.mean(np.diff(X, axis=0) ** 2))
    assert hidden_error(X, seen, rng) < min(0.85 * by_peers, by_last_reading)


@pytest.mark.parametrize("is_smooth", [False, True])
@pytest.mark.parametrize("length", [1, 10])
def test_spikes_and_short_faults_are_marked(is_smooth, length):
    X = plant(0) if is_smooth else make_stream(2000, 20, 3).X
    faults = np.zeros_like(X)
    for column, start in enumerate(range(500, 1900, 200)):
        faults[start : start + length, column] = 4
    sparse = ds.RobustTracker().track(X + faults).sparse
    np.testing.assert_allclose(sparse[faults != 0], 4, atol=1.3)
    assert np.mean(sparse[faults == 0] != 0) < 0.002


@pytest.mark.parametrize("seed", range(3))
def test_a_sunrise_is_followed(seed):
    rng = np.random.default_rng(seed)
    light = np.clip((np.arange(1500) - 600) / 150, 0, 1) ** 2
    X = 500 * light[:, None] * (rng.uniform(0.5, 2, 30) + 0.05 * wandering(rng, (1500, 30), 0.95))
    X += rng.normal(0, 0.1, X.shape)
    result = ds.RobustTracker().track(X)
    assert np.mean(result.sparse[800:] != 0) < 0.01
    assert np.nanmax(result.score) < 1000
    assert hidden_error(X, X, rng, first=600) < 0.03 * 500


def test_a_constant_column_that_moves_scores_high_but_not_absurdly():
    X = make_stream(1500, 10, 2).X
    X[:, 0], X[:, 1] = 0, 230
    X[600, 0], X[800:, 1] = 1, 230 + np.random.default_rng(0).standard_normal(700)
    result = ds.RobustTracker().track(X)
    assert 100 < result.score[600] < 5000
    assert np.nanmax(result.score) < 5000
    assert np.median(result.score[1300:]) < 1.5


def test_no_gap_is_filled_far_outside_what_its_sensor_has_shown():
    X, rng = plant(0, n_features=3), np.random.default_rng(0)
    seen = np.where(rng.random(X.shape) < 0.3, np.nan, X + (rng.random(X.shape) < 0.03) * 50)
    filled = ds.RobustTracker().track(seen).low_rank
    is_wild = np.abs(filled - X.mean(axis=0)) > 2 * np.ptp(X, axis=0)
    assert not is_wild[200:][np.isnan(seen[200:])].any()


def test_very_wide_rows_give_the_same_bits_with_any_threads_and_calls():
    X = make_stream(130, 17000, 2, outlier_cells=0.02, missing=0.05, dtype=np.float32).X
    with threadpool_limits(1):
        alone = ds.RobustTracker().track(X)
    with threadpool_limits(2):
        tracker = ds.RobustTracker()
        parts = [tracker.track(part) for part in np.split(X, [70, 71, 100])]
    for name in "low_rank", "sparse", "score":
        joined = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_array_equal(joined, getattr(alone, name))


@pytest.mark.parametrize("seed", range(30))
def test_narrow_and_noise_free_streams_with_outliers(seed):
    rng = np.random.default_rng(seed)
    n_features = int(rng.choice([4, 6, 8, 12, 20]))
    rank, noise = int(rng.integers(1, n_features // 4 + 1)), float(rng.choice([0, 1e-4, 0.02]))
    troubles = {"outlier_rows": 0.1, "outlier_cells": 0.03, "missing": float(rng.choice([0, 0.2]))}
    stream = make_stream(1000, n_features, rank, noise=noise, **troubles, random_state=seed)
    tracker = ds.RobustTracker().fit(stream.X)
    assert ds.metrics.subspace_error(tracker.components_, stream.basis_at(0)) < 0.002 + 2 * noise
