"""The base of every job that reads a table of sensors.

A subclass names its `outputs` and supplies `create`, `begin_results`, `learn`, `summarize` and
`report`, and usually `judge` and `record`. It gets the row file, the per-cell files, live answers
and, through `cli._execute.execute_tables`, many streams. `jobs/track.py` is the example.
"""

import time
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError, StateError
from driftspan.io import writers
from driftspan.io.parts import Parts
from driftspan.io.tables import Block, Layout, OpenLine, Source, TableFile, line_of
from driftspan.jobs._admission import Admission
from driftspan.jobs._answers import Answers, Stretch
from driftspan.jobs._calendar import Calendar
from driftspan.jobs._job import Job, Summary, print_lines
from driftspan.jobs._table_bookmark import TableBookmark
from driftspan.jobs._table_counts import TableCounts, columns_note, known_note, listing

__all__ = ["Answers", "Stretch", "TableCounts", "TableJob"]

# Below this, writing a block costs much the same whatever its size.
_FEW_CELLS = 50_000
_REHEARSAL_ROWS = 512


class TableJob(Job[Block]):
    """A job on one stream of a table. `layout.sensors` names the columns of the values."""

    row_file: ClassVar[str] = "scores.csv"

    option_for: ClassVar[dict[str, str]] = {}
    """How to choose each model that an error may recommend."""
    repairs: ClassVar[tuple[str, ...]] = ("filled", "cleaned")
    """The per-cell results that stand in for the input, and so give states as words."""

    layout: Layout
    counts: TableCounts

    def __init__(self, source: Source, freeze: bool | None = None) -> None:
        super().__init__(source.name, live=source.live, freeze=freeze)
        self.source, self.follows = source, source.follows
        self.admission: Admission | None = None
        self.inputs += source.inputs
        self._held: list[Block] = []
        self.outbox: list[tuple[Block, Array, Answers]] | None = None
        """If set, rows wait here for the caller to `write` them."""
        self.new_columns: frozenset[str] | None = None
        """Those that the row file lacks, because an earlier version began it."""
        self._held_from = 0
        self._held_in: object = None
        """The mark of the followed file in which the held rows began."""
        self._writer: writers.CellWriter | None = None
        self._order: list[int] | None = None
        self._calendar: Calendar | None = None

    @abstractmethod
    def learn(self, rows: Stretch) -> Answers:
        """Judge and learn rows."""

    def judge(self, rows: Stretch) -> Answers:
        """Judge the warm-up in hindsight, as a stream of its own, and learn nothing."""
        raise NotImplementedError

    def record(self, rows: Stretch, answers: Answers) -> None:
        """Add final answers to `counts` and `plots`, or to further results. They come in order."""

    def live_columns(self, answers: Answers) -> dict[str, writers.Column]:
        """Return the entries of each JSON line, apart from the row's number and labels."""
        sensors = self.layout.sensors
        cells = {key: writers.json_objects(value, sensors) for key, value in answers.cells.items()}
        return {"ready": answers.ready, **answers.rows, **cells}

    def stretch(self, block: Block, first_row: int) -> Stretch:
        times = [block.labels[name] for name in self.layout.times]
        label: Callable[[int], str] | None = partial(_label, times) if times else None
        if len(times) == 1 and times[0].dtype == pl.String and block.values.size < _FEW_CELLS:
            label = [cell or "" for cell in times[0].to_list()].__getitem__
        has_dates = self.layout.has_dates and block.times is not None
        clock = np.asarray(block.times, "datetime64[ns]") if has_dates else None
        return Stretch(block.values, first_row, label, clock, block.times)

    def mark_origin(self, first_sample: Array) -> None:
        """An event can run on from one input into the next, so the origin lasts with the model."""
        if "origin" not in self.memory:
            super().mark_origin(first_sample)

    def seconds_of(self, label: str | None) -> float | None:
        """The time since 1970 that a row's label stands for, if the table has dates."""
        return self._calendar.seconds_of(label) if self._calendar else None

    def note_spelling(self, block: Block) -> None:
        """Learn from the first rows how to read labels, which only events need."""
        if self._calendar is None and self.lists_events:
            example = {name: _label([block.labels[name]], -1) for name in self.layout.times}
            self._calendar = Calendar(self.source.description, example)

    def summarize(self) -> Summary:
        """Describe the table. A subclass adds its own entries to these."""
        summary = self.counts.describe(self.layout, self.source.report())
        summary["notes"] += [known_note(self.n_known)] * bool(self.n_known)
        return summary

    def open(self) -> None:
        # A model that was saved from Python knows its sensors itself.
        names = getattr(getattr(self, "model", None), "feature_names_in_", ())
        expected = self.memory.get("sensors") or [str(name) for name in names]
        self.layout = self.source.open(expected, self.memory)
        self._follow(expected or self.layout.sensors)
        self.memory.setdefault("left_out", list(self.layout.left_out))
        if self.has_state:
            self.admission = Admission(
                self.layout, self.memory, live=self.live, follows=self.follows
            )
        if self.live and isinstance(self.source, TableFile):
            for note in columns_note(self.layout), *self.layout.notes:
                self.announce(note)

    def adopt(self, model: Any) -> None:
        """Check the width of a model that knows no names. Subclasses call this too."""
        width = getattr(model, "n_features_in_", len(self.layout.sensors))
        if width != len(self.layout.sensors):
            raise StateError(
                f"it has {width} sensors, and the table has {len(self.layout.sensors)}."
            )

    def read(self) -> Generator[Block, None, None]:
        if self.admission:
            self.admission.restart()
        is_told = not self.live
        for block in self.admitted(self.source.blocks(), is_last=True):
            if self.n_known and len(block) and not is_told:
                self.announce(known_note(self.n_known))
                is_told = True
            yield block

    def admitted(self, blocks: Iterable[Block], *, is_last: bool = False) -> Iterator[Block]:
        """Arrange the next rows for the model, and leave out those that it has had."""
        blocks, admission = map(self.arranged, blocks), self.admission
        for block in admission.admitted(blocks, is_last=is_last) if admission else blocks:
            self.n_known = admission.n_skipped if admission else 0
            yield block
        self.n_known = admission.n_skipped if admission else 0

    def overlaps(self) -> bool:
        with closing(self.read()) as blocks:
            self.continues = bool(self.admission and self.admission.finds_overlap(blocks))
        return self.continues

    def open_line(self, block: Block) -> tuple[int, OpenLine] | None:
        if (last := self.source.open_line) is None or (self.live and self.layout.is_long):
            return None
        is_long = self.layout.is_long
        step = self.memory["grid"]["step"] if is_long else 0
        rows = np.flatnonzero(
            block.ticks > last.tick - step if is_long else block.lines == last.line
        )
        return (int(rows[0]), last) if len(rows) else None

    def completes(self, block: Block, line: int, tick: int) -> bool:
        if not self.n_known or self.layout.is_long:
            return False
        return bool(block.lines[0] == line and (block.times is None or block.ticks[0] == tick))

    def drain(self) -> Iterator[Block]:
        # The next run reads a log's open row again.
        return self.admitted(() if self.follows else self.source.close(), is_last=not self.follows)

    def remember(self, block: Block) -> None:
        assert block.keys is not None
        assert self.admission
        self.admission.known.add(block.keys)

    def arranged(self, block: Block) -> Block:
        """Put a block's sensors in the model's order."""
        if self._order is None:
            return block
        return replace(block, values=self.in_model_order(block.values))

    def in_model_order(self, values: Array) -> Array:
        return values if self._order is None else values.take(self._order, axis=1)

    def bookmark(self) -> TableBookmark:
        return TableBookmark(self.source, self.layout, self.arranged)

    def fraction(self) -> float | None:
        return self.source.fraction()

    def rehearse(self) -> None:
        with closing(self.read()) as blocks:
            block = next(blocks)
        rows = self.stretch(block[np.arange(_REHEARSAL_ROWS) % len(block)], 0)
        self.learn(rows)
        self.judge(rows)

    def step(self, block: Block) -> None:
        self.note_spelling(block)
        judged = list(self._judged(block))
        if len(judged) > 1 and block.values.size < _FEW_CELLS:
            whole = Block.concatenate([piece for piece, _, _ in judged])
            answers = Answers.concatenate([answers for _, _, answers in judged])
            judged = [(whole, self.stretch(whole, judged[0][1].first_row), answers)]
        for piece, rows, answers in judged:
            self._deliver(piece, rows, answers)

    @property
    def holds_samples(self) -> bool:
        # Other devices' checkpoints move the place in a log on, past the file of these rows.
        is_behind = self.follows and self._held_in not in self.memory["log"]["files"]
        return bool(self._held) and not is_behind

    def flush(self) -> None:
        if self._held:
            self._deliver(*self._in_hindsight())

    def days(self, block: Block) -> list[tuple[int, date]]:
        if block.times is None or not self.layout.has_dates:
            return []
        clock = self.source.description.clock
        offset_s = time.localtime().tm_gmtoff if clock and clock.is_zoned else 0
        days = (block.times + np.timedelta64(offset_s, "s")).astype("datetime64[D]")
        days = np.fmax.accumulate(days)
        starts = np.flatnonzero(
            ~np.isnat(days) & (days != np.append(np.datetime64("NaT"), days[:-1]))
        )
        return [(int(start) * (k > 0), days[start].item()) for k, start in enumerate(starts)]

    def join(self, name: str, pieces: list[Path], target: Path) -> None:
        if not name.endswith((".npy", ".parquet", ".xlsx")):
            super().join(name, pieces, target)
            return
        earlier = pieces.pop(0) if pieces[0].parent == self.parts.output else None
        writers.CellWriter(self.layout).join(pieces, target, earlier)

    def _cell_writer(self) -> writers.CellWriter:
        """Rows that are added to earlier results must be laid out like them."""
        layout, form = self.layout, self.layout.format
        shape = [layout.columns, form.suffix, form.compressed, form.separator]
        self.counts.shape = self.counts.shape or shape
        if self.counts.shape != shape:
            raise InputError(
                f"The columns or the format of {self.name} differ from those of the results in "
                f"{self.parts.output}. Choose another folder."
            )
        decimal = self.counts.decimal = self.counts.decimal or form.decimal
        if self._writer is None:
            self._writer = writers.CellWriter(
                replace(layout, format=replace(form, decimal=decimal))
            )
        return self._writer

    def _follow(self, sensors: list[str]) -> None:
        """Take the sensors in the order that the model knows, or refuse other ones by name."""
        found = self.layout.sensors
        if found != sensors and set(found) != set(sensors):
            lacking = listing(sorted(set(sensors) - set(found)))
            new = listing(sorted(set(found) - set(sensors)))
            faults = [f"the table lacks the sensors {lacking}"] * bool(lacking)
            faults += [f"the model does not know {new} (see --ignore)"] * bool(new)
            raise StateError(", and ".join(faults) + ".")
        if found != sensors:
            position = {name: index for index, name in enumerate(found)}
            self._order = [position[name] for name in sensors]
            self.layout = replace(self.layout, sensors=sensors)
        self.memory["sensors"] = sensors

    def _judged(self, block: Block) -> Iterator[tuple[Block, Stretch, Answers]]:
        """Yield rows with their final answers. A file's warm-up waits until the model is ready."""
        row, model = self.position, self.model
        is_hurried = self.live and not (self.follows and self.writes_files)
        while len(block):
            # A model knows the length of its warm-up once it has seen a row.
            warm_up = 0 if is_hurried or model.frozen else model.warmup_remaining
            count = 1 if warm_up is None else warm_up or len(block)
            piece, block = block[:count], block[count:]
            rows = self.stretch(piece, row)
            answers = self.answer(rows, piece.lines)
            if warm_up == 0 or answers.ready.any():
                yield piece, rows, answers
            else:
                if not self._held:
                    self._held_from = row
                    self._held_in = self.memory["log"]["files"][-1] if self.follows else None
                self._held.append(piece)
                if not model.warmup_remaining:
                    yield self._in_hindsight()
            row += len(piece)

    def _in_hindsight(self) -> tuple[Block, Stretch, Answers]:
        block, self._held = Block.concatenate(self._held), []
        rows = self.stretch(block, self._held_from)
        return block, rows, replace(self.judge(rows), ready=np.zeros(len(block), np.bool_))

    def answer(self, rows: Stretch, lines: Array) -> Answers:
        """`learn`, with any refusal in the terms of the table."""
        try:
            return self.learn(rows)
        except InputError as error:
            if error.row is None or error.column is None:
                raise InputError(f"{self.name}: {error}") from error
            line = f"{self.layout.format.place} {line_of(lines[error.row])}"
            option = self.option_for.get(error.better_model or "")
            raise InputError(
                f"{self.name}, {line}, column {self.layout.sensors[error.column]!r}: {error.cause}."
                + (f" Use {option}, which can." if option else "")
            ) from error

    def json_lines(self, block: Block, numbers: Array, answers: Answers) -> bytes:
        """One line for each row; `numbers` are those of the rows in their streams."""
        columns = _beside_labels(block, numbers, self.live_columns(answers))
        return writers.json_lines(columns, self.layout.format.unquoted & block.labels.keys())

    def _deliver(self, block: Block, rows: Stretch, answers: Answers) -> None:
        self.counts.count(block, answers.ready, self.layout.sensors)
        self.record(rows, answers)
        numbers = np.arange(rows.first_row, rows.first_row + len(block))
        if self.prints_rows:
            print_lines(self.json_lines(block, numbers, answers))
        if not self.writes_files:
            return
        self._cell_writer()  # Refuses rows that do not suit the earlier results.
        if self.new_columns is None:
            is_started = self.parts.started(self.row_file)
            titles = (
                self.parts.first_line(self.row_file).decode().split(",")
                if is_started
                else answers.rows
            )
            self.new_columns = frozenset(answers.rows.keys() - set(titles))
        if self.outbox is None:
            self.write(self.parts, block, numbers, answers)
        else:
            self.outbox.append((block, numbers, answers))

    def write(self, parts: Parts, block: Block, numbers: Array, answers: Answers) -> None:
        """Add rows to the row file and the per-cell files."""
        kept = {
            k: column for k, column in answers.rows.items() if k not in (self.new_columns or ())
        }
        results: dict[str, writers.Column] = {**kept, "warm_up": ~answers.ready}
        writers.append_csv(parts, self.row_file, _beside_labels(block, numbers, results))
        for stem, cells in answers.cells.items():
            self._cell_writer().write(parts, stem, block, cells, in_words=stem in self.repairs)


def _label(times: list[Any], row: int) -> str:
    return " ".join(str(cell) for column in times if (cell := column[row]) is not None)


def _beside_labels(
    block: Block, numbers: Array, results: dict[str, writers.Column]
) -> dict[str, writers.Column]:
    """Put the row's number and the columns that pass through before the results."""
    columns: dict[str, writers.Column] = {"row": numbers}
    for name, column in block.labels.items():
        title = name
        while title in columns or title in results or (title != name and title in block.labels):
            title = f"input_{title}"
        columns[title] = column
    return columns | results
