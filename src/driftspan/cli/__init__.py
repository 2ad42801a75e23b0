"""The command line.

Each public module here is one command, named after the module: it defines `command`, a function
that Typer can read. It imports the library inside that function, so that `--help` stays quick.
A parameter whose type is one of the dataclasses in `_options` stands for all of its fields.
"""

from driftspan.cli._app import main

__all__ = ["main"]
