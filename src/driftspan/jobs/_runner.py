"""The one runner: read a block, step the model, write, checkpoint, assemble, report.

To add a job, subclass `Job` (or `jobs.table.TableJob`, if it reads a table) and supply:

- `create`, a new model, and `read`, the input as blocks that can be sliced;
- `step`, which writes through `self.parts` and keeps its counts in `self.tally`. Use
  `parts.append` for CSV. For a container such as a video, open `parts.new(name)` when there is
  something to write, close it in `flush`, and concatenate the parts in `join`;
- `finish`, for files written once (`parts.whole`), then `summarize` and `report`.

Whatever must survive a crash belongs in the model, `tally` or `memory`; the runner saves those
together. To resume, it reads the input again, compares a hash of the samples that were consumed,
and hands `step` only the rest. So a job holds no code for resuming.

The state file is the single point of commitment. Parts reach the disk before it names them, and
results are moved into place only after it records that they are complete.
"""

import glob
import hashlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from driftspan import __version__
from driftspan.errors import InputError, StateError
from driftspan.io.parts import Parts
from driftspan.jobs import _folder
from driftspan.jobs._job import Job, Settings, Summary
from driftspan.jobs._signals import Interrupted, Signals
from driftspan.jobs._timer import feed_all
from driftspan.report import Page
from driftspan.state import load_with_notes, save

Progress = Callable[[int, float | None], None]

_log = logging.getLogger("driftspan")


