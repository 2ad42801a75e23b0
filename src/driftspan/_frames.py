"""Results as DataFrames, for estimators that `set_output` has asked for them."""

from collections.abc import Sequence
from typing import Any

from driftspan._rows import names_of
from driftspan._types import Array


def output_container(model: Any) -> str:
    """Only the model's own setting counts: a global one would reach the applications' trackers."""
    return str(getattr(model, "_sklearn_output_config", {}).get("transform") or "default")


def framed_like(model: Any, X: Any, arrays: Sequence[Array]) -> list[Any]:
    """Arrays shaped like X, in the container that the model was set to give."""
    container = output_container(model)
    if container == "default":
        return list(arrays)
    names = names_of(model)
    if container == "polars":
        import polars as pl

        return [pl.DataFrame(array, schema=names, orient="row") for array in arrays]
    import pandas as pd

    index, columns = (X.index, X.columns) if hasattr(X, "iloc") else (None, names)
    return [pd.DataFrame(array, index, columns, copy=False) for array in arrays]
