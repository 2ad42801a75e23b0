"""A command's checkpoint. Its `tally` held counts and plots alike; the plots are dropped."""

from collections.abc import Callable
from typing import Any

Tally = dict[str, Any]


def translate(notes: Any) -> Any:
    """Return a command's notes as format 2 has them, and any other notes as they are."""
    old = notes.get("checkpoint") if isinstance(notes, dict) else None
    if not isinstance(old, dict) or "tally" not in old:
        return notes
    command, tally, digest = old["command"], old["tally"], old["digest"]
    # A video's second lane held its frame times, which depend on the reader.
    bookmark = {"digest": digest[:1] if command == "video" else digest, "format": 1}
    checkpoint = _pick(old, "command live position first_position finished parts memory")
    checkpoint |= {"bookmark": bookmark if digest else None, "counts": _COUNTS[command](tally)}
    if "shape" in tally:
        sensors = set(old["memory"]["sensors"])
        old["memory"]["left_out"] = [name for name in tally["shape"][0] if name not in sensors]
    return {"checkpoint": checkpoint}


def _pick(tally: Tally, names: str, **renamed: str) -> Tally:
    """The entries that the tally has; it gained each one when it was first needed."""
    old_names = {name: name for name in names.split()} | renamed
    return {new: tally[old] for new, old in old_names.items() if old in tally}


def _table(tally: Tally) -> Tally:
    table = _pick(tally["table"], "rows missing strays", warm_up_rows="warm_up")
    return table | {"first_strays": tally["table"]["located"]} | _pick(tally, "shape decimal")


def _track(tally: Tally) -> Tally:
    rejected = {"rejected": int(tally["rejected"].sum())} if "rejected" in tally else {}
    return _table(tally) | rejected | _pick(tally, "changes worst")


def _monitor(tally: Tally) -> Tally:
    return _table(tally) | _pick(tally, "alarms events top ongoing filled spikes")


def _spectrum(tally: Tally) -> Tally:
    return _table(tally) | _pick(tally, "busy undecided forged")


def _doa(tally: Tally) -> Tally:
    return _pick(tally, "every rate_hz n_samples n_rows n_rejected n_fitted fit_sum")


def _video(tally: Tally) -> Tally:
    names = "height width first_s last_s last_frame written_ms overlay_scale frames_with_motion"
    return _pick(tally, f"{names} finder listed troubles", events="counts")


def _demo(tally: Tally) -> Tally:
    return _pick(tally, "row driftspan pca driftspan_sensor pca_sensor")


_COUNTS: dict[str, Callable[[Tally], Tally]] = {
    "track": _track,
    "monitor": _monitor,
    "spectrum": _spectrum,
    "doa": _doa,
    "video": _video,
    "demo": _demo,
}
