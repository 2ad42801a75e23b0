"""Directions of arrival."""

import subprocess
import tempfile
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path

import numpy as np
import pyroomacoustics as pra
import soundfile
from doa_py.algorithm import esprit
from doa_py.arrays import C, UniformLinearArray
from scipy import signal

import driftspan as ds
from benchmarks._harness import DRIFTSPAN, Table, race
from driftspan.doa import DirectionTracker, LinearArray, SensorArray, WidebandTracker, make_crossing

RATE, WINDOW = 16_000, 20
SQUARE = 0.02285 * np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
RING = ds.doa.CircularArray(6, radius_m=0.04).positions[:, :2]


def run(data: Path | None) -> Iterator[Table]:
    yield _crossing()
    yield _snapshot_speed()
    if data:
        yield _talkers(
            "Recorded talkers",
            "Four-microphone recordings from BrownsugarZeer/Multi_SSL, with talkers at 180°, 225° "
            "and 270°.",
            _recordings(data / "audio"),
        )
    yield _talkers(
        "Simulated rooms",
        "pyroomacoustics rooms of 7 × 6 × 3.5 m with a reverberation time of 0.3 s, and synthetic "
        "voices 1.5 m away, raised by up to 40° and at least 50° apart.",
        _rooms(),
    )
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


def _talkers(title: str, source: str, clips: Iterator[tuple]) -> Table:
    table = Table(
        title,
        f"{source} The error is the worst talker's, in degrees, over the whole clip, with the "
        "count given; turned is the worst of 12 rotations of the array's coordinates. NormMUSIC "
        "(pyroomacoustics; 512-point STFT, 300 to 3500 Hz, 360 azimuths) takes the whole clip for "
        "its error. For the times, in ms per second of sound, both take quarter-second blocks, "
        "with the STFT and without their set-up.",
        ["clip", "error", "turned", "count, if estimated", "NormMUSIC error", "time",
         "NormMUSIC time", "times faster"],
    )  # fmt: skip
    for name, positions, X, truth in clips:
        errors = []
        for turn in np.arange(12) * 31:
            turned = positions @ [1, 1j] * np.exp(1j * np.radians(turn))
            found = _overall(np.column_stack([turned.real, turned.imag]), X, len(truth))
            errors.append(_worst_error(found, truth + turn))
        tracker = WidebandTracker(SensorArray(positions), RATE, len(truth))
        peer = pra.doa.NormMUSIC(positions.T, RATE, 512, num_src=len(truth))
        blocks = np.split(X[: len(X) // 4000 * 4000], len(X) // 4000)
        ours, theirs = race(
            lambda tracker=tracker, blocks=blocks: [tracker.track(block) for block in blocks],
            lambda peer=peer, blocks=blocks: [_norm_music(peer, block) for block in blocks],
        )
        table.add(
            name,
            errors[0],
            max(errors),
            len(_overall(positions, X, None)),
            _worst_error(_norm_music(peer, X), truth),
            *(4000 * time / len(blocks) for time in (ours, theirs)),
            theirs / ours,
        )
    return table


def _overall(positions: np.ndarray, X: np.ndarray, n_sources: int | None) -> np.ndarray:
    tracker = WidebandTracker(SensorArray(positions), RATE, n_sources)
    tracker.track(X)
    return tracker.overall_deg()


def _norm_music(peer: pra.doa.NormMUSIC, X: np.ndarray) -> np.ndarray:
    spectra = pra.transform.stft.analysis(X, 512, 256, win=pra.hann(512))
    peer.locate_sources(spectra.transpose(2, 1, 0), freq_range=[300, 3500])
    return np.degrees(peer.azimuth_recon)


def _worst_error(found: np.ndarray, truth: np.ndarray) -> float | str:
    if len(found) < len(truth):
        return f"found {len(found)}"
    errors = np.abs((np.array(list(permutations(found))) - truth + 180) % 360 - 180)
    return round(float(errors.max(axis=1).min()), 1)


def _recordings(folder: Path) -> Iterator[tuple]:
    positions = np.loadtxt(folder / "array.csv", delimiter=",", skiprows=1)
    for count, word in enumerate(["one", "two", "three"], 1):
        for path in sorted(folder.glob(f"{word}_*.wav")):
            yield path.stem, positions, soundfile.read(path)[0], np.array([180, 225, 270])[:count]


def _rooms() -> Iterator[tuple]:
    rng, size, centre = np.random.default_rng(0), [7, 6, 3.5], np.array([3.3, 2.8, 1])
    absorption, order = pra.inverse_sabine(0.3, size)
    for name, positions in ("square of 4", SQUARE), ("ring of 6", RING):
        for count in 1, 2, 3:
            room = pra.ShoeBox(size, RATE, materials=pra.Material(absorption), max_order=order)
            truth = rng.uniform(0, 360) + np.cumsum(rng.uniform(50, 100, count))
            for azimuth, up in np.radians([truth, rng.uniform(0, 40, count)]).T:
                towards = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(up)]) * np.cos(up)
                room.add_source(centre + 1.5 * towards, signal=_voice(rng))
            room.add_microphone_array((centre + np.pad(positions, ((0, 0), (0, 1)))).T)
            room.simulate()
            X = room.mic_array.signals.T[: 4 * RATE]
            X = X + 0.05 * X.std() * rng.standard_normal(X.shape)
            yield f"{name}, {count} talking", positions, X, truth


def _voice(rng: np.random.Generator) -> np.ndarray:
    """Four seconds of syllables: gliding pulse trains through a resonance, and pauses."""
    syllables = []
    for _ in range(20):
        pitch_hz = np.linspace(*rng.uniform(100, 240, 2), RATE // 5)
        pulses = np.diff(np.floor(np.cumsum(pitch_hz) / RATE), prepend=0)
        formant = signal.iirpeak(rng.uniform(400, 3000), 3, RATE)
        envelope = signal.windows.tukey(len(pulses)) * (rng.random() < 0.7)
        syllables.append(signal.lfilter(*formant, pulses) * envelope)
    return np.concatenate(syllables)


def _commands() -> Table:
    table = Table(
        "The doa command",
        "Wall time of `driftspan doa` in a new process, with compiled kernels in the cache, "
        "the report included. The sound is a simulated room, repeated; 4 channels at 16 kHz.",
        ["input", "seconds"],
    )
    _, positions, X, _ = next(_rooms())
    Z = make_crossing().snapshots.astype(np.complex64)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savetxt(folder / "wav.csv", positions, delimiter=",", header="x,y", comments="")
        np.savetxt(folder / "npy.csv", np.arange(20) / 2, header="x_wavelengths", comments="")
        for case, kind, samples in [
            ("4 s of sound", "wav", X),
            ("10 minutes of sound", "wav", np.tile(X.astype(np.float32), (150, 1))),
            ("1,010 snapshots of 20 sensors", "npy", Z),
            ("505,000 snapshots of 20 sensors", "npy", np.tile(Z, (500, 1))),
        ]:
            if kind == "wav":
                soundfile.write(folder / "in.wav", samples / np.abs(X).max(), RATE)
            else:
                np.save(folder / "in.npy", samples)
            command = [*DRIFTSPAN, "doa"]
            command += [f"in.{kind}", "--array", f"{kind}.csv", "-o", "out", "--force"]
            options = {"cwd": folder, "check": True, "capture_output": True}
            table.add(case, *race(lambda c=command, o=options: subprocess.run(c, **o), repeats=1))
    return table
