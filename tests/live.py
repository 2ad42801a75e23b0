"""A plant with known faults, and servers on loopback, for the tests of live runs."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest

from tests.monitor.plant import plant

DRIFTSPAN = sys.executable, "-c", "from driftspan.cli import main; main()"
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


class Inbox:
    """A webhook on loopback. `received` has the time and the JSON of each request that it took."""

    def __init__(self):
        self.received, self.n_refused, self.port = [], 0, 0
        self.is_failing, self.is_released = False, threading.Event()
        self.is_released.set()
        self.start()

    @property
    def url(self):
        return f"json://ann:hunter2@127.0.0.1:{self.port}/hook/hunter2"

    def told(self):
        """The time at which each status of each id first came."""
        first = {}
        for at, request in list(self.received):
            for pair in statuses(request["message"]):
                first.setdefault(pair, at)
        return first

    def start(self):
        inbox = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                inbox.is_released.wait()
                if is_failing := inbox.is_failing:
                    inbox.n_refused += 1
                else:
                    inbox.received.append((time.monotonic(), json.loads(body)))
                with suppress(OSError):
                    self.send_response(503 if is_failing else 200)
                    self.end_headers()
                    self.wfile.write(self.path.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()

    def stop(self):
        self.is_released.set()
        self._server.shutdown()
        self._server.server_close()


def statuses(notification):
    """Each (id, status) that the text of a notification tells."""
    return {
        (identity, status)
        for paragraph in notification.split("\n\n")
        for identity in re.findall(r"\b[0-9a-f]{16}\b", paragraph)
        for status in re.findall("opened|updated|closed", paragraph)
    }


@contextmanager
def running(*command, **options):
    """A process that is killed at the end of the block, if it is still there."""
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def broker(folder):
    """Run Mosquitto on loopback, and yield its port."""
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not (program and shutil.which("mosquitto_sub")):
        pytest.skip("needs mosquitto and its clients on PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = folder / "mosquitto.conf"
    settings.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")

    def is_listening():
        with socket.socket() as client:
            return not client.connect_ex(("127.0.0.1", port))

    with running(program, "-c", settings, stderr=subprocess.DEVNULL):
        wait_for(is_listening)
        yield port
