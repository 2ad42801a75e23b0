import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

import driftspan as ds
from driftspan.video import BackgroundSubtractor, EventFinder
from tests.video.scenes import film, masks_of, square, texture, visit


def events_of(frames, **options):
    subtractor, finder, events = BackgroundSubtractor(**options), EventFinder(), []
    for t, frame in enumerate(frames):
        events += finder.update(subtractor, subtractor.apply(frame), t, t / 25)
    return events + finder.finish()


def rough_texture(height=32, width=32):
    return np.random.default_rng(3).uniform(50, 150, (height, width))


@pytest.mark.parametrize("scene", [texture(), rough_texture(), texture(colour=True)])
@pytest.mark.parametrize("ramp", [1, 10])
@pytest.mark.parametrize("shade", [10, 255])
def test_a_change_of_light_is_not_motion_and_hides_nothing(scene, ramp, shade):
    def edit(t, image):
        image[square(t)] = shade
        image *= 1 + 0.6 * np.clip((t - 49) / ramp, 0, 1)

    frames = film(scene, 90, edit)
    for t, mask in enumerate(masks_of(BackgroundSubtractor(), frames)[30:], 30):
        assert (mask[square(t)] > 0).mean() > 0.7, t
        mask[square(t)] = 0
        assert (mask > 0).mean() < 0.02, t
    assert sorted(event.kind for event in events_of(frames)) == ["lighting_change", "motion"]


