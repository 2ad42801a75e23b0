"""The crossing sources of "L1-Subspace Tracking for Streaming Data", section 4.4."""

from dataclasses import dataclass

import numpy as np

from driftspan._matrices import gaussian
from driftspan._types import Array
from driftspan.doa._arrays import LinearArray
from driftspan.errors import check_choice, check_count, check_number

_STILL_SNAPSHOTS, _SNR_DB, _INTERFERER_FREQUENCY = 10, (4, 5), 0.4


@dataclass(frozen=True)
class Crossing:
    """Snapshots with their truth. A spatial frequency f is the phase step in turns: sin θ / 2."""

    array: LinearArray
    snapshots: Array  # (n_snapshots, n_sensors)
    frequencies: Array  # (n_snapshots, 2)
    interfered: Array  # (n_snapshots,)
    interferer_frequency: float = _INTERFERER_FREQUENCY

    @property
    def angles_deg(self) -> Array:
        return np.asarray(np.degrees(np.arcsin(2 * self.frequencies)))

    def share_found(self, angles_deg: Array, tolerance: float = 0.005) -> float:
        """The share of snapshots with both spatial frequencies right, in either order.

        The first 50 are not scored, nor those in which the sources are within 0.02.
        """
        errors = np.sort(np.sin(np.radians(angles_deg)) / 2) - np.sort(self.frequencies)
        scored = np.ptp(self.frequencies, axis=1) > 0.02
        scored[:50] = False
        return float((np.abs(errors[scored]) <= tolerance).all(axis=1).mean())


def make_crossing(
    n_snapshots: int = 1010,
    n_sensors: int = 20,
    *,
    interferer_db: float = 0.0,
    interferer_share: float = 0.3,
    amplitudes: str = "phase",
    random_state: int | None = 0,
) -> Crossing:
    """Two sources at 4 and 5 dB over unit noise swap the spatial frequencies 0.2 and 0.3.

    They stand still for ten snapshots, of which the fifth holds the interferer, at 0.4.

    Parameters
    ----------
    interferer_db : the interferer's power over the second source's.
    interferer_share : the chance that a later snapshot holds the interferer.
    amplitudes : "phase" draws a phase for each source and snapshot, "sign" draws ±1, and
        "constant" is equation 38 as printed, whose signal has rank 1.
    """
    n_moving = check_count("n_snapshots", n_snapshots, _STILL_SNAPSHOTS + 1) - _STILL_SNAPSHOTS
    check_number("interferer_share", interferer_share, 0, 1, "[]")
    check_choice("amplitudes", amplitudes, ("phase", "sign", "constant"))
    array, rng = LinearArray(n_sensors), np.random.default_rng(random_state)
    moved = 0.1 * np.maximum(np.arange(1, n_snapshots + 1) - _STILL_SNAPSHOTS, 0) / n_moving
    frequencies = np.column_stack([0.2 + moved, 0.3 - moved, 0 * moved + _INTERFERER_FREQUENCY])
    interfered = rng.random(n_snapshots) < interferer_share
    interfered[:_STILL_SNAPSHOTS] = np.arange(_STILL_SNAPSHOTS) == 4 if interferer_share else False
    turns = rng.random((n_snapshots, 3))
    turns = {"phase": turns, "sign": np.round(turns) / 2, "constant": 0 * turns}[amplitudes]
    signals = 10 ** (np.array([*_SNR_DB, _SNR_DB[1] + interferer_db]) / 20) * np.exp(
        2j * np.pi * turns
    )
    signals[:, 2] *= interfered
    steering = np.exp(2j * np.pi * frequencies[:, :, None] * np.arange(n_sensors))
    noise = gaussian(rng, (n_snapshots, n_sensors), np.dtype(complex))
    snapshots = np.einsum("tk,tkj->tj", signals, steering) + noise
    return Crossing(array, snapshots, frequencies[:, :2], interfered)
