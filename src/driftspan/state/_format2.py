"""Format 2: values to JSON and named arrays, and back. docs/state.md describes it."""

import zipfile
from typing import Any

import numpy as np

from driftspan import __version__
from driftspan._types import Array
from driftspan.errors import StateError
from driftspan.model import Model
from driftspan.state._kinds import KIND_OF, is_part, part_name
from driftspan.state._record import Part, Record
from driftspan.state._snapshot import fields_of, layout_id

_SECTIONS = ("options", "stream", "summary", "snapshot")


class Encoder:
    """Turns a model and its notes into a header, and collects the arrays that it names."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._members: dict[int, str] = {}
        self._nested: list[dict[str, Any]] = []
        self._numbers: dict[int, tuple[int, Model]] = {}

    def header(self, model: Model, notes: object) -> dict[str, Any]:
        return {
            "format": "driftspan",
            "version": 2,
            "written_by": __version__,
            "model": self._record(model, ""),
            "notes": self._value(notes, "notes", permanent=True),
            "nested": self._nested,
        }

    def _record(self, model: Model, folder: str) -> dict[str, Any]:
        sections = model.get_params(deep=False), *model._describe(), fields_of(model)
        record: dict[str, Any] = {"kind": KIND_OF[type(model)], "layout": layout_id(type(model))}
        for name, fields in zip(_SECTIONS, sections, strict=True):
            record[name] = self._fields(fields, folder + name, name != "snapshot")
        return record

    def _fields(self, fields: dict[str, Any], path: str, permanent: bool) -> dict[str, Any]:
        # A key may be a user's text, which must not become a path in the archive.
        return {
            key: self._value(
                value, f"{path}/{key if key.isascii() and key.isidentifier() else index}", permanent
            )
            for index, (key, value) in enumerate(fields.items())
        }

    def _value(self, value: Any, path: str, permanent: bool) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value, path, permanent)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Model) and type(value) in KIND_OF:
            if id(value) not in self._numbers:
                number = len(self._nested)
                self._numbers[id(value)] = number, value  # Kept alive, so its id stays its own.
                self._nested.append({})
                self._nested[number] = self._record(value, f"nested/{number}/")
            return {"model": self._numbers[id(value)][0]}
        if type(value) in KIND_OF:
            fields = self._fields(value._asdict(), path, True)
            return {"kind": KIND_OF[type(value)], "fields": fields}
        if is_part(value) and not permanent:
            fields = self._fields(fields_of(value), path, False)
            return {"part": part_name(type(value)), "fields": fields}
        if type(value) is list:
            return [self._value(item, f"{path}/{n}", permanent) for n, item in enumerate(value)]
        if type(value) is tuple:
            return {"tuple": self._value(list(value), path, permanent)}
        if isinstance(value, dict):
            if all(isinstance(key, str) for key in value):
                return {"dict": self._fields(value, path, permanent)}
            return {"pairs": self._value([list(pair) for pair in value.items()], path, permanent)}
        if isinstance(value, np.dtype):
            return {"dtype": value.str}
        if isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
            return {"generator": value.bit_generator.state}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self._value(value.get_state(), path, permanent)}
        raise StateError(f"A {type(value).__name__} cannot be saved in a driftspan state file.")

    def _array(self, value: Any, path: str, permanent: bool) -> dict[str, Any]:
        if value.dtype == object:
            return {"objects": self._value(value.tolist(), path, permanent)}
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return {"number": value.item(), "type": value.dtype.name}
        array = np.asarray(value)
        member = self._members.setdefault(id(array), f"{path}.npy")
        self.arrays[member] = array
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        return {tag: member, "shape": array.shape}


def read(header: dict[str, Any], archive: zipfile.ZipFile) -> tuple[Record, Any]:
    """The model and the notes, as plain data."""
    decoder = _Decoder(header["nested"], archive)
    return decoder.record(header["model"]), decoder.value(header["notes"])


class _Decoder:
    def __init__(self, nested: list[dict[str, Any]], archive: zipfile.ZipFile) -> None:
        self._nested, self._archive = nested, archive
        self._records: dict[int, Record] = {}

    def record(self, node: dict[str, Any]) -> Record:
        sections = {name: self._fields(node[name]) for name in _SECTIONS}
        return Record(node["kind"], layout=node["layout"], **sections)

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(node) for name, node in fields.items()}

    def value(self, node: Any) -> Any:
        match node:
            case list():
                return [self.value(item) for item in node]
            case {"array": member, "shape": shape}:
                with self._archive.open(member) as file:
                    array = np.lib.format.read_array(file, allow_pickle=False)
                if list(array.shape) != shape:
                    raise ValueError(f"{member} has the shape {array.shape}; expected {shape}")
                return array
            case {"scalar": member}:
                return self.value({"array": member, "shape": []})[()]
            case {"number": number, "type": str(name)}:
                return np.dtype(name).type(number)
            case {"objects": items}:
                return np.array(self.value(items), dtype=object)
            case {"tuple": items}:
                return tuple(self.value(items))
            case {"dict": fields}:
                return self._fields(fields)
            case {"pairs": pairs}:
                return dict(self.value(pairs))
            case {"dtype": str(name)}:
                return np.dtype(name)
            case {"generator": state}:
                generator = np.random.default_rng(0)
                generator.bit_generator.state = state
                return generator
            case {"random_state": state}:
                legacy = np.random.RandomState(0)
                legacy.set_state(self.value(state))
                return legacy
            case {"model": int(number)}:
                if number not in self._records:
                    self._records[number] = self.record(self._nested[number])
                return self._records[number]
            case {"kind": str(kind), "fields": fields}:
                return Record(kind, self._fields(fields))
            case {"part": str(name), "fields": fields}:
                return Part(name, self._fields(fields))
            case dict():
                raise ValueError(f"unknown entry {sorted(node)}")
        return node
