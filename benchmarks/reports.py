"""Reports."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl
from playwright.sync_api import sync_playwright

from benchmarks._harness import Table, race
from benchmarks.commands import sensor_frame
from driftspan.io.tables import TableFile
from driftspan.jobs import Settings, run_job
from driftspan.jobs.monitor import MonitorJob
from driftspan.report import Page

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def run(data: Path | None) -> Iterator[Table]:
    table = Table(
        "Making and opening a report",
        "`monitor` on 8 sensors with a fault in every 2,000 rows. Making is CPU time for the "
        "finished run's page, after the first; opening is until headless Chromium, without a "
        "graphics card, has drawn every chart.",
        ["Rows", "Making (ms)", "Size (MB)", "Opening (s)"],
    )
    with tempfile.TemporaryDirectory() as name, sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic", *OFFLINE]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for rows in 2000, 1_000_000:
            path, folder = Path(name, "in.parquet"), Path(name, str(rows))
            fault = 3 * (pl.row_index() % 2000).is_between(1500, 1530)
            sensor_frame(rows, 8).with_columns(pl.col("column_0") + fault).write_parquet(path)
            job = MonitorJob(TableFile(str(path)), {})
            summary = run_job(job, Settings(folder))
            start, page = time.process_time(), Page("driftspan monitor")
            job.report(page, summary, folder)
            size = len(page.html().encode())
            making = time.process_time() - start
            (opening,) = race(partial(_open, browser, folder / "report.html"))
            table.add(f"{rows:,}", 1e3 * making, size / 1e6, opening)
    yield table


def _open(browser, path: Path) -> None:
    page = browser.new_page()
    page.goto(path.as_uri())
    page.locator("#chosen .scatterlayer").first.wait_for()
    page.close()
