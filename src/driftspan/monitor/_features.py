"""From readings to the features that the scorer models, and back.

Most sensors are their own feature. A counter gives its rate. An angle gives its distance from its
usual direction; or, if it goes all the way round, its cosine, with its sine as a further feature.
A wide table gives a few fitted values, which carry its subspace, followed by every residual.
"""

import re
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.monitor._fit import FEWEST_READINGS
from driftspan.monitor._result import FILLED, RESIDUAL
from driftspan.monitor._scorer import Opinions
from driftspan.state import snapshot_part

WIDEST_JOINT = 128
# What loggers write for "no reading": nines, the ends of an integer type, or a huge float.
_CODE = re.compile(r"99+|3276[78]|6553[56]|214748364[78]|429496729[56]|\d{30,}")
_HIGHEST_SHARED = -99.0  # A sensor that has been positive so far may yet read -1, but hardly this.
_FEWEST_WIDE = 50  # With fewer readings, a subspace fits a sensor too well to show its noise.
_OPPOSITE = 150.0  # An angle that has come this far from its usual direction goes all round.
_MOST_BACKWARD = 0.03  # Of a counter's steps: its resets.
_STRAIGHT = 0.995  # The correlation with time from which a noisy reading is a ramp.


@snapshot_part
class Features:
    """The choice of features for one fit."""

    _growing = (
        "angles",
        "bearings",
        "zeros",
        "circling",
        "counters",
        "pivots",
        "unknown",
        "counted",
    )

    def __init__(self, X: Array, normal: Array, angles: Array, counters: Array) -> None:
        pointers = np.exp(1j * np.deg2rad(X[:, angles][normal]))
        pointers[np.isnan(pointers)] = 0
        mean = pointers.sum(axis=0)
        self.angles, self.counters, self.bearings = angles, counters, np.angle(mean, deg=True)
        self.circling = angles[
            (np.abs(np.angle(pointers * mean.conj(), deg=True)) > _OPPOSITE).any(axis=0)
        ]
        self.zeros = -180.0 * (X[:, angles] < 0).any(axis=0)  # Where each one's scale begins.
        self.n_joint = X.shape[1] + len(self.circling)
        self.counted = np.full((2, len(counters)), np.nan)  # The last reading, and its position.
        self.tracker: Any = None
        self.pivots = self.unknown = angles[:0]
        self.plain = not len(angles) + len(counters)

    def track_subspace(self, F: Array, rank: int | None) -> None:
        """From now on, pass the features through the subspace of these rows of them."""
        # The trackers bring in scikit-learn, a second of start-up that narrow tables need not pay.
        from scipy.linalg import qr

        from driftspan.trackers import RobustTracker

        # Shuffled, so that a tracker, which favours the latest rows, learns all times alike.
        self.tracker = RobustTracker(rank).fit(np.random.default_rng(0).permutation(F))
        self.unknown = np.flatnonzero(
            np.count_nonzero(F == F, axis=0) < min(_FEWEST_WIDE, len(F) / 2)
        )
        components = self.tracker.components_
        self.n_joint, self.plain = len(components), False
        self.pivots = qr(components, mode="r", pivoting=True)[1][: self.n_joint]

    def of_sensors(self, X: Array, positions: Array) -> tuple[Array, Array]:
        """The features before any subspace; and each counter's last reading and the rows since."""
        F, base = X, np.empty((2, len(X), len(self.counters)))
        if len(self.angles) + len(self.counters):
            radians = np.deg2rad(X[:, self.circling])
            F = np.hstack([X, np.sin(radians)])
            F[:, self.angles] = _turn(X[:, self.angles] - self.bearings)
            F[:, self.circling] = np.cos(radians)
        if len(self.counters):
            readings = np.vstack([self.counted[0], X[:, self.counters]])
            when = np.vstack([self.counted[1], positions[:, None].repeat(readings.shape[1], 1)])
            latest = last_reading(readings), np.arange(len(self.counters))
            readings, when = readings[latest], when[latest]
            base[:] = readings[:-1], positions[:, None] - when[:-1]
            self.counted = np.array([readings[-1], when[-1]])
            F[:, self.counters] = (X[:, self.counters] - base[0]) / base[1]
        return F, base

    def of_subspace(self, F: Array) -> tuple[Array, Any]:
        """The final features, and the subspace's fit if there is one."""
        if self.tracker is None:
            return F, None
        result = self.tracker.decompose(F)
        fit = result.low_rank
        features = np.hstack([fit[:, self.pivots], F - fit])
        features[:, self.n_joint + self.unknown] = np.nan
        features[np.isnan(F).all(axis=1)] = np.nan
        return features, result

    def to_sensors(self, found: Array, base: Array, fit: Any, out: Opinions) -> None:
        """Turn the scorer's four planes for the features into those for the sensors."""
        if fit is not None:
            joint, found = found[0, :, : self.n_joint], found[:, :, self.n_joint :]
            found[0][:, self.pivots] += np.maximum(joint - 1, 0) * (found[0][:, self.pivots] > 0)
            found[1:3] += fit.low_rank
        n = out.blame.shape[1]
        opinions = found[:, :, :n].copy()
        if len(self.angles):
            cosine, sine = found[:, :, self.circling], found[:, :, n:]
            opinions[1:3, :, self.angles] += self.bearings
            opinions[0][:, self.circling] = np.maximum(cosine[0], sine[0])
            opinions[1:3, :, self.circling] = np.rad2deg(np.arctan2(sine[1:3], cosine[1:3]))
            opinions[1:3, :, self.angles] = (
                opinions[1:3, :, self.angles] - self.zeros
            ) % 360 + self.zeros
            opinions[3][:, self.angles] = 0
        if len(self.counters):
            opinions[1:3, :, self.counters] = base[0] + base[1] * found[1:3, :, self.counters]
            opinions[3][:, self.counters] = 0
        for target, plane in zip(out, opinions, strict=True):
            target[:] = plane

    def finish(self, usable: Array, forecast: Array, cells: Array) -> None:
        """Mend the results that assume a straight scale and a level that recurs."""
        columns = np.append(self.angles, self.counters)
        readings = usable[:, columns]
        estimates = np.where(np.isnan(forecast), cells[FILLED], forecast)[:, columns]
        cells[FILLED:, :, columns] = np.where(np.isnan(readings), estimates, readings)
        cells[RESIDUAL][:, self.angles] = _turn(cells[RESIDUAL][:, self.angles])


