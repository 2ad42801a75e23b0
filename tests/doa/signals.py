"""Test signals, built from the physics and not from the package's steering vectors."""

import numpy as np

RATE = 16_000
SQUARE = 0.023 * np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])


def noise(rng, *shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)


def line(n_sensors):
    return np.column_stack([0.5 * np.arange(n_sensors), np.zeros(n_sensors)])


def circle(n_sensors, radius):
    turns = np.exp(2j * np.pi * np.arange(n_sensors) / n_sensors)
    return radius * np.column_stack([turns.real, turns.imag])


def snapshots(positions, azimuths_deg, n=400, snr_db=10, on=1, coherent=False, seed=0):
    """Positions are in wavelengths; azimuths have shape (n_sources,) or (n, n_sources)."""
    rng = np.random.default_rng(seed)
    azimuths = np.radians(np.broadcast_to(azimuths_deg, (n, np.shape(azimuths_deg)[-1])))
    nearer = np.stack([np.cos(azimuths), np.sin(azimuths)], -1) @ positions.T
    waveforms = (
        noise(rng, n, 1 if coherent else azimuths.shape[1]) * on * 10 ** (np.array(snr_db) / 20)
    )
    waves = waveforms[:, :, None] * np.exp(2j * np.pi * nearer)
    return waves.sum(axis=1) + noise(rng, n, len(positions))


def sound(positions_m, azimuths_deg, seconds=2, speed=343, elevation_deg=0, bursts=False, seed=0):
    """Delayed noise from each azimuth, 20 dB over the sensors' own; `bursts` mimics syllables."""
    rng, n = np.random.default_rng(seed), int(seconds * RATE)
    frequencies = np.fft.rfftfreq(n, 1 / RATE)[:, None]
    total = 0.01 * rng.standard_normal((n, len(positions_m)))
    up = np.radians(elevation_deg)
    for azimuth in np.radians(azimuths_deg):
        towards = np.array([np.cos(azimuth) * np.cos(up), np.sin(azimuth) * np.cos(up), np.sin(up)])
        early_s = positions_m @ towards[: positions_m.shape[1]] / speed
        waveform = 0.1 * rng.standard_normal(n)
        if bursts:
            waveform *= np.repeat(rng.random(n // 1600) < 0.4, 1600)
        shifted = np.fft.rfft(waveform)[:, None] * np.exp(2j * np.pi * frequencies * early_s)
        total += np.fft.irfft(shifted, n, axis=0)
    return total


def walk(positions_m, path_deg, seed=0):
    """Noise from a direction that changes every 20 ms, in syllables with pauses."""
    X = np.vstack([sound(positions_m, [a], 0.02, seed=seed + k) for k, a in enumerate(path_deg)])
    is_silent = np.arange(len(X)) / RATE % 1 > 0.7
    X[is_silent] = sound(positions_m, [], len(X) / RATE, seed=seed)[is_silent]
    return X


def off_by(angles_deg, truth_deg):
    return np.abs((np.asarray(angles_deg) - truth_deg + 180) % 360 - 180)
