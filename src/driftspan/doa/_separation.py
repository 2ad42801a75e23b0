"""Each source's own signal, by beamforming."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from scipy import fft

from driftspan._rows import Rows
from driftspan._types import Array
from driftspan.doa._filterbank import FilterBank, sensor_samples
from driftspan.doa._radio import RadioTracker
from driftspan.doa._sources import Source
from driftspan.doa._tracker import DirectionTracker
from driftspan.doa._wideband import WidebandTracker

AnyTracker = DirectionTracker | RadioTracker | WidebandTracker

# Sound: frames this many times the tracker's hold a room's early echoes, so a talker has rank 1.
_FRAME_FACTOR = 4
# The frames that share one beamformer; fewer if a source moves.
_STILL_FRAMES, _MOVING_FRAMES = 160, 32
_EM_ROUNDS, _NOISE_PRIOR, _DIFFUSE_SHARE = 6, 0.1, 0.2
_LOADING = 1e-5
_SNAPSHOTS_PER_BEAM = 16
_BEAM_LOADING = 1e-3  # It bounds the noise gain where two directions meet.
_CHANNEL_MARGIN_BINS = 3


def separate(tracker: AnyTracker, X: Any) -> list[Array]:
    """The signal of each of `tracker.sources()` in X, the recording that it has just tracked.

    Each is as the first sensor would have heard it alone. Radio signals are tuned to their channel,
    at the lower sample rates that `channel_plan` gives.
    """
    rows = Rows(X)
    tracker.array.check_channels(rows.n_features)
    pieces = list(separate_blocks(tracker, (block for _, block in rows.blocks(rows.dtype))))
    return [np.concatenate(signal) for signal in zip(*pieces, strict=True)]


def separate_blocks(tracker: AnyTracker, blocks: Iterable[Array]) -> Iterator[list[Array]]:
    """`separate` for a recording in blocks, in bounded memory. Yields each signal's next piece."""
    if not (sources := tracker.sources()):
        return
    samples = (
        np.where(np.isfinite(b), b, 0) for b in (sensor_samples(tracker.array, b) for b in blocks)
    )
    if isinstance(tracker, RadioTracker):
        yield from _radio(tracker, sources, samples)
    elif isinstance(tracker, WidebandTracker):
        yield from _sound(tracker, sources, samples)
    else:
        yield from _snapshots(tracker, sources, samples)


def channel_plan(tracker: RadioTracker) -> list[tuple[float, float]]:
    """The middle frequency and the sample rate of each separated signal."""
    rate, n_bins = tracker.sample_rate_hz or 1.0, tracker.n_bins_
    carrier = (tracker.carrier_hz or 0.0) if tracker.sample_rate_hz else 0.0
    channels = (_channel(tracker, band) for band in tracker._bands())
    return [(carrier + middle * rate / n_bins, width * rate / n_bins) for middle, width in channels]


def _channel(tracker: RadioTracker, band: tuple[float, float]) -> tuple[int, int]:
    """An even middle bin, which keeps the phase continuous from frame to frame, and a width."""
    low, high = np.array(band) * tracker.n_bins_
    width = 2 ** int(np.ceil(np.log2(high - low + 4 * _CHANNEL_MARGIN_BINS)))
    return 2 * round((low + high) / 4), min(width, tracker.n_bins_)


def _directions_deg(tracker: AnyTracker, sources: list[Source], times: Array) -> Array:
    """In the array's own convention, (n_times, n_sources)."""
    paths = [
        np.interp(times, s.path[:, 0], np.unwrap(s.path[:, 1], period=360))
        if s.is_moving
        else np.full(len(times), s.azimuth_deg)
        for s in sources
    ]
    return tracker._unreported(np.column_stack(paths))


def _beams(signatures: Array) -> Array:
    """Rows that pass one signature (..., n_sources, n_sensors) each, and null the others."""
    unit = signatures / np.linalg.norm(signatures, axis=-1, keepdims=True)
    gram = unit.conj() @ unit.swapaxes(-1, -2) + _BEAM_LOADING * np.eye(unit.shape[-2])
    return np.asarray(np.linalg.solve(gram, unit.conj()) * unit[..., :1])


