"""Robust subspace tracking: follow the few directions that explain a wide stream."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from driftspan import baselines, cluster, datasets, doa, metrics, sensing, spectrum, video
    from driftspan.batch import L1PCA, RobustPCA
    from driftspan.errors import DriftspanError, InputError, MissingExtraError, StateError
    from driftspan.monitor import Monitor
    from driftspan.sensing import ActiveSensor
    from driftspan.state import load, save
    from driftspan.trackers import GROUSE, L1Tracker, RobustTracker, Tracker, TrackResult

__version__ = "0.2.0"

__all__ = [
    "GROUSE",
    "L1PCA",
    "ActiveSensor",
    "DriftspanError",
    "InputError",
    "L1Tracker",
    "MissingExtraError",
    "Monitor",
    "RobustPCA",
    "RobustTracker",
    "StateError",
    "TrackResult",
    "Tracker",
    "baselines",
    "cluster",
    "datasets",
    "doa",
    "load",
    "metrics",
    "save",
    "sensing",
    "spectrum",
    "video",
]

# Names load on first use: scikit-learn and Numba take over a second to import.
_HOME_OF = {
    name: home
    for home, names in {
        "batch": ["L1PCA", "RobustPCA"],
        "errors": ["DriftspanError", "InputError", "MissingExtraError", "StateError"],
        "monitor": ["Monitor"],
        "sensing": ["ActiveSensor"],
        "state": ["load", "save"],
        "trackers": ["GROUSE", "L1Tracker", "RobustTracker", "TrackResult", "Tracker"],
    }.items()
    for name in names
}


def __getattr__(name: str) -> Any:
    if name in _HOME_OF:
        value = globals()[name] = getattr(import_module(f"driftspan.{_HOME_OF[name]}"), name)
        return value
    if name in __all__:
        return import_module(f"driftspan.{name}")
    raise AttributeError(f"module 'driftspan' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
