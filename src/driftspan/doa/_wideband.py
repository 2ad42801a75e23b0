"""Directions of wideband sources, such as talkers, from real waveforms."""

import warnings
from typing import Any, ClassVar

import numpy as np
from scipy import fft

from driftspan._types import Array
from driftspan.doa import _talkers, _votes
from driftspan.doa._arrays import SensorArray
from driftspan.doa._base import AliasingWarning, Appended, DirectionModel
from driftspan.doa._filterbank import FilterBank, sensor_samples
from driftspan.doa._motion import MOTION, resume_motion
from driftspan.doa._overall import overall_sources
from driftspan.doa._result import Directions
from driftspan.doa._search import LINE_SCALE, N_CELLS, plan_search
from driftspan.doa._sources import (
    ENTRY,
    LOG_SHAPES,
    N_ENTRIES,
    Source,
    describe_log,
    read_log,
    restore_log,
)
from driftspan.doa._step import new_output
from driftspan.doa._tracks import TRACK_SHAPES, describe_tracks, new_tracks, restore_tracks
from driftspan.errors import InputError, check_number
from driftspan.state import storable

SOUND_SPEED_M_S = 343.0
_SPEECH_HZ = (300.0, 8000.0)
# A frame suits speech, but lasts at least this many samples and crossings of the array.
_SPEECH_FRAME_S, _FRAME_SAMPLES, _FRAME_CROSSINGS = 0.032, 32, 10
_HALF_LIFE_FRAMES = 0.5 / _SPEECH_FRAME_S
_OPEN_HALF_LIVES = 6  # A source that has been silent for longer has ended.
# An audio recording of which the array can use so little has its positions in the wrong unit.
_AUDIO_RATE_HZ, _LEAST_AUDIO_BAND_HZ = 8000, 100
_HISTOGRAMS = ("recent", "overall")
_MOST_COVARIANCE_VALUES = 20_000_000


