"""The charts hold the numbers of the results."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from tests.reports import Report
from tests.tables import sample


def faulty(rows=3000):
    """Sensor s3 is off from row 2000 to 2029."""
    return sample(rows).with_columns(pl.col("s3") + 8 * pl.row_index().is_between(2000, 2029))


def test_monitor_charts_its_scores_and_an_events_sensors(cli):
    (table := faulty()).write_csv("in.csv")
    cli("monitor", "in.csv", "-o", "out")
    report, scores = Report("out"), pl.read_csv("out/scores.csv")
    times = table["time"].to_numpy().astype("datetime64[us]")
    np.testing.assert_array_equal(report.trace("score")["x"], times)
    np.testing.assert_allclose(report.trace("score")["y"], scores["score"], atol=1e-4)
    assert len(report.trace("alarm")["x"]) == scores["alarm"].sum()

    choice = report.choices[0]
    assert choice["span"][0] == times[2000]
    assert choice["chart"]["layout"]["annotations"][0]["text"] == "s3"
    seen, expected = (report.trace(name, choice["chart"]) for name in ("seen", "expected"))
    rows = seen["customdata"][:, 0].astype(int)
    np.testing.assert_array_equal(seen["y"], table["s3"].to_numpy()[rows])
    in_fault = (rows >= 2000) & (rows < 2030)
    assert np.median((seen["y"] - expected["y"])[in_fault]) == pytest.approx(8, abs=1)

    (blame,) = report.charts[1]["data"]
    assert np.nanargmax(blame["z"][:, np.searchsorted(blame["x"], times[2015]) - 1]) == 3


@pytest.mark.parametrize(
    ("times", "title", "second"),
    [
        ({}, "row", 1),
        ({"time_ms": 250 * np.arange(100)}, "time_ms", 250),
        (
            {"time": [f"12:{row // 60:02d}:{row % 60:02d}" for row in range(100)]},
            "",
            np.datetime64("1970-01-01T12:00:01"),
        ),
        (
            {"time": [f"2024-03-01T{row // 60:02d}:{row % 60:02d}+02:00" for row in range(100)]},
            "UTC",
            np.datetime64("2024-02-29T22:01"),
        ),
    ],
)
def test_the_axis_is_the_tables_own_time(cli, times, title, second):
    pl.DataFrame(times | sample(100).drop("time").to_dict()).write_csv("in.csv")
    cli("track", "in.csv", "-o", "out")
    report = Report("out")
    assert report.charts[0]["layout"]["xaxis"]["title"]["text"] == title
    assert report.trace("score")["x"][1] == second


def test_a_resumed_run_charts_what_an_unbroken_one_does(cli):
    for rows in 2010, 3000:
        faulty()[:rows].write_csv("in.csv")
        cli("monitor", "in.csv", "-o", "resumed", "--state", "state")
    cli("monitor", "in.csv", "-o", "whole")
    resumed, whole = Report("resumed"), Report("whole")
    np.testing.assert_equal(resumed.charts, whole.charts)
    np.testing.assert_equal(resumed.choices[0], whole.choices[0])


def test_a_report_imports_no_plotting_library(cli):
    sample(100).write_csv("in.csv")
    script = (
        "import atexit, sys; from driftspan.cli import main;"
        "atexit.register(lambda: print(*sys.modules)); main(['track', 'in.csv', '-o', 'out'])"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert Report("out").charts
    assert "jinja2" in modules
    assert not {"matplotlib", "plotly"} & set(modules)
