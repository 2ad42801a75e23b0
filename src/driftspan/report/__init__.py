"""Plots, as functions that take and return Axes, and the self-contained HTML report."""

from driftspan.report._page import BLUE, GREEN, GREY, ORANGE, RED, Card, Link, Page, show
from driftspan.report._timeline import Timeline

__all__ = ["BLUE", "GREEN", "GREY", "ORANGE", "RED", "Card", "Link", "Page", "Timeline", "show"]
