"""Directions of narrowband sources from complex snapshots."""

import copy
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import gammaincinv

from driftspan._matrices import polar, random_basis
from driftspan._rows import Rows, one_row
from driftspan._types import Array
from driftspan.doa import _step, _tracks
from driftspan.doa._arrays import SensorArray
from driftspan.doa._base import MAX_SOURCES, AliasingWarning, DirectionModel
from driftspan.doa._readout import UNEVEN_LINE_SCALE, null_spectrum, scan_places, to_degrees
from driftspan.doa._result import Directions
from driftspan.errors import InputError, check_choice, check_count, check_number
from driftspan.state import storable

if TYPE_CHECKING:
    from driftspan.trackers import Tracker

LIGHT_SPEED_M_S = 299_792_458.0
_SPARE_RANK = 2
_NO_BASES = np.empty((0, 0, 0), complex)


@storable("doa.DirectionTracker")
class DirectionTracker(DirectionModel):
    """Follow the directions of narrowband sources, and ignore intermittent interferers.

    Parameters
    ----------
    array : SensorArray
    n_sources : int, optional
        Under the number of sensors. By default it is estimated, and may be zero.
    max_sources : int, optional
        The most sources and interferers at once, if the number is estimated. Default: up to 6.
    half_life : float
        The number of snapshots after which one counts half. Longer is steadier and slower.
    tracker : Tracker, optional
        A complex tracker that does not centre, to supply the subspace in place of the built-in
        one. It is copied, and its own options decide the memory and what is rejected.
    method : {"auto", "esprit", "music"}
        "auto" is ESPRIT on an evenly spaced line, and MUSIC otherwise.
    smoothing : bool or int
        Forward-backward spatial smoothing for coherent sources such as echoes, on an evenly
        spaced line. An int is the number of subarrays.
    reject_interferers : bool
        With False, loud snapshots count for more and a source may come in bursts.
    carrier_hz, wave_speed_m_s : float
        They give the wavelength, for an array in metres.
    elevation_deg : float
        The sources' angle above the xy plane. A line ignores it.
    compass : bool
        Give bearings clockwise from +y, in place of the array's own convention.

    Examples
    --------
    >>> scene = make_crossing()
    >>> result = DirectionTracker(scene.array, n_sources=2).track(scene.snapshots)
    >>> result.angles_deg.shape
    (1010, 2)
    """

    def __init__(
        self,
        array: SensorArray,
        n_sources: int | None = None,
        *,
        max_sources: int | None = None,
        half_life: float = 14.0,
        tracker: "Tracker | None" = None,
        method: str = "auto",
        smoothing: bool | int = False,
        reject_interferers: bool = True,
        carrier_hz: float | None = None,
        wave_speed_m_s: float = LIGHT_SPEED_M_S,
        elevation_deg: float = 0.0,
        compass: bool = False,
    ) -> None:
        super().__init__(array, n_sources, max_sources, wave_speed_m_s, compass)
        self.half_life = check_number("half_life", half_life, 2, 1e9, "[]")
        self.tracker = _checked_copy(tracker, array, self.n_sources)
        self.method = check_choice("method", method, ("auto", "esprit", "music"))
        self.smoothing = smoothing
        self.reject_interferers = bool(reject_interferers)
        self.carrier_hz = carrier_hz
        self.elevation_deg = check_number("elevation_deg", elevation_deg, -90, 90)
        self._wavelength = array.wavelength(
            None
            if carrier_hz is None
            else wave_speed_m_s / check_number("carrier_hz", carrier_hz, 0, np.inf)
        )
        self._line_scale = self._choose_line_scale()
        self._state = self._new_state()
        if (gap := array.smallest_gap / self._wavelength) > 0.505:
            warnings.warn(
                f"The nearest sensors are {gap:.2f} wavelengths apart. Above 0.5, different "
                "directions can look alike.",
                AliasingWarning,
                stacklevel=2,
            )

    def track(self, Z: Any) -> Directions:
        """Learn each complex snapshot of Z, (n_snapshots, n_channels), and give the directions."""
        rows = Rows(Z)
        self.array.check_channels(rows.n_features)
        if rows.dtype.kind != "c":
            raise InputError(
                "Expected complex snapshots; got real values, which cannot tell left from right. "
                "For sound use WidebandTracker."
            )
        out = np.empty((rows.n_rows, 2 * self.n_columns + 2))
        for span, block in rows.blocks(np.dtype(complex)):
            self._run(block, out[span])
        return self._result(out)

    def update(self, z: Any) -> Directions:
        """The same for one snapshot, of shape (n_channels,)."""
        is_plain = type(z) is np.ndarray and z.ndim == 1 and z.dtype.kind == "c"
        if not is_plain:
            return self.track(one_row(z))[0]
        self.array.check_channels(len(z))
        out = np.empty((1, 2 * self.n_columns + 2))
        self._run(z.astype(complex)[None], out)
        return self._result(out[0])

    @property
    def components_(self) -> Array:
        """The sources' subspace without the interferers, (n_sources, n_sensors of a subarray)."""
        state = self._state
        basis = state.basis[: int(state.running[_step.RANK])]
        matches = state.tracks[state.tracks[:, _tracks.COLUMN] >= 0, _tracks.MATCH].astype(int)
        steering = state.steering[matches[matches >= 0], : basis.shape[1]]
        return polar(steering @ basis.conj().T @ basis) if len(steering) else basis[:0]

    def spectrum(self, angles_deg: Any = None) -> tuple[Array, Array]:
        """The angles (by default, all) and the MUSIC spectrum of `components_` at them.

        These angles follow the array's own convention, whatever `compass` says.
        """
        angles = self.array.scan_deg() if angles_deg is None else np.asarray(angles_deg, float)
        basis = self.components_
        return angles, null_spectrum(basis, self._steering(angles)[..., : basis.shape[1]])

    @property
    def n_columns(self) -> int:
        """The number of columns in the results."""
        return self.n_sources or len(self._state.basis)

    def _run(self, block: Array, out: Array) -> None:
        if self.array.channels is not None:
            block = block.take(self.array.channels, axis=1)
        if self.array.gains is not None:
            with np.errstate(invalid="ignore"):
                block = block / self.array.gains
        learn = not self._frozen
        if self.tracker is None or not learn:
            _step.run(self._state, block, _NO_BASES, learn, out)
        else:
            self._run_tracker(self.tracker, block, out)
        self.n_samples_seen_ += learn * len(block)

    def _run_tracker(self, tracker: "Tracker", block: Array, out: Array) -> None:
        bases = np.zeros((len(block), *self._state.basis.shape), complex)
        rejected = np.zeros(len(block), bool)
        for row in np.flatnonzero(np.isfinite(block).all(axis=1)):
            result = tracker.update(block[row])
            if result.ready:
                components = tracker.components_[: bases.shape[1]]
                bases[row, : len(components)] = components
                rejected[row] = result.sparse.all()
        # Not every tracker takes missing cells, so a snapshot that has one is passed over.
        block = np.where(np.isnan(block).any(axis=1, keepdims=True), 0, block)
        _step.run(self._state, block, bases, True, out)
        out[rejected, _step.REJECTED] = True

    def _steering(self, angles_deg: Array) -> Array:
        elevation = 0.0 if self.array.is_line else self.elevation_deg
        return self.array.steering(angles_deg, self._wavelength, elevation)

    @property
    def _uses_esprit(self) -> bool:
        return self.array.spacing is not None and self.method != "music"

    def _choose_line_scale(self) -> float:
        spacing = self.array.spacing
        if spacing is None and (self.method == "esprit" or self.smoothing):
            raise InputError(
                f"{'Smoothing' if self.smoothing else 'ESPRIT'} needs evenly spaced sensors on a "
                "line, listed in order, and this array is not one."
            )
        if spacing is not None and self._uses_esprit:
            return spacing / self._wavelength
        return UNEVEN_LINE_SCALE if self.array.is_line else 0.0

    def _subarray_size(self) -> int:
        n_sensors, needed = self.array.n_sensors, (self.n_sources or 1) + 1
        if not self.smoothing:
            return n_sensors
        if self.tracker is not None:
            raise InputError("Smoothing works with the built-in tracker only; leave out tracker=.")
        if self.smoothing is True:
            n_subarrays = max(2, min(n_sensors // 3 + 1, n_sensors - needed + 1))
        else:
            n_subarrays = check_count("smoothing", self.smoothing, 2)
        if n_sensors - n_subarrays + 1 < needed:
            raise InputError(
                f"Smoothing {needed - 1} sources over {n_subarrays} subarrays needs "
                f"{needed + n_subarrays - 1} sensors; the array has {n_sensors}."
            )
        return n_sensors - n_subarrays + 1

    def _rank(self, size: int) -> int:
        rank = self.max_sources
        if self.n_sources:
            rank = self.n_sources + _SPARE_RANK * self.reject_interferers
        if self.tracker is not None and self.tracker.n_components:
            rank = self.tracker.n_components
        return min(rank, size - 1)

    def _new_state(self) -> _step.State:
        array, size = self.array, self._subarray_size()
        rank, aperture = self._rank(size), array.aperture / self._wavelength
        beamwidth = min((self._line_scale or 1 / (2 * np.pi)) / (aperture + 0.5), 0.25)
        grid = np.empty((2, size, 0))
        if not self._uses_esprit:
            if aperture * size > 50_000:
                raise InputError(
                    f"The array is {aperture:,.0f} wavelengths wide, too wide to scan. "
                    "Check the unit of its positions, and the carrier."
                )
            n_beams = (2 * self._line_scale or 1) / beamwidth
            places = scan_places(array.is_line, 8 * int(max(16, 2 * n_beams)))
            steering = self._steering(to_degrees(places, self._line_scale))[:, :size].T
            grid = np.ascontiguousarray([steering.real, steering.imag])
        if array.is_line:
            phases = array.advances([90, 0, 0]) * [[1], [0], [0]]
        else:
            east, north, west = array.advances([0, 90, 180], self.elevation_deg)
            up = (east + west) / 2
            phases = np.array([east - up, north - up, up])
        keep = 0.5 ** (1 / self.half_life)
        settings = [keep, 1 / (1 - keep), beamwidth, self.n_sources or 0]
        return _step.State(
            settings=np.array([*settings, self.reject_interferers, array.is_line], float),
            running=np.zeros(8),
            covariance=np.zeros((size, size), complex),
            basis=random_basis(np.random.default_rng(0), rank, size, np.dtype(complex)),
            steering=np.zeros((rank, array.n_sensors), complex),
            tracks=_tracks.new_tracks(rank + (self.n_sources or rank) + 1),
            phases=phases * (2 * np.pi / self._wavelength),
            grid=grid,
            noise_quantiles=gammaincinv(
                array.n_sensors - np.arange(rank + 1)[:, None], [0.25, 0.9999]
            ),
        )


def _checked_copy(tracker: Any, array: SensorArray, n_sources: int | None) -> "Tracker | None":
    if tracker is None:
        return None
    if not getattr(tracker, "_takes_complex", False):
        raise InputError(
            f"tracker must take complex data, as RobustTracker(center=False) does; got {tracker!r}."
        )
    if getattr(tracker, "center", False):
        raise InputError("Centring would remove a source of constant phase. Pass center=False.")
    if tracker.n_components is not None:
        rank = array.check_sources("n_components", tracker.n_components)
        if not (n_sources or 1) <= rank <= MAX_SOURCES:
            raise InputError(
                f"The tracker has rank {rank}; it needs from {n_sources or 1}, the number of "
                f"sources, to {MAX_SOURCES}."
            )
    copied: Tracker = copy.deepcopy(tracker)
    return copied
