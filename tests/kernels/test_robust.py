import numpy as np
import pytest

from driftspan._matrices import gaussian
from driftspan.kernels.robust import new_regression, regress


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(("n_cells", "share"), [(200, 0.02), (200, 0.3), (12, 0.1)])
@pytest.mark.parametrize("noise", [1.0, 1e-3], ids=["known", "floor"])
def test_the_fit_is_ridge_regression_on_the_good_cells(dtype, n_cells, share, noise):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    design = gaussian(rng, (2, n_cells), dtype)
    inverse = np.linalg.inv(np.linalg.cholesky(design.conj() @ design.T + 1e-3 * np.eye(2)))
    basis, prior = inverse.conj() @ design, 1e-3 * inverse @ inverse.conj().T
    fit = new_regression(basis, prior)
    fit.values[:] = [30, -20] @ design + np.clip(rng.standard_normal(n_cells), -1.5, 1.5)
    good = np.arange(n_cells) > share * n_cells
    fit.values[~good] += 200 * rng.choice([-1, 1], np.sum(~good))
    fit.values[0] = np.nan
    fit.dropped[:n_cells] = np.isnan(fit.values)

    _, n_kept, squares = regress(basis, prior, noise, fit)
    np.testing.assert_array_equal(fit.dropped[:n_cells], ~good)
    kept = basis[:, good]
    expected = np.linalg.solve(kept.conj() @ kept.T + prior, kept.conj() @ fit.values[good])
    np.testing.assert_allclose(fit.coefficients, expected, atol=0.1)
    assert n_kept == good.sum()
    assert squares == pytest.approx(np.sum(np.abs(fit.values - fit.fitted)[good] ** 2))
