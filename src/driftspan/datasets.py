"""Seeded streams whose truth is known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from driftspan._matrices import double, gaussian, polar, random_basis
from driftspan._types import Array
from driftspan.errors import InputError, check_choice, check_count, check_number

__all__ = ["SCENARIOS", "Stream", "make_scenario", "make_stream"]

SCENARIOS: dict[str, dict[str, Any]] = {
    "clean": {},
    "whole": {"outlier_rows": 0.3},
    "cells": {"outlier_cells": 0.1},
    "missing": {"missing": 0.5},
    "drift": {"drift": 0.005},
    "jump": {"jump_at": 700},
    "all": {
        "outlier_rows": 0.2,
        "outlier_cells": 0.05,
        "missing": 0.3,
        "drift": 0.005,
        "jump_at": 700,
    },
}


@dataclass(frozen=True)
class Stream:
    """A stream and its truth. The per-cell arrays have shape (n_samples, n_features).

    Attributes
    ----------
    X : what a tracker sees: `clean + outliers`, with NaN in the gaps.
    clean : `low_rank` plus noise.
    low_rank : the mean plus the signal.
    outliers : the planted errors, and 0 elsewhere.
    outlier_rows : (n_samples,), True where the whole row was corrupted.
    mean : (n_features,)
    """

    X: Array
    clean: Array
    low_rank: Array
    outliers: Array
    outlier_rows: Array
    mean: Array
    _bases: list[Array]

    def basis_at(self, row: int) -> Array:
        """The true basis at a row, (rank, n_features); -1 is the last row."""
        return self._bases[row]


def make_stream(
    n_samples: int = 1500,
    n_features: int = 100,
    rank: int = 4,
    *,
    noise: float = 0.02,
    outlier_rows: float = 0.0,
    outlier_row_density: float = 1.0,
    outlier_cells: float = 0.0,
    missing: float = 0.0,
    drift: float = 0.0,
    jump_at: int | None = None,
    offset: float = 0.0,
    dtype: DTypeLike = np.float64,
    random_state: int | None = 0,
) -> Stream:
    """Standard normal coefficients on a random orthonormal basis, plus the chosen troubles.

    Parameters
    ----------
    noise : the deviation of the Gaussian noise on each cell.
    outlier_rows : the share of rows that get N(0, 1) added.
    outlier_row_density : the share of such a row's cells that get it.
    outlier_cells : the share of cells that get N(0, 4) added.
    missing : the share of cells that are NaN.
    drift : the length of the random step that each basis vector takes at each row.
    jump_at : the first row of a new, independent subspace.
    offset : the deviation of each feature's constant mean.
    dtype : float32, float64, complex64 or complex128.
    """
    shape = check_count("n_samples", n_samples), check_count("n_features", n_features)
    if check_count("rank", rank) > n_features:
        raise InputError(f"The rank, {rank}, is above the number of features, {n_features}.")
    rng, kind = np.random.default_rng(random_state), np.dtype(dtype)
    check_choice("dtype", kind.name, ("float32", "float64", "complex64", "complex128"))

    def draw(name: str, share: float, size: tuple[int, ...]) -> Array:
        if check_number(name, share, 0, 1, "[]") in (0, 1):
            return np.full(size, bool(share))
        return rng.random(size) < share

    coefficients = gaussian(rng, (n_samples, rank), kind)
    mean = offset * gaussian(rng, (n_features,), kind)
    bases = [random_basis(rng, rank, n_features, double(kind))]
    for row in range(1, n_samples):
        basis = bases[-1]
        if row == jump_at:
            basis = random_basis(rng, rank, n_features, double(kind))
        elif drift:
            basis = polar(basis + drift / np.sqrt(n_features) * gaussian(rng, basis.shape, kind))
        bases.append(basis)
    low_rank = mean + np.array([w @ basis for w, basis in zip(coefficients, bases, strict=True)])
    clean = low_rank + noise * gaussian(rng, shape, kind)

    outliers = np.zeros_like(clean)
    bad_rows = draw("outlier_rows", outlier_rows, shape[:1])
    in_bad_rows = bad_rows[:, None] & draw("outlier_row_density", outlier_row_density, shape)
    for cells, size in (in_bad_rows, 1), (draw("outlier_cells", outlier_cells, shape), 2):
        outliers[cells] += size * gaussian(rng, (int(cells.sum()),), kind)
    X = (clean + outliers).astype(kind, copy=False)
    X[draw("missing", missing, shape)] = np.nan
    return Stream(X, clean, low_rank, outliers, bad_rows, mean, bases)


def make_scenario(name: str, **options: Any) -> Stream:
    """One of the seven `SCENARIOS`; `options` go to `make_stream`."""
    return make_stream(**SCENARIOS[check_choice("name", name, tuple(SCENARIOS))] | options)
