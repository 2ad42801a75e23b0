"""`--only-when`: comparisons of sensors with values, joined by "and" and "or"."""

import operator
import re

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError
from driftspan.io.tables import Layout
from driftspan.jobs._table_counts import listing

_SIGNS = {
    **{">=": operator.ge, "<=": operator.le, "!=": operator.ne, "==": operator.eq},
    **{">": operator.gt, "<": operator.lt, "=": operator.eq},
}
# The name is as short as it can be, so it may itself hold "and" or "or".
_COMPARISON = re.compile(
    rf"""\s*(?P<name>"[^"]+"|'[^']+'|.+?)\s*(?P<sign>{"|".join(_SIGNS)})\s*"""
    r"""(?P<value>"[^"]*"|'[^']*'|[^\s<>=]+)(?:\s+(?P<joint>and|or)\s(?=.*\S)|\s*$)""",
    re.IGNORECASE,
)


class Condition:
    """Which rows of a table are to be judged."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._alternatives: list[list[tuple[str, str, str]]] = [[]]
        position = 0
        while position < max(len(text), 1):
            if not (found := _COMPARISON.match(text, position)):
                raise InputError(
                    "--only-when expects comparisons like 'speed > 5 and mode = AUTO'; "
                    f"got {text!r}."
                )
            name, value = found["name"].strip("\"'"), found["value"].strip("\"'")
            self._alternatives[-1].append((name, found["sign"], value))
            self._alternatives += [[]] * ((found["joint"] or "").lower() == "or")
            position = found.end()

    def holds(self, values: Array, layout: Layout, before: dict[str, float]) -> Array:
        """For each row. A gap takes the sensor's last reading, which `before` carries over."""
        readings = {}
        for name in {name for group in self._alternatives for name, _, _ in group}:
            if name not in layout.sensors:
                raise InputError(
                    f"--only-when names {name!r}, which is none of the sensors "
                    f"{listing(layout.sensors)}."
                )
            column = np.append(before.get(name, np.nan), values[:, layout.sensors.index(name)])
            column = column[np.maximum.accumulate(np.arange(len(column)) * ~np.isnan(column))]
            readings[name], before[name] = column[1:], float(column[-1])
        holds: Array = np.any(
            [
                np.all([_compare(readings[each[0]], *each, layout) for each in group], axis=0)
                for group in self._alternatives
            ],
            axis=0,
        )
        return holds


def _compare(readings: Array, name: str, sign: str, value: str, layout: Layout) -> Array:
    words = {word.lower(): code for word, code in layout.states.get(name, {}).items()}
    try:
        number = words[value.lower()] if value.lower() in words else float(value)
    except ValueError:
        known = f" or one of {listing(list(layout.states[name]))}" if words else ""
        raise InputError(
            f"--only-when compares {name!r} with {value!r}; expected a number{known}."
        ) from None
    return _SIGNS[sign](readings, number) & ~np.isnan(readings)  # type: ignore[no-any-return]
