"""Many streams, each with its own model, state file and folder of results."""

import glob
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from driftspan._files import make_folder
from driftspan.errors import DriftspanError, InputError, StateError
from driftspan.io.tables import Source, TableFile
from driftspan.io.tables.split import split
from driftspan.jobs import _folder, _journal
from driftspan.jobs._announcer import announcing
from driftspan.jobs._job import Job, Settings, Summary
from driftspan.jobs._live_streams import run_live_streams
from driftspan.jobs._runner import Progress, run_job
from driftspan.jobs._signals import Signals
from driftspan.jobs._stream_index import (
    STREAM_LIST,
    MakeJob,
    Outcome,
    saved_memory,
    settings_for,
    write_index,
)
from driftspan.jobs._together import is_short, run_together
from driftspan.state import load

_RUN_TOGETHER = 64


@dataclass(frozen=True)
class Task:
    """One stream's job, which can be sent to another process and run there more than once."""

    stream: str
    make_job: Callable[[Any], Any]
    source: Any
    settings: Settings

    def __call__(self, *, exclusive: bool = True) -> Outcome:
        """On a cluster it takes locks of its own, as a worker that seemed lost may go on."""
        try:
            # A worker that joined late has not been asked whether it shares the folder.
            if (output := self.settings.output) and not (output.parent / _folder.LOCK).exists():
                raise InputError(f"This worker cannot see {output.parent}.")
            job = self.make_job(self.source)
            return Outcome.of(self.stream, run_job(job, self.settings, exclusive=exclusive))
        except Exception as error:  # One stream, however it fails, must not stop the others.
            return Outcome.failed(self.stream, error)

    def rehearse(self) -> None:
        """Give a few samples to a model that is then dropped, so that its kernels get compiled."""
        job, state = self.make_job(self.source), self.settings.state
        with suppress(DriftspanError, OSError):
            job.open()
            job.model = load(state) if state and state.exists() else job.create()
            job.rehearse()


Spread = Callable[[Sequence[Task]], Iterable[Outcome]]
"""Runs tasks, and yields their outcomes in any order."""


def one_by_one(tasks: Sequence[Task]) -> Iterator[Outcome]:
    short = []
    for task in tasks:
        if is_short(task.source):
            short.append(task)
        else:
            yield task(exclusive=False)
    for start in range(0, len(short), _RUN_TOGETHER):
        some = short[start : start + _RUN_TOGETHER]
        yield from run_together([(t.stream, t.make_job(t.source), t.settings) for t in some])


def expand_patterns(inputs: Sequence[str]) -> tuple[list[str], bool]:
    """Return the paths that inputs name, and whether any input was a glob or a folder."""
    paths: list[str] = []
    is_pattern = False
    for name in inputs:
        if "://" in name:  # Perhaps a second one after --notify, so it is not shown.
            raise InputError(
                "A table cannot be read from a URL: pipe it in. Each receiver needs a --notify of "
                "its own."
            )
        is_folder = name != "-" and Path(name).is_dir()
        if not is_folder and (Path(name).exists() or glob.escape(name) == name):
            paths.append(name)
            continue
        pattern = str(Path(glob.escape(name), "[!_]*")) if is_folder else name
        # Path.glob takes no absolute pattern.
        matches = [p for p in glob.glob(pattern, recursive=True) if Path(p).is_file()]  # noqa: PTH207
        if not matches:
            raise InputError(f"No file matches {pattern}.")
        paths += sorted(matches)
        is_pattern = True
    return list({os.path.normpath(path): path for path in paths}.values()), is_pattern


