"""Section 4.1 of the first paper: the effect of the window and of beta (Figure 1)."""

from itertools import pairwise

import numpy as np

from driftspan._types import Array
from driftspan.kernels.l1 import new_problem
from driftspan.kernels.linalg import random_basis
from driftspan.metrics import subspace_error
from driftspan.report import BLUE, GREEN, GREY, ORANGE, RED
from driftspan.reproduce._findings import L1_PAPER, Findings, Options, legend_below, listed
from driftspan.reproduce._methods import AGEING
from driftspan.trackers import L1Tracker, RobustTracker, Tracker
from driftspan.trackers._l1_step import refine

_WIDTH, _RANK, _N_UPDATES, _CORRUPT_SHARE = 100, 4, 200, 0.3
_WINDOWS, _BETAS = (20, 30, 40), (0.1, 0.3, 0.5, 0.7)
_STUDIED_UPDATE, _N_ITERATIONS = 15, 20
_CONVERGED = 1e-6
_DEFAULT = "RobustTracker()"


def run(options: Options) -> Findings:
    streams = [make_stream(seed) for seed in options.seeds(full=50, quick=3)]
    findings = Findings(
        "Synthetic data",
        f'Section 4.1 of "{L1_PAPER}". Rank {_RANK} in {_WIDTH} dimensions, without noise; '
        f"{_CORRUPT_SHARE:.0%} of the samples have Gaussian outliers in half of their entries. "
        f"Values are medians of {len(streams)} streams.",
    )
    _study_windows(findings, streams)
    _study_betas(findings, streams)
    return findings


def make_stream(seed: int) -> tuple[Array, Array]:
    """The rows and their true basis."""
    rng, n_rows = np.random.default_rng(seed), max(_WINDOWS) + _N_UPDATES
    truth = random_basis(rng, _RANK, _WIDTH, np.dtype(float))
    half = rng.permuted(np.tile(np.arange(_WIDTH) % 2, (n_rows, 1)), axis=1)
    outliers = rng.standard_normal(half.shape) * half * (rng.random((n_rows, 1)) < _CORRUPT_SHARE)
    return rng.standard_normal((n_rows, _RANK)) @ truth + outliers, truth


def follow_iterations(tracker: L1Tracker, x: Array, truth: Array) -> tuple[Array, int]:
    """The error after each reweighting of one update, and the number that the tracker would make.

    An infinite tolerance makes the tracker's loop stop after one iteration, so it can be entered
    again with the next power of beta. The tracker is of no use afterwards.
    """
    state, errors, changes = tracker._state, [], []
    state.scalars["tol"] = np.inf
    tracker.update(x)
    errors.append(subspace_error(tracker.components_, truth))
    window = np.hstack(list(state.tiles))[:, : len(x)]
    problem = new_problem(
        state.gram, state.gram.diagonal().copy(), np.empty(len(window)), state.bits
    )
    for iteration in range(2, _N_ITERATIONS + 1):
        before = state.weights.copy()
        state.scalars["beta"] = tracker.beta**iteration
        refine(state, problem)
        errors.append(subspace_error(problem.weighted @ window, truth))
        changes.append(np.linalg.norm(state.weights - before) / np.linalg.norm(before))
    return np.array(errors), 2 + _first_below(np.array(changes), tracker.tol)


def _errors_by_update(tracker: Tracker, n_initial: int, rows: Array, truth: Array) -> list[float]:
    errors = [subspace_error(tracker.fit(rows[:n_initial]).components_, truth)]
    for x in rows[n_initial : n_initial + _N_UPDATES]:
        tracker.update(x)
        errors.append(subspace_error(tracker.components_, truth))
    return errors


def _first_below(values: Array, limit: float) -> int:
    """The index of the first value under the limit, or the number of values."""
    return int(np.append(values < limit, True).argmax())


