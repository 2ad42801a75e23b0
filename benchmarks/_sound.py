"""Directions of sound: talkers who stand or walk, and their separation."""

from collections.abc import Iterator
from itertools import permutations
from pathlib import Path

import numpy as np
import pyroomacoustics as pra
import soundfile
from scipy import linalg, signal

import driftspan as ds
from benchmarks._harness import Table, race
from driftspan.doa import SensorArray, WidebandTracker, separate

RATE = 16_000
SQUARE = 0.02285 * np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
RING = ds.doa.CircularArray(6, radius_m=0.04).positions[:, :2]
HEXAGON = ds.doa.CircularArray(6, radius_m=0.045).positions[:, :2]
SIZE, CENTRE = [7, 6, 3.5], np.array([3.3, 2.8, 1])


def run(data: Path | None) -> Iterator[Table]:
    if data:
        yield _talkers(
            "Recorded talkers",
            "Four-microphone recordings from BrownsugarZeer/Multi_SSL, with talkers at 180°, 225° "
            "and 270°.",
            _recordings(data / "audio"),
        )
        yield _other_recordings(data / "audio" / "more")
    yield _talkers(
        "Simulated rooms",
        "pyroomacoustics rooms of 7 × 6 × 3.5 m with a reverberation time of 0.3 s, and synthetic "
        "voices 1.5 m away, raised by up to 40° and at least 50° apart.",
        rooms(),
    )
    yield _one_talker()
    yield _walker()
    yield _separation()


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


def rooms() -> Iterator[tuple]:
    rng, size, centre = np.random.default_rng(0), SIZE, CENTRE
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


def _off_by(angles, truth):
    return np.abs((angles - truth + 180) % 360 - 180)


