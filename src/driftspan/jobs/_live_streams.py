"""A pipe that interleaves devices: one model for each, all in this process."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

from driftspan._types import Array
from driftspan.errors import DriftspanError, InputError
from driftspan.io.tables import Block, Layout, TableFile
from driftspan.io.tables.split import Substream, check_stream_count, group_rows
from driftspan.io.writers import json_lines
from driftspan.jobs._job import Settings, print_lines
from driftspan.jobs._runner import Run
from driftspan.jobs._signals import Signals
from driftspan.jobs._stream_index import MakeJob, Outcome, saved_sensors, settings_for
from driftspan.jobs._table_counts import columns_note
from driftspan.jobs._timer import feed_all
from driftspan.jobs.table import TableJob

_log = logging.getLogger("driftspan")


def run_live_streams(
    make_job: MakeJob,
    pipe: TableFile,
    by: str,
    settings: Settings,
    protect: Callable[[Settings], None],
) -> list[Outcome]:
    """Answer a pipe until it ends or a signal comes. The caller holds the locks."""
    layout = pipe.open(saved_sensors(settings.state))
    _log.info(columns_note(layout))
    with ExitStack() as stack, Signals() as signals:
        fleet = _Fleet(make_job, layout, by, settings, stack, protect)
        try:
            feed_all(signals.until_stopped(pipe.blocks()), fleet.feed, fleet.checkpoint, settings)
        except InputError:
            fleet.finish()
            raise
        return fleet.finish()


class _Fleet:
    def __init__(
        self,
        make_job: MakeJob,
        layout: Layout,
        by: str,
        settings: Settings,
        stack: ExitStack,
        protect: Callable[[Settings], None],
    ) -> None:
        self._make_job = make_job
        self._layout = layout
        self._by = by
        self._settings = settings
        self._stack = stack
        self._protect = protect
        self._running: dict[str, tuple[TableJob, Run]] = {}
        self._failed: dict[str, Outcome] = {}
        self._taken: dict[str, str] = {}
        self._answers: list[bytes] = []

    def feed(self, block: Block) -> None:
        lines = [b""] * len(block)
        for stream, rows in group_rows(block, self._by):
            check_stream_count(len(self._running) + len(self._failed), self._by)
            answers = self._feed_one(stream, block, rows)
            if self._settings.output is None:
                for row, line in zip(rows, answers.split(b"\n"), strict=False):
                    lines[row] = line + b"\n"
        print_lines(b"".join(lines))

    def checkpoint(self) -> None:
        for _, run in self._running.values():
            run.checkpoint_if_due()

    def finish(self) -> list[Outcome]:
        outcomes = dict(self._failed)
        for stream, (_, run) in self._running.items():
            try:
                if run.has_news:
                    outcomes.setdefault(stream, Outcome.of(stream, run.finish()))
            except DriftspanError as error:
                outcomes.setdefault(stream, Outcome.failed(stream, error))
        return list(outcomes.values())

    def _feed_one(self, stream: str, block: Block, rows: Array) -> bytes:
        """Return one JSON line for each row, unless the results go to files."""
        if stream not in self._failed:
            try:
                job, run = self._running.get(stream) or self._start(stream)
                self._answers.clear()
                run.feed(job.arranged(block[rows]))
                return b"".join(self._answers)
            except DriftspanError as error:
                self._failed[stream] = Outcome.failed(stream, error)
                _log.warning(f"Failed: {stream}: {error}")
        return json_lines({self._by: [stream], "error": [self._failed[stream].error]}) * len(rows)

    def _start(self, stream: str) -> tuple[TableJob, Run]:
        job = self._make_job(Substream(f"{self._by} {stream}", self._layout, live=True))
        job.emit = self._answers.append
        self._protect(own := settings_for(stream, self._settings, self._taken))
        run = Run(job, own, exclusive=False)
        self._stack.enter_context(run).start()
        self._running[stream] = job, run
        return job, run
