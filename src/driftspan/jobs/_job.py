"""What a job must supply to the runner."""

import errno
import logging
import shutil
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError, StateError
from driftspan.io.parts import Parts
from driftspan.io.writers import Column, append_csv, json_lines
from driftspan.jobs._bookmark import Bookmark
from driftspan.jobs._events import EVENTS, OFFLINE, Event, event_columns, short_hash
from driftspan.report import Page

if TYPE_CHECKING:
    from driftspan.io.tables import OpenLine
    from driftspan.jobs._announcer import Announcer

Summary = dict[str, Any]
BlockT = TypeVar("BlockT")

# Each holds 5 MB of script, which for thousands of streams would fill a disk.
_MOST_WHOLE_REPORTS = 10


@dataclass(frozen=True)
class Settings:
    """Where a job's results and state go. Without `output`, a live job answers on stdout."""

    output: Path | None = None
    state: Path | None = None
    force: bool = False
    report: bool = True
    checkpoint_seconds: float | None = None
    """None chooses the interval by what a checkpoint costs."""
    keep_days: int | None = None
    keep_size: int | None = None
    """In bytes."""
    events: bool = False
    """Whether standard output carries the event messages, and nothing else."""
    notify: Sequence[str] | None = field(default=None, repr=False)
    """Apprise URLs, which hold secrets."""
    silent_after: float | None = None
    announcer: "Announcer | None" = None
    """Set by `announcing`, and shared by all the streams."""
    stream: str | None = None
    """The stream's name, if it is one of many. Their state files share a folder."""
    shares_script: bool = False
    """Whether the report draws with a script that lies beside its folder."""

    def check(self, job: "Job[Any]") -> None:
        if self.output is None and not (job.live or self.events or self.notify):
            raise InputError("Name a folder for the results with -o DIR.")
        if (self.keep_days or self.keep_size) and not (self.output and job.live):
            raise InputError("--keep-days and --keep-size are for the -o DIR of a live input.")

    def for_one_of(self, n_streams: int) -> "Settings":
        return replace(self, shares_script=n_streams > _MOST_WHOLE_REPORTS)


