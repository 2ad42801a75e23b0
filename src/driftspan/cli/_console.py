"""Messages and the progress bar, all on stderr."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Keep text from a file from steering the terminal."""
    return _CONTROL_CHARACTERS.sub("?", text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Show what the library logs under the name "driftspan"."""
    logger, handler = logging.getLogger("driftspan"), _Handler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def compile_notice() -> Iterator[None]:
    """Explain the pause, once, if Numba starts to compile."""
    from numba.core import event

    class Notice(event.Listener):
        given = False

        def on_start(self, _: Any) -> None:
            if not self.given:
                self.given = True
                say("First use: compiling kernels. They are cached, so later runs start at once.")

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Notice()):
        yield


@contextmanager
def progress_bar(unit: str, *, shown: bool = True) -> Iterator[Callable[[int, float | None], None]]:
    """Yield a function that takes a count and a share done. Only a terminal shows the bar."""
    if not (shown and sys.stderr.isatty()):
        yield lambda count, share: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda count, share: bar.update(
            task, description=f"{count:,} {unit}", completed=share, total=1 if share else None
        )
