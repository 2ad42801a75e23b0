"""Fit one model to data that is spread over a cluster."""

import copy
import glob
import math
import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone

from driftspan._types import Array
from driftspan.cluster._client import compile_once, single_threaded
from driftspan.errors import InputError, check_count, import_extra
from driftspan.io.tables import TableFile, TableOptions
from driftspan.io.tables.parquet import ParquetPiece

_Model = TypeVar("_Model")

_MOST_SHARDS = 64
_REHEARSAL_ROWS = 512


def fit(
    model: _Model,
    data: Any,
    *,
    n_shards: int | None = None,
    ignore: Sequence[str] = (),
) -> _Model:
    """Fit a copy of `model` to each shard of the rows, in parallel, and merge the copies.

    The current Dask client does the work; without one, Dask's threads do. A worker holds one
    chunk and one model at a time. Shards that disagree with the rest are left out of the merge.

    Parameters
    ----------
    model : RobustTracker
        Only its options are used, and it is not changed. Unless it has a `half_life`, the
        shards are fitted without forgetting.
    data : Dask array of shape (n_samples, n_features), or Parquet
        Parquet is a file, a folder, a glob or a list of files, which every worker can reach.
        Its sensors are chosen as for the commands. An unreadable file is skipped with a warning.
    n_shards : int or None
        By default each chunk or file is a shard, up to 64; neighbours then share one.
    ignore : names of Parquet columns that are not sensors.

    Returns
    -------
    A fitted model. It can go on tracking, with the `half_life` that the shards had.
    """
    dask = import_extra("dask", "cluster")
    kind: Any = type(model)
    if not hasattr(kind, "merge"):
        raise InputError(f"Shards of a {kind.__name__} cannot be merged. Use RobustTracker.")
    if n_shards is not None:
        check_count("n_shards", n_shards)
    blank = clone(model)
    blank.set_params(half_life=blank.half_life or math.inf)
    names = None
    if dask.is_dask_collection(data):
        chunks, dtype = _array_chunks(data, n_shards), data.dtype
    else:
        chunks, names, dtype = _parquet_chunks(data, n_shards, ignore)
    compile_once(_current_client(), partial(_rehearse, blank, dtype))

    shards = []
    edges = np.linspace(0, len(chunks), min(len(chunks), n_shards or _MOST_SHARDS) + 1).astype(int)
    learn: Callable[..., Any] = dask.delayed(_learn, pure=False)
    for start, stop in pairwise(edges):
        shard: Any = (blank, [])
        for chunk in chunks[start:stop]:
            shard = learn(shard, chunk)
        shards.append(shard)
    models, faults = zip(*dask.compute(*shards), strict=True)
    for fault in dict.fromkeys(fault for own in faults for fault in own):
        warnings.warn(f"Skipped: {fault}", stacklevel=2)
    fitted = [shard for shard in models if shard.__sklearn_is_fitted__()]
    if not fitted:
        raise InputError("The data holds no rows that can be read.")
    merged = kind.merge(fitted)
    if names is not None:
        merged.feature_names_in_ = np.array(names, dtype=object)
    result: _Model = merged
    return result


def _array_chunks(array: Any, n_shards: int | None) -> list[Any]:
    if getattr(array, "ndim", None) != 2 or not hasattr(array, "rechunk"):
        raise InputError(
            "Expected a Dask array of shape (n_samples, n_features); "
            f"got a {type(array).__name__} of {getattr(array, 'ndim', 'no')} dimensions."
        )
    if array.numblocks[1] > 1:
        array = array.rechunk({1: -1})
    if n_shards and array.numblocks[0] < n_shards and not math.isnan(array.shape[0]):
        array = array.rechunk({0: max(1, math.ceil(array.shape[0] / n_shards))})
    return list(array.to_delayed().ravel())


def _parquet_chunks(
    data: Any, n_shards: int | None, ignore: Sequence[str]
) -> tuple[list[Any], list[str], np.dtype]:
    names = [data] if isinstance(data, str | os.PathLike) else data
    if not isinstance(names, list | tuple) or not all(
        isinstance(n, str | os.PathLike) for n in names
    ):
        raise InputError(
            f"Expected a Dask array or Parquet files; got a {type(data).__name__}. "
            "Use the model's own fit, or dask.array.from_array."
        )
    files: list[Path] = []
    for name in map(Path, names):
        matches = [name] if name.exists() else glob.glob(str(name), recursive=True)  # noqa: PTH207
        for path in sorted(map(Path, matches)):
            # Spark writes each data set as a folder, with a name like a file's.
            inside = sorted(path.rglob("*.parquet")) if path.is_dir() else [path]
            files += [file for file in inside if file.is_file()]
    files = list(dict.fromkeys(files))
    if not files:
        raise InputError(f"Found no Parquet file at {data}.")
    options, faults = TableOptions(ignore=tuple(ignore)), []
    for file in files:
        try:
            table = TableFile(file, options)
            sensors = table.open().sensors
            dtype = next(table.records()).values.dtype
        except InputError as error:
            faults.append(error)
            continue
        if table.description.long:
            raise InputError(f"{file} has one reading to a row; expected a column for each sensor.")
        cuts = math.ceil((n_shards or 8) / len(files))
        pieces = [ParquetPiece(f, table, index, cuts) for f in files for index in range(cuts)]
        return pieces, sensors, dtype
    raise faults[0]


def _current_client() -> Any:
    try:
        return import_extra("distributed", "cluster").get_client()
    except ValueError:
        return None


def _rehearse(blank: Any, dtype: np.dtype) -> None:
    width = max(16, 2 * (blank.n_components or 0))
    clone(blank).fit(np.random.default_rng(0).normal(0, 9, (_REHEARSAL_ROWS, width)).astype(dtype))


def _learn(shard: tuple[Any, list[str]], chunk: Array | ParquetPiece) -> tuple[Any, list[str]]:
    """Return the shard's model after one more chunk, and the files that it has had to skip."""
    # Dask may run a task again, so its inputs must stay as they are.
    model = copy.deepcopy(shard[0])
    with single_threaded():
        if not isinstance(chunk, ParquetPiece):
            return model.partial_fit(chunk) if len(chunk) else model, shard[1]
        blocks = chunk.blocks()
        while True:
            try:
                values = next(blocks)
            except StopIteration:
                return model, shard[1]
            except InputError as error:
                return shard[0], [*shard[1], str(error)]
            model.partial_fit(values)
