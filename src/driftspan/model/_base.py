"""Options, freezing, copying and the hooks for saving."""

import copy
import inspect
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from driftspan.errors import InputError


class Model(ABC):
    """Anything that a state file can hold, once `state.storable` has given it a permanent name.

    Each argument of the constructor is an option, and is kept in the attribute of that name.
    A model is saved twice over: as a permanent *summary*, from which any later version rebuilds
    it, and as a disposable *snapshot* of its attributes, from which the same layout resumes
    exactly.
    """

    _layout: ClassVar[tuple[object, ...]] = (1,)
    """A revision, then the named tuples that give the rows of stacked arrays their order.

    Raise the revision when an attribute keeps its name, shape and type, but changes its meaning.
    """
    _summary_shapes: ClassVar[dict[str, str]] = {}
    """The axes of the summary's arrays, such as "rank n_features". One name means one length."""
    _transient: ClassVar[tuple[str, ...]] = ()
    """Attributes that the snapshot leaves out: scratch space and caches."""
    _growing: ClassVar[tuple[str, ...]] = ()
    """Attributes whose shapes may differ between a model and the one rebuilt from its summary."""

    @abstractmethod
    def _summary(self) -> dict[str, Any]:
        """What has been learnt, in the data's units: plain values, arrays and other models.

        Entries are documented in docs/state.md. Once released they stay; new ones are optional.
        """

    @abstractmethod
    def _rebuild(self, summary: dict[str, Any]) -> None:
        """Make this new model carry on from a summary, with no warm-up. It may keep the arrays."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The options, by name."""
        return {name: getattr(self, name) for name in self._option_defaults()}

    def set_params(self, **options: Any) -> Self:
        """Change options. What has been learnt carries over, as it does to a new version."""
        if unknown := sorted(options.keys() - self._option_defaults().keys()):
            raise InputError(f"{type(self).__name__} has no option {unknown[0]!r}.")
        changed = type(self)(**self.get_params() | options)
        changed._resume(*copy.deepcopy(self._describe()))
        self.__dict__ = changed.__dict__
        return self

    def __repr__(self) -> str:
        defaults = self._option_defaults()
        shown = [
            f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if repr(value) != repr(defaults[name])
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __sklearn_clone__(self) -> Self:
        options = {
            name: value.__sklearn_clone__() if isinstance(value, Model) else copy.deepcopy(value)
            for name, value in self.get_params(deep=False).items()
        }
        return type(self)(**options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # joblib and Dask unpickle arrays as read-only, and the kernels write in place.
        vars(self).update(copy.deepcopy(state))

    @classmethod
    def _option_defaults(cls) -> dict[str, Any]:
        if "_defaults" not in vars(cls):  # Reading a signature costs more than a small save.
            options = inspect.signature(cls).parameters.values()
            cls._defaults = {option.name: option.default for option in options}  # type: ignore[attr-defined]
        defaults: dict[str, Any] = vars(cls)["_defaults"]
        return defaults

    def _shallow_copy(self) -> Self:
        """A model that shares this one's arrays; `copy.copy` would duplicate them."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _describe(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The permanent part of a saved model: the facts of its stream, and its summary."""
        return {}, self._summary()

    def _resume(self, stream: dict[str, Any], summary: dict[str, Any]) -> None:
        """The inverse of `_describe`, on a new model."""
        self._check_shapes(summary, {})
        self._rebuild(summary)

    def _check_shapes(self, summary: dict[str, Any], known: dict[str, int]) -> None:
        """Kernels check no bounds, so no array of the wrong shape may reach them."""
        lengths = dict(known)
        for name, axes in self._summary_shapes.items():
            if summary.get(name) is None:
                continue
            shape, names = np.shape(summary[name]), axes.split()
            if len(shape) != len(names) or any(
                lengths.setdefault(axis, length) != length
                for axis, length in zip(names, shape, strict=True)
            ):
                expected = tuple(lengths.get(axis, axis) for axis in names)
                raise InputError(f"{name} has the shape {shape}; expected {expected}")


class OnlineModel(Model):
    """A model that learns one sample after another, unless it is frozen.

    Attributes
    ----------
    n_samples_seen_ : int
        The samples that it has learnt. Those that it only judged do not count.
    """

    n_samples_seen_: int = 0
    _frozen = False

    @property
    def frozen(self) -> bool:
        """Whether samples are only judged, and not learnt."""
        return self._frozen

    def freeze(self) -> Self:
        """Stop learning. Samples are still judged."""
        self._frozen = True
        return self

    def unfreeze(self) -> Self:
        """Learn again."""
        self._frozen = False
        return self

    def _describe(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._counters(), self._summary()

    def _resume(self, stream: dict[str, Any], summary: dict[str, Any]) -> None:
        self.n_samples_seen_ = int(stream["n_samples_seen"])
        super()._resume(stream, summary)
        self._frozen = bool(stream["frozen"])

    def _counters(self) -> dict[str, Any]:
        return {"n_samples_seen": int(self.n_samples_seen_), "frozen": self._frozen}
