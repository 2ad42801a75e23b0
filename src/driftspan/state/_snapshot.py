"""From models to snapshots, and from records back to models."""

import hashlib
import logging
from typing import Any

import numpy as np

from driftspan.model import Model
from driftspan.state._kinds import PART_OF, is_part, public_class
from driftspan.state._record import Part, Record

_log = logging.getLogger("driftspan")


class _OtherLayoutError(Exception):
    """The snapshot was written by code that kept its state differently."""


def layout_id(cls: type[Model]) -> str:
    described = [getattr(item, "_fields", item) for item in cls._layout]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:12]


def fields_of(value: Any) -> dict[str, Any]:
    """The attributes of a model or a part that go into a snapshot."""
    fields = value._asdict() if isinstance(value, tuple) else vars(value)  # type: ignore[attr-defined]
    transient = getattr(value, "_transient", ())
    return {name: fields[name] for name in sorted(fields) if name not in transient}


class Builder:
    """Builds the objects in a reader's output. A record that appears twice gives one object."""

    def __init__(self) -> None:
        self._built: dict[Record, Any] = {}

    def build(self, value: Any) -> Any:
        match value:
            case Record():
                if value not in self._built:
                    self._built[value] = self._public(value)
                return self._built[value]
            case Part():
                return self._part(value)
            case dict():
                return {key: self.build(item) for key, item in value.items()}
            case list() | tuple():
                return type(value)(self.build(item) for item in value)
            case np.ndarray() if value.dtype != object:
                return value.copy()  # A file holds an array once, however many objects have it.
        return value

    def _public(self, record: Record) -> Any:
        cls = public_class(record.kind)
        if not issubclass(cls, Model):
            return cls(**self.build(record.options))
        permanent = Builder()
        model = cls(**permanent.build(record.options))
        model._resume(record.stream, permanent.build(record.summary))
        try:
            if record.snapshot is None or record.layout != layout_id(cls):
                raise _OtherLayoutError
            # The rebuilt model shows which attributes, shapes and types the code now expects.
            snapshot = self.build(record.snapshot)
            _check_fields(snapshot, model)
        except _OtherLayoutError:
            _log.info(f"Rebuilt a {cls.__name__} that another version of driftspan saved.")
            return model
        transient = {name: vars(model)[name] for name in cls._transient if name in vars(model)}
        model.__dict__ = transient | snapshot
        return model

    def _part(self, part: Part) -> Any:
        cls: Any = PART_OF.get(part.name)
        if cls is None or (issubclass(cls, tuple) and set(cls._fields) != part.fields.keys()):
            raise _OtherLayoutError
        fields = self.build(part.fields)
        if issubclass(cls, tuple):
            return cls(**fields)
        value = object.__new__(cls)
        vars(value).update(fields)
        return value


def _check_fields(saved: dict[str, Any], rebuilt: Any) -> None:
    for name, value in fields_of(rebuilt).items():
        if name not in saved and not hasattr(type(rebuilt), name):
            raise _OtherLayoutError
        if name in saved and name not in getattr(rebuilt, "_growing", ()):
            _check_value(saved[name], value)


def _check_value(saved: Any, rebuilt: Any) -> None:
    if saved is None or rebuilt is None:
        return
    if isinstance(rebuilt, np.ndarray) or isinstance(saved, np.ndarray):
        if np.shape(saved) != np.shape(rebuilt) or (
            np.asarray(saved).dtype != np.asarray(rebuilt).dtype
        ):
            raise _OtherLayoutError
    elif is_part(rebuilt) or is_part(saved):
        if type(saved) is not type(rebuilt):
            raise _OtherLayoutError
        _check_fields(fields_of(saved), rebuilt)
    elif isinstance(rebuilt, list | tuple) and isinstance(saved, list | tuple):
        for pair in zip(saved, rebuilt, strict=False):
            _check_value(*pair)
    elif isinstance(rebuilt, dict) and isinstance(saved, dict):
        for key in saved.keys() & rebuilt.keys():
            _check_value(saved[key], rebuilt[key])
