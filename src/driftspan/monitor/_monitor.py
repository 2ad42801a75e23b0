"""The monitor: checks, warm-up, and the assembly of results."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from driftspan._rows import Rows, one_row
from driftspan._types import Array
from driftspan.errors import InputError, check_count, check_number
from driftspan.monitor._detector import N_STATS, SCORE, THRESHOLD, WARMUP_ROWS
from driftspan.monitor._events import Event, EventLog, Judged, TimeOf
from driftspan.monitor._result import (
    BLAME,
    CLEANED,
    EXPECTED,
    FILLED,
    N_CELL_RESULTS,
    RESIDUAL,
    MonitorResult,
)
from driftspan.monitor._stages import NarrowStages, Stages, WideStages, without_wild_cells
from driftspan.monitor._stuck import LARGEST_READING, screen
from driftspan.state import Freezable, storable

WIDEST_NARROW = 128
_INFINITE_SCORE, _INFINITE_BLAME, _STUCK_BLAME = 25.0, 1e12, 6.0**2


@storable("monitor.Monitor")
class Monitor(Freezable):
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

    n_features_in_: int
    _events: EventLog
    _warmup: Array

    n_samples_seen_ = 0
    _stages: Stages | None = None
    _checked: tuple[object, ...] = ()
    _transient = ("_checked",)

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

    def __repr__(self) -> str:
        return (
            f"Monitor(false_alarm_rate={self.false_alarm_rate!r}, "
            f"accept_after={self.accept_after!r}, n_components={self.n_components!r})"
        )

    def update(self, x: Any, *, time: object = None) -> MonitorResult:
        """Judge one row of shape (n_features,), then learn it.

        `time` labels the row in events; a Series is labelled by its name.
        """
        like = None
        if hasattr(x, "to_frame") and hasattr(x, "iloc"):
            like, time = (type(x), {"index": x.index, "name": x.name}), time or x.name
        label = "" if time is None else str(time)
        if self._needs_no_conversion(x):
            return self._update_array(x, label)
        whole = self.track(one_row(x), times=[label] if label or like else None)
        return MonitorResult(
            whole._stats[0], whole.alarm[0], whole._cells[:, 0], whole.events, like
        )

    def track(self, X: Any, *, times: Any = None) -> MonitorResult:
        """Judge and then learn each row of X, (n_samples, n_features), in turn.

        `times` labels the rows in events: a sequence, or a function of the row's position in X.
        By default it is a DataFrame's index.
        """
        if self._frozen and self._stages is None:
            return self.decompose(X, times=times)
        rows = Rows(X)
        time_of = _labeller(X, times, rows.n_rows)
        self._admit(rows)
        stats, alarm = np.empty((rows.n_rows, N_STATS)), np.zeros(rows.n_rows, np.bool_)
        cells = np.empty((N_CELL_RESULTS, rows.n_rows, rows.n_features), rows.dtype)
        scratch = np.empty((N_CELL_RESULTS, rows.block_rows, rows.n_features))
        events: list[Event] = []
        for span, block in rows.blocks(np.dtype(np.float64)):
            held = self._hold(block, stats[span], cells[:, span]) if self._stages is None else 0
            if held == len(block):
                continue
            rest = slice(span.start + held, span.stop)
            direct = cells.dtype == np.float64
            out = cells[:, rest] if direct else scratch[:, : len(block) - held]
            labels = _shifted(time_of, rest.start)
            alarm[rest] = self._step(block[held:], labels, stats[rest], out, events)
            if not direct:
                cells[:, rest] = out
        if self.n_samples_seen_:
            self._events.collect(events, self.n_samples_seen_)
        like = (type(X), {"index": X.index, "columns": X.columns}) if hasattr(X, "iloc") else None
        return MonitorResult(stats, alarm, cells, events, like)

    def decompose(self, X: Any, *, times: Any = None, follows: bool = True) -> MonitorResult:
        """Judge the rows of X as a frozen monitor would, and change nothing.

        With `follows=False` they are a stretch of their own, counted from row 0, and not the
        stream's next rows. During warm-up the answer comes from a fit of the rows held so far.
        """
        if not self.n_samples_seen_:
            raise InputError("This Monitor has seen no rows yet. Call track() first.")
        judge = copy.copy(self).freeze()
        if self._stages is None:
            judge._stages = self._start(self._warmup[: self.n_samples_seen_])
        assert judge._stages is not None
        judge._stages = judge._stages.branch(follows=follows)
        judge._events = copy.deepcopy(self._events)
        if not follows:
            judge.n_samples_seen_, judge._events.open = 0, {}
        return judge.track(X, times=times)

    def _update_array(self, x: Array, label: str) -> MonitorResult:
        self._check_options()
        stats, cells = np.empty((1, N_STATS)), np.empty((N_CELL_RESULTS, 1, len(x)))
        events: list[Event] = []
        alarm = self._step(x.astype(np.float64)[None], lambda _: label, stats, cells, events)
        if self._events.open:
            self._events.collect(events, self.n_samples_seen_)
        return MonitorResult(stats[0], alarm[0], cells[:, 0].astype(x.dtype, copy=False), events)

    def _check_options(self) -> None:
        options = (self.false_alarm_rate, self.accept_after, self.n_components)
        if options == self._checked:
            return
        check_number("false_alarm_rate", self.false_alarm_rate, 0, 0.25, "(]")
        check_count("accept_after", self.accept_after, 10)
        if self.n_components is not None:
            check_count("n_components", self.n_components)
        self._checked = options

    def _needs_no_conversion(self, x: Any) -> bool:
        """Whether a single row can skip the general checks, which cost more than the step."""
        return (
            type(x) is np.ndarray
            and self._stages is not None
            and x.dtype.char in "df"
            and x.shape == (self.n_features_in_,)
        )

    def _admit(self, rows: Rows) -> None:
        """Run every check before anything changes."""
        self._check_options()
        if rows.dtype.kind == "c":
            raise InputError("Monitor takes real readings; got complex ones. Use RobustTracker.")
        if hasattr(self, "n_features_in_"):
            names = self._events.names
            rows.check_columns(self.n_features_in_, names, "Monitor")
            return
        if (self.n_components or 0) >= rows.n_features:
            raise InputError(
                f"The rank (n_components={self.n_components}) must be below the number of "
                f"sensors, {rows.n_features}. Choose a smaller rank, or none."
            )
        if rows.n_rows:
            self.n_features_in_ = rows.n_features
            self._warmup = np.zeros((WARMUP_ROWS, rows.n_features))
            self._events = EventLog(rows.names)
            if rows.names is not None:
                self.feature_names_in_ = np.array(rows.names, dtype=object)

    def _policy(self, learning: bool) -> tuple[float, int, bool]:
        # Counters must not overflow if a caller means "never" by a huge number.
        return float(self.false_alarm_rate), min(int(self.accept_after), 1 << 50), learning

    def _hold(self, X: Array, stats: Array, cells: Array) -> int:
        """Keep the rows that belong to the warm-up, filled forward; return their number."""
        first = self.n_samples_seen_
        held = min(len(X), WARMUP_ROWS - first)
        so_far = self._warmup[: first + held]
        so_far[first:] = np.where(np.abs(X[:held]) <= LARGEST_READING, X[:held], np.nan)
        reading = np.where(np.isnan(so_far), 0, np.arange(len(so_far))[:, None])
        last_reading = np.maximum.accumulate(reading, axis=0)[first:]
        stats[:held] = cells[:, :held] = np.nan
        cells[FILLED, :held] = cells[CLEANED, :held] = np.take_along_axis(so_far, last_reading, 0)
        self.n_samples_seen_ += held
        if len(so_far) == WARMUP_ROWS:
            self._stages = self._start(so_far)
            del self._warmup
        return held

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
        stages, policy = self._stages, self._policy(not self._frozen)
        assert stages is not None
        usable, stuck = np.empty(X.shape), np.empty(X.shape, np.bool_)
        n_dropped = screen(stages.repeats, X, policy[1], policy[2], usable, stuck)
        stages.step(usable, policy, stats, cells)
        blame, expected = cells[BLAME], cells[EXPECTED]
        np.subtract(X, expected, out=cells[RESIDUAL])
        if n_dropped:
            infinite = np.abs(X) > LARGEST_READING
            blame[infinite], stats[infinite.any(axis=1), SCORE] = _INFINITE_BLAME, _INFINITE_SCORE
        alarm: Array = stats[:, SCORE] > stats[:, THRESHOLD]
        block = Judged(self.n_samples_seen_, time_of, X, stats, blame, expected)
        ended += self._events.add(block, alarm)
        if n_dropped:
            foremost = np.maximum(blame.max(axis=1, keepdims=True) + 1, _STUCK_BLAME)
            np.copyto(blame, foremost, where=stuck)
            np.copyto(cells[FILLED:], X, where=stuck)
            for column in np.flatnonzero(stuck.any(axis=0)).tolist():
                ended += self._events.add(block, stuck[:, column], column)
            alarm |= stuck.any(axis=1)
        self.n_samples_seen_ += len(X)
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


def _shifted(time_of: TimeOf, offset: int) -> TimeOf:
    return lambda row: time_of(offset + row)
