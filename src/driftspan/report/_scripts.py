"""What a page runs: Plotly's own script, ours, and the data that they draw."""

import base64
import hashlib
import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from driftspan.errors import DriftspanError

TEMPLATES = Path(__file__).with_name("templates")
SHARED_SCRIPT = "_plotly.js"
"""Beside the folders of many streams, none of whose names begins like this."""


class Script(NamedTuple):
    """`digest` lets a page's policy allow this script and no other."""

    text: str
    digest: str


def plotly_file() -> Path:
    """Found without importing the package, which would take as long as making the page."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise DriftspanError("The report needs the package plotly: pip install plotly")
    return Path(spec.origin).with_name("package_data") / "plotly.min.js"


@cache
def script(path: Path) -> Script:
    text = path.read_text(encoding="utf-8")
    return Script(text, base64.b64encode(hashlib.sha256(text.encode()).digest()).decode())


def page_data(content: Any) -> str:
    """JSON that is safe inside a script element. Each distinct array is in it once, as bytes."""
    pool: dict[bytes, int] = {}

    def encoded(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        is_time, is_single = value.dtype.kind == "M", value.dtype == np.float32
        numbers = value.view(np.int64) if is_time else value
        data = numbers.astype("<f4" if is_single else "<f8").tobytes()
        kind = "time" if is_time else "single" if is_single else "double"
        return {"array": pool.setdefault(data, len(pool)), "kind": kind, "shape": value.shape}

    # "<" could end the element, or begin a comment that hides its end.
    body = json.dumps(content, default=encoded, allow_nan=False).replace("<", "\\u003c")
    arrays = ",".join(f'"{base64.b64encode(data).decode()}"' for data in pool)
    return f'{{"arrays":[{arrays}],"content":{body}}}'
