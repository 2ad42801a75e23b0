"""What is learnt about each receiver: its floor, its gain, and whether that gain is believable."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.kernels.regression import Fit, classify, robust_solve, solve_kept
from driftspan.kernels.wide import weighted_gram
from driftspan.spectrum._layout import (
    CALIBRATED_GAIN,
    COUNT,
    EXCESS,
    FLOOR,
    GAIN,
    LEAST_FORGERY_DB,
    PATH,
    PRECISION,
    RIVAL_COUNT,
    RIVAL_GAIN,
    FusionState,
    decibels,
    linear,
    median,
)

MEMORY = 500
# A gain that rests on this many reports yields only to a rival that is clearly believable.
_ESTABLISHED = 20
# Cuts in deviations of the shadowing.
_BELIEVABLE, SUSPECT, _ABSURD = 2.0, 3.2, 4.0
_EXACT_DB = 1e-6


@kernel
def learn_floors(state: FusionState, reports: Array) -> None:
    """Take in a slot declared idle: each floor is a trimmed mean of its receiver's idle reports."""
    ring, clock = state.idle_reports, state.scalars[0]
    own, deviations = np.empty(len(ring)), np.empty(len(ring))
    for m in range(len(reports)):
        ring[int(clock.idle_slots) % len(ring), m] = reports[m]
        for slot in range(len(ring)):
            own[slot] = ring[slot, m]
        middle = median(own)
        for slot in range(len(ring)):
            deviations[slot] = abs(own[slot] - middle)
        cut, total, count = max(6 * median(deviations), LEAST_FORGERY_DB), 0.0, 0
        for slot in range(len(ring)):
            if deviations[slot] <= cut:
                total, count = total + own[slot], count + 1
        if count:
            state.receivers[FLOOR, m] = linear(total / count)
    clock.idle_slots += 1


@nonallocating
def is_believable(state: FusionState, m: int) -> bool:
    """Whether shadowing can explain a receiver's gain; one report gets less benefit of doubt."""
    receivers, clock = state.receivers, state.scalars[0]
    cut = 2.8 if receivers[COUNT, m] < 3 else _ABSURD
    # A gain that was measured under the noise floor is itself in doubt.
    doubt = clock.noise_variance / (receivers[GAIN, m] ** 2 * receivers[PRECISION, m])
    tolerance = max(cut * np.sqrt(clock.shadowing**2 + doubt), LEAST_FORGERY_DB)
    return not abs(receivers[EXCESS, m]) > tolerance


@nonallocating
def forget_gains_if_stale(state: FusionState, fits: bool) -> bool:
    """Start over once the gains have failed for longer than they held; returns whether to learn."""
    receivers, clock, held = state.receivers, state.scalars[0], 0.0
    clock.misfits = 0 if fits else clock.misfits + 1
    for m in range(receivers.shape[1]):
        held = max(held, receivers[COUNT, m])
    if clock.misfits > held:
        clock.misfits = 0
        for m in range(receivers.shape[1]):
            receivers[GAIN, m] = receivers[RIVAL_GAIN, m] = receivers[EXCESS, m] = np.nan
            receivers[COUNT, m] = receivers[PRECISION, m] = receivers[CALIBRATED_GAIN, m] = 0
        clock.calibration_weight = 0
    return fits


@nonallocating
def confirm_gain(state: FusionState, m: int, gain: float, precision: float) -> None:
    """Fold in a report that agrees with the receiver's gain, or is its first."""
    receivers = state.receivers
    known = receivers[GAIN, m] if receivers[COUNT, m] else gain
    receivers[PRECISION, m] = receivers[PRECISION, m] * (1 - 1 / MEMORY) + precision
    step = (gain - known) * precision / receivers[PRECISION, m]
    receivers[GAIN, m] = known + max(step, -0.9 * known)
    receivers[COUNT, m] = min(receivers[COUNT, m] + 1, MEMORY)
    receivers[RIVAL_COUNT, m] *= 0.9


