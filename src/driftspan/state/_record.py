"""What the reader of any format returns: plain data, with these in place of objects."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Record:
    """One object of a public class. For a named tuple, `options` holds its fields."""

    kind: str
    options: dict[str, Any]
    stream: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    layout: str | None = None
    snapshot: dict[str, Any] | None = None


@dataclass(eq=False)
class Part:
    """One object of an internal class, inside a snapshot."""

    name: str
    fields: dict[str, Any]
