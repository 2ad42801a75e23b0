"""A table in a file or a pipe, whose format is told by its first bytes."""

import codecs
import gzip
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from python_calamine import CalamineError

from driftspan._types import Array
from driftspan.errors import InputError, check_choice
from driftspan.io.tables._account import DAMAGED, REMARK, TOTALS
from driftspan.io.tables._delimited import DelimitedReader
from driftspan.io.tables._describe import STREAM, describe
from driftspan.io.tables._follow import Log
from driftspan.io.tables._json import open_json
from driftspan.io.tables._roles import COUNTER, IDENTIFIER, TEXT
from driftspan.io.tables._stream import Stream
from driftspan.io.tables._survey import check_damage
from driftspan.io.tables._text import Text
from driftspan.io.tables._times import DATE_ORDERS, NAT, parse_step
from driftspan.io.tables._typed import NpyReader, ParquetReader
from driftspan.io.tables._types import Block, Cells, Layout, Memory, OpenLine, Reader, TableOptions
from driftspan.io.tables._workbook import WorkbookReader

_DAMAGE = (
    CalamineError,
    EOFError,
    NotImplementedError,
    UnicodeError,
    gzip.BadGzipFile,
    pl.exceptions.PanicException,
    pl.exceptions.PolarsError,
    zipfile.BadZipFile,
    zlib.error,
)
_TOTAL = (
    r"(?i)^\s*(?:(?:grand |sub ?)?totals?|sum|summe|average|avg|mean|median|mittelwert|min|max"
    r"|minimum|maximum|range|count|st(?:d|andard)?\.? ?dev(?:iation)?|std|variance)\.?:?\s*$"
)
# A pipe is refused for being mostly damaged only once it has had this many damaged lines.
_PIPE_PATIENCE = 1000
SMALL_FILE_BYTES = 32 << 20
_NOT_LINES = (b"PAR1", b"\x93NUMPY", b"PK\x03\x04", b"\x1f\x8b")