def _study_windows(findings: Findings, streams: list[tuple[Array, Array]]) -> None:
    trackers: dict[str, tuple[Tracker, int]] = {
        f"N = {size}": (L1Tracker(_RANK, window=size, max_age=None), size) for size in _WINDOWS
    }
    published = list(trackers)
    trackers[f"{AGEING}, N = 20"] = L1Tracker(_RANK), _WINDOWS[0]
    trackers[_DEFAULT] = RobustTracker(), _WINDOWS[0]
    errors = {
        name: np.array([_errors_by_update(*start, *stream) for stream in streams])
        for name, start in trackers.items()
    }
    curves = {name: np.median(runs, axis=0) for name, runs in errors.items()}
    needed = {
        name: np.median([_first_below(run, _CONVERGED) for run in errors[name]])
        for name in published
    }
    findings.claim(
        "Figure 1a",
        f"Error at the start, and after {_N_UPDATES} updates",
        "falls for every N",
        listed({name: f"{curves[name][0]:.2g} to {curves[name][-1]:.2g}" for name in published}),
        all(curves[name][-1] < curves[name][0] for name in published),
    )
    findings.claim(
        "Figure 1a",
        f"Updates until the error is under {_CONVERGED:g}",
        "fewer for a smaller N",
        listed(needed),
        all(a < b for a, b in pairwise(needed.values())),
    )
    ours = {name: curve[-1] for name, curve in curves.items() if name not in published}
    findings.claim("Ours", f"Error after {_N_UPDATES} updates", "", listed(ours))

    styles = [(BLUE, "-"), (ORANGE, "-"), (RED, "-"), (BLUE, "--"), (GREEN, "-")]
    caption = (
        "Figure 1a. Subspace error against new samples, with β = 0.5. RobustTracker is not told "
        "the rank."
    )
    with findings.plot("figure_1a", caption) as axes:
        for (name, curve), (colour, dashes) in zip(curves.items(), styles, strict=True):
            axes.semilogy(np.maximum(curve, 1e-16), dashes, color=colour, label=name)
        axes.set(xlabel="new samples", ylabel="subspace error", xlim=(0, _N_UPDATES))
        legend_below(axes, len(curves))


def _study_betas(findings: Findings, streams: list[tuple[Array, Array]]) -> None:
    window, curves, counts = _WINDOWS[0], {}, {}
    studied = window + _STUDIED_UPDATE - 1
    for beta in _BETAS:
        tracker = L1Tracker(_RANK, window=window, beta=beta, max_age=None)
        runs = [follow_iterations(tracker.fit(X[:studied]), X[studied], T) for X, T in streams]
        curves[f"β = {beta}"] = np.median([errors for errors, _ in runs], axis=0)
        counts[f"β = {beta}"] = np.median([count for _, count in runs])
    final = {name: curve[-1] for name, curve in curves.items()}
    smallest_beta, _, *large_betas = final.values()
    findings.claim(
        "Figure 1b",
        f"Iterations until the weights settle, at update {_STUDIED_UPDATE}",
        "more for a larger β",
        listed(counts),
        all(a < b for a, b in pairwise(counts.values())),
    )
    findings.claim(
        "Figure 1b",
        "Error once they have settled",
        "lower for β = 0.5 and 0.7 than for 0.1",
        listed(final),
        max(large_betas) < smallest_beta,
    )

    caption = f"Figure 1b. Subspace error within update {_STUDIED_UPDATE}, with N = {window}."
    iterations = np.arange(1, _N_ITERATIONS + 1)
    with findings.plot("figure_1b", caption) as axes:
        for (name, curve), colour in zip(curves.items(), (GREY, ORANGE, BLUE, RED), strict=True):
            label = f"{name}: ends at {curve[-1]:.2g}"
            axes.semilogy(iterations, curve, ".-", color=colour, label=label)
        axes.set(xlabel="reweighting iteration", ylabel="subspace error", xticks=iterations)
        legend_below(axes, len(curves))
