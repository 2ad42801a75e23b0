"""Read a report without a browser: its markup, and the numbers behind its charts."""

import base64
import json
import re
from pathlib import Path

import numpy as np


class Report:
    def __init__(self, folder):
        text = Path(folder, "report.html").read_text(encoding="utf-8")
        self.markup, rest = text.split('<script id="data" type="application/json">')
        data = rest[: rest.index("</script>")]
        self._arrays = json.loads(data)["arrays"]
        content = json.loads(data, object_hook=self._decoded)["content"]
        self.charts = [_chart(chart) for chart in content["charts"]]
        self.choices = [
            {"span": span, "title": title, "text": text, "chart": chart and _chart(chart)}
            for span, title, text, chart in content["choices"]
        ]

    def trace(self, name, chart=None):
        """The first trace of that name, in the first chart unless another is given."""
        return next(t for t in (chart or self.charts[0])["data"] if t.get("name") == name)

    @property
    def titles(self):
        return re.findall(r"<button>(.*?)</button></th>", self.markup)

    def _decoded(self, value):
        if "array" not in value:
            return value
        data = base64.b64decode(self._arrays[value["array"]])
        array = np.frombuffer(data, "<f4" if value["kind"] == "single" else "<f8")
        if value["kind"] == "time":
            return array.astype(np.int64).view("datetime64[us]")
        return array.reshape(value["shape"])


def _chart(chart):
    return dict(zip(("description", "data", "layout"), chart, strict=True))
