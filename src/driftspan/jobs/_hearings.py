"""Hearings: the stretches of time in which a source is heard, as events of `driftspan doa`."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.doa import Directions
from driftspan.doa._sources import turn_deg

Hearing = dict[str, Any]

_JUMP_DEG = 20.0  # A column whose bearing jumps so far has passed to another source.


def follow_hearings(
    ongoing: list[Hearing], result: Directions, first_row: int, longest_pause: float
) -> list[Hearing]:
    """Carry the `ongoing` hearings through a result, and return them with those that begin in it.

    Each has its `column`, its `start` and `end` rows, the `n_rows` in which it was heard, its
    `first_deg`, `azimuth_deg` and `strength_db`, and whether it is still `ongoing`.
    """
    hearings, last_row = [], first_row + len(result.rejected) - 1
    before = {hearing["column"]: hearing for hearing in ongoing}
    for column in range(result.angles_deg.shape[1]):
        heard = np.flatnonzero(~np.isnan(result.strength_db[:, column]))
        rows, angles = first_row + heard, result.angles_deg[heard, column]
        own = [dict(before[column])] if column in before else []
        end, angle = (own[0]["end"], own[0]["azimuth_deg"]) if own else (-np.inf, 0.0)
        is_first = np.diff(rows, prepend=end) > longest_pause + 1
        is_first |= np.abs(turn_deg(np.diff(angles, prepend=angle))) > _JUMP_DEG
        for run in filter(len, np.split(np.arange(len(rows)), np.flatnonzero(is_first))):
            if is_first[run[0]]:
                start = {"start": int(rows[run[0]]), "first_deg": float(angles[run[0]])}
                own.append(start | {"column": column, "n_rows": 0, "strength_db": -np.inf})
            _extend(own[-1], rows[run], angles[run], result.strength_db[heard[run], column])
        for hearing in own:
            hearing["ongoing"] = hearing is own[-1] and last_row - hearing["end"] <= longest_pause
        hearings += own
    return hearings


def _extend(hearing: Hearing, rows: Array, angles_deg: Array, strengths_db: Array) -> None:
    hearing["end"], hearing["azimuth_deg"] = int(rows[-1]), float(angles_deg[-1])
    hearing["n_rows"] += len(rows)
    hearing["strength_db"] = max(hearing["strength_db"], float(strengths_db.max()))
