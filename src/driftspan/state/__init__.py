"""Saving and loading: a zip of NPY arrays and one JSON header, never pickle."""

from driftspan.state._file import FORMAT_VERSION, load, load_with_notes, read, save, write
from driftspan.state._kinds import snapshot_part, storable

__all__ = [
    "FORMAT_VERSION",
    "load",
    "load_with_notes",
    "read",
    "save",
    "snapshot_part",
    "storable",
    "write",
]
