"""A file or a pipe as chunks of whole lines."""

import codecs
import gzip
import io
import json
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from driftspan.errors import InputError
from driftspan.io.tables._types import MAX_LINE_CHARACTERS

CHUNK_BYTES = 2 << 20
_GZIP_MAGIC = b"\x1f\x8b"

Chunk = tuple[int, str]
"""The number of a first line, and whole lines from there on, each ending in a line feed."""


class Text:
    """Lines from the start, as often as needed. A pipe replays them until `release`."""

    def __init__(self, name: str, path: Path | None, live: bool, encoding: str | None) -> None:
        self.name = name
        self.live = live
        self.compressed = False
        self.fraction: float | None = None
        self._path = path
        self._encoding = encoding
        self._pipe = self._read()
        self._replay: list[Chunk] = []
        self._keeps_lines = True

    def chunks(self) -> Generator[Chunk, None, None]:
        if not self.live:
            yield from self._read()
            return
        yield from self._replay
        for chunk in self._pipe:
            if self._keeps_lines:
                self._replay.append(chunk)
            yield chunk

    def lines(self) -> Iterator[tuple[int, str]]:
        for first, text in self.chunks():
            yield from enumerate(text.split("\n")[:-1], first)

    def release(self) -> None:
        """The next reading is the last."""
        self._keeps_lines = False

    def _read(self) -> Iterator[Chunk]:
        line, partial, pieces = 1, "", self._decoded()
        while True:
            try:
                piece = next(pieces)
            except StopIteration:
                break
            except UnicodeDecodeError as error:
                line += error.object[: error.start].count(b"\n")
                raise self._unreadable(line, f"bytes that are not {error.encoding}") from None
            if "\0" in piece:
                raise self._unreadable(line + piece[: piece.index("\0")].count("\n"), "a zero byte")
            first_break = piece.find("\n")
            if (
                len(partial) + (len(piece) if first_break < 0 else first_break)
                > MAX_LINE_CHARACTERS
            ):
                raise InputError(
                    f"{self.name}, line {line}: longer than the limit of "
                    f"{MAX_LINE_CHARACTERS:,} characters. Save very wide data as NPY."
                )
            end = piece.rfind("\n") + 1
            if end:
                yield line, partial + piece[:end]
                line, partial = line + piece.count("\n"), ""
            partial += piece[end:]
        if partial:
            yield line, partial + "\n"

    def _decoded(self) -> Iterator[str]:
        with ExitStack() as stack:
            raw: Any = (
                stack.enter_context(self._path.open("rb")) if self._path else sys.stdin.buffer
            )
            self.compressed = raw.peek(2)[:2] == _GZIP_MAGIC
            file = stack.enter_context(gzip.GzipFile(fileobj=raw)) if self.compressed else raw
            size = self._path.stat().st_size if self._path and not self.live else None
            # The standard library's way to honour a byte-order mark, and otherwise read UTF-8.
            encoding = self._encoding or json.detect_encoding(file.peek(4)[:4])
            if self._encoding and codecs.lookup(encoding).name == "utf-8":
                encoding = "utf-8-sig"
            decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
            # A pipe gives what it has, so that a row is answered before the next one comes.
            read = file.read1 if self.live else file.read
            while data := read(CHUNK_BYTES):
                self.fraction = raw.tell() / size if size else None
                yield decoder.decode(data)
            yield decoder.decode(b"", final=True)

    def _unreadable(self, line: int, found: str) -> InputError:
        return InputError(
            f"{self.name}, line {line}: found {found}; expected a table as text. If it is one, "
            "name its encoding, as in --encoding cp1252."
        )
