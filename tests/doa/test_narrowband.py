import numpy as np
import pytest
from scipy import signal

import driftspan as ds
from driftspan.doa import (
    AliasingWarning,
    CircularArray,
    DirectionTracker,
    LinearArray,
    SensorArray,
    esprit,
    make_crossing,
    music_spectrum,
    separate,
)
from tests.doa.signals import circle, line, noise, off_by, snapshots
from tests.naive import doa as naive


def settled(result):
    return np.sort(np.median(result.angles_deg[100:], axis=0))


@pytest.mark.parametrize("rank", [1, 2, 3, 5, 9])
def test_read_outs_match_their_twins(rank):
    rng, array, angles = np.random.default_rng(rank), LinearArray(12), np.arange(-80, 80, 7)
    for _ in range(20):
        basis = noise(rng, rank, 12)
        found = np.sin(np.radians(esprit(array, basis))) / 2
        np.testing.assert_allclose(found, naive.esprit_frequencies(basis.T), atol=1e-6)
    expected = [naive.music(basis.T, f) for f in np.sin(np.radians(angles)) / 2]
    np.testing.assert_allclose(music_spectrum(array, basis, angles), expected)


@pytest.mark.parametrize(("level_db", "share"), [(0, 0.3), (10, 0.3), (20, 0.3), (10, 0.6)])
def test_crossing_sources_are_followed_past_an_interferer(level_db, share):
    shares = []
    for seed in range(5):
        scene = make_crossing(interferer_db=level_db, interferer_share=share, random_state=seed)
        result = DirectionTracker(scene.array, n_sources=2).track(scene.snapshots)
        shares.append(scene.share_found(result.angles_deg))
        first = np.argmin(result.angles_deg[200])
        assert abs(result.angles_deg[900, first] - scene.angles_deg[900, 0]) < 1
        assert np.mean(result.rejected == scene.interfered) > 0.97
    assert np.mean(shares) > 0.94


def test_interferers_from_ever_new_directions_are_rejected():
    rng, scene = np.random.default_rng(0), make_crossing(interferer_share=0)
    hit = rng.random((1010, 1)) < 0.3
    bursts = 20 * hit * np.exp(2j * np.pi * rng.random((1010, 1)) * np.arange(20))
    result = DirectionTracker(scene.array, 2).track(scene.snapshots + bursts)
    assert scene.share_found(result.angles_deg) > 0.9


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_units_do_not_matter(scale):
    scene = make_crossing()
    plain, scaled = (
        DirectionTracker(scene.array, 2).track(scene.snapshots * s) for s in (1, scale)
    )
    np.testing.assert_allclose(scaled.angles_deg, plain.angles_deg, atol=1e-6)
    np.testing.assert_allclose(scaled.strength_db, plain.strength_db, atol=1e-6)
    np.testing.assert_array_equal(scaled.rejected, plain.rejected)


@pytest.mark.parametrize("method", ["esprit", "music"])
@pytest.mark.parametrize("n_sources", [1, None])
def test_thirty_degrees_is_a_quarter_turn_per_sensor(method, n_sources):
    Z = noise(np.random.default_rng(0), 100, 1) * [1, 1j, -1, -1j]
    for data, angle in (Z, 30), (Z.conj(), -30):
        result = DirectionTracker(LinearArray(4), n_sources, method=method).track(data)
        assert result.angles_deg[-1, 0] == pytest.approx(angle, abs=0.02)
        assert result.n_sources[-1] == 1
        assert not result.rejected.any()


def test_compass_bearings_run_clockwise_from_y():
    result = DirectionTracker(CircularArray(5, 0.4), 1, compass=True).track(
        snapshots(circle(5, 0.4), [120])
    )
    assert settled(result) == pytest.approx([330], abs=1)


def test_a_track_passes_through_north_without_a_jump():
    truth = np.linspace(350, 370, 600)[:, None]
    result = DirectionTracker(CircularArray(5, 0.4), 1).track(
        snapshots(circle(5, 0.4), truth, 600, 20)
    )
    angles = result.angles_deg[20:]
    assert ((angles >= 0) & (angles < 360)).all()
    assert off_by(angles, truth[20:]).max() < 2
    assert off_by(angles[1:], angles[:-1]).max() < 1


def test_swapped_channels_fit_worse_until_they_are_mapped():
    order, gains = [1, 0, 2, 3, 4], np.array([1, 2j, -0.5, 1 + 1j, 3])
    Z = snapshots(circle(5, 0.4), [0])
    wrong = DirectionTracker(CircularArray(5, 0.4), 1).track(Z[:, order])
    wired = np.column_stack([(Z * gains)[:, order], Z[:, 0]])
    right = DirectionTracker(CircularArray(5, 0.4, channels=order, gains=gains), 1).track(wired)
    assert wrong.model_fit[100:].max() < 0.85 < 0.97 < right.model_fit[100:].min()
    assert off_by(right.angles_deg[100:], 0).max() < 4


