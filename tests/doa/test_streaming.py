import doctest
import pickle

import numpy as np
import pytest

import driftspan as ds
from driftspan.doa import (
    CircularArray,
    DirectionTracker,
    LinearArray,
    SensorArray,
    WidebandTracker,
    _tracker,
)
from tests.doa.signals import RATE, SQUARE, circle, line, snapshots, sound

CASES = {
    "esprit": (lambda: DirectionTracker(LinearArray(8), 2), lambda a: snapshots(line(8), a)),
    "music": (
        lambda: DirectionTracker(CircularArray(6, 0.45, gains=np.ones(6))),
        lambda a: snapshots(circle(6, 0.45), a).astype(np.complex64),
    ),
    "given": (
        lambda: DirectionTracker(LinearArray(8), 2, tracker=ds.baselines.FAPI(2)),
        lambda a: snapshots(line(8), a),
    ),
    "sound": (
        lambda: WidebandTracker(SensorArray(SQUARE), RATE, 2),
        lambda a: sound(SQUARE, a, bursts=True),
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    make, signal = CASES[request.param]
    return make, signal([60, 120]), signal([20, 160])


def assert_same(parts, whole):
    for name, expected in vars(whole).items():
        if expected is not None:
            np.testing.assert_array_equal(np.concatenate([vars(p)[name] for p in parts]), expected)


def test_chunking_changes_nothing(case):
    make, X, _ = case
    model, cuts = make(), [0, 1, 2, *np.sort(np.random.default_rng(0).integers(2, len(X), 30))]
    X.flags.writeable = False
    whole = make().track(np.asfortranarray(X))
    assert whole.n_sources.max() == 2
    assert_same([model.track(part) for part in np.split(X, cuts)], whole)


def test_update_is_track_on_one_snapshot():
    make, signal = CASES["esprit"]
    model, Z = make(), signal([60, 120])
    rows = [model.update(z if i % 2 else list(z)) for i, z in enumerate(Z)]
    np.testing.assert_array_equal([row.angles_deg for row in rows], make().track(Z).angles_deg)


def test_a_saved_model_carries_on_exactly(case, tmp_path):
    make, X, _ = case
    for cut in 0, 3, len(X) // 2 + 1:
        model = make()
        first = model.track(X[:cut])
        ds.save(model, tmp_path / "state")
        for restored in ds.load(tmp_path / "state"), pickle.loads(pickle.dumps(model)):
            assert_same([first, restored.track(X[cut:])], make().track(X))


def test_a_frozen_model_keeps_its_directions(case):
    make, X, elsewhere = case
    model = make()
    before = model.track(X).angles_deg[-1]
    frozen = model.freeze().track(elsewhere)
    np.testing.assert_array_equal(frozen.angles_deg[-1], before)
    assert frozen.rejected[50:].mean() > 0.7
    assert model.n_samples_seen_ == len(X)
    after = model.unfreeze().track(np.vstack([elsewhere] * 3)).angles_deg[-1]
    assert np.ptp(after[~np.isnan(after)]) == pytest.approx(140, abs=5)


def test_changed_options_keep_the_sources():
    Z = snapshots(line(8), [60, 120])
    model = DirectionTracker(LinearArray(8), 2)
    before = model.track(Z).angles_deg[-1]
    after = model.set_params(half_life=100, smoothing=True).track(Z[:50]).angles_deg
    assert np.abs(after[10:] - before).max() < 2
    assert model.set_params(n_sources=1).track(Z).angles_deg.shape == (400, 1)


def test_the_docstring_example_runs():
    assert doctest.testmod(_tracker) == (0, 4)
