"""Compiling a kernel and all that it calls as one unit.

Numba optimises each function, makes machine code and a Python wrapper for it, and then does all
that again inside every caller. Here a function that compiled code calls is only translated. The
kernel that Python calls is optimised once, with private copies of its callees, so its rounding
does not depend on what else the process has compiled or loaded.
"""

from collections.abc import Iterator
from typing import Any, Self

import llvmlite.binding as llvm
from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import CPUDispatcher

_PYTHON_WRAPPER = "_ZN7cpython"  # How the name of a kernel's only entry point begins.


class Kernel(CPUDispatcher):
    """A compiled function that hands calls from other compiled code to its `_Callee`."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._callee = _Callee(function, {}, options | {"no_cpython_wrapper": True}, _Compiler)
        super().__init__(function, {}, options, _Compiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # A constant argument would get a translation of its own.
        return self._callee.get_call_template(list(map(types.unliteral, args)), kws)

    def get_overload(self, sig: Any) -> Any:
        return self._callee.get_overload(sig)


class _Callee(CPUDispatcher):
    def add_overload(self, cres: Any) -> None:
        """Without machine code there is no entry point, so the description serves as its key."""
        self.targetctx.insert_user_function(cres.fndesc, cres.fndesc, [cres.library])
        self.overloads[tuple(cres.signature.args)] = cres._replace(entry_point=cres.fndesc)


class _SharedFlags(compiler.Flags):
    """The key under which Numba keeps its own routines, such as `min`, for the kernels.

    It compares ordinary flags field by field at every look-up, and compiles for each variant.
    """

    __hash__, __eq__ = object.__hash__, object.__eq__

    def copy(self) -> Self:
        return self


_shared_flags: dict[bool, _SharedFlags] = {}


class _Compiler(compiler.CompilerBase):
    def _compile_core(self) -> Any:
        self._flags = flags = self.state.flags
        self.state.flags = _shared_flags.setdefault(flags.nrt, _SharedFlags(flags))
        return super()._compile_core()

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.flags = self._flags
        state.flags.no_compile = is_callee = state.flags.no_cpython_wrapper
        code = _CalleeCode if is_callee else _KernelCode
        state.library = code(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return [compiler.DefaultPassBuilder.define_nopython_pipeline(state)]


class _CalleeCode(JITCodeLibrary):
    """Code that stays as it was translated, until a kernel takes it in."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def callees(self, seen: set[Any]) -> Iterator[Any]:
        for callee in self._linking_libraries:
            if callee not in seen:
                seen.add(callee)
                yield callee
                if isinstance(callee, _CalleeCode):
                    yield from callee.callees(seen)


class _KernelCode(_CalleeCode):
    def finalize(self) -> None:
        self._linking_libraries = list(self.callees(set()))
        JITCodeLibrary.finalize(self)

    def _optimize_final_module(self) -> None:
        module = self._final_module
        for function in module.functions:
            if not (function.is_declaration or function.name.startswith(_PYTHON_WRAPPER)):
                function.linkage = "internal"
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization = True
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(module, builder)
