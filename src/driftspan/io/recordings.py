"""Multichannel recordings in blocks: sound files, SigMF, NPY, and bare samples."""

import io
import sys
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import IO

import numpy as np

from driftspan._types import Array
from driftspan.errors import DriftspanError, InputError, import_extra
from driftspan.io._samples import SampleType
from driftspan.io._sigmf import open_streams, shared_runs
from driftspan.io._wav_stream import read_fully, read_header

_BLOCK_VALUES = 1 << 18
_LIVE_BLOCK_S, _LIVE_BLOCK_SAMPLES = 0.016, 4096
_BARE_ADVICE = " For samples with no header, give --sample-type."
_TYPE_OF_SUFFIX = {".cfile": "cf32", ".fc32": "cf32", ".sc16": "ci16"} | {
    f".{name}": name for name in ("cu8", "cs8", "ci8", "cs16", "ci16", "cf32", "cf64")
}


class Recording(ABC):
    """Samples in rows and channels in columns. What a format does not state is None."""

    name: str
    n_channels: int
    n_samples: int | None = None
    sample_rate_hz: float | None = None
    carrier_hz: float | None = None
    is_complex = False
    live = False
    files: tuple[Path, ...] = ()
    """Those that it reads besides the one that was named."""

    def blocks(self) -> Generator[Array, None, None]:
        """Yield the samples from the start."""
        start, size = 0, max(1, _BLOCK_VALUES // self.n_channels)
        if self.live:
            rate = self.sample_rate_hz
            size = min(size, max(1, round(_LIVE_BLOCK_S * rate)) if rate else _LIVE_BLOCK_SAMPLES)
        while True:
            with _explaining(f"{self.name} is damaged after {start:,} samples"):
                block = self._read(start, size)
            if not len(block):
                return
            start += len(block)
            yield block

    @abstractmethod
    def _read(self, start: int, count: int) -> Array:
        """Up to `count` samples; none at the end."""

    def close(self) -> None:  # noqa: B027
        """Release the file."""


def open_recording(
    address: str,
    sample_type: str | None = None,
    n_channels: int = 1,
    sample_rate_hz: float | None = None,
) -> Recording:
    """Open a file; "-" is standard input. The other arguments describe samples with no header."""
    path = Path(address)
    live = address == "-" or path.is_fifo()
    if sample_type := sample_type or _TYPE_OF_SUFFIX.get(path.suffix.lower()):
        return _Bare(address, live, SampleType.named(sample_type), n_channels, sample_rate_hz)
    if live:
        return _WavStream(address)
    with path.open("rb") as file:
        is_npy = file.read(6) == b"\x93NUMPY"
    if any(suffix.startswith(".sigmf") for suffix in path.suffixes[-2:]):
        return _Sigmf(path)
    return _Npy(path) if is_npy else _Sound(address)


def as_iq(recording: Recording) -> Recording:
    """A real recording whose channels are pairs of I and Q, as a complex one."""
    return _Paired(recording)


class _Paired(Recording):
    def __init__(self, real: Recording) -> None:
        self._real, self.name, self.live, self.files = real, real.name, real.live, real.files
        self.n_channels, self.n_samples, self.is_complex = (
            real.n_channels // 2,
            real.n_samples,
            True,
        )
        self.sample_rate_hz, self.carrier_hz = real.sample_rate_hz, real.carrier_hz

    def _read(self, start: int, count: int) -> Array:
        pairs = self._real._read(start, count)[:, : 2 * self.n_channels]
        return np.ascontiguousarray(pairs, np.float32).view(np.complex64)

    def close(self) -> None:
        self._real.close()


class _Bytes(Recording):
    """A file or a pipe that is read without a library."""

    def __init__(self, address: str, live: bool) -> None:
        self.name, self.live = "standard input" if address == "-" else address, live
        source = sys.stdin.fileno() if address == "-" else address
        self._file: IO[bytes] = io.FileIO(source, closefd=address != "-")

    def close(self) -> None:
        self._file.close()


class _Bare(_Bytes):
    def __init__(
        self,
        address: str,
        live: bool,
        kind: SampleType,
        n_channels: int,
        sample_rate_hz: float | None,
    ) -> None:
        super().__init__(address, live)
        self._type, self._row_bytes = kind, kind.n_bytes * n_channels
        self.n_channels, self.is_complex, self.sample_rate_hz = (
            n_channels,
            kind.is_complex,
            sample_rate_hz,
        )
        if not live:
            self.n_samples = Path(address).stat().st_size // self._row_bytes

    def _read(self, start: int, count: int) -> Array:
        if not self.live:
            self._file.seek(start * self._row_bytes)
        return self._type.decode(read_fully(self._file, count * self._row_bytes), self.n_channels)


class _WavStream(_Bytes):
    def __init__(self, address: str) -> None:
        self._soundfile = import_extra("soundfile", "audio")
        super().__init__(address, True)
        with _explaining(f"{self.name} is not a WAV stream", _BARE_ADVICE):
            self._header = read_header(self._file)
        self.n_channels, self.sample_rate_hz = (
            self._header.n_channels,
            float(self._header.sample_rate_hz),
        )

    def _read(self, start: int, count: int) -> Array:
        n_channels, rate, row_bytes, subtype, n_bytes = self._header
        if n_bytes is not None:
            count = min(count, n_bytes // row_bytes - start)
        if len(data := read_fully(self._file, count * row_bytes)) < row_bytes:
            return np.empty((0, n_channels))
        layout = {
            "channels": n_channels,
            "samplerate": rate,
            "subtype": subtype,
            "endian": "LITTLE",
        }
        return np.asarray(
            self._soundfile.read(io.BytesIO(data), always_2d=True, format="RAW", **layout)[0]
        )


class _Sound(Recording):
    def __init__(self, address: str) -> None:
        soundfile, self.name = import_extra("soundfile", "audio"), address
        with _explaining(f"{self.name} is not a WAV, FLAC, SigMF or NPY recording", _BARE_ADVICE):
            self._file = soundfile.SoundFile(address)
        self.n_channels, self.sample_rate_hz = self._file.channels, float(self._file.samplerate)
        self.n_samples = self._file.frames

    def _read(self, start: int, count: int) -> Array:
        if start != self._file.tell():
            self._file.seek(start)
        return np.asarray(self._file.read(count, always_2d=True))

    def close(self) -> None:
        self._file.close()


class _Npy(Recording):
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        with _explaining(f"{path} is not a whole NPY file of numbers"):
            samples = np.load(path, mmap_mode="r", allow_pickle=False)
        if samples.ndim != 2 or samples.dtype.kind not in "iufc" or not samples.size:
            raise InputError(
                f"{path} holds {samples.dtype} values of shape {samples.shape}. "
                "Expected numbers of shape (n_samples, n_channels)."
            )
        self.n_samples, self.n_channels = samples.shape
        self.is_complex = samples.dtype.kind == "c"

    def _read(self, start: int, count: int) -> Array:
        # A lasting map would keep every page that it has read in memory.
        return np.array(np.load(self.name, mmap_mode="r")[start : start + count], order="C")


class _Sigmf(Recording):
    """One recording with interleaved channels, or a collection with one for each channel."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        with _explaining(f"{path} is not a whole SigMF recording"):
            self._streams = streams = open_streams(path)
            self._runs = shared_runs(streams)
            rates = {stream.sample_rate_hz for stream in streams}
            carriers = set().union(*(stream.carriers_hz for stream in streams))
        self._starts = [0, *accumulate(length for length, _ in self._runs)]
        self.files = tuple(file for stream in streams for file in stream.files)
        self.n_channels, self.n_samples = (
            sum(stream.n_channels for stream in streams),
            self._starts[-1],
        )
        self.is_complex = any(stream.type.is_complex for stream in streams)
        if len(rates) > 1 or len(carriers) > 1:
            raise InputError(
                f"{path} has {len(rates)} sample rates and {len(carriers)} carrier frequencies. "
                "Directions need one of each: split the recording."
            )
        self.sample_rate_hz, self.carrier_hz = rates.pop(), next(iter(carriers), None)

    def _read(self, start: int, count: int) -> Array:
        number = bisect_right(self._starts, start) - 1
        if number == len(self._runs):
            return np.empty((0, self.n_channels))
        (length, firsts), skipped = self._runs[number], start - self._starts[number]
        parts = [
            stream.read(first + skipped * stream.row_bytes, min(count, length - skipped))
            for stream, first in zip(self._streams, firsts, strict=True)
        ]
        return np.hstack(parts) if len(parts) > 1 else parts[0]


@contextmanager
def _explaining(what: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except DriftspanError:
        raise
    except Exception as error:  # The libraries share no narrower class for a bad file.
        raise InputError(f"{what} ({str(error).partition(chr(10))[0][:200]}).{advice}") from error
