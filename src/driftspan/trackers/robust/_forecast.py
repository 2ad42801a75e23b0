"""Each feature's forecast from the other features and from its own past.

    forecast = fit + smoothness · (last − fit)

`smoothness` is the regression of the fit's error on that lag: 0 for independent rows, and near 1
for a sensor that its own last reading predicts better than its peers do. `last` is the last reading
that was *trusted*: close to its forecast, or confirmed by the readings after it.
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
# `smoothness` rests on this many rows.
SMOOTHNESS_ROWS = 400.0
# A feature's past matters if the lag explains this many variances of its errors (chance gives 1),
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
    lowest, highest, last = (
        features[FEATURE.lowest],
        features[FEATURE.highest],
        readings[READING.last],
    )
    smoothness, n_steady = features[FEATURE.smoothness], features[FEATURE.n_steady]
    # The fit says nothing in a rejected row, nor of a feature that has left its peers.
    is_rejected = verdict.rejected
    for j in range(count):
        fit, margin = expected[j], real(_RANGE_MARGIN) * (highest[j] - lowest[j])
        fit -= fit.real - min(max(fit.real, lowest[j] - margin), highest[j] + margin)
        share = select(
            (is_rejected & is_smooth(features, j)) | (n_steady[j] > 1), real(1), smoothness[j]
        )
        expected[j], forecast[j] = fit, fit + share * (last[j] - fit)


@nonallocating
def learn_smoothness(count: int, cells: Cells, features: Array, readings: Array) -> None:
    """Add the trusted cells to the regression, against the fit that the other cells alone give."""
    real, values, kept, last = features.dtype.type, cells.values, cells.kept, readings[READING.last]
    products, squares = features[FEATURE.lag_products], features[FEATURE.lag_squares]
    leave_out, variance = features[FEATURE.leave_out], features[FEATURE.error_variance]
    n_rejected, steps = features[FEATURE.n_rejected], features[FEATURE.step_variance]
    for j in range(count):
        error = (values[j] - cells.expected[j]) * select(kept[j] != 0, leave_out[j], real(1))
        lag = last[j] - values[j] + error
        is_near = abs2(values[j] - cells.forecast[j]) < real(_TRUSTED_ERRORS**2) * variance[j]
        # A lasting fault would outweigh thousands of sound rows.
        counts = is_near & (n_rejected[j] < 2)
        products[j] += select(counts, (np.conj(lag) * error).real, real(0))
        squares[j] += select(counts, abs2(lag), real(0))
        excess = abs2(values[j] - last[j]) + real(_LEAST_ERROR_VARIANCE) - steps[j]
        steps[j] += select(counts, real(_STEP_RATE) * excess, real(0))


@nonallocating
def revise_smoothness(features: Array) -> tuple[float, float]:
    """Solve the regressions; return the sum of the slopes, and how many features' pasts matter."""
    real, smoothness = features.dtype.type, features[FEATURE.smoothness]
    products, squares = features[FEATURE.lag_products], features[FEATURE.lag_squares]
    total = n_followed = real(0)
    for j in range(len(smoothness)):
        slope = products[j] / (squares[j] + real(1e-6))
        slope = select(slope > 0, min(slope, real(1)), real(0))
        matters = (slope * products[j] > real(_CLEAR_SMOOTHNESS)) | is_smooth(features, j)
        matters |= features[FEATURE.n_rejected, j] >= _FAILING_ROWS
        smoothness[j] = slope
        total += slope
        n_followed += select(matters, real(1), real(0))
    return float(total), float(n_followed)


@nonallocating
def expect_cells(count: int, cells: Cells, features: Array, readings: Array) -> None:
    """Say what was expected of each cell: the fit if it was kept, and else the forecast.

    Where doubted readings tend to be followed by their like, a gap after one leans to it. A feature
    that is rejected again and again gets the fit, as the forecast may be following its fault.
    """
    real, values, forecast, expected = (
        features.dtype.type,
        cells.values,
        cells.forecast,
        cells.expected,
    )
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
        expected[j] = select(is_seen, select(cells.kept[j] != 0, cells.fitted[j], instead), guess)
        persistence[j] = share + select(is_seen & is_doubted, real(_RATE), real(0)) * (
            followed - share
        )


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
        variances[j], n_doubted[j] = (
            select(is_seen, moved, variance),
            select(is_trusted, zero, doubted),
        )
        # Only two trusted readings in a row extend the range.
        lowest[j] = min(low, select(is_trusted, max(value.real, trusted), low))
        highest[j] = max(high, select(is_trusted, min(value.real, trusted), high))


@nonallocating
def skip_readings(count: int, cells: Cells, readings: Array) -> None:
    """Make this row the last one, after rows that were not followed."""
    last = readings[READING.last]
    for j in range(count):
        last[j] = select(cells.kept[j] != 0, cells.values[j], cells.expected[j])
