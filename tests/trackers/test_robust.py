import numpy as np
import pytest

import driftspan as ds
from driftspan.datasets import SCENARIOS, make_scenario, make_stream
from driftspan.metrics import principal_angles, subspace_error

# Of exponentially weighted PCA that sees the clean data and knows the rank, mean and jump.
CLAIRVOYANT_ERROR = dict.fromkeys(SCENARIOS, 0.0078) | {
    "jump": 0.0125,
    "drift": 0.045,
    "all": 0.045,
}


def late_error(stream, units=1.0, dtype=np.float64):
    tracker, errors = ds.RobustTracker(), []
    X = (stream.X * units).astype(dtype)
    tracker.fit(X[:950])
    for stop in range(1000, 1501, 50):
        tracker.partial_fit(X[stop - 50 : stop])
        errors.append(subspace_error(tracker.components_ / units, stream.basis_at(stop - 1)))
    return np.mean(errors), tracker.n_components_


def final_error(tracker, stream):
    return subspace_error(tracker.components_, stream.basis_at(-1))


@pytest.mark.parametrize("name", SCENARIOS)
def test_is_near_the_clairvoyant_in_every_scenario(name):
    errors, ranks = zip(
        *(late_error(make_scenario(name, random_state=s)) for s in range(3)), strict=True
    )
    assert ranks == (4, 4, 4)
    assert np.median(errors) < (1.7 if name == "missing" else 1.4) * CLAIRVOYANT_ERROR[name]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("units", [1e-6, 1e6, np.logspace(-3, 3, 100)], ids=["tiny", "huge", "own"])
def test_units_and_offsets_do_not_matter(units, dtype):
    plain, _ = late_error(make_scenario("cells"))
    error, rank = late_error(make_scenario("cells", offset=50), units, dtype)
    assert rank == 4
    assert error == pytest.approx(plain, rel=0.05)


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
def test_complex_streams_with_every_trouble(dtype):
    error, rank = late_error(make_scenario("all", offset=1, dtype=dtype), dtype=dtype)
    assert rank == 4
    assert error < 1.4 * CLAIRVOYANT_ERROR["all"]


def test_a_jump_is_reported_once_and_followed():
    stream, tracker = make_scenario("jump"), ds.RobustTracker()
    (row,) = np.flatnonzero(tracker.track(stream.X[:800]).changed)
    assert 700 <= row < 760
    assert subspace_error(tracker.components_, stream.basis_at(799)) < 0.1


def test_sparse_marks_the_planted_errors():
    stream = make_scenario("cells")
    result = ds.RobustTracker().track(stream.X)
    planted = stream.outliers != 0
    scored = result.ready[:, None] & (~planted | (np.abs(stream.outliers) >= 6 * 0.02))
    found, planted = (result.sparse != 0)[scored], planted[scored]
    assert 2 * np.sum(found & planted) / (found.sum() + planted.sum()) > 0.99


def test_outlying_rows_are_rejected_whole():
    stream = make_scenario("whole")
    result = ds.RobustTracker().track(stream.X)
    np.testing.assert_array_equal(result.sparse.all(axis=1), stream.outlier_rows & result.ready)


@pytest.mark.parametrize(("dtype", "limit"), [(np.float64, 1e-6), (np.float32, 1e-4)])
def test_noise_free_data(dtype, limit):
    stream = make_stream(noise=0, outlier_cells=0.05, missing=0.1, dtype=dtype)
    tracker = ds.RobustTracker()
    result = tracker.track(stream.X)
    assert tracker.n_components_ == 4
    assert final_error(tracker, stream) < limit
    assert not result.sparse[500:][stream.outliers[500:] == 0].any()


@pytest.mark.parametrize("seed", range(8))
def test_rounding_errors_are_no_directions(seed):
    stream = make_stream(220, noise=0, outlier_rows=0.3, outlier_row_density=0.5, random_state=seed)
    assert final_error(ds.RobustTracker().fit(stream.X), stream) < 1e-6


@pytest.mark.parametrize("strength", [1.0, 0.08])
def test_rank_follows_a_direction_that_appears_and_fades(strength):
    stream, rng = make_stream(4000, 60, 3), np.random.default_rng(1)
    direction = rng.standard_normal(60) / np.sqrt(60)
    stream.X[1000:2500] += strength * np.outer(rng.standard_normal(1500), direction)
    result = ds.RobustTracker().track(stream.X)
    assert result.rank[[999, 1600, 2499, 3000, 3999]].tolist() == [3, 4, 4, 3, 3]
    assert result.changed.sum() == 2


def test_pure_noise_has_the_least_rank_and_no_restarts():
    result = ds.RobustTracker().track(np.random.default_rng(0).standard_normal((3000, 50)))
    assert set(result.rank) == {1}
    assert not result.changed.any()