def _snapshots(
    tracker: DirectionTracker, sources: list[Source], blocks: Iterable[Array]
) -> Iterator[list[Array]]:
    first, gains = 0, 1 if tracker.array.gains is None else tracker.array.gains
    for block in blocks:
        numbers = (first + np.arange(len(block))) // _SNAPSHOTS_PER_BEAM
        times = (np.arange(numbers[0], numbers[-1] + 1) + 0.5) * _SNAPSHOTS_PER_BEAM
        beams = _beams(tracker._steering(_directions_deg(tracker, sources, times)) * gains)
        yield list(np.einsum("tkj,tj->kt", beams[numbers - numbers[0]], block).astype(np.complex64))
        first += len(block)


def _radio(
    tracker: RadioTracker, sources: list[Source], blocks: Iterable[Array]
) -> Iterator[list[Array]]:
    """Null the other sources of a source's channel, and tune it down in the frequency domain."""
    n_bins, signatures, bands = tracker.n_bins_, tracker._signatures(), tracker._bands()
    channels = [_channel(tracker, band) for band in bands]
    outputs = [_OverlapAdd(width // 2) for _, width in channels]
    margin, rate = _CHANNEL_MARGIN_BINS / n_bins, tracker.sample_rate_hz or 1.0
    for spectra, first, n_samples in _spectra(
        blocks, n_bins // 2, signatures.shape[1], np.complex64, 256
    ):
        if moving := [k for k, source in enumerate(sources) if source.is_moving]:
            time = np.array([(first + len(spectra) / 2) * n_bins / 2 / rate])
            angles = _directions_deg(tracker, sources, time)[0, moving]
            signatures[moving] = tracker._responses(angles)
        pieces = []
        for k, ((low, high), (middle, width)) in enumerate(zip(bands, channels, strict=True)):
            rivals = [
                j
                for j, (a, b) in enumerate(bands)
                if j != k and a < high + margin and low - margin < b
            ]
            beam = _beams(signatures[[k, *rivals[: signatures.shape[1] - 2]]])[0]
            bins = middle + np.fft.fftfreq(width, 1 / width).astype(int)
            is_inside = (low - margin <= bins / n_bins) & (bins / n_bins <= high + margin)
            frames = fft.ifft(beam @ spectra[:, :, bins % n_bins] * is_inside) * (width / n_bins)
            pieces.append(outputs[k].add(frames, n_samples * width // n_bins).astype(np.complex64))
        yield pieces


def _sound(
    tracker: WidebandTracker, sources: list[Source], blocks: Iterable[Array]
) -> Iterator[list[Array]]:
    """Learn each talker's subspace in each bin, echoes and all, and steer an MVDR beam on it."""
    array, hop, rate = tracker.array, _FRAME_FACTOR * tracker.hop_, tracker.sample_rate_hz
    length = _STILL_FRAMES
    if any(source.is_moving for source in sources):
        hop, length = 2 * tracker.hop_, _MOVING_FRAMES
    wavenumbers = 2 * np.pi * np.fft.rfftfreq(2 * hop, 1 / rate) / tracker.wave_speed_m_s
    elevations = np.nan_to_num([source.elevation_deg for source in sources])
    outputs = [_OverlapAdd(hop) for _ in sources]
    for spectra, first, n_samples in _spectra(blocks, hop, array.n_sensors, float, length):
        angles = _directions_deg(
            tracker, sources, np.array([(first + len(spectra) / 2) * hop / rate])
        )[0]
        steering = np.exp(1j * wavenumbers[:, None] * array.advances(angles, elevations)[:, None])
        cells = spectra.transpose(2, 1, 0) / (1 if array.gains is None else array.gains[:, None])
        frames = fft.irfft(_talkers(cells, steering).transpose(0, 2, 1))
        yield [out.add(own, n_samples) for out, own in zip(outputs, frames, strict=True)]


def _talkers(cells: Array, steering: Array) -> Array:
    """From (n_bins, n_sensors, n_frames) to (n_sources, n_bins, n_frames).

    The cells' directions are a mixture of complex angular central Gaussians, one for each talker
    and one for noise. The plane waves `steering`, (n_sources, n_bins, n_sensors), start the fit,
    and shares that all bins of a frame have in common keep each talker in its place.
    """
    size = cells.shape[1]
    eye, unit = np.eye(size), cells / np.linalg.norm(cells, axis=1, keepdims=True).clip(1e-300)
    unit_rows = unit.conj().transpose(0, 2, 1)
    waves = steering[..., None] * steering[..., None, :].conj() + _DIFFUSE_SHARE * eye
    shapes = np.concatenate([waves, np.broadcast_to(eye, (1, *waves.shape[1:]))])
    priors: Any = np.array([*[1.0] * len(steering), _NOISE_PRIOR])[:, None, None]
    for _ in range(_EM_ROUNDS):
        distances = (unit.conj() * (np.linalg.inv(shapes) @ unit)).real.sum(axis=2).clip(1e-12)
        scores = np.log(priors) - np.linalg.slogdet(shapes)[1][..., None] - size * np.log(distances)
        masks = np.exp(scores - scores.max(axis=0))
        masks /= masks.sum(axis=0)
        priors = masks.mean(axis=1, keepdims=True) + 1e-3
        # The plane wave counts as one frame, so that a silent talker keeps its direction.
        learnt = size * (unit * (masks / distances)[:, :, None]) @ unit_rows
        learnt[:-1] += waves
        shapes = (
            learnt / np.einsum("kbii->kb", learnt).real.clip(1e-300)[..., None, None] * size
            + _LOADING * eye
        )
    covariances = (cells * masks[:, :, None]) @ cells.conj().transpose(0, 2, 1)
    total = covariances.sum(axis=0)
    loading = _LOADING * np.einsum("bii->b", total).real[:, None, None] + 1e-300
    # Souden's form needs no steering vector: w = N⁻¹ S e₁ / trace(N⁻¹ S).
    ratios = np.linalg.solve(total - covariances[:-1] + loading * eye, covariances[:-1])
    beams = ratios[..., 0] / (1 + np.einsum("kbii->kb", ratios).real)[..., None]
    return np.asarray((beams.conj()[:, :, None] @ cells)[:, :, 0])


def _spectra(
    blocks: Iterable[Array], hop: int, n_sensors: int, dtype: type, length: int
) -> Iterator[tuple[Array, int, int]]:
    """Runs of `length` frames or more, each with its first frame's number and the samples so far.

    Zeros at both ends give every sample two frames, whose windows add up to 1.
    """
    bank, n_samples, first = FilterBank(hop, n_sensors, dtype), -3 * hop, 0
    bank.window /= bank.window.max()
    zeros = np.zeros((hop, n_sensors))
    held: list[Array] = []
    for block in chain([zeros], blocks, [zeros, zeros]):
        held.append(bank.transform(block))
        n_samples += len(block)
        while bank.n_frames - first >= 2 * length:
            frames = np.concatenate(held)
            yield frames[:length], first, n_samples + 3 * hop
            held, first = [frames[length:]], first + length
    yield np.concatenate(held), first, n_samples


class _OverlapAdd:
    def __init__(self, hop: int) -> None:
        self._hop, self._tail, self._n_done = hop, np.zeros(hop), -hop

    def add(self, frames: Array, n_samples: int) -> Array:
        """The samples that these frames complete, up to `n_samples` in all."""
        tails = np.vstack([self._tail, frames[:, self._hop :]])
        samples, self._tail = (frames[:, : self._hop] + tails[:-1]).ravel(), tails[-1]
        first, self._n_done = self._n_done, self._n_done + len(samples)
        return np.asarray(samples[max(-first, 0) : n_samples - first])
