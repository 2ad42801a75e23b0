"""Sources and transmissions as rows of sources.csv and paths.csv."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.doa import Source


def source_columns(sources: list[Source], seconds_per_step: float | None) -> dict[str, Array]:
    """Without `seconds_per_step`, times count samples."""
    unit, scale = _time_unit(seconds_per_step)
    return {
        "source": np.array([source.source_id or source.id for source in sources], np.int64),
        f"start_{unit}": (_values(sources, "start") * scale).round(6),
        f"end_{unit}": (_values(sources, "end") * scale).round(6),
        "azimuth_deg": rounded_deg(_values(sources, "azimuth_deg")),
        "spread_deg": _values(sources, "spread_deg").round(2),
        "elevation_deg": _values(sources, "elevation_deg").round(1),
        "moving": _values(sources, "is_moving") > 0,
        "strength_db": _values(sources, "strength_db").round(1),
        "model_fit": _values(sources, "model_fit").round(3),
        "echo_deg": _values(sources, "echo_deg").round(1),
        "ongoing": _values(sources, "is_open") > 0,
    }


def channel_columns(sources: list[Source], has_rate: bool) -> dict[str, Array]:
    unit, digits = ("hz", 0) if has_rate else ("per_sample", 6)
    return {
        f"frequency_{unit}": _values(sources, "frequency_hz").round(digits),
        f"width_{unit}": _values(sources, "width_hz").round(digits),
    }


def path_columns(sources: list[Source], seconds_per_step: float | None) -> dict[str, Array]:
    unit, scale = _time_unit(seconds_per_step)
    times, angles, _ = np.vstack([source.path for source in sources]).T
    return {
        "source": np.repeat([source.id for source in sources], [len(s.path) for s in sources]),
        f"time_{unit}": (times * scale).round(6),
        "azimuth_deg": rounded_deg(angles),
    }


def source_entries(columns: dict[str, Array]) -> list[dict[str, Any]]:
    """The rows, for summary.json."""
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def rounded_deg(angles_deg: Array) -> Array:
    rounded = angles_deg.round(2)
    return np.where(rounded == 360, 0, rounded)


def _time_unit(seconds_per_step: float | None) -> tuple[str, float]:
    return ("s", seconds_per_step) if seconds_per_step else ("sample", 1.0)


def _values(sources: list[Source], name: str) -> Array:
    return np.array([getattr(source, name) for source in sources], float)
