"""The guarantees of "Enhanced Online Subspace Estimation via Adaptive Sensing"."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from driftspan.errors import InputError, check_count, check_number


def check_sizes(n_features: int, n_components: int, n_measurements: int) -> None:
    """Refuse sizes unless n_components < n_measurements ≤ n_features."""
    check_count("n_features", n_features)
    if check_count("n_measurements", n_measurements) <= check_count("n_components", n_components):
        raise InputError(
            f"n_measurements={n_measurements} is too few: any subspace of rank {n_components} "
            f"fits them. Take at least {n_components + 1}."
        )
    if n_measurements > n_features:
        raise InputError(
            f"n_measurements={n_measurements} is more than n_features={n_features}. "
            "Take fewer, or give whole rows to a tracker."
        )


def improvement_bound(
    n_features: int, n_components: int, n_measurements: int, similarity: ArrayLike
) -> Any:
    """Lemma 1: the least expected factor by which an adaptive step raises the similarity.

    1 + η·(m − d)/n·(1 − ζ)/d with η = 1 − (m + 1)/n, for a determinant similarity ζ, which may
    be an array. It assumes no noise, and uncorrelated coefficients of equal variance.
    """
    rate, current = _rate(n_features, n_components, n_measurements), np.asarray(similarity, float)
    if not np.all((current >= 0) & (current <= 1)):
        raise InputError(f"similarity must lie in [0, 1]; got {similarity!r}.")
    return 1 + rate * (1 - current) / n_components


def sample_bound(
    n_features: int,
    n_components: int,
    n_measurements: int,
    similarity: float = 0.99,
    *,
    failure_probability: float = 0.1,
) -> int:
    """Theorem 1: a number of samples after which the adaptive design has reached a similarity.

    It holds from a random start, except with `failure_probability`, which is the paper's 2ρ.
    The paper's constant C, "approximately 1", is taken as 1.
    """
    rate, rank = _rate(n_features, n_components, n_measurements), n_components
    shortfall = 1 - check_number("similarity", similarity, 0, 1)
    rho = check_number("failure_probability", failure_probability, 0, 1) / 2
    tau_log_n = math.log(n_features) + math.log(1 - rho / 2) / rank + math.log(math.e / rank)
    approach = (2 * rank**2 / (rho * rate) + 1) * tau_log_n
    return math.ceil(approach + 2 * rank / rate * math.log(1 / (2 * rho * shortfall)))


def _rate(n_features: int, n_components: int, n_measurements: int) -> float:
    """η·(m − d)/n."""
    check_sizes(n_features, n_components, n_measurements)
    if n_measurements + 1 >= n_features:
        raise InputError(
            f"The bounds need n_measurements below n_features - 1 = {n_features - 1}; "
            f"got {n_measurements}."
        )
    return (1 - (n_measurements + 1) / n_features) * (n_measurements - n_components) / n_features
