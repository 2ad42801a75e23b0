"""`driftspan monitor`."""

from functools import partial
from typing import Annotated

from typer import Option

from driftspan.cli._execute import execute_tables
from driftspan.cli._options import Freeze, RunFlags, TableFlags, Tables


def command(
    tables: Tables,
    flags: RunFlags,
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
    freeze: Freeze = None,
) -> None:
    """Find when a table of sensors went wrong and in which sensors, and repair it.

    Writes scores.csv, events.csv, filled.* and cleaned.*. A pipe without -o is answered with one
    JSON line for each row.
    """
    from driftspan.jobs.monitor import MonitorJob
    from driftspan.monitor import Monitor

    options = {
        "false_alarm_rate": false_alarm_rate,
        "accept_after": accept_after,
        "n_components": rank,
    }
    given = {name: value for name, value in options.items() if value is not None}
    Monitor(**given)  # type: ignore[arg-type]  # Refuses a bad option before any file is touched.
    execute_tables(partial(MonitorJob, options=given, freeze=freeze), tables, flags, table)
