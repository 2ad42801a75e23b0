"""The sensors that plants have, their modes and seasons, and the events that operators get."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import driftspan as ds
from tests.monitor.plant import NOISE, overlapping, plant


def smooth(noise, rho):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=0)


def kinds(events):
    return [(event.kind, event.sensors[0]) for event in events]


def odd_sensor(kind, rng, cause):
    n = len(cause)
    t, noisy = np.arange(n), cause + NOISE * rng.standard_normal(n)
    match kind:
        case "constant":
            return np.full(n, 0.3) + (t > 1000) * 5e-17
        case "on/off":
            return (t + rng.integers(90)) // 45 % 2
        case "states":
            return np.repeat(rng.integers(0, 4, n), 12)[:n]
        case "count":
            return rng.poisson(rng.choice([0.1, 4]), n)
        case "rain":
            return (rng.random(n) < 0.04) * rng.exponential(1, n).round(1)
        case "totaliser":
            return 1e6 + np.cumsum(10 + noisy)
        case "ramp":
            return 0.01 * t + 0.01 * rng.standard_normal(n)
        case "slow":
            return np.where(t % 60, np.nan, noisy)
        case "angle":
            return (10 * noisy + rng.uniform(-10, 10)) % 360
        case "sentinel":
            return np.where(rng.random(n) < 0.02, rng.choice([-9999, 32767, -999.25]), noisy)


KINDS = ["constant", "on/off", "states", "count", "rain"]
KINDS += ["totaliser", "ramp", "slow", "angle", "sentinel"]


@pytest.mark.parametrize("seed", range(20))
def test_a_fault_among_any_kinds_of_sensor_is_found_and_blamed(seed):
    rng = np.random.default_rng(seed)
    causes = smooth(rng.standard_normal((5000, 2)), rng.choice([0, 0.9]))
    X = causes @ rng.standard_normal((2, 8)) + NOISE * rng.standard_normal((5000, 8))
    X = np.column_stack(
        [X, *(odd_sensor(kind, rng, causes[:, 0]) for kind in rng.choice(KINDS, 5))]
    )
    faulty, start = rng.integers(8), rng.integers(3500, 4900)
    X[start : start + 50, faulty] += rng.choice([-1, 1]) * 15 * NOISE
    result = ds.Monitor().track(X)
    assert overlapping(result.events, start, start + 50)[0].sensors[0] == faulty
    assert result.alarm[start : start + 50].mean() > 0.8
    assert result.alarm[2000:start].mean() < 0.05


@pytest.mark.parametrize("kind", ["totaliser", "ramp", "slow", "angle", "sentinel", "constant"])
def test_a_fault_of_such_a_sensor_is_blamed_on_it(kind):
    X = plant(6000, 6)
    X = np.column_stack([X, odd_sensor(kind, np.random.default_rng(0), X[:, 0])])
    X[5040:5300, 6] += {"angle": 15, "totaliser": -500}.get(kind, 2) * (X[5040:5300, 6] > -900)
    events = overlapping(ds.Monitor().track(X).events, 5040, 5200)
    assert kinds(events) == [("deviation", 6)]


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize(
    ("rho", "daily", "modes"), [(0, 0, 0), (0.9, 0, 0), (0, 2, 0), (0, 0, 4), (0.9, 2, 4)]
)
def test_sound_data_alarms_as_asked_and_has_few_events(rho, daily, modes, trained):
    rng, n = np.random.default_rng(1), 26_000
    X = smooth(rng.standard_normal((n, 3)), rho) @ rng.standard_normal((3, 10))
    X += 0.1 * rng.standard_normal(X.shape)
    X += daily * np.sin(2 * np.pi * np.arange(n)[:, None] / 288 + rng.uniform(0, 6, 10))
    X += (
        modes
        * rng.standard_normal((3, 10))[np.repeat(np.arange(n) % 3, rng.integers(99, 500, n))[:n]]
    )
    table = pd.DataFrame(X, pd.date_range("2024-01-01", periods=n, freq="5min"))
    monitor = ds.Monitor()
    monitor.fit(table[:6000]).freeze() if trained else monitor.track(table[:6000])
    result = monitor.track(table[6000:])
    assert 0.005 <= result.alarm.mean() <= 0.02
    assert len(result.events) <= 2


def test_a_normal_value_at_the_wrong_time_of_day_alarms():
    times = pd.date_range("2024-01-01", periods=3000, freq="10min")
    load = 10 * np.sin(2 * np.pi * np.arange(3000) / 144)[:, None]
    load = load + np.random.default_rng(0).normal(0, 0.3, (3000, 1))
    monitor = ds.Monitor().fit(load[:2880], times=times[:2880])
    assert monitor.decompose(load[2880:], times=times[2880:]).alarm.mean() < 0.1
    assert monitor.decompose(-load[2880:], times=times[2880:]).alarm.mean() > 0.8


def test_one_blip_of_a_standby_pump_is_a_short_event():
    X = np.c_[plant(5000, 6), np.zeros(5000)]
    X[3000, 6] = 1
    result = ds.Monitor().track(X)
    assert kinds(result.events) == [("deviation", 6)]
    assert result.events[0].end < 3020
    assert result.cleaned[3000, 6] == 1


@pytest.mark.parametrize("rows", [slice(50, 80), slice(7, None, 50)])
@pytest.mark.parametrize("code", [-9999, 1e38])
def test_a_sentinel_blinds_nothing_and_is_filled(rows, code):
    truth = plant(4000, 6) + 20
    X = truth.copy()
    X[[*range(1500, 1540), *range(3000, 3040)], 2] += 1
    X[rows, 2] = X[3507, 2] = code
    result = ds.Monitor().track(X)
    assert [event.start for event in result.events] == [1500, 3000]
    assert result.cleaned[3507, 2] == pytest.approx(truth[3507, 2], abs=6 * NOISE)


def test_one_sensors_sentinel_is_every_sensors():
    X = plant(2000, 6) + 20
    X[7::50, 2] = X[1500:1510, 4] = -200
    result = ds.Monitor().track(X)
    assert not result.events
    assert result.filled[1500:1510, 4].min() > 10


def test_a_sentinel_that_was_found_late_is_not_in_the_range_of_the_fills():
    X = plant(3000, 6, rank=1)
    X[:, 2] = np.abs(X[:, 2] + 10)
    X[[300, 301, 400, 401], 2] = -200
    X[2000:, 2] = np.nan
    X[2500:] *= np.linspace(1, 50, 500)[:, None]
    assert ds.Monitor().track(X).filled[2000:, 2].min() >= 0


@pytest.mark.parametrize("seed", range(4))
def test_a_recurring_mode_becomes_normal_and_its_faults_still_show(seed):
    rng, on = np.random.default_rng(seed), (np.arange(8000) - 300) % 600 < 60
    X = np.c_[plant(8000, 6), np.where(on, rng.normal(900, 20, 8000), rng.normal(4, 0.2, 8000))]
    X[7520:7550, 6] -= 300
    result = ds.Monitor().track(X)
    assert kinds(result.events) == [("deviation", 6)] * 6 + [("accepted", 6), ("deviation", 6)]
    assert result.alarm[4000:7000][on[4000:7000]].mean() < 0.2


def test_a_bout_of_faults_is_no_mode_unless_it_goes_on():
    X, starts = plant(24_000), np.arange(20_000, 24_000, 150)
    for start in starts:
        X[start : start + 15, 2] += 3
    events = ds.Monitor().track(X).events
    assert kinds(events) == [("deviation", 2)] * 24 + [("accepted", 2)]


def test_cleaning_leaves_rain_and_counts_alone():
    rng, X = np.random.default_rng(0), plant(3000, 4)
    X = np.column_stack([X, *(odd_sensor(k, rng, X[:, 0]) for k in ("rain", "count", "totaliser"))])
    np.testing.assert_array_equal(ds.Monitor().track(X).cleaned[:, 4:], X[:, 4:])


def test_angles_and_totalisers_are_filled_in_their_own_terms():
    rng, X = np.random.default_rng(0), plant(3000, 4)
    wind = np.cumsum(rng.normal(0, 8, 3000))
    truth = np.c_[X, (wind[:, None] + rng.normal(0, 1, (3000, 2))) % 360, np.cumsum(10 + X[:, 0])]
    X = truth.copy()
    X[2000::3, 4] = X[2500:2503, 6] = np.nan
    filled = ds.Monitor(angles=[4, 5]).track(X).filled
    assert np.abs((filled - truth + 180) % 360 - 180)[2000:, 4].max() < 25
    np.testing.assert_allclose(filled[2500:2503, 6], truth[2500:2503, 6], atol=8)


def test_an_event_names_first_the_sensor_that_went_out_first():
    X = plant(2000)
    X[1500:1600, 7] += 15 * NOISE
    X[1520:1600, [1, 2]] += [100 * NOISE, -60 * NOISE]
    assert [event.sensors for event in ds.Monitor().track(X).events] == [(7, 1, 2)]


def test_an_open_event_shows_from_the_row_that_establishes_it():
    X, monitor = plant(2100), ds.Monitor()
    X[2000:2060, 4] += 4 * NOISE
    monitor.track(X[:2000])
    seen = {row: monitor.update(X[row]).events for row in range(2000, 2100)}
    shown = [row for row, events in seen.items() if events]
    last = seen[shown[-1]][0]
    assert shown == list(range(last.opened, last.closed + 1))
    assert last.start < last.opened
    assert {(seen[row][0].kind, seen[row][0].start) for row in shown} == {("deviation", last.start)}


@pytest.mark.parametrize(("value", "kind"), [(np.nan, "silent"), (None, "stuck")])
def test_sensors_that_fail_together_are_one_event(value, kind):
    X = np.random.default_rng(0).standard_normal((1500, 6))
    X[1000:1200, 1:5] = X[1000, 1:5] if value is None else value
    result = ds.Monitor().track(X)
    assert [(e.kind, e.end, e.sensors) for e in result.events if e.kind in ("stuck", "silent")] == [
        (kind, 1199, (1, 2, 3, 4))
    ]
    assert result.alarm[1040:1200].all() == (kind == "stuck")


@pytest.mark.parametrize(("first", "rows"), [(0, 30_000), (5000, 20_000), (5000, 4000)])
def test_a_slow_drift_is_reported_as_one(first, rows):
    X = plant(first + rows)
    X[first:, 4] += np.linspace(0, 60 * NOISE, rows)
    assert ("drift", 4) in kinds(ds.Monitor().track(X).events)


def test_fit_learns_every_row_and_does_not_freeze():
    X = plant(900)
    X[-150:, 3] += 30 * NOISE
    monitor = ds.Monitor()
    monitor.track(plant(300, 4))
    assert monitor.fit(X) is monitor
    assert (monitor.n_samples_seen_, monitor.frozen, monitor.n_features_in_) == (900, False, 10)
    assert monitor.decompose(X, follows=False).alarm.mean() < 0.02
    with pytest.raises(ds.InputError, match="at least 50 rows; got 20"):
        monitor.fit(X[:20])
    assert monitor.n_samples_seen_ == 900


def test_a_frozen_monitor_says_once_that_its_baseline_is_out_of_date(caplog):
    X = plant(3000)
    monitor = ds.Monitor().fit(X[:1000]).freeze()
    monitor.track(X[1000:2000])
    assert not monitor.baseline_outdated_
    for part in np.split(X[2000:] + np.eye(10)[3], 4):
        monitor.track(part)
    assert monitor.baseline_outdated_
    assert caplog.text.count("out of date") == 1


def test_rows_that_are_left_out_change_no_verdict_and_cuts_do_not_matter():
    X, where = plant(3000), np.arange(3000) % 500 >= 60
    other = np.where(where[:, None], X, 1e3)
    whole, monitor = ds.Monitor().track(X, where=where), ds.Monitor()
    parts = [monitor.track(other[s], where=where[s]) for s in np.split(np.arange(3000), [30, 520])]
    np.testing.assert_array_equal(np.concatenate([part.score for part in parts]), whole.score)
    assert not whole.alarm[~where].any()
    assert not whole.events


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_plant_that_often_stands_still_is_normal_while_it_runs(noise):
    X, rows = plant(10_000) + 10, np.arange(10_000)
    is_off = rows % 1000 < 500
    X[is_off] = noise * np.random.default_rng(1).standard_normal(X[is_off].shape)
    X[9800:9850, 2] += 20 * NOISE
    result = ds.Monitor().track(X)
    assert result.alarm[~is_off & (rows > 6000) & (rows < 9800)].mean() < 0.05
    assert overlapping(result.events, 9800, 9850)[0].sensors[0] == 2


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize(("period", "rest_noise"), [(600, NOISE), (2000, NOISE), (2000, 0)])
def test_a_machine_that_seldom_runs_is_normal_while_it_does(period, rest_noise, trained):
    X, rows = plant(30_000) + 10, np.arange(30_000)
    runs = rows % period >= period - 100
    X[~runs] = rest_noise * np.random.default_rng(1).standard_normal(X[~runs].shape)
    X[-60:-30, 2] += 20 * NOISE
    monitor = ds.Monitor()
    if trained:
        monitor.fit(X[:18_000]).freeze()
    else:
        monitor.track(X[:18_000])
    result = monitor.track(X[18_000:])
    assert result.alarm[:-100][runs[18_000:-100]].mean() < 0.1
    assert [event.sensors[0] for event in result.events] == [2]
    assert result.alarm[-60:-30].all()


@pytest.mark.parametrize("n_empty", [0, 200])
def test_faults_of_a_constant_table_never_lift_its_threshold(n_empty):
    X, starts = np.ones((8000, 6)), np.arange(1000, 7000, 1000)
    X[:n_empty] = np.nan
    for column, start in enumerate(starts):
        X[start : start + 50, column] += 1
    result = ds.Monitor().track(X)
    assert result.alarm[starts].all()
    assert result.threshold[-1] < result.threshold[starts[0]] + 0.1


def test_a_sensor_that_begins_to_report_late_is_soon_judged():
    X = plant(4000)
    X[:3000, 2] = np.nan
    X[3400:3450, 2] += 20 * NOISE
    assert [(e.start, e.sensors) for e in ds.Monitor().track(X).events] == [(3400, (2,))]
