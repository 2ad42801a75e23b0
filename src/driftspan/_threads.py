"""One pool of threads for kernels, which release the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Waking a thread costs about as much as the work on this many cells.
_CELLS_PER_THREAD = 60_000


def n_allowed_threads() -> int:
    """As many as NumPy's BLAS may use, so that `OMP_NUM_THREADS` and threadpoolctl set both."""
    limits = [library.num_threads for library in _blas_libraries()]
    return int(min(limits or [os.cpu_count() or 1]))


def n_threads_for(n_cells: int, n_parts: int) -> int:
    """How many threads are worth waking for work on this many cells, in this many parts."""
    count = min(n_cells // _CELLS_PER_THREAD, n_parts)
    return min(count, n_allowed_threads()) if count > 1 else 1


def shared_out(
    job: Callable[[_Item], _Result], items: Sequence[_Item], n_cells: int
) -> list[_Result]:
    """`job` of each item in order, on as many threads as work on `n_cells` cells is worth."""
    count = n_threads_for(n_cells, len(items))
    cuts = [part * len(items) // count for part in range(count + 1)]
    shares = side_by_side(lambda span: list(map(job, items[slice(*span)])), list(pairwise(cuts)))
    return [result for share in shares for result in share]


def side_by_side(job: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """`job` of each item, each on its own thread; the first is the calling one."""
    others = [_pool().submit(job, item) for item in items[1:]]
    return [job(items[0]), *(other.result() for other in others)]


@cache
def _blas_libraries() -> Any:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="driftspan")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
