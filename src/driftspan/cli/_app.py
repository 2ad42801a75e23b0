"""Find the commands, run one, and turn its failure into one message."""

import atexit
import dataclasses
import errno
import gc
import inspect
import io
import os
import pkgutil
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

import driftspan
from driftspan import _process
from driftspan.cli._console import logging_to_stderr, say
from driftspan.errors import DriftspanError


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. This always ends in `SystemExit`."""
    if arguments is None:
        _process.is_command = True
        # Importing the scientific libraries makes a million lasting objects. Searching them for
        # cycles, again and again and once more on exit, is a quarter of a short run.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A column's name may not fit the console's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    with logging_to_stderr():
        # The commands expand their own globs. Click would also rewrite the % in a URL.
        _build_app()(args=arguments, prog_name="driftspan", windows_expand_args=False)


def _build_app() -> typer.Typer:
    app = typer.Typer(
        help=driftspan.__doc__,
        callback=_global_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            app.command(module.name)(_adapt(import_module(f"driftspan.cli.{module.name}").command))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"driftspan {driftspan.__version__}")
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _adapt(command: Callable[..., None]) -> Callable[..., None]:
    """Spread a command's groups of options into its signature, and report its failures."""
    own = dict(inspect.signature(command).parameters)
    groups: dict[str, Any] = {
        name: own.pop(name).annotation
        for name in list(own)
        if isinstance(own[name].annotation, type) and dataclasses.is_dataclass(own[name].annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def adapted(**options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(**{field: options.pop(field) for field in fields[name]})
        try:
            command(**options)
        except BrokenPipeError:
            # The reader has gone, as after `| head`. Python would complain again on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(141) from None
        except (DriftspanError, OSError) as error:
            say(f"Error: {_describe(error)}")
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                say("Make room for the results. With --state, the same command then carries on.")
            raise typer.Exit(2) from None
        except MemoryError:
            say("Error: out of memory. Use fewer columns or pixels, or a larger machine.")
            raise typer.Exit(2) from None
        except KeyboardInterrupt as stop:
            say("Stopped. With --state, the same command carries on.")
            raise typer.Exit(128 + getattr(stop, "number", signal.SIGINT)) from None

    parameters = [*own.values(), *(field for group in fields.values() for field in group.values())]
    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    vars(adapted)["__signature__"] = signature
    adapted.__annotations__ = {p.name: p.annotation for p in parameters}
    adapted.__doc__ = command.__doc__
    return adapted


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)
