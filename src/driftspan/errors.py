"""The errors that driftspan raises on purpose, and the checks that several parts share."""

import secrets
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any


class DriftspanError(Exception):
    """Root of every error that the user can put right."""


class InputError(DriftspanError, ValueError):
    """Data or an option that cannot be used. The model is left as it was.

    Attributes
    ----------
    cause : str
        What is wrong, without the place or the remedy.
    row, column : int or None
        The cell at fault, counted from 0 within the call's input.
    better_model : str or None
        The name of a class that would accept this input.
    """

    def __init__(
        self,
        cause: str,
        *,
        row: int | None = None,
        column: int | None = None,
        better_model: str | None = None,
    ) -> None:
        self.cause, self.row, self.column, self.better_model = cause, row, column, better_model
        message = cause if row is None else f"{cause} in row {row}, column {column}."
        super().__init__(f"{message} Use {better_model}, which can." if better_model else message)


class StateError(DriftspanError, ValueError):
    """A state file that cannot be read or written."""


class MissingExtraError(DriftspanError, ImportError):
    """An optional dependency that is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'This needs the {extra} extra. In the driftspan checkout run: pip install ".[{extra}]"'
        ) from error


def check_count(name: str, value: object, minimum: int = 1) -> int:
    """Return an option that must be a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")
    return int(value)


def check_number(name: str, value: object, low: float, high: float, ends: str = "()") -> float:
    """Return an option that must lie in an interval; `ends` is "()", "[)", "(]" or "[]"."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if (
            low < number < high
            or (number, ends[0]) == (low, "[")
            or (number, ends[1]) == (high, "]")
        ):
            return number
    raise InputError(
        f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}; got {value!r}."
    )


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    """Return an option that must be one of a few words."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_seed(random_state: Any) -> int:
    """Return the seed that a `random_state` stands for. A generator is advanced by one draw."""
    if random_state is None:
        return secrets.randbits(32)
    if hasattr(random_state, "bytes"):  # NumPy's RandomState or Generator
        return int.from_bytes(random_state.bytes(4))
    return check_count("random_state", random_state, 0)
