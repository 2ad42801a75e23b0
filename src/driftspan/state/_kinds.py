"""The only classes that a state file can cause to be built."""

from collections.abc import Callable
from importlib import import_module
from typing import TypeVar

# The only packages that a file can cause to be imported; they register their kinds on import.
HOMES = ("baselines", "batch", "doa", "monitor", "sensing", "spectrum", "trackers", "video")
CLASS_OF: dict[str, type] = {}
KIND_OF: dict[type, str] = {}
PART_OF: dict[str, type] = {}

_Class = TypeVar("_Class", bound=type)


def storable(kind: str) -> Callable[[_Class], _Class]:
    """Give a public class the permanent name `package.Name` in state files.

    It is a `Model`, or a named tuple of plain values that only ever gains fields with defaults.
    """

    def register(cls: _Class) -> _Class:
        CLASS_OF[kind], KIND_OF[cls] = cls, kind
        return cls

    return register


def snapshot_part(cls: _Class) -> _Class:
    """Allow an internal class in snapshots. It may be changed, renamed or removed at any time.

    A named tuple is saved by field, any other object by attribute. Like a `Model` it may list
    attributes in `_transient` and `_growing`.
    """
    PART_OF[part_name(cls)] = cls
    return cls


def part_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def is_part(value: object) -> bool:
    return PART_OF.get(part_name(type(value))) is type(value)


def public_class(kind: str) -> type:
    home = kind.partition(".")[0]
    if home in HOMES:
        import_module(f"driftspan.{home}")
    if kind not in CLASS_OF:
        raise ValueError(f"it holds the unknown kind {kind!r}")
    return CLASS_OF[kind]
