"""A pipe of devices that is answered on stdout, at a small cost for each row and device."""

import logging
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from driftspan._files import replace_all
from driftspan._types import Array
from driftspan.errors import DriftspanError
from driftspan.io.tables import Block, TableFile, as_text
from driftspan.io.tables.split import Substream, check_stream_count, group_rows
from driftspan.io.writers import json_lines
from driftspan.jobs import _open_line
from driftspan.jobs._answers import Answers, Stretch
from driftspan.jobs._checkpoint import Checkpoint
from driftspan.jobs._job import Settings, print_lines
from driftspan.jobs._journal import Entries, Journal
from driftspan.jobs._known_rows import Keys
from driftspan.jobs._pace import CHECKPOINT_S, LONGEST_UNSAVED_S, SAVING_SHARE, Pace
from driftspan.jobs._restore import restore
from driftspan.jobs._signals import Signals
from driftspan.jobs._stream_index import MakeJob, Outcome, stream_name
from driftspan.jobs.table import TableJob
from driftspan.state import write

_SAVED_TOGETHER = 128
_STOPPING_S = 2.5

Groups = list[tuple[str, Array]]
"""Each device with its rows in a block."""

_log = logging.getLogger("driftspan")


class Fleet:
    """One model for each device. All the answers to a block are spelt out together."""

    def __init__(
        self, make_job: MakeJob, pipe: TableFile, settings: Settings, signals: Signals
    ) -> None:
        self._make_job, self._pipe = make_job, pipe
        self._settings, self._signals = settings, signals
        self._by, self._layout = pipe.options.by or "", pipe.layout
        self._jobs: dict[str, TableJob] = {}
        self._paths: dict[str, Path] = {}
        self._failed: dict[str, Outcome] = {}
        self._taken: dict[str, str] = {}
        self._unsaved: dict[str, int] = {}
        """For each device, oldest first, the first segment of the journal that its file lacks."""
        self._journal = settings.state and Journal(settings.state, make_job(pipe).command, pipe)
        self._open_lines: dict[str, dict[str, Any]] = {}
        """For a device whose last row may have been cut: how to take that row back."""
        self._saved_at = time.monotonic()
        self._pace = Pace.of_checkpoints(settings.checkpoint_seconds, live=True)

    def feed(self, block: Block) -> None:
        groups = list(group_rows(block, self._by))
        if self._journal:
            block, groups = self._unseen(block, groups)
        self._heed_open_lines(block, groups)

    def _heed_open_lines(self, block: Block, groups: Groups) -> None:
        """Answer new rows. Take back the last run's cut line, and prepare for this one's."""
        for device, rows in groups if self._open_lines else ():
            if (job := self._jobs.get(device)) and (earlier := self._open_lines.pop(device, None)):
                job.n_known = job.admission.n_skipped if job.admission else 0
                if job.completes(block[rows], earlier["line"], earlier["tick"]):
                    _open_line.take_back_in_run(job, earlier)
                    self._write([device])
        line = self._pipe.open_line
        if not (self._journal and line and len(block) and block.lines[-1] == line.line):
            self._answer(block, groups)
            return
        before, last = block[:-1], block[-1:]
        if len(before):
            self._answer(before, list(group_rows(before, self._by)))
        device, rows = next(group_rows(last, self._by))
        if job := self._jobs.get(device):
            self._open_lines[device] = _open_line.set_aside(job, self._checkpoint(device), line)
        self._answer(last, [(device, rows)])

    def _unseen(self, block: Block, groups: Groups) -> tuple[Block, Groups]:
        """Give the rows their keys, and leave out those that their devices have had."""
        keys = Keys(self._layout, self._pipe.memory).plain(block)
        block, is_new = replace(block, keys=keys), np.ones(len(block), np.bool_)
        sifted, places = [], []
        for device, rows in groups:
            try:
                job = self._jobs.get(device) or (not self._signals.received and self._start(device))
            except DriftspanError as error:
                self._fail(device, error)
                continue
            if job and job.admission and (sieve := job.admission.sieve):
                keys[rows] = own = job.admission.keys.numbered(keys[rows])
                if sieve.passes(own):
                    continue
                is_new[rows] = False
                if not sieve.skips(own):
                    sifted.append(new := sieve.push(block[rows]))
                    # Rows that were held back come where the first of this block did.
                    places.append(rows[np.maximum(np.arange(-len(new), 0) + len(rows), 0)])
        if is_new.all():
            return block, groups
        order = np.argsort(np.concatenate([np.flatnonzero(is_new), *places]), kind="stable")
        block = Block.concatenate([block[is_new], *sifted])[order]
        return block, list(group_rows(block, self._by))

    def _answer(self, block: Block, groups: Groups) -> None:
        if not len(block):
            return
        labels, times = self._labels(block), block.times if self._layout.has_dates else None
        times = None if times is None else times.astype("datetime64[ns]")
        texts, numbers = labels.to_list(), np.full(len(block), -1)
        answered: dict[int, list[tuple[TableJob, Array, Answers]]] = defaultdict(list)
        lines = np.full(len(block), b"", object)
        for device, rows in groups:
            if self._signals.received:
                break
            try:
                if job := self._jobs.get(device) or self._start(device):
                    values = job.in_model_order(block.values[rows])
                    label = partial(_label, texts, rows)
                    stretch = Stretch(
                        values, job.position, label, None if times is None else times[rows]
                    )
                    if job.announcer:
                        job.note_spelling(block)
                        job.announcer.watch.heard(job, stretch.times)
                    answers = job.answer(stretch, block.lines[rows])
                    numbers[rows] = range(job.position, job.position + len(rows))
                    job.position += len(rows)
                    answered[id(job.layout.sensors)].append((job, rows, answers))
                    if job.admission and block.keys is not None:
                        job.admission.known.add(block.keys[rows])
                    if self._journal:
                        self._unsaved.setdefault(device, self._journal.n_segments)
                    continue
            except DriftspanError as error:
                self._fail(device, error)
            refusal = json_lines({self._by: [device], "error": [self._failed[device].error]})
            lines[rows] = refusal[:-1]
        if announcer := self._settings.announcer:
            announcer.commit()
        for alike in () if self._settings.events else answered.values():
            jobs, places, answers_alike = zip(*alike, strict=True)
            rows = np.concatenate(places)
            spelt = jobs[0].json_lines(
                block[rows], numbers[rows], Answers.concatenate(answers_alike)
            )
            lines[rows] = np.array(spelt.split(b"\n")[:-1], object)
        if self._journal and len(rows := np.flatnonzero(numbers >= 0)):
            assert block.keys is not None
            devices = np.array(as_text(block.labels[self._by]).fill_null("").to_list())
            clock = np.full(len(block), np.datetime64("NaT", "ns")) if times is None else times
            every = Entries(devices, numbers, block.values, np.array(texts), clock, block.keys)
            self._journal.pending.append(Entries(*(part[rows] for part in every)))
        if not self._settings.events:
            print_lines(b"".join(line + b"\n" for line in lines.tolist() if line))
        self.tend()

    def tend(self) -> None:
        waited = time.monotonic() - self._saved_at
        if waited >= self._pace.least_s and not self._signals.received:
            self._save(SAVING_SHARE * min(waited, CHECKPOINT_S))

    def finish(self) -> list[Outcome]:
        """Save every state; after a signal, only as many as there is time for."""
        for job in list(self._jobs.values()):
            for rest in job.admitted((), is_last=True):
                self._heed_open_lines(rest, list(group_rows(rest, self._by)))
        self._save(np.inf)
        if self._signals.received:
            self._save(_STOPPING_S, is_stopping=True)
        if self._unsaved:
            _log.info(
                f"The latest rows of {len(self._unsaved):,} streams are in the journal. The next "
                "run adds them to their state files."
            )
        done = (
            Outcome(device, {"rows": job.position} | _skipped(job))
            for device, job in self._jobs.items()
        )
        return [*self._failed.values(), *done]

    def _labels(self, block: Block) -> pl.Series:
        columns = [as_text(block.labels[name]) for name in self._layout.times]
        frame = pl.DataFrame({str(k): column for k, column in enumerate(columns)})
        if not columns:
            return pl.Series([""]).new_from_index(0, len(block))
        return frame.select(pl.concat_str(pl.all(), separator=" ", ignore_nulls=True)).to_series()

    def _start(self, device: str) -> TableJob | None:
        if device in self._failed:
            return None
        check_stream_count(len(self._jobs) + len(self._failed), self._by)
        job, path = self._make_job(Substream(self._pipe, device)), None
        if folder := self._settings.state:
            name = stream_name(device, self._settings, self._taken)
            path = self._paths[device] = folder / f"{name}.state"
        job.attach(replace(self._settings, stream=device))
        _, saved, has_new_options = restore(job, path)
        if saved and saved.live and job.announcer:
            job.position = saved.position  # The rows of open events keep their numbers.
        if saved and saved.open_line:
            self._open_lines[device] = saved.open_line
        self._jobs[device] = job
        # The journal must not be replayed under old options, nor on a model that lacks its
        # training. And a log may be rotated at any time.
        is_trained = saved is None and getattr(job.model, "n_samples_seen_", 0) > 0
        if has_new_options or (path and (is_trained or (job.follows and len(self._jobs) == 1))):
            self._write([device])
        return job

    def _fail(self, device: str, error: DriftspanError) -> None:
        self._failed[device] = Outcome.failed(device, error)
        _log.warning(f"Failed: {device}: {error}")
        if device in self._unsaved and self._journal:
            self._journal.write()
            self._write([device])
        self._jobs.pop(device, None)

    def _save(self, seconds: float, *, is_stopping: bool = False) -> None:
        journal, deadline = self._journal, time.monotonic() + seconds
        if not journal:
            return
        is_last = is_stopping or seconds == np.inf
        if (
            len(self._unsaved) > _SAVED_TOGETHER
            or self._signals.received
            or not self._pace.has_bytes
        ):
            journal.write()
        while self._unsaved and (is_stopping or not self._signals.received):
            lag_s = (journal.n_segments - next(iter(self._unsaved.values()))) * self._pace.least_s
            if not (
                is_last or journal.pending or self._pace.has_bytes or lag_s >= LONGEST_UNSAVED_S
            ):
                break
            self._pace.spend(partial(self._write, list(islice(self._unsaved, _SAVED_TOGETHER))))
            if time.monotonic() > deadline:
                break
        if not self._unsaved:
            journal.pending.clear()
        journal.drop_before(next(iter(self._unsaved.values()), journal.n_segments))
        self._saved_at = time.monotonic()

    def _write(self, devices: list[str]) -> int:
        """Save these devices, and return how many bytes that took."""
        assert self._journal
        writers = {}
        for device in devices:
            job = self._jobs[device]
            job.memory["journal"] = self._journal.mark
            notes = self._checkpoint(device).notes()
            writers[self._paths[device]] = partial(write, job.model, notes=notes)
        replace_all(writers)
        for device in devices:
            self._unsaved.pop(device, None)
        return sum(path.stat().st_size for path in writers)

    def _checkpoint(self, device: str) -> Checkpoint:
        job, open_line = self._jobs[device], self._open_lines.get(device)
        return Checkpoint(
            job.command, True, job.position, finished=True, open_line=open_line, memory=job.memory
        )


def _skipped(job: TableJob) -> dict[str, int | float]:
    return {"rows_skipped": job.n_known} if job.n_known else {}


def _label(texts: list[str], rows: Array, row: int) -> str:
    return texts[int(rows[row])]
