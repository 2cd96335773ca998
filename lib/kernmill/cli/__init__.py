"""The `kernmill` command. It imports numba and Spark only once a command needs them."""

from kernmill.cli.entry import main

__all__ = ["main"]
