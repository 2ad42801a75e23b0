"""The one runner: read a block, step the model, write, checkpoint, assemble, report.

To add a job, subclass `Job` (or `jobs.table.TableJob`, if it reads a table) and supply:

- `create`, a new model, and `read`, the input as blocks that can be sliced;
- `begin_results`, which sets up `counts` and `plots`;
- `step`, which adds to those and writes through `write_rows`. For a container such as a video,
  open `parts.new(name)` when there is something to write, close it in `flush`, and concatenate
  the parts in `join`. It hands its events to `tell`, and the runner makes messages of them;
- `finish`, for files written once (`parts.whole`), then `summarize` and `report`.

Whatever must survive a crash belongs in the model, `counts` or `memory`; the runner saves those
together. To resume, it reads the input again, recognises the samples that were consumed, and hands
`step` only the rest. So a job holds no code for resuming, freezing or mending its results.

The state file is the single point of commitment. Parts reach the disk before it names them, and
results are moved into place only after it records that they are complete. A live job's results
grow in their places instead, and the state records how far; see `io.live_parts`.
"""

import copy
import glob
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Self

from driftspan.errors import InputError, StateError
from driftspan.io.live_parts import LiveParts
from driftspan.io.parts import size_of
from driftspan.jobs import _folder, _open_line, _recovery
from driftspan.jobs._announcer import announcing
from driftspan.jobs._checkpoint import Checkpoint
from driftspan.jobs._days import Days
from driftspan.jobs._job import Job, Settings, Summary
from driftspan.jobs._overview import Overview
from driftspan.jobs._pace import Pace, ReportPace
from driftspan.jobs._restore import restore
from driftspan.jobs._signals import Interrupted, Signals
from driftspan.jobs._timer import feed_all
from driftspan.state import save

Progress = Callable[[int, float | None], None]

_log = logging.getLogger("driftspan")


def run_job(
    job: Job[Any], settings: Settings, progress: Progress | None = None, *, exclusive: bool = True
) -> Summary:
    """Run a job to the end of its input, and return its summary.

    `progress` receives the number of samples done and, if known, their share of the input.
    """

    def feed(block: Any) -> None:
        run.feed(block)
        if progress:
            progress(job.position, job.fraction())

    with Run(job, settings, exclusive=exclusive) as run:
        blocks = run.start()
        if job.live and job.announcer:
            blocks = job.announcer.watch.awaited(blocks)
        with Signals(patient=job.live or settings.state is not None) as signals:
            try:
                feed_all(signals.until_stopped(blocks), feed, run.tend, settings)
            except InputError:
                if (job.live or job.keeps_partial_results) and run.has_news:
                    run.finish()
                raise
            for block in job.drain() if signals.received and job.live else ():
                feed(block)
            if signals.received and not (job.live and (job.position or job.n_known)):
                run.checkpoint()
                raise Interrupted(signals.received)
            return run.finish()