def test_a_burst_of_noise_does_not_cost_the_model():
    stream = make_stream(1200)
    stream.X[800:1100] = np.random.default_rng(1).standard_normal((300, 100))
    tracker = ds.RobustTracker()
    assert not tracker.track(stream.X).changed.any()
    assert final_error(tracker, stream) < 0.012


def test_a_long_spell_of_noise_is_shaken_off():
    stream, tracker = make_stream(2200), ds.RobustTracker()
    stream.X[1000:1700] = np.random.default_rng(1).standard_normal((700, 100))
    assert tracker.track(stream.X).changed.sum() == 2
    assert final_error(tracker, stream) < 0.02
    np.testing.assert_allclose(tracker.noise_scale_, 0.02, rtol=0.2)


def test_outlying_rows_that_resemble_each_other_do_not_take_a_given_rank():
    stream, rng = make_stream(500), np.random.default_rng(1)
    bad = rng.random(500) < 0.25
    stream.X[bad] += np.outer(3 * rng.standard_normal(bad.sum()), rng.standard_normal(100) / 10)
    assert final_error(ds.RobustTracker(4).fit(stream.X), stream) < 0.02


@pytest.mark.parametrize("seed", [0, 8])
def test_slow_causes_are_directions_and_not_drift(seed):
    stream = make_stream(4000, random_state=seed)
    causes = np.sin(2 * np.pi * np.arange(4000)[:, None] / [50, 130, 288, 500] + np.arange(4))
    tracker = ds.RobustTracker().fit(causes @ stream.basis_at(0) + stream.clean - stream.low_rank)
    assert final_error(tracker, stream) < 0.03


@pytest.mark.parametrize(("rank", "missing"), [(None, 0.7), (4, 0.85)])
def test_most_cells_may_be_missing(rank, missing):
    stream = make_stream(3000, 200, missing=missing)
    assert final_error(ds.RobustTracker(rank).fit(stream.X), stream) < 0.04


def test_half_life_forgets_and_infinity_does_not():
    stream = make_stream(900, 30, 2, jump_at=500)
    forgetful = ds.RobustTracker(2, half_life=50).fit(stream.X)
    assert np.degrees(principal_angles(forgetful.components_, stream.basis_at(-1)).max()) < 5
    assert forgetful.memory_ == pytest.approx(50 / np.log(2), rel=0.25)
    stubborn = ds.RobustTracker(2, half_life=np.inf).fit(stream.X)
    assert subspace_error(stubborn.components_, stream.basis_at(0)) < 0.02


def test_gaps_of_every_kind_are_filled_near_the_noise():
    stream = make_stream(300, 10, 2, missing=0.3)
    X = stream.X
    X[120], X[130, 1:], X[100:200, 4] = np.nan, np.nan, np.nan
    result = ds.RobustTracker().track(X)
    assert np.isfinite(result.low_rank[result.ready]).all()
    assert np.median(np.abs(result.low_rank - stream.low_rank)[100:][np.isnan(X[100:])]) < 0.02


def test_a_sensor_may_join_late_or_leave_for_long():
    stream = make_stream(13000, 30, 2, offset=5)
    stream.X[:1000, 0] = stream.X[1000:11000, 1] = stream.X[:, 2] = np.nan
    tracker = ds.RobustTracker()
    result = tracker.track(stream.X)
    assert not result.changed.any()
    assert np.abs(result.low_rank - stream.low_rank)[11000:, :2].max() < 0.06
    assert tracker.noise_scale_[2] == 0
    assert not result.low_rank[result.ready, 2].any()


@pytest.mark.parametrize("offset", [0, 5])
def test_a_long_run_of_zeros_breaks_nothing(offset):
    stream = make_stream(11100, offset=offset)
    stream.X[:20] = stream.X[1000:11000] = 0
    tracker = ds.RobustTracker()
    assert not tracker.track(stream.X).changed.any()
    assert final_error(tracker, stream) < 0.012


def test_a_sensor_that_shifts_for_good_is_flagged_then_accepted():
    stream = make_stream(3000)
    stream.X[1000:, 7] += 5
    tracker = ds.RobustTracker()
    flagged = tracker.track(stream.X).sparse[:, 7] != 0
    assert flagged[1000:1090].all()
    assert not flagged[1400:].any()
    assert tracker.mean_[7] == pytest.approx(5, abs=0.05)
    assert final_error(tracker, stream) < 0.02


def test_constant_duplicate_and_quantised_columns():
    X = make_stream(1500, 40, 2).X
    X[:, 0], X[:, 1], X[:, 2], X[:, 10:20] = 7, 0, X[:, 3], np.round(X[:, 10:20] * 2) / 2
    X[-1, :2] = 8
    result = ds.RobustTracker().track(X)
    assert np.isfinite(result.score[result.ready]).all()
    assert np.mean(result.sparse[300:-1] != 0) < 0.002
    np.testing.assert_allclose(result.sparse[-1, :2], [1, 8])


