"""Section 4.4 of the first paper: two crossing sources and an interferer (Figure 5)."""

from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.doa import Crossing, DirectionTracker, make_crossing
from driftspan.report import GREY, RED
from driftspan.reproduce._findings import L1_PAPER, Findings, Options, Table, listed
from driftspan.reproduce._methods import (
    AGEING,
    BATCH,
    L2_BATCH,
    TRACKING,
    batch_basis,
    line_style,
)
from driftspan.trackers import L1Tracker

_RANK, _WINDOW, _STRIDE = 2, 10, 2
_SHOWN_SNAPSHOTS = (141, 221, 323)
_FREQUENCIES = np.linspace(0, 0.5, 501)
_TOLERANCE = 0.01
_DEFAULT = "DirectionTracker"
_METHODS = (TRACKING, BATCH, L2_BATCH, AGEING, _DEFAULT)
_AMPLITUDES = {"sign": "random signs", "constant": "constant", "phase": "random phases"}
_PUBLISHED_US = {TRACKING: 31300, BATCH: 51400}


class Score(NamedTuple):
    found: float
    """The share of the time at which the two highest peaks are the sources."""
    interferer_db: float
    """The mean height of the spectrum at the interferer; 0 is its floor."""
    microseconds: float


def run(options: Options) -> Findings:
    seeds, scores = options.seeds(full=20, quick=1), {}
    for amplitudes in _AMPLITUDES:
        scenes = [make_crossing(amplitudes=amplitudes, random_state=seed) for seed in seeds]
        for method in _METHODS:
            found, leaks, times = np.array([_score(method, scene) for scene in scenes]).T
            scores[amplitudes, method] = Score(found.mean(), leaks.mean(), np.median(times))

    findings = Findings(
        "Direction of arrival",
        f'Section 4.4 of "{L1_PAPER}". Two sources cross before 20 antennas, and an interferer is '
        "in 30% of the snapshots. The paper's methods stack real on imaginary parts. The sources' "
        "amplitudes have random signs, since the constant ones of equation 38 give a signal of "
        f"rank 1. Values are from {len(seeds)} runs.",
    )
    _judge(findings, {method: scores["sign", method] for method in _METHODS})
    findings.tables["amplitudes"] = Table(
        "The share of the time at which both sources are found, by the kind of amplitude.",
        ("method", *_AMPLITUDES.values()),
        [(method, *(scores[kind, method].found for kind in _AMPLITUDES)) for method in _METHODS],
    )
    _draw(findings, make_crossing(amplitudes="sign", random_state=seeds[0]))
    return findings


def spectra_db(method: str, scene: Crossing) -> tuple[Array, float]:
    """Equation 40 at every snapshot, over its floor, and the median seconds per snapshot.

    The subspace is renewed at snapshots 11, 13, 15 ..., and the first one also stands for those
    before it.
    """
    bases, seconds = zip(*_subspaces(method, scene), strict=True)
    steering = scene.array.steering(np.degrees(np.arcsin(2 * _FREQUENCIES)))
    if method != _DEFAULT:
        steering = _stacked(steering)
    inside = np.array([np.sum(np.abs(basis.conj() @ steering.T) ** 2, axis=0) for basis in bases])
    spectra = -10 * np.log10(np.maximum(1 - inside / scene.array.n_sensors, 1e-12))
    latest = np.maximum(np.arange(len(scene.snapshots)) - _WINDOW, 0) // _STRIDE
    return spectra[latest], float(np.median(seconds)) / _STRIDE


def highest_peaks(spectra: Array) -> Array:
    """The spatial frequencies of each spectrum's two highest local maxima."""
    inner = spectra[:, 1:-1]
    is_peak = (inner > spectra[:, :-2]) & (inner >= spectra[:, 2:])
    return _FREQUENCIES[1 + np.argpartition(np.where(is_peak, inner, -np.inf), -2)[:, -2:]]


def _stacked(values: Array) -> Array:
    return np.hstack([values.real, values.imag])


