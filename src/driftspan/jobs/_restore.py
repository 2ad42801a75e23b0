"""From a state file to a job with its model."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from driftspan.errors import InputError, StateError
from driftspan.jobs import _open_line
from driftspan.jobs._checkpoint import Checkpoint
from driftspan.jobs._job import Job
from driftspan.state import load_with_notes


class Restored(NamedTuple):
    notes: Any = None
    checkpoint: Checkpoint | None = None
    has_new_options: bool = False


def restore(job: Job[Any], state: Path | None, output: Path | None = None) -> Restored:
    """Open a job's input, and give it the saved model with the user's options, or a new one."""
    job.has_state = state is not None
    if state is None or not state.exists():
        if job.freeze:
            raise InputError("--freeze needs a model that has learnt: name its file with --state.")
        _open(job)
        job.model = job.create()
        return Restored()
    model, notes = load_with_notes(state)
    saved = Checkpoint.from_notes(notes, job.command)
    if saved and _open_line.take_back(job, saved, state, output):
        return restore(job, state, output)
    job.model, job.memory = model, saved.memory if saved else {}
    before = repr(model), getattr(model, "frozen", None)
    try:
        _open(job)
        job.adopt(model)
    except StateError as error:
        raise StateError(
            f"{state} does not suit {job.name}: {error} To start anew, name another state file."
        ) from error
    if job.freeze is not None:
        (model.freeze if job.freeze else model.unfreeze)()
    has_new_options = before != (repr(model), model.frozen)
    if saved and has_new_options:
        saved.same_options, saved.open_line = False, None
    return Restored(notes, saved, has_new_options)


def _open(job: Job[Any]) -> None:
    """A pipe shows its columns only with its first row, which may never come."""
    with job.announcer.watch.waiting() if job.announcer and job.stream is None else nullcontext():
        job.open()
