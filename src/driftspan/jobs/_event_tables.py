"""Events as plain records, as rows of events.csv, and as a column of live answers."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from driftspan.monitor import Event

_SCALARS: dict[str, Any] = {
    "kind": pl.String,
    **dict.fromkeys(("start", "end", "peak"), pl.Int64),
    **dict.fromkeys(("start_time", "end_time", "peak_time"), pl.String),
    "n_alarms": pl.Int64,
    "peak_score": pl.Float64,
    "severity": pl.Float64,
}
_READINGS = ("seen", "expected", "blame")
_SENSOR = pl.Struct({"name": pl.String, **dict.fromkeys(_READINGS, pl.Float64)})
_EVENTS = pl.List(pl.Struct({**_SCALARS, "sensors": pl.List(_SENSOR)}))
_MOST_SAID = 3
_OPENING_WORDS = {
    "deviation": "Out of line",
    "drift": "Drifting",
    "stuck": "Stuck at one value",
    "silent": "Not reporting",
    "accepted": "Taken as the new normal",
}


def as_record(event: Event, sensors: list[str], offset: int) -> dict[str, Any]:
    """Name the event's sensors, and move its rows by `offset` into the input's numbering."""
    record = {name: getattr(event, name) for name in (*_SCALARS, "ongoing")}
    # An event can have begun in an earlier input.
    record |= {name: max(record[name] + offset, 0) for name in ("start", "end", "peak")}
    readings = zip(event.sensors, event.seen, event.expected, event.blame, strict=True)
    record["sensors"] = [
        {"name": sensors[j] if isinstance(j, int) else j, "seen": x, "expected": e, "blame": b}
        for j, x, e, b in readings
    ]
    return record


def csv_columns(records: list[dict[str, Any]]) -> dict[str, pl.Series]:
    """The columns of events.csv. `ongoing` is the last; `bytes_before_ongoing` relies on that."""
    columns = {
        name: pl.Series(
            [r[name] or None if kind is pl.String else r[name] for r in records], dtype=kind
        )
        for name, kind in _SCALARS.items()
    }
    first = [record["sensors"][0] for record in records]
    columns["sensor"] = pl.Series([sensor["name"] for sensor in first], dtype=pl.String)
    columns |= {key: pl.Series([s[key] for s in first], dtype=pl.Float64) for key in _READINGS}
    others = ["; ".join(map(in_words, record["sensors"][1:])) or None for record in records]
    columns["other_sensors"] = pl.Series(others, dtype=pl.String)
    columns["ongoing"] = pl.Series([record["ongoing"] for record in records], dtype=pl.Boolean)
    return columns


def in_words(sensor: dict[str, Any]) -> str:
    return f"{sensor['name']} (seen {sensor['seen']:.6g}, expected {sensor['expected']:.6g})"


def sentence(kind: str, sensors: list[dict[str, Any]]) -> str:
    """What an event's message says."""
    named = [s["name"][:80] if kind == "silent" else in_words(s) for s in sensors[:_MOST_SAID]]
    more = f" and {len(sensors) - _MOST_SAID} more" * (len(sensors) > _MOST_SAID)
    return f"{_OPENING_WORDS[kind]}: {', '.join(named)}{more}."


def live_column(records_by_row: list[list[dict[str, Any]]]) -> pl.Series:
    """A list of events for each row."""
    # Polars takes long over each nested list, and nearly all of these are empty.
    has_events = np.array(list(map(bool, records_by_row)))
    distinct = pl.Series([[], *filter(None, records_by_row)], dtype=_EVENTS)
    return distinct.gather(has_events.cumsum() * has_events)


def bytes_before_ongoing(table: Path) -> int:
    """The size of a table less its last events, which had not ended and will be written again."""
    lasting = size = n_quotes = 0
    with table.open("rb") as file:
        for line in file:
            size, n_quotes = size + len(line), n_quotes + line.count(b'"')
            if not n_quotes % 2 and not line.endswith(b",1\n"):
                lasting = size
    return lasting
