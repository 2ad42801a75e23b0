import numpy as np
import pytest
from scipy import signal

from driftspan import InputError
from driftspan.doa import (
    CircularArray,
    Emitter,
    LinearArray,
    RadioTracker,
    SensorArray,
    calibrate,
    channel_plan,
    make_capture,
    separate,
)
from driftspan.doa._filterbank import FilterBank, as_matrices, learn_frames
from tests.doa.signals import circle, noise, off_by, snapshots

RING, RATE, CARRIER = CircularArray(5, radius_m=0.25), 2.4e6, 433.92e6


def run(X, array=RING, rate=RATE, **options):
    tracker = RadioTracker(array, rate, carrier_hz=CARRIER, **options)
    return tracker, sorted(tracker.track(X) + tracker.pending(), key=lambda each: each.start)


def test_the_filter_bank_is_a_short_time_transform():
    X = noise(np.random.default_rng(0), 1000, 3)
    bank = FilterBank(16, 3, complex)
    spectra = np.concatenate([bank.transform(part) for part in np.split(X, [5, 40, 333])])
    expected = np.array([np.fft.fft(X[k : k + 32].T * bank.window) for k in range(0, 969, 16)])
    np.testing.assert_allclose(spectra, expected, atol=1e-12)
    assert np.sum(np.abs(spectra) ** 2, axis=2).mean() == pytest.approx(1, abs=0.05)
    sums = np.zeros((3, 3, 32), complex)
    assert learn_frames(sums, spectra, 0.9) == len(spectra)
    weights = 0.9 ** np.arange(len(spectra))[::-1]
    expected = np.einsum("f,fib,fjb->bij", weights, spectra, spectra.conj())
    np.testing.assert_allclose(as_matrices(sums), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_noise_raw_or_tuned_gives_nothing(seed):
    X = make_capture(RING, [], random_state=seed)
    narrow = signal.lfilter(signal.firwin(101, 0.25), 1, X[:5000], axis=0)[100:]
    assert not run(X)[1]
    assert not run(narrow, rate=50e3)[1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "emitters",
    [
        [Emitter(40, 10, 3e5)],
        [Emitter(40, 10, 0)],
        [Emitter(359, 10, -7e5, 0.02)],
        [Emitter(100, 40, 1e5, 0.02)],
        [Emitter(40, 30, 3e5), Emitter(200, 10, -5e5)],
        [Emitter(40, 30, 3e5), Emitter(200, 10, 3.125e5)],
        [Emitter(40, 20, 3e5), Emitter(90, 15, 3e5)],
        [Emitter(40, 20, 3e5), Emitter(40, 10, 5e5)],
    ],
    ids=["weak", "at DC", "packets", "key clicks", "apart", "adjacent", "shared", "one mast"],
)
def test_each_emitter_is_one_source(emitters, seed):
    tracker, transmissions = run(make_capture(RING, emitters, random_state=seed))
    assert len(transmissions) == sum(1 if each.duty == 1 else 2 for each in emitters)
    for source, emitter in zip(tracker.sources(), emitters, strict=True):
        assert off_by(source.azimuth_deg, emitter.angle_deg) < 2
        assert source.frequency_hz == pytest.approx(CARRIER + emitter.offset_hz, abs=2000)
        assert 5e3 < source.width_hz < 30e3
        assert not source.is_moving


def test_packets_have_their_times_and_an_open_one_is_marked():
    X = make_capture(RING, [Emitter(40, 20, 3e5)], 0.2)
    quiet, times = make_capture(RING, [], 0.2), np.arange(len(X)) / RATE
    is_on = ((times > 0.04) & (times < 0.07)) | (times > 0.15)
    X, quiet = X - X.mean(axis=0), quiet - quiet.mean(axis=0)
    first, second = run(np.where(is_on[:, None], X, quiet))[1]
    assert [first.start, first.end, second.start] == pytest.approx([0.04, 0.07, 0.15], abs=5e-4)
    assert (first.is_open, second.is_open) == (False, True)
    assert first.source_id == second.source_id
    assert first.strength_db == pytest.approx(21, abs=2)


def test_a_moving_transmitter_is_one_source_with_a_path():
    truth = np.linspace(340, 400, 100_000)[:, None]
    Z = snapshots(circle(5, 0.36), truth, len(truth))
    tracker, (transmission,) = run(Z, CircularArray(5, 0.36), 50e3)
    assert len(tracker.sources()) == 1
    assert transmission.is_moving
    assert off_by(transmission.path[:, 1], 340 + 30 * transmission.path[:, 0]).max() < 0.5


@pytest.mark.parametrize(
    ("heights", "elevation", "expected"),
    [(0, 0, np.nan), (0, 45, 45), ([0, 0.3, 0, 0.2, -0.2], -20, -20)],
)
def test_elevation_is_given_where_it_shows(heights, elevation, expected):
    rng = np.random.default_rng(0)
    array = SensorArray(
        positions_wavelengths=np.column_stack([circle(5, 0.36), np.zeros(5) + heights])
    )
    Z = 3 * noise(rng, 8000, 1) * array.steering(70, None, elevation) + noise(rng, 8000, 5)
    (source,) = run(Z, array, 50e3)[0].sources()
    assert [source.azimuth_deg, source.elevation_deg] == pytest.approx(
        [70, expected], abs=1, nan_ok=True
    )


@pytest.mark.parametrize(
    ("array", "angles"), [(LinearArray(8), [-20, 25]), (CircularArray(5, 0.4), [300, 60])]
)
def test_an_echo_is_resolved(array, angles):
    rng = np.random.default_rng(0)
    Z = 10 * noise(rng, 8000, 1) * ([1, 0.6j] @ array.steering(angles)) + noise(
        rng, 8000, array.n_sensors
    )
    (source,) = run(Z, array, 50e3)[0].sources()
    assert off_by([source.azimuth_deg, source.echo_deg], angles).max() < 3


def test_bad_samples_silence_a_spur_and_the_scale_do_no_harm():
    X = make_capture(RING, [Emitter(40, 15, 3e5)])
    X[:, 2] += 0.05 * np.exp(0.9j * np.arange(len(X)))
    X[1000, 0], X[90_000, 3], X[150_000:152_000] = np.nan, np.inf, 0
    for scale in 1e-9, 1, 1e9:
        with np.errstate(invalid="ignore"):
            scaled = X * np.float32(scale)
        assert run(scaled)[0].overall_deg() == pytest.approx([40], abs=1)
    assert not run(np.zeros_like(X))[1]


def test_what_the_receiver_makes_is_no_source():
    X, times = make_capture(RING, [Emitter(40, 45, 3e5)], 0.2), np.arange(480_000)[:, None] / RATE
    drift = 0.03 * noise(np.random.default_rng(0), 1, 5) * np.sin(2 * np.pi * 2 * times)
    switched = np.where(times < 0.08, 1, 3)
    assert run(X + 0.02 * X.conj() + drift)[0].overall_deg() == pytest.approx([40], abs=1)
    quiet = make_capture(RING, [], 0.2)
    assert not run((quiet - quiet.mean(axis=0)) * switched)[1]


@pytest.mark.parametrize(
    ("tones_hz", "n_samples"), [([25e4, 35e4], 480), (np.arange(-9, 9) * 1.1e5, 12_000)]
)
def test_frequency_keying_and_hopping_are_one_source(tones_hz, n_samples):
    frequencies = np.random.default_rng(0).choice(tones_hz, 240_000 // n_samples).repeat(n_samples)
    wave = 0.02 * np.exp(2j * np.pi * np.cumsum(frequencies + 5e3) / RATE)
    X = make_capture(RING, []) + wave[:, None] * RING.steering(170, 299_792_458 / CARRIER)
    assert run(X)[0].overall_deg() == pytest.approx([170], abs=1)


@pytest.mark.parametrize("compass", [False, True])
def test_calibration_undoes_random_phases(compass):
    wired = CircularArray(
        5, radius_m=0.25, gains=np.exp(2j * np.pi * np.random.default_rng(0).random(5))
    )
    tracker = RadioTracker(RING, RATE, carrier_hz=CARRIER, compass=compass)
    array = calibrate(tracker, make_capture(wired, [Emitter(70, 10, 1e5)]), 20 if compass else 70)
    X = make_capture(wired, [Emitter(200, 10, -4e5)], random_state=1)
    assert run(X)[0].sources()[0].model_fit < 0.93
    assert run(X, array)[0].overall_deg() == pytest.approx([200], abs=1)


@pytest.mark.parametrize(
    ("emitters", "message"),
    [([], "No source"), ([Emitter(0, 20, 1e5), Emitter(150, 20, 4e5)], "explains only")],
)
def test_calibration_needs_one_source(emitters, message):
    with pytest.raises(InputError, match=message):
        calibrate(RadioTracker(RING, RATE, carrier_hz=CARRIER), make_capture(RING, emitters), 0)


def test_two_carriers_on_one_channel_are_separated_and_tuned():
    times, offsets = np.arange(240_000)[:, None] / RATE, [301e3, 302e3]
    steering = RING.steering([40, 130], 299_792_458 / CARRIER)
    X = ([0.05, 0.02] * np.exp(2j * np.pi * times * offsets)) @ steering + make_capture(RING, [])
    tracker = run(X)[0]
    signals, plan = separate(tracker, X), channel_plan(tracker)
    for found, (middle, rate), offset, size in zip(
        signals, plan, offsets, [0.05, 0.02], strict=True
    ):
        assert len(found) == 0.1 * rate < 20_000
        wanted = size * np.exp(
            2j * np.pi * (CARRIER + offset - middle) * np.arange(len(found)) / rate
        )
        assert np.mean(np.abs(found - wanted) ** 2) < 0.05 * size**2


def test_bad_input_is_explained():
    with pytest.raises(InputError, match="WidebandTracker"):
        run(np.ones((9, 5)))
    with pytest.raises(InputError, match="needs the sample rate"):
        RadioTracker(LinearArray(4), resolution_hz=100)
    with pytest.raises(InputError, match="carrier"):
        RadioTracker(RING, RATE)
