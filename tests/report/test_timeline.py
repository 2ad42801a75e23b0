import numpy as np
import pytest

from driftspan.report._time_axis import TimeAxis, TimeScale
from driftspan.report._timeline import SpanPeaks, Timeline


def timeline_of(seconds, *series, step=1 << 16):
    timeline, places = Timeline(), np.column_stack([np.arange(len(seconds)), seconds])
    for start in range(0, len(seconds), step):
        timeline.add(places[start : start + step], *(s[start : start + step] for s in series))
    return timeline.points()


def test_a_million_rows_keep_every_peak_at_its_own_row_and_time():
    rng = np.random.default_rng(0)
    values, seconds = rng.normal(size=1_000_000), 1.7e9 + 0.1 * np.arange(1_000_000)
    peaks = np.arange(777, len(values), 1000)
    values[peaks] = rng.choice([-1, 1], len(peaks)) * rng.uniform(10, 1000, len(peaks))
    values[peaks + 1] = np.nan
    points = timeline_of(seconds, values)
    assert len(points) < 13_000
    expected = np.column_stack([peaks, seconds[peaks], values[peaks]])
    np.testing.assert_array_equal(points[np.abs(points[:, 2]) >= 10], expected)


@pytest.mark.parametrize("step", [7, 3001])
def test_how_a_series_is_cut_changes_nothing(step):
    first, second = np.random.default_rng(0).normal(size=(2, 40_000))
    first[5000:6000] = np.nan
    series = np.arange(40_000.0), first, second.round()
    np.testing.assert_array_equal(timeline_of(*series, step=step), timeline_of(*series))


def test_a_pause_breaks_the_line_at_its_own_rows():
    seconds = np.arange(100_000.0)
    seconds[54_321:] += 50_000
    points = timeline_of(seconds, np.sin(seconds), step=5000)
    x, rows, values = TimeAxis(points, TimeScale("number")).spread(points)
    (gap,) = np.flatnonzero(np.isnan(values))
    assert rows[[gap - 1, gap + 1]].tolist() == [54_320, 54_321]
    assert x[[gap - 1, gap + 1]].tolist() == [54_320, 104_321]


@pytest.mark.parametrize(
    ("seconds", "is_used"),
    [
        (np.r_[0:500, 490:990], True),
        (np.r_[0:10, np.nan, 11:1000], True),
        (np.r_[0:500, 0:500], False),
        (np.r_[0:10, 4e9, 11:1000], False),
        (np.zeros(1000), False),
        (np.full(1000, np.nan), False),
    ],
)
def test_times_that_would_scramble_the_chart_give_way_to_rows(seconds, is_used):
    points = timeline_of(seconds, np.ones(1000))
    x, *_ = TimeAxis(points, TimeScale("date")).spread(points)
    assert (x.dtype.kind == "M") == is_used
    assert len(x) == 1000


@pytest.mark.parametrize("step", [1, 37, 1000])
def test_span_peaks_are_those_of_their_rows(step):
    rng = np.random.default_rng(0)
    rows, values = np.sort(rng.choice(5000, 1000, replace=False)), rng.random((1000, 3))
    spans = SpanPeaks(32)
    for start in range(0, 1000, step):
        spans.add(rows[start : start + step], values[start : start + step])
    groups = [rows // 256 == k for k in range(20)]
    np.testing.assert_array_equal(spans.peaks, [values[group].max(axis=0) for group in groups])
    np.testing.assert_array_equal(spans.bounds, [rows[group][[0, -1]] for group in groups])
