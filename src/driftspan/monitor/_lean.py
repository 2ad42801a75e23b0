"""Ways to compile kernels that pass large tuples of arrays around.

By default Numba counts a reference to each array of a tuple at every call, and copies the tuple.
Together that takes several times as long as the arithmetic of a row.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from driftspan.kernels.jit import kernel

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _kernel_with(**options: bool) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        compiled = kernel(function)
        getattr(compiled, "targetoptions", {}).update(options, _nrt=False)
        return compiled

    return decorate


# None of these may allocate. Only an entry point can be called from Python.
entry_point = _kernel_with()
inner = _kernel_with(no_cpython_wrapper=True)
inlined = _kernel_with(no_cpython_wrapper=True, forceinline=True)
