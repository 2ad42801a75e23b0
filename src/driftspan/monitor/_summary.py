"""What a monitor has learnt, in the data's units, and the way back. docs/state.md describes it."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.monitor._memory import STRETCH
from driftspan.monitor._pipeline import Pipeline
from driftspan.monitor._screen import Habits

SHAPES = dict.fromkeys((*Habits._fields, "mean", "noise_scale"), "n_features") | {
    "rows": "n_rows n_features",
    "row_positions": "n_rows",
    "row_seconds": "n_rows",
    "row_is_normal": "n_rows",
    "loadings": "rank n_features",
}
_MOST_DRAWN = 1024


def summarize(pipeline: Pipeline) -> dict[str, Any]:
    learner, memory = pipeline.learner, pipeline.learner.memory
    order = memory.in_order()
    return Habits(*pipeline.habits)._asdict() | {
        "position": pipeline.position,
        "rows": np.where(memory.missing[order], np.nan, memory.rows[order]),
        "row_positions": memory.stamps[order, 0].astype(np.int64),
        "row_seconds": memory.stamps[order, 1],
        "row_is_normal": memory.normal[order, 0],
        "angle_columns": learner.angles.tolist(),
        "changes": learner.changes,
        "open_events": pipeline.log.summary(pipeline.policy),
    }


def restore(pipeline: Pipeline, summary: dict[str, Any], n_learnt: int) -> None:
    """Give a new pipeline all but its fit, which waits until it is needed."""
    habits, learner = Habits(*pipeline.habits), pipeline.learner
    for name in Habits._fields:
        getattr(habits, name)[:] = summary.get(name, getattr(habits, name))
    habits.n_readings[:] = np.maximum(habits.n_readings, habits.n_changes)
    rows, positions, normal = summary["rows"], summary["row_positions"], summary["row_is_normal"]
    stamps = np.c_[positions, summary.get("row_seconds", np.full(len(rows), np.nan))]
    if n_drawn := min(summary.get("n_forgotten", 0), _MOST_DRAWN) // STRETCH * STRETCH:
        drawn = _draw(summary, rows[normal], n_drawn // STRETCH)
        # Stretches of their own, before the first row that is held.
        before = np.arange(-n_drawn, 0) + np.arange(-n_drawn, 0) // STRETCH * STRETCH
        stamps = np.r_[np.c_[positions[0] + before, np.full(n_drawn, np.nan)], stamps]
        rows, normal = np.r_[drawn, rows], np.r_[np.ones(n_drawn, np.bool_), normal]
    learner.memory.keep(rows, np.isnan(rows), stamps, normal)
    learner.angles = np.union1d(learner.angles, summary.get("angle_columns", [])).astype(np.intp)
    learner.changes = summary.get("changes", [])
    pipeline.position, pipeline.n_learnt = int(summary["position"]), n_learnt
    pipeline.log.reopen(pipeline.policy, summary["open_events"])
    if pipeline.log.kind:
        pipeline.in_episode = True
        learner.memory.mark(pipeline.policy.state[0]["start"], pipeline.position, normal=False)


def _draw(summary: dict[str, Any], rows: Array, n_stretches: int) -> Array:
    """Stand-ins for forgotten rows: they have those rows' moments, and move as these rows do."""
    loadings, noise, rng = summary["loadings"], summary["noise_scale"], np.random.default_rng(0)
    spread = np.sqrt((loadings**2).sum(axis=0) + noise**2) + 1e-300
    steps = np.nan_to_num(np.diff(rows, axis=0) / spread) @ np.linalg.pinv(loadings / spread, 1e-6)
    # Along each axis, an autoregression of unit variance has steps of variance 2 (1 - ρ).
    variances, axes = np.linalg.eigh(steps.T @ steps / max(len(steps), 1))
    rho = np.clip(1 - variances / 2, 0, 1)
    draws = rng.standard_normal((n_stretches, STRETCH, len(loadings)))
    for t in range(1, STRETCH):
        draws[:, t] = rho * draws[:, t - 1] + np.sqrt(1 - rho**2) * draws[:, t]
    drawn: Array = summary["mean"] + np.vstack(list(draws)) @ axes.T @ loadings
    drawn += noise * rng.standard_normal(drawn.shape)
    return drawn
