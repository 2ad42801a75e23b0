"""Tables with one reading to a row give the rows of their wide form."""

import json

import numpy as np
import polars as pl
import pytest

import driftspan as ds
from driftspan.errors import InputError
from driftspan.io.tables import _sort, _text
from tests.tables import SENSORS, results, sample

WIDE = sample(300).with_columns(pl.col("time").str.replace("T", " ") + ":00")
VALUES = WIDE.select(SENSORS).to_numpy()
BY_TAG = WIDE.unpivot(index="time", variable_name="tag")
BY_TIME = BY_TAG.sort("time", maintain_order=True)


def readings(*series):
    """A table from (tag, seconds, values), in order of time."""
    frames = [
        pl.DataFrame(
            {"time": np.asarray(seconds, float) + 1_709_251_200, "value": map(str, values)}
        ).with_columns(tag=pl.lit(tag))
        for tag, seconds, values in series
    ]
    return pl.concat(frames).sort("time", maintain_order=True).write_csv()


@pytest.mark.parametrize("pipe", [False, True])
@pytest.mark.parametrize("frame", [BY_TAG, BY_TIME], ids=["by tag", "by time"])
@pytest.mark.parametrize(
    "dress",
    [
        lambda f: f,
        lambda f: f.select("value", "tag", "time"),
        lambda f: f.with_columns(Quality=192, unit=pl.lit("bar")).rename({"tag": "TagName"}),
        lambda f: f.rename({"tag": "entity_id", "value": "state", "time": "last_changed"}),
        lambda f: f.with_row_index("id"),
    ],
)
def test_a_long_table_is_recognised(read, frame, dress, pipe):
    layout, block = read(dress(frame).write_csv(), pipe)
    assert layout.sensors == SENSORS
    np.testing.assert_array_equal(block.values, VALUES)
    assert block.labels[layout.times[0]].to_list() == WIDE["time"].to_list()
    assert read.account.used == len(frame)


