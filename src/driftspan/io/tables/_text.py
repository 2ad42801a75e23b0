"""A file or a pipe as chunks of whole lines."""

import codecs
import gzip
import io
import re
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np

from driftspan.errors import InputError
from driftspan.io.tables._types import MAX_LINE_CHARACTERS

CHUNK_BYTES = 2 << 20
_FIRST_CHUNK_BYTES = 1 << 18
_ENDING_BYTES = 512  # Enough to find the place again in a longer file.
_GZIP_MAGIC = b"\x1f\x8b"
# A table has too little text to tell code pages apart: among all of them, "°C" passes for Chinese.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_ZERO_BYTES = re.compile(b"\0+")
# Exports of fixed width pad their text cells with zeros; anywhere else zeros are damage.
_PADDING = re.compile(rb'(?<=[A-Za-z])\0+(?=[,;\t|"\n])')


class Chunk(NamedTuple):
    """Whole lines in UTF-8, each ending in a line feed, from the line `first` on."""

    first: int
    n_lines: int
    data: bytes

    def lines(self) -> list[str]:
        return self.data.decode().split("\n")[:-1]


def count_byte(data: bytes, byte: str) -> int:
    """NumPy counts several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))


class Text:
    """Lines from the start, as often as needed. A pipe replays them until `release`.

    `log` is a file that is being followed. Its last line is left out if it has no end.
    """

    def __init__(
        self,
        name: str,
        path: Path | None,
        live: bool,
        encoding: str | None,
        log: io.RawIOBase | None = None,
    ) -> None:
        self.name = name
        self.live = live
        self.encoding = encoding
        self.compressed = False
        self.fraction: float | None = None
        self.open_line: int | None = None
        """The number of the last line, once that is found to have no end."""
        self.ending = b""
        """The last bytes so far, as they are in the file."""
        self._path, self._log = path, log
        self._pipe = self._decoded() if live else None
        self._replay: list[bytes] = []
        self._keeps_pieces = True

    def pieces(self) -> Iterator[bytes]:
        """The text as it arrives, in UTF-8, cut between any two characters."""
        if self._pipe is None:
            yield from self._decoded()
            return
        yield from self._replay
        for piece in self._pipe:
            if self._keeps_pieces:
                self._replay.append(piece)
            yield piece

    def chunks(self) -> Generator[Chunk, None, None]:
        line, partial, self.open_line = 1, b"", None
        for piece in self.pieces():
            first_break = piece.find(b"\n")
            length = len(partial) + (len(piece) if first_break < 0 else first_break)
            if length > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{self.name}, line {line}: longer than the limit of "
                    f"{MAX_LINE_CHARACTERS:,} characters. Save very wide data as NPY."
                )
            if end := piece.rfind(b"\n") + 1:
                data, count = partial + memoryview(piece)[:end], count_byte(piece, "\n")
                yield Chunk(line, count, _PADDING.sub(b"", data) if b"\0" in data else data)
                line, partial = line + count, b""
            partial += piece[end:]
        self.open_line = line if partial.strip(b" \t\0\x1a") else None
        if partial and self._log is None:
            yield Chunk(line, 1, partial + b"\n")

    def lines(self) -> Iterator[tuple[int, str]]:
        for chunk in self.chunks():
            yield from enumerate(chunk.lines(), chunk.first)

    def release(self) -> None:
        """The next reading is the last."""
        self._keeps_pieces = False

    def _decoded(self) -> Iterator[bytes]:
        with ExitStack() as stack:
            raw: Any
            if self._log is not None:
                raw = io.BufferedReader(self._log, _FIRST_CHUNK_BYTES)
                stack.callback(lambda: raw.closed or raw.detach())  # The log closes its files.
            else:
                raw = stack.enter_context(self._path.open("rb")) if self._path else sys.stdin.buffer
            self.compressed = raw.peek(2)[:2] == _GZIP_MAGIC
            file = stack.enter_context(gzip.GzipFile(fileobj=raw)) if self.compressed else raw
            size = self._path.stat().st_size if self._path and not self.live else None
            # A pipe gives what it has, so that a row is answered before the next one comes.
            read = file.read1 if self.live else file.read
            data = read(min(_FIRST_CHUNK_BYTES, CHUNK_BYTES))
            self.ending = b""
            self.encoding = self.encoding or self._encoding_of(data)
            is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
            codec = codecs.getincrementaldecoder("utf-8-sig" if is_utf8 else self.encoding)
            decoder = io.IncrementalNewlineDecoder(codec("replace"), True)
            while data:
                self.ending = (self.ending + data[-_ENDING_BYTES:])[-_ENDING_BYTES:]
                self.fraction = raw.tell() / size if size else None
                # Most tables need no conversion, which would take a fifth of their time.
                is_clean = is_utf8 and data.isascii() and b"\r" not in data
                if not is_clean or decoder.getstate() not in ((b"", 0), (b"", 2)):
                    data = decoder.decode(data).encode(errors="replace")
                yield _ZERO_BYTES.sub(b"\0", data) if b"\0" in data else data
                data = read(CHUNK_BYTES)
            yield decoder.decode(b"", final=True).encode(errors="replace")

    def _encoding_of(self, start: bytes) -> str:
        while start[-1:] >= b"\x80":  # The sample must not end inside a character.
            start = start[:-4]
        # Its ratings suit prose, and take some UTF-8 tables for cp1252; so it gets no text to rate.
        match = charset_normalizer.from_bytes(
            start,
            cp_isolation=_ENCODINGS,
            preemptive_behaviour=False,
            steps=1,
            chunk_size=1,
            threshold=10,
        ).best()
        if match is None:
            raise InputError(
                f"{self.name} is neither Unicode nor Western European text; expected a table as "
                "text. If it is one, name its encoding, as in --encoding cp932."
            )
        return match.encoding
