"""`driftspan reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from driftspan.cli._execute import execute
from driftspan.cli._options import RunFlags


def command(
    experiment: Annotated[
        str,
        Argument(
            metavar="EXPERIMENT", help="synthetic, lobby, spectrum, doa, grouse, complexity or all."
        ),
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Folder for the results.")
    ] = None,
    quick: Annotated[
        bool, Option("--quick", help="Fewer repetitions and smaller sizes: under a minute.")
    ] = False,
    runs: Annotated[
        int | None, Option(min=1, metavar="N", help="Repetitions of each simulation.")
    ] = None,
    seed: Annotated[
        int, Option(min=0, max=2**31, metavar="N", help="Chooses the simulated data.")
    ] = 0,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="For lobby: a video, or a folder of images.")
    ] = None,
    masks: Annotated[
        Path | None, Option(metavar="FILE", help="For lobby: an npz file with frame and label.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace other results in DIR.")] = False,
    report: Annotated[bool, Option(help="Write report.html.")] = True,
) -> None:
    """Repeat the papers' experiments, and set their values beside ours.

    The results go to reproduce-EXPERIMENT, unless -o names another folder.
    """
    from driftspan.reproduce import Options, ReproduceJob

    job = ReproduceJob(experiment, Options(quick, runs, seed, video, masks))
    execute(job, RunFlags(output or Path(f"reproduce-{experiment}"), force=force, report=report))
