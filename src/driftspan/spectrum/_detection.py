"""Busy or idle: each receiver's floor and noise, and the two tests for a signal above them."""

from typing import Any

import numpy as np

from driftspan.kernels.jit import nonallocating
from driftspan.spectrum._layout import (
    CONTRADICTION,
    LEAST_DEVIATION_DB,
    MOST_REPORTS,
    UNCONFIRMED_REPORTS,
    Doubt,
    Options,
    Scratch,
    State,
    shrunk,
)

LOUD = 4.5  # In deviations of the noise: honest noise is this high once in 300,000 reports.
SURE_SCORE = 5.0  # No false alarm reaches this, so gains may be learnt.
# What is assumed before any idle slot, with its weight. Real receivers have 0.3 to 1.2 dB of noise,
# and their floors move together by a few tenths of a dB from one hour to the next.
NOISE_VARIANCE, NOISE_REPORTS, COMMON_VARIANCE, COMMON_SLOTS = 1.0, 4.0, 0.5**2, 3.0
_POOLED_REPORTS = 8.0
# Until some idle slots have shown otherwise, lies are taken to be this common. It halves each slot.
_FIRST_LIE_RATE = 0.2
LIE_MEMORY = 100.0
# The share of the false alarms that is granted to the test of loud reports.
LOUD_SHARE = 0.2


@nonallocating
def noise_variance(state: State, m: int) -> float:
    """That of a report about the floor, with the floor's own error."""
    receiver = state.receivers[m]
    pooled = state.network[0].idle_variance
    variance = shrunk(receiver.idle_variance, receiver.idle_reports, pooled, _POOLED_REPORTS)
    return max(variance, 1e-12) * (1 + 1 / receiver.floor_reports if receiver.floor_reports else 1)


@nonallocating
def loud_limit_db(state: State, m: int) -> float:
    return float(max(LOUD * np.sqrt(noise_variance(state, m)), LEAST_DEVIATION_DB))


@nonallocating
def decide(options: Options, state: State, scratch: Scratch, slot: Any) -> tuple[bool, bool]:
    """Fill in the decision. Returns whether several receivers confirm a signal, and surely so."""
    receivers, n_reports, n_judged, n_loud, n_credible = state.receivers, 0, 0, 0, 0
    slot.lone_receiver, lone_slots = -1, 0
    for m in range(len(receivers)):
        excess = scratch.reports[m] - receivers[m].floor_db
        scratch.loud[m] = excess > loud_limit_db(state, m)
        n_reports += not np.isnan(scratch.reports[m])
        n_judged += not np.isnan(excess)
        n_loud += scratch.loud[m]
        if scratch.loud[m] and receivers[m].credit >= 1:
            n_credible += 1
            if receivers[m].lone_slots >= lone_slots:
                slot.lone_receiver, lone_slots = m, receivers[m].lone_slots + 1
    if n_judged < 2:
        slot.busy, slot.score, slot.lone_receiver = True, np.nan, -1
        slot.doubt = Doubt.TOO_FEW_REPORTS.value if n_reports < 2 else Doubt.NO_NOISE_FLOOR.value
        if slot.is_idle:
            slot.busy, slot.doubt = False, Doubt.NONE.value
        return n_reports > 1, n_reports > 1

    network, allowed = state.network[0], LOUD_SHARE * options.false_alarm_rate
    lie_rate = max(network.idle_lie_rate, network.busy_lie_rate)
    lie_rate += _FIRST_LIE_RATE * 0.5 ** min(network.unconfirmed_slots, 60.0)
    is_loud = 2 * n_loud > n_judged or (
        n_credible > 1 and _poisson_tail(n_judged * lie_rate, n_credible) < allowed
    )
    slot.score = _pooled_score(state, scratch, is_loud)
    is_confirmed = is_loud or slot.score > options.threshold
    # Chance lies seldom repeat, so each further loud slot from one receiver adds to the evidence.
    is_carried = n_credible > 0 and n_judged * lie_rate**lone_slots < allowed
    slot.busy, slot.doubt = is_confirmed or is_carried, Doubt.NONE.value
    if is_confirmed or not (is_carried or n_loud == 1):
        slot.lone_receiver = -1
    else:
        slot.doubt = Doubt.ONE_RECEIVER_ALONE.value
        if not n_credible:
            for m in range(len(receivers)):
                slot.lone_receiver = m if scratch.loud[m] else slot.lone_receiver
    return is_confirmed, is_loud or slot.score > SURE_SCORE


@nonallocating
def _poisson_tail(mean: float, count: int) -> float:
    """P(K ≥ count), bounded by a geometric series from its first term."""
    if count <= mean:
        return 1.0
    log_term = -mean
    for k in range(1, count + 1):
        log_term += np.log(mean / k)
    return float(np.exp(log_term) / (1 - mean / (count + 1)))


