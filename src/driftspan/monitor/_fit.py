"""Fitting the scorer to remembered rows. All of it is NumPy, and runs only now and then."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.monitor._gaussian import SUSPECT, padded
from driftspan.monitor._neighbours import choose_rows, fit_neighbours
from driftspan.monitor._regimes import fit_modes, fit_season
from driftspan.monitor._scorer import (
    CLOCK,
    KNEE,
    SETTLING_ROWS,
    SHORT_RATE,
    SLOW_RATE,
    Scorer,
    Vectors,
)

FEWEST_READINGS = 10  # A sensor with fewer is not judged yet.
# Exemplars come from this first part of the stream: a few rows of an unnoticed fault would
# otherwise be neighbours enough for all the rest of it.
_OLD = 2 / 3
_ROUNDING = 1e-9  # Relative differences below this are no movement.
_CONSTANT_WIDTH = 1e-4  # Of its value: the unit of a sensor that has never moved.
_LEAST_SPREAD = 0.3  # In widths.
_STILL_NOISE = 0.1  # In widths²: the usual move of a sensor that hardly moves is then 8 deviations.
_LEAST_WITHIN_MODE = 3e-3  # Of the spread across modes.
_VARIANCE_FLOOR = 1e-5  # Of a sensor's variance. It keeps a precision matrix fit for float32.
_PRIOR_ROWS = 10.0  # The ridge of the forecast.
_SHRINKAGE = 2.0  # An error given n peers, fitted to m rows, is 1 + 2 n / m as large in new rows.
# Of a sensor's variance. Precise sensors on one smooth load have such near neighbours that any
# new high of that load would be a novelty.
_LEAST_NOVELTY = 0.05**2
_N_PARTS = 8
_WILD = 4.0  # Times a sensor's habitual error, which is 8 deviations of a Gaussian.
_EM_ROUNDS = 5


class Lesson(NamedTuple):
    """Rows to fit, oldest first."""

    X: Array  # Missing cells hold an estimate, or NaN.
    missing: Array
    positions: Array
    seconds: Array
    unbroken: Array  # Whether the row came straight after the one before.
    changes: list[Array]  # For each accepted change, which rows showed it.


class _Gaussian(NamedTuple):
    precision: Array  # Of the joint features.
    diagonal: Array  # Of all.
    usual: float  # The squared distance per feature of an ordinary new row.

    def distances(self, E: Array) -> Array:
        """Of each row, over the usual one."""
        joint, rest = np.hsplit(E, [len(self.precision)])
        total = np.einsum("ij,ij->i", joint @ self.precision, joint)
        total += rest**2 @ self.diagonal[len(self.precision) :]
        return np.asarray(total / (self.usual * E.shape[1]))


def fit_scorer(lesson: Lesson, n_joint: int, *, trusted: bool) -> Scorer:
    """A scorer that has no stream behind it. `trusted` rows are all known to be good."""
    n, seen, unbroken = lesson.X.shape[1], ~lesson.missing, lesson.unbroken
    changes = [rows for rows in lesson.changes if np.count_nonzero(rows) >= FEWEST_READINGS]
    scaling, Z, rests, floor = _standardize(lesson.X, lesson.missing, changes)
    _complete(Z, seen, unbroken, n_joint)
    modes = fit_modes(Z, changes, n_joint)
    if len(modes):
        spread = np.max([Z.std(axis=0), *(Z[rows].std(axis=0) for rows in changes)], axis=0)
        shrunk = np.where(floor > 0, 1, spread.clip(_LEAST_WITHIN_MODE, 1))
        scaling[2], modes = scaling[2] / shrunk, modes / shrunk
        Z /= shrunk
    period_s, season = fit_season(Z, lesson.seconds)

    # Rows with a cell that is wild for its sensor are left out, unless they have been accepted.
    errors = _peer_errors(Z, _gaussian(Z, seen, floor, n_joint))
    habit = _habitual_error(errors, seen, 1 if trusted else np.where(rests, 2, 3), rests)
    wild = np.abs(errors) > np.maximum(_WILD * habit, 1e-2)
    tame, positions = np.asarray(~wild[:, :n_joint].any(axis=1)), lesson.positions
    Z[:, n_joint:][wild[:, n_joint:]] = 0
    old = trusted | (positions <= positions[0] + _OLD * (positions[-1] - positions[0]))
    for change in changes:
        tame, old = tame | change, old | change
        # One covariance serves all modes, so it must allow for the noisiest.
        floor = np.maximum(floor, errors[change].var(axis=0) - 2 * errors.var(axis=0))
    if not tame.all():
        unbroken = unbroken & np.append(False, tame[:-1])
        Z, seen, positions, old, unbroken = _where(tame, Z, seen, positions, old, unbroken)
    mean = Z.mean(axis=0)
    Z -= mean

    level = _gaussian(Z, seen, floor, n_joint)
    past, short, run = np.empty((len(Z), 2 * n_joint), Z.dtype), np.empty_like(Z), np.empty(len(Z))
    _follow(Z, unbroken, past, short, run)
    before, following, seen_next = _where(run > 1, past, Z, seen)
    weights, innovation = _fit_forecast(before, following, seen_next, floor, n_joint)
    short, seen = _where(run >= SETTLING_ROWS, short, seen)
    average = _gaussian(short, seen, floor, n_joint, 1 / SHORT_RATE)
    (rows,) = _where(old, np.arange(len(Z)))
    kept, asked = (rows[chosen] for chosen in choose_rows(len(rows)))
    missed = Z[asked]
    missed[:, :n_joint] -= past[asked] @ weights
    innovations = innovation.distances(missed)
    exemplars, novelty = fit_neighbours(Z[:, :n_joint], positions, kept, asked, innovations)

    vectors = padded(np.zeros((len(Vectors._fields), n)))
    vectors[: Vectors._fields.index("previous")] = 1
    fitted = Vectors(*vectors[:, :n])
    fitted.level_diagonal[:], fitted.average_diagonal[:] = level.diagonal, average.diagonal
    fitted.innovation_diagonal[:] = innovation.diagonal
    fitted.novelty_weight[:n_joint] = 1 / (novelty + 1 / level.diagonal[:n_joint])
    habitual = habit**2 * level.diagonal
    fitted.tail_weight[:] = SUSPECT / np.maximum(habitual, SUSPECT)
    fitted.spike_limit[:] = np.where(rests, np.inf, np.maximum(_WILD**2 * habitual, 2 * SUSPECT))
    matrices = np.stack(
        [*weights.reshape(2, n_joint, n_joint), level[0], innovation[0], average[0]]
    )
    usual_novelty = max(novelty.sum(), _LEAST_NOVELTY * n_joint)
    clock = np.array([(0, 0, period_s, innovation.usual, usual_novelty)], CLOCK)
    return Scorer(
        scaling,
        vectors,
        padded(matrices),
        exemplars.astype(np.float32, "C"),
        padded(season + mean),
        padded(modes),
        clock,
    )


def _standardize(
    X: Array, missing: Array, changes: list[Array]
) -> tuple[Array, Array, Array, Array]:
    """`Scorer.scaling`, the rows as z, which sensors mostly rest, and their least noise."""
    sample = slice(None, None, max(1, len(X) // 256) | 1)
    readings = np.where(missing, np.nan, X) if missing.any() else X
    count = len(X) - np.count_nonzero(missing, axis=0)
    if (count < len(X) / 2).any():
        sample = slice(None)
    center = np.where(count >= FEWEST_READINGS, quantile(readings[sample], 0.5), np.nan)
    distance = np.abs(readings[sample] - center)
    distance[distance <= _ROUNDING * np.abs(center)] = 0
    typical, width = quantile(distance, np.array([[0.5], [0.9]]))
    still = width == 0
    for j in np.flatnonzero(still):
        moves = np.abs(readings[:, j] - center[j])
        when = np.flatnonzero(moves > _ROUNDING * abs(center[j]))
        if len(when) > 2 and when[-1] - when[0] > len(X) / _N_PARTS:
            width[j] = np.sort(moves[when])[len(when) // 2] / KNEE
        else:
            width[j] = _CONSTANT_WIDTH * (abs(center[j]) or 1)
    for change in changes:  # Squashed, a new level would hide its own faults.
        width = np.fmax(width, np.abs(quantile(readings[change], 0.5) - center) / (KNEE - 1))
    with np.errstate(over="ignore"):
        Z = ((X - center) / width).astype(np.float32)
    far = np.abs(Z) > KNEE
    beyond = Z[far]
    Z[far] = np.copysign(KNEE + np.log(np.minimum(np.abs(beyond), 1e20) - KNEE + 1), beyond)
    known = np.where(np.isnan(Z), 0, Z) if (count < len(X)).any() else Z
    n_known = len(Z) if known is Z else np.maximum(len(Z) - np.isnan(Z).sum(axis=0), 1)
    variance = np.einsum("ij,ij->j", known, known) / n_known - (known.sum(axis=0) / n_known) ** 2
    gain = 1 / np.sqrt(np.maximum(variance, _LEAST_SPREAD**2))
    Z *= gain.astype(np.float32)
    Z[:, np.isnan(center)] = 0
    return (
        np.array([center, 1 / width, gain]),
        Z,
        ~(typical > 0),
        np.where(still, _STILL_NOISE * gain**2, 0),
    )


def quantile(X: Array, share: float | Array) -> Array:
    """Of each column, without its NaN; `np.nanquantile` would loop over the columns in Python."""
    last = np.maximum(len(X) - np.isnan(X).sum(axis=0) - 1, 0)
    found: Array = np.sort(X, axis=0)[(share * last + 0.5).astype(np.intp), np.arange(X.shape[1])]
    return found


def _complete(Z: Array, seen: Array, unbroken: Array, n_joint: int) -> None:
    """Estimate, in place, the cells that have no estimate, and all gaps of slow sensors."""
    if seen.all():
        return
    unknown, count = np.isnan(Z), seen.sum(axis=0)
    slow = np.flatnonzero(((count < len(Z) / 2) & (count >= FEWEST_READINGS))[:n_joint])
    Z[unknown] = 0
    J, unknown = Z[:, :n_joint], unknown[:, :n_joint]
    rows = np.flatnonzero(unknown.any(axis=1))
    before = np.where(unbroken, np.arange(len(Z)) - 1, np.arange(len(Z)))
    for _ in range(_EM_ROUNDS if len(rows) else min(len(slow), 1)):
        if len(rows):
            # The row before is a second set of peers. Conjugate gradients, on every row at once.
            pairs = np.hstack([J, J[before]])
            pairs -= pairs.mean(axis=0)
            gram = pairs.T @ pairs + np.eye(2 * n_joint, dtype=Z.dtype) * (1e-2 * n_joint)
            precision = np.linalg.inv(gram)[:, :n_joint]
            free = unknown[rows] / precision.diagonal()
            residual = -pairs[rows] @ precision
            direction = residual * free
            size = np.einsum("ij,ij->i", residual, direction) + 1e-30
            change = np.zeros_like(direction)
            for _ in range(3):
                bent = direction @ precision[:n_joint]
                step = (size / (np.einsum("ij,ij->i", direction, bent) + 1e-30))[:, None]
                change += step * direction
                residual -= step * bent
                size, former = np.einsum("ij,ij,ij->i", residual, residual, free) + 1e-30, size
                direction = residual * free + (size / former)[:, None] * direction
            J[rows] += change
        # EM would take as many rounds as such a sensor has gaps for each reading.
        for j in slow:
            peers = J[:, (count[:n_joint] > 1.5 * count[j]) | (count[:n_joint] >= len(Z) / 2)]
            if peers.size:
                design = np.column_stack([peers, np.ones(len(Z))])
                weights = _ridge(design[seen[:, j]], J[seen[:, j], j], 1e-2 * design.shape[1])
                J[:, j] = np.where(seen[:, j], J[:, j], design @ weights)


def _ridge(design: Array, target: Array, penalty: float) -> Array:
    gram = (design.T @ design).astype(np.float64)
    gram.flat[:: len(gram) + 1] += penalty
    return np.linalg.solve(gram, design.T @ target).astype(design.dtype)


def _gaussian(
    E: Array, seen: Array, floor: Array, n_joint: int, rows_per_sample: float = 1
) -> _Gaussian:
    """Of the errors E, widened by what so few rows leave uncertain."""
    m, joint = len(E), E[:, :n_joint]
    mean = np.ones(m, E.dtype) @ joint / m
    sample = (joint.T @ joint).astype(np.float64) / m - np.outer(mean, mean)
    covariance, own = sample.copy(), slice(None, None, n_joint + 1)
    covariance.flat[own] += (
        _VARIANCE_FLOOR * (1 + sample.diagonal()) + floor[:n_joint] / rows_per_sample
    )
    precision = np.linalg.inv(covariance)
    noise = 1 / precision.diagonal()
    # Shrinking by each sensor's noise, and not by its variance, keeps precise sensors sensitive.
    n_samples = m / rows_per_sample
    added = noise * _SHRINKAGE * n_joint / n_samples
    if not seen.all():
        # An estimate agrees with its peers too well: add back the noise that it lacks.
        count = np.maximum(seen[:, :n_joint].sum(axis=0), 1)
        errors = (joint - mean) @ (precision * noise).astype(E.dtype) * seen[:, :n_joint]
        squares = np.einsum("ij,ij->j", errors, errors) / count
        added += squares * (1 - count / m) * (1 + _SHRINKAGE * n_joint / count)
    covariance.flat[own] += added
    precision = np.linalg.inv(covariance)
    moving = float((precision * sample).sum())
    usual = max(moving, 1) / E.shape[1] / max(1 - moving / n_samples, 0.25)
    diagonal = precision.diagonal()
    if n_joint < E.shape[1]:
        rest, count = E[:, n_joint:], np.maximum(seen[:, n_joint:].sum(axis=0), 1)
        variance = np.einsum("ij,ij->j", rest, rest) / count * (1 + 4 * rows_per_sample / count)
        diagonal = np.append(
            diagonal, 1 / (variance + _VARIANCE_FLOOR + floor[n_joint:] / rows_per_sample)
        )
        usual += float(variance @ diagonal[n_joint:]) / E.shape[1]
    return _Gaussian(precision, diagonal, usual)


def _peer_errors(Z: Array, level: _Gaussian) -> Array:
    """Each cell, less what its peers lead one to expect."""
    n_joint, errors = len(level.precision), Z.copy()
    weights = (level.precision / level.diagonal[:n_joint]).astype(Z.dtype)
    errors[:, :n_joint] = Z[:, :n_joint] @ weights
    errors -= np.sort(errors[:: len(Z) // 64 + 1], axis=0)[len(Z[:: len(Z) // 64 + 1]) // 2]
    return errors


def _habitual_error(errors: Array, seen: Array, several: Array | int, rests: Array) -> Array:
    """The size of error that each sensor shows in several parts of the stream.

    A part counts by its 95th percentile, so that spikes do not count even if they recur; but for
    a sensor that rests, bursts are all that it has to show.
    """
    length = max(len(errors) // _N_PARTS, 1)
    n_parts, n = len(errors) // length, errors.shape[1]
    shape, used = (n_parts, length, n), n_parts * length
    counts = seen[:used].reshape(shape).sum(axis=1)
    parts = np.sort((np.abs(errors) * seen)[:used].reshape(shape), axis=1)
    from_top = (0.05 * counts).astype(np.intp) * ~rests
    levels = np.sort(np.take_along_axis(parts, length - 1 - from_top[:, None], 1)[:, 0], axis=0)
    several = np.minimum(several, (np.count_nonzero(counts, axis=0) + 1) // 2)
    habit: Array = levels[-several, np.arange(n)]
    return habit


@nonallocating
def _follow(Z: Array, unbroken: Array, past: Array, short: Array, run: Array) -> None:
    """What the scorer knows at each row: the last row and the slow average, the short average."""
    n_joint, length = past.shape[1] // 2, 0
    for t in range(len(Z)):
        length = length + 1 if unbroken[t] and t else 1
        run[t], before = length, max(t - 1, 0)
        slow_rate = np.float32(max(SLOW_RATE, 1 / max(length - 1, 1)))
        short_rate = np.float32(max(SHORT_RATE, 1 / length))
        for j in range(n_joint):
            past[t, j] = Z[before, j]
        for j in range(n_joint):
            former = past[before, n_joint + j] if length > 2 else Z[before, j]
            past[t, n_joint + j] = former + slow_rate * (Z[before, j] - former)
        for j in range(Z.shape[1]):
            former = short[before, j] if length > 1 else Z[t, j]
            short[t, j] = former + short_rate * (Z[t, j] - former)


def _where(wanted: Array, *arrays: Array) -> list[Array]:
    """These rows of each array, or all if they are too few to fit."""
    enough = np.count_nonzero(wanted) >= FEWEST_READINGS
    return [array.compress(wanted, axis=0) if enough else array for array in arrays]


def _fit_forecast(
    past: Array, Z: Array, seen: Array, floor: Array, n_joint: int
) -> tuple[Array, _Gaussian]:
    weights = _ridge(past, Z[:, :n_joint], _PRIOR_ROWS)
    errors = Z.copy()
    errors[:, :n_joint] -= past @ weights
    gaussian = _gaussian(errors, seen, floor, n_joint)
    # Akaike's final prediction error: new rows miss by more than those that were fitted.
    share = min(len(weights) / len(Z), 0.5)
    optimism = (1 + share) / (1 - share)
    return weights, _Gaussian(
        gaussian.precision / optimism, gaussian.diagonal / optimism, gaussian.usual
    )
