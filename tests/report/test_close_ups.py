import numpy as np
import pytest

from driftspan.report._close_ups import CloseUps


@pytest.mark.parametrize("block_rows", [7, 5000])
def test_a_close_up_holds_the_rows_around_its_event(block_rows):
    seen = np.arange(10_000.0).reshape(-1, 2)
    event = {"start": 3000, "end": 3100, "severity": 1.0, "sensors": [{"name": "b"}]}
    close_ups = CloseUps(["a", "b"])
    for start in range(0, len(seen), block_rows):
        block = seen[start : start + block_rows]
        close_ups.add(block, -block, start, [event] if start <= 3110 < start + block_rows else [])
    (found,) = close_ups.finished([])
    assert found["first_row"] == 2940
    np.testing.assert_array_equal(found["seen"], seen[2940:3161, 1:])
    np.testing.assert_array_equal(found["expected"], -seen[2940:3161, 1:])
