"""`driftspan demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from driftspan.cli._execute import execute
from driftspan.cli._options import RunFlags


def command(
    flags: RunFlags,
    seed: Annotated[int, Option(min=0, metavar="N", help="Chooses the stream.")] = 0,
) -> None:
    """Track a built-in stream with known truth, beside ordinary PCA.

    The results go to demo-output, unless -o names another folder.
    """
    from dataclasses import replace

    from driftspan.jobs.demo import DemoJob, holds_same_demo

    job = DemoJob(seed)
    output = flags.output or Path("demo-output")
    execute(job, replace(flags, output=output, force=flags.force or holds_same_demo(output, job)))
