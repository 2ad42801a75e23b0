"""Spectrum sensing."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks._harness import Table, race
from driftspan.spectrum import FusionCenter, make_deployment

NOISY = {"shadowing_db": 4, "noise_db": 0.5}


def run(data: Path | None) -> Iterator[Table]:
    table = Table(
        "FusionCenter",
        "Means over 100 deployments of `spectrum.make_deployment` (60 slots, 40 receivers, 8% "
        "forged), with the power drawn from 10 to 50 dB and the exponent from 2 to 5. Every slot "
        "counts, from the first. Noisy means 4 dB of shadowing and 0.5 dB of noise; for detection "
        "the transmitter is on half the time, over a floor that adds in linear power.",
        ["case", "measure", "result"],
    )
    errors = [
        np.linalg.norm(result.power_db - truth.power_db) / np.linalg.norm(truth.power_db)
        for truth, result in _deployments(give_exponent=False)
    ]
    table.add("noise-free, exponent unknown", "power error, equation 34", np.mean(errors))
    withheld = [np.isnan(result.power_db).mean() for _, result in _deployments(False, **NOISY)]
    table.add("noisy, exponent unknown", "power withheld", f"{np.mean(withheld):.2%}")

    runs, case = _deployments(True, **NOISY), "noisy, exponent given"
    errors, forged, flagged = _pooled(runs)
    table.add(case, "RMS power error, dB", np.sqrt(np.mean(errors**2)))
    stated = np.concatenate([result.power_uncertainty_db for _, result in runs])
    table.add(case, "stated uncertainty, dB", np.sqrt(np.mean(stated**2)))
    table.add(case, "forgeries caught", f"{flagged[forged].mean():.2%}")
    table.add(case, "honest reports flagged", f"{flagged[~forged].mean():.2%}")

    for snr_db in 0, -10:
        runs = _deployments(True, duty_cycle=0.5, snr_db=snr_db, **NOISY)
        on = np.concatenate([~np.isnan(truth.power_db) for truth, _ in runs])
        busy = np.concatenate([result.busy for _, result in runs])
        case, (errors, forged, flagged) = f"noisy, signal {snr_db} dB over the floor", _pooled(runs)
        table.add(case, "detected", f"{busy[on].mean():.2%}")
        table.add(case, "false alarms, 1% asked", f"{busy[~on].mean():.2%}")
        table.add(case, "RMS power error, dB", np.sqrt(np.nanmean(errors**2)))
        table.add(case, "forgeries caught", f"{flagged[forged].mean():.2%}")
        table.add(case, "honest reports flagged", f"{flagged[~forged].mean():.2%}")

    for n_receivers in 40, 400:
        table.add(f"{n_receivers} receivers", "µs per slot: `track`, `update`", _speed(n_receivers))
    yield table


def _deployments(give_exponent: bool, **options: float) -> list:
    rng, runs = np.random.default_rng(5), []
    for seed in range(1000, 1100):
        power, exponent = rng.uniform(10, 50), rng.uniform(2, 5)
        truth = make_deployment(
            power_db=power, path_loss_exponent=exponent, random_state=seed, **options
        )
        given = exponent if give_exponent else None
        center = FusionCenter(truth.distances_m, 20, given, noise_floor_db=truth.noise_floor_db)
        runs.append((truth, center.track(truth.reports_db)))
    return runs


def _pooled(runs: list) -> list[np.ndarray]:
    parts = [(r.power_db - truth.power_db, truth.forged, r.forged) for truth, r in runs]
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def _speed(n_receivers: int) -> str:
    truth = make_deployment(2000, n_receivers, **NOISY)
    center, Y = FusionCenter(truth.distances_m, 20, 4), truth.reports_db
    times = race(lambda: center.track(Y), lambda: [center.update(y) for y in Y])
    return ", ".join(f"{1e6 * time / len(Y):.3g}" for time in times)
