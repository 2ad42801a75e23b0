import numpy as np
import pytest

from driftspan.jobs import _episodes
from driftspan.report._long_run import RowSample


@pytest.mark.parametrize("block", [1, 7, 5000])
def test_neighbouring_rows_are_one_episode_however_they_arrive(block):
    scores, episodes = np.ones(5000), []
    scores[100:4000:50] = np.linspace(3, 4, 78)
    scores[4500:4600:5], scores[4550] = 50, 90
    for first in range(0, len(scores), block):

        def describe(row, first=first):
            return {"row": first + row, "score": scores[first + row]}

        episodes = _episodes.with_block(episodes, scores[first : first + block], first, describe)
    worst = _episodes.worst(episodes)
    assert worst[0] == {"row": 4550, "score": 90, "start": 4500, "end": 4595}
    assert [each["row"] for each in worst[1:]] == list(range(3950, 3000, -50))


def test_long_run_components_cover_the_whole_stream_in_bounded_memory():
    rng, sample = np.random.default_rng(0), RowSample()
    X = 0.01 * rng.standard_normal((30000, 4))
    X[:15000, :3] += rng.standard_normal((15000, 1)) * [1, 100, -1]
    X[15000:, 3] += rng.standard_normal(15000)
    for block in np.split(X, 40):
        sample.add(block[sample.wanted(*block.shape)])
    np.testing.assert_array_equal(sample.rows, X[::16])
    axes, shares = sample.components(2)
    np.testing.assert_allclose(shares, [0.75, 0.25], atol=0.01)
    np.testing.assert_allclose(np.abs(axes), [[0.58, 0.58, 0.58, 0], [0, 0, 0, 1]], atol=0.05)