def test_a_lamp_that_lights_one_side_is_learnt():
    lamp = np.exp(-((np.arange(96) / 40) ** 2))[:, None] * [0.3, 0.6, 0.8]

    def edit(t, image):
        image *= 1 + lamp * (t // 40 % 2)

    masks = masks_of(BackgroundSubtractor(), film(texture(64, 96, colour=True), 200, edit))
    assert (masks > 0).mean() < 0.005


def test_a_switch_to_infrared_is_soon_absorbed():
    scene = np.dstack([texture(64, 96, seed=seed) for seed in range(3)])

    def edit(t, image):
        if t >= 50:
            image[:] = 1.3 * image.mean(axis=2, keepdims=True)
        image[square(t, 10, 20, 96)] = 255

    for t, mask in enumerate(masks_of(BackgroundSubtractor(), film(scene, 110, edit))[90:], 90):
        assert (mask[square(t, 10, 20, 96)] > 0).mean() > 0.9
        assert (mask > 0).sum() < 200


@pytest.mark.parametrize("cell_px", [1, 3])
def test_ignored_pixels_have_no_effect(cell_px):
    def steady(t, image):
        image[square(t, 5 if t < 60 else 9)] = 250

    def flickering(t, image):
        steady(t, image)
        image[:4, :12] = 255 * (t * t % 3 == 0)

    ignore = np.zeros((32, 32), np.uint8)
    ignore[:4, :12] = 255
    polygons = [[(0, 0), (12, 0), (12, 4), (0, 4)]]
    plain, by_image, by_polygon = (
        masks_of(BackgroundSubtractor(ignore=region, cell_px=cell_px), film(texture(), 70, edit))
        for region, edit in [(ignore, steady), (ignore, flickering), (polygons, flickering)]
    )
    assert plain[-1].any()
    assert np.array_equal(by_image, plain)
    assert np.array_equal(by_polygon, plain)


def test_unusable_ignore_masks_are_refused():
    frame = np.zeros((32, 48), np.uint8)
    with pytest.raises(ds.InputError, match=r"mask is 20x10 and the frame is 48x32"):
        BackgroundSubtractor(ignore=np.zeros((10, 20))).apply(frame)
    with pytest.raises(ds.InputError, match="covers the whole frame"):
        BackgroundSubtractor(ignore=frame + 1).apply(frame)
    with pytest.raises(ds.InputError, match="at least three"):
        BackgroundSubtractor(ignore=[[(0, 0), (4, 4)]])


@pytest.mark.parametrize("cell_px", [1, 2, 4])
def test_salt_noise_makes_no_events(cell_px):
    rng = np.random.default_rng(0)

    def edit(t, image):
        image[rng.random(image.shape) < 0.01] = 255

    assert events_of(film(texture(96, 128), 120, edit), cell_px=cell_px) == []


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("cell_px", [1, 2])
def test_a_shadow_is_background(colour, cell_px):
    def edit(t, image):
        if t >= 40:
            image[square(t, 21, 9, 64)] *= 0.7

    frames = film(texture(48, 64, colour), 70, edit)
    assert not masks_of(BackgroundSubtractor(cell_px=cell_px), frames).any()


@pytest.mark.parametrize("scene", [texture(48, 80), rough_texture(48, 80)])
def test_a_pan_is_one_scene_change_and_then_objects_are_found_again(scene):
    def edit(t, image):
        if t >= 50:
            image[:] = np.roll(image, 10, axis=1)
        if t >= 90:
            image[square(t, 8)] = 250

    change, motion = events_of(film(scene, 100, edit))
    assert (change.kind, motion.kind, motion.start_frame) == ("scene_change", "motion", 90)
    assert 50 <= change.start_frame < 55


def test_a_video_that_starts_black_recovers():
    frames = [np.zeros((48, 64, 3), np.uint8)] * 30 + visit()
    assert [(e.kind, e.end_frame) for e in events_of(frames)][-1] == ("motion", 79)
    assert sum(event.kind == "motion" for event in events_of(frames)) == 1


def test_a_large_object_is_not_a_scene_change():
    def edit(t, image):
        if t >= 40:
            image[:, :26] = 235

    subtractor = BackgroundSubtractor()
    masks = masks_of(subtractor, film(texture(48, 64), 70, edit))
    assert masks[40:, :, :25].all()
    assert not masks[40:, :, 28:].any()


def test_camera_shake_is_absorbed():
    rng = np.random.default_rng(0)

    def edit(t, image):
        image[:] = ndimage.shift(image, rng.uniform(-1, 1, 2), order=1, mode="nearest")

    assert events_of(film(texture(64, 96), 120, edit)) == []


def test_an_object_that_differs_only_in_hue_is_found():
    def edit(t, image):
        if t >= 30:
            image[square(t, 8)] = (0, 0, 196)

    scene = np.zeros((32, 32, 3)) + np.array([0, 100, 0])
    mask = masks_of(BackgroundSubtractor(), film(scene, 40, edit))[-1]
    assert mask.shape == (32, 32)
    assert mask[square(39, 8)].all()
    assert (mask > 0).sum() <= 100


@pytest.mark.parametrize("scene", [texture(), rough_texture()])
@pytest.mark.parametrize(("leaves", "clean_from"), [(11, 30), (100, 125)])
@pytest.mark.parametrize("shade", [5, 240])
def test_an_object_in_the_first_frames_leaves_no_ghost(scene, leaves, clean_from, shade):
    def edit(t, image):
        if t < leaves:
            image[10:20, 10:20] = shade

    subtractor = BackgroundSubtractor()
    assert not masks_of(subtractor, film(scene, 150, edit))[clean_from:].any()
    assert np.abs(subtractor.background_ - scene).max() < 12


@pytest.mark.parametrize("scene", [texture(), rough_texture()])
@pytest.mark.parametrize(("options", "n_frames"), [({}, 750), ({"absorb_after_s": 4}, 100)])
def test_a_parked_object_lasts_the_stated_time_and_leaves_no_ghost(scene, options, n_frames):
    def edit(t, image):
        if 40 <= t < n_frames + 80:
            image[10:20, 10:20] = 190

    masks = masks_of(BackgroundSubtractor(**options), film(scene, n_frames + 100, edit))
    assert (masks[40 : 34 + n_frames, 11:19, 11:19] > 0).mean(axis=(1, 2)).min() > 0.9
    assert not masks[46 + n_frames : 80 + n_frames].any()
    assert not masks[86 + n_frames :].any()


def test_timestamps_set_the_clock_for_parked_objects():
    def edit(t, image):
        if t >= 40:
            image[10:20, 10:20] = 240

    subtractor = BackgroundSubtractor(absorb_after_s=10)
    frames = film(texture(), 70, edit)
    seen = [subtractor.apply(frame, time_s=t / 2).any() for t, frame in enumerate(frames)]
    assert sum(seen) == pytest.approx(20, abs=4)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 1, 3), (2, 3, 1), (5, 5, 3), (33, 47, 3)])
