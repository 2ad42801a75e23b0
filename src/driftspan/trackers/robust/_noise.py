"""The noise scale of each feature: its floors, and how it follows the residuals."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel, nonallocating
from driftspan.trackers.robust._rows import COMMON_CHANGE_ROWS, LONE_CHANGE_ROWS
from driftspan.trackers.robust._state import FEATURE, READING, RowState

_LONGEST_SCALE_MEMORY = 1000.0
# Fewer changes than this say nothing about a reading's resolution.
_LEAST_MOVES = 4
# Above about this leverage a feature could capture a direction, and claim to have no noise.
MOST_LEVERAGE = 0.6


@nonallocating
def note_steps(rows: Array, first: int, stop: int, column: int, features: Array) -> None:
    """Look for quantisation in consecutive readings, from `column` on; `rows` is a ring."""
    real, least = features.dtype.type, features[FEATURE.least_step]
    n_moves, n_ties = features[FEATURE.n_moves], features[FEATURE.n_ties]
    for row in range(first + 1, stop):
        before, after = rows[(row - 1) % len(rows), column:], rows[row % len(rows), column:]
        for j in range(min(len(least), len(after))):
            difference = after[j] - before[j]
            step = max(abs(difference.real), abs(difference.imag))
            least[j] = step if (step > 0) & (step < least[j]) else least[j]
            n_moves[j] += real(1) if (step > 0) & (step < np.inf) else real(0)
            n_ties[j] += real(1) if step == 0 else real(0)


@nonallocating
def scale_floors(features: Array, mean: Array, out: Array) -> None:
    """The least believable noise: that of the arithmetic, or of a quantised reading."""
    precision = np.finfo(features.dtype).eps
    for j in range(len(out)):
        spread = features[FEATURE.scale, j] * np.sqrt(features[FEATURE.variance, j])
        size = abs(mean[j].real) + abs(mean[j].imag)
        floor = 2 * precision * size + max(100 * precision, 1e-7) * spread
        quantised = (features[FEATURE.n_ties, j] > 0) & (
            features[FEATURE.n_moves, j] >= _LEAST_MOVES
        )
        rounding = features[FEATURE.least_step, j] / np.sqrt(12) if quantised else 0.0
        out[j] = max(floor, rounding, features[FEATURE.least_scale, j])


@kernel
def leverage_odds(leverage: Any, share: float) -> Any:
    """By what factor a feature's noise variance must grow for its leverage to be acceptable.

    `share` is the rank over the width, which is the average leverage.
    """
    cap = MOST_LEVERAGE + (0.999 - MOST_LEVERAGE) * share
    return leverage * (1 - cap) / (cap * np.maximum(1 - leverage, 1e-3))


@nonallocating
def revise_scales(state: RowState, tile: int, out: Array) -> None:
    """Fold a block's residuals into the scales; `out` gets the new ones."""
    features, n_features = state.features[tile], state.window.shape[1]
    scale, evidence = features[FEATURE.scale], features[FEATURE.scale_evidence]
    n_kept, squares = features[FEATURE.n_kept], features[FEATURE.squares]
    leave_out, variance = features[FEATURE.leave_out], features[FEATURE.variance]
    share = state.basis.shape[1] / n_features
    # Each row's squares were inflated for the average leverage; this feature's own replaces it.
    free = max(1 - state.scalars[0].n_parameters / n_features, 0.0)
    largest = 1e-3 * np.finfo(features.dtype).max
    scale_floors(features, state.mean[tile], out)
    for j in range(len(out)):
        total = evidence[j] + n_kept[j] + 1e-3
        ratio = (evidence[j] + squares[j] * free * leave_out[j] + 1e-3) / total
        odds = leverage_odds(1 - 1 / leave_out[j], share)
        ratio = max(ratio, min(np.sqrt(odds), max(variance[j] / 4, 1.0))) if odds > 1 else ratio
        new = max(scale[j] * np.sqrt(ratio), out[j])
        out[j] = new if (scale[j] > 0) & (new < largest) else scale[j]
    for j in range(len(out)):
        growth = (out[j] / scale[j]) ** 2 if scale[j] > 0 else 1.0
        # Rows learnt under more noise count for less, and a scale that keeps falling also sheds
        # its own past. So both land quickly on noise-free data.
        features[FEATURE.evidence, j] *= min(growth, 2.0)
        total = (evidence[j] + n_kept[j]) * min(growth * growth, 1.0)
        evidence[j] = min(max(total, 2.0), _LONGEST_SCALE_MEMORY)


@nonallocating
def accept_changes(state: RowState, tile: int, is_common: bool, shift: Array, scale: Array) -> None:
    """Let features that have appeared, or have been rejected for long, start from their readings.

    `shift` is the mean's step in old deviations, and `scale` holds the new scales.
    """
    features, readings, scalars = state.features[tile], state.readings[tile], state.scalars[0]
    latest = state.window[(scalars.n_stored - 1) % len(state.window), tile * len(scale) :]
    is_row_sound = state.weights[scalars.block_rows - 1] > 0
    patience = COMMON_CHANGE_ROWS if is_common else LONE_CHANGE_ROWS
    for j in range(min(len(scale), len(latest))):
        old, is_steady = features[FEATURE.scale, j], features[FEATURE.n_steady, j] >= patience
        if old == 0:
            if not abs(latest[j]) < np.inf:
                continue
            state.mean[tile, j] = latest[j] * scalars.center
            scale[j] = abs(latest[j]) or features[FEATURE.least_scale, j]
        elif is_steady or (features[FEATURE.n_rejected, j] >= LONE_CHANGE_ROWS and is_row_sound):
            error = readings[READING.residual, j]
            if not abs(error) * old < 1e-3 * np.finfo(features.dtype).max:
                continue
            scale[j] = old * max(2.0, 0.5 * abs(error))
            if is_steady:
                shift[j] += error * scalars.center
        else:
            continue
        features[FEATURE.evidence, j] = min(features[FEATURE.evidence, j], COMMON_CHANGE_ROWS)
        features[FEATURE.scale_evidence, j] = 2
        features[FEATURE.n_steady, j] = features[FEATURE.n_rejected, j] = 0
