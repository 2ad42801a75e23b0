"""Transmissions and their bearings from raw IQ samples."""

import copy
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from driftspan._types import Array
from driftspan.doa._arrays import SensorArray
from driftspan.doa._base import LIGHT_SPEED_M_S, Appended, DirectionModel
from driftspan.doa._bursts import Burst, Noise, find_bursts, measure_noise
from driftspan.doa._filterbank import FilterBank, as_matrices, learn_frames, sensor_samples
from driftspan.doa._manifold import Bearing, Manifold
from driftspan.doa._sources import Source, describe_path, turn_deg, weighted_quantiles
from driftspan.doa._transmissions import POINT, Emission, Register
from driftspan.errors import InputError, check_count, check_number
from driftspan.state import storable

_RESOLUTION_HZ = 2500.0  # A few bins for a narrow voice channel, and frames shorter than a packet.
_LEAST_BINS, _MOST_BINS, _BINS_WITHOUT_RATE = 32, 8192, 64
# Noise is measured in each block, which therefore needs many more frames than antennas.
_BLOCK_FRAMES, _FRAMES_PER_ANTENNA, _LEAST_FRAMES_PER_ANTENNA = 256, 16, 4
_CACHED_VALUES = 1 << 16  # So many samples are transformed at a time, to stay in the cache.
_MOST_BLOCK_VALUES = 100_000_000
_DC_BINS = [-1, 0, 1]  # A Hann window spreads a constant over these.


