"""Many streams and clusters."""

import math
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import psutil

import driftspan as ds
from benchmarks._harness import DRIFTSPAN, Table
from benchmarks.commands import measure, sensor_frame
from driftspan.io.tables import TableFile, TableOptions
from driftspan.jobs import Settings
from driftspan.jobs.streams import Spread, one_by_one, run_streams
from driftspan.jobs.track import TrackerChoice, TrackJob

JOB_SECONDS = 60
TRACK = partial(TrackJob, choice=TrackerChoice())


def run(data: Path | None) -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield _two_workers(folder)
        yield _many_streams(folder)
        yield _worker_memory(folder)
    yield _sharded_fit()


def _seconds(files: list[TableFile], folder: Path, spread: Spread = one_by_one) -> float:
    output = folder / "out"

    def without_keeping_results(tasks):
        for outcome in spread(tasks):
            shutil.rmtree(output / outcome.stream)
            yield outcome

    start = time.perf_counter()
    settings = Settings(output, force=True, report=False)
    if run_streams(TRACK, files, settings, without_keeping_results)["failed"]:
        raise RuntimeError("A stream failed.")
    return time.perf_counter() - start


def _copies(path: Path, count: int) -> list[TableFile]:
    links = [path.with_stem(f"{path.stem}-{index}") for index in range(count)]
    for link in links:
        if not link.exists():
            os.link(path, link)
    return [TableFile(link) for link in links]


def _two_workers(folder: Path) -> Table:
    table = Table(
        "Two workers against one",
        "`track` on CSV files of 50,000 rows and 38 sensors, as many as take one worker about a "
        "minute. Wall time includes starting the local cluster.",
        ["Workers", "Files", "Seconds", "Rows per second", "Against one worker"],
    )
    sensor_frame(50_000, 38).write_csv(path := folder / "stream.csv")
    count, times = 0, []
    for workers in (1, 2):
        start = time.perf_counter()
        with ds.cluster.connect(workers) as client:
            spread = ds.cluster.spread_over(client)
            _seconds(_copies(path, 1), folder, spread)
            starting = time.perf_counter() - start
            count = count or math.ceil(6 * JOB_SECONDS / _seconds(_copies(path, 6), folder, spread))
            times.append(starting + _seconds(_copies(path, count), folder, spread))
        table.add(workers, count, times[-1], count * 50_000 / times[-1], times[0] / times[-1])
    return table


def _many_streams(folder: Path) -> Table:
    table = Table(
        "Ten times the streams",
        "`track --by device --no-report` on one CSV file that interleaves devices of 200 rows and "
        "8 sensors: as a new process, and as a call in a warm one.",
        ["Streams", "Command (s)", "Against 100", "Call (s)", "Against 100"],
    )
    path, times = folder / "fleet.csv", {}
    command = [*DRIFTSPAN, "track", path, "--by", "device", "-o", folder / "fleet", "--no-report"]
    # The smallest fleet only warms up.
    for streams in (2, 100, 1000):
        devices = np.arange(200 * streams) % streams
        sensor_frame(200 * streams, 8).with_columns(device=devices).write_csv(path)
        call = _seconds([TableFile(path, TableOptions(by="device"))], folder)
        times[streams] = measure(command)[0], call
        shutil.rmtree(folder / "fleet")
    for streams in (100, 1000):
        (whole, call), (first_whole, first_call) = times[streams], times[100]
        table.add(streams, whole, whole / first_whole, call, call / first_call)
    return table


def _peak_megabytes(process: psutil.Process, job: Callable[[], object]) -> float:
    thread, peak = threading.Thread(target=job), 0
    thread.start()
    while thread.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    return peak / 1e6


def _worker_memory(folder: Path) -> Table:
    table = Table(
        "Worker memory",
        "Peak resident memory of one worker, sampled every 10 ms, on 38 sensors. The Dask array "
        "has chunks of 20,000 rows.",
        ["Rows", "`track` on a CSV stream (MB)", "`cluster.fit` on a Dask array (MB)"],
    )
    with ds.cluster.connect(1) as client:
        worker = psutil.Process(*client.run(os.getpid).values())
        for rows in (100_000, 1_000_000):
            sensor_frame(rows, 38).write_csv(path := folder / "long.csv")
            array = da.random.default_rng(0).normal(size=(rows, 38), chunks=(20_000, 38))
            jobs = (
                partial(_seconds, [TableFile(path)], folder, ds.cluster.spread_over(client)),
                partial(ds.cluster.fit, ds.RobustTracker(4), array),
            )
            table.add(f"{rows:,}", *(_peak_megabytes(worker, job) for job in jobs))
    return table


def _sharded_fit() -> Table:
    table = Table(
        "Sharded fit",
        "Subspace error of `cluster.fit` on 8 shards of 1000 rows, over that of one pass without "
        "forgetting. Rank 4, 100 features, 10% outlying rows, 5% outlying cells; five seeds.",
        ["Shards", "Median ratio", "Worst ratio"],
    )
    ratios: dict[str, list[float]] = {"all sound": [], "one is garbage": []}
    for seed in range(5):
        troubles = {"outlier_rows": 0.1, "outlier_cells": 0.05, "random_state": seed}
        stream = ds.datasets.make_stream(8000, **troubles)
        error = partial(ds.metrics.subspace_error, truth=stream.basis_at(-1))
        one_pass = error(ds.RobustTracker(4, half_life=math.inf).fit(stream.X).components_)
        spoilt = stream.X.copy()
        spoilt[1000 * seed :][:1000] = np.random.default_rng(seed).normal(0, 10, (1000, 100))
        for case, X in zip(ratios.values(), (stream.X, spoilt), strict=True):
            model = ds.cluster.fit(ds.RobustTracker(4), da.from_array(X, (1000, -1)))
            case.append(error(model.components_) / one_pass)
    for name, case in ratios.items():
        table.add(name, float(np.median(case)), max(case))
    return table
