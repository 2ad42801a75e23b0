"""How far a file has been consumed, and the proof that a later input begins in the same way."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from driftspan._types import Array

Identity = Callable[[Any], Sequence[bytes | Array]]
Read = Callable[[], Iterator[Any]]


class Bookmark:
    """A running hash of the samples consumed, in the lanes that `identity` gives for a block."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._lanes: list[Any] = []

    def add(self, block: Any) -> None:
        lanes = self._identity(block)
        self._lanes = self._lanes or [hashlib.sha256() for _ in lanes]
        for digest, lane in zip(self._lanes, lanes, strict=True):
            digest.update(lane if isinstance(lane, bytes) else np.ascontiguousarray(lane))

    def saved(self, finished: bool) -> dict[str, Any]:
        return {"digest": [lane.hexdigest() for lane in self._lanes]}

    def skip(self, saved: dict[str, Any], position: int, read: Read) -> Iterable[Any] | None:
        """Return the rest of the input, if it begins with the `position` samples of `saved`."""
        self._lanes, blocks = [], read()
        for block in blocks:
            self.add(block[:position])
            if len(block) >= position:
                if self.saved(False)["digest"] == saved["digest"]:
                    return chain([block[position:]], blocks)
                break
            position -= len(block)
        self._lanes = []
        return None

    def consumed(self, position: int, read: Read) -> Iterator[Any]:
        """Yield the samples that `skip` has passed over."""
        for block in read():
            yield block[:position]
            if (position := position - len(block)) <= 0:
                return
