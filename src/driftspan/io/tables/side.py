"""Small tables that describe the sensors, such as their positions. No column is judged."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._account import DAMAGED, TITLE, Account
from driftspan.io.tables._cells import as_text
from driftspan.io.tables._file import TableFile, explaining_damage
from driftspan.io.tables._survey import Survey
from driftspan.io.tables._types import Block, Format


class SideTable(NamedTuple):
    """Every column that has any cell: as numbers, with NaN for the rest, and as text."""

    numbers: dict[str, Array]
    text: dict[str, list[str | None]]
    lines: Array
    format: Format
    units_line: int | None
    """A line between the header and the rows, which was skipped."""


def read_side_table(path: Path) -> SideTable:
    """Unlike a table of readings, this is refused if any line is damaged."""
    with explaining_damage(str(path)):
        reader = TableFile(path).open_reader()
        survey, names, account = Survey(reader, False), reader.names, Account(reader.format.place)
        blocks = [survey.numbers.block(c, names) for c in reader.read(names, names, account)]
    if account.skipped[DAMAGED]:
        raise InputError(f"{path} has a damaged {account.place}. {account.notes[DAMAGED]}")
    for doubt in survey.doubts.values():
        raise doubt
    block = Block.concatenate(blocks)
    text = {name: as_text(block.labels[name]).to_list() for name in names}
    text = {name: cells for name, cells in text.items() if any(cells)}
    numbers = {name: np.array(block.values[:, names.index(name)]) for name in text}
    above = int(block.lines[0]) - 1
    has_units = reader.format.titles and above in account.first_lines.get(TITLE, ())
    return SideTable(numbers, text, block.lines, reader.format, above if has_units else None)
