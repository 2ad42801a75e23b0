"""Directions of arrival."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
from doa_py.algorithm import esprit
from doa_py.arrays import C, UniformLinearArray
from scipy import signal

from benchmarks import _sound
from benchmarks._harness import DRIFTSPAN, Table, race
from driftspan.doa import (
    CircularArray,
    DirectionTracker,
    Emitter,
    LinearArray,
    RadioTracker,
    calibrate,
    make_capture,
    make_crossing,
)

WINDOW, CARRIER_HZ = 20, 433.92e6
ANTENNAS = CircularArray(5, radius_m=0.25)


def run(data: Path | None) -> Iterator[Table]:
    yield _crossing()
    yield _snapshot_speed()
    yield _radio()
    yield from _sound.run(data)
    yield _commands()


def _window_esprit(Z: np.ndarray) -> np.ndarray:
    array = UniformLinearArray(Z.shape[1], 0.5)
    windows = (Z[max(0, t + 1 - WINDOW) : t + 1].T for t in range(2, len(Z)))
    # doa_py measures angles with the opposite sign.
    return -np.array([[np.nan] * 2] * 2 + [esprit(window, 2, array, C) for window in windows])


def _crossing() -> Table:
    table = Table(
        "Crossing sources",
        "`doa.make_crossing`, with a random phase for each source and snapshot. The share of "
        "snapshots with both spatial frequencies within 0.005, after the first 50 and while the "
        "sources are over 0.02 apart: the mean of 30 seeds, or of 3 for doa_py's ESPRIT on a "
        f"sliding window of {WINDOW}. Identity is kept if the columns end in the swapped order.",
        ["interferer", "data scale", "driftspan", "worst seed", "identity kept", "doa_py"],
    )
    cases = [(0, 0.3, 1), (10, 0.3, 1), (20, 0.3, 1), (20, 0.3, 1e-12), (20, 0.3, 1e12)]
    for level_db, share, scale in [*cases, (10, 0.6, 1)]:
        ours, kept, theirs = [], [], []
        for seed in range(1000, 1030):
            scene = make_crossing(interferer_db=level_db, interferer_share=share, random_state=seed)
            angles = DirectionTracker(scene.array, 2).track(scene.snapshots * scale).angles_deg
            ours.append(scene.share_found(angles))
            kept.append(np.diff(angles[200]) * np.diff(angles[900]) < 0)
            if len(theirs) < 3:
                theirs.append(scene.share_found(_window_esprit(scene.snapshots * scale)))
        shares = (np.mean(ours), min(ours), np.mean(kept), np.mean(theirs))
        case = f"+{level_db} dB, on {share:.0%} of the time"
        table.add(case, f"{scale:g}", *(f"{value:.1%}" for value in shares))
    return table


def _snapshot_speed() -> Table:
    table = Table(
        "Speed on snapshots",
        "Microseconds per snapshot of the crossing scenario, with directions for every snapshot "
        "and a new tracker for each run. doa_py runs ESPRIT on the sliding window.",
        ["sensors", "call", "driftspan", "doa_py", "times faster"],
    )
    for n_sensors in 4, 20, 64:
        Z, array = make_crossing(n_sensors=n_sensors).snapshots, LinearArray(n_sensors)

        def one_by_one(Z=Z, array=array):
            return list(map(DirectionTracker(array, 2).update, Z))

        *ours, theirs = race(
            lambda Z=Z, array=array: DirectionTracker(array, 2).track(Z),
            lambda Z=Z, array=array: DirectionTracker(array, 2, method="music").track(Z),
            one_by_one,
            lambda Z=Z: _window_esprit(Z),
        )
        for call, time in zip(["`track`", "`track`, MUSIC", "`update`"], ours, strict=True):
            table.add(n_sensors, call, 1e6 * time / len(Z), 1e6 * theirs / len(Z), theirs / time)
    return table


def _radio() -> Table:
    table = Table(
        "Raw IQ",
        "`doa.make_capture`: 0.1 s from five antennas on a ring of 25 cm, at 433.92 MHz and 2.4 "
        "MS/s, with DC and gains within 1 dB; 100 draws of the bearings and offsets. The share "
        "with the right count and every bearing within 2°. Tuned is the first signal's channel, "
        "12.5 kHz at 50 kS/s. Calibrated has random phases, and a calibration on 10 dB. The plain "
        "method is MUSIC on the whole capture without its mean, and is told the count.",
        ["signals", "raw", "tuned", "calibrated", "plain MUSIC"],
    )
    cases = {
        "none": [],
        "one of 10 dB": [(10, 1)],
        "packets of 10 dB, on 2% of the time": [(10, 0.02)],
        "two channels, 30 and 10 dB": [(30, 1), (10, 1)],
    }
    for name, signals in cases.items():
        rights = [_radio_trial(np.random.default_rng(seed), signals) for seed in range(1000, 1100)]
        shares = [f"{share:.0%}" for share in np.mean(rights, axis=0)]
        table.add(name, *shares[:3], shares[3] if signals else "")
    return table


def _radio_trial(rng: np.random.Generator, signals: list) -> list[bool]:
    offsets = 25e3 * rng.choice(np.arange(-40, 41), 3, replace=False) + rng.uniform(-5e3, 5e3, 3)
    angles, phases = rng.uniform(0, 360, 3), np.exp(2j * np.pi * rng.random(5))
    emitters = [Emitter(angles[k], snr, offsets[k], duty) for k, (snr, duty) in enumerate(signals)]
    X, truth = make_capture(ANTENNAS, emitters, random_state=rng), angles[: len(signals)]
    known = make_capture(ANTENNAS, [Emitter(angles[2], 10, offsets[2])], random_state=rng)
    calibrated = calibrate(
        RadioTracker(ANTENNAS, 2.4e6, carrier_hz=CARRIER_HZ), known * phases, angles[2]
    )
    mixed = X * np.exp(-2j * np.pi * offsets[0] / 2.4e6 * np.arange(len(X)))[:, None]
    tuned = signal.lfilter(signal.firwin(101, 0.25), 1, signal.resample_poly(mixed, 1, 48), axis=0)[
        100:
    ]

    def found(array, samples, rate):
        tracker = RadioTracker(array, rate, carrier_hz=CARRIER_HZ)
        tracker.track(samples)
        return tracker.overall_deg()

    def is_right(bearings, wanted):
        errors = np.abs((np.reshape(bearings, (-1, 1)) - wanted + 180) % 360 - 180)
        return len(bearings) == len(wanted) and bool((errors < 2).any(axis=0).all())

    return [
        is_right(found(ANTENNAS, X, 2.4e6), truth),
        is_right(found(ANTENNAS, tuned, 50e3), truth[:1]),
        is_right(found(calibrated, X * phases, 2.4e6), truth),
        is_right(_plain_music(X, len(truth)), truth),
    ]


def _plain_music(X: np.ndarray, count: int) -> np.ndarray:
    angles, noise = np.arange(0, 360, 0.25), np.linalg.eigh(np.cov(X.T))[1][:, : 5 - count]
    spectrum = -np.linalg.norm(ANTENNAS.steering(angles, C / CARRIER_HZ) @ noise.conj(), axis=1)
    peaks = np.flatnonzero((spectrum > np.roll(spectrum, 1)) & (spectrum >= np.roll(spectrum, -1)))
    return angles[peaks[np.argsort(-spectrum[peaks])][:count]]


def _commands() -> Table:
    table = Table(
        "The doa command",
        "Wall time of `driftspan doa` in a new process, with compiled kernels in the cache, "
        "the report included. The sound is a simulated room, repeated; 4 channels at 16 kHz. The "
        "IQ is 8-bit, from five antennas at 2.4 MS/s, with two steady signals and one in packets.",
        ["input", "seconds"],
    )
    _, positions, X, _ = next(_sound.rooms())
    Z = make_crossing().snapshots.astype(np.complex64)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savetxt(folder / "wav.csv", positions, delimiter=",", header="x,y", comments="")
        np.savetxt(folder / "npy.csv", np.arange(20) / 2, header="x_wavelengths", comments="")
        np.savetxt(
            folder / "cu8.csv", ANTENNAS.positions, delimiter=",", header="x,y,z", comments=""
        )
        emitters = [Emitter(40, 30, 3e5), Emitter(200, 10, -5e5), Emitter(120, 15, 8e5, 0.02)]
        iq = (128 * make_capture(ANTENNAS, emitters).view(np.float32) + 128).astype(np.uint8)
        for case, kind, samples in [
            ("4 s of sound", "wav", X),
            ("10 minutes of sound", "wav", np.tile(X.astype(np.float32), (150, 1))),
            ("1,010 snapshots of 20 sensors", "npy", Z),
            ("505,000 snapshots of 20 sensors", "npy", np.tile(Z, (500, 1))),
            ("20 s of IQ", "cu8", np.tile(iq, (200, 1))),
        ]:
            if kind == "wav":
                soundfile.write(folder / "in.wav", samples / np.abs(X).max(), _sound.RATE)
            elif kind == "cu8":
                samples.tofile(folder / "in.cu8")
            else:
                np.save(folder / "in.npy", samples)
            command = [*DRIFTSPAN, "doa"]
            command += [f"in.{kind}", "--array", f"{kind}.csv", "-o", "out", "--force"]
            command += ["--carrier-hz", f"{CARRIER_HZ}", "--sample-rate-hz", "2.4e6"] * (
                kind == "cu8"
            )
            options = {"cwd": folder, "check": True, "capture_output": True}
            table.add(case, *race(lambda c=command, o=options: subprocess.run(c, **o), repeats=1))
    return table
