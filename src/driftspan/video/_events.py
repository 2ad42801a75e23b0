"""Events: stretches of motion, changes of light, and changes of scene."""

import math
from typing import Any, NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.errors import check_count, check_number
from driftspan.model import Model
from driftspan.state import storable
from driftspan.video._subtractor import BackgroundSubtractor


@storable("video.Event")
class Event(NamedTuple):
    """Something that happened in a video. Frames count from 0, and both ends are included.

    `kind` is "motion", "lighting_change" or "scene_change". The peak is the frame with the most
    masked pixels, and the box, in pixels, encloses that frame's objects. The two kinds of change
    last one frame, and their box is the whole picture.
    """

    kind: str
    start_s: float
    end_s: float
    start_frame: int
    end_frame: int
    peak_s: float
    peak_frame: int
    peak_area_px: int
    x: int
    y: int
    width: int
    height: int


@storable("video.EventFinder")
class EventFinder(Model):
    """Group a subtractor's frames into events.

    Parameters
    ----------
    gap_s : float
        Motion that resumes within this time belongs to the same event.
    min_frames : int
        Motion seen in fewer frames is no event.
    min_event_s : float
        Nor is motion that lasts less than this, from its first frame to its last.

    Attributes
    ----------
    ongoing : Event or None
        The motion that has not ended yet, however short. Its start never changes.
    """

    def __init__(
        self, *, gap_s: float = 1.0, min_frames: int = 2, min_event_s: float = 0.0
    ) -> None:
        self.gap_s = check_number("gap_s", gap_s, 0, math.inf, "[)")
        self.min_frames = check_count("min_frames", min_frames)
        self.min_event_s = check_number("min_event_s", min_event_s, 0, math.inf, "[)")
        self.ongoing: Event | None = None
        self._n_moving = 0
        self._was_moving = self._was_changed = False

    @property
    def is_confirmed(self) -> bool:
        """Whether there is ongoing motion that has lasted long enough to be an event."""
        if self.ongoing is None or self._n_moving < self.min_frames:
            return False
        return round(self.ongoing.end_s - self.ongoing.start_s, 6) >= self.min_event_s

    def update(
        self, subtractor: BackgroundSubtractor, mask: Array, frame: int, time_s: float
    ) -> list[Event]:
        """Take in the result of `mask = subtractor.apply(...)`; return the events that ended."""
        boxes, ended = subtractor.boxes_, []
        # Motion in consecutive frames is one event, however far apart the frames are.
        is_unbroken = self._was_moving and len(boxes) > 0
        if self.ongoing and not is_unbroken and time_s - self.ongoing.end_s > self.gap_s:
            ended = self.finish()
        self._was_moving = len(boxes) > 0
        instant = (time_s, time_s, frame, frame, time_s, frame)
        # A frozen model reports another scene at every frame that shows it.
        is_new_scene = subtractor.scene_changed_ and not self._was_changed
        self._was_changed = subtractor.scene_changed_
        if is_new_scene or subtractor.lighting_changed_:
            kind = "scene_change" if subtractor.scene_changed_ else "lighting_change"
            ended.append(Event(kind, *instant, 0, 0, 0, mask.shape[1], mask.shape[0]))
        if len(boxes):
            self._n_moving += 1
            area, event = int(np.count_nonzero(mask)), self.ongoing
            if event is None or area > event.peak_area_px:
                left, top = boxes[:, :2].min(axis=0).tolist()
                right, bottom = (boxes[:, :2] + boxes[:, 2:]).max(axis=0).tolist()
                peak = Event("motion", *instant, area, left, top, right - left, bottom - top)
                start = event or peak
                event = peak._replace(start_s=start.start_s, start_frame=start.start_frame)
            self.ongoing = event._replace(end_s=time_s, end_frame=frame)
        return ended

    def finish(self) -> list[Event]:
        """End the ongoing motion, as at the end of the video, and return it if it is an event."""
        ended = [self.ongoing] if self.ongoing and self.is_confirmed else []
        self.ongoing, self._n_moving = None, 0
        return ended

    def _summary(self) -> dict[str, Any]:
        return {
            "ongoing": self.ongoing,
            "n_moving": self._n_moving,
            "was_moving": self._was_moving,
            "was_changed": self._was_changed,
        }

    def _rebuild(self, summary: dict[str, Any]) -> None:
        self.ongoing, self._n_moving = summary["ongoing"], summary["n_moving"]
        self._was_moving, self._was_changed = summary["was_moving"], summary["was_changed"]
