"""`driftspan monitor`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from driftspan.cli._execute import execute_tables
from driftspan.cli._options import EventFlags, Freeze, TableFlags, Tables


def command(
    tables: Tables,
    flags: EventFlags,
    table: TableFlags,
    false_alarm_rate: Annotated[
        float | None,
        Option(metavar="SHARE", help="Share of ordinary rows that may alarm. Default: 0.01."),
    ] = None,
    accept_after: Annotated[
        int | None,
        Option(metavar="ROWS", help="A change this long becomes the new normal. Default: 1500."),
    ] = None,
    rank: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Use a subspace of this rank. Wide tables choose one."),
    ] = None,
    train: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            resolve_path=True,
            help="Fit to these good rows first, then only judge (but see --learn).",
        ),
    ] = None,
    only_when: Annotated[
        str | None,
        Option(metavar="CONDITION", help="Judge and learn only rows where, say, 'speed > 5'."),
    ] = None,
    angle: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="In degrees, and wraps around; may be repeated."),
    ] = None,
    freeze: Freeze = None,
) -> None:
    """Find when a table of sensors went wrong and in which sensors, and repair it.

    Writes scores.csv, events.csv, filled.* and cleaned.*. A pipe without -o is answered with one
    JSON line for each row.
    """
    from driftspan.jobs.monitor import Condition, MonitorJob
    from driftspan.monitor import Monitor

    options = {
        "false_alarm_rate": false_alarm_rate,
        "accept_after": accept_after,
        "n_components": rank,
        "angles": tuple(angle) if angle else None,
    }
    given = {name: value for name, value in options.items() if value is not None}
    Monitor(**given)  # type: ignore[arg-type]  # Refuses a bad option before any file is touched.
    if only_when is not None:
        Condition(only_when)
    make_job = partial(MonitorJob, options=given, freeze=freeze, train=train, only_when=only_when)
    execute_tables(make_job, tables, flags, table)
