"""A job's place in a table, with two proofs that a later input is the same one.

The hash of the consumed values holds however the table is saved again. The hash of the file's
bytes holds however a later version parses or sorts them; the place is then kept as a line.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.io.tables import Block, Layout, Source, as_text, readings_by_release
from driftspan.jobs._bookmark import Bookmark, Read


class _Digest:
    """Hashes the values, and each of some labels. `of_release` reads >100 as 0.1.0 did."""

    def __init__(self, layout: Layout, labels: Iterable[str], of_release: bool = False) -> None:
        self._sensors, self._of_release = layout.sensors, of_release
        self.values = hashlib.sha256()
        self.labels = {name: hashlib.sha256() for name in labels}
        self.before_last = ""
        self.last_line = 0

    def add(self, block: Block) -> None:
        # NaN has many bit patterns, and which one a gap gets depends on how it was parsed.
        values = np.where(np.isnan(block.values), np.nan, block.values)
        for name, text in block.strays.items() if self._of_release else ():
            values[text.is_not_null().to_numpy(), self._sensors.index(name)] = np.nan
        self.values.update(values[:-1].tobytes())
        self.before_last = self.values.hexdigest()
        self.values.update(values[-1:].tobytes())
        self.last_line = max(self.last_line, int(block.lines.max()))
        for name, digest in self.labels.items():
            cells = as_text(block.labels[name]).fill_null("").str.join("\n").item()
            digest.update(f"{cells}\n".encode())

    def take(self, blocks: Iterator[Block], count: int) -> Block | None:
        """Add so many rows, and return the rest of the last block; None if there are too few."""
        for block in blocks:
            self.add(block[:count])
            if len(block) >= count:
                return block[count:]
            count -= len(block)
        return None

    def matches(self, digest: list[str]) -> bool:
        """Which columns count as the time may have changed, so any label may match."""
        labels = {lane.hexdigest() for lane in self.labels.values()}
        return digest[0] == self.values.hexdigest() and labels.issuperset(digest[1:])


class TableBookmark(Bookmark):
    """Consumed are all rows up to `_line`, and those that come no later than the row `_last`."""

    _last: list[Any] | None
    _first_last: list[Any] | None

    def __init__(self, source: Source, layout: Layout, arranged: Callable[[Block], Block]) -> None:
        self._source, self._layout, self._arranged = source, layout, arranged
        self._files: list[list[Any]] | None = None
        self._reset()

    def add(self, block: Block) -> None:
        self._note_files()
        self._digest.add(block)
        self._last = [int(block.lines[-1]), int(block.ticks[-1]) if self._layout.is_long else None]

    def saved(self, finished: bool) -> dict[str, Any]:
        digest = self._digest
        is_by_line = finished or self._source.keeps_file_order
        return {
            "digest": [lane.hexdigest() for lane in (digest.values, *digest.labels.values())],
            "digest_before_last": digest.before_last,
            "files": self._note_files(),
            "sheet": self._source.options.sheet,
            "line": max(self._line, digest.last_line) if is_by_line else self._line,
            "last_row": None if is_by_line else self._last,
        }

    def skip(self, saved: dict[str, Any], position: int, read: Read) -> Iterable[Block] | None:
        self._reset()
        layout, of_release = self._layout, saved.get("format") == 1
        labels = [name for name in layout.columns if name in layout.left_out]
        digest, blocks = _Digest(layout, labels, of_release), read()
        rest = digest.take(blocks, position)
        # The last row of a long table may have gained readings.
        is_nearly = (
            layout.is_long
            and position > 1
            and digest.before_last == saved.get("digest_before_last")
        )
        if rest is not None and (digest.matches(saved["digest"]) or is_nearly):
            digest.labels = {name: digest.labels[name] for name in layout.times}
            self._digest, self._is_by_count = digest, True
            return chain([rest], blocks)
        line = self._line_of_release(saved, position, labels) if of_release else None
        if line is None and self._has_same_bytes(saved):
            line, self._last = saved["line"], saved["last_row"]
        if line is None or (self._last and not any(self._is_last(b).any() for b in read())):
            self._reset()
            return None
        self._line, self._first_last = line, self._last
        return self._unconsumed(read())

    def consumed(self, position: int, read: Read) -> Iterator[Block]:
        if self._is_by_count:
            return super().consumed(position, read)
        return (block[is_consumed] for block, is_consumed in self._marked(read()))

    def _reset(self) -> None:
        self._digest = _Digest(self._layout, self._layout.times)
        self._line, self._is_by_count = 0, False
        self._last = self._first_last = None

    def _note_files(self) -> list[list[Any]]:
        if self._files is None:
            sizes = [(path, Path(path).stat().st_size) for path in self._source.inputs]
            self._files = [[size, _hash_of_start(Path(path), size)] for path, size in sizes]
        return self._files

    def _has_same_bytes(self, saved: dict[str, Any]) -> bool:
        files, paths = saved.get("files"), self._source.inputs
        if not files or len(files) > len(paths) or saved["sheet"] != self._source.options.sheet:
            return False
        pairs = zip(paths, files, strict=False)
        return all(_hash_of_start(Path(path), size) == digest for path, (size, digest) in pairs)

    def _line_of_release(
        self, saved: dict[str, Any], position: int, labels: list[str]
    ) -> int | None:
        """0.1.0 hashed no bytes, took rows in the file's order, and parsed some otherwise."""
        if self._layout.is_long:
            return None
        digest = _Digest(self._layout, labels, of_release=True)
        records = map(self._arranged, self._source.records())
        if (
            digest.take(records, position) is not None
            and digest.values.hexdigest() == saved["digest"][0]
        ):
            return digest.last_line if digest.matches(saved["digest"]) else None
        for blocks in readings_by_release(self._source, self._layout.sensors):
            digest = _Digest(self._layout, ())
            if digest.take(blocks, position) is not None and digest.matches(saved["digest"][:1]):
                return digest.last_line
        return None

    def _is_last(self, block: Block, last: list[Any] | None = None) -> Array:
        line, tick = last or self._last or (0, None)
        return np.asarray(block.lines == line if tick is None else block.ticks == tick)

    def _marked(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Array]]:
        last = self._first_last
        for block in blocks:
            is_consumed = block.lines <= self._line
            if last:
                found = np.flatnonzero(self._is_last(block, last))
                is_consumed[: found[0] + 1 if len(found) else None] = True
                last = None if len(found) else last
            yield block, is_consumed

    def _unconsumed(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block, is_consumed in self._marked(blocks):
            if is_consumed.any():
                self._digest.add(block[is_consumed])
            yield block[~is_consumed]


def _hash_of_start(path: Path, size: int) -> str:
    status = path.stat()
    return _hash(path, size, status.st_size, status.st_ctime_ns, status.st_mtime_ns)


@lru_cache(4096)
def _hash(path: Path, size: int, *_version: int) -> str:
    """Cached, since all the streams of one file ask for it."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while data := file.read(min(size, 1 << 20)):
            digest.update(data)
            size -= len(data)
    return digest.hexdigest()
