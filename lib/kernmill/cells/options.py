"""The options of `cells`."""

from dataclasses import dataclass

from kernmill.core.options import POSITIVE, choice, option, whole
from kernmill.learner.options import ClassifierParams

CELL_SIZE = 1000


@dataclass(frozen=True)
class CellsParams(ClassifierParams):
    method: str = option("cells", choice("cells"), "The training method.")
    cell_size: int = option(
        CELL_SIZE,
        whole(10, 20_000),
        "About how many rows a cell has of its own; for gp, with its halo.",
        "cells auto gp",
    )
    tol: float = option(0.02, POSITIVE, "Stop when the optimality conditions hold within this.")
