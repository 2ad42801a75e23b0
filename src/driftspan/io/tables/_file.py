"""A table in a file or a pipe, whose format is told by its first bytes."""

import codecs
import gzip
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from python_calamine import CalamineError

from driftspan.errors import InputError, check_choice
from driftspan.io.tables._delimited import DelimitedReader
from driftspan.io.tables._jsonl import JsonLinesReader
from driftspan.io.tables._roles import find_layout, warn_of_late_numbers, without_totals
from driftspan.io.tables._text import Text
from driftspan.io.tables._typed import NpyReader, ParquetReader
from driftspan.io.tables._types import Block, Layout, Reader, TableOptions
from driftspan.io.tables._workbook import WorkbookReader

_DAMAGE = (
    CalamineError,
    EOFError,
    UnicodeError,
    gzip.BadGzipFile,
    pl.exceptions.PanicException,
    pl.exceptions.PolarsError,
    zipfile.BadZipFile,
    zlib.error,
)
_STARTS_AS_JSON = re.compile(r'\s*(?:\{\s*["}]|\[\s*(?:[-\d{"\[]|null|$)|\{\s*$)')


class TableFile:
    """A table to be read in blocks; "-" is standard input.

    Examples
    --------
    >>> table = TableFile("plant.csv", TableOptions(missing=("-200",)))  # doctest: +SKIP
    >>> layout = table.open()  # doctest: +SKIP
    >>> for block in table.blocks():  # doctest: +SKIP
    ...     tracker.track(block.values)
    """

    def __init__(self, path: str | Path, options: TableOptions | None = None) -> None:
        self.options = options or TableOptions()
        self.name = "standard input" if path == "-" else str(path)
        # Absolute, because a cluster worker has another working folder.
        self._path = None if path == "-" else Path(path).absolute()
        self.live = self._path is None or self._path.is_fifo() or self._path.is_char_device()
        self.inputs: list[Path | str] = [self._path or "-"]
        self._text: Text | None = None

    def open(self, expected: Sequence[str] = ()) -> Layout:
        """Work out the format and the columns. Those in `expected` are sensors."""
        with explaining_damage(self.name):
            self._reader = self._choose_reader()
            self._layout = find_layout(self._reader, expected, self.live)
        return self._layout

    def blocks(self) -> Generator[Block, None, None]:
        """Yield the rows from the start, after `open`."""
        if self._text:
            self._text.release()
        with explaining_damage(self.name):
            for block in self._reader.read(self._layout.sensors, list(self._layout.left_out)):
                if self.live:
                    warn_of_late_numbers(block, self._layout)
                if kept := without_totals(block, self._layout):
                    yield kept

    def fraction(self) -> float | None:
        return self._reader.fraction

    def _choose_reader(self) -> Reader:
        name, path, options = self.name, self._path, self.options
        if options.decimal is not None:
            check_choice("--decimal", options.decimal, (".", ","))
        try:
            "".encode(codecs.lookup(options.encoding or "utf-8").name)
        except LookupError:
            raise InputError(f"--encoding: {options.encoding!r} is not a text encoding.") from None
        if path and not self.live:
            with path.open("rb") as file:
                magic = file.read(6)
            if magic.startswith(b"PAR1"):
                return ParquetReader(name, path, options)
            if magic == b"\x93NUMPY":
                return NpyReader(name, path, options)
            if magic.startswith(b"PK\x03\x04"):
                return WorkbookReader(name, path, options)
            if magic.startswith(b"\xd0\xcf\x11\xe0"):
                raise InputError(f"{name} is an old or encrypted workbook. Save it as xlsx or CSV.")
        self._text = text = Text(name, path, self.live, options.encoding)
        first = next((chunk for _, chunk in text.chunks() if not chunk.isspace()), "")
        is_json = _STARTS_AS_JSON.match(first.lstrip().partition("\n")[0])
        return (JsonLinesReader if is_json else DelimitedReader)(text, options)


@contextmanager
def explaining_damage(name: str) -> Iterator[None]:
    """Turn the complaints of the libraries that read a file into one message."""
    try:
        yield
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{name} is damaged or cut short ({cause}).") from error
