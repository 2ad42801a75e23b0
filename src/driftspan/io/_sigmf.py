"""Where a SigMF recording's samples lie, and which of a collection's were taken together."""

import io
import json
from pathlib import Path
from typing import IO, Any, NamedTuple

from driftspan._types import Array
from driftspan.errors import import_extra
from driftspan.io._samples import SampleType


class Run(NamedTuple):
    """Samples that follow each other, in the dataset and in time."""

    start: int  # In the receiver's own count.
    length: int
    byte: int


class Stream:
    """One recording, with one channel or several that are interleaved."""

    def __init__(self, path: Path) -> None:
        self.files, self._content = [path], b""
        if path.suffix in (".sigmf-meta", ".sigmf-data"):
            self.files = [path.with_suffix(".sigmf-meta")]
            metadata = json.loads(self.files[0].read_bytes())
            about, captures = metadata["global"], metadata.get("captures")
            self._data = path.parent / about.get("core:dataset", f"{path.stem}.sigmf-data")
            self.files.append(self._data)
            first, size = 0, self._data.stat().st_size
        else:
            archive = import_extra("sigmf", "audio").fromfile(path, skip_checksum=True)
            about, captures = archive.get_global_info(), archive.get_captures()
            self._data, first, size = path, archive.data_offset, archive.data_size_bytes
            if archive.data_file is None:  # A compressed archive is unpacked in memory.
                self._content = archive.data_buffer.getvalue()
        self.type = SampleType.named(about["core:datatype"])
        self.n_channels = int(about.get("core:num_channels", 1))
        self.sample_rate_hz = about.get("core:sample_rate")
        self.carriers_hz = {capture.get("core:frequency") for capture in captures or []} - {None, 0}
        stop = first + size - about.get("core:trailing_bytes", 0)
        self.runs = self._runs(captures or [{}], about.get("core:offset", 0), first, stop)

    @property
    def row_bytes(self) -> int:
        return self.type.n_bytes * self.n_channels

    def read(self, byte: int, count: int) -> Array:
        file: IO[bytes]
        with io.BytesIO(self._content) if self._content else self._data.open("rb") as file:
            file.seek(byte)
            return self.type.decode(file.read(count * self.row_bytes), self.n_channels)

    def _runs(self, captures: list[dict[str, Any]], offset: int, byte: int, stop: int) -> list[Run]:
        starts = [capture.get("core:sample_start", 0) for capture in captures]
        indices = [
            c.get("core:global_index", start) for c, start in zip(captures, starts, strict=True)
        ]
        # Samples before the first capture belong to it.
        undescribed = starts[0] - offset if starts[0] >= offset else starts[0]
        starts[0], indices[0] = starts[0] - undescribed, indices[0] - undescribed
        runs = []
        for k, capture in enumerate(captures):
            byte += capture.get("core:header_bytes", 0)
            length = max(stop - byte, 0) // self.row_bytes
            if k + 1 < len(starts):
                length = min(length, starts[k + 1] - starts[k])
            if length < 0:
                raise ValueError("its captures are out of order")
            runs.append(Run(indices[k], length, byte))
            byte += length * self.row_bytes
        return runs


def open_streams(path: Path) -> list[Stream]:
    if path.suffix != ".sigmf-collection":
        return [Stream(path)]
    entries = json.loads(path.read_bytes())["collection"]["core:streams"]
    names = [entry["name"] if isinstance(entry, dict) else entry[0] for entry in entries]
    return [
        Stream(path.parent / f"{name.removesuffix('.sigmf-meta')}.sigmf-meta") for name in names
    ]


def shared_runs(streams: list[Stream]) -> list[tuple[int, list[int]]]:
    """The stretches that every stream holds: each one's length, and its first byte in each."""
    shared = [(run.start, run.length, [run.byte]) for run in streams[0].runs]
    for number, stream in enumerate(streams[1:], 1):
        earlier, shared, j, k = shared, [], 0, 0
        while j < len(earlier) and k < len(stream.runs):
            (index, length, firsts), run = earlier[j], stream.runs[k]
            start, stop = max(index, run.start), min(index + length, run.start + run.length)
            if start < stop:
                moved = [
                    b + (start - index) * s.row_bytes
                    for b, s in zip(firsts, streams[:number], strict=True)
                ]
                shared.append(
                    (
                        start,
                        stop - start,
                        [*moved, run.byte + (start - run.start) * stream.row_bytes],
                    )
                )
            j, k = j + (stop == index + length), k + (stop == run.start + run.length)
    return [(length, firsts) for _, length, firsts in shared if length]
