"""Section 4.2 of the first paper: moving objects under changing light (Figures 2 and 3)."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import auc, roc_curve

from driftspan import baselines
from driftspan._types import Array
from driftspan.reproduce._clip import Clip, read_clip
from driftspan.reproduce._findings import L1_PAPER, Findings, Options, Table, legend_below, listed
from driftspan.reproduce._methods import (
    AGEING,
    BATCH,
    GRASTA,
    IRW,
    OMOGMF,
    REPROCS,
    TRACKING,
    batch_basis,
    line_style,
)
from driftspan.trackers import L1Tracker, Tracker
from driftspan.video import BackgroundSubtractor

_WINDOW, _REHEARSAL = 8, 200
_AROUND_DUSK, _ADAPTED_PERCENT = 30, 5
_THRESHOLD = 25.0  # Grey levels; the paper names none.
_FALSE_RATES = (0.001, 0.01, 0.1)
_QUICK_PIXELS = 2500
_DEFAULT = "BackgroundSubtractor"
_TRACKERS: dict[str, Callable[[], Tracker]] = {
    TRACKING: lambda: L1Tracker(1, window=_WINDOW, max_age=None),
    GRASTA: lambda: baselines.GRASTA(
        1, step=0.01, subsample=0.1, min_rounds=20, max_rounds=20, warmup=_WINDOW
    ),
    REPROCS: lambda: baselines.ReProCS(10, warmup=_WINDOW),
    OMOGMF: lambda: baselines.OMoGMF(1, n_gaussians=2, warmup=_WINDOW),
    AGEING: lambda: L1Tracker(1, window=_WINDOW),
}
_RIVALS = (GRASTA, REPROCS, OMOGMF)


class Separation(NamedTuple):
    """The chosen frames' parts, each (n_chosen, height, width), and the time for every frame."""

    background: Array
    foreground: Array
    mask: Array
    seconds: Array

    def at(self, places: Array) -> "Separation":
        return Separation(
            self.background[places], self.foreground[places], self.mask[places], self.seconds
        )


class Score(NamedTuple):
    false_rates: Array
    true_rates: Array
    f_measure: float
    ghosts: float
    """The share of the true background that the mask marks."""

    def true_rate_at(self, false_rate: Any) -> Any:
        return np.interp(false_rate, self.false_rates, self.true_rates)


