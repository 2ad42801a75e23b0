"""Spectrum sensing."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks._harness import Table, race
from driftspan.spectrum import FusionCenter, make_deployment

NOISY = {"shadowing_db": 4, "noise_db": (0.3, 1), "fading_db": (1.5, 4.3)}


def run(data: Path | None) -> Iterator[Table]:
    table = Table(
        "FusionCenter",
        "Means over 100 deployments of `spectrum.make_deployment` (60 slots, 40 receivers, 8% "
        "forged), with the power drawn from 10 to 50 dB and the exponent from 2 to 5. Every slot "
        "counts, from the first. Noisy means 4 dB of shadowing and, as in real receivers, 0.3 to "
        "1 dB of noise and 1.5 to 4.3 dB of fading; for detection the transmitter is on half the "
        "time, over a floor that adds in linear power.",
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
    if data:
        yield _recorded(data / "radio")


def _recorded(folder: Path) -> Table:
    table = Table(
        "Recorded reports",
        "Received power at fixed receivers of the POWDER testbed, University of Utah (Mitchell et "
        "al. 2022), without distances. The leading idle rows teach the floors, and the trailing "
        "ones count false alarms. No report is forged; the lies are added to 5% of the busy "
        "slots' reports, in 30 draws. The plain rule, any receiver 5 dB over its floor, lets one "
        "liar hold the band. The cut for forgeries was chosen with these files in view.",
        [
            "file",
            "busy",
            "plain rule",
            "false alarms",
            "called forged",
            "20 dB caught",
            "10 dB caught",
        ],
    )
    for path in sorted(path for path in folder.glob("*.csv") if "distances" not in path.name):
        rows = np.genfromtxt(path, delimiter=",", skip_header=1)
        Y, on = rows[:, :-1], rows[:, -1] > 0
        leading, heard = np.arange(len(on)) < on.argmax(), np.isfinite(Y)
        center = FusionCenter()
        result, caught = center.track(Y, idle=leading), []
        for lie_db in 20, 10:
            draws = (np.random.default_rng(0).random((30, *Y.shape)) < 0.05) & heard & on[:, None]
            flags = [
                FusionCenter().track(Y + lie_db * lies, idle=leading).forged[lies] for lies in draws
            ]
            caught.append(np.concatenate(flags).mean())
        plain = (center.floor_db_ + 5 < Y).any(axis=1)
        table.add(
            path.stem,
            *(f"{busy[on].mean():.1%}" for busy in (result.busy, plain)),
            f"{result.busy[~on & ~leading].sum()} of {np.sum(~on & ~leading)}",
            *(f"{share:.1%}" for share in (result.forged[heard].mean(), *caught)),
        )
    return table


def _deployments(give_exponent: bool, **options) -> list:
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
