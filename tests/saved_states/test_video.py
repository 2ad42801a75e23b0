"""The subtractors and event finders that 0.1.0 saved carry on."""

import numpy as np
import pytest

import driftspan as ds
from tests.contract.subjects import frames, watch
from tests.saved_states.released import released


@pytest.mark.parametrize(
    "name", ["BackgroundSubtractor", "frozen_BackgroundSubtractor", "tracked_background"]
)
def test_a_subtractor_goes_on_finding_its_object(name):
    subtractor, rest, expected = released(name)
    assert (subtractor.n_frames_seen_, subtractor.ready_) == (54, True)
    assert subtractor.frozen == name.startswith("frozen")
    assert (subtractor.tracker is None) == (name != "tracked_background")
    if subtractor.tracker is None:
        assert np.abs(subtractor.background_ - frames()[0].astype(int)).mean() < 3
    # A tracker leaves a faint trail, of which any share may show.
    tolerance = 0.03 if subtractor.tracker is None else 0.06
    np.testing.assert_allclose(watch(subtractor, rest), expected, atol=tolerance)
    assert not subtractor.scene_changed_
    assert subtractor.tracker is not None or not subtractor.apply(frames()[0]).any()


def test_a_warm_up_goes_on():
    subtractor, clip = released("warming_background")[0], frames()
    assert (subtractor.n_frames_seen_, subtractor.ready_) == (3, False)
    covered = watch(subtractor, clip[3:35])
    assert not covered[:27].any()
    assert subtractor.boxes_.tolist() == [[4, 8, 8, 8]]


def test_an_open_event_stays_open():
    finder = released("EventFinder")[0]
    assert finder.gap_s == 10
    (event,) = finder.finish()
    assert isinstance(event, ds.video.Event)
    assert (event.kind, event.start_frame, event.end_frame) == ("motion", 84, 98)