def run(options: Options) -> Findings:
    assert options.video is not None
    assert options.masks is not None
    clip = read_clip(options.video, options.masks, _WINDOW)
    if options.quick:
        clip = _thinned(clip)
    n_frames, height, width = clip.frames.shape
    findings = Findings(
        "Moving objects in video",
        f'Section 4.2 of "{L1_PAPER}", on {options.video.name}: {n_frames} grey frames of '
        f"{width}x{height}, with {len(clip.labelled)} masks. The paper's methods have rank 1 and "
        f"start from {_WINDOW} frames, and their masks are the pixels over {_THRESHOLD:g} grey "
        "levels from the background. The verdicts apply only if this is the Lobby sequence.",
    )
    # Two frames around the sharpest fall in brightness, and three that have masks.
    dusk = np.diff(clip.frames.mean(axis=(1, 2))).argmin()
    before, after = np.clip([dusk - _AROUND_DUSK, dusk + _AROUND_DUSK], _WINDOW, n_frames - 1)
    shown = np.array([before, after, *clip.labelled[[0, len(clip.labelled) // 2, -1]]])
    chosen = np.union1d(shown, clip.labelled)
    scores, views = {}, {}
    for method in (*_TRACKERS, IRW, BATCH, _DEFAULT):
        separate(method, clip.frames[:_REHEARSAL], np.array([_WINDOW]))  # Loads the kernels.
        parts = separate(method, clip.frames, chosen)
        scores[method] = score(parts.at(chosen.searchsorted(clip.labelled)), clip.labels)
        views[method] = parts.at(chosen.searchsorted(shown))
    seconds = {method: view.seconds.cumsum() for method, view in views.items()}
    marked = {name: 100 * views[name].mask[1].mean() for name in (TRACKING, AGEING, _DEFAULT)}
    findings.claim(
        "Figure 2",
        f"% of the picture in the mask, {after - dusk} frames after the light goes off",
        f"{TRACKING} adapts",
        listed(marked),
        marked[TRACKING] < _ADAPTED_PERCENT,
    )
    _judge(findings, scores, {method: total[-1] for method, total in seconds.items()})
    _draw_frames(findings, clip.frames, shown, views)
    _draw_curves(findings, scores, seconds)
    return findings


def separate(method: str, frames: Array, chosen: Array) -> Separation:
    """Run a method over all frames. `chosen` holds rising frame numbers."""
    if method == _DEFAULT:
        return _subtract(frames, chosen)
    # The batch methods take the frames in groups, and the trackers one by one.
    tracker = _TRACKERS[method]() if method in _TRACKERS else None
    step, seconds, backgrounds = 1 if tracker else _WINDOW, np.zeros(len(frames)), []
    for first in range(0, len(frames), step):
        group = frames[first : first + step]
        rows, start = group.reshape(len(group), -1) / 255, perf_counter()
        if tracker:
            expected = tracker.update(rows[0]).low_rank
        else:
            basis = batch_basis(rows, 1, method)
            expected = rows @ basis.T @ basis
        seconds[first] = perf_counter() - start
        inside = chosen[(first <= chosen) & (chosen < first + step)] - first
        backgrounds.append(255 * expected.reshape(group.shape)[inside])
    background = np.concatenate(backgrounds)
    foreground = np.abs(frames[chosen] - background)
    return Separation(background, foreground, foreground > _THRESHOLD, seconds)


def score(parts: Separation, labels: Array) -> Score:
    """Pool the scored pixels of all labelled frames."""
    scored = labels >= 0
    truth, marked = labels[scored] == 1, parts.mask[scored]
    false_rates, true_rates, _ = roc_curve(truth, parts.foreground[scored])
    f_measure = 2 * np.sum(truth & marked) / (truth.sum() + marked.sum())
    return Score(false_rates, true_rates, float(f_measure), float(marked[~truth].mean()))


def _subtract(frames: Array, chosen: Array) -> Separation:
    subtractor, seconds, kept = BackgroundSubtractor(n_threads=1), np.zeros(len(frames)), []
    for number, frame in enumerate(frames):
        start = perf_counter()
        mask = subtractor.apply(frame)
        seconds[number] = perf_counter() - start
        if number in chosen:
            kept.append((subtractor.background_, subtractor.foreground_, mask > 0))
    background, foreground, mask = (np.array(part) for part in zip(*kept, strict=True))
    return Separation(background, foreground, mask, seconds)


def _thinned(clip: Clip) -> Clip:
    """Every few pixels, unless that would lose all of the foreground or background."""
    step = int(np.ceil(np.sqrt(clip.frames[0].size / _QUICK_PIXELS)))
    frames, labels = (images[:, ::step, ::step].copy() for images in (clip.frames, clip.labels))
    return Clip(frames, clip.labelled, labels) if np.isin((0, 1), labels).all() else clip


def _judge(findings: Findings, scores: dict[str, Score], seconds: dict[str, float]) -> None:
    ghosts = {name: 100 * scores[name].ghosts for name in (TRACKING, IRW, BATCH)}
    findings.claim(
        "Figure 2",
        "Ghosts: % of the true background in the mask",
        f"{TRACKING} has the fewest",
        listed(ghosts),
        ghosts[TRACKING] < min(ghosts[IRW], ghosts[BATCH]),
    )
    for rate in _FALSE_RATES:
        found = {name: scores[name].true_rate_at(rate) for name in (TRACKING, *_RIVALS)}
        findings.claim(
            "Figure 3a",
            f"True positive rate at {rate:.1%} false positives",
            f"{TRACKING} highest",
            listed(found),
            found[TRACKING] == max(found.values()),
        )
    times = {name: seconds[name] for name in (TRACKING, *_RIVALS)}
    findings.claim(
        "Figure 3b",
        "Seconds for the whole video",
        f"{REPROCS} much the slowest",
        listed(times),
        times[REPROCS] > 2 * max(times[name] for name in (TRACKING, GRASTA, OMOGMF)),
    )
    ours = {name: scores[name].true_rate_at(0.01) for name in (AGEING, _DEFAULT)}
    findings.claim("Ours", "True positive rate at 1.0% false positives", "", listed(ours))
    findings.tables["methods"] = Table(
        "All methods. The ROC curve is that of the grey foreground, and the F-measure that of the "
        "mask.",
        ("method", "area under curve", "F-measure", "seconds"),
        [
            (name, float(auc(s.false_rates, s.true_rates)), s.f_measure, seconds[name])
            for name, s in scores.items()
        ],
    )


def _draw_frames(
    findings: Findings, frames: Array, shown: Array, views: dict[str, Separation]
) -> None:
    methods = (TRACKING, IRW, BATCH, AGEING, _DEFAULT)
    height = 0.3 + 11.6 * min(frames.shape[1] / frames.shape[2], 1.5)
    for letter, part, white in ("b", "background", 255), ("c", "foreground", 100), ("d", "mask", 1):
        rows = {"frame": (frames[shown], 255)}
        rows |= {method: (getattr(views[method], part), white) for method in methods}
        caption = (
            f"Figure 2{letter}. Each method's {part} before and after the video's sharpest fall in "
            "brightness, and in three frames that have masks."
        )
        layout = {"nrows": len(rows), "ncols": len(shown)}
        with findings.plot(f"figure_2{letter}", caption, height, **layout) as grid:
            for row, (name, (images, brightest)) in zip(grid, rows.items(), strict=True):
                for axes, image in zip(row, images, strict=True):
                    axes.imshow(image, cmap="gray", vmin=0, vmax=brightest)
                    axes.set(xticks=[], yticks=[])
                row[0].set_ylabel(name, fontsize=8)
            for axes, number in zip(grid[0], shown, strict=True):
                axes.set_title(f"frame {number}")


def _draw_curves(findings: Findings, scores: dict[str, Score], seconds: dict[str, Array]) -> None:
    caption = "Figure 3. ROC curves of the grey foreground, and the time spent so far."
    rates = np.geomspace(1e-4, 1, 200)
    with findings.plot("figure_3", caption, 4, ncols=2) as (left, right):
        for name in (*_TRACKERS, _DEFAULT):
            left.semilogx(rates, scores[name].true_rate_at(rates), **line_style(name))
            frames = np.arange(_WINDOW, len(seconds[name]))
            right.semilogy(frames, seconds[name][frames], **line_style(name))
        left.set(title="(a)", xlabel="false positive rate", ylabel="true positive rate")
        right.set(title="(b)", xlabel="frame", ylabel="accumulated time (s)")
        legend_below(left, len(_TRACKERS) + 1)
