"""The worst stretches of a stream of scores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from driftspan._types import Array

Episode = dict[str, Any]

# An ordinary row scores about 1. Rows above twice that are one episode if this few lie between.
_OUTLYING, _LONGEST_PAUSE = 2.0, 10
_MOST_EPISODES = 20


def with_block(
    episodes: list[Episode], scores: Array, first_row: int, describe: Callable[[int], Episode]
) -> list[Episode]:
    """The worst episodes so far, and the latest one, in order of time.

    Each has its `start` and `end` rows, and what `describe` says of its peak's place in the block.
    """
    rows = np.flatnonzero(scores > _OUTLYING)
    if not len(rows):
        return episodes
    starts = np.flatnonzero(np.diff(rows, prepend=-np.inf) > _LONGEST_PAUSE + 1)
    peaks, stops = np.maximum.reduceat(scores[rows], starts), [*starts[1:], len(rows)]
    contenders = {0, len(starts) - 1, *np.argsort(-peaks, kind="stable")[: _MOST_EPISODES + 1]}
    episodes = list(episodes)
    for index in sorted(contenders):
        members = rows[starts[index] : stops[index]]
        start, end = first_row + int(members[0]), first_row + int(members[-1])
        episode = describe(int(members[scores[members].argmax()])) | {"start": start}
        if episodes and start - episodes[-1]["end"] <= _LONGEST_PAUSE + 1:
            begun = episodes.pop()
            episode = max(begun, episode, key=lambda each: each["score"]) | {
                "start": begun["start"]
            }
        episodes.append(episode | {"end": end})
    return sorted([*worst(episodes[:-1]), episodes[-1]], key=lambda each: each["start"])


def worst(episodes: list[Episode]) -> list[Episode]:
    """The highest peaks first."""
    return sorted(episodes, key=lambda each: (-each["score"], each["start"]))[:_MOST_EPISODES]
