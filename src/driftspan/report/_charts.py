"""Charts, written as the JSON that plotly.js draws. templates/page.js has their common style.

Building them with Plotly's Python classes would take longer than most runs.
"""

import html
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array

BLUE, ORANGE, GREEN, RED, GREY = "#1f66b3", "#e08214", "#2a9468", "#c9362c", "#7a838f"

_INK = "#1d242d"

Trace = dict[str, Any]

_LONGEST_NAME = 36
# The axes' margins, and the room between panels for a title, in pixels.
_MARGINS_PX, _GAP_PX = 80, 28
# Beyond this, the extent of an axis overflows.
_LARGEST_DRAWN = np.float64(1e150)
# Scores whose highest is this many times their median are drawn on a logarithmic axis.
_HEAVY_TAIL = 30


class Chart(NamedTuple):
    """A Plotly figure. Any user's text in it must have passed through `literal`."""

    description: str
    data: list[Trace]
    layout: dict[str, Any]


class Panel(NamedTuple):
    """One of the plots that a chart stacks over its horizontal axis."""

    title: str
    height_px: int
    traces: list[Trace]
    yaxis: Mapping[str, Any] = {}


def stacked(description: str, xaxis: Mapping[str, Any], *panels: Panel, **layout: Any) -> Chart:
    """Dragging zooms along the shared axis, and a vertical axis without a `range` follows."""
    height = top = sum(panel.height_px + _GAP_PX for panel in panels) - _GAP_PX
    traces, titles = [], []
    for number, panel in enumerate(panels, 1):
        suffix = str(number) * (number > 1)
        domain = [(top - panel.height_px) / height, top / height]
        layout[f"yaxis{suffix}"] = {"domain": domain, "fixedrange": True, **panel.yaxis}
        traces += [trace | {"yaxis": f"y{suffix}"} for trace in panel.traces]
        titles.append({"text": literal(panel.title), "y": domain[1]})
        top -= panel.height_px + _GAP_PX
    layout |= {"xaxis": {**xaxis, "anchor": f"y{suffix}"}, "annotations": titles}
    return Chart(description, traces, layout | {"height": height + _MARGINS_PX})


def line(x: Array, y: Array, colour: str, name: str = "", **more: Any) -> list[Trace]:
    """A line, and dots for the values between two gaps, which a line would not show."""
    trace = _scatter(x, y, name, more) | {"mode": "lines"}
    trace["line"] = {"color": colour, "width": 1.2} | more.get("line", {})
    is_known = np.pad(~np.isnan(trace["y"]), 1)
    is_alone = is_known[1:-1] & ~is_known[:-2] & ~is_known[2:]
    if not is_alone.any():
        return [trace]
    return [trace, dots(x[is_alone], y[is_alone], colour, size=4, legendgroup=name)]


def dots(x: Array, y: Array, colour: Any, name: str = "", size: int = 5, **more: Any) -> Trace:
    marker = {"color": colour, "size": size} | more.get("marker", {})
    return _scatter(x, y, name, more) | {"mode": "markers", "marker": marker}


def _scatter(x: Array, y: Array, name: str, more: dict[str, Any]) -> Trace:
    """It is in the legend if it has a name, and answers the pointer if it has a `hovertemplate`."""
    return {
        "x": x,
        "y": np.where(np.abs(y) < _LARGEST_DRAWN, y, np.nan),
        "name": name,
        "legendgroup": name,
        "showlegend": bool(name),
        "hoverinfo": "all" if "hovertemplate" in more else "skip",
    } | more


def hover(*lines: str, columns: Sequence[Array] = ()) -> dict[str, Any]:
    """What a point says under the pointer. `columns` become its `customdata`."""
    custom = {"customdata": np.column_stack(columns)} if columns else {}
    return {"hovertemplate": "<br>".join(lines) + "<extra></extra>"} | custom


def markers(x: Array, y: Array, labels: Sequence[str], notes: Sequence[str]) -> Trace:
    """A ring for each of the page's choices, in their order. A click on it makes that choice."""
    ring = {"symbol": "circle-open", "line": {"width": 1.5}}
    return dots(x, y, _INK, "event", 10, marker=ring, **hover("%{hovertext}")) | {
        "mode": "markers+text",
        "text": list(labels),
        "textposition": "top center",
        "hovertext": [literal(note) for note in notes],
        "meta": "choices",
    }


def score_axis(scores: Array) -> dict[str, Any]:
    """From zero, or logarithmic if a few scores would flatten the rest."""
    positive = scores[np.isfinite(scores) & (scores > 0)]
    if len(positive) and positive.max() > _HEAVY_TAIL * (median := np.median(positive)):
        return {"type": "log", "minallowed": np.log10(median / 10), "dtick": 1}
    return {"rangemode": "tozero"}


def literal(text: str) -> str:
    """Plotly reads tags, entities and TeX in every text. Nothing makes text safe in a template."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def categories(names: Sequence[str]) -> list[str]:
    """Names for an axis. An empty tag keeps apart those that are alike once they are shortened."""
    return [f"{literal(shortened(name))}<span id={j}></span>" for j, name in enumerate(names)]


def shortened(name: str) -> str:
    """Tags of one plant often differ only in their ends, so the middle goes."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
