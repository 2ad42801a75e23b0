"""Moving objects in video from a fixed camera."""

from driftspan.video._events import Event, EventFinder
from driftspan.video._identities import Identities
from driftspan.video._subtractor import MAX_PIXELS, BackgroundSubtractor

__all__ = ["MAX_PIXELS", "BackgroundSubtractor", "Event", "EventFinder", "Identities"]
