"""The fusion centre."""

from dataclasses import dataclass, fields
from enum import IntEnum
from statistics import NormalDist
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from driftspan._rows import Rows
from driftspan._types import Array
from driftspan.errors import InputError, check_count, check_number
from driftspan.model import StreamModel
from driftspan.spectrum import _detection, _gains
from driftspan.spectrum._geometry import MOST_UNCERTAINTY_DB
from driftspan.spectrum._layout import (
    NETWORK,
    RECEIVER,
    SLOT,
    Doubt,
    Options,
    State,
    Withheld,
    new_scratch,
)
from driftspan.spectrum._step import step_slots
from driftspan.state import storable

_MOST_RECEIVERS = 10_000
_DISTRUST_WIDTH = 0.05  # Trust falls off over this share of the believable shadowing.


def _words(reasons: type[IntEnum]) -> Array:
    return np.array([r.name.lower().replace("_", " ") if r else "" for r in reasons], object)


_DOUBTS, _WITHHELD = _words(Doubt), _words(Withheld)
_IS_DECIDED = np.array([doubt in (Doubt.NONE, Doubt.ONE_RECEIVER_ALONE) for doubt in Doubt])


@dataclass(frozen=True)
class FusionResult:
    """What the reports say, per slot; scalars after `update`.

    Attributes
    ----------
    power_db : (n_slots,)
        The transmitter's power at the reference distance, or NaN.
    power_uncertainty_db : (n_slots,)
        One standard deviation. It is given even when it is the reason for withholding the power.
    path_loss_exponent : (n_slots,)
        As given, or as fitted; NaN if it cannot be.
    busy, decided : (n_slots,) of bool
        Without a noise floor or two reports nothing is decided, and the band counts as busy.
    score : (n_slots,)
        The reports' excess over the noise floor, in standard errors.
    forged : (n_slots, n_receivers) of bool
    doubt : (n_slots,) of str
        Why the decision is not firm: "no noise floor", "too few reports", "one receiver alone".
        Otherwise empty.
    lone_receiver : (n_slots,) of int
        That one receiver, or -1.
    withheld : (n_slots,) of str
        Why there is no power: "idle", "too few hear it", "no distances", "exponent unknown",
        "transmitter moves". Otherwise empty.
    """

    power_db: Array
    power_uncertainty_db: Array
    path_loss_exponent: Array
    busy: Array
    decided: Array
    score: Array
    forged: Array
    doubt: Array
    lone_receiver: Array
    withheld: Array

    def __getitem__(self, slots: Any) -> "FusionResult":
        return FusionResult(*(getattr(self, field.name)[slots] for field in fields(self)))


@dataclass(frozen=True)
class _Slots:
    """What the caller says of each slot, and room for its results."""

    records: Array
    forged: Array

    def __getitem__(self, slots: Any) -> "_Slots":
        return _Slots(self.records[slots], self.forged[slots])

    def result(self) -> FusionResult:
        slots = self.records
        return FusionResult(
            power_db=slots["power_db"],
            power_uncertainty_db=slots["uncertainty_db"],
            path_loss_exponent=slots["exponent"],
            busy=slots["busy"],
            decided=_IS_DECIDED[slots["doubt"]],
            score=slots["score"],
            forged=self.forged,
            doubt=_DOUBTS[slots["doubt"]],
            lone_receiver=slots["lone_receiver"],
            withheld=_WITHHELD[slots["withheld"]],
        )


