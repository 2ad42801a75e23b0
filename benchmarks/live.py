"""Live runs."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import polars as pl
import psutil

from benchmarks._harness import Table

HOUR, DAY = 3600, 86_400
COLUMNS = [
    "Memory (MB)",
    "Open files",
    "Files in DIR",
    "DIR (MB)",
    "Events",
    "Checkpoints (GB a day)",
]
SIMULATED = (
    "The clock that paces checkpoints and reports follows the stream's own time, so there are as "
    "many as in real time. Each row has the highest values of its period, and the events so far."
)


def run(data: Path | None) -> Iterator[Table]:
    yield watch(
        "A week of 38 sensors",
        "`driftspan monitor - -o DIR --state FILE --events --keep-days 2` on a row a second, in "
        f"blocks of about a minute, with a fault every three hours. {SIMULATED}",
        ["monitor", "-", "--keep-days", 2],
        plant(7 * DAY),
        period=("Day", DAY),
    )
    yield watch(
        "Three hours of a 1080p camera",
        "`driftspan video - -o DIR --state FILE --events --keep-size 20MB --overlay-scale 0.25` "
        "on a frame every two seconds, with a visitor every five minutes, and the same clock.",
        [
            *("video", "-", "--raw", "1920x1080", "--frame-rate", 0.5),
            *("--keep-size", "20MB", "--overlay-scale", 0.25),
        ],
        camera(3 * HOUR // 2),
        period=("Half hour", HOUR // 2),
        step_s=2,
    )


def plant(n_rows: int, n_sensors: int = 38) -> Iterator[bytes]:
    rng = np.random.default_rng(0)
    mixing, names = rng.normal(size=(4, n_sensors)), [f"s{j}" for j in range(n_sensors)]
    for start in range(0, n_rows, HOUR):
        X = rng.normal(size=(HOUR, 4)) @ mixing + rng.normal(0, 0.1, (HOUR, n_sensors))
        if start % (3 * HOUR) == HOUR:
            X[600:700, rng.integers(n_sensors)] += 3
        times = np.datetime64("2024-03-01T00:00:00") + start + np.arange(HOUR)
        table = pl.DataFrame(X.round(3), names).insert_column(
            0, pl.Series("time", times.astype(str))
        )
        yield table.write_csv(include_header=not start).encode()


def camera(n_frames: int) -> Iterator[bytes]:
    rng = np.random.default_rng(0)
    scene = np.kron(rng.integers(60, 160, (54, 96, 3)), np.ones((20, 20, 1)))
    noisy = [(scene + rng.normal(0, 2, scene.shape)).astype(np.uint8) for _ in range(7)]
    for number in range(n_frames):
        frame = noisy[rng.integers(len(noisy))].copy()
        if (step := number % 150 - 100) in range(10):
            frame[400:800, 150 * step : 150 * step + 160] = 230
        yield frame.tobytes()


def watch(
    title: str,
    method: str,
    arguments: list[object],
    feed: Iterator[bytes],
    period: tuple[str, int],
    step_s: float = 1,
) -> Table:
    table, (unit, length_s) = Table(title, method, [period[0], *COLUMNS]), period
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __name__, folder, step_s, *arguments, "--events"]
        command += ["-o", f"{folder}/out", "--state", f"{folder}/state"]
        quiet = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        with subprocess.Popen(list(map(str, command)), **quiet) as child:
            child.stdin.writelines(feed)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, child.args)
        samples = pl.read_ndjson(Path(folder, "samples")).rename({"seconds": unit})
    periods = samples.group_by((pl.col(unit) - 1) // length_s + 1, maintain_order=True).max()
    saved = np.diff(periods["saved"], prepend=0) / 1e9 * DAY / length_s
    for (number, *figures, _), rate in zip(periods.iter_rows(), saved.tolist(), strict=True):
        table.add(int(number), *figures, rate)
    return table


def simulate(folder: Path, step_s: float, arguments: list[str]) -> None:
    """Run the command on its stream's own clock, and note its use of resources every minute."""
    from driftspan.cli import main
    from driftspan.io.tables import _text
    from driftspan.jobs import _pace
    from driftspan.jobs._runner import Run

    so_far, process = SimpleNamespace(seconds=0.0, saved=0), psutil.Process()
    _pace.time = SimpleNamespace(monotonic=lambda: so_far.seconds)
    _text.CHUNK_BYTES = 16_000
    feed, write_state = Run.feed, Run._write_state

    def feed_and_sample(run: Run, block: object) -> None:
        feed(run, block)
        before, so_far.seconds = so_far.seconds, run.job.position * step_s
        if before // 60 == so_far.seconds // 60:
            return
        files = [path for path in (folder / "out").rglob("*") if path.is_file()]
        events = run.job.counts.events
        sample = {
            "seconds": so_far.seconds,
            "memory": process.memory_info().rss / 1e6,
            "open": process.num_fds(),
            "files": len(files),
            "size": sum(path.stat().st_size for path in files) / 1e6,
            "events": sum(events.values()) if isinstance(events, dict) else events,
            "saved": so_far.saved,
        }
        with (folder / "samples").open("a") as log:
            print(json.dumps(sample), file=log)

    def write_and_count(run: Run, state: Path) -> int:
        so_far.saved += (n_bytes := write_state(run, state))
        return n_bytes

    Run.feed, Run._write_state = feed_and_sample, write_and_count
    main(arguments)


if __name__ == "__main__":
    simulate(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
