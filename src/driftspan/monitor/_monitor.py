"""The monitor: its options and calls, the warm-up, and the assembly of results."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from driftspan._rows import Rows, by_name, names_of, one_row
from driftspan._types import Array
from driftspan.errors import InputError, check_count, check_number
from driftspan.model import StreamModel
from driftspan.monitor import _summary
from driftspan.monitor._events import Event
from driftspan.monitor._features import last_reading
from driftspan.monitor._pipeline import QUARTERS, Output, Pipeline, Settings
from driftspan.monitor._policy import Tally
from driftspan.monitor._repair import Anchor, Running
from driftspan.monitor._result import (
    BLAME,
    FILLED,
    N_CELL_RESULTS,
    N_STATS,
    SCORE,
    SECONDS,
    MonitorResult,
)
from driftspan.monitor._scorer import CLOCK, Vectors
from driftspan.monitor._screen import LARGEST_READING, Habits
from driftspan.monitor._times import clock_of, seconds_of
from driftspan.state import storable

WARMUP_ROWS = 100
_FEW_ROWS = 64
_WARMUP_HELD_OUT = [(0.6, 1.0)]
# The share of recent rows in alarm, from which a frozen baseline is out of date.
OUTDATED_SHARE = 0.8
_log = logging.getLogger("driftspan")


@dataclass(slots=True)
class _Call:
    """A call's output, with what came beside its rows."""

    out: Output
    label: Callable[[int], str]
    where: Array | None
    first: int = 0

    def __getitem__(self, rows: slice) -> "_Call":
        stats, alarm, cells, events = self.out
        where = None if self.where is None else self.where[rows]
        out = stats[rows], alarm[rows], cells[:, rows], events
        return _Call(out, self.label, where, self.first + (rows.start or 0))


