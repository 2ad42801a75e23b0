"""Short streams of one table, run side by side so that they share the fixed costs."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from driftspan.io.parts import Parts
from driftspan.io.tables import Block, Source
from driftspan.io.tables.split import Substream
from driftspan.jobs._answers import Answers
from driftspan.jobs._job import Settings
from driftspan.jobs._runner import Run
from driftspan.jobs._stream_index import Outcome
from driftspan.jobs.table import TableJob

# Threads that wait for the disk together wait little longer than one.
_FINISHING_THREADS = 16
_MOST_ROWS = 1000
_MOST_CELLS = 30_000  # So that all their cells are spelt in one piece.


def run_together(streams: Sequence[tuple[str, TableJob, Settings]]) -> list[Outcome]:
    """Learn each stream, spell out all their rows at once, and then finish each."""
    outcomes, running = [], []
    with ExitStack() as stack:
        for name, job, settings in streams:
            try:
                run = stack.enter_context(Run(job, settings, exclusive=False))
                blocks, job.outbox = run.start(), []
                for block in blocks:
                    run.feed(block, saves=False)
                job.flush()
                running.append((name, job, run))
            except Exception as error:  # One stream, however it fails, must not stop the others.
                outcomes.append(Outcome.failed(name, error))
        _write_together([job for _, job, _ in running])
        with ThreadPoolExecutor(_FINISHING_THREADS) as pool:
            return outcomes + list(pool.map(lambda item: _finish(item[0], item[2]), running))


def is_short(source: Source) -> bool:
    """Whether a stream needs no checkpoint before its end."""
    return (
        isinstance(source, Substream)
        and source.open_line is None
        and source.length < _MOST_ROWS
        and source.length * len(source.description.layout.columns) <= _MOST_CELLS
    )


def _finish(name: str, run: Run) -> Outcome:
    try:
        return Outcome.of(name, run.finish())
    except Exception as error:
        return Outcome.failed(name, error)


def _write_together(jobs: list[TableJob]) -> None:
    alike: dict[object, list[Any]] = defaultdict(list)
    for job in jobs:
        outbox, job.outbox = job.outbox or [], None
        alike[id(job.layout), job.counts.decimal, job.new_columns] += [
            (job, *entry) for entry in outbox
        ]
    for entries in filter(None, alike.values()):
        owners, blocks, numbers, answers = zip(*entries, strict=True)
        block, form = Block.concatenate(blocks), owners[0].layout.format
        texts = (column for column in block.labels.values() if column.dtype == pl.String)
        can_share = (
            len(entries) > 1
            and not owners[0].layout.is_long
            and not any(text.str.contains("\n").any() for text in texts)
        )
        if can_share and form.kind in ("delimited", "jsonl") and not form.compressed:
            dealer = _Dealer([owner.parts for owner in owners], list(map(len, blocks)))
            owners[0].write(dealer, block, np.concatenate(numbers), Answers.concatenate(answers))
        else:
            for job, *entry in entries:
                job.write(job.parts, *entry)


class _Dealer(Parts):
    """Deals out the lines that it is given, so many to each stream, under the header."""

    def __init__(self, streams: list[Parts], counts: list[int]) -> None:
        super().__init__(Path())
        self._streams, self._counts = streams, counts

    def append(self, name: str, data: bytes | memoryview) -> None:
        starts = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)
        cuts = starts[len(starts) - 1 - sum(self._counts) + np.cumsum([0, *self._counts])].tolist()
        for parts, start, stop in zip(self._streams, cuts, cuts[1:], strict=False):
            header = b"" if parts.started(name) else data[: cuts[0]]
            parts.append(name, b"".join([header, data[start:stop]]))