def _srp(positions: np.ndarray, X: np.ndarray, rate: float = RATE, n_grid: int = 1440) -> float:
    length = round(rate * 0.032)
    spectra = pra.transform.stft.analysis(X, length, length // 2, win=pra.hann(length))
    peer = pra.doa.SRP(positions.T, rate, length, n_grid=n_grid)
    peer.locate_sources(spectra.transpose(2, 1, 0), freq_range=[300, 3500])
    return float(np.degrees(peer.azimuth_recon[0]))


def _responses(positions, directions_deg, distance=1.5, reverberation_s=0.3) -> list[np.ndarray]:
    """The room's impulse responses, (n_taps, n_microphones), from each azimuth and elevation."""
    absorption, order = pra.inverse_sabine(reverberation_s, SIZE)
    room = pra.ShoeBox(SIZE, RATE, materials=pra.Material(absorption), max_order=min(order, 25))
    for azimuth, up in np.radians(directions_deg):
        towards = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(up)]) * np.cos(up)
        room.add_source(CENTRE + distance * towards)
    room.add_microphone_array((CENTRE + np.pad(positions, ((0, 0), (0, 1)))).T)
    room.compute_rir()
    return [
        np.column_stack([np.pad(taps, (0, RATE))[: RATE // 2] for taps in source])
        for source in zip(*room.rir, strict=True)
    ]


def _heard(voice: np.ndarray, response: np.ndarray) -> np.ndarray:
    return signal.fftconvolve(voice[:, None], response, axes=0)[: len(voice)]


def _noisy(rng: np.random.Generator, X: np.ndarray, snr_db: float) -> np.ndarray:
    return X + 10 ** (-snr_db / 20) * X.std() * rng.standard_normal(X.shape)


def _other_recordings(folder: Path) -> Table:
    table = Table(
        "Other recordings",
        "One talker indoors and one 10 m away in a hall, from suiyuxuan/direction-of-arrival, and "
        "infrasound from InfraPy (Los Alamos), whose first arrival is published at a compass "
        "bearing of 318° to 321°. No option is given. The defaults were chosen with these in view.",
        ["clip", "sources found", "SRP-PHAT"],
    )
    square = np.loadtxt(folder / "square.csv", delimiter=",", skiprows=1)
    for name in "indoor", "hall_10m":
        X, rate = soundfile.read(folder / f"{name}.wav")
        tracker = WidebandTracker(SensorArray(square), rate)
        tracker.track(X)
        table.add(
            name,
            ", ".join(f"{a:.1f}°" for a in tracker.overall_deg()),
            f"{_srp(square, X, rate):.1f}°",
        )
    positions = np.loadtxt(folder / "infrasound.csv", delimiter=",", skiprows=1)
    tracker = WidebandTracker(SensorArray(positions), 100, compass=True)
    tracker.track(np.load(folder / "infrasound.npy"))
    in_order = sorted(tracker.sources(), key=lambda source: source.start)
    table.add("infrasound", ", then ".join(f"{source.azimuth_deg:.1f}°" for source in in_order), "")
    return table


def _one_talker() -> Table:
    table = Table(
        "One talker",
        "The same room with a reverberation time of 0.2 to 0.7 s, a voice 1 to 2.2 m away and "
        "raised by up to 25°, and noise 5 to 30 dB down: 20 draws for each array. The mean error "
        "in degrees over the whole clip. SRP-PHAT is that of pyroomacoustics, from 300 to 3500 Hz "
        "on a grid of 0.25°. No default was chosen on these rooms.",
        ["array", "driftspan", "SRP-PHAT", "count right"],
    )
    rng = np.random.default_rng(1)
    for name, positions in ("square of 4", SQUARE), ("ring of 6", RING):
        rows = []
        for _ in range(20):
            truth = rng.uniform(0, 360), rng.uniform(0, 25)
            (response,) = _responses(positions, [truth], rng.uniform(1, 2.2), rng.uniform(0.2, 0.7))
            X = _noisy(rng, _heard(_voice(rng), response), rng.uniform(5, 30))
            found = _overall(positions, X, None)
            rows.append(
                [*_off_by(np.array([found[0], _srp(positions, X)]), truth[0]), len(found) == 1]
            )
        ours, theirs, counted = np.mean(rows, axis=0)
        table.add(name, ours, theirs, f"{counted:.0%}")
    return table


def _walker() -> Table:
    table = Table(
        "A talker who walks",
        "A voice circles a hexagon of 4.5 cm radius for 8 s in the room of 0.3 s. The median error "
        "in degrees, at the time of each result. SRP-PHAT takes quarter seconds; its result comes "
        "at their end, and in hindsight belongs to their middle.",
        ["degrees a second", "driftspan", "sources", "SRP-PHAT", "SRP-PHAT in hindsight"],
    )
    rng, hop = np.random.default_rng(2), 256
    responses = _responses(HEXAGON, [(azimuth, 10) for azimuth in range(0, 360, 2)])
    for speed in 10, 30, 60:
        voice, X = np.concatenate([_voice(rng), _voice(rng)]), np.zeros((9 * RATE, len(HEXAGON)))
        for start in range(0, len(voice) - 2 * hop, hop):
            response = responses[round(speed * (start + hop) / RATE / 2) % len(responses)]
            piece = voice[start : start + 2 * hop] * signal.windows.hann(2 * hop, sym=False)
            X[start : start + len(response)] += _heard(
                np.resize(np.pad(piece, (0, RATE)), len(response)), response
            )
        X = _noisy(rng, X[: len(voice)], 20)
        tracker = WidebandTracker(SensorArray(HEXAGON), RATE)
        result = tracker.track(X)
        ours = np.nanmedian(_off_by(result.angles_deg[:, 0], speed * result.time_s))
        found = np.array([_srp(HEXAGON, block, n_grid=720) for block in np.split(X, 32)])
        theirs = [np.median(_off_by(found, speed * (np.arange(32) + at) / 4)) for at in (1, 0.5)]
        table.add(speed, ours, len(tracker.sources()), *theirs)
    return table


def _separation() -> Table:
    table = Table(
        "Separation",
        "Two voices 90° apart around the hexagon, for 8 s in the room of 0.3 s: five draws. The "
        "gain in signal-to-interference ratio over the first microphone, in dB, allowing filters "
        "of 512 taps. AuxIVA is that of pyroomacoustics, with 2048-point frames and 30 rounds, "
        "and its best output for each talker. driftspan's time includes finding the talkers.",
        ["method", "mean gain", "worst talker", "seconds"],
    )
    rng, rows = np.random.default_rng(3), {}
    for _ in range(5):
        first = rng.uniform(0, 360)
        responses = _responses(HEXAGON, [(first, 10), (first + 90, 10)])
        alone = [_heard(np.concatenate([_voice(rng), _voice(rng)]), each) for each in responses]
        X, references = _noisy(rng, sum(alone), 30), [each[:, 0] for each in alone]
        methods = {
            "driftspan": lambda X=X: _separated(X),
            "AuxIVA, 2 outputs": lambda X=X: _auxiva(X, 2),
            "AuxIVA, 6 outputs": lambda X=X: _auxiva(X, 6),
        }
        before = _ratios_db(X[:, 0], references)
        for (name, method), seconds in zip(
            methods.items(), race(*methods.values(), repeats=1), strict=True
        ):
            gains = np.max([_ratios_db(output, references) for output in method()], axis=0) - before
            rows.setdefault(name, []).append([gains.mean(), gains.min(), seconds])
    for name, values in rows.items():
        gains, worst, seconds = np.transpose(values)
        table.add(name, gains.mean(), worst.min(), seconds.mean())
    return table


def _separated(X: np.ndarray) -> list[np.ndarray]:
    tracker = WidebandTracker(SensorArray(HEXAGON), RATE)
    tracker.track(X)
    return separate(tracker, X)


def _auxiva(X: np.ndarray, n_outputs: int) -> np.ndarray:
    stft, window = pra.transform.stft, pra.hann(2048)
    spectra = stft.analysis(np.pad(X, ((0, 2048), (0, 0))), 2048, 512, win=window)
    outputs = pra.bss.auxiva(spectra, n_src=n_outputs, n_iter=30)
    signals = stft.synthesis(outputs, 2048, 512, win=stft.compute_synthesis_window(window, 512))
    return signals[1536 : 1536 + len(X)].T


def _ratios_db(output: np.ndarray, references: list[np.ndarray]) -> np.ndarray:
    """The signal-to-interference ratio for each talker, as BSS Eval defines it."""
    whole = _projection(output, references)
    parts = [_projection(output, [reference]) for reference in references]
    return 10 * np.log10([np.sum(part**2) / np.sum((whole - part) ** 2) for part in parts])


def _projection(output: np.ndarray, references: list[np.ndarray], n_taps: int = 512) -> np.ndarray:
    def lags(a, b):
        both = signal.correlate(a, b, method="fft")
        return both[len(b) - 1 :: -1][:n_taps], both[len(b) - 1 :][:n_taps]

    gram = np.block([[linalg.toeplitz(*lags(a, b)) for b in references] for a in references])
    targets = np.concatenate([lags(output, reference)[1] for reference in references])
    taps = linalg.solve(gram + 1e-9 * gram[0, 0] * np.eye(len(gram)), targets, assume_a="sym")
    return sum(map(signal.fftconvolve, references, taps.reshape(-1, n_taps)))
