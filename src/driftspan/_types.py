"""Type aliases."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

# Nearly every array can be any of four float types, so the element type is left open.
Array: TypeAlias = NDArray[Any]
