"""The two kinds of background: the built-in low-rank one, and any tracker."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from driftspan._types import Array
from driftspan.state import snapshot_part
from driftspan.video import _low_rank as low_rank
from driftspan.video._bands import on_bands
from driftspan.video._evidence import learn_noise
from driftspan.video._grid import Grid, fill_unseen, repeat_edges
from driftspan.video._review import find_background, note_stillness
from driftspan.video._workspace import Workspace

if TYPE_CHECKING:
    from driftspan.trackers import Tracker

WARM_UP_FRAMES = 25
_MEAN_RATE, _NOISE_RATE = 0.01, 0.02
_STARTING_NOISE = 3.0
_REVIEW_EVERY = 4
_SWITCH_SHARE, _LENIENCY_LEVELS, _MOST_LENIENCY, _LENIENCY_DECAY = 0.03, 3.0, 1.5, 0.92
# A settled model learns from this share of the frames, with steps larger to match.
_LEARNT_SHARE = 1 / 3
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@snapshot_part
class LowRankBackground:
    """A mean image and two learnt images, fitted to each frame with a gain, offset and shift."""

    def __init__(self, work: Workspace, absorb_after_s: float) -> None:
        grid = work.grid
        self.absorb_after_s = absorb_after_s
        self.n_frames = 0
        self.images = np.stack([work.cells, grid.planes(), grid.planes()])
        self.coefficients = np.zeros(len(work.system.ridge))
        self.energy = np.zeros(1, low_rank.ENERGY)
        self.brightness, self.leniency = 1.0, 0.0
        self.noise = grid.planes(2) + np.float32(_STARTING_NOISE)
        self.level = np.zeros(grid.size, np.uint8)
        self.ranked: Array | None = np.zeros((WARM_UP_FRAMES, *work.cells.shape), np.uint8)
        self.former = np.full_like(work.cells, low_rank.NO_VALUE)
        self.reviewed_green = grid.planes(1)[0]
        self.covered_s = grid.planes(1)[0]
        self.stillness = np.zeros(grid.size, np.uint8)
        self.unreviewed_s = 0.0

    @property
    def ready(self) -> bool:
        return self.ranked is None

    def fit(self, work: Workspace, learning: bool) -> None:
        """Find the frame's coefficients."""
        grid = work.grid
        probes = grid.probes[self.n_frames % len(grid.probes)]
        work.misfit, work.brightness = low_rank.fit_probes(
            work.cells, self.images, self.noise, self.level, self.coefficients, probes,
            grid.stride, work.system, work.fit,
        )  # fmt: skip
        coefficients = work.fit.coefficients
        work.shake = math.hypot(coefficients[low_rank.ACROSS], coefficients[low_rank.DOWN])
        # The learnt images only approximate a lamp, so when one switches, judge leniently.
        work.leniency = _LENIENCY_DECAY * self.leniency
        if abs(work.brightness - self.brightness) > _SWITCH_SHARE * self.brightness:
            moved = (coefficients - self.coefficients)[low_rank.FIRST : low_rank.GAIN]
            work.leniency = max(
                work.leniency, min(_MOST_LENIENCY, math.hypot(*moved) / _LENIENCY_LEVELS)
            )

    def predict(self, work: Workspace, first: int, last: int) -> None:
        """Set some rows of `work.expected`."""
        low_rank.predict(
            self.images, work.fit.coefficients, work.expected, work.grid.stride, first, last
        )

    def learn(self, work: Workspace, elapsed_s: float) -> None:
        """Learn the frame that `work` has just judged."""
        self.coefficients[:] = work.fit.coefficients
        self.level[:] = work.level
        self.brightness, self.leniency = work.brightness, work.leniency
        if self.ranked is not None:
            self._warm_up(work, self.ranked)
        else:
            if work.misfit > 1 or self.n_frames < 2 * WARM_UP_FRAMES:
                self._step(work, 1)
            # Unlike every third frame, this choice cannot fall into step with a flicker.
            elif self.n_frames * _GOLDEN_RATIO % 1 < _LEARNT_SHARE:
                self._step(work, 1 / _LEARNT_SHARE)
            self.unreviewed_s += elapsed_s
            if self.n_frames % _REVIEW_EVERY == 0:
                self._review(work)
        self.n_frames += 1

    def picture(self, grid: Grid) -> Array:
        """The background's planes in the last learnt frame's light, without its shake."""
        coefficients, planes = self.coefficients.copy(), grid.planes()
        coefficients[[low_rank.ACROSS, low_rank.DOWN]] = 0
        low_rank.predict(self.images, coefficients, planes, grid.stride, 0, grid.n_rows)
        return planes

    def summary(self, grid: Grid) -> dict[str, Any]:
        return {
            "mean": grid.images(self.images[0]),
            "components": grid.images(self.images[1:]),
            "coefficients": self.coefficients,
            "brightness": float(self.brightness),
            "noise": grid.images(self.noise),
            "covered_s": grid.images(self.covered_s),
            "n_frames": self.n_frames,
            "held_frames": None
            if self.ranked is None
            else grid.images(self.ranked[: self.n_frames]),
        }

    def rebuild(self, summary: dict[str, Any], grid: Grid) -> None:
        self.images[0] = grid.from_images(summary["mean"])
        self.images[1:] = grid.from_images(summary["components"])
        self.coefficients[:], self.brightness = summary["coefficients"], summary["brightness"]
        self.noise[:] = grid.from_images(summary["noise"])
        self.covered_s[:] = grid.from_images(summary["covered_s"])
        self.n_frames = summary["n_frames"]
        if summary["held_frames"] is None or self.ranked is None:
            self.ranked = None
        elif self.n_frames:
            self.ranked[: self.n_frames] = grid.from_images(summary["held_frames"], np.uint8)

    def _warm_up(self, work: Workspace, ranked: Array) -> None:
        grid, mean = work.grid, self.images[0]
        low_rank.insert_sorted(
            work.cells, work.expected, self.coefficients, self.n_frames, ranked, mean
        )
        fill_unseen(mean, grid.ignored_cells, grid.stand_ins, grid.stride)
        count = self.n_frames + 1
        if count % 5 == 0:
            low_rank.noise_from_quartiles(ranked, count, self.noise)
        if count == WARM_UP_FRAMES:
            self.ranked = None
            # The learnt images start as light that grows across the picture, and down it.
            across = np.linspace(-1, 1, grid.stride, dtype=np.float32)
            down = np.linspace(-1, 1, grid.n_rows + 2, dtype=np.float32)[:, None]
            for image, ramp in zip(self.images[1:], (across, down), strict=True):
                image[:] = ((mean.reshape(len(mean), -1, grid.stride) + 1) * ramp).reshape(
                    mean.shape
                )
                image /= np.sqrt(np.mean(image * image))

    def _step(self, work: Workspace, n_frames: float) -> None:
        grid = work.grid
        rate = n_frames * max(_MEAN_RATE, 1 / self.n_frames)
        noise_rate = n_frames * max(_NOISE_RATE, 2 / self.n_frames)
        low_rank.learning_steps(self.coefficients, rate, self.energy, work.steps)

        def learn_band(first: int, last: int) -> None:
            learn_noise(
                work.comparison, work.level, self.stillness, noise_rate, self.noise,
                work.weights, grid.stride, first, last,
            )  # fmt: skip
            low_rank.learn_images(
                work.cells, work.expected, work.weights, work.steps, self.images,
                grid.stride, first, last,
            )  # fmt: skip

        on_bands(learn_band, work.bands)
        fill_unseen(self.images[0], grid.ignored_cells, grid.stand_ins, grid.stride)

    def _review(self, work: Workspace) -> None:
        grid, units = work.grid, work.comparison.luma_unit
        note_stillness(
            work.cells[grid.n_channels // 2], units, work.level, self.unreviewed_s,
            self.reviewed_green, self.stillness, self.covered_s,
        )  # fmt: skip
        self.unreviewed_s = 0.0
        low_rank.restore(
            work.cells, work.expected, work.comparison, self.coefficients, self.images[0],
            self.former, work.scratch.mask, work.review_buffer,
        )  # fmt: skip
        if not len(work.runs):
            return
        for plane in work.expected:
            repeat_edges(plane, grid.stride)
        joining = find_background(
            work.cells, work.expected, work.level, self.stillness, self.covered_s,
            self.absorb_after_s, grid.watched, grid.stride, work.review_buffer, work.scratch,
        )  # fmt: skip
        low_rank.absorb(
            joining, work.cells, work.expected, units, self.coefficients, self.images, self.former
        )


@snapshot_part
class TrackerBackground:
    """A tracker that sees each frame as one row: the watched cells, channel after channel."""

    def __init__(self, work: Workspace, tracker: "Tracker") -> None:
        self.tracker = tracker
        self.n_frames = 0
        self.ready = False
        self.noise = work.grid.planes(2) + np.float32(_STARTING_NOISE)
        self.expected = work.cells.copy()

    def fit(self, work: Workspace, learning: bool) -> None:
        grid = work.grid
        watched = np.flatnonzero(grid.watched)
        # The published methods' constants assume pixels between 0 and 1.
        row = work.cells[:, watched].ravel() / np.float64(255)
        result = self.tracker.update(row) if learning else self.tracker.decompose(row[None])
        work.expected[:, watched] = np.clip(255 * result.low_rank, 0, 255).reshape(-1, len(watched))
        fill_unseen(work.expected, grid.ignored_cells, grid.stand_ins, grid.stride)
        if learning:
            self.ready = bool(result.ready)

    def predict(self, work: Workspace, first: int, last: int) -> None:
        """The tracker has already set every row."""

    def learn(self, work: Workspace, elapsed_s: float) -> None:
        self.expected[:] = work.expected
        if self.ready:
            grid, rate = work.grid, max(_NOISE_RATE, 2 / (WARM_UP_FRAMES + self.n_frames))
            learn_noise(
                work.comparison, work.level, np.zeros_like(work.level), rate, self.noise,
                work.weights, grid.stride, 0, grid.n_rows,
            )  # fmt: skip
            self.n_frames += 1

    def picture(self, grid: Grid) -> Array:
        return self.expected

    def summary(self, grid: Grid) -> dict[str, Any]:
        return {
            "mean": grid.images(self.expected),
            "noise": grid.images(self.noise),
            "n_frames": self.n_frames,
        }

    def rebuild(self, summary: dict[str, Any], grid: Grid) -> None:
        self.expected[:] = grid.from_images(summary["mean"])
        self.noise[:] = grid.from_images(summary["noise"])
        self.n_frames = summary["n_frames"]
        self.ready = self.n_frames > 0
