"""The trackers and L1PCA of 0.1.0."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from driftspan.state._record import Record
from driftspan.state.format1._dump import Dump, Translator, stream_of


def _tracker(options: str, summarize: Callable[[Dump, int], dict[str, Any]], dump: Dump) -> Record:
    stream = stream_of(dump, dump.get("n_features_in_"), dump.get("_dtype"))
    if dump.get("_dtype") is None:
        summary = {}
    elif dump._warmup is not None:
        summary = {"held_rows": dump._warmup[: dump.n_samples_seen_]}
    else:
        summary = {"mean": np.zeros(dump.n_features_in_), "rotation": dump._rotation}
        summary |= summarize(dump._state, dump.n_features_in_)
        if dump._rotation is not None and len(dump._rotation) != len(summary["loadings"]):
            summary["rotation"] = None  # It dates from before a change of rank.
    return Record(dump.kind, dump.pick(f"n_components {options}"), stream, summary)


def _robust(state: Dump, n_features: int) -> dict[str, Any]:
    scale, evidence, gained, least_scale = state.features[[0, 5, 6, 11]].astype(float)
    unit, scalars = np.maximum(scale, least_scale), state.scalars[0]
    stored, length = int(scalars["stored"]), len(state.window)
    return {
        "mean": state.mean + state.basis[-1] * unit,
        "loadings": state.basis[:-1] * unit,
        "covariance": state.matrices[3, :-1, :-1],
        "n_rows": float(scalars["memory"]),
        "noise_scale": scale,
        "evidence": evidence + gained,
        "latest_rows": state.window[np.arange(max(stored - length, 0), stored) % length],
    }


def _l1(state: Dump, n_features: int) -> dict[str, Any]:
    window, scalars = np.hstack(list(state.tiles))[:, :n_features], state.scalars[0]
    return {
        "loadings": state.mixing @ window,
        "covariance": state.covariance,
        "n_rows": float(scalars["clock"]),
        "usual_distance": float(scalars["usual_distance"]),
        "window": window,
        "ages": scalars["clock"] - state.arrivals,
        "weights": state.weights,
        "bits": state.bits,
    }


def _gauged(state: Dump, n_features: int, scalars: str = "", arrays: str = "") -> dict[str, Any]:
    gauge = state.gauge.scalars[0]
    summary = {
        "loadings": state.basis,
        "covariance": state.gauge.covariance,
        "n_rows": float(gauge["n_learnt"]),
        "usual_distance": float(gauge["usual_distance"]),
    }
    return summary | state.pick(arrays) | {n: state.scalars[n].item() for n in scalars.split()}


def _grouse(state: Dump, n_features: int) -> dict[str, Any]:
    return _gauged(state, n_features) | {"step_size": state.scalars["size"].item()}


def _l1pca(dump: Dump) -> Record:
    options = dump.pick("n_components solver reweight n_init random_state")
    if dump.get("components_") is None:
        return Record(dump.kind, options)
    names = dump.get("feature_names_in_")
    summary = {
        "components": dump.components_,
        "objective": dump.objective_,
        "weights": dump.weights_,
        "columns": None if names is None else names.tolist(),
    }
    return Record(dump.kind, options, {}, summary)


_START = "warmup init random_state"
TRANSLATORS: dict[str, Translator] = {
    "batch.L1PCA": _l1pca,
    "trackers.RobustTracker": partial(_tracker, "half_life center random_state", _robust),
    "trackers.L1Tracker": partial(_tracker, "window beta tol max_age", _l1),
    "trackers.GROUSE": partial(_tracker, "step step_size init random_state", _grouse),
    "baselines.FAPI": partial(_tracker, f"forgetting {_START}", partial(_gauged, arrays="inverse")),
    "baselines.PETRELS": partial(
        _tracker, f"forgetting {_START}", partial(_gauged, arrays="inverses")
    ),
    "baselines.GRASTA": partial(
        _tracker,
        f"step subsample min_rounds max_rounds {_START}",
        partial(_gauged, scalars="count level scale"),
    ),
    "baselines.OMoGMF": partial(
        _tracker,
        "n_gaussians forgetting subsample warmup random_state",
        partial(_gauged, arrays="inverses shares variances"),
    ),
    "baselines.ReProCS": partial(
        _tracker,
        "energy interval warmup",
        partial(_gauged, scalars="first_radius least_variance most_new n_settled", arrays="mean"),
    ),
}
