"""The reader of format 1, which 0.1.0 wrote: a dump of each object's private attributes.

This package is frozen. It imports no model class, and its row numbers and constants are those of
0.1.0, so no change to a model can break it. Each translator returns a format 2 summary.
"""

import zipfile
from typing import Any

from driftspan.state._record import Record
from driftspan.state.format1 import (
    _checkpoint,
    _doa,
    _monitor,
    _sensing,
    _spectrum,
    _trackers,
    _video,
)
from driftspan.state.format1._dump import Dump, Translator, decode

_TRANSLATORS: dict[str, Translator] = {
    **_doa.TRANSLATORS,
    **_monitor.TRANSLATORS,
    **_sensing.TRANSLATORS,
    **_spectrum.TRANSLATORS,
    **_trackers.TRANSLATORS,
    **_video.TRANSLATORS,
}


def read(header: dict[str, Any], archive: zipfile.ZipFile) -> tuple[Record, Any]:
    """The model and the notes, as plain data."""
    model = decode(header["model"], archive, _TRANSLATORS)
    if isinstance(model, Dump):
        raise ValueError(f"it holds the unknown kind {model.kind!r}")
    return model, _checkpoint.translate(decode(header["notes"], archive, _TRANSLATORS))