@storable("doa.WidebandTracker")
class WidebandTracker(DirectionModel[Appended[Directions]]):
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
    half_life_s : float, optional
        The time after which a vote counts half. Longer is steadier, and slower to follow a turn.
        Default: 0.5, or longer in step with the frame.
    frame_s : float, optional
        The length of a frame; frames overlap by half. Default: 0.032, or longer for an array
        over a metre wide.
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
    _transient = ("_options", "_search", "_scratch")
    _summary_shapes: ClassVar[dict[str, str]] = (
        TRACK_SHAPES
        | LOG_SHAPES
        | {f"{when}_{what}": "n_cells" for when in _HISTOGRAMS for what in _votes.Histogram._fields}
        | {
            "unfinished_frame": "n_pending n_sensors",
            "frequencies_hz": "n_bins",
            "noise_powers": "n_bins",
            "elevation_votes": "n_cells n_elevations",
        }
    )
    _state: _talkers.State

    def __init__(
        self,
        array: SensorArray,
        sample_rate_hz: float,
        n_sources: int | None = None,
        *,
        max_sources: int | None = None,
        band_hz: tuple[float, float] | None = None,
        half_life_s: float | None = None,
        frame_s: float | None = None,
        wave_speed_m_s: float = SOUND_SPEED_M_S,
        compass: bool = False,
    ) -> None:
        super().__init__(array, n_sources, max_sources, wave_speed_m_s, compass)
        if not array.in_metres:
            raise InputError("Sound has no single wavelength: give the array in metres.")
        self.sample_rate_hz = rate = check_number("sample_rate_hz", sample_rate_hz, 0, np.inf)
        if frame_s is None:
            crossing_s = array.aperture / self.wave_speed_m_s
            frame_s = max(_SPEECH_FRAME_S, _FRAME_SAMPLES / rate, _FRAME_CROSSINGS * crossing_s)
        if half_life_s is None:
            half_life_s = _HALF_LIFE_FRAMES * frame_s
        self.frame_s = check_number("frame_s", frame_s, 16 / rate, 2**20 / rate, "[]")
        self.half_life_s = check_number("half_life_s", half_life_s, 2 * frame_s, 1e6, "[]")
        self.aliasing_limit_hz_ = self.wave_speed_m_s / (2 * array.smallest_gap)
        self.band_hz = None if band_hz is None else self._checked_band(band_hz)
        self.band_hz_ = self.band_hz or self._default_band()
        self.hop_: int = fft.next_fast_len(round(frame_s * rate / 2), real=True)
        self._line_scale = LINE_SCALE * array.is_line
        self._bins = self._choose_bins()
        self._search = plan_search(array, 2 * np.pi * self._frequencies_hz / self.wave_speed_m_s)
        forgetting = 0.5 ** (self._step_s / self.half_life_s)
        bells = _bell(_votes.PEAK_CELLS), _bell(_votes.BROAD_CELLS)
        self._options = _talkers.Options(
            forgetting, 1 / (1 - forgetting), self.n_sources or 0, *bells
        )
        self._scratch = self._new_scratch()
        self._begin(array.n_channels, np.dtype(float))
        self.new_recording()

    def track(self, X: Any) -> Directions:
        """Take the next samples, (n_samples, n_channels); give a row for each finished frame."""
        parts = [vars(part).values() for part in self._feed(X)]
        return Directions(*map(np.concatenate, zip(*parts, strict=True)))

    def new_recording(self) -> None:
        """Restart the clock and `sources`, and drop an unfinished frame. The tracks stay."""
        self._bank = FilterBank(self.hop_, self.array.n_sensors, float)
        for sums in (
            *self._state.overall,
            self._state.elevations,
            self._state.activity,
            self._state.log,
        ):
            sums[:] = 0
        self._state.tracks["id"] = 0

    def sources(self) -> list[Source]:
        """The sources of the whole recording, strongest first. One that moves is one source."""
        now, log = self._bank.n_frames, self._state.log
        open_from = now - _OPEN_HALF_LIVES * self.half_life_s / self._step_s
        logged = read_log(log, self._angles, self._is_signed, self._step_s, open_from)
        unlogged = Source(
            id=int(log["id"].max()) + 1,
            start=0.0,
            end=now * self._step_s,
            is_open=True,
            azimuth_deg=np.nan,
            spread_deg=np.nan,
            is_moving=False,
            path=np.empty((0, 3)),
            strength_db=np.nan,
            model_fit=np.nan,
            weight=0,
        )
        return overall_sources(
            self._state, self._search, logged, self._angles, self.n_sources, unlogged
        )

    def spectrum(self, *, overall: bool = False) -> tuple[Array, Array]:
        """Angles in the array's own convention, and the recent or overall votes for each."""
        cells = np.arange(N_CELLS)
        if self.array.is_line:
            cells = np.arange(-(last := round(LINE_SCALE * N_CELLS)), last + 1)
        votes = self._state.overall if overall else self._state.recent
        return self._own_angles(cells / N_CELLS), votes.weights[cells]

    @property
    def n_columns(self) -> int:
        """The number of columns in the results."""
        return self.n_sources or self.max_sources

    @property
    def _frequencies_hz(self) -> Array:
        return np.arange(*self._bins) * self.sample_rate_hz / (2 * self.hop_)

    def _new_output(
        self, n_rows: int, n_features: int, dtype: np.dtype, **context: Any
    ) -> Appended[Directions]:
        return Appended([] if n_rows else [Directions(*new_output(0, self.n_columns), np.empty(0))])

    @property
    def _step_s(self) -> float:
        return self.hop_ / self.sample_rate_hz

    def _advance(self, X: Array, output: Appended[Directions], learn: bool) -> None:
        first = self._bank.n_frames + 1  # A frame's middle is that many hops from the start.
        spectra = self._bank.transform(sensor_samples(self.array, X))[:, :, slice(*self._bins)]
        if self.array.gains is not None:
            with np.errstate(invalid="ignore"):
                spectra = spectra / self.array.gains[:, None]
        out, spectra = new_output(len(spectra), self.n_columns), np.ascontiguousarray(spectra)
        _talkers.run(
            self._options, self._search, self._state, self._scratch, spectra, first, learn, out
        )
        times_s = (first + np.arange(len(spectra))) * self.hop_ / self.sample_rate_hz
        output.append(Directions(self._angles(out.places), *out[1:], times_s))

    def _summary(self) -> dict[str, Any]:
        state = self._state
        votes = {
            f"{when}_{what}": values
            for when in _HISTOGRAMS
            for what, values in getattr(state, when)._asdict().items()
        }
        return {
            **describe_tracks(state.tracks, self._own_angles),
            **describe_log(state.log, self._own_angles),
            **votes,
            "elevation_votes": state.elevations,
            "step_s": self._step_s,
            "n_steps": self._bank.n_frames,
            "unfinished_frame": self._bank.pending.T,
            "frequencies_hz": self._frequencies_hz,
            "noise_powers": state.bins["floor"]
            * (1 - _votes.BIN_FORGETTING)
            / self.array.n_sensors,
        }

    def _rebuild(self, summary: dict[str, Any]) -> None:
        state, steps = self._state, summary["step_s"] / self._step_s
        self._bank.n_frames = round(summary["n_steps"] * steps)
        self._bank.pending = summary["unfinished_frame"].T.copy()
        powers = np.interp(self._frequencies_hz, summary["frequencies_hz"], summary["noise_powers"])
        state.bins["floor"] = powers * self.array.n_sensors / (1 - _votes.BIN_FORGETTING)
        for when in _HISTOGRAMS:
            for what, values in getattr(state, when)._asdict().items():
                values[:] = summary[f"{when}_{what}"]
        state.support[:] = state.recent.support
        if summary.get("elevation_votes") is not None:
            state.elevations[:] = summary["elevation_votes"]
        summary["path_steps"] = summary["path_steps"] * steps
        summary["path_ends"] = np.rint(summary["path_ends"] * steps)
        restore_log(state.log, summary, self._places)
        restore_tracks(state.tracks, summary, self._places, self.n_columns)
        for track, motion in zip(state.tracks, state.motions.view(np.recarray), strict=True):
            resume_motion(motion, track["smoothed"], track["velocity"], self._options.memory)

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
        if high < _LEAST_AUDIO_BAND_HZ and self.sample_rate_hz >= _AUDIO_RATE_HZ:
            raise InputError(
                f"An array {self.array.aperture:.3g} m wide can use sound under {high:.3g} Hz "
                "only. Check that its positions are in metres, or give the band."
            )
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

    def _start(self, rows: Array) -> _talkers.State:
        n_sensors, n_bins, n_tracks = (
            self.array.n_sensors,
            len(self._frequencies_hz),
            2 * self.n_columns + 4,
        )
        return _talkers.State(
            running=np.zeros(1, _talkers.RUNNING),
            covariances=np.zeros((n_sensors, n_sensors, n_bins), complex),
            bins=np.zeros(n_bins, _votes.BIN),
            support=np.zeros(N_CELLS),
            present=_votes.new_histogram(),
            recent=_votes.new_histogram(),
            overall=_votes.new_histogram(),
            elevations=np.zeros((N_CELLS, _votes.N_ELEVATIONS)),
            activity=np.zeros((_talkers.N_SECTORS + 1, _talkers.N_SECTORS + 1)),
            tracks=new_tracks(n_tracks),
            motions=np.zeros(n_tracks, MOTION),
            log=np.zeros(N_ENTRIES, ENTRY),
        )

    def _new_scratch(self) -> _talkers.Scratch:
        n_bins, n_peaks = len(self._frequencies_hz), self.n_columns + 3
        ballot = _votes.Ballot(
            votes=_votes.new_histogram(),
            elevations=np.empty(n_bins, np.int64),
            cells=np.empty(n_bins, np.int64),
            weights=np.empty(n_bins),
            prior=np.empty(N_CELLS),
            phasors=np.empty(self.array.n_sensors, complex),
            image=np.empty(self.array.n_sensors, complex),
            direction=np.empty(3),
            scan=np.empty((2, np.diff(self._search.starts).max()), np.float32),
        )
        return _talkers.Scratch(
            ballot,
            _votes.new_histogram(),
            np.empty(_talkers.N_SECTORS + 1),
            np.empty(n_peaks),
            np.empty(n_peaks),
        )


def _bell(width_cells: float) -> Array:
    reach = int(3.5 * width_cells)
    return np.exp(-0.5 * (np.arange(-reach, reach + 1) / width_cells) ** 2)
