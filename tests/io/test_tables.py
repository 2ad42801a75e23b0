"""Tables as people save them give the same numbers as clean ones, or a message."""

import datetime
import gzip
import io
import json

import numpy as np
import openpyxl
import polars as pl
import pytest

from driftspan.errors import InputError
from driftspan.io.tables import TableFile, _text

NAMES = ["flow", "temp", "level"]


def make_values(rows):
    values = np.random.default_rng(0).uniform([900, -5, 0], [5000, 30, 3], (rows, 3))
    return values.round(2)


def make_times(rows):
    return [datetime.datetime(2024, 3, 1) + datetime.timedelta(hours=i) for i in range(rows)]


def export(rows, sep=",", number=str, time=str, header=("time", *NAMES), end="\n"):
    lines = [header] if header else []
    for when, row in zip(make_times(rows), make_values(rows).tolist(), strict=True):
        lines.append([*([time(when)] if time else []), *map(number, row)])
    return "".join(sep.join(line) + end for line in lines)


def comma(value):
    return str(value).replace(".", ",")


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "clean": export,
    "semicolons": lambda n: export(n, ";"),
    "tabs": lambda n: export(n, "\t"),
    "bars": lambda n: export(n, "|"),
    "padded": lambda n: export(n, " , "),
    "one space": lambda n: export(n, " "),
    "aligned": lambda n: export(n, "  ", lambda v: f"{v:9}"),
    "decimal commas": lambda n: export(n, ";", comma),
    "quoted decimal commas": lambda n: export(n, ",", lambda v: f'"{comma(v)}"'),
    "grouped by points": lambda n: export(n, ";", german),
    "grouped by commas": lambda n: export(n, ",", lambda v: f'"{v:,}"'),
    "bracketed negatives": lambda n: export(n, ",", lambda v: f"({-v})" if v < 0 else f"+{v}"),
    "exponents": lambda n: export(n, ",", lambda v: f"{v:.6E}"),
    "Windows": lambda n: "\ufeff" + export(n, end="\r\n"),
    "old Mac": lambda n: export(n, end="\r"),
    "UTF-16": lambda n: export(n, "\t").encode("utf-16"),
    "gzip": lambda n: gzip.compress(export(n).encode()),
    "no last line feed": lambda n: export(n)[:-1],
    "blank lines": lambda n: "\n" + export(n, end="\n\n"),
    "empty rows and columns": lambda n: export(n, ";", end=";;\n") + ";;;;;\n" * 3,
    "titles": lambda n: "Plant 7, line 2\nExported: 2024-03-05\n\n" + export(n),
    "padded titles": lambda n: "Report,,,\nYear,2024,,\n,,,\n" + export(n),
    "units": lambda n: export(n).replace("level\n", "level\n,l/s,°C,m\n"),
    "comments": lambda n: "# logger 2\n" + export(n) + "# stopped\n",
    "two exports in one": lambda n: export(n).replace(
        "\n2024-03-01 05", "\ntime,flow,temp,level\n2024-03-01 05"
    ),
    "settings above": lambda n: "Device,X1,,\nInterval,10,,\n\n" + export(n),
    "footer": lambda n: export(n) + "End of report\n\x1a",
    "total": lambda n: export(n) + "Total,1,2,3\n",
    "US dates": lambda n: export(n, time=lambda t: t.strftime("%m/%d/%Y %I:%M %p")),
    "named months": lambda n: export(n, time=lambda t: t.strftime('"%b %d, %Y %H:%M"')),
    "zoned": lambda n: export(n, time=lambda t: t.isoformat() + "+01:00"),
    "date and clock": lambda n: export(
        n, time=lambda t: t.strftime("%d.%m.%Y,%H.%M.%S"), header=("a", "b", *NAMES)
    ),
    "epoch": lambda n: export(n, time=lambda t: str(int(t.timestamp())), header=("ts", *NAMES)),
    "NumPy header": lambda n: "# " + export(n, " ", time=None, header=NAMES),
    "JSON Lines": lambda n: "".join(
        json.dumps({"time": str(when), **dict(zip(NAMES, row, strict=True))}) + "\n"
        for when, row in zip(make_times(n), make_values(n).tolist(), strict=True)
    ),
}


