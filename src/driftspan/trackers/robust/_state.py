"""What RobustTracker remembers.

Everything but `mean` and `window` is *whitened*: centred, and divided by each feature's noise
scale. The basis is normalised, as `kernels.robust` defines it, and is held for a block of rows.

Arrays over the features are cut into tiles, along their first axis. An ordinary stream has one
tile. A very wide one has many, which fit the cache and can go to different threads.
"""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.wide import aligned_zeros
from driftspan.state import snapshot_part


class FeatureRows(NamedTuple):
    """The rows of `features`. They are stacked because each argument slows a one-row call."""

    scale: int  # the noise deviation, in the data's units; 0 until the feature has been observed
    inverse_scale: int
    variance: int  # signal plus noise
    leave_out: int  # 1 / (1 − leverage): turns a residual into that of the other cells' fit
    smoothness: int  # the weight of the last reading in a forecast
    carry: int  # and that of the fit's last error
    lag_products: int  # decayed Σ lag · error, where lag = last reading − fit
    lag_squares: int
    carry_products: int  # decayed Σ last error · error
    carry_squares: int
    cross_products: int  # decayed Σ lag · last error
    step_variance: int  # of a reading about the last one
    error_variance: int  # of the latest forecasts
    n_doubted: int  # readings in a row that were not trusted, and agree with each other
    persistence: int  # the share of such a reading's error that the next one repeats, on average
    lowest: int  # the range that two readings in a row have reached; real parts
    highest: int
    n_kept: int  # in this block, weighted
    squares: int  # of the kept residuals in this block
    n_rejected: int  # readings in a row
    n_steady: int  # the latest of those that agree with each other
    evidence: int  # the rows that the feature's loadings rest on
    scale_evidence: int  # the rows that its scale rests on
    chance_momentum: int  # the squared size of `momentum` if its steps were independent
    least_scale: int  # a floor that stays, even if the feature settles at exactly 0
    least_step: int  # the smallest change between consecutive readings
    n_moves: int  # how many such changes were looked at
    n_ties: int  # and how many equal readings


class ReadingRows(NamedTuple):
    """The rows of `readings`."""

    last: int  # the last trusted reading, or the forecast that stood in for it
    last_error: int  # its distance from the other features' fit
    previous: int  # the last reading, trusted or not
    residual: int  # its distance from the fit


class Matrices(NamedTuple):
    """The layers of `matrices`."""

    covariance: int  # of the coefficients, their own uncertainty included
    prior: int  # its inverse


FEATURE = FeatureRows(*range(len(FeatureRows._fields)))
READING = ReadingRows(*range(len(ReadingRows._fields)))
MATRIX = Matrices(*range(len(Matrices._fields)))

# The sums of the forecast's regression.
FORECAST_SUMS = (
    FEATURE.lag_products,
    FEATURE.lag_squares,
    FEATURE.carry_products,
    FEATURE.carry_squares,
    FEATURE.cross_products,
)

# What a kernel asks its caller to do before it goes on.
NOTHING, CLOSE_BLOCK, RESTART, GROW, SHRINK = range(5)

SCALARS = np.dtype(
    [
        # Options.
        ("decay", np.float64),  # per row, from the half-life
        ("center", np.bool_),
        ("chooses_rank", np.bool_),
        ("chooses_memory", np.bool_),
        # The stream.
        ("n_stored", np.int64),  # rows ever put in the window
        ("n_stalled", np.int64),  # equal rows in a row
        ("block_rows", np.int64),
        ("block_length", np.int64),
        ("follows_features", np.bool_),  # whether each one's own past is worth consulting
        ("n_parameters", np.float64),  # the rank, less what the prior settles
        # Memory.
        ("memory", np.float64),  # the rows that the basis rests on
        ("covariance_memory", np.float64),
        ("horizon", np.float64),  # the rows that `momentum` rests on
        # The test for a restart.
        ("level_spread", np.float64),  # running median of |log(a row's noise level)|
        ("cusum", np.float64),
        ("suspect_rows", np.int64),  # since `cusum` was last 0
        ("restart_patience", np.int64),
        ("n_vain_refits", np.int64),  # in a row, that showed nothing new
        ("fitted_to_noise", np.bool_),  # the last restart found no pattern, only more noise
        # The tests of the rank.
        ("candidate_power", np.float64),
        ("candidate_noise", np.float64),
        ("candidate_rows", np.int64),
        ("candidate_strength", np.float64),  # power over noise, at the last review
        ("recent_noise", np.float64),
        ("recent_rows", np.int64),
        ("rank_patience", np.int64),
        ("last_rank_step", np.int64),
    ],
    align=True,
)


@snapshot_part
class RowState(NamedTuple):
    """What the work on each row touches."""

    basis: Array  # (n_tiles, rank, width)
    mean: Array  # (n_tiles, width), double precision
    features: Array  # (n_tiles, FeatureRows, width), real
    readings: Array  # (n_tiles, ReadingRows, width)
    matrices: Array  # (Matrices, rank, rank), double precision
    residuals: Array  # (n_tiles, block, width): kept ones, times √weight; single precision
    coefficients: Array  # (block, rank + 1): its coefficients and the mean's 1, times √weight
    weights: Array  # (block,)
    window: Array  # (n_rows, n_features), a ring of the latest rows
    scalars: Array  # one record of SCALARS


@snapshot_part
class BlockState(NamedTuple):
    """What only the end of a block touches."""

    momentum: Array  # (n_tiles, rank + 1, width): the decayed sum of the steps of basis and mean
    candidate: Array  # (n_tiles, width): the strongest direction left in the residuals
    next_candidate: Array  # the power iteration's next iterate
    recent: Array  # (rank + 1, rank + 1): the coefficients' moments since the rank was reviewed


@snapshot_part
class RobustState(NamedTuple):
    rows: RowState
    block: BlockState


def tiled(array: Array, n_tiles: int, width: int) -> Array:
    """(..., n_features) as (n_tiles, ..., width). The padding is features that are never seen."""
    tiles = aligned_zeros((n_tiles, *array.shape[:-1], width), array.dtype)
    for tile, start in zip(tiles, range(0, array.shape[-1], width), strict=True):
        part = array[..., start : start + width]
        tile[..., : part.shape[-1]] = part
    return tiles


def untiled(array: Array, n_features: int) -> Array:
    """The inverse of `tiled`; a view if there is one tile."""
    return (array[0] if len(array) == 1 else np.concatenate(array, axis=-1))[..., :n_features]
