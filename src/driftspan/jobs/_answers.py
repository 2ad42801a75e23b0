"""What a table job hands its model, and what comes back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array


class Stretch(NamedTuple):
    """Consecutive rows of one stream.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_sensors)
    first_row : int
        The number of the first of them in the input, counted from 0.
    label : function or None
        Gives the time of a row of `values` as the input spells it, if the table has times.
    times : ndarray of datetime64[ns], or None
        The times themselves, if they have dates. They may repeat, step back or be NaT.
    ticks : ndarray of datetime64[us], or None
        The times, with or without dates.
    """

    values: Array
    first_row: int
    label: Callable[[int], str] | None = None
    times: Array | None = None
    ticks: Array | None = None

    @property
    def places(self) -> Array:
        """Each row's number and its time in seconds, or NaN, as the reports' plots take them."""
        places = np.full((len(self.values), 2), np.nan)
        places[:, 0] = np.arange(self.first_row, self.first_row + len(places))
        if self.ticks is not None:
            places[:, 1] = self.ticks.view("timedelta64[us]") / np.timedelta64(1, "s")
        return places


@dataclass
class Answers:
    """What a model says about a stretch.

    Attributes
    ----------
    ready : ndarray of shape (n_rows,)
        False during warm-up.
    rows : dict of ndarray of shape (n_rows,)
        The columns of the row file.
    cells : dict of ndarray of shape (n_rows, n_sensors)
        Each becomes a file of that name, in the input's format.
    details : dict of ndarray of shape (n_rows, ...)
        Anything else that the job needs to know of each row.
    events : list of (int, dict)
        Each event's record, with the row of the stretch at which it came to stand like this.
    """

    ready: Array
    rows: dict[str, Array]
    cells: dict[str, Array] = field(default_factory=dict)
    details: dict[str, Array] = field(default_factory=dict)
    events: list[tuple[int, dict[str, Any]]] = field(default_factory=list)

    @staticmethod
    def concatenate(pieces: Sequence["Answers"]) -> "Answers":
        def joined(groups: list[dict[str, Array]]) -> dict[str, Array]:
            return {key: np.concatenate([group[key] for group in groups]) for key in groups[0]}

        events, start = [], 0
        for piece in pieces:
            events += [(start + row, event) for row, event in piece.events]
            start += len(piece.ready)
        return Answers(
            np.concatenate([piece.ready for piece in pieces]),
            joined([piece.rows for piece in pieces]),
            joined([piece.cells for piece in pieces]),
            joined([piece.details for piece in pieces]),
            events,
        )
