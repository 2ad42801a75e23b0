from dataclasses import astuple

import numpy as np
import pytest

import driftspan as ds
from driftspan.spectrum import FusionCenter, make_deployment

REAL = {"shadowing_db": 8, "noise_db": (0.3, 1), "fading_db": (1.5, 4.3)}
NOISY = {"shadowing_db": 4, "noise_db": 0.5}


def center_for(truth, exponent=4, **options):
    options = {"noise_floor_db": truth.noise_floor_db} | options
    return FusionCenter(truth.distances_m, 20, exponent, **options)


@pytest.mark.parametrize("seed", range(5))
def test_noise_free_reports_give_power_and_exponent_exactly(seed):
    truth = make_deployment(power_db=17, path_loss_exponent=2.7, random_state=seed)
    result = center_for(truth, None).track(truth.reports_db)
    np.testing.assert_allclose(result.power_db, truth.power_db, atol=1e-6)
    np.testing.assert_allclose(result.path_loss_exponent, 2.7)
    np.testing.assert_array_equal(result.forged, truth.forged)
    assert result.busy.all()
    assert not result.decided.any()


def test_shadowing_withholds_the_power_until_the_geometry_allows_it():
    truth = make_deployment(**NOISY)
    center = center_for(truth, None)
    result = center.track(truth.reports_db)
    assert np.isnan(result.power_db).all()
    assert result.power_uncertainty_db.min() > 30
    assert center.needs_exponent_

    spread_out = np.geomspace(20, 2000, 40)
    center = FusionCenter(spread_out)
    result = center.track(truth.reports_db + 40 * np.log10(truth.distances_m / spread_out))
    assert (
        np.abs(result.power_db - truth.power_db).max() < 3 * result.power_uncertainty_db.max() < 9
    )
    assert not center.needs_exponent_


def test_power_forgeries_and_uncertainty_with_gaps_and_a_changing_power():
    errors, stated, forged, flagged = [], [], [], []
    for seed in range(60):
        truth, rng = make_deployment(random_state=seed, **NOISY), np.random.default_rng(-seed % 99)
        swing, heard = rng.uniform(-20, 20, 60), rng.random((60, 40)) > 0.2
        result = center_for(truth).track(np.where(heard, truth.reports_db + swing[:, None], np.nan))
        assert not result.forged[~heard].any()
        errors.append(result.power_db - truth.power_db - swing)
        stated.append(result.power_uncertainty_db)
        forged += truth.forged[heard].tolist()
        flagged += result.forged[heard].tolist()
    forged, flagged = np.array(forged), np.array(flagged)
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(np.mean(stated), rel=0.25)
    assert np.mean(stated) < 0.8
    assert flagged[forged].mean() > 0.99
    assert flagged[~forged].mean() < 0.005


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_detection_at_the_asked_false_alarm_rate(rate):
    truth = make_deployment(20000, duty_cycle=0.5, snr_db=0, **NOISY)
    result = center_for(truth, false_alarm_rate=rate).track(truth.reports_db)
    on = ~np.isnan(truth.power_db)
    assert result.busy[on].all()
    assert 0.6 * rate < result.busy[~on].mean() < 1.15 * rate
    assert np.isnan(result.power_db[~result.busy]).all()


@pytest.mark.parametrize("seed", range(10))
def test_false_alarms_before_the_first_signal_do_no_harm(seed):
    truth = make_deployment(1000, duty_cycle=0.2, snr_db=10, random_state=seed, **NOISY)
    order = np.argsort(~np.isnan(truth.power_db), kind="stable")
    result, last = center_for(truth).track(truth.reports_db[order])[-150:], order[-150:]
    assert np.abs(result.power_db - truth.power_db[last]).max() < 2.5
    assert np.mean(result.forged != truth.forged[last]) < 0.01


def test_a_site_whose_shadowing_changes_is_learnt_anew():
    truth, other = make_deployment(100, **NOISY), make_deployment(300, random_state=1, **NOISY)
    center = center_for(truth)
    center.track(truth.reports_db)
    result = center.track(other.reports_db + 40 * np.log10(other.distances_m / truth.distances_m))
    assert np.mean(result.forged[150:] != other.forged[150:]) < 0.01


def test_unequal_floors_are_learnt_from_idle_slots():
    truth = make_deployment(3000, duty_cycle=0.5, snr_db=0, **NOISY)
    on, reports = ~np.isnan(truth.power_db), truth.reports_db + np.linspace(-3, 3, 40)
    center = center_for(truth, noise_floor_db=None)
    center.track(reports[:200], idle=~on[:200])
    result, on = center.track(reports[200:]), on[200:]
    assert result.decided.all()
    assert result.busy[on].all()
    assert result.busy[~on].mean() < 0.03
    assert np.mean(result.forged != truth.forged[200:]) < 0.005


@pytest.mark.parametrize(("start", "size"), [(0, 25), (200, 20), (200, 6)])
def test_a_persistent_forger_loses_trust_and_moves_nothing(start, size):
    truth = make_deployment(400, **NOISY)
    reports = truth.reports_db.copy()
    reports[start:, 3] += size
    center = center_for(truth)
    result = center.track(reports)
    assert center.trust_[3] < 0.2
    assert np.median(center.trust_) > 0.85
    assert result.forged[start:, 3].mean() > 0.95
    honest = center_for(truth).track(truth.reports_db)
    np.testing.assert_allclose(result.power_db[5:], honest.power_db[5:], atol=0.4)


