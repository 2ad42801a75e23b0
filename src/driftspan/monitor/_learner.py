"""What counts as normal: which rows are remembered, and the scorer that is fitted to them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.monitor import _features
from driftspan.monitor._drift import BASELINE_ROWS, FAR, Baseline, take_baseline
from driftspan.monitor._features import WIDEST_JOINT, Features
from driftspan.monitor._fit import FEWEST_READINGS, Lesson, fit_scorer, quantile
from driftspan.monitor._memory import STRETCH, Memory
from driftspan.monitor._rare import RARE_SHARE, RARE_WEIGHT, find_rare
from driftspan.monitor._result import DISTANCE_IN, N_STATS, SECONDS, SKIPPED
from driftspan.monitor._scorer import SETTLING_ROWS, Opinions, Scorer, score_rows
from driftspan.monitor._screen import SENTINELS, Habits
from driftspan.state import snapshot_part

_MOST_CHANGES = 4
_AT_REST = 1 / 3  # A sensor that reads its median this often cannot be told to have stuck.
_TIMES_TO_BE_NORMAL = 6  # Five alike are a fault that keeps coming back; more are a way of working.
_TIMES_IN_A_BOUT = 24  # Faults come in bouts, so it takes more events that are close together.
_MOST_RECALLED = 32
_MUCH = 0.25  # Alike events that cover this share of the stream need not recur that often.
# Others must cover this share of a long stretch, or keep to a timetable, or be mere blips.
_COMMON, _LONG_ENOUGH = 0.05, 10_000
_ALIKE = 0.5  # The distance between two events' signatures, over their length.
# A sensor is new if a fit would get under the first share of its readings. It then gets the second.
_NEW_SHARE, _LEARNT_SHARE, _NEWCOMER_READINGS = 0.25, 2 / 3, 100
_DRIFT_REVIEWS = 3  # In a row, so that a passing excursion is no drift.


@snapshot_part
class Learner:
    """The memory, and all that is fitted to it."""

    _growing = ("angles", "changes", "recalled", "baseline")

    def __init__(self, n: int, rank: int | None, angles: list[int]) -> None:
        self.rank, self.angles = rank, np.array(angles, np.intp)
        self.memory = Memory(n)
        self.changes: list[list[list[int]]] = []  # For each, its events' first and last rows.
        self.recalled: list[tuple[int, int, Array]] = []  # Past events, with their signatures.
        self.baseline: Baseline | None = None
        self.trusted = False  # Whether all its rows are known to be good.
        self.n_drifting = 0
        self.has_news = True  # Whether there may be sentinels or angles that it has not found.
        self.features = Features(
            np.empty((0, n)), np.empty(0, np.bool_), self.angles, self.angles[:0]
        )
        self.scorer: Scorer | None = None

    def score(self, X: Array, first: int, stats: Array, opinions: Opinions) -> None:
        """Run the scorer on rows of sensors, which begin at position `first`."""
        features, scorer = self.features, self.scorer
        assert scorer is not None
        if features.plain:
            score_rows(*scorer, X, stats, *opinions)
            return
        F, base = features.of_sensors(X, first + np.arange(len(X)))
        F[np.ix_(stats[:, SKIPPED] > 0.5, features.counters)] = np.nan  # They ran on meanwhile.
        F, fit = features.of_subspace(F)
        found = np.empty((len(opinions), *F.shape))
        score_rows(*scorer, F, stats, *found)
        features.to_sensors(found, base, fit, opinions)
        if fit is not None:
            stats[:, DISTANCE_IN] = fit.distance_in / np.sqrt(features.n_joint)

    def refit(self, memory: Memory, habits: Array, before: float = np.inf) -> Lesson:
        """Fit to the normal rows before a position, and catch up with the stream's last rows."""
        order = memory.in_order()
        if self.has_news:
            readings = np.where(memory.missing, np.nan, memory.rows)[order]
            _features.find_sentinels(readings, habits[SENTINELS])
            memory.forget_values(habits[SENTINELS])
        X, missing = memory.rows[order], memory.missing[order]
        positions, seconds = memory.stamps[order].T
        readings = np.where(missing, np.nan, X) if missing.any() else X
        seconds, unbroken = _clock(positions, seconds)
        changes = [
            np.any([(start <= positions) & (positions <= end) for start, end in spans], axis=0)
            for spans in self.changes
        ]
        accepted = max((spans[-1][1] for spans in self.changes), default=-np.inf)
        before = max(before, accepted + 1, _newcomers_end(missing, positions, before))
        normal = memory.normal[order, 0] & (positions < before)
        normal &= ~missing.all(axis=1)
        if np.count_nonzero(normal) < FEWEST_READINGS:
            normal[:] = True
        X, missing = self._choose_features(
            X, readings, positions, unbroken, normal, missing, Habits(*habits)
        )
        whole = Lesson(X, missing, positions, seconds, unbroken, changes)
        lesson = _part(whole, normal)
        self.scorer = self._fit(lesson)
        self.has_news = len(X) < BASELINE_ROWS and bool(missing.any())
        _evidence(self.scorer, _part(whole, np.arange(len(X)) >= len(X) - 2 * STRETCH))
        if self.baseline is None and positions[-1] >= 2 * BASELINE_ROWS:
            watched = np.ones(memory.rows.shape[1], np.bool_)
            watched[self.angles] = watched[self.features.counters] = False
            rank = self.features.tracker and self.features.n_joint
            rows = memory.rows[order[normal]]
            self.baseline, self.n_drifting = take_baseline(rows, watched, rank), 0
        return lesson

    def _choose_features(
        self,
        X: Array,
        readings: Array,
        positions: Array,
        unbroken: Array,
        normal: Array,
        missing: Array,
        habits: Habits,
    ) -> tuple[Array, Array]:
        """Set `features`, and return the rows' features and which of those are missing."""
        n, sampled = X.shape[1], np.flatnonzero(normal)
        sampled = sampled[:: len(sampled) // 128 | 1]
        sample = readings[sampled]
        n_at_rest = (sample == quantile(sample, 0.5)).sum(axis=0)
        habits.rests[:] = n_at_rest > _AT_REST * (sample == sample).sum(axis=0)
        is_angle = (
            _features.find_angles(readings, unbroken) if self.has_news else np.zeros(n, np.bool_)
        )
        is_angle[self.angles] = True
        self.angles = np.flatnonzero(is_angle)
        is_counter = _features.find_counters(sample, positions[sampled]) & ~is_angle
        features = self.features = Features(
            readings, normal, self.angles, np.flatnonzero(is_counter)
        )
        is_wide = n > WIDEST_JOINT or self.rank is not None
        if features.plain and not is_wide:
            return X, missing
        F = features.of_sensors(readings, positions)[0]
        if is_wide:
            features.track_subspace(F[normal], self.rank)
            F = features.of_subspace(F)[0]
            return F, np.isnan(F)
        missing = np.isnan(F)
        np.copyto(F[:, :n], X, where=~(is_angle | is_counter))
        return F, missing

    def held_out(self, lesson: Lesson, parts: list[tuple[float, float]]) -> Iterator[Array]:
        """The evidence on each of these parts of the rows, by a scorer fitted to the others."""
        shares = np.arange(len(lesson.X)) / len(lesson.X)
        for low, high in parts:
            inside = (low <= shares) & (shares < high)
            if np.count_nonzero(~inside) >= FEWEST_READINGS and inside.any():
                yield _evidence(self._fit(_part(lesson, ~inside)), _part(lesson, inside))

    def _fit(self, lesson: Lesson) -> Scorer:
        lesson = _with_rare_repeated(lesson) if self.trusted else lesson
        return fit_scorer(lesson, self.features.n_joint, trusted=self.trusted)

    def set_aside(self, start: int, end: int, signature: Array, accept_after: int) -> bool:
        """Leave an event's rows unlearnt; but accept it if it has recurred enough, and say so."""
        self.memory.mark(start, end, normal=False)
        self.recalled = [*self.recalled[1 - _MOST_RECALLED :], (start, end, signature)]
        signatures = np.array([each[2] for each in self.recalled])
        alike = ((signatures - signature) ** 2).sum(axis=1) <= _ALIKE**2 * signature @ signature
        starts, ends = np.array([each[:2] for each in self.recalled])[alike].T
        total, intervals = (ends + 1 - starts).sum(), np.diff(starts[-_TIMES_TO_BE_NORMAL:])
        is_much = len(starts) > 1 and total >= min(accept_after, _MUCH * end)
        is_bout = end - starts[0] < min(_MUCH * end, _LONG_ENOUGH)
        is_habit = len(starts) >= (_TIMES_IN_A_BOUT if is_bout else _TIMES_TO_BE_NORMAL) and (
            total >= _COMMON * max(end - starts[0], min(end, _LONG_ENOUGH))
            or intervals.max() < 2 * intervals.min()
            or end - start < 2 * SETTLING_ROWS
        )
        if not (is_much or is_habit):
            return False
        self.accept([list(self.recalled[k][:2]) for k in np.flatnonzero(alike)])
        self.recalled = [self.recalled[k] for k in np.flatnonzero(~alike)]
        return True

    def accept(self, spans: list[list[int]]) -> None:
        """Make the rows of these events normal, from the next fit on."""
        for start, end in spans:
            self.memory.mark(start, end, normal=True)
        # A spike is no mode. It is learnt only as far as it turns out to be the sensor's habit.
        if spans := [span for span in spans if span[1] - span[0] >= SETTLING_ROWS]:
            self.changes = [*self.changes[1 - _MOST_CHANGES :], spans]
            self.baseline = None

    def drift(self, X: Array) -> Any:
        """Given the latest rows: None, or the column, reading, error and deviations of a drift."""
        if self.baseline is None:
            return None
        worst = self.baseline.worst(X)
        self.n_drifting = (self.n_drifting + 1) * bool(worst[3] > FAR)
        if self.n_drifting < _DRIFT_REVIEWS:
            return None
        self.baseline = None
        return worst


def _newcomers_end(missing: Array, positions: Array, before: float) -> float:
    """How far a fit must reach to learn the sensors that have only begun to report of late."""
    seen, end = ~missing, -np.inf
    counts = np.count_nonzero(seen, axis=0)
    n_early = np.count_nonzero(seen[positions < before], axis=0)
    for j in np.flatnonzero((counts >= _NEWCOMER_READINGS) & (n_early < _NEW_SHARE * counts)):
        end = max(end, positions[seen[:, j]][int(_LEARNT_SHARE * counts[j])])
    return end


def _clock(positions: Array, seconds: Array) -> tuple[Array, Array]:
    """A time for each row, if any has one; and whether each came straight after the one before."""
    unbroken = np.append(False, positions[1:] - positions[:-1] == 1)
    known = ~np.isnan(seconds)
    if np.count_nonzero(known) < 2:
        return np.full(len(seconds), np.nan), unbroken
    step = usual_step(positions[known], seconds[known])
    due = np.interp(positions, positions[known], seconds[known] - step * positions[known])
    seconds = np.where(known, seconds, due + step * positions)
    if step > 0:
        unbroken[1:] &= np.diff(seconds) < (SETTLING_ROWS + 1) * step
    return seconds, unbroken


def usual_step(positions: Array, seconds: Array) -> float:
    """The seconds from one row to the next; 0 if the times do not tell."""
    steps = np.diff(seconds) / np.diff(positions)
    steps = steps[steps > 0]
    return float(np.partition(steps, len(steps) // 2)[len(steps) // 2]) if len(steps) else 0.0


def _part(lesson: Lesson, wanted: Array) -> Lesson:
    return lesson if wanted.all() else _rows_of(lesson, np.flatnonzero(wanted))


def _rows_of(lesson: Lesson, rows: Array) -> Lesson:
    *arrays, unbroken = (array.take(rows, axis=0) for array in lesson[:-1])
    unbroken &= np.diff(rows, prepend=rows[:1]) == 1
    return Lesson._make([*arrays, unbroken, [change[rows] for change in lesson.changes]])


def _with_rare_repeated(lesson: Lesson) -> Lesson:
    """Give rare modes the weight in a whole table that the memory gives them in a stream."""
    starts = np.arange(0, len(lesson.X) - STRETCH + 1, STRETCH)
    if not len(starts):
        return lesson
    stretches = lesson.X[: len(starts) * STRETCH].reshape(len(starts), STRETCH, -1)
    if not (share := (is_rare := find_rare(stretches, lesson.positions[starts])).mean()):
        return lesson
    times = min(RARE_WEIGHT, round(RARE_SHARE / (1 - RARE_SHARE) * (1 - share) / share))
    rows = np.repeat(starts, np.where(is_rare, times, 1))[:, None] + np.arange(STRETCH)
    return _rows_of(lesson, np.append(rows, np.arange(len(starts) * STRETCH, len(lesson.X))))


def _evidence(scorer: Scorer, lesson: Lesson) -> Array:
    stats = np.zeros((len(lesson.X), N_STATS))
    stats[:, SECONDS], stats[:, SKIPPED] = lesson.seconds, SETTLING_ROWS * ~lesson.unbroken
    X = np.where(lesson.missing, np.nan, lesson.X)
    score_rows(*scorer, X, stats, *np.empty((len(Opinions._fields), *X.shape)))
    return stats