def test_each_distance_flags_its_own_kind_of_outlier():
    stream = make_stream(500, 10, 1)
    tracker, line = ds.RobustTracker().fit(stream.X), stream.basis_at(0)[0]
    across = np.roll(line, 1) - line * (line @ np.roll(line, 1))
    usual, result = tracker.decompose(stream.X), tracker.decompose([across, 100 * line])
    assert result.distance_off[0] > 5 * usual.distance_off.max()
    assert result.distance_in[0] < usual.distance_in.max()
    assert result.distance_in[1] == pytest.approx(100, rel=0.15)
    assert result.score.min() > 3 * usual.score.max()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_absurd_cells_are_rejected_like_any_other(dtype):
    stream = make_stream(600, dtype=dtype)
    X, huge = stream.X, np.finfo(dtype).max / 10
    X[10, 3], X[20, 4], X[300, 5], X[310, 6], X[320] = np.inf, huge, -np.inf, huge, huge
    tracker = ds.RobustTracker()
    result = tracker.track(X)
    assert np.flatnonzero(result.sparse[300]).tolist() == [5]
    assert np.flatnonzero(result.sparse[310]).tolist() == [6]
    assert np.isfinite(result.score[result.ready]).all()
    assert np.isfinite(result.low_rank[result.ready]).all()
    assert final_error(tracker, stream) < 0.015


def test_transform_ignores_outliers_and_axes_are_sorted():
    stream = make_stream(2000, rank=3, noise=0.01)
    X = stream.X + (stream.low_rank @ stream.basis_at(0).T * [2, 1, 0]) @ stream.basis_at(0)
    tracker = ds.RobustTracker().fit(X)
    spoilt = X[:50].copy()
    spoilt[:, ::10] = 1e3
    np.testing.assert_allclose(tracker.transform(spoilt), tracker.transform(X[:50]), atol=0.03)
    axes, variances = tracker.principal_axes()
    np.testing.assert_allclose(variances, [9, 4, 1], rtol=0.12)
    np.testing.assert_allclose(np.abs(np.sum(axes * stream.basis_at(0), axis=1)), 1, atol=0.01)


def test_very_wide_rows_are_fitted_on_a_sample():
    stream = make_stream(200, 17000, 2, noise=0.002, outlier_cells=0.02, dtype=np.float32)
    stream.X[150, :15000] = np.nan
    tracker = ds.RobustTracker()
    result = tracker.track(stream.X)
    assert tracker.n_components_ == 2
    assert final_error(tracker, stream) < 1.3 * 0.002 * np.sqrt(2 * 17000 / 200)
    assert np.abs(result.low_rank - stream.low_rank)[150:].mean() < 0.0005


def test_a_million_single_precision_rows_stay_accurate():
    stream, tracker = make_stream(20000, 8, 2, offset=100, dtype=np.float32), ds.RobustTracker(2)
    early = final_error(tracker.fit(stream.X[:2000]), stream)
    for _ in range(50):
        tracker.partial_fit(stream.X)
    np.testing.assert_allclose(tracker.components_ @ tracker.components_.T, np.eye(2), atol=1e-4)
    assert final_error(tracker, stream) < 1.5 * early


@pytest.mark.parametrize("spoil", [None, "noise", "offset", "subspace"])
def test_merged_shards_match_one_pass(spoil):
    stream = make_stream(8000, 60, 3, outlier_cells=0.05, offset=2)
    shards = np.split(stream.X.copy(), 8)
    shards[2] = {
        None: shards[2],
        "noise": 50 * np.random.default_rng(1).standard_normal((1000, 60)),
        "offset": shards[2] + 30,
        "subspace": make_stream(1000, 60, 3, random_state=9).X + stream.mean,
    }[spoil]
    merged = ds.RobustTracker.merge(ds.RobustTracker().fit(shard) for shard in shards)
    one_pass = ds.RobustTracker(half_life=np.inf).fit(stream.X)
    assert merged.n_samples_seen_ == 8000
    assert final_error(merged, stream) < 1.25 * final_error(one_pass, stream)
    np.testing.assert_allclose(merged.mean_, one_pass.mean_, atol=0.02)
    assert not merged.track(stream.X[:500]).changed.any()


@pytest.mark.parametrize("options", [{"half_life": 0}, {"half_life": "long"}, {"n_components": 0}])
def test_bad_options_are_named(options):
    with pytest.raises(ds.InputError, match=next(iter(options))):
        ds.RobustTracker(**options).fit(np.ones((3, 3)))
