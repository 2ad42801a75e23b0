"""How driftspan compiles a function."""

import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import config
from numba.extending import is_jitted
from platformdirs import user_cache_dir

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Full fast-math would delete the NaN checks; this subset keeps them and still vectorises.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
    # A callee that is not inlined is optimised anew in each caller. The copies round differently,
    # and which one runs would depend on what the process had compiled or loaded before.
    "forceinline": True,
}


def kernel(function: _Function) -> _Function:
    """Compile a function on its first call, and cache the result on disk if possible."""
    return _compile(function, _OPTIONS | {"_nrt": True})


def inlined(function: _Function) -> _Function:
    """Like `kernel`, for a routine that neither allocates nor returns an array.

    It skips the atomic reference counts, which cost as much as the arithmetic on a short row.
    """
    return _compile(function, _OPTIONS | {"_nrt": False})


def _compile(function: _Function, options: dict[str, Any]) -> _Function:
    root = config.CACHE_DIR or user_cache_dir("driftspan")  # type: ignore[attr-defined]
    folder = Path(root) / _fingerprint(function.__module__)
    setting = vars(config)
    previous, setting["CACHE_DIR"] = setting["CACHE_DIR"], os.fspath(folder)
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError:  # No folder is writable.
        compiled = numba.njit(function, **options)
    finally:
        setting["CACHE_DIR"] = previous
    return cast(_Function, compiled)


@cache
def _fingerprint(module_name: str) -> str:
    """Hash a module's source with the kernels and constants that it imports.

    Numba's own cache misses a change to the options or to another file.
    """
    module = sys.modules[module_name]
    callees = {value.__module__ for value in vars(module).values() if is_jitted(value)}
    digest = hashlib.sha256(Path(__file__).read_bytes())
    digest.update(Path(str(module.__file__)).read_bytes())
    constants = [item for item in vars(module).items() if isinstance(item[1], int | float)]
    digest.update(repr(constants).encode())
    for callee in sorted(callees - {module_name}):
        digest.update(_fingerprint(callee).encode())
    return digest.hexdigest()[:16]
