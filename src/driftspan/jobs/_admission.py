"""Which rows of a table reach a model that has a state."""

from collections.abc import Iterable, Iterator
from typing import Any

from driftspan.io.tables import Block, Layout
from driftspan.jobs._known_rows import TIME, Keys, KnownRows
from driftspan.jobs._sieve import Sieve


class Admission:
    """Gives every row its keys and, in an input that carries on a stream, sifts out known ones."""

    keys: Keys
    sieve: Sieve | None

    def __init__(
        self, layout: Layout, memory: dict[str, Any], *, live: bool, follows: bool
    ) -> None:
        self._layout, self._memory, self._live = layout, memory, live
        # Without times, equal rows may well be new ones, unless they stand in the same log.
        self._can_tell = bool(layout.times) or follows
        self._sifts = live and self._can_tell
        self.known = KnownRows(memory)
        self.restart()

    @property
    def n_skipped(self) -> int:
        return self.sieve.n_skipped if self.sieve else 0

    def restart(self) -> None:
        """Begin a reading from the start of the input."""
        self.keys = Keys(self._layout, self._memory)
        self.sieve = self._new_sieve() if self._sifts else None

    def admitted(self, blocks: Iterable[Block], *, is_last: bool) -> Iterator[Block]:
        for block in map(self.keys.given, blocks):
            yield self.sieve.push(block) if self.sieve else block
        if self.sieve and is_last and (rest := self.sieve.close()):
            yield rest

    def finds_overlap(self, blocks: Iterable[Block]) -> bool:
        """Whether a file repeats known rows. If so, later readings are sifted."""
        if not (self._can_tell and self.known):
            return False
        trial = self._new_sieve()
        for block in blocks:
            assert block.keys is not None
            trial.push(block)
            if block.keys[-1, TIME] > self.known.latest:
                break
        trial.close()
        self._sifts = trial.suggests_replay
        return self._sifts

    def _new_sieve(self) -> Sieve:
        """A file is judged beforehand as a whole, and a live input as it goes."""
        has_dates, is_long = self.keys.has_dates, self._layout.is_long
        return Sieve(self.known, has_dates=has_dates, is_long=is_long, is_wary=self._live)
