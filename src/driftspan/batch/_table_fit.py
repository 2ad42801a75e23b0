"""From a table in its own units to its cleaned principal components."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from driftspan._matrices import row_medians
from driftspan._types import Array
from driftspan.batch._cleaning import clean, fits_rows, from_exact
from driftspan.batch._events import no_events, with_events
from driftspan.batch._factors import CellTest, screen
from driftspan.batch._noise_free import exact_low_rank
from driftspan.batch._table import Table, choose_rank, good_rows
from driftspan.errors import InputError

# The errors' model is fitted to at most this many rows, and applied to the others.
_SAMPLE_ROWS = 2000
# Beyond this many deviations a value is an error whatever the model, and its square could overflow.
_ABSURD = 1e12
# A rejected value is put back if it is within this many deviations of what the components leave.
_HARMLESS, _PUTTING_BACK_ROUNDS = 3.0, 3
# In half-widths of a column's range.
_FAR_OUT = 2.0


class TableFit(NamedTuple):
    """All in the data's units, but for `test` and `events`, which see (x − centre) / unit."""

    mean: Array
    components: Array
    variances: Array
    total_variance: float
    centre: Array
    unit: Array
    test: CellTest
    events: Array  # (2, n_features), standardised: values between these are always kept
    tolerance: Array  # and so are those this close to what was expected
    low: Array
    high: Array


def fit_table(X: Array, wanted: float | None, seed: int) -> TableFit:
    """`wanted` is a rank, a share of the variance, or None."""
    order = _shuffle(X, seed)
    order = order[np.count_nonzero(np.isfinite(X), axis=1)[order] > 0]
    if len(order) < 2:
        raise InputError(f"Found {len(order)} sample(s) with a finite value; expected at least 2.")
    sample = X[order[:_SAMPLE_ROWS]]
    centre, unit, is_sparse = _centre_and_unit(sample)
    Z = _standardised(sample, centre, unit)
    low_rank = None if is_sparse else exact_low_rank(Z, centre, unit)
    if low_rank is None:
        cleaning = clean(Z, unit, int(wanted) if isinstance(wanted, Integral) else 0, is_sparse)
        cleaning, events = with_events(cleaning, wanted)
    else:
        cleaning, events = from_exact(Z, unit, low_rank), no_events(len(unit))
        wanted = wanted or len(cleaning.axes)
    assert cleaning.test is not None
    table = good_rows(cleaning)
    if len(order) > _SAMPLE_ROWS:
        Z = _standardised(X[order], centre, unit)
        kept, fitted, variances = screen(cleaning.test, Z)
        kept |= (events[0] <= Z) & (events[1] >= Z)
        np.copyto(fitted, Z, where=kept)
        np.copyto(variances, 0, where=kept)
        good = fits_rows(cleaning, fitted, kept, np.isfinite(Z))
        if 2 * good.sum() > len(good):
            table = Table(Z[good], fitted[good], variances[good])

    rank = choose_rank(table, unit, wanted)
    low, high = cleaning.bounds()
    for round_ in range(_PUTTING_BACK_ROUNDS + 1):
        mean, spectrum = table.spectrum(unit, rank)
        left = table.residuals(unit, mean, spectrum.axes)
        tolerance = _HARMLESS * np.sqrt(np.maximum(left, left.mean()))
        harmless = (np.abs(table.Z - table.filled) <= tolerance / unit) & (table.unknown > 0)
        if round_ == _PUTTING_BACK_ROUNDS or harmless.sum() <= 1e-4 * harmless.size * round_:
            break
        table.filled[harmless], table.unknown[harmless] = table.Z[harmless], 0

    axes = _completed(spectrum.axes, rank)
    signs = np.sign(axes[np.arange(rank), np.abs(axes).argmax(axis=1)])
    unbiased = len(table.Z) / max(len(table.Z) - 1, 1)
    return TableFit(
        mean=centre + mean * unit,
        components=axes * signs[:, None],
        variances=np.pad(spectrum.variances, (0, rank - len(spectrum.variances))) * unbiased,
        total_variance=spectrum.total * unbiased,
        centre=centre,
        unit=unit,
        test=cleaning.test,
        events=events,
        tolerance=tolerance,
        low=centre + low * unit,
        high=centre + high * unit,
    )


