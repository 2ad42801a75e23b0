"""The base of every job that reads a table of sensors.

A subclass names its `outputs` and supplies `create`, `learn`, `summarize` and `report`, and
usually `judge` and `record`. It gets the row file, the per-cell files, live answers and, through
`cli._execute.execute_tables`, many streams. `jobs/track.py` is the example.
"""

import logging
import re
import sys
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError, StateError
from driftspan.io import writers
from driftspan.io.tables import Block, Layout, Source, TableFile, as_text
from driftspan.jobs import _table_summary
from driftspan.jobs._job import Job, Summary

# The warm-up is fed in short steps, so that it ends at the same row however the input is cut.
_WARM_UP_STEP = 16
_MAX_HELD_CELLS = 20_000_000

_log = logging.getLogger("driftspan")


@dataclass(frozen=True)
class Answers:
    """What a model says about the rows of a block.

    Attributes
    ----------
    ready : ndarray of shape (n_rows,)
        False during warm-up.
    rows : dict of ndarray of shape (n_rows,)
        The columns of the row file.
    cells : dict of ndarray of shape (n_rows, n_sensors)
        Each becomes a file of that name, in the input's format.
    details : object
        Anything else that `record` needs.
    """

    ready: Array
    rows: dict[str, Array]
    cells: dict[str, Array] = field(default_factory=dict)
    details: Any = None


