"""What every suite shares: timing, peak memory and Markdown tables."""

import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

DRIFTSPAN = [sys.executable, "-c", "from driftspan.cli import main; main()"]


@dataclass
class Table:
    """One result table; `method` says what was measured and how."""

    title: str
    method: str
    columns: list[str]
    rows: list[list[object]] = field(default_factory=list)

    def add(self, *cells: object) -> None:
        self.rows.append(list(cells))

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        body = "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)
        return f"### {self.title}\n\n{self.method}\n\n{body}\n"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value)


def seconds(job: Callable[[], object]) -> float:
    """The time of one call."""
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(*contestants: Callable[[], object], repeats: int = 3) -> list[float]:
    """Median seconds of each callable. They take turns, after one untimed call each."""
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(repeats + 1):
        for contestant, laps in zip(contestants, times, strict=True):
            laps.append(seconds(contestant))
    return [statistics.median(laps[1:]) for laps in times]


def watch_process(
    command: list[object], interval_s: float = 0.02, **environment: str
) -> tuple[float, float]:
    """Wall seconds and sampled peak resident megabytes of a process."""
    start, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = psutil.Popen(list(map(str, command)), env=os.environ | environment, **quiet)
    while child.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, child.memory_info().rss)
        time.sleep(interval_s)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return time.perf_counter() - start, peak / 1e6


def peak_megabytes(job: Callable[[], object]) -> float:
    """Peak of the memory that Python, NumPy and Numba allocate during a call."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
