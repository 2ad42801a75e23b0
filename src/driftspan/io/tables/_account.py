"""What became of each line of a table."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from driftspan._types import Array

HEADER, TITLE, BLANK, REMARK = "header", "title or units", "blank", "remark"
CONTINUED, TOTALS, DAMAGED = "rest of a cell", "summary row", "damaged"

_LOCATED_LINES = 20
_log = logging.getLogger("driftspan")


@dataclass
class Account:
    """One reading of a table: `lines` equals `used` plus all that were `skipped`.

    Attributes
    ----------
    skipped, first_lines : dict
        By reason, the number of lines and the first few of them.
    counts : dict
        What happened to the lines that were used, such as "repeated_times".
    notes : dict
        Sentences for the summary, each under a key that keeps it from being said twice.
    """

    place: str = "line"
    speaks: bool = False
    """Whether to say at once what goes wrong, as on a pipe."""
    lines: int = 0
    used: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    first_lines: dict[str, list[int]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    notes: dict[str, str] = field(default_factory=dict)

    def restart(self) -> None:
        vars(self).update(vars(Account(self.place, self.speaks)))

    def skip(self, reason: str, lines: Sequence[int] | Array, detail: str = "") -> None:
        """Count lines that give no row. `detail` says what is wrong with the first."""
        if not len(lines):
            return
        self.skipped[reason] += len(lines)
        located = self.first_lines.setdefault(reason, [])
        is_news = len(located) < _LOCATED_LINES
        located += [line_of(line) for line in lines[: _LOCATED_LINES - len(located)]]
        if detail:
            where = f"{self.place} {line_of(lines[0])}: {detail}"
            self.notes.setdefault(reason, f"First {reason}: {where}")
            if self.speaks and is_news:
                _log.warning(f"Skipped {where}")

    def discard(self, reason: str, lines: Sequence[int] | Array, detail: str = "") -> None:
        """Skip lines that were already counted as used."""
        self.used -= len(lines)
        self.skip(reason, lines, detail)

    def skip_zeros(self, line: int) -> None:
        self.skip(DAMAGED, [line], "it holds zero bytes, as after a power cut.")

    def note_zeros(self, line: int) -> None:
        """Count a line that has a whole row after its zero bytes."""
        self.counts["rows_after_zero_bytes"] += 1
        self.note("zeros", f"Dropped zero bytes, as after a power cut, first in line {line}.")

    def note(self, key: str, text: str) -> None:
        if key not in self.notes and self.speaks:
            _log.warning(text)
        self.notes.setdefault(key, text)

    @property
    def is_mostly_damaged(self) -> bool:
        return self.skipped[DAMAGED] > self.used

    def describe(self) -> dict[str, object]:
        """Entries for a summary."""
        return {
            "lines_read": self.lines,
            "lines_used": self.used,
            "lines_skipped": dict(self.skipped),
            "first_skipped_lines": {key: sorted(ns) for key, ns in self.first_lines.items()},
            **{key: int(count) for key, count in self.counts.items()},
        }

    def sentences(self) -> list[str]:
        """What a user should hear; a header and blank lines go without saying."""
        listed = [
            f"{count:,} {reason} ({'first at ' * (count > 1)}{min(self.first_lines[reason])})"
            for reason, count in self.skipped.items()
            if reason not in (HEADER, BLANK, CONTINUED)
        ]
        skipped = [f"Skipped {self.place}s: {', '.join(listed)}."] * bool(listed)
        return [*skipped, *self.notes.values()]


FILE_STRIDE = 1 << 40
"""Where several files are read as one table, each one's lines are counted from a multiple."""


def line_of(line: int) -> int:
    return int(line) % FILE_STRIDE
