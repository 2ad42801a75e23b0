"""The state file: a zip archive, written whole or not at all."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from driftspan._files import replacing
from driftspan._types import Array
from driftspan.errors import StateError
from driftspan.model import Model
from driftspan.state import _format2, format1
from driftspan.state._kinds import KIND_OF
from driftspan.state._snapshot import Builder

FORMAT_VERSION = 2

_READERS = {1: format1.read, 2: _format2.read}
# Padding the header keeps a file's size from creeping up with the digits of its counters.
_HEADER_BLOCK = 4096
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def save(model: object, path: str | os.PathLike[str], *, notes: object = None) -> None:
    """Save any tracker or application, mid-stream if need be.

    `notes` is plain data to keep beside the model; `load_with_notes` returns it. A failed save
    leaves an earlier file at `path` intact.
    """
    with replacing(path) as temporary, temporary.open("wb") as file:
        write(model, file, notes=notes)


def load(path: str | os.PathLike[str]) -> Any:
    """Load a model written by `save` or by a command's `--state`. Runs no code from the file."""
    return load_with_notes(path)[0]


def load_with_notes(path: str | os.PathLike[str]) -> tuple[Any, Any]:
    """Load a model and the notes that were saved beside it."""
    with Path(path).open("rb") as file:
        return read(file, str(path))


def write(model: object, file: IO[bytes], *, notes: object = None) -> None:
    """Write a state file's bytes to an open file."""
    if not isinstance(model, Model) or type(model) not in KIND_OF:
        raise StateError(f"Expected a driftspan model to save; got {type(model).__name__}.")
    encoder = _format2.Encoder()
    header = json.dumps(encoder.header(model, notes))
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal states give equal bytes.
        padding = " " * (-len(header) % _HEADER_BLOCK)
        archive.writestr(zipfile.ZipInfo("header.json"), header + padding)
        for name, array in encoder.arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _zero_padded(array), allow_pickle=False)


def _zero_padded(array: Array) -> Array:
    """NumPy leaves stray memory of the process between the fields of a record that it copies."""
    if not array.dtype.names:
        return array
    clean = np.zeros(array.shape, array.dtype)
    for name in array.dtype.names:
        clean[name] = array[name]
    return clean


def read(file: IO[bytes], name: str) -> tuple[Any, Any]:
    """Read a model and its notes from an open file, which messages call `name`."""
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.testzip():
                raise ValueError("wrong checksum")
            header = json.loads(archive.read("header.json"))
            if header["format"] != "driftspan" or "kind" not in header["model"]:
                raise ValueError("foreign header")
            if header["version"] > FORMAT_VERSION:
                raise StateError(
                    f"{name} has state format {header['version']}, and this driftspan reads up to "
                    f"format {FORMAT_VERSION}. It was saved by a newer version: upgrade."
                )
            plain = _READERS[header["version"]](header, archive)
        model, notes = Builder().build(plain)
    except StateError:
        raise
    except _DAMAGE as error:
        raise StateError(
            f"{name} is damaged or is not a driftspan state file ({error})."
        ) from error
    return model, notes
