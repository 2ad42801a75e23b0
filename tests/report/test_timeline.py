import numpy as np
import pytest

from driftspan.report import Timeline


@pytest.mark.parametrize("step", [1, 37, 1000])
def test_spans_keep_the_extremes_however_the_series_is_cut(step):
    values = np.random.default_rng(0).normal(size=(1000, 2))
    values[5] = np.nan
    store = {}
    for start in range(0, 1000, step):
        Timeline(store, 32).add(values[start : start + step], lambda i, at=start: str(at + i))
    timeline = Timeline(store)
    spans = np.split(values, range(32, 1000, 32))
    np.testing.assert_array_equal(timeline.high, [np.nanmax(span, axis=0) for span in spans])
    np.testing.assert_array_equal(timeline.low, [np.nanmin(span, axis=0) for span in spans])
    assert store["labels"] == [str(start) for start in timeline.starts]