@storable("doa.RadioTracker")
class RadioTracker(DirectionModel[Appended[Source]]):
    """Find the transmissions in a wide band of IQ samples, each with its channel and bearing.

    DC offsets, unequal noise levels and the receiver's filter need no preparation.

    Parameters
    ----------
    array : SensorArray
    sample_rate_hz : float, optional
        Without it, times are in samples and frequencies in cycles per sample.
    n_sources : int, optional
        `sources` lists only this many, the strongest.
    max_sources : int, optional
        The most sources on one channel at once. Default: up to 6.
    carrier_hz, wave_speed_m_s : float
        The frequency in the middle of the band. They give the wavelength, for an array in metres.
    resolution_hz : float, optional
        The width of a bin, to a power of two. Default: 2,500. Narrower bins find weaker carriers,
        and wider ones shorter packets.
    elevation_deg : float, optional
        The sources' angle above the xy plane. By default it is estimated where it shows.
    compass : bool
        Give bearings clockwise from +y, in place of the array's own convention.

    Attributes
    ----------
    n_bins_ : the length of a frame. Frames overlap by half.
    """

    _takes_complex = True
    _other_kind_advice = "Expected complex IQ samples; for real waveforms use WidebandTracker."
    # The summary holds all of the state, exactly.
    _transient = ("_manifold", "_held", "_spectra", "_state", "_bank", "_noise")
    _summary_shapes: ClassVar[dict[str, str]] = {
        "unfinished_block": "n_held n_sensors",
        "antenna_noise": "n_sensors",
        "bin_noise": "n_bins",
    }
    _state: Register

    def __init__(
        self,
        array: SensorArray,
        sample_rate_hz: float | None = None,
        n_sources: int | None = None,
        *,
        max_sources: int | None = None,
        carrier_hz: float | None = None,
        resolution_hz: float | None = None,
        wave_speed_m_s: float = LIGHT_SPEED_M_S,
        elevation_deg: float | None = None,
        compass: bool = False,
    ) -> None:
        super().__init__(array, None, max_sources, wave_speed_m_s, compass)
        self.n_sources = None if n_sources is None else check_count("n_sources", n_sources)
        if sample_rate_hz is not None:
            check_number("sample_rate_hz", sample_rate_hz, 0, np.inf)
        if elevation_deg is not None:
            check_number("elevation_deg", elevation_deg, -90, 90)
        self.sample_rate_hz, self.carrier_hz = sample_rate_hz, carrier_hz
        self.resolution_hz, self.elevation_deg = resolution_hz, elevation_deg
        self._wavelength = self._carrier_wavelength(carrier_hz)
        self._manifold = Manifold(array, self._wavelength, elevation_deg)
        self.n_bins_ = self._choose_bins()
        n_frames = max(_BLOCK_FRAMES, _FRAMES_PER_ANTENNA * array.n_sensors)
        if n_frames * array.n_sensors * self.n_bins_ > _MOST_BLOCK_VALUES:
            raise InputError(
                f"{array.n_sensors} antennas in {self.n_bins_:,} frequency bins are too many. "
                "Choose a wider resolution."
            )
        self._held = np.empty((n_frames * self.n_bins_ // 2, array.n_sensors), np.complex64)
        self._spectra = np.empty((n_frames, array.n_sensors, self.n_bins_), np.complex64)
        self._noise: Noise | None = None
        self._begin(array.n_channels, np.dtype(np.complex64))
        self.new_recording()

    def track(self, X: Any) -> list[Source]:
        """Take the next samples, (n_samples, n_channels); give the transmissions that ended."""
        return list(self._feed(X))

    def new_recording(self) -> None:
        """Restart the clock, and forget the transmissions and the sources."""
        self._bank = FilterBank(self.n_bins_ // 2, self.array.n_sensors, np.complex64)
        self._state, self._n_held = Register(), 0

    def ongoing(self) -> list[Source]:
        """The transmissions that have begun and may go on, as far as they have been analysed."""
        return [self._source(each, True) for each in self._state.ongoing]

    def pending(self) -> list[Source]:
        """The transmissions that `track` has not given yet, as if the recording ended here."""
        return self._conclude()[0]

    def sources(self) -> list[Source]:
        """The distinct sources so far, strongest first, each with all of its transmissions."""
        return self._conclude()[1]

    @property
    def least_samples(self) -> int:
        """A shorter recording cannot show its noise, and gives nothing."""
        return (_LEAST_FRAMES_PER_ANTENNA * self.array.n_sensors + 1) * self._bank.hop

    def _signatures(self) -> Array:
        """The latest measured response to each of `sources`, (n_sources, n_sensors)."""
        twin, _ = self._finished()
        scales = 1 if twin._noise is None else np.sqrt(twin._noise.antennas)
        return np.array([source.signature * scales for source in twin._strongest()])

    def _bands(self) -> list[tuple[float, float]]:
        """The band of each of `sources`, in cycles per sample from the carrier."""
        return [(source.low, source.high) for source in self._finished()[0]._strongest()]

    def _responses(self, own_angles_deg: Array) -> Array:
        steering = self.array.steering(own_angles_deg, self._wavelength, self.elevation_deg or 0.0)
        return steering if self.array.gains is None else steering * self.array.gains

    def _working_dtype(self, dtype: np.dtype) -> np.dtype:
        return np.dtype(np.complex64)

    def _start(self, rows: Array) -> Register:
        return Register()

    def _new_output(
        self, n_rows: int, n_features: int, dtype: np.dtype, **context: Any
    ) -> Appended[Source]:
        return Appended()

    def _advance(self, X: Array, output: Appended[Source], learn: bool) -> None:
        X = sensor_samples(self.array, X)
        while len(X):
            count = min(len(X), len(self._held) - self._n_held)
            self._held[self._n_held : self._n_held + count], X = X[:count], X[count:]
            self._n_held += count
            if self._n_held == len(self._held):
                output += [self._source(each, False) for each in self._end_block(learn)]

    def _end_block(self, learn: bool) -> list[Emission]:
        """Analyse the held samples; returns the transmissions that have ended."""
        first, hop = self._bank.n_frames, self._bank.hop
        spectra, covariances, n_good = self._transform()
        if n_good >= _LEAST_FRAMES_PER_ANTENNA * self.array.n_sensors:
            is_full = n_good > len(self._spectra) / 2
            if self._noise is None or (learn and is_full):
                self._noise = measure_noise(
                    np.fft.fftshift(as_matrices(covariances), axes=0), n_good
                )
        if n_good and self._noise is not None:
            bursts = find_bursts(spectra, self._noise, self.max_sources, self._bearings)
            self._state.add([self._emission(burst, first) for burst in bursts], hop)
        return self._state.close(self._bank.n_frames * hop, hop)

    def _transform(self) -> tuple[Array, Array, int]:
        """The held samples' spectra without DC, their covariances, and how many are good."""
        size, samples, n_frames, n_good = self.array.n_sensors, self._held[: self._n_held], 0, 0
        covariances = np.zeros((size, size, self.n_bins_), np.complex64)
        step = self._bank.hop * max(_CACHED_VALUES // (size * self.n_bins_), 4)
        for start in range(0, len(samples), step):
            frames = self._bank.transform(samples[start : start + step])
            self._spectra[n_frames : n_frames + len(frames)] = frames
            n_good += learn_frames(covariances, frames, 1.0)
            n_frames += len(frames)
        spectra, self._n_held = self._spectra[:n_frames], 0
        is_good: Any = np.isfinite(spectra[:, :, 0]).all(axis=1) & spectra[:, :, 0].any(axis=1)
        # The frames at the edges of a dropout hold a step in DC, which would pass for a burst.
        for bad in np.flatnonzero(~is_good):
            is_good[max(bad - 2, 0) : bad + 3] = False
        spectra[~is_good] = 0
        if is_good.any():
            near_dc = spectra[:, :, _DC_BINS]
            near_dc[is_good] -= near_dc[is_good].mean(axis=0, dtype=complex).astype(np.complex64)
            spectra[:, :, _DC_BINS] = near_dc
            covariances[:, :, _DC_BINS] = np.triu(
                np.einsum("fib,fjb->bij", near_dc, near_dc.conj())
            ).transpose(1, 2, 0)
        return spectra, covariances, n_good

    def _bearings(self, basis: Array, middle_bin: float, noise_misfit: float) -> list[Bearing]:
        # Uncalibrated, a receiver is taken to amplify the signal and its noise alike.
        gains = np.ones(self.array.n_sensors)
        if self.array.gains is not None and self._noise is not None:
            gains = self.array.gains / np.sqrt(self._noise.antennas)
        scale = 1.0
        if self.carrier_hz and self.sample_rate_hz:
            scale += (middle_bin / self.n_bins_ - 0.5) * self.sample_rate_hz / self.carrier_hz
        return self._manifold.bearings(basis, gains, scale, noise_misfit)

    def _emission(self, burst: Burst, first_frame: int) -> Emission:
        # A frame's middle is one hop after its start, and it stands for half a hop on each side.
        start, end = (
            first_frame + np.array([burst.first + 0.5, burst.last + 1.5])
        ) * self._bank.hop
        low, middle, high = np.array([burst.low, burst.middle, burst.high]) / self.n_bins_ - 0.5
        bearing, energy = burst.bearing, burst.energy
        point = (
            (start + end) / 2,
            energy,
            bearing.angle_deg,
            bearing.elevation_deg,
            bearing.echo_deg,
        )
        return Emission(
            id=burst.subspace,
            start=float(start),
            end=float(end),
            low=float(low),
            middle=float(middle),
            high=float(high),
            energy=energy,
            duration=float(end - start),
            fit=bearing.fit,
            signature=burst.signature,
            signature_energy=energy,
            path=np.array([point], POINT),
        )

    def _finished(self) -> tuple["RadioTracker", list[Emission]]:
        """A copy that has been told that the recording ends here, and its last transmissions."""
        twin = self._shallow_copy()
        twin._state, twin._bank = copy.deepcopy((self._state, self._bank))
        ended = twin._end_block(not self._frozen)
        return twin, ended + twin._state.close(np.inf, twin._bank.hop)

    def _strongest(self) -> list[Emission]:
        return sorted(self._state.sources, key=lambda source: -source.energy)[: self.n_sources]

    def _conclude(self) -> tuple[list[Source], list[Source]]:
        twin, last = self._finished()
        # Weak signals are followed with gaps of a few frames.
        open_from = (twin._bank.n_frames - _BLOCK_FRAMES // 32) * twin._bank.hop
        transmissions, sources = (
            [self._source(each, each.end >= open_from) for each in emissions]
            for emissions in (sorted(last, key=lambda each: each.id), twin._strongest())
        )
        return transmissions, sources

    def _source(self, emission: Emission, is_open: bool) -> Source:
        rate, path = self.sample_rate_hz or 1.0, np.sort(emission.path, order="time")
        angles = self._reported(path["angle_deg"])
        width = emission.high - emission.low
        noise = self.array.n_sensors * width * emission.duration
        course = describe_path(path["time"] / rate, angles, path["energy"], self._is_signed)
        # A short burst has no path to scatter, but is still no surer than the Cramér-Rao bound.
        ahead, here = self.array.advances(path["angle_deg"][-1] + np.array([1.0, 0.0]))
        slope = 2 * np.pi * np.std(ahead - here) / self._wavelength
        bound = min(1 / np.sqrt(2 * emission.energy * slope**2 + 1e-300), 180)
        course["spread_deg"] = max(course["spread_deg"], float(bound))
        return Source(
            id=emission.id,
            start=emission.start / rate,
            end=emission.end / rate,
            is_open=is_open,
            strength_db=float(10 * np.log10(emission.energy / noise)),
            model_fit=emission.fit,
            elevation_deg=_usual(path["elevation_deg"], path["energy"]),
            frequency_hz=emission.middle * rate
            + ((self.carrier_hz or 0) if self.sample_rate_hz else 0),
            width_hz=width * rate,
            echo_deg=float(self._reported(np.array(_usual(path["echo_deg"], path["energy"])))),
            source_id=emission.source,
            **course,
        )

    def _choose_bins(self) -> int:
        if self.sample_rate_hz is None:
            if self.resolution_hz is not None:
                raise InputError("A resolution in Hz needs the sample rate.")
            return _BINS_WITHOUT_RATE
        rate = self.sample_rate_hz
        if self.resolution_hz is None:
            n_bins = np.clip(rate / _RESOLUTION_HZ, _LEAST_BINS, _MOST_BINS)
        else:
            n_bins = rate / check_number(
                "resolution_hz", self.resolution_hz, rate / 2**20, rate / 16, "[]"
            )
        return int(2 ** round(np.log2(n_bins)))

    def _summary(self) -> dict[str, Any]:
        register, noise = self._state, self._noise
        return {
            "n_samples_done": self._bank.n_frames * self._bank.hop,
            "unfinished_block": np.vstack([self._bank.pending.T, self._held[: self._n_held]]),
            "antenna_noise": noise.antennas if noise else None,
            "bin_noise": noise.bins if noise else None,
            "transmissions": [_as_entry(each) for each in register.ongoing],
            "sources": [_as_entry(each) for each in register.sources],
            "n_transmissions": register.n_transmissions,
            "n_sources": register.n_sources,
        }

    def _rebuild(self, summary: dict[str, Any]) -> None:
        ongoing, sources = (
            [_from_entry(e) for e in summary[k]] for k in ("transmissions", "sources")
        )
        self._state = Register(ongoing, sources, summary["n_transmissions"], summary["n_sources"])
        if summary["bin_noise"] is not None and len(summary["bin_noise"]) == self.n_bins_:
            self._noise = Noise(summary["antenna_noise"], summary["bin_noise"])
        hop, samples = self._bank.hop, summary["unfinished_block"]
        self._bank.n_frames = summary["n_samples_done"] // hop
        n_overlapping = hop if self._bank.n_frames else 0
        self._bank.pending, held = samples[:n_overlapping].T.copy(), samples[n_overlapping:]
        self._n_held = min(len(held), len(self._held) - 1)
        self._held[: self._n_held] = held[: self._n_held]


def _usual(angles_deg: Array, weights: Array) -> float:
    """The median of some angles, if those that are known have most of the weight."""
    known = ~np.isnan(angles_deg)
    if weights[known].sum() <= weights.sum() / 2:
        return np.nan
    first = angles_deg[known][0]
    return float(
        first + weighted_quantiles(turn_deg(angles_deg[known] - first), weights[known], 0.5)
    )


def _as_entry(emission: Emission) -> dict[str, Any]:
    return vars(emission) | {"path": emission.path.view(float).reshape(len(emission.path), -1)}


def _from_entry(entry: dict[str, Any]) -> Emission:
    return replace(Emission(**entry), path=np.ascontiguousarray(entry["path"]).view(POINT)[:, 0])
