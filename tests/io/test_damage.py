"""A bad line costs only itself, and every line is accounted for."""

import json

import numpy as np
import polars as pl
import pytest

from driftspan.io.tables import _text
from tests.tables import SENSORS, sample

FRAME = sample(300)
VALUES = FRAME.select(SENSORS).to_numpy()


@pytest.fixture(params=[700, 1 << 20], autouse=True)
def chunk_bytes(request, monkeypatch):
    monkeypatch.setattr(_text, "CHUNK_BYTES", request.param)


@pytest.mark.parametrize("pipe", [False, True])
@pytest.mark.parametrize("form", ["write_csv", "write_ndjson"])
@pytest.mark.parametrize("row", [1, 150, 299])
@pytest.mark.parametrize(
    "spoil",
    [lambda line: line[:30], lambda line: line[:30] + "\0" * 5000, lambda line: line[:45] + line],
    ids=["torn", "zeros", "joined"],
)
def test_a_damaged_line_costs_one_row(read, form, pipe, row, spoil):
    lines = getattr(FRAME, form)().splitlines()
    index = row + len(lines) - len(FRAME)
    lines[index] = spoil(lines[index])
    np.testing.assert_array_equal(
        read("\n".join(lines), pipe).block.values, np.delete(VALUES, row, 0)
    )
    assert (read.account.lines, read.account.first_lines["damaged"]) == (len(lines), [index + 1])


def test_text_may_be_padded_with_zero_bytes(read):
    block = read(FRAME.with_columns(site=pl.lit("north\0\0")).write_csv()).block
    assert block.labels["site"].to_list() == ["north"] * 300


@pytest.mark.filterwarnings("error")
def test_infinity_in_a_column_that_could_be_a_tag(read):
    assert read("channel,a\n1,0.5\ninf,0.7\n2,0.1\n").block.values[1].tolist() == [np.inf, 0.7]


def test_a_whole_row_after_zero_bytes_is_kept(read):
    text = FRAME.write_csv().replace("\n2024-03-01T02:00", "\n" + "\0" * 140 + "2024-03-01T02:00")
    np.testing.assert_array_equal(read(text).block.values, VALUES)
    assert "line 122" in read.account.sentences()[0]


@pytest.mark.parametrize("pipe", [False, True])
@pytest.mark.parametrize("label", ['"', '"5 inch', "# 1", "#1"])
@pytest.mark.parametrize("place", [0, 9])
def test_a_label_swallows_no_rows(read, label, place, pipe):
    labels = np.where(np.isin(np.arange(300), [100, 200]), label, "main")
    frame = FRAME.clone().insert_column(
        place, FRAME["time"].alias("unit").scatter(range(300), labels)
    )
    block = read(frame.write_csv(quote_style="never"), pipe).block
    np.testing.assert_array_equal(block.values, VALUES)
    assert block.labels["unit"][200] == label


@pytest.mark.parametrize("has_time", [True, False])
def test_units_and_statistics_are_no_readings(read, has_time):
    header, rows = (FRAME if has_time else FRAME.drop("time")).write_csv().split("\n", 1)
    commas = header.count(",")
    footer = "".join(f"{word}{',1' * commas}\n" for word in ("Avg", "Std Dev", "Count"))
    np.testing.assert_array_equal(
        read(f"{header}\n{',-' * commas}\n{rows}{footer}").block.values, VALUES
    )
    assert read.account.skipped == {"header": 1, "title or units": 1, "summary row": 3}


def test_the_summary_accounts_for_every_line(cli, tmp_path):
    (tmp_path / "in.csv").write_text(f"Plant 7\n{FRAME.write_csv()}\n2024-03-02,1\n")
    assert "1 damaged (304)" in cli("track", "in.csv", "-o", "out", "--no-report").stdout
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["lines_read"], summary["lines_used"], summary["rows"]) == (304, 300, 300)
    assert summary["lines_skipped"] == {"title or units": 1, "header": 1, "blank": 1, "damaged": 1}


def test_a_bad_message_on_a_pipe_is_named_at_once(cli):
    lines = FRAME.write_ndjson().splitlines(keepends=True)
    outcome = cli("track", "-", stdin="".join([*lines[:5], "Connection lost\n", *lines[5:]]))
    assert len(outcome.stdout.splitlines()) == 300
    assert "Skipped line 6" in outcome.stderr
