"""Every kind of model, with data for it and one way to step it. The saved states share the data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import driftspan as ds

ARRAY = ds.doa.LinearArray(6, spacing_wavelengths=0.5)
POSITIONS = np.column_stack([0.4 * np.arange(6), [0, 0.1, 0, 0.2, 0.1, 0]])
SITE = ds.spectrum.make_deployment(110, 8, noise_db=0.5, shadowing_db=2)
TRACKERS = [ds.RobustTracker, ds.L1Tracker, ds.GROUSE]
TRACKERS += [getattr(ds.baselines, name) for name in ds.baselines.__all__]


class Subject(NamedTuple):
    make: Callable
    data: Callable
    step: Callable  # (model, samples) -> an array with the results along its first axis
    tolerance: float  # of the results' mean difference, after a rebuild from the summary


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


def packets():
    """IQ samples with a packet in every 1,500, from the direction of `snapshots`."""
    rng, t = np.random.default_rng(0), np.arange(66_000)[:, None]
    source = np.exp(2j * np.pi * (0.1 * t + 0.2 * np.arange(6))) * (t % 1500 < 200)
    return source + 0.3 * rng.standard_normal((len(t), 12)).view(complex)


def bearings(tracker, X):
    return np.array([transmission.azimuth_deg for transmission in tracker.track(X)])


def sense(sensor, X):
    return np.array([sensor.tell(sensor.ask() @ x) for x in X]).reshape(X.shape)


def watch(subtractor, clip):
    return np.array([np.mean(subtractor.apply(frame)) / 255 for frame in clip])


def answer(attribute):
    return lambda model, X: np.asarray(getattr(model.track(X), attribute))


SUBJECTS = {
    cls.__name__: Subject(lambda cls=cls: cls(2), table, answer("low_rank"), 0.05)
    for cls in TRACKERS
} | {
    "Monitor": Subject(ds.Monitor, table, answer("expected"), 0.1),
    "wide_monitor": Subject(lambda: ds.Monitor(n_components=2), table, answer("expected"), 0.1),
    # Sensing
    "sweep": Subject(lambda: ds.ActiveSensor(8, 2, 4), table, sense, 0.2),
    "adaptive": Subject(lambda: ds.ActiveSensor(8, 2, 4, design="adaptive"), table, sense, 0.2),
    # Video
    "BackgroundSubtractor": Subject(ds.video.BackgroundSubtractor, frames, watch, 0.01),
    "tracked_background": Subject(
        lambda: ds.video.BackgroundSubtractor(ds.L1Tracker(window=4)), frames, watch, 0.01
    ),
    # Directions
    "DirectionTracker": Subject(
        lambda: ds.doa.DirectionTracker(ARRAY, 1), snapshots, answer("angles_deg"), 0.5
    ),
    "irregular_array": Subject(
        lambda: ds.doa.DirectionTracker(ds.doa.SensorArray(positions_wavelengths=POSITIONS), 1),
        snapshots,
        answer("angles_deg"),
        0.5,
    ),
    "WidebandTracker": Subject(
        lambda: ds.doa.WidebandTracker(ds.doa.CircularArray(4, radius_m=0.03), 8000, 1),
        sound,
        answer("angles_deg"),
        1.0,
    ),
    "RadioTracker": Subject(lambda: ds.doa.RadioTracker(ARRAY, 50e3), packets, bearings, 0),
    # Spectrum
    "FusionCenter": Subject(
        lambda: ds.spectrum.FusionCenter(SITE.distances_m, 20, 4),
        lambda: SITE.reports_db,
        answer("power_db"),
        0.5,
    ),
}
