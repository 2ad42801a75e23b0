"""From the label of a row, as its table spells it, back to a moment in history."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise

import polars as pl

from driftspan.io.tables._describe import Description

_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d[-+:.\dZ]*")


class Calendar:
    """A time without a zone is in the machine's. `example` has a cell of each time column."""

    def __init__(self, description: Description, example: dict[str, str]) -> None:
        self._clock = description.clock if description.layout.has_dates else None
        # A label is the cells joined by spaces, and a cell may hold spaces itself.
        self._n_words = {name: len(cell.split()) for name, cell in example.items()}
        self.seconds_of = lru_cache(8)(self._seconds_of)

    def _seconds_of(self, label: str | None) -> float | None:
        if not (label and self._clock):
            return None
        with suppress(ValueError, OverflowError, OSError):
            moment = datetime.fromisoformat(label) if _ISO.fullmatch(label) else self._parse(label)
            is_utc = self._clock.is_zoned and moment.tzinfo is None
            return (moment.replace(tzinfo=UTC) if is_utc else moment).timestamp()
        return None

    def _parse(self, label: str) -> datetime:
        assert self._clock is not None
        words, cuts = label.split(), [0]
        for count in self._n_words.values():
            cuts.append(cuts[-1] + count)
        spans = zip(self._n_words, pairwise([*cuts[:-1], len(words)]), strict=True)
        cells = {name: pl.Series([" ".join(words[start:stop])]) for name, (start, stop) in spans}
        moment = self._clock.ticks(cells).view("datetime64[us]")[0].item()
        if not isinstance(moment, datetime):
            raise ValueError(label)
        return moment
