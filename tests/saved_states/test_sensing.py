"""The active sensors that 0.1.0 saved carry on."""

import numpy as np
import pytest

import driftspan as ds
from tests.contract.subjects import sense
from tests.saved_states.released import released


@pytest.mark.parametrize("design", ["sweep", "adaptive"])
def test_a_sensor_carries_on(design):
    sensor, rest, expected = released(design)
    assert sensor.get_params() == ds.ActiveSensor(8, 2, 4, design).get_params()
    assert sensor.n_samples_seen_ == 300
    estimates = sense(sensor, rest)
    np.testing.assert_allclose(estimates[0], expected[0], atol=0.05)
    assert np.abs(estimates - rest).mean() < 1.5 * np.abs(expected - rest).mean()