def repair(fit: TableFit, X: Array) -> tuple[Array, Array]:
    """X with expected values in its gaps and rejected cells, and the mask of the kept cells."""
    Z = _standardised(X, fit.centre, fit.unit)
    kept, fitted, _ = screen(fit.test, Z)
    kept |= (fit.events[0] <= Z) & (fit.events[1] >= Z)
    expected = fit.centre + fitted * fit.unit
    kept |= np.abs(X - expected) <= fit.tolerance
    rows = np.flatnonzero(~kept.all(axis=1))
    middle, reach = (fit.high + fit.low) / 2, (fit.high - fit.low) / 2
    # A row that is far out all over may well be so in its gaps too.
    n_far = np.sum(kept[rows] & (np.abs(X[rows] - middle) > _FAR_OUT * reach), axis=1)
    rows = rows[2 * n_far <= kept[rows].sum(axis=1)]
    expected[rows] = np.clip(expected[rows], fit.low, fit.high)
    return np.where(kept, X, expected), kept


def _shuffle(X: Array, seed: int) -> Array:
    """An order of the rows that looks random, and depends on their values alone."""
    bits = np.where(np.isnan(X), np.nan, X + 0.0).view(np.uint64)
    keys: Any = (
        np.random.default_rng(seed).integers(1 << 63, size=X.shape[1], dtype=np.uint64) * 2 + 1
    )
    bits ^= bits >> np.uint64(32)
    hashes = np.asarray(bits @ keys)
    # Equal rows are numbered, or a sample would hold all of them or none.
    order = np.argsort(hashes)
    ordered = hashes[order]
    hashes = (
        ordered
        + (np.arange(len(X)) - np.searchsorted(ordered, ordered)).astype(np.uint64) * keys[0]
    )
    return np.asarray(order[np.argsort((hashes ^ (hashes >> np.uint64(31))) * keys[0])])


def _centre_and_unit(X: Array) -> tuple[Array, Array, bool]:
    """Medians and robust deviations. Where most values tie, a higher quantile serves.

    Also whether the table is sparse: mostly zeros, in which case the other values are the signal.
    """
    columns = np.where(np.isfinite(X), X, np.nan).T
    centre = np.nan_to_num(row_medians(columns))
    sizes = np.sort(np.abs(columns - centre[:, None]), axis=1)
    last, unit = np.maximum(np.isfinite(sizes).sum(axis=1) - 1, 0), np.zeros(len(centre))
    for quantile, deviations in (0.7, 1.04), (0.85, 3), (0.95, 3), (1, 3):
        size = sizes[np.arange(len(sizes)), np.ceil(quantile * last).astype(int)] / deviations
        # Differences of a few bits are rounding, and no scale.
        unit = np.where(unit > 0, unit, np.where(size > 1e-14 * np.abs(centre), size, 0))
    is_sparse = bool(np.mean(centre == 0) > 0.5 and np.mean(X == 0) > 0.5)
    if is_sparse:
        typical = np.nan_to_num(row_medians(np.where(sizes > 0, sizes, np.nan)))
        unit = np.where(centre == 0, np.maximum(unit, typical), unit)
    unit = np.where(unit > 0, unit, np.median(unit[unit > 0]) if unit.any() else 1.0)
    return centre, unit, is_sparse


def _standardised(X: Array, centre: Array, unit: Array) -> Array:
    with np.errstate(over="ignore"):
        Z: Array = (X - centre) / unit
    return np.clip(Z, -_ABSURD, _ABSURD, out=Z)


def _completed(axes: Array, rank: int) -> Array:
    """Orthonormal rows, with arbitrary ones added if there were too few rows to give them all."""
    if len(axes) == rank:
        return axes
    return np.asarray(np.linalg.qr(np.vstack([axes, np.eye(rank, axes.shape[1])]).T)[0].T[:rank])