@nonallocating
def contest_gain(state: FusionState, m: int, gain: float, precision: float, repeats: bool) -> bool:
    """Note a report that disagrees, and return whether its story has now displaced the gain.

    `repeats` says that it agrees with the receiver's earlier rejected reports.
    """
    receivers, shadowing = state.receivers, state.scalars[0].shadowing
    count = receivers[RIVAL_COUNT, m] + 1 if repeats else 1.0
    rival = (
        receivers[RIVAL_GAIN, m] + (gain - receivers[RIVAL_GAIN, m]) / count if repeats else gain
    )
    receivers[RIVAL_GAIN, m], receivers[RIVAL_COUNT, m] = rival, count

    held, excess = receivers[COUNT, m], abs(receivers[EXCESS, m])
    rival_excess = abs(receivers[EXCESS, m] + decibels(rival / receivers[GAIN, m]))
    if rival_excess < excess:
        wins = count >= held or rival_excess < _ABSURD * shadowing + _EXACT_DB < 0.8 * excess
    else:
        cut = _BELIEVABLE if held >= _ESTABLISHED else SUSPECT
        wins = count > held + 1 and rival_excess <= max(cut * shadowing, LEAST_FORGERY_DB)
    if wins:
        receivers[RIVAL_GAIN, m], receivers[RIVAL_COUNT, m] = receivers[GAIN, m], 1
        receivers[GAIN, m], receivers[COUNT, m] = rival, min(count, MEMORY)
        receivers[PRECISION, m] = precision * min(count, MEMORY)
    return bool(wins)


@kernel
def fit_geometry(state: FusionState) -> None:
    """Regress the gains on the path robustly; what is left is shadowing, or a standing lie."""
    receivers, clock = state.receivers, state.scalars[0]
    n_receivers, fits_exponent = receivers.shape[1], clock.given_exponent != clock.given_exponent
    rank, centre = 1 + fits_exponent, 0.0
    for m in range(n_receivers):
        centre += receivers[PATH, m] / n_receivers
    design, cells, small = np.empty((2, n_receivers)), np.empty((4, n_receivers)), np.empty(34)
    gram, ridge, normal = np.empty((rank, rank)), np.zeros((rank, rank)), np.empty((rank, rank))
    gains, fit = cells[0], Fit(small[:rank], cells[1], cells[2], normal, cells[3], small[2:])
    slope = 0.0 if fits_exponent else clock.given_exponent
    for m in range(n_receivers):
        design[0, m], design[1, m], fit.kept[m] = 1, receivers[PATH, m] - centre, 1
        gains[m] = decibels(receivers[GAIN, m]) - slope * design[1, m]
    weighted_gram(design, fit.kept, gram, fit.masked)
    for m in range(n_receivers):
        gains[m] = gains[m] if receivers[COUNT, m] else np.nan
        fit.kept[m] = receivers[COUNT, m] > 0
    robust_solve(design, gram, ridge, gains, _EXACT_DB, fit)

    # The solve's loose cut lets a liar inflate the shadowing, so trim again from the median.
    for m in range(n_receivers):
        fit.masked[m] = abs(gains[m] - fit.fitted[m])
    shadowing, count = median(fit.masked) / 0.6745, 0.0
    for _ in range(2):
        classify(gains, fit.fitted, max(SUSPECT * shadowing, _EXACT_DB), fit.kept)
        solve_kept(design, gram, ridge, gains, fit)
        count = squares = 0.0
        for m in range(n_receivers):
            receivers[EXCESS, m] = gains[m] - fit.fitted[m]
            if fit.kept[m]:
                count, squares = count + 1, squares + receivers[EXCESS, m] ** 2
        shadowing = np.sqrt(squares / (count - rank)) if count > rank else np.inf
    clock.shadowing = shadowing
    clock.exponent = fit.coefficients[rank - 1] if fits_exponent else slope
    clock.intercept = fit.coefficients[0] - clock.exponent * centre
    clock.intercept_variance = shadowing**2 / count
    if fits_exponent:
        weighted_gram(design, fit.kept, gram, fit.masked)
        mean = gram[0, 1] / count
        spread = gram[1, 1] - count * mean * mean
        lever = (centre + mean) ** 2 / spread if spread > 1e-12 else np.inf
        clock.intercept_variance += max(shadowing, _EXACT_DB) ** 2 * lever
