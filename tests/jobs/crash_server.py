"""Run commands in forks of one warm process, and kill each just before a chosen disk call.

Reads lines of JSON, `[arguments, call]`, and answers each with the exit status. Call 0 never
comes, and the count of calls is then left in the file "calls". A pipe gets "in.csv".
"""

import gc
import json
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

import driftspan as ds
from driftspan.cli import main
from driftspan.io.tables import _text

# Only these calls change what a kill leaves behind.
DISK_CALLS = {"open", "write", "fsync", "replace", "unlink", "mkdir", "rmdir", "truncate"}


def run(arguments, fatal_call):
    calls = 0

    def count(_, event, function):
        nonlocal calls
        if event == "c_call" and function.__name__ in DISK_CALLS:
            calls += 1
            if calls == fatal_call:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.stdout = sys.stderr
    if "-" in arguments:
        sys.stdin = Path("in.csv").open()  # noqa: SIM115
    sys.setprofile(count)
    try:
        main(arguments)
    except SystemExit as stop:
        sys.setprofile(None)
        Path("calls").write_text(str(calls))
        os._exit(stop.code or 0)
    finally:
        os._exit(1)


if __name__ == "__main__":
    _text.CHUNK_BYTES = 20_000
    # Loading the kernels here spares each fork that second. Polars must not start its threads yet.
    X = ds.datasets.make_stream(1500, 8, 2, outlier_cells=0.01, missing=0.05).X
    (ds.Monitor if sys.argv[1] == "monitor" else ds.RobustTracker)().track(X)
    for module in ("jobs.streams", f"jobs.{sys.argv[1]}", f"cli.{sys.argv[1]}"):
        import_module(f"driftspan.{module}")
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            run(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
