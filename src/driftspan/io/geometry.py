"""The table that says where an array's sensors are."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.doa import SensorArray
from driftspan.errors import InputError
from driftspan.io.tables.side import read_side_table

_COORDINATE = re.compile(r"([xyz])(?:[ _]*[(\[]?(m|cm|mm|wavelengths)[)\]]?)?")
_METRES_IN = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_EXTRAS = ("channel", "gain", "gain_db", "phase_deg")
# A column such as z_in or gain_re must not be dropped in silence.
_MISSPELT = re.compile(r"[xyz][^a-z].*|.*(?:gain|phase|chan).*")


def read_array(path: Path) -> SensorArray:
    """Read one row per sensor: x, y, z, and perhaps channel, gain or gain_db, and phase_deg."""
    table = read_side_table(path)
    place, header = table.format.place, table.format.titles
    numeric = [name for name, cells in table.numbers.items() if np.isfinite(cells).any()]
    if header:
        titles = {name: header[name] or name for name in table.numbers}
    elif len(numeric) <= 3:
        titles = dict(zip(numeric, "xyz", strict=False))
    else:
        raise InputError(
            f"{path} has {len(numeric)} columns and no header. Give one row per sensor, "
            "under the header x,y or x,y,z."
        )
    roles = {name: title.strip().lower() for name, title in titles.items()}
    for name, role in roles.items():
        if not _is_known(role) and _MISSPELT.fullmatch(role):
            raise InputError(
                f"{path} has the column {titles[name]!r}. The known ones are x, y and z (in m, "
                f"or as x_cm, x_mm, x_wavelengths), {', '.join(_EXTRAS)}."
            )
    roles = {name: role for name, role in roles.items() if _is_known(role)}
    columns = {role: table.numbers[name] for name, role in roles.items()}
    # A line skipped under the header is a mistyped sensor, or units that would go unheeded.
    if table.units_line:
        raise InputError(
            f"{path}, {place} {table.units_line}: expected a sensor's numbers. "
            "Units go in the header, as in x_mm."
        )
    for role, values in columns.items():
        if (is_bad := ~np.isfinite(values)).any():
            raise InputError(f"{path}, {place} {table.lines[is_bad][0]}: {role} is not a number.")
    if not header and columns and _starts_with_row_numbers(list(columns.values())):
        raise InputError(
            f"The first column of {path} could be x or the sensors' numbers. Add a header."
        )
    try:
        if len(columns) < len(roles):
            raise InputError("Two columns have the same name.")
        channels = columns["channel"].tolist() if "channel" in columns else None
        return SensorArray(**_positions(columns), channels=channels, gains=_gains(columns))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def array_columns(array: SensorArray) -> dict[str, Array]:
    """The table that `read_array` turns back into this array."""
    unit = "" if array.in_metres else "_wavelengths"
    columns = {f"{axis}{unit}": array.positions[:, k] for k, axis in enumerate("xyz")}
    if array.channels is not None:
        columns["channel"] = array.channels
    if array.gains is not None:
        columns["gain_db"] = (20 * np.log10(np.abs(array.gains))).round(3)
        columns["phase_deg"] = np.angle(array.gains, deg=True).round(2)
    return columns


def _is_known(role: str) -> bool:
    return bool(_COORDINATE.fullmatch(role)) or role in _EXTRAS


def _starts_with_row_numbers(columns: list[Array]) -> bool:
    counts = columns[0][0] in (0, 1) and (np.diff(columns[0]) == 1).all()
    return bool(counts and any(np.ptp(column) for column in columns[1:]))


def _positions(columns: dict[str, Array]) -> dict[str, Any]:
    found = [match for role in columns if (match := _COORDINATE.fullmatch(role))]
    kinds = {match[2] == "wavelengths" for match in found}
    if len(kinds) != 1 or len({match[1] for match in found}) < len(found):
        raise InputError(
            "Expected the columns x, y and perhaps z, once each, and all in metres or all in "
            f"wavelengths; found {', '.join(match[0] for match in found) or 'none of them'}."
        )
    positions = np.zeros((len(columns[found[0][0]]), 3))
    for match in found:
        positions[:, "xyz".index(match[1])] = columns[match[0]] * _METRES_IN.get(match[2], 1.0)
    return {"positions_wavelengths" if kinds.pop() else "positions_m": positions}


def _gains(columns: dict[str, Array]) -> Any:
    if not columns.keys() & set(_EXTRAS[1:]):
        return None
    size = columns.get("gain", 1.0) * 10 ** (columns.get("gain_db", 0.0) / 20)
    return size * np.exp(1j * np.radians(columns.get("phase_deg", 0.0)))
