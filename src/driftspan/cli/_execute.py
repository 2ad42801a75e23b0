"""Run a job with a progress bar, and print its summary."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from driftspan.cli._console import compile_notice, printable, progress_bar
from driftspan.cli._options import RunFlags, TableFlags

if TYPE_CHECKING:
    from driftspan.io.tables import Source
    from driftspan.jobs import Job, Summary
    from driftspan.jobs.table import TableJob


def execute(job: "Job[Any]", flags: RunFlags) -> None:
    """Run one job."""
    from driftspan.jobs import Settings, run_job

    with compile_notice(), progress_bar(job.unit, shown=flags.output is not None) as progress:
        summary = run_job(job, Settings(**asdict(flags)), progress)
    _print_summary(summary, flags)


def execute_tables(
    make_job: Callable[["Source"], "TableJob"],
    inputs: list[str],
    flags: RunFlags,
    table: TableFlags,
) -> None:
    """Run a table job on each stream of the inputs. `make_job` must be picklable."""
    from driftspan.io.tables import TableFile, TableOptions

    options = TableOptions(
        ignore=tuple(table.ignore or ()),
        sensors=tuple(table.sensor or ()),
        time=tuple(table.time or ()),
        missing=tuple(table.missing or ()),
        separator=table.sep,
        decimal=table.decimal,
        header=table.header,
        encoding=table.encoding,
        sheet=table.sheet,
        by=table.by,
    )
    execute(make_job(TableFile(inputs[0], options)), flags)


def _print_summary(summary: "Summary", flags: RunFlags) -> None:
    lines = [summary.get("headline", "Done."), *summary.get("notes", ())]
    if flags.output:
        lines.append(f"Results in {flags.output}: {', '.join(summary['outputs'])}")
    # Without a folder, stdout carries the results themselves.
    print(printable("\n".join(lines)), file=sys.stdout if flags.output else sys.stderr)
