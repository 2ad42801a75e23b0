import numpy as np
import pytest

from driftspan.report import Timeline


@pytest.mark.parametrize("step", [1, 37, 1000])
def test_spans_keep_the_extremes_however_the_series_is_cut(step):
    values = np.random.default_rng(0).normal(size=(1000, 2))
    values[5] = np.nan
    timeline = Timeline(32)
    for start in range(0, 1000, step):
        timeline.add(values[start : start + step], start, lambda i, at=start: str(at + i))
    spans = np.split(values, range(32, 1000, 32))
    np.testing.assert_array_equal(timeline.high, [np.nanmax(span, axis=0) for span in spans])
    np.testing.assert_array_equal(timeline.low, [np.nanmin(span, axis=0) for span in spans])
    assert timeline.labels == [str(start) for start in timeline.rows]
