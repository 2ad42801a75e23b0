"""How driftspan compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from driftspan.kernels._cache import KernelCache
from driftspan.kernels._compiler import Kernel

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Full fast-math would delete the NaN checks; this subset keeps them and still vectorises.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "nopython": True,
    "nogil": True,
    "no_cfunc_wrapper": True,
}


def kernel(function: _Function) -> _Function:
    """Compile a function on its first call, and cache the result on disk if possible."""
    return _compile(function, _OPTIONS | {"_nrt": True})


def nonallocating(function: _Function) -> _Function:
    """Like `kernel`, for a routine that neither allocates nor returns an array.

    It skips the atomic reference counts, which cost as much as the arithmetic on a short row.
    """
    return _compile(function, _OPTIONS | {"_nrt": False})


def _compile(function: _Function, options: dict[str, Any]) -> _Function:
    compiled: Any = Kernel(function, options)
    compiled._cache = KernelCache(function, options)
    return cast(_Function, compiled)
