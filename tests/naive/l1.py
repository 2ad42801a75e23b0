"""L1-PCA and L1-subspace tracking as published: samples are columns, SVDs throughout."""

from itertools import count, product

import numpy as np


def nuclear_norms(stack):
    return np.linalg.svd(stack, compute_uv=False).sum(axis=-1)


def procrustes(matrix):
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def brute_force_objective(X, rank):
    every = np.array(list(product((-1.0, 1.0), repeat=X.shape[1] * rank)))
    return nuclear_norms(X @ every.reshape(len(every), X.shape[1], rank)).max()


def bit_flipping(X, B):
    """Section 2.2: take the single flip that gains most, until none does."""
    B = B.copy()
    while True:
        current = X @ B
        flipped = np.tile(current, (*B.shape, 1, 1))
        for column, bits in enumerate(B.T):
            flipped[:, column, :, column] -= 2 * bits[:, None] * X.T
        values = nuclear_norms(flipped)
        if values.max() <= (1 + 1e-12) * nuclear_norms(current):
            return B
        B.flat[values.argmax()] *= -1


def phase_iteration(X, B):
    value = nuclear_norms(X @ B)
    for _ in range(50):
        B = np.exp(1j * np.angle(X.conj().T @ procrustes(X @ B)))
        previous, value = value, nuclear_norms(X @ B)
        if value - previous <= 1e-6 * value:
            break
    return B


def inverse_distances(X, P):
    distances = np.linalg.norm(X - P @ (P.conj().T @ X), axis=0)
    return 1 / np.maximum(distances, 1e-7 * np.linalg.norm(X, axis=0))


class NaiveL1Tracker:
    """Algorithms 1 to 4, with a relative stopping rule. `P` is the basis, as columns."""

    def __init__(self, first_window, rank, beta=0.5, tol=1e-3, max_age=None):
        self.X, self.beta, self.tol, self.max_age = np.array(first_window).T, beta, tol, max_age
        self.solve = phase_iteration if np.iscomplexobj(self.X) else bit_flipping
        self.ages = np.arange(len(first_window), 0, -1)
        self.sign_vectors = np.array(list(product((1.0, -1.0), repeat=rank)))
        right = np.linalg.svd(self.X, full_matrices=False)[2][:rank].conj().T
        self.B = self.solve(self.X, right / np.abs(right))
        self.w = inverse_distances(self.X, procrustes(self.X @ self.B))
        self.refine()

    def refine(self):
        for k in count(1):
            weighted = self.X * self.w / self.w.sum()
            self.B = self.solve(weighted, self.B)
            self.P = procrustes(weighted @ self.B)
            old, radius = self.w, self.beta**k * self.w
            self.w = np.clip(inverse_distances(self.X, self.P), old - radius, old + radius)
            if np.linalg.norm(self.w - old) < self.tol * np.linalg.norm(old):
                return

    def update(self, x):
        too_old = self.max_age is not None and self.ages.max() >= self.max_age
        slot = self.ages.argmax() if too_old else self.w.argmin()
        self.X[:, slot], self.B[slot], self.ages[slot] = x, 0, 0
        self.ages += 1
        if self.B.shape[1] == 1 or np.iscomplexobj(x):
            overlap = x.conj() @ (self.X * self.w) @ self.B
            self.B[slot] = overlap / np.abs(overlap)
        else:
            trials = self.X @ self.B + x[:, None] * self.sign_vectors[:, None]
            self.B[slot] = self.sign_vectors[nuclear_norms(trials).argmax()]
        self.w[slot] = inverse_distances(x[:, None], self.P)[0]
        self.refine()
