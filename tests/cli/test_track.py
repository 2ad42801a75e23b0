import gzip
import json
import subprocess
import sys

import numpy as np
import openpyxl
import polars as pl
import pytest

import driftspan as ds
from driftspan.io.tables import Block, TableFile
from driftspan.jobs.track import METHODS, TrackerChoice
from tests.reports import Report
from tests.tables import SENSORS, results, sample

QUIET = ("--no-report", "-o")


def save(frame, path):
    match path.name.partition(".")[2]:
        case "csv":
            frame.write_csv(path, separator=";", decimal_comma=True)
        case "csv.gz":
            path.write_bytes(gzip.compress(frame.write_csv().encode()))
        case "txt":
            frame.write_csv(path, separator=" ", include_header=False)
        case "jsonl":
            frame.write_ndjson(path)
        case "parquet":
            frame.write_parquet(path)
        case "xlsx":
            frame.write_excel(path)
        case "npy":
            np.save(path, frame.select(SENSORS).to_numpy())


def load(path):
    table = TableFile(path)
    return table.open(), Block.concatenate(list(table.blocks()))


def test_results_equal_the_library(cli, tmp_path):
    frame = sample(missing=0.05).with_columns(score=pl.lit("<b>mine</b>"))
    frame.write_csv("in.csv")
    outcome = cli("track", "in.csv", "-o", "out", "--rank", 2)
    assert "400 rows of 8 sensors" in outcome.stdout
    tracker = ds.RobustTracker(2)
    expected = tracker.track(frame.select(SENSORS).to_numpy())
    scores, ready = pl.read_csv("out/scores.csv"), expected.ready
    assert scores["time"].equals(frame["time"])
    assert set(scores["input_score"]) == {"<b>mine</b>"}
    np.testing.assert_array_equal(scores["warm_up"], ~ready)
    np.testing.assert_array_equal(scores["score"].to_numpy()[ready], expected.score[ready])
    assert scores["score"].null_count() == 0, "warm-up rows are judged in hindsight"
    for name in ("low_rank", "sparse"):
        table = pl.read_csv(f"out/{name}.csv")
        assert table.columns == frame.columns
        np.testing.assert_array_equal(
            table[SENSORS].to_numpy()[ready], getattr(expected, name)[ready]
        )
    np.testing.assert_array_equal(np.load("out/components.npy"), tracker.components_)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["columns_left_out"] == {"time": "time", "score": "text"}
    assert summary["worst_rows"][0]["row"] == scores["score"].arg_max()
    assert sorted(summary["outputs"]) == sorted(path.name for path in (tmp_path / "out").iterdir())
    assert summary["worst_rows"][0]["time"] in Report("out").markup


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "txt", "jsonl", "parquet", "xlsx", "npy"])
def test_cells_come_back_in_the_same_format_also_when_the_file_grows(cli, tmp_path, suffix):
    frame, path = sample(), tmp_path / f"in.{suffix}"
    for rows in (150, 400):
        save(frame[:rows], path)
        cli("track", path, *QUIET, "out", "--state", "state")
    (layout, given), (own_layout, low_rank) = load(path), load(tmp_path / f"out/low_rank.{suffix}")
    assert own_layout == layout
    assert all(given.labels[name].equals(low_rank.labels[name]) for name in layout.left_out)
    expected = ds.RobustTracker().track(frame.select(SENSORS).to_numpy()).low_rank
    np.testing.assert_allclose(low_rank.values[100:], expected[100:], rtol=1e-14)
    assert pl.read_csv("out/scores.csv")["row"].to_list() == list(range(400))


def test_workbook_text_is_not_a_formula(cli):
    sample(80).rename({"s0": "=1+1"}).with_columns(note=pl.lit("=A1")).write_excel("in.xlsx")
    cli("track", "in.xlsx", *QUIET, "out")
    sheet = openpyxl.load_workbook("out/sparse.xlsx").active
    assert [(sheet[at].value, sheet[at].data_type) for at in ("B1", "J2")] == [
        ("=1+1", "s"),
        ("=A1", "s"),
    ]


