"""The base classes of every model. Nothing here imports scikit-learn."""

from driftspan.model._base import Model, OnlineModel
from driftspan.model._stream import StreamModel

__all__ = ["Model", "OnlineModel", "StreamModel"]
