"""Section 4.3 of the first paper: a transmitter's power from partly forged reports (Table 1)."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np
from sklearn.base import clone

from driftspan import baselines
from driftspan._types import Array
from driftspan.report import BLUE, GREY
from driftspan.reproduce._findings import (
    L1_PAPER,
    Findings,
    Options,
    agrees,
    legend_below,
    listed,
    spell,
)
from driftspan.reproduce._methods import (
    AGEING,
    BATCH,
    GRASTA,
    IRW,
    OMOGMF,
    REPROCS,
    TRACKING,
    batch_basis,
)
from driftspan.spectrum import Deployment, FusionCenter, make_deployment
from driftspan.trackers import L1Tracker, Tracker

_RANK, _WINDOW, _REFERENCE_M = 2, 10, 20.0
_DEFAULT = "FusionCenter"
_PUBLISHED_ERRORS = {
    TRACKING: 0.372,
    IRW: 0.335,
    BATCH: 0.793,
    OMOGMF: 0.761,
    REPROCS: 1.525,
    GRASTA: 6.947,
}
_PUBLISHED_MS = {TRACKING: 376, IRW: 26719, BATCH: 174, OMOGMF: 54, REPROCS: 656, GRASTA: 19}

# From a deployment to the power in each slot, and the seconds spent on learning.
Method = Callable[[Deployment], tuple[Array, float]]


def run(options: Options) -> Findings:
    scenes = [make_deployment(random_state=seed) for seed in options.seeds(full=100, quick=3)]
    errors, times_ms, withheld = {}, {}, {}
    for name, method in _methods().items():
        method(scenes[0])  # Loading the kernels is not part of the time.
        powers, seconds = zip(*map(method, scenes), strict=True)
        errors[name] = power_error(np.array(powers), np.array([s.power_db for s in scenes]))
        withheld[name] = f"{np.isnan(powers).sum()} of {np.size(powers)}"
        times_ms[name] = 1e3 * float(np.median(seconds))

    findings = Findings(
        "Spectrum sensing",
        f'Section 4.3 of "{L1_PAPER}". 40 receivers report for 60 slots, and 8% of the reports are '
        f"20 dB too high. The error is equation 34, averaged over {len(scenes)} deployments. "
        "FusionCenter is not told the path-loss exponent.",
    )
    _judge(findings, errors, times_ms)
    findings.claim("Ours", f"Slots in which {_DEFAULT} withholds the power", "", withheld[_DEFAULT])
    _draw(findings, errors, times_ms)
    return findings


def power_error(estimates_db: Array, truth_db: Array) -> float:
    """Equation 34, averaged over periods of ten slots. Slots without an estimate are left out."""
    misses = (estimates_db - truth_db).reshape(-1, _WINDOW)
    truth = truth_db.reshape(misses.shape)
    return float(np.mean(np.sqrt(np.nanmean(misses**2, axis=1) / np.mean(truth**2, axis=1))))


def solve_power(reports_db: Array, distances_m: Array) -> Array:
    """The power in each slot, by least squares on equation 32."""
    design = np.column_stack([np.ones_like(distances_m), 10 * np.log10(_REFERENCE_M / distances_m)])
    return np.asarray(reports_db @ np.linalg.pinv(design)[0])


def _methods() -> dict[str, Method]:
    return {
        TRACKING: partial(_track, L1Tracker(_RANK, window=_WINDOW, max_age=None)),
        IRW: partial(_fit_groups, IRW),
        BATCH: partial(_fit_groups, BATCH),
        OMOGMF: partial(_track, baselines.OMoGMF(_RANK, n_gaussians=2, warmup=_WINDOW)),
        REPROCS: partial(_track, baselines.ReProCS(_RANK, warmup=_WINDOW)),
        GRASTA: partial(_track, baselines.GRASTA(_RANK, warmup=_WINDOW)),
        AGEING: partial(_track, L1Tracker(_RANK, window=_WINDOW)),
        _DEFAULT: _fuse,
    }


def _track(template: Tracker, scene: Deployment) -> tuple[Array, float]:
    """Project each slot's reports on the subspace that has just learnt them."""
    tracker, seconds, projected = clone(template), 0.0, []
    for rows in np.split(scene.reports_db, range(_WINDOW, len(scene.reports_db))):
        start = perf_counter()
        for row in rows:
            tracker.update(row)
        seconds += perf_counter() - start
        basis, mean = tracker.components_, tracker.mean_
        projected.append(mean + (rows - mean) @ basis.T @ basis)
    return solve_power(np.vstack(projected), scene.distances_m), seconds


def _fit_groups(method: str, scene: Deployment) -> tuple[Array, float]:
    groups = np.split(scene.reports_db, len(scene.reports_db) // _WINDOW)
    start = perf_counter()
    bases = [batch_basis(rows, _RANK, method) for rows in groups]
    seconds = perf_counter() - start
    projected = [rows @ basis.T @ basis for rows, basis in zip(groups, bases, strict=True)]
    return solve_power(np.vstack(projected), scene.distances_m), seconds


def _fuse(scene: Deployment) -> tuple[Array, float]:
    center, start = FusionCenter(scene.distances_m, _REFERENCE_M), perf_counter()
    powers = [center.update(reports).power_db for reports in scene.reports_db]
    return np.array(powers), perf_counter() - start


def _judge(findings: Findings, errors: dict[str, float], times_ms: dict[str, float]) -> None:
    for name, published in _PUBLISHED_ERRORS.items():
        verdict = agrees(errors[name], published)
        findings.claim("Table 1", f"Power error, {name}", str(published), errors[name], verdict)
    for quantity, paper, measured in (
        ("The two lowest errors", _PUBLISHED_ERRORS, errors),
        ("The two shortest times", _PUBLISHED_MS, times_ms),
    ):
        theirs, ours = (sorted(paper, key=v.__getitem__)[:2] for v in (paper, measured))
        findings.claim(
            "Table 1", quantity, ", ".join(theirs), ", ".join(ours), set(theirs) == set(ours)
        )
    for name, published in _PUBLISHED_MS.items():
        findings.claim("Table 1", f"Time for 60 slots in ms, {name}", published, times_ms[name])
    for quantity, values in ("Power error", errors), ("Time for 60 slots in ms", times_ms):
        findings.claim("Ours", quantity, "", listed({n: values[n] for n in (AGEING, _DEFAULT)}))


def _draw(findings: Findings, errors: dict[str, float], times_ms: dict[str, float]) -> None:
    caption = "Table 1 as bars. The published times are from another program and computer."
    places = np.arange(len(errors))
    with findings.plot("table_1", caption, 4.2, ncols=2, sharey=True) as (left, right):
        for axes, paper, measured in (
            (left, _PUBLISHED_ERRORS, errors),
            (right, _PUBLISHED_MS, times_ms),
        ):
            for label, values, shift, colour in (
                ("published", list(paper.values()), -0.2, GREY),
                ("measured", list(measured.values()), 0.2, BLUE),
            ):
                bars = axes.barh(
                    places[: len(values)] + shift, values, 0.4, color=colour, label=label
                )
                axes.bar_label(bars, [spell(value) for value in values], padding=3, fontsize=8)
            axes.margins(x=0.12)
        left.set(xlabel="power error", yticks=places, yticklabels=list(errors))
        right.set(xlabel="time for 60 slots (ms)", xscale="log")
        left.invert_yaxis()
        legend_below(left, 2)
