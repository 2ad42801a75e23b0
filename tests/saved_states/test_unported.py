"""Every kind of model that a release has saved must open, and carry on where it stopped."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import driftspan as ds
from driftspan import state
from driftspan.model import Model

FOLDER = Path(__file__).parent / "format1"
ARRAY = ds.doa.LinearArray(6, spacing_wavelengths=0.5)
POSITIONS = np.column_stack([0.4 * np.arange(6), [0, 0.1, 0, 0.2, 0.1, 0]])


def table(n_features=8):
    X = ds.datasets.make_stream(330, n_features, 2, outlier_cells=0.002).X
    X[295:, 3] += 1  # An event that is still open when the state is saved.
    return X


def frames():
    rng = np.random.default_rng(0)
    clip = rng.integers(60, 140, (24, 32), np.uint8) + rng.integers(0, 3, (60, 24, 32), np.uint8)
    for t in range(30, 60):
        clip[t, 8:16, t - 30 : t - 22] = 250
    return clip


def snapshots():
    rng = np.random.default_rng(0)
    source = np.exp(2j * np.pi * (rng.random((330, 1)) + 0.2 * np.arange(6)))
    return source + 0.05 * rng.standard_normal((330, 6))


def sound():
    noise = np.random.default_rng(0).standard_normal(8800)
    return np.column_stack([np.roll(noise, delay) for delay in (0, 1, 1, 0)])


def sense(sensor, X):
    return [sensor.tell(sensor.ask() @ x) for x in X]


def watch(subtractor, clip):
    return [np.mean(subtractor.apply(frame)) / 255 for frame in clip]


def find_events(finder, clip):
    subtractor = ds.video.BackgroundSubtractor()
    for t, frame in enumerate(frames()[:45]):
        finder.update(subtractor, subtractor.apply(frame), t + len(clip), t / 25)
    return [finder.ongoing.start_frame, finder.ongoing.end_frame]


def fit_or_transform(model, X):
    return model.transform(X) if hasattr(model, "components_") else model.fit_transform(X)


def answer(attribute):
    return lambda model, X: np.asarray(getattr(model.track(X), attribute))


def named(attribute):
    return lambda model, X: answer(attribute)(model, pd.DataFrame(X).add_prefix("s"))


SITE = ds.spectrum.make_deployment(110, 8, noise_db=0.5, shadowing_db=2)
TRACKERS = [ds.RobustTracker, ds.L1Tracker, ds.GROUSE]
TRACKERS += [getattr(ds.baselines, name) for name in ds.baselines.__all__]
# Per file: a new model, its data, and how to step it. The last eleventh follows the save.
CASES = {cls.__name__: (lambda cls=cls: cls(2), table, answer("low_rank")) for cls in TRACKERS} | {
    "warming_up": (ds.RobustTracker, lambda: table()[:66], answer("low_rank")),
    "L1PCA": (lambda: ds.L1PCA(2), table, fit_or_transform),
    "Monitor": (ds.Monitor, table, answer("score")),
    "wide_monitor": (lambda: ds.Monitor(n_components=2), table, answer("score")),
    "sweep": (lambda: ds.ActiveSensor(8, 2, 4), table, sense),
    "adaptive": (lambda: ds.ActiveSensor(8, 2, 4, design="adaptive"), table, sense),
    "BackgroundSubtractor": (ds.video.BackgroundSubtractor, frames, watch),
    "tracked_background": (
        lambda: ds.video.BackgroundSubtractor(ds.L1Tracker(window=4)),
        frames,
        watch,
    ),
    "EventFinder": (lambda: ds.video.EventFinder(gap_s=10), frames, find_events),
    "DirectionTracker": (
        lambda: ds.doa.DirectionTracker(ARRAY, 1),
        snapshots,
        answer("angles_deg"),
    ),
    "irregular_array": (
        lambda: ds.doa.DirectionTracker(ds.doa.SensorArray(positions_wavelengths=POSITIONS), 1),
        snapshots,
        answer("angles_deg"),
    ),
    "WidebandTracker": (
        lambda: ds.doa.WidebandTracker(ds.doa.CircularArray(4, radius_m=0.03), 8000, 1),
        sound,
        answer("angles_deg"),
    ),
    "FusionCenter": (
        lambda: ds.spectrum.FusionCenter(SITE.distances_m, 20, 4),
        lambda: SITE.reports_db,
        answer("power_db"),
    ),
}
CASES |= {
    "warming_monitor": (ds.Monitor, lambda: table()[:66], answer("filled")),
    "warming_L1Tracker": (lambda: ds.L1Tracker(2), lambda: table()[:11], answer("low_rank")),
    "warming_background": (ds.video.BackgroundSubtractor, lambda: frames()[:4], watch),
    "named_monitor": (ds.Monitor, table, named("score")),
    "named_tracker": (ds.RobustTracker, table, named("low_rank")),
    "very_wide_monitor": (ds.Monitor, lambda: table(130), answer("score")),
    "unused_tracker": (ds.RobustTracker, table, lambda model, X: X),
    "unused_monitor": (ds.Monitor, table, lambda model, X: X),
    "float32_monitor": (ds.Monitor, lambda: table().astype(np.float32), answer("score")),
    "tracked_directions": (
        lambda: ds.doa.DirectionTracker(ARRAY, 1, tracker=ds.RobustTracker(1, center=False)),
        snapshots,
        answer("angles_deg"),
    ),
}
for name in "RobustTracker", "L1Tracker", "GROUSE":
    make, _, step = CASES[name]
    CASES[f"float32_{name}"] = make, lambda: table().astype(np.float32), step
    CASES[f"complex_{name}"] = lambda name=name: getattr(ds, name)(1), snapshots, step
for name in "RobustTracker", "Monitor", "BackgroundSubtractor", "DirectionTracker", "FusionCenter":
    CASES[f"frozen_{name}"] = CASES[name]


@pytest.mark.parametrize("name", CASES)
def test_a_saved_model_carries_on(name):
    if isinstance(CASES[name][0](), Model):
        pytest.skip("tested by behaviour")
    model, notes = state.load_with_notes(FOLDER / f"{name}.state")
    results = CASES[name][2](model, notes["next"])
    assert np.isfinite(notes["expected"]).any()
    np.testing.assert_allclose(results, notes["expected"], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("command", ["track", "monitor"])
def test_a_commands_checkpoint_carries_on(command, cli, tmp_path):
    (tmp_path / "state").write_bytes((FOLDER / f"{command}_command.state").read_bytes())
    np.savetxt(tmp_path / "more.csv", table()[:30], delimiter=",")
    cli(command, "more.csv", "--state", "state", "-o", "out", "--no-report")
    assert ds.load(tmp_path / "state").n_samples_seen_ == 360