class TableFile(Stream):
    """A table to be read in blocks; "-" is standard input.

    With the option `by`, `jobs.streams` splits its `records` into a stream for each device.

    Examples
    --------
    >>> table = TableFile("plant.csv", TableOptions(missing=("-200",)))  # doctest: +SKIP
    >>> layout = table.open()  # doctest: +SKIP
    >>> for block in table.blocks():  # doctest: +SKIP
    ...     tracker.track(block.values)
    """

    def __init__(self, path: str | Path, options: TableOptions | None = None) -> None:
        # Absolute, because a cluster worker has another working folder.
        self._path = file = None if path == "-" else Path(path).absolute()
        is_pipe = file is None or file.is_fifo() or file.is_char_device()
        options = options or TableOptions()
        options = replace(options, follow=False) if is_pipe else options
        name = str(path) if file else "standard input"
        super().__init__(name, options, is_pipe or options.follow)
        self.inputs = [file or "-"]
        self._text: Text | None = None

    def open(self, expected: Sequence[str] = (), memory: Memory | None = None) -> Layout:
        """Work out the format and the columns. Those in `expected` are sensors."""
        memory = self.memory = {} if memory is None else memory

        def begin(text: Text | None = None) -> None:
            self.reader = self.open_reader(text)
            self.description = describe(self.reader, expected, memory, self.live)

        _check_options(self.options)
        with explaining_damage(self.name):
            if self._path and self.follows:
                place = memory.setdefault("log", {"files": [], "header": []})
                self._log = Log(self.name, self._path, place["files"])
                self._files = self._log.files()
                self._turn_to_next_file(begin)
            else:
                begin()
        if self._text and self._text.encoding == "cp1252" and not self.options.encoding:
            self.description.layout.notes.append(
                "The text was read as cp1252. If names look wrong, give --encoding."
            )
        if self.options.by is not None:
            self.layout, self.account.place = self.description.layout, self.reader.format.place
            return self.layout
        if self.live and self.description.long and "grid" not in memory:
            self._rest = self.records()
            any(self.gather(records) for records in self._rest)
        return self._settle(expected, memory)

    def blocks(self) -> Generator[Block, None, None]:
        return super().blocks() if self.options.by is None else self.records()

    def records(self) -> Generator[Block, None, None]:
        description, account = self.description, self.account
        layout, clock = description.layout, description.clock
        labels = list(layout.left_out)
        if description.long and clock:
            needed = {
                name for name, role in layout.left_out.items() if role in ("tag", "quality", STREAM)
            }
            labels = [name for name in labels if name in needed or name in clock.columns]
        account.restart()
        self.open_line = None
        with explaining_damage(self.name), closing(self._files) if self.follows else nullcontext():
            for cells in self._cells(layout.sensors, labels):
                block = description.numbers.block(cells, layout.sensors)
                if clock:
                    block = replace(block, times=clock.ticks(block.labels).view("datetime64[us]"))
                account.used += len(block)
                block = self._without_summaries(block)
                self._note_open_line(block)
                if self.live:
                    self._warn_of_late_numbers(block)
                    if account.skipped[DAMAGED] > _PIPE_PATIENCE:
                        check_damage(self.name, account)
                if len(block):
                    yield block
        check_damage(self.name, account)

    def fraction(self) -> float | None:
        return self.reader.fraction

    def open_reader(self, text: Text | None = None) -> Reader:
        name, path, options = self.name, self._path, self.options
        if path and (not self.live or (self.follows and path.exists())):
            with path.open("rb") as file:
                magic = file.read(6)
            if self.follows and magic.startswith(_NOT_LINES):
                raise InputError(f"{name} is not plain text, so it cannot be followed.")
            if magic.startswith(b"PAR1"):
                return ParquetReader(name, path, options)
            if magic == b"\x93NUMPY":
                return NpyReader(name, path, options)
            if magic.startswith(b"PK\x03\x04"):
                return WorkbookReader(name, path, options)
            if magic.startswith(b"\xd0\xcf\x11\xe0"):
                raise InputError(f"{name} is an old or encrypted workbook. Save it as xlsx or CSV.")
        self._text = text = text or Text(name, path, self.live, options.encoding)
        header = self.memory["log"]["header"] if self.follows else None
        return open_json(text, options) or DelimitedReader(text, options, header)

    def _cells(self, sensors: list[str], labels: list[str]) -> Iterator[Cells]:
        while True:
            if self._text:
                self._text.release()
            yield from self.reader.read(sensors, labels, self.account)
            if not (self.follows and self._text):
                return
            if line := self._text.open_line:
                self.account.lines += 1
                self.account.skip(DAMAGED, [line], "the log went on in another file, inside it.")
            self._turn_to_next_file(self.reader.go_on)
            if lacking := sorted({*sensors, *labels} - set(self.reader.names)):
                raise InputError(
                    f"{self.reader.name} lacks the columns {lacking[:12]}, which the log had "
                    "before. To start anew, name another state file."
                )

    def _turn_to_next_file(self, read_head: Callable[[Text], None]) -> None:
        """Wait for the log's next file that has a row."""
        for file in self._files:
            # ASCII at the start of one file says nothing of the next, unlike a byte-order mark.
            earlier = self._text.encoding if self._text else None
            encoding = self.options.encoding or (None if earlier == "utf_8" else earlier)
            self._text = Text(file.name, None, True, encoding, file)
            try:
                read_head(self._text)
            except InputError:
                if not file.has_ended:
                    raise
            else:
                self._log.remember(file)
                return

    def _note_open_line(self, block: Block) -> None:
        """A line of JSON shows by itself whether it is whole, and so does a compressed file."""
        text, form = self._text, self.reader.format
        may_be_cut = form.kind == "delimited" and not (form.compressed or self.follows)
        if text and may_be_cut and len(block) and block.lines[-1] == text.open_line:
            tick = NAT if block.times is None else int(block.ticks[-1])
            self.open_line = OpenLine(int(block.lines[-1]), tick, text.ending)

    def _is_small(self) -> bool:
        form = self.reader.format
        is_text = form.kind in ("delimited", "jsonl") and not form.compressed
        size = self._path.stat().st_size if self._path else 0
        return form.kind == "xlsx" or (is_text and size <= SMALL_FILE_BYTES)

    def _glance_at_times(self) -> Iterable[Array]:
        clock = self.description.clock
        assert clock is not None
        with explaining_damage(self.name):
            for cells in self.reader.glance(list(clock.columns)):
                yield clock.ticks(cells.labels)

    def _without_summaries(self, block: Block) -> Block:
        """Drop rows with a word like "Total" for a time or a number, and those with nothing."""
        layout, clock = self.description.layout, self.description.clock
        first = layout.columns[0]
        is_untimed = np.ones(len(block), np.bool_) if clock is None else block.ticks == NAT
        if not is_untimed.any():
            return block
        is_total = np.zeros(len(block), np.bool_)
        if clock or layout.left_out.get(first) in (None, "time", COUNTER, IDENTIFIER):
            column = block.labels.get(first, block.strays.get(first))
            is_total = _matches(column, _TOTAL, len(block))
        is_empty = np.zeros(len(block), np.bool_)
        if clock:
            # Any date has four digits, and any clock time a mark between two.
            time = block.labels[clock.columns[0]]
            is_word = _matches(time, r"\pL", len(block)) & ~_matches(
                time, r"\d[:./-]\d|\d{4}", len(block)
            )
            is_total |= is_word
            is_empty = np.isnan(block.values).all(axis=1) & is_untimed
        is_total &= is_untimed & ~is_empty
        self.account.discard(TOTALS, block.lines[is_total])
        self.account.discard(REMARK, block.lines[is_empty])
        return block[~(is_total | is_empty)]

    def _warn_of_late_numbers(self, block: Block) -> None:
        """Say so if a column that a pipe's first row made text goes on with numbers."""
        left_out = self.description.layout.left_out
        for name, column in block.labels.items():
            if left_out[name] == TEXT and column.cast(pl.Float64, strict=False).is_finite().any():
                left_out[name] = "text in the first row"
                self.account.note(
                    f"numbers in {name}",
                    f"The column {name!r} began with text and is left out, but it holds numbers. "
                    "If it is a sensor, name it with --sensor.",
                )


def _matches(column: pl.Series | None, pattern: str, n_rows: int) -> Array:
    if column is None or column.dtype != pl.String:
        return np.zeros(n_rows, np.bool_)
    return np.array(column.str.contains(pattern).fill_null(False))


def _check_options(options: TableOptions) -> None:
    if options.decimal is not None:
        check_choice("--decimal", options.decimal, (".", ",", "either"))
    if options.date_order is not None:
        check_choice("--date-order", options.date_order, DATE_ORDERS)
    if options.step is not None:
        parse_step(options.step)
    try:
        "".encode(codecs.lookup(options.encoding or "utf-8").name)
    except LookupError:
        raise InputError(f"--encoding: {options.encoding!r} is not a text encoding.") from None


@contextmanager
def explaining_damage(name: str) -> Iterator[None]:
    """Turn the complaints of the libraries that read a file into one message."""
    try:
        yield
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{name} is damaged or cut short ({cause}).") from error
