"""What RobustTracker remembers.

Everything but `mean` and `window` is *whitened*: each feature is divided by its noise scale.
The basis has one more row than the rank. That row is a correction to the mean, and its
coefficient is always 1, so that one recursion learns both.

Arrays of one shape are stacked, because every argument adds to the cost of a single-row call.
"""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.state import snapshot_part

# Rows of `features`.
(
    SCALE,  # the noise deviation, in the data's units; 0 until the feature has been observed
    INVERSE_SCALE,
    SCALE_EVIDENCE,  # the number of rows that the scale rests on
    LEVERAGE,
    VARIANCE,  # signal plus noise
    EVIDENCE,  # the number of rows that the feature's basis column rests on
    GAINED,  # evidence since the last upkeep
    SQUARES,  # weighted squared residuals since the last upkeep
    REFUSED,  # rejections since the last upkeep
    STREAK,  # rejections since the feature last fitted
    ENERGY,  # the squared size that `momentum` would have if corrections were independent
    LEAST_SCALE,  # a floor that stays, even if the feature settles at exactly 0
    HIGH_SCALE,  # a slow running upper quantile of the scale
    LEAST_STEP,  # the smallest change seen between consecutive readings
    MOVES,  # how many such changes
    TIES,  # how many consecutive readings were equal
) = range(16)
N_FEATURE_ROWS = 16
# What stays true of a sensor when the subspace changes.
LASTING = slice(LEAST_SCALE, TIES + 1)

# Layers of `matrices`.
(
    GRAM,
    SAMPLE_GRAM,
    RIDGE,
    COVARIANCE,  # of the coefficients
    FACTOR,  # Cholesky factor of the covariance plus noise, as of the last upkeep
    RECENT,  # sum of the coefficients' outer products since the rank was last reviewed
) = range(6)
N_MATRICES = 6

# Rows of `scout`.
DIRECTION, PULL = range(2)

# What a kernel asks its caller to do before it goes on.
NOTHING, UPKEEP, RESTART, GROW, SHRINK = range(5)

SCALARS = np.dtype(
    [
        ("decay", np.float64),  # per row, from the half-life
        ("memory", np.float64),  # rows that the basis rests on
        ("horizon", np.float64),  # rows that `momentum` rests on
        ("energy", np.float64),  # like ENERGY, summed over the features
        ("basis_energy", np.float64),  # the same without the mean's row
        ("lag", np.float64),  # running mean of the corrections' alignment beyond chance
        ("wobble", np.float64),  # running median of |log(a row's noise level)|
        ("suspicion", np.float64),  # cumulative sum of surprising rows
        ("scout_power", np.float64),
        ("scout_noise", np.float64),
        ("recent_noise", np.float64),
        ("scout_rows", np.int64),
        ("recent_rows", np.int64),
        ("suspect_rows", np.int64),  # rows since `suspicion` was last 0
        ("false_alarms", np.int64),  # refits in a row that showed nothing new
        ("restart_patience", np.int64),
        ("rank_patience", np.int64),
        ("last_rank_step", np.int64),
        ("age", np.int64),  # rows since the last start
        ("repeats", np.int64),
        ("stored", np.int64),  # rows ever put in the window
        ("block_rows", np.int64),  # rows since the last upkeep
        ("block_length", np.int64),
        ("center", np.bool_),
        ("chooses_rank", np.bool_),
        ("chooses_memory", np.bool_),
        ("subsampling", np.bool_),
        ("fitted_to_noise", np.bool_),  # the last restart found no pattern, only more noise
    ]
)


@snapshot_part
class RobustState(NamedTuple):
    basis: Array  # (rank + 1, n_features)
    anchor: Array  # the basis at the last upkeep
    momentum: Array  # decayed sum of the basis's corrections
    mean: Array  # (n_features,), double precision
    features: Array  # (N_FEATURE_ROWS, n_features)
    matrices: Array  # (N_MATRICES, rank + 1, rank + 1), double precision
    scout: Array  # (2, n_features): the strongest direction left in the residuals
    window: Array  # (window rows, n_features), a ring of the latest rows
    sample: Array  # the cells on which a very wide row is fitted; empty for other widths
    sample_basis: Array  # (rank + 1, len(sample))
    scalars: Array  # one record of SCALARS
