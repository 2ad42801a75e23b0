"""Section 5 of the first paper: how the time per sample grows (Tables 2 to 4)."""

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

from driftspan import baselines
from driftspan.datasets import make_stream
from driftspan.reproduce._findings import L1_PAPER, Findings, Options, Table, legend_below, listed
from driftspan.reproduce._methods import GRASTA, OMOGMF, REPROCS, TRACKING, line_style
from driftspan.trackers import L1Tracker, RobustTracker, Tracker


class Size(NamedTuple):
    width: int = 2000
    window: int = 20
    rank: int = 4


class Method(NamedTuple):
    source: str
    make: Callable[[Size], Tracker]
    exponents: dict[str, int | None]
    """For each size that is varied, its highest power in the published bound."""


_RANK_ONE, _DEFAULT = f"{TRACKING}, rank 1", "RobustTracker"
_WARMUP, _SLACK = 100, 0.25
_METHODS = {
    _RANK_ONE: Method(
        "Table 2",
        lambda size: L1Tracker(1, window=size.window, max_age=None),
        {"width": 1, "window": 2},
    ),
    TRACKING: Method(
        "Table 3",
        lambda size: L1Tracker(size.rank, window=size.window, max_age=None),
        {"width": 1, "window": 1, "rank": 3},
    ),
    GRASTA: Method(
        "Table 4", lambda size: baselines.GRASTA(size.rank, warmup=_WARMUP), {"width": 1, "rank": 1}
    ),
    OMOGMF: Method(
        "Table 4", lambda size: baselines.OMoGMF(size.rank, warmup=_WARMUP), {"width": 1, "rank": 2}
    ),
    REPROCS: Method(
        "Table 4",
        lambda size: baselines.ReProCS(size.rank, warmup=_WARMUP),
        {"width": 3, "rank": None},
    ),
    _DEFAULT: Method("Ours", lambda size: RobustTracker(size.rank), {"width": None, "rank": None}),
}
_FULL: dict[str, tuple[int, ...]] = {
    "width": (1000, 2000, 4000, 8000, 16000),
    "window": (10, 20, 40, 80, 160),
    "rank": (2, 3, 4, 6, 8),
}
_QUICK: dict[str, tuple[int, ...]] = {"width": (500, 2000), "window": (10, 20), "rank": (2, 4)}


def run(options: Options) -> Findings:
    seeds, sweeps = options.seeds(full=5, quick=1), _QUICK if options.quick else _FULL
    n_rows = 20 if options.quick else 100
    sizes = {axis: [Size()._replace(**{axis: v}) for v in sweeps[axis]] for axis in sweeps}
    cases = {
        (name, size)
        for name, method in _METHODS.items()
        for axis in method.exponents
        for size in sizes[axis]
    }
    # Repeating the whole sweep spreads each case's timings over the run, past any busy spell.
    timings = [{case: _time_us(*case, n_rows, seed) for case in sorted(cases)} for seed in seeds]
    times_us = {case: min(timing[case] for timing in timings) for case in cases}
    curves = {
        (name, axis): [times_us[name, size] for size in sizes[axis]]
        for name, method in _METHODS.items()
        for axis in method.exponents
    }

    usual = Size()
    findings = Findings(
        "Complexity",
        f'Section 5 of "{L1_PAPER}". One of width D = {usual.width}, window N = {usual.window} and '
        f"rank r = {usual.rank} is varied at a time, on a noisy stream with 2% outlying cells. A "
        "slope is that of log time against log size. The paper counts multiplications and gives "
        f"upper bounds, so a slope reproduces if it is at most {_SLACK} above the exponent. "
        f"Times are the shortest of {len(seeds)}.",
    )
    _judge(findings, curves, sweeps, {name: times_us[name, usual] for name in _METHODS})
    _draw(findings, curves, sweeps)
    rows = [(name, *size, times_us[name, size]) for name, size in sorted(cases)]
    findings.tables["times"] = Table(
        "The time per sample.", ("method", *Size._fields, "microseconds"), rows
    )
    return findings


def slope(sizes: tuple[int, ...], times: list[float]) -> float:
    """The exponent of the power law that fits best."""
    return float(np.polyfit(np.log(sizes), np.log(times), 1)[0])


def _time_us(name: str, size: Size, n_rows: int, seed: int) -> float:
    tracker, n_before = _METHODS[name].make(size), max(_WARMUP, size.window) + n_rows // 2
    rows = make_stream(
        n_before + n_rows, size.width, tracker.n_components, outlier_cells=0.02, random_state=seed
    ).X
    tracker.fit(rows[:n_before])
    start = perf_counter()
    tracker.partial_fit(rows[n_before:])
    return 1e6 * (perf_counter() - start) / n_rows


def _judge(
    findings: Findings,
    curves: dict[tuple[str, str], list[float]],
    sweeps: dict[str, tuple[int, ...]],
    usual_us: dict[str, float],
) -> None:
    compared = {name: usual_us[name] for name in (GRASTA, OMOGMF, TRACKING, REPROCS)}
    order = sorted(compared, key=compared.__getitem__)
    findings.claim(
        "Table 4",
        "Time per sample in µs, at the middle sizes",
        f"{GRASTA} lowest, {REPROCS} highest",
        listed({name: compared[name] for name in order}),
        (order[0], order[-1]) == (GRASTA, REPROCS),
    )
    for (name, axis), times in curves.items():
        method, measured = _METHODS[name], slope(sweeps[axis], times)
        exponent = method.exponents[axis]
        findings.claim(
            method.source,
            f"Slope in {axis}, {name}",
            "" if exponent is None else exponent,
            f"{measured:.2f}",
            None if exponent is None else measured <= exponent + _SLACK,
        )
    findings.claim("Ours", f"Time per sample in µs, {_DEFAULT}", "", usual_us[_DEFAULT])


def _draw(
    findings: Findings,
    curves: dict[tuple[str, str], list[float]],
    sweeps: dict[str, tuple[int, ...]],
) -> None:
    caption = "Tables 2 to 4, measured. Both axes are logarithmic."
    with findings.plot("slopes", caption, 3.8, ncols=3, sharey=True) as row:
        panels = dict(zip(sweeps, row, strict=True))
        for (name, axis), times in curves.items():
            style = line_style(name)
            if name == _RANK_ONE:
                style = line_style(TRACKING) | {"label": name, "linestyle": ":"}
            panels[axis].loglog(sweeps[axis], times, marker=".", **style)
        for axis, axes in panels.items():
            axes.set_xticks(sweeps[axis])
            axes.set_xticks([], minor=True)
            axes.set_xlabel(axis)
        row[0].set_ylabel("time per sample (µs)")
        legend_below(row[0], len(_METHODS))
