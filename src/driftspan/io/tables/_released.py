"""The rows that 0.1.0 took from delimited text, to recognise a file that it had half consumed.

Its checkpoints know a file only by a hash of the parsed values. This module is frozen.
"""

import csv
import math
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from driftspan.io.tables._cells import number
from driftspan.io.tables._delimited import DelimitedReader
from driftspan.io.tables._types import Block, Source, block_rows

_TOTAL = re.compile(
    r"\s*(?:(?:grand |sub ?)?totals?|sum|average|mean|min|max|minimum|maximum):?\s*", re.I
)


def readings_by_release(source: Source, sensors: list[str]) -> Iterator[Iterator[Block]]:
    """Yield each way in which 0.1.0 may have read the file: its first line and decimal mark."""
    reader = getattr(source, "reader", None)
    if not isinstance(reader, DelimitedReader) or not set(sensors) <= set(reader.names):
        return
    head = reader.dialect.head
    for first in range(head.first_line, max(head.header_line or 0, head.first_line - 3), -1):
        for mark in [source.options.decimal] if source.options.decimal else (".", ",", "either"):
            yield _blocks(_rows(reader, first, sensors, mark), len(sensors))


def _blocks(rows: Iterator[tuple[int, list[float]]], width: int) -> Iterator[Block]:
    while batch := list(islice(rows, block_rows(width))):
        lines, values = zip(*batch, strict=True)
        yield Block(np.array(values), np.array(lines))


def _rows(
    reader: DelimitedReader, first: int, sensors: list[str], mark: str
) -> Iterator[tuple[int, list[float]]]:
    head, separator = reader.dialect.head, reader.dialect.separator
    columns = [reader.names.index(name) for name in sensors]
    missing = {number(word.strip(), "either") for word in reader.options.missing}
    lines = (line for _, line in islice(reader.text.lines(), first - 1, None))
    if separator == "  ":
        lines, separator = (re.sub(r"[ \t]{2,}", "\t", line.strip()) for line in lines), "\t"
    elif separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    records = csv.reader(
        (f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True
    )
    try:
        for cells in records:
            cells = [cell.strip() for cell in cells]
            if not any(cells) or cells[0].startswith("# ") or cells == head.titles:
                continue
            if (
                len(cells) < head.required
                or any(cells[len(head.names) :])
                or _TOTAL.fullmatch(cells[0])
            ):
                continue
            values = (_value(cells[j] if j < len(cells) else "", mark) for j in columns)
            row = [math.nan if value is None or value in missing else value for value in values]
            yield first + records.line_num - 1, row
    except csv.Error:
        return


def _value(cell: str, mark: str) -> float | None:
    return None if cell[:1] in "<>≤≥" else number(cell, mark)
