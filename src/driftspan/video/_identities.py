"""Which object in one frame is which in the next."""

from dataclasses import dataclass, field

import numpy as np

from driftspan._types import Array

# An object that is hidden for longer is taken for a new one.
_MEMORY_S = 1.0
# An object is sought within this many of its sizes from where it was heading. One that has been
# seen only once has no heading, and gets more room.
_REACH, _FIRST_REACH = 1.0, 2.5
# The cost of a match is its distance in sizes, plus these times its change of log size and the
# seconds for which the object was hidden.
_RESIZING_COST, _ABSENCE_COST = 1.0, 1.0
_VELOCITY_RATE = 0.4


@dataclass
class Identities:
    """Gives objects ids, from 1 up, that last from frame to frame.

    Each object is expected where its velocity takes it, and the closest pairs are matched first.
    Two objects that touch are one, and keep the id of the better match.

    Examples
    --------
    >>> identities = Identities()
    >>> boxes = np.array([[0, 0, 10, 10], [50, 0, 10, 10]])
    >>> identities.assign(boxes, boxes[:, :2] + 5, time_s=0.0)
    [1, 2]
    >>> identities.assign(boxes[::-1] + 1, boxes[::-1, :2] + 6, time_s=0.04)
    [2, 1]
    """

    ids: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    # Places and velocities are x + iy.
    places: Array = field(default_factory=lambda: np.zeros(0, complex))
    velocities: Array = field(default_factory=lambda: np.zeros(0, complex))
    sizes: Array = field(default_factory=lambda: np.zeros(0))
    seen_s: Array = field(default_factory=lambda: np.zeros(0))
    n_sightings: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    n_objects: int = 0

    def assign(self, boxes: Array, centres: Array, time_s: float) -> list[int]:
        """The ids of a frame's objects, given a subtractor's `boxes_` and `centres_`."""
        places, sizes = centres[:, 0] + 1j * centres[:, 1], np.hypot(boxes[:, 2], boxes[:, 3])
        ages_s = time_s - self.seen_s
        ids, velocities = np.zeros(len(boxes), np.int64), np.zeros(len(boxes), complex)
        n_sightings, is_hidden = np.ones(len(boxes), np.int64), ages_s <= _MEMORY_S
        for new, old in self._matches(places, sizes, ages_s):
            ids[new], n_sightings[new] = self.ids[old], self.n_sightings[old] + 1
            velocity = (places[new] - self.places[old]) / max(ages_s[old], 1e-6)
            rate = max(_VELOCITY_RATE, 1 / self.n_sightings[old])
            velocities[new] = self.velocities[old] + rate * (velocity - self.velocities[old])
            is_hidden[old] = False
        for new in np.flatnonzero(ids == 0).tolist():
            ids[new] = self.n_objects = self.n_objects + 1
        self.ids = np.concatenate([ids, self.ids[is_hidden]])
        self.places = np.concatenate([places, self.places[is_hidden]])
        self.velocities = np.concatenate([velocities, self.velocities[is_hidden]])
        self.sizes = np.concatenate([sizes, self.sizes[is_hidden]])
        self.seen_s = np.concatenate([np.full(len(ids), time_s), self.seen_s[is_hidden]])
        self.n_sightings = np.concatenate([n_sightings, self.n_sightings[is_hidden]])
        return list(ids.tolist())

    def _matches(self, places: Array, sizes: Array, ages_s: Array) -> list[tuple[int, int]]:
        """Pairs of a new object and a known one."""
        expected = self.places + self.velocities * ages_s
        distances = np.abs(places[:, None] - expected) / np.maximum(sizes[:, None], self.sizes)
        reach = np.where(self.n_sightings > 1, _REACH, _FIRST_REACH)
        new, old = np.nonzero((distances <= reach) & (ages_s <= _MEMORY_S))
        resizing = np.abs(np.log(sizes[new] / self.sizes[old]))
        costs = distances[new, old] + _RESIZING_COST * resizing + _ABSENCE_COST * ages_s[old]
        order, pairs, taken = np.argsort(costs, kind="stable"), {}, set()
        for i, j in zip(new[order].tolist(), old[order].tolist(), strict=True):
            if i not in pairs and j not in taken:
                pairs[i] = j
                taken.add(j)
        return list(pairs.items())
