"""Groups of rows that lie apart: regimes to keep, and tight clusters to leave out."""

import numpy as np

from driftspan._matrices import noise_edge, row_medians
from driftspan._types import Array

# Squared distances as shares of the median one: within a cluster, and to the end of its moat.
_TIGHT, _MOAT = 0.05, 0.2
_SHARES, _MOST_IN_ALL = (0.03, 0.25), 0.3
_MOST_LEADERS = 300
# A cluster has a pattern if its top eigenvalue is this many times what noise would give.
_PATTERN = 1.3
# A row of a regime has its third neighbour within these multiples of two squared distances: that of
# a sparse ordinary row to its own third, and its own to the ordinary rows' centre.
_NEIGHBOUR, _SPARSER, _OWN_KIND = 3, 4.0, 0.25


def tight_clusters(Z: Array, kept: Array) -> list[Array]:
    """Masks of the minorities that lie close together, apart from the rest, and have no pattern.

    The rows of a real regime vary together as others do, or hold some columns exactly.
    """
    n_rows, values, present = len(Z), np.where(kept, Z, 0), kept.astype(float)
    squares = values**2
    leaders = np.argsort(squares.sum(axis=1), kind="stable")[:: max(n_rows // _MOST_LEADERS, 1)]
    shared = present[leaders] @ present.T
    apart = squares[leaders] @ present.T + present[leaders] @ squares.T
    apart = (apart - 2 * values[leaders] @ values.T) / np.maximum(shared, 1)
    apart = np.where(shared > 1, apart / max(float(np.median(apart)), 1e-30), np.inf)
    near = apart < _TIGHT
    sizes, in_moat = near.sum(axis=1), np.sum((apart < _MOAT) & ~near, axis=1)
    least, most = max(_SHARES[0] * n_rows, 4), _SHARES[1] * n_rows
    is_open = (sizes >= least) & (sizes < most) & (4 * in_moat < sizes)
    clusters: list[Array] = []
    while is_open.any() and sum(map(np.count_nonzero, clusters)) < _MOST_IN_ALL * n_rows:
        members = near[np.argmax(is_open * (sizes - in_moat))]
        is_open &= ~(near & members).any(axis=1)
        if not _has_pattern(Z[members], kept[members]):
            clusters.append(members)
    return clusters


def _has_pattern(Z: Array, kept: Array) -> bool:
    """Whether the signs of the deviations from the columns' medians are correlated."""
    signs = np.where(kept, np.sign(Z - row_medians(np.where(kept, Z, np.nan).T)), 0)
    sizes = np.linalg.norm(signs, axis=0)
    if not sizes.any():
        return False
    signs = signs[:, sizes > 0] / sizes[sizes > 0]
    return bool(np.linalg.norm(signs, 2) ** 2 > _PATTERN * noise_edge(signs.shape[1], len(signs)))


def in_regime(rows: Array, far: Array, near: Array, witnesses: Array) -> Array:
    """Which `far` rows have neighbours of their own kind, about as close as `near` ones do."""
    usual = np.flatnonzero(near)[:: max(int(near.sum()) // _MOST_LEADERS, 1)]
    if not (len(far) and len(usual)) or witnesses.sum() <= _NEIGHBOUR:
        return np.zeros(len(far), bool)
    tested, others = rows[np.concatenate([far, usual])], rows[witnesses]
    apart = np.sum(tested**2, axis=1)[:, None] + np.sum(others**2, axis=1) - 2 * tested @ others.T
    gaps = np.partition(apart, _NEIGHBOUR, axis=1)[:, _NEIGHBOUR]
    to_centre = np.sum((rows[far] - rows[near].mean(axis=0)) ** 2, axis=1)
    limit = _SPARSER * np.quantile(gaps[len(far) :], 0.9)
    return np.asarray(gaps[: len(far)] <= np.minimum(limit, _OWN_KIND * to_centre))
