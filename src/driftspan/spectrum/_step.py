"""A fusion centre's work on each slot: busy or idle, forgeries, power, then learning."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.spectrum._detection import (
    LIE_MEMORY,
    decide,
    learn_credit,
    learn_floors,
    learn_noise,
    loud_limit_db,
)
from driftspan.spectrum._gains import MOVING_VARIANCE, fit_level, flag_unheard, learn_gains
from driftspan.spectrum._geometry import calibrate, estimate_power, fit_geometry
from driftspan.spectrum._layout import (
    UNCONFIRMED_REPORTS,
    Options,
    Scratch,
    State,
    Withheld,
    decibels,
    linear,
)

_ABSURD_DB = 500.0
_TRUST_MEMORY = 100
_REFIT_SLOTS = 16  # Gains change slowly, so the regression on distance need not follow every slot.


@nonallocating
def step_slots(
    options: Options,
    state: State,
    scratch: Scratch,
    Y: Array,
    slots: Array,
    flags: Array,
    learn: bool,
) -> None:
    """Judge and learn each slot."""
    if state.network[0].slots_to_refit < 0:  # The gains have come from a summary.
        _refit(options, state, scratch)
    for row in range(len(Y)):
        y, slot, forged = Y[row], slots[row], flags[row]
        for m in range(len(y)):
            floor_db = state.receivers[m].floor_db
            forged[m] = abs(y[m]) > _ABSURD_DB
            scratch.reports[m] = np.nan if forged[m] else y[m]
            scratch.floors[m] = 0.0 if np.isnan(floor_db) else linear(floor_db)
        is_confirmed, is_sure = decide(options, state, scratch, slot)
        slot.power_db = slot.uncertainty_db = slot.exponent = np.nan
        slot.withheld = Withheld.TOO_FEW_HEAR_IT.value if slot.busy else Withheld.IDLE.value
        if slot.is_idle:
            slot.withheld, is_confirmed, is_sure = Withheld.IDLE.value, False, False
        if is_confirmed:
            _judge_signal(options, state, scratch, slot, forged, learn and is_sure)
        elif slot.is_idle or not slot.busy:
            flag_unheard(state, scratch, forged)
        _flag_against_floors(state, scratch, slot.is_idle, forged)
        if learn:
            _learn_trust(state, y, forged, is_sure)
            learn_credit(options, state, scratch, is_confirmed)
            if not is_sure:
                learn_noise(state, scratch, slot.is_idle)
            if slot.is_idle or not slot.busy:
                learn_floors(state, scratch, slot.is_idle)


@nonallocating
def _judge_signal(
    options: Options, state: State, scratch: Scratch, slot: Any, forged: Array, learn: bool
) -> None:
    network = state.network[0]
    level, variance = fit_level(state, scratch, forged)
    if learn:
        has_restarted = learn_gains(state, scratch, level)
        network.has_gains = True
        network.slots_to_refit -= 1
        if has_restarted or network.slots_to_refit <= 0:
            _refit(options, state, scratch)
        if not np.isnan(slot.known_db):
            least = network.busy_variance / len(forged)
            calibrate(state, slot.known_db - decibels(level), max(variance, least))
    if network.busy_variance <= MOVING_VARIANCE:
        for m in range(len(forged)):
            receiver = state.receivers[m]
            shadowing = receiver.shadowing_db
            forged[m] |= shadowing > receiver.shadowing_limit_db and not np.isnan(
                scratch.reports[m]
            )
    if network.has_gains:
        estimate_power(options, state, level, variance, slot)


@nonallocating
def _refit(options: Options, state: State, scratch: Scratch) -> None:
    network = state.network[0]
    network.slots_to_refit = min(network.busy_slots // 4, _REFIT_SLOTS)
    if options.has_distances:
        fit_geometry(options, state, scratch)


@nonallocating
def _flag_against_floors(state: State, scratch: Scratch, is_idle: bool, forged: Array) -> None:
    """Flag a loud report of a slot declared idle, and one far under the receiver's own floor."""
    for m in range(len(forged)):
        receiver = state.receivers[m]
        if receiver.floor_reports > UNCONFIRMED_REPORTS:
            shortfall = receiver.floor_db - scratch.reports[m]
            forged[m] |= shortfall > 0 and shortfall > 2 * loud_limit_db(state, m)
        forged[m] |= is_idle and scratch.loud[m] and receiver.floor_reports > 0


@nonallocating
def _learn_trust(state: State, y: Array, forged: Array, is_busy: bool) -> None:
    n_onsets = 0
    for m in range(len(forged)):
        receiver = state.receivers[m]
        if not np.isnan(y[m]):
            receiver.n_reports += 1
            rate = 1 / min(receiver.n_reports + 1, _TRUST_MEMORY)
            receiver.honest_share += rate * (1 - forged[m] - receiver.honest_share)
            n_onsets += forged[m] and not receiver.was_forged
            receiver.was_forged = forged[m]
    if is_busy:
        network = state.network[0]
        rate = 1 / min(network.busy_slots + 1, LIE_MEMORY)
        network.busy_lie_rate += rate * (n_onsets / len(forged) - network.busy_lie_rate)
