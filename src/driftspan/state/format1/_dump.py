"""Format 1's JSON and arrays as plain data, and what every translator needs."""

import zipfile
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from driftspan.state._record import Record


class Dump(SimpleNamespace):
    """The attributes of one saved object, and its `kind`."""

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute that 0.1.0 saved only once it differed from the class's default."""
        return vars(self).get(name, default)

    def pick(self, names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names.split()}


Translator = Callable[[Dump], Record]


def decode(node: Any, archive: zipfile.ZipFile, translators: dict[str, Translator]) -> Any:
    """Objects are translated from the inside out; those without a translator stay dumps."""

    def inner(child: Any) -> Any:
        return decode(child, archive, translators)

    match node:
        case list():
            return [inner(item) for item in node]
        case {"array": index}:
            with archive.open(f"{index}.npy") as member:
                return np.lib.format.read_array(member, allow_pickle=False)
        case {"scalar": index}:
            return inner({"array": index})[()]
        case {"objects": items}:
            return np.array(inner(items), dtype=object)
        case {"tuple": items}:
            return tuple(inner(items))
        case {"dict": pairs}:
            return dict(inner(pairs))
        case {"dtype": str(name)}:
            return np.dtype(name)
        case {"generator": state}:
            generator = np.random.default_rng(0)
            generator.bit_generator.state = state
            return generator
        case {"kind": str(kind), "fields": fields}:
            dump = Dump(**{"kind": kind} | {name: inner(item) for name, item in fields.items()})
            return translators[kind](dump) if kind in translators else dump
        case dict():
            raise ValueError(f"unknown entry {sorted(node)}")
    return node


def stream_of(dump: Dump, n_features: int | None = None, dtype: Any = None) -> dict[str, Any]:
    """The facts of a model's stream. Without a width, only its counter and its frozen flag."""
    stream = {
        "n_samples_seen": dump.get("n_samples_seen_", 0),
        "frozen": dump.get("_frozen", False),
    }
    if n_features is None:
        return stream
    names = dump.get("feature_names_in_")
    return stream | {
        "n_features": n_features,
        "columns": None if names is None else names.tolist(),
        "dtype": np.dtype(dtype).name,
    }
