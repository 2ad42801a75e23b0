"""Rare real events: rejected values that similar rows have too."""

import copy
from numbers import Integral

import numpy as np

from driftspan._types import Array
from driftspan.batch._cleaning import Cleaning, take_step
from driftspan.batch._table import choose_rank, good_rows
from driftspan.kernels.jit import kernel

# A value recurs if two of the three most similar rows repeat it, to within half of its error.
_NEIGHBOURS, _WITNESSES, _CLOSE = 3, 2, 0.5
# Beyond this many deviations, a value that is repeated exactly is a code such as -9999.
_SENTINEL = 100.0
# In deviations: one huge error must not decide whether a row is real.
_LARGEST_COUNTED = 10.0
# Chance confirms up to about 2% of gross errors, so a smaller share than this shows nothing.
# With few columns to tell rows apart it confirms more: up to the second number over the width.
_LEAST_CONFIRMED, _NARROW_CHANCE = 0.05, 0.6
# Where most of a column's rejected values recur, all are real up to this multiple of the largest.
_EVENT_REACH = 1.5
# Events are left out if keeping them saves under the first factor of squared error, and costs the
# other rows over the second: an object that crosses a still background.
_CLEAR_GAIN, _CLEAR_COST = 2.0, 10.0
# The share of the events' variance that their columns are not expected to explain.
_EVENT_NOISE = 0.05


def no_events(n_features: int) -> Array:
    """An empty range for each column."""
    return np.repeat([[np.inf], [-np.inf]], n_features, axis=1)


def with_events(cleaning: Cleaning, wanted: float | None) -> tuple[Cleaning, Array]:
    """Take back the rejected values that recur; also give each column's range of real events."""
    Z, good, none = cleaning.Z, cleaning.good, no_events(cleaning.Z.shape[1])
    seen = np.isfinite(Z)
    in_cluster = np.any([np.zeros_like(good), *cleaning.clusters], axis=0) & ~good
    rejected = seen & ~(cleaning.kept & good[:, None]) & ~in_cluster[:, None]
    expected = np.where(good[:, None], cleaning.filled, cleaning.filled[good].mean(axis=0))
    confirmed = _recurring(Z, expected, rejected, ~in_cluster)
    # A rejected row is real if most of its error is confirmed.
    errors = np.where(rejected, np.minimum(np.abs(Z - expected), _LARGEST_COUNTED), 0) ** 2
    is_real = good | (2 * np.sum(errors * confirmed, axis=1) > errors.sum(axis=1))
    confirmed &= is_real[:, None]
    chance = max(_LEAST_CONFIRMED, _NARROW_CHANCE / Z.shape[1]) * rejected.sum(axis=0)
    most = np.maximum(rejected[is_real].sum(axis=0) / 2, _WITNESSES)
    is_eventful = confirmed.sum(axis=0) >= np.maximum(most, chance)
    if confirmed.sum() <= chance.sum():
        confirmed &= is_eventful
        if not confirmed.any():
            return cleaning, none

    values = np.where(confirmed, Z, 0)
    ends = _EVENT_REACH * np.array([values.min(axis=0), values.max(axis=0)])
    events = np.where(is_eventful, ends, none)
    wider = copy.copy(cleaning)
    wider.kept = cleaning.kept | confirmed | ((events[0] <= Z) & (events[1] >= Z))
    wider.good, wider.first_gap = is_real, Z.shape[1]
    wider.filled = np.where(wider.kept, Z, cleaning.filled)
    wider.unknown = np.where(wider.kept, 0, cleaning.unknown)
    if not _is_worth_keeping(cleaning, wider, wanted):
        return cleaning, none
    added = np.mean((wider.filled - cleaning.filled)[is_real] ** 2, axis=0)
    wider.errors = cleaning.errors + _EVENT_NOISE * added
    take_step(wider, revises=False)
    return wider, events


def _is_worth_keeping(without: Cleaning, wider: Cleaning, wanted: float | None) -> bool:
    """Set each table's components against the other table. An open rank may grow by one."""
    unit, is_open = without.units, not isinstance(wanted, Integral)
    tables = good_rows(without), good_rows(wider)
    rank = min(choose_rank(tables[0], unit, wanted) + is_open, len(unit) - 1) or 1
    fits = [table.spectrum(unit, rank) for table in tables]
    (own, disturbed), (forgone, gained) = (
        [table.residuals(unit, mean, spectrum.axes).sum() for mean, spectrum in fits]
        for table in tables
    )
    return bool(forgone >= _CLEAR_GAIN * gained or (not is_open and disturbed <= _CLEAR_COST * own))


def _recurring(Z: Array, expected: Array, rejected: Array, witnesses: Array) -> Array:
    """The rejected cells that the `witnesses` most like their row, that cell aside, confirm.

    Gross errors are independent of the rest of their row, so only chance confirms one.
    """
    # Far cells must count as alike without drowning the others.
    places = np.arcsinh(np.where(np.isfinite(Z), Z, expected))
    rows = np.flatnonzero(rejected.any(axis=1))
    norms = np.sum(places**2, axis=1)
    apart = norms[rows, None] + np.where(witnesses, norms, np.inf) - 2 * places[rows] @ places.T
    apart[np.arange(len(rows)), rows] = np.inf
    confirmed = np.zeros_like(rejected)
    _confirm(Z, expected, rejected, rows, apart, np.ascontiguousarray(places.T), confirmed)
    return confirmed


@kernel
def _confirm(
    Z: Array,
    expected: Array,
    rejected: Array,
    rows: Array,
    apart: Array,
    columns: Array,
    out: Array,
) -> None:
    nearest, gaps = np.empty(_NEIGHBOURS, np.int64), np.empty(_NEIGHBOURS)
    for index, row in enumerate(rows):
        for j in range(Z.shape[1]):
            if not rejected[row, j]:
                continue
            for slot in range(_NEIGHBOURS):
                nearest[slot], gaps[slot] = -1, np.inf
            for other in range(len(Z)):
                gap = apart[index, other] - (columns[j, other] - columns[j, row]) ** 2
                if gap < gaps[-1] and Z[other, j] == Z[other, j]:
                    slot = _NEIGHBOURS - 1
                    while slot and gap < gaps[slot - 1]:
                        nearest[slot], gaps[slot] = nearest[slot - 1], gaps[slot - 1]
                        slot -= 1
                    nearest[slot], gaps[slot] = other, gap
            limit, count = _CLOSE * abs(Z[row, j] - expected[row, j]), 0
            for slot in range(_NEIGHBOURS):
                other = int(nearest[slot])
                difference = abs(Z[other, j] - Z[row, j])
                is_code = difference == 0 and abs(Z[row, j]) > _SENTINEL
                count += other >= 0 and difference < limit and not is_code
            out[row, j] = count >= _WITNESSES
