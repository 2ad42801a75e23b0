"""Rows that a fleet's models have learnt, but that their state files do not hold yet.

One file and one sync then make a checkpoint of any number of devices, and the state files follow
at leisure. Each of those names the last segment that it covers.
"""

import json
import logging
import secrets
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from driftspan._files import make_folder, replacing
from driftspan._types import Array
from driftspan.errors import DriftspanError, StateError
from driftspan.io.tables import Format, Layout, TableFile
from driftspan.io.tables.split import SHARED_MEMORY
from driftspan.jobs._checkpoint import Checkpoint
from driftspan.jobs._known_rows import KnownRows
from driftspan.jobs._stream_index import file_name
from driftspan.jobs.table import Stretch, TableJob
from driftspan.state import load_with_notes, save

_FOLDER = ".journal"
_log = logging.getLogger("driftspan")


class Entries(NamedTuple):
    """For each row: its device, its number in that device's stream, its cells, time and keys."""

    devices: Array
    rows: Array
    values: Array
    labels: Array
    times: Array
    keys: Array


class Journal:
    def __init__(self, states: Path, command: str, pipe: TableFile) -> None:
        self._folder, self._command, self._pipe = states / _FOLDER, command, pipe
        self._token = secrets.token_hex(8)
        self.pending: list[Entries] = []
        self.n_segments = self._n_dropped = 0

    @property
    def mark(self) -> list[object]:
        """What a state that is saved now covers, provided that nothing is pending."""
        return [self._token, self.n_segments]

    def write(self) -> None:
        if not self.pending:
            return
        entries = Entries(*map(np.concatenate, zip(*self.pending, strict=True)))
        layout, memory = self._pipe.layout, self._pipe.memory
        table = {key: memory[key] for key in SHARED_MEMORY if key in memory}
        table |= {"states": layout.states, "left_out": list(layout.left_out)}
        about = {"token": self._token, "command": self._command, "sensors": layout.sensors}
        about["table"] = json.dumps(table)
        make_folder(self._folder)
        with replacing(self._path(self.n_segments)) as path, path.open("wb") as file:
            np.savez(file, allow_pickle=False, **about, **entries._asdict())
        self.pending, self.n_segments = [], self.n_segments + 1

    def drop_before(self, number: int) -> None:
        for old in range(self._n_dropped, number):
            self._path(old).unlink()
        self._n_dropped = max(number, self._n_dropped)
        if number == self.n_segments:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:09d}.npz"


def settle(states: Path, new_job: Callable[[], TableJob]) -> None:
    """Teach each model the rows that an earlier run left in the journal."""
    paths = sorted((states / _FOLDER).glob("*.npz"))
    backlog: dict[str, list[tuple[int, Entries]]] = defaultdict(list)
    for path in paths:
        with np.load(path) as segment:
            token, command, sensors, table = (
                segment[key].tolist() for key in ("token", "command", "sensors", "table")
            )
            entries = Entries(*(segment[name] for name in Entries._fields))
        if command != new_job().command:
            raise StateError(f"{states} holds unfinished work of driftspan {command}.")
        order = np.argsort(entries.devices, kind="stable")
        devices, starts = np.unique(entries.devices[order], return_index=True)
        for device, rows in zip(devices.tolist(), np.split(order, starts[1:]), strict=True):
            backlog[device].append((int(path.stem), Entries(*(part[rows] for part in entries))))
    if backlog:
        _log.info(f"Bringing the states of up to {len(backlog):,} streams up to date.")
    for device, segments in backlog.items():
        path = states / f"{file_name(device)}.state"
        try:
            _catch_up(new_job(), path, token, sensors, json.loads(table), segments)
        except DriftspanError as error:
            _log.warning(f"Failed: {device}: {error}")
    shutil.rmtree(states / _FOLDER, ignore_errors=True)


def _catch_up(
    job: TableJob,
    path: Path,
    token: str,
    sensors: list[str],
    table: dict[str, Any],
    segments: list[tuple[int, Entries]],
) -> None:
    """`table` is what each device's memory keeps of the whole table, such as its date order."""
    model, notes = load_with_notes(path) if path.exists() else (None, None)
    saved = Checkpoint.from_notes(notes, job.command)
    memory = job.memory = saved.memory if saved else {}
    memory |= table
    names = getattr(model, "feature_names_in_", sensors)
    own = memory.setdefault("sensors", list(map(str, names)))
    saved_token, covered = memory.get("journal", ("", 0))
    missed = [entries for number, entries in segments if saved_token != token or number >= covered]
    if not missed:
        return
    job.layout = Layout(own, own, [], {}, Format("delimited", ".csv"), states=table["states"])
    job.model = job.create() if model is None else model
    order, known = [sensors.index(name) for name in own], KnownRows(memory)
    for entries in missed:
        times = None if np.isnat(entries.times).all() else entries.times
        labels = entries.labels.tolist().__getitem__
        job.learn(Stretch(entries.values[:, order], int(entries.rows[0]), labels, times))
        known.add(entries.keys)
    memory["journal"] = [token, segments[-1][0] + 1]
    position = int(missed[-1].rows[-1]) + 1
    checkpoint = Checkpoint(job.command, True, position, finished=True, memory=memory)
    save(job.model, path, notes=checkpoint.notes())
