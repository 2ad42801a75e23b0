"""Each feature's forecast from the other features and from its own past.

    forecast = fit + smoothness · (last − fit) + carry · last_error

The two weights come from a regression of the fit's errors, and sum to at most 1. Both are 0 for
independent rows. `smoothness` is near 1 for a sensor that hardly moves between rows, and `carry`
for one that follows its peers with a slowly changing offset. `last` is the last reading that
was *trusted*: close to its forecast, or confirmed by the readings after it.
"""

from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
from driftspan.kernels.wide import abs2, select
from driftspan.trackers.robust._state import FEATURE, READING

# A reading within this many of the forecast's recent errors is trusted.
_TRUSTED_ERRORS = 3.0
# Both that error and `persistence` follow about the last ten cases.
_RATE = 0.1
_LEAST_ERROR_VARIANCE, MOST_ERROR_VARIANCE = 1e-3, 1e30
# Two readings agree if they differ by less than this share of their error.
AGREEMENT = 0.5
# A smooth feature's fit is held within this share of the range that it has shown, beyond each end.
_RANGE_MARGIN = 0.25
# Independent readings step by twice their variance. Under this share of it a feature is smooth.
SMOOTH_STEPS, _STEP_RATE = 0.6, 0.03
# The weights rest on this many rows. Where both terms say the same, this ridge favours the safer.
_CARRY_RIDGE = 0.05
SMOOTHNESS_ROWS = 400.0
# A feature's past matters if it explains this many variances of its errors (chance gives 1),
# or if it has been rejected this many times in a row.
_CLEAR_SMOOTHNESS, _FAILING_ROWS = 40.0, 4


class Cells(NamedTuple):
    """One tile of a row, whitened."""

    values: Array
    fitted: Array
    forecast: Array
    expected: Array  # what the caller is told
    kept: Array  # 1 or 0


@nonallocating
def is_smooth(features: Array, j: int) -> Any:
    """Whether a feature's last reading is a far better guess than its mean."""
    share = features.dtype.type(SMOOTH_STEPS)
    return features[FEATURE.step_variance, j] < share * features[FEATURE.variance, j]


@nonallocating
def forecast_cells(
    count: int, cells: Cells, verdict: Any, features: Array, readings: Array
) -> None:
    """Fill in the forecasts, and hold the fits within their ranges in `expected`."""
    real, forecast, expected = features.dtype.type, cells.forecast, cells.expected
    lowest, highest = features[FEATURE.lowest], features[FEATURE.highest]
    smoothness, carry = features[FEATURE.smoothness], features[FEATURE.carry]
    last, last_error = readings[READING.last], readings[READING.last_error]
    n_steady, is_rejected = features[FEATURE.n_steady], verdict.rejected
    for j in range(count):
        fit, margin = expected[j], real(_RANGE_MARGIN) * (highest[j] - lowest[j])
        fit -= fit.real - min(max(fit.real, lowest[j] - margin), highest[j] + margin)
        blend = fit + smoothness[j] * (last[j] - fit) + carry[j] * last_error[j]
        # The fit says nothing in a rejected row, nor of a feature that has left its peers.
        is_alone = (is_rejected & is_smooth(features, j)) | (n_steady[j] > 1)
        expected[j], forecast[j] = fit, select(is_alone, last[j], blend)


@nonallocating
def learn_smoothness(count: int, cells: Cells, features: Array, readings: Array) -> None:
    """Add the trusted cells to the regression, against the fit that the other cells alone give."""
    real, values, kept, last = features.dtype.type, cells.values, cells.kept, readings[READING.last]
    leave_out, variance = features[FEATURE.leave_out], features[FEATURE.error_variance]
    n_rejected, last_error = features[FEATURE.n_rejected], readings[READING.last_error]
    for j in range(count):
        error = (values[j] - cells.expected[j]) * select(kept[j] != 0, leave_out[j], real(1))
        is_near = abs2(values[j] - cells.forecast[j]) < real(_TRUSTED_ERRORS**2) * variance[j]
        # A lasting fault would outweigh thousands of sound rows.
        counts, zero = is_near & (n_rejected[j] < 2), values.dtype.type(0)
        lag, carried = (
            select(counts, last[j] - values[j] + error, zero),
            select(counts, last_error[j], zero),
        )
        step = abs2(values[j] - last[j]) + real(_LEAST_ERROR_VARIANCE)
        last_error[j] = select(counts, error, cells.forecast[j] - cells.expected[j])
        error = select(counts, error, zero)
        features[FEATURE.lag_products, j] += (np.conj(lag) * error).real
        features[FEATURE.lag_squares, j] += abs2(lag)
        features[FEATURE.carry_products, j] += (np.conj(carried) * error).real
        features[FEATURE.carry_squares, j] += abs2(carried)
        features[FEATURE.cross_products, j] += (np.conj(lag) * carried).real
        excess = step - features[FEATURE.step_variance, j]
        features[FEATURE.step_variance, j] += select(counts, real(_STEP_RATE) * excess, real(0))


