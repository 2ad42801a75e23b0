"""What an experiment is given, and what it hands back."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from driftspan.report import BLUE, GREEN, GREY, ORANGE, RED

L1_PAPER = "L1-Subspace Tracking for Streaming Data"
SENSING_PAPER = "Enhanced Online Subspace Estimation via Adaptive Sensing"

_AGREEMENT = 1.25
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, RED, GREY]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
}


@dataclass(frozen=True)
class Options:
    """How much to run. `video` and `masks` are for the lobby experiment."""

    quick: bool = False
    runs: int | None = None
    seed: int = 0
    video: Path | None = None
    masks: Path | None = None

    def seeds(self, full: int, quick: int) -> range:
        """One seed for each repetition. Different values of `seed` share none."""
        first = self.seed << 32
        return range(first, first + (self.runs or (quick if self.quick else full)))


class Claim(NamedTuple):
    """A published value or statement beside its measurement.

    `reproduced` is None where there is nothing to judge: our own methods, and times on another
    computer.
    """

    source: str
    quantity: str
    published: str
    measured: str
    reproduced: bool | None = None


class Picture(NamedTuple):
    caption: str
    png: bytes


class Table(NamedTuple):
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


@dataclass
class Findings:
    """One experiment's results. Pictures and tables are keyed by a part of their file name."""

    title: str
    setting: str
    claims: list[Claim] = field(default_factory=list)
    pictures: dict[str, Picture] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)

    def claim(
        self,
        source: str,
        quantity: str,
        published: str | float,
        measured: str | float,
        reproduced: Any = None,
    ) -> None:
        verdict = None if reproduced is None else bool(reproduced)
        self.claims.append(Claim(source, quantity, spell(published), spell(measured), verdict))

    @contextmanager
    def plot(self, name: str, caption: str, height: float = 3.4, **subplots: Any) -> Iterator[Any]:
        """Yield Axes in the reports' style, and keep the picture."""
        with mpl.rc_context(_STYLE):
            figure = Figure(figsize=(10, height), layout="constrained")
            yield figure.subplots(**subplots)
            for axes in figure.axes:
                _label_log_axes(axes)
            png = io.BytesIO()
            figure.savefig(png, format="png", dpi=130)
        self.pictures[name] = Picture(caption, png.getvalue())


def _label_log_axes(axes: Any) -> None:
    """Matplotlib writes powers of ten in TeX, which the style turns off."""
    for axis in axes.xaxis, axes.yaxis:
        if axis.get_scale() == "log":
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")


def agrees(first: float, second: float) -> bool:
    """Whether neither of two positive values is over 25% above the other."""
    return bool(first <= _AGREEMENT * second and second <= _AGREEMENT * first)


def spell(value: str | float) -> str:
    """Three digits: more would claim a precision that the repetitions do not give."""
    if isinstance(value, str):
        return value
    return f"{value:.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"


def listed(values: Mapping[Any, Any]) -> str:
    return "; ".join(f"{name}: {spell(value)}" for name, value in values.items())


def legend_below(axes: Any, n_columns: int) -> None:
    """One legend for a whole figure, where it covers no curve."""
    axes.figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=n_columns
    )
