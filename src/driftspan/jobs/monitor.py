"""`driftspan monitor`: alarms, events and repaired values for a table of sensors."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from driftspan.io import writers
from driftspan.io.tables import Source
from driftspan.jobs import _event_tables
from driftspan.jobs._job import Summary
from driftspan.jobs.table import Answers, Stretch, TableCounts, TableJob
from driftspan.monitor import QUIET_ROWS, Monitor, MonitorResult
from driftspan.report import Page
from driftspan.report.monitor import MonitorPlots, fill_monitor_report

_EVENTS = "events.csv"
_TOP_EVENTS = 20


@dataclass
class MonitorCounts(TableCounts):
    alarms: int = 0
    events: int = 0
    """Those that have ended; `top` holds the most severe of them."""
    top: list[dict[str, Any]] = field(default_factory=list)
    ongoing: list[dict[str, Any]] = field(default_factory=list)
    filled: int = 0
    spikes: int = 0


class MonitorJob(TableJob):
    command = "monitor"
    outputs = ("scores.csv", _EVENTS, "filled.*", "cleaned.*")

    model: Monitor
    counts: MonitorCounts
    plots: MonitorPlots

    def __init__(self, source: Source, options: dict[str, Any], freeze: bool | None = None) -> None:
        super().__init__(source, freeze)
        self._options = options

    def create(self) -> Monitor:
        return Monitor(**self._options)

    def adopt(self, model: Any) -> None:
        # The rank is built into the model; the other options can change at any time.
        fixed = {key: value for key, value in self._options.items() if key == "n_components"}
        self.check_options(model, Monitor, fixed)
        super().adopt(model)
        model.set_params(**self._options)

    def begin_results(self) -> None:
        self.counts, self.plots = MonitorCounts(), MonitorPlots.of(self.layout.sensors)

    def learn(self, rows: Stretch) -> Answers:
        start = self.model.position_
        return self._answers(
            self.model.track(rows.values, times=rows.times, labels=rows.label), rows, start
        )

    def judge(self, rows: Stretch) -> Answers:
        result = self.model.decompose(
            rows.values, times=rows.times, labels=rows.label, follows=False
        )
        # The stream itself knows nothing of these events, so it will never end them.
        result.events = [event._replace(ongoing=False) for event in result.events]
        return self._answers(result, rows, 0)

    def record(self, rows: Stretch, answers: Answers) -> None:
        counts, alarm = self.counts, answers.rows["alarm"]
        ended = [event for _, event in answers.events if not event["ongoing"]]
        counts.ongoing = [event for _, event in answers.events if event["ongoing"]]
        counts.events += len(ended)
        counts.top = _most_severe(counts.top + ended)
        counts.alarms += int(np.count_nonzero(alarm))
        if not self.writes_files:
            return
        if ended:
            self.write_rows(_EVENTS, _event_tables.csv_columns(ended))
        filled = answers.cells["filled"]
        counts.filled += int(np.count_nonzero(np.isfinite(filled) & ~np.isfinite(rows.values)))
        counts.spikes += int(np.count_nonzero(np.abs(answers.cells["cleaned"] - filled) > 0))
        plots, score, first = self.plots, answers.rows["score"], rows.first_row
        plots.score.add(score, first, rows.label)
        plots.threshold.add(answers.rows["threshold"], first)
        plots.alarm.add(np.where(alarm, score, np.nan), first)
        plots.blame.add(np.where(alarm[:, None], answers.details["blame"], 0), first)
        plots.close_ups.add(rows.values, answers.details["expected"], first, ended)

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
            self.write_rows(_EVENTS, _event_tables.csv_columns(self.counts.ongoing))

    def join(self, name: str, pieces: list[Path], target: Path) -> None:
        if name == _EVENTS:
            earlier = _event_tables.without_ongoing(pieces[0])
            target.write_bytes(earlier + b"".join(piece.read_bytes() for piece in pieces[1:]))
        else:
            super().join(name, pieces, target)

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
        if model.warmup_remaining:
            summary["notes"].append(
                f"The warm-up takes {model.n_samples_seen_ + model.warmup_remaining} rows. "
                "With fewer, alarms are provisional."
            )
        return summary

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        fill_monitor_report(page, summary, self.plots, self.counts.ongoing)

    def _answers(self, result: MonitorResult, stretch: Stretch, start: int) -> Answers:
        """`start` is the row of the monitor's own stream at which the stretch begins."""
        last, offset = len(stretch.values) - 1, stretch.first_row - start
        events = [
            (
                min(max(event.end + QUIET_ROWS - start, 0), last),
                _event_tables.as_record(event, self.layout.sensors, offset),
            )
            for event in result.events
        ]
        rows = {
            "score": result.score.copy(),
            "threshold": np.where(np.isinf(result.threshold), np.nan, result.threshold),
            "alarm": result.alarm,
        }
        cells = {"filled": result.filled, "cleaned": result.cleaned}
        details = {"blame": result.blame, "expected": result.expected}
        return Answers(result.ready, rows, cells, details, events)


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
