"""A running Gaussian that judges and learns rows with missing cells.

Learning adds to a scatter matrix. Judging uses a precision matrix that `refresh` recomputes now
and then, so a row costs O(n²). A diagonal model stores both matrices as one column and costs O(n).
"""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.running import update_covariance
from driftspan.kernels.wide import project
from driftspan.state import snapshot_part

_FEWEST_READINGS = 10
# A sensor that has never moved has no deviation, so any move counts as this many.
_FIRST_MOVE = 10.0
# Keeps squares finite, and the other cells precise when such a cell is taken out again.
_LARGEST_DEVIATION = 1e6
_SMALLEST_RIDGE = 1e-7
_WANDER_ALLOWANCE = 6.0
_MOST_SUSPECTS = 6


@snapshot_part
class Gaussian(NamedTuple):
    """Each vector has one entry per sensor. `gain` and what follows it are set by `refresh`."""

    mean: Array
    scatter: Array
    weight: Array
    readings: Array
    last: Array
    smallest_step: Array
    wander: Array  # Weighted sum of squares of the slow part of the sensor's residual.
    gain: Array  # 1 / standard deviation; 0 while the sensor is new or constant.
    first_move: Array
    ridge: Array
    stiffness: Array  # The diagonal of the precision.
    precision: Array  # Of the standardised row.


@snapshot_part
class Fit(NamedTuple):
    """One row under a Gaussian, with its hidden cells integrated out."""

    z: Array
    pull: Array  # precision @ z
    stiffness: Array  # The diagonal of the visible cells' precision.
    hidden: Array
    order: Array  # The hidden cells, in the order in which they were hidden.
    factor: Array  # Their rows of the precision's Cholesky factor.
    scratch: Array


def new_gaussian(n: int, *, diagonal: bool = False) -> Gaussian:
    """A model of n sensors that has learnt nothing."""
    precision = np.ones((n, 1)) if diagonal else np.eye(n)
    vectors = {name: np.zeros(n) for name in Gaussian._fields}
    unknown = {"mean": np.full(n, np.nan), "last": np.full(n, np.nan), "stiffness": np.ones(n)}
    matrices = {"scatter": np.zeros_like(precision), "precision": precision}
    return Gaussian(**vectors | unknown | matrices)


def new_fit(model: Gaussian) -> Fit:
    """Working space for `judge`."""
    n, factor = len(model.mean), np.zeros_like(model.precision)
    z, pull, stiffness, scratch = np.zeros((4, n))
    return Fit(z, pull, stiffness, np.zeros(n, np.bool_), np.zeros(n, np.int64), factor, scratch)


