"""Commands and tables."""

import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks._harness import DRIFTSPAN, Table, race, watch_process
from driftspan.io.tables import TableFile

ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"), "1")

# What a user would write without driftspan. It writes the same three tables.
PEER_SCRIPT = """
import sys, numpy as np, pandas as pd
from sklearn.decomposition import IncrementalPCA
model = IncrementalPCA(4)
for number, chunk in enumerate(pd.read_csv(sys.argv[1], index_col=0, chunksize=2000)):
    X = chunk.to_numpy()
    low_rank = model.partial_fit(X).inverse_transform(model.transform(X))
    score = np.linalg.norm(X - low_rank, axis=1)
    sparse = np.where(abs(X - low_rank) > 0.5, X - low_rank, 0)
    for name, cells in ("low_rank", low_rank), ("sparse", sparse), ("scores", score):
        frame = pd.DataFrame(cells, chunk.index)
        frame.to_csv(f"{sys.argv[2]}/{name}.csv", mode="a" if number else "w", header=not number)
"""


def run(data: Path | None) -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield _against_pandas(folder)
        yield _memory(folder)
        yield _reading(folder, data)
        yield _long_tables(folder)
        yield _pipe()
        yield _fleet(folder)


def sensor_frame(rows: int, sensors: int) -> pl.DataFrame:
    """A time column, and noisy sensors of rank 4 with four decimals."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, 4)) @ rng.normal(size=(4, sensors))
    values += 0.1 * rng.normal(size=values.shape)
    times = pl.Series("time", (np.datetime64("2024-01-01T00:00:00") + np.arange(rows)).astype(str))
    return pl.from_numpy(values.round(4)).insert_column(0, times)


def measure(command: list[object], **environment: str) -> tuple[float, float]:
    """Return the seconds and the peak resident megabytes of a process on one thread."""
    return watch_process(command, 0.005, **ONE_THREAD, **environment)


def _track(path: Path, *options: str) -> tuple[float, float]:
    return measure([*DRIFTSPAN, "track", path, "-o", path.parent / "out", "--force", *options])


def _against_pandas(folder: Path) -> Table:
    table = Table(
        "`driftspan track` against a pandas and scikit-learn script",
        "Wall time of one new process on one thread, imports included, from a CSV file to three "
        "CSV files. The script reads chunks with pandas and fits `IncrementalPCA`; `track` runs "
        "with `--no-report`.",
        ["Rows", "Sensors", "track (s)", "Script (s)", "Speed-up"],
    )
    sensor_frame(1000, 38).write_csv(path := folder / "table.csv")
    _track(path)  # Compiles the kernels if need be.
    for rows, sensors in (1000, 38), (100_000, 38), (600, 5000):
        sensor_frame(rows, sensors).write_csv(path)
        ours = _track(path, "--no-report")[0]
        peer = measure([sys.executable, "-c", PEER_SCRIPT, path, folder])[0]
        table.add(f"{rows:,}", sensors, ours, peer, peer / ours)
    return table


def _memory(folder: Path) -> Table:
    table = Table(
        "Ten times the rows",
        "`driftspan track` with its report on 38 sensors, one thread. Peak resident memory of the "
        "process is sampled every 5 ms.",
        ["Format", "100,000 rows (s)", "Peak (MB)", "1,000,000 rows (s)", "Peak (MB)"],
    )
    frame = sensor_frame(1_000_000, 38)
    writers = {
        "csv": pl.DataFrame.write_csv,
        "parquet": pl.DataFrame.write_parquet,
        "npy": lambda rows, path: np.save(path, rows.drop("time").to_numpy(order="c")),
    }
    for suffix, write in writers.items():
        path, figures = folder / f"long.{suffix}", []
        for rows in (frame[:100_000], frame):
            write(rows, path)
            figures += _track(path)
        path.unlink()
        table.add(suffix, *figures)
    return table


def _reading(folder: Path, data: Path | None) -> Table:
    table = Table(
        "Reading tables",
        "Median of three readings in one process, each library with its default threads. "
        "driftspan works out the format and reads the times; pandas is told the format, and "
        "leaves the times as text.",
        ["Table", "driftspan (s)", "pandas (s)", "Speed-up"],
    )
    frame, european = sensor_frame(100_000, 38), {"sep": ";", "decimal": ","}
    frame.write_csv(folder / "plain.csv")
    frame.write_csv(folder / "european.csv", separator=";", decimal_comma=True)
    sensor_frame(500_000, 4).write_csv(folder / "narrow.csv")
    frame[:30_000].write_ndjson(folder / "lines.jsonl")
    cases = [
        ("100,000 × 38 CSV", folder / "plain.csv", pd.read_csv, {}),
        ("the same with decimal commas", folder / "european.csv", pd.read_csv, european),
        ("500,000 × 4 CSV", folder / "narrow.csv", pd.read_csv, {}),
        ("30,000 × 38 JSON Lines", folder / "lines.jsonl", pd.read_json, {"lines": True}),
    ]
    if data:
        cases.append(
            ("UCI Air Quality, xlsx", data / "sensors/air_quality.xlsx", pd.read_excel, {})
        )
    for name, path, read, options in cases:
        ours, peer = race(lambda p=path: _read(p), lambda p=path, r=read, o=options: r(p, **o))
        table.add(name, ours, peer, peer / ours)
    return table


def _read(path: Path) -> int:
    table = TableFile(path)
    table.open()
    return sum(map(len, table.blocks()))


def _long_tables(folder: Path) -> Table:
    table = Table(
        "One reading to a row",
        "`driftspan track --no-report` on a CSV file of 40 tags, one thread.",
        ["Sorted by", "1,000,000 readings (s)", "Peak (MB)", "10,000,000 (s)", "Peak (MB)"],
    )
    path = folder / "readings.csv"
    for order in ("time", "tag"):
        figures = []
        for rows in (25_000, 250_000):
            readings = sensor_frame(rows, 40).unpivot(index="time", variable_name="tag")
            (readings.sort("time") if order == "time" else readings).write_csv(path)
            figures += _track(path, "--no-report")
        table.add(order, *figures)
    path.unlink()
    return table


def _fleet(folder: Path) -> Table:
    table = Table(
        "A fleet on a pipe",
        "`--by device --state` on 10,000 devices of 4 sensors that take turns, one thread. The "
        "rate includes start-up and, with 130 rows each, every model's warm-up fit. SIGTERM "
        "comes after the last answer.",
        ["Command", "Rows a device", "Rows per second", "Seconds to stop"],
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    for command, each in ("monitor", 20), ("monitor", 130), ("track", 20), ("track", 130):
        n_rows, states = 10_000 * each, folder / f"{command}-{each}"
        rows = sensor_frame(n_rows, 4).with_columns(device=np.arange(n_rows) % 10_000).write_csv()
        arguments = [*DRIFTSPAN, command, "-", "--by", "device", "--state", states]
        start, answers = time.perf_counter(), 0
        with subprocess.Popen(arguments, bufsize=0, env=os.environ | ONE_THREAD, **pipes) as child:
            threading.Thread(target=child.stdin.write, args=[rows.encode()], daemon=True).start()
            while answers < n_rows and (lines := child.stdout.read(1 << 20)):
                answers += lines.count(b"\n")
            answered = time.perf_counter()
            child.send_signal(signal.SIGTERM)
            child.wait()
        table.add(command, each, answers / (answered - start), time.perf_counter() - answered)
        shutil.rmtree(states)
    return table


def _pipe() -> Table:
    table = Table(
        "A live pipe",
        "`driftspan track -` on 38 sensors, one thread. The delay is the median from writing a "
        "row to reading its JSON line, over 1000 rows. The rate is for rows that are already "
        "waiting.",
        ["Delay (ms)", "Rows per second"],
    )
    header, *rows = sensor_frame(51_000, 38).write_csv().encode().splitlines(keepends=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [*DRIFTSPAN, "track", "-"], env=os.environ | ONE_THREAD, **pipes
    ) as child:
        child.stdin.write(header)
        delays = []
        for row in rows[:1000]:
            start = time.perf_counter()
            child.stdin.write(row)
            child.stdin.flush()
            child.stdout.readline()
            delays.append(time.perf_counter() - start)
        start = time.perf_counter()
        answers = child.communicate(b"".join(rows[1000:]))[0].count(b"\n")
        table.add(1e3 * statistics.median(delays), answers / (time.perf_counter() - start))
    return table
