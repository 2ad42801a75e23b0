"""Parquet files cut into pieces that different processes can read."""

from collections.abc import Iterator
from pathlib import Path

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._file import explaining_damage
from driftspan.io.tables._typed import ParquetReader
from driftspan.io.tables._types import TableOptions

# A shorter piece would be mostly warm-up.
_FEWEST_ROWS = 2000


class ParquetPiece:
    """Piece `index` of `count` equal runs of a file's rows. Small files have empty pieces."""

    def __init__(self, path: Path, sensors: list[str], index: int, count: int) -> None:
        self._path = path.absolute()
        self._sensors = sensors
        self._index = index
        self._count = count

    def blocks(self) -> Iterator[Array]:
        """Yield arrays of shape (n_rows, n_sensors)."""
        name = str(self._path)
        with explaining_damage(name):
            reader = ParquetReader(name, self._path, TableOptions())
            if lacking := sorted(set(self._sensors) - set(reader.names)):
                raise InputError(f"{name} lacks the columns {lacking}.")
            size = max(_FEWEST_ROWS, -(-len(reader.rows) // self._count))
            reader.rows = reader.rows[self._index * size :][:size]
            for block in reader.read(self._sensors, []):
                yield block.values