class Run:
    """A job in progress: `start` it, `feed` it each block, then `finish` it.

    `exclusive=False` takes no locks, for a caller that has locked the enclosing folders.
    """

    def __init__(self, job: Job[Any], settings: Settings, *, exclusive: bool = True) -> None:
        self.job = job
        self.settings = settings
        self.has_news = False
        self.overview = Overview(job)
        self._is_unsaved = False
        self._is_finished = True
        self._exclusive = exclusive
        self._cleanup = ExitStack()
        self._reading = ExitStack()
        self._notes: Any = None
        self._saved: Checkpoint | None = None
        self._has_new_options = False
        self._same_options = True
        self.saved_at = time.monotonic()
        self._checkpoints = Pace.of_checkpoints(settings.checkpoint_seconds, live=job.live)
        self._reports = ReportPace()
        self._open_line: dict[str, Any] | None = None
        self._days: Days | None = None

    def __enter__(self) -> Self:
        job, output, state = self.job, self.settings.output, self.settings.state
        self.settings.check(job)
        if state and state.is_dir():
            raise StateError(f"{state} is a folder; one stream's --state is a file.")
        with ExitStack() as cleanup:
            if output and self.settings.stream is None:
                _folder.protect(output, job.outputs, _folder.identify(job.inputs), state)
            if output and self._exclusive:
                cleanup.enter_context(_folder.occupied(output))
            elif output:
                output.mkdir(exist_ok=True)
            if state and self._exclusive:
                cleanup.enter_context(_folder.guarded_state(state))
            if state and self.settings.stream is None:
                _folder.remove_leftovers(state.resolve().parent, glob.escape(state.resolve().name))
            job.attach(cleanup.enter_context(announcing(self.settings, job)))
            cleanup.callback(self._drop_uncommitted_parts)
            cleanup.callback(job.close)
            cleanup.callback(self._reading.close)
            self._notes, self._saved, self._has_new_options = restore(job, state, output)
            self._bookmark = job.bookmark()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def has_samples(self) -> bool:
        """Whether any came, new or known."""
        return self.has_news or self.job.n_known > 0

    def start(self) -> Iterable[Any]:
        """Claim the output folder, and return the blocks that the model has not seen."""
        job, saved, state, overview = self.job, self._saved, self.settings.state, self.overview
        rest = self._skip_consumed()
        same_input = rest is not None or self._continues_stream()
        if saved and same_input and not (saved.finished or job.live):
            self._open_line = saved.open_line
        claim = self.settings.output and _recovery.claim(job, self.settings, saved, same_input)
        if state and self._has_new_options:
            # The options last even if no new sample comes.
            save(job.model, state.resolve(), notes=saved.notes() if saved else self._notes)
        elif state and job.follows and not state.exists():
            # The log may be rotated before the first checkpoint.
            start = Checkpoint(job.command, live=True, memory=job.memory)
            save(job.model, state.resolve(), notes=start.notes())
        job.begin_results()
        if claim:
            job.parts, job.writes_files = claim.parts, True
            job.position = overview.first_position = overview.plots_from = claim.first_position
            if isinstance(claim.parts, LiveParts):
                self._days = Days(job, claim.parts, self._save)
        if claim and saved and (claim.carries_on or rest is not None):
            self._same_options, self._is_finished = saved.same_options, saved.finished
            if claim.replays:
                self._replay(saved, claim)
                rest = self._skip_consumed()
            elif claim.carries_on:
                overview.plots_from, job.position = saved.restore_results(job), saved.position
            if rest is not None and self.settings.stream is None:
                _log.info(f"{job.name}: carrying on after {job.position:,} {job.unit}.")
        elif not claim and saved and same_input and job.announcer:
            # The open events go on, and their samples keep their numbers.
            overview.first_position, self._is_finished = saved.first_position, saved.finished
            overview.plots_from, job.position = saved.restore_results(job), saved.position
        return self._read() if rest is None else rest

    def feed(self, block: Any, *, saves: bool = True) -> None:
        """Step through one block and, if it `saves`, `tend` to what is due."""
        if not len(block):
            return
        self._is_finished = False
        if self.settings.state:
            block = self._heed_open_line(block)
        for piece in self._days.pieces(block) if self._days else [block]:
            self._step(piece)
        if saves:
            self._commit_messages()
            self.tend()

    def tend(self) -> None:
        """Save a checkpoint, and refresh a live run's report, if it is time."""
        if self._checkpoints.is_due:
            self.checkpoint()
        if self.is_report_behind and self._reports.wants(self.overview.lacks_an_event):
            self._reports.spend(partial(self.overview.refresh, self.settings))

    def checkpoint(self) -> int:
        """Save the state if it has changed, and return how many bytes that took."""
        if not (self.settings.state and self._is_unsaved) or self.job.holds_samples:
            return 0
        self.job.flush()
        self._save()
        return size_of(self.settings.state)

    @property
    def is_report_behind(self) -> bool:
        return self._days is not None and self.has_news and self.overview.is_behind

    def finish(self) -> Summary:
        """Assemble the results, save the state, and write the summary and the report."""
        job = self.job
        if not (job.position or job.n_known):
            raise InputError(f"{job.name} holds no {job.unit}.")
        if job.position > self.overview.first_position and not self._is_finished:
            self._assemble()
            self._save()
        summary = self.overview.summary()
        if self.settings.output is None:
            return dict(_folder.plain(summary))
        job.parts.publish()
        job.parts.discard()
        job.complete(self.settings.output)
        return self.overview.write(summary, self.settings)

    def _heed_open_line(self, block: Any) -> Any:
        """Take back the last run's cut line, or prepare for this one's. Returns what is left."""
        job, earlier = self.job, self._saved and not self.has_news and self._saved.open_line
        if earlier and job.live and job.completes(block, earlier["line"], earlier["tick"]):
            _open_line.take_back_in_run(job, earlier)
            self._save()
            if job.writes_files:
                job.parts.rewind()
        if self._open_line or not (found := job.open_line(block)):
            return block
        self.feed(block[: found[0]], saves=False)
        job.flush()
        self._open_line = _open_line.set_aside(job, self._checkpoint(), found[1])
        return block[found[0] :]

    def _step(self, block: Any) -> None:
        # If the step fails halfway, the model and its results disagree and must not be saved.
        self._is_unsaved = False
        self.job.step(block)
        self.job.position += len(block)
        if self.settings.state:
            self.job.remember(block)
        if self.settings.state and not self.job.continues:
            self._bookmark.add(block)
        self.has_news = self._is_unsaved = True

    def _read(self) -> Iterator[Any]:
        """Start reading the input, and end any earlier reading."""
        self._reading.close()
        return self._reading.enter_context(closing(self.job.read()))

    def _continues_stream(self) -> bool:
        job, saved = self.job, self._saved
        return saved is not None and ((saved.live or job.follows) if job.live else job.overlaps())

    def _skip_consumed(self) -> Iterable[Any] | None:
        """Return the rest of the input if it begins with what the checkpoint consumed."""
        saved = self._saved
        if self.job.live or saved is None or saved.bookmark is None:
            return None
        if not saved.position:
            return self._read()
        return self._bookmark.skip(saved.bookmark, saved.position, self._read)

    def _replay(self, saved: Checkpoint, claim: _recovery.Claim) -> None:
        """Make results again from consumed samples. A stand-in learns them, not the model."""
        job, model, first = self.job, self.job.model, claim.first_position
        self._open_line = saved.open_line
        is_exact = _recovery.is_repeatable(job, saved)
        how = "" if is_exact else ", as the saved model judges them now"
        _log.warning(
            f"{job.name}: making results again for {saved.position - first:,} {job.unit}{how}."
        )
        job.model = model.__sklearn_clone__() if is_exact else copy.deepcopy(model).freeze()
        job.position, job.writes_files, announcer, job.announcer = 0, False, job.announcer, None
        claim.parts.muted = claim.kept
        for block in self._bookmark.consumed(saved.position, self._read):
            cut = max(0, first - job.position)
            for piece in block[:cut], block[cut:]:
                if len(piece):
                    if job.position == first:
                        job.flush()
                        job.begin_results()
                        job.writes_files = True
                    job.step(piece)
                    job.position += len(piece)
        if saved.finished:
            self._assemble()
        else:
            job.flush()
        job.model, job.position, claim.parts.muted = model, saved.position, ()
        job.announcer = announcer
        if claim.carries_on:
            self.overview.plots_from = saved.restore_results(job)
        next(iter(self._skip_consumed() or ()), None)
        self._save()
        self._open_line = None if saved.finished else self._open_line
        claim.parts.publish()
        claim.parts.rewind()

    def _assemble(self) -> None:
        job = self.job
        if self._days:
            self._days.reopen()
        job.flush()
        job.close_containers()
        job.finish()
        if job.writes_files:
            job.parts.assemble(job.join)
        self._is_finished = True

    def _commit_messages(self) -> None:
        if self.job.announcer:
            self.job.announcer.commit()

    def _save(self) -> None:
        self._commit_messages()
        if self.settings.state:
            self._checkpoints.spend(partial(self._write_state, self.settings.state.resolve()))

    def _checkpoint(self) -> Checkpoint:
        job = self.job
        checkpoint = Checkpoint(
            job.command,
            job.continues,
            job.position,
            self.overview.first_position,
            self._is_finished,
            self._same_options,
            bookmark=None if job.continues else self._bookmark.saved(self._is_finished),
            open_line=self._open_line,
            parts=job.parts.commit() if job.writes_files else None,
            memory=job.memory,
        )
        checkpoint.keep_results(job, self.overview.plots_from)
        return checkpoint

    def _write_state(self, state: Path) -> int:
        job = self.job
        save(job.model, state, notes=self._checkpoint().notes())
        if job.writes_files:
            job.parts.mark_checkpoint()
        self.saved_at, self._is_unsaved = time.monotonic(), False
        return state.stat().st_size

    def _drop_uncommitted_parts(self) -> None:
        # With a state file, a checkpoint may have been saved an instant before the failure.
        untouched = self.settings.state is None or not self.settings.state.exists()
        is_resumable = self._days and self.settings.state and self.has_news
        if self.job.writes_files and untouched and not is_resumable:
            self.job.parts.discard()
