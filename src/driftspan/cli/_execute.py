"""Run a job with a progress bar, and print its summary."""

import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import typer

from driftspan.cli._console import compile_notice, printable, progress_bar
from driftspan.cli._options import EventFlags, RunFlags, TableFlags
from driftspan.errors import InputError

if TYPE_CHECKING:
    from driftspan.io.tables import Source
    from driftspan.jobs import Job, Summary
    from driftspan.jobs.table import TableJob


def execute(job: "Job[Any]", flags: RunFlags) -> None:
    """Run one job."""
    from driftspan.jobs import Settings, run_job

    with compile_notice(), progress_bar(job.unit, shown=flags.output is not None) as progress:
        summary = run_job(job, Settings(**asdict(flags)), progress)
    _print_summary(summary, flags, job.announced)


def execute_tables(
    make_job: Callable[["Source"], "TableJob"],
    inputs: list[str],
    flags: RunFlags,
    table: TableFlags,
) -> None:
    """Run a table job on each stream of the inputs. `make_job` must be picklable."""
    from driftspan.io.tables import TableFile, TableOptions
    from driftspan.jobs import Settings
    from driftspan.jobs.streams import expand_patterns, run_streams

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
        tags=tuple(table.tag or ()),
        value=table.value,
        step=table.step,
        date_order=table.date_order,
        follow=table.follow,
    )
    paths, is_pattern = expand_patterns(inputs)
    if table.follow and (len(paths) > 1 or is_pattern):
        raise InputError("--follow takes one file, by its name. Run one command for each log.")
    files = [TableFile(path, options) for path in paths]
    if len(files) == 1 and not is_pattern and table.by is None:
        execute(make_job(files[0]), flags)
        return

    run = partial(run_streams, make_job, files, Settings(**asdict(flags)))
    if any(file.live for file in files):
        execute_many(run, flags)
    else:
        execute_many(run, flags, table.jobs, table.scheduler)


def execute_many(
    run: Callable[..., "Summary"], flags: RunFlags, jobs: int = 1, scheduler: str | None = None
) -> None:
    """Call `run(spread, progress)`, with streams spread over processes or a cluster if asked."""
    from driftspan.jobs.streams import Spread, one_by_one

    if (jobs > 1 or scheduler) and isinstance(flags, EventFlags) and (flags.events or flags.notify):
        raise InputError(
            "--events and --notify need all the streams in one process: leave out --jobs and "
            "--scheduler."
        )
    with ExitStack() as stack:
        spread: Spread = one_by_one
        if jobs > 1 or scheduler:
            from driftspan import cluster

            spread = cluster.spread_over(stack.enter_context(cluster.connect(jobs, scheduler)))
        stack.enter_context(compile_notice())
        progress = stack.enter_context(progress_bar("streams", shown=flags.output is not None))
        summary = run(spread, progress)
    _print_summary(summary, flags)
    if summary["failed"]:
        raise typer.Exit(2)


def _print_summary(summary: "Summary", flags: RunFlags, announced: Collection[str] = ()) -> None:
    notes = [note for note in summary.get("notes", []) if note not in announced]
    lines = [summary.get("headline", "Done."), *notes]
    if flags.output:
        lines.append(f"Results in {flags.output}: {', '.join(summary['outputs'])}")
    is_stdout_taken = not flags.output or (isinstance(flags, EventFlags) and flags.events)
    print(printable("\n".join(lines)), file=sys.stderr if is_stdout_taken else sys.stdout)