@pytest.mark.parametrize("method", METHODS)
def test_every_method(cli, method):
    frame = sample(300)
    frame.write_csv("in.csv")
    cli("track", "in.csv", *QUIET, "out", "--method", method, "--rank", 2)
    expected = TrackerChoice(method).tracker_class()(2).fit(frame.select(SENSORS).to_numpy())
    np.testing.assert_array_equal(np.load("out/components.npy"), expected.components_)


def test_stray_cells_are_counted_and_located(cli, tmp_path):
    (tmp_path / "in.csv").write_text(sample(100).write_csv() + "2024-04-01,1,2,oops,4,5,6,7,8\n")
    assert "'oops' in column 's2', line 102" in cli("track", "in.csv", *QUIET, "out").stdout
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["first_stray_cells"] == [{"line": 102, "column": "s2", "text": "oops"}]


@pytest.mark.parametrize("rows", [1, 3])
def test_a_file_shorter_than_the_warm_up(cli, rows):
    sample(rows).write_csv("in.csv")
    cli("track", "in.csv", "-o", "out")
    assert pl.read_csv("out/scores.csv")["warm_up"].to_list() == [1] * rows


@pytest.mark.parametrize(
    ("tail", "options", "message"),
    [
        pytest.param("2024-04-01,1,2\n" * 401, [], "line 402: 3 cells", id="mostly damaged"),
        ("", ["--rank", 9], "above the data's width"),
        ("", ["--method", "pca"], "--method must be one of"),
        ("", ["--window", 5], "RobustTracker has no option window"),
        ("", ["--freeze"], "--state"),
        (
            "2024-04-01,1,,3,4,5,6,7,8\n",
            ["--method", "l1"],
            "line 402, column 's1': L1Tracker cannot",
        ),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(cli, tmp_path, tail, options, message):
    sample().write_csv("in.csv")
    cli("track", "in.csv", *QUIET, "out")
    before = results(tmp_path / "out")
    (tmp_path / "in.csv").write_text(sample().write_csv() + tail)
    outcome = cli("track", "in.csv", *QUIET, "out", "--force", *options, status=2)
    assert message in outcome.stderr
    assert outcome.stderr.count("Error") == 1
    assert results(tmp_path / "out") == before


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_ndjson])
def test_a_pipe_is_answered_row_by_row(write):
    frame = sample(90)
    lines = write(frame).splitlines(keepends=True)
    command = [sys.executable, "-c", "from driftspan.cli import main; main()", "track", "-"]
    answers = []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        child.stdin.writelines(lines[:-90])
        for line in lines[-90:]:
            child.stdin.write(line)
            child.stdin.flush()
            answers.append(json.loads(child.stdout.readline()))
        child.terminate()
        assert child.wait(60) == 0
    expected = ds.RobustTracker().track(frame.select(SENSORS).to_numpy())
    assert [answer["time"] for answer in answers] == frame["time"].to_list()
    assert [answer["ready"] for answer in answers] == expected.ready.tolist()
    assert answers[0]["score"] is None
    assert answers[-1]["score"] == expected.score[-1]
    assert list(answers[-1]["low_rank"].values()) == expected.low_rank[-1].tolist()


def test_complex_data(cli):
    np.save("in.npy", ds.datasets.make_stream(200, 8, 2, dtype=np.complex128).X)
    cli("track", "in.npy", "-o", "out")
    assert np.load("out/low_rank.npy").dtype == np.complex128


def test_says_so_when_nearly_everything_is_rejected(cli):
    np.save("first.npy", ds.datasets.make_stream(200, 20, 2).X)
    np.save("other.npy", ds.datasets.make_stream(200, 20, 2, random_state=1).X)
    common = "--state", "state", "--no-report", "-o"
    assert "Most cells" not in cli("track", "first.npy", *common, "first").stdout
    assert "Most cells" in cli("track", "other.npy", "--freeze", *common, "other").stdout
