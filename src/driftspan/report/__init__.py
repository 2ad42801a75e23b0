"""The self-contained HTML report, and its charts."""

from driftspan.report._charts import BLUE, GREEN, GREY, ORANGE, RED
from driftspan.report._page import Card, Keyed, Link, Page
from driftspan.report._scripts import SHARED_SCRIPT, plotly_file

__all__ = [
    "BLUE",
    "GREEN",
    "GREY",
    "ORANGE",
    "RED",
    "SHARED_SCRIPT",
    "Card",
    "Keyed",
    "Link",
    "Page",
    "plotly_file",
]
