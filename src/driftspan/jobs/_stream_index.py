"""Where each of many streams keeps its files, and the index that lists them all."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from driftspan import __version__
from driftspan._files import replacing
from driftspan.errors import DriftspanError, InputError
from driftspan.io.tables import Source, TableFile
from driftspan.io.tables.split import SHARED_MEMORY
from driftspan.io.writers import csv_bytes
from driftspan.jobs import _folder
from driftspan.jobs._job import Settings, Summary
from driftspan.jobs._table_counts import known_note
from driftspan.jobs.table import TableJob
from driftspan.report import Link, Page
from driftspan.state import load_with_notes

STREAM_LIST = "streams.csv"
MakeJob = Callable[[Source], TableJob]

_PLAIN_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,62}[A-Za-z0-9_-])?")
# The index's own files, and the names that Windows keeps for devices.
_RESERVED = re.compile(
    r"summary\.json|report\.html|(?:streams|events)\.csv|(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?",
    re.I,
)
_LISTED_FAILURES = 20
_LISTED_STREAMS = 2000
_LISTED_FIGURES = ("rows", "events", "alarms", "rank", "rejected_cells", "missing_cells")


@dataclass(frozen=True)
class Outcome:
    """How one stream ended: the numbers in its summary, or an error."""

    stream: str
    figures: dict[str, int | float] = field(default_factory=dict)
    headline: str = ""
    error: str | None = None

    @classmethod
    def of(cls, stream: str, summary: Summary) -> Self:
        figures = {key: value for key, value in summary.items() if type(value) in (int, float)}
        return cls(stream, figures, summary.get("headline", ""))

    @classmethod
    def failed(cls, stream: str, error: BaseException) -> Self:
        is_explained = isinstance(error, DriftspanError | OSError)
        return cls(stream, error=str(error) if is_explained else f"{type(error).__name__}: {error}")


def file_name(stream: str) -> str:
    """A name that is safe as a path: the stream's own if it is plain, else a slug and a hash."""
    if _PLAIN_NAME.fullmatch(stream) and not _RESERVED.fullmatch(stream):
        return stream
    slug = re.sub(r"[^A-Za-z0-9]+", "_", stream).strip("_")[:40] or "stream"
    return f"{slug}+{hashlib.sha256(stream.encode(errors='replace')).hexdigest()[:16]}"


def stream_name(stream: str, settings: Settings, taken: dict[str, str]) -> str:
    """Return a stream's file name. `taken` collects the names given out, by their lower case."""
    name, output, state = file_name(stream), settings.output, settings.state
    other = taken.setdefault(name.lower(), name)
    if other != name and any(Path(str(f).swapcase()).exists() for f in (output, state) if f):
        raise InputError(
            f"The streams {other!r} and {name!r} differ only in case, which this file system "
            "ignores. Rename one of them."
        )
    return name


def settings_for(stream: str, settings: Settings, taken: dict[str, str]) -> Settings:
    """Return a stream's own paths."""
    name, output, state = stream_name(stream, settings, taken), settings.output, settings.state
    return replace(
        settings,
        stream=stream,
        output=output and output / name,
        state=state and state / f"{name}.state",
    )


def saved_memory(folder: Path | None, *, follows: bool = False) -> dict[str, Any]:
    """What the models in a state folder know of the table that they were split from."""
    found: dict[str, Any] = {}
    # The latest knows best how far a followed log has come.
    paths = folder.glob("*.state") if folder else ()
    for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns):
        with suppress(DriftspanError, LookupError, TypeError):
            memory = load_with_notes(path)[1]["checkpoint"]["memory"]
            shared = () if "grid" in memory else ("sensors", "left_out", "states")
            found = {key: memory[key] for key in (*shared, *SHARED_MEMORY) if key in memory}
            if "log" in found or not follows:
                break
    return found


