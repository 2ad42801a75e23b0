"""Multichannel recordings in blocks: WAV, FLAC and other sound files, SigMF, and NPY."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.errors import DriftspanError, InputError, import_extra

_BLOCK_VALUES = 1 << 18
_LIVE_BLOCK_S = 0.016


class Recording(ABC):
    """Samples in rows and channels in columns. What a format does not state is None."""

    name: str
    n_channels: int
    n_samples: int | None = None
    sample_rate_hz: float | None = None
    carrier_hz: float | None = None
    is_complex = False
    live = False

    def blocks(self) -> Generator[Array, None, None]:
        """Yield the samples from the start."""
        start, size = 0, max(1, _BLOCK_VALUES // self.n_channels)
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


def open_recording(address: str) -> Recording:
    """Open a file; "-" is a WAV stream on standard input."""
    path = Path(address)
    if address == "-" or path.is_fifo():
        return _Sound(address, live=True)
    with path.open("rb") as file:
        is_npy = file.read(6) == b"\x93NUMPY"
    if any(suffix.startswith(".sigmf") for suffix in path.suffixes[-2:]):
        return _Sigmf(path)
    return _Npy(path) if is_npy else _Sound(address, live=False)


class _Sound(Recording):
    def __init__(self, address: str, *, live: bool) -> None:
        soundfile = import_extra("soundfile", "audio")
        self.name, self.live = "standard input" if address == "-" else address, live
        with _explaining(f"{self.name} is not a WAV, FLAC, SigMF or NPY recording"):
            if address == "-":
                self._file = soundfile.SoundFile(sys.stdin.fileno(), closefd=False)
            else:
                self._file = soundfile.SoundFile(address)
        self.n_channels, self.sample_rate_hz = self._file.channels, float(self._file.samplerate)
        self.n_samples = None if live else self._file.frames

    def _read(self, start: int, count: int) -> Array:
        if self.live:
            count = max(1, round(_LIVE_BLOCK_S * self._file.samplerate))
        elif start != self._file.tell():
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
        sigmf = import_extra("sigmf", "audio")
        self.name = str(path)
        with _explaining(f"{path} is not a whole SigMF recording"):
            opened = sigmf.fromfile(path, skip_checksum=True)
            self._streams: list[Any] = [opened]
            if isinstance(opened, sigmf.SigMFCollection):
                self._streams = [opened.get_SigMFFile(name) for name in opened.get_stream_names()]
            rates = {stream.get_global_field("core:sample_rate") for stream in self._streams}
            carriers = {
                capture.get("core:frequency")
                for stream in self._streams
                for capture in stream.get_captures()
            } - {None, 0}
            self.n_channels = sum(stream.num_channels for stream in self._streams)
            self.n_samples: int = min(stream.sample_count for stream in self._streams)
            self.is_complex = np.iscomplexobj(self._read(0, 1))
        if len(rates) > 1 or len(carriers) > 1:
            raise InputError(
                f"{path} has {len(rates)} sample rates and {len(carriers)} carrier frequencies. "
                "Directions need one of each: split the recording."
            )
        self.sample_rate_hz, self.carrier_hz = rates.pop(), next(iter(carriers), None)

    def _read(self, start: int, count: int) -> Array:
        if not (count := min(count, self.n_samples - start)):
            return np.empty((0, self.n_channels))
        return np.column_stack([stream.read_samples(start, count) for stream in self._streams])


@contextmanager
def _explaining(what: str) -> Iterator[None]:
    try:
        yield
    except DriftspanError:
        raise
    except Exception as error:  # The three libraries share no narrower class for a bad file.
        raise InputError(f"{what} ({str(error).partition(chr(10))[0][:200]}).") from error