def run_job(job: Job[Any], settings: Settings, progress: Progress | None = None) -> Summary:
    """Run a job to the end of its input, and return its summary.

    `progress` receives the number of samples done and, if known, their share of the input.
    """

    def feed(block: Any) -> None:
        run.feed(block)
        if progress:
            progress(job.position, job.fraction())

    with Run(job, settings) as run:
        blocks = run.start()
        with Signals(patient=job.live or settings.state is not None) as signals:
            try:
                feed_all(signals.until_stopped(blocks), feed, run.checkpoint_if_due, settings)
            except InputError:
                if (job.live or job.keeps_partial_results) and run.has_news:
                    run.finish()
                raise
            if signals.received and not (job.live and job.position):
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
        self._is_unsaved = False
        self._exclusive = exclusive
        self._cleanup = ExitStack()
        self._saved: dict[str, Any] = {}
        self._lanes: list[Any] = []
        self._first_position = 0
        self._saved_at = time.monotonic()

    def __enter__(self) -> Self:
        output, state = self.settings.output, self.settings.state
        if output is None and not self.job.live:
            raise InputError("Name a folder for the results with -o DIR.")
        with ExitStack() as cleanup:
            if state and state.is_dir():
                raise StateError(f"{state} is a folder; one stream's --state is a file.")
            if output and self._exclusive:
                cleanup.enter_context(_folder.occupied(output))
            elif output:
                output.mkdir(parents=True, exist_ok=True)
            if state and self._exclusive:
                cleanup.enter_context(_folder.guarded_state(state))
            if state and not self.settings.one_of_many:
                _folder.remove_leftovers(state.resolve().parent, glob.escape(state.resolve().name))
            cleanup.callback(self._drop_uncommitted_parts)
            cleanup.callback(self.job.close)
            self._restore()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self) -> Iterable[Any]:
        """Claim the output folder, and return the blocks that the model has not seen."""
        job = self.job
        rest = None if job.live else self._skip_consumed()
        same_input = rest is not None or (job.live and self._saved.get("live", False))
        if self.settings.output:
            self._claim(self.settings.output, same_input)
        return self._read() if rest is None else rest

    def feed(self, block: Any) -> None:
        """Step through one block, and save a checkpoint if one is due."""
        if not len(block):
            return
        # If the step fails halfway, the model and its results disagree and must not be saved.
        self._is_unsaved = False
        self.job.step(block)
        self._consume(block)
        self.has_news = self._is_unsaved = True
        self.checkpoint_if_due()

    def checkpoint_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= self.settings.checkpoint_seconds:
            self.checkpoint()

    def checkpoint(self) -> None:
        if self.settings.state and self._is_unsaved and self.job.flush():
            self._save(finished=False)

    def finish(self) -> Summary:
        """Assemble the results, save the state, and write the summary and the report."""
        job = self.job
        if not job.position:
            raise InputError(f"{job.name} holds no {job.unit}.")
        count = job.position - self._first_position
        if count and (self.has_news or not self._saved["finished"]):
            job.finish()
            job.flush()
            if job.writes_files:
                job.parts.assemble(job.join)
            self._save(finished=True)
        summary: Summary = {"command": job.command, "version": __version__, "input": job.name}
        summary[job.unit] = count
        if self._first_position:
            summary[f"{job.unit}_skipped"] = self._first_position
        nothing_new = {"headline": f"The state has already seen all the {job.unit} of this input."}
        summary |= job.summarize() if count else nothing_new
        if self.settings.output:
            self._publish(self.settings.output, summary)
        return dict(_folder.plain(summary))

    def _restore(self) -> None:
        job, state = self.job, self.settings.state
        if state is None or not state.exists():
            job.open()
            job.model = job.create()
            return
        model, notes = load_with_notes(state)
        if isinstance(notes, dict) and "checkpoint" in notes:
            self._saved = notes["checkpoint"]
            if self._saved["command"] == job.command:
                job.memory = self._saved["memory"]
            else:
                self._saved = {}
        try:
            job.open()
            job.adopt(model)
        except StateError as error:
            raise StateError(
                f"{state} does not suit {job.name}: {error} To start anew, name another state file."
            ) from error
        job.model = model

    def _read(self) -> Iterator[Any]:
        return self._cleanup.enter_context(closing(self.job.read()))

    def _consume(self, block: Any) -> None:
        self.job.position += len(block)
        if self.settings.state and not self.job.live:
            lanes = self.job.identity(block)
            self._lanes = self._lanes or [hashlib.sha256() for _ in lanes]
            for digest, lane in zip(self._lanes, lanes, strict=True):
                digest.update(lane if isinstance(lane, bytes) else np.ascontiguousarray(lane))

    def _digest(self) -> list[str]:
        return [lane.hexdigest() for lane in self._lanes]

    def _skip_consumed(self) -> Iterable[Any] | None:
        """Return the rest of the input if it begins with what the checkpoint consumed."""
        job = self.job
        if not self._saved.get("digest"):
            return None
        blocks = self._read()
        for block in blocks:
            wanted = self._saved["position"] - job.position
            self._consume(block[:wanted])
            if len(block) >= wanted:
                if self._digest() == self._saved["digest"]:
                    if not self.settings.one_of_many:
                        _log.info(f"{job.name}: carrying on after {job.position:,} {job.unit}.")
                    return chain([block[wanted:]], blocks)
                break
        job.position, self._lanes = 0, []
        return None

    def _claim(self, output: Path, same_input: bool) -> None:
        job, saved, force = self.job, self._saved, self.settings.force
        parts = Parts(output, saved.get("parts"))
        parts.publish()
        replaces_live_results = job.live and force and saved.get("finished")
        if same_input and saved["parts"] and parts.intact() and not replaces_live_results:
            parts.rewind()
            job.tally, job.position = saved["tally"], saved["position"]
            self._first_position = saved["first_position"]
        else:
            if same_input and not (saved["finished"] or job.live or force):
                raise StateError(
                    f"{self.settings.state} stopped after {job.position:,} {job.unit}, and their "
                    f"results are not in {output}. Give the same -o as before, delete the state "
                    "file to start again, or go on without them with --force."
                )
            if not force:
                _folder.refuse_overwrite(output, job.outputs)
            for result in _folder.existing_results(output, job.outputs):
                if result.resolve() == Path(job.name).resolve():
                    raise InputError(f"The results would replace {job.name}. Choose another -o.")
            parts = Parts(output)
            parts.begin()
            self._first_position = job.position
        job.parts, job.writes_files = parts, True

    def _save(self, *, finished: bool) -> None:
        job = self.job
        if self.settings.state is None:
            return
        checkpoint = {
            "command": job.command,
            "live": job.live,
            "position": job.position,
            "first_position": self._first_position,
            "digest": self._digest(),
            "finished": finished,
            "parts": job.parts.commit() if job.writes_files else None,
            "memory": job.memory,
            "tally": job.tally,
        }
        save(job.model, self.settings.state.resolve(), notes={"checkpoint": checkpoint})
        if job.writes_files:
            job.parts.mark_checkpoint()
        self._saved_at, self._is_unsaved = time.monotonic(), False

    def _publish(self, output: Path, summary: Summary) -> None:
        job = self.job
        job.parts.publish()
        job.parts.discard()
        _folder.remove_stale_results(output, job.parts.finished)
        reports = [_folder.REPORT] if self.settings.report else []
        summary["outputs"] = [*job.parts.finished, _folder.SUMMARY, *reports]
        _folder.write_summary(output, summary)
        if self.settings.report:
            page = Page(f"driftspan {job.command}", job.name, summary.get("headline", ""))
            if job.position > self._first_position:
                job.report(page, summary, output)
            _folder.write_report(output, page)

    def _drop_uncommitted_parts(self) -> None:
        # With a state file, a checkpoint may have been saved an instant before the failure.
        untouched = self.settings.state is None or not self.settings.state.exists()
        if self.job.writes_files and untouched:
            self.job.parts.discard()
