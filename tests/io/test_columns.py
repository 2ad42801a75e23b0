"""Which columns are sensors, and what their cells mean."""

import io
import json

import numpy as np
import openpyxl
import polars as pl
import pytest

from driftspan.errors import InputError
from driftspan.io.distances import read_distances
from tests.tables import SENSORS, sample

N = 300
RISING = np.arange(N)
NOISE = np.random.default_rng(0).normal(20, 1, N).round(2)


@pytest.mark.parametrize("pipe", [False, True])
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("T", (20 + 50 * (1 - np.exp(-RISING / 200))).round(2)),
        ("tank", 0.15 * RISING),
        ("strokes", RISING + 500),
        ("energy", 1.5e9 + 7 * RISING),
        *((name, NOISE) for name in ("Id", "NO", "TS", "frame", "hour", "cycle_time")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_neither_its_name_nor_rising_drops_a_column(read, name, cells, pipe):
    frame = sample(N).with_columns(pl.Series(name, cells))
    assert read(frame.write_csv(), pipe).layout.sensors == [*SENSORS, name]


@pytest.mark.parametrize(("on", "off"), [("ON", "OFF"), ("True", "False"), ("Open", "Closed")])
@pytest.mark.parametrize("pipe", [False, True])
def test_two_states_are_one_and_zero(read, on, off, pipe):
    words = np.where(RISING % 7 < 3, off, on).astype(object)
    words[[5, 6, 7]] = on.lower(), "Bad", None
    layout, block = read(sample(N).with_columns(pump=pl.Series(words.tolist())).write_csv(), pipe)
    expected = np.where(RISING % 7 < 3, 0.0, 1)
    expected[[6, 7]] = np.nan
    assert layout.sensors[-1] == "pump"
    np.testing.assert_array_equal(block.values[:, -1], expected)


def test_several_states_are_a_sensor_and_labels_are_not(read):
    frame = sample(N).with_columns(
        mode=np.array(["AUTO", "OFF", "MANUAL"])[RISING // 100],
        verdict=np.where(RISING < 200, "normal", "attack"),
    )
    layout, block = read(frame.write_csv())
    assert layout.left_out == {"time": "time", "verdict": "text"}
    assert block.values[::100, -1].tolist() == [2, 0, 3]
    assert read(frame.write_csv(), sensors=("verdict",)).block.values[[0, -1], -1].tolist() == [
        3,
        2,
    ]


def test_a_limit_is_read_as_its_bound(read):
    block = read("a,b\n1.5,<0.1\n>100,0.3\n2.5,0.2\n").block
    assert block.values.tolist() == [[1.5, 0.1], [100, 0.3], [2.5, 0.2]]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a;b\n999;1.009\n952;1.000\n1.014;966\n849;945\n1.100;901\n", [[999, 1009], [952, 1000]]),
        ("a;b\n3.607;1.237,72\n2.100;980,5\n", [[3607, 1237.72], [2100, 980.5]]),
        ("a;b\n1.999;20,189\n1.9;20,5\n", [[1.999, 20.189], [1.9, 20.5]]),
        ("a;b\n1.999;20.189\n1.903;20.512\n", [[1.999, 20.189], [1.903, 20.512]]),
        ("a,b\n999,1.009\n1.014,1.2\n", [[999, 1.009], [1.014, 1.2]]),
    ],
)
def test_each_column_tells_its_decimal_mark(read, text, values):
    assert read(text).block.values[:2].tolist() == values


def test_a_pipe_names_a_doubt_that_comes_late(read):
    with pytest.raises(InputError, match=r"line 3, column 'a'.*'1\.014'"):
        read("a;b\n999;5\n1.014;6\n", pipe=True)


@pytest.mark.parametrize("rows", [3, 100])
def test_typed_numbers_ignore_the_decimal_mark(read, rows):
    frame = pl.DataFrame({"a": [1.234] * rows, "b": ["2,5"] * rows})
    for write in frame.write_parquet, frame.write_ndjson, frame.write_excel:
        write(packed := io.BytesIO())
        assert read(packed.getvalue(), decimal=",").block.values[0].tolist() == [1.234, 2.5]


@pytest.mark.parametrize("title", ["Temp °C", "µS/cm", "Füllstand m³", "€"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_windows_text_needs_no_option(read, title, encoding):
    text = sample(N).rename({"s0": title}).write_csv()
    assert read(text.encode(encoding)).layout.sensors[0] == title


def test_labels_come_back_as_they_were_typed(cli):
    lines = [
        f'{{"dev":{dev},"a":{a},"b":{-a},"spare":false}}\n'
        for a in NOISE[:60]
        for dev in ("1.1", "1.10")
    ]
    answers = cli("track", "-", "--by", "dev", "--ignore", "spare", stdin="".join(lines)).stdout
    assert answers.count('"dev":1.10,"spare":false') == answers.count('"dev":1.1,') == 60
    assert json.loads(answers.splitlines()[-1])["row"] == 59


def test_a_workbooks_text_stays_text(cli):
    notes = ["007", "1.5", "<r><t>x</t></r>", "2024-01-01"] + ["word"] * 76
    sample(80).with_columns(note=pl.Series(notes)).drop("time").write_csv("in.csv")
    workbook = openpyxl.Workbook()
    for row in [
        [*SENSORS, "note"],
        *pl.read_csv("in.csv", schema_overrides={"note": pl.String}).rows(),
    ]:
        workbook.active.append(row)
    workbook.save("in.xlsx")
    cli("track", "in.xlsx", "-o", "out", "--no-report")
    sheet = openpyxl.load_workbook("out/sparse.xlsx").active
    assert [cell.value for cell in sheet["I"][1:5]] == notes[:4]


def test_a_far_cell_is_refused_before_it_is_laid_out(read):
    workbook = openpyxl.Workbook()
    workbook.active.append([1.5, 2.5])
    workbook.active["CA1048576"] = "x"
    workbook.save(packed := io.BytesIO())
    with pytest.raises(InputError, match="row 1,048,576 and column CA"):
        read(packed.getvalue())


@pytest.mark.parametrize("form", ["csv", "ndjson", "parquet"])
def test_repaired_states_are_written_as_words(cli, form):
    given = sample(N).with_columns(
        pump=np.where(RISING % 9 < 4, "ON", "OFF"), door=RISING % 50 < 25
    )
    getattr(given, f"write_{form}")("in")
    cli("monitor", "in", "-o", "out", "--no-report")
    filled = getattr(pl, f"read_{form}")(f"out/filled.{form.replace('ndjson', 'jsonl')}")
    assert filled["pump", "door"].equals(given["pump", "door"])


@pytest.mark.parametrize("title", ["distance", "distance_m", "m"])
def test_a_side_table_keeps_evenly_spaced_numbers(tmp_path, title):
    names = [f"rx{j}" for j in range(10)]
    pl.DataFrame({"receiver": names, title: range(100, 200, 10)}).write_csv(tmp_path / "d.csv")
    assert read_distances(tmp_path / "d.csv", names[::-1]).tolist() == [*range(190, 90, -10)]
