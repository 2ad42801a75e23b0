"""Bursts joined into transmissions, and transmissions into distinct sources."""

from dataclasses import dataclass, field, replace

import numpy as np

from driftspan._types import Array
from driftspan.doa._bursts import likeness
from driftspan.doa._sources import PATH_POINTS, turn_deg

# A transmission goes on over a pause as long as itself, within these numbers of frames.
_LEAST_PAUSE, _MOST_PAUSE = 64, 1024
_CONTINUES = 0.8  # The squared cosine between a transmission's signatures from block to block.
_LEAST_SEPARATION = 0.03  # The squared sine between the signatures of two sources: about 6°.
_BLUR_FRAMES, _STEADY_DUTY = 3, 0.9
_TONE_FRAMES, _TONE_BINS = 32, 64  # How far apart two tones of one signal may end, and lie.
MOST_SOURCES = 256


@dataclass(eq=False)
class Emission:
    """A burst, a transmission, or all of one source's. Times are in samples, and frequencies in
    cycles per sample from the carrier."""

    id: int
    start: float
    end: float
    low: float
    middle: float
    high: float
    energy: float  # Over the noise's density.
    duration: float  # Without the pauses.
    fit: float
    signature: Array  # The latest whitened response, of unit length, and the energy behind it.
    signature_energy: float
    path: Array  # POINT records.
    source: int = 0

    def absorb(self, later: "Emission", *, widen: bool) -> None:
        """Take in what followed. The band becomes the mean of both, or with `widen` their hull."""
        share = later.energy / (self.energy + later.energy)
        self.middle += share * (later.middle - self.middle)
        self.fit += share * (later.fit - self.fit)
        if widen:
            self.low, self.high = min(self.low, later.low), max(self.high, later.high)
        else:
            self.low += share * (later.low - self.low)
            self.high += share * (later.high - self.high)
        self.start, self.end = min(self.start, later.start), max(self.end, later.end)
        self.energy, self.duration = self.energy + later.energy, self.duration + later.duration
        if later.signature_energy > self.signature_energy / 4:  # A last scrap is too noisy.
            self.signature, self.signature_energy = later.signature, later.signature_energy
        else:
            self.signature_energy /= 2
        self.path = np.concatenate([self.path, later.path])
        while len(self.path) > PATH_POINTS:
            self.path = _thinned(self.path)

    def overlaps(self, other: "Emission") -> bool:
        return self.low <= other.high and other.low <= self.high


POINT = np.dtype(
    [(name, float) for name in ("time", "energy", "angle_deg", "elevation_deg", "echo_deg")]
)


def _thinned(path: Array) -> Array:
    """The path with its two closest points merged; the weightier gives the elevation and echo."""
    k = int(np.diff(path["time"]).argmin())
    first, second = path[k], path[k + 1]
    share = second["energy"] / (first["energy"] + second["energy"])
    merged = (second if share > 0.5 else first).copy()
    merged["time"] = first["time"] + share * (second["time"] - first["time"])
    merged["angle_deg"] = first["angle_deg"] + share * turn_deg(
        second["angle_deg"] - first["angle_deg"]
    )
    merged["energy"] = first["energy"] + second["energy"]
    return np.concatenate([path[:k], merged[None], path[k + 2 :]])


@dataclass(eq=False)
class Register:
    """The open transmissions, and the sources of those that have ended."""

    ongoing: list[Emission] = field(default_factory=list)
    sources: list[Emission] = field(default_factory=list)
    n_transmissions: int = 0
    n_sources: int = 0

    def add(self, bursts: list[Emission], hop: int) -> None:
        """Take in a block's bursts in order of time. Those with one id were resolved together."""
        claimed: dict[int, list[tuple[Emission, float]]] = {}
        for burst in bursts:
            rivals = claimed.setdefault(burst.id, [])
            candidates = [
                each
                for each in self.ongoing
                if each.overlaps(burst)
                and burst.start <= _deadline(each, hop)
                and not any(each is rival and burst.start < end for rival, end in rivals)
                and likeness(each.signature, burst.signature) > _CONTINUES - _noise(each, burst)
            ]
            if candidates:
                best = max(candidates, key=lambda each: likeness(each.signature, burst.signature))
                best.absorb(burst, widen=False)
            else:
                self.n_transmissions += 1
                burst.id, best = self.n_transmissions, burst
                self.ongoing.append(burst)
            rivals.append((best, burst.end))

    def close(self, now: float, hop: int) -> list[Emission]:
        """Remove the transmissions that can no longer go on, and give each to its source."""
        ended = [each for each in self.ongoing if _deadline(each, hop) < now]
        for transmission in sorted(ended, key=lambda each: each.start):
            self.ongoing.remove(transmission)
            transmission.source = self._source_of(transmission, hop)
        return ended

    def _source_of(self, transmission: Emission, hop: int) -> int:
        """One direction is one source, unless it sends different things on two channels at once."""
        best, least = None, np.inf
        for source in self.sources:
            misfit = 1 - likeness(source.signature, transmission.signature)
            in_turn = _take_turns(source, transmission, hop)
            is_free = (
                in_turn or source.overlaps(transmission) or _are_tones(source, transmission, hop)
            )
            if is_free and misfit < min(least, _LEAST_SEPARATION + _noise(source, transmission)):
                best, least = source, misfit
        if best is not None:
            best.absorb(transmission, widen=True)
            return best.id
        if len(self.sources) == MOST_SOURCES:
            self.sources.remove(min(self.sources, key=lambda source: source.energy))
        self.n_sources += 1
        self.sources.append(replace(transmission, id=self.n_sources))
        return self.n_sources


def _take_turns(source: Emission, transmission: Emission, hop: int) -> bool:
    """Whether one follows the other, or their pauses leave room for that, as in hopping."""
    span = max(source.end, transmission.end) - min(source.start, transmission.start)
    shares = source.duration / span, transmission.duration / span
    is_later = source.end <= transmission.start + _BLUR_FRAMES * hop
    return is_later or (max(shares) < _STEADY_DUTY and sum(shares) < 1 / _STEADY_DUTY)


def _are_tones(source: Emission, transmission: Emission, hop: int) -> bool:
    """Whether they end together and are about as strong, as the tones of frequency keying do."""
    ratio = (source.energy / source.duration) / (transmission.energy / transmission.duration)
    is_near = abs(source.middle - transmission.middle) * 2 * hop < _TONE_BINS
    return is_near and abs(source.end - transmission.end) < _TONE_FRAMES * hop and 1 / 3 < ratio < 3


def _deadline(transmission: Emission, hop: int) -> float:
    pause = min(max(transmission.end - transmission.start, _LEAST_PAUSE * hop), _MOST_PAUSE * hop)
    return transmission.end + pause


def _noise(one: Emission, other: Emission) -> float:
    """The most by which noise makes two signatures of one source unlike."""
    return 4 * len(one.signature) * (1 / one.signature_energy + 1 / other.signature_energy)