@pytest.mark.parametrize(
    "frame", [BY_TAG, BY_TIME, BY_TAG.reverse(), BY_TIME.sample(fraction=1, shuffle=True, seed=0)]
)
@pytest.mark.parametrize("header", [True, False])
def test_it_needs_no_usual_names_and_little_memory(read, monkeypatch, frame, header):
    monkeypatch.setattr(_text, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(_sort, "BATCH_CELLS", 3000)
    monkeypatch.setattr(_sort, "block_rows", lambda width: 50)
    text = frame.rename({"tag": "wer", "value": "wieviel"}).write_csv(include_header=header)
    layout, block = read(text)
    np.testing.assert_array_equal(block.values[:, np.argsort(layout.sensors)], VALUES)


def test_a_wide_table_with_a_label_stays_wide(read):
    phases = np.repeat(["warm", "load", "rest"], 100)
    assert read(WIDE.select("time", "s0", phase=phases).write_csv()).layout.sensors == ["s0"]
    devices = WIDE.with_columns(name=np.tile(["a", "b"], 150))
    assert read(devices.write_csv()).layout.sensors == SENSORS


@pytest.mark.parametrize("pipe", [False, True])
def test_influxdb(read, pipe):
    head = (
        "#group,false,false,true,true,false,false,true,true,true\n#datatype,string,long,"
        "dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string,string\n"
        "#default,_result,,,,,,,,\n,result,table,_start,_stop,_time,_value,_field,_measurement,host\n"
    )
    span, text = "2024-01-01T00:00:00Z,2025-01-01T00:00:00Z", ""
    for j, (name, host) in enumerate([("flow", "a"), ("flow", "b"), ("level", "a")]):
        cells = zip(WIDE["time"].str.replace(" ", "T"), VALUES[:, j], strict=True)
        text += (
            head + "".join(f",,{j},{span},{t}Z,{v},{name},plant,{host}\n" for t, v in cells) + "\n"
        )
    layout, block = read(text, pipe)
    assert layout.sensors == ["flow.a", "flow.b", "level.a"]
    np.testing.assert_array_equal(block.values, VALUES[:, :3])


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("pipe", [False, True])
def test_prometheus(read, indent, pipe):
    series = [
        {
            "metric": {"__name__": "load", "instance": f"h{j}:9100", "job": "node"},
            "values": [[1_709_251_207.5 + 15 * k, str(v)] for k, v in enumerate(VALUES[:, j])],
        }
        for j in range(3)
    ]
    document = {"status": "success", "data": {"resultType": "matrix", "result": series}}
    layout, block = read(json.dumps(document, indent=indent), pipe)
    assert layout.sensors == [f"load.h{j}:9100" for j in range(3)]
    np.testing.assert_array_equal(block.values, VALUES[:, :3])


@pytest.mark.parametrize("offset", [0, 30, 47])
def test_scans_that_jitter_and_straggle_stay_whole(read, offset):
    rng, minutes = np.random.default_rng(0), 60 * np.arange(300) + offset
    series = [(f"s{j}", minutes + 2 * j + rng.uniform(-2, 2, 300), VALUES[:, j]) for j in range(4)]
    layout, block = read(readings(*series))
    np.testing.assert_array_equal(block.values[:, np.argsort(layout.sensors)], VALUES[:, :4])


def test_each_tag_is_handled_by_how_it_reports(read):
    minutes = 60 * np.arange(100)
    text = readings(
        ("a", minutes, range(100)),
        ("b", np.delete(minutes, 50), np.delete(np.arange(100), 50)),
        ("c", minutes, range(100)),
        ("fast", np.arange(0, 6000, 20), np.arange(300) / 3),
        ("slow", minutes[::10], range(10)),
        ("setpoint", [0, 400, 520, 3000, 4210], [5, 6, 7, "unavailable", 8]),
        ("valve", [0, 1200, 1260], ["on", "off", "on"]),
    )
    layout, block = read(text)
    found = dict(zip(layout.sensors, block.values.T, strict=True))
    assert np.flatnonzero(np.isnan(found["b"])).tolist() == [50]
    np.testing.assert_allclose(found["fast"][1:-1] - np.arange(1, 99), found["fast"][1] - 1)
    assert np.flatnonzero(~np.isnan(found["slow"])).tolist() == [*range(0, 100, 10)]
    np.testing.assert_array_equal(found["setpoint"][[5, 7, 49, 60, 99]], [5, 6, 7, np.nan, 8])
    assert np.flatnonzero(found["valve"] != 1).tolist() == [20]


def test_step_sets_the_grid(read):
    block = read(BY_TIME.write_csv(), step="5min").block
    np.testing.assert_allclose(block.values, VALUES.reshape(60, 5, 8).mean(axis=1))
    on_change = readings(("a", [0, 130, 1000, 1010], [1, 2, 3, 4]), ("b", [5, 700], [7, 8]))
    block = read(on_change, step="1min").block
    assert block.values.T.tolist() == [[1] * 2 + [2] * 14 + [4], [7] * 11 + [8] * 6]


@pytest.mark.parametrize(("good", "bad"), [("Good", "Bad: sensor failure"), (192, 24)])
def test_a_reading_of_bad_quality_is_missing(read, good, bad):
    frame = BY_TIME.with_columns(quality=pl.Series([good] * 2399 + [bad]))
    assert np.argwhere(np.isnan(read(frame.write_csv()).block.values)).tolist() == [[299, 7]]
    assert read.account.first_lines["of bad quality"] == [2401]


@pytest.mark.parametrize("pipe", [False, True])
def test_the_end_of_summer_time_loses_no_hour(read, monkeypatch, pipe):
    monkeypatch.setattr(_text, "CHUNK_BYTES", 9000)
    times = np.datetime64("2024-10-27T00:00") + np.arange(300) - 60 * (np.arange(300) >= 180)
    frame = BY_TIME.with_columns(time=np.repeat(times.astype(str), 8))
    np.testing.assert_array_equal(read(frame.write_csv(), pipe).block.values, VALUES)


def test_readings_without_times_are_refused(read):
    with pytest.raises(InputError, match="needs a time"):
        read(BY_TIME.drop("time").write_csv())


@pytest.mark.parametrize("growth", ["appended", "exported again"])
def test_the_results_are_those_of_the_wide_table_as_it_grows(cli, tmp_path, growth):
    WIDE.write_csv("wide.csv")
    cli("monitor", "wide.csv", "-o", "wide", "--no-report")
    for rows in 200, 300:
        frame = BY_TIME[: 8 * rows]
        (frame if growth == "appended" else frame.sort("tag", "time")).write_csv("in.csv")
        cli("monitor", "in.csv", "-o", "out", "--state", "state", "--no-report")
    assert results(tmp_path / "out") == results(tmp_path / "wide")


def test_a_file_that_was_cut_inside_a_scan_carries_on(cli):
    for rows in 1603, 2400:
        BY_TIME[:rows].write_csv("in.csv")
        cli("track", "in.csv", "-o", "out", "--state", "state", "--no-report")
    assert ds.load("state").n_samples_seen_ == len(pl.read_csv("out/scores.csv")) == 300


@pytest.mark.parametrize("pipe", [False, True])
def test_each_device_has_its_own_tags(cli, tmp_path, monkeypatch, pipe):
    monkeypatch.setattr(_text, "CHUNK_BYTES", 9000)
    frame = BY_TIME.with_columns(device=np.tile(["a"] * 5 + ["b"] * 3, 300))
    for part in frame[:1200], frame[1200:] if pipe else frame:
        part.write_csv("in.csv")
        options = "--by", "device", "-o", "out", "--state", "states", "--no-report"
        cli("monitor", "-" if pipe else "in.csv", *options, stdin=part.write_csv())
    for device, sensors in ("a", SENSORS[:5]), ("b", SENSORS[5:]):
        filled = pl.read_csv(tmp_path / "out" / device / "filled.csv")
        assert filled.columns == ["time", "device", *sensors]
        assert filled.drop("device").equals(WIDE.select("time", *sensors))
