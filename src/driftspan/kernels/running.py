"""Statistics that follow a stream in constant memory."""

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating


@nonallocating
def step_quantile(estimate: float, value: float, quantile: float, step: float) -> float:
    """Move a running quantile towards a new value by at most `step`.

    For a positive quantity of unknown size, pass a fraction of `estimate` as the step.
    """
    return estimate + step * (quantile - (value <= estimate))


@nonallocating
def update_covariance(covariance: Array, vector: Array, keep: float, weight: float) -> None:
    """covariance = keep · covariance + weight · vector vectorᴴ."""
    for row in range(len(covariance)):
        scaled = weight * vector[row]
        for column in range(len(covariance)):
            covariance[row, column] = keep * covariance[row, column] + scaled * np.conj(
                vector[column]
            )
