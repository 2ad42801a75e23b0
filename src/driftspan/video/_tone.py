"""How the values of 16-bit frames become the grey levels that the model works in."""

from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.state import snapshot_part

# A deep picture is scaled so that its noise is this many levels, within limits on its range.
_NOISE_LEVELS, _LEAST_RANGE, _MOST_RANGE = 1.5, 160.0, 2000.0
# Room below a thermal picture's coldest part, for colder objects and for drift.
_FOOTROOM = 96.0
_MOST_EXCESS_GAIN = 4.0
_SAMPLED_ROWS, _CHECKED_ROWS = 128, 16


@snapshot_part
class Tone(NamedTuple):
    """A level is `gain` × (value − `black`), and lies between 0 and `white`."""

    black: float = 0.0
    gain: float = 1.0
    white: float = 255.0

    @property
    def is_thermal(self) -> bool:
        """Whether the picture shows heat, which casts no shadows and lights nothing up."""
        return self.black != 0


def is_unsuitable(tone: Tone, pixels: Array) -> bool:
    """Whether a tone hides what is in this frame, as one from a blank or fading frame does."""
    if pixels.dtype == np.uint8:
        return False
    sample = _sample(pixels, _CHECKED_ROWS)
    level = tone.gain * (float(np.median(sample)) - tone.black)
    # A tone suits either the picture's noise or its range; an object changes neither median.
    excess = min(tone.gain * _noise(sample) / _NOISE_LEVELS, level / _LEAST_RANGE)
    return level < 0 or excess > _MOST_EXCESS_GAIN


def choose_tone(pixels: Array) -> Tone:
    """The tone for frames like this one, of shape (height, width, n_channels)."""
    if pixels.dtype == np.uint8:
        return Tone()
    sample = _sample(pixels, _SAMPLED_ROWS)
    low, high = np.percentile(sample, [1, 99]).tolist()
    noise = _noise(sample)
    # Light has a true zero. A thermal picture is a narrow range on a large offset.
    has_offset = low > high / 2
    span = max(high - low * has_offset, 1.0)
    gain = min(max(_NOISE_LEVELS / noise, _LEAST_RANGE / span), _MOST_RANGE / span, _NOISE_LEVELS)
    black = low - _FOOTROOM / gain if has_offset else 0.0
    return Tone(black, gain, min(gain * (65535 - black), 65535.0))


def _sample(pixels: Array, n_rows: int) -> Array:
    return pixels[:: max(1, len(pixels) // n_rows)].astype(np.float32)


def _noise(sample: Array) -> float:
    # Second differences leave mostly noise, enlarged by √6; its median size is 0.675 deviations.
    rough = np.abs(np.diff(sample, 2, axis=1))
    return max(float(np.median(rough)) / (0.675 * 6**0.5) if rough.size else 0.0, 1.0)