def test_any_layout_in_metres():
    positions = np.random.default_rng(1).uniform(0, 1.2, (7, 2))
    tracker = DirectionTracker(
        SensorArray(positions * 0.15), 2, carrier_hz=1e4, wave_speed_m_s=1500
    )
    assert settled(tracker.track(snapshots(positions, [70, 200]))) == pytest.approx(
        [70, 200], abs=1
    )
    angles, spectrum = tracker.spectrum()
    assert off_by(angles[spectrum.argmax()], [70, 200]).min() < 3


def test_an_uneven_line_scans_one_half():
    positions = np.array([[0, 0], [0, 0.5], [0, 2], [0, 3]])
    tracker = DirectionTracker(SensorArray(positions_wavelengths=positions), 1)
    assert settled(tracker.track(snapshots(positions, [20]))) == pytest.approx([20], abs=0.5)
    assert tracker.spectrum()[0][[0, -1]].tolist() == [-90, 90]


@pytest.mark.parametrize("seed", range(5))
def test_the_count_follows_and_silence_gives_no_bearing(seed):
    on = np.repeat([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0], [1, 0]], 300, axis=0)
    result = DirectionTracker(LinearArray(8)).track(
        snapshots(line(8), [110, 65], 1800, on=on, seed=seed)
    )
    late = np.arange(1800) % 300 > 100
    assert np.mean(result.n_sources[late] == on.sum(axis=1)[late]) > 0.98
    assert np.isnan(result.angles_deg[:300]).all()
    assert result.angles_deg[800, :2] == pytest.approx([-20, 25], abs=1)
    assert result.strength_db[750:900, :2].mean(axis=0) == pytest.approx([10, 10], abs=2)
    assert result.angles_deg[-1, 0] == pytest.approx(-20, abs=1)


def test_a_loud_moving_source_counts_once():
    truth = np.linspace(110, 70, 1000)[:, None]
    for array, positions in (LinearArray(8), line(8)), (CircularArray(8, 0.6), circle(8, 0.6)):
        result = DirectionTracker(array).track(snapshots(positions, truth, 1000, snr_db=40))
        assert np.mean(result.n_sources[50:] == 1) > 0.98


def test_a_source_in_bursts_is_found_when_asked_for():
    on = (np.arange(2000) % 20 == 0)[:, None]
    tracker = DirectionTracker(LinearArray(4), reject_interferers=False)
    result = tracker.track(snapshots(line(4), [60], 2000, snr_db=25, on=on))
    assert np.nanmedian(result.angles_deg[:, 0]) == pytest.approx(30, abs=1)


@pytest.mark.parametrize("n_sources", [2, None])
def test_smoothing_separates_an_echo(n_sources):
    Z = snapshots(line(8), [110, 65], coherent=True)
    result = DirectionTracker(LinearArray(8), n_sources, smoothing=True).track(Z)
    assert off_by(np.sort(result.angles_deg[100:, :2]), [-20, 25]).max() < 2


@pytest.mark.parametrize("factor", [2, 4, 20])
@pytest.mark.parametrize("azimuths", [[], [70], [70, 200]])
def test_oversampling_makes_no_sources(factor, azimuths):
    Z = snapshots(circle(5, 0.36), azimuths or [0], 1500, on=bool(azimuths), seed=factor)
    tracker = DirectionTracker(CircularArray(5, 0.36))
    result = tracker.track(signal.resample_poly(Z, factor, 1, axis=0))
    assert np.sort(tracker.overall_deg()) == pytest.approx(azimuths, abs=1)
    assert np.mean(result.n_sources > len(azimuths)) < 0.02
    assert factor / 2 < tracker.oversampling_ <= 2 * factor


def test_tones_in_white_noise_are_not_taken_for_oversampling():
    t, rng = np.arange(600)[:, None], np.random.default_rng(0)
    tones = [
        3 * np.exp(2j * np.pi * (f * t + s * np.arange(8))) for f, s in ((0.01, 0.25), (0.05, 0))
    ]
    tracker = DirectionTracker(LinearArray(8))
    tracker.track(sum(tones) + noise(rng, 600, 8))
    assert tracker.oversampling_ == 1
    assert np.sort(tracker.overall_deg()) == pytest.approx([0, 30], abs=0.5)


@pytest.mark.parametrize("azimuths", [[], [70]])
def test_unequal_gains_make_no_sources_under_a_long_half_life(azimuths):
    Z = snapshots(circle(5, 0.36), azimuths or [0], 30_000, -5, on=bool(azimuths))
    tracker = DirectionTracker(CircularArray(5, 0.36), half_life=2000)
    tracker.track(Z * 10 ** (np.array([0, 1, -1, 0.5, -0.5]) / 20))
    assert tracker.overall_deg() == pytest.approx(azimuths, abs=1)


