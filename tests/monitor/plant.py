"""A simulated plant: a few causes behind many sensors."""

import numpy as np

NOISE = 0.05


def plant(n_rows=3000, n_sensors=10, rank=2, seed=0):
    rng = np.random.default_rng(seed)
    causes = rng.standard_normal((n_rows, rank)) @ rng.standard_normal((rank, n_sensors))
    return causes + NOISE * rng.standard_normal((n_rows, n_sensors))


def with_gaps(X, share=0.2, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def eventful(n_sensors=10):
    """Gaps, a spike, an infinity, a fault, a stuck sensor and a change that gets accepted."""
    X = plant(900, n_sensors)
    X[150:, 0] += 3
    X[420:470, 2] -= 2
    X[450:560, 5] = X[450, 5]
    X = with_gaps(X, 0.05)
    X[600, 3], X[640, 4] = 50, np.inf
    return X


def overlapping(events, start, stop):
    """The events that touch these rows, the most severe first."""
    found = [event for event in events if event.start < stop and event.end >= start]
    return sorted(found, key=lambda event: -event.severity)
