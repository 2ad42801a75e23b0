"""One table, written in random dialects and layouts, gives the same sensors and values."""

import gzip
import json
import os

import numpy as np
import pytest

from driftspan.errors import InputError
from driftspan.io.tables import _delimited, _file, _text

NAMES = ["Temp °C", "flow", "Leitwert µS", "level", "pump"]
TIMES = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"]


def write(rng):
    """Return a file's bytes, whether it suits a pipe, its values, and its number of lines."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n_rows, digits = pick(30, 150, 400), pick(1, 2, 3, 5)
    values = rng.normal([20, 1000, 0, 5, 0], [2, 90, 1, 0.5, 1], (n_rows, 5)).round(digits)
    values[:, 4] = values[:, 4] > 0
    values[1:][rng.random((n_rows - 1, 5)) < pick(0, 0.03)] = np.nan
    moments = (np.datetime64("2024-03-13T00:00") + 10 * np.arange(n_rows)).tolist()
    is_json, is_long, spelling = rng.random() < 0.2, rng.random() < 0.4, pick(*TIMES)
    separator, mark = pick(
        (",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), ("|", "."), (",", ",")
    )
    is_grouped, gap = rng.random() < 0.2, pick("", "NA", "NaN", "#N/A")
    states = pick(("OFF", "ON"), ("false", "true"), ("Closed", "Open"), ("0", "1"))

    def cell(value, column):
        if np.isnan(value):
            return None if is_json else gap
        if column == 4:
            return states[int(value)]
        text = f"{value:{',' * is_grouped}.{digits}f}"
        return (
            value if is_json else text.translate(str.maketrans(".,", ",.")) if mark == "," else text
        )

    header = ["time", "tag", "value"] if is_long else ["time", *NAMES]
    rows = [
        [t.strftime(spelling), *map(cell, row, range(5))]
        for t, row in zip(moments, values.tolist(), strict=True)
    ]
    if is_long:
        rows = [
            [row[0], name, value]
            for row in rows
            for name, value in zip(NAMES, row[1:], strict=True)
        ]
    order = pick("time", "time", "reversed", "nearly", "tag" if is_long else "time")
    keys = np.arange(len(rows)) * (-1 if order == "reversed" else 1)
    keys = keys + rng.normal(0, 2 * (order == "nearly"), len(rows))
    rows = [
        rows[k]
        for k in np.argsort(np.arange(len(rows)) % 5 if order == "tag" else keys, kind="stable")
    ]
    columns, quotes_all = rng.permutation(len(header)), rng.random() < 0.2

    def line(row):
        if is_json:
            return json.dumps({header[j]: row[j] for j in columns}, ensure_ascii=False)
        return separator.join(
            f'"{row[j]}"' if quotes_all or separator in row[j] else row[j] for j in columns
        )

    lines = [line(row) for row in rows]
    for place in rng.integers(3, len(lines), pick(0, 0, 3)):
        lines.insert(
            place, pick(lines[1][:3], "\0" * 40, "", "Logger restarted", lines[0] + lines[1][1:])
        )
    if not is_json:
        lines = [*pick([], ["Plant 7", ""]), line(header), *lines, *pick([], ["End of export"])]
    end = pick("\n", "\r\n")
    data = (end.join(lines) + pick(end, "")).encode(pick("utf-8", "utf-8-sig", "cp1252", "utf-16"))
    return pick(bytes, bytes, gzip.compress)(data), order == "time", values, len(lines)


@pytest.mark.parametrize("batch", range(int(os.environ.get("DIALECT_BATCHES", 4))))
def test_the_same_values_or_a_named_doubt(read, monkeypatch, batch):
    doubts = 0
    for seed in range(40 * batch, 40 * batch + 40):
        rng = np.random.default_rng(seed)
        data, suits_pipe, values, n_lines = write(rng)
        monkeypatch.setattr(_delimited, "_DECIMALS_BYTES", 1000)
        monkeypatch.setattr(_text, "CHUNK_BYTES", int(rng.choice([400, 4000, 1 << 20])))
        monkeypatch.setattr(_file, "SMALL_FILE_BYTES", seed % 2 << 20)
        try:
            layout, block = read(data, suits_pipe and rng.random() < 0.4)
        except InputError as error:
            doubts += 1
            if "may mark decimals or group thousands" not in str(error):
                pytest.fail(f"seed {seed}: {error}")
            continue
        assert sorted(layout.sensors) == sorted(NAMES), seed
        found = block.values[:, [layout.sensors.index(name) for name in NAMES]]
        np.testing.assert_array_equal(found, values, f"seed {seed}")
        assert read.account.lines == n_lines, seed
    assert doubts < 8
