"""Groups of options that several commands share."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

Tables = Annotated[
    list[str],
    Argument(
        metavar="TABLE...",
        help="Delimited text, JSON, xlsx, Parquet or NPY; - reads a pipe. "
        "Several files or a glob are separate streams.",
    ),
]
Freeze = Annotated[
    bool | None,
    Option("--freeze/--learn", help="Only judge with the model in --state, or learn again."),
]


@dataclass(frozen=True)
class RunFlags:
    """Where results and state go."""

    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Folder for the results.")
    ] = None
    state: Annotated[
        Path | None,
        Option(metavar="FILE", help="Resume from this file and save to it (many streams: folder)."),
    ] = None
    checkpoint_seconds: Annotated[
        float | None,
        Option(
            min=0,
            metavar="SECONDS",
            help="Time between saves of --state. Default: 5, or longer if they are costly.",
        ),
    ] = None
    force: Annotated[bool, Option("--force", help="Replace other results in DIR.")] = False
    report: Annotated[bool, Option(help="Write report.html.")] = True


def _n_bytes(text: str) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([kmgt])(i?)b?", text.strip().lower())
    if not found or not float(found[1]):
        raise BadParameter(f"expected a size like 500MB or 20GB; got {text!r}.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2]))


@dataclass(frozen=True)
class LiveFlags(RunFlags):
    """Also how much a live run keeps."""

    keep_days: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Live: delete per-row results but for the last N days."),
    ] = None
    keep_size: Annotated[
        int | None,
        Option(
            parser=_n_bytes,
            metavar="SIZE",
            help="Live: delete the oldest per-row results beyond this size, such as 20GB.",
        ),
    ] = None


@dataclass(frozen=True)
class EventFlags(LiveFlags):
    """Also who is told of events."""

    events: Annotated[
        bool, Option("--events", help="Print only event messages, one JSON object a line.")
    ] = False
    notify: Annotated[
        list[str] | None,
        Option(
            metavar="URL",
            envvar="DRIFTSPAN_NOTIFY",
            help="Send event messages to this Apprise URL; may be repeated.",
        ),
    ] = None
    silent_after: Annotated[
        float | None,
        Option(
            min=0.1,
            metavar="SECONDS",
            help="When a silent source is offline. Default: five usual pauses, at least 10.",
        ),
    ] = None


@dataclass(frozen=True)
class TableFlags:
    """How to read a table, and how to spread its streams."""

    follow: Annotated[
        bool, Option("--follow", help="Keep reading the file as it grows or is rotated.")
    ] = False
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Not a sensor; may be repeated.")
    ] = None
    sensor: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A sensor, whatever it looks like; may be repeated."),
    ] = None
    time: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Holds the time; may be repeated.")
    ] = None
    date_order: Annotated[
        str | None, Option(metavar="ORDER", help="For dates like 01/02/24: dmy, mdy or ymd.")
    ] = None
    tag: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN", help="With one reading to a row: names the sensor; may be repeated."
        ),
    ] = None
    value: Annotated[
        str | None, Option(metavar="COLUMN", help="With one reading to a row: holds it.")
    ] = None
    step: Annotated[
        str | None,
        Option(metavar="DURATION", help="The grid for such readings, like 1min. Default: chosen."),
    ] = None
    missing: Annotated[
        list[str] | None,
        Option(metavar="VALUE", help="A number or word that means missing; may be repeated."),
    ] = None
    sep: Annotated[
        str | None, Option(metavar="CHAR", help="Separator: one character, 'tab' or 'space'.")
    ] = None
    decimal: Annotated[
        str | None, Option(metavar="CHAR", help="Decimal mark: '.', ',' or 'either'.")
    ] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether a row names the columns.")
    ] = None
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Text encoding, such as cp932. Default: found.")
    ] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep one model for each value of this column.")
    ] = None
    jobs: Annotated[
        int, Option(min=1, metavar="N", help="Spread the streams over N local processes.")
    ] = 1
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread the streams over this Dask cluster.")
    ] = None
