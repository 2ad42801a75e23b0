"""The monitor: checks, warm-up, and the assembly of results."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from driftspan._rows import Rows, names_of, one_row
from driftspan._types import Array
from driftspan.errors import InputError, check_count, check_number
from driftspan.model import StreamModel
from driftspan.monitor._detector import N_STATS, SCORE, THRESHOLD, WARMUP_ROWS
from driftspan.monitor._events import Event, EventLog, Judged, TimeOf
from driftspan.monitor._result import (
    BLAME,
    EXPECTED,
    FILLED,
    N_CELL_RESULTS,
    RESIDUAL,
    MonitorResult,
)
from driftspan.monitor._stages import NarrowStages, Stages, WideStages, without_wild_cells
from driftspan.monitor._stuck import LARGEST_READING, screen
from driftspan.monitor._summary import SUMMARY_SHAPES, lesson, restore_habits, summarize
from driftspan.state import storable

WIDEST_NARROW = 128
_INFINITE_SCORE, _INFINITE_BLAME, _STUCK_BLAME = 25.0, 1e12, 6.0**2


@dataclass(slots=True)
class _Output:
    """What one call fills in."""

    stats: Array
    alarm: Any
    cells: Array
    events: list[Event]
    time_of: TimeOf

    def __getitem__(self, rows: Any) -> "_Output":
        first, time_of = getattr(rows, "start", rows) or 0, self.time_of
        arrays = self.stats[rows], self.alarm[rows], self.cells[:, rows]
        return _Output(*arrays, self.events, lambda row: time_of(first + row))


@storable("monitor.Monitor")
class Monitor(StreamModel[_Output]):
    """Watch a table of sensors: score each row, raise alarms, blame sensors and fill gaps.

    It needs no training data. Each row is judged from the rows before it, and then learnt. NaN
    means missing. The first 100 rows are a warm-up, and get no score.

    Parameters
    ----------
    false_alarm_rate : float
        The share of ordinary rows that may alarm, at most 0.25. It can be changed at any time.
    accept_after : int
        An alarm that has lasted this many rows becomes the new normal. Early in a stream that
        happens sooner, once the alarm covers 40% of all rows so far.
    n_components : int or None
        The rank of the subspace, which is used for more than 128 sensors; None chooses it from
        the stream. Giving a rank selects the subspace for a narrower table too.

    Attributes
    ----------
    position_ : int
        The rows of the stream so far, frozen or not. Events count their rows in the same way.
    n_features_in_, n_samples_seen_ : int
    feature_names_in_ : array of str, if the first input had column names

    Notes
    -----
    A row costs O(n²) for up to 128 sensors, and O(n × rank) beyond. Memory does not grow with
    the stream. A frozen monitor learns nothing and accepts no change, but still follows the
    stream: its smoothing, gaps and events carry on from call to call.

    Examples
    --------
    >>> import numpy as np
    >>> import driftspan as ds
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 8)) + rng.normal(0, 0.1, (2000, 8))
    >>> X[1500:1550, 3] += 2
    >>> worst = max(ds.Monitor().track(X).events, key=lambda event: event.severity)
    >>> worst.start, worst.sensors
    (1500, (3,))
    """

    _state: Stages
    _events: EventLog

    position_ = 0
    _checked: tuple[object, ...] = ()
    _takes_missing = True
    _transient = ("_checked",)
    _summary_shapes: ClassVar[dict[str, str]] = SUMMARY_SHAPES

    def __init__(
        self,
        false_alarm_rate: float = 0.01,
        *,
        accept_after: int = 1500,
        n_components: int | None = None,
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.accept_after = accept_after
        self.n_components = n_components
        self._check_options()

    def update(self, x: Any, *, time: object = None) -> MonitorResult:
        """Judge one row of shape (n_features,), then learn it.

        `time` labels the row in events; a Series is labelled by its name.
        """
        like = None
        if hasattr(x, "to_frame") and hasattr(x, "iloc"):
            like, time = (type(x), {"index": x.index, "name": x.name}), time or x.name
        label = "" if time is None else str(time)
        if type(x) is np.ndarray and x.ndim == 1 and x.dtype.char in "df" and self._is_ready():
            self._check_options()
            row: _Output = self._feed_row(x, time_of=lambda _: label)
            if self._events.open:
                self._events.collect(row.events, self.position_)
            cells = row.cells.astype(x.dtype, copy=False)
            return MonitorResult(row.stats, row.alarm, cells, row.events)
        whole = self.track(one_row(x), times=[label] if label or like else None)
        return MonitorResult(
            whole._stats[0], whole.alarm[0], whole._cells[:, 0], whole.events, like
        )

    def track(self, X: Any, *, times: Any = None, labels: Any = None) -> MonitorResult:
        """Judge and then learn each row of X, (n_samples, n_features), in turn.

        `times` labels the rows in events: a sequence, or a function of the row's position in X.
        By default it is a DataFrame's index. `labels`, given alike, spells them differently.
        """
        times = times if labels is None else labels
        if self._frozen and not self._is_ready():
            return self.decompose(X, times=times)
        self._check_options()
        rows = Rows(X)
        out = self._feed(rows, time_of=_labeller(X, times, rows.n_rows), cell_type=rows.dtype)
        if self._is_ready():
            self._events.collect(out.events, self.position_)
        like = (type(X), {"index": X.index, "columns": X.columns}) if hasattr(X, "iloc") else None
        return MonitorResult(out.stats, out.alarm, out.cells, out.events, like)

    def decompose(
        self, X: Any, *, times: Any = None, labels: Any = None, follows: bool = True
    ) -> MonitorResult:
        """Judge the rows of X as a frozen monitor would, and change nothing.

        With `follows=False` they are a stretch of their own, counted from row 0, and not the
        stream's next rows. During warm-up the answer comes from a fit of the rows held so far.
        """
        judge = self._usable()._shallow_copy().freeze()
        judge._state = judge._state.branch(follows=follows)
        judge._events = copy.deepcopy(judge._events)
        if not follows:
            judge.position_, judge._events.open = 0, {}
        return judge.track(X, times=times, labels=labels)

    def set_params(self, **options: Any) -> Self:
        """Change options. Only a new `n_components` makes the monitor fit itself again."""
        changed = self.get_params() | options
        if changed.keys() != self.get_params().keys() or (
            changed["n_components"] != self.n_components
        ):
            return super().set_params(**options)
        vars(self).update(type(self)(**changed).get_params())
        return self

    def _is_ready(self) -> bool:
        return self.warmup_remaining == 0

    def _check_options(self) -> None:
        options = (self.false_alarm_rate, self.accept_after, self.n_components)
        if options == self._checked:
            return
        check_number("false_alarm_rate", self.false_alarm_rate, 0, 0.25, "(]")
        check_count("accept_after", self.accept_after, 10)
        if self.n_components is not None:
            check_count("n_components", self.n_components)
        self._checked = options

    def _check_stream(self, n_features: int, dtype: np.dtype) -> None:
        if (self.n_components or 0) >= n_features:
            raise InputError(
                f"The rank (n_components={self.n_components}) must be below the number of "
                f"sensors, {n_features}. Choose a smaller rank, or none."
            )

    def _working_dtype(self, dtype: np.dtype) -> np.dtype:
        return np.dtype(np.float64)

    def _warmup_rows(self, n_features: int) -> int:
        return WARMUP_ROWS

    def _new_output(self, n_rows: int, n_features: int, dtype: np.dtype, **context: Any) -> _Output:
        cells = np.empty((N_CELL_RESULTS, n_rows, n_features), context.get("cell_type", dtype))
        stats, alarm = np.empty((n_rows, N_STATS)), np.zeros(n_rows, np.bool_)
        return _Output(stats, alarm, cells, [], context.get("time_of", lambda _: ""))

    def _policy(self, learning: bool) -> tuple[float, int, bool]:
        # Counters must not overflow if a caller means "never" by a huge number.
        return float(self.false_alarm_rate), min(int(self.accept_after), 1 << 50), learning

    def _hold(self, X: Array, output: _Output) -> None:
        """Warm-up rows get no score, and are filled forward."""
        assert self._warmup is not None
        first = self.n_samples_seen_
        so_far = _finite(self._warmup[: first + len(X)])
        reading = np.where(np.isnan(so_far), 0, np.arange(len(so_far))[:, None])
        last_reading = np.maximum.accumulate(reading, axis=0)[first:]
        output.stats[:] = output.cells[:] = np.nan
        output.cells[FILLED:] = np.take_along_axis(so_far, last_reading, 0)
        self.position_ = first + len(X)

    def _end_warmup(self, rows: Array) -> None:
        super()._end_warmup(_finite(rows))
        self._events = EventLog(names_of(self))

    def _advance(self, X: Array, output: _Output, learn: bool) -> None:
        direct = output.cells.dtype == np.float64
        cells = output.cells if direct else np.empty(output.cells.shape)
        output.alarm[:] = self._step(X, output.time_of, output.stats, cells, output.events)
        if not direct:
            output.cells[:] = cells

    def _summary(self) -> dict[str, Any]:
        events = {"position": self.position_, "open_events": self._events.summary()}
        return summarize(self._state) | events

    def _rebuild(self, summary: dict[str, Any]) -> None:
        rows = lesson(summary)
        self._end_warmup(rows[:WARMUP_ROWS])
        rest = self._new_output(len(rows) - WARMUP_ROWS, rows.shape[1], rows.dtype)
        self._state.step(rows[WARMUP_ROWS:], self._policy(True), rest.stats, rest.cells)
        restore_habits(self._state, summary)
        self.position_ = int(summary["position"])
        self._events.reopen(summary["open_events"])

    def _start(self, rows: Array) -> Stages:
        n = self.n_features_in_
        narrow = n <= WIDEST_NARROW and self.n_components is None
        stages = NarrowStages(n) if narrow else WideStages(n, self.n_components)
        policy, usable = self._policy(True), np.empty_like(rows)
        screen(stages.repeats, rows, policy[1], True, usable, np.empty(rows.shape, np.bool_))
        stages.start(without_wild_cells(usable), policy)
        return stages

    def _step(
        self, X: Array, time_of: TimeOf, stats: Array, cells: Array, ended: list[Event]
    ) -> Array:
        """Fill `stats` and `cells` for rows past the warm-up, and return their alarms."""
        stages, policy = self._state, self._policy(not self._frozen)
        usable, stuck = np.empty(X.shape), np.empty(X.shape, np.bool_)
        n_dropped = screen(stages.repeats, X, policy[1], policy[2], usable, stuck)
        stages.step(usable, policy, stats, cells)
        blame, expected = cells[BLAME], cells[EXPECTED]
        np.subtract(X, expected, out=cells[RESIDUAL])
        if n_dropped:
            infinite = np.abs(X) > LARGEST_READING
            blame[infinite], stats[infinite.any(axis=1), SCORE] = _INFINITE_BLAME, _INFINITE_SCORE
        alarm: Array = stats[:, SCORE] > stats[:, THRESHOLD]
        block = Judged(self.position_, time_of, X, stats, blame, expected)
        ended += self._events.add(block, alarm)
        if n_dropped:
            foremost = np.maximum(blame.max(axis=1, keepdims=True) + 1, _STUCK_BLAME)
            np.copyto(blame, foremost, where=stuck)
            np.copyto(cells[FILLED:], X, where=stuck)
            for column in np.flatnonzero(stuck.any(axis=0)).tolist():
                ended += self._events.add(block, stuck[:, column], column)
            alarm |= stuck.any(axis=1)
        self.position_ += len(X)
        return alarm


def _labeller(X: Any, times: Any, n_rows: int) -> TimeOf:
    if times is None and hasattr(X, "iloc"):
        times = X.index
    if times is None:
        return lambda _: ""
    if not callable(times) and len(times) != n_rows:
        raise InputError(f"times has {len(times)} entries; expected one for each of {n_rows} rows.")
    label: Callable[[int], object] = (
        times if callable(times) else getattr(times, "iloc", times).__getitem__
    )
    return lambda row: str(label(row))


def _finite(rows: Array) -> Array:
    return np.where(np.abs(rows) <= LARGEST_READING, rows, np.nan)
