"""The background subtractor: checks a frame, and takes it through the steps."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from driftspan._types import Array
from driftspan.errors import InputError, check_count, check_number
from driftspan.model import OnlineModel
from driftspan.state import storable
from driftspan.video._bands import Band, on_bands
from driftspan.video._blobs import (
    find_regions,
    keep_objects,
    measure_regions,
)
from driftspan.video._detection import MIN_CELLS, MIN_LARGE_CELLS, Rules, find_objects
from driftspan.video._evidence import (
    LUMA_FLOOR,
    LUMA_SHARE,
    THERMAL_FLOOR,
    Judging,
)
from driftspan.video._grid import (
    MAX_CELL_PX,
    Grid,
    automatic_cell_px,
    copy_uncovered,
    draw_mask,
    fill_unseen,
)
from driftspan.video._models import WARM_UP_FRAMES, LowRankBackground, TrackerBackground
from driftspan.video._region import check_region, region_pixels
from driftspan.video._scene import SceneWatch
from driftspan.video._tone import Tone, choose_tone, is_unsuitable
from driftspan.video._visibility import Visibility
from driftspan.video._workspace import Workspace

if TYPE_CHECKING:
    from driftspan.trackers import Tracker

MAX_PIXELS = 8192 * 4320
_DEPTHS = np.dtype(np.uint8), np.dtype(np.uint16)

_TONE_CHECK_FRAMES = 16
_Background = LowRankBackground | TrackerBackground
_rehearsed: set[tuple[np.dtype, bool]] = set()


@storable("video.BackgroundSubtractor")
class BackgroundSubtractor(OnlineModel):
    """Find the moving objects in video from a fixed camera, frame by frame.

    Changes of light, camera shake, swaying leaves and cast shadows count as background.

    Parameters
    ----------
    tracker : Tracker, optional
        Any tracker to use as the background model, in place of the built-in one.
    ignore : ndarray of shape (height, width), or list of polygons, optional
        What to leave out: the nonzero pixels of an image, or the insides of polygons given as
        lists of (x, y) corners in pixels.
    watch : ndarray of shape (height, width), or list of polygons, optional
        Report objects only there. The rest of the picture still tells of light and shake.
    sensitivity : float
        Above 1, fainter objects are found, and more false ones; 2 halves the contrast needed.
    absorb_after_s : float
        An object that stays put joins the background after this long; `inf` for never.
    frame_rate : float
        Frames a second. It sets the clock when `apply` is given no times.
    min_area_px : int, optional
        Smaller objects are dropped. By default, six cells, or three cells of 3 pixels or more.
    cell_px : int, optional
        The side of the square cells that frames are averaged into, from 1 to 16. By default 1 up
        to 30,000 pixels, 2 up to about 800 × 600, and 4 at 1920 × 1080; less if `min_area_px`
        needs it.
    n_threads : int, optional
        The most threads to use; by default up to four. Results do not depend on it.

    Attributes
    ----------
    scene_changed_ : bool
        Whether the last frame made the model start again, as after a pan or a cut; if frozen,
        whether it showed another scene.
    lighting_changed_ : bool
        Whether a quick change of the overall brightness showed at the last frame.
    n_frames_seen_ : int
        The number of frames learnt.

    Examples
    --------
    >>> frame = np.full((48, 64), 90, np.uint8)
    >>> subtractor = BackgroundSubtractor()
    >>> _ = subtractor.apply(frame)
    >>> frame[10:20, 30:40] = 220
    >>> mask = subtractor.apply(frame)
    >>> subtractor.boxes_.tolist()
    [[30, 10, 10, 10]]
    """

    _transient = ("_work", "scene_changed_", "lighting_changed_")
    _summary_shapes: ClassVar[dict[str, str]] = {
        "background": "height width n_channels",
        "mean": "n_channels n_rows n_columns",
        "components": "rank n_channels n_rows n_columns",
        "noise": "luma_and_chroma n_rows n_columns",
        "pooled_noise": "n_rows n_columns",
        "covered_s": "n_rows n_columns",
        "held_frames": "n_frames n_channels n_rows n_columns",
    }
    _work: Workspace | None = None
    scene_changed_ = False
    lighting_changed_ = False

    def __init__(
        self,
        tracker: "Tracker | None" = None,
        *,
        ignore: Array | Sequence[ArrayLike] | None = None,
        watch: Array | Sequence[ArrayLike] | None = None,
        sensitivity: float = 1.0,
        absorb_after_s: float = 30.0,
        frame_rate: float = 25.0,
        min_area_px: int | None = None,
        cell_px: int | None = None,
        n_threads: int | None = None,
    ) -> None:
        if tracker is not None and not hasattr(tracker, "update"):
            raise InputError(
                f"tracker must be a tracker such as L1Tracker(1), or None; got {tracker!r}."
            )
        if cell_px is not None and check_count("cell_px", cell_px) > MAX_CELL_PX:
            raise InputError(f"cell_px must be at most {MAX_CELL_PX}; got {cell_px}.")
        self.tracker = tracker
        self.ignore = None if ignore is None else check_region("ignore", ignore)
        self.watch = None if watch is None else check_region("watch", watch)
        self.sensitivity = check_number("sensitivity", sensitivity, 0.1, 10, "[]")
        self.absorb_after_s = check_number("absorb_after_s", absorb_after_s, 0, math.inf, "(]")
        self.frame_rate = check_number("frame_rate", frame_rate, 0, math.inf)
        self.min_area_px = None if min_area_px is None else check_count("min_area_px", min_area_px)
        self.cell_px = None if cell_px is None else int(cell_px)
        self.n_threads = None if n_threads is None else check_count("n_threads", n_threads)
        self._shape: tuple[int, ...] | None = None
        self._cell_px = self.cell_px
        self._tone = Tone()
        self._visibility = Visibility()
        self._model: _Background | None = None
        self._plate: Array = np.zeros((0, 0, 0), np.uint8)
        self._time_s: float | None = None
        self._watch = SceneWatch()

    @property
    def n_frames_seen_(self) -> int:
        return self.n_samples_seen_

    def apply(self, frame: Array, *, time_s: float | None = None) -> Array:
        """Judge a frame, and then learn it unless frozen.

        Parameters
        ----------
        frame : uint8 or uint16 ndarray of shape (height, width) or (height, width, 3)
            Grey or BGR, and of the same shape and type at every call.
        time_s : float, optional
            The frame's timestamp, for video with a varying frame rate or dropped frames.

        Returns
        -------
        uint8 ndarray of shape (height, width): 255 on objects, and 0 elsewhere.
        """
        pixels = self._check(frame)
        if time_s is not None:
            time_s = check_number("time_s", time_s, -math.inf, math.inf)
        if self._work is None and self.tracker is None:
            _rehearse(frame.dtype, self.watch is not None)
        work = self._work or self._prepare(frame.shape)
        grid = work.grid
        if self._model is not None:
            self._shrink(pixels, work)
        model = self._model or self._start(pixels, work, choose_tone(pixels))
        self._judge(model, work)

        # A tracker recovers from a new scene in its own way.
        is_lost = isinstance(model, LowRankBackground) and self._watch.is_lost(
            work, model.basis.images[0], model.noise
        )
        self.scene_changed_ = self.lighting_changed_ = False
        if self._frozen:
            self.scene_changed_ = is_lost
        else:
            self._learn(pixels, model, work, is_lost, time_s)
            if is_lost or self._model is not model:
                work.runs = work.runs[:0]
        if grid.reported is not None and len(work.runs):
            work.planes.level[:] &= grid.reported
            regions = find_regions(
                work.planes.level, grid.stride, self._min_cells(grid), work.stages.run_buffer
            )
            work.runs = keep_objects(
                work.planes.level, *regions, grid.stride, work.stages.run_buffer
            )[0]
        work.regions = None

        mask = np.zeros((grid.height, grid.width), np.uint8)
        if len(work.runs):
            draw_mask(work.planes.level, work.runs, grid.stride, grid.cell_px, mask)
            if grid.watched_pixels is not None:
                mask &= grid.watched_pixels
        return mask

    @property
    def ready_(self) -> bool:
        """Whether warm-up is over. Before that, masks rest on the few frames seen so far."""
        return self._model is not None and self._model.ready

    @property
    def boxes_(self) -> Array:
        """The last frame's objects, shape (n_objects, 4): x, y, width and height in pixels."""
        regions, grid = self._regions("boxes_")
        boxes = regions.view(np.int64).reshape(-1, regions.itemsize // 8)[:, :4] * grid.cell_px
        boxes[:, 2:] = np.minimum(boxes[:, 2:], (grid.width, grid.height)) - boxes[:, :2]
        return np.asarray(boxes)

    @property
    def centres_(self) -> Array:
        """The centre of mass of each object in `boxes_`, shape (n_objects, 2): x and y."""
        regions, grid = self._regions("centres_")
        sums = np.array([regions["twice_x"], regions["twice_y"]])
        return np.asarray(sums * (grid.cell_px / 2) / regions["area"]).T

    @property
    def areas_(self) -> Array:
        """The area in pixels of each object in `boxes_`, counted in whole cells."""
        regions, grid = self._regions("areas_")
        return np.asarray(regions["area"] * grid.cell_px**2)

    @property
    def frame_dtype_(self) -> np.dtype | None:
        """The type of the frames seen so far, or None before the first."""
        return None if self._model is None else self._plate.dtype

    @property
    def foreground_(self) -> Array:
        """The last frame's distance from its background, for ROC curves.

        float32 of shape (height, width), in the frames' units, averaged over channels and cells.
        """
        work = self._last_work("foreground_")
        distance = (
            np.abs(work.planes.cells - work.planes.expected).mean(axis=0, keepdims=True)
            / self._tone.gain
        )
        return np.ascontiguousarray(work.grid.to_pixels(distance * (work.grid.watched > 0))[..., 0])

    @property
    def background_(self) -> Array:
        """The scene without its objects, as an image of the frames' shape and type."""
        if self._model is None or self._shape is None:
            raise AttributeError("background_ exists once apply has seen a frame.")
        grid = self._work.grid if self._work else self._grid(self._shape)
        # The model gives each cell's mean, and the last uncovered view the detail within it.
        seen = grid.planes()
        grid.average(self._plate, self._tone, seen, Band(0, grid.n_rows))
        correction = np.rint((self._model.picture(grid) - seen) / self._tone.gain)
        dtype = self._plate.dtype
        signed = (correction * (grid.watched > 0)).astype(np.promote_types(dtype, np.int8))
        image = self._plate + grid.to_pixels(signed)
        return np.asarray(image.clip(0, np.iinfo(dtype).max), dtype).reshape(self._shape)

    def _summary(self) -> dict[str, Any]:
        if self._model is None or self._shape is None:
            return {}
        grid = self._work.grid if self._work else self._grid(self._shape)
        return self._model.summary(grid) | {
            "frame_shape": self._shape,
            "cell_px": grid.cell_px,
            "background": self._plate,
            "time_s": self._time_s,
            "tone": list(self._tone),
            "luma_floor": self._visibility.luma_floor,
            "is_noisy": self._visibility.is_noisy,
        }

    def _rebuild(self, summary: dict[str, Any]) -> None:
        if not summary:
            return
        self._shape, self._time_s = tuple(summary["frame_shape"]), summary["time_s"]
        self._cell_px = self.cell_px or summary["cell_px"]
        work = Workspace(self._grid(self._shape), self.n_threads)
        plate = self._check(summary["background"].reshape(self._shape))
        model = self._start(plate, work, Tone(*map(float, summary.get("tone", ()))))
        model.rebuild(summary, work.grid)
        self._visibility.luma_floor = float(summary.get("luma_floor", LUMA_FLOOR))
        self._visibility.is_noisy = bool(summary.get("is_noisy", False))
        self._watch.usual_brightness = max(summary.get("brightness", 1.0), 0.01)

    def _last_work(self, name: str) -> Workspace:
        if self._work is None:
            raise AttributeError(f"{name} exists after a call to apply.")
        return self._work

    def _regions(self, name: str) -> tuple[Array, Grid]:
        work = self._last_work(name)
        if work.regions is None:
            work.regions = measure_regions(work.runs, work.grid.stride)
        return work.regions, work.grid

    def _min_cells(self, grid: Grid) -> int:
        if self.min_area_px is not None:
            return max(1, round(self.min_area_px / grid.cell_px**2))
        return MIN_CELLS if grid.cell_px <= 2 else MIN_LARGE_CELLS

    def _check(self, frame: Array) -> Array:
        """Return the frame as contiguous (height, width, n_channels)."""
        if not isinstance(frame, np.ndarray) or frame.dtype not in _DEPTHS:
            kind = frame.dtype if isinstance(frame, np.ndarray) else type(frame).__name__
            raise InputError(f"A frame must be a uint8 or uint16 array; got {kind}.")
        if self._model is not None and frame.dtype != self._plate.dtype:
            raise InputError(
                f"This frame is {frame.dtype}, and the model was built on frames of "
                f"{self._plate.dtype}. Convert the frame, or start a new model."
            )
        shape = frame.shape
        if shape != self._shape:
            if frame.ndim < 2 or shape[2:] not in ((), (1,), (3,)) or not frame.size:
                raise InputError(
                    "A frame must have the shape (height, width) for grey or (height, width, 3) "
                    f"for BGR; got {shape}."
                )
            if self._shape is not None:
                raise InputError(
                    f"This frame is {_describe(shape)}, and the model was built on frames of "
                    f"{_describe(self._shape)}. Convert the frame, or start a new model."
                )
            if shape[0] * shape[1] > MAX_PIXELS:
                raise InputError(
                    f"This frame is {_describe(shape)}, above the limit of {MAX_PIXELS:,} pixels "
                    "(8192x4320). Scale the video down."
                )
            if self._frozen:
                raise InputError("This subtractor is frozen and has learnt nothing: unfreeze it.")
        return np.ascontiguousarray(frame).reshape(shape[0], shape[1], -1)

    def _grid(self, shape: tuple[int, ...]) -> Grid:
        ignored = None if self.ignore is None else region_pixels("ignore", self.ignore, *shape[:2])
        cell_px = self._cell_px or automatic_cell_px(shape[0] * shape[1], self.min_area_px)
        grid = Grid(shape, cell_px, ignored)
        if self.watch is not None:
            grid.report_only(region_pixels("watch", self.watch, *shape[:2]))
        return grid

    def _prepare(self, shape: tuple[int, ...]) -> Workspace:
        self._work = Workspace(self._grid(shape), self.n_threads)
        self._shape, self._cell_px = shape, self._work.grid.cell_px
        return self._work

    def _start(self, pixels: Array, work: Workspace, tone: Tone) -> _Background:
        self._tone = tone
        self._shrink(pixels, work)
        if self.tracker is None:
            self._model = LowRankBackground(work, self.absorb_after_s, tone)
        else:
            self._model = TrackerBackground(work, self.tracker, tone)
        self._plate = pixels.copy()
        self._watch, self._visibility = SceneWatch(), Visibility()
        return self._model

    def _shrink(self, pixels: Array, work: Workspace) -> None:
        grid = work.grid
        on_bands(partial(grid.average, pixels, self._tone, work.planes.cells), work.bands)
        fill_unseen(work.planes.cells, grid.ignored_cells, grid.stand_ins, grid.stride)

    def _judge(self, model: _Background, work: Workspace) -> None:
        visibility = self._visibility
        model.fit(work, not self._frozen)
        is_thermal = self._tone.is_thermal
        judging = Judging(
            widening=max(work.outlook.misfit, 1 + work.leniency),
            luma_floor=THERMAL_FLOOR if is_thermal else visibility.luma_floor,
            luma_share=0.0 if is_thermal else LUMA_SHARE,
            shake=work.shake,
            sensitivity=self.sensitivity,
            has_shadows=not is_thermal,
        )
        on_bands(partial(model.compare, work, judging), work.bands)
        grid = work.grid
        work.is_pooled = visibility.is_noisy and self.tracker is None
        rules = Rules(
            min_cells=self._min_cells(grid),
            is_minimum_given=self.min_area_px is not None,
            n_watched=grid.n_watched,
            has_rim=grid.cell_px > 1,
            is_pooled=work.is_pooled,
            is_frozen=self._frozen,
        )
        work.runs, work.n_covered = find_objects(
            work.planes, work.stages, judging, rules, model.past
        )

    def _needs_new_tone(self, pixels: Array) -> bool:
        """A tracker has learnt in the first tone's units, and must keep them."""
        is_due = self.tracker is None and self.n_samples_seen_ % _TONE_CHECK_FRAMES == 0
        return is_due and is_unsuitable(self._tone, pixels)

    def _learn(
        self,
        pixels: Array,
        model: _Background,
        work: Workspace,
        is_lost: bool,
        time_s: float | None,
    ) -> None:
        elapsed_s = 1 / self.frame_rate
        if time_s is not None and self._time_s is not None and time_s >= self._time_s:
            elapsed_s = time_s - self._time_s
        self._time_s = time_s
        self.n_samples_seen_ += 1
        if self._watch.has_moved_on(work, is_lost, model.noise) or self._needs_new_tone(pixels):
            self.scene_changed_ = model.ready
            self._start(pixels, work, choose_tone(pixels))
            return
        # In warm-up such frames may be all that a shaking camera gives.
        if is_lost and model.ready:
            return
        model.learn(work, elapsed_s)
        cell_px, turns = work.grid.cell_px, 16 if model.ready else 4
        copy_uncovered(pixels, work.planes, cell_px, self.n_frames_seen_, turns, self._plate)
        if model.ready:
            self._visibility.learn(work, model.noise[0])
        brightness = work.outlook.brightness
        self.lighting_changed_ = self._watch.light_has_changed(brightness) and model.ready


def _rehearse(dtype: np.dtype, has_watch: bool) -> None:
    """Compile now what only later frames need: those with an object, and those with heavy noise."""
    if (dtype, has_watch) in _rehearsed:
        return
    _rehearsed.add((dtype, has_watch))
    clip = np.random.default_rng(0).integers(0, 60, (2 * WARM_UP_FRAMES, 32, 32, 3), dtype)
    clip[-8:, 8:20, 8:20] = 255
    subtractor = BackgroundSubtractor(watch=np.ones((32, 32)) if has_watch else None, cell_px=2)
    for frame in clip:
        subtractor.apply(frame)
    subtractor._regions("boxes_")


def _describe(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}x{shape[0]} {'colour' if shape[2:] == (3,) else 'grey'}"
