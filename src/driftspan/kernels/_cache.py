"""A disk cache for kernels, keyed by everything that goes into their machine code.

Numba's own cache looks at one file's date. It would run stale code after a change to a callee, a
constant or a named tuple in another file.
"""

import dis
import hashlib
import pickle
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime.nrt import rtsys
from numba.extending import is_jitted
from platformdirs import user_cache_dir

from driftspan._files import replacing
from driftspan.kernels import _compiler

_COMPILER = Path(_compiler.__file__).read_text(encoding="utf-8")


class KernelCache(NullCache):
    """One file for each compiled signature. A file that is missing or damaged is compiled anew."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Machine code needs only Numba's runtime, not the slow set-up of its compiler.
        rtsys.initialize(target_context)
        try:
            # Decompressing verifies a checksum, so damaged machine code is never run.
            payload = zlib.decompress(self._path(sig, target_context.codegen()).read_bytes())
        except (OSError, zlib.error):
            return None
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # The code holds addresses of this process.
            return
        path = self._path(sig, cres.codegen)
        with suppress(OSError):  # Without a writable folder, each process compiles for itself.
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, durable=False) as temporary:
                temporary.write_bytes(zlib.compress(serialize.dumps(cres._reduce()), 1))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the function, its options, and all that it refers to, however indirectly."""
        return _digest(_describe(self._options), _describe(self._function))

    def _path(self, sig: Any, codegen: Any) -> Path:
        settings = vars(config)
        toolchain = sys.version, numba.__version__, np.__version__, codegen.magic_tuple(), _COMPILER
        arguments = [_describe_type(argument) for argument in sig]
        key = _digest(self.fingerprint, arguments, toolchain, settings["BOUNDSCHECK"])
        folder = Path(settings["CACHE_DIR"] or user_cache_dir("driftspan"))
        return folder / f"{self._function.__name__}-{key}.kernel"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _describe(value: Any, names: frozenset[str] = frozenset()) -> object:
    """What the compiler can see of a value. `names` are the attributes that the code may read."""
    if is_jitted(value):
        return vars(value)["_cache"].fingerprint
    if isinstance(value, FunctionType):
        steps = list(_instructions(value.__code__))
        names = frozenset(step.argval for step in steps if step.opcode in dis.hasname)
        read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        used = {name: value.__globals__[name] for name in read & value.__globals__.keys()}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = value.__module__, value.__qualname__, value.__code__, value.__defaults__
        return _describe((*parts, used, cells), names)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_varnames, _describe(value.co_consts)
    if isinstance(value, ModuleType):
        if value.__name__.partition(".")[0] in {"numba", "numpy", *sys.stdlib_module_names}:
            return value.__name__
        return _describe({name: vars(value)[name] for name in names & vars(value).keys()}, names)
    if isinstance(value, type):
        defaults = getattr(value, "_field_defaults", None)
        members = {name: item.value for name, item in getattr(value, "__members__", {}).items()}
        return repr(value), getattr(value, "_fields", None), _describe((defaults, members))
    if isinstance(value, dict):
        return [(name, _describe(value[name], names)) for name in sorted(value)]
    if isinstance(value, tuple | list):
        return getattr(value, "_fields", None), [_describe(item, names) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, np.ndarray):
        return repr(value.dtype), value.shape, value.tobytes()
    return repr(value)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _describe_type(argument: Any) -> object:
    """Numba's name for a named tuple's type leaves out the names of its fields."""
    members = [_describe_type(member) for member in getattr(argument, "types", ())]
    return str(argument), getattr(getattr(argument, "instance_class", None), "_fields", ()), members
