"""The active sensor of 0.1.0, which kept only some of its options."""

from typing import Any

from driftspan.state._record import Record
from driftspan.state.format1._dump import Dump, Translator, stream_of


def _sensor(dump: Dump) -> Record:
    design = dump._design
    options = dump.pick("n_features n_components n_measurements design")
    options |= {"allowed": design.get("allowed"), "candidates": design.candidates}
    summary: dict[str, Any] = {"asked": dump._asked}
    if design.kind == "sensing.TrackedDesign":
        summary |= {"tracker": design.tracker, "question": design.pending, "generator": design.rng}
        is_default = design.tracker.options.get("step") == "greedy"
        options["tracker"] = None if is_default else design.tracker
    else:
        state, scalars = design.sweep.state, design.sweep.state.scalars[0]
        summary |= state.pick("basis decoder covariance") | {
            "anchors": design.sweep.anchors,
            "error_covariances": state.doubts,
            "rotation": design.rotation,
            "cells": design.candidates,
            "generator": design.sweep.rng,
            "n_learnt": int(scalars["clock"]),
            **{name: scalars[name].item() for name in ("drift", "amplification", "group")},
        }
    return Record(dump.kind, options, stream_of(dump), summary)


TRANSLATORS: dict[str, Translator] = {"sensing.ActiveSensor": _sensor}
