"""The readings around events, seen against expected, kept in fixed memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.report._charts import BLUE, ORANGE, Chart, Panel, hover, line, stacked
from driftspan.report._time_axis import TimeAxis
from driftspan.report._timeline import FIRST_SERIES, ROW, joined, thinned

Event = dict[str, Any]
"""It has the rows `start` and `end`, and `sensors`, each with a `name`, the foremost first."""

_N_SENSORS = 3
_MARGIN_ROWS = 60
# An event may be named long after its start, so this much is remembered of every sensor.
_MOST_ROWS, _MOST_CELLS = 1000, 100_000
_SPANS = 128
_LEAST_PANEL_PX, _CHART_PX = 95, 200


@dataclass(eq=False)
class CloseUps:
    """Follows the foremost sensors of some events, from before their start to after their end."""

    sensors: list[str]
    latest: Array = field(default_factory=lambda: np.empty((0, 0)))
    """For each of the latest rows: its place, every sensor as seen, and then as expected."""
    cuts: dict[str, dict[str, Array]] = field(default_factory=dict)
    """Points with the series seen and expected, by event and sensor."""

    def add(self, places: Array, seen: Array, expected: Array, events: Sequence[Event]) -> None:
        """Take the next rows, and every event that may yet be shown. Others are forgotten."""
        earlier, self.cuts = self.cuts, {}
        for event in events:
            cuts = earlier.get(key := _key(event))
            if cuts is None or event["end"] + _MARGIN_ROWS >= places[0, ROW]:
                cuts = self._extended(cuts or {}, event, places, seen, expected)
            self.cuts[key] = cuts
        length = min(_MOST_ROWS, max(_MARGIN_ROWS, _MOST_CELLS // len(self.sensors)))
        new = np.hstack([places[-length:], _real(seen[-length:]), _real(expected[-length:])])
        self.latest = joined(self.latest, new)[-length:]

    def points(self, event: Event) -> dict[str, Array]:
        """What is kept of an event, by sensor. It is nothing if the event came before the plots."""
        return {name: cut for name, cut in self.cuts.get(_key(event), {}).items() if len(cut)}

    def chart(self, event: Event, axis: TimeAxis, expected_as: str = "expected") -> Chart | None:
        cuts = self.points(event)
        panels: list[Panel] = []
        for name, points in cuts.items():
            x, rows, seen, expected = axis.spread(points)
            values = "seen %{y:.6~g}", f"{expected_as} %{{customdata[1]:.6~g}}"
            told = hover(axis.hover, *values, columns=[rows, expected])
            named = {"showlegend": False} if panels else {}
            traces = line(x, expected, ORANGE, expected_as, line={"width": 2}, **named)
            traces += line(x, seen, BLUE, "seen", **told, **named)
            panels.append(Panel(name, max(_LEAST_PANEL_PX, _CHART_PX // len(cuts)), traces))
        description = f"The event's sensors, seen against {expected_as}"
        return stacked(description, axis.layout, *panels, hovermode="x") if panels else None

    def span(self, event: Event, axis: TimeAxis) -> Array:
        """Where an event begins and ends, by the close-up's own times where it has them."""
        rows = np.array([event["start"], event["end"]])
        span = axis.at(rows)
        for points in self.points(event).values():
            x, known, *_ = axis.spread(points)
            end, point = np.nonzero(rows[:, None] == known)
            span[end] = x[point]
        return span

    def _extended(
        self, cuts: dict[str, Array], event: Event, places: Array, seen: Array, expected: Array
    ) -> dict[str, Array]:
        extended = {}
        for name in (sensor["name"] for sensor in event["sensors"][:_N_SENSORS]):
            cut, j = cuts.get(name, np.empty((0, 0))), self.sensors.index(name)
            first = cut[-1, ROW] + 1 if len(cut) else event["start"] - _MARGIN_ROWS
            bounds = first, event["end"] + _MARGIN_ROWS + 1
            if len(self.latest):
                held = self.latest[slice(*np.searchsorted(self.latest[:, ROW], bounds))]
                own = FIRST_SERIES + j
                cut = joined(cut, held[:, [*range(FIRST_SERIES), own, own + len(self.sensors)]])
            new = slice(*np.searchsorted(places[:, ROW], bounds))
            series = _real(seen[new, j]), _real(expected[new, j])
            cut = joined(cut, np.column_stack([places[new], *series]))
            extended[name] = thinned(cut, _SPANS) if len(cut) > 6 * _SPANS else cut
        return extended


def _key(event: Event) -> str:
    return f"{event['start']} {event.get('kind', '')}"


def _real(values: Array) -> Array:
    return np.abs(values) if np.iscomplexobj(values) else values
