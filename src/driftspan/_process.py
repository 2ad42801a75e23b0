"""What kind of program has imported the package."""

is_command = False
"""Whether this process is the `driftspan` command, in which no user's code meets the models."""
