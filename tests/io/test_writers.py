import csv
import io
import json

import numpy as np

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
    data = csv_bytes({"x": values, "flag": values > 0.1}, separator=";", decimal=",")
    assert data == b"x;flag\n0,30000000000000004;1\n1e-300;0\n;0\n"


def test_json_lines_are_strict_json():
    cells = json_objects(np.array([[np.nan, np.inf, 1.5]]), ["a", '"', "*"])
    line = json_lines({"time": ["17"], "name": ["17"], "cells": cells}, frozenset({"time"}))
    assert json.loads(line) == {"time": 17, "name": "17", "cells": {"a": None, '"': None, "*": 1.5}}