def _subspaces(method: str, scene: Crossing) -> Iterator[tuple[Array, float]]:
    """Each new basis, and the seconds that learning it took."""
    rows = scene.snapshots if method == _DEFAULT else _stacked(scene.snapshots)
    tracker: DirectionTracker | L1Tracker = L1Tracker(
        _RANK, window=_WINDOW, max_age="auto" if method == AGEING else None
    )
    if method == _DEFAULT:
        tracker = DirectionTracker(scene.array, n_sources=_RANK)
    tracker.track(rows[: _WINDOW + 1 - _STRIDE])
    for stop in range(_WINDOW + 1, len(rows) + 1, _STRIDE):
        window, start = rows[stop - _WINDOW : stop], perf_counter()
        if method == BATCH:
            yield batch_basis(window, _RANK, BATCH), perf_counter() - start
        elif method == L2_BATCH:
            yield np.linalg.svd(window, full_matrices=False)[2][:_RANK], perf_counter() - start
        else:
            for row in window[-_STRIDE:]:
                tracker.update(row)
            seconds = perf_counter() - start
            yield tracker.components_, seconds


def _score(method: str, scene: Crossing) -> Score:
    spectra, seconds = spectra_db(method, scene)
    found = scene.share_found(np.degrees(np.arcsin(2 * highest_peaks(spectra))), _TOLERANCE)
    at_interferer = spectra[:, np.abs(_FREQUENCIES - scene.interferer_frequency).argmin()]
    return Score(found, at_interferer.mean(), 1e6 * seconds)


def _judge(findings: Findings, scores: dict[str, Score]) -> None:
    found, leaks, times = (
        dict(zip(scores, values, strict=True)) for values in zip(*scores.values(), strict=True)
    )
    quantity = f"Share of the time with both peaks within {_TOLERANCE} of the sources"
    for name in TRACKING, BATCH:
        findings.claim(
            "Figure 5", f"{quantity}, {name}", "follows both", found[name], found[name] > 0.5
        )
    findings.claim(
        "Figure 5",
        "Mean height of the spectrum at the interferer in dB",
        f"{TRACKING} lowest, {L2_BATCH} highest",
        listed({name: leaks[name] for name in (TRACKING, BATCH, L2_BATCH)}),
        leaks[TRACKING] < leaks[BATCH] < leaks[L2_BATCH],
    )
    findings.claim(
        "Section 4.4",
        "Time per snapshot in µs",
        f"{TRACKING} is faster ({listed(_PUBLISHED_US)})",
        listed({name: times[name] for name in _PUBLISHED_US}),
        times[TRACKING] < times[BATCH],
    )
    for label, values in (
        ("Share of the time with both peaks right", found),
        ("Height at the interferer in dB", leaks),
        ("Time per snapshot in µs", times),
    ):
        findings.claim("Ours", label, "", listed({n: values[n] for n in (AGEING, _DEFAULT)}))


def _draw(findings: Findings, scene: Crossing) -> None:
    spectra = {method: spectra_db(method, scene)[0] for method in _METHODS}
    caption = (
        "Figure 5, from the first run. MUSIC spectra, with dotted lines at the sources (grey) and "
        "the interferer (red)."
    )
    layout = {"nrows": len(spectra), "ncols": 3, "sharex": True, "sharey": True}
    with findings.plot("figure_5", caption, 6.5, **layout) as grid:
        for column, snapshot in zip(grid.T, _SHOWN_SNAPSHOTS, strict=True):
            for axes, (method, values) in zip(column, spectra.items(), strict=True):
                axes.plot(_FREQUENCIES, values[snapshot - 1], **line_style(method))
                for frequency in scene.frequencies[snapshot - 1]:
                    axes.axvline(frequency, color=GREY, linestyle=":")
                axes.axvline(scene.interferer_frequency, color=RED, linestyle=":")
                axes.set(title=f"{method}, t = {snapshot}", xlim=(0.1, 0.5))
            column[-1].set_xlabel("spatial frequency")
        grid[len(grid) // 2, 0].set_ylabel("dB over the floor")

    caption = "The two highest peaks through the whole of that run. Black lines are the sources."
    with findings.plot("peaks", caption, 2.8, ncols=len(_METHODS), sharey=True) as row:
        for axes, (method, values) in zip(row, spectra.items(), strict=True):
            axes.plot(highest_peaks(values), ".", color=line_style(method)["color"], markersize=2)
            axes.plot(scene.frequencies, color="black", linewidth=0.6)
            axes.set(title=method, xlabel="snapshot", ylim=(0.1, 0.45))
        row[0].set_ylabel("spatial frequency")
