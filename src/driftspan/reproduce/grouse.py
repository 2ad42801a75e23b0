"""Section V of the second paper: adaptive against random measurements (Figures 1 to 3)."""

from typing import Any, NamedTuple

import numpy as np

from driftspan._matrices import random_basis
from driftspan._types import Array
from driftspan.report import BLUE, GREEN, RED
from driftspan.reproduce._findings import (
    SENSING_PAPER,
    Findings,
    Options,
    agrees,
    legend_below,
    listed,
)
from driftspan.sensing import ActiveSensor, improvement_bound, sample_bound


class Setting(NamedTuple):
    rank: int
    n_measurements: int
    most_samples: int


_WIDTH, _TARGET, _STOP = 200, 0.99, 0.995
_PANELS = {"a": Setting(5, 10, 5000), "b": Setting(2, 5, 3000), "c": Setting(5, 30, 1000)}
_BUDGETS = [_PANELS["a"], Setting(5, 15, 3000), Setting(5, 20, 2000), _PANELS["c"]]
_BUDGETS += [Setting(5, 50, 1000)]
_NAMES = {"random": "non-adaptive", "adaptive": "adaptive", "sweep": "sweep (our default)"}
_COLOURS = {"random": BLUE, "adaptive": RED, "sweep": GREEN}
_PUBLISHED = ("random", "adaptive")
_RADIUS, _N_DOTS, _N_TRACES = 0.01, 3000, 20
_ITERATES_PER_RUN = 2  # The paper asks for 400 within the radius, from 200 runs.

# For each design, the determinant similarity of each run after 0, 1, 2 ... samples.
Traces = dict[str, list[Array]]


def run(options: Options) -> Findings:
    seeds = options.seeds(full=100, quick=2)
    traces = {
        setting: {design: [trace(setting, design, seed) for seed in seeds] for design in _NAMES}
        for setting in {*_PANELS.values(), *_BUDGETS}
    }
    findings = Findings(
        "Adaptive sensing",
        f'Section V of "{SENSING_PAPER}". Greedy GROUSE learns a subspace of rank d in {_WIDTH} '
        f"dimensions from m measurements a sample, without noise. {len(seeds)} runs; the paper "
        "has 200. ζ is the determinant similarity.",
    )
    panels = {letter: traces[setting] for letter, setting in _PANELS.items()}
    _judge_convergence(findings, panels)
    _draw_convergence(findings, panels)
    _judge_improvement(findings, panels)
    _draw_improvement(findings, panels, _ITERATES_PER_RUN * max(len(seeds), 10))
    _study_phases(findings, [traces[setting] for setting in _BUDGETS])
    return findings


def trace(setting: Setting, design: str, seed: int) -> Array:
    """The similarity before each sample, until it has converged or the samples run out."""
    rng = np.random.default_rng(seed)
    truth = random_basis(rng, setting.rank, _WIDTH, np.dtype(float))
    sensor = ActiveSensor(_WIDTH, setting.rank, setting.n_measurements, design, random_state=seed)
    similarities = []
    for weights in rng.standard_normal((setting.most_samples + 1, setting.rank)):
        # Equation 7. Both bases are orthonormal, which the general metric would establish anew.
        similarities.append(np.linalg.det(sensor.components_ @ truth.T) ** 2)
        if similarities[-1] >= _STOP:
            break
        sensor.tell(sensor.ask() @ (weights @ truth))
    return np.minimum(similarities, 1)


def _samples_until(runs: list[Array], similarity: float) -> Array:
    """How many samples each run took; infinite if it never got there."""
    return np.array(
        [np.argmax(run >= similarity) if run.max() >= similarity else np.inf for run in runs], float
    )


def _quartiles(counts: Array) -> Array:
    # Interpolation between runs would fail on the infinite ones.
    return np.asarray(np.quantile(counts, [0.25, 0.5, 0.75], method="nearest"))


def _steps(runs: list[Array]) -> tuple[Array, Array]:
    """Each step's similarity, and the factor by which the step changed it."""
    before = np.concatenate([run[:-1] for run in runs])
    return before, np.concatenate([run[1:] for run in runs]) / before


def _title(letter: str) -> str:
    return f"({letter}) d = {_PANELS[letter].rank}, m = {_PANELS[letter].n_measurements}"


