"""The fusion centre."""

from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from driftspan._rows import Rows
from driftspan._types import Array
from driftspan.errors import InputError, check_number
from driftspan.model import StreamModel
from driftspan.spectrum import _layout as layout
from driftspan.spectrum._receivers import MEMORY, SUSPECT, fit_geometry
from driftspan.spectrum._step import MOST_UNCERTAINTY_DB, step_slots
from driftspan.state import storable

_IDLE_RING = 64
_MOST_RECEIVERS = 10_000


@dataclass(frozen=True)
class FusionResult:
    """What the reports say, per slot; scalars after `update`.

    Attributes
    ----------
    power_db : (n_slots,)
        The transmitter's power at the reference distance. NaN when the band is idle, and when
        the geometry cannot separate the power from an unknown path-loss exponent.
    power_uncertainty_db : (n_slots,)
        One standard deviation. It is given even when it is the reason for withholding the power.
    path_loss_exponent : (n_slots,)
        As given, or as fitted; NaN if it cannot be.
    busy, decided : (n_slots,) of bool
        Without a noise floor or two honest reports nothing is decided, and the band counts as busy.
    score : (n_slots,)
        The reports' excess over the noise floor, in standard errors.
    forged : (n_slots, n_receivers) of bool
    """

    power_db: Array
    power_uncertainty_db: Array
    path_loss_exponent: Array
    busy: Array
    decided: Array
    score: Array
    forged: Array

    def __getitem__(self, slots: Any) -> "FusionResult":
        return FusionResult(*(getattr(self, field.name)[slots] for field in fields(self)))


@dataclass(frozen=True)
class _Slots:
    """What the caller says of each slot, and room for its results."""

    idle: Array
    known_db: Array
    numbers: Array
    forged: Array

    def __getitem__(self, slots: Any) -> "_Slots":
        return _Slots(*(part[slots] for part in vars(self).values()))

    def result(self) -> FusionResult:
        power, uncertainty, exponent, busy, decided, score = self.numbers.T
        return FusionResult(power, uncertainty, exponent, busy > 0, decided > 0, score, self.forged)