def run_streams(
    make_job: MakeJob,
    files: Sequence[TableFile],
    settings: Settings,
    spread: Spread = one_by_one,
    progress: Progress | None = None,
) -> Summary:
    """Run a job on each file or, if the files' options name a column `by`, on each device.

    `settings.output` gets a folder for each stream, and `settings.state` is a folder too.
    """
    by, live = files[0].options.by, any(file.live for file in files)
    if live and len(files) > 1:
        raise InputError("A pipe cannot be read together with other inputs.")
    sample_job = make_job(files[0])
    inputs = {name for file in files for name in make_job(file).inputs}
    with ExitStack() as stack:
        settings, protect = stack.enter_context(claim_folders(sample_job, inputs, settings))
        if settings.state:
            _journal.settle(settings.state, lambda: make_job(files[0]))
        if live:
            outcomes = run_live_streams(make_job, files[0], settings, protect)
        else:
            stack.enter_context(Signals(patient=False))
            sources = _sources(files, by, settings, stack)
            outcomes = run_all(make_job, sources, settings, spread, progress, protect)
        if len({outcome.error for outcome in outcomes}) == 1 and outcomes[0].error:
            raise InputError(outcomes[0].error)
        return write_index(sample_job.command, files, outcomes, settings)


@contextmanager
def claim_folders(
    sample_job: Job[Any],
    inputs: Iterable[Path | str],
    settings: Settings,
    index_files: Sequence[str] = (STREAM_LIST,),
) -> Iterator[tuple[Settings, Callable[[Settings], None]]]:
    """Lock the folders of many streams' results and states, or refuse to touch them.

    Yields the settings with absolute paths, and a check that a stream's own harm no input.
    """
    output, state = settings.output, settings.state
    settings.check(sample_job)
    if state and state.exists() and not state.is_dir():
        raise StateError(f"{state} is a file; with many streams, --state names a folder.")
    settings = replace(
        settings, output=output and output.absolute(), state=state and state.resolve()
    )
    identities = _folder.identify(inputs)

    def protect(own: Settings) -> None:
        if own.output:
            _folder.protect(own.output, sample_job.outputs, identities, own.state)

    with ExitStack() as stack:
        if output:
            _folder.protect(output, index_files, identities, state)
            stack.enter_context(_folder.occupied(output))
            carries_on = state and _folder.read_summary(output).get("state") == str(settings.state)
            if not (settings.force or carries_on):
                _folder.refuse_overwrite(output, [STREAM_LIST, *sample_job.outputs])
        if state:
            stack.enter_context(_folder.guarded_state(state))
            make_folder(state)
            _folder.remove_leftovers(state, "*.state")
        yield stack.enter_context(announcing(settings, sample_job)), protect


def run_all(
    make_job: Callable[[Any], Job[Any]],
    sources: dict[str, Any],
    settings: Settings,
    spread: Spread,
    progress: Progress | None,
    protect: Callable[[Settings], None],
) -> list[Outcome]:
    """Run each named source's job, in a folder of its own."""
    tasks = []
    taken: dict[str, str] = {}
    settings = settings.for_one_of(len(sources))
    for stream, source in sources.items():
        own = settings_for(stream, settings, taken)
        is_new = not (own.output and own.output.exists())
        if not is_new:
            protect(own)
        if own.output and not (own.state or own.force):
            # Checked here, since a task that a cluster repeats would trip over its own results.
            if not is_new:
                _folder.refuse_overwrite(own.output, make_job(source).outputs)
            own = replace(own, force=True)
        tasks.append(Task(stream, make_job, source, own))
    outcomes: dict[str, Outcome] = {}
    for outcome in spread(tasks):
        outcomes[outcome.stream] = outcome
        if progress:
            progress(len(outcomes), len(outcomes) / len(tasks))
    return [outcomes[stream] for stream in sources]


def _sources(
    files: Sequence[TableFile], by: str | None, settings: Settings, stack: ExitStack
) -> dict[str, Source]:
    if by is None:
        return dict(zip(stream_names([file.name for file in files]), files, strict=True))
    # Inside the output folder, which the workers of a cluster can reach.
    folder = Path(settings.output or stack.enter_context(TemporaryDirectory()), _folder.STREAMS)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    return dict(split(files, saved_memory(settings.state), folder))


def stream_names(paths: list[str]) -> list[str]:
    """Name files by their stems or, if two stems are alike, by as much path as they need."""
    stems = [Path(path.removesuffix(".gz")).stem for path in paths]
    if len({stem.lower() for stem in stems}) == len(stems):
        return stems
    whole = [Path(path).absolute() for path in paths]
    root = os.path.commonpath([path.parent for path in whole])
    return [path.relative_to(root).as_posix() for path in whole]
