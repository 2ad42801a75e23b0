"""The compiled parser gives just what the others do, or declines."""

import numpy as np
import pytest

from driftspan.io.tables import TableFile, _decimals, _delimited, _text
from driftspan.io.tables._decimals import parse_decimals


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_every_value_is_the_nearest_float(separator, mark):
    rng, cells = np.random.default_rng(0), ["", "-0.0", ".5", "007"]
    for n_digits in rng.integers(1, 16, 19_996):
        digits, point = "".join(map(str, rng.integers(0, 10, n_digits))), rng.integers(n_digits) + 1
        cells.append(f"{rng.choice(['', '-'])}{digits[:point]}.{digits[point:]}".rstrip("."))
    rows = np.reshape(cells, (-1, 2))
    text = "".join(f"{a}|é{row}|{b}\n" for row, (a, b) in enumerate(rows))
    data = text.replace(".", mark).replace("|", separator).encode()
    values, (labels,) = parse_decimals(data, len(rows), np.array([1, -1, 0]), separator, mark)
    expected = np.reshape([float(cell or "nan") for cell in cells], (-1, 2))
    np.testing.assert_array_equal(values, expected[:, ::-1])
    assert labels.decode().split() == [f"é{row}" for row in range(len(rows))]


@pytest.mark.parametrize(
    "line",
    [
        *("a,1", "a,1,2,3", "", ",,", "a,,", "a,1e3,2", "a,1.2.3,2", "a,-,2", "a,1.,2", "a, 1,2"),
        *("a,1234567890123456,2", '"a",1,2', "# a,1,2", "\0a,1,2", "\ufeffa,1,2", "a,NA,2"),
    ],
)
def test_an_odd_line_is_left_to_the_other_parsers(line):
    for data in f"a,1,2\n{line}\n", f"{line}\na,1,2\n":
        assert parse_decimals(data.encode(), 2, np.array([-1, 0, 1]), ",", ".") is None


def test_a_table_reads_the_same_either_way(tmp_path, monkeypatch):
    values = np.random.default_rng(0).normal(size=(3000, 2)).round(3)
    lines = [
        f"x^{row},{a}, 10:{row // 60:02d}:{row % 60:02d},{b}" for row, (a, b) in enumerate(values)
    ]
    lines[1500] = lines[1500].replace(", ", "?, ")
    (path := tmp_path / "a.csv").write_text("\n".join(["name,a,time,b", *lines]))
    monkeypatch.setattr(_text, "CHUNK_BYTES", 9000)

    def read():
        (table := TableFile(path)).open()
        blocks = list(table.blocks())
        names = [name for block in blocks for name in block.labels["name"]]
        return np.vstack([b.values for b in blocks]), np.hstack([b.ticks for b in blocks]), names

    plain, outcomes, parse = read(), [], _decimals._parse
    monkeypatch.setattr(_delimited, "_DECIMALS_BYTES", 0)
    monkeypatch.setattr(_decimals, "_parse", lambda *a: outcomes.append(parse(*a)) or outcomes[-1])
    np.testing.assert_equal(read(), plain)
    assert outcomes.count(False) == 1 < outcomes.count(True)
    values[1500, 0] = np.nan
    np.testing.assert_array_equal(plain[0], values)
