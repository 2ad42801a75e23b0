"""Algorithm 1 of "Enhanced Online Subspace Estimation via Adaptive Sensing", literally.

As in the papers, a basis U is (n_features, rank).
"""

import numpy as np
from numpy.linalg import lstsq, norm


def geodesic(U, w, towards, angle):
    direction = (np.cos(angle) - 1) * (U @ w) / norm(w) + np.sin(angle) * towards / norm(towards)
    return U + np.outer(direction, w.conj() / norm(w))


class Grouse:
    def __init__(self, U, step="greedy", step_size=0.1):
        self.U, self.step, self.step_size, self.t = U, step, step_size, 0

    def update(self, y, A=None):
        """Learn a sample, and return its estimate."""
        U, seen = self.U, ~np.isnan(y)
        if A is not None:
            w = lstsq(A @ U, y)[0]
        else:
            w = U.conj().T @ y if seen.all() else lstsq(U[seen], y[seen])[0]
        p = U @ w
        r = np.where(seen, y - p, 0) if A is None else A.conj().T @ (y - A @ p)
        self.t += 1
        if self.step == "greedy":
            angle = np.arctan(norm(r) / norm(p))
        else:
            angle = self.step_size * norm(r) * norm(p) / (1 if self.step == "constant" else self.t)
        if angle < np.pi / 2:
            self.U = geodesic(U, w, r, angle)
        return p
