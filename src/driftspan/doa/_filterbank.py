"""The short-time Fourier transform and the per-bin covariances that sound and radio share."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from driftspan._types import Array
from driftspan.doa._arrays import SensorArray
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.wide import abs2
from driftspan.state import snapshot_part

# Hann frames that overlap by half, and their neighbouring bins, are not independent: this share
# of the cells counts.
INDEPENDENT_SHARE = 0.5


@snapshot_part
class FilterBank:
    """Cuts a stream into Hann frames that overlap by half, wherever its blocks end.

    The squared magnitudes of a frame's bins add up to its mean square. Real samples give the
    bins up to half the sample rate, and complex ones give all, in the FFT's order.
    """

    _growing = ("pending",)

    def __init__(self, hop: int, n_sensors: int, dtype: type) -> None:
        self.hop, self.n_frames = hop, 0
        self.pending: Array = np.empty((n_sensors, 0), dtype)
        window = np.sin(np.pi * np.arange(2 * hop) / (2 * hop)) ** 2
        n_bins = 2 * hop if self.pending.dtype.kind == "c" else hop
        self.window = (window / np.sqrt(n_bins * np.sum(window**2))).astype(self.pending.real.dtype)

    def transform(self, samples: Array) -> Array:
        """The spectra, (n_frames, n_sensors, n_bins), of the frames that these rows complete."""
        held = self.pending.shape[1]
        joined = np.empty((len(self.pending), held + len(samples)), self.pending.dtype)
        joined[:, :held], joined[:, held:] = self.pending, samples.T
        n_frames = max(joined.shape[1] // self.hop - 1, 0)
        self.pending = joined[:, n_frames * self.hop :].copy()
        self.n_frames += n_frames
        frames = np.empty((n_frames, len(joined), 2 * self.hop), joined.dtype)
        if n_frames:
            views = sliding_window_view(joined, 2 * self.hop, axis=1)[:, :: self.hop]
            with np.errstate(invalid="ignore"):
                np.multiply(views.transpose(1, 0, 2), self.window, out=frames)
        if np.isnan(frames[:, :, 0]).any():
            # A dead sensor must not cost every frame, so it counts as a silent one.
            is_dead = np.isnan(frames).all(axis=2)
            frames[is_dead & (is_dead.mean(axis=1, keepdims=True) < 0.5)] = 0
        transform = fft.fft if joined.dtype.kind == "c" else fft.rfft
        return np.asarray(transform(frames, overwrite_x=True))


def sensor_samples(array: SensorArray, block: Array) -> Array:
    """A block's columns in the order of the array's sensors."""
    return block if array.channels is None else block.take(array.channels, axis=1)


@nonallocating
def learn_frames(covariances: Array, frames: Array, forgetting: float) -> int:
    """covariances[i, j, bin] = forgetting · itself + xᵢ conj(xⱼ), for i ≤ j and each frame x.

    Frames that are silent or not finite are passed over. Returns the number that were learnt.
    """
    n_learnt = 0
    for frame in range(len(frames)):
        energy = 0.0  # A bad sample spoils every bin, so one will show it.
        for i in range(len(covariances)):
            energy += abs2(frames[frame, i, frames.shape[2] // 3])
        if not 0 < energy < np.inf:
            continue
        n_learnt += 1
        for i in range(len(covariances)):
            for j in range(i, len(covariances)):
                sums, left, right = covariances[i, j], frames[frame, i], frames[frame, j]
                if forgetting != 1:
                    for b in range(len(sums)):
                        sums[b] = complex(forgetting * sums[b].real, forgetting * sums[b].imag)
                for b in range(len(sums)):
                    sums[b] += left[b] * np.conj(right[b])
    return n_learnt


def as_matrices(covariances: Array) -> Array:
    """The upper triangles of `learn_frames` as Hermitian matrices, (n_bins, size, size)."""
    upper = covariances.transpose(2, 0, 1).astype(complex)
    return np.asarray(upper + np.triu(upper, 1).conj().transpose(0, 2, 1))
