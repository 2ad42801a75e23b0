"""Directions of wideband sources, such as talkers, from real waveforms."""

import warnings
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from driftspan._rows import Rows
from driftspan._types import Array
from driftspan.doa import _votes
from driftspan.doa._arrays import SensorArray
from driftspan.doa._base import AliasingWarning, DirectionModel
from driftspan.doa._readout import UNEVEN_LINE_SCALE, scan_places, to_degrees
from driftspan.doa._result import Directions
from driftspan.doa._search import LINE_REACH, N_CELLS, Search, plan_search
from driftspan.doa._tracks import new_tracks
from driftspan.errors import InputError, check_number
from driftspan.state import storable

SOUND_SPEED_M_S = 343.0
_SPEECH_HZ = (300.0, 8000.0)
_MOST_COVARIANCE_VALUES = 20_000_000


@storable("doa.WidebandTracker")
class WidebandTracker(DirectionModel):
    """Follow the directions of sounds, with a rank-1 tracker in each frequency bin.

    Parameters
    ----------
    array : SensorArray
        In metres.
    sample_rate_hz : float
    n_sources : int, optional
        Under the number of sensors. By default it is estimated, and may be zero.
    max_sources : int, optional
        The most sources at once, if the number is estimated. Default: up to 6.
    band_hz : (low, high), optional
        By default from 300 Hz to twice the array's aliasing limit, and 8 kHz at most. Bins over
        the limit count only where the lower ones agree. Asking for a band over it warns.
    half_life_s : float
        The time after which a vote counts half. Longer is steadier and slower.
    frame_s : float
        The length of a frame. Frames overlap by half.
    wave_speed_m_s : float
    compass : bool
        Give bearings clockwise from +y, in place of the array's own convention.

    Attributes
    ----------
    band_hz_ : the band in use.
    aliasing_limit_hz_ : where the nearest sensors are half a wavelength apart.
    hop_ : the number of samples from one frame to the next.
    """

    _transient = ("_planned",)
    _planned: Search | None = None

    def __init__(
        self,
        array: SensorArray,
        sample_rate_hz: float,
        n_sources: int | None = None,
        *,
        max_sources: int | None = None,
        band_hz: tuple[float, float] | None = None,
        half_life_s: float = 0.5,
        frame_s: float = 0.032,
        wave_speed_m_s: float = SOUND_SPEED_M_S,
        compass: bool = False,
    ) -> None:
        super().__init__(array, n_sources, max_sources, wave_speed_m_s, compass)
        if not array.in_metres:
            raise InputError("Sound has no single wavelength: give the array in metres.")
        self.sample_rate_hz = rate = check_number("sample_rate_hz", sample_rate_hz, 0, np.inf)
        self.frame_s = check_number("frame_s", frame_s, 16 / rate, 2**20 / rate, "[]")
        self.half_life_s = check_number("half_life_s", half_life_s, 2 * frame_s, 1e6, "[]")
        self.aliasing_limit_hz_ = self.wave_speed_m_s / (2 * array.smallest_gap)
        self.band_hz = None if band_hz is None else self._checked_band(band_hz)
        self.band_hz_ = self.band_hz or self._default_band()
        self.hop_: int = fft.next_fast_len(round(frame_s * rate / 2), real=True)
        self._line_scale = UNEVEN_LINE_SCALE / LINE_REACH * array.is_line
        self._window = np.sin(np.pi * np.arange(2 * self.hop_) / (2 * self.hop_)) ** 2
        # With this scale a bin's squared magnitude is its share of the waveform's mean square.
        self._window /= np.sqrt(self.hop_ * np.sum(self._window**2))
        self._bins = self._choose_bins()
        self._pool = self._new_pool()
        self._search()
        self.new_recording()

    def track(self, X: Any) -> Directions:
        """Take the next samples, (n_samples, n_channels); give a row for each finished frame."""
        rows = Rows(X)
        self.array.check_channels(rows.n_features)
        if rows.dtype.kind == "c":
            raise InputError("Expected real waveforms; for complex snapshots use DirectionTracker.")
        n_frames = max((self._pending.shape[1] + rows.n_rows) // self.hop_ - 1, 0)
        out, done = np.empty((n_frames, 2 * self.n_columns + 2)), 0
        for _, block in rows.blocks(rows.dtype):
            spectra = self._transform(block)
            part = out[done : done + len(spectra)]
            _votes.run(self._pool, self._search(), spectra, not self._frozen, part)
            done += len(spectra)
        times_s = (self._n_frames + 1 + np.arange(n_frames)) * self.hop_ / self.sample_rate_hz
        self._n_frames += n_frames
        self.n_samples_seen_ += rows.n_rows * (not self._frozen)
        return self._result(out, times_s)

    def new_recording(self) -> None:
        """Restart the clock and `overall_deg`, and drop an unfinished frame. The tracks stay."""
        self._pending = np.empty((self.array.n_sensors, 0))
        self._n_frames = 0
        self._pool.total[:] = 0

    def overall_deg(self) -> Array:
        """The sources' directions over the whole recording, strongest first."""
        places, heights = np.zeros((2, self.n_columns + 1))
        is_known = self.n_sources is not None
        count = _votes.find_sources(self._pool.total, self._search(), is_known, places, heights)
        return self._angles(places[: min(count, self.n_columns)])

    def spectrum(self, *, overall: bool = False) -> tuple[Array, Array]:
        """Angles in the array's own convention, and the recent or overall votes for each."""
        places = scan_places(self.array.is_line, N_CELLS)
        real = np.abs(places) <= (self._line_scale or 1)
        votes = self._pool.total if overall else self._pool.recent
        return to_degrees(places[real], self._line_scale), votes[_votes.WEIGHT, real]

    @property
    def n_columns(self) -> int:
        """The number of columns in the results."""
        return self.n_sources or self.max_sources

    @property
    def _frequencies_hz(self) -> Array:
        return np.arange(*self._bins) * self.sample_rate_hz / (2 * self.hop_)

    def _search(self) -> Search:
        if self._planned is None:
            wavenumbers = 2 * np.pi * self._frequencies_hz / self.wave_speed_m_s
            self._planned = plan_search(self.array, wavenumbers)
        return self._planned

    def _transform(self, block: Array) -> Array:
        """The spectra, (n_frames, n_bins, n_sensors), of the frames that this block completes."""
        if self.array.channels is not None:
            block = block[:, self.array.channels]
        samples = np.empty((block.shape[1], self._pending.shape[1] + len(block)))
        np.concatenate([self._pending, block.T], axis=1, out=samples)
        n_frames = max(samples.shape[1] // self.hop_ - 1, 0)
        self._pending = samples[:, n_frames * self.hop_ :].copy()
        if not n_frames:
            return np.empty((0, *self._pool.covariances.shape[:2]), complex)
        frames = sliding_window_view(samples, 2 * self.hop_, axis=1)[:, :: self.hop_]
        with np.errstate(invalid="ignore"):
            spectra = fft.rfft(frames * self._window)[:, :, slice(*self._bins)].transpose(1, 2, 0)
            if self.array.gains is not None:
                spectra = spectra / self.array.gains
        return np.ascontiguousarray(spectra)

    def _checked_band(self, band_hz: Any) -> tuple[float, float]:
        if np.shape(band_hz) != (2,):
            raise InputError(f"band_hz must be a pair (low, high); got {band_hz!r}.")
        nyquist = self.sample_rate_hz / 2
        low = check_number("The bottom of the band", band_hz[0], 0, nyquist, "[)")
        high = check_number("The top of the band", band_hz[1], low, nyquist, "(]")
        if high > self.aliasing_limit_hz_:
            warnings.warn(
                f"The band reaches {high:,.0f} Hz, over this array's spatial aliasing limit of "
                f"{self.aliasing_limit_hz_:,.0f} Hz. A sound with nothing under the limit has "
                "no single direction.",
                AliasingWarning,
                stacklevel=3,
            )
        return low, high

    def _default_band(self) -> tuple[float, float]:
        high = min(_SPEECH_HZ[1], 2 * self.aliasing_limit_hz_, 0.4875 * self.sample_rate_hz)
        return min(_SPEECH_HZ[0], high / 8), high

    def _choose_bins(self) -> tuple[int, int]:
        width_hz = self.sample_rate_hz / (2 * self.hop_)
        low, high = self.band_hz_
        first, stop = max(int(np.ceil(low / width_hz)), 2), min(int(high / width_hz) + 1, self.hop_)
        if stop <= first:
            raise InputError(
                f"The band from {low:.4g} to {high:.4g} Hz holds no frequency bin. Check that the "
                f"array, {self.array.aperture:.3g} m wide, is in metres; or lengthen the frames."
            )
        if (stop - first) * self.array.n_sensors**2 > _MOST_COVARIANCE_VALUES:
            raise InputError(
                f"{self.array.n_sensors} sensors in {stop - first:,} frequency bins are too many. "
                "Narrow the band, or shorten the frames."
            )
        return first, stop

    def _new_pool(self) -> _votes.Pool:
        frequencies, n_sensors = self._frequencies_hz, self.array.n_sensors
        keep = 0.5 ** (self.hop_ / self.sample_rate_hz / self.half_life_s)
        n_unaliased = np.sum(frequencies <= self.aliasing_limit_hz_)
        return _votes.Pool(
            settings=np.array([keep, self.n_sources or 0, n_unaliased]),
            running=np.zeros(4),
            covariances=np.zeros((len(frequencies), n_sensors, n_sensors), complex),
            floors=np.zeros(len(frequencies)),
            unaliased=np.zeros(N_CELLS),
            present=np.zeros((3, N_CELLS)),
            recent=np.zeros((3, N_CELLS)),
            total=np.zeros((3, N_CELLS)),
            tracks=new_tracks(2 * self.n_columns + 2),
        )
