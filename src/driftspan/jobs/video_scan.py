"""Many recordings, each a stream of its own, and one list and report of all their events."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from driftspan import __version__
from driftspan._files import replacing
from driftspan.errors import InputError
from driftspan.io.video import Recordings, Source, SourceOptions, open_source
from driftspan.io.writers import csv_bytes
from driftspan.jobs import _folder
from driftspan.jobs._events import EVENTS
from driftspan.jobs._job import Settings, Summary
from driftspan.jobs._runner import Progress
from driftspan.jobs._signals import Signals
from driftspan.jobs._stream_index import STREAM_LIST, Outcome, file_name, write_stream_list
from driftspan.jobs._video_events import read_events
from driftspan.jobs.streams import Spread, claim_folders, one_by_one, run_all, stream_names
from driftspan.jobs.video import EVENT_COLUMNS, KINDS, VideoJob, headline
from driftspan.report import Keyed, Link, Page
from driftspan.report.video import EventRow, clock_time, fill_scan_report

_MOST_NOTES = 20


def scan(
    make_job: Callable[[Source], VideoJob],
    found: Recordings,
    reading: SourceOptions,
    side_inputs: Sequence[Path],
    settings: Settings,
    spread: Spread = one_by_one,
    progress: Progress | None = None,
) -> Summary:
    """Run a job on each recording, in a folder of its own. `make_job` must be picklable."""
    if settings.output is None:
        raise InputError("Name a folder for the results with -o DIR.")
    names = dict(zip(stream_names(found.addresses), found.addresses, strict=True))
    job_for = partial(_job_for, make_job, reading, Path.cwd())
    inputs: list[Path | str] = [*found.addresses, *side_inputs]
    folders = claim_folders(job_for(found.addresses[0]), inputs, settings, (STREAM_LIST, EVENTS))
    with folders as (settings, protect), Signals(patient=False):
        started = {name: _written_at(settings, name) for name in names}
        outcomes = run_all(job_for, names, settings, spread, progress, protect)
        # A file that fails halfway leaves its results so far; one that fails at once leaves none.
        with_results = [
            outcome.stream
            for outcome in outcomes
            if not outcome.error or _written_at(settings, outcome.stream) != started[outcome.stream]
        ]
        if not with_results and len({outcome.error for outcome in outcomes}) == 1:
            raise InputError(str(outcomes[0].error))
        return _write_index(found, names, outcomes, with_results, settings)


def _job_for(
    make_job: Callable[[Source], VideoJob], reading: SourceOptions, start: Path, address: str
) -> VideoJob:
    """A worker may run in another folder than `start`, where the user named the file."""
    source = open_source(address if Path.cwd() == start else str(start / address), reading)
    source.name = address
    job = make_job(source)
    job.inputs.append(start / address)
    return job


def _written_at(settings: Settings, stream: str) -> int | None:
    assert settings.output is not None
    path = settings.output / file_name(stream) / _folder.SUMMARY
    return path.stat().st_mtime_ns if path.exists() else None


def _write_index(
    found: Recordings,
    names: dict[str, str],
    outcomes: list[Outcome],
    with_results: list[str],
    settings: Settings,
) -> Summary:
    output = settings.output
    assert output is not None
    own = {stream: _folder.read_summary(output / file_name(stream)) for stream in with_results}
    events = [row for stream in with_results for row in _events_of(output, stream, names[stream])]
    n_events = {kind: sum(row["kind"] == kind for row in events) for kind in KINDS}
    duration_s = sum(summary.get("duration_s", 0.0) for summary in own.values())
    failed = {names[o.stream]: o.error for o in outcomes if o.error}
    troubles = [f"Failed: {e if name in e else f'{name}: {e}'}" for name, e in failed.items()]
    for stream, summary in own.items():
        troubles += [f"{names[stream]}: {note}" for note in summary.get("notes", ())]
    if len(troubles) > _MOST_NOTES:
        troubles[_MOST_NOTES:] = [f"{STREAM_LIST} has {len(troubles) - _MOST_NOTES:,} more."]
    read = f"Read {len(outcomes) - len(failed):,} of {len(outcomes):,} files."
    summary = {
        "command": VideoJob.command,
        "version": __version__,
        "inputs": found.addresses,
        "state": settings.state and str(settings.state),
        "headline": f"{headline(n_events, duration_s)} {read}",
        "notes": [*troubles, *found.notes()],
        "streams": len(outcomes),
        "frames": sum(summary.get("frames", 0) for summary in own.values()),
        "duration_s": duration_s,
        "events": n_events,
        "failed": failed,
        "skipped": found.skipped,
        "outputs": [EVENTS, STREAM_LIST, _folder.SUMMARY, *[_folder.REPORT] * settings.report],
    }
    columns: dict[str, Any] = {c: [row.get(c) or None for row in events] for c in EVENT_COLUMNS}
    with replacing(output / EVENTS) as path:
        path.write_bytes(csv_bytes(columns))
    write_stream_list(output, outcomes)
    _folder.remove_superseded(output, [], [])
    _folder.write_summary(output, summary)
    if settings.report:
        page = Page("driftspan video", f"{len(outcomes):,} files", str(summary["headline"]))
        files = [_file_row(names[outcome.stream], outcome) for outcome in outcomes]
        fill_scan_report(page, summary, files, events, output)
        _folder.write_report(output, page)
    return summary


def _events_of(output: Path, stream: str, address: str) -> list[EventRow]:
    """A stream's events in order of their start, with paths that lead from `output`."""
    folder = file_name(stream)
    rows = sorted(read_events(output / folder), key=lambda row: float(row["start_s"]))
    for row in rows:
        row |= {key: f"{folder}/{row[key]}" if row.get(key) else "" for key in ("clip", "picture")}
        row["file"] = address
    return rows


def _file_row(address: str, outcome: Outcome) -> list[object]:
    if outcome.error:
        return [address, None, None, f"Failed: {outcome.error}"]
    length_s = outcome.figures.get("duration_s", 0)
    link = Link(address, f"{file_name(outcome.stream)}/{_folder.REPORT}")
    return [
        link,
        Keyed(clock_time(length_s), length_s),
        outcome.figures.get("n_motion"),
        outcome.headline,
    ]
