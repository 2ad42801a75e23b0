"""Very wide rows: each is fitted on a sample of its cells, and the tiles then go to threads.

Given the rows' coefficients and verdicts, all other work is done feature by feature. The tiles are
fixed, so the results do not depend on the number of threads.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from driftspan._threads import n_threads_for, side_by_side
from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.kernels.robust import new_regression, regress
from driftspan.kernels.wide import aligned, combine
from driftspan.trackers.robust import _block, _normalise
from driftspan.trackers.robust._forecast import Cells
from driftspan.trackers.robust._rank import review_rank
from driftspan.trackers.robust._rows import (
    VERDICT,
    admit,
    is_news,
    judge,
    screen,
    settle,
    whiten,
    write_cells,
    write_stats,
)
from driftspan.trackers.robust._state import FEATURE, MATRIX, NOTHING, BlockState, RowState

WIDE, TILE_WIDTH = 16384, 1024
# The sample is runs of neighbouring cells, so that each fills its cache lines.
_RUN, _LEAST_SAMPLE, _SAMPLED_ONE_IN, _CELLS_PER_DIRECTION = 32, 2048, 32, 64
# The sample must see the directions this far above the noise, in variance; else all cells are used.
_LEAST_SIGNAL = 50.0


class Sample(NamedTuple):
    """The cells on which rows are fitted, with a normalised basis of their own."""

    starts: Array  # of the runs
    mean: Array
    inverse_scale: Array
    variance: Array
    basis: Array
    prior: Array
    to_coefficients: Array  # from the coefficients on this basis to those on the whole one


def on_tiles(job: Callable[[int, int], object], n_tiles: int, n_cells: int) -> None:
    """Call `job(first, stop)` on ranges that cover the tiles, which hold `n_cells` of work."""
    count = n_threads_for(n_cells, n_tiles)
    cuts = [part * n_tiles // count for part in range(count + 1)]
    side_by_side(lambda span: job(*span), list(pairwise(cuts)))


def step_rows(
    state: RowState,
    sample: Sample,
    X: Array,
    low_rank: Array,
    sparse: Array,
    stats: Array,
    first: int,
    learn: bool,
) -> tuple[int, int]:
    """The counterpart of `_rows.step_rows`."""
    n_tiles, rank, _ = state.basis.shape
    X, low_rank, sparse = X[first:], low_rank[first:], sparse[first:]
    verdicts, coefficients = np.empty(len(X), VERDICT), np.empty((len(X), rank), sample.prior.dtype)
    count, act = _judge_rows(state, sample, X, learn, verdicts, coefficients)
    X, sums = X[:count], np.empty((n_tiles, count, 2))
    on_tiles(
        lambda *span: _settle_tiles(
            state, X, verdicts, coefficients, low_rank, sparse, sums, *span
        ),
        n_tiles,
        X.size,
    )
    _write_stats(sums, verdicts, rank, stats[first:])
    return first + count, act


def close_block(rows: RowState, block: BlockState) -> int:
    """The counterpart of `_block.close_block`."""
    size = len(rows.basis), rows.basis.size
    step = _block.plan_step(rows, block)
    on_tiles(lambda *span: _block.take_step(rows, block, step, *span), *size)
    keep, fade, along = _block.revise_memory(rows, step)
    on_tiles(lambda *span: _block.forget(rows, block, keep, fade, along, *span), *size)
    normalise(rows, block)
    return review_rank(rows, block)


def normalise(rows: RowState, block: BlockState) -> None:
    """The counterpart of `_normalise.normalise`."""
    size = len(rows.basis), rows.basis.size
    grams = np.empty((len(rows.basis), *rows.matrices.shape[1:]), rows.basis.dtype)
    for _ in range(_normalise.MOST_NORMALISATIONS):
        on_tiles(lambda *span: _normalise.measure_gram(rows, grams, *span), *size)
        *maps, is_accurate = _normalise.plan_turn(rows, block, grams)
        on_tiles(lambda *span, maps=maps: _normalise.take_turn(rows, *maps, *span), *size)
        if is_accurate:
            break


def choose_sample(state: RowState) -> Sample:
    """From each stretch of the row, the run of cells that has the most leverage."""
    n_features, rank = state.window.shape[1], state.basis.shape[1]
    prior, n_runs = state.matrices[MATRIX.prior], n_features // _RUN
    leave_out = state.features[:, FEATURE.leave_out].reshape(len(state.basis), -1, _RUN)
    leverages = np.einsum("tij->ti", leave_out, dtype=float).ravel()[:n_runs]
    n_cells = max(_LEAST_SAMPLE, n_features // _SAMPLED_ONE_IN, _CELLS_PER_DIRECTION * rank)
    stretch = max(n_features // n_cells, 1)
    best = leverages[: n_runs // stretch * stretch].reshape(-1, stretch).argmax(axis=1)
    for runs in best + stretch * np.arange(len(best)), np.arange(n_runs):
        tiles, places = np.divmod(runs, TILE_WIDTH // _RUN)
        basis = _runs_of(state.basis, tiles, places)
        gram = (basis.conj() @ basis.T).astype(prior.dtype)
        # Single precision cannot resolve a direction that is far weaker than the strongest.
        ridge = 30 * np.finfo(basis.dtype).eps * gram.trace().real + 1e-30
        if np.linalg.solve(gram + ridge * np.eye(rank), prior).trace().real < rank / _LEAST_SIGNAL:
            break
    inverse = np.linalg.inv(np.linalg.cholesky(gram + prior + 1e-3 * ridge * np.eye(rank)))
    return Sample(
        starts=runs * _RUN,
        mean=_runs_of(state.mean, tiles, places),
        inverse_scale=_runs_of(state.features[:, FEATURE.inverse_scale], tiles, places),
        variance=_runs_of(state.features[:, FEATURE.variance], tiles, places),
        basis=aligned(inverse.conj().astype(basis.dtype) @ basis),
        prior=inverse @ prior @ inverse.conj().T,
        to_coefficients=inverse.conj(),
    )


def _runs_of(array: Array, tiles: Array, places: Array) -> Array:
    """From (n_tiles, ..., width) to (..., n_runs × run)."""
    runs = array.reshape(*array.shape[:-1], -1, _RUN)[tiles, ..., places, :]
    return np.ascontiguousarray(np.moveaxis(runs, 0, -2)).reshape(*array.shape[1:-1], -1)


@kernel
def _judge_rows(
    state: RowState, sample: Sample, X: Array, learn: bool, verdicts: Array, coefficients: Array
) -> tuple[int, int]:
    fit, scalars = new_regression(sample.basis, sample.prior), state.scalars[0]
    cells = np.empty_like(fit.values)
    previous = state.window[(scalars.n_stored - 1) % len(state.window)]
    for row in range(len(X)):
        x, verdict, w = X[row], verdicts[row], coefficients[row]
        for run in range(len(sample.starts)):
            source, target = x[sample.starts[run] :], cells[run * _RUN :]
            for j in range(_RUN):
                target[j] = source[j]
        whiten(cells, sample.mean, sample.inverse_scale, fit.values)
        n_observed = screen(sample.variance, fit)
        outcome = regress(sample.basis, sample.prior, 1.0, fit)
        combine(fit.coefficients, sample.to_coefficients, w)
        judge(outcome, n_observed, w, state, verdict)
        verdict.slot = -1
        if learn and is_news(x, previous, scalars):
            act, previous = admit(w, state, verdict), x
            if verdict.weight:  # A sample's coefficients are noisier than the whole row's.
                scalars.recent_noise += verdict.weight * (len(x) / len(cells) - 1)
            if act != NOTHING:
                return row + 1, act
    return len(X), NOTHING


@kernel
def _settle_tiles(
    state: RowState,
    X: Array,
    verdicts: Array,
    coefficients: Array,
    low_rank: Array,
    sparse: Array,
    sums: Array,
    first: int,
    stop: int,
) -> None:
    """Tile by tile, so that each stays in the cache for all the rows."""
    width = state.basis.shape[2]
    cells = Cells(
        np.empty(width, X.dtype),
        np.empty(width, X.dtype),
        np.empty(width, X.dtype),
        np.empty(width, X.dtype),
        np.empty(width, state.features.dtype),
    )
    for tile in range(first, stop):
        mean, features = state.mean[tile], state.features[tile]
        start, end = tile * width, (tile + 1) * width
        for row in range(len(X)):
            x, n_observed = X[row, start:end], state.features.dtype.type(0)
            whiten(x, mean, features[FEATURE.inverse_scale], cells.values)
            combine(coefficients[row], state.basis[tile], cells.fitted)
            for j in range(len(x)):
                n_observed += state.features.dtype.type(cells.values[j] == cells.values[j])
            sums[tile, row, 0] = settle(x, cells, verdicts[row], state, tile, start)[0]
            sums[tile, row, 1] = n_observed
            if low_rank.shape[1]:
                scale = features[FEATURE.scale]
                write_cells(x, cells, mean, scale, low_rank[row, start:], sparse[row, start:])


@kernel
def _write_stats(sums: Array, verdicts: Array, rank: int, stats: Array) -> None:
    """`sums` holds each tile's and row's squared residuals and number of observed cells."""
    for row in range(sums.shape[1]):
        squares = n_observed = 0.0
        for tile in range(len(sums)):
            squares, n_observed = squares + sums[tile, row, 0], n_observed + sums[tile, row, 1]
        write_stats(squares, n_observed, verdicts[row].inside, rank, stats[row])
