"""The compiled elimination against the textbook formulas for a conditional Gaussian."""

import numpy as np
import pytest

from driftspan.monitor._gaussian import Solve, clear, explain, integrate, padded


@pytest.mark.parametrize("missing", [[], [4], [0, 5, 6, 10]])
def test_hidden_and_suspect_cells_are_integrated_out(missing):
    rng, n, suspects = np.random.default_rng(0), 11, [2, 8]
    mixing = rng.standard_normal((3, n))
    covariance = mixing.T @ mixing + 0.1 * np.eye(n)
    x = rng.multivariate_normal(np.zeros(n), covariance, method="cholesky")
    x[suspects] += [9, -6]
    x[missing] = 0
    precision = padded(np.linalg.inv(covariance))
    diagonal, surprise = np.ones((2, 16), np.float32)
    diagonal[:n] = precision.diagonal()
    solve = Solve(*np.zeros((6, 16), np.float32), np.zeros(n, np.int64), np.zeros_like(precision))
    solve.error[:n], solve.hidden[missing] = x, 1

    n_missing, distance = integrate(precision, diagonal, solve)
    seen = np.setdiff1d(range(n), missing)
    naive = x[seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], x[seen])
    assert distance == pytest.approx(naive, rel=1e-3)

    n_hidden = explain(precision, solve, n_missing, 16.0, surprise)
    clear(solve, n_missing, n_hidden, np.ones(16, np.float32), surprise)
    assert sorted(solve.order[n_missing:n_hidden]) == suspects
    sound, hidden = np.setdiff1d(seen, suspects), missing + suspects
    weights = np.linalg.solve(covariance[np.ix_(sound, sound)], covariance[sound])
    np.testing.assert_allclose(solve.error[hidden], (x[sound] @ weights)[hidden], atol=1e-3)
    variance = (covariance - covariance[:, sound] @ weights).diagonal()
    most = ((x - x[sound] @ weights)[suspects] ** 2 / variance[suspects]) * 1.001
    assert (surprise[suspects] > 100).all()
    assert (surprise[suspects] <= most).all()
