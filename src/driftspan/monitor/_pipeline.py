"""The path of a block of rows through screen, scorer, policy and repairer, and the upkeep."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from driftspan._types import Array
from driftspan.monitor import _repair
from driftspan.monitor._events import MOST_NAMED, Event, EventLog, LabelOf, acceptance, moment
from driftspan.monitor._learner import Learner, usual_step
from driftspan.monitor._memory import LONGEST_INTAKE, STRETCH, Memory
from driftspan.monitor._peers import Peers, consult, learn_peers
from driftspan.monitor._policy import Tally, calibrate, decide, new_policy, set_levels, start_afresh
from driftspan.monitor._result import (
    BLAME,
    BROAD,
    CLEANED,
    EXPECTED,
    FILLED,
    JUMP,
    LATE,
    LEVEL,
    N_STATS,
    RESIDUAL,
    SECONDS,
    SKIPPED,
)
from driftspan.monitor._scorer import Opinions, Vectors, score_rows
from driftspan.monitor._screen import FEED, INFINITE, SENTINELS, STUCK, Habits, new_habits, screen
from driftspan.monitor._times import spell_like
from driftspan.state import snapshot_part

_GROWTH = 2  # The scorer is fitted again once a sensor has this many times as many readings,
_LONGEST_INTERVAL = 8192  # or after this many rows.
# A fit leaves out this latest share of the stream, up to so many rows. A fault may have begun
# there that has not yet shown.
_DELAY, _LONGEST_DELAY = 1 / 3, 1000
_HOLD_ROWS = 400  # For which an event keeps its threshold, so that it cannot end by lifting that.
_YOUNG_SHARE = 0.4  # A change that covers this share of all rows is as normal as the rest.
_ATTENTION_ROWS = 2000  # For which the repairer works harder after a gap.
_BUSY_STRIDE, _IDLE_STRIDE = 4, 13  # It learns from one row in this many, with and without gaps.
_INFINITE_BLAME, _STUCK_BLAME = 1e12, 6.0**2
QUARTERS = [(0.0, 0.25), (0.25, 0.5), (0.5, 0.75), (0.75, 1.0)]


class Settings(NamedTuple):
    false_alarm_rate: float
    accept_after: int
    learning: bool


# What a call fills in: the statistics, which arrive with the times, alarms, cells and events.
Output = tuple[Array, Array, Array, list[Event]]


@snapshot_part
class Pipeline:
    """Everything that a monitor knows."""

    _room: tuple[Array, ...] | None = None  # Working space for single rows.
    _transient = ("_room",)

    def __init__(
        self, n: int, rank: int | None, angles: list[int], names: list[str] | None
    ) -> None:
        self.habits, self.feed = new_habits(n), np.array([(np.nan, np.nan, 0, 0)], FEED)
        self.learner, self.policy = Learner(n, rank, angles), new_policy(n)
        self.repairer, self.log = _repair.new_repairer(n), EventLog(names)
        self.position = self.n_learnt = self.until_review = 0
        # When each was last done, in learnt rows.
        self.reviewed = self.levelled = self.fitted = self.solved = 0
        self.readings_to_refit = np.zeros(n)
        self.repair_stride, self.rate = 1, 0.0
        self.peers: Peers | None = None
        self.last_gap = -_ATTENTION_ROWS
        self.in_episode = False
        self.n_left_out = 0  # During the episode.
        self.last_seen = np.nan  # In the last event.

    def start(
        self, X: Array, seconds: Array, settings: Settings, parts: Any, kept: Array | None = None
    ) -> None:
        """Learn the first rows of a stream at once; the threshold comes from held-out `parts`."""
        positions, self.position = np.arange(len(X)), len(X)
        if kept is not None:
            X, seconds, positions = X[kept], seconds[kept], positions[kept]
        usable, stats = np.empty_like(X), np.zeros((len(X), N_STATS))
        stats[:, SECONDS] = seconds
        self.feed["step_s"] = usual_step(positions, seconds) or np.nan
        # With no patience, whatever spells these rows have become the sensors' habits.
        screen(self.habits, self.feed, X, 0, True, usable, np.empty(X.shape, np.int8), stats)
        memory, stamps = Memory(X.shape[1], all_rows=True), np.c_[positions, seconds]
        for each in memory, self.learner.memory:
            each.keep(usable, np.isnan(usable), stamps, np.ones(len(X), np.bool_))
        self.n_learnt = len(X)
        self.settle(memory, settings.false_alarm_rate, parts)
        self.learner.memory.forget_values(self.habits[SENTINELS])

    def settle(self, memory: Memory, rate: float, parts: Any) -> None:
        """Fit the scorer, the threshold and the repairer to a memory."""
        learner, self.rate = self.learner, rate
        lesson = learner.refit(memory, self.habits)
        if evidence := list(learner.held_out(lesson, parts)):
            calibrate(self.policy, np.vstack(evidence))
        set_levels(self.policy, rate)
        self.feed["step_s"] = usual_step(lesson.positions, lesson.seconds) or np.nan
        self._rehearse(memory)
        self._note_fit()
        self.reviewed = self.solved = self.n_learnt
        self.until_review = learner.memory.make_room(STRETCH, self.position)

    def _rehearse(self, memory: Memory) -> None:
        """Let the repairer learn from the latest rows."""
        latest = memory.in_order()[-4 * LONGEST_INTAKE :]
        X = np.where(memory.missing[latest], np.nan, memory.rows[latest])
        stats, (positions, seconds) = np.zeros((len(X), N_STATS)), memory.stamps[latest, :2].T
        stats[:, SECONDS], stats[:, SKIPPED] = seconds, np.diff(positions, prepend=-np.inf) - 1
        opinions, first = (
            Opinions(*np.empty((len(Opinions._fields), *X.shape))),
            self.position - len(X),
        )
        self.learner.features.counted[:] = np.nan
        self.learner.score(X, first, stats, opinions)
        # Compiled now, and not at the first gap.
        consult(
            np.empty((2, 0)), np.empty((0, 0), np.float32), np.empty(0, np.float32), X[:0], X[:0]
        )
        # A fit to few rows knows them too well to teach the repairer anything.
        stride, unread = int(len(X) > LONGEST_INTAKE), np.empty((2, *X.shape))
        _, expected, _, excess = opinions
        _repair.repair(*self.repairer, first, stride, X, expected, expected, excess, *unread)
        if stride:
            _repair.solve(self.repairer, 0, len(X))

    def advance(self, X: Array, settings: Settings, label_of: LabelOf, out: Output) -> None:
        """Judge a block of rows. `label_of` takes a position in the stream."""
        if settings.false_alarm_rate != self.rate:
            self.rate = settings.false_alarm_rate
            set_levels(self.policy, self.rate)
        if len(X) == 1 or not settings.learning:
            self._step(X, settings, label_of, out)
            return
        (stats, alarm, cells, events), done = out, 0
        while done < len(X):
            # All learning happens at set rows, so that how the stream is cut changes nothing.
            rows = slice(done, done + min(self.until_review, self._until_accepted(settings)))
            part = stats[rows], alarm[rows], cells[:, rows], events
            self._step(X[rows], settings, label_of, part)
            done = rows.stop

    def leave_out(self, n_rows: int) -> None:
        """Pass over rows, as if the stream had paused."""
        self.position += n_rows
        self.n_left_out += n_rows * self.in_episode
        self.feed["paused"], self.learner.features.counted[:] = 1, np.nan
        if self.learner.scorer is not None:
            self.learner.scorer.clock["n_unbroken"] = 0

    def _step(self, X: Array, settings: Settings, label_of: LabelOf, out: Output) -> None:
        (stats, alarm, cells, events), (_, patience, learning) = out, settings
        learner, policy, first, n_ended = self.learner, self.policy, self.position, len(events)
        usable, trouble, forecast, excess = self._scratch(X.shape)
        blame, expected, residual = cells[BLAME], cells[EXPECTED], cells[RESIDUAL]
        filled, cleaned = cells[FILLED], cells[CLEANED]
        n_troubles = screen(self.habits, self.feed, X, patience, learning, usable, trouble, stats)
        if learner.features.plain and learner.scorer:
            score_rows(*learner.scorer, usable, stats, blame, expected, forecast, excess)
        else:
            forecast = np.empty(X.shape)
            learner.score(usable, first, stats, Opinions(blame, expected, forecast, excess))
        lately, stride = expected, self.repair_stride * learning
        if self.peers is not None:
            consult(*self.peers[:3], usable, lately := np.empty(X.shape))
        _repair.repair(
            *self.repairer, first, stride, usable, lately, expected, excess, filled, cleaned
        )
        np.subtract(X, expected, residual)
        if not learner.features.plain:
            learner.features.finish(usable, forecast, cells)
        if learning:
            learner.memory.add(usable, filled, first, stats)
        if n_troubles:
            infinite = trouble == INFINITE
            rows = infinite.any(axis=1)
            blame[infinite] = stats[rows, JUMP] = stats[rows, LEVEL] = _INFINITE_BLAME
            stats[rows, BROAD] = np.nan_to_num(stats[rows, BROAD])
        done = 0
        while (
            done := decide(*policy, first, learning, X, stats, blame, expected, alarm, done)
        ) > 0:
            self._open_or_close(first + done - 1, settings, label_of, events)
        self.in_episode = done < 0
        if done:
            self.log.note_labels(policy, first, label_of)
        if n_troubles or self.log.outages:
            self._report_troubles(X, settings, label_of, out, trouble)
        self.position += len(X)
        if learning:
            self.n_learnt += len(X)
            self.until_review -= len(X)
            if self.log.kind and self._acceptance_row(settings) < self.position:
                self._accept(label_of, events)
            if not self.until_review:
                self._review(label_of, events)
        if len(events) > n_ended + 1:
            events[n_ended:] = sorted(events[n_ended:], key=lambda e: (e.closed, e.start, e.kind))

    def _scratch(self, shape: tuple[int, ...]) -> tuple[Array, ...]:
        if self._room is None or shape[0] != 1:
            room = (
                np.empty(shape),
                np.empty(shape, np.int8),
                np.empty((shape[0], 0)),
                np.empty(shape),
            )
            if shape[0] != 1:
                return room
            self._room = room
        return self._room

    def _open_or_close(
        self, row: int, settings: Settings, label_of: LabelOf, events: list[Event]
    ) -> None:
        self.log.note_labels(self.policy, self.position, label_of)
        if not self.log.kind:
            self.log.open(self.policy, row)
            self.n_left_out, self.learner.has_news = 0, True
            return
        events.append(event := self.log.close(self.policy, row))
        if settings.learning:
            self._set_aside(event, settings, label_of, events)

    def _set_aside(
        self, event: Event, settings: Settings, label_of: LabelOf, events: list[Event]
    ) -> None:
        signature = Tally(*self.policy.tally).signature / event.n_alarms
        if self.learner.set_aside(event.start, event.end, signature, settings.accept_after):
            events.append(acceptance(event, event.closed, label_of(event.closed)))
            self.readings_to_refit[:] = 0
        elif (
            event.seen[0] == self.last_seen
            and not self.habits[_RESTS, self.policy.state[0]["awaited"]]
        ):
            self.readings_to_refit[:] = 0  # It may be a sentinel, which a fit would find.
        self.last_seen = event.seen[0]

    def _acceptance_row(self, settings: Settings) -> int:
        """The last row of the present episode, or of the next, if it goes on that long."""
        start = int(self.policy.state[0]["start"]) if self.in_episode else self.position
        young = max(int(start * _YOUNG_SHARE / (1 - _YOUNG_SHARE)), 1)
        return start + min(settings.accept_after, young) - 1 + self.n_left_out * bool(self.log.kind)

    def _until_accepted(self, settings: Settings) -> int:
        return max(self._acceptance_row(settings) + 1 - self.position, 1)

    def _report_troubles(
        self,
        X: Array,
        settings: Settings,
        label_of: LabelOf,
        out: Output,
        trouble: Array,
    ) -> None:
        """Stuck and silent sensors, and gaps in the times."""
        stats, alarm, cells, events = out
        (blame, expected), stuck, first = cells[: EXPECTED + 1], trouble == STUCK, self.position
        if stuck.any():
            foremost = np.maximum(blame.max(axis=1, keepdims=True) + 1, _STUCK_BLAME)
            np.copyto(blame, foremost, where=stuck)
            np.copyto(cells[FILLED:], X, where=stuck & ~np.isnan(X))
            alarm[stuck.any(axis=1)] = True
        planes = X, expected, blame
        for event in self.log.follow_outages(first, label_of, trouble, stats, planes):
            events.append(event)
            if settings.learning and event.end + 1 - event.start >= settings.accept_after:
                events.append(acceptance(event, event.closed, label_of(event.closed)))
        for t in np.flatnonzero(stats[:, LATE]).tolist():
            sensors = self.log.name(list(range(min(X.shape[1], MOST_NAMED))))
            unknown, none = (np.nan,) * len(sensors), (0.0,) * len(sensors)
            event = moment(
                "silent", first + t, label_of(first + t), sensors, unknown, unknown, none
            )
            gap_s = (stats[t, SKIPPED] + 1) * self.feed["step_s"][0]
            last = spell_like(stats[t, SECONDS] - gap_s, event.end_time)
            events.append(event._replace(start_time=last))

    def _accept(self, label_of: LabelOf, events: list[Event]) -> None:
        """Make the open event the new normal."""
        row = self.position - 1
        event = self.log.close(self.policy, row)
        events += event, acceptance(event, row, label_of(row))
        self.learner.accept([[event.start, row]])
        self.in_episode = False
        start_afresh(self.policy)
        self.refit()

    def _review(self, label_of: LabelOf, events: list[Event]) -> None:
        """Take in what the latest rows have shown, and make room for the next."""
        learner, memory, age = self.learner, self.learner.memory, self.n_learnt
        latest = slice(max(memory.count - age + self.reviewed, 0), memory.count)
        is_held = self.log.kind and self.position - self.log.opened <= _HOLD_ROWS
        if not is_held and age - self.levelled >= min(age // 8, 2 * LONGEST_INTAKE - STRETCH):
            set_levels(self.policy, self.rate, age)
            self.levelled, row = age, self.position - 1
            if not self.log.kind and (drift := learner.drift(memory.rows[latest][::8])):
                column, seen, error, size = drift
                named = self.log.name([column]), (seen,), (seen - error,), (size**2,)
                events.append(moment("drift", row, label_of(row), *named)._replace(severity=size))
        is_due = (self.habits[_READINGS] >= self.readings_to_refit).any()
        if is_due := is_due or age - self.fitted >= _LONGEST_INTERVAL:
            self.refit(min(_DELAY * self.position, _LONGEST_DELAY))

        self.last_gap = age if memory.missing[latest].any() else self.last_gap
        has_gaps = age - self.last_gap < _ATTENTION_ROWS
        if has_gaps and learner.features.tracker is None:
            rows = latest if self.peers else memory.in_order()[-2 * LONGEST_INTAKE :]
            self.peers = learn_peers(self.peers, memory.rows[rows], memory.missing[rows])
        else:
            self.peers = None
        if age - self.solved >= min(age // 16, 1000) if has_gaps else is_due and age > 1000:
            _repair.solve(self.repairer, age - self.solved, age)
            self.solved = age
        self.repair_stride = (
            (1 if age < _ATTENTION_ROWS else _BUSY_STRIDE) if has_gaps else _IDLE_STRIDE
        )
        intake = min(age // 32, LONGEST_INTAKE // 2) if has_gaps else min(age // 4, LONGEST_INTAKE)
        self.reviewed = age
        self.until_review = memory.make_room(max(intake - STRETCH, 0) + 1, self.position)

    def refit(self, delay: float = 0) -> None:
        """Fit the scorer to the normal rows so far."""
        before = self.policy.state[0]["start"] if self.in_episode else self.position
        before = min(before, self.position - delay)
        self.learner.trusted = False
        lesson = self.learner.refit(memory := self.learner.memory, self.habits, before)
        held = memory.rows[: memory.count], memory.missing[: memory.count]
        _repair.forget_sentinels(self.repairer, self.habits[SENTINELS], *held)
        self.feed["step_s"] = usual_step(lesson.positions, lesson.seconds) or np.nan
        self._note_fit()

    def _note_fit(self) -> None:
        self.fitted = self.n_learnt
        self.readings_to_refit[:] = _GROWTH * self.habits[_READINGS] + STRETCH

    def branch(self, *, follows: bool) -> Self:
        """A copy for judging only, which shares what judging leaves alone."""
        shared = [self.learner.features.tracker]
        if self.fitted >= self.n_learnt:  # A fit erases new sentinels from these.
            shared += self.learner.memory, self.repairer.equations
        other = copy.deepcopy(self, {id(part): part for part in shared})
        if other.fitted < other.n_learnt:
            other.refit()
        if not follows:
            other.leave_out(0)
            habits, past = Habits(*other.habits), Vectors._fields.index("previous")
            if scorer := other.learner.scorer:
                scorer.vectors[past:] = scorer.clock["active_modes"] = 0
            habits.last_reading[:] = other.repairer.anchors[:] = np.nan
            habits.run_length[:] = habits.gap_length[:] = 0
            start_afresh(other.policy)
            other.position, other.in_episode, other.log = 0, False, EventLog(self.log.names)
        return other


_READINGS, _RESTS = map(Habits._fields.index, ("n_readings", "rests"))
