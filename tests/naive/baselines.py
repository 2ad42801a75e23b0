"""The comparison trackers, literally. A basis U is (n_features, rank).

Each `update` learns one sample, and returns its estimate from before the learning.
"""

import numpy as np
from numpy.linalg import inv, lstsq, norm, pinv, solve, svd

from tests.naive.grouse import geodesic


def soft(values, cut):
    return np.sign(values) * np.maximum(np.abs(values) - cut, 0)


class Grasta:
    def __init__(self, U, angle=None):
        self.U, self.angle = U, angle
        self.mu, self.level, self.C = 1.0, 0, None
        self.last = np.zeros(U.shape[0]), np.zeros(U.shape[1])

    def update(self, x):
        U, seen = self.U, ~np.isnan(x)
        v, part = x[seen], U[seen]
        inverse = pinv(part)
        s, y, kappa = np.zeros(len(v)), np.zeros(len(v)), 1.25 / norm(v)
        for _ in range((5, 10, 20, 40, 60)[np.searchsorted([4, 7, 10, 14], self.level, "right")]):
            w = inverse @ (v - s - y / kappa)
            fitted = part @ w
            s = soft(v - fitted - y / kappa, 1 / kappa)
            h = fitted + s - v
            y, kappa = y + kappa * h, 1.8 * kappa
            if norm(h) < 1e-6:
                break
        gamma = -U @ (part.T @ y)
        gamma[seen] += y
        sigma = norm(gamma) * norm(w)
        self.C = self.C or np.pi / sigma
        last_gamma, last_w = self.last
        size = sigma * norm(last_gamma) * norm(last_w)
        cosine = (gamma @ last_gamma) * (w @ last_w) / size if size else 0
        self.mu, self.last = max(self.mu - np.tanh(5 * cosine), 1), (gamma, w)
        angle = self.angle
        if angle is None:
            angle = min(np.pi / 3, self.C * 2.0**-self.level * sigma / (1 + self.mu))
            if self.mu <= 1:
                self.level, self.mu = self.level - (self.level > 1), 3
            elif self.mu > 15:
                self.level, self.mu = (self.level + 1, 7) if self.level < 20 else (20, 15)
        self.U = geodesic(U, w, -gamma, angle)
        return U @ w


class Petrels:
    def __init__(self, U, forgetting=0.98):
        self.U, self.forgetting = U.copy(), forgetting
        self.P = np.tile(100 * np.eye(U.shape[1], dtype=U.dtype), (len(U), 1, 1))

    def update(self, x):
        seen = ~np.isnan(x)
        w = lstsq(self.U[seen], x[seen])[0]
        estimate = self.U @ w
        q = self.P[seen] @ w.conj()
        beta = self.forgetting + (q @ w).real
        self.U[seen] += ((x - estimate)[seen] / beta)[:, None] * q
        self.P[seen] -= q[:, :, None] * q[:, None].conj() / beta[:, None, None]
        self.P = (self.P + self.P.conj().mT) / (2 * self.forgetting)
        return estimate


class Fapi:
    def __init__(self, U, forgetting=0.99):
        self.U, self.Z, self.forgetting = U, np.eye(U.shape[1]), forgetting

    def update(self, x):
        W, Z = self.U, self.Z
        y = W.conj().T @ x
        epsilon = max(norm(x) ** 2 - norm(y) ** 2, 0)
        h = Z @ y
        g = h / (self.forgetting + np.vdot(y, h))
        a = norm(g) ** 2
        tau = epsilon / (1 + epsilon * a + np.sqrt(1 + epsilon * a))
        eta = 1 - tau * a
        y_turned = eta * y + tau * g
        h_turned = Z.conj().T @ y_turned
        f = tau / eta * (Z @ g - np.vdot(h_turned, g) * g)
        self.Z = (Z - np.outer(g, h_turned.conj()) + np.outer(f, g.conj())) / self.forgetting
        self.U = W + np.outer(eta * x - W @ y_turned, g.conj())
        return W @ y


