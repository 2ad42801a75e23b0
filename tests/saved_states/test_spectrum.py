"""The fusion centres that 0.1.0 saved keep their receivers' gains, and carry on."""

import numpy as np
import pytest

import driftspan as ds
from tests.contract.subjects import SITE
from tests.saved_states.released import released


@pytest.mark.parametrize("name", ["FusionCenter", "frozen_FusionCenter"])
def test_a_fusion_centre_carries_on(name):
    center, rest, expected = released(name)
    assert repr(center) == repr(ds.spectrum.FusionCenter(SITE.distances_m, 20, 4))
    assert (center.n_samples_seen_, center.frozen) == (100, name.startswith("frozen"))
    honest = np.where(SITE.forged, np.nan, SITE.reports_db + 40 * np.log10(SITE.distances_m))
    shadowing = np.nanmean(honest, axis=0) - np.nanmean(honest)
    assert np.ptp(center.shadowing_db_ - shadowing) < 0.3
    assert np.median(center.trust_) > 0.85

    # A lie this small stands out only against the gains that were learnt.
    forged, liar = SITE.forged[100:].copy(), np.argmin(SITE.forged[100])
    rest[0, liar] += 4
    forged[0, liar] = True
    result = center.track(rest)
    np.testing.assert_array_equal(result.forged, forged)
    np.testing.assert_allclose(
        result.power_db, expected, atol=result.power_uncertainty_db.max() + 0.3
    )