class Job(ABC, Generic[BlockT]):
    """One input, one model and one folder of results.

    A block is anything with `len` and slicing: an array of samples, a list of frames.

    Attributes
    ----------
    name : str
        The input, as messages and the summary show it. It must hold no secret.
    live : bool
        Whether the input cannot be read twice. A signal or bad input then ends the job with
        its results so far, and a later run resumes only the model.
    continues : bool
        Whether the input carries on a stream, as a live one does, and so has no bookmark.
    n_known : int
        How many samples `read` has left out, because the model had them from another input.
    model : object
        From `create`, or from the state file.
    freeze : bool or None
        Whether to freeze or unfreeze a saved model; None leaves it as it is.
    memory : dict
        Plain data and arrays that are saved for as long as the model, such as column names.
    counts, plots : dataclass
        What the results so far add up to, for the summary and the report; see `begin_results`.
    inputs : list
        Every file that the command reads, which the results must not touch.
    position : int
        How many samples of this input came before the current block.
    announcer : Announcer or None
        Set if event messages were asked for; see `tell`.
    parts : Parts
        Where `step` and `finish` write. It is set only if `writes_files`.
    """

    command: ClassVar[str]
    outputs: ClassVar[tuple[str, ...]]
    """Glob patterns of the results, which only `--force` may replace."""
    daily: ClassVar[tuple[str, ...]] = ()
    """Those of `outputs` that grow with every sample, and that a live run rotates."""
    unrepeatable: ClassVar[tuple[str, ...]] = ()
    """The tables whose rows a live run keeps after a crash, since their samples will not recur."""
    has_event_table: ClassVar[bool] = False
    """Whether it writes an events.csv of its own. If not, a live run lists what it `tell`s."""
    unit: ClassVar[str] = "rows"
    """What a sample is called; also the summary's key for their number."""
    keeps_partial_results: ClassVar[bool] = False
    """Whether bad input in a file, too, ends the job with its results so far."""

    model: Any
    counts: Any = None
    plots: Any = None
    parts: Parts

    def __init__(self, name: str, *, live: bool = False, freeze: bool | None = None) -> None:
        self.name = name
        self.live = self.continues = live
        self.follows = self.has_state = False
        self.n_known = 0
        self.freeze = freeze
        self.inputs: list[Path | str] = []
        self.memory: dict[str, Any] = {}
        self.position = 0
        self.writes_files = False
        self.prints_rows = True
        self.stream: str | None = None
        self.announcer: Announcer | None = None
        self.latest_event: object = None
        self.announced: list[str] = []

    def open(self) -> None:
        """Look at the input. `memory` is restored by now, and the model comes next."""

    @abstractmethod
    def create(self) -> Any:
        """Return a new model."""

    def adopt(self, model: Any) -> None:
        """Raise `StateError` unless a saved model suits this job. See `check_options`."""
        self.check_options(model, type(self.create()), {})

    def begin_results(self) -> None:
        """Set `counts` and `plots` as they are before the first result.

        Both are dataclasses of plain data, arrays, models and other dataclasses. A checkpoint
        keeps `counts` for good, so a released field stays and a new one needs a default. It drops
        `plots` once their fields have changed, and they start again from that sample.
        """

    @abstractmethod
    def read(self) -> Generator[BlockT, None, None]:
        """Yield the input's blocks from its start. A file may be read more than once."""

    def identity(self, block: BlockT) -> Sequence[bytes | Array]:
        """Return the bytes by which a checkpoint recognises the input, in one or more lanes.

        Each lane is hashed as one stream, which must not depend on where blocks were cut.
        """
        return [np.asarray(block)]

    def bookmark(self) -> Bookmark:
        """Return what keeps this job's place in a file."""
        return Bookmark(self.identity)

    def overlaps(self) -> bool:
        """Whether a file repeats samples of earlier inputs. If so, it `continues` from now on."""
        return False

    def remember(self, block: BlockT) -> None:
        """Note in `memory` that the model has had these samples. Called only with a state."""

    def open_line(self, block: BlockT) -> "tuple[int, OpenLine] | None":
        """The place in a block of a sample that the input's end may have cut, and its line."""
        return None

    def completes(self, block: BlockT, line: int, tick: int) -> bool:
        """Whether the first new samples of a replay begin with that line, now grown."""
        return False

    def drain(self) -> Iterable[BlockT]:
        """The samples that `read` still held when a signal ended a live input."""
        return ()

    def fraction(self) -> float | None:
        """Return the share of the input that has been read, if that is known."""
        return None

    @abstractmethod
    def step(self, block: BlockT) -> None:
        """Give a block to the model, and write its results."""

    def write_rows(self, name: str, columns: Mapping[str, Column]) -> None:
        """Add rows to a CSV result or, without a folder, print them as JSON lines."""
        if self.writes_files:
            append_csv(self.parts, name, columns)
        elif self.prints_rows:
            print_lines(json_lines(columns))

    def attach(self, settings: Settings) -> None:
        """Take on what the settings say of messages."""
        self.stream, self.announcer = settings.stream, settings.announcer
        self.prints_rows = self.live and not (settings.output or settings.events)

    def tell(self, events: Sequence[Event]) -> None:
        """Announce the events that have just ended, and all the ongoing ones, after each step."""
        if self.announcer:
            self.announcer.tell(self, events)
        if events:
            self.latest_event = events[-1].id, events[-1].ongoing
        if self.live and self.writes_files and not self.has_event_table:
            ended = [event for event in events if not event.ongoing]
            if ended or not self.parts.started(EVENTS):
                self.write_rows(EVENTS, event_columns(ended))

    @property
    def lists_events(self) -> bool:
        """Whether anything comes of `tell`."""
        return self.announcer is not None or (self.live and self.writes_files)

    def mark_origin(self, first_sample: Array) -> None:
        """Let the first sample tell this stream's events from those of any other."""
        self.memory["origin"] = short_hash(first_sample.tolist())

    def event_id(self, kind: str, *key: object) -> str:
        """`key` is plain data that tells an event from others of its kind, and never changes."""
        return short_hash(self.memory.get("origin"), self.stream, kind, *key)

    def silence_id(self) -> str:
        """The id of a silence that begins now."""
        return self.event_id(OFFLINE, self.name, time.time())

    def ago(self, seconds: float) -> float | None:
        """The time of day of what came so long before the latest sample, if the input is live."""
        return time.time() - seconds if self.live else None

    @property
    def duration_s(self) -> float | None:
        """The length of a recording, if it is known."""
        return None

    @property
    def outage(self) -> str | None:
        """Why the source gives nothing at present, if it knows. Another thread reads this."""
        return None

    def announce(self, note: str) -> None:
        """Say at once what the summary will say, since a live run may never end."""
        self.announced.append(note)
        logging.getLogger("driftspan").info(note)

    @property
    def has_results(self) -> bool:
        """Whether the samples so far are enough to `summarize`."""
        return not self.holds_samples

    @property
    def holds_samples(self) -> bool:
        """Whether some samples still wait for their results, which puts a checkpoint off."""
        return False

    def flush(self) -> None:
        """Write the results of every sample so far and, unless `live`, close any open part."""

    def close_containers(self) -> None:
        """Close the files from `parts.new`. The next sample opens others."""

    def days(self, block: BlockT) -> list[tuple[int, date]]:
        """Return where in a block each day begins, if its samples have dates."""
        return []

    def attachments(self) -> Iterable[Path]:
        """Return the files that belong to single events, and go with the results of their day."""
        return ()

    def lasting_bytes(self, result: Path) -> int | None:
        """Return how much of a finished result stays when more samples come; None for all."""
        return None

    def finish(self) -> None:
        """Write what is left after the last block and a `flush`. The input may yet grow."""

    def complete(self, folder: Path) -> None:
        """Write what follows from the finished results in `folder`. It may be called again."""

    def rehearse(self) -> None:
        """Give a few samples to `model`, which is then dropped, so that its kernels compile."""

    def close(self) -> None:
        """Release threads and files. This is called last, however the job ends."""

    def join(self, name: str, pieces: list[Path], target: Path) -> None:
        """Make one result from its parts. If the input grew, the earlier result comes first."""
        with target.open("wb") as whole:
            for piece in pieces:
                with piece.open("rb") as file:
                    shutil.copyfileobj(file, whole, 1 << 20)
                is_earlier = piece.parent == self.parts.output
                if is_earlier and (size := self.lasting_bytes(piece)) is not None:
                    whole.truncate(whole.seek(size))

    @abstractmethod
    def summarize(self) -> Summary:
        """Return entries for summary.json, from `counts` and the model.

        The entry `headline`, one sentence, is also printed.
        """

    @abstractmethod
    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        """Fill in report.html. The finished results are in `folder`, and `plots` is not empty."""

    def check_options(self, model: Any, kind: type, given: dict[str, Any]) -> None:
        """Refuse a saved model of another class, or one whose attributes differ from `given`."""
        if not isinstance(model, kind):
            raise StateError(
                f"it holds a {type(model).__name__}, and this command needs a {kind.__name__}."
            )
        for option, value in given.items():
            if (saved := getattr(model, option, None)) != value:
                raise StateError(
                    f"its model has {option}={saved!r}, and the options ask for {value!r}."
                )


def print_lines(lines: bytes, /) -> None:
    try:
        sys.stdout.buffer.write(lines)
        sys.stdout.buffer.flush()
    except OSError as error:
        if error.errno == errno.EINVAL:  # How Windows says that the reader has gone.
            raise BrokenPipeError from error
        raise
