import numpy as np
import pytest

from driftspan import InputError
from driftspan.doa import (
    AliasingWarning,
    LinearArray,
    SensorArray,
    WidebandTracker,
    calibrate,
    separate,
)
from tests.doa.signals import RATE, SQUARE, circle, off_by, sound, walk

LINE = np.column_stack([0.04 * np.arange(4), np.zeros(4)])


def overall(array, X, *arguments, **options):
    tracker = WidebandTracker(array, RATE, *arguments, **options)
    tracker.track(X)
    return np.sort(tracker.overall_deg())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("angle", [40, -70, 0])
def test_delayed_noise_on_a_line(angle):
    found = overall(LinearArray(4, spacing_m=0.04), sound(LINE, [90 - angle]), band_hz=(300, 3400))
    assert found == pytest.approx([angle], abs=1)


def test_a_band_over_the_aliasing_limit_warns():
    with pytest.warns(AliasingWarning, match="8,000 Hz.*4,288 Hz"):
        found = overall(SensorArray(LINE), sound(LINE, [50]), 1, band_hz=(300, 8000))
    assert found == pytest.approx([40], abs=1)


@pytest.mark.parametrize("n_sources", [3, None])
@pytest.mark.parametrize("turn", [0, 37, 200])
def test_three_raised_talkers_on_a_turned_square(turn, n_sources):
    X = sound(SQUARE, [20, 65, 110], seconds=4, elevation_deg=35, bursts=True)
    turned = (SQUARE @ [1, 1j]) * np.exp(1j * np.radians(turn))
    found = overall(SensorArray(np.column_stack([turned.real, turned.imag])), X, n_sources)
    assert found == pytest.approx(np.array([20, 65, 110]) + turn, abs=2)


@pytest.mark.parametrize(
    "positions",
    [
        circle(3, 0.03),
        np.random.default_rng(0).uniform(0, 0.1, (6, 3)),
        np.column_stack([SQUARE, 0.4 * SQUARE[:, 0]]),
    ],
    ids=["triangle", "cloud", "tilted"],
)
def test_other_shapes(positions):
    found = overall(SensorArray(positions), sound(positions, [250], elevation_deg=40))
    assert found == pytest.approx([250], abs=1)


def test_wave_speed_channels_gains_and_units():
    gains, order = np.array([1, -2, 0.5, 1]), [2, 3, 0, 1]
    X = (sound(4 * SQUARE, [300], speed=1500) * gains)[:, order]
    array = SensorArray(4 * SQUARE, channels=order, gains=gains)
    for scale in 1e-9, 1e9:
        assert overall(array, X * scale, wave_speed_m_s=1500) == pytest.approx([300], abs=1)


@pytest.mark.parametrize("positions", [SQUARE, LINE, LINE[:2]])
@pytest.mark.parametrize("level", [0, 1])
def test_silence_gives_no_bearing(positions, level):
    tracker = WidebandTracker(SensorArray(positions), RATE, 1)
    result = tracker.track(level * sound(positions, [], seconds=10))
    assert result.rejected.mean() > 0.98
    assert not len(tracker.overall_deg())


def test_a_track_outlasts_a_pause_and_a_bad_sample():
    X = np.vstack([sound(SQUARE, azimuths) for azimuths in ([100], [], [100])])
    X[1000, 0], X[2000, 1] = np.nan, np.inf
    result = WidebandTracker(SensorArray(SQUARE), RATE, 1).track(X)
    pause = (result.time_s > 2.5) & (result.time_s < 3.9)
    assert result.rejected[pause].all()
    assert not result.rejected[result.time_s > 4.1].any()
    assert off_by(result.angles_deg[20:], 100).max() < 2


def test_a_microphone_that_gives_only_nan_is_done_without():
    X, tracker = sound(SQUARE, [100]), WidebandTracker(SensorArray(SQUARE), RATE)
    X[:, 2] = np.nan
    tracker.track(X)
    assert [source.azimuth_deg for source in tracker.sources()] == pytest.approx([100], abs=5)


def test_a_walking_talker_is_followed_through_north():
    path = np.linspace(320, 400, 40)
    X = np.vstack([sound(SQUARE, [a], seconds=0.2, seed=i) for i, a in enumerate(path)])
    result = WidebandTracker(SensorArray(SQUARE), RATE).track(X)[20:]
    assert (result.n_sources == 1).all()
    assert off_by(result.angles_deg[:, 0], 320 + 10 * result.time_s).max() < 8


