"""Lines of short decimals, as loggers write them, straight into an array.

A whole number of up to 15 digits is exact, and so is its power of ten. Their quotient is therefore
the nearest float to the decimal, as from any other parser.
"""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating

_MOST_DIGITS = 15
_POWERS = np.array([[sign * float(10**k) for k in range(_MOST_DIGITS + 1)] for sign in (1, -1)])
_MINUS, _ZERO, _NINE, _LINE_FEED = map(ord, "-09\n")
# A label with one of these may be quoted, a remark, damage or a byte-order mark.
_IS_ODD = np.isin(np.arange(256), list(b'"#\0\x1a\xef'))


def parse_decimals(
    data: bytes, n_lines: int, places: Array, separator: str, mark: str
) -> tuple[Array, list[bytes]] | None:
    """Return the sensors' values, and the lines of each other column; None if any line is odd.

    `places` has each column's place among the sensors, or -1 less its place among the others.
    """
    n_sensors = int(places.max()) + 1
    values = np.empty((n_lines, n_sensors))
    texts = np.empty((len(places) - n_sensors, len(data)), np.uint8)
    ends, characters = np.zeros(len(texts), np.int64), np.frombuffer(data, np.uint8)
    if not _parse(characters, ord(separator), ord(mark), places, values, texts, ends):
        return None
    return values, [text[:end].tobytes() for text, end in zip(texts, ends, strict=True)]


@nonallocating
def _digits(data: Array, at: np.uint64, whole: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Append the digits from `at` on to a whole number. Return where they end, and that number."""
    while _ZERO <= data[at] <= _NINE:
        whole = np.uint64(10) * whole + np.uint64(data[at] - _ZERO)
        at += np.uint64(1)
    return at, whole


@nonallocating
def _parse(
    data: Array, separator: int, mark: int, places: Array, values: Array, texts: Array, ends: Array
) -> bool:
    """`data` ends in a line feed, which stops every loop."""
    one, at = np.uint64(1), np.uint64(0)  # An unsigned index is not checked for being negative.
    for row in range(len(values)):
        has_number = False
        for column in range(len(places)):
            place = places[column]
            if place < 0:
                end = ends[-1 - place]
                while data[at] != separator and data[at] != _LINE_FEED:
                    if _IS_ODD[data[at]]:
                        return False
                    texts[-1 - place, end] = data[at]
                    end, at = end + 1, at + one
                texts[-1 - place, end], ends[-1 - place] = _LINE_FEED, end + 1
            else:
                is_negative = np.uint64(data[at] == _MINUS)
                first = at + is_negative
                point, whole = _digits(data, first, np.uint64(0))
                has_mark = np.uint64(data[point] == mark)
                at, whole = _digits(data, point + has_mark, whole)
                n_digits, n_decimals = at - first - has_mark, at - point - has_mark
                is_bare = (has_mark and not n_decimals) or (is_negative and not n_digits)
                if is_bare or n_digits > _MOST_DIGITS:
                    return False
                has_number |= bool(n_digits)
                number = np.int64(whole) / _POWERS[is_negative, n_decimals]
                values[row, place] = number if n_digits else np.nan
            if data[at] != (separator if column < len(places) - 1 else _LINE_FEED):
                return False
            at += one
        if not has_number:
            return False
    return True
