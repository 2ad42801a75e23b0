"""What a table is made of, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._account import Account
from driftspan.io.tables._times import Clock

if TYPE_CHECKING:
    from driftspan.io.tables._describe import Description
    from driftspan.io.tables._text import Text

MAX_COLUMNS = 100_000
MAX_LINE_CHARACTERS = 8_000_000
BLOCK_CELLS = 400_000

Columns = dict[str, pl.Series]
"""Columns by name. The series are unnamed, since Polars reads some names as patterns."""
Memory = dict[str, Any]
"""What a saved model knows of its tables, and reading one adds to; docs/state.md lists it."""


@dataclass(frozen=True)
class TableOptions:
    """What the user says about a table; the rest is worked out."""

    ignore: tuple[str, ...] = ()
    sensors: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    by: str | None = None
    tags: tuple[str, ...] = ()
    value: str | None = None
    step: str | None = None
    date_order: str | None = None
    follow: bool = False


@dataclass(frozen=True)
class Format:
    """How a table is stored, so that results can be stored in the same way."""

    kind: str
    suffix: str
    separator: str = ","
    decimal: str = "."
    compressed: bool = False
    titles: dict[str, str] | None = None
    """The header's own text for each column, or None without a header."""
    unquoted: frozenset[str] = frozenset()
    """The columns that hold numbers, flags or times, in formats that tell those from text."""

    @property
    def place(self) -> str:
        """What `Block.lines` counts."""
        return "line" if self.kind in ("delimited", "jsonl") else "row"


@dataclass(frozen=True)
class Layout:
    """The role of each column. `left_out` gives the reason for each that is not a sensor.

    For a long table these are the columns of its wide form.
    """

    columns: list[str]
    sensors: list[str]
    times: list[str]
    left_out: dict[str, str]
    format: Format
    notes: list[str] = field(default_factory=list, compare=False)
    states: dict[str, dict[str, int]] = field(default_factory=dict, compare=False)
    """For each sensor that is written in words, the number that stands for each word."""
    has_dates: bool = False
    """Whether `Block.times` are moments in history, and not just time elapsed."""
    is_long: bool = False
    clock: Clock | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a table.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_sensors)
        NaN where a cell is missing or stray.
    lines : ndarray of shape (n_rows,)
        Where each row stands in the file, counted from 1.
    labels : dict of Series
        The columns that are not sensors.
    strays : dict of Series
        The text of stray cells, and of limits like >100, whose value is the bound; null elsewhere.
    times : ndarray of datetime64[us], or None if the table has none
        In UTC if the table gives a zone. NaT where a time cannot be read.
    sums : ndarray of shape (n_rows,), or None
        For the rows of a long table: a checksum of the readings, without the values held over.
    keys : ndarray of shape (n_rows, 3), or None
        What a job with a state knows the rows by.
    """

    values: Array
    lines: Array
    labels: Columns = field(default_factory=dict)
    strays: Columns = field(default_factory=dict)
    times: Array | None = None
    sums: Array | None = None
    keys: Array | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice | Array) -> "Block":
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_:
            return self if rows.all() else self[np.flatnonzero(rows)]
        chosen: Any = rows if isinstance(rows, slice) or not self.labels else pl.Series(rows)
        return Block(
            self.values[rows],
            self.lines[rows],
            {name: column[chosen] for name, column in self.labels.items()},
            {name: column[chosen] for name, column in self.strays.items()},
            *(None if part is None else part[rows] for part in (self.times, self.sums, self.keys)),
        )

    @property
    def ticks(self) -> Array:
        """The times as whole microseconds."""
        assert self.times is not None
        return self.times.view(np.int64)

    @staticmethod
    def concatenate(blocks: Sequence["Block"]) -> "Block":
        def strays(block: Block, name: str) -> pl.Series:
            if name in block.strays:
                return block.strays[name]
            return pl.Series(dtype=pl.String).extend_constant(None, len(block))

        if len(blocks) == 1:
            return blocks[0]
        with_strays = dict.fromkeys(name for block in blocks for name in block.strays)
        optional = zip(*((block.times, block.sums, block.keys) for block in blocks), strict=True)
        return Block(
            np.concatenate([block.values for block in blocks]),
            np.concatenate([block.lines for block in blocks]),
            {name: pl.concat([b.labels[name] for b in blocks]) for name in blocks[0].labels},
            {name: pl.concat([strays(b, name) for b in blocks]) for name in with_strays},
            *(None if parts[0] is None else np.concatenate(parts) for parts in optional),
        )


class OpenLine(NamedTuple):
    """The record of a file's last line, if that has no end: its line, time, and last bytes."""

    line: int
    tick: int
    ending: bytes


