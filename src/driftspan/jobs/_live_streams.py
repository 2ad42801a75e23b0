"""A pipe that interleaves devices: one model for each, all in this process."""

import logging
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext, suppress
from functools import partial

from driftspan.errors import DriftspanError, InputError
from driftspan.io.parts import size_of
from driftspan.io.tables import Block, TableFile
from driftspan.io.tables.split import Substream, check_stream_count, group_rows
from driftspan.io.writers import json_lines
from driftspan.jobs._fleet import Fleet
from driftspan.jobs._folder import REPORT
from driftspan.jobs._job import Settings, print_lines
from driftspan.jobs._pace import LONGEST_UNSAVED_S, Pace, ReportPace
from driftspan.jobs._runner import Run
from driftspan.jobs._signals import Signals
from driftspan.jobs._stream_index import MakeJob, Outcome, saved_memory, settings_for, write_index
from driftspan.jobs._table_counts import columns_note
from driftspan.jobs._timer import feed_all
from driftspan.jobs.table import TableJob

_PIPE_BYTES = 1 << 20
_TURN_S = 0.5  # The longest that the rows wait for checkpoints, or for reports.

_log = logging.getLogger("driftspan")


def run_live_streams(
    make_job: MakeJob, pipe: TableFile, settings: Settings, protect: Callable[[Settings], None]
) -> list[Outcome]:
    """Answer a pipe until it ends or a signal comes. The caller holds the locks."""
    _widen_pipe()
    memory = saved_memory(settings.state, follows=pipe.follows)
    watch = settings.announcer and settings.announcer.watch
    with watch.waiting() if watch else nullcontext():
        layout = pipe.open(memory.get("sensors", []), memory)
    if pipe.description.long is None:  # Otherwise each device has its own tags.
        _log.info(columns_note(layout))
    blocks = watch.awaited(pipe.records()) if watch else pipe.records()
    with ExitStack() as stack, Signals() as signals:
        fleet: Fleet | _Runs
        if settings.output is None and pipe.description.long is None:
            fleet = Fleet(make_job, pipe, settings, signals)
        else:
            fleet = _Runs(make_job, pipe, settings, signals, stack, protect)
        try:
            feed_all(signals.until_stopped(blocks), fleet.feed, fleet.tend, settings)
        except InputError:
            fleet.finish()
            raise
        return fleet.finish()


def _widen_pipe() -> None:
    """A backlog then comes in blocks with several rows for each device, which cost less."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError, ValueError):
            fcntl.fcntl(sys.stdin.fileno(), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


class _Runs:
    """A whole run for each device, as folders of results and long tables need."""

    def __init__(
        self,
        make_job: MakeJob,
        pipe: TableFile,
        settings: Settings,
        signals: Signals,
        stack: ExitStack,
        protect: Callable[[Settings], None],
    ) -> None:
        self._make_job, self._pipe, self._settings = make_job, pipe, settings
        self._signals, self._stack, self._protect = signals, stack, protect
        self._by = pipe.options.by or ""
        self._streams: dict[str, Substream] = {}
        self._running: dict[str, tuple[TableJob, Run]] = {}
        self._failed: dict[str, Outcome] = {}
        self._own: dict[str, Settings] = {}
        self._taken: dict[str, str] = {}
        self._checkpoints = Pace.of_checkpoints(settings.checkpoint_seconds, live=True)
        self._reports = ReportPace()

    def feed(self, block: Block) -> None:
        for device, rows in group_rows(block, self._by):
            if self._signals.received:
                break
            if device not in self._streams:
                check_stream_count(len(self._streams), self._by)
                self._streams[device] = Substream(self._pipe, device)
            self._streams[device].open_line = self._pipe.open_line
            self._feed_guarded(device, block[rows])
            if device in self._failed and not (self._settings.output or self._settings.events):
                print_lines(json_lines({self._by: [device], "error": [self._failed[device].error]}))
        if self._settings.announcer:
            self._settings.announcer.commit()
        self.tend()

    def tend(self) -> None:
        """Save the devices in turn, and refresh their reports in turn, each at a bounded cost."""
        if self._settings.state and self._checkpoints.has_time:
            self._checkpoints.spend(self._save_some)
        if self._settings.output and self._reports.is_due:
            behind = [run for _, run in self._running.values() if run.is_report_behind]
            if behind and self._reports.wants(any(run.overview.lacks_an_event for run in behind)):
                self._reports.spend(partial(self._refresh_some, behind))

    def _save_some(self) -> int:
        now, n_bytes, has_bytes = time.monotonic(), 0, self._checkpoints.has_bytes
        for run in sorted((run for _, run in self._running.values()), key=lambda run: run.saved_at):
            is_wanted = has_bytes or now - run.saved_at >= LONGEST_UNSAVED_S
            if not is_wanted or time.monotonic() > now + _TURN_S:
                break
            n_bytes += run.checkpoint()
        return n_bytes

    def _refresh_some(self, behind: list[Run]) -> int:
        deadline, n_bytes = time.monotonic() + _TURN_S, 0
        for run in sorted(
            behind, key=lambda run: (not run.overview.lacks_an_event, run.overview.refreshed_at)
        ):
            n_bytes += run.overview.refresh(run.settings.for_one_of(len(self._streams)))
            if time.monotonic() > deadline:
                break
        outcomes = {
            device: Outcome.of(device, run.overview.latest | {"rows": job.position})
            for device, (job, run) in self._running.items()
        }
        command = behind[0].job.command
        write_index(
            command,
            [self._pipe],
            [*(outcomes | self._failed).values()],
            self._settings,
            is_running=True,
        )
        return n_bytes + size_of(behind[0].job.parts.output.parent / REPORT)

    def finish(self) -> list[Outcome]:
        outcomes = {}
        for device in self._streams:
            self._feed_guarded(device, None)
            try:
                if device in self._running and (run := self._running[device][1]).has_samples:
                    run.settings = run.settings.for_one_of(len(self._streams))
                    outcomes[device] = Outcome.of(device, run.finish())
            except DriftspanError as error:
                outcomes[device] = Outcome.failed(device, error)
        return list((outcomes | self._failed).values())

    def _feed_guarded(self, device: str, records: Block | None) -> None:
        try:
            if device not in self._failed:
                self._feed_one(device, records)
        except DriftspanError as error:
            self._failed[device] = Outcome.failed(device, error)
            _log.warning(f"Failed: {device}: {error}")

    def _feed_one(self, device: str, records: Block | None) -> None:
        """None stands for the end of the pipe."""
        stream = self._streams[device]
        if device not in self._running:
            if device not in self._own:
                self._own[device] = settings_for(device, self._settings, self._taken)
            own = self._own[device]
            is_known = not stream.description.long or (own.state and own.state.exists())
            if records is not None and not is_known and not stream.gather(records):
                return
            self._protect(own)
            job = self._make_job(stream)
            self._stack.enter_context(run := Run(job, own, exclusive=False)).start()
            self._running[device] = job, run
            self._step(device, job.admitted(stream.push(None)))
            if records is not None and not is_known:
                return
        if records is not None and (announcer := self._settings.announcer):
            announcer.watch.heard(self._running[device][0], records.times)
        job = self._running[device][0]
        self._step(device, job.drain() if records is None else job.admitted(stream.push(records)))

    def _step(self, device: str, blocks: Iterable[Block]) -> None:
        for block in blocks:
            self._running[device][1].feed(block, saves=False)