@pytest.mark.parametrize("pipe", [False, True], ids=["file", "pipe"])
@pytest.mark.parametrize("rows", [12, 300])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(read, form, rows, pipe):
    layout, block = read(FORMS[form](rows), pipe)
    assert layout.sensors == NAMES
    assert set(layout.left_out.values()) <= {"time"}
    np.testing.assert_array_equal(block.values, make_values(rows))
    assert not block.strays


@pytest.mark.parametrize("form", FORMS)
def test_chunk_boundaries_change_nothing(read, form, monkeypatch):
    monkeypatch.setattr(_text, "CHUNK_BYTES", 2500)
    np.testing.assert_array_equal(read(FORMS[form](300))[1].values, make_values(300))


@pytest.mark.parametrize("sep", [",", ";", "\t", " ", "   "])
@pytest.mark.parametrize("pipe", [False, True])
def test_no_header(read, sep, pipe):
    layout, block = read(export(50, sep, time=None, header=None), pipe)
    assert layout.sensors == ["column_1", "column_2", "column_3"]
    np.testing.assert_array_equal(block.values, make_values(50))


@pytest.mark.parametrize("header", [["0", "1", "2"], ["400", "410", "420"]])
def test_numeric_header(read, header):
    stated = None if header[0] == "0" else True
    layout, block = read(export(50, time=None, header=header), header=stated)
    assert (layout.sensors, len(block)) == (header, 50)


@pytest.mark.parametrize("first", ["1.5,,", ",,NA", "1.5,oops,2", "ERR,ERR,ERR"])
def test_a_first_row_with_gaps_is_data(read, first):
    assert len(read(f"a,b,c\n{first}\n" + export(50, time=None, header=None))[1]) == 51


@pytest.mark.parametrize(
    ("text", "sensors", "first_row"),
    [
        ("x\n1,5\n-2,25\n3\n", ["x"], [1.5]),
        ("time,101,102\n0,1.5,2.5\n3,1.2,2.1\n", ["101", "102"], [1.5, 2.5]),
        ("1,2\n" + "0.5,0.25\n" * 10, ["1", "2"], [0.5, 0.25]),
        ("Device,X1\nInterval,10\n\na,b\nV,A\n1,5\n3,2\n", ["a", "b"], [1, 5]),
        ("Exported 2024-01-01\n7,5,1\n3,2,1\n", ["column_1", "column_2", "column_3"], [7, 5, 1]),
        ("Date time         Flow rate\n2024-01-02 10:00      1.5\n", ["Flow rate"], [1.5]),
    ],
)
def test_awkward_heads(read, text, sensors, first_row):
    layout, block = read(text)
    assert (layout.sensors, block.values[0].tolist()) == (sensors, first_row)


def test_parquet_and_npy(read):
    values, packed = make_values(50), io.BytesIO()
    frame = pl.from_numpy(values, NAMES).with_columns(
        pl.Series("*", make_times(50)), site=pl.lit("n")
    )
    frame.with_row_index().write_parquet(packed)
    layout, block = read(packed.getvalue())
    assert layout.left_out == {"index": "counter", "*": "time", "site": "text"}
    np.testing.assert_array_equal(block.values, values)
    for array in (np.asfortranarray(values), values.astype(">f4"), values * 1j):
        np.save(packed := io.BytesIO(), array)
        block = read(packed.getvalue())[1]
        assert block.values.dtype == array.dtype.newbyteorder("=")
        np.testing.assert_array_equal(block.values, array)