@pytest.mark.parametrize("cell_px", [None, 2, 5])
def test_any_shape_works_from_the_first_frame(shape, cell_px):
    subtractor, rng = BackgroundSubtractor(cell_px=cell_px), np.random.default_rng(0)
    first = rng.integers(0, 256, shape, np.uint8)
    assert not subtractor.apply(first).any()
    assert np.abs(subtractor.background_ - first.astype(int)).max() <= 1
    for frame in rng.integers(0, 256, (40, *shape), np.uint8):
        mask = subtractor.apply(frame)
        assert (mask.shape, mask.dtype) == (shape[:2], np.uint8)
    assert np.isfinite(subtractor.foreground_).all()


@pytest.mark.parametrize("cell_px", [1, 2, 3, 4])
def test_masks_boxes_and_background_are_in_frame_pixels(cell_px):
    scene, place = texture(95, 130, colour=True), np.s_[60:95, 96:130]

    def edit(t, image):
        image[place] = image[place] if t < 30 else 250

    subtractor = BackgroundSubtractor(cell_px=cell_px)
    mask = masks_of(subtractor, film(scene, 35, edit))[-1]
    assert set(np.unique(mask)) == {0, 255}
    assert (mask[place] > 0).mean() > 0.99
    assert (mask > 0).sum() <= 35 * 34
    assert subtractor.boxes_.tolist() == [[96, 60, 34, 35]]
    assert np.abs(subtractor.background_ - scene).max() < 8
    assert subtractor.foreground_[place].min() > 80 > 6 > subtractor.foreground_[:60].max()


def test_small_objects_are_dropped_on_request():
    assert masks_of(BackgroundSubtractor(min_area_px=80), visit()).any()
    assert not masks_of(BackgroundSubtractor(min_area_px=160), visit()).any()


@pytest.mark.parametrize("cut", [3, 25, 50, 71])
def test_a_saved_model_carries_on_exactly(tmp_path, cut):
    frames = visit(100, range(10, 100))
    frames[70:] = [np.roll(frame, 10, axis=1) for frame in frames[70:]]
    options = {"cell_px": 2, "ignore": [[(0, 0), (9, 0), (0, 9)]]}
    unbroken, first = BackgroundSubtractor(**options), BackgroundSubtractor(**options)
    expected = masks_of(unbroken, frames)
    masks_of(first, frames[:cut])
    ds.save(first, tmp_path / "state")
    second = ds.load(tmp_path / "state")
    assert np.array_equal(second.background_, first.background_)
    assert np.array_equal(masks_of(second, frames[cut:]), expected[cut:])
    assert np.array_equal(second.background_, unbroken.background_)
    assert expected[cut:].any()


def test_a_frozen_model_judges_and_does_not_change(tmp_path):
    frames, subtractor = visit(), BackgroundSubtractor()
    masks_of(subtractor, frames[:30])
    ds.save(subtractor.freeze(), tmp_path / "before")
    masks = masks_of(subtractor, frames[30:])
    assert masks[10].any()
    assert np.array_equal(masks_of(subtractor, frames[:29:-1]), masks[::-1])
    ds.save(subtractor, tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


def test_threads_change_nothing(tmp_path):
    frames = [np.kron(frame, np.ones((20, 21, 1), np.uint8)) for frame in visit(40, range(28, 40))]
    one, three = BackgroundSubtractor(n_threads=1), BackgroundSubtractor(n_threads=3)
    for frame in frames:
        mask = one.apply(frame)
        assert np.array_equal(three.apply(frame), mask)
    assert mask.any()
    assert len(three._work.bands) == 3
    assert np.array_equal(one.foreground_, three.foreground_)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (np.zeros((48, 64, 3)), "uint16 .* got float64"),
        (None, "got NoneType"),
        (np.zeros((48, 64, 4), np.uint8), r"got \(48, 64, 4\)"),
        (np.zeros((48, 64), np.uint8), "64x48 grey, .* 64x48 colour"),
        (np.zeros((24, 32, 3), np.uint8), "32x24 colour, .* 64x48 colour"),
    ],
)
def test_a_refused_frame_leaves_the_model_as_it_was(frame, message):
    frames, subtractor = visit(), BackgroundSubtractor()
    masks_of(subtractor, frames[:30])
    with pytest.raises(ds.InputError, match=message):
        subtractor.apply(frame)
    expected = masks_of(BackgroundSubtractor(), frames)[30:]
    assert np.array_equal(masks_of(subtractor, frames[30:]), expected)


