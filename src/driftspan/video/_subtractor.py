"""The background subtractor: checks a frame, and takes it through the steps."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from driftspan._types import Array
from driftspan.errors import InputError, check_count, check_number
from driftspan.model import OnlineModel
from driftspan.state import storable
from driftspan.video._bands import on_bands
from driftspan.video._blobs import find_regions, keep_objects, measure_regions, smooth_and_close
from driftspan.video._evidence import compare, weigh
from driftspan.video._grid import (
    MAX_CELL_PX,
    Grid,
    automatic_cell_px,
    copy_uncovered,
    draw_mask,
    fill_unseen,
    shrink,
)
from driftspan.video._lookalikes import drop_lookalikes
from driftspan.video._models import LowRankBackground, TrackerBackground
from driftspan.video._region import check_region, region_pixels
from driftspan.video._scene import SceneWatch
from driftspan.video._workspace import Workspace

if TYPE_CHECKING:
    from driftspan.trackers import Tracker

MAX_PIXELS = 8192 * 4320
_MIN_CELLS = 6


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
    absorb_after_s : float
        An object that stays put joins the background after this long; `inf` for never.
    frame_rate : float
        Frames a second. It sets the clock when `apply` is given no times.
    min_area_px : int, optional
        Smaller objects are dropped. By default, six cells.
    cell_px : int, optional
        The side of the square cells that frames are averaged into, from 1 to 16. By default 1 up
        to 30,000 pixels, 2 up to about 800 × 600, and 4 at 1920 × 1080.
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
        self.absorb_after_s = check_number("absorb_after_s", absorb_after_s, 0, math.inf, "(]")
        self.frame_rate = check_number("frame_rate", frame_rate, 0, math.inf)
        self.min_area_px = None if min_area_px is None else check_count("min_area_px", min_area_px)
        self.cell_px = None if cell_px is None else int(cell_px)
        self.n_threads = None if n_threads is None else check_count("n_threads", n_threads)
        self._shape: tuple[int, ...] | None = None
        self._model: LowRankBackground | TrackerBackground | None = None
        self._plate = np.zeros((0, 0, 0), np.uint8)
        self._time_s: float | None = None
        self._watch = SceneWatch()

    @property
    def n_frames_seen_(self) -> int:
        return self.n_samples_seen_

    def apply(self, frame: Array, *, time_s: float | None = None) -> Array:
        """Judge a frame, and then learn it unless frozen.

        Parameters
        ----------
        frame : uint8 ndarray of shape (height, width) or (height, width, 3)
            Grey or BGR, and of the same shape at every call.
        time_s : float, optional
            The frame's timestamp, for video with a varying frame rate or dropped frames.

        Returns
        -------
        uint8 ndarray of shape (height, width): 255 on objects, and 0 elsewhere.
        """
        pixels = self._check(frame)
        if time_s is not None:
            time_s = check_number("time_s", time_s, -math.inf, math.inf)
        work = self._work or self._prepare(frame.shape)
        grid = work.grid
        self._shrink(pixels, work)
        model = self._model or self._start(pixels, work)
        self._judge(model, work)

        # A tracker recovers from a new scene in its own way.
        is_lost = isinstance(model, LowRankBackground) and self._watch.is_lost(
            work, model.images[0], model.noise
        )
        self.scene_changed_ = self.lighting_changed_ = False
        if self._frozen:
            self.scene_changed_ = is_lost
        else:
            self._learn(pixels, model, work, is_lost, time_s)
            if is_lost:
                work.runs = work.runs[:0]
        if grid.reported is not None and len(work.runs):
            work.level &= grid.reported
            regions = find_regions(work.level, grid.stride, self._min_cells(grid), work.run_buffer)
            work.runs = keep_objects(work.level, *regions, grid.stride, work.run_buffer)[0]
        work.regions = None

        mask = np.zeros((grid.height, grid.width), np.uint8)
        if len(work.runs):
            draw_mask(work.level, work.runs, grid.stride, grid.cell_px, mask)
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

        float32 of shape (height, width), in grey levels, averaged over channels and within cells.
        """
        work = self._last_work("foreground_")
        distance = np.abs(work.cells - work.expected).mean(axis=0, keepdims=True)
        return np.ascontiguousarray(work.grid.to_pixels(distance * (work.grid.watched > 0))[..., 0])

    @property
    def background_(self) -> Array:
        """The scene without its objects, as a uint8 image of the frames' shape."""
        if self._model is None or self._shape is None:
            raise AttributeError("background_ exists once apply has seen a frame.")
        grid = self._work.grid if self._work else self._grid(self._shape)
        # The model gives each cell's mean, and the last uncovered view the detail within it.
        seen = grid.planes()
        shrink(
            self._plate.reshape(grid.height, -1), grid.cell_px, seen, grid.stride, 0, grid.n_rows
        )
        correction = np.rint(self._model.picture(grid) - seen) * (grid.watched > 0)
        image = self._plate + grid.to_pixels(correction.astype(np.int16))
        return np.asarray(image.clip(0, 255), np.uint8).reshape(self._shape)

    def _summary(self) -> dict[str, Any]:
        if self._model is None or self._shape is None:
            return {}
        grid = self._work.grid if self._work else self._grid(self._shape)
        return self._model.summary(grid) | {
            "frame_shape": self._shape,
            "cell_px": grid.cell_px,
            "background": self._plate,
            "time_s": self._time_s,
        }

    def _rebuild(self, summary: dict[str, Any]) -> None:
        if not summary:
            return
        self._shape, self._time_s = tuple(summary["frame_shape"]), summary["time_s"]
        work = Workspace(self._grid(self._shape), self.n_threads)
        model = self._start(self._check(summary["background"].reshape(self._shape)), work)
        model.rebuild(summary, work.grid)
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
        return _MIN_CELLS if self.min_area_px is None else -(-self.min_area_px // grid.cell_px**2)

    def _check(self, frame: Array) -> Array:
        """Return the frame as contiguous (height, width, n_channels)."""
        if not isinstance(frame, np.ndarray) or frame.dtype != np.uint8:
            kind = frame.dtype if isinstance(frame, np.ndarray) else type(frame).__name__
            raise InputError(f"A frame must be a uint8 array with values 0 to 255; got {kind}.")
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
        grid = Grid(shape, self.cell_px or automatic_cell_px(shape[0] * shape[1]), ignored)
        if self.watch is not None:
            grid.report_only(region_pixels("watch", self.watch, *shape[:2]))
        return grid

    def _prepare(self, shape: tuple[int, ...]) -> Workspace:
        self._work = Workspace(self._grid(shape), self.n_threads)
        self._shape = shape
        return self._work

    def _start(self, pixels: Array, work: Workspace) -> LowRankBackground | TrackerBackground:
        if self.tracker is None:
            self._model = LowRankBackground(work, self.absorb_after_s)
        else:
            self._model = TrackerBackground(work, self.tracker)
        self._plate = pixels.copy()
        self._watch = SceneWatch()
        return self._model

    def _shrink(self, pixels: Array, work: Workspace) -> None:
        grid, rows = work.grid, pixels.reshape(len(pixels), -1)
        on_bands(
            lambda first, last: shrink(rows, grid.cell_px, work.cells, grid.stride, first, last),
            work.bands,
        )
        fill_unseen(work.cells, grid.ignored_cells, grid.stand_ins, grid.stride)

    def _judge(self, model: LowRankBackground | TrackerBackground, work: Workspace) -> None:
        grid, stride = work.grid, work.grid.stride
        model.fit(work, not self._frozen)
        widening = max(work.misfit, 1 + work.leniency)

        def compare_band(first: int, last: int) -> None:
            model.predict(work, first, last)
            compare(
                work.cells, work.expected, model.noise, widening, work.comparison,
                stride, first, last,
            )  # fmt: skip

        on_bands(compare_band, work.bands)
        weigh(work.comparison, work.expected, work.shake, stride, work.evidence, work.changed)
        smooth_and_close(
            work.evidence, work.changed, grid.watched, stride, work.scratch, work.level
        )
        regions = find_regions(work.level, stride, self._min_cells(grid), work.run_buffer)
        drop_lookalikes(*regions, work.cells, work.expected, model.noise[0], stride)
        work.runs, work.n_covered = keep_objects(work.level, *regions, stride, work.run_buffer)

    def _learn(
        self,
        pixels: Array,
        model: LowRankBackground | TrackerBackground,
        work: Workspace,
        is_lost: bool,
        time_s: float | None,
    ) -> None:
        elapsed_s = 1 / self.frame_rate
        if time_s is not None and self._time_s is not None and time_s >= self._time_s:
            elapsed_s = time_s - self._time_s
        self._time_s = time_s
        self.n_samples_seen_ += 1
        if self._watch.has_moved_on(work, is_lost, model.noise):
            self.scene_changed_ = model.ready
            self._start(pixels, work)
            return
        # In warm-up such frames may be all that a shaking camera gives.
        if is_lost and model.ready:
            return
        model.learn(work, elapsed_s)
        grid, turns = work.grid, 16 if model.ready else 4
        copy_uncovered(
            pixels, work.level, grid.stride, grid.cell_px, self.n_frames_seen_ % turns, turns,
            self._plate,
        )  # fmt: skip
        self.lighting_changed_ = self._watch.light_has_changed(work.brightness) and model.ready


def _describe(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}x{shape[0]} {'colour' if shape[2:] == (3,) else 'grey'}"
