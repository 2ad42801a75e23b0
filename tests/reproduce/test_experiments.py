"""The measurements behind the tables."""

import copy

import numpy as np
import pytest

import driftspan as ds
from driftspan.reproduce import Findings, Options, complexity, doa, grouse, lobby, spectrum
from driftspan.reproduce._findings import agrees
from driftspan.reproduce.synthetic import follow_iterations, make_stream


def test_seeds_are_not_shared():
    assert len(Options().seeds(100, 3)) == 100
    assert len(Options(quick=True).seeds(100, 3)) == 3
    assert len(Options(quick=True, runs=7).seeds(100, 3)) == 7
    assert not {*Options(seed=1).seeds(100, 3)} & {*Options().seeds(100, 3)}


def test_agreement_is_symmetric_and_needs_numbers():
    assert agrees(1, 1.2)
    assert agrees(1.2, 1)
    assert not any(agrees(*pair) for pair in [(1, 1.3), (1.3, 1), (np.nan, 1), (np.inf, 1)])


def test_log_axes_are_labelled_without_tex():
    with Findings("", "").plot("name", "caption") as axes:
        axes.semilogy([0.001, 10])
    assert {"0.01", "1"} <= {label.get_text() for label in axes.get_yticklabels()}


def test_the_synthetic_stream_is_the_papers():
    rows, truth = make_stream(0)
    clean = np.linalg.norm(rows - rows @ truth.T @ truth, axis=1) < 1e-10
    assert truth.shape == (4, 100)
    assert clean.mean() == pytest.approx(0.7, abs=0.08)


@pytest.mark.parametrize("beta", [0.1, 0.5])
def test_single_iterations_end_where_the_tracker_does(beta):
    rows, truth = make_stream(1)
    tracker = ds.L1Tracker(4, beta=beta, max_age=None).fit(rows[:21])
    errors, count = follow_iterations(copy.deepcopy(tracker), rows[21], truth)
    tracker.update(rows[21])
    assert errors[count - 1] == pytest.approx(ds.metrics.subspace_error(tracker.components_, truth))
    assert errors[0] != pytest.approx(errors[count - 1])


def test_honest_reports_give_the_exact_power():
    scene = ds.spectrum.make_deployment(forged_share=0)
    power = spectrum.solve_power(scene.reports_db, scene.distances_m)
    assert spectrum.power_error(power, scene.power_db) < 1e-10
    power = 1.5 * scene.power_db
    power[3] = np.nan
    assert spectrum.power_error(power, scene.power_db) == pytest.approx(0.5, rel=1e-2)


def test_the_reports_leave_the_second_l1_direction_undecided():
    """The manual gives this as a reason why Table 1 cannot be reproduced."""
    tracker = ds.L1Tracker(2, window=10, max_age=None).fit(ds.spectrum.make_deployment().reports_db)
    assert np.linalg.matrix_rank(tracker._state.bits) == 1


@pytest.mark.parametrize("method", ["L2-Batch", "DirectionTracker"])
def test_spectra_peak_at_the_sources(method):
    scene = ds.doa.make_crossing(400, interferer_share=0, amplitudes="sign")
    peaks = np.sort(doa.highest_peaks(doa.spectra_db(method, scene)[0]))
    assert peaks[60] == pytest.approx(scene.frequencies[60], abs=0.006)


def test_an_adaptive_run_climbs_until_it_converges():
    similarities = grouse.trace(grouse.Setting(5, 30, 1000), "adaptive", 0)
    assert similarities[0] < 1e-3
    assert similarities[-2] < 0.995 <= similarities[-1]
    assert (np.diff(similarities) > -1e-12).all()


def test_a_slope_is_an_exponent():
    assert complexity.slope((1, 2, 8), [3, 12, 192]) == pytest.approx(2)


def test_unscored_pixels_do_not_count():
    foreground, labels = np.array([[[90, 40, 0, 10, 99]]]), np.array([[[1, 0, 0, 1, -1]]])
    score = lobby.score(lobby.Separation(foreground, foreground, foreground > 25, None), labels)
    assert (score.f_measure, score.ghosts, score.true_rate_at(0.25)) == (0.5, 0.5, 0.5)
