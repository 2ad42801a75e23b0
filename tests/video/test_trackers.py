"""Trackers as the background model."""

import numpy as np
import pytest

import driftspan as ds
from driftspan.jobs.track import TrackerChoice
from driftspan.video import BackgroundSubtractor
from tests.video.scenes import masks_of, read_clip, square, visit, write_clip


@pytest.mark.parametrize("method", ["robust", "l1", "grasta", "reprocs", "omogmf"])
def test_a_tracker_finds_the_object_and_resumes(tmp_path, method):
    frames = visit(240, range(225, 240), 32, 32)
    subtractor = BackgroundSubtractor(TrackerChoice(method).tracker_class()(1))
    masks_of(subtractor, frames[:230])
    ds.save(subtractor, tmp_path / "state")
    masks = masks_of(subtractor, frames[230:])
    assert np.array_equal(masks_of(ds.load(tmp_path / "state"), frames[230:]), masks)
    truth = np.zeros((32, 32), bool)
    truth[square(239, 10)] = True
    assert ((masks[-1] > 0) == truth).mean() > 0.95
    assert np.median(subtractor.foreground_[truth]) > 5 * np.median(subtractor.foreground_[~truth])
    assert subtractor.tracker.n_samples_seen_ == 240
    assert subtractor.freeze().apply(frames[-1]).any()
    assert subtractor.tracker.n_samples_seen_ == 240


def test_the_grey_foreground_is_the_trackers_residual():
    frames = np.array(visit(height=32, width=32))[..., 1]
    subtractor = BackgroundSubtractor(ds.L1Tracker(1, window=8))
    masks_of(subtractor, frames[:40])
    low_rank = ds.L1Tracker(1, window=8).track(frames[:40].reshape(40, -1) / 255).low_rank[-1]
    expected = np.abs(frames[39] - 255 * low_rank.reshape(32, 32))
    assert np.allclose(subtractor.foreground_, expected, atol=1e-3)


def test_the_command_takes_a_method(cli):
    frames = visit(80, range(60, 70))
    cli("video", write_clip("a.mkv", frames), "-o", "out", "--method", "l1", "--no-report")
    expected = masks_of(BackgroundSubtractor(ds.L1Tracker(1)), frames)
    assert expected.any()
    assert np.array_equal(read_clip("out/masks.mkv")[0], expected)
