"""Start or join a Dask cluster, and run streams on it."""

import logging
import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from threadpoolctl import threadpool_limits

from driftspan.errors import InputError, check_count, import_extra
from driftspan.jobs import Settings
from driftspan.jobs._stream_index import Outcome
from driftspan.jobs.streams import Spread, Task

_THREAD_SETTINGS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "POLARS_MAX_THREADS",
)
_CONNECT_SECONDS = 15
# Enough tasks for each worker to stay busy to the end, and few enough to cost nothing.
_BATCHES_PER_THREAD = 32


@contextmanager
def connect(jobs: int | None = None, scheduler: str | None = None) -> Iterator[Any]:
    """Yield a Dask client, which is also the current one.

    Parameters
    ----------
    jobs : int or None
        The number of single-threaded worker processes to start; one for each core by default.
        They listen on the loopback interface only, and serve no dashboard.
    scheduler : str or None
        The address of a running scheduler to join instead.
    """
    distributed = import_extra("distributed", "cluster")
    with ExitStack() as stack:
        if scheduler:
            try:
                client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS)
            except (OSError, ValueError) as error:
                raise InputError(f"Cannot join a Dask scheduler at {scheduler}: {error}") from error
        else:
            local = distributed.LocalCluster(
                n_workers=check_count("jobs", (os.cpu_count() or 1) if jobs is None else jobs),
                threads_per_worker=1,
                processes=True,
                host="127.0.0.1",
                dashboard_address=None,
                # The scheduler opens an HTTP port even without a dashboard.
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
                env=dict.fromkeys(_THREAD_SETTINGS, "1"),
            )
            client = distributed.Client(stack.enter_context(local))
            client.register_plugin(_quiet_on_interrupt(distributed))
        yield stack.enter_context(client)


def _quiet_on_interrupt(distributed: Any) -> Any:
    class LeaveInterruptToParent(distributed.WorkerPlugin):
        """Ctrl-C reaches every process of the terminal; only the parent should act on it."""

        def setup(self, worker: Any) -> None:
            signal.signal(signal.SIGINT, signal.SIG_IGN)

    return LeaveInterruptToParent()


def spread_over(client: Any) -> Spread:
    """Return a way to run the tasks of `jobs.streams.run_streams` on a client's workers."""
    return partial(_spread, client)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Dask already fills the cores with tasks, so the libraries inside a task must not."""
    with threadpool_limits(1):
        yield


def compile_once(client: Any, rehearse: Callable[[], None]) -> None:
    """Have one worker on each host fill the host's kernel cache, before the others need it."""
    if client is None:
        return
    workers = client.scheduler_info(n_workers=-1)["workers"]
    one_per_host = {worker["host"]: address for address, worker in workers.items()}
    pinned = {"pure": False, "allow_other_workers": True}
    futures = [
        client.submit(
            rehearse if address in one_per_host.values() else _load, workers=address, **pinned
        )
        for address in workers
    ]
    # A failure here comes again in the real task, which can explain it.
    import_extra("distributed", "cluster").wait(futures)


def _load() -> None:
    """Import the libraries, which takes seconds, while another worker rehearses."""
    import_module("driftspan.trackers")


def _check_shared_folders(client: Any, settings: Settings) -> None:
    """A worker with a folder of its own at the same path would keep its results to itself."""
    for folder in (own.parent for own in (settings.output, settings.state) if own):
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".probe") as probe:
            seen = client.run(os.path.exists, probe.name)
        if blind := sorted(worker for worker, found in seen.items() if not found):
            raise InputError(
                f"The worker {blind[0]} cannot see {folder}. Every worker needs the inputs, DIR "
                "and the state folder at the same paths, on a shared file system."
            )


def _spread(client: Any, tasks: Sequence[Task]) -> Iterator[Outcome]:
    distributed = import_extra("distributed", "cluster")
    _check_shared_folders(client, tasks[0].settings)
    compile_once(client, tasks[0].rehearse)
    threads = max(1, sum(client.nthreads().values()))
    size = -(-len(tasks) // (threads * _BATCHES_PER_THREAD))
    batches = [_Batch(tasks[start : start + size]) for start in range(0, len(tasks), size)]
    futures = client.map(_Batch.run, batches, pure=False)
    batch_of = dict(zip(futures, batches, strict=True))
    running = distributed.as_completed(futures)
    for future in running:
        batch = batch_of.pop(future)
        try:
            outcomes = future.result()
        except distributed.KilledWorker as error:
            # One of these streams brings its worker down. Alone, it takes no others with it.
            outcomes = (
                [] if len(batch.tasks) > 1 else [Outcome.failed(batch.tasks[0].stream, error)]
            )
            for single in [] if outcomes else [_Batch([task]) for task in batch.tasks]:
                batch_of[retry := client.submit(_Batch.run, single, pure=False)] = single
                running.add(retry)
        # Otherwise the scheduler would run the batch again if its worker were lost later.
        future.release()
        yield from outcomes


class _Batch:
    """Tasks in a wrapper that Dask does not look into."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks

    def run(self) -> list[Outcome]:
        with single_threaded():
            return [task() for task in self.tasks]
