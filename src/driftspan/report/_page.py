"""One HTML page that needs no network."""

import base64
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from driftspan import __version__
from driftspan._types import Array
from driftspan.report._charts import Chart
from driftspan.report._scripts import SHARED_SCRIPT, TEMPLATES, page_data, plotly_file, script

if TYPE_CHECKING:
    from jinja2 import Template


class Link(NamedTuple):
    """A table cell that leads to a relative address."""

    text: str
    address: str


class Keyed(NamedTuple):
    """A table cell that sorts by a number, as a time does however it is spelt."""

    text: str
    key: float


class Card(NamedTuple):
    """One entry of a gallery: a JPEG picture, if there is one, above a title, text and links.

    `keys` are the numbers that the gallery can be sorted by, under their titles.
    """

    jpeg: bytes | None
    title: str
    text: str
    links: Sequence[Link] = ()
    keys: Mapping[str, float] = {}


class Choice(NamedTuple):
    """What choosing a row or a card does: it shades a span of the timelines, and shows the rest."""

    span: Array
    title: str = ""
    text: str = ""
    chart: Chart | None = None


class Page:
    """A report, built from top to bottom. All text is escaped.

    Examples
    --------
    >>> page = Page("driftspan track", "plant.csv")
    >>> page.facts({"Rows": 1200})
    >>> page.heading("Score", "Higher is more outlying.")
    >>> page.timeline(Chart("Score over time", [{"y": [1, 3, 2]}], {"height": 300}))
    >>> page.table(["Row", "Score"], [[1, 3.0]])
    """

    def __init__(self, title: str, subject: str = "", headline: str = "") -> None:
        self._head = {"title": title, "subject": subject, "headline": headline}
        self._items: list[dict[str, Any]] = []
        self._charts: list[Chart] = []
        self._choices: Sequence[Choice] = ()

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

    def table(
        self,
        columns: Sequence[str],
        rows: Iterable[Sequence[object]],
        choices: Sequence[Choice] = (),
    ) -> None:
        """Add a table that sorts. One table or gallery of a page may have a choice for each row."""
        cells = [[_cell(value) for value in row] for row in rows]
        numeric = [any("key" in row[i] for row in cells) for i in range(len(columns))]
        table = {"kind": "table", "columns": columns, "rows": cells, "numeric": numeric}
        self._add_choices(table, choices)

    def records(self, rows: Sequence[Mapping[str, object]], choices: Sequence[Choice] = ()) -> None:
        """Add a table from rows by title, without the columns that none of them fills."""
        columns = [name for name in rows[0] if any(_is_filled(row[name]) for row in rows)]
        self.table(columns, [[row[name] for name in columns] for row in rows], choices)

    def image(self, data: bytes, description: str) -> None:
        """Embed a PNG picture."""
        address = _embedded(data, "image/png")
        self._items.append({"kind": "image", "address": address, "description": description})

    def gallery(self, cards: Iterable[Card], choices: Sequence[Choice] = ()) -> None:
        shown = [(card, card.jpeg and _embedded(card.jpeg, "image/jpeg")) for card in cards]
        self._add_choices({"kind": "gallery", "cards": shown}, choices)

    def chart(self, chart: Chart) -> None:
        self._items.append({"kind": "chart", "description": chart.description})
        self._charts.append(chart)

    def timeline(self, chart: Chart) -> None:
        """Add a chart that zooms together with the page's other timelines."""
        self.chart(chart)
        self._items[-1]["is_timeline"] = True

    def html(self, *, shares_script: bool = False) -> str:
        """With `shares_script`, Plotly is not in the page, but in the folder above it."""
        own = script(TEMPLATES / "page.js")
        plotly = script(plotly_file()) if self._charts and not shares_script else None
        return _template().render(
            **self._head,
            items=self._items,
            version=__version__,
            data=page_data({"charts": self._charts, "choices": self._choices}),
            scripts=[plotly, own] if plotly else [own],
            shared_script=SHARED_SCRIPT if shares_script and self._charts else None,
        )

    def _add_choices(self, item: dict[str, Any], choices: Sequence[Choice]) -> None:
        self._items.append(item | {"chooses": bool(choices)})
        self._choices = choices or self._choices
        if any(choice.title for choice in choices):
            self._items.append({"kind": "chosen"})


def _is_filled(value: Any) -> bool:
    return show(value.text if isinstance(value, Keyed) else value) not in ("", "–")


def _cell(value: Any) -> dict[str, Any]:
    if isinstance(value, Link | Keyed):
        return value._asdict()
    is_number = type(value) is not bool and isinstance(value, Real)
    return {"text": show(value)} | ({"key": float(value)} if is_number else {})


def _embedded(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


@cache
def _template() -> "Template":
    from jinja2 import Environment, FileSystemLoader

    environment = Environment(loader=FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True)
    return environment.get_template("page.html")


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
