import dask.array
import numpy as np
import pandas as pd
import polars as pl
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


class Stored:
    """Like an HDF5 or Zarr array: it can only be sliced, and reads whole chunks."""

    def __init__(self, values):
        self.shape, self.ndim, self.dtype, self.chunks = values.shape, 2, values.dtype, (3000, 50)
        self._values, self.reads = values, []

    def __getitem__(self, rows):
        self.reads.append(rows.start)
        return self._values[rows]


def test_stored_arrays_are_read_one_chunk_at_a_time():
    values = np.random.default_rng(0).standard_normal((10000, 50), np.float32)
    stored = Stored(values)
    for source in stored, dask.array.from_array(values, (700, 20)):
        rows = Rows(source)
        assert rows.dtype == np.float32
        for span, block in rows.blocks(rows.dtype):
            np.testing.assert_array_equal(block, values[span])
            assert len(block) <= rows.block_rows
        assert span.stop == len(values)
    assert stored.reads == [0, 3000, 6000, 9000]


def test_sparse_pandas_columns_are_their_values():
    values = np.array([[0, 1.5], [2, 0], [0, np.nan]])
    frame = pd.DataFrame(values).astype(pd.SparseDtype(float, 0))
    np.testing.assert_array_equal(Rows(frame).whole(), values)


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime, pl.Duration, pl.Time])
def test_a_polars_time_column_is_no_sensor(dtype):
    frame = pl.DataFrame({"level": [1.0, 2.0], "when": pl.Series([1, 2]).cast(dtype)})
    with pytest.raises(ds.InputError, match="'when' holds times"):
        Rows(frame)