def _judge_convergence(findings: Findings, panels: dict[str, Traces]) -> None:
    counts = {
        letter: {design: _samples_until(runs, _TARGET) for design, runs in traces.items()}
        for letter, traces in panels.items()
    }
    for letter, setting in _PANELS.items():
        plain, adaptive = (_quartiles(counts[letter][design])[1] for design in _PUBLISHED)
        shown = plain if np.isfinite(plain) else f"over {setting.most_samples}"
        findings.claim(
            f"Figure 1{letter}",
            f"Median samples until ζ = {_TARGET}, {_title(letter)[4:]}",
            "similar" if letter == "c" else "fewer if adaptive",
            listed({"non-adaptive": shown, "adaptive": adaptive}),
            agrees(plain, adaptive) if letter == "c" else adaptive < plain,
        )
    spreads = {_NAMES[d]: np.ptp(_quartiles(counts["a"][d])) for d in _PUBLISHED}
    findings.claim(
        "Figure 1a",
        "Interquartile range of those samples",
        "smaller if adaptive",
        listed(spreads),
        spreads["adaptive"] < spreads["non-adaptive"],
    )
    converged = np.isfinite(counts["b"]["random"])
    findings.claim(
        "Figure 1b",
        f"Non-adaptive runs that converge in {_PANELS['b'].most_samples} samples",
        "rare",
        f"{converged.sum()} of {len(converged)}",
        converged.mean() <= 0.25,
    )
    for letter, setting in _PANELS.items():
        bound = sample_bound(_WIDTH, setting.rank, setting.n_measurements, _TARGET)
        most = np.quantile(counts[letter]["adaptive"], 0.9, method="higher")
        quantity = f"Samples within which 90% of the adaptive runs converge, ({letter})"
        findings.claim("Theorem 1", quantity, f"at most {bound}", most, most <= bound)
    ours = {f"({letter})": _quartiles(counts[letter]["sweep"])[1] for letter in counts}
    findings.claim("Ours", f"Median samples until ζ = {_TARGET}, sweep", "", listed(ours))


def _draw_convergence(findings: Findings, panels: dict[str, Traces]) -> None:
    caption = f"Figure 1. Up to {_N_TRACES} single runs (thin), and the mean of all (thick)."
    with findings.plot("figure_1", caption, ncols=3, sharey=True) as row:
        for axes, (letter, traces) in zip(row, panels.items(), strict=True):
            length = max(len(run) for runs in traces.values() for run in runs)
            for design, runs in traces.items():
                padded = np.array([np.pad(run, (0, length - len(run)), "edge") for run in runs])
                colour = _COLOURS[design]
                axes.plot(padded[:_N_TRACES].T, color=colour, linewidth=0.4, alpha=0.3)
                axes.plot(padded.mean(axis=0), color=colour, linewidth=2, label=_NAMES[design])
            axes.set(title=_title(letter), xlabel="samples")
        row[0].set_ylabel("determinant similarity ζ")
        legend_below(row[0], 3)


def _gain_over_bound(letter: str, runs: list[Array], low: float, high: float) -> float:
    """The mean relative gain of the steps from low ≤ ζ < high, over what Lemma 1 promises."""
    before, factors = _steps(runs)
    inside, setting = (low <= before) & (before < high), _PANELS[letter]
    bound = improvement_bound(_WIDTH, setting.rank, setting.n_measurements, before[inside])
    return float(np.sum(factors[inside] - 1) / np.sum(bound - 1)) if inside.any() else np.nan


def _judge_improvement(findings: Findings, panels: dict[str, Traces]) -> None:
    # Near ζ = 0 single factors reach thousands, and would decide any mean.
    early, late = (_RADIUS, 0.5), (0.5, 1.0)

    def gains(design: str, span: tuple[float, float]) -> dict[str, float]:
        return {f"({k})": _gain_over_bound(k, panels[k][design], *span) for k in panels}

    adaptive, plain, close = (
        gains("adaptive", early),
        gains("random", early),
        gains("adaptive", late),
    )
    findings.claim(
        "Lemma 1",
        "Adaptive gain per step over the bound's, ζ above 1/2",
        "at least 1",
        listed(close),
        all(gain >= 1 for gain in close.values()),
    )
    findings.claim(
        "Figure 2",
        "The same",
        "close to 1",
        listed(close),
        all(agrees(gain, 1) for gain in close.values()),
    )
    findings.claim(
        "Figure 2",
        f"The same for ζ from {_RADIUS} to 1/2",
        "well above 1",
        listed(adaptive),
        all(gain > 1 and not agrees(gain, 1) for gain in adaptive.values()),
    )
    findings.claim(
        "Figure 2",
        "The same for non-adaptive steps",
        "lower in (a), negative in (b), similar in (c)",
        listed(plain),
        plain["(a)"] < adaptive["(a)"]
        and plain["(b)"] < 0
        and agrees(plain["(c)"], adaptive["(c)"]),
    )


