"""The path from any input to a model's kernel: checks, blocks, warm-up and counting."""

import copy
from abc import abstractmethod
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from driftspan._rows import Rows, by_name, check_finite, names_of, one_row, set_names
from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.model._base import OnlineModel

OutputT = TypeVar("OutputT")

_LONG_INPUT_BLOCKS = 8


class StreamModel(OnlineModel, Generic[OutputT]):
    """A model of a stream of rows.

    A subclass supplies `_start`, `_new_output` and `_advance`, and builds its public calls from
    `_feed`, `_feed_row` and `_judge`. One that knows its width in advance calls `_begin` in its
    constructor. The *output* is whatever a call fills in; it can be sliced by rows.

    Attributes
    ----------
    n_features_in_ : int
    feature_names_in_ : array of str, if the first input had column names
    """

    n_features_in_: int
    _state: Any

    _takes_missing: ClassVar[bool] = False
    _takes_complex: ClassVar[bool] = False
    _least_block_rows: ClassVar[int] = 1

    # Defaults for a model that has seen nothing. `_warmup` is None again once the state exists.
    _dtype: np.dtype | None = None
    _warmup: Array | None = None

    def _check_stream(self, n_features: int, dtype: np.dtype) -> None:
        """Raise InputError for an option that is bad, or does not suit a new stream like this."""

    def _working_dtype(self, dtype: np.dtype) -> np.dtype:
        """The type of the blocks that the model gets, if its first input is of this type."""
        return dtype

    def _warmup_rows(self, n_features: int) -> int:
        """How many rows `_start` wants. With 0, the first row already gets a result."""
        return 0

    @abstractmethod
    def _start(self, rows: Array) -> Any:
        """Return the state learnt from the warm-up rows, changing neither them nor `self`.

        A provisional fit passes fewer rows than were asked for, down to one.
        """

    @abstractmethod
    def _new_output(self, n_rows: int, n_features: int, dtype: np.dtype, **context: Any) -> OutputT:
        """Allocate a call's output. Check its further arguments here, and carry them in it."""

    def _hold(self, X: Array, output: OutputT) -> None:
        """Fill in the output for rows that have just joined the warm-up."""

    @abstractmethod
    def _advance(self, X: Array, output: OutputT, learn: bool) -> None:
        """Judge each row of a C-contiguous block; if `learn`, learn it after judging it."""

    def _advance_row(self, x: Array, learn: bool, **context: Any) -> Any:
        """`_advance` for one row; returns its output. Override it only to save time."""
        output: Any = self._new_output(1, len(x), x.dtype, **context)
        self._advance(x[None], output, learn)
        return output[0]

    @property
    def warmup_remaining(self) -> int | None:
        """How many more rows get no judgement. None until the first row has fixed the width."""
        if self._dtype is None:
            return None
        return 0 if self._warmup is None else len(self._warmup) - self.n_samples_seen_

    def _feed(self, X: Any, *, reset: bool = False, **context: Any) -> OutputT:
        """Judge and learn the rows of X in turn, or none if one is refused."""
        if self._frozen and not reset:
            return self._judge(X, **context)
        rows = self._rows(X)
        dtype = self._admit(rows, reset=reset)
        output: Any = self._new_output(rows.n_rows, rows.n_features, dtype, **context)
        # Checking long input as it is learnt saves a pass over memory, but needs a way back.
        checks_late = not self._takes_missing and rows.n_rows > _LONG_INPUT_BLOCKS * rows.block_rows
        before = copy.deepcopy(self.__dict__) if checks_late else {}
        if not (checks_late or self._takes_missing):
            rows.check_finite(dtype, type(self).__name__)
        if rows.n_rows and (reset or self._dtype is None):
            self._begin(rows.n_features, dtype)
        if rows.n_rows and not self.n_samples_seen_:
            rows.record_names(self)
        for span, block in rows.blocks(dtype):
            if checks_late:
                try:
                    check_finite(block, span.start, type(self).__name__)
                except InputError:
                    self.__dict__ = before
                    raise
            self._learn(block, output[span])
        return output  # type: ignore[no-any-return]

    def _feed_row(self, x: Any, **context: Any) -> Any:
        """`_feed` for one sample. A plain array skips the checks, which cost more than the step."""
        if type(x) is not np.ndarray:
            x = by_name(x, names_of(self), type(self).__name__)
        if (
            type(x) is np.ndarray
            and self._dtype is not None
            and self._warmup is None
            and x.dtype.kind == self._dtype.kind
            and x.shape == (self.n_features_in_,)
        ):
            if x.dtype != self._dtype or not x.flags.carray:
                x = x.astype(self._dtype, order="C")
            if self._takes_missing or np.isfinite(x).all():
                learn = not self._frozen
                result = self._advance_row(x, learn, **context)
                self.n_samples_seen_ += learn
                return result
        output: Any = self._feed(one_row(x), **context)
        return output[0]

    def _judge(self, X: Any, **context: Any) -> OutputT:
        """Judge the rows of X, and learn nothing."""
        model, rows = self._usable(), self._rows(X)
        dtype = self._admit(rows)
        if not self._takes_missing:
            rows.check_finite(dtype, type(self).__name__)
        output: Any = self._new_output(rows.n_rows, rows.n_features, dtype, **context)
        for span, block in rows.blocks(dtype):
            model._advance(block, output[span], False)
        return output  # type: ignore[no-any-return]

    def _rows(self, X: Any) -> Rows:
        return X if isinstance(X, Rows) else Rows(X, self._least_block_rows)

    def _admit(self, rows: Rows, *, reset: bool = False) -> np.dtype:
        """Check the input's columns and type, changing nothing; return the type to compute in."""
        name = type(self).__name__
        if rows.dtype.kind == "c" and not self._takes_complex:
            raise InputError(f"Complex data not supported by {name}. Use RobustTracker.")
        if reset or self._dtype is None:
            self._check_stream(rows.n_features, rows.dtype)
            return self._working_dtype(rows.dtype)
        if rows.dtype.kind == "c" and self._dtype.kind != "c":
            raise InputError(f"This {name} has learnt real data; got complex. Start a new one.")
        rows.check_columns(self.n_features_in_, getattr(self, "feature_names_in_", None), name)
        return self._dtype

    def _begin(self, n_features: int, dtype: np.dtype) -> None:
        """Reset, and fix the stream's width and type."""
        warmup = np.zeros((self._warmup_rows(n_features), n_features), dtype)
        self.n_features_in_, self.n_samples_seen_ = n_features, 0
        self._dtype, self._warmup, self._state, self._frozen = dtype, warmup, None, False
        if not len(warmup):
            self._end_warmup(warmup)

    def _learn(self, X: Array, output: Any) -> None:
        if self._warmup is not None:
            first = self.n_samples_seen_
            held = min(len(X), len(self._warmup) - first)
            self._warmup[first : first + held] = X[:held]
            self._hold(X[:held], output[:held])
            self.n_samples_seen_ += held
            if first + held == len(self._warmup):
                self._end_warmup(self._warmup)
            X, output = X[held:], output[held:]
        if len(X):
            self._advance(X, output, True)
            self.n_samples_seen_ += len(X)

    def _end_warmup(self, rows: Array) -> None:
        self._state, self._warmup = self._start(rows), None

    def _usable(self) -> Self:
        """This model, or during warm-up a copy that is fitted to the rows held so far."""
        if self._dtype is None:
            raise self._unused_error()
        if self._warmup is None:
            return self
        provisional = self._shallow_copy()
        provisional._end_warmup(self._warmup[: self.n_samples_seen_])
        return provisional

    def _unused_error(self) -> Exception:
        return InputError(f"This {type(self).__name__} has seen no rows yet. Call track() first.")

    def _describe(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if self._dtype is None:
            return self._counters(), {}
        stream = self._counters() | {
            "n_features": self.n_features_in_,
            "columns": names_of(self),
            "dtype": self._dtype.name,
        }
        if self._warmup is not None:
            return stream, {"held_rows": self._warmup[: self.n_samples_seen_]}
        return stream, self._summary()

    def _resume(self, stream: dict[str, Any], summary: dict[str, Any]) -> None:
        if "dtype" in stream:
            n_features, dtype = int(stream["n_features"]), np.dtype(stream["dtype"])
            if self._dtype is not None and n_features != self.n_features_in_:
                raise InputError(f"It has {n_features} features; expected {self.n_features_in_}.")
            if stream["columns"] is not None and len(stream["columns"]) != n_features:
                raise InputError(f"It names {len(stream['columns'])} of {n_features} columns.")
            self._check_shapes(summary, {"n_features": n_features})
            self._check_stream(n_features, dtype)
            self._begin(n_features, self._working_dtype(dtype))
            if "held_rows" in summary:
                self._feed(summary["held_rows"])
            else:
                self._warmup, self.n_samples_seen_ = None, int(stream["n_samples_seen"])
            set_names(self, stream["columns"])
            if "held_rows" not in summary:
                self._rebuild(summary)
        self._frozen = bool(stream["frozen"])
