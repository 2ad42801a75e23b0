"""An input's last line without its end, which may be whole or may have been cut.

Its row is learnt, and the state keeps a copy of itself from just before. If a later input shows
that the line went on, the state and the results go back to that copy.
"""

import io
import logging
import mmap
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from driftspan.io.parts import Parts
from driftspan.jobs._checkpoint import Checkpoint
from driftspan.jobs._job import Job
from driftspan.state import read, save, write

if TYPE_CHECKING:
    from driftspan.io.tables import OpenLine

_log = logging.getLogger("driftspan")


def set_aside(job: Job[Any], checkpoint: Checkpoint, line: "OpenLine") -> dict[str, Any]:
    """Return `Checkpoint.open_line`."""
    state = io.BytesIO()
    write(job.model, state, notes=checkpoint.notes())
    return line._asdict() | {
        "ending": np.frombuffer(line.ending, np.uint8),
        "state": np.frombuffer(state.getvalue(), np.uint8),
        "result_bytes": job.parts.extents(job.lasting_bytes) if job.writes_files else {},
    }


def take_back(job: Job[Any], saved: Checkpoint, state: Path, output: Path | None) -> bool:
    """If a file shows that the line has grown, save the earlier state in place of `saved`."""
    open_line = saved.open_line
    if not open_line or not _goes_on(open_line["ending"].tobytes(), job.inputs):
        return False
    model, earlier = _earlier(job, open_line)
    if saved.finished:
        earlier.finished, earlier.parts = True, saved.parts
        if output and saved.parts:
            parts = Parts(output, saved.parts)
            parts.publish()
            parts.shorten(open_line["result_bytes"])
            earlier.parts = parts.commit()
    save(model, state.resolve(), notes=earlier.notes())
    return True


def take_back_in_run(job: Job[Any], open_line: dict[str, Any]) -> None:
    """The same for a pipe, at its first new row. Save the state, then rewind any parts."""
    job.model, earlier = _earlier(job, open_line)
    job.memory["known"].update(earlier.memory["known"])
    if job.position:  # The results were carried on.
        earlier.restore_results(job)
        job.position = earlier.position
        if job.writes_files:
            job.parts.shorten(open_line["result_bytes"])


def _earlier(job: Job[Any], open_line: dict[str, Any]) -> tuple[Any, Checkpoint]:
    _log.info(f"{job.name}: the line that the last run ended in has grown, and is read again.")
    model, notes = read(io.BytesIO(open_line["state"].tobytes()), "the state")
    earlier = Checkpoint.from_notes(notes, job.command)
    assert earlier is not None
    return model, earlier


def _goes_on(ending: bytes, inputs: Iterable[Path | str]) -> bool:
    """Whether a file has these bytes, and then more of the same line."""
    for path in (path for path in map(Path, inputs) if path.is_file() and path.stat().st_size):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            end = data.rfind(ending) + len(ending)
            if end >= len(ending) and re.match(rb"\0?[^\0\r\n]", data[end : end + 2]):
                return True
    return False
