"""`driftspan track`."""

from functools import partial
from typing import Annotated

from typer import Option

from driftspan.cli._execute import execute_tables
from driftspan.cli._options import Freeze, LiveFlags, TableFlags, Tables


def command(
    tables: Tables,
    flags: LiveFlags,
    table: TableFlags,
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="robust (the default), l1, grouse, grasta, petrels, reprocs, omogmf or fapi.",
        ),
    ] = None,
    rank: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Number of components. robust chooses it by itself."),
    ] = None,
    half_life: Annotated[
        float | None,
        Option(metavar="ROWS", help="Age at which a row counts half; inf never forgets."),
    ] = None,
    window: Annotated[
        int | None, Option(metavar="ROWS", help="Rows that l1 keeps in its window.")
    ] = None,
    center: Annotated[
        bool | None, Option("--center/--no-center", help="Whether robust learns a mean.")
    ] = None,
    freeze: Freeze = None,
) -> None:
    """Split each row of a table into expected and unexpected parts.

    Writes scores.csv, low_rank.*, sparse.* and components.npy. A pipe without -o is answered
    with one JSON line for each row.
    """
    from driftspan.jobs.track import TrackerChoice, TrackJob

    options = {"n_components": rank, "half_life": half_life, "window": window, "center": center}
    given = {name: value for name, value in options.items() if value is not None}
    choice = TrackerChoice(method and method.lower(), given, freeze)
    choice.tracker_class()
    execute_tables(partial(TrackJob, choice=choice), tables, flags, table)
