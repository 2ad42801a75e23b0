import numpy as np
import pandas as pd
import pytest

import driftspan as ds
from driftspan._rows import Rows, one_row


def values(X):
    rows = Rows(X)
    return np.vstack([block for _, block in rows.blocks(rows.dtype)])


@pytest.mark.parametrize(
    "X",
    [
        [[1, None], [3, 4]],
        np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]]),
        pd.DataFrame({"a": [1, 3], "b": pd.array([None, 4], dtype="Int64")}),
        pd.DataFrame({"a": [1, 3], "b": [pd.NA, 4]}),
        np.array([[1, np.nan], [3, 4]], dtype=">f8"),
    ],
)
def test_every_spelling_of_missing_is_nan(X):
    np.testing.assert_array_equal(values(X), [[1, np.nan], [3, 4]])


@pytest.mark.parametrize(
    ("given", "used"), [("u1", "f8"), ("?", "f8"), ("f2", "f4"), ("f4", "f4"), ("c8", "c8")]
)
def test_working_precision(given, used):
    assert values(np.ones((2, 2), given)).dtype == used
    assert values(pd.DataFrame(np.ones((2, 2), given))).dtype == used


@pytest.mark.parametrize("column", [["on", "off"], pd.date_range("2024-01-01", periods=2)])
def test_text_and_dates_are_refused(column):
    with pytest.raises(ds.InputError, match="numbers"):
        Rows(pd.DataFrame({"a": [1.0, 2.0], "b": column}))


def test_a_series_is_one_named_row():
    assert Rows(one_row(pd.Series({"a": 1.0, "b": 2.0}))).names == ["a", "b"]
    with pytest.raises(ds.InputError, match="track"):
        one_row(np.ones((2, 3)))
