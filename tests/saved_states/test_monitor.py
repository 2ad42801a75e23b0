"""The monitors that 0.1.0 saved keep what they learnt, and carry on."""

import numpy as np
import pandas as pd
import pytest

import driftspan as ds
from tests.contract.subjects import table
from tests.saved_states.released import released

NAMES = ["Monitor", "frozen_Monitor"]
NAMES += [f"{kind}_monitor" for kind in ("wide", "very_wide", "named", "float32")]


@pytest.mark.parametrize("name", NAMES)
def test_options_counters_and_the_open_event_are_kept(name):
    monitor, rest, _ = released(name)
    rank = 2 if name == "wide_monitor" else None
    assert monitor.get_params() == ds.Monitor(n_components=rank).get_params()
    assert (monitor.n_samples_seen_, monitor.position_, monitor.warmup_remaining) == (300, 300, 0)
    assert monitor.frozen == name.startswith("frozen")

    result = monitor.track(rest)
    assert result.ready.all()
    assert result.filled.dtype == rest.dtype
    event = max(result.events, key=lambda event: event.severity)
    # 0.1.0 had no event open for the widest table, whose spikes had lifted its threshold.
    assert event.start in (range(300, 305) if name == "very_wide_monitor" else [295])
    assert (event.end, event.ongoing) == (329, True)
    assert event.sensors[0] == ("s3" if name == "named_monitor" else 3)


@pytest.mark.parametrize("name", NAMES)
def test_sound_rows_are_quiet_and_a_planted_fault_is_found(name):
    monitor = released(name)[0]
    X = ds.datasets.make_stream(330, monitor.n_features_in_, 2).X[:100]
    X[80:, 5] += 1
    result = monitor.track(X)
    assert result.alarm[10:80].mean() < 0.05
    assert result.alarm[84:].all()
    assert result.blame[80:].sum(axis=0).argmax() == 5
    assert np.median(np.abs(result.residual[10:80])) < 0.02


def test_column_names_are_kept():
    monitor, rest, _ = released("named_monitor")
    assert list(monitor.feature_names_in_) == [f"s{n}" for n in range(8)]
    with pytest.raises(ds.InputError, match="learnt 's0'"):
        monitor.track(pd.DataFrame(rest).add_prefix("t"))


@pytest.mark.parametrize(("name", "seen"), [("warming_monitor", 60), ("unused_monitor", 0)])
def test_a_warm_up_goes_on(name, seen):
    monitor, X = released(name)[0], table()
    assert monitor.n_samples_seen_ == seen
    result, fresh = monitor.track(X[seen:]), ds.Monitor().track(X)
    np.testing.assert_array_equal(result.score, fresh.score[seen:])
    assert result.events == fresh.events
