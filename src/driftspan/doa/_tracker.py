"""Directions of narrowband sources from complex snapshots."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import gammaincinv

from driftspan._matrices import polar, random_basis
from driftspan._types import Array
from driftspan.doa import _step, _tracks
from driftspan.doa._arrays import SensorArray
from driftspan.doa._base import LIGHT_SPEED_M_S, MAX_SOURCES, DirectionModel
from driftspan.doa._filterbank import sensor_samples
from driftspan.doa._independence import oversampling
from driftspan.doa._manifold import Manifold
from driftspan.doa._readout import UNEVEN_LINE_SCALE, null_spectrum, scan_places, to_degrees
from driftspan.doa._result import Directions
from driftspan.doa._sources import (
    ENTRY,
    LOG_SHAPES,
    N_ENTRIES,
    Source,
    describe_log,
    join_returns,
    joined,
    read_log,
    restore_log,
)
from driftspan.errors import InputError, check_choice, check_count, check_number
from driftspan.state import storable

if TYPE_CHECKING:
    from driftspan.trackers import Tracker

_SPARE_RANK = 2
_GOOD_FIT = 0.97
# A source is heard for this share of the recording, and of the time of the longest.
_LEAST_PRESENCE, _LEAST_RELATIVE_PRESENCE = 0.03, 0.1
_NO_BASES = np.empty((0, 0, 0), complex)


@storable("doa.DirectionTracker")
class DirectionTracker(DirectionModel[Directions]):
    """Follow the directions of narrowband sources, and ignore intermittent interferers.

    Parameters
    ----------
    array : SensorArray
    n_sources : int, optional
        Under the number of sensors. By default it is estimated, and may be zero.
    max_sources : int, optional
        The most sources and interferers at once, if the number is estimated. Default: up to 6.
    half_life : float
        The independent snapshots after which one counts half. Longer is steadier and slower.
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
    >>> from driftspan.doa import make_crossing
    >>> scene = make_crossing()
    >>> result = DirectionTracker(scene.array, n_sources=2).track(scene.snapshots)
    >>> result.angles_deg.shape
    (1010, 2)
    """

    _takes_complex = True
    _other_kind_advice = (
        "Expected complex snapshots; got real values, which cannot tell left from right. "
        "For sound use WidebandTracker."
    )
    _transient = ("_options", "_scratch", "_row")
    _summary_shapes: ClassVar[dict[str, str]] = (
        _tracks.TRACK_SHAPES
        | LOG_SHAPES
        | {
            "covariance": "size size",
            "components": "rank size",
        }
    )
    _state: _step.State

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
        self._subspace_tracker = copy.deepcopy(self.tracker)
        self.method = check_choice("method", method, ("auto", "esprit", "music"))
        self.smoothing = smoothing
        self.reject_interferers = bool(reject_interferers)
        self.carrier_hz = carrier_hz
        self.elevation_deg = check_number("elevation_deg", elevation_deg, -90, 90)
        self._wavelength = self._carrier_wavelength(carrier_hz)
        self._line_scale = self._choose_line_scale()
        self._options = self._new_options()
        self._begin(array.n_channels, np.dtype(complex))
        self._scratch = _step.new_scratch(self._options, self._state)
        # Allocating it would be a sixth of `update`'s time.
        self._row = _step.new_output(1, self.n_columns)

    def track(self, Z: Any) -> Directions:
        """Learn each complex snapshot of Z, (n_snapshots, n_channels), and give the directions."""
        return self._feed(Z)

    def update(self, z: Any) -> Directions:
        """The same for one snapshot, of shape (n_channels,)."""
        result: Directions = self._feed_row(z)
        return result

    def new_recording(self) -> None:
        """Restart the count of snapshots and `sources`. The tracks stay."""
        state = self._state
        state.log[:], state.tracks["id"], state.running["n_rows"] = 0, 0, 0
        if not self._frozen:
            state.running["stride"], state.running["n_latest"] = 1, 0

    def sources(self) -> list[Source]:
        """The lasting sources of the whole recording, strongest first. Times count snapshots."""
        running = self._state.running[0]
        open_from = running["n_rows"] - self._options.memory * running["stride"]
        logged = read_log(self._state.log, self._angles, self._is_signed, 1, open_from)
        near_deg = 90 * self._options.beamwidth / (2 * np.pi * self._line_scale or 1)
        sources = join_returns(logged, near_deg)
        longest = max((source.weight for source in sources), default=0)
        least = max(_LEAST_PRESENCE * running["n_rows"], _LEAST_RELATIVE_PRESENCE * longest)
        lasting = [source for source in sources if source.weight > least][: self.n_sources]
        return self._as_echo(lasting or sources) or sorted(
            lasting, key=lambda source: -source.strength_db
        )

    @property
    def oversampling_(self) -> int:
        """One snapshot in this many is independent, and is learnt. The others are only judged."""
        return int(self._state.running["stride"][0])

    def _as_echo(self, sources: list[Source]) -> list[Source]:
        """One source with an echo, if that explains the only signal, which no direction does."""
        state = self._state
        if not sources or self.smoothing or state.running["rank"][0] != 1:
            return []
        if any(source.model_fit > _GOOD_FIT for source in sources):
            return []
        manifold = Manifold(self.array, self._wavelength, self.elevation_deg)
        found = manifold.bearings(state.basis[:1], np.ones(self.array.n_sensors), 1.0, 0.0)
        if not found or np.isnan(found[0].echo_deg):
            return []
        angle, echo = self._reported(np.array([found[0].angle_deg, found[0].echo_deg])).tolist()
        # The tracks have followed a blend of the two, so only their times hold.
        unknown: dict[str, Any] = dict.fromkeys(("spread_deg", "strength_db"), np.nan)
        source = replace(joined(sources), is_moving=False, model_fit=found[0].fit, **unknown)
        return [replace(source, azimuth_deg=angle, echo_deg=echo)]

    @property
    def components_(self) -> Array:
        """The sources' subspace without the interferers, (n_sources, n_sensors of a subarray)."""
        state = self._state
        basis = state.basis[: state.running["rank"].item()]
        matches = state.tracks["match"][state.tracks["column"] >= 0]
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

    def _new_output(
        self, n_rows: int, n_features: int, dtype: np.dtype, **context: Any
    ) -> Directions:
        return Directions(*_step.new_output(n_rows, self.n_columns))

    def _advance(self, X: Array, output: Directions, learn: bool) -> None:
        places = np.empty_like(output.angles_deg)
        self._run(
            X, _step.Output(places, output.strength_db, output.rejected, output.model_fit), learn
        )
        output.angles_deg[:] = self._angles(places)

    def _advance_row(self, x: Array, learn: bool, **context: Any) -> Directions:
        places, strength_db, rejected, model_fit = out = self._row
        self._run(x[None], out, learn)
        return Directions(self._angles(places[0]), strength_db[0].copy(), rejected[0], model_fit[0])

    def _run(self, block: Array, out: _step.Output, learn: bool) -> None:
        block = sensor_samples(self.array, block)
        if self.array.gains is not None:
            with np.errstate(invalid="ignore"):
                block = block / self.array.gains
        if self._subspace_tracker is not None and learn:
            self._run_tracker(self._subspace_tracker, block, out)
            return
        while done := _step.run(
            self._options, self._state, self._scratch, block, _NO_BASES, learn, out
        ):
            self._check_oversampling()
            block, out = block[done:], _step.Output(*(part[done:] for part in out))

    def _check_oversampling(self) -> None:
        state, running = self._state, self._state.running[0]
        count = int(running["n_latest"])
        latest = state.latest[
            np.arange(max(count - len(state.latest), 0), count) % len(state.latest)
        ]
        if (factor := oversampling(latest)) > 1:
            running["stride"], running["n_latest"] = np.ceil(running["stride"] * factor), 0
            if not self.n_sources:  # What was counted so far may be correlated noise.
                state.tracks[:] = _tracks.new_tracks(len(state.tracks))

    def _run_tracker(self, tracker: "Tracker", block: Array, out: _step.Output) -> None:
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
        _step.run(self._options, self._state, self._scratch, block, bases, True, out)
        out.rejected[rejected] = True

    def _summary(self) -> dict[str, Any]:
        state, running = self._state, self._state.running[0]
        weight = float(running["weights"])
        return (
            _tracks.describe_tracks(state.tracks, self._own_angles)
            | describe_log(state.log, self._own_angles)
            | {
                "n_steps": int(running["n_rows"]),
                "oversampling": self.oversampling_,
                "covariance": state.covariance.conj() / (weight or 1),
                "weight": weight,
                "n_snapshots": weight**2 / float(running["squared_weights"] or 1),
                "components": state.basis[: running["rank"]],
                "noise_power": float(np.exp(running["log_noise"])),
                "usual_energy": float(np.exp(running["log_energy"])),
                "usual_off_share": float(np.exp(running["log_off_share"])),
                "tracker": self._subspace_tracker,
            }
        )

    def _rebuild(self, summary: dict[str, Any]) -> None:
        state, running = self._state, self._state.running[0]
        if self.tracker is not None and repr(summary["tracker"]) == repr(self.tracker):
            self._subspace_tracker = summary["tracker"]
        running["n_rows"], running["stride"] = summary["n_steps"], max(summary["oversampling"], 1)
        running["n_learnt"] = self.n_samples_seen_ // running["stride"]
        restore_log(state.log, summary, self._places)
        running["log_noise"] = np.log(summary["noise_power"])
        running["log_energy"] = np.log(summary["usual_energy"])
        running["log_off_share"] = np.log(summary["usual_off_share"])
        if self.n_samples_seen_ and summary["covariance"].shape == state.covariance.shape:
            self._rebuild_subspace(summary)
        _tracks.restore_tracks(state.tracks, summary, self._places, self.n_columns)
        matches = state.tracks["match"]
        matches[matches >= len(state.steering)] = -1
        found = self._steering(self._own_angles(state.tracks["smoothed"][matches >= 0]))
        state.steering[: len(found)], running["n_found"] = found, len(found)

    def _rebuild_subspace(self, summary: dict[str, Any]) -> None:
        state, running = self._state, self._state.running[0]
        state.covariance[:] = summary["weight"] * summary["covariance"].conj()
        running["weights"] = summary["weight"]
        running["squared_weights"] = summary["weight"] ** 2 / (summary["n_snapshots"] or 1)
        components = summary["components"][: len(state.basis)]
        off = np.eye(len(state.covariance)) - components.T @ components.conj()
        spare = np.linalg.eigh(off @ summary["covariance"] @ off + off)[1].T[::-1]
        state.basis[:] = np.vstack([components, spare])[: len(state.basis)]
        running["rank"] = len(components)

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

    def _start(self, rows: Array) -> _step.State:
        size = self._subarray_size()
        rank = self._rank(size)
        running = np.zeros(1, _step.RUNNING)
        running["stride"] = 1
        return _step.State(
            running=running,
            covariance=np.zeros((size, size), complex),
            basis=random_basis(np.random.default_rng(0), rank, size, np.dtype(complex)),
            steering=np.zeros((rank, self.array.n_sensors), complex),
            tracks=_tracks.new_tracks(rank + (self.n_sources or rank) + 1),
            log=np.zeros(N_ENTRIES, ENTRY),
            latest=np.zeros((_step.N_LATEST, min(self.array.n_sensors, rank + 2)), complex),
        )

    def _new_options(self) -> _step.Options:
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
        forgetting = 0.5 ** (1 / self.half_life)
        n_free = array.n_sensors - np.arange(rank + 1)
        return _step.Options(
            forgetting=forgetting,
            memory=1 / (1 - forgetting),
            beamwidth=float(beamwidth),
            n_sources=self.n_sources or 0,
            is_robust=self.reject_interferers,
            is_line=array.is_line,
            phases=phases * (2 * np.pi / self._wavelength),
            grid=grid,
            usual_residuals=gammaincinv(n_free, _step.NOISE_QUANTILE),
            extreme_residuals=gammaincinv(n_free, _step.REJECTION_QUANTILE),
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
