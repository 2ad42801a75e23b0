"""One stream of a table: from records in the order of the file to rows in the order of time."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables._account import Account
from driftspan.io.tables._describe import Description
from driftspan.io.tables._grid import SAMPLE_READINGS, Grid, fit_grid
from driftspan.io.tables._order import Order, TimeWatch, without_copies
from driftspan.io.tables._tags import UNKNOWN_TAG, Tags
from driftspan.io.tables._times import parse_step, spell_step
from driftspan.io.tables._types import Block, Columns, Layout, Memory, OpenLine, TableOptions

# A pipe of readings shows its tags and their rates within this many readings of the fastest.
_FIRST_SCANS = 12
_MOST_FIRST_READINGS = 1_000_000
_BACKLOG_S = 0.5


class Stream(ABC):
    """A subclass sets `description`, and supplies `records`. This implements `Source`."""

    description: Description
    layout: Layout

    def __init__(self, name: str, options: TableOptions, live: bool) -> None:
        self.name, self.options, self.live = name, options, live
        self.follows = options.follow
        self.inputs: list[Path | str] = []
        self.account = Account(speaks=live)
        self.keeps_file_order = True
        self.open_line: OpenLine | None = None
        self._first: list[Block] = []
        self._tags: Tags | None = None
        self._order = Order()
        self._grid: Grid | None = None
        self._watch: TimeWatch | None = None
        self._rest: Iterator[Block] | None = None
        self._arrived_at = time.monotonic()

    @abstractmethod
    def records(self) -> Generator[Block, None, None]:
        """Yield the rows, or a long table's readings, in the order of the file."""

    def fraction(self) -> float | None:
        return None

    def blocks(self) -> Generator[Block, None, None]:
        """Yield the rows from the start, after `open`."""
        if self.live:
            yield from self.push(None)
            for records in self._rest or self.records():
                yield from self.push(records)
            yield from self.close()
            return
        self._grid = self._watch = None
        if self.description.clock is None:
            yield from self.records()
        elif self._tags is None:
            yield from self._watched(self._wide_rows())
        else:
            yield from self._watched(self._long_rows(self.records))
            yield from self.close()

    def gather(self, records: Block) -> bool:
        """Keep a pipe's first readings, and return whether they are enough to `settle` on."""
        tags = self._tags = self._tags or Tags(self.name, self.description, self.options)
        self._first.append(records)
        tags.count(records)
        self._order.add(records.ticks)
        waited, self._arrived_at = time.monotonic() - self._arrived_at, time.monotonic()
        # A file that is piped may be sorted by tag, and then only its end shows all the tags.
        is_interleaved = tags.n_switches > len(tags.totals) and self._order.direction > 0
        is_enough = max(tags.totals.values()) >= _FIRST_SCANS and (
            is_interleaved or waited > _BACKLOG_S
        )
        return is_enough or tags.totals.total() >= _MOST_FIRST_READINGS

    def push(self, records: Block | None) -> Iterator[Block]:
        """Yield the rows that a pipe's next records complete; None stands for those gathered."""
        if self._tags is None:
            rows: Iterable[Block] = [] if records is None else [records]
            yield from rows if self.description.clock is None else self._watched(rows)
        elif records is None or self._grid is None:
            first, self._first = self._first if records is None else [records], []
            yield from self._watched(self._long_rows(lambda: first)) if first else ()
        else:
            readings = self._tags.readings(records, self.account)
            if (
                self.account.skipped[UNKNOWN_TAG] > max(self.account.used, 1000)
                and "new tag" in self.account.notes
            ):
                raise InputError(
                    f"Most readings on {self.name} are of tags that came late. If they are sorted "
                    "by tag, give them as a file."
                )
            yield from self._watched(self._labelled(self._grid.add(readings, is_live=True)))

    def close(self) -> Iterator[Block]:
        """Yield the last row of a long table."""
        return self._watched(self._labelled(self._grid.close())) if self._grid else iter(())

    def report(self) -> Account:
        """The account of the rows so far."""
        if self._watch:
            self._watch.report()
        if self._grid and self._grid.n_late:
            self.account.counts["late_readings"] = late = self._grid.n_late
            self.account.notes["late"] = (
                f"Readings that came after their row, and joined the next: {late:,}."
            )
        return self.account

    def _settle(self, expected: Sequence[str], memory: Memory) -> Layout:
        """Return the layout of the rows, for which a long table's tags must be counted."""
        self._memory, self.layout = memory, self.description.layout
        self.account.place = self.layout.format.place
        if self.description.long is None:
            memory["states"] = self.layout.states
            return self.layout
        if not self.live:
            self._tags, self._order = Tags(self.name, self.description, self.options), Order()
            for records in self.records():
                self._tags.count(records)
                self._order.add(records.ticks)
        self._tags = self._tags or Tags(self.name, self.description, self.options)
        self.layout = self._tags.settle(expected, memory)
        step, saved = self.options.step and parse_step(self.options.step), memory.get("grid")
        if step and saved and saved["step"] != step:
            raise InputError(
                f"The saved model has a row every {spell_step(saved['step'])}, and --step asks for "
                f"{spell_step(step)}. To start anew, name another state file."
            )
        return self.layout

    @abstractmethod
    def _is_small(self) -> bool:
        """Whether to hold all the records, and spare a pass to find their order."""

    def _glance_at_times(self) -> Iterable[Array]:
        return (records.ticks for records in self.records())

    def _wide_rows(self) -> Iterator[Block]:
        order, found = Order(), Account(self.account.place)
        held = list(self.records()) if self._is_small() else None
        for ticks in self._glance_at_times() if held is None else (block.ticks for block in held):
            order.add(ticks)
        read = self.records if held is None else held.__iter__
        order.find_clock_changes(read, self.layout.has_dates, False, found)
        records = read()
        rows = order.apply(records, found)
        self.keeps_file_order = rows is records
        may_repeat = order.has_fine_times and (order.still or order.backward)
        yield from without_copies(rows, self.account) if may_repeat else rows
        self._take_over(found)

    def _long_rows(self, read: Callable[[], Iterable[Block]]) -> Iterator[Block]:
        tags, order, found = self._tags, self._order, Account(self.account.place)
        assert tags is not None
        if self.live and not tags.totals:
            for records in read():
                order.add(records.ticks)
        if tags.n_switches > tags.totals.total() / 4:
            order.find_clock_changes(read, self.layout.has_dates, True, found)
        readings = (tags.readings(records, self.account) for records in read())
        # Tags that follow each other are not rows out of order.
        ordered = order.apply(
            filter(len, readings), found if tags.n_switches > len(tags.totals) else Account()
        )
        self.keeps_file_order, sample = False, []
        for block in ordered:
            sample.append(block)
            if sum(map(len, sample)) >= SAMPLE_READINGS:
                break
        if sample:
            self._grid = grid = self._new_grid(Block.concatenate(sample)[:SAMPLE_READINGS], found)
            for block in chain(sample, ordered):
                yield from self._labelled(grid.add(block))
        self._take_over(found)

    def _new_grid(self, sample: Block, found: Account) -> Grid:
        layout, memory, step = self.layout, self._memory, self.options.step
        if "grid" not in memory:
            asked = parse_step(step) if step else None
            memory["grid"] = fit_grid(sample, layout.sensors, set(layout.states), asked)
        grid, nothing = memory["grid"], np.full(len(layout.sensors), np.nan)
        held = ", ".join(name[:80] for name in grid["held"][:8]) + ", ..." * (len(grid["held"]) > 8)
        found.note(
            "grid",
            f"One reading to a row: {len(layout.sensors):,} tags were put on a grid of "
            f"{spell_step(grid['step'])} (see --step)."
            + f" Held from one reading to the next: {held}."
            * bool(held),
        )
        # A file starts again from its first reading, and a pipe goes on.
        return Grid(
            grid, layout.sensors, memory.setdefault("held", nothing) if self.live else nothing
        )

    def _labelled(self, blocks: Iterable[Block]) -> Iterator[Block]:
        clock, grid, (name,) = self.description.clock, self._grid, self.layout.times
        assert clock is not None
        assert grid is not None
        for block in blocks:
            labels = {name: clock.spell(block.ticks, grid.step, grid.origin)}
            yield replace(block, labels=labels | self._constant_labels(len(block)))

    def _constant_labels(self, n_rows: int) -> Columns:
        return {}

    def _watched(self, blocks: Iterable[Block]) -> Iterator[Block]:
        self._watch = self._watch or TimeWatch(self.account, self.live)
        for block in blocks:
            self._watch.add(block)
            yield block

    def _take_over(self, found: Account) -> None:
        """`records` restarts the account, so what was found beforehand is added afterwards."""
        self.account.counts.update(found.counts)
        for key, note in found.notes.items():
            self.account.note(key, note)