@storable("monitor.Monitor")
class Monitor(StreamModel[_Call]):
    """Watch a table of sensors: score each row, raise alarms, blame sensors and fill gaps.

    It needs no training data. Each row is judged from the rows before it, and then learnt. NaN
    means missing. The first 100 rows are a warm-up, and get no score. Where rows are known to be
    good, begin with `fit` instead.

    Parameters
    ----------
    false_alarm_rate : float
        The share of ordinary rows that may alarm, at most 0.25. It can be changed at any time.
    accept_after : int
        An event that has lasted this many rows becomes the new normal. Early in a stream that
        happens sooner, once the event covers 40% of all rows so far.
    n_components : int or None
        The rank of the subspace, which is used for more than 128 sensors; None chooses it from
        the stream. Giving a rank selects the subspace for a narrower table too.
    angles : sequence of str or int
        The names or positions of columns in degrees, which wrap around. Without it, a column
        is taken for an angle once it has wrapped in both directions.

    Attributes
    ----------
    position_ : int
        The rows of the stream so far, frozen or not. Events count their rows in the same way.
    baseline_outdated_ : bool
        Whether it is frozen, and over 80% of the last few hundred rows were alarms.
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
    >>> [(event.start, event.sensors) for event in ds.Monitor().track(X).events]
    [(1500, (3,))]
    """

    _state: Pipeline

    _checked: tuple[object, ...] = ()
    _warned = False
    _takes_missing = True
    _transient = ("_checked", "_settings", "_warned")
    _layout = (3, Habits, Vectors, CLOCK, Tally, Anchor, Running)
    _summary_shapes: ClassVar[dict[str, str]] = _summary.SHAPES

    def __init__(
        self,
        false_alarm_rate: float = 0.01,
        *,
        accept_after: int = 1500,
        n_components: int | None = None,
        angles: Sequence[str | int] = (),
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.accept_after = accept_after
        self.n_components = n_components
        self.angles = angles
        self._check_options()

    def update(self, x: Any, *, time: object = None) -> MonitorResult:
        """Judge one row, then learn it: n_features values, or a dict or Series by column name.

        `time` is the row's time or label; that of a Series is its name.
        """
        if self._is_plain(x, 1):
            stats, alarm, cells, events = self._judge_plain(
                x[None],
                np.nan if time is None else seconds_of(time),
                lambda _: "" if time is None else str(time),
            )
            return MonitorResult(stats[0], alarm[0], cells[:, 0], events)
        like, names = None, names_of(self)
        cells = by_name(x, names, "Monitor")
        if hasattr(x, "to_frame") and hasattr(x, "iloc"):
            like = type(x), {"index": x.index if cells is x else names, "name": x.name}
            time = x.name if time is None else time
            cells = cells.astype(x.dtype) if x.dtype == np.float32 else cells
        whole = self.track(one_row(cells), times=["" if time is None else time])
        return MonitorResult(
            whole._stats[0], whole.alarm[0], whole._cells[:, 0], whole.events, like
        )

    def track(
        self, X: Any, *, times: Any = None, labels: Any = None, where: Any = None
    ) -> MonitorResult:
        """Judge and then learn each row of X, (n_samples, n_features), in turn.

        Parameters
        ----------
        times : sequence, or function of the row's position in X
            By default a DataFrame's index. They label the rows in events. A sequence of dates
            and times also lets the monitor learn daily and weekly seasons, and notice gaps.
        labels : the same
            Labels to use in place of the times.
        where : array of bool
            Rows where it is False are neither judged nor learnt. Their score is 0.
        """
        if self._frozen and self.warmup_remaining != 0:
            return self.decompose(X, times=times, labels=labels, where=where)
        if where is None and self._is_plain(X, 2) and 0 < len(X) <= _FEW_ROWS:
            return MonitorResult(*self._judge_plain(X, *clock_of(times, labels, len(X))))
        self._check_options()
        rows = Rows(X)
        self._check_angles(rows)
        seconds, label = clock_of(_times_of(X, times), labels, rows.n_rows)
        kept = _mask(where, rows.n_rows)
        out = self._feed(rows, cell_type=rows.dtype, seconds=seconds, label=label, where=kept).out
        like = (type(X), {"index": X.index, "columns": X.columns}) if hasattr(X, "iloc") else None
        if self.warmup_remaining == 0:
            self._add_ongoing(out[3])
        return MonitorResult(*out, like)

    def fit(self, X: Any, y: object = None, *, times: Any = None, where: Any = None) -> Self:
        """Forget everything, then learn rows that are known to be good. It does not freeze.

        The threshold comes from scoring each quarter of them with a fit to the other three.
        """
        settings, rows = self._check_options(), Rows(X)
        dtype, kept = self._admit(rows, reset=True), _mask(where, rows.n_rows)
        self._check_angles(rows, reset=True)
        seconds = np.zeros(rows.n_rows) + clock_of(_times_of(X, times), None, rows.n_rows)[0]
        if (n_rows := rows.n_rows if kept is None else np.count_nonzero(kept)) < WARMUP_ROWS // 2:
            raise InputError(f"fit() needs at least {WARMUP_ROWS // 2} rows; got {n_rows}.")
        values = np.vstack([block for _, block in rows.blocks(dtype)])
        self._begin(rows.n_features, dtype)
        rows.record_names(self)
        self._state, self._warmup, self.n_samples_seen_ = self._new_pipeline(), None, int(n_rows)
        self._state.learner.trusted = True
        self._state.start(values, seconds, settings, QUARTERS, kept)
        self._state.leave_out(0)  # What comes next need not follow on from these rows.
        return self

    def decompose(
        self,
        X: Any,
        *,
        times: Any = None,
        labels: Any = None,
        where: Any = None,
        follows: bool = True,
    ) -> MonitorResult:
        """Judge the rows of X as a frozen monitor would, and change nothing.

        With `follows=False` they are a stretch of their own, counted from row 0, and not the
        stream's next rows. During warm-up the answer comes from a fit of the rows held so far.
        """
        judge = self._usable()._shallow_copy()
        judge._state = judge._pipeline().branch(follows=follows)
        judge._frozen = judge._warned = True
        return judge.track(X, times=times, labels=labels, where=where)

    def freeze(self) -> Self:
        """Learn the rows so far, and then no more. Rows are still judged."""
        if self.warmup_remaining == 0 and self._pipeline().fitted < self._state.n_learnt:
            self._state.refit()
        return super().freeze()

    def set_params(self, **options: Any) -> Self:
        """Change options. Only new `n_components` or `angles` make the monitor fit itself again."""
        present = self.get_params()
        changed = {
            name for name in options if name not in present or options[name] != present[name]
        }
        if changed - {"false_alarm_rate", "accept_after"}:
            return super().set_params(**options)
        vars(self).update(type(self)(**present | options).get_params())
        return self

    @property
    def position_(self) -> int:
        return self._state.position if self.warmup_remaining == 0 else self.n_samples_seen_

    @property
    def baseline_outdated_(self) -> bool:
        judging = self._frozen and self.warmup_remaining == 0
        return judging and bool(self._state.policy.state[0]["alarm_share"] > OUTDATED_SHARE)

    def _is_plain(self, X: Any, ndim: int) -> bool:
        """Whether the input can skip the general checks, which cost more than a few rows do."""
        return (
            type(X) is np.ndarray
            and self._warmup is None
            and self._dtype is not None
            and X.ndim == ndim
            and X.shape[-1] == self.n_features_in_
            and X.dtype.char in "df"
        )

    def _judge_plain(self, X: Array, seconds: Any, label: Callable[[int], str]) -> Output:
        settings, pipeline, (n_rows, n) = self._check_options(), self._pipeline(), X.shape
        stats, cells = np.empty((n_rows, N_STATS)), np.empty((N_CELL_RESULTS, n_rows, n))
        stats[:, SECONDS], first, is_double = seconds, pipeline.position, X.dtype is self._dtype
        out: Output = stats, np.empty(n_rows, np.bool_), cells, []
        rows = X if is_double and X.flags.carray else X.astype(np.float64, "C")
        pipeline.advance(rows, settings, lambda row: label(row - first), out)
        self.n_samples_seen_ += n_rows * settings.learning
        if pipeline.in_episode or pipeline.log.outages:
            self._add_ongoing(out[3])
        return out if is_double else (stats, out[1], cells.astype(X.dtype.char), out[3])

    def _add_ongoing(self, events: list[Event]) -> None:
        if self._frozen and not self._warned and self.baseline_outdated_:
            self._warned = True
            _log.warning(
                "The frozen baseline may be out of date: nearly every recent row is an alarm."
            )
        events += self._state.log.ongoing(self._state.policy)

    def _check_options(self) -> Settings:
        options = (self.false_alarm_rate, self.accept_after, self.n_components, self._frozen)
        if options != self._checked:
            check_number("false_alarm_rate", self.false_alarm_rate, 0, 0.25, "(]")
            check_count("accept_after", self.accept_after, 10)
            if self.n_components is not None:
                check_count("n_components", self.n_components)
            # Counters must not overflow if a caller means "never" by a huge number.
            patience = min(int(self.accept_after), 1 << 50)
            self._settings = Settings(float(self.false_alarm_rate), patience, not self._frozen)
            self._checked = options
        return self._settings

    def _check_angles(self, rows: Rows, *, reset: bool = False) -> None:
        if reset or self._dtype is None:
            self._angle_columns(rows.n_features, rows.names)

    def _angle_columns(self, n: int, names: list[str] | None) -> list[int]:
        known = {j: j for j in range(n)} | {name: j for j, name in enumerate(names or [])}
        angles = [self.angles] if isinstance(self.angles, str | int) else self.angles
        if unknown := [angle for angle in angles if angle not in known]:
            raise InputError(f"angles has {unknown[0]!r}, which is none of the {n} columns.")
        return sorted({known[angle] for angle in angles})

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

    def _new_output(self, n_rows: int, n_features: int, dtype: np.dtype, **context: Any) -> _Call:
        cells = np.empty((N_CELL_RESULTS, n_rows, n_features), context.get("cell_type", dtype))
        stats, alarm = np.empty((n_rows, N_STATS)), np.zeros(n_rows, np.bool_)
        stats[:, SECONDS] = context.get("seconds", np.nan)
        return _Call((stats, alarm, cells, []), context.get("label", str), context.get("where"))

    def _hold(self, X: Array, output: _Call) -> None:
        """Warm-up rows get no score, and are filled forward."""
        assert self._warmup is not None
        first, (stats, _, cells, _) = self.n_samples_seen_, output.out
        held = self._warmup[first : first + len(X)]
        held[np.abs(X) > LARGEST_READING] = np.nan
        stats[:] = cells[:] = np.nan
        so_far = self._warmup[: first + len(X)]
        cells[FILLED:] = np.take_along_axis(so_far, last_reading(so_far)[first:], 0)
        if output.where is not None:
            held[~output.where], cells[FILLED:, ~output.where] = np.nan, X[~output.where]

    def _new_pipeline(self) -> Pipeline:
        n, names = self.n_features_in_, names_of(self)
        return Pipeline(n, self.n_components, self._angle_columns(n, names), names)

    def _start(self, rows: Array) -> Pipeline:
        pipeline = self._new_pipeline()
        pipeline.start(rows, np.full(len(rows), np.nan), self._check_options(), _WARMUP_HELD_OUT)
        return pipeline

    def _pipeline(self) -> Pipeline:
        """The state. One that was rebuilt from a summary is fitted only now, which loads faster."""
        pipeline = self._state
        if pipeline.learner.scorer is None:
            pipeline.settle(pipeline.learner.memory, self.false_alarm_rate, QUARTERS)
        return pipeline

    def _advance(self, X: Array, output: _Call, learn: bool) -> None:
        pipeline, settings = self._pipeline(), self._check_options()
        stats, alarm, cells, events = output.out
        offset, where = output.first - pipeline.position, output.where
        exact = cells if cells.dtype == np.float64 else np.empty(cells.shape)
        cuts = [] if where is None else (np.flatnonzero(where[1:] != where[:-1]) + 1).tolist()
        for low, high in pairwise([0, *cuts, len(X)]):
            part = stats[low:high], alarm[low:high], exact[:, low:high], events
            if where is None or where[low]:
                pipeline.advance(
                    X[low:high], settings, lambda row: output.label(row + offset), part
                )
            else:
                pipeline.leave_out(high - low)
                stats[low:high] = exact[:, low:high] = np.nan
                stats[low:high, SCORE] = exact[BLAME, low:high] = 0
                exact[FILLED:, low:high] = X[low:high]
        if exact is not cells:
            cells[:] = exact

    def _summary(self) -> dict[str, Any]:
        return _summary.summarize(self._state)

    def _rebuild(self, summary: dict[str, Any]) -> None:
        self._state = self._new_pipeline()
        _summary.restore(self._state, summary, self.n_samples_seen_)


def _times_of(X: Any, times: Any) -> Any:
    return X.index if times is None and hasattr(X, "iloc") else times


def _mask(where: Any, n_rows: int) -> Array | None:
    mask = None if where is None else np.asarray(where)
    if mask is not None and (mask.dtype != np.bool_ or mask.shape != (n_rows,)):
        raise InputError(
            f"where must hold True or False for each of {n_rows} rows; "
            f"got {mask.dtype} of shape {mask.shape}."
        )
    return mask