@pytest.mark.parametrize("angles", [[], [20], [-35, 20]])
@pytest.mark.parametrize(("n_sensors", "gain_db"), [(4, -10), (4, -20), (8, -20)])
def test_a_weak_antenna_adds_no_sources(n_sensors, gain_db, angles):
    array, rng = LinearArray(n_sensors), np.random.default_rng(0)
    Z = noise(rng, 2000, n_sensors)
    for angle in angles:
        Z += 3 * noise(rng, 2000, 1) * array.steering(angle)
    Z[:, 0] *= 10 ** (gain_db / 20)
    found = DirectionTracker(array).track(Z).angles_deg[-1000:]
    assert np.isfinite(found).sum(axis=1).mean() == pytest.approx(len(angles), abs=0.1)


def test_crossing_sources_are_two_that_move():
    scene = make_crossing()
    tracker = DirectionTracker(scene.array, 2)
    tracker.track(scene.snapshots)
    assert [source.is_moving for source in tracker.sources()] == [True, True]


def test_an_echo_is_named():
    rng, steering = np.random.default_rng(0), LinearArray(8).steering([-20, 25])
    tracker = DirectionTracker(LinearArray(8))
    tracker.track(noise(rng, 600, 8) + 10 * noise(rng, 600, 1) * ([1, 0.8] @ steering))
    (source,) = tracker.sources()
    assert [source.azimuth_deg, source.echo_deg] == pytest.approx([-20, 25], abs=1)


def test_snapshots_are_separated():
    waves, steering = (
        10 * noise(np.random.default_rng(1), 500, 2),
        LinearArray(8).steering([-20, 25]),
    )
    Z, tracker = (
        waves @ steering + noise(np.random.default_rng(0), 500, 8),
        DirectionTracker(LinearArray(8)),
    )
    tracker.track(Z)
    signals = np.column_stack(separate(tracker, Z))[:, np.argsort(tracker.overall_deg())]
    assert np.mean(np.abs(signals - waves) ** 2) < 0.2


def test_missing_and_infinite_cells():
    Z = snapshots(line(8), [110, 65])
    Z[:, 3], Z[200, 0], Z[300] = np.nan, np.inf, 0
    result = DirectionTracker(LinearArray(8), 2).track(Z)
    assert settled(result) == pytest.approx([-20, 25], abs=0.5)
    assert result.rejected[200]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ds.RobustTracker(3, center=False, half_life=14),
        lambda: ds.baselines.FAPI(3, forgetting=0.95),
    ],
)
def test_another_tracker_can_supply_the_subspace(make):
    scene, given = make_crossing(interferer_db=10), make()
    result = DirectionTracker(scene.array, 2, tracker=given).track(scene.snapshots)
    assert scene.share_found(result.angles_deg) > 0.8
    assert not given.n_samples_seen_


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: DirectionTracker(LinearArray(4), 4), "4 sources.*4 sensors"),
        (lambda: DirectionTracker(LinearArray(4)).track(np.ones((9, 5), complex)), "5 ch.*4 sens"),
        (lambda: DirectionTracker(LinearArray(4)).update(np.ones(3, complex)), "3 ch.*4 sens"),
        (lambda: DirectionTracker(LinearArray(4)).track(np.ones((9, 4))), "WidebandTracker"),
        (lambda: DirectionTracker(CircularArray(5, 0.4), smoothing=True), "evenly spaced"),
        (lambda: DirectionTracker(LinearArray(4), 3, smoothing=True), "needs 5 sensors"),
        (lambda: DirectionTracker(LinearArray(4, spacing_m=1)), "carrier_hz"),
        (lambda: DirectionTracker(LinearArray(4), tracker=ds.RobustTracker(1)), "center=False"),
        (lambda: DirectionTracker(np.eye(3)), "SensorArray"),
        (lambda: LinearArray(3, channels=[0, 1, 1]), "different channel"),
        (lambda: LinearArray(3, gains=[1, 0, 1]), "none of them zero"),
        (lambda: SensorArray([[0, 0], [np.nan, 1]]), "sensor 1"),
        (lambda: SensorArray([[0.1, 0.7, z] for z in range(3)]), "same x and y"),
    ],
)
def test_bad_input_is_explained(attempt, message):
    with pytest.raises(ds.InputError, match=message):
        attempt()


def test_wide_spacing_warns():
    with pytest.warns(AliasingWarning, match="0.80 wavelengths"):
        DirectionTracker(LinearArray(4, 0.8))


@pytest.mark.parametrize("dead", [0, 2])
def test_a_dead_sensor_adds_no_sources(dead):
    array, rng = LinearArray(8), np.random.default_rng(0)
    values = rng.standard_normal((1000, 18)).view(complex)
    Z = 3 * values[:, :1] * array.steering(20) + values[:, 1:]
    Z[:, dead] = 0
    tracker = DirectionTracker(array)
    tracker.track(Z)
    assert tracker.overall_deg() == pytest.approx([20], abs=1)