@nonallocating
def _share(value: Any, most: Any) -> Any:
    """Within [0, most]; NaN gives 0."""
    return select(value > 0, min(value, most), most - most)


@nonallocating
def revise_smoothness(features: Array) -> tuple[float, float]:
    """Solve the regressions; return the sum of the slopes, and how many features' pasts matter."""
    real = features.dtype.type
    total = n_followed = real(0)
    for j in range(features.shape[1]):
        by_lag, lags = (
            features[FEATURE.lag_products, j],
            features[FEATURE.lag_squares, j] + real(1e-6),
        )
        by_carry, cross = features[FEATURE.carry_products, j], features[FEATURE.cross_products, j]
        carries = real(1 + _CARRY_RIDGE) * features[FEATURE.carry_squares, j] + real(1e-6)
        # What the last error explains beyond the lag, and then the lag's slope given that.
        carry = _share(
            (by_carry - cross / lags * by_lag) / (carries - cross / lags * cross), real(1)
        )
        slope = _share((by_lag - carry * cross) / lags, real(1) - carry)
        features[FEATURE.smoothness, j], features[FEATURE.carry, j] = slope, carry
        matters = (slope * by_lag + carry * by_carry > real(_CLEAR_SMOOTHNESS)) | is_smooth(
            features, j
        )
        matters |= features[FEATURE.n_rejected, j] >= _FAILING_ROWS
        total += slope
        n_followed += select(matters, real(1), real(0))
    return float(total), float(n_followed)


@nonallocating
def expect_cells(count: int, cells: Cells, features: Array, readings: Array) -> None:
    """Say what was expected of each cell: the fit if it was kept, and else the forecast.

    Where doubted readings tend to be followed by their like, a gap after one leans to it. A feature
    that is rejected again and again gets the fit, as the forecast may be following its fault.
    """
    real, (values, fitted, forecast, expected, kept) = features.dtype.type, cells
    n_doubted, persistence = features[FEATURE.n_doubted], features[FEATURE.persistence]
    previous, n_rejected = readings[READING.previous], features[FEATURE.n_rejected]
    for j in range(count):
        value, leap, share = values[j], previous[j] - forecast[j], persistence[j]
        is_seen, is_doubted = value == value, (n_doubted[j] > 0) & (abs2(leap) < np.inf)
        lean = max(real(2) * share - real(1), real(0))
        guess = select(is_doubted, forecast[j] + lean * leap, forecast[j])
        followed = (np.conj(leap) * (value - forecast[j])).real / abs2(leap)
        followed = select(followed > 0, min(followed, real(1)), real(0))
        instead = select(n_rejected[j] <= 2, forecast[j], expected[j])
        expected[j] = select(is_seen, select(kept[j] != 0, fitted[j], instead), guess)
        rate = select(is_seen & is_doubted, real(_RATE), real(0))
        persistence[j] = share + rate * (followed - share)


@nonallocating
def follow_readings(count: int, cells: Cells, features: Array, readings: Array) -> None:
    """Decide which readings to trust."""
    real, values, forecast = features.dtype.type, cells.values, cells.forecast
    one, zero = real(1), real(0)
    last, previous = readings[READING.last], readings[READING.previous]
    lowest, highest = features[FEATURE.lowest], features[FEATURE.highest]
    n_doubted, variances = features[FEATURE.n_doubted], features[FEATURE.error_variance]
    for j in range(count):
        value, before, trusted = values[j], previous[j], last[j].real
        doubted, variance, low, high = n_doubted[j], variances[j], lowest[j], highest[j]
        square, limit = abs2(value - forecast[j]), real(_TRUSTED_ERRORS**2) * variance
        agrees = (doubted > 0) & (abs2(value - before) < real(AGREEMENT**2) * square)
        margin = real(_RANGE_MARGIN) * (high - low)
        is_familiar = (value.real >= low - margin) & (value.real <= high + margin)
        # One confirmation will do inside the feature's range; outside it, it takes two.
        is_trusted = (square < limit) | (agrees & (is_familiar | (doubted > one)))
        is_seen = value == value
        moved = variance + real(_RATE) * (select(square < limit, square, limit) - variance)
        moved = min(max(moved, real(_LEAST_ERROR_VARIANCE)), real(MOST_ERROR_VARIANCE))
        doubted = select(agrees, doubted + one, select(is_seen, one, doubted))

        last[j] = select(is_trusted, value, forecast[j])
        previous[j] = select(is_seen, value, before)
        variances[j] = select(is_seen, moved, variance)
        n_doubted[j] = select(is_trusted, zero, doubted)
        # Only two trusted readings in a row extend the range.
        lowest[j] = min(low, select(is_trusted, max(value.real, trusted), low))
        highest[j] = max(high, select(is_trusted, min(value.real, trusted), high))


@nonallocating
def skip_readings(count: int, cells: Cells, readings: Array) -> None:
    """Make this row the last one, after rows that were not followed."""
    last = readings[READING.last]
    for j in range(count):
        last[j] = select(cells.kept[j] != 0, cells.values[j], cells.expected[j])
        readings[READING.last_error, j] = last[j] - cells.expected[j]
