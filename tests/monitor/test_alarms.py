"""Scores, thresholds, blame and events."""

import numpy as np
import pandas as pd
import pytest

import driftspan as ds
from tests.monitor.plant import NOISE, overlapping, plant, with_gaps

both_widths = pytest.mark.parametrize("width", [10, 200])


@pytest.mark.parametrize("width", [1, 3, 38, 100, 200])
def test_clean_data_alarms_at_the_requested_rate(width):
    result = ds.Monitor(0.01).track(plant(8000, width))
    assert 0.005 <= result.alarm[result.ready].mean() <= 0.02


def test_gaps_leave_the_false_alarm_rate_alone():
    result = ds.Monitor(0.01).track(with_gaps(plant(8000, 20)))
    assert 0.005 <= result.alarm[result.ready].mean() <= 0.02


@both_widths
def test_a_low_rate_gives_few_alarms_and_still_finds_spikes(width):
    X = plant(5000, width)
    assert ds.Monitor(1e-3).track(X).alarm.sum() <= 20
    rows = np.array([700, 1500, 2500, 3500, 4500])
    X[rows, np.arange(5)] += 10 * NOISE
    assert ds.Monitor(1e-3).track(X).alarm[rows].all()


def test_the_rate_can_change_without_refitting():
    X, monitor = plant(8000), ds.Monitor(0.01)
    monitor.track(X[:5000])
    before = monitor.decompose(X[5000:])
    monitor.false_alarm_rate = 0.1
    after = monitor.decompose(X[5000:])
    np.testing.assert_array_equal(after.score, before.score)
    assert before.alarm.mean() < 0.03
    assert 0.04 < after.alarm.mean() < 0.15


def test_blame_names_the_sensor_with_its_time_and_values():
    names = [f"sensor {letter}" for letter in "abcdefghijkl"]
    times = pd.date_range("2024-01-01", periods=2000, freq="min")
    clean = pd.DataFrame(plant(2000, 12), times, names)
    table = clean.copy()
    table.iloc[1500, 4] += 8 * NOISE
    result = ds.Monitor().track(table)
    blame = result.blame.loc[times[1500]]
    assert blame.idxmax() == "sensor e"
    assert blame.drop("sensor e").max() < 3**2
    assert result.residual.iloc[1500, 4] == pytest.approx(8 * NOISE, abs=3 * NOISE)
    event = overlapping(result.events, 1500, 1501)[0]
    assert (event.sensors, event.peak_time) == (("sensor e",), str(times[1500]))
    assert event.seen[0] == table.iloc[1500, 4]
    assert event.expected[0] == pytest.approx(clean.iloc[1500, 4], abs=3 * NOISE)


@both_widths
def test_huge_faults_do_not_smear_onto_their_neighbours(width):
    X = plant(2000, width)
    X[1500:1530, [1, 6]] += [400 * NOISE, -30 * NOISE]
    result = ds.Monitor().track(X)
    assert overlapping(result.events, 1500, 1530)[0].sensors == (1, 6)
    assert result.alarm[1570:1670].mean() < 0.1


@both_widths
def test_rows_off_and_along_the_subspace_each_show_in_their_own_distance(width):
    rng = np.random.default_rng(0)
    line = rng.choice([-1.0, 1.0], width)
    X = np.outer(rng.standard_normal(1500), line) + NOISE * rng.standard_normal((1500, width))
    X[1000], X[1300] = line * np.resize([0.5, -0.5], width), 100 * line
    result = ds.Monitor().track(X)
    assert result.alarm[[1000, 1300]].all()
    assert result.distance_off[1000] > 5
    assert result.distance_in[1000] < 2
    assert result.distance_in[1300] > 30
    assert result.distance_off[1300] < result.distance_in[1300] / 10


@both_widths
def test_a_fault_is_flagged_throughout_and_the_warm_up_never(width):
    X = plant(2000, width)
    X[50] += 100
    X[1200:1220, 3] += 10 * NOISE
    result = ds.Monitor().track(X)
    assert result.alarm[1200:1220].all()
    np.testing.assert_array_equal(result.ready, np.arange(2000) >= 100)
    assert np.isnan(result.score[:100]).all()
    assert not result.alarm[:100].any()


@both_widths
@pytest.mark.parametrize("size", [10, 1000])
def test_a_lasting_change_clears_on_time_and_blinds_nothing(width, size):
    X = plant(4500, width)
    X[2000:, 3] += size * NOISE
    X[4000:4020, 3] += 12 * NOISE
    alarm = ds.Monitor(accept_after=400).track(X).alarm
    assert alarm[2003:2395].all()
    assert alarm[2420:4000].mean() < 0.05
    assert alarm[4002:4020].all()


