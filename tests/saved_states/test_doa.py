"""The direction trackers that 0.1.0 saved keep their sources, and carry on."""

import numpy as np
import pytest

import driftspan as ds
from tests.contract.subjects import ARRAY, POSITIONS, snapshots, sound
from tests.doa.signals import off_by
from tests.saved_states.released import released

NARROWBAND = [
    "DirectionTracker",
    "frozen_DirectionTracker",
    "irregular_array",
    "tracked_directions",
]


@pytest.mark.parametrize("name", NARROWBAND)
def test_a_source_is_followed_from_the_first_snapshot(name):
    tracker, rest, expected = released(name)
    array = ds.doa.SensorArray(positions_wavelengths=POSITIONS) if "array" in name else ARRAY
    given = ds.RobustTracker(1, center=False) if "tracked" in name else None
    assert tracker.array == array
    assert repr(tracker) == repr(ds.doa.DirectionTracker(array, 1, tracker=given))
    assert (tracker.n_samples_seen_, tracker.frozen) == (300, name.startswith("frozen"))

    source = np.exp(0.4j * np.pi * np.arange(6))[None]
    assert ds.metrics.subspace_error(tracker.components_, source) < 0.02

    result = tracker.track(rest)
    assert off_by(result.angles_deg, expected).max() < 0.2
    assert (result.n_sources == 1).all()
    # The irregular array does not fit these snapshots, and 0.1.0 too rejected four of them.
    assert result.rejected.sum() <= (4 if "array" in name else 0)


@pytest.mark.parametrize("name", NARROWBAND)
def test_a_planted_interferer_is_rejected(name):
    tracker, Z = released(name)[0], snapshots()[:20]
    Z[3] += 5 * np.exp(-0.6j * np.pi * np.arange(6))
    assert np.flatnonzero(tracker.track(Z).rejected).tolist() == [3]


def test_a_talker_is_followed_from_the_first_frame():
    tracker, rest, expected = released("WidebandTracker")
    fresh = ds.doa.WidebandTracker(ds.doa.CircularArray(4, radius_m=0.03), 8000, 1)
    assert (repr(tracker), tracker.array) == (repr(fresh), fresh.array)
    assert (tracker.n_samples_seen_, tracker.frozen) == (8000, False)
    assert off_by(tracker.overall_deg(), expected[0]).tolist() == pytest.approx([0], abs=1)

    result = tracker.track(rest)
    assert off_by(result.angles_deg, expected).max() < 1
    np.testing.assert_allclose(result.time_s, fresh.track(sound()).time_s[-len(expected) :])
    assert not result.rejected[2:].any()

    opposite = tracker.track(np.tile(np.roll(sound(), 2, axis=1), (3, 1)))
    assert off_by(opposite.angles_deg[-1], expected[0] + 180) < 2
