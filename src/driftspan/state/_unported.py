"""Format 1 for the applications that do not derive from `Model` yet."""

import json
import os
import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from driftspan._files import replacing
from driftspan._types import Array
from driftspan.errors import StateError
from driftspan.model import Model
from driftspan.state._kinds import CLASS_OF as _CLASS_OF
from driftspan.state._kinds import KIND_OF as _KIND_OF
from driftspan.state._kinds import PART_OF, is_part, part_name

FORMAT_VERSION = 1

# The only packages that a file can cause to be imported; they register their kinds on import.
_HOMES = ("baselines", "batch", "doa", "monitor", "sensing", "spectrum", "trackers", "video")
# Padding the header keeps a file's size from creeping up with the digits of its counters.
_HEADER_BLOCK = 4096
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
)

_Class = TypeVar("_Class", bound=type)


def holds_old(model: object) -> bool:
    return type(model) in _KIND_OF and not isinstance(model, Model)


def is_old(path: Any) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("header.json"))
        return header["version"] == 1 and not issubclass(
            _allowed_class(header["model"]["kind"]), Model
        )
    except (*_DAMAGE, OSError):
        return False


class Freezable:
    """A model whose learning can be switched off."""

    _frozen = False

    @property
    def frozen(self) -> bool:
        """Whether samples are only judged, and not learnt."""
        return self._frozen

    def freeze(self) -> Self:
        """Stop learning. Samples are still judged."""
        self._frozen = True
        return self

    def unfreeze(self) -> Self:
        """Learn again."""
        self._frozen = False
        return self


def save(model: object, path: str | os.PathLike[str], *, notes: object = None) -> None:
    """Save any tracker or application, mid-stream if need be.

    `notes` is plain data to keep beside the model; `load_with_notes` returns it. A failed save
    leaves an earlier file at `path` intact.
    """
    if type(model) not in _KIND_OF:
        raise StateError(f"Expected a driftspan model to save; got {type(model).__name__}.")
    arrays: list[Array] = []
    header = json.dumps(
        {
            "format": "driftspan",
            "version": FORMAT_VERSION,
            "model": _encode(model, arrays),
            "notes": _encode(notes, arrays),
        }
    )
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal states give equal bytes.
        padding = " " * (-len(header) % _HEADER_BLOCK)
        archive.writestr(zipfile.ZipInfo("header.json"), header + padding)
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Load a model written by `save` or by a command's `--state`. Runs no code from the file."""
    return load_with_notes(path)[0]


def load_with_notes(path: str | os.PathLike[str]) -> tuple[Any, Any]:
    """Load a model and the notes that were saved beside it."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if archive.testzip():
                    raise ValueError("wrong checksum")
                header = json.loads(archive.read("header.json"))
                if header["format"] != "driftspan" or "kind" not in header["model"]:
                    raise ValueError("foreign header")
                if header["version"] != FORMAT_VERSION:
                    raise StateError(
                        f"{path} has state format {header['version']}, and this driftspan reads "
                        f"format {FORMAT_VERSION}. It was saved by a newer version: upgrade."
                    )
                return _decode(header["model"], archive), _decode(header["notes"], archive)
        except StateError:
            raise
        except (*_DAMAGE, OSError) as error:
            raise StateError(
                f"{path} is damaged or is not a driftspan state file ({error})."
            ) from error


def _encode(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype == object:
            return {"objects": _encode(value.tolist(), arrays)}
        arrays.append(np.asarray(value))
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) in _KIND_OF or is_part(value):
        fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
        kept = sorted(fields.keys() - set(getattr(value, "_transient", ())))
        return {
            "kind": _KIND_OF.get(type(value), part_name(type(value))),
            "fields": {name: _encode(fields[name], arrays) for name in kept},
        }
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": [_encode(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, np.dtype):
        return {"dtype": value.str}
    if isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
        return {"generator": value.bit_generator.state}
    raise StateError(f"A {type(value).__name__} cannot be saved in a driftspan state file.")


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    match node:
        case list():
            return [_decode(item, archive) for item in node]
        case {"array": index}:
            with archive.open(f"{index}.npy") as member:
                return np.lib.format.read_array(member, allow_pickle=False)
        case {"scalar": index}:
            return _decode({"array": index}, archive)[()]
        case {"objects": items}:
            return np.array(_decode(items, archive), dtype=object)
        case {"tuple": items}:
            return tuple(_decode(items, archive))
        case {"dict": pairs}:
            return dict(_decode(pairs, archive))
        case {"dtype": str(name)}:
            return np.dtype(name)
        case {"generator": state}:
            generator = np.random.default_rng(0)
            generator.bit_generator.state = state
            return generator
        case {"kind": str(kind), "fields": fields}:
            cls = _allowed_class(kind)
            values = {name: _decode(field, archive) for name, field in fields.items()}
            if issubclass(cls, tuple):
                return cls(**values)
            model: object = object.__new__(cls)
            vars(model).update(values)
            return model
        case dict():
            raise ValueError(f"unknown entry {sorted(node)}")
    return node


def _allowed_class(kind: str) -> type:
    home = kind.partition(".")[0]
    if home in _HOMES:
        import_module(f"driftspan.{home}")
    for name, cls in PART_OF.items():
        if name == kind or (name.split(".")[1], cls.__name__) == tuple(kind.split(".")):
            return cls
    if kind not in _CLASS_OF:
        raise ValueError(f"it holds the unknown kind {kind!r}")
    return _CLASS_OF[kind]
