"""Directions of wideband sources, such as talkers, from real waveforms."""

import warnings
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from driftspan._types import Array
from driftspan.doa import _votes
from driftspan.doa._arrays import SensorArray
from driftspan.doa._base import AliasingWarning, DirectionModel
from driftspan.doa._readout import UNEVEN_LINE_SCALE, scan_places, to_degrees
from driftspan.doa._result import Directions
from driftspan.doa._search import LINE_REACH, N_CELLS, Search, plan_search
from driftspan.doa._step import Output
from driftspan.doa._tracks import TRACK_SHAPES, describe_tracks, new_tracks, restore_tracks
from driftspan.errors import InputError, check_number
from driftspan.state import storable

SOUND_SPEED_M_S = 343.0
_SPEECH_HZ = (300.0, 8000.0)
_MOST_COVARIANCE_VALUES = 20_000_000


class _Frames(list[Directions]):
    """A call's results. Frames do not line up with rows, so every block appends to the one list."""

    def __getitem__(self, rows: Any) -> Any:
        return self


@storable("doa.WidebandTracker")
class WidebandTracker(DirectionModel[_Frames]):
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

    _other_kind_advice = "Expected real waveforms; for complex snapshots use DirectionTracker."
    _transient = ("_planned",)
    _growing = ("_pending",)
    _summary_shapes: ClassVar[dict[str, str]] = TRACK_SHAPES | {
        "unfinished_frame": "n_pending n_sensors",
        "frequencies_hz": "n_bins",
        "noise_powers": "n_bins",
        "recent_votes": "3 n_cells",
        "overall_votes": "3 n_cells",
    }
    _state: _votes.Pool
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
        self._begin(array.n_channels, np.dtype(float))
        self._search()
        self.new_recording()

    def track(self, X: Any) -> Directions:
        """Take the next samples, (n_samples, n_channels); give a row for each finished frame."""
        parts = [vars(part).values() for part in self._feed(X)]
        return Directions(*map(np.concatenate, zip(*parts, strict=True)))

    def new_recording(self) -> None:
        """Restart the clock and `overall_deg`, and drop an unfinished frame. The tracks stay."""
        self._pending = np.empty((self.array.n_sensors, 0))
        self._n_frames = 0
        self._state.total[:] = 0

    def overall_deg(self) -> Array:
        """The sources' directions over the whole recording, strongest first."""
        places, heights = np.zeros((2, self.n_columns + 1))
        is_known = self.n_sources is not None
        count = _votes.find_sources(self._state.total, self._search(), is_known, places, heights)
        return self._angles(places[: min(count, self.n_columns)])

    def spectrum(self, *, overall: bool = False) -> tuple[Array, Array]:
        """Angles in the array's own convention, and the recent or overall votes for each."""
        places = scan_places(self.array.is_line, N_CELLS)
        real = np.abs(places) <= (self._line_scale or 1)
        votes = self._state.total if overall else self._state.recent
        return to_degrees(places[real], self._line_scale), votes[_votes.WEIGHT, real]

    @property
    def n_columns(self) -> int:
        """The number of columns in the results."""
        return self.n_sources or self.max_sources

    @property
    def _frequencies_hz(self) -> Array:
        return np.arange(*self._bins) * self.sample_rate_hz / (2 * self.hop_)

    def _new_output(self, n_rows: int, n_features: int, dtype: np.dtype, **context: Any) -> _Frames:
        return _Frames([] if n_rows else [Directions(*self._new_rows(0), np.empty(0))])

    def _advance(self, X: Array, output: _Frames, learn: bool) -> None:
        spectra = self._transform(X)
        out = self._new_rows(len(spectra))
        _votes.run(self._state, self._search(), spectra, learn, out)
        times_s = (self._n_frames + 1 + np.arange(len(spectra))) * self.hop_ / self.sample_rate_hz
        self._n_frames += len(spectra)
        output.append(
            Directions(
                self._angles(out.places), out.strength_db, out.rejected, out.model_fit, times_s
            )
        )

    def _new_rows(self, n_rows: int) -> Output:
        shape = n_rows, self.n_columns
        return Output(np.empty(shape), np.empty(shape), np.empty(n_rows, bool), np.empty(n_rows))

    def _summary(self) -> dict[str, Any]:
        pool = self._state
        return describe_tracks(pool.tracks, self._own_angles) | {
            "time_s": self._n_frames * self.hop_ / self.sample_rate_hz,
            "unfinished_frame": self._pending.T,
            "frequencies_hz": self._frequencies_hz,
            "noise_powers": pool.floors / self.array.n_sensors,
            "recent_votes": pool.recent,
            "overall_votes": pool.total,
        }

    def _rebuild(self, summary: dict[str, Any]) -> None:
        pool = self._state
        self._n_frames = round(summary["time_s"] * self.sample_rate_hz / self.hop_)
        self._pending = summary["unfinished_frame"].T.copy()
        pool.floors[:] = self.array.n_sensors * np.interp(
            self._frequencies_hz, summary["frequencies_hz"], summary["noise_powers"]
        )
        pool.recent[:], pool.total[:] = summary["recent_votes"], summary["overall_votes"]
        pool.unaliased[:] = pool.recent[_votes.WEIGHT]
        restore_tracks(pool.tracks, summary, self._places, self.n_columns)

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
            return np.empty((0, *self._state.covariances.shape[:2]), complex)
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

    def _start(self, rows: Array) -> _votes.Pool:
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
