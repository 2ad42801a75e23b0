"""What shifts the mean of the rows: the time of day or week, and modes that have been accepted."""

import numpy as np

from driftspan._types import Array

DAY_S = 86_400.0
WEEK_S = 7 * DAY_S
# Periods and their knots, simplest first. The mean is linear between knots.
_SEASONS = ((DAY_S, 8), (DAY_S, 24), (WEEK_S, 56), (WEEK_S, 168))
_FEWEST_CYCLES = {DAY_S: 2, WEEK_S: 5}  # Modes that last days can pass for a week's pattern.
_CLEAR_GAIN = 0.2  # In log variance, summed over the sensors: a fifth of one sensor's variance.
_FEWEST_ROWS = 8
_SEPARATION = 6.0  # Deviations between two modes: fewer than 1 row in 500 is then mistaken.


def fit_season(Z: Array, seconds: Array) -> tuple[float, Array]:
    """The period and the means at its knots, which are taken out of Z in place.

    A season is used only if, fitted to the even cycles, it predicts the odd ones, and the reverse.
    All sensors get the same one, which leaves the linear relations between them intact.
    Z keeps the errors of those predictions: a season of few cycles fits its own rows too well.
    """
    best, found = _CLEAR_GAIN, None
    span = np.ptp(seconds)
    for period_s, n_knots in _SEASONS:
        if not span >= _FEWEST_CYCLES[period_s] * period_s:
            break
        centered = Z - Z.mean(axis=0)
        design, odd = _hats(seconds / period_s, n_knots), (seconds - seconds[0]) // period_s % 2 > 0
        held_out = np.empty_like(Z)
        for half in odd, ~odd:
            held_out[half] = design[half] @ _profile(design[~half], centered[~half])
        errors = np.einsum("ij,ij->j", missed := centered - held_out, missed) + 1e-6
        gains = np.log((np.einsum("ij,ij->j", centered, centered) + 1e-6) / errors)
        # Sensors with no season lose a little; they must not outvote one with a strong season.
        gain = np.maximum(gains - _CLEAR_GAIN, 0).sum() + np.minimum(gains, 0).mean()
        if gain > best:
            best, found = gain + _CLEAR_GAIN, (period_s, design, held_out)
    if found is None:
        return DAY_S, np.zeros((1, Z.shape[1]))
    profile = _profile(found[1], Z - Z.mean(axis=0))
    Z -= found[2]
    return found[0], profile


def _hats(cycles: Array, n_knots: int) -> Array:
    phase = cycles % 1 * n_knots
    knot, rows = phase.astype(np.intp), np.arange(len(phase))
    design = np.zeros((len(phase), n_knots), np.float32)
    design[rows, knot % n_knots], design[rows, (knot + 1) % n_knots] = (
        knot + 1 - phase,
        phase - knot,
    )
    return design


def _profile(design: Array, Z: Array) -> Array:
    """Least squares, with a penalty on steps that carries the mean over knots with no rows."""
    eye = np.eye(design.shape[1], dtype=Z.dtype)
    steps = eye - np.roll(eye, 1, axis=1)
    return np.linalg.solve(design.T @ design + steps.T @ steps + eye / 100, design.T @ Z)


def fit_modes(Z: Array, changes: list[Array], n_joint: int) -> Array:
    """What each change adds to the mean, if it is clear cut. It is taken out of Z in place.

    The jump then stays out of the covariance, where it would hide later faults of those sensors.
    Fisher's discriminant tells which other rows are in the same mode.
    """
    modes = []
    for inside in changes:
        before = ~inside & (np.arange(len(Z)) < np.flatnonzero(inside)[-1])
        separation, along = _discriminate(Z, before, inside, n_joint)
        # An event's edges may be in the old mode, and some earlier rows in the new one.
        is_new = along > 0.5
        if (before & is_new).any() or (inside & ~is_new).any():
            separation, along = _discriminate(Z, before & ~is_new, inside & is_new, n_joint)
        if separation > _SEPARATION**2 and (np.abs(along - 0.5) < 1 / 6).mean() < 0.02:
            inside = along > 0.5
            modes.append(Z[inside].mean(axis=0) - Z[~inside].mean(axis=0))
            Z[inside] -= modes[-1]
    return np.reshape(modes, (-1, Z.shape[1]))


def _discriminate(Z: Array, old: Array, new: Array, n_joint: int) -> tuple[float, Array]:
    """The squared distance between two groups of rows, and each row's way from 0 (old) to 1."""
    if min(np.count_nonzero(old), np.count_nonzero(new)) < _FEWEST_ROWS:
        return 0.0, new.astype(np.float64)
    origin, end = Z[old].mean(axis=0), Z[new].mean(axis=0)
    within = np.vstack([Z[old] - origin, Z[new] - end]).astype(np.float64)
    direction = (end - origin) / ((within**2).mean(axis=0) + 1e-5)
    joint = within[:, :n_joint]
    covariance = joint.T @ joint / len(joint) + 1e-5 * np.eye(n_joint)
    direction[:n_joint] = np.linalg.solve(covariance, (end - origin)[:n_joint])
    separation = float((end - origin) @ direction)
    return separation, (Z - origin) @ direction / max(separation, 1e-30)