def _turn(degrees: Array) -> Array:
    """The shortest turn that has the same effect."""
    turn: Array = (degrees + 180) % 360 - 180
    return turn


def last_reading(X: Array) -> Array:
    """For each cell, the latest row up to it in which its column has a reading; else 0."""
    return np.maximum.accumulate(np.where(np.isnan(X), 0, np.arange(len(X))[:, None]), axis=0)


def find_sentinels(X: Array, known: Array) -> None:
    """Add to `known`, (2, n), the lowest or highest values that stand for "no reading".

    Such a value recurs exactly, well apart from the rest. It looks like a code; or the sensor is
    an analogue one, and the value has the wrong sign or never lasts.
    """
    for side, extreme in enumerate((np.fmin.reduce(X), np.fmax.reduce(X))):
        repeats = extreme == X
        suspects = np.flatnonzero((np.count_nonzero(repeats, axis=0) > 1) & np.isnan(known[side]))
        rest = np.where(repeats[:, suspects], np.nan, X[:, suspects])
        low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
        gaps = (low - extreme[suspects], extreme[suspects] - high)[side]
        for k in np.flatnonzero(gaps > (high - low) / 5):
            j = suspects[k]
            value, hits, far = extreme[j], repeats[:, j], gaps[k] > high[k] - low[k]
            is_code = (
                far and _CODE.fullmatch(f"{np.floor(abs(value)):.0f}") and gaps[k] > abs(value) / 2
            )
            n_spells = np.count_nonzero(hits[1:] & ~hits[:-1])
            brief = far and n_spells >= 3 and hits.sum() <= min(2 * n_spells, len(X) / 10)
            analogue = len(np.unique(rest[:, k])) > 2 * FEWEST_READINGS
            if is_code or (analogue and (brief or value < 0 <= low[k])):
                known[side, j] = value
    # A logger has one code for all its sensors.
    for value in np.unique(known[0, known[0] <= _HIGHEST_SHARED]):
        is_positive = np.fmin.reduce(np.where(value == X, np.nan, X)) >= 0
        known[0, np.isnan(known[0]) & is_positive] = value


def find_angles(X: Array, unbroken: Array) -> Array:
    """Whether each sensor wraps around at 360: it leaps a whole turn, both ways, but never half."""
    low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    wraps: Array = (high - low > 355) & (
        ((low >= 0) & (high <= 360)) | ((low >= -180) & (high <= 180))
    )
    for j in np.flatnonzero(wraps):
        steps = np.diff(X[:, j])[unbroken[1:]]
        size, steps = np.abs(steps), steps[~np.isnan(steps)]
        n_leaps = min(np.count_nonzero(steps > 270), np.count_nonzero(steps < -270))
        n_halves, n_moves = (np.count_nonzero((size > a) & (size <= 270)) for a in (90, 0))
        wraps[j] = n_halves < n_leaps and n_moves > len(steps) / 2
    return wraps


def find_counters(X: Array, positions: Array) -> Array:
    """Whether each sensor moves one way only, so that its level never recurs and its rate does."""
    if np.isnan(X).any():
        X = np.take_along_axis(X, last_reading(X), axis=0)
    up, down = np.count_nonzero(X[1:] > X[:-1], axis=0), np.count_nonzero(X[1:] < X[:-1], axis=0)
    one_way = np.minimum(up, down) <= _MOST_BACKWARD * (up + down)
    level, time = X - X.mean(axis=0), positions - positions.mean()
    straight = np.abs(time @ level) > _STRAIGHT * np.linalg.norm(time) * np.linalg.norm(
        level, axis=0
    )
    found: Array = (one_way | straight) & (up + down >= FEWEST_READINGS)
    return found