def test_a_lasting_change_of_spread_clears_too():
    X = plant(5000)
    X[2000:, 3] += 20 * NOISE * np.random.default_rng(5).standard_normal(3000)
    alarm = ds.Monitor(accept_after=300).track(X).alarm
    assert alarm[2000:2100].mean() > 0.8
    assert alarm[3500:].mean() < 0.06


def test_the_end_of_an_accepted_fault_is_no_new_fault():
    X = plant(4000)
    X[2000:2600, 3] += 30 * NOISE
    assert ds.Monitor(accept_after=300).track(X).alarm[2600:2900].mean() < 0.1


@pytest.mark.parametrize("width", [10, 100, 200])
def test_a_fault_that_returns_alarms_again(width):
    X, visits = plant(6000, width), (2000, 3000, 5000)
    for start in visits:
        X[start : start + 300, 2] += 8 * NOISE
    result = ds.Monitor().track(X)
    for start in visits:
        assert result.alarm[start : start + 300].mean() > 0.9
        assert overlapping(result.events, start, start + 300)[0].sensors[0] == 2


@both_widths
def test_a_stuck_sensor_is_an_event_each_time(width):
    X = plant(3000, width)
    X[:, 7] = np.random.default_rng(3).standard_normal(3000)
    for start in (1000, 2000):
        X[start : start + 300, 7] = 0.1
    result = ds.Monitor().track(X)
    stuck = [event for event in result.events if event.kind == "stuck"]
    assert [(event.sensors, event.end) for event in stuck] == [((7,), 1299), ((7,), 2299)]
    assert result.alarm[1050:1300].all()
    assert (result.blame[1050:1300].argmax(axis=1) == 7).all()
    np.testing.assert_array_equal(result.filled, X)


def test_a_sensor_that_rests_by_habit_is_not_stuck():
    X = plant(4000)
    X[:, 0] = np.repeat(np.random.default_rng(0).integers(0, 50, 40), 100)
    assert all(event.kind != "stuck" for event in ds.Monitor().track(X).events)


@both_widths
def test_constant_and_duplicated_columns(width):
    X = plant(1500, width)
    X[:, 1], X[:20] = X[:, 2], 0
    X[:, 0] = 7
    X[1200:1210, 0] = 8
    result = ds.Monitor().track(X)
    assert np.isfinite(result.score[100:]).all()
    assert np.isfinite(result.blame[100:]).all()
    assert result.alarm[1200:1210].all()
    assert result.blame[1200].argmax() == 0


def test_a_table_that_never_moves_never_alarms():
    result = ds.Monitor().track(np.ones((1000, 4)))
    assert np.isfinite(result.score[100:]).all()
    assert not result.alarm.any()


@both_widths
@pytest.mark.parametrize("glitch", [1e9, 1e140, 1e300, -np.inf])
def test_an_absurd_reading_alarms_and_harms_nothing(width, glitch):
    X = plant(2500, width)
    truth = X[1000, 4]
    X[[30, 1000], 4] = glitch
    X[2000:2010, 4] += 12 * NOISE
    result = ds.Monitor().track(X)
    assert overlapping(result.events, 1000, 1001)[0].sensors[0] == 4
    assert result.cleaned[1000, 4] == pytest.approx(truth, abs=6 * NOISE)
    assert np.isfinite(result.score[100:]).all()
    assert result.alarm[1060:2000].mean() < 0.04
    assert result.alarm[2001:2010].all()


@both_widths
def test_units_change_nothing(width):
    X = with_gaps(plant(1200, width), 0.05)
    X[800:830, 1] += 1
    scale = 10.0 ** np.linspace(-9, 9, width)
    plain, scaled = ds.Monitor().track(X), ds.Monitor().track((X + 100) * scale)
    assert np.nanmedian(np.abs(scaled.score - plain.score)) < 0.01
    assert (scaled.alarm != plain.alarm).mean() < 0.01


def test_a_season_of_few_days_does_not_take_in_their_chance_wander():
    minutes, n_events = np.arange(5 * 1440), 0
    load = 0.7 + 0.15 * np.sin(2 * np.pi * minutes / 1440) + 0.05 * np.sin(minutes / 37)
    for seed in range(3):
        X = np.random.default_rng(seed).normal(load[:, None], 0.003, (len(load), 5))
        events = ds.Monitor().track(X, times=np.datetime64("2026-03-02T00:00") + minutes).events
        n_events += sum(event.start > 2 * 1440 for event in events)
    assert n_events <= 3
