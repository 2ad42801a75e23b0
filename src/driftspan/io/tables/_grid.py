"""Put readings, in order of time, on a grid of rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.io.tables._checksums import checksums
from driftspan.io.tables._tags import SERIES, VALUE
from driftspan.io.tables._times import DAY, HOUR, SECOND
from driftspan.io.tables._types import Block, block_rows

SAMPLE_READINGS = 100_000

_ROUND_STEPS = np.array(
    [n * 10**k for k in range(6) for n in (1, 2, 5)]
    + [n * unit for unit in (SECOND, 60 * SECOND) for n in (1, 2, 3, 5, 10, 15, 20, 30)]
    + [n * HOUR for n in (1, 2, 3, 4, 6, 12)]
    + [DAY, 7 * DAY]
)
# A tag is periodic if this share of its intervals lies within a quarter of their median.
# Changes at random moments give 0.17, and a fifth of a periodic tag's readings may be lost.
_PERIODIC_SHARE = 0.6
_FEWEST_INTERVALS = 3
# Held values fill a silence of this length. A longer one is a pause in logging.
_LONGEST_SILENCE = 6 * HOUR
_SILENT_ROWS = 1000, 100_000


def fit_grid(
    sample: Block, sensors: list[str], states: set[str], step: int | None
) -> dict[str, Any]:
    """Choose a grid for the first readings; docs/state.md lists its entries."""
    series = sample.values[:, SERIES].astype(np.int64)
    order = np.argsort(series, kind="stable")
    cuts = np.searchsorted(series[order], np.arange(1, len(sensors)))
    periodic, irregular = {}, []
    for name, ticks in zip(sensors, np.split(sample.ticks[order], cuts), strict=True):
        intervals = np.diff(ticks)
        if len(intervals := intervals[intervals > 0]):
            usual = np.median(intervals)
            is_near = np.abs(intervals - usual) <= usual / 4
            is_enough = len(intervals) >= min(_FEWEST_INTERVALS, len(sample) // len(sensors) - 1)
            if is_enough and is_near.mean() >= _PERIODIC_SHARE:
                periodic[name] = float(intervals[is_near].mean())
            else:
                irregular.append(usual)
    step = step or _choose_step(list(periodic.values()), irregular)
    edge, origin = _choose_phase(sample.ticks, step)
    held = [name for name in sensors if name in states or name not in periodic]
    is_paced = any(interval < 1.5 * step for interval in periodic.values())
    return {
        "step": step,
        "edge": edge,
        "origin": origin,
        "held": held,
        "fills": not is_paced and bool(held),
    }


def _choose_step(periods: list[float], irregular: list[float]) -> int:
    """The interval of the middle tag: faster ones are averaged, and slower ones leave gaps."""
    intervals = sorted(periods or irregular) or [SECOND]
    usual = intervals[(len(intervals) - 1) // 2]
    if not periods or (
        irregular and np.median(irregular) < usual / 4 and len(irregular) > len(periods)
    ):
        usual = float(np.median(irregular)) if irregular else usual
        return int(_ROUND_STEPS[max(int(np.searchsorted(_ROUND_STEPS, 1.2 * usual)) - 1, 0)])
    for unit in (60 * SECOND, SECOND, 1000):
        if abs((rounded := round(usual / unit) * unit) - usual) < 0.01 * usual:
            return int(rounded) if unit > 1000 or rounded in _ROUND_STEPS else round(usual)
    return max(1, round(usual))


def _choose_phase(ticks: Array, step: int) -> tuple[int, int]:
    """Where a step begins and the time that names it, both as offsets from a multiple of it.

    Readings that come in scans must not straddle two rows, so the edge goes between the scans.
    """
    phases = np.sort(ticks % step)
    if not len(phases):
        return 0, 0
    # A few readings, such as those of tags that report on change, may fall between the scans.
    stride = 1 + len(phases) // 10
    gaps = np.concatenate([phases, phases[:stride] + step])[stride:] - phases
    widest = int(gaps.argmax())
    if 2 * gaps[widest] <= step:
        return 0, 0
    edge = int(phases[widest] + gaps[widest] // 2) % step - step
    middle = edge + int(np.median((ticks - edge) % step))
    nearest = round(middle / step) * step
    if abs(middle - nearest) <= step // 5 * (DAY % step == 0):
        return edge - nearest, 0
    return edge, middle - middle % (SECOND if step >= 10 * SECOND else 1)


class _Open(NamedTuple):
    """Readings with weights: the row that is still open keeps one for each tag."""

    steps: Array
    series: Array
    totals: Array
    counts: Array
    latest: Array
    lines: Array


class Grid:
    """A row has the mean of each periodic tag's readings, and the latest value of each held tag."""

    def __init__(self, grid: dict[str, Any], sensors: list[str], held_values: Array) -> None:
        self.step, self.edge, self.origin = grid["step"], grid["edge"], grid["origin"]
        self._sensors, self._width = sensors, len(sensors)
        self._last_sum = 0
        self._held = np.flatnonzero(np.isin(sensors, grid["held"]))
        self._held_values = held_values
        silent_rows = int(np.clip(_LONGEST_SILENCE // self.step, *_SILENT_ROWS))
        self._longest_gap = silent_rows if grid["fills"] else 1
        self._open = _Open(*(np.empty(0, t) for t in (int, int, float, float, float, int)))
        self._last_step: int | None = None
        self.n_late = 0

    def add(self, readings: Block, *, is_live: bool = False) -> Iterator[Block]:
        """Yield the rows that these readings complete. A step back is a change of clock."""
        if not len(readings):
            return
        steps, values = (readings.ticks - self.edge) // self.step, readings.values[:, VALUE]
        is_known = ~np.isnan(values)
        new = _Open(
            self._with_late_ones(steps) if is_live else steps,
            readings.values[:, SERIES].astype(np.int64),
            np.where(is_known, values, 0),
            is_known.astype(float),
            values,
            readings.lines,
        )
        every = _Open(*map(np.concatenate, zip(self._open, new, strict=True)))
        cut = int(np.flatnonzero(np.diff(every.steps, prepend=every.steps[0] - 1))[-1])
        self._open = self._merged(_Open(*(part[cut:] for part in every)))
        yield from self._rows(_Open(*(part[:cut] for part in every)))

    def close(self) -> Iterator[Block]:
        """Yield the last row."""
        last, self._open = self._open, _Open(*(part[:0] for part in self._open))
        return self._rows(last)

    def _with_late_ones(self, steps: Array) -> Array:
        """On a pipe a reading whose row is gone joins the open one, unless the clock was set."""
        steps = np.concatenate([self._open.steps[:1], steps])
        if (np.diff(steps) < 0).any():
            furthest = max(min(100, (HOUR - 1) // self.step - 1), 1)
            for k in range(1, len(steps)):
                if 0 < steps[k - 1] - steps[k] <= furthest:
                    steps[k] = steps[k - 1]
                    self.n_late += 1
        return steps[len(self._open.steps[:1]) :]

    def _merged(self, row: _Open) -> _Open:
        series, places = np.unique(row.series, return_inverse=True)
        latest = np.empty(len(series))
        latest[places] = row.latest
        sums = (np.bincount(places, part) for part in (row.totals, row.counts))
        steps, lines = (np.full(len(series), part.min()) for part in (row.steps, row.lines))
        return _Open(steps, series, next(sums), next(sums), latest, lines)

    def _rows(self, readings: _Open) -> Iterator[Block]:
        if not len(readings.steps):
            return
        is_first = np.diff(readings.steps, prepend=readings.steps[0] - 1) != 0
        steps, lines = (
            readings.steps[is_first],
            np.minimum.reduceat(readings.lines, np.flatnonzero(is_first)),
        )
        gaps = np.diff(steps, prepend=steps[0] if self._last_step is None else self._last_step)
        places = np.where((gaps > 1) & (gaps <= self._longest_gap), gaps, 1).cumsum() - 1
        row_of, self._last_step = places[is_first.cumsum() - 1], int(steps[-1])
        for start in range(0, places[-1] + 1, size := block_rows(self._width)):
            rows = np.arange(start, min(start + size, places[-1] + 1))
            own = slice(*np.searchsorted(row_of, [start, start + size]))
            cells = (row_of[own] - start) * self._width + readings.series[own]
            values, sums = self._values(len(rows), cells, _Open(*(part[own] for part in readings)))
            following = np.searchsorted(places, rows)
            ticks = (steps[following] - places[following] + rows) * self.step + self.origin
            yield Block(values, lines[following], times=ticks.view("datetime64[us]"), sums=sums)

    def _values(self, n_rows: int, cells: Array, readings: _Open) -> tuple[Array, Array]:
        shape, held = (n_rows, self._width), self._held
        totals, counts = (
            np.bincount(cells, part, n_rows * self._width)
            for part in (readings.totals, readings.counts)
        )
        with np.errstate(invalid="ignore"):
            values: Array = (totals / counts).reshape(shape)
        # What is held over depends on where an export begins, so a row is known by its readings.
        has_readings = np.bincount(cells // self._width, minlength=n_rows) > 0
        sums = np.append(self._last_sum, checksums(values, self._sensors))
        sums = sums[np.maximum.accumulate(has_readings * np.arange(1, n_rows + 1))]
        self._last_sum = sums[-1]
        if len(held):
            latest, is_seen = np.empty(shape), np.zeros(shape, np.bool_)
            latest.ravel()[cells], is_seen.ravel()[cells] = readings.latest, True
            source = np.where(is_seen[:, held], np.arange(1, n_rows + 1)[:, None], 0)
            history = np.vstack([self._held_values[held], latest[:, held]])
            values[:, held] = np.take_along_axis(history, np.maximum.accumulate(source), 0)
            self._held_values[held] = values[-1, held]
        return values, sums
