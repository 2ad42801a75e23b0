import numpy as np
import pytest

from driftspan.report._close_ups import CloseUps


def followed(seen, start, end, block_rows):
    """The event is known from 20 rows after its start, and grows until its end."""
    close_ups, places = CloseUps(["a", "b"]), np.arange(len(seen))[:, None] * [1.0, 60.0]
    for first in range(0, len(seen), block_rows):
        rows = slice(first, first + block_rows)
        last = min(rows.stop, len(seen)) - 1
        event = {"start": start, "end": min(end, last), "sensors": [{"name": "b"}]}
        close_ups.add(places[rows], seen[rows], -seen[rows], [event] * (last >= start + 20))
    return close_ups.points(event)["b"]


@pytest.mark.parametrize("block_rows", [7, 5000])
def test_a_close_up_holds_the_rows_around_its_event(block_rows):
    seen, rows = np.arange(10_000.0).reshape(-1, 2), np.arange(2940, 3161)
    expected = np.column_stack([rows, 60 * rows, seen[rows, 1], -seen[rows, 1]])
    np.testing.assert_array_equal(followed(seen, 3000, 3100, block_rows), expected)


@pytest.mark.parametrize("block_rows", [300, 100_000])
def test_a_long_event_keeps_its_start_its_end_and_its_peak(block_rows):
    seen = np.random.default_rng(0).normal(size=(100_000, 2))
    seen[33_333, 1] = 50
    points = followed(seen, 3000, 90_000, block_rows)
    assert len(points) < 2000
    assert points[[0, -1], 0].tolist() == [2940, 90_060]
    assert points[points[:, 2].argmax()].tolist() == [33_333, 60 * 33_333, 50, -50]
