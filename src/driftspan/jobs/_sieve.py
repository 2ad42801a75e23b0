"""Take the rows that a model has had out of an input."""

import numpy as np

from driftspan._types import Array
from driftspan.io.tables import NAT, Block
from driftspan.jobs._known_rows import CHECKSUM, KEY, SINGLE_ROWS, TIME, KnownRows, Spans

# Another recording has other values at the same times. Fewer such rows than this are corrections.
_CLASHES = 3
# A replay shows itself by the first whole span. The part before it may be of one twice as long.
_SPANS_TO_WAIT = 3


class Sieve:
    """For one reading of a stream, whose blocks have their `keys`.

    Two recordings may agree in some rows, such as those of a machine at rest. So each known row
    that differs from the one before is evidence of a replay, and each other row at a known time
    is evidence against it. A sieve that `is_wary` skips rows only while the evidence allows.
    """

    def __init__(self, known: KnownRows, *, has_dates: bool, is_long: bool, is_wary: bool) -> None:
        self._known, self._has_dates = known, has_dates
        self._is_long, self._is_wary = is_long, is_wary
        self.n_skipped = self._evidence = 0
        self._recent_evidence = 0
        """Since the last step back in time."""
        self._held: Block | None = None
        self._looked_up = np.empty(0, np.int64)
        self._last = np.array([NAT, 0, 0])
        """The keys of the last row that was decided."""
        self._next_in_line: int | None = None
        """If that row ends a span, the number of known rows up to there."""
        self._n_unknown = 0
        """Rows that were passed on since the last known one or step back."""
        self._is_over = False

    @property
    def suggests_replay(self) -> bool:
        return self.n_skipped > 0 and self._evidence > -_CLASHES

    def passes(self, keys: Array) -> bool:
        """Whether these next rows are surely new. If so, they need no `push`."""
        # A long table's last row may come again with more readings.
        is_open = self._is_long and keys[0, TIME] == self._known.latest
        if not self._is_over and (self._held or is_open or not self._known.lacks(keys)):
            return False
        self._last, self._next_in_line = keys[-1].copy(), None
        self._is_over = self._is_wary and not self._has_dates
        return True

    def skips(self, keys: Array) -> bool:
        """Whether these next rows are plainly a replay. If so, they need no `push` either."""
        is_doubtful = self._held or self._is_long or self._recent_evidence < 0
        if self._is_over or is_doubtful or not self._known.has_in_turn(keys):
            return False
        n_changes = int(np.count_nonzero(self._are_changes(keys)))
        self.n_skipped, self._evidence = self.n_skipped + len(keys), self._evidence + n_changes
        self._recent_evidence += n_changes
        self._last, self._next_in_line = keys[-1].copy(), None
        return True

    def push(self, block: Block) -> Block:
        """Return the new rows. Those that may be part of a span wait for the rest of it."""
        if not len(block) or self.passes(_keys(block)):
            return block
        if not len(block := self._without_repeats(block)):
            return block
        return self._decide(Block.concatenate([self._held, block]) if self._held else block)

    def close(self) -> Block | None:
        """Return the new rows among those that still wait."""
        return self._held and self._decide(self._held, is_last=True)

    def _without_repeats(self, block: Block) -> Block:
        """A log may repeat rows itself, and the spans were made without them."""
        if not self._has_dates:
            return block
        keys = np.concatenate([self._looked_up, _keys(block)[:, KEY]])
        is_first = np.zeros(len(keys), np.bool_)
        is_first[np.unique(keys, return_index=True)[1]] = True
        kept = block[is_first[len(self._looked_up) :]]
        self._looked_up = keys[is_first][-SINGLE_ROWS:]
        self.n_skipped += len(block) - len(kept)
        return kept

    def _decide(self, block: Block, *, is_last: bool = False) -> Block:
        spans, keys = self._known.spans(), _keys(block)
        ticks, span_of = keys[:, TIME], _look_up(spans, keys[:, KEY])
        is_back = ticks < np.append(self._last[TIME], ticks[:-1])
        count = len(block) - (0 if is_last else self._n_in_doubt(spans, span_of, keys, is_back))
        is_known = self._with_fringes(spans, span_of, ticks)[:count]
        block, self._held = block[:count], block[count:] if count < len(block) else None
        if not count:
            return block
        is_believed = self._weigh(spans, keys[:count], is_known, is_back[:count])
        self._last, last_span = keys[count - 1].copy(), span_of[count - 1]
        self._next_in_line = int(spans.length[: last_span + 1].sum()) if last_span >= 0 else None
        is_skipped = is_known & is_believed if self._is_wary else is_known
        if self._is_wary and not self._has_dates:
            # Such times come round again, so only the start of an input can be a replay.
            is_skipped = np.minimum.accumulate(is_skipped)
            self._is_over = not is_skipped[-1]
        self.n_skipped += int(is_skipped.sum())
        return block[~is_skipped]

    def _n_in_doubt(self, spans: Spans, span_of: Array, keys: Array, is_back: Array) -> int:
        """The number of last rows that the next ones may yet show to be known."""
        ticks = keys[:, TIME]
        is_around = (spans.earliest <= ticks[-1]) & (ticks[-1] <= spans.latest)
        lengths = spans.length[is_around & ((spans.length > 1) | self._is_long)]
        first = int(np.flatnonzero(np.append(True, span_of >= 0))[-1])
        # Without dates, every new input begins at old times, and must not wait for that.
        if not (self._has_dates or np.isin(keys[first:, KEY], spans.first).any()):
            return 0
        restart = max(first, int(np.flatnonzero(is_back).max(initial=0)))
        if restart or is_back[0]:
            self._n_unknown = 0
        if self._n_unknown + len(ticks) - restart <= _SPANS_TO_WAIT * lengths.max(initial=0):
            return min(len(ticks) - first, 2 * _SPANS_TO_WAIT * int(lengths.max(initial=0)))
        self._n_unknown += len(ticks) - restart
        return 0

    def _with_fringes(self, spans: Spans, span_of: Array, ticks: Array) -> Array:
        """An input may begin or end inside a span. Beside a whole span, such a part is known too.

        A long table may do so inside a row, whose readings then differ.
        """
        is_known: Array = span_of >= 0
        most = spans.length - (not self._is_long)
        in_line = self._next_in_line
        before = -1 if in_line is None else int(spans.length.cumsum().searchsorted(in_line))
        gaps = np.flatnonzero(np.diff(is_known, prepend=True, append=True)).reshape(-1, 2)
        for start, stop in gaps.tolist():
            left = span_of[start - 1] if start else before
            right = span_of[stop] if stop < len(ticks) else -1
            for span, step in (left + 1 if left >= 0 else -1, 1), (right - 1, -1):
                if 0 <= span < len(most) and most[span]:
                    times = ticks[start:stop][::step][: most[span] + 1]
                    is_inside = (spans.earliest[span] <= times) & (times <= spans.latest[span])
                    if (count := int(np.append(is_inside, False).argmin())) <= most[span]:
                        is_known[start:stop][::step][:count] = True
        return is_known

    def _are_changes(self, keys: Array) -> Array:
        return np.asarray(keys[:, CHECKSUM] != np.append(self._last[CHECKSUM], keys[:-1, CHECKSUM]))

    def _weigh(self, spans: Spans, keys: Array, is_known: Array, is_back: Array) -> Array:
        """For each row, whether the rows since the last step back in time look like a replay."""
        is_clash = np.isin(keys[:, TIME], spans.earliest) & (keys[:, TIME] > NAT)
        votes = np.where(is_known, self._are_changes(keys), -is_clash.astype(np.int64))
        totals = np.concatenate([[-self._recent_evidence, 0], votes.cumsum()])
        recent = totals[2:] - totals[np.maximum.accumulate(is_back * np.arange(1, len(keys) + 1))]
        self._evidence, self._recent_evidence = self._evidence + int(totals[-1]), int(recent[-1])
        return np.asarray(recent > -_CLASHES)


def _keys(block: Block) -> Array:
    assert block.keys is not None
    return block.keys


def _look_up(spans: Spans, keys: Array) -> Array:
    """For each row, the span that it is part of if that is there whole, and otherwise -1."""
    span_of = np.full(len(keys), -1)
    candidates = np.flatnonzero(np.isin(spans.first, keys))
    order = np.argsort(keys, kind="stable")
    starts = order[np.searchsorted(keys, spans.first[candidates], sorter=order)]
    stops, sums = starts + spans.length[candidates], np.append(0, keys.cumsum())
    is_whole = sums[np.minimum(stops, len(keys))] - sums[starts] == spans.total[candidates]
    lengths = spans.length[candidates[is_whole]]
    rows = np.repeat(stops[is_whole] - lengths.cumsum(), lengths) + np.arange(lengths.sum())
    span_of[rows] = np.repeat(candidates[is_whole], lengths)
    return span_of