@pytest.mark.parametrize("exponent", [4, None])
def test_calibration_removes_the_mean_shadowing(exponent):
    truth = make_deployment(600, **NOISY)
    reports = truth.reports_db + 5
    steady = reports[:50] - truth.power_db[:50, None] + 30
    result = center_for(truth, exponent).calibrate(steady, 30).track(reports[50:])
    assert np.sqrt(np.mean((result.power_db - truth.power_db[50:]) ** 2)) < 0.12
    assert result.power_uncertainty_db.max() < 0.12


def test_chunks_saving_and_freezing_change_nothing(tmp_path):
    truth = make_deployment(100, duty_cycle=0.6, snr_db=5, **NOISY)
    Y, center = truth.reports_db, center_for(truth)
    Y[7], Y[9, 3], Y[11, 1:] = np.nan, np.inf, np.nan
    whole = center_for(truth).track(Y)
    assert whole.forged[9, 3]
    assert not whole.decided[[7, 11]].any()
    center.track(Y[:3])
    center.decompose(Y)
    center.freeze().track(Y)
    ds.save(center.unfreeze(), tmp_path / "state")
    center = ds.load(tmp_path / "state")
    np.testing.assert_equal(astuple(center.update(Y[3])), astuple(whole[3]))
    np.testing.assert_equal(astuple(center.track(Y[4:])), astuple(whole[4:]))


def quiet_reports(n_slots, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(-98, -88, 9) + rng.uniform(0.3, 1, 9) * rng.standard_normal((n_slots, 9))


@pytest.mark.parametrize(("lie_db", "caught"), [(20, 0.95), (10, 0.6)])
def test_real_scatter_is_not_forgery_and_lies_still_show(lie_db, caught):
    truth = make_deployment(600, 12, snr_db=15, forged_share=0, **REAL)
    lies = np.random.default_rng(0).random(truth.forged.shape) < 0.04
    center = FusionCenter(noise_floor_db=truth.noise_floor_db)
    result = center.track(truth.reports_db + lie_db * lies)
    assert result.busy.all()
    assert result.forged[~lies].mean() < 0.01
    assert result.forged[lies].mean() > caught
    assert np.isnan(result.power_db).all()
    assert set(result.withheld) == {"no distances"}


def test_each_receiver_has_its_own_floor_and_noise():
    Y, center = quiet_reports(2000), FusionCenter()
    result = center.track(Y, idle=np.arange(2000) < 300)
    np.testing.assert_allclose(center.floor_db_, Y.mean(axis=0), atol=0.15)
    np.testing.assert_allclose(center.noise_db_, Y.std(axis=0), atol=0.12)
    assert result.decided.all()
    assert result.busy.mean() < 0.015
    assert FusionCenter(noise_floor_db=Y.mean(axis=0)).track(Y).busy.mean() < 0.015


@pytest.mark.parametrize("excess_db", [5, 25])
def test_one_receiver_carries_a_signal_but_not_for_long(excess_db):
    Y = quiet_reports(600)
    Y[50:, 4] += excess_db
    result = FusionCenter().track(Y, idle=np.arange(600) < 50)
    assert result.busy[50:80].all()
    assert result.busy[85:].mean() < 0.04
    alone = result.doubt == "one receiver alone"
    assert alone[50:].mean() > 0.95
    assert set(result.lone_receiver[alone]) == {4}
    assert not result.forged.any()
    assert FusionCenter(lone_slots=1000).track(Y, idle=np.arange(600) < 50).busy[50:].all()


def test_a_liar_under_the_loud_limit_or_off_and_on_gains_little():
    for lie in np.full(1000, 1.9), 30 * (np.arange(1000) % 20 < 10):
        Y = quiet_reports(1100)
        Y[100:, 4] += lie
        assert FusionCenter().track(Y, idle=np.arange(1100) < 100).busy[300:].mean() < 0.06


def test_a_moving_transmitter_is_busy_and_has_no_power():
    rng, Y = np.random.default_rng(0), quiet_reports(650)
    route = np.column_stack([np.linspace(-900, 900, 600), 300 * np.sin(np.arange(600) / 40)])
    distances = np.linalg.norm(route[:, None] - rng.uniform(-800, 800, (9, 2)), axis=2)
    signal_db = 20 - 35 * np.log10(distances) + 10 * np.log10(rng.exponential(size=(600, 9)))
    Y[50:] = 10 * np.log10(10 ** (Y[50:] / 10) + 10 ** (signal_db / 10))
    result = FusionCenter(distances[0]).track(Y, idle=np.arange(650) < 50)[50:]
    assert result.busy.all()
    assert result.forged.mean() < 0.01
    assert np.mean(result.withheld == "transmitter moves") > 0.4


def test_a_calibration_gives_the_power_without_distances():
    truth = make_deployment(200, **NOISY)
    steady = truth.reports_db[:50] - truth.power_db[:50, None] + 30
    result = FusionCenter().calibrate(steady, 30).track(truth.reports_db[50:])
    np.testing.assert_allclose(result.power_db, truth.power_db[50:], atol=0.4)
    assert set(result.doubt) == {"no noise floor"}


def test_bad_input_is_named():
    with pytest.raises(ds.InputError, match="receiver 1"):
        FusionCenter([10, 0, 30])
    center = FusionCenter([10, 20, 30])
    with pytest.raises(ds.InputError, match=r"3 receivers.*4 columns"):
        center.track(np.zeros((2, 4)))
    with pytest.raises(ds.InputError, match="each of 2 slots"):
        center.track(np.zeros((2, 3)), idle=[True] * 5)
    assert center.n_samples_seen_ == 0
