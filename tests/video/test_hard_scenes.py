"""Small, dim and deep things, and weather."""

import cv2
import numpy as np
import pytest

import driftspan as ds
from driftspan.video import BackgroundSubtractor
from tests.video.scenes import film, masks_of, square, texture
from tests.video.test_subtractor import events_of


def with_rain(frames, n_streaks=12):
    rng = np.random.default_rng(2)
    for frame in frames:
        rain = np.zeros_like(frame)
        for x, y in rng.integers(0, frame.shape[::-1], (n_streaks, 2)).tolist():
            cv2.line(rain, (x, y), (x + 3, y + 14), 70)
        yield cv2.add(frame, rain)


def test_a_small_object_is_found_in_large_cells():
    def edit(t, image):
        if t >= 30:
            image[50:57, 2 * t : 2 * t + 7] = 5

    masks = masks_of(BackgroundSubtractor(cell_px=4), film(np.full((96, 160), 130.0), 60, edit))
    assert masks[30:].any(axis=(1, 2)).mean() > 0.9
    assert not masks[:30].any()


@pytest.mark.parametrize("side", [1, 2, 3, 5])
def test_the_least_area_is_honoured_in_a_large_frame(side):
    subtractor = BackgroundSubtractor(min_area_px=side * side)
    frame = np.full((720, 1280), 60, np.uint8)
    subtractor.apply(frame)
    frame[301 : 301 + side, 501 : 501 + side] = 250
    subtractor.apply(frame)
    assert subtractor.centres_.tolist() == [pytest.approx([501 + side / 2, 301 + side / 2], abs=1)]


def test_a_saved_model_keeps_its_cells_when_the_least_area_changes():
    frames, subtractor = film(texture(200, 200), 30), BackgroundSubtractor()
    masks_of(subtractor, frames)
    assert not subtractor.set_params(min_area_px=4).apply(frames[0]).any()
    assert subtractor.ready_


@pytest.mark.parametrize("rains", [False, True])
def test_an_object_of_three_deviations_is_found_at_night_and_nothing_else(rains):
    def edit(t, image):
        if t >= 150:
            image[square(t, 20, 30, 128)] = 15

    frames = film(0.15 * texture(96, 128) + 15, 190, edit, noise=4.5)
    frames = list(with_rain(frames)) if rains else frames
    masks = masks_of(BackgroundSubtractor(), frames) > 0
    assert np.mean([masks[t][square(t, 20, 30, 128)].mean() for t in range(150, 190)]) > 0.6
    assert [event.start_frame for event in events_of(frames)] == [pytest.approx(150, abs=2)]


@pytest.mark.parametrize("cell_px", [1, 2, 4])
def test_rain_by_day_is_no_event(cell_px):
    frames = film(texture(80 * cell_px, 100 * cell_px), 150)
    assert events_of(with_rain(frames, 10 * cell_px**2), cell_px=cell_px) == []


def test_sensitivity_sets_the_contrast_that_is_needed():
    def edit(t, image):
        if t >= 40:
            image[square(t, 10)] = 120

    frames = film(0.2 * texture() + 80, 50, edit)
    found = [masks_of(BackgroundSubtractor(sensitivity=s), frames)[40:] for s in (0.5, 2)]
    assert not found[0].any()
    assert found[1][-1][square(49, 10)].mean() > 200


@pytest.mark.parametrize("warmth", [-60, 60])
@pytest.mark.parametrize("cell_px", [1, 3])
def test_sixteen_bit_frames_keep_their_depth_through_a_save(tmp_path, warmth, cell_px):
    rng, scene = np.random.default_rng(0), 30_000 + 2 * texture(50, 64)
    frames = (scene + rng.normal(0, 3, (45, 50, 64))).astype(np.int32)
    frames[40:, 12:30, 12:30] += warmth
    frames, subtractor = frames.astype(np.uint16), BackgroundSubtractor(cell_px=cell_px)
    assert not masks_of(subtractor, frames[:40]).any()
    ds.save(subtractor, tmp_path / "state")
    for model in ds.load(tmp_path / "state"), subtractor.set_params(absorb_after_s=9):
        model.apply(frames[40])
        assert model.boxes_.tolist() == [[12, 12, 18, 18]]
        assert model.foreground_[15:27, 15:27].mean() == pytest.approx(60, abs=3)
    with pytest.raises(ds.InputError, match="uint8, and the model was built on frames of uint16"):
        subtractor.apply(frames[0].astype(np.uint8))


@pytest.mark.parametrize("start", ["white", "fade"])
def test_a_deep_video_that_begins_blank_is_not_blind_for_good(start):
    rng = np.random.default_rng(0)
    scene = rng.integers(60, 140, (12, 16, 3)).repeat(4, axis=0).repeat(4, axis=1)
    frames = scene + rng.normal(0, 2, (120, *scene.shape))
    frames[-1, 12:30, 12:30] = 250
    if start == "white":
        frames[:4] = 255
    else:
        frames[:50] *= np.linspace(0, 1, 50)[:, None, None, None]
    subtractor = BackgroundSubtractor()
    masks_of(subtractor, (256 * frames).astype(np.uint16))
    assert subtractor.boxes_.tolist() == [[12, 12, 18, 18]]
