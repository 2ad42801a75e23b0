import numpy as np
import pytest

from driftspan import InputError
from driftspan.doa import AliasingWarning, LinearArray, SensorArray, WidebandTracker
from tests.doa.signals import RATE, SQUARE, circle, off_by, sound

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


def test_a_walking_talker_is_followed_through_north():
    path = np.linspace(320, 400, 40)
    X = np.vstack([sound(SQUARE, [a], seconds=0.2, seed=i) for i, a in enumerate(path)])
    result = WidebandTracker(SensorArray(SQUARE), RATE).track(X)[20:]
    assert (result.n_sources == 1).all()
    assert off_by(result.angles_deg[:, 0], 320 + 10 * result.time_s).max() < 8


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
