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
results are moved into place only after it records that they are complete.
"""

import copy
import glob
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self

from driftspan import __version__
from driftspan.errors import InputError, StateError
from driftspan.jobs import _folder, _recovery
from driftspan.jobs._announcer import announcing
from driftspan.jobs._checkpoint import Checkpoint
from driftspan.jobs._job import Job, Settings, Summary
from driftspan.jobs._signals import Interrupted, Signals
from driftspan.jobs._timer import feed_all
from driftspan.report import Page
from driftspan.state import load_with_notes, save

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
                feed_all(signals.until_stopped(blocks), feed, run.checkpoint_if_due, settings)
            except InputError:
                if (job.live or job.keeps_partial_results) and run.has_news:
                    run.finish()
                raise
            if signals.received and not (job.live and (job.position or job.n_known)):
                run.checkpoint()
                raise Interrupted(signals.received)
            return run.finish()


class Restored(NamedTuple):
    notes: Any = None
    checkpoint: Checkpoint | None = None
    has_new_options: bool = False


def restore(job: Job[Any], state: Path | None) -> Restored:
    """Open a job's input, and give it the saved model with the user's options, or a new one."""
    job.has_state = state is not None
    if state is None or not state.exists():
        if job.freeze:
            raise InputError("--freeze needs a model that has learnt: name its file with --state.")
        _open(job)
        job.model = job.create()
        return Restored()
    model, notes = load_with_notes(state)
    saved = Checkpoint.from_notes(notes, job.command)
    job.model, job.memory = model, saved.memory if saved else {}
    before = repr(model), getattr(model, "frozen", None)
    try:
        _open(job)
        job.adopt(model)
    except StateError as error:
        raise StateError(
            f"{state} does not suit {job.name}: {error} To start anew, name another state file."
        ) from error
    if job.freeze is not None:
        (model.freeze if job.freeze else model.unfreeze)()
    has_new_options = before != (repr(model), model.frozen)
    if saved and has_new_options:
        saved.same_options = False
    return Restored(notes, saved, has_new_options)


def _open(job: Job[Any]) -> None:
    """A pipe shows its columns only with its first row, which may never come."""
    with job.announcer.watch.waiting() if job.announcer and job.stream is None else nullcontext():
        job.open()


class Run:
    """A job in progress: `start` it, `feed` it each block, then `finish` it.

    `exclusive=False` takes no locks, for a caller that has locked the enclosing folders.
    """

    def __init__(self, job: Job[Any], settings: Settings, *, exclusive: bool = True) -> None:
        self.job = job
        self.settings = settings
        self.has_news = False
        self._is_unsaved = False
        self._is_finished = True
        self._exclusive = exclusive
        self._cleanup = ExitStack()
        self._reading = ExitStack()
        self._notes: Any = None
        self._saved: Checkpoint | None = None
        self._has_new_options = False
        self._same_options = True
        self._first_position = self._plots_from = 0
        self._saved_at = time.monotonic()

    def __enter__(self) -> Self:
        job, output, state = self.job, self.settings.output, self.settings.state
        if output is None and not (job.live or self.settings.announces):
            raise InputError("Name a folder for the results with -o DIR.")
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
            self._notes, self._saved, self._has_new_options = restore(job, state)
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
        job, saved, state = self.job, self._saved, self.settings.state
        rest = self._skip_consumed()
        same_input = rest is not None or self._continues_stream()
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
            job.position = self._first_position = self._plots_from = claim.first_position
        if claim and saved and (claim.carries_on or rest is not None):
            self._same_options, self._is_finished = saved.same_options, saved.finished
            if claim.replays:
                self._replay(saved, claim)
                rest = self._skip_consumed()
            elif claim.carries_on:
                self._plots_from, job.position = saved.restore_results(job), saved.position
            if rest is not None and self.settings.stream is None:
                _log.info(f"{job.name}: carrying on after {job.position:,} {job.unit}.")
        elif not claim and saved and same_input and job.announcer:
            # The open events go on, and their samples keep their numbers.
            self._first_position, self._is_finished = saved.first_position, saved.finished
            self._plots_from, job.position = saved.restore_results(job), saved.position
        return self._read() if rest is None else rest

    def feed(self, block: Any, *, saves: bool = True) -> None:
        """Step through one block and, if it `saves`, save a checkpoint when one is due."""
        if not len(block):
            return
        # If the step fails halfway, the model and its results disagree and must not be saved.
        self._is_unsaved = False
        self.job.step(block)
        self.job.position += len(block)
        if self.settings.state:
            self.job.remember(block)
        if self.settings.state and not self.job.continues:
            self._bookmark.add(block)
        self.has_news = self._is_unsaved = True
        self._is_finished = False
        if saves:
            self._commit_messages()
            self.checkpoint_if_due()

    def checkpoint_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= self.settings.checkpoint_seconds:
            self.checkpoint()

    def checkpoint(self) -> None:
        if self.settings.state and self._is_unsaved and not self.job.holds_samples:
            self.job.flush()
            self._save()

    def finish(self) -> Summary:
        """Assemble the results, save the state, and write the summary and the report."""
        job = self.job
        if not (job.position or job.n_known):
            raise InputError(f"{job.name} holds no {job.unit}.")
        count = job.position - self._first_position
        if count and not self._is_finished:
            self._assemble()
            self._save()
        summary: Summary = {"command": job.command, "version": __version__, "input": job.name}
        summary[job.unit] = count
        if self._first_position or job.n_known:
            summary[f"{job.unit}_skipped"] = job.n_known or self._first_position
        nothing_new = {"headline": f"The state has already seen all the {job.unit} of this input."}
        summary |= job.summarize() if count else nothing_new
        if self.settings.output:
            return self._publish(self.settings.output, summary)
        return dict(_folder.plain(summary))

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
        return self._bookmark.skip(saved.bookmark, saved.position, self._read)

    def _replay(self, saved: Checkpoint, claim: _recovery.Claim) -> None:
        """Make results again from consumed samples. A stand-in learns them, not the model."""
        job, model, first = self.job, self.job.model, claim.first_position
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
            self._plots_from = saved.restore_results(job)
        next(iter(self._skip_consumed() or ()), None)
        self._save()
        claim.parts.publish()
        claim.parts.rewind()

    def _assemble(self) -> None:
        job = self.job
        job.flush()
        job.finish()
        if job.writes_files:
            job.parts.assemble(job.join)
        self._is_finished = True

    def _commit_messages(self) -> None:
        if self.job.announcer:
            self.job.announcer.commit()

    def _save(self) -> None:
        job = self.job
        self._commit_messages()
        if self.settings.state is None:
            return
        checkpoint = Checkpoint(
            job.command,
            job.continues,
            job.position,
            self._first_position,
            self._is_finished,
            self._same_options,
            bookmark=None if job.continues else self._bookmark.saved(self._is_finished),
            parts=job.parts.commit() if job.writes_files else None,
            memory=job.memory,
        )
        checkpoint.keep_results(job, self._plots_from)
        save(job.model, self.settings.state.resolve(), notes=checkpoint.notes())
        if job.writes_files:
            job.parts.mark_checkpoint()
        self._saved_at, self._is_unsaved = time.monotonic(), False

    def _publish(self, output: Path, summary: Summary) -> Summary:
        job = self.job
        job.parts.publish()
        job.parts.discard()
        job.complete(output)
        reports = [_folder.REPORT] if self.settings.report else []
        summary["outputs"] = [*job.parts.finished, _folder.SUMMARY, *reports]
        _folder.remove_superseded(output, job.outputs, summary["outputs"])
        written = _folder.write_summary(output, summary)
        has_plots = job.position > self._plots_from
        if self.settings.report and (has_plots or not (output / _folder.REPORT).exists()):
            page = Page(f"driftspan {job.command}", job.name, summary.get("headline", ""))
            if self._plots_from > self._first_position:
                page.text(
                    f"The plots leave out the first {self._plots_from:,} {job.unit}, which "
                    "another version of driftspan handled."
                )
            if has_plots:
                job.report(page, summary, output)
            _folder.write_report(output, page, self.settings.shares_script)
        return written

    def _drop_uncommitted_parts(self) -> None:
        # With a state file, a checkpoint may have been saved an instant before the failure.
        untouched = self.settings.state is None or not self.settings.state.exists()
        if self.job.writes_files and untouched:
            self.job.parts.discard()
