"""The two kinds of background: the built-in low-rank one, and any tracker."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from driftspan._matrices import GOLDEN_STEP
from driftspan._types import Array
from driftspan.state import snapshot_part
from driftspan.video import _low_rank as low_rank
from driftspan.video._bands import Band, on_bands
from driftspan.video._blobs import mark_nearby
from driftspan.video._detection import Past
from driftspan.video._evidence import (
    STARTING_POOLED_NOISE,
    Judging,
    compare,
    learn_noise,
    learn_pooled_noise,
)
from driftspan.video._grid import Grid, fill_unseen, repeat_edges
from driftspan.video._review import Cover, find_background, note_stillness, patience_at
from driftspan.video._tone import Tone
from driftspan.video._workspace import Workspace

if TYPE_CHECKING:
    from driftspan.trackers import Tracker

WARM_UP_FRAMES = 25
_MEAN_RATE, _NOISE_RATE = 0.01, 0.02
# At first the noise learns at this number over the count of frames. At more, slow people who
# are in view from the start would be learnt as noise.
_EARLY_NOISE = 0.7
_WARM_UP_OFFSET_PRIOR = 25.0
_STARTING_NOISE = 3.0
_USUAL_FRAME_RATE = 25
_REVIEW_EVERY = 4
_SWITCH_SHARE, _LENIENCY_LEVELS, _MOST_LENIENCY, _LENIENCY_DECAY = 0.03, 3.0, 1.5, 0.92
# A settled model learns from this share of the frames, with steps larger to match.
_LEARNT_SHARE = 1 / 3


@snapshot_part
class LowRankBackground:
    """A mean image and two learnt images, fitted to each frame with a gain, offset and shift."""

    def __init__(self, work: Workspace, absorb_after_s: float, tone: Tone) -> None:
        grid = work.grid
        self.absorb_after_s = absorb_after_s
        self.is_thermal = tone.is_thermal
        self.n_frames = 0
        self.basis = low_rank.Basis(
            images=np.stack([work.planes.cells, grid.planes(), grid.planes()]),
            former=np.full_like(work.planes.cells, low_rank.NO_VALUE),
            coefficients=np.zeros(len(work.system.priors)),
            level=np.zeros(grid.size, np.uint8),
            white=tone.white,
        )
        self.energy = np.zeros(1, low_rank.ENERGY)
        self.brightness, self.leniency = 1.0, 0.0
        self.noise = grid.planes(2) + np.float32(_STARTING_NOISE)
        self.pooled_noise = grid.planes(1)[0] + np.float32(STARTING_POOLED_NOISE)
        depth = np.min_scalar_type(math.ceil(tone.white))
        self.ranked: Array | None = np.zeros((WARM_UP_FRAMES, *work.planes.cells.shape), depth)
        self.cover = Cover(
            green=grid.planes(1)[0],
            stillness=np.zeros(grid.size, np.uint8),
            covered_s=grid.planes(1)[0],
        )
        self.raw_level = np.zeros(grid.size, np.uint8)
        self.age_s = self.unreviewed_s = 0.0

    @property
    def ready(self) -> bool:
        return self.ranked is None

    @property
    def past(self) -> Past:
        return Past(self.noise, self.pooled_noise, self.basis.level, self.raw_level)

    def fit(self, work: Workspace, learning: bool) -> None:
        """Find the frame's coefficients."""
        grid = work.grid
        probes = grid.probes[self.n_frames % len(grid.probes)]
        # A mean of few frames is noisy, and a free offset would let the fit flatten it.
        work.system.priors[low_rank.OFFSET] = (
            low_rank.PRIORS[low_rank.OFFSET] if self.ready else _WARM_UP_OFFSET_PRIOR
        )
        work.outlook = low_rank.Outlook(
            *low_rank.fit_probes(work.planes, self.basis, self.noise, probes, work.system, work.fit)
        )
        coefficients = work.system.coefficients
        work.shake = math.hypot(coefficients[low_rank.ACROSS], coefficients[low_rank.DOWN])
        # The learnt images only approximate a lamp, so when one switches, judge leniently.
        work.leniency = _LENIENCY_DECAY * self.leniency
        if abs(work.outlook.brightness - self.brightness) > _SWITCH_SHARE * self.brightness:
            moved = (coefficients - self.basis.coefficients)[low_rank.FIRST : low_rank.GAIN]
            work.leniency = max(
                work.leniency, min(_MOST_LENIENCY, math.hypot(*moved) / _LENIENCY_LEVELS)
            )

    def compare(self, work: Workspace, judging: Judging, band: Band) -> None:
        """Set some rows of `work.planes.expected` and `work.stages.comparison`."""
        low_rank.predict(
            self.basis, work.system.coefficients, work.planes.expected, work.grid.stride, band
        )
        compare(work.planes, self.noise, judging, work.stages.comparison, band)

    def learn(self, work: Workspace, elapsed_s: float) -> None:
        """Learn the frame that `work` has just judged."""
        self.basis.coefficients[:] = work.system.coefficients
        self.basis.level[:] = work.planes.level
        self.brightness, self.leniency = work.outlook.brightness, work.leniency
        if self.ranked is not None:
            self._warm_up(work, self.ranked)
        else:
            if work.outlook.misfit > 1 or self.n_frames < 2 * WARM_UP_FRAMES:
                self._step(work, 1)
            # Unlike every third frame, this choice cannot fall into step with a flicker.
            elif self.n_frames * GOLDEN_STEP % 1 < _LEARNT_SHARE:
                self._step(work, 1 / _LEARNT_SHARE)
            self.unreviewed_s += elapsed_s
            if self.n_frames % _REVIEW_EVERY == 0:
                self._review(work)
        self.n_frames += 1
        self.age_s += elapsed_s

    def picture(self, grid: Grid) -> Array:
        """The background's planes in the last learnt frame's light, without its shake."""
        coefficients, planes = self.basis.coefficients.copy(), grid.planes()
        coefficients[[low_rank.ACROSS, low_rank.DOWN]] = 0
        low_rank.predict(self.basis, coefficients, planes, grid.stride, Band(0, grid.n_rows))
        return planes

    def summary(self, grid: Grid) -> dict[str, Any]:
        return {
            "mean": grid.images(self.basis.images[0]),
            "components": grid.images(self.basis.images[1:]),
            "coefficients": self.basis.coefficients,
            "brightness": float(self.brightness),
            "noise": grid.images(self.noise),
            "pooled_noise": grid.images(self.pooled_noise),
            "age_s": self.age_s,
            "covered_s": grid.images(self.cover.covered_s),
            "n_frames": self.n_frames,
            "held_frames": None
            if self.ranked is None
            else grid.images(self.ranked[: self.n_frames]),
        }

    def rebuild(self, summary: dict[str, Any], grid: Grid) -> None:
        self.basis.images[0] = grid.from_images(summary["mean"])
        self.basis.images[1:] = grid.from_images(summary["components"])
        self.basis.coefficients[:], self.brightness = summary["coefficients"], summary["brightness"]
        self.noise[:] = grid.from_images(summary["noise"])
        self.cover.covered_s[:] = grid.from_images(summary["covered_s"])
        self.n_frames = summary["n_frames"]
        self.age_s = summary.get("age_s", self.n_frames / _USUAL_FRAME_RATE)
        if "pooled_noise" in summary:
            self.pooled_noise[:] = grid.from_images(summary["pooled_noise"])
        if summary["held_frames"] is None or self.ranked is None:
            self.ranked = None
        elif self.n_frames:
            self.ranked[: self.n_frames] = grid.from_images(summary["held_frames"])

    def _warm_up(self, work: Workspace, ranked: Array) -> None:
        grid, mean = work.grid, self.basis.images[0]
        low_rank.insert_sorted(work.planes, self.basis, self.n_frames, ranked)
        fill_unseen(mean, grid.ignored_cells, grid.stand_ins, grid.stride)
        count = self.n_frames + 1
        if count % 5 == 0:
            low_rank.noise_from_quartiles(ranked, count, self.noise)
            # So few frames make some cells look calmer than the sensor is.
            typical = np.sort(self.noise[0, grid.probes[0]])[grid.probes.shape[1] // 2]
            np.maximum(self.noise[0], typical, out=self.noise[0])
        if count == WARM_UP_FRAMES:
            self.ranked = None
            # The learnt images start as light that grows across the picture, and down it.
            across = np.linspace(-1, 1, grid.stride, dtype=np.float32)
            down = np.linspace(-1, 1, grid.n_rows + 2, dtype=np.float32)[:, None]
            for image, ramp in zip(self.basis.images[1:], (across, down), strict=True):
                image[:] = ((mean.reshape(len(mean), -1, grid.stride) + 1) * ramp).reshape(
                    mean.shape
                )
                image /= np.sqrt(np.mean(image * image))

    def _step(self, work: Workspace, n_frames: float) -> None:
        grid = work.grid
        rate = n_frames * max(_MEAN_RATE, 1 / self.n_frames)
        noise_rate = n_frames * max(_NOISE_RATE, _EARLY_NOISE / self.n_frames)
        low_rank.learning_steps(self.basis.coefficients, rate, self.energy, work.steps)

        def learn_band(band: Band) -> None:
            stillness = self.cover.stillness
            learn_noise(
                work.planes, work.stages.comparison, stillness, noise_rate, self.noise, band
            )
            low_rank.learn_images(work.planes, work.steps, self.basis.images, band)

        mark_nearby(work.planes, work.stages.scratch.spare)
        if work.is_pooled:
            learn_pooled_noise(
                work.stages.comparison.pooled_z, work.planes.nearby, noise_rate, self.pooled_noise
            )
        on_bands(learn_band, work.bands)
        fill_unseen(self.basis.images[0], grid.ignored_cells, grid.stand_ins, grid.stride)

    def _review(self, work: Workspace) -> None:
        grid, units = work.grid, work.stages.comparison.luma_unit
        planes, scratch, buffer = work.planes, work.stages.scratch, work.review_buffer
        note_stillness(planes, units, self.unreviewed_s, self.cover)
        self.unreviewed_s = 0.0
        low_rank.restore(planes, work.stages.comparison, self.basis, scratch.mask, buffer)
        if not len(work.runs):
            return
        for plane in work.planes.expected:
            repeat_edges(plane, grid.stride)
        patience = patience_at(self.age_s, self.absorb_after_s, self.is_thermal)
        joining = find_background(planes, self.cover, patience, buffer, scratch)
        low_rank.absorb(joining, planes, units, self.basis)


@snapshot_part
class TrackerBackground:
    """A tracker that sees each frame as one row: the watched cells, channel after channel."""

    def __init__(self, work: Workspace, tracker: "Tracker", tone: Tone) -> None:
        self.white = tone.white
        self.tracker = tracker
        self.n_frames = 0
        self.ready = False
        self.noise = work.grid.planes(2) + np.float32(_STARTING_NOISE)
        self.expected = work.planes.cells.copy()
        self.raw_level = np.zeros(work.grid.size, np.uint8)

    @property
    def past(self) -> Past:
        """Nothing is pooled, and the last mask is not favoured."""
        return Past(self.noise, self.noise[0], np.zeros_like(self.raw_level), self.raw_level)

    def fit(self, work: Workspace, learning: bool) -> None:
        grid = work.grid
        watched = np.flatnonzero(grid.watched)
        # The published methods' constants assume pixels between 0 and 1.
        row = work.planes.cells[:, watched].ravel() / np.float64(255)
        result = self.tracker.update(row) if learning else self.tracker.decompose(row[None])
        levels = np.clip(255 * result.low_rank, 0, self.white)
        work.planes.expected[:, watched] = levels.reshape(-1, len(watched))
        fill_unseen(work.planes.expected, grid.ignored_cells, grid.stand_ins, grid.stride)
        if learning:
            self.ready = bool(result.ready)

    def compare(self, work: Workspace, judging: Judging, band: Band) -> None:
        compare(work.planes, self.noise, judging, work.stages.comparison, band)

    def learn(self, work: Workspace, elapsed_s: float) -> None:
        self.expected[:] = work.planes.expected
        if self.ready:
            grid, rate = work.grid, max(_NOISE_RATE, 2 / (WARM_UP_FRAMES + self.n_frames))
            restless, whole = np.zeros_like(work.planes.level), Band(0, grid.n_rows)
            learn_noise(work.planes, work.stages.comparison, restless, rate, self.noise, whole)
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