def _draw_improvement(findings: Findings, panels: dict[str, Traces], least_iterates: int) -> None:
    caption = (
        f"Figure 2. {_N_DOTS} single steps (dots), and the mean of the steps within {_RADIUS} of "
        f"each ζ where there are at least {least_iterates} (lines)."
    )
    grid, rng = np.linspace(2 * _RADIUS, 1, 50), np.random.default_rng(0)
    with findings.plot("figure_2", caption, ncols=3) as row:
        for axes, (letter, traces) in zip(row, panels.items(), strict=True):
            for design in _PUBLISHED:
                before, factors = _steps(traces[design])
                dots, colour = rng.permutation(len(before))[:_N_DOTS], _COLOURS[design]
                axes.plot(before[dots], factors[dots], ".", color=colour, markersize=1.5, alpha=0.2)
                near = (factors[np.abs(before - centre) <= _RADIUS] for centre in grid)
                means = [some.mean() if len(some) >= least_iterates else np.nan for some in near]
                axes.plot(grid, means, color=colour, linewidth=1.6, label=_NAMES[design], zorder=3)
            bound = improvement_bound(_WIDTH, *_PANELS[letter][:2], grid)
            axes.plot(grid, bound, color=GREEN, linewidth=1.6, label="bound of Lemma 1", zorder=4)
            axes.axhline(1, color="black", linewidth=0.5)
            reach = bound[0] - 1
            axes.set(title=_title(letter), xlabel="ζ", ylim=(1 - 2 * reach, 1 + 6 * reach))
        row[0].set_ylabel("ζ after a step, over ζ before it")
        legend_below(row[0], 3)


def _phase_lengths(runs: list[Array]) -> tuple[Array, Array]:
    """The samples until ζ = 1/2, and from there to the target, of the runs that finish each."""
    half, done = _samples_until(runs, 0.5), _samples_until(runs, _TARGET)
    finished = np.isfinite(done)
    return half[np.isfinite(half)], done[finished] - half[finished]


def _study_phases(findings: Findings, by_budget: list[Traces]) -> None:
    budgets = [setting.n_measurements for setting in _BUDGETS]
    # Per design, an array indexed by budget, phase, and mean, lower quartile or upper quartile.
    summaries = {
        design: np.array([[_describe(p) for p in _phase_lengths(t[design])] for t in by_budget])
        for design in _NAMES
    }
    first, second = (summaries["random"][:, :, 0] / summaries["adaptive"][:, :, 0]).T
    for source, span, ratios, published, verdict in (
        (
            "Figure 3a",
            "until ζ = 1/2",
            first,
            "above 1, and less so as m grows",
            np.mean(first > 1) > 0.5 and first[0] > first[-1],
        ),
        (
            "Figure 3b",
            f"from there to {_TARGET}",
            second,
            "close to 1",
            all(agrees(ratio, 1) for ratio in second),
        ),
    ):
        measured = listed({f"m = {m}": ratio for m, ratio in zip(budgets, ratios, strict=True)})
        quantity = f"Mean samples {span}, non-adaptive over adaptive"
        findings.claim(source, quantity, published, measured, verdict)

    caption = f"Figure 3. Mean and interquartile range, with d = {_BUDGETS[0].rank}."
    titles = "(a) From the start to ζ = 1/2", f"(b) From ζ = 1/2 to {_TARGET}"
    with findings.plot("figure_3", caption, ncols=2) as row:
        for phase, axes in enumerate(row):
            for design, summary in summaries.items():
                (mean, low, high), colour = summary[:, phase].T, _COLOURS[design]
                axes.plot(budgets, mean, ".-", color=colour, label=_NAMES[design])
                axes.fill_between(budgets, low, high, color=colour, alpha=0.2, linewidth=0)
            axes.set(title=titles[phase], xlabel="measurements m", ylabel="samples", xticks=budgets)
        legend_below(row[0], 3)


def _describe(lengths: Array) -> list[Any]:
    return [lengths.mean(), *np.quantile(lengths, [0.25, 0.75])] if len(lengths) else [np.nan] * 3
