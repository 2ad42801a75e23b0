"""`driftspan monitor`: alarms, events and repaired values for a table of sensors."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError, StateError
from driftspan.io import writers
from driftspan.io.tables import Source
from driftspan.jobs import _event_tables
from driftspan.jobs._condition import Condition
from driftspan.jobs._events import EVENTS, Event, time_of_day
from driftspan.jobs._job import Summary
from driftspan.jobs._table_counts import listing
from driftspan.jobs._training import training_rows
from driftspan.jobs.table import Answers, Stretch, TableCounts, TableJob
from driftspan.monitor import OUTDATED_SHARE, Monitor, MonitorResult
from driftspan.monitor import Event as MonitorEvent
from driftspan.report import Page
from driftspan.report.monitor import MonitorPlots, fill_monitor_report

__all__ = ["Condition", "MonitorJob"]

_TOP_EVENTS = 20
_GAP = "gap"
_OUTDATED = (
    "Nearly every row is an alarm. If the plant is sound, the baseline is out of date: "
    "--train on recent rows, or use --learn."
)
_WHAT = {
    "deviation": "blames {}",
    "drift": "has {} drifting",
    "stuck": "has {} stuck",
    "silent": "has {} silent",
    "accepted": "accepts a change in {}",
}


@dataclass
class MonitorCounts(TableCounts):
    alarms: int = 0
    events: int = 0
    """Those that have ended; `top` holds the most severe of them."""
    top: list[dict[str, Any]] = field(default_factory=list)
    ongoing: list[dict[str, Any]] = field(default_factory=list)
    filled: int = 0
    spikes: int = 0
    left_out: int = 0


class MonitorJob(TableJob):
    command = "monitor"
    daily = ("scores.csv", "filled.*", "cleaned.*")
    outputs = (*daily, EVENTS)
    has_event_table = True

    model: Monitor
    counts: MonitorCounts
    plots: MonitorPlots

    def __init__(
        self,
        source: Source,
        options: dict[str, Any],
        freeze: bool | None = None,
        train: Path | None = None,
        only_when: str | None = None,
    ) -> None:
        """`options` are those of `Monitor`, with any angles by name."""
        super().__init__(source, freeze)
        self._options, self._train, self._only_when = options, train, only_when
        self._learns_on = freeze is False
        if train:
            self.inputs.append(train)
            self.freeze = None if freeze else freeze  # A trained model is frozen anyway.

    def open(self) -> None:
        super().open()
        self._where(np.empty((0, len(self.layout.sensors))), {})  # Refuses unknown names.

    def create(self) -> Monitor:
        model = Monitor(**self._model_options())
        if self._train is None:
            return model
        values, times = training_rows(self._train, self.source, self.layout)
        try:
            model.fit(values, times=times, where=self._where(values, {}))
        except InputError as error:
            raise InputError(f"{self._train}: {error}".replace("fit()", "--train")) from error
        self.memory["trained_on"] = self._train.name
        return model if self._learns_on else model.freeze()

    def adopt(self, model: Any) -> None:
        # The rank is built into the model; the other options can change at any time.
        fixed = {key: value for key, value in self._options.items() if key == "n_components"}
        self.check_options(model, Monitor, fixed)
        super().adopt(model)
        if self._train and self.memory.get("trained_on") != self._train.name:
            raise StateError(f"it holds a model that was not trained on {self._train.name}.")
        model.set_params(**self._model_options())

    def begin_results(self) -> None:
        self.counts, self.plots = MonitorCounts(), MonitorPlots.of(self.layout.sensors)

    def learn(self, rows: Stretch) -> Answers:
        start = self.model.position_
        self.mark_origin(rows.values[0])
        before = self.memory.setdefault("readings", {}) if self._condition else {}
        where = self._where(rows.values, before)
        result = self.model.track(rows.values, times=rows.times, labels=rows.label, where=where)
        return self._answers(result, rows, start, where)

    def silence_id(self) -> str:
        """That of the event which the monitor makes of the gap, at the next row."""
        if "origin" not in self.memory:
            return super().silence_id()
        return self.event_id(_GAP, self.model.position_)

    def judge(self, rows: Stretch) -> Answers:
        where = self._where(rows.values, {})
        result = self.model.decompose(
            rows.values, times=rows.times, labels=rows.label, where=where, follows=False
        )
        # The stream itself knows nothing of these events, so it will never end them.
        result.events = [event._replace(ongoing=False) for event in result.events]
        return self._answers(result, rows, 0, where)

    def record(self, rows: Stretch, answers: Answers) -> None:
        counts, alarm = self.counts, answers.rows["alarm"]
        ended = [event for _, event in answers.events if not event["ongoing"]]
        counts.ongoing = [event for _, event in answers.events if event["ongoing"]]
        counts.events += len(ended)
        counts.top = _most_severe(counts.top + ended)
        if self._condition:
            counts.left_out += int(np.count_nonzero(~answers.details["judged"]))
        counts.alarms += int(np.count_nonzero(alarm))
        if not self.writes_files:
            return
        if ended or (self.live and not self.parts.started(EVENTS)):
            self.write_rows(EVENTS, _event_tables.csv_columns(ended))
        filled = answers.cells["filled"]
        is_reading = filled == rows.values  # Neither a gap nor a sentinel.
        counts.filled += int(np.count_nonzero(np.isfinite(filled) & ~is_reading))
        counts.spikes += int(np.count_nonzero(np.abs(answers.cells["cleaned"] - filled) > 0))
        events = ended + counts.ongoing
        seen = np.where(is_reading, rows.values, np.nan)
        self.plots.add(rows.places, seen, answers.rows | answers.details, events)

    def live_columns(self, answers: Answers) -> dict[str, writers.Column]:
        sensors, blame = self.layout.sensors, answers.details["blame"]
        by_row: list[list[dict[str, Any]]] = [[] for _ in range(len(blame))]
        for row, event in answers.events:
            by_row[row] += [] if event["ongoing"] else [event]
        verdicts = zip(answers.rows["alarm"].tolist(), blame.argmax(axis=1).tolist(), strict=True)
        blamed = [sensors[column] if alarm else None for alarm, column in verdicts]
        return super().live_columns(answers) | {
            "blamed": pl.Series(blamed, dtype=pl.String),
            "blame": writers.json_objects(blame, sensors),
            "expected": writers.json_objects(answers.details["expected"], sensors),
            "events": _event_tables.live_column(by_row),
        }

    def finish(self) -> None:
        if self.writes_files:
            self.write_rows(EVENTS, _event_tables.csv_columns(self.counts.ongoing))

    def lasting_bytes(self, result: Path) -> int | None:
        return _event_tables.bytes_before_ongoing(result) if result.name == EVENTS else None

    def summarize(self) -> Summary:
        counts, model = self.counts, self.model
        top = _most_severe(counts.top + counts.ongoing)
        n_events = counts.events + len(counts.ongoing)
        summary: Summary = {
            "headline": _headline(counts.rows, len(self.layout.sensors), n_events, top),
            "false_alarm_rate": model.false_alarm_rate,
            "accept_after": model.accept_after,
            "alarms": counts.alarms,
            "events": n_events,
            "top_events": top,
        }
        if self.writes_files:
            summary |= {"filled_cells": counts.filled, "cleaned_spikes": counts.spikes}
        summary |= super().summarize()
        if self._condition:
            summary |= {"only_when": self._condition.text, "rows_left_out": counts.left_out}
            summary["notes"].append(
                f"{counts.left_out:,} rows were not judged, for want of {self._condition.text!r}."
            )
        if model.frozen:
            judged = counts.rows - counts.left_out
            outdated = model.baseline_outdated_ or counts.alarms > OUTDATED_SHARE * max(judged, 100)
            summary["baseline_outdated"] = outdated
            summary["notes"] += [_OUTDATED] * outdated
        if model.warmup_remaining:
            summary["notes"].append(
                f"The warm-up takes {model.n_samples_seen_ + model.warmup_remaining} rows. "
                "With fewer, alarms are provisional."
            )
        return summary

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        fill_monitor_report(page, summary, self.plots, self.counts.ongoing, self.layout)

    @cached_property
    def _condition(self) -> Condition | None:
        """The user's, which is then saved with the model, or else the saved one."""
        if self._only_when:
            self.memory["only_when"] = self._only_when
        return Condition(text) if (text := self.memory.get("only_when")) else None

    def _model_options(self) -> dict[str, Any]:
        sensors, angles = self.layout.sensors, self._options.get("angles", ())
        if unknown := [name for name in angles if name not in sensors]:
            raise InputError(
                f"--angle names {unknown[0]!r}, which is none of the sensors {listing(sensors)}."
            )
        return self._options | ({"angles": tuple(map(sensors.index, angles))} if angles else {})

    def _where(self, values: Array, before: dict[str, float]) -> Array | None:
        return self._condition.holds(values, self.layout, before) if self._condition else None

    def _answers(
        self, result: MonitorResult, stretch: Stretch, start: int, where: Array | None
    ) -> Answers:
        """`start` is the row of the monitor's own stream at which the stretch begins."""
        last, offset = len(stretch.values) - 1, stretch.first_row - start
        events = [
            (
                last if event.closed < 0 else min(max(event.closed - start, 0), last),
                _event_tables.as_record(event, self.layout.sensors, offset),
            )
            for event in result.events
        ]
        if self.lists_events:
            pairs = zip(result.events, events, strict=True)
            self.tell([self._as_told(event, record) for event, (_, record) in pairs])
        rows = {
            "score": result.score.copy()
            if where is None
            else np.where(where, result.score, np.nan),
            "threshold": np.where(np.isinf(result.threshold), np.nan, result.threshold),
            "alarm": result.alarm,
        }
        cells = {"filled": result.filled, "cleaned": result.cleaned}
        details = {"blame": result.blame, "expected": result.expected}
        if where is not None:
            details["judged"] = where
        return Answers(result.ready, rows, cells, details, events)

    def _as_told(self, event: MonitorEvent, record: dict[str, Any]) -> Event:
        is_gap = event.kind == "silent" and event.opened == event.closed
        # A pipe loses rows in a crash, so a row's number alone may come twice.
        key = (_GAP, event.start) if is_gap else (event.kind, event.start, event.start_time)
        sensors = record["sensors"]
        text = "No rows came." if is_gap else _event_tables.sentence(event.kind, sensors)
        fields = {name: value for name, value in record.items() if name != "ongoing"}
        return Event(
            self.event_id(*key),
            event.kind,
            text,
            event.ongoing,
            fields | {"peak_time": time_of_day(self.seconds_of(event.peak_time))},
            self.seconds_of(event.start_time),
            None if event.ongoing else self.seconds_of(event.end_time),
            gist=repr(sorted(sensor["name"] for sensor in sensors)),
        )


def _most_severe(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(events, key=lambda event: -event["severity"])[:_TOP_EVENTS]


def _headline(n_rows: int, n_sensors: int, n_events: int, top: list[dict[str, Any]]) -> str:
    table = f"in {n_rows:,} rows of {n_sensors:,} sensor{'s' * (n_sensors != 1)}"
    if not top:
        return f"No events {table}."
    worst = top[0]
    row = f"row {worst['start']:,}"
    when = f"{worst['start_time']} ({row})" if worst["start_time"] else row
    length = worst["end"] - worst["start"] + 1
    names = ", ".join(sensor["name"][:80] for sensor in worst["sensors"][:3])
    what = _WHAT[worst["kind"]].format(names)
    return (
        f"{n_events:,} event{'s' * (n_events != 1)} {table}. The most severe starts at "
        f"{when}, lasts {length:,} row{'s' * (length != 1)} and {what}."
    )
