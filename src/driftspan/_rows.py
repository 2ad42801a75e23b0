"""One input rule for every model: arrays, DataFrames and sparse matrices, read in blocks."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError

# A block this size stays in cache, and makes the cost of a call negligible.
_BLOCK_CELLS, _MOST_BLOCK_CELLS = 1 << 16, 1 << 24


class _CellTypeError(InputError, TypeError):
    """A cell that is no number; scikit-learn's contract asks for a TypeError here."""


class Rows:
    """A checked view of 2-D input, which is never modified or copied whole.

    HDF5, Zarr and Dask arrays are read a chunk at a time.
    Masked cells and pandas' NA become NaN. An entry that a sparse matrix does not store is zero.

    Attributes
    ----------
    n_rows, n_features : int
    dtype : the float or complex type that suits the input; integers give float64.
    names : the column names, if the input has them and all are strings.
    """

    def __init__(self, X: Any, least_block_rows: int = 1) -> None:
        columns = list(getattr(X, "columns", ()))
        named = bool(columns) and all(isinstance(name, str) for name in columns)
        self.names: list[str] | None = columns if named else None
        if hasattr(X, "iloc") and X.ndim == 2 and all(t.kind in "biufc" for t in X.dtypes):
            types = {getattr(t, "numpy_dtype", getattr(t, "subtype", t)) for t in X.dtypes}
            source = np.result_type(np.bool_, *types)
        else:
            _refuse_times(X)
            X = X.tocsr() if is_sparse(X) else X if _is_stored(X) else _as_numbers(X)
            source = X.dtype
        if X.ndim != 2:
            raise InputError(
                f"Expected a 2D array with one sample per row; got shape {X.shape}. "
                "Reshape your data, or pass a single sample to update()."
            )
        self._source, self._least_block_rows = X, least_block_rows
        self.n_rows: int = X.shape[0]
        self.n_features: int = X.shape[1]
        if self.n_features == 0:
            raise InputError(
                f"Found 0 feature(s) (shape={X.shape}) while a minimum of 1 is required."
            )
        single = source.kind in "fc" and source.itemsize <= (4 if source.kind == "f" else 8)
        self.dtype: np.dtype = np.result_type(
            np.float32 if single else np.float64, np.complex64 if source.kind == "c" else np.float32
        )

    def blocks(self, dtype: np.dtype) -> Iterator[tuple[slice, Array]]:
        """Yield row ranges with their values, in the one layout that kernels compile for."""
        if _is_stored(self._source):
            yield from self._stored_blocks(dtype)
            return
        for start in range(0, self.n_rows, self.block_rows):
            span = slice(start, min(start + self.block_rows, self.n_rows))
            if hasattr(self._source, "iloc"):
                block = self._source.iloc[span].to_numpy(dtype, na_value=np.nan)
            elif is_sparse(self._source):
                block = self._source[span].toarray()
            elif np.ma.isMaskedArray(self._source):
                block = np.ma.filled(self._source[span].astype(dtype), np.nan)
            else:
                block = self._source[span]
            yield span, np.require(block, dtype, ("C", "A", "W", "E"))

    def _stored_blocks(self, dtype: np.dtype) -> Iterator[tuple[slice, Array]]:
        """Reading part of a chunk costs as much as reading all of it, so each is read once."""
        chunk = getattr(self._source, "chunksize", None) or getattr(self._source, "chunks", None)
        chunk_rows = int(np.max(chunk[0])) if chunk else 1
        step = min(
            chunk_rows * -(-self.block_rows // chunk_rows), _MOST_BLOCK_CELLS // self.n_features
        )
        for first in range(0, self.n_rows, step or 1):
            part = Rows(
                np.asarray(self._source[first : first + (step or 1)]), self._least_block_rows
            )
            for span, block in part.blocks(dtype):
                yield slice(first + span.start, first + span.stop), block

    def whole(self) -> Array:
        """All the values at once, in double precision; perhaps the caller's own array."""
        dtype = np.result_type(self.dtype, np.float64)
        if type(self._source) is np.ndarray:
            return np.ascontiguousarray(self._source, dtype)
        values = np.empty((self.n_rows, self.n_features), dtype)
        for span, block in self.blocks(dtype):
            values[span] = block
        return values

    @property
    def block_rows(self) -> int:
        """The most rows in one block."""
        least = min(self._least_block_rows, _MOST_BLOCK_CELLS // self.n_features)
        return max(1, min(self.n_rows, max(_BLOCK_CELLS // self.n_features, least)))

    def check_columns(self, n_features: int, names: Any, owner: str) -> None:
        """Refuse input whose width or column names differ from those that a model has learnt."""
        if self.n_features != n_features:
            raise InputError(
                f"X has {self.n_features} features, but {owner} is expecting {n_features} "
                "features as input."
            )
        if self.names is not None and names is not None:
            for position, (seen, learnt) in enumerate(zip(self.names, names, strict=True)):
                if seen != learnt:
                    raise InputError(
                        f"Column {position} is named {seen!r}, but {owner} learnt {learnt!r} there."
                    )

    def record_names(self, model: object) -> None:
        """Set or clear a model's `feature_names_in_`, as scikit-learn does on fitting."""
        set_names(model, self.names)

    def check_finite(self, dtype: np.dtype, owner: str) -> None:
        """Refuse NaN and infinity, naming the first such cell."""
        for span, block in self.blocks(dtype):
            check_finite(block, span.start, owner)


def names_of(model: object) -> list[str] | None:
    """The column names that a model has learnt, if any."""
    names = getattr(model, "feature_names_in_", None)
    return None if names is None else list(names)


def set_names(model: object, names: list[str] | None) -> None:
    """Set or clear a model's `feature_names_in_`."""
    vars(model).pop("feature_names_in_", None)
    if names is not None:
        vars(model)["feature_names_in_"] = np.array(names, dtype=object)


def check_finite(block: Array, first_row: int, owner: str) -> None:
    """Refuse NaN and infinity in one block of rows."""
    # One pass with no temporary settles it, unless the squares overflow.
    with np.errstate(all="ignore"):
        is_plain = np.isfinite(np.vdot(block, block))
    if not (is_plain or np.isfinite(block).all()):
        row, column = np.argwhere(~np.isfinite(block))[0]
        raise InputError(
            f"{owner} cannot take missing (NaN) or infinite values; found {block[row, column]}",
            row=first_row + int(row),
            column=int(column),
            better_model="RobustTracker",
        )


def by_name(x: Any, names: list[str] | None, owner: str) -> Any:
    """A dict, or a Series labelled by strings, as an array in the order of `names`.

    A name that the sample lacks is a missing value. Any other sample is returned as it is.
    """
    if names is None or not (
        isinstance(x, Mapping) or (hasattr(x, "to_frame") and hasattr(x, "iloc"))
    ):
        return x
    cells = dict(x.items())
    if not isinstance(x, Mapping) and not all(isinstance(label, str) for label in cells):
        return x
    values = [cells.pop(name, None) for name in names]
    if cells:
        raise InputError(f"The sample has {next(iter(cells))!r}, which {owner} has not learnt.")
    return _as_numbers([np.nan if _is_na(value) else value for value in values])


def _is_na(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType"


class _NamedRow:
    """A dict as a table of one row."""

    def __init__(self, cells: Mapping[Any, Any]) -> None:
        self.columns = list(cells)
        self._values = [np.nan if _is_na(value) else value for value in cells.values()]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array([self._values], dtype)


def one_row(x: Any) -> Any:
    """Turn a single sample (a sequence, dict, Series or 1 × n table) into a table of one row."""
    if isinstance(x, Mapping):
        return _NamedRow(x)
    if hasattr(x, "to_frame") and hasattr(x, "iloc"):
        return x.to_frame().T
    if is_sparse(x):
        x = x.toarray()
    if not hasattr(x, "columns"):
        x = _as_numbers(x)
    if len(x.shape) == 1:
        return x[None]
    if len(x.shape) != 2 or x.shape[0] != 1:
        raise InputError(f"update() takes one sample; got shape {x.shape}. Use track() for many.")
    return x


def _is_stored(X: Any) -> bool:
    """Whether X is an array of numbers that lives elsewhere, and is read by slicing."""
    dtype = getattr(X, "dtype", None)
    is_array = isinstance(dtype, np.dtype) and dtype.kind in "biufc" and hasattr(X, "__getitem__")
    return (
        is_array and getattr(X, "ndim", 0) == 2 and not (isinstance(X, np.ndarray) or is_sparse(X))
    )


def _refuse_times(X: Any) -> None:
    """Polars would turn a column of times into numbers without a word."""
    for name, dtype in getattr(getattr(X, "schema", None), "items", tuple)():
        if getattr(dtype, "is_temporal", bool)():
            raise InputError(
                f"Column {name!r} holds times, not readings. Leave it out, as in X.drop({name!r})."
            )


def _as_numbers(X: Any) -> Array:
    try:
        if hasattr(X, "iloc"):
            X = X.to_numpy(object, na_value=np.nan)
        array: Array = X if np.ma.isMaskedArray(X) else np.asarray(X)
        if array.dtype == object:
            is_complex = any(isinstance(cell, complex) for cell in array.flat)
            array = array.astype(np.complex128 if is_complex else np.float64)
    except (TypeError, ValueError) as error:
        raise _CellTypeError(f"Expected rows of numbers, all of one length: {error}") from error
    if array.dtype.kind not in "biufc":
        raise InputError(f"Expected numbers; got values of type {array.dtype}.")
    return array


def is_sparse(X: Any) -> bool:
    """Whoever has a sparse matrix has imported SciPy; the others need not wait for it."""
    sparse = sys.modules.get("scipy.sparse")
    return bool(sparse and sparse.issparse(X))