@nonallocating
def _pooled_score(state: State, scratch: Scratch, with_loud: bool) -> float:
    """The reports' winsorized mean excess over their floors, in standard errors."""
    count, total, weights = 0, 0.0, 0.0
    highest = second_highest = -np.inf
    lowest = second_lowest = np.inf
    for m in range(len(scratch.reports)):
        excess = scratch.reports[m] - state.receivers[m].floor_db
        if np.isnan(excess) or (scratch.loud[m] and not with_loud):
            continue
        weight = 1 / np.sqrt(noise_variance(state, m))
        score = weight * excess
        if score < -LOUD:  # Noise cannot fall so far, and a liar must not hide a signal.
            continue
        count, total, weights = count + 1, total + score, weights + weight
        second_highest, highest = max(second_highest, min(score, highest)), max(highest, score)
        second_lowest, lowest = min(second_lowest, max(score, lowest)), min(lowest, score)
    if count < 3:
        return float(lowest) if count else 0.0
    total += second_highest - highest + second_lowest - lowest
    network = state.network[0]
    common = network.common_variance if network.declared_slots else 0.0
    return float(total / np.sqrt(count + common * weights**2))


@nonallocating
def learn_credit(options: Options, state: State, scratch: Scratch, is_confirmed: bool) -> None:
    """A loud report earns a slot of credit if others confirm it, and otherwise spends one."""
    network, n_reports, n_onsets = state.network[0], 0, 0
    for m in range(len(scratch.reports)):
        receiver = state.receivers[m]
        if np.isnan(scratch.reports[m]):
            continue
        is_lone = scratch.loud[m] and not is_confirmed
        n_reports += 1
        n_onsets += is_lone and not receiver.lone_slots and receiver.credit >= 1
        receiver.lone_slots = receiver.lone_slots + is_lone if scratch.loud[m] else 0
        if is_lone:
            receiver.credit = max(receiver.credit - 1, 0.0)
        else:  # A quiet slot earns so little that a liar stays within the false alarms.
            earned = 1.0 if scratch.loud[m] else options.false_alarm_rate
            receiver.credit = min(receiver.credit + earned, options.lone_slots)
    if n_reports and not is_confirmed:
        network.unconfirmed_slots = min(network.unconfirmed_slots + 1, LIE_MEMORY)
        change = n_onsets / n_reports - network.idle_lie_rate
        network.idle_lie_rate += change / network.unconfirmed_slots


@nonallocating
def learn_noise(state: State, scratch: Scratch, is_declared: bool) -> None:
    """Learn the scatter about the floors from a slot without a sure signal."""
    network, count, total, variances = state.network[0], 0, 0.0, 0.0
    for m in range(len(scratch.reports)):
        excess = scratch.reports[m] - state.receivers[m].floor_db
        if abs(excess) <= loud_limit_db(state, m):
            count, total = count + 1, total + excess
            variances += noise_variance(state, m)
    if count < 2:
        return
    # A weak signal or a joint drift raises all reports, and is no part of a receiver's noise.
    mean, pooled = total / count, 0.0
    for m in range(len(scratch.reports)):
        receiver = state.receivers[m]
        excess = scratch.reports[m] - receiver.floor_db
        if abs(excess) <= loud_limit_db(state, m):
            square = (excess - mean) ** 2 * count / (count - 1)
            if receiver.floor_reports:
                square /= 1 + 1 / receiver.floor_reports
            receiver.idle_reports = min(receiver.idle_reports + 1, MOST_REPORTS)
            receiver.idle_variance += (square - receiver.idle_variance) / receiver.idle_reports
            pooled += square / count
    network.idle_reports = min(network.idle_reports + count, MOST_REPORTS * count)
    network.idle_variance += (pooled - network.idle_variance) * count / network.idle_reports
    if is_declared and network.declared_slots:
        joint = mean**2 - variances / count**2
        change = (joint - network.common_variance) / (network.declared_slots + COMMON_SLOTS)
        network.common_variance = max(network.common_variance + change, 0.0)


@nonallocating
def learn_floors(state: State, scratch: Scratch, is_declared: bool) -> None:
    """Average the reports of a slot declared idle. One only found idle fills in missing floors."""
    for m in range(len(scratch.reports)):
        receiver, report = state.receivers[m], scratch.reports[m]
        is_new = np.isnan(receiver.floor_db) or 0 < receiver.floor_reports < _POOLED_REPORTS
        if np.isnan(report) or not (is_declared or is_new):
            continue
        excess, limit = report - receiver.floor_db, loud_limit_db(state, m)
        if abs(excess) > limit:
            is_lower = excess < 0 and receiver.floor_reports <= UNCONFIRMED_REPORTS
            count = 0.0 if is_lower else max(receiver.floor_reports - CONTRADICTION, 0.0)
            receiver.floor_reports = count
            if count:
                continue
        receiver.floor_reports = min(receiver.floor_reports + 1, MOST_REPORTS)
        if receiver.floor_reports == 1:
            receiver.floor_db = report
        else:
            receiver.floor_db += excess / receiver.floor_reports
    network = state.network[0]
    network.declared_slots = min(network.declared_slots + is_declared, MOST_REPORTS)
