"""One HTML page that needs no network and runs no script."""

import base64
import io
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from driftspan import __version__

if TYPE_CHECKING:
    from jinja2 import Template

BLUE, ORANGE, GREEN, RED, GREY = "#1f66b3", "#e08214", "#2a9468", "#c9362c", "#7a838f"

_STYLE: dict[Any, Any] = {
    # Column names are the user's text, never TeX.
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
}


class Link(NamedTuple):
    """A table cell that leads to a relative address."""

    text: str
    address: str


class Card(NamedTuple):
    """One entry of a gallery: a JPEG picture, if there is one, above a title, text and links."""

    jpeg: bytes | None
    title: str
    text: str
    links: Sequence[Link] = ()


class Page:
    """A report, built from top to bottom. All text is escaped.

    Examples
    --------
    >>> page = Page("driftspan track", "plant.csv")
    >>> page.facts({"Rows": 1200})
    >>> page.heading("Score", "Higher is more outlying.")
    >>> with page.plot("Score over time") as axes:
    ...     _ = axes.plot([1, 3, 2])
    >>> page.table(["Row", "Score"], [[1, 3.0]])
    """

    def __init__(self, title: str, subject: str = "", headline: str = "") -> None:
        self._head = {"title": title, "subject": subject, "headline": headline}
        self._items: list[dict[str, Any]] = []

    def heading(self, title: str, text: str = "") -> None:
        """Start a section, with an optional sentence on how to read it."""
        self._items.append({"kind": "heading", "title": title})
        if text:
            self.text(text)

    def text(self, text: str) -> None:
        self._items.append({"kind": "text", "text": text})

    def facts(self, facts: Mapping[str, object]) -> None:
        """Add a row of headline figures."""
        self._items.append({"kind": "facts", "facts": {k: show(v) for k, v in facts.items()}})

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        rows = list(rows)
        numeric = [
            any(type(row[i]) is not bool and isinstance(row[i], Real) for row in rows)
            for i in range(len(columns))
        ]
        cells = [[cell if isinstance(cell, Link) else show(cell) for cell in row] for row in rows]
        self._items.append({"kind": "table", "columns": columns, "rows": cells, "numeric": numeric})

    def summary(self, summary: Mapping[str, Any]) -> None:
        """Add the figures, notes and lists of a command's summary, as they come."""
        figures = {k: v for k, v in summary.items() if isinstance(v, Real) and v}
        self.facts({key.replace("_", " ").capitalize(): value for key, value in figures.items()})
        for note in summary.get("notes", ()):
            self.text(note)
        for key, rows in summary.items():
            if isinstance(rows, list) and rows and isinstance(rows[0], dict):
                self.heading(key.replace("_", " ").capitalize())
                cells = [[_in_short(cell) for cell in row.values()] for row in rows[:10]]
                self.table([name.replace("_", " ").capitalize() for name in rows[0]], cells)
        self.text("A short stream among many has no plots. Run it by itself to see them.")

    def image(self, data: bytes, description: str, media_type: str = "image/png") -> None:
        """Embed an encoded picture."""
        address = _embedded(data, media_type)
        self._items.append({"kind": "image", "address": address, "description": description})

    def gallery(self, cards: Iterable[Card]) -> None:
        shown = [(card, card.jpeg and _embedded(card.jpeg, "image/jpeg")) for card in cards]
        self._items.append({"kind": "gallery", "cards": shown})

    @contextmanager
    def plot(self, description: str, height: float = 2.8, **subplots: Any) -> Iterator[Any]:
        """Yield Axes to draw on, then embed them. `subplots` goes to `Figure.subplots`."""
        # Matplotlib takes half a second to import, which a run without a report need not pay.
        import matplotlib as mpl
        from matplotlib.figure import Figure
        from matplotlib.rcsetup import cycler

        colours: dict[Any, Any] = {
            "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, RED, GREY])
        }
        with mpl.rc_context(_STYLE | colours), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure = Figure(figsize=(10, height), layout="constrained")
            yield figure.subplots(**subplots)
            for axes in figure.axes:
                _label_log_axes(axes)
            picture = io.BytesIO()
            figure.savefig(picture, format="png", dpi=130)
        self.image(picture.getvalue(), description)

    def html(self) -> str:
        return _template().render(**self._head, items=self._items, version=__version__)


def _embedded(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _in_short(cell: object) -> object:
    if isinstance(cell, list):
        return ", ".join(
            str(item.get("name", "") if isinstance(item, dict) else item) for item in cell
        )
    return cell


def _label_log_axes(axes: Any) -> None:
    """Matplotlib writes powers of ten in TeX, which the reports' style turns off."""
    for axis in axes.xaxis, axes.yaxis:
        if axis.get_scale() == "log":
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader

    loader = PackageLoader("driftspan.report")
    return Environment(loader=loader, autoescape=True, trim_blocks=True).get_template("page.html")


def show(value: object) -> str:
    """Spell out a value for people: four digits, and a dash for nothing."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        number = float(value)
        if math.isnan(number):
            return "–"
        return f"{number:,.0f}" if 1e4 <= abs(number) < 1e12 else f"{number:.4g}"
    return "–" if value is None else str(value)
