"""The bursts in one block of radio spectra: noise, occupied channels, times, then subspaces.

Bins run from the lowest frequency to the highest here. A *cell* is one bin of one frame, and
powers are in units of a cell's noise.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammainccinv, gammaincinv

from driftspan._types import Array
from driftspan.doa._filterbank import INDEPENDENT_SHARE
from driftspan.doa._manifold import Bearing
from driftspan.kernels.jit import kernel, nonallocating

# A burst shows in a box of 5 frames by 3 bins, which holds 9 independent cells at each antenna.
_BOX_FRAMES, _BOX_CELLS, _BOX_FALSE_ALARMS = 5, 9, 1e-8
# A steady signal must raise a bin's power by this share. Coupling between antennas gives less.
_LEAST_STEADY_EXCESS = 0.25
# A filter's stop band, this far under its pass band, holds only what leaks through.
_STOP_BAND, _PASS_BAND_QUANTILE = 0.03, 0.9
_DYNAMIC_RANGE = 1e-6  # Between a bin's power and its noise; single precision allows no more.
_SECOND_SOURCE = 1e-3  # The least power of a source beside the strongest in its channel.
_LEAST_EIGENVALUE = 2.0  # Over the noise's: errors in the antennas' noise levels stay under it.
_ALIKE, _SAME = 0.7, 0.9  # Squared cosines between the signatures of one source.
_LONGEST_GAP_BINS, _LONGEST_GAP_FRAMES = 2, 8
_SKIRT = 3e-3  # Next to a signal, whatever is this much weaker and looks like it is its skirt.
_ONE_ANTENNA = 0.9  # With this share of its power in one antenna, a signal is that receiver's spur.
_OCCUPIED_SHARE = 0.99
_TILE_BINS = 8  # A cache line of spectra.
_LEVEL_BINS, _LEVEL_QUANTILE = 128, 0.25  # These show whether a frame's noise has risen.
# DC drifts, so within this many bins of it a signal must fit a direction this well.
_DC_REACH, _DC_FIT = 3.0, 0.97
# An unbalanced mixer mirrors a signal about the carrier, at least this much weaker.
_MIRROR = 0.01

FindBearings = Callable[[Array, float, float], list[Bearing]]
"""From a subspace, its channel's middle bin, and the share of it that may be noise."""


class Noise(NamedTuple):
    """A cell's noise power at an antenna is the product of these."""

    antennas: Array
    bins: Array


@dataclass
class Burst:
    """One source's signal in one channel, over part of a block."""

    first: int  # Frames.
    last: int
    low: float  # Bins.
    middle: float
    high: float
    energy: float  # Over the noise's density, with the array's gain.
    signature: Array  # The whitened response, of unit length.
    bearing: Bearing
    subspace: int  # Bursts with the same number were resolved from each other.
    band: int  # Those with the same number have no idle bins between them.


def likeness(signature: Array, other: Array) -> float:
    return float(abs(np.vdot(signature, other)) ** 2)


def measure_noise(covariances: Array, n_frames: int) -> Noise:
    """What the other antennas cannot predict of each one is its own noise, under any signal."""
    size = covariances.shape[1]
    powers = np.einsum("bii->b", covariances).real / size
    loading = _DYNAMIC_RANGE * (powers + powers.mean() / len(powers))
    inverses = np.linalg.inv(covariances + loading[:, None, None] * np.eye(size))
    own = 1 / np.einsum("bii->bi", inverses).real / (n_frames - size + 1)
    bins = own.mean(axis=1)
    least = _STOP_BAND * np.quantile(bins, _PASS_BAND_QUANTILE)
    antennas = np.median((own / bins[:, None])[bins >= least], axis=0)
    # An antenna that is all but dead must not be raised to the level of the others.
    return Noise(np.maximum(antennas / antennas.mean(), 1e-3), np.maximum(bins, least))


@nonallocating
def weigh_cells(spectra: Array, weights: Array, powers: Array) -> None:
    """powers[frame, bin] += Σ weights[antenna] · |spectra[frame, antenna, bin]|²."""
    for frame in range(len(spectra)):
        for antenna in range(len(weights)):
            sums, cells, weight = powers[frame], spectra[frame, antenna], weights[antenna]
            for b in range(len(sums)):
                sums[b] += weight * (cells[b].real * cells[b].real + cells[b].imag * cells[b].imag)