@storable("spectrum.FusionCenter")
class FusionCenter(StreamModel["_Slots"]):
    """Fuse receivers' power reports into a transmitter's power, and busy or idle.

    A report is `power + 10 · exponent · log10(reference distance / distance)` in dB, plus that
    receiver's own shadowing, plus a noise floor that adds in linear power. Under half of a slot's
    reports may be forged. There is no warm-up.

    Parameters
    ----------
    distances_m : array of shape (n_receivers,)
        From the transmitter; 3 to 10,000 receivers.
    reference_distance_m : float
    path_loss_exponent : float or None
        None fits it, which works only if the distances differ widely or there is no shadowing.
    noise_floor_db : float or None
        What a receiver reports of an idle band. Slots declared idle refine it per receiver.
    false_alarm_rate : float
        The share of idle slots that may be called busy. It can be changed at any time.
    """

    _takes_missing = True
    _summary_shapes: ClassVar[dict[str, str]] = dict.fromkeys(
        ("floor_db", "gain_db", "n_reports", "scatter_db", "honest_share", "calibrated_gain_db"),
        "n_features",
    ) | {"idle_reports": "n_idle n_features"}

    def __init__(
        self,
        distances_m: ArrayLike,
        reference_distance_m: float = 20.0,
        path_loss_exponent: float | None = None,
        *,
        noise_floor_db: float | None = None,
        false_alarm_rate: float = 0.01,
    ) -> None:
        self.distances_m = _checked_distances(distances_m)
        self.reference_distance_m = check_number(
            "reference_distance_m", reference_distance_m, 0, np.inf
        )
        self.path_loss_exponent, self.noise_floor_db = path_loss_exponent, noise_floor_db
        self.false_alarm_rate = check_number("false_alarm_rate", false_alarm_rate, 0, 0.5)
        self._begin(len(self.distances_m), np.dtype(float))

    def _start(self, rows: Array) -> layout.FusionState:
        path_loss_exponent, noise_floor_db = self.path_loss_exponent, self.noise_floor_db
        scalars = np.zeros(1, layout.SCALARS)
        scalars[["given_exponent", "given_floor", "intercept", "exponent"]] = np.nan
        scalars[["intercept_variance", "shadowing"]] = np.inf
        if path_loss_exponent is not None:
            exponent = check_number("path_loss_exponent", path_loss_exponent, 0, 20)
            scalars[["given_exponent", "exponent"]] = exponent
        if noise_floor_db is not None:
            scalars["given_floor"] = 10 ** (
                check_number("noise_floor_db", noise_floor_db, -500, 500) / 10
            )
        receivers = np.zeros((layout.N_RECEIVER_ROWS, self.n_features_in_))
        receivers[[layout.FLOOR, layout.GAIN, layout.RIVAL_GAIN, layout.EXCESS]] = np.nan
        receivers[layout.PATH] = 10 * np.log10(self.reference_distance_m / self.distances_m)
        receivers[layout.AGREEMENT] = 1
        idle_reports = np.full((_IDLE_RING, self.n_features_in_), np.nan)
        return layout.FusionState(receivers, idle_reports, scalars)

    def track(
        self, Y: Any, *, idle: ArrayLike = False, known_power_db: ArrayLike = np.nan
    ) -> FusionResult:
        """Judge and learn each slot of Y, (n_slots, n_receivers), in dB with NaN for no report.

        `idle` declares slots in which the transmitter is known to be off, and `known_power_db`
        (NaN elsewhere) those in which its power is known. Each is one value or one per slot.
        """
        return self._feed(Y, idle=idle, known_db=known_power_db).result()

    def update(self, y: Any, *, idle: bool = False) -> FusionResult:
        """Judge and learn one slot's reports."""
        slot: _Slots = self._feed_row(y, idle=idle, known_db=np.nan)
        return slot.result()

    def decompose(self, Y: Any) -> FusionResult:
        """Judge slots, and learn nothing."""
        return self._judge(Y, idle=False, known_db=np.nan).result()

    def calibrate(self, Y: Any, power_db: float) -> Self:
        """Learn slots of a known power, which removes the error from the mean shadowing."""
        before = self._state.scalars["calibration_weight"][0]
        self.track(Y, known_power_db=check_number("power_db", power_db, -500, 500))
        if self._state.scalars["calibration_weight"][0] == before:
            raise InputError("Nothing was calibrated: the model is frozen, or no slot was busy.")
        return self

    @property
    def shadowing_db_(self) -> Array:
        """By how much each receiver reads above what its distance explains; NaN until heard."""
        return np.array(self._state.receivers[layout.EXCESS])

    @property
    def trust_(self) -> Array:
        """Per receiver, from 0 to 1: the recent share of its reports that were honest, lowered if
        it reads higher or lower than shadowing can explain."""
        usual = max(SUSPECT * self._state.scalars["shadowing"][0], layout.LEAST_FORGERY_DB)
        deviations = SUSPECT * np.nan_to_num(self.shadowing_db_) / usual
        believable = special.expit((SUSPECT**2 - deviations**2) / 2)
        trust: Array = self._state.receivers[layout.AGREEMENT] * believable
        return trust

    @property
    def needs_exponent_(self) -> bool:
        """Whether the power is being withheld until `path_loss_exponent` or a calibration."""
        scalars = self._state.scalars[0]
        return bool(
            self.path_loss_exponent is None
            and not scalars["calibration_weight"]
            and not np.isnan(scalars["intercept"])
            and not scalars["intercept_variance"] <= MOST_UNCERTAINTY_DB**2
        )

    def _admit(self, rows: Rows, *, reset: bool = False) -> np.dtype:
        if rows.n_features != self.n_features_in_ or rows.dtype.kind == "c":
            raise InputError(
                f"Expected real reports from {self.n_features_in_} receivers, one for each "
                f"distance; got {rows.n_features} columns of {rows.dtype}."
            )
        return super()._admit(rows)

    def _new_output(self, n_rows: int, n_features: int, dtype: np.dtype, **context: Any) -> _Slots:
        check_number("false_alarm_rate", self.false_alarm_rate, 0, 0.5)
        idle, known_db = np.empty(n_rows, bool), np.empty(n_rows)
        try:
            idle[:], known_db[:] = context["idle"], context["known_db"]
        except ValueError as error:
            raise InputError(
                f"idle and known_power_db take one value, or one for each of {n_rows} slots."
            ) from error
        numbers = np.empty((n_rows, layout.N_SLOT_COLUMNS))
        return _Slots(idle, known_db, numbers, np.empty((n_rows, n_features), bool))

    def _advance(self, X: Array, output: _Slots, learn: bool) -> None:
        thresholds = _student_quantiles(self.n_features_in_, self.false_alarm_rate)
        step_slots(
            self._state,
            X,
            output.idle,
            output.known_db,
            thresholds,
            output.numbers,
            output.forged,
            learn,
        )

    def _summary(self) -> dict[str, Any]:
        receivers, scalars = self._state.receivers, self._state.scalars[0]
        with np.errstate(divide="ignore"):
            floor, gain, calibrated = 10 * np.log10(
                receivers[[layout.FLOOR, layout.GAIN, layout.CALIBRATED_GAIN]]
            )
        n_idle = int(scalars["idle_slots"])
        latest = np.arange(max(n_idle - _IDLE_RING, 0), n_idle) % _IDLE_RING
        scatter = np.sqrt(scalars["noise_variance"]) if scalars["noise_slots"] else np.nan
        return {
            "floor_db": floor,
            "gain_db": gain,
            "n_reports": receivers[layout.COUNT],
            "scatter_db": np.full(len(gain), scatter),
            "honest_share": receivers[layout.AGREEMENT],
            "calibrated_gain_db": np.where(
                np.isfinite(calibrated), calibrated - scalars["calibration"], np.nan
            ),
            "calibration_weight": float(scalars["calibration_weight"]),
            "idle_reports": self._state.idle_reports[latest],
        }

    def _rebuild(self, summary: dict[str, Any]) -> None:
        receivers, scalars = self._state.receivers, self._state.scalars[0]
        receivers[layout.FLOOR] = 10 ** (summary["floor_db"] / 10)
        receivers[layout.GAIN] = gains = 10 ** (summary["gain_db"] / 10)
        receivers[layout.COUNT] = receivers[layout.REPORTS] = summary["n_reports"]
        receivers[layout.PRECISION] = np.nan_to_num(summary["n_reports"] / gains**2)
        receivers[layout.AGREEMENT] = summary["honest_share"]
        if summary["calibration_weight"]:
            scalars["calibration"] = offset = np.nanmedian(
                summary["gain_db"] - summary["calibrated_gain_db"]
            )
            receivers[layout.CALIBRATED_GAIN] = np.nan_to_num(
                10 ** ((summary["calibrated_gain_db"] + offset) / 10)
            )
            scalars["calibration_weight"] = summary["calibration_weight"]
        if np.isfinite(summary["scatter_db"]).any():
            scalars["noise_variance"] = np.nanmean(summary["scatter_db"] ** 2)
            scalars["noise_slots"] = min(self.n_samples_seen_, MEMORY)
        idle = summary["idle_reports"][-_IDLE_RING:]
        self._state.idle_reports[: len(idle)], scalars["idle_slots"] = idle, len(idle)
        if summary["n_reports"].any():
            fit_geometry(self._state)


@lru_cache(maxsize=8)
def _student_quantiles(n_receivers: int, rate: float) -> Array:
    quantiles: Array = -special.stdtrit(np.arange(n_receivers + 1.0) - 1, rate)
    return quantiles


def _checked_distances(distances_m: ArrayLike) -> Array:
    distances = np.asarray(distances_m)
    if distances.ndim != 1 or not 3 <= len(distances) <= _MOST_RECEIVERS:
        raise InputError(
            f"distances_m needs 3 to {_MOST_RECEIVERS:,} receivers; got shape {distances.shape}."
        )
    for receiver, distance in enumerate(distances.tolist()):
        check_number(f"The distance of receiver {receiver}", distance, 0, np.inf)
    return distances.astype(float)