class Omogmf:
    def __init__(self, rows, rank):
        X = rows.T
        U = svd(X, full_matrices=False)[0][:, :rank]
        V, dual, penalty = X.T @ U, np.zeros_like(X), 0.01
        for _ in range(50):
            target = X + dual / penalty - soft(X - U @ V.T + dual / penalty, 1 / penalty)
            U = np.linalg.qr(target @ (target.T @ U))[0]
            V = target.T @ U
            dual, penalty = penalty * (target - U @ V.T), 1.5 * penalty
        E = X - U @ V.T
        self.variances, self.shares = 50 * 0.05 ** np.arange(1, 4) * E.var(), np.full(3, 1 / 3)
        normal = np.einsum("ij,jk,jl->ikl", 1 / (np.abs(E) + 0.001), V, V) + 0.001 * np.eye(rank)
        self.U, self.A, self.v = U, 0.02 * inv(normal), None
        self.b = np.einsum("ikl,il->ik", normal, U) / 0.02

    def update(self, x):
        seen = slice(None) if np.isfinite(x).all() else ~np.isnan(x)
        U, values, ridge = self.U[seen], x[seen], 1e-4 * np.eye(self.U.shape[1])
        v = solve(U.T @ U + ridge, U.T @ values) if self.v is None else self.v
        for _ in range(3):
            squares = (values - U @ v) ** 2
            variances = self.variances[:, None]
            logs = np.log(self.shares[:, None] / np.sqrt(variances)) - squares / (2 * variances)
            gamma = np.exp(logs - logs.max(axis=0))
            gamma /= gamma.sum(axis=0)
            h = (gamma / (2 * variances)).sum(axis=0) + 0.001
            v = solve((U.T * h) @ U + ridge, U.T @ (h * values))
        self.v, estimate, N = v, self.U @ v, 50 * len(x)
        counts = N * self.shares + gamma.sum(axis=1)
        energies = N * self.shares * self.variances + gamma @ (values - U @ v) ** 2
        self.variances, self.shares = energies / counts + 1e-6, counts / (N + len(values))
        q = self.A[seen] @ v / 0.99
        gain = h / (1 + h * (q @ v))
        A = self.A[seen] / 0.99 - q[:, :, None] * q[:, None] * gain[:, None, None]
        self.A[seen] = (A + A.mT) / 2
        self.b[seen] = 0.99 * self.b[seen] + np.outer(h * values, v)
        self.U[seen] = np.einsum("ikl,il->ik", self.A[seen], self.b[seen])
        return estimate


class Reprocs:
    def __init__(self, rows, cap):
        self.mean, self.cap = rows.mean(axis=0), cap
        centred = rows - self.mean
        axes, strengths, _ = svd(centred.T, full_matrices=False)
        variances = strengths**2 / len(rows)
        n_strong = np.sum(np.cumsum(variances) < 0.95 * variances.sum())
        self.rank = max(1, min(n_strong, int(len(rows) / 10 + 0.5), cap))
        self.U = self.settled = axes[:, : self.rank]
        self.least = variances[self.rank - 1]
        self.first_radius = self.radius = norm(self.outside(centred[-1]))
        self.supports = [np.zeros(len(self.mean), bool)] * 2
        self.block, self.estimates, self.ratios = [], [], []

    def outside(self, vector):
        return vector - self.U @ (self.U.T @ vector)

    def minimise_l1(self, y, weights):
        z, u, kappa = y, np.zeros(len(y)), np.abs(y).mean()
        if norm(y) <= self.radius:
            return u
        for _ in range(300):
            s = soft(z - u, kappa * weights)
            e = y - self.outside(s + u)
            former, z = z, s + u + max(0, 1 - self.radius / norm(e)) * e
            u = u + s - z
            if np.hypot(norm(s - z), norm(z - former)) <= 1e-3 * norm(y):
                break
        return s

    def fit_without(self, m, support):
        return self.U @ lstsq(self.U[~support], m[~support])[0]

    def update(self, x):
        m = x - self.mean
        y, omega = self.outside(m), norm(m) / np.sqrt(len(m))
        before, last = self.supports
        if not before.any() or np.sum(before & last) < 0.5 * before.sum():
            s = self.minimise_l1(y, 1)
        else:
            s = self.minimise_l1(y, np.where(last, np.sum(before & ~last) / last.sum(), 1))
            kept = s != 0
            kept[np.argsort(-np.abs(s))[int(min(1.4 * last.sum(), 0.6 * len(m)) + 0.5) :]] = False
            s = np.where(kept, m - self.fit_without(m, kept), 0)
        support = np.abs(s) >= omega
        fitted = self.fit_without(m, support)
        self.supports = [last, support]
        self.block.append(np.where(support, fitted, m))
        radius = norm(self.outside(self.block[-1]))
        self.radius = radius if radius >= self.first_radius / 2 else self.first_radius
        if len(self.block) == 20:
            self.projection_pca(np.transpose(self.block))
            self.block = []
        return fitted + self.mean

    def projection_pca(self, L):
        D = (L - self.settled @ (self.settled.T @ L)) / np.sqrt(20)
        axes, strengths, _ = svd(D, full_matrices=False)
        most = min(max(1, round(self.rank / 3)), self.cap - self.settled.shape[1])
        new = axes[:, : min(most, np.sum(strengths**2 >= self.least))]
        if not new.size:
            self.estimates, self.ratios = [], []
            return
        if self.estimates:
            old, old_L = self.estimates[-1]
            moved = new @ (new.T @ L) - old @ (old.T @ L)
            self.ratios.append(norm(moved, 2) / norm(old.T @ old_L, 2))
        self.estimates.append((new, L))
        self.U = np.hstack([self.settled, new])
        if len(self.estimates) == 10 or (len(self.ratios) >= 3 and max(self.ratios[-3:]) < 0.01):
            self.settled, self.estimates, self.ratios = self.U, [], []
