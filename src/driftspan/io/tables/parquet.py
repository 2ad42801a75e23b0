"""Parquet files cut into pieces that different processes can read."""

from collections.abc import Iterator
from pathlib import Path

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._account import Account
from driftspan.io.tables._file import TableFile, explaining_damage
from driftspan.io.tables._typed import ParquetReader
from driftspan.io.tables._types import TableOptions

# A shorter piece would be mostly warm-up.
_FEWEST_ROWS = 2000


class ParquetPiece:
    """Piece `index` of `count` equal runs of a file's rows. Small files have empty pieces.

    `like` is an opened table, which gives the sensors and the spelling of their values.
    """

    def __init__(self, path: Path, like: TableFile, index: int, count: int) -> None:
        self._path = path.absolute()
        self._description = like.description
        self._index = index
        self._count = count

    def blocks(self) -> Iterator[Array]:
        """Yield arrays of shape (n_rows, n_sensors)."""
        name, sensors = str(self._path), self._description.layout.sensors
        with explaining_damage(name):
            reader = ParquetReader(name, self._path, TableOptions())
            if lacking := sorted(set(sensors) - set(reader.names)):
                raise InputError(f"{name} lacks the columns {lacking}.")
            size = max(_FEWEST_ROWS, -(-len(reader.rows) // self._count))
            reader.rows = reader.rows[self._index * size :][:size]
            for cells in reader.read(sensors, [], Account()):
                yield self._description.numbers.parse(cells, sensors)[0]
