"""Which results a run carries on, and which it must make again."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from driftspan.errors import InputError, StateError
from driftspan.io.live_parts import LiveParts, Retention, undated
from driftspan.io.parts import Parts
from driftspan.jobs import _folder
from driftspan.jobs._checkpoint import Checkpoint
from driftspan.jobs._job import Job, Settings

_log = logging.getLogger("driftspan")


@dataclass
class Claim:
    """The results of a run begin at `first_position`.

    With `carries_on`, the checkpoint's counts describe them. With `replays`, all but those in
    `kept` must first be made again from the samples that the model has already learnt.
    """

    parts: Parts
    first_position: int
    carries_on: bool = False
    replays: bool = False
    kept: set[str] = field(default_factory=set)


def is_repeatable(job: Job[Any], saved: Checkpoint) -> bool:
    """Whether a new model with the same options would arrive at the saved one."""
    return saved.same_options and job.model.n_samples_seen_ == saved.position


def claim(job: Job[Any], settings: Settings, saved: Checkpoint | None, same_input: bool) -> Claim:
    """Settle what becomes of the output folder's content, or refuse to touch it."""
    output, force = settings.output, settings.force
    assert output is not None
    parts = _parts(job, settings, saved.parts if saved else None)
    parts.publish()
    if saved is None or not same_input or (job.live and force and saved.finished):
        return _anew(job, settings, 0)
    if isinstance(parts, LiveParts):
        parts.keep_whole_lines(job.unrepeatable)
    damaged = parts.damaged()
    kept = parts.names - damaged
    if (kept or parts.grows) and not damaged:
        parts.rewind()
        return Claim(parts, saved.first_position, carries_on=True)
    changed = sorted(name for name in damaged if (output / name).exists())
    if job.continues:
        is_ours = kept or parts.grows
        return _mend_live(parts, saved, changed) if is_ours else _anew(job, settings, 0)

    present = [path.name for path in _folder.existing_results(output, job.outputs)]
    if not present and not kept:
        if saved.finished:
            return _anew(job, settings, saved.position)
        if not force:
            raise StateError(
                f"{settings.state} stopped after {saved.position:,} {job.unit}, and their results "
                f"are not in {output}. Give the same -o as before, or have them made again here "
                "with --force."
            )
    if not kept or (changed and saved.first_position):
        # These may be results of earlier samples than the ledger's, so the new ones start at 0.
        changed = [name for name in present if name not in (_folder.SUMMARY, _folder.REPORT)]
        parts, kept = Parts(output), set()
        if not force:
            _folder.refuse_overwrite(output, job.outputs)
    elif changed and not force:
        raise InputError(
            f"{output / changed[0]} is not as {settings.state} left it. Move it elsewhere, and it "
            "is made again; or replace it with --force."
        )
    if not is_repeatable(job, saved):
        _set_aside(output, changed)
    parts.forget(damaged)
    parts.rewind()
    return Claim(parts, saved.first_position if kept else 0, bool(kept), replays=True, kept=kept)


def _parts(job: Job[Any], settings: Settings, ledger: dict[str, Any] | None) -> Parts:
    assert settings.output is not None
    if not job.live:
        return Parts(settings.output, ledger)
    retention = Retention(settings.keep_days, settings.keep_size)
    return LiveParts(settings.output, ledger, job.daily, retention)


def _anew(job: Job[Any], settings: Settings, first_position: int) -> Claim:
    parts = _parts(job, settings, None)
    is_own = isinstance(parts, LiveParts) and parts.awaits_first_checkpoint(settings.state)
    if not (settings.force or is_own):
        _folder.refuse_overwrite(parts.output, job.outputs)
        if settings.keep_days or settings.keep_size:
            _refuse_pruning(parts.output, job.daily)
    parts.begin()
    if isinstance(parts, LiveParts):
        listed = _folder.read_summary(parts.output).get("outputs", ())
        own = {*job.outputs, *listed, _folder.SUMMARY, _folder.REPORT}
        present = _folder.existing_results(parts.output, job.outputs)
        parts.take_over((path for path in present if path.name in own), settings.state)
    return Claim(parts, first_position)


def _refuse_pruning(output: Path, daily: tuple[str, ...]) -> None:
    """Dated files that are there before the first run are not this stream's to delete."""
    if found := sorted(path.name for path in output.iterdir() if undated(path.name) in daily):
        raise InputError(
            f"{output} already holds {found[0]}, which --keep-days and --keep-size would delete. "
            "Choose another folder to keep it, or give --force."
        )


def _mend_live(parts: Parts, saved: Checkpoint, changed: list[str]) -> Claim:
    """A pipe cannot be read again, so a damaged result starts anew beside the others."""
    damaged = parts.damaged()
    _set_aside(parts.output, changed)
    _log.warning(f"Starting {', '.join(sorted(damaged))} anew: not as the last run left it.")
    parts.forget(damaged)
    parts.rewind()
    return Claim(parts, saved.first_position, carries_on=True)


def _set_aside(output: Path, names: list[str]) -> None:
    for path in (output / Path(name).name for name in names):
        _log.warning(f"Kept {path} as {_folder.set_aside(path).name}.")
