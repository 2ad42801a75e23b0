"""`driftspan monitor`: alarms, events and repaired values for a table of sensors."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io import writers
from driftspan.io.tables import Block, Source
from driftspan.jobs import _event_tables
from driftspan.jobs._close_ups import CloseUps
from driftspan.jobs._job import Summary
from driftspan.jobs.table import Answers, TableJob
from driftspan.monitor import QUIET_ROWS, WARMUP_ROWS, Event, Monitor, MonitorResult
from driftspan.report import Page, Timeline
from driftspan.report.monitor import blame_timeline, fill_monitor_report

_EVENTS = "events.csv"
_TOP_EVENTS = 20


class MonitorJob(TableJob):
    command = "monitor"
    outputs = ("scores.csv", _EVENTS, "filled.*", "cleaned.*")

    model: Monitor

    def __init__(self, source: Source, options: dict[str, Any], freeze: bool | None = None) -> None:
        super().__init__(source)
        self._options, self._freeze = options, freeze
        self._early_times: list[str] = []
        self._hindsight: MonitorResult | None = None

    def create(self) -> Monitor:
        if self._freeze:
            raise InputError("--freeze needs a model that has learnt: name its file with --state.")
        return Monitor(**self._options)

    def adopt(self, model: Any) -> None:
        # The rank is built into the model; the other options can change at any time.
        fixed = {key: value for key, value in self._options.items() if key == "n_components"}
        self.check_options(model, Monitor, fixed)
        super().adopt(model)
        vars(model).update(self._options)
        if self._freeze is not None:
            (model.freeze if self._freeze else model.unfreeze)()

    def step(self, block: Block) -> None:
        self._block, self._block_start = block, self.model.position_
        self._offset = self.position - self._block_start
        if not (self.live or self.model.frozen):
            if not self._early_times:
                self._early_start = self.position
            n_early = min(len(block), WARMUP_ROWS - self._block_start)
            self._early_times += [self.time_of(block, row) for row in range(n_early)]
        super().step(block)

    def learn(self, values: Array) -> Answers:
        first = self.model.position_ - self._block_start
        result = self.model.track(values, times=lambda row: self.time_of(self._block, first + row))
        return self._answers(result)

    def judge(self, values: Array) -> Answers:
        times = self._early_times
        self._hindsight = self.model.decompose(values[: len(times)], times=times, follows=False)
        return self._answers(self.model.decompose(values, follows=False))

    def record(self, block: Block, answers: Answers, first_row: int) -> None:
        tally, result = self.tally, answers.details
        first = tally.setdefault("first_row", first_row)
        events = self._records(result.events)
        blame, expected = result.blame, result.expected
        if self._hindsight is not None and not answers.ready.all():
            # These events were judged as a stretch of their own, which began at the first held row.
            start = first_row - self._early_start
            rows = slice(start, start + np.count_nonzero(~answers.ready))
            blame[~answers.ready] = self._hindsight.blame[rows]
            expected[~answers.ready] = self._hindsight.expected[rows]
            if start == 0:
                early = [event._replace(ongoing=False) for event in self._hindsight.events]
                events = self._records(early, first_row) + events

        ended = [event for event in events if not event["ongoing"]]
        tally["ongoing"] = [event for event in events if event["ongoing"]]
        tally["events"] = tally.get("events", 0) + len(ended)
        tally["top"] = _most_severe(tally.get("top", []) + ended)
        alarm = answers.rows["alarm"]
        tally["alarms"] = tally.get("alarms", 0) + int(np.count_nonzero(alarm))
        if not self.writes_files:
            return
        if ended:
            writers.append_csv(self.parts, _EVENTS, _event_tables.csv_columns(ended))
        filled = answers.cells["filled"]
        changes = (
            np.isfinite(filled) & ~np.isfinite(block.values),
            np.abs(answers.cells["cleaned"] - filled) > 0,
        )
        for name, changed in zip(("filled", "spikes"), changes, strict=True):
            tally[name] = tally.get(name, 0) + int(np.count_nonzero(changed))
        label = (lambda row: self.time_of(block, row)) if self.layout.times else None
        Timeline(tally.setdefault("score", {})).add(answers.rows["score"], label)
        Timeline(tally.setdefault("threshold", {})).add(answers.rows["threshold"])
        Timeline(tally.setdefault("alarm", {})).add(np.where(alarm, answers.rows["score"], np.nan))
        blame_timeline(tally, blame.shape[1]).add(np.where(alarm[:, None], blame, 0))
        close_ups = CloseUps(tally.setdefault("close_ups", {}), self.layout.sensors, first)
        close_ups.add(block.values, expected, ended)

    def live_columns(self, block: Block, answers: Answers) -> dict[str, writers.Column]:
        result, sensors = answers.details, self.layout.sensors
        by_row: list[list[dict[str, Any]]] = [[] for _ in range(len(block))]
        for event in result.events:
            if not event.ongoing:
                by_row[event.end + QUIET_ROWS - self._block_start] += self._records([event])
        columns = super().live_columns(block, answers)
        verdicts = zip(result.alarm, result.blame, strict=True)
        blamed = [sensors[blame.argmax()] if alarm else None for alarm, blame in verdicts]
        columns["blamed"] = pl.Series(blamed, dtype=pl.String)
        columns["blame"] = writers.json_objects(result.blame, sensors)
        columns["expected"] = writers.json_objects(result.expected, sensors)
        return columns | {"events": _event_tables.live_column(by_row)}

    def finish(self) -> None:
        super().finish()
        if self.writes_files:
            ongoing = _event_tables.csv_columns(self.tally["ongoing"])
            writers.append_csv(self.parts, _EVENTS, ongoing)

    def join(self, name: str, pieces: list[Path], target: Path) -> None:
        if name == _EVENTS:
            earlier = _event_tables.without_ongoing(pieces[0])
            target.write_bytes(earlier + b"".join(piece.read_bytes() for piece in pieces[1:]))
        else:
            super().join(name, pieces, target)

    def summarize(self) -> Summary:
        tally, model = self.tally, self.model
        top = _most_severe(tally["top"] + tally["ongoing"])
        n_events = tally["events"] + len(tally["ongoing"])
        summary = {
            "headline": _headline(tally["table"]["rows"], len(self.layout.sensors), n_events, top),
            "false_alarm_rate": model.false_alarm_rate,
            "accept_after": model.accept_after,
            "alarms": tally["alarms"],
            "events": n_events,
            "top_events": top,
        }
        if self.writes_files:
            summary |= {"filled_cells": tally["filled"], "cleaned_spikes": tally["spikes"]}
        summary |= super().summarize()
        if model.n_samples_seen_ < WARMUP_ROWS:
            summary["notes"].append(
                f"The warm-up takes {WARMUP_ROWS} rows. With fewer, alarms are provisional."
            )
        return summary

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        tally = self.tally
        close_ups = CloseUps(tally["close_ups"], self.layout.sensors, tally["first_row"])
        fill_monitor_report(page, summary, tally, close_ups.finished(tally["ongoing"]))

    def _records(self, events: list[Event], offset: int | None = None) -> list[dict[str, Any]]:
        offset = self._offset if offset is None else offset
        return [_event_tables.as_record(event, self.layout.sensors, offset) for event in events]

    def _answers(self, result: MonitorResult) -> Answers:
        rows = {
            "score": result.score.copy(),
            "threshold": np.where(np.isinf(result.threshold), np.nan, result.threshold),
            "alarm": result.alarm,
        }
        cells = {"filled": result.filled, "cleaned": result.cleaned}
        return Answers(result.ready, rows, cells, result)


def _most_severe(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(events, key=lambda event: -event["severity"])[:_TOP_EVENTS]


def _headline(n_rows: int, n_sensors: int, n_events: int, top: list[dict[str, Any]]) -> str:
    table = f"in {n_rows:,} rows of {n_sensors:,} sensor{'s' * (n_sensors != 1)}"
    if not top:
        return f"No events {table}."
    worst = top[0]
    row = f"row {worst['start']:,}"
    when = f"{worst['start_time']} ({row})" if worst["start_time"] else row
    names = ", ".join(sensor["name"][:80] for sensor in worst["sensors"][:3])
    what = f"has {names} stuck" if worst["kind"] == "stuck" else f"blames {names}"
    return (
        f"{n_events:,} event{'s' * (n_events != 1)} {table}. The most severe starts at "
        f"{when}, lasts {worst['end'] - worst['start'] + 1:,} rows and {what}."
    )