@nonallocating
def refresh_interval(n_rows: int, longest: int) -> int:
    """Rows until the next refresh. A young model changes quickly; the schedule ignores calls."""
    return max(4, min(longest, n_rows // 32))


@nonallocating
def sampled(row: int, stride: int) -> bool:
    """True for one row in `stride`, evenly spread but in step with no period of the data."""
    return (row * 0.6180339887498949) % 1.0 * stride < 1


@nonallocating
def forget(model: Gaussian, keep: float) -> None:
    """Scale down the weight of all that has been learnt."""
    scatter, weight, wander = model.scatter, model.weight, model.wander
    for i in range(len(scatter)):
        weight[i] *= keep
        wander[i] *= keep
        for j in range(scatter.shape[1]):
            scatter[i, j] *= keep


@nonallocating
def refresh(model: Gaussian, rows_per_sample: float, fit: Fit) -> None:
    """Recompute the precision; `rows_per_sample` rows are worth one independent sample."""
    scatter, precision, gain, ridge = model.scatter, model.precision, model.gain, model.ridge
    n, width = precision.shape
    prior, root = rows_per_sample * width, fit.scratch
    for j in range(n):
        weight, own = model.weight[j], min(j, width - 1)
        known = model.readings[j] >= _FEWEST_READINGS
        model.first_move[j] = _FIRST_MOVE * known
        total = max(scatter[j, own] / weight, (model.smallest_step[j] / 2) ** 2)
        if not (known and model.smallest_step[j] > 0 and 1e-300 < total < 1e300):
            gain[j], ridge[j], root[j] = 0, 1, 0
            continue
        # Shrinking by the noise, and not by the variance, keeps precise sensors sensitive.
        noise = min(total, 1 / (gain[j] ** 2 * model.stiffness[j])) if gain[j] > 0 else total
        added = _WANDER_ALLOWANCE * model.wander[j] / weight + noise * prior / (weight + prior)
        ridge[j] = 1 + (added - scatter[j, own] / weight) / total + _SMALLEST_RIDGE
        gain[j] = 1 / math.sqrt(total)
        root[j] = gain[j] / math.sqrt(weight)
    if width == 1:
        for j in range(n):
            model.stiffness[j] = 1 / (scatter[j, 0] * root[j] ** 2 + ridge[j])
        return
    for i in range(n):
        for j in range(n):
            precision[i, j] = scatter[i, j] * root[i] * root[j]
        precision[i, i] += ridge[i]
    # Gauss-Jordan in place: its loops run over whole rows, which vectorise where triangles do not.
    for k in range(n):
        inverse = 1 / max(precision[k, k], _SMALLEST_RIDGE)
        for j in range(n):
            root[j] = precision[k, j] * inverse
        root[k] = inverse
        for i in range(n):
            multiple, precision[i, k] = precision[i, k], 0
            for j in range(n):
                precision[i, j] -= multiple * root[j]
        for j in range(n):
            precision[k, j] = root[j]
    for j in range(n):
        model.stiffness[j] = precision[j, j]


@nonallocating
def judge(model: Gaussian, x: Array, fit: Fit) -> int:
    """Fit a row in which NaN is missing, and return the number of hidden cells."""
    mean, gain, first_move, precision = model.mean, model.gain, model.first_move, model.precision
    z, pull, stiffness, hidden = fit.z, fit.pull, fit.stiffness, fit.hidden
    n, width = precision.shape
    # Loops over few arrays each, because one over them all does not vectorise.
    for j in range(n):
        z[j] = x[j] - mean[j]
    n_hidden = 0
    for j in range(n):
        n_hidden += math.isnan(z[j])
    for j in range(n):
        hidden[j] = math.isnan(z[j]) if n_hidden else False
    for j in range(n):
        offset, scale, jump = z[j], gain[j], first_move[j]
        size = min(abs(offset) * scale, _LARGEST_DEVIATION) if scale > 0 else jump
        z[j] = math.copysign(size, offset) if abs(offset) > 0 else 0.0
    for j in range(n):
        stiffness[j] = model.stiffness[j]
    if width == 1:
        for j in range(n):
            pull[j] = stiffness[j] * z[j]
        return n_hidden
    project(precision, z, pull)
    if n_hidden:
        n_hidden = 0
        for j in range(n):
            if hidden[j]:
                _hide(precision, fit, j, n_hidden)
                n_hidden += 1
    return n_hidden


@nonallocating
def _hide(precision: Array, fit: Fit, cell: int, n_hidden: int) -> None:
    """Integrate one more cell out: a step of Cholesky's elimination on the precision."""
    factor, row, pull, stiffness = fit.factor, fit.scratch, fit.pull, fit.stiffness
    n = len(row)
    for j in range(n):
        row[j] = precision[cell, j]
    for earlier in range(n_hidden):
        multiple = factor[earlier, cell]
        for j in range(n):
            row[j] -= multiple * factor[earlier, j]
    row[cell] = max(row[cell], 1e-12)
    scale = 1 / math.sqrt(row[cell])
    multiple = pull[cell] * scale
    for j in range(n):
        value = factor[n_hidden, j] = row[j] * scale
        pull[j] -= multiple * value
        stiffness[j] = max(stiffness[j] - value * value, 1e-12)
    fit.order[n_hidden], fit.hidden[cell] = cell, True


@nonallocating
def measure(model: Gaussian, fit: Fit) -> tuple[float, float]:
    """The squared Mahalanobis distance of the visible cells, and its mean on the learnt rows."""
    z, pull, stiffness, hidden, ridge = fit.z, fit.pull, fit.stiffness, fit.hidden, model.ridge
    distance = usual = 0.0
    for j in range(len(z)):
        visible = 0.0 if hidden[j] else 1.0
        distance += visible * z[j] * pull[j]
        usual += visible * (1 - ridge[j] * stiffness[j])
    return max(distance, 0.0), max(usual, 1.0)


@nonallocating
def explain(model: Gaussian, fit: Fit, n_hidden: int, limit: float, surprise: Array) -> int:
    """Give each visible cell its squared residual, given the others, in deviations.

    A bad cell makes its neighbours look bad too. So the worst cells above `limit` are hidden one
    by one, and the rest are judged without them. Returns the new number of hidden cells.
    """
    pull, stiffness, hidden = fit.pull, fit.stiffness, fit.hidden
    n, width = model.precision.shape
    n_over, ceiling = 0, np.inf
    for j in range(n):
        square = pull[j] ** 2 / stiffness[j]
        surprise[j] = 0.0 if hidden[j] else square
    for j in range(n):
        n_over += surprise[j] > limit
    if width == 1 or n_over == 0:
        return n_hidden
    for _ in range(min(_MOST_SUSPECTS, n - n_hidden)):
        worst, most = -1, limit
        for j in range(n):
            if surprise[j] > most and not hidden[j]:
                worst, most = j, surprise[j]
        if worst < 0:
            break
        _hide(model.precision, fit, worst, n_hidden)
        n_hidden, ceiling = n_hidden + 1, most
        for j in range(n):
            if not hidden[j]:
                surprise[j] = min(pull[j] ** 2 / stiffness[j], ceiling)
    return n_hidden


@nonallocating
def _impute(fit: Fit, n_hidden: int) -> None:
    """Set the hidden cells of z to their conditional means."""
    z, factor, order = fit.z, fit.factor, fit.order
    if factor.shape[1] == 1:
        return
    for a in range(n_hidden):
        z[order[a]] = 0
    for a in range(n_hidden - 1, -1, -1):
        total = 0.0
        for j in range(len(z)):
            total += factor[a, j] * z[j]
        z[order[a]] = -total / factor[a, order[a]]


@nonallocating
def expect(model: Gaussian, fit: Fit, n_hidden: int, expected: Array) -> None:
    """Each sensor's expected value, given the other visible ones."""
    mean, gain = model.mean, model.gain
    z, pull, stiffness, hidden = fit.z, fit.pull, fit.stiffness, fit.hidden
    _impute(fit, n_hidden)
    for j in range(len(z)):
        standard = z[j] if hidden[j] else z[j] - pull[j] / stiffness[j]
        expected[j] = mean[j] + (standard / gain[j] if gain[j] > 0 else 0.0)


@nonallocating
def note_steps(model: Gaussian, x: Array) -> None:
    """Follow each sensor's resolution, which is the floor under its deviation."""
    last, smallest, readings = model.last, model.smallest_step, model.readings
    for j in range(len(x)):
        step, seen = abs(x[j] - last[j]), not math.isnan(x[j])
        smallest[j] = step if step > 0 and not 0 < smallest[j] < step else smallest[j]
        last[j] = x[j] if seen else last[j]
        readings[j] += seen


@nonallocating
def learn(model: Gaussian, x: Array, fit: Fit, n_hidden: int, share: float, clip: float) -> None:
    """Add a row, straight after `judge`, with the weight `share`: one step of online EM.

    A diagonal model also lightens each cell so that it adds at most `clip` variances.
    """
    mean, scatter, weight, gain = model.mean, model.scatter, model.weight, model.gain
    first_move, z, pull, hidden, moved = model.first_move, fit.z, fit.pull, fit.hidden, fit.scratch
    n, width = scatter.shape
    _impute(fit, n_hidden)
    for j in range(n):
        mean[j] = x[j] if math.isnan(mean[j]) else mean[j]
        plain = x[j] - mean[j] if first_move[j] == 0 and not hidden[j] else 0.0
        offset = z[j] / gain[j] if gain[j] > 0 else plain
        own = 0.0 if hidden[j] and (width == 1 or gain[j] == 0) else share
        if width == 1:
            own *= min(1.0, clip / (z[j] * pull[j] + 1e-300))
        weight[j] += own
        rate = own / (weight[j] + 1e-300)
        mean[j] += rate * offset
        moved[j] = offset * math.sqrt(own * (1 - rate))
    if width == 1:
        for j in range(n):
            scatter[j, 0] += moved[j] ** 2
        return
    update_covariance(scatter, moved, 1.0, 1.0)
    if n_hidden:
        _learn_doubt(model, fit, n_hidden, share)


@nonallocating
def _learn_doubt(model: Gaussian, fit: Fit, n_hidden: int, share: float) -> None:
    """Add the hidden cells' conditional covariance; their means alone would look too exact."""
    scatter, gain = model.scatter, model.gain
    factor, order, column = fit.factor, fit.order, fit.scratch
    for last in range(n_hidden):
        for a in range(last, -1, -1):
            total = 1.0 if a == last else 0.0
            for b in range(a + 1, last + 1):
                total -= factor[a, order[b]] * column[b]
            column[a] = total / factor[a, order[a]]
        for a in range(last + 1):
            column[a] = column[a] / gain[order[a]] if gain[order[a]] > 0 else 0.0
        for a in range(last + 1):
            for b in range(last + 1):
                scatter[order[a], order[b]] += share * column[a] * column[b]
    # The ridge is part of that covariance, and would pile up during a long outage.
    for a in range(n_hidden):
        j = order[a]
        if gain[j] > 0:
            scatter[j, j] -= share * model.ridge[j] / gain[j] ** 2
