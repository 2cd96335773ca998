"""The options of the learners that fit cells."""

from dataclasses import dataclass

from kernmill.core.options import Options, option, whole

CELL_SIZE = 1000


@dataclass(frozen=True)
class CellOptions(Options):
    cell_size: int = option(
        CELL_SIZE,
        whole(10, 20_000),
        "About how many rows a cell has of its own; for gp, with its halo.",
        "cells auto gp",
    )
