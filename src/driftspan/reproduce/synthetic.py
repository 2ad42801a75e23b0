"""Section 4.1 of the first paper: the effect of the window and of beta (Figure 1)."""

from itertools import pairwise
from typing import Any

import numpy as np

from driftspan._matrices import random_basis
from driftspan._types import Array
from driftspan.kernels.l1 import distance_floor, new_problem
from driftspan.metrics import subspace_error
from driftspan.report import BLUE, GREEN, GREY, ORANGE, RED
from driftspan.reproduce._findings import L1_PAPER, Findings, Options, legend_below, listed
from driftspan.reproduce._methods import AGEING
from driftspan.trackers import L1Tracker, RobustTracker, Tracker
from driftspan.trackers._l1_step import refine

_WIDTH, _RANK, _N_UPDATES, _CORRUPT_SHARE = 100, 4, 200, 0.3
_CLOSE_UP = 30
_WINDOWS, _BETAS = (20, 30, 40), (0.1, 0.3, 0.5, 0.7)
_PUBLISHED_UPDATE, _EARLY_UPDATE, _N_ITERATIONS = 15, 3, 20
_CONVERGED, _RESOLUTION = 1e-6, distance_floor(np.dtype(float))


def run(options: Options) -> Findings:
    streams = [make_stream(seed) for seed in options.seeds(full=50, quick=3)]
    findings = Findings(
        "Synthetic data",
        f'Section 4.1 of "{L1_PAPER}". Rank {_RANK} in {_WIDTH} dimensions, without noise; '
        f"{_CORRUPT_SHARE:.0%} of the samples have Gaussian outliers in half of their entries. "
        f"Values are medians of {len(streams)} streams, and errors under {_RESOLUTION:g} count as "
        f"{_RESOLUTION:g}, the least distance that L1-Tracking resolves.",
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
        errors.append(subspace_error(problem.root @ problem.weighted @ window, truth))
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


def _typical(errors: Any) -> Array:
    return np.asarray(np.maximum(np.median(errors, axis=0), _RESOLUTION))


def _study_windows(findings: Findings, streams: list[tuple[Array, Array]]) -> None:
    trackers: dict[str, tuple[Tracker, int]] = {
        f"N = {size}": (L1Tracker(_RANK, window=size, max_age=None), size) for size in _WINDOWS
    }
    published = list(trackers)
    trackers[f"{AGEING}, N = 20"] = L1Tracker(_RANK), _WINDOWS[0]
    trackers[f"RobustTracker({_RANK})"] = RobustTracker(_RANK), _WINDOWS[0]
    trackers["RobustTracker()"] = RobustTracker(), _WINDOWS[0]
    errors = {
        name: np.array([_errors_by_update(*start, *stream) for stream in streams])
        for name, start in trackers.items()
    }
    curves = {name: _typical(runs) for name, runs in errors.items()}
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
    stuck = {name: np.sum(runs[:, -1] > _CONVERGED) for name, runs in errors.items()}
    quantity = f"Streams of {len(streams)} whose last error is over {_CONVERGED:g}"
    findings.claim("Ours", quantity, "", listed(stuck))
    ours = {name: curve[-1] for name, curve in curves.items() if name not in published}
    findings.claim("Ours", f"Error after {_N_UPDATES} updates", "", listed(ours))

    styles = [(BLUE, "-"), (ORANGE, "-"), (RED, "-"), (BLUE, "--"), (GREEN, "--"), (GREEN, "-")]
    caption = (
        "Figure 1a. Subspace error against new samples, with β = 0.5. RobustTracker() is not told "
        "the rank."
    )
    with findings.plot("figure_1a", caption, ncols=2, sharey=True, width_ratios=(2, 1)) as row:
        for axes, span in zip(row, ((0, _CLOSE_UP), (_CLOSE_UP, _N_UPDATES)), strict=True):
            for (name, curve), (colour, dashes) in zip(curves.items(), styles, strict=True):
                axes.semilogy(curve, dashes, color=colour, label=name)
            axes.set(xlabel="new samples", xlim=span)
        row[0].set_ylabel("subspace error")
        legend_below(row[0], len(curves))


def _within_update(
    update: int, streams: list[tuple[Array, Array]]
) -> tuple[dict[str, Array], dict[str, Any]]:
    """For each beta, the error after each iteration and the number of iterations."""
    studied, curves, counts = _WINDOWS[0] + update - 1, {}, {}
    for beta in _BETAS:
        tracker = L1Tracker(_RANK, window=_WINDOWS[0], beta=beta, max_age=None)
        runs = [follow_iterations(tracker.fit(X[:studied]), X[studied], T) for X, T in streams]
        curves[f"β = {beta}"] = _typical([errors for errors, _ in runs])
        counts[f"β = {beta}"] = np.median([count for _, count in runs])
    return curves, counts


def _study_betas(findings: Findings, streams: list[tuple[Array, Array]]) -> None:
    curves, counts = _within_update(_PUBLISHED_UPDATE, streams)
    panels = {_PUBLISHED_UPDATE: curves, _EARLY_UPDATE: _within_update(_EARLY_UPDATE, streams)[0]}
    final, early = ({name: curve[-1] for name, curve in p.items()} for p in panels.values())
    smallest_beta, _, *large_betas = final.values()
    findings.claim(
        "Figure 1b",
        f"Iterations until the weights settle, at update {_PUBLISHED_UPDATE}",
        "more for a larger β",
        listed(counts),
        all(a < b for a, b in pairwise(counts.values())),
    )
    findings.claim(
        "Figure 1b",
        "Error once they have settled",
        "still large for β = 0.1, lower for 0.5 and 0.7",
        listed(final),
        max(*large_betas, _CONVERGED) < smallest_beta,
    )
    findings.claim("Ours", f"The same at update {_EARLY_UPDATE}", "", listed(early))

    caption = (
        f"Figure 1b. Subspace error within the paper's update {_PUBLISHED_UPDATE}, and within an "
        f"earlier one, with N = {_WINDOWS[0]}. Curves that have converged lie on top of each other."
    )
    iterations, colours = np.arange(1, _N_ITERATIONS + 1), (GREY, ORANGE, BLUE, RED)
    with findings.plot("figure_1b", caption, ncols=2, sharey=True) as row:
        for axes, (update, panel) in zip(row, panels.items(), strict=True):
            for (name, curve), colour in zip(panel.items(), colours, strict=True):
                axes.semilogy(iterations, curve, ".-", color=colour, label=name)
            axes.set(title=f"Update {update}", xlabel="iteration", xticks=iterations[::2])
        row[0].set_ylabel("subspace error")
        legend_below(row[0], len(_BETAS))
