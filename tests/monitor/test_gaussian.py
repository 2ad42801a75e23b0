"""The running Gaussian, against textbook formulas."""

import numpy as np

from driftspan.kernels.jit import nonallocating
from driftspan.monitor._gaussian import (
    expect,
    judge,
    learn,
    measure,
    new_fit,
    new_gaussian,
    note_steps,
    refresh,
)
from tests.monitor.plant import plant, with_gaps


@nonallocating
def step(model, fit, x, expected):
    n_hidden = judge(model, x, fit)
    distance = measure(model, fit)[0]
    expect(model, fit, n_hidden, expected)
    note_steps(model, x)
    learn(model, x, fit, n_hidden, 1.0, np.inf)
    refresh(model, 1.0, fit)
    return distance


def learnt(X):
    model = new_gaussian(X.shape[1])
    for row in X:
        step(model, new_fit(model), row, np.empty(len(row)))
    return model


def test_complete_rows_give_the_sample_moments():
    X = plant(500, 6)
    model = learnt(X)
    # The first row only sets the origin.
    np.testing.assert_allclose(model.mean, X[1:].mean(axis=0), atol=1e-10)
    np.testing.assert_allclose(model.scatter / 499, np.cov(X[1:].T, bias=True), atol=1e-10)


def test_missing_cells_are_integrated_out():
    X = plant(500, 6)
    model, x = learnt(X[:-1]), X[-1].copy()
    covariance = model.scatter / model.weight + np.diag(model.ridge / model.gain**2)
    mean, seen, hidden = model.mean.copy(), [0, 2, 5], [1, 3, 4]
    x[hidden], expected = np.nan, np.empty(6)
    solved = np.linalg.solve(covariance[np.ix_(seen, seen)], (x - mean)[seen])
    distance = step(model, new_fit(model), x, expected)
    np.testing.assert_allclose(distance, (x - mean)[seen] @ solved)
    np.testing.assert_allclose(expected[hidden], (mean + covariance[:, seen] @ solved)[hidden])


def test_gaps_do_not_bias_the_covariance():
    X = np.random.default_rng(0).standard_normal((4000, 4)) @ np.triu(np.ones((4, 4)))
    model = learnt(with_gaps(X, 0.4))
    np.testing.assert_allclose(model.scatter / model.weight, np.cov(X.T), atol=0.2)
