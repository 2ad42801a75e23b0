"""What a table is made of, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import polars as pl

from driftspan._types import Array
from driftspan.errors import InputError

if TYPE_CHECKING:
    from driftspan.io.tables._cells import Numbers

MAX_COLUMNS = 100_000
MAX_LINE_CHARACTERS = 8_000_000
BLOCK_CELLS = 400_000

Columns = dict[str, pl.Series]
"""Columns by name. The series are unnamed, since Polars reads some names as patterns."""


@dataclass(frozen=True)
class TableOptions:
    """What the user says about a table; the rest is worked out from its first rows."""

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
    """The columns whose text stands for numbers, in formats that tell the two apart."""

    @property
    def place(self) -> str:
        """What `Block.lines` counts."""
        return "line" if self.kind in ("delimited", "jsonl") else "row"


@dataclass(frozen=True)
class Layout:
    """The role of each column. `left_out` gives the reason for each that is not a sensor."""

    columns: list[str]
    sensors: list[str]
    times: list[str]
    left_out: dict[str, str]
    format: Format
    notes: list[str] = field(default_factory=list)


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
        For each sensor with stray cells, their text; null elsewhere.
    """

    values: Array
    lines: Array
    labels: Columns = field(default_factory=dict)
    strays: Columns = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice | Array) -> "Block":
        return Block(
            self.values[rows],
            self.lines[rows],
            {name: column[rows] for name, column in self.labels.items()},
            {name: column[rows] for name, column in self.strays.items()},
        )

    @staticmethod
    def concatenate(blocks: Sequence["Block"]) -> "Block":
        def strays(block: Block, name: str) -> pl.Series:
            if name in block.strays:
                return block.strays[name]
            return pl.Series(dtype=pl.String).extend_constant(None, len(block))

        with_strays = dict.fromkeys(name for block in blocks for name in block.strays)
        return Block(
            np.concatenate([block.values for block in blocks]),
            np.concatenate([block.lines for block in blocks]),
            {name: pl.concat([b.labels[name] for b in blocks]) for name in blocks[0].labels},
            {name: pl.concat([strays(b, name) for b in blocks]) for name in with_strays},
        )


class Source(Protocol):
    """One stream of rows."""

    name: str
    live: bool
    inputs: list[Path | str]
    """The files that it reads; "-" is standard input."""

    def open(self, expected: Sequence[str] = ()) -> Layout:
        """Work out the columns. Those in `expected` are sensors, whatever they look like."""

    def blocks(self) -> Generator[Block, None, None]:
        """Yield the rows from the start."""

    def fraction(self) -> float | None:
        """Return the share that has been read, if that is known."""


class Reader(ABC):
    """One format. Creating a reader finds the column names."""

    names: list[str]
    format: Format
    numbers: "Numbers"
    fraction: float | None = None

    def __init__(self, name: str, options: TableOptions) -> None:
        self.name = name
        self.options = options
        self.notes: list[str] = []

    @abstractmethod
    def read(self, sensors: list[str], labels: list[str]) -> Generator[Block, None, None]:
        """Yield non-empty blocks from the first row on, with these columns."""

    def check_width(self, width: int) -> None:
        if width > MAX_COLUMNS:
            raise InputError(
                f"{self.name} has {width:,} columns; the limit is {MAX_COLUMNS:,}. "
                "Save wider data as NPY."
            )


def block_rows(width: int) -> int:
    # Narrow rows still cost memory in text and per-row results.
    return max(1, BLOCK_CELLS // max(width, 16))


def line_range(first: int, count: int) -> Array:
    return np.arange(first, first + count, dtype=np.int64)
