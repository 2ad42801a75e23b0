"""The background subtractor and the event finder of 0.1.0."""

import math
from typing import Any

from driftspan._types import Array
from driftspan.state._record import Record
from driftspan.state.format1._dump import Dump, Translator


def _subtractor(dump: Dump) -> Record:
    options = dump.pick("ignore absorb_after_s frame_rate min_area_px cell_px n_threads")
    options["tracker"] = dump._unstarted_tracker
    stream = {"n_samples_seen": dump.n_frames_seen_, "frozen": dump.get("_frozen", False)}
    model = dump._model
    if model is None:
        return Record(dump.kind, options, stream)
    height, width = dump._shape[:2]
    automatic = min(16, max(2, math.ceil(math.sqrt(height * width / (1 << 17)))))
    cell_px = dump.cell_px or (1 if height * width <= 30_000 else automatic)
    shape = -(-height // cell_px) + 2, -(-width // cell_px) + 2

    def images(planes: Array) -> Array:
        return planes.reshape(*planes.shape[:-1], *shape)[..., 1:-1, 1:-1]

    summary: dict[str, Any] = {
        "frame_shape": dump._shape,
        "cell_px": cell_px,
        "background": dump._plate,
        "time_s": dump._time_s,
        "noise": images(model.noise),
        "n_frames": model.n_frames,
    }
    if model.kind == "video.TrackerBackground":
        options["tracker"], summary["mean"] = model.tracker, images(model.expected)
    else:
        summary |= {
            "mean": images(model.images[0]),
            "components": images(model.images[1:]),
            "coefficients": model.coefficients,
            "brightness": float(model.brightness),
            "covered_s": images(model.covered_s),
            "held_frames": None if model.ranked is None else images(model.ranked)[: model.n_frames],
        }
    return Record(dump.kind, options, stream, summary)


def _finder(dump: Dump) -> Record:
    flags = {name: dump.get(f"_{name}") for name in ("n_moving", "was_moving", "was_changed")}
    return Record(dump.kind, dump.pick("gap_s min_frames"), {}, flags | dump.pick("ongoing"))


def _event(dump: Dump) -> Record:
    # Its field `kind` has taken the place of the dump's own.
    return Record("video.Event", dict(vars(dump)))


TRANSLATORS: dict[str, Translator] = {
    "video.BackgroundSubtractor": _subtractor,
    "video.EventFinder": _finder,
    "video.Event": _event,
}
