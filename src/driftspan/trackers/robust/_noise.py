"""The noise scale of each feature: its floors, and how it follows the residuals."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.kernels.running import step_quantile
from driftspan.trackers.robust._layout import (
    EVIDENCE,
    GAINED,
    HIGH_SCALE,
    LEAST_SCALE,
    LEAST_STEP,
    LEVERAGE,
    MOVES,
    REFUSED,
    SCALE,
    SCALE_EVIDENCE,
    SQUARES,
    STREAK,
    TIES,
    VARIANCE,
)

_LONGEST_SCALE_MEMORY = 1000.0
# A feature that is rejected on this many rows running has changed for good.
_LONGEST_STREAK = 100
_LEAST_MOVES = 4
# A sensor that is calm at night is as noisy by day as ever. So its scale stays above a share of
# its own upper quantile, which moves by at most this much of itself per row.
_CALM, _HIGH_QUANTILE, _HIGH_RATE = 0.5, 0.95, 0.02


@kernel
def note_steps(rows: Array, first: int, stop: int, features: Array) -> None:
    """Look for quantisation in consecutive readings; `rows` is indexed as a ring."""
    real = features.dtype.type
    for row in range(first + 1, stop):
        before, after = (row - 1) % len(rows), row % len(rows)
        for j in range(rows.shape[1]):
            difference = rows[after, j] - rows[before, j]
            step = max(abs(difference.real), abs(difference.imag))
            least = features[LEAST_STEP, j]
            features[LEAST_STEP, j] = step if (step > 0) & (step < least) else least
            features[MOVES, j] += real(1) if (step > 0) & (step < np.inf) else real(0)
            features[TIES, j] += real(1) if step == 0 else real(0)


@kernel
def scale_floors(features: Array, mean: Array, spread: Array, out: Array) -> None:
    """The least believable noise: that of the arithmetic, or of a quantised reading."""
    precision = np.finfo(features.dtype).eps
    for j in range(len(out)):
        size = abs(mean[j].real) + abs(mean[j].imag)
        floor = 2 * precision * size + max(100 * precision, 1e-7) * spread[j]
        quantised = (features[TIES, j] > 0) & (features[MOVES, j] >= _LEAST_MOVES)
        rounding = features[LEAST_STEP, j] / np.sqrt(12) if quantised else 0.0
        out[j] = max(floor, rounding, features[LEAST_SCALE, j], _CALM * features[HIGH_SCALE, j])


@kernel
def leverage_odds(leverage: Any, rank: int, n_features: int) -> Any:
    """By what factor a feature's noise variance must grow for its leverage to be acceptable.

    Left alone, a feature can capture a direction, fit itself exactly and claim to have no noise.
    """
    cap = 0.6 + 0.399 * rank / n_features
    return leverage * (1 - cap) / (cap * np.maximum(1 - leverage, 1e-3))


@kernel
def revise_scales(
    features: Array, mean: Array, latest: Array, rank: int, center: bool, changes: Array
) -> None:
    """Fold a block's residuals into the scales; `changes` gets old scale over new."""
    n_features = len(changes)
    for j in range(n_features):
        changes[j] = features[SCALE, j] * np.sqrt(features[VARIANCE, j])
    scale_floors(features, mean, changes, changes)
    for j in range(n_features):
        old, gained, evidence = features[SCALE, j], features[GAINED, j], features[SCALE_EVIDENCE, j]
        leverage = features[LEVERAGE, j]
        squares = features[SQUARES, j] * (1 - rank / n_features) / max(1 - leverage, 0.05)
        ratio = (evidence + squares + 1e-3) / (evidence + gained + 1e-3)
        if leverage > 0.6:
            odds = leverage_odds(leverage * 1.0, rank, n_features)
            ratio = max(ratio, min(np.sqrt(odds), max(features[VARIANCE, j] / 4, 1.0)))

        mostly_refused = features[REFUSED, j] > gained
        streak = features[STREAK, j] + features[REFUSED, j]
        features[STREAK, j] = streak if mostly_refused or gained == 0 else 0
        if features[STREAK, j] >= _LONGEST_STREAK or old == 0:
            distance = abs(latest[j] - mean[j])
            if old == 0 and distance < np.inf:
                mean[j] = latest[j] * center
                old = distance if distance > 0 else features[LEAST_SCALE, j]
            elif old > 0:
                ratio = max(4.0, (0.5 * distance / old) ** 2) if distance < np.inf else 4.0
            evidence = gained = 0

        new = max(old * np.sqrt(ratio), changes[j]) if old > 0 else 0.0
        new = new if new < 1e-3 * np.finfo(features.dtype).max else old
        growth = (new / old) ** 2 if old > 0 else 1.0
        features[SCALE, j], changes[j] = new, 1 / np.sqrt(growth)
        high = features[HIGH_SCALE, j] or 0.01 * new
        step = _HIGH_RATE * (features[GAINED, j] + features[REFUSED, j]) * high
        features[HIGH_SCALE, j] = min(
            step_quantile(high, new, _HIGH_QUANTILE, step), max(high, new)
        )
        # Rows learnt under other noise count by their precision. A scale that keeps falling
        # also sheds its own past, so that it lands quickly.
        features[EVIDENCE, j] = min(features[EVIDENCE, j] * growth, 1e15)
        kept_evidence = (evidence + gained) * min(growth * growth, 1.0)
        features[SCALE_EVIDENCE, j] = min(max(kept_evidence, 2.0), _LONGEST_SCALE_MEMORY)
        features[GAINED, j] = features[SQUARES, j] = features[REFUSED, j] = 0
