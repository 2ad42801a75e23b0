"""What a monitor has learnt, in the data's units, and the way back."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.monitor._detector import _FAULTY, WARMUP_ROWS
from driftspan.monitor._stages import Stages, WideStages

_HABITS = ("last_reading", "run_length", "longest_run", "n_changes")
SUMMARY_SHAPES = dict.fromkeys((*_HABITS, "mean", "noise_scale"), "n_features") | {
    "rows": "n_rows n_features",
    "row_positions": "n_rows",
    "row_is_normal": "n_rows",
    "loadings": "rank n_features",
}
_MOST_DRAWN = 1000


def summarize(stages: Stages) -> dict[str, Any]:
    """All of the summary but the position and the open events."""
    detector = stages.detector
    end, length = int(detector.clock["rows"][0]), len(detector.queue_kind)
    positions = np.arange(max(end - length, 0), end)
    if isinstance(stages, WideStages):
        axes, variances = stages.tracker.principal_axes()
        model, positions = detector.models[0], positions[:0]
        mean = stages.tracker.mean_ + np.nan_to_num(model.mean)
        loadings = np.sqrt(variances)[:, None] * axes
        noise = np.sqrt(model.scatter[:, 0] / np.maximum(model.weight, 1))
    else:
        model = detector.models[0]
        spread = np.sqrt(np.maximum(np.diag(model.scatter), 1e-300))
        variances, axes = np.linalg.eigh(model.scatter / spread / spread[:, None])
        loadings = np.sqrt(np.maximum(variances, 0))[:, None] * axes.T
        loadings *= spread / np.sqrt(np.maximum(model.weight, 1))
        mean, noise = model.mean, np.zeros(len(spread))
    return dict(zip(_HABITS, stages.repeats, strict=True)) | {
        "rows": detector.queue[0, positions % length],
        "row_positions": positions,
        "row_is_normal": detector.queue_kind[positions % length] != _FAULTY,
        "mean": mean,
        "loadings": loadings,
        "noise_scale": noise,
        "n_forgotten": end - len(positions),
    }


def lesson(summary: dict[str, Any]) -> Array:
    """Rows to learn again: draws that stand for the forgotten ones, then the remembered ones."""
    rows, loadings = summary["rows"][summary["row_is_normal"]], summary["loadings"]
    n_drawn = max(min(summary["n_forgotten"], _MOST_DRAWN), WARMUP_ROWS - len(rows))
    rng = np.random.default_rng(0)
    drawn = summary["mean"] + rng.standard_normal((n_drawn, len(loadings))) @ loadings
    return np.vstack([drawn + rng.standard_normal(drawn.shape) * summary["noise_scale"], rows])


def restore_habits(stages: Stages, summary: dict[str, Any]) -> None:
    for name, habit in zip(_HABITS, stages.repeats, strict=True):
        habit[:] = summary[name]
