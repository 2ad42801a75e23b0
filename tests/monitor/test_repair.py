"""Filled gaps and cleaned spikes."""

import numpy as np
import pandas as pd
import pytest

import driftspan as ds
from tests.monitor.plant import NOISE, plant, with_gaps


@pytest.mark.parametrize("width", [10, 200])
def test_gaps_are_filled_near_the_noise_level(width):
    truth = plant(1500, width)
    X = with_gaps(truth, 0.3)
    X[700], X[710, 1:], X[900:1000, 2] = np.nan, np.nan, np.nan
    result = ds.Monitor().track(X)
    gaps = np.isnan(X)
    np.testing.assert_array_equal(result.filled[~gaps], X[~gaps])
    assert np.isfinite(result.filled[100:]).all()
    assert np.isfinite(result.score[100:]).all()
    assert not result.alarm[700]
    error = np.abs(result.filled - truth)
    assert np.median(error[300:][gaps[300:]]) < 1.5 * NOISE
    assert np.median(error[900:1000, 2]) < 2 * NOISE


def test_a_lone_wandering_sensor_is_filled_from_its_own_past():
    truth = np.random.default_rng(0).standard_normal((3000, 3)).cumsum(axis=0)
    X = with_gaps(truth)
    ours, forward = ds.Monitor().track(X).filled, pd.DataFrame(X).ffill().to_numpy()
    assert np.abs(ours - truth)[100:].mean() < 1.05 * np.abs(forward - truth)[100:].mean()


def test_the_first_gap_after_a_long_complete_stretch_is_filled_well():
    truth = plant(8000)
    X = truth.copy()
    X[7500:7550, 1] = np.nan
    assert np.abs(ds.Monitor().track(X).filled - truth)[7500:7550, 1].mean() < 2 * NOISE


def test_the_fills_of_a_sensor_that_is_gone_for_good_do_not_drift_away():
    errors = []
    for seed in range(3):
        truth = plant(10_000, seed=seed)
        truth += 0.01 * np.random.default_rng(seed).standard_normal(truth.shape).cumsum(axis=0)
        X = truth.copy()
        X[1200:, 1] = np.nan
        result = ds.Monitor().track(X)
        errors.append(
            [np.abs(e - truth)[3000:, 1].mean() for e in (result.filled, result.expected)]
        )
    filled, expected = np.transpose(errors)
    assert (filled < 1.1 * expected).all()


@pytest.mark.parametrize("width", [10, 200])
def test_a_sensor_that_reports_late_joins_quietly(width):
    truth = plant(3500, width)
    X = truth.copy()
    X[:600, 0] = X[3200:3250, 0] = np.nan
    X[3400:3410, 0] += 100 * NOISE
    result = ds.Monitor().track(X)
    assert np.isnan(result.filled[:600, 0]).all()
    assert result.alarm[600:3000].mean() < 0.04
    assert np.abs(result.filled - truth)[3200:3250, 0].mean() < 3 * NOISE
    assert result.alarm[3401:3410].all()


@pytest.mark.parametrize("width", [10, 200])
def test_spikes_are_cleaned_and_little_else(width):
    truth = plant(3000, width)
    X, spikes = truth.copy(), (np.arange(500, 3000, 250), np.arange(10))
    X[spikes] += 30 * NOISE
    result = ds.Monitor().track(X)
    assert np.abs(result.cleaned - truth)[spikes].max() < 6 * NOISE
    assert (result.cleaned != X).sum() < 10 + 0.002 * X.size
    np.testing.assert_array_equal(result.filled, X)


def test_a_step_is_not_cleaned_away():
    X = np.random.default_rng(0).standard_normal((1500, 4))
    X[1000:, 2] += 50
    np.testing.assert_array_equal(ds.Monitor().track(X).cleaned[1010:1100, 2], X[1010:1100, 2])


def test_the_warm_up_is_filled_forward():
    filled = ds.Monitor().track([[np.nan, 1], [2, np.nan], [np.inf, 3]]).filled
    np.testing.assert_array_equal(filled, [[np.nan, 1], [2, 1], [2, 3]])
