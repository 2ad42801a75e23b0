"""The streaming contract: cuts, saving, freezing, causality and input."""

import numpy as np
import pandas as pd
import pytest

import driftspan as ds
from tests.monitor.plant import eventful, plant

FIELDS = ("score", "threshold", "alarm", "distance_off", "blame", "expected", "filled", "cleaned")

both_widths = pytest.mark.parametrize("width", [10, 140])


def assert_same(parts, whole, stack=np.concatenate):
    for name in FIELDS:
        joined = stack([getattr(part, name) for part in parts])
        np.testing.assert_array_equal(joined, getattr(whole, name), err_msg=name)
    ended = [event for part in parts[:-1] for event in part.events if not event.ongoing]
    assert ended + parts[-1].events == whole.events


def saved_bytes(monitor, path):
    ds.save(monitor, path)
    return path.read_bytes()


@both_widths
def test_how_the_stream_is_cut_changes_nothing(width):
    X = eventful(width)
    whole = ds.Monitor().track(X)
    assert {event.kind for event in whole.events} == {"deviation", "stuck", "accepted"}
    monitor = ds.Monitor()
    assert_same([monitor.track(part) for part in np.split(X, [0, 1, 3, 100, 101, 440, 500])], whole)
    monitor = ds.Monitor()
    assert_same([monitor.update(row) for row in X], whole, np.array)


def test_cuts_change_nothing_once_rows_are_sampled():
    X, monitor = plant(7000), ds.Monitor()
    assert_same([monitor.track(part) for part in np.array_split(X, 61)], ds.Monitor().track(X))


@both_widths
@pytest.mark.parametrize("cut", [3, 50, 460, 530])
def test_a_saved_monitor_continues_exactly(width, cut, tmp_path):
    X, monitor = eventful(width), ds.Monitor()
    first = monitor.track(X[:cut])
    ds.save(monitor, tmp_path / "state")
    assert_same([first, ds.load(tmp_path / "state").track(X[cut:])], ds.Monitor().track(X))


def test_an_open_event_keeps_its_start_across_calls():
    X, monitor = plant(1200), ds.Monitor()
    X[1000:1100, 2] += 3
    times = [f"t{row}" for row in range(1200)]
    opened = monitor.track(X[:1050], times=times[:1050]).events[-1]
    closed = monitor.track(X[1050:], times=times[1050:]).events[0]
    assert (opened.ongoing, opened.end, closed.ongoing) == (True, 1049, False)
    assert closed.start_time == opened.start_time == f"t{opened.start}"
    assert closed.end >= 1099


@both_widths
@pytest.mark.parametrize("n_rows", [1, 60, 700])
def test_decompose_changes_nothing(width, n_rows, tmp_path):
    X, monitor = eventful(width), ds.Monitor()
    monitor.track(X[:n_rows])
    before = saved_bytes(monitor, tmp_path / "state")
    assert_same([monitor.decompose(X)], monitor.decompose(X))
    assert monitor.decompose(X, follows=False).ready.all()
    assert saved_bytes(monitor, tmp_path / "state") == before


@both_widths
def test_a_frozen_monitor_never_accepts_a_change(width):
    X, monitor = plant(4000, width), ds.Monitor(accept_after=100)
    monitor.track(X[:1500])
    before = monitor.decompose(X[1500:2000], follows=False)
    X[2000:, 1] += 1
    judged = monitor.decompose(X[2000:])
    monitor.freeze()
    frozen = [monitor.track(part) for part in np.array_split(X[2000:], 7)]
    assert_same(frozen, judged)
    assert judged.alarm.all()
    after = monitor.decompose(X[1500:2000], follows=False)
    np.testing.assert_array_equal(after.score, before.score)
    assert monitor.unfreeze().track(X[2000:]).alarm[500:].mean() < 0.1


def test_results_never_depend_on_later_rows():
    X = eventful()
    early, whole = ds.Monitor().track(X[:500]), ds.Monitor().track(X)
    for name in FIELDS:
        np.testing.assert_array_equal(getattr(early, name), getattr(whole, name)[:500])


def test_the_state_does_not_grow(tmp_path):
    monitor, X = ds.Monitor(1e-6), plant(50_000)
    monitor.track(X[:5000])
    small = len(saved_bytes(monitor, tmp_path / "state"))
    monitor.track(X[5000:])
    assert len(saved_bytes(monitor, tmp_path / "state")) < 1.01 * small


def test_the_input_keeps_its_type_labels_and_values():
    table = pd.DataFrame(plant(300, 3).astype(np.float32), columns=list("abc"))
    table.index += 1000
    copy, monitor = table.copy(), ds.Monitor()
    result = monitor.track(table[:-1])
    pd.testing.assert_frame_equal(result.filled, table[:-1])
    pd.testing.assert_series_equal(monitor.update(table.iloc[-1]).filled, table.iloc[-1])
    pd.testing.assert_frame_equal(table, copy)
    assert monitor.update(table.to_numpy()[0]).cleaned.dtype == np.float32


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.ones((2, 4)), "expecting 3 features"),
        (np.ones((2, 3), complex), "Complex data"),
        (pd.DataFrame(np.ones((2, 3)), columns=list("acb")), "Column 1 is named 'c'"),
        ([["a", "b", "c"]], "Expected numbers"),
    ],
)
def test_a_refused_call_leaves_the_monitor_alone(bad, message, tmp_path):
    monitor = ds.Monitor()
    monitor.track(pd.DataFrame(plant(200, 3), columns=list("abc")))
    before = saved_bytes(monitor, tmp_path / "state")
    with pytest.raises(ds.InputError, match=message):
        monitor.track(bad)
    assert saved_bytes(monitor, tmp_path / "state") == before


@pytest.mark.parametrize(
    "option",
    [{"false_alarm_rate": 0}, {"false_alarm_rate": 1}, {"accept_after": 0}, {"n_components": 0}],
)
def test_bad_options_are_refused_by_name(option):
    with pytest.raises(ds.InputError, match=next(iter(option))):
        ds.Monitor(**option)


def test_a_row_is_taken_by_name():
    table = pd.DataFrame(plant(300, 4), columns=list("abcd"))
    monitor, row = ds.Monitor().fit(table), table.iloc[0]
    assert monitor.update(row[::-1]).filled.equals(row)
    filled = monitor.update({"d": row["d"], "b": row["b"], "a": row["a"]}).filled
    assert filled[0] == row["a"]
    assert np.isfinite(filled[2])


def test_decompose_erases_no_sentinel_from_the_memory():
    X, monitor = plant(2952), ds.Monitor()
    X[[2900, 2950], 1] = -9999
    monitor.track(X)
    before = monitor._summary()["rows"]
    monitor.decompose(X[:3])
    assert np.array_equal(monitor._summary()["rows"], before, equal_nan=True)


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_gap_in_the_times_is_told_in_their_zone(is_rebuilt):
    X, monitor = plant(1000), ds.Monitor()
    minutes = pd.date_range("2024-01-01", periods=2000, freq="min", tz="Asia/Tokyo")
    times = [str(time) for time in minutes.delete(slice(900, 1900))]
    times[800] = "unreadable"
    monitor.track(X[:800], times=times[:800])
    if is_rebuilt:
        monitor.set_params(n_components=2)
    (event,) = monitor.track(X[800:], times=times[800:]).events
    assert (event.kind, event.start_time, event.end_time) == ("silent", times[899], times[900])
