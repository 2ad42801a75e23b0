"""The header of a WAV or RF64 stream. libsndfile misreads both on a pipe."""

import struct
from typing import IO, NamedTuple

_EXTENSIBLE = 0xFFFE
_SUBTYPES = {
    (1, 8): "PCM_U8",
    (1, 16): "PCM_16",
    (1, 24): "PCM_24",
    (1, 32): "PCM_32",
    (3, 32): "FLOAT",
    (3, 64): "DOUBLE",
    (6, 8): "ALAW",
    (7, 8): "ULAW",
}
# A recorder that cannot know the length writes 0, or a number near 2 or 4 GiB.
_LEAST_PLACEHOLDER = 0x7FFF0000
_LONGEST_CHUNK = 1 << 26


class WavHeader(NamedTuple):
    n_channels: int
    sample_rate_hz: int
    row_bytes: int
    subtype: str  # In libsndfile's words.
    n_bytes: int | None


def read_fully(file: IO[bytes], count: int) -> bytes:
    """`count` bytes from an unbuffered pipe, or fewer at its end."""
    pieces = []
    while count and (piece := file.read(count)):
        pieces.append(piece)
        count -= len(piece)
    return b"".join(pieces)


def read_header(file: IO[bytes]) -> WavHeader:
    """Read up to the first sample."""
    start, chunks = read_fully(file, 12), {}
    if start[:4] not in (b"RIFF", b"RF64", b"BW64") or start[8:] != b"WAVE":
        raise ValueError("it has no WAV header")
    while True:
        name, size = struct.unpack("<4sI", read_fully(file, 8))
        if name == b"data":
            break
        if size > _LONGEST_CHUNK:
            raise ValueError("its header is damaged")
        chunks[name] = read_fully(file, size + size % 2)
    code, n_channels, rate, _, row_bytes, bits = struct.unpack_from("<HHIIHH", chunks[b"fmt "])
    if code == _EXTENSIBLE:
        (code,) = struct.unpack_from("<H", chunks[b"fmt "], 24)
    if (code, bits) not in _SUBTYPES or not row_bytes:
        raise ValueError("its samples are compressed")
    if b"ds64" in chunks:
        (size,) = struct.unpack_from("<Q", chunks[b"ds64"], 8)
    n_bytes = size if 0 < size < _LEAST_PLACEHOLDER else None
    return WavHeader(n_channels, rate, row_bytes, _SUBTYPES[code, bits], n_bytes)