class Source(Protocol):
    """One stream of rows."""

    name: str
    live: bool
    follows: bool
    """Whether it is live, but a later run can read the same rows again."""
    inputs: list[Path | str]
    """The files that it reads; "-" is standard input."""
    options: TableOptions
    description: "Description"
    open_line: OpenLine | None
    """Known by the time that its row is yielded."""
    keeps_file_order: bool
    """Whether `blocks` has found the rows in order already."""

    def open(self, expected: Sequence[str] = (), memory: Memory | None = None) -> Layout:
        """Work out the columns. Those in `expected` are sensors, whatever they look like."""

    def blocks(self) -> Generator[Block, None, None]:
        """Yield the rows from the start, in order of time."""

    def records(self) -> Generator[Block, None, None]:
        """Yield the rows, or a long table's readings, in the order of the file."""

    def close(self) -> Iterator[Block]:
        """Yield a long table's row that is still open."""

    def report(self) -> Account:
        """Return the account of the rows so far."""

    def fraction(self) -> float | None:
        """Return the share that has been read, if that is known."""


class Cells(NamedTuple):
    """Rows as a format stores them: the sensors' cells, and the other columns as `labels`.

    `numbers` has shape (n_rows, n_sensors), with NaN where the format holds no number. `text` has
    the cells that it holds as text, row after row. Either is None if there are no such cells.
    """

    lines: Array
    labels: Columns
    numbers: Array | None = None
    text: pl.Series | None = None


class Reader(ABC):
    """One format. Creating a reader settles the dialect and the names; `read` guesses nothing."""

    names: list[str]
    format: Format
    fraction: float | None = None
    tags: tuple[str, ...] = ()
    """The columns that name a series, if the format itself says so."""

    def __init__(self, name: str, options: TableOptions) -> None:
        self.name = name
        self.options = options
        self.notes: list[str] = []

    @abstractmethod
    def read(self, sensors: list[str], labels: list[str], account: Account) -> Iterator[Cells]:
        """Yield these columns from the first row on. Count all lines, and those without a row."""

    def glance(self, labels: list[str]) -> Iterator[Cells]:
        """Yield a few columns quickly. Lines that `read` would skip may be among them."""
        return self.read([], labels, Account())

    def go_on(self, text: "Text") -> None:
        """Turn to the next file of a log."""
        raise InputError(f"{self.name} is not a log of lines, so it cannot be followed.")

    def expect(self, marks: dict[str, str]) -> None:  # noqa: B027
        """Learn the decimal mark of each column that is plain numbers, to read them faster."""


def too_wide(name: str, width: int, what: str = "columns") -> InputError:
    return InputError(
        f"{name} has {width:,} {what}; the limit is {MAX_COLUMNS:,}. Save wider data as NPY."
    )


def block_rows(width: int) -> int:
    # Narrow rows still cost memory in text and per-row results.
    return max(1, BLOCK_CELLS // max(width, 16))


def line_range(first: int, count: int) -> Array:
    return np.arange(first, first + count, dtype=np.int64)


def batched(blocks: Iterable[Block], cells: int) -> Iterator[Block]:
    """Join blocks until they hold so many cells."""
    pending: list[Block] = []
    size = 0
    for block in blocks:
        pending.append(block)
        size += len(block) * max(16, block.values.shape[1] + len(block.labels))
        if size >= cells:
            yield Block.concatenate(pending)
            pending, size = [], 0
    if pending:
        yield Block.concatenate(pending)