def test_a_huge_frame_is_refused():
    with pytest.raises(ds.InputError, match="above the limit"):
        BackgroundSubtractor().apply(np.broadcast_to(np.uint8(0), (50_000, 50_000)))


def test_events_span_short_pauses_and_carry_the_peak():
    frames = visit(130, [*range(35, 45), *range(55, 60), *range(100, 110)])
    first, second = events_of(frames)
    assert (first.start_frame, first.end_frame, first.start_s) == (35, 59, 1.4)
    assert (second.start_frame, second.end_frame) == (100, 109)
    rows, columns = square(first.peak_frame, 10, 14, 64)
    assert (first.x, first.y, first.width, first.height) == (columns.start, rows.start, 10, 10)


def test_gusts_in_leaves_are_background_and_an_object_before_them_is_not():
    rng = np.random.default_rng(0)
    leaves = 40 + 160 * (texture(64, 96) > 100)[..., None] * np.array([0.5, 1, 0.6])
    wind = ndimage.gaussian_filter(rng.normal(size=(2, 200, 64, 96)), (0, 2, 8, 8))
    wind *= np.where(np.arange(200) < 150, 0.5, 1)[:, None, None] / wind.std()
    wind[:, :, 36:] = 0

    def edit(t, image):
        where = np.mgrid[:64, :96] + wind[:, t]
        for channel in np.moveaxis(image, 2, 0):
            channel[:] = ndimage.map_coordinates(channel.copy(), where, order=1, mode="nearest")
        if t >= 190:
            image[square(t, 12, 20, 96)] = (30, 30, 220)

    masks = masks_of(BackgroundSubtractor(), film(leaves, 200, edit)) > 0
    assert masks[100:190].mean() < 0.002
    assert masks[-1][square(199, 12, 20, 96)].mean() > 0.9


def test_no_kernel_is_compiled_or_loaded_after_the_first_frame():
    script = """
import gc
import numpy as np
import driftspan as ds
from driftspan.kernels._compiler import Kernel

def n_ready():
    return sum(len(each.signatures) for each in gc.get_objects() if type(each) is Kernel)

clip = np.random.default_rng(1).integers(20, 70, (90, 48, 64), np.uint8)
clip[60:, 10:30, 10:30] = 250
subtractor = ds.video.BackgroundSubtractor(watch=[[(0, 0), (63, 0), (63, 47), (0, 47)]])
subtractor.apply(clip[0])
before = n_ready()
assert sum(subtractor.apply(frame).any() and len(subtractor.boxes_) for frame in clip)
assert n_ready() == before > 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("deviation", [14, 25])
def test_heavy_noise_is_learnt_and_not_taken_for_ever_new_scenes(deviation):
    clip = np.random.default_rng(1).normal(80, deviation, (130, 48, 64)).clip(0, 255)
    clip[100:, 10:30, 10:30] = 250
    clip = clip.astype(np.uint8)
    masks, events = masks_of(BackgroundSubtractor(), clip), events_of(clip)
    assert [(event.kind, event.start_frame // 10) for event in events] == [("motion", 10)]
    assert masks[100:, 12:28, 12:28].mean() > 0.6 * 255