def write_index(
    command: str,
    files: Sequence[TableFile],
    outcomes: Sequence[Outcome],
    settings: Settings,
    *,
    is_running: bool = False,
) -> Summary:
    """Return the summary of all the streams, and write it with their list and a report."""
    failures = [outcome for outcome in outcomes if outcome.error]
    rows = sum(outcome.figures.get("rows", 0) for outcome in outcomes)
    summary: Summary = {
        "command": command,
        "version": __version__,
        "inputs": [file.name for file in files],
        "state": settings.state and str(settings.state),
        "headline": f"{'Watching' if is_running else 'Finished'} {len(outcomes) - len(failures):,} "
        f"of {len(outcomes):,} streams, with {rows:,} rows.",
        "notes": [f"Failed: {o.stream}: {o.error}" for o in failures[:_LISTED_FAILURES]],
        "rows": rows,
        "streams": len(outcomes),
        "failed": {outcome.stream: outcome.error for outcome in failures},
    }
    if skipped := sum(outcome.figures.get("rows_skipped", 0) for outcome in outcomes):
        summary["rows_skipped"] = skipped
        summary["notes"].append(known_note(int(skipped)))
    if is_running:
        summary["running"] = True
    if files[0].options.by is not None:
        accounts = {file.name: file.report() for file in files}
        summary["tables"] = {name: account.describe() for name, account in accounts.items()}
        for file in files:
            notes = [*file.layout.notes, *accounts[file.name].sentences()]
            summary["notes"] += [f"{file.name}: " * (len(files) > 1) + note for note in notes]
    if (output := settings.output) is None:
        return summary
    summary["outputs"] = [STREAM_LIST, _folder.SUMMARY, *[_folder.REPORT] * settings.report]
    _folder.remove_superseded(output, [], summary["outputs"])
    # First, since it tells the next run that the folder belongs to this state.
    _folder.write_summary(output, summary, durable=True)
    write_stream_list(output, outcomes)
    if settings.report:
        _folder.write_report(output, _index_page(summary, outcomes))
    return summary


def write_stream_list(output: Path, outcomes: Sequence[Outcome]) -> None:
    """Write a row of figures for each stream."""
    columns: dict[str, Any] = {
        "stream": [outcome.stream for outcome in outcomes],
        "folder": [file_name(outcome.stream) for outcome in outcomes],
    }
    for key in dict.fromkeys(key for outcome in outcomes for key in outcome.figures):
        figures = [outcome.figures.get(key) for outcome in outcomes]
        has_fractions = any(isinstance(figure, float) for figure in figures)
        columns[key] = [f if f is None or not has_fractions else float(f) for f in figures]
    columns["error"] = [outcome.error for outcome in outcomes]
    with replacing(output / STREAM_LIST) as path:
        path.write_bytes(csv_bytes(columns))


def _index_page(summary: Summary, outcomes: Sequence[Outcome]) -> Page:
    inputs = summary["inputs"]
    subject = inputs[0] if len(inputs) == 1 else f"{len(inputs):,} files"
    page = Page(f"driftspan {summary['command']}", subject, summary["headline"])
    page.facts(
        {"Streams": len(outcomes), "Failed": len(summary["failed"]), "Rows": summary["rows"]}
    )
    for note in summary["notes"][min(len(summary["failed"]), _LISTED_FAILURES) :]:
        page.text(note)
    page.heading(
        "Streams",
        f"Failures come first, then the most events. {STREAM_LIST} has every stream and figure.",
    )
    listed = sorted(outcomes, key=lambda each: (not each.error, -each.figures.get("events", 0)))
    page.records([_index_row(outcome) for outcome in listed[:_LISTED_STREAMS]])
    return page


def _index_row(outcome: Outcome) -> dict[str, object]:
    name = outcome.stream or "(no name)"
    link = Link(name, f"{file_name(outcome.stream)}/{_folder.REPORT}")
    return {
        "Stream": name if outcome.error else link,
        **{key.replace("_", " ").capitalize(): outcome.figures.get(key) for key in _LISTED_FIGURES},
        "Result": f"Failed: {outcome.error}" if outcome.error else outcome.headline,
    }