@nonallocating
def _gather(spectra: Array, bins: Array, scales: Array, cells: Array) -> None:
    """cells[k, antenna, frame] = scales[k, antenna] · spectra[frame, antenna, bins[k]]."""
    for first in range(0, len(bins), _TILE_BINS):
        for antenna in range(spectra.shape[1]):
            for frame in range(len(spectra)):
                for k in range(first, min(first + _TILE_BINS, len(bins))):
                    value, scale = spectra[frame, antenna, bins[k]], scales[k, antenna]
                    cells[k, antenna, frame] = complex(scale * value.real, scale * value.imag)


@kernel
def _covariances(cells: Array, weights: Array) -> Array:
    """Each bin's Σ weights[bin, frame] · x xᴴ over its frames."""
    n_bins, size, n_frames = cells.shape
    sums = np.empty((n_bins, size, size), np.complex128)
    for b in range(n_bins):
        for i in range(size):
            for j in range(i + 1):
                real = imag = np.float32(0)
                for frame in range(n_frames):
                    product = cells[b, i, frame] * np.conj(cells[b, j, frame])
                    real += weights[b, frame] * product.real
                    imag += weights[b, frame] * product.imag
                sums[b, i, j], sums[b, j, i] = complex(real, imag), complex(real, -imag)
    return sums