def test_workbook(read):
    workbook, values = openpyxl.Workbook(), make_values(30)
    workbook.active.append(["Notes on the export"])
    sheet = workbook.create_sheet("Data")
    for row in (["Plant 7"], [], [None, "when", *NAMES]):
        sheet.append(row)
    for when, row in zip(make_times(30), values.tolist(), strict=True):
        sheet.append([None, when, *row])
    sheet["D10"], values[6, 1] = "#DIV/0!", np.nan
    workbook.save(packed := io.BytesIO())
    layout, block = read(packed.getvalue())
    assert (layout.sensors, layout.times) == (NAMES, ["when"])
    np.testing.assert_array_equal(block.values, values)
    assert block.lines[block.strays["temp"].is_not_null().to_numpy()].tolist() == [10]

    workbook.copy_worksheet(sheet)
    workbook.save(packed := io.BytesIO())
    with pytest.raises(InputError, match="--sheet"):
        read(packed.getvalue())
    assert len(read(packed.getvalue(), sheet="Data")[1]) == 30


@pytest.mark.parametrize("rows", [12, 300])
def test_missing_values(read, rows):
    words = ["", "NA", "n/a", "NaN", "null", "#N/A", "-", "?", "-200", "-200,0", "Kaputt"]
    text = export(rows, ";", comma) + "".join(
        f"2024-04-01;1,5;{w};{n}\n" for n, w in enumerate(words)
    )
    block = read(text, missing=("-200", "kaputt"))[1]
    assert np.isnan(block.values).sum(axis=0).tolist() == [0, len(words), 0]
    assert not block.strays


def test_a_late_stray_cell_is_missing_and_located(read, monkeypatch):
    monkeypatch.setattr(_text, "CHUNK_BYTES", 4000)
    layout, block = read(export(500) + "2024-04-01,1.5,broken,2\n")
    assert layout.sensors == NAMES
    np.testing.assert_array_equal(block.values[-1], [1.5, np.nan, 2])
    assert (block.strays["temp"][-1], block.lines[-1]) == ("broken", 502)


@pytest.mark.parametrize("early", ["", "Offline"])
def test_a_sensor_that_comes_to_life_late_is_kept(read, early, monkeypatch):
    monkeypatch.setattr(_text, "CHUNK_BYTES", 1000)
    rows = [f"{np.sin(i)},{early if i < 400 else np.cos(i)},," for i in range(500)]
    layout, block = read("a,b,never,\n" + "\n".join(rows))
    assert (layout.sensors, layout.left_out) == (["a", "b"], {"never": "empty"})
    assert np.isfinite(block.values[:, 1]).sum() == 100


def test_counters_and_numeric_times_are_not_sensors(read):
    rng = np.random.default_rng(0)
    columns = {
        "": np.arange(50),
        "elapsed (s)": np.cumsum(rng.random(50)),
        "logged": 1.7e12 + np.cumsum(rng.integers(900, 1100, 50)),
        "n": 5 * np.arange(50),
        "device_id": rng.integers(0, 3, 50),
        "T": rng.random(50),
        "energy": np.cumsum(rng.random(50)),
        "constant": np.ones(50),
    }
    text = (
        ",".join(columns)
        + "\n"
        + pl.DataFrame(list(columns.values()), orient="col").write_csv(include_header=False)
    )
    assert read(text)[0].sensors == ["n", "T", "energy", "constant"]
    assert read(text, sensors=("logged",), ignore=("T", "n"))[0].sensors[:2] == ["logged", "energy"]


def test_text_passes_through_whole(read, monkeypatch):
    monkeypatch.setattr(_text, "CHUNK_BYTES", 700)
    notes = ['two\nlines, "quoted"', "NA", '5" pipe'] * 40
    frame = pl.from_numpy(make_values(120), NAMES).with_columns(pl.Series("^.*$", notes))
    assert read(frame.write_csv())[1].labels["^.*$"].to_list() == notes


