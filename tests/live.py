"""A plant with known faults, and servers on loopback, for the tests of live runs."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from tests.monitor.plant import plant

FAULTS = (300, 700)


def faulty_plant(n_rows=900, seed=0):
    """A row a minute. `flow` is far too high for 40 rows from each of `FAULTS`."""
    table = pd.DataFrame(plant(n_rows, 6, seed=seed).round(4), columns=["flow", "level", *"abcd"])
    for start in FAULTS:
        table.loc[start : start + 39, "flow"] += 5
    table.insert(0, "time", pd.date_range("2024-01-01", periods=n_rows, freq="min").astype(str))
    return table


def story(messages):
    """What must not depend on how a run was broken up: each id's opening, and its closing."""
    opened = ("id", "status", "kind", "start_time", "start")
    return sorted(
        [m[key] for key in (*opened, *("end", "end_time", "text") * (m["status"] == "closed"))]
        for m in messages
        if m["status"] != "updated"
    )


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return found


@contextmanager
def piping(write, mode="w"):
    """Make a named pipe, "pipe", and let a function write to it while the block runs."""

    def run():
        with Path("pipe").open(mode, buffering=int(mode == "w")) as pipe:
            write(pipe)

    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(run)
        try:
            yield
        finally:  # A command that never opened the pipe must not leave the writer waiting.
            os.close(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK))
        writing.result()