class TableJob(Job[Block]):
    """A job on one stream of a table. `layout.sensors` names the columns of the values."""

    row_file: ClassVar[str] = "scores.csv"

    layout: Layout

    def __init__(self, source: Source) -> None:
        super().__init__(source.name, live=source.live)
        self.source = source
        self.emit: Callable[[bytes], None] = print_lines
        self._held: list[tuple[Block, Answers, int]] = []
        self._order: list[int] | None = None

    @abstractmethod
    def learn(self, values: Array) -> Answers:
        """Judge and learn rows of shape (n_rows, n_sensors)."""

    def judge(self, values: Array) -> Answers | None:
        """Judge warm-up rows in hindsight, without learning. None leaves them unjudged."""
        return None

    def record(self, block: Block, answers: Answers, first_row: int) -> None:
        """Note final answers in `tally`, or write further results. Blocks come in order."""

    def live_columns(self, block: Block, answers: Answers) -> dict[str, writers.Column]:
        """Return the entries of each JSON line, apart from the row's number and labels."""
        sensors = self.layout.sensors
        cells = {key: writers.json_objects(value, sensors) for key, value in answers.cells.items()}
        return {"ready": answers.ready, **answers.rows, **cells}

    def time_of(self, block: Block, row: int) -> str:
        """Return a row's time as the input spells it, or "" if the table has none."""
        cells = (block.labels[name][row] for name in self.layout.times)
        return " ".join(str(cell) for cell in cells if cell is not None)

    def summarize(self) -> Summary:
        """Describe the table. A subclass adds its own entries to these."""
        return _table_summary.describe(self.layout, self.tally)

    def open(self) -> None:
        expected = self.memory.get("sensors", [])
        self.layout = self.source.open(expected)
        self._follow(expected or self.layout.sensors)
        if self.live and isinstance(self.source, TableFile):
            _log.info(_table_summary.columns_note(self.layout))

    def adopt(self, model: Any) -> None:
        """Check the columns of a model that was saved from Python. Subclasses call this too."""
        if (names := getattr(model, "feature_names_in_", None)) is not None:
            self._follow([str(name) for name in names])
        width = getattr(model, "n_features_in_", len(self.layout.sensors))
        if width != len(self.layout.sensors):
            raise StateError(
                f"it has {width} sensors, and the table has {len(self.layout.sensors)}."
            )

    def read(self) -> Generator[Block, None, None]:
        for block in self.source.blocks():
            yield self.arranged(block)

    def arranged(self, block: Block) -> Block:
        """Put a block's sensors in the model's order."""
        if self._order is None:
            return block
        return replace(block, values=block.values.take(self._order, axis=1))

    def identity(self, block: Block) -> Sequence[bytes | Array]:
        # NaN has many bit patterns, and which one a gap gets depends on how it was parsed.
        values = np.where(np.isnan(block.values), np.nan, block.values)
        times = (as_text(block.labels[name]).fill_null("") + "\n" for name in self.layout.times)
        return [values, *(column.str.join("").item().encode() for column in times)]

    def fraction(self) -> float | None:
        return self.source.fraction()

    def step(self, block: Block) -> None:
        done = 0
        while done < len(block):
            row = self.position + done
            warming_up = not (self.live or self.memory.get("warmed_up"))
            piece = (
                block[done : done + _WARM_UP_STEP - row % _WARM_UP_STEP]
                if warming_up
                else block[done:]
            )
            answers = self._learn(piece)
            done += len(piece)
            if not warming_up:
                self._write(piece, answers, row)
                continue
            self._held.append((piece, answers, row))
            held_cells = (self.position + done - self._held[0][2]) * piece.values.shape[1]
            if answers.ready.any() or held_cells > _MAX_HELD_CELLS:
                self.memory["warmed_up"] = bool(answers.ready.any())
                self._release_held()

    def flush(self) -> bool:
        return not self._held

    def finish(self) -> None:
        self._release_held()

    def join(self, name: str, pieces: list[Path], target: Path) -> None:
        if not name.endswith((".npy", ".parquet", ".xlsx")):
            super().join(name, pieces, target)
            return
        earlier = pieces.pop(0) if pieces[0].parent == self.parts.output else None
        writers.CellWriter(self.layout).join(pieces, target, earlier)

    @cached_property
    def _cell_writer(self) -> writers.CellWriter:
        """Rows that are added to earlier results must be laid out like them."""
        layout, form = self.layout, self.layout.format
        shape = [layout.columns, form.suffix, form.compressed, form.separator]
        if self.tally.setdefault("shape", shape) != shape:
            raise InputError(
                f"The columns or the format of {self.name} differ from those of the results in "
                f"{self.parts.output}. Choose another folder."
            )
        decimal = self.tally.setdefault("decimal", form.decimal)
        return writers.CellWriter(replace(layout, format=replace(form, decimal=decimal)))

    def _follow(self, sensors: list[str]) -> None:
        """Take the sensors in the order that the model knows, or refuse other ones by name."""
        found = self.layout.sensors
        if set(found) != set(sensors):
            lacking = _table_summary.listing(sorted(set(sensors) - set(found)))
            new = _table_summary.listing(sorted(set(found) - set(sensors)))
            faults = [f"the table lacks the sensors {lacking}"] * bool(lacking)
            faults += [f"the model does not know {new} (see --ignore)"] * bool(new)
            raise StateError(", and ".join(faults) + ".")
        if found != sensors:
            position = {name: index for index, name in enumerate(found)}
            current = self._order or range(len(found))
            self._order = [current[position[name]] for name in sensors]
        self.layout = replace(self.layout, sensors=sensors)
        self.memory["sensors"] = sensors

    def _learn(self, block: Block) -> Answers:
        try:
            return self.learn(block.values)
        except InputError as error:
            place = ""
            if "missing" in str(error) and len(gaps := np.argwhere(~np.isfinite(block.values))):
                row, column = gaps[0]
                where = f"{self.layout.format.place} {block.lines[row]}"
                place = f", {where}, column {self.layout.sensors[column]!r}"
            # The model counts rows from the start of the block, which means nothing to the user.
            cause = re.sub(r" in row \d+, column \d+", "", str(error))
            raise InputError(f"{self.name}{place}: {cause}") from error

    def _release_held(self) -> None:
        held, self._held = self._held, []
        if not held:
            return
        block = Block.concatenate([piece for piece, _, _ in held])
        answers = _concatenate([answers for _, answers, _ in held])
        if not answers.ready.all() and (judged := self.judge(block.values)):
            early = ~answers.ready
            for own, late in ((answers.rows, judged.rows), (answers.cells, judged.cells)):
                for key in own.keys() & late.keys():
                    own[key][early] = late[key][early]
        self._write_files(block, answers, held[0][2])
        if all(original.details is None for _, original, _ in held):
            self._note(block, answers, held[0][2])
            return
        start = 0
        for piece, original, row in held:
            rows = slice(start, start := start + len(piece))
            self._note(piece, _select(answers, rows, original.details), row)

    def _write(self, block: Block, answers: Answers, first_row: int) -> None:
        self._note(block, answers, first_row)
        if self.writes_files:
            self._write_files(block, answers, first_row)
            return
        columns = _beside_labels(block, first_row, self.live_columns(block, answers))
        self.emit(writers.json_lines(columns, self.layout.format.unquoted & block.labels.keys()))

    def _note(self, block: Block, answers: Answers, first_row: int) -> None:
        _table_summary.count(self.tally, self.layout, block, answers.ready)
        self.record(block, answers, first_row)

    def _write_files(self, block: Block, answers: Answers, first_row: int) -> None:
        cell_writer = self._cell_writer
        results: dict[str, writers.Column] = {**answers.rows, "warm_up": ~answers.ready}
        writers.append_csv(self.parts, self.row_file, _beside_labels(block, first_row, results))
        for stem, cells in answers.cells.items():
            cell_writer.write(self.parts, stem, block, cells)


def _beside_labels(
    block: Block, first_row: int, results: dict[str, writers.Column]
) -> dict[str, writers.Column]:
    """Put the row's number and the columns that pass through before the results."""
    columns: dict[str, writers.Column] = {"row": np.arange(first_row, first_row + len(block))}
    for name, column in block.labels.items():
        title = name
        while title in columns or title in results or (title != name and title in block.labels):
            title = f"input_{title}"
        columns[title] = column
    return columns | results


def _concatenate(pieces: list[Answers]) -> Answers:
    def joined(groups: Iterable[dict[str, Array]]) -> dict[str, Array]:
        groups = list(groups)
        return {key: np.concatenate([group[key] for group in groups]) for key in groups[0]}

    ready = np.concatenate([piece.ready for piece in pieces])
    return Answers(ready, joined(p.rows for p in pieces), joined(p.cells for p in pieces))


def _select(answers: Answers, rows: slice, details: Any) -> Answers:
    return Answers(
        answers.ready[rows],
        {key: column[rows] for key, column in answers.rows.items()},
        {key: cells[rows] for key, cells in answers.cells.items()},
        details,
    )


def print_lines(lines: bytes, /) -> None:
    sys.stdout.buffer.write(lines)
    sys.stdout.buffer.flush()