def test_a_pipe_warns_of_numbers_in_a_column_that_began_as_text(read, caplog):
    layout = read("a,b,c\n1,ERR,soon\n2,3,4\n", pipe=True)[0]
    assert (layout.sensors, layout.left_out) == (["a", "b"], {"c": "text in the first row"})
    assert "--sensor" in caplog.text


def test_repeated_names_are_numbered(read):
    assert read(export(20, header=("time", "a", "a", "a_2")))[0].sensors == ["a", "a_3", "a_2"]


def test_json_lines_may_nest_and_omit_keys(read):
    text = '{"a": 1, "v": {"x": 2, "y": [3]}}\n{"a": "1.5", "v": {"x": null}}\n'
    layout, block = read(text, pipe=True)
    assert layout.sensors == ["a", "v.x", "v.y.1"]
    np.testing.assert_array_equal(block.values, [[1, 2, 3], [1.5, np.nan, np.nan]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b\nx,y\nz,w\n", "no numeric column"),
        (export(300) + "2024-04-01,1,2\n" * 400, "400 of 701 lines are damaged.*line 302: 3 cells"),
        (export(20, header=NAMES), "the header has 3 cells"),
        ("a;b\n1,234;5\n7;2,500\n", "--decimal"),
        ("時刻,流量、速度\n1,2\n".encode("cp932"), "--encoding"),
        (b"\x7fELF\x02\x01\x00\x00\x00", "expected a table as text"),
        (gzip.compress(export(500).encode(), mtime=0)[:-20], "cut short"),
        (b"PAR1 and no more", "damaged"),
        (b"PK\x03\x04 and no more", "damaged"),
        (b"\x93NUMPY\x01\x00", "not a whole array|damaged"),
        ('{"a": 1}\n{"a": \n{\n', "line 2: expected one JSON object"),
        ('[{"a": 1}, {"a": ', "expected one JSON document"),
        ('{\n"a": 1}', "neither an array of rows nor"),
        ("t;a;b\n1;1.999;20,5\n2;1.903;3,25\n", "line 2, column 'a'.*--decimal"),
        ("1," * 5_000_000, "longer than the limit"),
        ("1," * 100_001 + "1\n", "the limit is 100,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_a_message_that_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    text = "a;b\n1,234;5\n7;2,500\n"
    assert read(text, decimal=",")[1].values.tolist() == [[1.234, 5], [7, 2.5]]
    assert read(text, decimal=".")[1].values.tolist() == [[1234, 5], [7, 2500]]
    assert read("°C,b\n1,2\n".encode("cp1252"), encoding="cp1252")[0].sensors == ["°C", "b"]
    with pytest.raises(InputError, match=r"no column 'Flow' for --ignore.*'flow'"):
        read(export(20), ignore=("Flow",))
    with pytest.raises(InputError, match="line 30001: the key 'b'"):
        read('{"a": 1}\n' * 30_000 + '{"a": 2, "b": 3}\n')
    late = '{"a": 1, "c": 1}\n{"a": 2, "b": 3, "c": 1}\n'
    assert read(late, pipe=True, sensors=("b",))[1].values[1, 2] == 3


@pytest.mark.parametrize(
    ("first", "values"),
    [
        ("n,#DIV/0!,3.5", [np.nan, 3.5]),
        ("n,oops,3.5", [np.nan, 3.5]),
        ("n,#REF!,#REF!", [np.nan] * 2),
    ],
)
def test_a_first_row_with_a_stray_cell_is_not_taken_for_units(tmp_path, first, values):
    (tmp_path / "t.csv").write_text(f"name,a,b\n{first}\nn,1.5,2\nn,7,0.5\nn,2,9\n")
    table = TableFile(tmp_path / "t.csv")
    table.open()
    (block,) = table.blocks()
    np.testing.assert_array_equal(block.values[:2], [values, [1.5, 2]])
