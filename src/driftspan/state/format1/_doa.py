"""The arrays and direction trackers of 0.1.0."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.state._record import Record
from driftspan.state.format1._dump import Dump, Translator, stream_of

_SHARED_OPTIONS = "array n_sources max_sources wave_speed_m_s compass"


def _array(dump: Dump) -> Record:
    unit, positions = "m" if dump.in_metres else "wavelengths", dump.positions
    options = {
        "doa.SensorArray": {f"positions_{unit}": positions},
        "doa.LinearArray": {"n_sensors": len(positions), f"spacing_{unit}": float(positions[1, 0])},
        "doa.CircularArray": {
            "n_sensors": len(positions),
            f"radius_{unit}": float(positions[0, 0]),
        },
    }[dump.kind]
    return Record(dump.kind, options | dump.pick("channels gains"))


def _stream(dump: Dump, n_sensors: int, dtype: type) -> dict[str, Any]:
    channels = dump.array.options["channels"]
    return stream_of(dump, n_sensors if channels is None else int(channels.max()) + 1, dtype)


def _degrees(places: Array, line_scale: float) -> Array:
    if not line_scale:
        return np.asarray(360 * places % 360)
    angles: Array = np.degrees(np.arcsin(np.clip((places - np.rint(places)) / line_scale, -1, 1)))
    return angles


def _tracks(table: Array, line_scale: float) -> dict[str, Any]:
    _, place, velocity, age, unseen, _, _, column, power, quiet, _ = table[table[:, 3] > 0].T
    angles = _degrees(place, line_scale)
    return {
        "angles_deg": angles,
        "speeds_deg": (_degrees(place + velocity, line_scale) - angles + 180) % 360 - 180,
        "columns": column.astype(int),
        "powers": power,
        "quiet_shares": quiet,
        "ages": age.astype(int),
        "pauses": unseen.astype(int),
        "ids": np.cumsum(column >= 0) * (column >= 0),
    }


def _paths(
    tracks: dict[str, Any], n_steps: int, weights: Array, strengths_db: Array
) -> dict[str, Any]:
    """0.1.0 kept no paths, so each source has stood where it is now."""
    kept = (tracks["ids"] > 0) & (weights > 0)
    last = np.maximum(n_steps - tracks["pauses"][kept], 0)
    ends = np.column_stack([np.maximum(last - tracks["ages"][kept], 0), last])
    return {
        "n_steps": n_steps,
        "path_ids": tracks["ids"][kept],
        "path_ends": ends,
        "path_strengths_db": strengths_db[kept],
        "path_fits": np.ones(len(ends)),
        "path_angles_deg": tracks["angles_deg"][kept, None],
        "path_steps": ends.mean(axis=1, keepdims=True),
        "path_weights": weights[kept, None],
    }


def _cells(histogram: Array, is_line: bool) -> Array:
    """A line's cells ran from sin θ = -1.25 to 1.25; they now go round, from 0."""
    sines = 2.5 * ((np.arange(180) / 180 + 0.5) % 1 - 0.5)
    return np.interp(sines, np.linspace(-1.25, 1.25, 180), histogram) if is_line else histogram


def _narrowband(dump: Dump) -> Record:
    options = dump.pick(
        f"{_SHARED_OPTIONS} half_life method smoothing reject_interferers carrier_hz elevation_deg"
    )
    if dump.tracker is not None:
        unused = {"n_samples_seen": 0, "frozen": False}
        options["tracker"] = Record(dump.tracker.kind, dump.tracker.options, unused)
    state = dump._state
    _, weight, squares, rank, _, log_energy, log_off_share, log_noise = state.running.tolist()
    tracks = _tracks(state.tracks, dump._line_scale)
    # Noise can hold a column for a while, if the number of sources was given.
    heard = tracks["ages"] * (tracks["ages"] > 2 * state.settings[1]).astype(float)
    strengths_db = 10 * np.log10(tracks["powers"] + 1e-300) - 10 * log_noise / np.log(10)
    summary = (
        tracks
        | _paths(tracks, dump.n_samples_seen_, heard, strengths_db)
        | {
            "oversampling": 1,
            "covariance": state.covariance.conj() / (weight or 1),
            "weight": weight,
            "n_snapshots": weight**2 / (squares or 1),
            "components": state.basis[: int(rank)],
            "noise_power": float(np.exp(log_noise)),
            "usual_energy": float(np.exp(log_energy)),
            "usual_off_share": float(np.exp(log_off_share)),
            "tracker": dump.tracker,
        }
    )
    return Record(dump.kind, options, _stream(dump, state.steering.shape[1], complex), summary)


def _wideband(dump: Dump) -> Record:
    options = dump.pick(f"{_SHARED_OPTIONS} sample_rate_hz band_hz half_life_s frame_s")
    pool, n_sensors = dump._pool, len(dump._pending)
    tracks, is_line = _tracks(pool.tracks, dump._line_scale), dump._line_scale > 0
    recent, overall = ([_cells(row, is_line) for row in rows] for rows in (pool.recent, pool.total))
    angles = tracks["angles_deg"]
    cells = np.rint(72 * np.sin(np.radians(angles)) if is_line else angles / 2).astype(int) % 180
    strengths_db = 10 * np.log10(overall[2][cells] / tracks["ages"] + 1e-300)
    summary = (
        tracks
        | _paths(tracks, dump._n_frames, overall[0][cells], strengths_db)
        | {
            "step_s": dump.hop_ / dump.sample_rate_hz,
            "unfinished_frame": dump._pending.T,
            "frequencies_hz": np.arange(*dump._bins) * dump.sample_rate_hz / (2 * dump.hop_),
            "noise_powers": pool.floors / n_sensors,
        }
    )
    for when, (weights, squares, powers) in ("recent", recent), ("overall", overall):
        votes = {"weights": weights, "squares": squares, "powers": powers, "support": weights}
        summary |= {f"{when}_{what}": values for what, values in votes.items()}
    return Record(dump.kind, options, _stream(dump, n_sensors, float), summary)


TRANSLATORS: dict[str, Translator] = {
    "doa.SensorArray": _array,
    "doa.LinearArray": _array,
    "doa.CircularArray": _array,
    "doa.DirectionTracker": _narrowband,
    "doa.WidebandTracker": _wideband,
}
