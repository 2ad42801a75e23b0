"""Simulated deployments."""

from dataclasses import dataclass

import numpy as np

from driftspan._types import Array


@dataclass(frozen=True)
class Deployment:
    """Reports with their truth. `noise_floor_db` is None if the receivers have no floor."""

    reports_db: Array  # (n_slots, n_receivers)
    distances_m: Array
    power_db: Array  # (n_slots,); NaN while the transmitter is off
    forged: Array  # (n_slots, n_receivers)
    noise_floor_db: float | None


def make_deployment(
    n_slots: int = 60,
    n_receivers: int = 40,
    *,
    power_db: float = 30.0,
    path_loss_exponent: float = 4.0,
    shadowing_db: float = 0.0,
    noise_db: float | tuple[float, float] = 0.0,
    fading_db: float | tuple[float, float] = 0.0,
    forged_share: float = 0.08,
    duty_cycle: float = 1.0,
    snr_db: float | None = None,
    random_state: int | None = 0,
) -> Deployment:
    """The scenario of section 4.3 of "L1-Subspace Tracking for Streaming Data", and harder ones.

    Receivers stand 5 to 6 km from a transmitter whose power varies by 10% above `power_db`. The
    reference distance is 20 m, and a forged report is 20 dB too high.

    Parameters
    ----------
    shadowing_db, noise_db : the deviation of each receiver's fixed offset, and of each report.
    fading_db : the deviation of the signal in each report. This and `noise_db` may be a range, from
        which each receiver draws its own. Real ones have `noise_db=(0.3, 1), fading_db=(1.5, 4.3)`.
    duty_cycle : the share of slots in which the transmitter is on; needs `snr_db` if below 1.
    snr_db : the mean received power over a noise floor that adds in linear power; None for none.
    """
    rng, shape = np.random.default_rng(random_state), (n_slots, n_receivers)
    distances = rng.uniform(5000, 6000, n_receivers)
    power = power_db + 10 * np.log10(rng.uniform(1, 1.1, n_slots))
    gains = 10 * path_loss_exponent * np.log10(20 / distances)
    received = power[:, None] + gains + shadowing_db * rng.standard_normal(n_receivers)
    # The scatter has a generator of its own, so that it changes no other draw.
    other = rng.spawn(1)[0]
    noise, fading = (
        other.uniform(np.min(r), np.max(r), n_receivers) for r in (noise_db, fading_db)
    )
    floor = None
    if snr_db is not None:
        floor, on = float(received.mean() - snr_db), rng.random(n_slots) < duty_cycle
        power[~on] = np.nan
    received += fading * other.standard_normal(shape)
    if floor is not None:
        received = 10 * np.log10(on[:, None] * 10 ** (received / 10) + 10 ** (floor / 10))
    forged = rng.random(shape) < forged_share
    reports = received + noise * rng.standard_normal(shape) + 20 * forged
    return Deployment(reports, distances, power, forged, floor)
