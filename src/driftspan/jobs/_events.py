"""The one type of event that every job announces."""

import hashlib
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

EVENTS = "events.csv"
OFFLINE, ONLINE = "offline", "online"

Message = dict[str, Any]
"""What is said of an event at one moment; docs/live.md lists its entries."""


class Event(NamedTuple):
    """Something that a person would want to be told, as it stands now.

    Attributes
    ----------
    id : str
        From `Job.event_id`. The same samples give the same id, however the run was broken up.
    kind : str
    text : str
        What happened, as a sentence.
    ongoing : bool
    fields : dict
        The further entries of its messages.
    start_time, end_time : float or None
        Seconds since 1970, if the input tells them. Otherwise a live input gets the present, and
        a file an estimate, from `start_s` and `end_s` among the fields.
    gist : str
        What a person is told again when it changes, such as the names of the sensors.
    """

    id: str
    kind: str
    text: str
    ongoing: bool
    fields: dict[str, Any]
    start_time: float | None = None
    end_time: float | None = None
    gist: str = ""


def short_hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def time_of_day(seconds: float | None) -> str | None:
    """ISO 8601, in the machine's zone."""
    if seconds is None:
        return None
    moment = datetime.fromtimestamp(round(seconds, 3), UTC).astimezone()
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")


def event_columns(events: Sequence[Event]) -> dict[str, list[str | None]]:
    """Events of a live input that have ended, as the columns of a table."""
    now = time.time()
    return {
        "id": [event.id for event in events],
        "kind": [event.kind for event in events],
        "start_time": [time_of_day(event.start_time or now) for event in events],
        "end_time": [time_of_day(event.end_time or now) for event in events],
        "text": [event.text for event in events],
    }


def in_words(seconds: float) -> str:
    """A length of time, in the largest unit of which it has two."""
    for unit, size in ("days", 86_400), ("h", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"
