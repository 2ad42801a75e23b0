"""Events: what an operator is told."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.monitor._policy import IDLE, OPEN, QUIET_ROWS, STATE, Policy, Tally
from driftspan.monitor._result import EVENT_START, SCORE
from driftspan.monitor._screen import SILENT, STUCK
from driftspan.state import snapshot_part

MOST_NAMED = 10
_CLEAR_BLAME = 3.0**2
_LEAP = 4.0  # An event came on slowly if its first sensor's blame has grown by less than this.
_DRIFT_PATIENCE = 10 * QUIET_ROWS  # A drift hovers at the threshold before it passes it for good.
_TOGETHER = 50  # Sensors that fail within this many rows of the first fail together.
_MOMENTS = ("start", "end", "peak")
_TOTALS = ("n_alarms", "peak_score", "severity")
_CELLS = ("total_blame", "blame", "seen", "expected", "first_out")

LabelOf = Callable[[int], str]  # Of a position in the current block.


class Event(NamedTuple):
    """Something that happened. Its `kind`, `start` and `opened` never change.

    Attributes
    ----------
    kind : str
        "deviation"; "drift" if it came on slowly; "stuck" for sensors that repeat a value;
        "silent" for sensors, or a whole feed, that stopped reporting; "accepted" for the moment
        at which a lasting or recurring change became normal.
    start, end, peak : int
        The first, last and highest-scoring row, as rows of the stream counted from 0.
    peak_score : float
    n_alarms : int
    severity : float
        The score's excess over the threshold, summed over the alarms. A stuck row counts 1.
    sensors : tuple
        Up to 10 column names (positions, if the columns have no names): the one that went out
        first, then the most blamed.
    seen, expected, blame : tuple of float
        For each of those sensors, in the row where its blame was highest.
    start_time, end_time, peak_time : str
        The labels of those rows, or "" if the rows have none.
    ongoing : bool
        Whether later rows can still extend the event.
    opened, closed : int
        The rows at which there was enough evidence for it, and at which it was known to be over.
        `closed` is -1 while it is ongoing.
    """

    kind: str
    start: int
    end: int
    peak: int
    peak_score: float
    n_alarms: int
    severity: float
    sensors: tuple[str | int, ...]
    seen: tuple[float, ...]
    expected: tuple[float, ...]
    blame: tuple[float, ...]
    start_time: str
    end_time: str
    peak_time: str
    ongoing: bool
    opened: int = -1
    closed: int = -1


def moment(kind: str, row: int, label: str, *named: tuple[Any, ...]) -> Event:
    """An event of one row and no alarm; `named` is its sensors, seen, expected and blame."""
    sensors, seen, expected, blame = named
    return Event(
        kind, row, row, row, 0.0, 0, 0.0, sensors, seen, expected, blame,
        label, label, label, False, row, row,
    )  # fmt: skip


def acceptance(event: Event, row: int, label: str) -> Event:
    return moment("accepted", row, label, event.sensors, event.seen, event.expected, event.blame)


@snapshot_part
@dataclass
class _Outage:
    """Sensors that stuck or fell silent together. Each list has an entry for each of them."""

    kind: str
    start: int
    start_time: str
    peak_score: float
    end: int = 0
    end_time: str = ""
    columns: list[int] = field(default_factory=list)
    seen: list[float] = field(default_factory=list)
    expected: list[float] = field(default_factory=list)
    blame: list[float] = field(default_factory=list)
    still_out: list[int] = field(default_factory=list)


@snapshot_part
class EventLog:
    """The open events. The numbers of a deviation or drift are in the policy's state."""

    _growing = ("outages",)

    def __init__(self, names: list[str] | None) -> None:
        self.names = names
        self.kind, self.opened = "", 0
        self.labels = dict.fromkeys(_MOMENTS, "")
        self.outages: list[_Outage] = []

    def name(self, columns: Sequence[int]) -> tuple[str | int, ...]:
        return tuple(self.names[j] for j in columns) if self.names else tuple(columns)

    def note_labels(self, policy: Policy, first: int, label_of: LabelOf) -> None:
        """Keep the labels of the episode's rows from `first` on, while those are at hand."""
        state = policy.state[0]
        for name in _MOMENTS:
            if state[name] >= first:
                self.labels[name] = label_of(int(state[name]))

    def open(self, policy: Policy, row: int) -> None:
        """The episode has just become an event."""
        state, tally = policy.state[0], Tally(*policy.tally)
        lead = _ranked(policy.tally, int(state["n_alarms"]))[0][0]
        gradual = tally.total_blame[lead] < _LEAP * tally.lean[lead] * state["n_alarms"]
        gradual &= not state["is_sudden"]
        self.kind, self.opened = "drift" if gradual else "deviation", row
        state["awaited"], state["patience"] = lead, _DRIFT_PATIENCE if gradual else QUIET_ROWS

    def close(self, policy: Policy, row: int) -> Event:
        event = self._episode(policy)._replace(ongoing=False, closed=row)
        policy.state["stage"], self.kind = IDLE, ""
        return event

    def ongoing(self, policy: Policy) -> list[Event]:
        events = [self._outage(outage) for outage in self.outages]
        return [*events, self._episode(policy)] if self.kind else events

    def _episode(self, policy: Policy) -> Event:
        start, end, peak, n_alarms, peak_score, severity = policy.state.view(_NUMBERS_ONLY).item()
        columns, _, blame, seen, expected, _ = zip(*_ranked(policy.tally, n_alarms), strict=True)
        return Event(
            self.kind, start, end, peak, peak_score, n_alarms, severity, self.name(columns),
            seen, expected, blame, *self.labels.values(), True, self.opened,  # type: ignore[call-arg, arg-type]
        )  # fmt: skip

    def _outage(self, outage: _Outage) -> Event:
        n_alarms = (outage.end + 1 - outage.start) * (outage.kind == "stuck")
        named = self.name(outage.columns), outage.seen, outage.expected, outage.blame
        first = moment(
            outage.kind, outage.start, outage.start_time, *(tuple(a[:MOST_NAMED]) for a in named)
        )
        return first._replace(
            end=outage.end, end_time=outage.end_time, peak_score=outage.peak_score,
            n_alarms=n_alarms, severity=float(n_alarms), ongoing=True, closed=-1,
        )  # fmt: skip

    def follow_outages(
        self, first: int, label_of: LabelOf, trouble: Array, stats: Array, cells: tuple[Array, ...]
    ) -> list[Event]:
        """Take in a block's stuck and silent cells, and return the events that end.

        `cells` is the block's readings, expected values and blame.
        """
        ended = []
        for kind, code in ("stuck", STUCK), ("silent", SILENT):
            out = np.zeros((len(trouble) + 1, trouble.shape[1]), np.bool_)
            out[1:] = trouble == code
            for outage in self.outages:
                out[0, outage.still_out] |= outage.kind == kind
            for t in np.flatnonzero((out[1:] != out[:-1]).any(axis=1)).tolist():
                row, latest = first + t, None
                for outage in [each for each in self.outages if each.kind == kind]:
                    outage.still_out = [j for j in outage.still_out if out[t + 1, j]]
                    if t:
                        outage.end, outage.end_time = row - 1, label_of(row - 1)
                    if outage.still_out:
                        latest = outage
                    else:
                        self.outages.remove(outage)
                        ended.append(self._outage(outage)._replace(ongoing=False, closed=row))
                if new := np.flatnonzero(out[t + 1] & ~out[t]).tolist():
                    # Those that fail in the course of one deviation have one cause, too.
                    if not latest or latest.start < min(row - _TOGETHER, stats[t, EVENT_START]):
                        latest = _Outage(kind, row, label_of(row), float(stats[t, SCORE]))
                        self.outages.append(latest)
                    latest.still_out += new
                    new = [j for j in new if j not in latest.columns]
                    latest.columns += new
                    lists = latest.seen, latest.expected, latest.blame
                    for values, plane in zip(lists, cells, strict=True):
                        values += plane[t, new].tolist()
        for outage in self.outages:
            outage.end = first + len(trouble) - 1
            outage.end_time = label_of(outage.end)
        self.outages.sort(key=lambda outage: (outage.start, outage.kind))
        return ended

    def summary(self, policy: Policy) -> list[dict[str, Any]]:
        """The open events, as docs/state.md describes them."""
        cells: list[dict[str, Any]] = [
            {name: np.array(getattr(outage, name)) for name in ("columns", *_CELLS[1:4])}
            | {"still_out": outage.still_out}
            for outage in self.outages
        ]
        if self.kind:
            columns = np.arange(policy.tally.shape[1])
            cells.append(dict(zip(_CELLS, policy.tally, strict=False), columns=columns))
        fields = ("kind", "opened", *_NUMBERS, *(f"{name}_time" for name in _MOMENTS))
        return [
            {name: getattr(event, name) for name in fields} | more
            for event, more in zip(self.ongoing(policy), cells, strict=True)
        ]

    def reopen(self, policy: Policy, events: list[dict[str, Any]]) -> None:
        """The inverse of `summary`."""
        state, tally = policy.state[0], Tally(*policy.tally)
        for event in events:
            columns = event["columns"].tolist()
            if event["kind"] in ("stuck", "silent"):
                plain = ("kind", "start", "start_time", "peak_score", "end", "end_time")
                lists = {name: event[name].tolist() for name in ("columns", *_CELLS[1:4])}
                lists["still_out"] = list(event.get("still_out", columns))
                self.outages.append(_Outage(**{name: event[name] for name in plain}, **lists))
                continue
            for name in _NUMBERS:
                state[name] = event[name]
            for name in _CELLS:
                getattr(tally, name)[columns] = event.get(name, np.inf)
            self.open(policy, event.get("opened", event["start"]))
            state["stage"], self.kind = OPEN, event["kind"]
            self.labels = {name: event[f"{name}_time"] for name in _MOMENTS}


_NUMBERS = [*_MOMENTS, *_TOTALS]
_NUMBERS_ONLY = STATE[_NUMBERS]
_TOTAL, _BLAME = map(Tally._fields.index, ("total_blame", "blame"))


def _ranked(stack: Array, n_alarms: int) -> list[tuple[Any, ...]]:
    """The sensors to name, each as its column and its `_CELLS`.

    First comes the one that went out first, then the most blamed. An open event needs this after
    every row, and the few that are clearly out are sorted faster as lists.
    """
    total, blame = stack[_TOTAL], stack[_BLAME]
    worst = total.argmax()
    clear = (total >= min(_CLEAR_BLAME * n_alarms, total.item(worst) / 4)) & (blame >= _CLEAR_BLAME)
    clear[worst] = True
    columns = clear.nonzero()[0]
    cells = stack[: len(_CELLS)].take(columns, axis=1).tolist()
    named = sorted(zip(columns.tolist(), *cells, strict=True), key=itemgetter(1), reverse=True)
    named.insert(0, named.pop(named.index(min(named, key=itemgetter(-1)))))
    return named[:MOST_NAMED]