@storable("spectrum.FusionCenter")
class FusionCenter(StreamModel["_Slots"]):
    """Fuse receivers' power reports into a transmitter's power, and busy or idle.

    A report is `power + 10 · exponent · log10(reference distance / distance)` in dB, plus that
    receiver's own shadowing and fading, plus a noise floor that adds in linear power. Under half of
    a slot's reports may be forged. There is no warm-up.

    Parameters
    ----------
    distances_m : array of shape (n_receivers,), optional
        From the transmitter. Only the power needs them.
    reference_distance_m : float
    path_loss_exponent : float or None
        None fits it, which works only if the distances differ widely or there is no shadowing.
    noise_floor_db : float or array of shape (n_receivers,), optional
        What a receiver reports of an idle band. Slots declared idle replace it.
    false_alarm_rate : float
        The share of idle slots that may be called busy. It can be changed at any time.
    lone_slots : int
        For how many slots one receiver can hold the band busy while no other hears anything.
    """

    _takes_missing = True
    _summary_shapes: ClassVar[dict[str, str]] = dict.fromkeys(
        (
            *("floor_db", "n_idle_reports", "noise_db", "gain_db", "n_reports", "fading_db"),
            *("honest_share", "calibrated_gain_db", "credit"),
        ),
        "n_features",
    )
    _state: State

    def __init__(
        self,
        distances_m: ArrayLike | None = None,
        reference_distance_m: float = 20.0,
        path_loss_exponent: float | None = None,
        *,
        noise_floor_db: ArrayLike | None = None,
        false_alarm_rate: float = 0.01,
        lone_slots: int = 30,
    ) -> None:
        self.distances_m = None if distances_m is None else _checked_distances(distances_m)
        self.reference_distance_m = check_number(
            "reference_distance_m", reference_distance_m, 0, np.inf
        )
        if path_loss_exponent is not None:
            check_number("path_loss_exponent", path_loss_exponent, 0, 20)
        self.path_loss_exponent, self.noise_floor_db = path_loss_exponent, noise_floor_db
        if noise_floor_db is not None:
            given = np.ravel(noise_floor_db).tolist()
            floors = tuple(check_number("noise_floor_db", floor, -500, 500) for floor in given)
            self.noise_floor_db = floors if np.ndim(noise_floor_db) else noise_floor_db
        self.false_alarm_rate = check_number("false_alarm_rate", false_alarm_rate, 0, 0.5)
        self.lone_slots = check_count("lone_slots", lone_slots)
        if self.distances_m is not None:
            self._begin(len(self.distances_m), np.dtype(float))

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
        before = self._state.network["calibration_weight"][0] if self.n_samples_seen_ else 0
        self.track(Y, known_power_db=check_number("power_db", power_db, -500, 500))
        if self._dtype is None or self._state.network["calibration_weight"][0] == before:
            raise InputError("Nothing was calibrated: the model is frozen, or no slot was busy.")
        return self

    @property
    def shadowing_db_(self) -> Array:
        """By how much each receiver reads above what its distance explains; NaN until heard."""
        return np.array(self._receivers["shadowing_db"])

    @property
    def floor_db_(self) -> Array:
        """What each receiver reports of an idle band; NaN if unknown."""
        return np.array(self._receivers["floor_db"])

    @property
    def noise_db_(self) -> Array:
        """The deviation of each receiver's reports while the band is idle; NaN if unknown."""
        return self._deviation_db("idle")

    @property
    def fading_db_(self) -> Array:
        """The same while it is busy."""
        return self._deviation_db("busy")

    @property
    def trust_(self) -> Array:
        """Per receiver, from 0 to 1: the recent share of its reports that were honest, lowered if
        it reads higher than shadowing can explain."""
        receivers = self._receivers
        excess = np.nan_to_num(receivers["shadowing_db"] / receivers["shadowing_limit_db"])
        believable = (1 + np.tanh((1 - excess) / (2 * _DISTRUST_WIDTH))) / 2
        moves = self._state.network["busy_variance"][0] > _gains.MOVING_VARIANCE
        return np.array(receivers["honest_share"] * (1 if moves else believable))

    @property
    def needs_exponent_(self) -> bool:
        """Whether the power is being withheld until `path_loss_exponent` or a calibration."""
        if self.distances_m is None or self.path_loss_exponent is not None:
            return False
        network = self._state.network[0]
        return bool(
            network["has_gains"]
            and not network["calibration_weight"]
            and not network["intercept_variance"] <= MOST_UNCERTAINTY_DB**2
        )

    @property
    def _receivers(self) -> Array:
        if self._dtype is None:
            raise self._unused_error()
        if self._state.network["slots_to_refit"][0] < 0:
            no_rows = np.empty((0, self.n_features_in_))
            self._advance(no_rows, _Slots(np.empty(0, SLOT), no_rows.astype(bool)), False)
        return self._state.receivers

    def _deviation_db(self, band: str) -> Array:
        receivers = self._receivers
        return np.where(receivers[f"{band}_reports"], receivers[f"{band}_variance"] ** 0.5, np.nan)

    def _admit(self, rows: Rows, *, reset: bool = False) -> np.dtype:
        if rows.dtype.kind == "c":
            raise InputError("Expected real reports in dB; got complex values.")
        if self.distances_m is not None and rows.n_features != self.n_features_in_:
            raise InputError(
                f"Expected reports from {self.n_features_in_} receivers, one for each distance; "
                f"got {rows.n_features} columns."
            )
        return super()._admit(rows)

    def _check_stream(self, n_features: int, dtype: np.dtype) -> None:
        if not 3 <= n_features <= _MOST_RECEIVERS:
            raise InputError(f"Expected 3 to {_MOST_RECEIVERS:,} receivers; got {n_features}.")
        if isinstance(floors := self.noise_floor_db, tuple) and len(floors) != n_features:
            raise InputError(f"noise_floor_db has {len(floors)} floors for {n_features} receivers.")

    def _working_dtype(self, dtype: np.dtype) -> np.dtype:
        return np.dtype(float)

    def _start(self, rows: Array) -> State:
        receivers, network = np.zeros(rows.shape[1], RECEIVER), np.zeros(1, NETWORK)
        receivers[["gain", "shadowing_db", "shadowing_limit_db", "calibrated_gain_db"]] = np.nan
        receivers["floor_db"] = np.nan if self.noise_floor_db is None else self.noise_floor_db
        receivers["honest_share"], receivers["credit"] = 1, self.lone_slots
        if self.distances_m is not None:
            receivers["path_db"] = 10 * np.log10(self.reference_distance_m / self.distances_m)
        network["idle_variance"] = _detection.NOISE_VARIANCE
        network["idle_reports"] = _detection.NOISE_REPORTS
        network["common_variance"] = _detection.COMMON_VARIANCE
        network["busy_variance"] = _gains.FADING_VARIANCE
        return State(receivers, network)

    def _new_output(self, n_rows: int, n_features: int, dtype: np.dtype, **context: Any) -> _Slots:
        check_number("false_alarm_rate", self.false_alarm_rate, 0, 0.5)
        records = np.empty(n_rows, SLOT)
        try:
            records["is_idle"], records["known_db"] = context["idle"], context["known_db"]
        except ValueError as error:
            raise InputError(
                f"idle and known_power_db take one value, or one for each of {n_rows} slots."
            ) from error
        return _Slots(records, np.empty((n_rows, n_features), bool))

    def _advance(self, X: Array, output: _Slots, learn: bool) -> None:
        rate = float(self.false_alarm_rate)
        options = Options(
            exponent=float(self.path_loss_exponent or np.nan),
            has_distances=self.distances_m is not None,
            false_alarm_rate=rate,
            threshold=-NormalDist().inv_cdf(rate * (1 - _detection.LOUD_SHARE)),
            lone_slots=float(self.lone_slots),
        )
        step_slots(
            options,
            self._state,
            new_scratch(self.n_features_in_),
            X,
            output.records,
            output.forged,
            learn,
        )

    def _summary(self) -> dict[str, Any]:
        receivers, network = self._receivers, self._state.network[0]
        is_learnt = receivers["floor_reports"] > 0
        return {
            "floor_db": np.where(is_learnt, receivers["floor_db"], np.nan),
            "n_idle_reports": receivers["floor_reports"].copy(),
            "noise_db": self.noise_db_,
            "gain_db": 10 * np.log10(receivers["gain"]),
            "n_reports": receivers["gain_reports"].copy(),
            "fading_db": self.fading_db_,
            "honest_share": receivers["honest_share"].copy(),
            "credit": receivers["credit"].copy(),
            "calibrated_gain_db": receivers["calibrated_gain_db"].copy(),
            "calibration_weight": float(network["calibration_weight"]),
        }

    def _rebuild(self, summary: dict[str, Any]) -> None:
        receivers, network = self._state.receivers, self._state.network[0]
        is_learnt = np.isfinite(summary["floor_db"])
        receivers["floor_db"][is_learnt] = summary["floor_db"][is_learnt]
        receivers["floor_reports"] = summary["n_idle_reports"]
        network["declared_slots"] = n_idle = summary["n_idle_reports"].max()
        network["common_variance"] /= 1 + n_idle / _detection.COMMON_SLOTS
        receivers["gain"] = 10 ** (summary["gain_db"] / 10)
        receivers["gain_reports"] = summary["n_reports"]
        receivers["gain_weight"] = np.minimum(summary["n_reports"], _gains.GAIN_MEMORY)
        receivers["honest_share"] = summary["honest_share"]
        receivers["n_reports"] = self.n_samples_seen_
        receivers["credit"] = np.minimum(summary.get("credit", np.inf), self.lone_slots)
        network["busy_lie_rate"] = 1 - np.median(summary["honest_share"])
        n_slots = min(self.n_samples_seen_, _gains.FADING_MEMORY)
        for band, deviations in ("idle", summary["noise_db"]), ("busy", summary["fading_db"]):
            if (is_known := np.isfinite(deviations)).any():
                receivers[f"{band}_variance"] = np.nan_to_num(deviations**2)
                receivers[f"{band}_reports"] = is_known * n_slots
                network[f"{band}_variance"] = np.mean(deviations[is_known] ** 2)
        network["idle_reports"] += receivers["idle_reports"].sum()
        network["unconfirmed_slots"] = receivers["idle_reports"].max()
        network["busy_slots"] = summary["n_reports"].max()
        if summary["n_reports"].any():
            network["has_gains"], network["slots_to_refit"] = True, -1
        receivers["calibrated_gain_db"] = summary["calibrated_gain_db"]
        if np.isfinite(offsets := summary["gain_db"] - summary["calibrated_gain_db"]).any():
            network["calibration_db"] = np.nanmedian(offsets)
            network["calibration_weight"] = summary["calibration_weight"]


def _checked_distances(distances_m: ArrayLike) -> Array:
    distances = np.asarray(distances_m)
    if distances.ndim != 1 or not 3 <= len(distances) <= _MOST_RECEIVERS:
        raise InputError(
            f"distances_m needs 3 to {_MOST_RECEIVERS:,} receivers; got shape {distances.shape}."
        )
    for receiver, distance in enumerate(distances.tolist()):
        check_number(f"The distance of receiver {receiver}", distance, 0, np.inf)
    return distances.astype(float)