@pytest.mark.parametrize("speed", [10, -30, 60])
def test_a_walker_is_one_source_and_is_not_trailed(speed):
    tracker = WidebandTracker(SensorArray(SQUARE), RATE)
    result = tracker.track(walk(SQUARE, 330 + speed * np.arange(0.01, 5, 0.02)))
    assert np.nanmedian(off_by(result.angles_deg[:, 0], 330 + speed * result.time_s)) < 1.5
    (source,) = tracker.sources()
    assert source.is_moving
    assert source.is_open
    assert np.median(off_by(source.path[:, 1], 330 + speed * source.path[:, 0])) < 1.5


def test_a_walker_and_a_standing_talker_are_two_sources():
    X = walk(SQUARE, np.linspace(20, 140, 200)) + np.roll(walk(SQUARE, [260] * 200, 999), 8000, 0)
    tracker = WidebandTracker(SensorArray(SQUARE), RATE)
    tracker.track(X)
    standing, walking = sorted(tracker.sources(), key=lambda source: source.is_moving)
    assert (standing.is_moving, walking.is_moving) == (False, True)
    assert standing.azimuth_deg == pytest.approx(260, abs=2)


def test_a_source_has_its_times_and_ends():
    tracker = WidebandTracker(SensorArray(SQUARE), RATE)
    tracker.track(np.vstack([sound(SQUARE, a) for a in ([], [100], [], [], [250])]))
    first, second = sorted(tracker.sources(), key=lambda source: source.id)
    assert [first.start, first.end, second.start] == pytest.approx([2, 4, 8], abs=0.5)
    assert (first.is_open, second.is_open) == (False, True)


@pytest.mark.parametrize(
    ("positions", "elevation", "expected"),
    [
        (SQUARE, 40, 40),
        (SQUARE, 0, np.nan),
        (LINE, 40, np.nan),
        (np.random.default_rng(0).uniform(0, 0.1, (6, 3)), -25, -25),
    ],
)
def test_elevation_is_given_where_the_array_can_tell(positions, elevation, expected):
    tracker = WidebandTracker(SensorArray(positions), RATE)
    tracker.track(sound(positions, [70], elevation_deg=elevation))
    assert tracker.sources()[0].elevation_deg == pytest.approx(expected, abs=2, nan_ok=True)


def test_a_sound_wholly_over_the_aliasing_limit_is_no_source():
    spectra = np.fft.rfft(sound(SQUARE, [10], seconds=4), axis=0)
    spectra[: 4 * 5000] = 0
    X = np.fft.irfft(spectra, axis=0) + sound(SQUARE, [], seconds=4, seed=1)
    assert not len(overall(SensorArray(SQUARE), X))


def test_infrasound_needs_no_options():
    tracker = WidebandTracker(SensorArray(2000 * SQUARE), RATE / 2000)
    tracker.track(sound(SQUARE, [130]))
    assert tracker.overall_deg() == pytest.approx([130], abs=1)


def test_talkers_are_separated():
    hexagon = circle(6, 0.045)
    alone = [sound(hexagon, [a], seconds=3, bursts=True, seed=a) for a in (30, 120)]
    tracker = WidebandTracker(SensorArray(hexagon), RATE)
    tracker.track(sum(alone))
    signals = separate(tracker, sum(alone))
    assert len(signals) == 2
    for angle, signal in zip(tracker.overall_deg(), signals, strict=True):
        wanted, other = (alone[k][:, 0] for k in ((1, 0) if angle > 75 else (0, 1)))
        assert np.corrcoef(signal, wanted)[0, 1] > 0.8
        assert abs(np.corrcoef(signal, other)[0, 1]) < 0.15


def test_calibration_finds_a_reversed_microphone():
    gains = np.array([1, -2, 0.5, 1])
    tracker = WidebandTracker(SensorArray(SQUARE), RATE, compass=True)
    found = calibrate(tracker, sound(SQUARE, [30]) * gains, 60)
    np.testing.assert_allclose(found.gains, gains, atol=0.05)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: WidebandTracker(LinearArray(4), RATE), "in metres"),
        (lambda: WidebandTracker(SensorArray(1000 * SQUARE), RATE), "in metres"),
        (lambda: WidebandTracker(SensorArray(SQUARE), RATE, 4), "4 sources.*4 sensors"),
        (lambda: WidebandTracker(SensorArray(SQUARE), RATE, band_hz=(0, 9000)), "8000"),
        (lambda: overall(SensorArray(SQUARE), np.ones((9, 2))), "2 channels.*4 sensors"),
        (lambda: overall(SensorArray(SQUARE), np.ones((9, 4), complex)), "DirectionTracker"),
    ],
)
def test_bad_input_is_explained(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
