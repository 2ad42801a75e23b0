"""The monitor of 0.1.0."""

from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.state._record import Record
from driftspan.state.format1._dump import Dump, Translator, stream_of

_FAULTY = 3  # The kind of a queued row that lay in a sustained alarm.
_WHOLE_TABLE = -1  # The column of an event that is no stuck sensor.


def _monitor(dump: Dump) -> Record:
    options = dump.pick("false_alarm_rate accept_after n_components")
    stream = stream_of(dump, dump.get("n_features_in_"), np.float64)
    stages = dump.get("_stages")
    if "n_features" not in stream:
        return Record(dump.kind, options, stream)
    if stages is None:
        held = dump._warmup[: dump.n_samples_seen_]
        return Record(dump.kind, options, stream, {"held_rows": held})
    # The detector's clock stood still while the monitor was frozen, and its counter did not.
    n_learnt, repeats = int(stages.detector.clock["rows"][0]), stages.repeats
    summary = (_wide if stages.kind == "monitor.WideStages" else _narrow)(stages, n_learnt)
    summary |= {
        "position": dump.n_samples_seen_,
        "n_forgotten": n_learnt - len(summary["rows"]),
        "last_reading": repeats.last,
        "run_length": repeats.run,
        "longest_run": repeats.longest_run,
        "n_changes": repeats.changes,
        "open_events": [_event(event) for event in dump._events.open.values()],
    }
    return Record(dump.kind, options, stream, summary)


def _narrow(stages: Dump, n_learnt: int) -> dict[str, Any]:
    detector, model = stages.detector, stages.detector.models[0]
    positions, is_normal = _queued(detector, n_learnt, len(detector.queue_kind))
    spread = np.sqrt(np.maximum(np.diag(model.scatter), 1e-300))
    variances, axes = np.linalg.eigh(model.scatter / spread / spread[:, None])
    scale = np.where(model.gain > 0, spread / np.sqrt(np.maximum(model.weight, 1)), 0)
    return {
        "rows": detector.queue[0, positions % len(detector.queue_kind)],
        "row_positions": positions,
        "row_is_normal": is_normal,
        "mean": model.mean,
        "loadings": np.sqrt(np.maximum(variances, 0))[:, None] * axes.T * scale,
        "noise_scale": np.zeros(len(scale)),
    }


def _wide(stages: Dump, n_learnt: int) -> dict[str, Any]:
    """Its queue and its Gaussian hold residuals, so the readings come from its tracker."""
    tracker, model = stages.tracker.summary, stages.detector.models[0]
    if "held_rows" in tracker:
        rows = tracker["held_rows"]
        moments = {"mean": stages.level, "loadings": rows[:0]}
    else:
        rows = tracker["latest_rows"]
        variances, axes = np.linalg.eigh(tracker["covariance"])
        loadings = np.sqrt(np.maximum(variances, 0))[:, None] * axes.T @ tracker["loadings"]
        moments = {"mean": tracker["mean"], "loadings": loadings}
    positions, is_normal = _queued(stages.detector, n_learnt, len(rows))
    return {
        "rows": rows[len(rows) - len(positions) :] + stages.offset,
        "row_positions": positions,
        "row_is_normal": is_normal,
        "mean": moments["mean"] + model.mean,
        "loadings": moments["loadings"],
        "noise_scale": np.sqrt(model.scatter[:, 0] / np.maximum(model.weight, 1)),
    }


def _queued(detector: Dump, n_learnt: int, most: int) -> tuple[Array, Array]:
    """The positions of the latest rows, and whether each was outside a sustained alarm."""
    length = len(detector.queue_kind)
    positions = np.arange(max(n_learnt - min(most, length), 0), n_learnt)
    return positions, detector.queue_kind[positions % length] != _FAULTY


def _event(event: Dump) -> dict[str, Any]:
    return (
        event.pick("start end peak start_time end_time peak_time n_alarms")
        | dict(zip(("total_blame", "blame", "seen", "expected"), event.cells, strict=True))
        | dict(zip(("peak_score", "severity"), event.totals.tolist(), strict=True))
        | {
            "kind": "deviation" if event.column == _WHOLE_TABLE else "stuck",
            "columns": np.arange(event.cells.shape[1]) + max(event.column, 0),
        }
    )


TRANSLATORS: dict[str, Translator] = {"monitor.Monitor": _monitor}
