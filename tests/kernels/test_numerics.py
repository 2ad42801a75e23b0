import numpy as np
import pytest

from driftspan._matrices import gaussian
from driftspan.kernels import linalg, wide
from driftspan.kernels.robust import new_regression, regress
from driftspan.kernels.running import step_quantile

real_and_complex = pytest.mark.parametrize("dtype", [np.dtype(float), np.dtype(complex)])


@real_and_complex
@pytest.mark.parametrize("rank", [1, 3, 4, 9])
def test_small_algebra_equals_numpy(rank, dtype):
    rng = np.random.default_rng(rank)
    basis, vector = gaussian(rng, (rank, 37), dtype), gaussian(rng, (37,), dtype)
    short, long, gram = np.empty(rank, dtype), np.empty(37, dtype), np.empty((rank, rank), dtype)
    wide.weighted_gram(basis, np.ones(37), gram, long)
    np.testing.assert_allclose(gram, basis.conj() @ basis.T, atol=1e-12)

    spectrum, vectors = gram.copy(), np.eye(rank, dtype=dtype)
    linalg.diagonalize(spectrum, vectors, 1e-28)
    np.testing.assert_allclose(gram @ vectors, vectors * spectrum.diagonal(), atol=1e-11)

    wide.project(basis, vector, short)
    assert linalg.cholesky(gram)
    linalg.cholesky_solve(gram, short)
    wide.combine(short, basis, long)
    np.testing.assert_allclose(long, basis.T @ np.linalg.lstsq(basis.T, vector)[0], atol=1e-12)


def test_a_singular_system_gives_zero_for_the_lost_direction():
    matrix, vector = np.ones((2, 2)), np.array([3.0, 3.0])
    assert not linalg.cholesky(matrix)
    linalg.cholesky_solve(matrix, vector)
    np.testing.assert_allclose(vector, [3, 0], atol=1e-100)


@real_and_complex
@pytest.mark.parametrize("share", [0, 0.05, 0.3])
def test_regress_matches_a_fit_to_the_good_cells(share, dtype):
    rng, matches = np.random.default_rng(0), 0
    basis = np.ascontiguousarray(np.linalg.qr(gaussian(rng, (120, 4), dtype))[0].T)
    prior = np.zeros((4, 4), dtype)
    for _ in range(100):
        values = 200 * gaussian(rng, (4,), dtype) @ basis + gaussian(rng, (120,), dtype)
        bad, missing = rng.random(120) < share, rng.random(120) < 0.1
        values[bad] += rng.choice([-1, 1], bad.sum()) * 10 ** rng.uniform(1.3, 3, bad.sum())
        values[missing] = np.nan
        fit, good = new_regression(basis, prior), ~bad & ~missing
        fit.values[:], fit.dropped[:120] = values, missing
        regress(basis, prior, 1.0, fit)
        # Within half of the coefficients' own standard error, which is 1.
        matches += (
            np.abs(fit.coefficients - np.linalg.lstsq(basis.T[good], values[good])[0]).max() < 0.5
        )
    assert matches >= (85 if share > 0.1 else 97)


def test_running_quantile():
    estimate = 0.0
    for value in np.random.default_rng(0).random(5000):
        estimate = step_quantile(estimate, value, 0.8, 0.005)
    assert estimate == pytest.approx(0.8, abs=0.05)
