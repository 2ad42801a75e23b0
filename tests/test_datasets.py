import numpy as np
import pytest

import driftspan as ds
from driftspan.datasets import make_scenario, make_stream
from driftspan.metrics import subspace_error


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_the_truth_describes_the_stream(dtype):
    stream = make_scenario("all", offset=2, dtype=dtype)
    seen = ~np.isnan(stream.X)
    assert stream.X.dtype == dtype
    assert seen.mean() == pytest.approx(0.7, abs=0.01)
    assert stream.outlier_rows.mean() == pytest.approx(0.2, abs=0.03)
    assert np.mean(stream.outliers[~stream.outlier_rows] != 0) == pytest.approx(0.05, abs=0.005)
    assert np.std(stream.clean - stream.low_rank) == pytest.approx(0.02, rel=0.01)
    np.testing.assert_allclose(stream.X[seen], (stream.clean + stream.outliers)[seen], rtol=1e-6)
    signal, basis = stream.low_rank[900] - stream.mean, stream.basis_at(900)
    np.testing.assert_allclose(signal @ basis.conj().T @ basis, signal, atol=1e-12)
    assert subspace_error(stream.basis_at(699), stream.basis_at(700)) > 1.3
    step = subspace_error(stream.basis_at(700), stream.basis_at(701))
    assert step == pytest.approx(0.005 * np.sqrt(2), rel=0.15)


def test_seeds_repeat():
    np.testing.assert_array_equal(make_stream(20).X, make_stream(20).X)
    assert not np.array_equal(make_stream(20).X, make_stream(20, random_state=1).X)


@pytest.mark.parametrize("options", [{"rank": 101}, {"missing": 2}, {"dtype": int}])
def test_bad_options_are_named(options):
    with pytest.raises(ds.InputError, match=next(iter(options))):
        make_stream(**options)
