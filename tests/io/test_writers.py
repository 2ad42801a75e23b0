import csv
import io
import json

import numpy as np
import polars as pl
import pytest

from driftspan.io import writers
from driftspan.io.parts import Parts
from driftspan.io.tables import Block, Format, Layout
from driftspan.io.writers import csv_bytes, json_lines, json_objects


def test_text_is_never_a_formula_and_numbers_are_untouched():
    texts = ["=1+1", "@x", "+A1", "-2+3", " =1", "-5", "-0,5", "a=b", None]
    data = csv_bytes({"=name": texts, "value": np.full(9, -1.5)})
    header, *rows = csv.reader(io.StringIO(data.decode()))
    assert header == ["'=name", "value"]
    assert [row[0] for row in rows] == [*(f"'{t}" for t in texts[:5]), "-5", "-0,5", "a=b", ""]
    assert {row[1] for row in rows} == {"-1.5"}


def test_numbers_keep_every_digit_and_gaps_are_empty():
    values = np.array([0.1 + 0.2, 1e-300, np.nan])
    data = csv_bytes({"x": values, "flag": values > 0.1})
    assert data == b"x,flag\n0.30000000000000004,1\n1e-300,0\n,0\n"


def test_json_lines_are_strict_json():
    cells = json_objects(np.array([[np.nan, np.inf, 1.5]]), ["a", '"', "*"])
    line = json_lines({"time": ["17"], "name": ["17"], "cells": cells}, frozenset({"time"}))
    assert json.loads(line) == {"time": 17, "name": "17", "cells": {"a": None, '"': None, "*": 1.5}}


@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (",", ","), (";", ","), (" ", ".")])
def test_wide_blocks_are_spelt_like_narrow_ones(tmp_path, monkeypatch, separator, decimal):
    form = Format("delimited", ".csv", separator, decimal)
    layout = Layout(["a", "note", "b", "c", "d"], ["d", "a", "b", "c"], [], {"note": "text"}, form)
    cells = np.array([[1.5, np.nan, -2, 1e-9], [np.nan, 3, np.inf, 4.25]])
    block = Block(cells, np.arange(2), {"note": pl.Series(['=a, "b"\nc', None])})
    parts = Parts(tmp_path)
    parts.begin()
    for stem, wide in (("narrow", 200), ("wide", 3)):
        monkeypatch.setattr(writers, "_WIDE", wide)
        writers.CellWriter(layout).write(parts, stem, block, cells)
    narrow, wide = (path.read_text() for path in sorted(parts.folder.glob("*.csv")))
    assert wide == narrow
    assert f"{separator}-2{decimal}0" in wide.replace('"', "")