def find_bursts(
    spectra: Array, noise: Noise, most: int, find_bearings: FindBearings
) -> list[Burst]:
    """`spectra`, (n_frames, n_antennas, n_bins), is in the FFT's order. `most` is per channel."""
    n_frames, size, n_bins = spectra.shape
    powers = np.zeros((n_frames, n_bins), np.float32)
    weigh_cells(spectra, (1 / size / noise.antennas).astype(np.float32), powers)
    excess = np.fft.fftshift(powers, axes=1) / noise.bins.astype(np.float32) - 1
    across = (excess + np.roll(excess, 1, axis=1) + np.roll(excess, -1, axis=1)) / 3
    boxes = _moving_mean(across, _BOX_FRAMES)
    n_cells, n_steady = _BOX_CELLS * size, _BOX_CELLS / _BOX_FRAMES * size * n_frames
    occupied = np.flatnonzero(
        (boxes.max(axis=0) > gammainccinv(n_cells, _BOX_FALSE_ALARMS) / n_cells - 1)
        | (across.mean(axis=0) > max(_LEAST_STEADY_EXCESS, 6 / np.sqrt(n_steady)))
    )
    if not len(occupied):
        return []
    scales = (noise.bins[occupied, None] * noise.antennas) ** -0.5
    cells = np.empty((len(occupied), size, n_frames), np.complex64)
    _gather(spectra, (occupied + n_bins // 2) % n_bins, scales.astype(np.float32), cells)
    # Weighting the frames by their excess lets a short burst show its direction and level.
    weights = np.maximum(boxes[:, occupied].T, 1e-3) ** 2
    weights /= weights.sum(axis=1, keepdims=True)
    levels = np.maximum((weights * excess[:, occupied].T).sum(axis=1), 1e-3)
    signatures = np.linalg.eigh(_covariances(cells, np.ascontiguousarray(weights)))[1][..., -1]
    bands = np.cumsum(np.diff(occupied, prepend=0) > 1 + _LONGEST_GAP_BINS)
    some = excess[:, :: max(n_bins // _LEVEL_BINS, 1)]
    frame_levels = (
        (np.quantile(some, _LEVEL_QUANTILE, axis=1) + 1) * size / gammaincinv(size, _LEVEL_QUANTILE)
    )
    bursts: list[Burst] = []
    for part in _channels(levels, signatures, bands):
        channel = _Channel(cells[part], occupied[part], levels[part], int(bands[part.start]))
        for span in channel.spans(excess[:, channel.bins].T, size):
            bursts += channel.resolve(
                span, frame_levels[span].mean(), most, find_bearings, len(bursts)
            )
    return _without_leakage([b for b in bursts if not _is_artefact(b, bursts, n_bins / 2)])


def _is_artefact(burst: Burst, bursts: list[Burst], carrier_bin: float) -> bool:
    """Whether the receiver made it: drift of its DC, or the mirror image of a strong signal."""
    if carrier_bin - _DC_REACH < burst.low and burst.high < carrier_bin + _DC_REACH:
        return burst.bearing.fit < _DC_FIT or burst.bearing.elevation_deg > 0
    return any(
        strong.low <= 2 * carrier_bin - burst.middle <= strong.high
        and burst.energy < _MIRROR * strong.energy
        and likeness(burst.signature, strong.signature.conj()) > _ALIKE
        for strong in bursts
    )


def _moving_mean(values: Array, length: int) -> Array:
    """Centred, along the first axis, with zeros beyond the ends; `length` is odd."""
    sums = values.copy()
    for shift in range(1, length // 2 + 1):
        sums[shift:] += values[:-shift]
        sums[:-shift] += values[shift:]
    return sums / length


def _channels(levels: Array, signatures: Array, bands: Array) -> Iterator[slice]:
    """Grow a channel from each strongest free bin, for as long as the bins look alike."""
    is_free = np.ones(len(levels), bool)
    while is_free.any():
        peak = int(np.where(is_free, levels, 0).argmax())
        is_near = is_free & (bands == bands[peak])
        is_alike = np.abs(signatures @ signatures[peak].conj()) ** 2 > _ALIKE
        ends = []
        for step in -1, 1:
            end = b = peak
            while (
                0 <= (b := b + step) < len(levels)
                and is_near[b]
                and abs(b - end) <= 1 + _LONGEST_GAP_BINS
            ):
                end = b if is_alike[b] else end
            ends.append(end)
        is_free[ends[0] : ends[1] + 1] = False
        yield slice(ends[0], ends[1] + 1)


class _Channel:
    """Neighbouring bins with one signature. `cells` is (n_bins, n_antennas, n_frames), whitened."""

    def __init__(self, cells: Array, bins: Array, levels: Array, band: int) -> None:
        self.cells, self.bins, self.band = cells, bins, band
        # A Wiener filter's weights; bins far under the peak are its skirts, whatever the noise.
        weights = levels / (levels + max(1 / cells.shape[1], _SKIRT * levels.max()))
        self.weights = (weights / weights.sum()).astype(np.float32)
        self.n_independent = max(INDEPENDENT_SHARE / float(np.sum(self.weights**2)), 1.0)

    def spans(self, excess: Array, n_antennas: int) -> list[slice]:
        """The runs of frames with a signal, from each cell's excess power, (n_bins, n_frames)."""
        profile, deviation = self.weights @ excess, 1 / np.sqrt(n_antennas * self.n_independent)
        smooth = np.maximum(_moving_mean(profile, _BOX_FRAMES), 1e-9)
        level = np.sum(smooth**2) / np.sum(smooth)
        # Smooth until half of the signal's level lies four deviations from both it and the noise.
        length = int((8 * deviation / level) ** 2) // 2 * 2 + 3
        if length > len(profile) / 4:
            return [slice(0, len(profile))]
        on = np.flatnonzero(_moving_mean(profile, length) > 5 * deviation / np.sqrt(length))
        runs = np.split(on, np.flatnonzero(np.diff(on) > max(length, _LONGEST_GAP_FRAMES)) + 1)
        return [slice(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]

    def resolve(
        self, span: slice, level: float, most: int, find_bearings: FindBearings, number: int
    ) -> list[Burst]:
        """The sources in a run of frames, in which the whole band is at `level`."""
        cells = np.ascontiguousarray(self.cells[:, :, span])
        size, n_frames = cells.shape[1:]
        covariances = _covariances(cells, np.ones((len(cells), n_frames), np.float32))
        values, vectors = np.linalg.eigh(np.tensordot(self.weights, covariances, 1) / n_frames)
        values, vectors, n_snapshots = values[::-1], vectors.T[::-1], self.n_independent * n_frames
        # The Marchenko-Pastur edge with a margin. The noise may have risen, as when a gain is
        # switched, but by no more than the band has, nor than the least eigenvalue allows.
        edge = max((1 + (np.sqrt(size) + 1.5) / np.sqrt(n_snapshots)) ** 2, _LEAST_EIGENVALUE)
        least_share = max(1 - np.sqrt(size / n_snapshots), 1e-6) ** 2
        floor = max(1.0, min(level, values[-1] / least_share) if n_snapshots > size else level)
        rank = min(int(np.sum(values > max(edge * floor, _SECOND_SOURCE * values[0]))), most)
        if not rank:
            return []
        basis, weakest = vectors[:rank], values[rank - 1]
        noise_misfit = 3 * (size - rank) * weakest / (weakest - 1) ** 2 / n_snapshots
        bearings = find_bearings(basis, float(self.weights @ self.bins), noise_misfit)
        if not bearings:
            return []
        signatures = np.array([bearing.steering for bearing in bearings]) @ basis.conj().T @ basis
        signatures /= np.linalg.norm(signatures, axis=1, keepdims=True)
        bursts = []
        for bearing, signature, beam in zip(
            bearings, signatures, np.linalg.pinv(signatures.T), strict=True
        ):
            if np.abs(signature).max() ** 2 > _ONE_ANTENNA:
                continue
            noise_gain = float(np.sum(np.abs(beam) ** 2))
            excess = np.abs(beam.astype(np.complex64) @ cells) ** 2 / noise_gain - 1
            for own in self.spans(excess, 1) if rank > 1 else [slice(0, n_frames)]:
                spectrum = np.maximum(excess[:, own].sum(axis=1), 1e-9) * noise_gain
                first, last = _extent(np.maximum(self.weights @ excess[:, own], 1e-9))
                bursts.append(
                    Burst(
                        span.start + own.start + first,
                        span.start + own.start + last,
                        *self._band(spectrum),
                        float(INDEPENDENT_SHARE * spectrum.sum()),
                        signature,
                        bearing,
                        number,
                        self.band,
                    )
                )
        return bursts

    def _band(self, spectrum: Array) -> tuple[float, float, float]:
        below = np.concatenate([[0], np.cumsum(spectrum)]) / spectrum.sum()
        edges = np.append(self.bins - 0.5, self.bins[-1] + 0.5)
        low, high = np.interp([(1 - _OCCUPIED_SHARE) / 2, (1 + _OCCUPIED_SHARE) / 2], below, edges)
        return float(low), float(np.average(self.bins, weights=spectrum)), float(high)


def _extent(profile: Array) -> tuple[int, int]:
    """The first and last frames at a quarter of the mean power: smoothing has widened the run."""
    on = np.flatnonzero(profile >= profile.mean() / 4)
    return int(on[0]), int(on[-1])


def _without_leakage(bursts: list[Burst]) -> list[Burst]:
    """Give each burst's skirts, key clicks and fragments to it. Returns them in order of time."""
    kept: list[Burst] = []
    for burst in sorted(bursts, key=lambda burst: -burst.energy):
        for strong in kept:
            if burst.subspace == strong.subspace or not (
                burst.first <= strong.last + _BOX_FRAMES
                and strong.first <= burst.last + _BOX_FRAMES
            ):
                continue
            share, alike = burst.energy / strong.energy, likeness(burst.signature, strong.signature)
            # Keying on or off spreads about 1 / (bins away · frames long) of the energy this far.
            distance = max(burst.low - strong.high, strong.low - burst.high, 1.0)
            clicks = 1 / (distance * (strong.last - strong.first + 1))
            is_as_long = burst.last - burst.first < 2 * (strong.last - strong.first + _BOX_FRAMES)
            if (
                is_as_long
                and alike > _SAME
                and burst.band == strong.band
                and share > max(clicks, _SKIRT)
            ):
                strong.middle += (burst.middle - strong.middle) * share / (1 + share)
                strong.low, strong.high = min(strong.low, burst.low), max(strong.high, burst.high)
                strong.energy += burst.energy
                break
            # A faint fragment's signature is partly noise.
            is_like = alike > _ALIKE - 2 * len(burst.signature) / burst.energy
            if is_like and share < max(clicks, _SKIRT * (burst.band == strong.band)):
                break
        else:
            kept.append(burst)
    return sorted(kept, key=lambda burst: burst.first)
